// Byte-pair encoding of one word.
#ifndef IG_TEXT_TOKENIZER_BPE_H
#define IG_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/vocabulary.h"

typedef struct ig_merge {
    int32_t left, right, result;
} ig_merge;

typedef struct ig_merge_slot {
    int32_t left, right;
    uint32_t rank;
    int32_t result; // -1 in a free slot
} ig_merge_slot;

typedef struct ig_bpe {
    ig_vocabulary vocabulary;
    IG_ARRAY(ig_merge) merges; // by rank
    bool byte_level;           // a word starts as its bytes, not as its characters
    bool byte_fallback;
    bool ignore_merges; // a word that is a token is not taken apart
    bool fuse_unknown;
    int32_t unknown; // or -1, and then a character without a token is left out

    // Made by ig_bpe_prepare.
    ig_merge_slot *slots;
    size_t slot_count;
    int32_t byte_ids[256];     // of words' first symbols that are one byte long, or -1
    int32_t fallback_ids[256]; // of <0x00> to <0xFF>, or -1
    uint8_t *joins;            // a filter: the pairs of first symbols that some merge may join
} ig_bpe;

// Call it once the fields above are set.
ingot_status ig_bpe_prepare(ig_bpe *bpe);
void ig_bpe_free(ig_bpe *bpe);
// Whether each byte of `character` has a token to fall back on.
bool ig_can_fall_back(const ig_bpe *bpe, ig_slice character);

typedef IG_ARRAY(int32_t) ig_ids;

bool ig_ids_have(const ig_ids *ids, int32_t id);
// Appends `id`, unless it is there already.
ingot_status ig_ids_include(ig_ids *ids, int32_t id);

// Tokens, each with every mark of its bytes if the text had marks.
typedef struct ig_encoded {
    ig_ids ids;
    IG_ARRAY(uint8_t) marks;
} ig_encoded;

// Appends the token that `text` became.
ingot_status ig_encoded_push(ig_encoded *out, int32_t id, ig_slice text);

// One thread's working memory, empty when zeroed.
typedef struct ig_bpe_scratch {
    IG_ARRAY(struct ig_symbol) symbols;
    IG_ARRAY(uint64_t) queue;
    ig_string spelling;
    struct ig_cached_word *cache;
    size_t words; // seen so far; a cache is only made for many
    bool guarded; // never make a control token
} ig_bpe_scratch;

void ig_bpe_scratch_free(ig_bpe_scratch *scratch);

// Appends the tokens of a word that is not empty.
ingot_status ig_bpe_encode(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice word,
                           ig_encoded *out);

#endif
