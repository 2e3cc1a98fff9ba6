// What the two forms of the gated delta rule share.
#ifndef IG_OPS_DELTA_RULE_H
#define IG_OPS_DELTA_RULE_H

#include "ops/ops.h"

// The attributes of its nodes.
typedef struct ig_delta_sizes {
    uint32_t tokens, heads, key_heads, key_size, value_size;
    float scale;
} ig_delta_sizes;

// The inputs of the chunked form. Only its backward node has the last two.
enum {
    IG_DELTA_Q,
    IG_DELTA_K,
    IG_DELTA_V,
    IG_DELTA_LOG_DECAY,
    IG_DELTA_BETA,
    IG_DELTA_POSITIONS,
    IG_DELTA_STATES,
    IG_DELTA_D_RESULT,
};

enum { IG_DELTA_CHUNK = 64 }; // tokens

// Writes the result, and the state before each chunk, [chunks * heads * key_size, value_size].
void ig_lower_delta_chunks(ig_node *node, ig_emitter *emitter);
// Writes the gradients of the first five inputs.
void ig_lower_delta_chunks_backward(ig_node *node, ig_emitter *emitter);

#endif
