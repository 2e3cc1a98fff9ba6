// Text to ids.
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

int32_t ig_encoder_find(const ig_encoder *encoder, ig_slice spelling) {
    const ig_vocabulary *vocabulary = &encoder->tokenizer->bpe.vocabulary;
    int32_t id = ig_vocabulary_find(vocabulary, spelling);
    return id >= 0 && encoder->bpe.guarded && vocabulary->tokens.items[id].control ? -1 : id;
}

static ingot_status take_word(void *context, ig_slice word) {
    ig_encoder *encoder = context;
    if (encoder->tokenizer->model == IG_WORDPIECE)
        return ig_wordpiece_encode(encoder, word);
    if (encoder->tokenizer->model == IG_UNIGRAM)
        return ig_unigram_encode(encoder, word);
    return ig_bpe_encode(&encoder->tokenizer->bpe, &encoder->bpe, word, &encoder->out);
}

static ingot_status encode_around(ig_encoder *encoder, ig_slice text, bool normalized, bool literal,
                                  ig_place place);

// Encodes what lies between two added tokens.
static ingot_status encode_gap(ig_encoder *encoder, ig_slice text, bool normalized, bool literal,
                               ig_place place) {
    const ingot_tokenizer *tokenizer = encoder->tokenizer;
    if (normalized)
        return ig_split(&tokenizer->splitter, &encoder->split, text, place);
    IG_TRY(
        ig_normalize(&tokenizer->normalizer, &encoder->normalize, place == IG_PLACE_WITHIN, &text));
    return encode_around(encoder, text, true, literal, place);
}

// Some added tokens are looked for in the text as it came, and the rest once it is normalized.
static ingot_status encode_around(ig_encoder *encoder, ig_slice text, bool normalized, bool literal,
                                  ig_place place) {
    const ingot_tokenizer *tokenizer = encoder->tokenizer;
    const ig_added_set *set = normalized ? &tokenizer->added_normalized : &tokenizer->added;
    for (size_t at = 0; at < text.length; place = IG_PLACE_BREAK) {
        ig_added_match match = ig_added_find(set, &tokenizer->bpe.vocabulary, text, at, literal);
        IG_TRY(
            encode_gap(encoder, ig_slice_part(text, at, match.start), normalized, literal, place));
        if (match.id >= 0)
            IG_TRY(ig_encoded_push(&encoder->out, match.id,
                                   ig_slice_part(text, match.start, match.end)));
        at = match.end;
    }
    return INGOT_OK;
}

ingot_status ig_encode(ig_encoder *encoder, ig_slice text, unsigned flags) {
    bool literal = flags & IG_ENCODE_LITERAL, bare = flags & IG_ENCODE_BARE;
    encoder->split.take_word = take_word;
    encoder->split.context = encoder;
    encoder->bpe.guarded = literal || text.marks;
    if (!bare)
        IG_TRY(ig_encoder_append(encoder, &encoder->tokenizer->prefix));
    IG_TRY(encode_around(encoder, text, false, literal,
                         flags & IG_ENCODE_CONTINUES ? IG_PLACE_WITHIN : IG_PLACE_START));
    return bare ? INGOT_OK : ig_encoder_append(encoder, &encoder->tokenizer->suffix);
}

ingot_status ig_encoder_append(ig_encoder *encoder, const ig_ids *ids) {
    for (size_t i = 0; i < ids->count; i++)
        IG_TRY(IG_PUSH(&encoder->out.ids, ids->items[i]));
    return INGOT_OK;
}

void ig_encoder_clear(ig_encoder *encoder) {
    encoder->out.ids.count = 0;
    encoder->out.marks.count = 0;
}

void ig_encoder_free(ig_encoder *encoder) {
    free(encoder->out.ids.items);
    free(encoder->out.marks.items);
    free(encoder->paths.items);
    ig_normalize_run_free(&encoder->normalize);
    ig_split_run_free(&encoder->split);
    ig_bpe_scratch_free(&encoder->bpe);
}

ingot_status ig_encoder_finish(ig_encoder *encoder, ingot_status status, ingot_tokens *tokens) {
    if (!status) {
        *tokens = (ingot_tokens){encoder->out.ids.items, encoder->out.ids.count};
        encoder->out.ids.items = NULL;
    }
    ig_encoder_free(encoder);
    return status;
}

ingot_status ig_check_utf8(ig_slice text) {
    size_t valid = ig_utf8_valid_length(text);
    if (valid == text.length)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT, "the text is not UTF-8 from byte %zu on; convert it",
                   valid);
}

ingot_status ingot_tokenizer_encode(const ingot_tokenizer *tokenizer, const char *text,
                                    size_t bytes, const ingot_encode_desc *desc,
                                    ingot_tokens *tokens) {
    if (tokens)
        *tokens = (ingot_tokens){0};
    if (!tokenizer || !tokens || (!text && bytes > 0))
        return ig_fail(INGOT_ERROR_ARGUMENT, "encoding needs a tokenizer, text and tokens");
    IG_TRY(IG_CHECK_RESERVED(ingot_encode_desc, desc));
    unsigned flags =
        (desc && desc->bare ? IG_ENCODE_BARE : 0) | (desc && desc->literal ? IG_ENCODE_LITERAL : 0);
    ig_slice slice = {text ? text : "", bytes};
    IG_TRY(ig_check_utf8(slice));
    ig_encoder encoder = {tokenizer};
    return ig_encoder_finish(&encoder, ig_encode(&encoder, slice, flags), tokens);
}

void ingot_tokens_free(ingot_tokens *tokens) {
    if (!tokens)
        return;
    free(tokens->ids);
    *tokens = (ingot_tokens){0};
}
