// The gated activation of gpt-oss, whose gates and ups take turns.
#include "ops/ops.h"

#include "ops/clamped_swiglu.k"

enum { X, DY };

typedef struct clamping {
    float alpha, limit;
} clamping;

static ig_tiles tiles_of(ig_view x, const ig_node *node) {
    return ig_tile_rows(ig_as_rows(x, 1, ig_count(node->in[X])), 0);
}

static void lower_forward(ig_node *node, ig_emitter *emitter) {
    const clamping *how = node->attributes;
    ig_view x = ig_dense(emitter, node->in[X]);
    ig_tiles tiles = tiles_of(x, node);
    ig_emit(emitter, IG_TILED_KERNEL(clamped_swiglu, tiles, .x = x, .y = ig_view_of(node->out[0]),
                                     .alpha = how->alpha, .limit = how->limit));
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    const clamping *how = node->attributes;
    ig_views in = ig_dense_inputs(emitter, node);
    ig_tiles tiles = tiles_of(in.at[X], node);
    ig_emit(emitter, IG_TILED_KERNEL(clamped_swiglu_backward, tiles, .x = in.at[X], .dy = in.at[DY],
                                     .dx = ig_view_of(node->out[0]), .alpha = how->alpha,
                                     .limit = how->limit));
}

static const ig_op backward_op = {"clamped_swiglu_backward", IG_OP_ANY_TYPE,
                                  .lower = lower_backward};

static void gradient(ig_node *node, const ig_flow *flow) {
    flow->in[X] = IG_RECORD(NULL, &backward_op, IG_IN(node->in[X], flow->out[0]),
                            IG_OUT(ig_type_of(node->in[X])), IG_ATTRIBUTES_OF(node));
}

static const ig_op forward_op = {"clamped_swiglu", IG_OP_ANY_TYPE, .gradient = gradient,
                                 .lower = lower_forward};

ingot_tensor ingot_clamped_swiglu(ingot_tensor x, float alpha, float limit) {
    const char *op = forward_op.name;
    if (!IG_ENTER(op, 1, x) || !ig_check_floating(op, "x", x))
        return INGOT_NONE;
    ig_type result = ig_type_of(x);
    if (ig_column_count(x) % 2 != 0)
        return ig_refuse(x.graph, op, "x is %s; its last axis must be pairs of a gate and an `up`",
                         ig_type_text(x).text);
    if (!(limit >= 0))
        return ig_refuse(x.graph, op, "the limit is %g; it must not be negative", limit);
    result.shape.dims[result.shape.rank - 1] /= 2;
    clamping how = {alpha, limit};
    return IG_RECORD(NULL, &forward_op, IG_IN(x), IG_OUT(result), IG_ATTRIBUTES(how));
}
