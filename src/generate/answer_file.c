#include "generate/answer_file.h"

#include "formats/json.h"
#include "formats/slice.h"

#include <stdlib.h>
#include <string.h>

enum { RELEASED_BYTES = 1 << 20 }; // of a mapped file, at a time

ingot_status ig_answer_json(const ingot_answer *answer, bool scored, char **text) {
    const ingot_generation *made = answer->generation;
    json_t *ids = json_array();
    bool whole = true;
    for (size_t i = 0; i < made->count; i++)
        whole &= json_array_append_new(ids, json_integer(made->ids[i])) == 0;
    // clang-format off
    json_t *line = json_pack("{sI sI ss% so ss so*}",
        "index", (json_int_t)answer->example,
        "repeat", (json_int_t)answer->repeat,
        "text", made->text, made->text_bytes,
        "ids", ids,
        "finish", ingot_finish_name(made->finish),
        "right", scored ? json_boolean(answer->right) : NULL);
    // clang-format on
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

static ingot_status recall_line(ig_answer_file *file, ig_slice text) {
    json_t *line = json_loadb(text.data, text.length, JSON_ALLOW_NUL, NULL);
    int64_t example, repeat;
    bool known = ig_json_count(line, "index", &example) && ig_json_count(line, "repeat", &repeat) &&
                 (size_t)example < file->examples && (size_t)repeat < file->repeats &&
                 !file->starts[(size_t)example * file->repeats + (size_t)repeat];
    json_decref(line);
    if (!known)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s, line %zu: this is not an answer of this job; `resume` needs the same "
                       "data and `count`, and `overwrite` starts again",
                       file->path, file->lines + 1);
    file->starts[(size_t)example * file->repeats + (size_t)repeat] = file->bytes + 1;
    file->bytes += text.length;
    file->lines++;
    return INGOT_OK;
}

static ingot_status recall(ig_answer_file *file) {
    ig_mapping mapping;
    IG_TRY(ig_file_map(file->path, &mapping));
    ingot_status status = INGOT_OK;
    for (ig_slice text; !status && (text = line_at(&mapping, file->bytes)).length > 0;) {
        status = recall_line(file, text);
        release(&mapping, file->bytes, text.length);
    }
    // Only the start of an answer may be left without its line feed.
    ig_slice rest = {(const char *)mapping.data + file->bytes, mapping.bytes - (size_t)file->bytes};
    ig_slice opening = ig_slice_of("{\"index\": ");
    if (!status && !ig_slice_starts(rest, opening) && !ig_slice_starts(opening, rest))
        status = recall_line(file, ig_slice_of(""));
    ig_file_unmap(&mapping);
    return status;
}

ingot_status ig_answer_file_open(ig_answer_file *file, const ingot_answers_desc *desc) {
    if (ig_path_exists(file->path) && !ig_is_file(file->path))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is not a regular file, which `out` must be",
                       file->path);
    bool holds = ig_file_bytes(file->path) > 0;
    if (holds && !desc->resume && !desc->overwrite)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s exists; `resume` adds the answers that it lacks, and `overwrite` "
                       "replaces it",
                       file->path);
    file->starts = ig_allocate(file->examples * file->repeats, sizeof *file->starts);
    if (!file->starts)
        return INGOT_ERROR_MEMORY;
    return holds && desc->resume ? recall(file) : INGOT_OK;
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
