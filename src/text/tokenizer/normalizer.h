// The "normalizer" of tokenizer.json: what is done to text before it is split.
#ifndef IG_TEXT_TOKENIZER_NORMALIZER_H
#define IG_TEXT_TOKENIZER_NORMALIZER_H

#include "formats/json_scan.h"

enum {
    IG_MOST_STEPS = 8 // in each stage of a tokenizer
};

typedef struct ig_normalizer_step {
    enum {
        IG_NORMALIZE_UNICODE,
        IG_NORMALIZE_REPLACE,
        IG_NORMALIZE_PREPEND,
    } kind;
    int form; // utf8proc's options
    ig_slice from, to;
} ig_normalizer_step;

typedef struct ig_normalizer {
    ig_normalizer_step steps[IG_MOST_STEPS];
    size_t count;
} ig_normalizer;

// `json` must outlive the normalizer.
ingot_status ig_normalizer_read(ig_normalizer *normalizer, const json_t *json);

// Replaces `*text`, which may then lie in either of the `buffers`. Nothing is prepended to a text
// that `continues` another.
ingot_status ig_normalize(const ig_normalizer *normalizer, ig_string buffers[2], bool continues,
                          ig_slice *text);

// Fails, saying that a `stage` of the type that `json` gives is not supported.
ingot_status ig_refuse_stage(const char *stage, const json_t *json);
// Fails unless a stage that has `count` steps has room for another.
ingot_status ig_check_steps(size_t count);

#endif
