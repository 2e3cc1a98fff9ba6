// Records, parsed and tokenized on every thread.
#include "data/loader.h"

#include <stdlib.h>

typedef struct job {
    IG_ARRAY(ig_data_record) records;
    ig_string json; // that of the records, end to end
    ig_examples examples;
    json_t *unused; // the keys that its records did not use
    ig_job_failure failure;
    size_t blanks, blank_line; // records dropped for a null, and where the first is
    const char *blank_key;
} job;

typedef struct reading {
    ig_loader *loader;
    ig_table *table;
    ig_json_records json;
    ig_conversations conversations;
    bool gathered;
    job *jobs;
    job totals; // only its blanks
} reading;

static ingot_status next_record(reading *state, ig_data_record *record) {
    if (state->gathered)
        return ig_conversations_next(&state->conversations, record);
    return state->table ? ig_table_next(state->table, record)
                        : ig_json_records_next(&state->json, record);
}

static void note_blanks(job *to, size_t count, size_t line, const char *key) {
    if (to->blanks == 0) {
        to->blank_line = line;
        to->blank_key = key;
    }
    to->blanks += count;
}

static ingot_status build_all(const reading *state, job *work, ig_form_reader *reader) {
    ig_slice json = ig_string_slice(&work->json);
    reader->builder.examples = &work->examples;
    reader->in_table = state->table != NULL;
    if (!work->unused && !(work->unused = json_object()))
        return ig_fail_memory();
    reader->keys.unused = work->unused;
    for (size_t i = 0; i < work->records.count; i++) {
        ig_data_record *record = &work->records.items[i];
        ingot_status status = INGOT_OK;
        if (!record->object) {
            status = ig_parse_json(ig_slice_part(json, 0, record->json.length), &record->line,
                                   &record->object);
            json = ig_slice_from(json, record->json.length);
        }
        reader->builder.line = record->line;
        if (!status)
            status = ig_build_record(reader, record->object);
        if (status)
            return ig_fail_at(status, state->loader->source, record->line);
        if (reader->blank)
            note_blanks(work, 1, record->line, reader->blank);
        json_decref(record->object);
        record->object = NULL;
    }
    return INGOT_OK;
}

static void run_job(void *context, size_t index, int thread) {
    reading *state = context;
    job *work = &state->jobs[index];
    ig_job_end(&work->failure, build_all(state, work, &state->loader->readers[thread]));
}

static ingot_status fill_job(reading *state, job *work, bool *ended) {
    enum {
        RECORD_COST = 64 // in bytes of text
    };
    work->records.count = work->blanks = 0;
    ig_string_clear(&work->json);
    for (size_t bytes = 0; bytes < IG_JOB_BYTES;) {
        ig_data_record record = {0};
        ingot_status status = next_record(state, &record);
        *ended = !record.object && !record.json.data;
        if (!status && !*ended)
            status = ig_string_append(&work->json, record.json);
        if (!status && !*ended)
            status = IG_PUSH(&work->records, record);
        if (status || *ended) {
            json_decref(record.object);
            return status;
        }
        bytes += record.bytes + RECORD_COST;
    }
    return INGOT_OK;
}

static ingot_status choose_schema(const ig_loader *loader, const job *work) {
    ig_data_record first = work->records.items[0];
    json_t *record = json_incref(first.object);
    ig_slice json = ig_slice_part(ig_string_slice(&work->json), 0, first.json.length);
    ingot_status status = record ? INGOT_OK : ig_parse_json(json, &first.line, &record);
    if (!status)
        status =
            ig_choose_schema(loader->how, ig_open_fields(&loader->readers->keys, record).object);
    json_decref(record);
    return status ? ig_fail_at(status, loader->source, first.line) : INGOT_OK;
}

// The records before one that cannot be read are still built, so that the first mistake is told.
static ingot_status run_round(reading *state, bool *ended) {
    ig_loader *loader = state->loader;
    ig_job_failure reader = {0};
    size_t jobs = 0;
    while (jobs < loader->round_jobs && !*ended && !reader.status)
        ig_job_end(&reader, fill_job(state, &state->jobs[jobs++], ended));
    if (loader->how->choices && state->jobs->records.count > 0)
        IG_TRY(choose_schema(loader, state->jobs));
    ig_pool_run(loader->pool, jobs, run_job, state);
    for (job *work = state->jobs; work < state->jobs + jobs; work++) {
        IG_TRY(ig_job_status(&work->failure));
        IG_TRY(ig_examples_move(loader->examples, &work->examples));
        IG_TRY(ig_move_unused(loader->unused, work->unused));
        note_blanks(&state->totals, work->blanks, work->blank_line, work->blank_key);
    }
    return ig_job_status(&reader);
}

static ingot_status gather_row(reading *state, ig_data_record *row) {
    ingot_status status =
        row->object ? INGOT_OK : ig_parse_json(row->json, &row->line, &row->object);
    ig_keys keys = {state->loader->desc->ignore_keys, .unused = state->loader->unused};
    if (!status)
        status = ig_conversations_add(&state->conversations, state->loader->desc, &keys,
                                      row->object, row->line);
    return status ? ig_fail_at(status, state->loader->source, row->line) : INGOT_OK;
}

static ingot_status gather_conversations(reading *state) {
    for (bool more = true; more;) {
        ig_data_record row = {0};
        ingot_status status = next_record(state, &row);
        more = row.object || row.json.data;
        if (!status && more)
            status = gather_row(state, &row);
        json_decref(row.object);
        IG_TRY(status);
    }
    state->gathered = true;
    ingot_status status = ig_conversations_finish(&state->conversations);
    return status ? ig_fail_in(status, "%s", ig_source_path(state->loader->source)) : INGOT_OK;
}

static ingot_status load(reading *state) {
    const ingot_dataset_info *now = &state->loader->examples->summary, before = *now;
    if (state->loader->desc->conversation_field)
        IG_TRY(gather_conversations(state));
    for (bool ended = false; !ended;)
        IG_TRY(run_round(state, &ended));
    const job *totals = &state->totals;
    if (totals->blanks > 0 && now->examples == before.examples &&
        now->dropped - before.dropped == totals->blanks)
        return ig_fail(INGOT_ERROR_FORMAT, "%s, line %zu: '%s' is empty, and no record is whole",
                       ig_source_path(state->loader->source), totals->blank_line,
                       totals->blank_key);
    if (totals->blanks > 0)
        ig_log(INGOT_LOG_WARNING, "%s, line %zu: '%s' is empty; dropped %zu such record%s",
               ig_source_path(state->loader->source), totals->blank_line, totals->blank_key,
               totals->blanks, totals->blanks == 1 ? "" : "s");
    return INGOT_OK;
}

ingot_status ig_load_records(ig_loader *loader, ig_table *table) {
    reading state = {
        loader, table, {loader->source}, .jobs = ig_allocate(loader->round_jobs, sizeof(job))};
    if (!state.jobs)
        return INGOT_ERROR_MEMORY;
    ingot_status status = load(&state);
    for (job *work = state.jobs; work < state.jobs + loader->round_jobs; work++) {
        for (size_t i = 0; i < work->records.count; i++)
            json_decref(work->records.items[i].object);
        free(work->records.items);
        json_decref(work->unused);
        ig_string_free(&work->json);
        ig_examples_free(&work->examples);
    }
    free(state.jobs);
    ig_conversations_free(&state.conversations);
    return status;
}
