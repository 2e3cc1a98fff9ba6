// One sequence, which is a prompt and its continuation: its tokens, its text, and when it ends.
#ifndef IG_GENERATE_STREAM_H
#define IG_GENERATE_STREAM_H

#include "generate/page_pool.h"
#include "model/model.h"

typedef struct ig_stream {
    const ingot_model *model;
    ingot_generate_desc desc;
    ig_ids tokens;        // the prompt, and the new tokens that have reached the host
    size_t prompt, limit; // how many tokens it starts with, and the most that it may reach
    double start_time;

    ingot_decoder *decoder; // NULL without a tokenizer
    size_t held; // how many of the last tokens may yet become a marker, and have no text so far
    ig_string text;
    size_t shown;   // bytes of it that the callback has had
    bool cancelled; // by the callback
    bool ended;
    ingot_generation result; // complete once it has ended

    // The scheduler's.
    struct ig_stream *next; // in a queue
    size_t slot;
    size_t length;    // of the tokens, with those that a pass under way draws
    size_t computed;  // of those, how many the cache holds once that pass ends
    ig_ids pages;     // that it holds
    size_t published; // how many of them `prefix` covers
    ig_prefix prefix;
    bool is_long; // its keys have the frequencies of a long text; see ig_is_long_text
} ig_stream;

// The prompt is not empty, and is shorter than `max_length`.
ingot_status ig_stream_new(const ingot_model *model, const int32_t *prompt, size_t count,
                           const ingot_generate_desc *desc, size_t max_length, ig_stream **stream);
void ig_stream_free(ig_stream *stream);
// Adds a drawn token, tells the callback, and may end the sequence.
ingot_status ig_stream_append(ig_stream *stream, int32_t id);

#endif
