// What the forms of the gated delta rule share.
#ifndef IG_OPS_DELTA_RULE_H
#define IG_OPS_DELTA_RULE_H

#include "ops/ops.h"

#define IG_DELTA_NAME "gated_delta_rule"

// The attributes of its nodes.
typedef struct ig_delta_sizes {
    uint32_t tokens, heads, key_heads, key_size, value_size;
    float scale;
    float norm_eps; // only the fused form divides by norms itself
} ig_delta_sizes;

// The operands. A node that continues from slots has their states before these, and the last
// three after them. Its outputs are the new states and the result.
enum {
    IG_DELTA_Q,
    IG_DELTA_K,
    IG_DELTA_V,
    IG_DELTA_LOG_DECAY,
    IG_DELTA_BETA,
    IG_DELTA_POSITIONS,
    IG_DELTA_OPERANDS,
    IG_DELTA_SLOTS = IG_DELTA_OPERANDS,
    IG_DELTA_LOG_RATE, // only the fused form activates the gates itself
    IG_DELTA_STEP_BIAS,
};

enum { IG_DELTA_CHUNK = 64 }; // tokens

// These record a form for whole sequences. It keeps the state before each chunk for its backward
// pass, in a tensor of the type `states`, which is [chunks * heads * key_size, value_size].

// delta_chunks.c: batched matmuls, for every device and size.
ingot_tensor ig_delta_chunks(const ingot_tensor *in, ig_delta_sizes sizes, ig_type result,
                             ig_type states);

// delta_fused.c: matrix kernels, where the device has them and the sizes suit.
bool ig_delta_fuses(ingot_tensor q, const ig_delta_sizes *sizes);
ingot_tensor ig_delta_fused(const ingot_tensor *in, ig_delta_sizes sizes, ig_type result,
                            ig_type states);
extern const ig_op ig_delta_fused_slots_op;

#endif
