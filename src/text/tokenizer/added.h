// Added tokens, which are found whole in a text before the rest of it is split and merged.
#ifndef IG_TEXT_TOKENIZER_ADDED_H
#define IG_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/vocabulary.h"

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

#endif
