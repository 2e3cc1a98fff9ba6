// A tokenizer's parts. Text passes through them in the order of the fields.
#ifndef IG_TEXT_TOKENIZER_TOKENIZER_H
#define IG_TEXT_TOKENIZER_TOKENIZER_H

#include "ingot/tokenizer.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/vocabulary.h"

// Added tokens, which are found whole in a text before the rest of it is split and merged.

typedef struct ig_added_token {
    ig_slice text;
    int32_t id;
    bool single_word;             // only where no letter or digit touches it
    bool strip_left, strip_right; // it swallows the white space on that side
} ig_added_token;

// Empty when zeroed.
typedef struct ig_added_set {
    IG_ARRAY(ig_added_token) tokens;
    bool starts[256]; // whether any token starts with that byte
} ig_added_set;

// Copies the token's text.
ingot_status ig_added_insert(ig_added_set *set, ig_added_token token);
// Call it after the last insertion.
void ig_added_sort(ig_added_set *set);
void ig_added_free(ig_added_set *set);

typedef struct ig_added_match {
    size_t start, end;
    int32_t id; // -1 if there is none; then both bounds are the text's length
} ig_added_match;

// The leftmost, longest token at or after `from`. It passes over a control token if `literal`, or
// if any byte of it is marked so.
ig_added_match ig_added_find(const ig_added_set *set, const ig_vocabulary *vocabulary,
                             ig_slice text, size_t from, bool literal);

// The "decoder" of tokenizer.json.
typedef struct ig_decoding {
    bool byte_level;
    bool byte_fallback;
    ig_slice space;    // what tokens spell a space with; empty if with a space
    bool strips_space; // from the start of a text
    // WordPiece puts a space before each token that lacks this prefix. Without data for others.
    ig_slice joiner;
    bool tidies; // it puts none before punctuation and English contractions
} ig_decoding;

typedef struct ig_wordpiece {
    ig_slice prefix; // of the tokens that continue a word
    size_t longest;  // characters in a word; a longer one is unknown
} ig_wordpiece;

typedef struct ig_unigram {
    IG_ARRAY(double) scores; // by id
    double worst;
    size_t longest; // bytes in a token
} ig_unigram;

// What the post-processor puts around two texts.
typedef struct ig_pair_frame {
    ig_ids prefix, middle, suffix;
    bool typed;     // the second text has the type id 1
    size_t closing; // tokens of `middle` that still have the first text's type id
    bool refused;   // the tokenizer has no template for a pair
} ig_pair_frame;

#include <stdatomic.h>

struct ingot_tokenizer {
    atomic_int holders; // besides the one who opened it
    ig_added_set added;
    ig_normalizer normalizer;
    ig_added_set added_normalized;
    ig_splitter splitter;
    enum { IG_BPE, IG_WORDPIECE, IG_UNIGRAM } model;
    ig_bpe bpe; // the other two models use its vocabulary, its unknown token and its bytes
    ig_wordpiece wordpiece;
    ig_unigram unigram;
    ig_ids prefix, suffix; // that the post-processor puts around a text
    ig_pair_frame pair;
    ig_decoding decoding;

    ingot_tokenizer_info info;
    struct ig_chat *chat; // NULL without a template
    ig_slice source;      // tokenizer.json, to save it as it came
    json_t *stages;       // all of that but its vocabulary and merges
    json_t *added_ids;    // by content
    int32_t next_added_id;
    json_t *added_list;  // every added token, as tokenizer.json describes one
    ig_slice added_text; // the list of added tokens within `source`; without data if it has none
    ig_ids named_ids;    // of the desc's `add_tokens`
    json_t *config;      // tokenizer_config.json, with what the other files add to it
    bool takes_types;    // its model reads type ids
    json_t *templates; // the source of each chat template, by its name; "default" is the usual one
};

#define IG_TEMPLATE_FOLDER "additional_chat_templates"

// Adds a reference, which ingot_tokenizer_close gives up. NULL stays NULL.
ingot_tokenizer *ig_tokenizer_hold(const ingot_tokenizer *tokenizer);
// Whether `id` is a control token that starts or ends a text or a turn, and so is no part of one.
bool ig_tokenizer_frames(const ingot_tokenizer *tokenizer, int32_t id);

// Reads `source` into a tokenizer that is otherwise zeroed.
ingot_status ig_tokenizer_read(ingot_tokenizer *tokenizer);
// These make a `source` and read it. The second takes a vocab.txt, and needs the `config`.
ingot_status ig_tokenizer_of_bytes(ingot_tokenizer *tokenizer);
ingot_status ig_tokenizer_of_lines(ingot_tokenizer *tokenizer, ig_slice text);
// Adds the token that `json` describes; if it was added before, it can only become a control token.
// The tokenizers library ignores stated ids, so one that it would not give is refused. Sort both
// sets afterwards.
ingot_status ig_tokenizer_add(ingot_tokenizer *tokenizer, const json_t *json, int64_t stated_id);
// The id of a token of the vocabulary or an added one, or -1.
int32_t ig_tokenizer_find(const ingot_tokenizer *tokenizer, ig_slice spelling);
// The text of a token that a config names, as a string or as an object.
ig_slice ig_token_content(const json_t *json);
ingot_status ig_decoding_read(ig_decoding *decoding, const json_t *json);
ingot_status ig_framing_read(ingot_tokenizer *tokenizer, const json_t *json);
// WordPiece's vocabulary has been read already, and Unigram's is at the scan.
ingot_status ig_wordpiece_read(ingot_tokenizer *tokenizer, const json_t *model);
ingot_status ig_unigram_read(ingot_tokenizer *tokenizer, const json_t *model, ig_scan *scan,
                             ig_string *scratch);

// One thread's working memory and results. Zero it, then set `tokenizer`.
typedef struct ig_encoder {
    const ingot_tokenizer *tokenizer;
    ig_encoded out;
    ig_normalize_run normalize;
    ig_split_run split;
    ig_bpe_scratch bpe;
    IG_ARRAY(struct ig_path_end) paths; // Unigram's
} ig_encoder;

enum {
    IG_ENCODE_BARE = 1, // these two as in ingot_encode_desc
    IG_ENCODE_LITERAL = 2,
    IG_ENCODE_CONTINUES = 4, // the text was cut from a longer one
};

// Appends the tokens of valid UTF-8 to `out`. Text with marks must be encoded bare.
ingot_status ig_encode(ig_encoder *encoder, ig_slice text, unsigned flags);
ingot_status ig_encoder_append(ig_encoder *encoder, const ig_ids *ids);
void ig_encoder_clear(ig_encoder *encoder);
// Frees the encoder. If `status`, which it returns, is INGOT_OK, its ids move to `tokens`.
ingot_status ig_encoder_finish(ig_encoder *encoder, ingot_status status, ingot_tokens *tokens);
void ig_encoder_free(ig_encoder *encoder);

typedef struct ig_framed {
    size_t first; // the tokens that have the type id 0; the rest have 1
    bool cut;
} ig_framed;

// Replaces `out` with one text, or with two unless `second` has no data, and the tokens that frame
// them. The texts are cut so that all fits in `limit`, as by truncation=True in transformers.
ingot_status ig_encode_framed(ig_encoder *encoder, ig_slice first, ig_slice second, size_t limit,
                              ig_framed *framed);

// The id of a token that the text being encoded may become, or -1.
int32_t ig_encoder_find(const ig_encoder *encoder, ig_slice spelling);
// Each appends the tokens of a word that is not empty.
ingot_status ig_wordpiece_encode(ig_encoder *encoder, ig_slice word);
ingot_status ig_unigram_encode(ig_encoder *encoder, ig_slice word);

// Fails unless `text`, from a caller, is valid UTF-8.
ingot_status ig_check_utf8(ig_slice text);

#endif
