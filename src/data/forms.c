#include "data/forms.h"

#include <stdlib.h>
#include <string.h>

typedef ig_data_form form;

void ig_form_reader_free(ig_form_reader *reader) {
    ig_builder_free(&reader->builder);
    ig_string_free(&reader->prompt);
    ig_string_free(&reader->answer);
    ig_string_free(&reader->content);
    ig_string_free(&reader->reasoning);
    free(reader->ids.items);
    free(reader->labels.items);
    free(reader->marks.items);
    free(reader->starts.items);
    free(reader->sequences.items);
}

// Appends a field's text to `out`, after a blank line if both have some.
static ingot_status append_paragraph(ig_string *out, const json_t *value, const char *key) {
    if (json_array_size(value) > 1 && json_is_string(json_array_get(value, 0)))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "'%s' is a list of strings, which may be one text or many; join them, or "
                       "give each a record of its own",
                       key);
    if (out->length > 0 && !ig_is_blank(value))
        IG_TRY(ig_string_append(out, ig_slice_of("\n\n")));
    return ig_append_field_text(out, value, key);
}

static ingot_status read_text(ig_string *out, const ig_fields *record, const char *key) {
    ig_string_clear(out);
    return append_paragraph(out, ig_field(record->object, key), key);
}

// Chats

// A system message overrides the record's system prompt, as LLaMA-Factory and ms-swift have it.
static ingot_status take_system(ig_form_reader *reader, ig_fields *record, json_t *messages) {
    const char *name;
    const json_t *system = ig_take_first(record, IG_NAMES("system", "system_prompt"), &name);
    if (!system)
        return INGOT_OK;
    const json_t *first = json_array_get(messages, 0);
    if (ig_slice_is(ig_json_member(first, "role"), "system"))
        return json_equal(system, json_object_get(first, "content"))
                   ? INGOT_OK
                   : ig_note_unused(&reader->keys, name);
    ig_string_clear(&reader->content);
    IG_TRY(ig_append_field_text(&reader->content, system, name));
    return ig_insert_message(messages, 0, "system", ig_string_slice(&reader->content));
}

static ingot_status take_documents(ig_fields *record, json_t **documents) {
    IG_TRY(ig_take_json(record, "documents", documents));
    bool listed = !*documents || json_is_array(*documents);
    for (size_t i = 0; i < json_array_size(*documents); i++) {
        json_t *document = json_array_get(*documents, i);
        listed &= json_is_object(document) || json_is_string(document);
        if (json_is_string(document) &&
            json_array_set_new(*documents, i, json_pack("{sO}", "text", document)))
            return ig_fail_memory();
    }
    return listed ? INGOT_OK
                  : ig_fail(INGOT_ERROR_FORMAT, "'documents' must be a list of objects, such as "
                                                "[{\"title\": \"...\", \"text\": \"...\"}]");
}

// Reads what a record may have beside its messages, and builds the chat.
static ingot_status finish_chat(ig_form_reader *reader, ig_fields *record, json_t *messages) {
    json_t *tools = NULL, *documents = NULL, *variables = NULL;
    ingot_status status = take_system(reader, record, messages);
    if (!status)
        status = ig_take_tools(&reader->keys, record, &tools);
    if (!status)
        status = take_documents(record, &documents);
    if (!status)
        status = ig_take_json(record, "chat_template_kwargs", &variables);
    if (!status && json_is_array(variables))
        status = ig_fail(INGOT_ERROR_FORMAT, "'chat_template_kwargs' must be an object, such as "
                                             "{\"enable_thinking\": false}");
    // If a chat ends with a question, its answer may be under a key of its own, as beside a text.
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    bool asks = ig_slice_is(ig_json_member(last, "role"), "user");
    if (!status)
        status = ig_check_unused(&reader->keys, record, IG_IN_EXCHANGE | (asks ? IG_IN_TEXT : 0));
    if (!status)
        status = ig_build_chat(&reader->builder,
                               (ig_conversation){messages, tools, documents, variables});
    json_decref(tools);
    json_decref(documents);
    json_decref(variables);
    return status;
}

static ingot_status build_messages(ig_form_reader *reader, ig_fields *record,
                                   const char *const *keys) {
    json_t *messages = json_array();
    ingot_status status =
        messages
            ? ig_append_messages(reader, messages, ig_field(record->object, keys[0]), keys[0], true)
            : ig_fail_memory();
    if (!status)
        status = finish_chat(reader, record, messages);
    json_decref(messages);
    return status;
}

// A prompt and its answer

// Puts a record's passage before its question, and its input or its choices after it.
static ingot_status read_question(ig_string *out, ig_fields *record, const char *const *keys) {
    const char *name;
    const json_t *passage = ig_take_first(record, IG_NAMES("context", "article"), &name);
    ig_string_clear(out);
    IG_TRY(append_paragraph(out, passage, name));
    IG_TRY(append_paragraph(out, ig_field(record->object, keys[0]), keys[0]));
    IG_TRY(append_paragraph(out, ig_take(record, "input"), "input"));
    // Beside an "answer", which is then often a place in the list, choices would need numbers.
    const json_t *choices = ig_peek(record, "choices");
    if (!json_is_array(choices) || ig_field(record->object, "answer"))
        return INGOT_OK;
    (void)ig_take(record, "choices");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        IG_TRY(ig_string_append(out, ig_slice_of(i ? "\n- " : "\n\n- ")));
        IG_TRY(ig_append_field_text(out, json_array_get(choices, i), "choices"));
    }
    return INGOT_OK;
}

bool ig_has_messages(const ig_form_reader *reader, const json_t *value) {
    ig_scan scan = {ig_json_slice(value)};
    if (!reader->in_table || !ig_scan_take(&scan, '[') || !ig_scan_take(&scan, '{'))
        return ig_holds_messages(value);
    return ig_slice_find(scan.text, 0, ig_slice_of("\"role\"")) != IG_NOWHERE &&
           ig_slice_find(scan.text, 0, ig_slice_of("\"content\"")) != IG_NOWHERE;
}

static ingot_status append_prompt(ig_form_reader *reader, ig_fields *record,
                                  const char *const *keys, json_t *messages) {
    const json_t *prompt = ig_field(record->object, keys[0]);
    if (ig_has_messages(reader, prompt))
        return ig_append_messages(reader, messages, prompt, keys[0], false);
    json_t *history;
    IG_TRY(ig_take_json(record, "history", &history));
    ingot_status status =
        history ? ig_append_messages(reader, messages, history, "history", true) : INGOT_OK;
    json_decref(history);
    IG_TRY(status);
    IG_TRY(read_question(&reader->prompt, record, keys));
    return ig_insert_message(messages, json_array_size(messages), "user",
                             ig_string_slice(&reader->prompt));
}

static ingot_status append_answer(ig_form_reader *reader, ig_fields *record, const char *key,
                                  json_t *messages) {
    const json_t *answer = ig_field(record->object, key);
    if (ig_has_messages(reader, answer))
        return ig_append_messages(reader, messages, answer, key, true);
    size_t place = json_array_size(messages);
    IG_TRY(read_text(&reader->answer, record, key));
    IG_TRY(ig_insert_message(messages, place, "assistant", ig_string_slice(&reader->answer)));
    ig_string_clear(&reader->reasoning);
    IG_TRY(ig_take_reasoning(&reader->keys, record, &reader->reasoning));
    return ig_set_reasoning(&reader->keys, json_array_get(messages, place),
                            ig_string_slice(&reader->reasoning));
}

static ingot_status build_exchange(ig_form_reader *reader, ig_fields *record,
                                   const char *const *keys) {
    json_t *messages = json_array();
    ingot_status status =
        messages ? append_prompt(reader, record, keys, messages) : ig_fail_memory();
    if (!status)
        status = append_answer(reader, record, keys[1], messages);
    if (!status)
        status = finish_chat(reader, record, messages);
    json_decref(messages);
    return status;
}

// A form that is a chat by itself may as well be meant for a base model.
static ingot_status build_instruction(ig_form_reader *reader, ig_fields *record,
                                      const char *const *keys) {
    const ingot_tokenizer *tokenizer = reader->builder.encoder.tokenizer;
    if (!tokenizer || tokenizer->info.chat_template)
        return build_exchange(reader, record, keys);
    return ig_fail(
        INGOT_ERROR_UNSUPPORTED,
        "the fields (%s, %s) make a chat, and this model has no chat template; give one with "
        "`chat_template`, or train on plain text with `prompt_field` %s `completion_field` %s",
        keys[0], keys[1], keys[0], keys[1]);
}

static ingot_status build_completion(ig_form_reader *reader, ig_fields *record,
                                     const char *const *keys) {
    if (reader->builder.desc->chat || ig_has_messages(reader, ig_field(record->object, keys[0])) ||
        ig_holds_messages(ig_field(record->object, keys[1])))
        return build_exchange(reader, record, keys);
    IG_TRY(read_text(&reader->prompt, record, keys[0]));
    IG_TRY(read_text(&reader->answer, record, keys[1]));
    IG_TRY(ig_check_unused(&reader->keys, record, IG_IN_EXCHANGE));
    reader->builder.examples->summary.pairs++;
    return ig_build_text(&reader->builder, ig_string_slice(&reader->prompt),
                         ig_string_slice(&reader->answer));
}

static ingot_status build_whole(ig_form_reader *reader, ig_fields *record,
                                const char *const *keys) {
    if (ig_has_messages(reader, ig_field(record->object, keys[0])))
        return build_messages(reader, record, keys);
    IG_TRY(read_text(&reader->answer, record, keys[0]));
    IG_TRY(ig_check_unused(&reader->keys, record,
                           reader->builder.desc->text_field ? IG_IN_NAMED_TEXT : IG_IN_TEXT));
    return ig_build_text(&reader->builder, (ig_slice){0}, ig_string_slice(&reader->answer));
}

// Finding a record's form

static bool has_keys(const json_t *record, form candidate) {
    return ig_field(record, candidate.keys[0]) &&
           (!candidate.keys[1] || ig_field(record, candidate.keys[1]));
}

static form named_text(const ingot_dataset_desc *desc) {
    return desc->text_field ? (form){build_whole, IG_IN_NAMED_TEXT, {desc->text_field}} : (form){0};
}

// The form whose keys the user named, if any.
static form named_form(const ingot_dataset_desc *desc) {
    if (!desc->prompt_field && !desc->completion_field)
        return named_text(desc);
    return (form){build_completion,
                  IG_IN_EXCHANGE,
                  {desc->prompt_field ? desc->prompt_field : "prompt",
                   desc->completion_field ? desc->completion_field : "completion"}};
}

const ig_data_form ig_supervised_forms[] = {
    {ig_build_ids, IG_IN_IDS, {"input_ids"}},
    {build_messages, IG_IN_EXCHANGE, {"messages"}},
    {build_messages, IG_IN_EXCHANGE, {"conversations"}},
    {build_completion, IG_IN_EXCHANGE, {"prompt", "completion"}},
    {build_instruction, IG_IN_EXCHANGE, {"instruction", "output"}},
    {build_whole, IG_IN_TEXT, {"text"}},
    // ms-swift's, torchtune's and axolotl's
    {build_instruction, IG_IN_EXCHANGE, {"query", "response"}},
    {build_instruction, IG_IN_EXCHANGE, {"instruction", "response"}},
    {build_instruction, IG_IN_EXCHANGE, {"instruction", "revision"}},
    {build_instruction, IG_IN_EXCHANGE, {"question", "response"}},
    {build_instruction, IG_IN_EXCHANGE, {"question", "solution"}},
    {build_instruction, IG_IN_EXCHANGE, {"question", "answer"}},
    {build_instruction, IG_IN_EXCHANGE, {"question", "explanation"}},
    {build_instruction, IG_IN_EXCHANGE, {"problem", "solution"}},
    {build_instruction, IG_IN_EXCHANGE, {"prompt", "response"}},
    {build_instruction, IG_IN_EXCHANGE, {"prompt", "generation"}},
    {build_instruction, IG_IN_EXCHANGE, {"input", "output"}},
    {build_instruction, IG_IN_EXCHANGE, {"article", "summary"}},
    {build_instruction, IG_IN_EXCHANGE, {"message_1", "message_2"}},
    {ig_build_segments, IG_IN_EXCHANGE, {"segments"}},
    {0},
};

static const char *renamed(const ingot_dataset_desc *desc, const char *key) {
    if (key && desc->text_field && !strcmp(key, "text"))
        return desc->text_field;
    if (key && desc->label_field && !strcmp(key, "label"))
        return desc->label_field;
    return key && desc->prompt_field && !strcmp(key, "prompt") ? desc->prompt_field : key;
}

static bool reads_inputs(const ig_reading *how) {
    return how->schema->input_forms && how->desc->purpose == INGOT_FOR_GENERATION;
}

static form find_own_form(const ig_reading *how, const json_t *record) {
    for (const form *known = reads_inputs(how) ? how->schema->input_forms : how->schema->forms;
         known->build; known++) {
        form own = {known->build,
                    known->place,
                    {renamed(how->desc, known->keys[0]), renamed(how->desc, known->keys[1])}};
        if (has_keys(record, own))
            return own;
    }
    return (form){0};
}

static bool is_supervised(const ig_reading *how) {
    return how->schema->forms == ig_supervised_forms;
}

static form find_form(const ig_reading *how, const json_t *record) {
    if (!is_supervised(how))
        return find_own_form(how, record);
    form named = named_form(how->desc), text = named_text(how->desc);
    bool prompts_only = how->desc->purpose == INGOT_FOR_GENERATION; // which need no completion
    if (named.build && (has_keys(record, named) || (prompts_only && !how->desc->completion_field &&
                                                    ig_field(record, named.keys[0]))))
        return named;
    if (named.build) // another key is never a stand-in for one that was named
        return text.build && has_keys(record, text) ? text : (form){0};
    for (const form *known = ig_supervised_forms; known->build; known++)
        if (has_keys(record, *known) && !(prompts_only && known->build == build_whole))
            return *known;
    for (const form *known = ig_supervised_forms; prompts_only && known->build; known++)
        if (ig_field(record, known->keys[0]) && known->build != build_whole)
            return *known;
    if (prompts_only && ig_field(record, "text")) // it is a prompt only where nothing else is
        return (form){build_whole, IG_IN_TEXT, {"text"}};
    // Beside a role, this key is the id of the conversation that one message belongs to.
    form chat = {build_messages, IG_IN_EXCHANGE, {"conversation"}};
    return has_keys(record, chat) && !ig_field(record, "role") ? chat : (form){0};
}

// The first two of the choices that have a form for `record`; NULL where there are fewer. Keys that
// the user has named for supervised fine-tuning leave no doubt.
static void find_schemas(const ig_reading *how, const json_t *record, const ig_schema *found[2]) {
    unsigned model = how->desc->encoder ? IG_FOR_ENCODERS : IG_FOR_DECODERS;
    size_t count = 0;
    found[0] = found[1] = NULL;
    for (const ig_schema *const *choice = how->choices; choice && *choice && count < 2; choice++) {
        ig_reading trial = {*choice, how->desc};
        if (!((*choice)->chosen_for & model) || !find_form(&trial, record).build)
            continue;
        found[count++] = *choice;
        if (is_supervised(&trial) && named_form(how->desc).build)
            return;
    }
}

ingot_status ig_choose_schema(ig_reading *how, const json_t *record) {
    const ig_schema *found[2];
    find_schemas(how, record, found);
    if (found[1])
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the fields (%s) would suit both %s and %s; choose one with `objective`",
                       ig_key_list(record).text, ingot_objective_name(found[0]->objective),
                       ingot_objective_name(found[1]->objective));
    how->schema = found[0] ? found[0] : how->schema;
    how->choices = NULL;
    return INGOT_OK;
}

ingot_status ig_need_supervised(const ig_reading *how, const char *what) {
    if (is_supervised(how))
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_FORMAT, "the objective %s needs records with %s, not %s",
                   ingot_objective_name(how->schema->objective), how->schema->needs, what);
}

int ig_form_keys(const ig_reading *how, const json_t *record) {
    const ig_schema *suited[2];
    find_schemas(how, record, suited);
    form found = find_form(&(ig_reading){suited[0] ? suited[0] : how->schema, how->desc}, record);
    return (found.keys[0] != NULL) + (found.keys[1] != NULL);
}

// The key of a list of records, as in {"data": [...]}; or NULL.
static const char *wrapped_records(const ig_reading *how, const json_t *record) {
    IG_EACH_MEMBER(member, record)
        if (find_form(how, json_array_get(member.value, 0)).build)
            return member.key;
    return NULL;
}

ingot_status ig_refuse_keys(const ig_reading *how, const json_t *record) {
    const char *wrapper = wrapped_records(how, record);
    if (wrapper)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the records seem to lie inside '%s'; save that list by itself",
                       ig_excerpt(ig_slice_of(wrapper)).text);
    if (reads_inputs(how))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the fields (%s) include no '%s'; name yours with `text_field`",
                       ig_key_list(record).text, renamed(how->desc, "text"));
    if (!is_supervised(how))
        return ig_fail(INGOT_ERROR_FORMAT, "the fields are (%s), and the objective %s needs %s",
                       ig_key_list(record).text, ingot_objective_name(how->schema->objective),
                       how->schema->needs);
    form named = named_form(how->desc);
    if (named.build)
        return ig_fail(INGOT_ERROR_FORMAT, "there is no field '%s' (the fields are: %s)",
                       named.keys[ig_field(record, named.keys[0]) && named.keys[1]],
                       ig_key_list(record).text);
    if (how->desc->purpose == INGOT_FOR_GENERATION)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the fields (%s) include no 'prompt', 'messages' or 'input_ids'; name yours "
                       "with `prompt_field`",
                       ig_key_list(record).text);
    IG_TRY(ig_refuse_preferences(record));
    if (ig_field(record, "prompt"))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the fields (%s) have a 'prompt' and no 'completion'; name yours with "
                       "`prompt_field` and `completion_field`, or learn from rewards with `reward` "
                       "and `objective` grpo",
                       ig_key_list(record).text);
    if (ig_field(record, "role") && ig_field(record, "content"))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "this is one message, not a chat; put each chat's in {\"messages\": [...]}, "
                       "or name the field that tells chats apart with `conversation_field`");
    return ig_fail(INGOT_ERROR_FORMAT,
                   "the fields (%s) are not 'messages', 'prompt' and 'completion', 'instruction' "
                   "and 'output', 'text', 'input_ids' or another known form; name yours with "
                   "`prompt_field` and `completion_field`, or with `text_field`",
                   ig_key_list(record).text);
}

ingot_status ig_build_record(ig_form_reader *reader, json_t *record) {
    ingot_dataset_info *summary = &reader->builder.examples->summary;
    reader->blank = NULL;
    if (!json_is_object(record))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "a record must be an object, such as {\"text\": \"...\"}");
    ig_fields fields = ig_open_fields(&reader->keys, record);
    form found = find_form(reader->how, record);
    if (!found.build)
        return ig_refuse_keys(reader->how, record);
    bool prompts_only = reader->how->desc->purpose == INGOT_FOR_GENERATION;
    for (size_t i = 0; i < 2 && found.keys[i]; i++) {
        const json_t *value = ig_take(&fields, found.keys[i]);
        if (json_is_null(value) && prompts_only && i == 0)
            return ig_fail(INGOT_ERROR_FORMAT, "'%s' is empty; fill it in, or remove the record",
                           found.keys[0]);
        if (json_is_null(value) && !prompts_only) {
            reader->blank = found.keys[i];
            summary->dropped++;
            return INGOT_OK;
        }
    }
    bool trained = true;
    if (found.place != IG_IN_OWN_FORM)
        IG_TRY(ig_take_marks(&reader->keys, &fields, found.place, &trained));
    const json_t *answer = ig_field(record, "answer");
    reader->builder.answer = ig_is_blank(answer) ? NULL : answer;
    reader->builder.unsound = !trained;
    if (reader->how->desc->purpose != INGOT_FOR_TRAINING)
        (void)ig_take(&fields, "answer");
    trained |= prompts_only;
    summary->dropped += !trained;
    summary->marked += !trained;
    return trained ? found.build(reader, &fields, found.keys) : INGOT_OK;
}

ingot_status ig_build_aside(ig_form_reader *reader, const ingot_dataset_desc *desc, json_t *record,
                            ig_examples *aside) {
    static const ig_schema supervised = {INGOT_OBJECTIVE_SFT, ig_supervised_forms};
    const ig_reading *how = reader->how;
    ig_examples *examples = reader->builder.examples;
    ig_reading inner = {&supervised, desc, .file = how->file};
    reader->how = &inner;
    reader->builder.desc = desc;
    reader->builder.examples = aside;
    ingot_status status = ig_build_record(reader, record);
    reader->how = how;
    reader->builder.desc = how->desc;
    reader->builder.examples = examples;
    examples->summary.dropped += aside->summary.dropped;
    examples->summary.marked += aside->summary.marked;
    if (aside->summary.system)
        examples->summary.system = aside->summary.system;
    return status;
}
