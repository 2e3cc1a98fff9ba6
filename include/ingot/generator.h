// Text generation: continuing many prompts at once, with continuous batching and a paged KV cache.
// docs/guide/generation.md has an example.
//
// A generator uses the model's current weights, with no copy, so it may be used between training
// steps.
#ifndef INGOT_GENERATOR_H
#define INGOT_GENERATOR_H

#include "ingot/model.h"
#include "ingot/plan.h"

INGOT_BEGIN_DECLS

typedef struct ingot_generator ingot_generator;

typedef struct ingot_generator_desc {
    // The maximum number of tokens in a prompt and its continuation together. It is capped at the
    // model's own limit, and 0 means 4,096.
    int64_t max_length;
    int64_t slots; // how many sequences may run at once, up to 4,096; 0 is 1
    // The device memory for the model's weights and the generator together. Where the cache cannot
    // hold every slot at `max_length`, sequences wait for room; if it cannot hold even one,
    // `max_length` is lowered. 0 allows nine tenths of what is free on a GPU, or half of the
    // host's, and never lowers `max_length`.
    uint64_t memory_bytes;
    INGOT_RESERVED_LESS(2);
} ingot_generator_desc;

// Loads the weights and allocates the KV cache, which is freed with the generator. The generator
// holds a reference to the model.
INGOT_API ingot_status ingot_generator_new(ingot_model *model, const ingot_generator_desc *desc,
                                           ingot_generator **generator);
INGOT_API void ingot_generator_free(ingot_generator *generator);

typedef struct ingot_generator_info {
    int64_t slots, max_length; // as the model and the memory allow
    int64_t cache_tokens;      // the KV cache's capacity
    uint64_t memory_bytes;     // the generator's own device memory, without the weights
    size_t pending;            // sequences that were added and have not been returned
    // Totals so far. Tokens of a prompt that were found in the cache are not computed.
    uint64_t computed_tokens, generated_tokens;
    uint64_t preemptions; // how often a sequence gave up its cache to an older one
    size_t last_plan;     // the index of the plan that ran last
    INGOT_RESERVED;
} ingot_generator_info;

// Owned by the generator, which keeps it up to date.
INGOT_API const ingot_generator_info *ingot_generator_get_info(const ingot_generator *generator);
// The generator's plans, which it owns, for reports of their memory and launches. Each takes fewer
// tokens than the one before, and the last decodes a single token. Only the one that ran last may
// be profiled. Returns NULL past the last, or if the plan cannot be compiled.
INGOT_API ingot_plan *ingot_generator_plan(ingot_generator *generator, size_t index);

// Called for each new token except a stop token, with the text that it completes, which may be
// empty. Text that is still held back at the end comes with an id of -1. Return false to stop.
// It may not call the generator.
typedef bool (*ingot_token_fn)(void *user, int32_t id, const char *text, size_t bytes);

typedef struct ingot_generate_desc {
    int64_t max_tokens;      // the most new tokens; 0 is as many as there is room for
    double temperature;      // 0 is greedy decoding
    int64_t top_k;           // sample from this many of the likeliest tokens; 0 is all
    double top_p;            // then from the fewest with this total probability; 0 and 1 are all
    uint64_t seed;           // the draws follow from this, whatever else is being generated
    bool ignore_stops;       // continue past the model's stop tokens
    bool answer;             // the text is a new message, such as a chat's answer
    ingot_token_fn on_token; // optional
    void *user;
    // After top-k and top-p, leave out tokens that are less than this many times as likely as the
    // likeliest. From 0, which keeps all, to 1.
    double min_p;
    // Applied first, as in transformers. For each token in the prompt or its continuation, it
    // divides a positive logit and multiplies a negative one. 0 and 1 change nothing.
    double repetition_penalty;
    // Optional, and ending in NULL: texts that end the generation, and are left out of its text.
    // They must stay valid until it ends.
    const char *const *stop_texts;
    INGOT_RESERVED_LESS(3);
} ingot_generate_desc;

// Fills `desc` with the model's own sampling settings, and zeroes its other fields. They are
// do_sample, temperature, top_k, top_p, min_p and repetition_penalty in generation_config.json, or
// in config.json if there is no such file. A missing one means what it does in transformers: greedy
// decoding without do_sample, a temperature of 1 and a top-k of 50. A model that has none of the
// six, or a NULL one, gets a temperature of 0.7 and nothing else. Fails if a setting is invalid.
INGOT_API ingot_status ingot_generate_defaults(const ingot_model *model, ingot_generate_desc *desc);

typedef enum ingot_finish {
    INGOT_FINISH_STOP_TOKEN = 0,
    INGOT_FINISH_MAX_TOKENS,
    INGOT_FINISH_MAX_LENGTH, // the generator's `max_length` was reached
    INGOT_FINISH_CANCELLED,  // `on_token` returned false
    INGOT_FINISH_STOP_TEXT,
} ingot_finish;

// "stop_token", "max_tokens", "max_length", "cancelled" or "stop_text"; NULL for any other value.
INGOT_API const char *ingot_finish_name(ingot_finish finish);

// The generator owns what this points to, which is valid until its next step or ingot_generate.
typedef struct ingot_generation {
    const int32_t *ids; // the new tokens; as in transformers, a stop token is the last of them
    size_t count;
    // Their text, ending in a NUL, or empty without a tokenizer. It leaves out a stop token and the
    // control tokens that frame turns, and shows others, such as <think>.
    const char *text;
    size_t text_bytes;
    ingot_finish finish;
    double prompt_seconds; // from getting a slot to the first new token
    double decode_seconds; // for the remaining `count` - 1 tokens
    uint64_t index;        // how many sequences the generator was given before this one
    void *user;            // the desc's
    INGOT_RESERVED_LESS(2);
} ingot_generation;

// Queues a copy of the `count` ids of `prompt`, which come from ingot_tokenizer_encode or
// ingot_tokenizer_encode_chat. An empty prompt stands for the model's start token, and one that
// leaves no room in `max_length` is refused. Sequences get slots in the order added, so adding one
// whenever `pending` is below `slots` keeps the generator busy in constant memory.
//
// A prefix that the prompt shares with a running or recent sequence is computed and held once, in
// whole pages of 16 tokens. A trainer's step empties the cache. Once ingot_model_load has given you
// the store, change it only while no sequence is pending; the cache is then emptied each time that
// the generator starts from idle.
INGOT_API ingot_status ingot_generator_add(ingot_generator *generator, const int32_t *prompt,
                                           size_t count, const ingot_generate_desc *desc);
// Gives a sequence that has ended, after running one pass if there is none yet. `*ended` is NULL if
// there is still none, or none is pending. A failure drops every pending sequence.
INGOT_API ingot_status ingot_generator_step(ingot_generator *generator,
                                            const ingot_generation **ended);
// Drops every pending sequence.
INGOT_API void ingot_generator_clear(ingot_generator *generator);

// Adds one prompt to a generator that has none pending, and steps until it ends. `result` may be
// NULL.
INGOT_API ingot_status ingot_generate(ingot_generator *generator, const int32_t *prompt,
                                      size_t count, const ingot_generate_desc *desc,
                                      ingot_generation *result);

INGOT_END_DECLS

#endif
