// The "normalizer" of tokenizer.json: what is done to text before it is split.
#ifndef IG_TEXT_TOKENIZER_NORMALIZER_H
#define IG_TEXT_TOKENIZER_NORMALIZER_H

#include "formats/json_scan.h"
#include "text/tokenizer/pattern.h"

enum {
    IG_MOST_STEPS = 8 // in each stage of a tokenizer
};

// character_map.c. Empty when zeroed; free its `bytes`.
typedef struct ig_character_map {
    ig_string bytes;
    size_t units;
    ig_slice replacements;
} ig_character_map;

ingot_status ig_character_map_read(ig_character_map *map, ig_slice base64);
ingot_status ig_character_map_apply(const ig_character_map *map, ig_slice text, ig_string *out);

typedef struct ig_normalizer_step {
    enum {
        IG_NORMALIZE_UNICODE,
        IG_NORMALIZE_REPLACE,
        IG_NORMALIZE_PREPEND,
        IG_NORMALIZE_CHARACTERS,
        IG_NORMALIZE_STRIP,
        IG_NORMALIZE_MAP,
    } kind;
    int form; // utf8proc's options, or those of the kind in normalizer.c
    ig_slice from, to;
    ig_pattern *pattern; // in place of `from`; optional
    ig_character_map map;
} ig_normalizer_step;

typedef struct ig_normalizer {
    ig_normalizer_step steps[IG_MOST_STEPS];
    size_t count;
} ig_normalizer;

// `json` must outlive the normalizer.
ingot_status ig_normalizer_read(ig_normalizer *normalizer, const json_t *json);
void ig_normalizer_free(ig_normalizer *normalizer);

// One thread's working memory, empty when zeroed.
typedef struct ig_normalize_run {
    ig_string buffers[2];
    ig_matcher matcher;
} ig_normalize_run;

void ig_normalize_run_free(ig_normalize_run *run);

// Replaces `*text`, which may then lie in the run's buffers. Nothing is prepended to a text
// that `continues` another.
ingot_status ig_normalize(const ig_normalizer *normalizer, ig_normalize_run *run, bool continues,
                          ig_slice *text);

// Fails, saying that a `stage` of the type that `json` gives is not supported.
ingot_status ig_refuse_stage(const char *stage, const json_t *json);
// Fails unless a stage that has `count` steps has room for another.
ingot_status ig_check_steps(size_t count);

#endif
