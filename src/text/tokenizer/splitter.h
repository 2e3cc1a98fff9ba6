// The "pre_tokenizer" of tokenizer.json: it cuts text into the words within which tokens merge.
#ifndef IG_TEXT_TOKENIZER_SPLITTER_H
#define IG_TEXT_TOKENIZER_SPLITTER_H

#include "formats/slice.h"
#include "text/tokenizer/normalizer.h"

// What the ByteLevel step splits by, and the pattern of the later families.
#define IG_GPT2_WORDS                                                                              \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define IG_WORDS_WITH(digits)                                                                      \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                           \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

// What becomes of a match.
typedef enum ig_split_behavior {
    IG_SPLIT_ISOLATED,
    IG_SPLIT_REMOVED,
    IG_SPLIT_WITH_PREVIOUS,
    IG_SPLIT_WITH_NEXT,
    IG_SPLIT_CONTIGUOUS,
} ig_split_behavior;

// Every kind of pre-tokenizer is some of this: rewrite spaces, put one in front, and split.
typedef struct ig_split_step {
    ig_slice space;
    enum {
        IG_PREFIX_NEVER,
        IG_PREFIX_FIRST,
        IG_PREFIX_ALWAYS,
    } prefix;
    ig_pattern *pattern; // or NULL
    ig_slice source;     // of the pattern
    ig_split_behavior behavior;
    bool invert;
} ig_split_step;

typedef struct ig_splitter {
    ig_split_step steps[IG_MOST_STEPS];
    size_t count;
    bool byte_level;
} ig_splitter;

// `json` must outlive the splitter.
ingot_status ig_splitter_read(ig_splitter *splitter, const json_t *json);
void ig_splitter_free(ig_splitter *splitter);
// Whether the Metaspace step `json` puts a space before a text.
bool ig_metaspace_prefixes(const json_t *json);

// Where a piece of text begins.
typedef enum ig_place {
    IG_PLACE_START,  // of the whole text
    IG_PLACE_BREAK,  // after a token or a word
    IG_PLACE_WITHIN, // where a long text was cut, so that nothing goes in front of it
} ig_place;

// One thread's working memory, empty when zeroed, and where its words go.
typedef struct ig_split_run {
    ingot_status (*take_word)(void *context, ig_slice word);
    void *context;
    ig_matcher matcher;
    ig_string buffers[IG_MOST_STEPS];
} ig_split_run;

ingot_status ig_split(const ig_splitter *splitter, ig_split_run *run, ig_slice text,
                      ig_place place);
void ig_split_run_free(ig_split_run *run);

#endif
