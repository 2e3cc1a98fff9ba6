// Attention and the MLP, apart from where their weights come from. The public layers and the
// language models are both built on these. They are inline because those lie in two libraries.
#ifndef IG_NN_BLOCKS_H
#define IG_NN_BLOCKS_H

#include "ingot/layers.h"

typedef enum ig_projection { IG_Q, IG_K, IG_V, IG_O, IG_GATE, IG_UP, IG_DOWN } ig_projection;

typedef struct ig_block_parts {
    ingot_tensor (*project)(void *user, ig_projection which, ingot_tensor x, int64_t outputs);
    // Optional. The first may change Q and K before they are rotated, and the second stands for
    // ingot_attention.
    ingot_tensor (*normalize)(void *user, ig_projection which, ingot_tensor x);
    ingot_tensor (*attend)(void *user, ingot_tensor q, ingot_tensor k, ingot_tensor v);
    void *user;
} ig_block_parts;

static inline int64_t ig_width_of(ingot_tensor x) {
    ingot_shape shape = ingot_tensor_shape(x);
    return shape.rank ? shape.dims[shape.rank - 1] : 1;
}

// The heads' results side by side, before the output's projection. `desc` has all its sizes.
static inline ingot_tensor ig_attend(ingot_tensor x, const ingot_multi_head_desc *desc,
                                     const ig_block_parts *parts) {
    ingot_tensor context = desc->context.graph ? desc->context : x;
    int64_t q_width = ingot_shape_count(INGOT_SHAPE(desc->attention.heads, desc->head_size));
    int64_t kv_width = ingot_shape_count(INGOT_SHAPE(desc->key_heads, desc->head_size));
    ingot_tensor q = parts->project(parts->user, IG_Q, x, q_width);
    ingot_tensor k = parts->project(parts->user, IG_K, context, kv_width);
    ingot_tensor v = parts->project(parts->user, IG_V, context, kv_width);
    if (parts->normalize) {
        q = parts->normalize(parts->user, IG_Q, q);
        k = parts->normalize(parts->user, IG_K, k);
    }
    if (desc->positions.graph) {
        ingot_rope_desc rope = desc->rope;
        rope.head_size = desc->head_size;
        q = ingot_rope(q, desc->positions, &rope);
        k = ingot_rope(k, desc->positions, &rope);
    }
    return parts->attend ? parts->attend(parts->user, q, k, v)
                         : ingot_attention(q, k, v, &desc->attention);
}

static inline ingot_tensor ig_feed_forward(ingot_tensor x, const ingot_mlp_desc *desc,
                                           const ig_block_parts *parts) {
    ingot_tensor gate = desc->gated ? parts->project(parts->user, IG_GATE, x, desc->hidden) : x;
    ingot_tensor up = parts->project(parts->user, IG_UP, x, desc->hidden);
    ingot_tensor hidden = desc->gated ? ingot_mul(ingot_activate(gate, desc->activation), up)
                                      : ingot_activate(up, desc->activation);
    return parts->project(parts->user, IG_DOWN, hidden, ig_width_of(x));
}

#endif
