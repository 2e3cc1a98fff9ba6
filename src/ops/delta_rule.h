// What the forms of the gated delta rule share.
#ifndef IG_OPS_DELTA_RULE_H
#define IG_OPS_DELTA_RULE_H

#include "ops/ops.h"

// The attributes of its nodes.
typedef struct ig_delta_sizes {
    uint32_t tokens, heads, key_heads, key_size, value_size;
    float scale;
    float norm_eps; // only the fused form divides by norms itself
} ig_delta_sizes;

// The inputs of a chunked form. Only its backward node has the last three.
enum {
    IG_DELTA_Q,
    IG_DELTA_K,
    IG_DELTA_V,
    IG_DELTA_LOG_DECAY,
    IG_DELTA_BETA,
    IG_DELTA_POSITIONS,
    IG_DELTA_STATES,
    IG_DELTA_ERRORS,
    IG_DELTA_D_RESULT,
};

enum { IG_DELTA_CHUNK = 64 }; // tokens

// A forward node writes the result and the state before each chunk, which is
// [chunks * heads * key_size, value_size]. A backward node writes the gradients of the first five
// inputs.

// delta_chunks.c: batched matmuls, for every device and size.
void ig_lower_delta_chunks(ig_node *node, ig_emitter *emitter);
void ig_lower_delta_chunks_backward(ig_node *node, ig_emitter *emitter);

// delta_fused.c: matrix kernels. The forward node also writes the errors, which are like v.
bool ig_delta_fuses(ingot_tensor q, const ig_delta_sizes *sizes);
void ig_lower_delta_fused(ig_node *node, ig_emitter *emitter);
void ig_lower_delta_fused_backward(ig_node *node, ig_emitter *emitter);
// The inputs are the slots' states, then those of a forward node, and then the slots. The outputs
// are the new states and the result.
void ig_lower_delta_fused_slots(ig_node *node, ig_emitter *emitter);

#endif
