// Loading one file. Its text is read a round at a time and shared out as jobs, whose results are
// taken in order: so memory holds one round of text, and the examples never depend on the threads.
#ifndef IG_DATA_LOADER_H
#define IG_DATA_LOADER_H

#include "base/pool.h"
#include "data/forms.h"
#include "data/source.h"

#include <stdio.h>

// Reading a file's records one by one: JSON values, or the rows of a table.

// JSON is only cut out, so that other threads can parse it. Past the last record, both are NULL.
typedef struct ig_data_record {
    ig_slice json;  // valid until the next record is read
    json_t *object; // the caller's to json_decref(), even after a failure
    size_t line;
    size_t bytes; // roughly, to share out the work
} ig_data_record;

// JSON Lines, objects spread over lines, or an array of them. Zero it, then set `source`.
typedef struct ig_json_records {
    ig_source *source;
    size_t array_line; // where the array that is open began, or 0
} ig_json_records;

// Whether `start`, from a file that may be anything, begins as records in JSON do.
bool ig_looks_like_json(ig_slice start);
ingot_status ig_json_records_next(ig_json_records *records, ig_data_record *record);

// CSV or TSV, with a header.
typedef struct ig_table ig_table;

// Looks for a header that names the columns of some form. `usual` is the separator that the file's
// name suggests. If it is 0, only the first line may be a header, of two columns or more; and
// `*table` is NULL if it is not.
ingot_status ig_table_open(ig_source *source, const ig_reading *how, char usual, ig_table **table);
void ig_table_close(ig_table *table);
// Gives a row as an object, with null for an empty cell.
ingot_status ig_table_next(ig_table *table, ig_data_record *record);

// Rows of one message each, gathered by conversation. Empty when zeroed.
typedef struct ig_conversations {
    ig_spool rows;
    IG_ARRAY(struct ig_row_chain) list; // in the order of their first rows
    json_t *places;                     // in that list, by id
    json_t *roles;                      // that were seen
    bool answered;
    size_t next;
} ig_conversations;

// Whether a row has the three fields; if not, the message says which it lacks.
bool ig_is_message_row(const ingot_dataset_desc *desc, const json_t *row);
ingot_status ig_conversations_add(ig_conversations *all, const ingot_dataset_desc *desc,
                                  const ig_keys *keys, json_t *row, size_t line);
// Call it after the last row. It fails if no row was the assistant's.
ingot_status ig_conversations_finish(ig_conversations *all);
ingot_status ig_conversations_next(ig_conversations *all, ig_data_record *record);
void ig_conversations_free(ig_conversations *all);

// Appends the file's examples, and notes its unused keys in the object `unused`; after a failure,
// some of them.
ingot_status ig_load_file(const ingot_tokenizer *tokenizer, ig_reading *how, const char *path,
                          ig_examples *examples, json_t *unused);

enum {
    IG_JOB_BYTES = 1 << 16,
    IG_JOBS_A_THREAD = 16, // in a round
};

typedef struct ig_loader {
    const ingot_tokenizer *tokenizer;
    ig_reading *how;
    const ingot_dataset_desc *desc; // its own
    ig_source *source;
    ig_examples *examples;
    json_t *unused;
    ig_pool *pool;
    ig_form_reader *readers; // one a thread
    size_t round_jobs;
} ig_loader;

// A failure on its way from the thread that met it.
typedef struct ig_job_failure {
    ingot_status status;
    char message[IG_MESSAGE_SIZE];
} ig_job_failure;

static inline void ig_job_end(ig_job_failure *failure, ingot_status status) {
    failure->status = status;
    if (status)
        snprintf(failure->message, sizeof failure->message, "%s", ingot_error_message());
}

static inline ingot_status ig_job_status(const ig_job_failure *failure) {
    return failure->status ? ig_fail(failure->status, "%s", failure->message) : INGOT_OK;
}

// What a reader of records needs to know of their keys. `tokenizer` may be NULL.
ig_keys ig_keys_for(const ingot_tokenizer *tokenizer, const ingot_dataset_desc *desc);

ingot_status ig_load_plain(ig_loader *loader);
// Reads the rows of `table`, or JSON if it is NULL.
ingot_status ig_load_records(ig_loader *loader, ig_table *table);

#endif
