#include "data/forms.h"

#include <stdlib.h>
#include <string.h>

void ig_builder_free(ig_builder *builder) {
    ig_encoder_free(&builder->encoder);
    free(builder->labels.items);
    free(builder->sequences.ends.items);
    free(builder->parts.items);
    ig_string_free(&builder->note);
}

ingot_status ig_need_tokenizer(const ingot_tokenizer *tokenizer) {
    if (tokenizer)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "text needs a tokenizer, and there is none; give one with `tokenizer`, or use "
                   "'input_ids' records");
}

static ingot_status start_example(ig_builder *builder) {
    ig_encoder_clear(&builder->encoder);
    builder->labels.count = builder->sequences.ends.count = builder->parts.count = 0;
    builder->sequences.cut = false;
    ig_string_clear(&builder->note);
    return ig_need_tokenizer(builder->encoder.tokenizer);
}

static ingot_status finish_example(ig_builder *builder, bool chat) {
    const ig_encoded *out = &builder->encoder.out;
    for (size_t i = 0, start = 0; i < builder->sequences.ends.count; i++) {
        size_t end = builder->sequences.ends.items[i];
        IG_TRY(IG_PUSH(
            &builder->parts,
            (ig_labelled_ids){out->ids.items + start, builder->labels.items + start, end - start}));
        start = end;
    }
    return ig_examples_add(builder->examples, builder->desc,
                           (ig_new_example){builder->parts.items, builder->parts.count,
                                            .cut = builder->sequences.cut, .chat = chat,
                                            .note = builder->note.data,
                                            .note_bytes = builder->note.length});
}

ingot_status ig_build_labelled(ig_builder *builder, const ig_labelled_ids *sequences,
                               size_t count) {
    ingot_purpose purpose = builder->desc->purpose;
    ig_string_clear(&builder->note);
    if (purpose == INGOT_FOR_GENERATION && count > 1)
        return ig_fail(INGOT_ERROR_FORMAT, "it packs %zu sequences, and a prompt must be one",
                       count);
    if (purpose != INGOT_FOR_TRAINING)
        IG_TRY(ig_note_ids(builder, count ? sequences[count - 1] : (ig_labelled_ids){0}));
    return ig_examples_add(builder->examples, builder->desc,
                           (ig_new_example){sequences, purpose == INGOT_FOR_GENERATION ? 0 : count,
                                            .note = builder->note.data,
                                            .note_bytes = builder->note.length});
}

ingot_status ig_insert_message(json_t *messages, size_t place, const char *role, ig_slice text) {
    json_t *message = json_object();
    bool failed = json_object_set_new_nocheck(message, "role", json_string_nocheck(role)) ||
                  json_object_set_new_nocheck(message, "content",
                                              json_stringn_nocheck(text.data, text.length)) ||
                  json_array_insert(messages, place, message);
    json_decref(message);
    return failed ? ig_fail_memory() : INGOT_OK;
}

static ingot_status add_system(json_t *messages, ig_slice system) {
    if (system.length == 0 ||
        ig_slice_is(ig_json_member(json_array_get(messages, 0), "role"), "system"))
        return INGOT_OK;
    return ig_insert_message(messages, 0, "system", system);
}

// The template ends each answer, so an end token that the record has put there would be a second.
static ingot_status drop_end_token(const ingot_tokenizer *tokenizer, json_t *message) {
    ig_slice text = ig_json_member(message, "content"), words = ig_slice_trim(text);
    const int32_t ends[] = {tokenizer->info.end_of_turn, tokenizer->info.end};
    for (size_t i = 0; i < IG_COUNT(ends); i++) {
        ig_slice end = ends[i] < 0 ? (ig_slice){0}
                                   : ig_vocabulary_spelling(&tokenizer->bpe.vocabulary, ends[i]);
        if (end.length == 0 || !ig_slice_ends(words, end))
            continue;
        json_t *rest =
            json_stringn(text.data, (size_t)(words.data - text.data) + words.length - end.length);
        return json_object_set_new(message, "content", rest) ? ig_fail_memory() : INGOT_OK;
    }
    return INGOT_OK;
}

static ingot_status build_chat(ig_builder *builder, ig_conversation conversation) {
    json_t *messages = conversation.messages;
    IG_TRY(start_example(builder));
    size_t count = json_array_size(messages);
    for (size_t i = 0; i < count; i++)
        if (ig_slice_is(ig_json_member(json_array_get(messages, i), "role"), "assistant"))
            IG_TRY(drop_end_token(builder->encoder.tokenizer, json_array_get(messages, i)));
    if (count > 0) {
        const char *system = builder->desc->system;
        IG_TRY(add_system(messages, ig_slice_of(system ? system : "")));
        if (json_array_size(messages) > count)
            builder->examples->summary.system = system;
    }
    if (builder->desc->purpose != INGOT_FOR_TRAINING)
        IG_TRY(ig_note_chat(builder, conversation));
    if (count > 0 && builder->desc->purpose != INGOT_FOR_GENERATION)
        IG_TRY(ig_chat_encode_answers(&builder->encoder, conversation,
                                      (size_t)builder->desc->max_length, &builder->sequences));
    const ig_encoded *out = &builder->encoder.out;
    for (size_t i = 0; i < out->ids.count; i++) {
        bool trained = out->marks.items[i] & IG_MARK_TRAINED;
        IG_TRY(IG_PUSH(&builder->labels, trained ? out->ids.items[i] : INGOT_IGNORE_LABEL));
    }
    return finish_example(builder, true);
}

ingot_status ig_build_chat(ig_builder *builder, ig_conversation conversation) {
    json_t *tools = NULL;
    if (!conversation.tools && builder->desc->tools) {
        IG_TRY(ig_json_parse(builder->desc->tools, &tools));
        conversation.tools = tools;
    }
    ingot_status status = build_chat(builder, conversation);
    json_decref(tools);
    return status;
}

static ingot_status build_exchange(ig_builder *builder, ig_slice question, ig_slice answer) {
    json_t *messages = json_array();
    ingot_status status = ig_insert_message(messages, 0, "user", question);
    if (!status)
        status = ig_insert_message(messages, 1, "assistant", answer);
    if (!status)
        status = ig_build_chat(builder, (ig_conversation){messages});
    json_decref(messages);
    return status;
}

// Appends the first text of a record, after the start token unless it has that already.
static ingot_status encode_start(ig_encoder *encoder, ig_slice text) {
    const ig_ids *prefix = &encoder->tokenizer->prefix;
    ig_ids *ids = &encoder->out.ids;
    IG_TRY(ig_encoder_append(encoder, prefix));
    IG_TRY(ig_encode(encoder, text, IG_ENCODE_BARE));
    size_t count = prefix->count;
    if (count > 0 && ids->count >= 2 * count &&
        !memcmp(ids->items + count, prefix->items, count * sizeof(int32_t))) {
        ids->count -= count;
        memmove(ids->items, ids->items + count, ids->count * sizeof(int32_t));
    }
    return INGOT_OK;
}

// Appends the end token, unless `text`, the record's last, ends with that and white space at most.
static ingot_status encode_end(ig_encoder *encoder, ig_slice text) {
    const ingot_tokenizer *tokenizer = encoder->tokenizer;
    const ig_ids *suffix = &tokenizer->suffix;
    int32_t end = tokenizer->info.end;
    if (ig_slice_ends(ig_slice_trim(text), ig_vocabulary_spelling(&tokenizer->bpe.vocabulary, end)))
        return INGOT_OK;
    IG_TRY(ig_encoder_append(encoder, suffix));
    bool ended = suffix->count > 0 && suffix->items[suffix->count - 1] == end;
    return ended ? INGOT_OK : IG_PUSH(&encoder->out.ids, end);
}

// For generation alone, a text is a prompt to continue.
static ingot_status note_text(ig_builder *builder, ig_slice prompt, ig_slice completion) {
    ig_encoder *encoder = &builder->encoder;
    if (!prompt.data && builder->desc->purpose != INGOT_FOR_GENERATION)
        return INGOT_OK;
    IG_TRY(encode_start(encoder, prompt.data ? prompt : completion));
    IG_TRY(ig_note_prompt(builder, encoder->out.ids.items, encoder->out.ids.count,
                          prompt.data ? completion : (ig_slice){0}));
    ig_encoder_clear(encoder);
    return INGOT_OK;
}

// A completion is tokenized apart from its prompt, which so has the ids that inference gives it,
// and as a continuation, so that no space is put in front of it.
ingot_status ig_build_text(ig_builder *builder, ig_slice prompt, ig_slice completion) {
    if (prompt.data && builder->desc->chat)
        return build_exchange(builder, prompt, completion);
    IG_TRY(start_example(builder));
    if (builder->desc->purpose != INGOT_FOR_TRAINING)
        IG_TRY(note_text(builder, prompt, completion));
    if (builder->desc->purpose == INGOT_FOR_GENERATION)
        return finish_example(builder, false);
    ig_encoder *encoder = &builder->encoder;
    const ig_ids *ids = &encoder->out.ids;
    if (encoder->tokenizer->info.end < 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the tokenizer has no end token to close a record "
                                                "with; set 'eos_token' in tokenizer_config.json");
    IG_TRY(encode_start(encoder, prompt.length > 0 ? prompt : completion));
    size_t given = prompt.length > 0 ? ids->count
                   : prompt.data     ? encoder->tokenizer->prefix.count
                                     : 0;
    if (prompt.length > 0)
        IG_TRY(ig_encode(encoder, completion, IG_ENCODE_BARE | IG_ENCODE_CONTINUES));
    IG_TRY(encode_end(encoder, completion));
    for (size_t i = 0; i < ids->count; i++)
        IG_TRY(IG_PUSH(&builder->labels, i < given ? INGOT_IGNORE_LABEL : ids->items[i]));
    IG_TRY(IG_PUSH(&builder->sequences.ends, ids->count));
    return finish_example(builder, false);
}
