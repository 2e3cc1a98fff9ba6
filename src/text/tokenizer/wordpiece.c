// WordPiece, as in BERT: a word is its longest start that is a token, and so on with the rest.
#include "text/tokenizer/tokenizer.h"

enum { LONGEST_WORD = 1024 }; // characters; the work on a word grows with their square

ingot_status ig_wordpiece_read(ingot_tokenizer *tokenizer, const json_t *model) {
    const json_t *longest = json_object_get(model, "max_input_chars_per_word");
    if (json_integer_value(longest) < 1 || json_integer_value(longest) > LONGEST_WORD)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "WordPiece's 'max_input_chars_per_word' must be from 1 to %d", LONGEST_WORD);
    tokenizer->wordpiece = (ig_wordpiece){ig_json_member(model, "continuing_subword_prefix"),
                                          (size_t)json_integer_value(longest)};
    ig_slice unknown = ig_json_member(model, "unk_token");
    tokenizer->bpe.unknown = ig_vocabulary_find(&tokenizer->bpe.vocabulary, unknown);
    if (tokenizer->bpe.unknown < 0)
        return ig_fail(INGOT_ERROR_FORMAT, "the vocabulary lacks the unknown token, '%s'",
                       ig_excerpt(unknown).text);
    return INGOT_OK;
}

static size_t count_characters(ig_slice text) {
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += !ig_utf8_is_tail(text.data[i]);
    return count;
}

// The longest start of `spelling` that is a token of over `least` bytes, or -1.
static int32_t find_longest(const ig_encoder *encoder, ig_slice spelling, size_t least,
                            size_t *length) {
    for (*length = spelling.length; *length > least; (void)ig_utf8_previous(spelling, length)) {
        int32_t id = ig_encoder_find(encoder, ig_slice_part(spelling, 0, *length));
        if (id >= 0)
            return id;
    }
    return -1;
}

// Sets `*whole` unless some part of the word starts no token.
static ingot_status push_pieces(ig_encoder *encoder, ig_slice word, bool *whole) {
    ig_slice prefix = encoder->tokenizer->wordpiece.prefix;
    ig_string *spelling = &encoder->bpe.spelling;
    for (size_t at = 0, length; at < word.length; at += length) {
        size_t before = at ? prefix.length : 0;
        ig_string_clear(spelling);
        IG_TRY(ig_string_append(spelling, ig_slice_part(prefix, 0, before)));
        IG_TRY(ig_string_append_as(spelling, ig_slice_from(word, at), 0));
        int32_t id = find_longest(encoder, ig_string_slice(spelling), before, &length);
        if (id < 0)
            return INGOT_OK;
        length -= before;
        IG_TRY(ig_encoded_push(&encoder->out, id, ig_slice_part(word, at, at + length)));
    }
    *whole = true;
    return INGOT_OK;
}

ingot_status ig_wordpiece_encode(ig_encoder *encoder, ig_slice word) {
    ig_encoded *out = &encoder->out;
    size_t ids = out->ids.count, marks = out->marks.count;
    bool whole = false;
    if (count_characters(word) <= encoder->tokenizer->wordpiece.longest)
        IG_TRY(push_pieces(encoder, word, &whole));
    if (whole)
        return INGOT_OK;
    out->ids.count = ids;
    out->marks.count = marks;
    return ig_encoded_push(out, encoder->tokenizer->bpe.unknown, word);
}
