// A generator's side of the device: its buffers, its plans, and running one pass through them.
#ifndef IG_GENERATE_ENGINE_H
#define IG_GENERATE_ENGINE_H

#include "generate/states.h"

// One token of a pass. ingot_pages explains `start`, `position` and `row`.
typedef struct ig_pass_token {
    int32_t place; // in the history, where slot s has `max_length` tokens from s * max_length on
    int32_t start, position, row;
    bool in_long_text; // as in ig_memory
} ig_pass_token;

typedef struct ig_pass_draw {
    int32_t token; // of the pass, whose logits it draws from
    ingot_draw how;
} ig_pass_draw;

// Its arrays have room for the largest pass.
typedef struct ig_pass {
    ig_pass_token *tokens;
    ig_pass_draw *draws;
    int32_t *table;
    size_t token_count, draw_count, table_size;
} ig_pass;

// The plan for passes of up to `rows` tokens. Attention divides long sequences among more of a GPU,
// at a cost to short ones, so a bucket of few rows has a second plan for when all are short.
typedef struct ig_bucket {
    size_t rows;
    struct ig_compiled {
        ingot_plan *plan; // NULL until it is first needed
        ingot_tensor drawn;
    } plans[2];
    bool all_short; // in its last pass
} ig_bucket;

enum { IG_MOST_SLOTS = 4096, IG_MOST_BUCKETS = 24 };

typedef struct ig_engine {
    ingot_model *model;
    size_t slots, max_length, pages; // as memory allows
    size_t most_rows;                // tokens in a pass; at least `slots`
    uint64_t bytes, weights_bytes;   // of device memory: its own, and the model's
    ig_pass next;                    // for the caller to fill

    ig_loan *loan;         // holds all but `inputs`, as far as it has room; optional
    ingot_buffer **caches; // of each layer that attends
    ig_states states;      // of the other layers
    ingot_buffer *history; // i32 [slots * max_length]
    ingot_buffer *inputs;  // i32: all that a pass reads from the host, so that one copy brings it
    int32_t *staged;       // the host's side of that
    ig_bucket buckets[IG_MOST_BUCKETS]; // smallest first
    size_t bucket_count, last_bucket;
} ig_engine;

// The model must be loaded, and `desc` hold no defaults but its memory, which with `apart` leaves
// out the weights. `loan` is optional. Free the engine after a failure too.
ingot_status ig_engine_init(ig_engine *engine, ingot_model *model, const ingot_generator_desc *desc,
                            bool apart, ig_loan *loan);
void ig_engine_free(ig_engine *engine);

ingot_status ig_engine_plan(ig_engine *engine, size_t bucket, ingot_plan **plan);
ingot_status ig_engine_write_prompt(ig_engine *engine, size_t slot, const ig_ids *prompt);
// Submits `next` and empties it. `drawn` has room for `slots` tokens, and holds those of the draws
// once the ticket is reached.
ingot_status ig_engine_submit(ig_engine *engine, int32_t *drawn, ingot_ticket *ticket);

#endif
