// Ids to text.
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

struct ingot_decoder {
    ingot_tokenizer *tokenizer;
    ingot_decoder_desc desc;
    bool begun;
    ig_string bytes; // not yet given out
    ig_string text;
};

static bool strips_one_space(const json_t *json) {
    return ig_slice_is(ig_json_member(json, "content"), " ") &&
           json_integer_value(json_object_get(json, "start")) == 1 &&
           json_integer_value(json_object_get(json, "stop")) == 0;
}

ingot_status ig_decoding_read(ig_decoding *decoding, const json_t *json) {
    ig_slice type = ig_json_member(json, "type");
    ig_slice replaced = ig_json_member(json_object_get(json, "pattern"), "String");
    if (ig_slice_is(type, "Sequence")) {
        const json_t *steps = json_object_get(json, "decoders");
        for (size_t i = 0; i < json_array_size(steps); i++)
            IG_TRY(ig_decoding_read(decoding, json_array_get(steps, i)));
    } else if (ig_slice_is(type, "ByteLevel")) {
        decoding->byte_level = true;
    } else if (ig_slice_is(type, "ByteFallback")) {
        decoding->byte_fallback = true;
    } else if (ig_slice_is(type, "WordPiece")) {
        decoding->joiner = ig_json_member(json, "prefix");
        decoding->tidies = ig_json_flag(json, "cleanup", true);
        decoding->strips_space = true;
    } else if (ig_slice_is(type, "Metaspace")) {
        decoding->space = ig_json_member(json, "replacement");
        decoding->strips_space = ig_metaspace_prefixes(json);
    } else if (ig_slice_is(type, "Replace") && replaced.length > 0 &&
               ig_slice_is(ig_json_member(json, "content"), " ")) {
        decoding->space = replaced;
    } else if (ig_slice_is(type, "Strip") && strips_one_space(json)) {
        decoding->strips_space = true;
    } else if (json && !json_is_null(json) && !ig_slice_is(type, "Fuse")) {
        return ig_refuse_stage("decoder", json);
    }
    return INGOT_OK;
}

static ingot_status append_byte(ig_string *out, int byte) {
    return ig_string_append(out, (ig_slice){&(char){(char)byte}, 1});
}

static bool spells_bytes(ig_slice spelling) {
    for (size_t at = 0; at < spelling.length;)
        if (ig_character_byte(ig_utf8_next(spelling, &at)) < 0)
            return false;
    return true;
}

static ingot_status append_piece(const ig_decoding *decoding, ig_slice spelling, ig_string *out) {
    static const char *const ATTACHED[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    if (ig_slice_starts(spelling, decoding->joiner))
        return ig_string_append(out, ig_slice_from(spelling, decoding->joiner.length));
    bool spaced = true;
    for (size_t i = 0; decoding->tidies && i < IG_COUNT(ATTACHED); i++)
        spaced &= !ig_slice_starts(spelling, ig_slice_of(ATTACHED[i]));
    if (spaced)
        IG_TRY(append_byte(out, ' '));
    return ig_string_append(out, spelling);
}

static ingot_status append_token(const ingot_tokenizer *tokenizer, int32_t id, ig_string *out) {
    const ig_decoding *decoding = &tokenizer->decoding;
    ig_slice spelling = ig_vocabulary_spelling(&tokenizer->bpe.vocabulary, id);
    bool added = tokenizer->bpe.vocabulary.tokens.items[id].added;
    if (decoding->joiner.data)
        return append_piece(decoding, spelling, out);
    if (decoding->byte_level && !added && spells_bytes(spelling)) {
        for (size_t at = 0; at < spelling.length;)
            IG_TRY(append_byte(out, ig_character_byte(ig_utf8_next(spelling, &at))));
        return INGOT_OK;
    }
    if (decoding->byte_fallback && ig_fallback_byte(spelling) >= 0)
        return append_byte(out, ig_fallback_byte(spelling));
    if (decoding->space.length > 0)
        return ig_string_append_replaced(out, spelling, decoding->space, ig_slice_of(" "));
    return ig_string_append(out, spelling);
}

// Moves the whole characters from `bytes` to `text`.
static ingot_status release(ingot_decoder *decoder, bool last) {
    ig_slice rest = ig_string_slice(&decoder->bytes);
    if (!decoder->begun && rest.length > 0) {
        decoder->begun = true;
        if (decoder->tokenizer->decoding.strips_space && !decoder->desc.continues &&
            rest.data[0] == ' ')
            rest = ig_slice_from(rest, 1);
    }
    ig_string_clear(&decoder->text);
    for (;;) {
        size_t length = ig_utf8_valid_length(rest);
        IG_TRY(ig_string_append(&decoder->text, ig_slice_part(rest, 0, length)));
        rest = ig_slice_from(rest, length);
        if (rest.length == 0 || (ig_utf8_inspect(rest, &length) == IG_UTF8_CUT && !last))
            break;
        IG_TRY(ig_string_append_code(&decoder->text, 0xfffd, 0));
        rest = ig_slice_from(rest, length);
    }
    ig_string_drop_front(&decoder->bytes, decoder->bytes.length - rest.length);
    decoder->begun &= !last;
    return INGOT_OK;
}

ingot_status ingot_decoder_push(ingot_decoder *decoder, const int32_t *ids, size_t count, bool last,
                                const char **text, size_t *bytes) {
    if (text)
        *text = "";
    if (bytes)
        *bytes = 0;
    if (!decoder || !text || (!ids && count > 0))
        return ig_fail(INGOT_ERROR_ARGUMENT, "decoding needs a decoder, ids and a place for text");
    const ig_vocabulary *vocabulary = &decoder->tokenizer->bpe.vocabulary;
    for (size_t i = 0; i < count; i++)
        if (ig_vocabulary_has(vocabulary, ids[i]) &&
            !(decoder->desc.skip_control && vocabulary->tokens.items[ids[i]].control))
            IG_TRY(append_token(decoder->tokenizer, ids[i], &decoder->bytes));
    IG_TRY(release(decoder, last));
    *text = decoder->text.data;
    if (bytes)
        *bytes = decoder->text.length;
    return INGOT_OK;
}

bool ig_tokenizer_frames(const ingot_tokenizer *tokenizer, int32_t id) {
    const ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    return ig_vocabulary_has(vocabulary, id) && vocabulary->tokens.items[id].control &&
           (vocabulary->tokens.items[id].frames_turns || id == tokenizer->info.start ||
            id == tokenizer->info.end);
}

ingot_status ingot_decoder_new(const ingot_tokenizer *tokenizer, const ingot_decoder_desc *desc,
                               ingot_decoder **decoder) {
    if (decoder)
        *decoder = NULL;
    if (!tokenizer || !decoder)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a decoder needs a tokenizer and a place to go");
    IG_TRY(IG_CHECK_RESERVED(ingot_decoder_desc, desc));
    *decoder = ig_allocate(1, sizeof **decoder);
    if (!*decoder)
        return INGOT_ERROR_MEMORY;
    **decoder =
        (ingot_decoder){ig_tokenizer_hold(tokenizer), desc ? *desc : (ingot_decoder_desc){0}};
    return INGOT_OK;
}

void ingot_decoder_free(ingot_decoder *decoder) {
    if (!decoder)
        return;
    ig_string_free(&decoder->bytes);
    ig_string_free(&decoder->text);
    ingot_tokenizer_close(decoder->tokenizer);
    free(decoder);
}
