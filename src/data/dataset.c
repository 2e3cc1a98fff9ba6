#include "data/given_tools.h"
#include "data/loader.h"
#include "text/chat.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

struct ingot_dataset {
    atomic_int references;
    ingot_dataset_desc desc;
    ig_reading how;
    ig_reading at_first; // to which it returns while it has no example
    ig_names files;      // that were added
    ig_names texts;      // what the desc points to
    ig_examples examples;
    ig_examples settled; // a copy of that struct from when the last call ended
    ig_builder builder;
    json_t *unused;    // the keys that no record used, as an object
    char *unused_list; // what the summary points to
    bool split_off;
};

static ingot_status copy_texts(ingot_dataset *dataset) {
    ingot_dataset_desc *desc = &dataset->desc;
    const char **fields[] = {&desc->text_field,    &desc->prompt_field,   &desc->completion_field,
                             &desc->system,        &desc->role_field,     &desc->conversation_field,
                             &desc->content_field, &desc->assistant_role, &desc->encoding,
                             &desc->ignore_keys,   &desc->label_field,    &desc->text_prefix};
    for (size_t i = 0; i < IG_COUNT(fields); i++) {
        if (!*fields[i])
            continue;
        IG_TRY(ig_check_utf8(ig_slice_of(*fields[i])));
        IG_TRY(ig_names_add(&dataset->texts, ig_format("%s", *fields[i])));
        *fields[i] = dataset->texts.items[dataset->texts.count - 1];
    }
    return INGOT_OK;
}

// The desc keeps their JSON text, so that a file is read only once.
static ingot_status read_tools(ingot_dataset *dataset, const ingot_tokenizer *tokenizer) {
    json_t *tools;
    char *text = NULL;
    ingot_status status = ig_read_given_tools(tokenizer, dataset->desc.tools, &tools);
    if (!status)
        status = ig_json_text(tools, JSON_COMPACT, &text);
    json_decref(tools);
    dataset->desc.tools = text;
    return status ? status : ig_names_add(&dataset->texts, text);
}

static ingot_status check_desc(const ingot_dataset_desc *desc) {
    if (desc->max_length < 2 || desc->max_length > INT32_MAX)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the longest example must be 2 to %d tokens, not %lld",
                       INT32_MAX, (long long)desc->max_length);
    if (desc->encoding && !desc->encoding[0])
        return ig_fail(INGOT_ERROR_ARGUMENT, "`encoding` needs a name, such as windows-1252");
    if ((unsigned)desc->purpose > INGOT_FOR_BOTH)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_purpose", (int)desc->purpose);
    if (desc->vocabulary < 0 || desc->threads < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a data set's vocabulary and threads cannot be negative");
    if (!desc->conversation_field && (desc->role_field || desc->content_field))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "`role_field` and `content_field` need `conversation_field` too");
    if (desc->conversation_field &&
        (desc->text_field || desc->prompt_field || desc->completion_field))
        return ig_fail(INGOT_ERROR_ARGUMENT, "`conversation_field` does not go with `text_field`, "
                                             "`prompt_field` or `completion_field`");
    return INGOT_OK;
}

ingot_status ig_dataset_new(const ingot_tokenizer *tokenizer, ig_reading how,
                            ingot_dataset **dataset) {
    const ingot_dataset_desc *desc = how.desc;
    if (!dataset)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a data set needs a place to go");
    *dataset = NULL;
    IG_TRY(IG_CHECK_RESERVED(ingot_dataset_desc, desc));
    ingot_dataset *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    atomic_init(&made->references, 1);
    if (desc)
        made->desc = *desc;
    if (made->desc.max_length != 0)
        made->desc.length_limit = 0;
    else if (made->desc.length_limit != 0)
        made->desc.max_length = IG_MIN(made->desc.length_limit, (int64_t)INT32_MAX);
    else
        made->desc.max_length = IG_USUAL_LENGTH;
    made->examples.summary.max_length = made->desc.max_length;
    made->examples.summary.objective = made->desc.objective;
    made->settled = made->examples;
    made->how = made->at_first = (ig_reading){how.schema, &made->desc, how.choices};
    made->builder = (ig_builder){&made->desc, &made->examples, {ig_tokenizer_hold(tokenizer)}};
    ingot_status status = check_desc(&made->desc);
    if (!status)
        status = copy_texts(made);
    if (!status && made->desc.tools)
        status = read_tools(made, tokenizer);
    if (status)
        ingot_dataset_free(made);
    else
        *dataset = made;
    return status;
}

const char *ingot_objective_name(ingot_objective objective) {
    static const char *const names[] = {"auto", "sft", "dpo", "grpo", "classify", "embed"};
    return (unsigned)objective < IG_COUNT(names) ? names[objective] : NULL;
}

const ig_reading *ig_dataset_reading(const ingot_dataset *dataset) {
    return &dataset->how;
}

const ig_names *ig_dataset_files(const ingot_dataset *dataset) {
    return &dataset->files;
}

bool ig_dataset_was_split_off(const ingot_dataset *dataset) {
    return dataset->split_off;
}

ingot_dataset *ig_dataset_hold(const ingot_dataset *dataset) {
    ingot_dataset *held = (ingot_dataset *)dataset;
    if (held)
        atomic_fetch_add(&held->references, 1);
    return held;
}

void ingot_dataset_free(ingot_dataset *dataset) {
    if (!dataset || atomic_fetch_sub(&dataset->references, 1) > 1)
        return;
    ig_names_free(&dataset->texts);
    ig_examples_free(&dataset->examples);
    ingot_tokenizer *tokenizer = (ingot_tokenizer *)dataset->builder.encoder.tokenizer;
    ig_builder_free(&dataset->builder);
    ingot_tokenizer_close(tokenizer);
    ig_names_free(&dataset->files);
    json_decref(dataset->unused);
    free(dataset->unused_list);
    free(dataset);
}

// Keeps what the call that ends has added or, if `status` is a failure, forgets it. Gives `status`.
static ingot_status settle(ingot_dataset *dataset, ingot_status status) {
    if (status)
        ig_examples_undo(&dataset->examples, &dataset->settled);
    if (dataset->examples.summary.examples == 0) {
        dataset->how = dataset->at_first;
    } else {
        dataset->how.choices = NULL;
        dataset->examples.summary.objective = dataset->how.schema->objective;
    }
    dataset->settled = dataset->examples;
    return status;
}

// Adds the examples of `source`, and notes its unused keys in the object `unused`.
typedef ingot_status (*adder)(ingot_dataset *dataset, const char *source, json_t *unused);

static ingot_status add_records(ingot_dataset *dataset, adder add, const char *source) {
    json_t *unused = json_object();
    char *list = NULL;
    bool copied = unused && !(dataset->unused && json_object_update(unused, dataset->unused));
    ingot_status status = copied ? add(dataset, source, unused) : ig_fail_memory();
    if (!status)
        status = ig_list_unused(unused, &list);
    json_decref(status ? unused : dataset->unused);
    free(status ? list : dataset->unused_list);
    if (!status) {
        dataset->unused = unused;
        dataset->examples.summary.unused_keys = dataset->unused_list = list;
    }
    return settle(dataset, status);
}

static ingot_status add_file(ingot_dataset *dataset, const char *path, json_t *unused) {
    IG_TRY(ig_names_add(&dataset->files, ig_format("%s", path)));
    dataset->how.file = dataset->files.count;
    return ig_load_file(dataset->builder.encoder.tokenizer, &dataset->how, path, &dataset->examples,
                        unused);
}

ingot_status ingot_dataset_add_file(ingot_dataset *dataset, const char *path) {
    if (!dataset || !path)
        return ig_fail(INGOT_ERROR_ARGUMENT, "adding a file needs a data set and a path");
    return add_records(dataset, add_file, path);
}

static ingot_status add_record(ingot_dataset *dataset, const char *json, json_t *unused) {
    const ingot_tokenizer *tokenizer = dataset->builder.encoder.tokenizer;
    ig_form_reader reader = {{&dataset->desc, &dataset->examples, {tokenizer}},
                             ig_keys_for(tokenizer, &dataset->desc),
                             &dataset->how};
    reader.keys.unused = unused;
    json_t *record = NULL;
    IG_TRY(ig_check_utf8(ig_slice_of(json)));
    ingot_status status = ig_parse_json(ig_slice_of(json), &(size_t){1}, &record);
    if (!status)
        status = ig_choose_schema(&dataset->how, ig_open_fields(&reader.keys, record).object);
    if (!status)
        status = ig_build_record(&reader, record);
    json_decref(record);
    ig_form_reader_free(&reader);
    return status;
}

ingot_status ingot_dataset_add_record(ingot_dataset *dataset, const char *json) {
    if (!dataset || !json)
        return ig_fail(INGOT_ERROR_ARGUMENT, "adding a record needs a data set and its JSON");
    return add_records(dataset, add_record, json);
}

ingot_status ingot_dataset_add_text(ingot_dataset *dataset, const char *prompt,
                                    const char *completion) {
    if (!dataset || !completion)
        return ig_fail(INGOT_ERROR_ARGUMENT, "adding text needs a data set and a completion");
    IG_TRY(ig_need_supervised(&dataset->how, "text"));
    ig_slice given = prompt ? ig_slice_of(prompt) : (ig_slice){0};
    IG_TRY(ig_check_utf8(given));
    IG_TRY(ig_check_utf8(ig_slice_of(completion)));
    return settle(dataset, ig_build_text(&dataset->builder, given, ig_slice_of(completion)));
}

ingot_status ingot_dataset_add_chat(ingot_dataset *dataset, const ingot_message *messages,
                                    size_t count) {
    if (!dataset)
        return ig_fail(INGOT_ERROR_ARGUMENT, "adding a chat needs a data set");
    IG_TRY(ig_need_supervised(&dataset->how, "a chat"));
    json_t *list;
    IG_TRY(ig_chat_messages(messages, count, &list));
    ingot_status status = ig_build_chat(&dataset->builder, (ig_conversation){list});
    json_decref(list);
    return settle(dataset, status);
}

ingot_status ingot_dataset_add_ids(ingot_dataset *dataset, const int32_t *ids,
                                   const int32_t *labels, size_t count) {
    if (!dataset || (!ids && count > 0))
        return ig_fail(INGOT_ERROR_ARGUMENT, "adding ids needs a data set and the ids");
    IG_TRY(ig_need_supervised(&dataset->how, "ids"));
    return settle(dataset,
                  ig_build_labelled(&dataset->builder, &(ig_labelled_ids){ids, labels, count}, 1));
}

ingot_status ig_dataset_add(ingot_dataset *dataset, ig_new_example added) {
    return settle(dataset, ig_examples_add(&dataset->examples, &dataset->desc, added));
}

static ingot_status cut_to(ingot_dataset *dataset, size_t length) {
    // A text to classify or embed is cut as it is read, which keeps the tokens around it.
    if (!dataset || !dataset->desc.length_limit || dataset->how.schema->input_forms)
        return INGOT_OK;
    ingot_dataset_desc desc = dataset->desc;
    desc.max_length = IG_MIN(desc.max_length, (int64_t)length);
    IG_TRY(settle(dataset, ig_examples_cut(&dataset->examples, &desc)));
    dataset->desc.max_length = dataset->examples.summary.max_length = desc.max_length;
    return settle(dataset, INGOT_OK);
}

ingot_status ingot_dataset_fit_length(ingot_dataset *dataset, ingot_dataset *held_out) {
    if (!dataset)
        return ig_fail(INGOT_ERROR_ARGUMENT, "fitting a length needs a data set");
    size_t length, other = 0;
    IG_TRY(ig_examples_fit_length(&dataset->examples, &length));
    if (held_out)
        IG_TRY(ig_examples_fit_length(&held_out->examples, &other));
    IG_TRY(cut_to(dataset, IG_MAX(length, other)));
    return cut_to(held_out, IG_MAX(length, other));
}

static ingot_status need_sequences(const ingot_dataset *dataset) {
    if (dataset->desc.purpose == INGOT_FOR_GENERATION)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a data set for generation alone holds nothing out");
    return INGOT_OK;
}

// Its prompts name their files by number.
static ingot_status copy_files(ingot_dataset *to, const ingot_dataset *from) {
    for (size_t i = 0; i < from->files.count; i++)
        IG_TRY(ig_names_add(&to->files, ig_format("%s", from->files.items[i])));
    return INGOT_OK;
}

ingot_status ingot_dataset_split(ingot_dataset *dataset, double fraction, uint64_t seed,
                                 ingot_dataset **held_out) {
    if (held_out)
        *held_out = NULL;
    if (!dataset || !held_out)
        return ig_fail(INGOT_ERROR_ARGUMENT, "splitting needs a data set and a place for another");
    IG_TRY(need_sequences(dataset));
    if (!(fraction > 0 && fraction < 1))
        return ig_fail(INGOT_ERROR_ARGUMENT, "the held-out share must lie between 0 and 1, not %g",
                       fraction);
    size_t count = dataset->examples.summary.examples;
    if (count < 2)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "holding some examples out needs at least 2, and there %s; add data, or "
                       "lower `max_length` to cut plain text into more pieces",
                       count ? "is 1" : "are none");
    size_t share = (size_t)llround(fraction * (double)count);
    share = IG_MIN(IG_MAX(share, (size_t)1), count - 1);
    IG_TRY(ig_dataset_new(dataset->builder.encoder.tokenizer, dataset->how, held_out));
    (*held_out)->desc.length_limit = dataset->desc.length_limit;
    (*held_out)->split_off = true;
    bool *chosen = ig_allocate(count, sizeof *chosen);
    ingot_status status =
        chosen ? ig_examples_choose(&dataset->examples, share, seed, chosen) : INGOT_ERROR_MEMORY;
    if (!status)
        status = copy_files(*held_out, dataset);
    if (!status)
        status = ig_examples_split(&dataset->examples, chosen, &(*held_out)->examples);
    free(chosen);
    if (settle(*held_out, settle(dataset, status))) {
        ingot_dataset_free(*held_out);
        *held_out = NULL;
    }
    return status;
}

ingot_status ingot_dataset_exclude(ingot_dataset *held_out, const ingot_dataset *trained,
                                   size_t *shared) {
    if (shared)
        *shared = 0;
    if (!held_out || !trained)
        return ig_fail(INGOT_ERROR_ARGUMENT, "excluding examples needs two data sets");
    IG_TRY(need_sequences(held_out));
    IG_TRY(need_sequences(trained));
    size_t count = held_out->examples.summary.examples, found = 0;
    bool *flags = ig_allocate(count, sizeof *flags);
    ig_examples removed = {0};
    ingot_status status =
        flags ? ig_examples_find_shared(&held_out->examples, &trained->examples, flags, &found)
              : INGOT_ERROR_MEMORY;
    if (!status && found > 0 && found < count)
        status = ig_examples_split(&held_out->examples, flags, &removed);
    ig_examples_free(&removed);
    free(flags);
    if (shared && !status)
        *shared = found;
    return settle(held_out, status);
}

const ingot_dataset_info *ingot_dataset_get_info(const ingot_dataset *dataset) {
    return dataset ? &dataset->examples.summary : NULL;
}

static ingot_status find_example(const ingot_dataset *dataset, size_t index, ig_example *example) {
    size_t count = dataset ? dataset->examples.summary.examples : 0;
    if (index >= count)
        return ig_fail(INGOT_ERROR_ARGUMENT, "there is no example %zu in a data set of %zu", index,
                       count);
    return ig_examples_at(&dataset->examples, index, example);
}

ingot_status ingot_dataset_count_sequences(const ingot_dataset *dataset, size_t index,
                                           size_t *count) {
    ig_example example = {0};
    ingot_status status = find_example(dataset, index, &example);
    if (count)
        *count = status ? 0 : example.sequences;
    return status;
}

ingot_status ingot_dataset_read_sequence(const ingot_dataset *dataset, size_t index,
                                         size_t sequence, int32_t *ids, int32_t *labels,
                                         size_t *length) {
    if (length)
        *length = 0;
    ig_example example;
    IG_TRY(find_example(dataset, index, &example));
    if (sequence >= example.sequences)
        return ig_fail(INGOT_ERROR_ARGUMENT, "there is no sequence %zu in an example of %zu",
                       sequence, (size_t)example.sequences);
    ig_sequence found;
    IG_TRY(ig_examples_sequence(&dataset->examples, &example, sequence, &found));
    IG_TRY(ig_examples_read(&dataset->examples, &found, ids, labels));
    if (length)
        *length = found.length;
    return INGOT_OK;
}

ingot_status ingot_dataset_read(const ingot_dataset *dataset, size_t index, int32_t *ids,
                                int32_t *labels, size_t *length) {
    if (length)
        *length = 0;
    size_t count;
    IG_TRY(ingot_dataset_count_sequences(dataset, index, &count));
    return ingot_dataset_read_sequence(dataset, index, count - 1, ids, labels, length);
}

const ig_examples *ig_dataset_examples(const ingot_dataset *dataset) {
    return &dataset->examples;
}
