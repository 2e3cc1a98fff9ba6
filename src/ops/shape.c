// Reshaping. Where the layout allows, it moves nothing: the result is a view of the operand.
#include "ops/ops.h"

void ig_place_view(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    bool same_rows = ig_column_count(node->out[0]) == ig_column_count(node->in[0]);
    if (ig_may_view(node->out[0], node->in[0]) && (same_rows || ig_lies_dense(node->in[0])))
        ig_place_in(node->out[0], node->in[0], 0, same_rows);
}

void ig_lower_view(ig_node *node, ig_emitter *emitter) {
    ig_rows from = ig_rows_of(node->in[0]);
    if (!ig_lies_in(node->out[0], node->in[0]) && !ig_lies_in(node->in[0], node->out[0]))
        ig_emit_copy(emitter, ig_as_rows(ig_view_of(node->out[0]), from.rows, from.columns), from);
}

static void reshape_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[0] = ingot_reshape(flow->out[0], ingot_tensor_shape(node->in[0]));
}

// An output cannot be a view, so what it would be a view of is written in its memory.
static void claim_for_output(ig_node *node) {
    const ig_value *result = ig_get(node->out[0]);
    const ig_value *x = ig_get(node->in[0]);
    if (result->output && ig_is_unplaced(node->in[0]) && x->node->op->lower && !x->node->op->place)
        ig_place_in(node->in[0], node->out[0], 0, false);
}

const ig_op ig_reshape_op = {
    "reshape",
    .gradient = reshape_gradient,
    .rules[IG_ROUND_PATTERNS] = ig_fuse_head_norm,
    .claim = claim_for_output,
    .place = ig_place_view,
    .lower = ig_lower_view,
};

ingot_tensor ingot_reshape(ingot_tensor x, ingot_shape shape) {
    if (!IG_ENTER("reshape", 1, x))
        return INGOT_NONE;
    ingot_shape result = shape;
    for (int axis = 0; axis < shape.rank && axis < INGOT_MAX_RANK; axis++) {
        if (shape.dims[axis] != -1)
            continue;
        result.dims[axis] = 1;
        int64_t others = ingot_shape_count(result);
        result.dims[axis] = others > 0 ? ig_count(x) / others : -1;
        break;
    }
    if (ingot_shape_count(result) != ig_count(x))
        return ig_refuse(x.graph, "reshape", "%s has %u elements, which do not make %s",
                         ig_shape_text(ingot_tensor_shape(x)).text, ig_count(x),
                         ig_shape_text(shape).text);
    if (ig_shape_equal(result, ingot_tensor_shape(x)))
        return x;
    return IG_RECORD(NULL, &ig_reshape_op, IG_IN(x), IG_OUT({ingot_tensor_dtype(x), result}));
}
