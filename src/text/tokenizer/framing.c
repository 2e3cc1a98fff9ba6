// The "post_processor" of tokenizer.json: the tokens that go around one text, or around a pair.
#include "text/tokenizer/tokenizer.h"

#include <string.h>

enum { MOST_FRAMING_TOKENS = 64 };

static ingot_status push_id(const ingot_tokenizer *tokenizer, ig_ids *ids, const json_t *id) {
    if (!json_is_integer(id) ||
        !ig_vocabulary_has(&tokenizer->bpe.vocabulary, json_integer_value(id)))
        return ig_fail(INGOT_ERROR_FORMAT, "the post-processor adds an id that has no token");
    if (ids->count == MOST_FRAMING_TOKENS)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the post-processor adds over %d tokens",
                       MOST_FRAMING_TOKENS);
    return IG_PUSH(ids, (int32_t)json_integer_value(id));
}

// `parts` takes the tokens before the first text, and those after each of the `texts`.
static ingot_status read_template(ingot_tokenizer *tokenizer, const json_t *json, const char *key,
                                  ig_ids *const *parts, size_t texts) {
    const json_t *pieces = json_object_get(json, key);
    size_t seen = 0;
    for (size_t i = 0; i < json_array_size(pieces) && seen <= texts; i++) {
        const json_t *text = json_object_get(json_array_get(pieces, i), "Sequence");
        const json_t *special = json_object_get(json_array_get(pieces, i), "SpecialToken");
        const json_t *token = json_object_get(json_object_get(json, "special_tokens"),
                                              ig_json_member(special, "id").data);
        const json_t *ids = json_object_get(token, "ids");
        for (size_t j = 0; j < json_array_size(ids); j++)
            IG_TRY(push_id(tokenizer, parts[seen], json_array_get(ids, j)));
        seen += text != NULL;
        if (text && seen == 2)
            tokenizer->pair.typed = json_integer_value(json_object_get(text, "type_id")) != 0;
        if (seen == 1 && texts == 2 && !json_integer_value(json_object_get(special, "type_id")))
            tokenizer->pair.closing = parts[1]->count;
    }
    if (texts == 2)
        tokenizer->pair.refused = seen != texts;
    else if (seen != texts)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the post-processor must hold the text once");
    return INGOT_OK;
}

// BERT's pair is [CLS] A [SEP] B [SEP], and RoBERTa's has a second separator in the middle.
static ingot_status read_separators(ingot_tokenizer *tokenizer, const json_t *json, bool roberta) {
    const json_t *start = json_array_get(json_object_get(json, "cls"), 1),
                 *separator = json_array_get(json_object_get(json, "sep"), 1);
    ig_pair_frame *pair = &tokenizer->pair;
    IG_TRY(push_id(tokenizer, &tokenizer->prefix, start));
    IG_TRY(push_id(tokenizer, &tokenizer->suffix, separator));
    IG_TRY(push_id(tokenizer, &pair->prefix, start));
    for (int i = 0; i <= roberta; i++)
        IG_TRY(push_id(tokenizer, &pair->middle, separator));
    pair->typed = !roberta;
    pair->closing = 1;
    return push_id(tokenizer, &pair->suffix, separator);
}

ingot_status ig_framing_read(ingot_tokenizer *tokenizer, const json_t *json) {
    ig_slice type = ig_json_member(json, "type");
    if (!json || json_is_null(json) || ig_slice_is(type, "ByteLevel"))
        return INGOT_OK;
    if (ig_slice_is(type, "Sequence")) {
        const json_t *steps = json_object_get(json, "processors");
        for (size_t i = 0; i < json_array_size(steps); i++)
            IG_TRY(ig_framing_read(tokenizer, json_array_get(steps, i)));
        return INGOT_OK;
    }
    if (tokenizer->prefix.count + tokenizer->suffix.count > 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "two post-processors add tokens");
    if (ig_slice_is(type, "RobertaProcessing") || ig_slice_is(type, "BertProcessing"))
        return read_separators(tokenizer, json, ig_slice_is(type, "RobertaProcessing"));
    if (!ig_slice_is(type, "TemplateProcessing"))
        return ig_refuse_stage("post-processor", json);
    ig_pair_frame *pair = &tokenizer->pair;
    ig_ids *single[] = {&tokenizer->prefix, &tokenizer->suffix};
    IG_TRY(read_template(tokenizer, json, "single", single, 1));
    return read_template(tokenizer, json, "pair",
                         (ig_ids *[]){&pair->prefix, &pair->middle, &pair->suffix}, 2);
}

// The longer text is cut first, and two long ones share the room, as with "longest_first".
static void share_room(size_t lengths[2], size_t room) {
    size_t *longer = &lengths[lengths[0] <= lengths[1]], *shorter = &lengths[longer == lengths];
    if (*shorter + *longer <= room)
        return;
    *shorter = IG_MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static void put(int32_t **at, const int32_t *ids, size_t count) {
    if (count > 0)
        memmove(*at, ids, count * sizeof *ids);
    *at += count;
}

ingot_status ig_encode_framed(ig_encoder *encoder, ig_slice first, ig_slice second, size_t limit,
                              ig_framed *framed) {
    const ingot_tokenizer *tokenizer = encoder->tokenizer;
    ig_pair_frame frame =
        second.data ? tokenizer->pair : (ig_pair_frame){tokenizer->prefix, tokenizer->suffix};
    size_t added = frame.prefix.count + frame.middle.count + frame.suffix.count;
    if (frame.refused)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the tokenizer has no template for two texts");
    if (limit <= added)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a `max_length` of %zu leaves no room beside the tokenizer's %zu own tokens",
                       limit, added);
    ig_ids *ids = &encoder->out.ids;
    ig_encoder_clear(encoder);
    IG_TRY(ig_encoder_append(encoder, &frame.prefix));
    IG_TRY(ig_encode(encoder, first, IG_ENCODE_BARE));
    size_t lengths[2] = {ids->count - frame.prefix.count};
    IG_TRY(ig_encoder_append(encoder, &frame.middle));
    size_t second_start = ids->count;
    IG_TRY(ig_encode(encoder, second, IG_ENCODE_BARE));
    lengths[1] = ids->count - second_start;
    *framed = (ig_framed){.cut = added + lengths[0] + lengths[1] > limit};
    if (framed->cut) {
        share_room(lengths, limit - added);
        int32_t *at = ids->items + frame.prefix.count + lengths[0];
        put(&at, frame.middle.items, frame.middle.count);
        put(&at, ids->items + second_start, lengths[1]);
        ids->count = (size_t)(at - ids->items);
    }
    IG_TRY(ig_encoder_append(encoder, &frame.suffix));
    framed->first = frame.typed ? frame.prefix.count + lengths[0] + frame.closing : ids->count;
    return INGOT_OK;
}
