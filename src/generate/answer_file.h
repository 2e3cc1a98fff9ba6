// The JSON Lines file of answers. Each is written as it ends, so that a job which is killed loses
// none, and the lines are put in order at the end.
#ifndef IG_GENERATE_ANSWER_FILE_H
#define IG_GENERATE_ANSWER_FILE_H

#include "base/file.h"
#include "formats/json.h"
#include "ingot/answers.h"

// What the answers follow from, as hashes. Each line has them, so that two jobs are never mixed.
typedef struct ig_job_mark {
    uint64_t model, data, settings;
} ig_job_mark;

// An object with its "text", "ids" and "finish". NULL if memory ran out.
json_t *ig_generation_json(const ingot_generation *made);

// An answer's number is example * repeats + repeat.
typedef struct ig_answer_file {
    const char *path;
    size_t examples, repeats;
    uint64_t *starts; // of each answer's line, plus one; 0 while it has none
    uint64_t bytes;
    size_t lines;
    ig_writer *writer;
} ig_answer_file;

// free() the text.
ingot_status ig_answer_json(const ingot_answer *answer, bool scored, ig_job_mark mark, char **text);

// Set the first three fields. This refuses a file that is in the way, and changes nothing. Close it
// even if this fails.
ingot_status ig_answer_file_open(ig_answer_file *file, const ingot_answers_desc *desc);
// Finds the answers that it holds, if any, and refuses those of another job.
ingot_status ig_answer_file_recall(ig_answer_file *file, ig_job_mark mark);
// Leaves the file with only the whole lines that it is to keep, ready for more.
ingot_status ig_answer_file_start(ig_answer_file *file);
ingot_status ig_answer_file_add(ig_answer_file *file, const ingot_answer *answer);
// Sorts it unless `status`, which it then gives back, is a failure.
ingot_status ig_answer_file_close(ig_answer_file *file, ingot_status status);

static inline bool ig_answer_file_has(const ig_answer_file *file, size_t number) {
    return file->starts && file->starts[number];
}

#endif
