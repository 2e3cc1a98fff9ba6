#include "data/loader.h"

#include <stdlib.h>

static bool take_ending(ig_slice *name, const char *ending) {
    size_t length = ig_slice_of(ending).length;
    if (name->length < length ||
        !ig_slice_names(ig_slice_from(*name, name->length - length), ending))
        return false;
    name->length -= length;
    return true;
}

// The ending of a file's name says what it holds, unless its first bytes say otherwise.
static ingot_status load(ig_loader *loader) {
    ig_source *source = loader->source;
    ig_slice name = ig_slice_of(ig_source_path(source)), start = ig_source_window(source);
    if (ig_slice_trim(start).length == 0 && ig_source_ended(source))
        return ig_fail(INGOT_ERROR_FORMAT, "%s is empty", ig_source_path(source));
    (void)take_ending(&name, ".gz");
    if (ig_looks_like_json(start) || take_ending(&name, ".jsonl") || take_ending(&name, ".json") ||
        take_ending(&name, ".ndjson"))
        return ig_load_records(loader, NULL);
    ig_table *table;
    char separator = take_ending(&name, ".csv") ? ',' : take_ending(&name, ".tsv") ? '\t' : 0;
    IG_TRY(ig_table_open(source, loader->how, separator, &table));
    const ingot_dataset_desc *desc = loader->desc;
    if (!table && desc->purpose == INGOT_FOR_GENERATION && loader->how->schema->input_forms)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s is plain text; give JSON Lines such as {\"text\": \"...\"}, or a .csv "
                       "with a column named text",
                       ig_source_path(source));
    if (!table && desc->purpose == INGOT_FOR_GENERATION)
        return ig_fail(
            INGOT_ERROR_FORMAT,
            "%s is plain text, in which prompts cannot be told apart; give JSON Lines such "
            "as {\"prompt\": \"...\"}, or a .csv with a column named prompt",
            ig_source_path(source));
    if (!table && ig_need_supervised(loader->how, "plain text"))
        return ig_fail_in(INGOT_ERROR_FORMAT, "%s", ig_source_path(source));
    if (!table && (desc->chat || desc->text_field || desc->prompt_field))
        ig_log(INGOT_LOG_WARNING, "%s is plain text, so field names and `chat` do not apply to it",
               ig_source_path(source));
    ingot_status status = table ? ig_load_records(loader, table) : ig_load_plain(loader);
    ig_table_close(table);
    return status;
}

static ingot_status check_gain(const ig_loader *loader, const ingot_dataset_info *before) {
    const char *path = ig_source_path(loader->source);
    const ingot_dataset_info *now = &loader->examples->summary;
    size_t dropped = now->dropped - before->dropped;
    if (now->examples > before->examples)
        return INGOT_OK;
    if (dropped > 0 && now->marked - before->marked == dropped)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s: every record is marked as bad or as not to be trained on", path);
    if (dropped == 0)
        return ig_fail(INGOT_ERROR_FORMAT, "%s holds no records", path);
    return ig_fail(
        INGOT_ERROR_FORMAT,
        "%s: nothing is left to train on: of its %zu example%s, none has a target in its "
        "first %zu tokens; raise `max_length`, or check that the answers are not empty or masked",
        path, dropped, dropped == 1 ? "" : "s", (size_t)loader->desc->max_length);
}

ig_keys ig_keys_for(const ingot_tokenizer *tokenizer, const ingot_dataset_desc *desc) {
    return (ig_keys){desc->ignore_keys, tokenizer ? tokenizer->info.chat_template : NULL,
                     .prompts_only = desc->purpose == INGOT_FOR_GENERATION};
}

static ingot_status start_threads(ig_loader *loader, size_t *threads) {
    bool small = ig_source_ended(loader->source); // within its first block
    IG_TRY(ig_pool_new(small ? 1 : loader->desc->threads, &loader->pool));
    size_t count = (size_t)ig_pool_threads(loader->pool);
    loader->readers = ig_allocate(count, sizeof(ig_form_reader));
    if (!loader->readers)
        return INGOT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        loader->readers[i] = (ig_form_reader){
            {loader->desc, .encoder = {loader->tokenizer}, .file = loader->how->file},
            ig_keys_for(loader->tokenizer, loader->desc),
            loader->how};
    loader->round_jobs = count * IG_JOBS_A_THREAD;
    *threads = count;
    return INGOT_OK;
}

ingot_status ig_load_file(const ingot_tokenizer *tokenizer, ig_reading *how, const char *path,
                          ig_examples *examples, json_t *unused) {
    ig_loader loader = {tokenizer, how, how->desc, .examples = examples, .unused = unused};
    IG_TRY(ig_source_open(path, how->desc->encoding, &loader.source));
    size_t threads = 0;
    ingot_dataset_info before = examples->summary;
    ingot_status status = start_threads(&loader, &threads);
    if (!status)
        status = load(&loader);
    if (!status)
        status = check_gain(&loader, &before);
    for (size_t i = 0; i < threads; i++)
        ig_form_reader_free(&loader.readers[i]);
    if (!status && examples->summary.chats > before.chats && tokenizer->info.end_of_turn < 0 &&
        how->desc->purpose != INGOT_FOR_GENERATION)
        ig_log(INGOT_LOG_WARNING,
               "the chat template puts no control token after an answer, so the model will not "
               "learn to stop; have it write {{ eos_token }} there");
    free(loader.readers);
    ig_pool_free(loader.pool);
    ig_source_close(loader.source);
    return status;
}
