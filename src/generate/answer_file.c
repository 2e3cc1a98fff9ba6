#include "generate/answer_file.h"

#include "formats/json.h"
#include "formats/json_scan.h"
#include "formats/slice.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RELEASED_BYTES = 1 << 20 }; // of a mapped file, at a time

enum { MARK_PART = 9 }; // characters of each hash, with the hyphen after it

typedef struct mark_text {
    char text[3 * MARK_PART];
} mark_text;

static mark_text text_of(ig_job_mark mark) {
    mark_text made;
    snprintf(made.text, sizeof made.text, "%08" PRIx32 "-%08" PRIx32 "-%08" PRIx32,
             (uint32_t)mark.model, (uint32_t)mark.data, (uint32_t)mark.settings);
    return made;
}

json_t *ig_generation_json(const ingot_generation *made) {
    json_t *ids = json_array();
    bool whole = true;
    for (size_t i = 0; i < made->count; i++)
        whole &= json_array_append_new(ids, json_integer(made->ids[i])) == 0;
    json_t *fields = json_pack("{ss% sO ss}", "text", made->text, made->text_bytes, "ids",
                               whole ? ids : NULL, "finish", ingot_finish_name(made->finish));
    json_decref(ids);
    return fields;
}

ingot_status ig_answer_json(const ingot_answer *answer, bool scored, ig_job_mark mark,
                            char **text) {
    json_t *line = json_pack("{sI sI}", "index", (json_int_t)answer->example, "repeat",
                             (json_int_t)answer->repeat);
    bool whole = !json_object_update_new(line, ig_generation_json(answer->generation)) &&
                 !(scored && json_object_set_new(line, "right", json_boolean(answer->right))) &&
                 !json_object_set_new(line, "job", json_string(text_of(mark).text));
    ingot_status status = ig_json_text(whole ? line : NULL, JSON_ENSURE_ASCII, text);
    json_decref(line);
    return status;
}

// With its line feed; empty if it has none, as the last line of a job that was killed may not.
static ig_slice line_at(const ig_mapping *mapping, uint64_t start) {
    const char *data = (const char *)mapping->data + start;
    const char *end = start < mapping->bytes ? memchr(data, '\n', mapping->bytes - start) : NULL;
    return (ig_slice){data, end ? (size_t)(end - data) + 1 : 0};
}

// Lets go of the pages that have been read, each time that `bytes` passes a multiple.
static void release(const ig_mapping *mapping, uint64_t bytes, size_t last) {
    if (bytes % RELEASED_BYTES < last)
        ig_mapping_release(mapping, 0, mapping->bytes);
}

// What differs between a line's job and this one, or NULL.
static const char *change_in(const json_t *line, const mark_text *mark) {
    static const char *const parts[] = {
        "another model, adapter or quantization",
        "other prompts: the data, the tokenizer, the template, `system` or `tools` has changed",
        "other settings of the sampling, `seed`, `max_tokens`, `stop` or `metric`"};
    ig_slice earlier = ig_json_member(line, "job");
    if (earlier.length != strlen(mark->text))
        return "a job that it does not name";
    for (size_t i = 0; i < IG_COUNT(parts); i++)
        if (memcmp(earlier.data + i * MARK_PART, mark->text + i * MARK_PART, MARK_PART - 1) != 0)
            return parts[i];
    return NULL;
}

static ingot_status recall_line(ig_answer_file *file, const mark_text *mark, ig_slice text) {
    json_t *line = json_loadb(text.data, text.length, JSON_ALLOW_NUL, NULL);
    int64_t example, repeat;
    bool placed = ig_json_count(line, "index", &example) && ig_json_count(line, "repeat", &repeat);
    const char *change = change_in(line, mark);
    json_decref(line);
    if (placed && change)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s, line %zu: this answer comes from %s; `resume` needs the same job, and "
                       "`overwrite` starts again",
                       file->path, file->lines + 1, change);
    if (!placed || (size_t)example >= file->examples || (size_t)repeat >= file->repeats ||
        file->starts[(size_t)example * file->repeats + (size_t)repeat])
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s, line %zu: this is not an answer of this job; `resume` needs the same "
                       "data and `count`, and `overwrite` starts again",
                       file->path, file->lines + 1);
    file->starts[(size_t)example * file->repeats + (size_t)repeat] = file->bytes + 1;
    file->bytes += text.length;
    file->lines++;
    return INGOT_OK;
}

ingot_status ig_answer_file_recall(ig_answer_file *file, ig_job_mark mark) {
    if (ig_file_bytes(file->path) == 0)
        return INGOT_OK;
    mark_text ours = text_of(mark);
    ig_mapping mapping;
    IG_TRY(ig_file_map(file->path, &mapping));
    ingot_status status = INGOT_OK;
    for (ig_slice text; !status && (text = line_at(&mapping, file->bytes)).length > 0;) {
        status = recall_line(file, &ours, text);
        release(&mapping, file->bytes, text.length);
    }
    // Only the start of an answer may be left without its line feed.
    ig_slice rest = {(const char *)mapping.data + file->bytes, mapping.bytes - (size_t)file->bytes};
    ig_slice opening = ig_slice_of("{\"index\": ");
    if (!status && !ig_slice_starts(rest, opening) && !ig_slice_starts(opening, rest))
        status = recall_line(file, &ours, ig_slice_of(""));
    ig_file_unmap(&mapping);
    return status;
}

ingot_status ig_answer_file_open(ig_answer_file *file, const ingot_answers_desc *desc) {
    if (ig_path_exists(file->path) && !ig_is_file(file->path))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is not a regular file, which `out` must be",
                       file->path);
    if (ig_file_bytes(file->path) > 0 && !desc->resume && !desc->overwrite)
        // A resumed job would score only the answers that it adds.
        return ig_fail(
            INGOT_ERROR_ARGUMENT, "%s exists; %s", file->path,
            desc->metric ? "give `out` another name, or replace it with `overwrite`"
                         : "`resume` adds the answers that it lacks, and `overwrite` replaces it");
    file->starts = ig_allocate(file->examples * file->repeats, sizeof *file->starts);
    return file->starts ? INGOT_OK : INGOT_ERROR_MEMORY;
}

// Replaces the file, atomically, with its answers in order.
static ingot_status sort(ig_answer_file *file) {
    ig_mapping mapping = {0};
    if (file->lines > 0)
        IG_TRY(ig_file_map(file->path, &mapping));
    ig_writer *writer = NULL;
    ingot_status status = ig_writer_open(file->path, &writer);
    file->bytes = 0;
    for (size_t i = 0; !status && i < file->examples * file->repeats; i++) {
        if (!file->starts[i])
            continue;
        ig_slice text = line_at(&mapping, file->starts[i] - 1);
        status = text.length
                     ? ig_writer_write(writer, text.data, text.length)
                     : ig_fail(INGOT_ERROR_IO, "another program has changed %s", file->path);
        file->starts[i] = file->bytes + 1;
        file->bytes += text.length;
        release(&mapping, file->bytes, text.length);
    }
    ig_file_unmap(&mapping);
    return ig_writer_finish(writer, status);
}

ingot_status ig_answer_file_start(ig_answer_file *file) {
    IG_TRY(sort(file));
    return ig_writer_append(file->path, &file->writer);
}

ingot_status ig_answer_file_add(ig_answer_file *file, const ingot_answer *answer) {
    size_t length = strlen(answer->json);
    (void)ig_writer_write(file->writer, answer->json, length); // a failure sticks until the flush
    (void)ig_writer_write(file->writer, "\n", 1);
    IG_TRY(ig_writer_flush(file->writer));
    file->starts[answer->example * file->repeats + answer->repeat] = file->bytes + 1;
    file->bytes += length + 1;
    file->lines++;
    return INGOT_OK;
}

ingot_status ig_answer_file_close(ig_answer_file *file, ingot_status status) {
    if (file->writer) {
        status = ig_writer_finish(file->writer, status);
        if (!status && ig_file_bytes(file->path) != file->bytes)
            status = ig_fail(INGOT_ERROR_IO, "another program has changed %s", file->path);
        if (!status)
            status = sort(file);
    }
    free(file->starts);
    return status;
}
