// Answering every prompt of a data set, and scoring the answers. Memory does not grow with the
// number of prompts.
#ifndef INGOT_ANSWERS_H
#define INGOT_ANSWERS_H

#include "ingot/dataset.h"
#include "ingot/generator.h"

INGOT_BEGIN_DECLS

// A metric says whether a text is right. It leaves out any reasoning, up to a </think>, and is:
//   exact          equal to the answer, but for white space at the ends
//   number         the last number of each is the same, whatever its commas and trailing zeros
//   json           both are JSON, alone or in a code fence, with equal values
//   regex:PATTERN  the text has a match of the PCRE2 pattern; this needs no answer
typedef struct ingot_metric ingot_metric;

INGOT_API ingot_status ingot_metric_new(const char *name, ingot_metric **metric);
INGOT_API void ingot_metric_free(ingot_metric *metric);
// Fails if the metric needs an answer, and `answer` is NULL or not of its kind. A metric belongs to
// one thread at a time.
INGOT_API ingot_status ingot_metric_check(ingot_metric *metric, const char *text, size_t text_bytes,
                                          const char *answer, size_t answer_bytes, bool *right);

// What it points to is valid only during the callback.
typedef struct ingot_answer {
    size_t example, repeat; // which of the data set's prompts, and which of its answers; from 0
    const ingot_prompt *prompt;
    const ingot_generation *generation;
    bool right;       // by the metric, if there is one
    const char *json; // the line that `out` gets, without its line feed
    INGOT_RESERVED;
} ingot_answer;

// Return false to cancel.
typedef bool (*ingot_answer_fn)(void *user, const ingot_answer *answer);

typedef struct ingot_answers_desc {
    // Each answer draws from a seed made of this one and its place. A `max_tokens` of 0 is 256, or
    // half the bytes of the longest completion if that is more. `answer`, `on_token` and `user` are
    // not read.
    ingot_generate_desc sampling;
    int64_t count;         // answers to each prompt; 0 is 1
    int64_t slots;         // as in ingot_generator_desc, but 0 is 256, or 32 on the CPU
    uint64_t memory_bytes; // likewise
    const char *metric;    // optional

    // Optional: a JSON Lines file that gets each answer as soon as it ends, and is put in the
    // data's order after the last. docs/guide/generation.md lists its keys.
    const char *out;
    bool overwrite; // replace what `out` holds
    bool resume;    // keep that, if it is of the same job, and add the answers that it lacks

    ingot_answer_fn on_answer;     // optional; called in the data's order, for new answers
    ingot_progress_fn on_progress; // optional; called after each pass, and counts answers
    void *user;
    INGOT_RESERVED;
} ingot_answers_desc;

// Of the answers that this call generated.
typedef struct ingot_answers_summary {
    uint64_t answers, right;
    uint64_t cut;         // answers that ran out of tokens
    uint64_t tokens;      // in all the answers
    double seconds;       // from the first pass on
    int64_t max_tokens;   // in force
    uint64_t preemptions; // as in ingot_generator_info
    INGOT_RESERVED;
} ingot_answers_summary;

// The data set's `purpose` must include generation. Before it generates anything, this refuses by
// its file and line any prompt that can never fit, and any answer that the metric cannot use.
// `summary` may be NULL.
INGOT_API ingot_status ingot_answer_prompts(ingot_model *model, const ingot_dataset *data,
                                            const ingot_answers_desc *desc,
                                            ingot_answers_summary *summary);

INGOT_END_DECLS

#endif
