// Activations, alone or as the gate of a gated MLP.
#include "ops/matmul.h"

#include "ops/activation.k"

#define SAME_NUMBER(name) ((int)IG_EPILOGUE_##name == (int)INGOT_##name)
_Static_assert(SAME_NUMBER(RELU) && SAME_NUMBER(GELU) && SAME_NUMBER(GELU_TANH) &&
                   SAME_NUMBER(SILU) && SAME_NUMBER(SIGMOID) && SAME_NUMBER(TANH),
               "kernels and matmuls take an ingot_activation as an ig_epilogue");

enum { X, UP, DY };
enum { Y, Y_SCALE }; // the scales are for FP8
enum { DX, D_UP, SUMS, Y_AGAIN, D_SCALE, Y_AGAIN_SCALE };

static ingot_activation function_of(const ig_node *node) {
    return *(const ingot_activation *)node->attributes;
}

// Room for each group's largest magnitude, if `scale` is present.
static ig_view maxima_for(ig_emitter *emitter, ig_view scale, ig_tiles tiles) {
    return scale.buffer ? ig_scratch(emitter, INGOT_F32, tiles.grid.groups) : scale;
}

static void emit_backward(const ig_node *node, ig_emitter *emitter) {
    ig_rows x = ig_rows_of(node->in[X]);
    ig_rows up = ig_rows_of(node->in[UP]);
    ig_rows dy = ig_rows_of(node->in[DY]);
    ig_rows dx = ig_rows_of(node->out[DX]);
    ig_rows d_up = ig_rows_if_used(node->out[D_UP]);
    ig_rows sums = ig_rows_if_used(node->out[SUMS]);
    ig_rows y = ig_rows_if_used(node->out[Y_AGAIN]);
    ig_tiles tiles = IG_TILE(x, up, dy, dx, d_up, y);
    ig_rows partial = {0};
    if (sums.view.buffer) {
        bool plain = !up.view.buffer && ig_is_dense(dy) && ig_is_dense(dx);
        uint32_t columns = x.columns, fold = plain ? ig_rows_to_fold(x) : 1;
        if (fold > 1) {
            x = ig_as_rows(x.view, x.rows / fold, fold * columns);
            dy.stride = dx.stride = x.stride;
        }
        uint32_t height = x.rows > 4096 ? 32 : 8;
        uint32_t count = (uint32_t)ig_divide_up(x.rows, height);
        tiles =
            ig_tile_columns(x.rows, x.columns, height,
                            x.stride | up.stride | dy.stride | dx.stride | d_up.stride | y.stride);
        tiles.grid.spread = true;
        partial = ig_scratch_rows(emitter, INGOT_F32, count * fold, columns);
    }
    ig_view d_scale = ig_rows_if_used(node->out[D_SCALE]).view;
    ig_view y_scale = ig_rows_if_used(node->out[Y_AGAIN_SCALE]).view;
    ig_view d_maxima = maxima_for(emitter, d_scale, tiles);
    ig_view y_maxima = maxima_for(emitter, y_scale, tiles);
#define BACKWARD_KERNEL(name, ...)                                                                 \
    IG_TILED_KERNEL(name, tiles, .x = x.view, .up = up.view, .dy = dy.view, .dx = dx.view,         \
                    .d_up = d_up.view, .y = y.view, .function = function_of(node),                 \
                    .x_stride = x.stride, .up_stride = up.stride, .dy_stride = dy.stride,          \
                    .dx_stride = dx.stride, .d_up_stride = d_up.stride, .y_stride = y.stride,      \
                    __VA_ARGS__)
    ig_emit(emitter,
            d_scale.buffer || y_scale.buffer
                ? BACKWARD_KERNEL(gated_backward_maxima, .d_maxima = d_maxima, .y_maxima = y_maxima)
                : BACKWARD_KERNEL(activation_backward, .sums = partial.view));
    ig_emit_fp8_scale(emitter, d_scale, d_maxima);
    ig_emit_fp8_scale(emitter, y_scale, y_maxima);
    if (sums.view.buffer)
        ig_emit_column_sums(emitter, sums, partial);
}

// The two as one matrix, if they lie side by side in the type of `like`; else absent.
static ig_rows side_by_side(ig_rows left, ig_rows right, ig_rows like) {
    bool joined = ig_continues(left, right) && left.view.dtype == like.view.dtype &&
                  right.view.dtype == like.view.dtype;
    return joined ? ig_part(left, 0, left.rows, 0, 2 * left.columns) : (ig_rows){0};
}

// Emits the call with its epilogue, and the FP8 scales that are wanted of C and of `again`.
static bool try_gated(ig_emitter *emitter, const ig_node *matmul, const ig_matmul_call *call,
                      ig_epilogue_call epilogue, ig_view c_scale, ig_view again_scale) {
    if (c_scale.buffer || again_scale.buffer)
        epilogue.partials = ig_scratch(emitter, INGOT_F32, 2ULL * IG_MAXIMA);
    if (!ig_try_epilogue(emitter, *call, matmul->in[B], &epilogue))
        return false;
    ig_emit_fp8_scale(emitter, c_scale, ig_subview(epilogue.partials, 0, IG_MAXIMA));
    ig_emit_fp8_scale(emitter, again_scale, ig_subview(epilogue.partials, IG_MAXIMA, IG_MAXIMA));
    return true;
}

static bool try_gradient(const ig_node *node, ig_emitter *emitter, const ig_node *matmul,
                         const ig_matmul_call *call) {
    ig_epilogue_call epilogue = {IG_GRADIENT, function_of(node), ig_rows_of(node->out[DX]),
                                 ig_rows_of(node->in[X])};
    ig_rows sums = ig_rows_if_used(node->out[SUMS]), partial = {0};
    if (sums.view.buffer)
        partial =
            ig_scratch_rows(emitter, INGOT_F32, ig_gradient_parts(call->sizes.m), call->sizes.n);
    epilogue.partials = partial.view;
    if (epilogue.c.view.dtype != call->c.view.dtype ||
        epilogue.before.view.dtype != call->c.view.dtype ||
        !ig_try_epilogue(emitter, *call, matmul->in[B], &epilogue))
        return false;
    emitter->node = node;
    if (sums.view.buffer)
        ig_emit_column_sums(emitter, sums, partial);
    return true;
}

static bool try_gated_gradient(const ig_node *node, ig_emitter *emitter, const ig_node *matmul,
                               const ig_matmul_call *call) {
    ig_epilogue_call epilogue = {
        IG_GATED_GRADIENT,
        function_of(node),
        side_by_side(ig_rows_of(node->out[DX]), ig_rows_if_used(node->out[D_UP]), call->c),
        side_by_side(ig_rows_of(node->in[X]), ig_rows_of(node->in[UP]), call->c),
        ig_rows_if_used(node->out[Y_AGAIN]),
    };
    return epilogue.c.view.buffer && epilogue.before.view.buffer &&
           (!epilogue.again.view.buffer || epilogue.again.view.dtype == call->c.view.dtype) &&
           try_gated(emitter, matmul, call, epilogue, ig_rows_if_used(node->out[D_SCALE]).view,
                     ig_rows_if_used(node->out[Y_AGAIN_SCALE]).view);
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    const ig_node *matmul = ig_get(node->in[DY])->node;
    if (matmul->host == node) {
        emitter->node = matmul;
        ig_matmul_call call = ig_call_of(emitter, matmul);
        if ((ig_present(node->in[UP]) ? try_gated_gradient : try_gradient)(node, emitter, matmul,
                                                                           &call))
            return;
        ig_emit_call(emitter, matmul, call);
        emitter->node = node;
    }
    emit_backward(node, emitter);
}

// An activation's gradient may be the epilogue of the matmul that gives its dy.
static void claim_dy(ig_node *node) {
    if (!ig_present(node->in[UP]) || ig_get(node->out[SUMS])->uses == 0)
        ig_host_matmul(node, node->in[DY]);
}

// The kernel reads each element of dy before it writes the result again.
static void place_result_again(ig_node *node, ig_emitter *emitter) {
    ingot_tensor y = node->out[Y_AGAIN];
    if (!emitter->plain && ig_get(y)->uses > 0 && ig_is_unplaced(y) &&
        ig_is_expendable(node->in[DY]) && ingot_tensor_dtype(y) == ingot_tensor_dtype(node->in[DY]))
        ig_place_in(y, node->in[DY], 0, true);
}

static void remake_result(ig_node *backward);

static const ig_op backward_op = {
    "activation_backward",   IG_OP_STRIDED,
    .adds = 1 << SUMS,       .rules[IG_ROUND_FINAL] = remake_result,
    .claim = claim_dy,       .place = place_result_again,
    .lower = lower_backward,
};

static ig_node *record_backward(ingot_activation function, ingot_tensor x, ingot_tensor up,
                                ingot_tensor dy) {
    ig_type sums = {INGOT_F32, INGOT_SHAPE(ig_column_count(x))};
    return IG_NODE(NULL, &backward_op, IG_IN(x, up, dy),
                   IG_OUT(ig_type_of(x), ig_type_of(up), sums, ig_type_of(x), IG_FP8_SCALE_TYPE,
                          IG_FP8_SCALE_TYPE),
                   IG_ATTRIBUTES(function));
}

// ReLU's result has its argument's sign, and is usually kept anyway.
ingot_tensor ig_activation_gradient(ingot_activation function, ingot_tensor x, ingot_tensor y,
                                    ingot_tensor dy) {
    bool from_result = function == INGOT_RELU && ingot_tensor_dtype(x) == ingot_tensor_dtype(y);
    return ig_output(record_backward(function, from_result ? y : x, INGOT_NONE, dy), DX);
}

ingot_tensor ig_sums_from_activation(ingot_tensor x) {
    return ig_output(ig_made_by(x, &backward_op), SUMS);
}

static void activation_gradient(ig_node *node, const ig_flow *flow) {
    if (!ig_present(node->in[UP])) {
        flow->in[X] =
            ig_activation_gradient(function_of(node), node->in[X], node->out[0], flow->out[0]);
        return;
    }
    ig_node *backward = record_backward(function_of(node), node->in[X], node->in[UP], flow->out[0]);
    flow->in[X] = ig_output(backward, DX);
    flow->in[UP] = ig_output(backward, D_UP);
}

static void emit_gated(ig_emitter *emitter, ingot_activation function, ig_rows y, ig_rows x,
                       ig_rows up, ig_view scale) {
    ig_tiles tiles = IG_TILE(y, x, up);
    ig_view maxima = maxima_for(emitter, scale, tiles);
#define FORWARD_KERNEL(name, ...)                                                                  \
    IG_TILED_KERNEL(name, tiles, .x = x.view, .up = up.view, .function = function,                 \
                    .x_stride = x.stride, .up_stride = up.stride, .y_stride = y.stride,            \
                    __VA_ARGS__)
    ig_emit(emitter, scale.buffer ? FORWARD_KERNEL(gated_maxima, .y = y.view, .y_maxima = maxima)
                                  : FORWARD_KERNEL(activation, .y = y.view));
    ig_emit_fp8_scale(emitter, scale, maxima);
}

void ig_emit_activation(ig_emitter *emitter, ingot_activation function, ig_rows y, ig_rows x) {
    emit_gated(emitter, function, y, x, (ig_rows){0}, (ig_view){0});
}

static void lower_activation(ig_node *node, ig_emitter *emitter) {
    ig_emit_activation(emitter, function_of(node), ig_rows_of(node->out[Y]),
                       ig_rows_of(node->in[X]));
}

static void lower_gated(ig_node *node, ig_emitter *emitter) {
    emit_gated(emitter, function_of(node), ig_rows_of(node->out[Y]), ig_rows_of(node->in[X]),
               ig_rows_of(node->in[UP]), ig_rows_if_used(node->out[Y_SCALE]).view);
}

// If the gate and `up` are the two halves of a matmul's result, that matmul emits this op too.
static void claim_halves(ig_node *node) {
    const ig_node *split = ig_made_by(node->in[X], &ig_split_op);
    if (!split || split->out_count != 2 || !ig_same(split->out[1], node->in[UP]) ||
        ig_count(node->in[X]) == 0)
        return;
    ig_node *matmul = ig_sole_matmul(split->in[0]);
    if (matmul && !matmul->guest && !sizes_of(matmul)->activation &&
        sizes_of(matmul)->n == 2 * ig_column_count(node->in[X])) {
        matmul->guest = node;
        node->host = matmul;
    }
}

void ig_emit_call_and_gate(ig_emitter *emitter, const ig_node *matmul, ig_matmul_call call) {
    const ig_node *node = matmul->guest;
    ig_rows y = ig_rows_of(node->out[Y]);
    ig_view scale = ig_rows_if_used(node->out[Y_SCALE]).view;
    bool kept = false;
    for (int i = X; i <= UP; i++)
        kept |= ig_get(node->in[i])->uses > 1 || !ig_lies_in(node->in[i], matmul->out[0]);
    ig_epilogue_call epilogue = {IG_GATED, function_of(node), y};
    if (kept)
        epilogue.before = call.c;
    if (y.view.dtype == call.c.view.dtype &&
        try_gated(emitter, matmul, &call, epilogue, scale, (ig_view){0}))
        return;
    ig_emit_call(emitter, matmul, call);
    call.c.adds = false;
    emitter->node = node;
    emit_gated(emitter, function_of(node), y, ig_part(call.c, 0, y.rows, 0, y.columns),
               ig_part(call.c, 0, y.rows, y.columns, y.columns), scale);
}

static void fuse_activation(ig_node *node) {
    ig_fuse_epilogue(node, function_of(node));
    if (!node->dead)
        ig_fuse_into_convolution(node, function_of(node));
    if (!node->dead)
        ig_fuse_into_channel_norm(node, function_of(node));
    if (!node->dead)
        ig_fuse_into_causal_conv(node, function_of(node));
}

static const ig_op activation_op = {
    "activation",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .gradient = activation_gradient,
    .rules[IG_ROUND_TYPES] = ig_pass_permutation,
    .rules[IG_ROUND_LEFTOVER] = fuse_activation,
    .lower = lower_activation,
};

ingot_tensor ig_argument_of(ingot_tensor x, ingot_activation function) {
    const ig_node *node = ig_made_by(x, &activation_op);
    return node && function_of(node) == function ? node->in[X] : INGOT_NONE;
}

static const ig_op gated_op = {
    "gated_activation",    IG_OP_ANY_TYPE | IG_OP_STRIDED, .gradient = activation_gradient,
    .claim = claim_halves, .lower = lower_gated,
};

ingot_tensor ig_fp8_scale_from_activation(ingot_tensor x) {
    const ig_node *concat = ig_made_by(x, &ig_concat_op);
    const ig_node *maker = ig_get(concat ? concat->in[0] : x)->node;
    if (ig_made_by(x, &gated_op))
        return maker->out[Y_SCALE];
    // The kernel that finds maxima does not sum columns.
    if (maker->op != &backward_op || ig_get(maker->out[SUMS])->uses > 0)
        return INGOT_NONE;
    if (concat && concat->in_count == 2 && ig_same(concat->in[0], maker->out[DX]) &&
        ig_same(concat->in[1], maker->out[D_UP]))
        return maker->out[D_SCALE];
    return ig_same(x, maker->out[Y_AGAIN]) ? maker->out[Y_AGAIN_SCALE] : INGOT_NONE;
}

// The gated result is a sixth of what a transformer keeps for its backward pass, where only the
// next layer's weight gradient reads it. That can wait for this op, which has all it takes to write
// the result again.
static void remake_result(ig_node *backward) {
    const ingot_graph *graph = backward->graph;
    for (size_t i = 0; i < graph->nodes.count && ig_present(backward->in[UP]); i++) {
        const ig_node *forward = graph->nodes.items[i];
        if (forward->op != &gated_op || forward->dead ||
            !ig_same(forward->in[X], backward->in[X]) ||
            !ig_same(forward->in[UP], backward->in[UP]) ||
            function_of(forward) != function_of(backward))
            continue;
        ig_get(backward->out[Y_AGAIN])->dtype = ingot_tensor_dtype(forward->out[0]);
        ig_replace_going_back(forward->out[0], backward->out[Y_AGAIN]);
        return;
    }
}

void ig_fuse_gate(ig_node *mul) {
    if (!ig_shape_equal(ingot_tensor_shape(mul->in[0]), ingot_tensor_shape(mul->in[1])))
        return;
    for (int side = 0; side < 2 && !mul->dead; side++) {
        const ig_node *gate = ig_sole_source(mul->in[side], &activation_op);
        if (!gate)
            continue;
        ingot_activation function = function_of(gate);
        if (function == INGOT_SILU)
            ig_replace(mul->out[0], ig_gated_head_norm(mul->in[1 - side], gate->in[X],
                                                       ingot_tensor_dtype(mul->out[0])));
        if (mul->dead)
            return;
        ig_replace(mul->out[0], IG_RECORD(NULL, &gated_op, IG_IN(gate->in[X], mul->in[1 - side]),
                                          IG_OUT(ig_type_of(mul->out[0]), IG_FP8_SCALE_TYPE),
                                          IG_ATTRIBUTES(function)));
    }
}

ingot_tensor ingot_activate(ingot_tensor x, ingot_activation activation) {
    if (!IG_ENTER("activate", 1, x) || !ig_check_floating("activate", "x", x))
        return INGOT_NONE;
    if (activation == INGOT_SOFTPLUS)
        return ig_softplus(x);
    if (activation == INGOT_LEAKY_RELU)
        return ingot_leaky_relu(x, 0.01F);
    if (activation == INGOT_ELU)
        return ingot_elu(x, 1);
    if ((unsigned)activation > INGOT_TANH)
        return ig_refuse(x.graph, "activate", "%d is not an ingot_activation", activation);
    if (activation == INGOT_IDENTITY)
        return x;
    return IG_RECORD(NULL, &activation_op, IG_IN(x, INGOT_NONE), IG_OUT(ig_type_of(x)),
                     IG_ATTRIBUTES(activation));
}

ingot_tensor ingot_swiglu(ingot_tensor gate, ingot_tensor up) {
    const ingot_activation function = INGOT_SILU;
    if (!IG_ENTER("swiglu", 2, gate, up) || !ig_check_floating("swiglu", "the gate", gate) ||
        !ig_check_floating("swiglu", "`up`", up))
        return INGOT_NONE;
    ig_type result = {ig_wider(ingot_tensor_dtype(gate), ingot_tensor_dtype(up)),
                      ingot_tensor_shape(gate)};
    if (!ig_shape_equal(result.shape, ingot_tensor_shape(up)))
        return ingot_mul(ingot_activate(gate, function), up);
    return IG_RECORD(NULL, &gated_op, IG_IN(gate, up), IG_OUT(result, IG_FP8_SCALE_TYPE),
                     IG_ATTRIBUTES(function));
}
