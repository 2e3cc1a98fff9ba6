// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2.
#ifndef IG_TEXT_TOKENIZER_PATTERN_H
#define IG_TEXT_TOKENIZER_PATTERN_H

#include "formats/slice.h"

// Any number of threads may share a pattern; each needs a matcher of its own.
typedef struct ig_pattern ig_pattern;

// Empty when zeroed.
typedef struct ig_matcher {
    void *match, *context; // PCRE2's
    uint64_t spare_steps;  // for the searches that take more than the usual
} ig_matcher;

// Refuses a pattern that the two engines would read differently, or that can match nothing at all.
// A `literal` one matches itself.
ingot_status ig_pattern_new(ig_slice source, bool literal, ig_pattern **pattern);
void ig_pattern_free(ig_pattern *pattern);

void ig_matcher_free(ig_matcher *matcher);
// Sets the budget of all searches in the next text, which grows in line with its length.
ingot_status ig_matcher_start(ig_matcher *matcher, size_t bytes);

// The first match at or after `from` in valid UTF-8. If there is none, both are the text's length.
ingot_status ig_pattern_find(const ig_pattern *pattern, ig_matcher *matcher, ig_slice text,
                             size_t from, size_t *start, size_t *end);

#endif
