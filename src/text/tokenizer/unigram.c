// Unigram, as in SentencePiece: a word is the tokens whose scores have the greatest sum.
#include "text/tokenizer/tokenizer.h"

#include <math.h>

enum {
    LONGEST_TOKEN = 256, // bytes, which bounds the work at each place in a text
    UNKNOWN_PENALTY = 10 // an unknown character scores this much below the worst token
};

// The best way found to spell a word up to some byte.
typedef struct ig_path_end {
    double score;
    size_t other; // where its last token starts; once the path is chosen, where the next one ends
    int32_t id;   // -1 if there is no way yet
} ig_path_end;

static ingot_status read_token(ingot_tokenizer *tokenizer, ig_scan *scan, ig_string *spelling) {
    ig_unigram *unigram = &tokenizer->unigram;
    json_t *number;
    ig_string_clear(spelling);
    IG_TRY(ig_scan_expect(scan, '['));
    IG_TRY(ig_scan_string(scan, spelling));
    IG_TRY(ig_scan_expect(scan, ','));
    IG_TRY(ig_scan_value(scan, 0, &number));
    double score = json_is_number(number) ? json_number_value(number) : NAN;
    json_decref(number);
    if (!isfinite(score) || spelling->length > LONGEST_TOKEN)
        return ig_fail(INGOT_ERROR_FORMAT, "the token '%s' needs a score, and at most %d bytes",
                       ig_excerpt(ig_string_slice(spelling)).text, LONGEST_TOKEN);
    IG_TRY(ig_vocabulary_add(&tokenizer->bpe.vocabulary, ig_string_slice(spelling),
                             (int32_t)unigram->scores.count));
    unigram->longest = IG_MAX(unigram->longest, spelling->length);
    unigram->worst = unigram->scores.count ? IG_MIN(unigram->worst, score) : score;
    IG_TRY(IG_PUSH(&unigram->scores, score));
    return ig_scan_expect(scan, ']');
}

ingot_status ig_unigram_read(ingot_tokenizer *tokenizer, const json_t *model, ig_scan *scan,
                             ig_string *scratch) {
    IG_TRY(ig_scan_expect(scan, '['));
    for (bool first = true, more = true; more; first = false) {
        IG_TRY(ig_scan_next(scan, ']', first, &more));
        if (more)
            IG_TRY(read_token(tokenizer, scan, scratch));
    }
    const json_t *unknown = json_object_get(model, "unk_id");
    if (!json_is_integer(unknown) ||
        !ig_vocabulary_has(&tokenizer->bpe.vocabulary, json_integer_value(unknown)))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "Unigram needs an 'unk_id' that is a token's");
    tokenizer->bpe.unknown = (int32_t)json_integer_value(unknown);
    return ig_vocabulary_index(&tokenizer->bpe.vocabulary);
}

static void offer(ig_path_end *paths, size_t start, size_t end, int32_t id, double score) {
    score += paths[start].score;
    if (paths[end].id < 0 || score > paths[end].score)
        paths[end] = (ig_path_end){score, start, id};
}

// The Viterbi algorithm.
static void find_paths(const ig_encoder *encoder, ig_slice word, ig_path_end *paths) {
    const ig_unigram *unigram = &encoder->tokenizer->unigram;
    for (size_t at = 0; at <= word.length; at++)
        paths[at] = (ig_path_end){.id = -1};
    for (size_t start = 0, next = 0; start < word.length; start = next) {
        (void)ig_utf8_next(word, &next);
        for (size_t end = next; end == next || end - start <= unigram->longest;) {
            int32_t id = ig_encoder_find(encoder, ig_slice_part(word, start, end));
            if (id >= 0)
                offer(paths, start, end, id, unigram->scores.items[id]);
            else if (end == next)
                offer(paths, start, end, encoder->tokenizer->bpe.unknown,
                      unigram->worst - UNKNOWN_PENALTY);
            if (end == word.length)
                break;
            (void)ig_utf8_next(word, &end);
        }
    }
}

static ingot_status push_unknown(ig_encoder *encoder, ig_slice text) {
    const ig_bpe *bpe = &encoder->tokenizer->bpe;
    if (!ig_can_fall_back(bpe, text))
        return ig_encoded_push(&encoder->out, bpe->unknown, text);
    for (size_t i = 0; i < text.length; i++)
        IG_TRY(ig_encoded_push(&encoder->out, bpe->fallback_ids[(unsigned char)text.data[i]],
                               ig_slice_part(text, i, i + 1)));
    return INGOT_OK;
}

ingot_status ig_unigram_encode(ig_encoder *encoder, ig_slice word) {
    IG_TRY(IG_RESERVE(&encoder->paths, word.length + 1));
    ig_path_end *paths = encoder->paths.items;
    find_paths(encoder, word, paths);
    for (size_t end = word.length, start = paths[end].other; end > 0;) {
        size_t earlier = paths[start].other;
        paths[start].other = end;
        end = start;
        start = earlier;
    }
    int32_t unknown = encoder->tokenizer->bpe.unknown;
    for (size_t start = 0, end; start < word.length; start = end) {
        end = paths[start].other;
        int32_t id = paths[end].id;
        while (id == unknown && end < word.length && paths[paths[end].other].id == unknown)
            end = paths[end].other; // unknown characters in a row are one token
        ig_slice text = ig_slice_part(word, start, end);
        IG_TRY(id == unknown ? push_unknown(encoder, text)
                             : ig_encoded_push(&encoder->out, id, text));
    }
    return INGOT_OK;
}
