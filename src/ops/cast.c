// The ops that are one copy: casts and scaling.
#include "ops/ops.h"

#include "base/dtype.h"

static void lower_copy(ig_node *node, ig_emitter *emitter) {
    ig_emit_copy(emitter, ig_rows_of(node->out[0]), ig_rows_of(node->in[0]));
}

// A gradient may have any floating type, so it passes through as it is.
static void pass_gradient(ig_node *node, const ig_flow *flow) {
    (void)node;
    flow->in[0] = flow->out[0];
}

static const ig_op copy_op = {"copy", .gradient = pass_gradient, .lower = lower_copy};

ingot_tensor ig_copy(ingot_tensor x) {
    return IG_RECORD(NULL, &copy_op, IG_IN(x), IG_OUT(ig_type_of(x)));
}

// Whether `to` is what `source` widened, and an op computes that.
static bool undoes_widening(const ig_node *source, const ig_value *to) {
    if (source->op != &ig_cast_op || ingot_tensor_dtype(source->out[0]) != INGOT_F32)
        return false;
    const ig_value *first = ig_get(source->in[0]);
    return first->dtype == to->dtype && !first->mutable && first->node->op->lower &&
           !(first->node->op->flags & (IG_OP_STORED | IG_OP_EFFECT));
}

// Gets the value in its new type from the store, or from the op that makes it.
static void fuse_cast(ig_node *node) {
    ingot_tensor x = node->in[0];
    ig_value *from = ig_get(x);
    const ig_value *to = ig_get(node->out[0]);
    const ig_node *source = from->node;
    ingot_tensor last_output = source->out[source->out_count - 1];
    if (!ig_is_floating(from->dtype) || !ig_is_floating(to->dtype))
        return;
    if (source->op->flags & IG_OP_STORED) {
        if (!to->output)
            ig_replace(node->out[0], ig_narrow_param(x, to->dtype));
    } else if (undoes_widening(source, to)) {
        ig_replace(node->out[0], source->in[0]);
    } else if (from->dtype != INGOT_F32 || from->index > 0) {
        return; // widening in the source would undo a rounding
    } else if (source->op->flags & IG_OP_ANY_TYPE && from->uses == 1) {
        from->dtype = to->dtype;
        ig_replace(node->out[0], x);
    } else if (source->op->flags & IG_OP_TWO_TYPES && ig_get(last_output)->uses == 0) {
        ig_get(last_output)->dtype = to->dtype;
        ig_replace(node->out[0], last_output);
    }
}

const ig_op ig_cast_op = {
    "cast",
    IG_OP_SHARED | IG_OP_STRIDED,
    .gradient = pass_gradient,
    .rules[IG_ROUND_TYPES] = fuse_cast,
    .lower = lower_copy,
};

ingot_tensor ingot_cast(ingot_tensor x, ingot_dtype dtype) {
    ingot_graph *graph = IG_ENTER("cast", 1, x);
    if (!graph)
        return INGOT_NONE;
    if (!ingot_dtype_size(dtype))
        return ig_refuse(graph, "cast", "%d is not an ingot_dtype", dtype);
    if (dtype == ingot_tensor_dtype(x))
        return x;
    return IG_RECORD(graph, &ig_cast_op, IG_IN(x), IG_OUT({dtype, ingot_tensor_shape(x)}));
}

static void scale_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[0] = ingot_scale(flow->out[0], *(const float *)node->attributes);
}

static void lower_scale(ig_node *node, ig_emitter *emitter) {
    ig_emit(emitter, ig_scale_launch(ig_rows_of(node->out[0]), ig_rows_of(node->in[0]),
                                     *(const float *)node->attributes));
}

const ig_op ig_scale_op = {
    "scale",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .adds = 1,
    .gradient = scale_gradient,
    .rules[IG_ROUND_TYPES] = ig_pass_permutation,
    .lower = lower_scale,
};

ingot_tensor ingot_scale(ingot_tensor x, float factor) {
    if (!IG_ENTER("scale", 1, x) || !ig_check_floating("scale", "x", x))
        return INGOT_NONE;
    return IG_RECORD(NULL, &ig_scale_op, IG_IN(x), IG_OUT(ig_type_of(x)), IG_ATTRIBUTES(factor));
}

ingot_tensor ingot_neg(ingot_tensor x) {
    return IG_ENTER("neg", 1, x) && ig_check_floating("neg", "x", x) ? ingot_scale(x, -1)
                                                                     : INGOT_NONE;
}
