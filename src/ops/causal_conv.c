// The short causal convolution. docs/internals/recurrent-blocks.md describes it.
#include "ops/ops.h"

#include "ops/causal_conv.k"

static const char name[] = "causal_conv";

enum { X, WEIGHT, BIAS, POSITIONS, SLOTS, STATES };
enum { STRIP_ROWS = 64 }; // that one group sums for the weight's gradient

static void lower_forward(ig_node *node, ig_emitter *emitter) {
    ig_rows x = ig_rows_of(node->in[X]), states = ig_rows_of(node->in[STATES]);
    ig_view weight = ig_dense(emitter, node->in[WEIGHT]), bias = ig_dense(emitter, node->in[BIAS]);
    ig_view positions = ig_dense(emitter, node->in[POSITIONS]);
    ig_view slots = ig_dense(emitter, node->in[SLOTS]);
    ig_tiles tiles = ig_tile_rows(x, 0);
    ig_emit(emitter,
            IG_TILED_KERNEL(causal_conv, tiles, .x = x.view, .weight = weight, .bias = bias,
                            .positions = positions, .slots = slots, .states = states.view,
                            .y = ig_view_of(node->out[0]), .x_stride = x.stride,
                            .taps = ig_row_count(node->in[WEIGHT]), .slot_count = states.rows));
}

// Its inputs are the states, x, the positions and the slots.
static void lower_remember(ig_node *node, ig_emitter *emitter) {
    ig_rows states = ig_rows_of(node->in[0]), x = ig_rows_of(node->in[1]);
    ig_view positions = ig_dense(emitter, node->in[2]), slots = ig_dense(emitter, node->in[3]);
    ig_tiles tiles = ig_tile_rows(x, 0);
    ig_emit(emitter,
            IG_TILED_KERNEL(causal_conv_remember, tiles, .x = x.view, .positions = positions,
                            .slots = slots, .states = states.view, .x_stride = x.stride,
                            .taps = states.columns / x.columns, .slot_count = states.rows));
}

// Its inputs are dy, the weight and the positions.
static void lower_input_gradient(ig_node *node, ig_emitter *emitter) {
    ig_rows dy = ig_rows_of(node->in[0]);
    ig_view weight = ig_dense(emitter, node->in[1]), positions = ig_dense(emitter, node->in[2]);
    ig_tiles tiles = ig_tile_rows(dy, 0);
    ig_emit(emitter,
            IG_TILED_KERNEL(causal_conv_input_gradient, tiles, .dy = dy.view, .weight = weight,
                            .positions = positions, .dx = ig_view_of(node->out[0]),
                            .dy_stride = dy.stride, .taps = ig_row_count(node->in[1])));
}

// Its inputs are dy, x and the positions.
static void lower_weight_gradient(ig_node *node, ig_emitter *emitter) {
    ig_rows dy = ig_rows_of(node->in[0]), x = ig_rows_of(node->in[1]);
    ig_view positions = ig_dense(emitter, node->in[2]);
    ig_tiles tiles = ig_tile_columns(x.rows, x.columns, STRIP_ROWS, x.stride | dy.stride);
    ig_emit(emitter, IG_TILED_KERNEL(causal_conv_weight_gradient, tiles, .x = x.view, .dy = dy.view,
                                     .positions = positions, .partials = ig_view_of(node->out[0]),
                                     .x_stride = x.stride, .dy_stride = dy.stride,
                                     .taps = ig_column_count(node->out[0]) / x.columns));
}

static void gradient(ig_node *node, const ig_flow *flow) {
    static const ig_op input_op = {"causal_conv_backward", IG_OP_ANY_TYPE,
                                   .lower = lower_input_gradient};
    static const ig_op weight_op = {"causal_conv_weight_backward", .lower = lower_weight_gradient};
    ingot_tensor x = node->in[X], weight = node->in[WEIGHT], dy = flow->out[0];
    if (flow->wanted[X])
        flow->in[X] = IG_RECORD(NULL, &input_op, IG_IN(dy, weight, node->in[POSITIONS]),
                                IG_OUT(ig_type_of(x)));
    if (flow->wanted[WEIGHT]) {
        int64_t strips = (int64_t)ig_divide_up(ig_row_count(x), STRIP_ROWS);
        ingot_tensor partials =
            IG_RECORD(NULL, &weight_op, IG_IN(dy, x, node->in[POSITIONS]),
                      IG_OUT({INGOT_F32, INGOT_SHAPE(strips, ig_count(weight))}));
        if (ig_present(partials))
            flow->in[WEIGHT] = ingot_reshape(ig_column_sums(partials), ingot_tensor_shape(weight));
    }
    if (flow->wanted[BIAS])
        flow->in[BIAS] = ig_column_sums(dy);
}

static const ig_op conv_op = {name, IG_OP_ANY_TYPE, .gradient = gradient, .lower = lower_forward};
static const ig_op continue_op = {name, IG_OP_ANY_TYPE | IG_OP_CONSTANT, .lower = lower_forward};
static const ig_op remember_op = {IG_ASSIGNMENT("causal_conv_remember"), .lower = lower_remember};

static bool check_operands(ingot_tensor x, ingot_tensor weight, ingot_tensor bias) {
    if (!IG_ENTER(name, 2, x, weight, bias) || !ig_check_floating(name, "x", x) ||
        !ig_check_floating(name, "the weight", weight))
        return false;
    if (ingot_tensor_shape(x).rank != 2 || ingot_tensor_shape(weight).rank != 2 ||
        ig_count(weight) == 0 || ig_row_count(weight) != ig_column_count(x)) {
        ig_refuse(x.graph, name,
                  "x is %s and the weight %s, but they must be [tokens, channels] and "
                  "[channels, taps], with at least one channel and one tap",
                  ig_type_text(x).text, ig_type_text(weight).text);
        return false;
    }
    return ig_check_vector(name, "the bias", bias, ig_column_count(x));
}

ingot_tensor ingot_causal_conv(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                               const ingot_sequences *sequences) {
    ingot_sequences how = sequences ? *sequences : (ingot_sequences){0};
    if (!check_operands(x, weight, bias) || !ig_check_sequences(name, x, &how, ig_count(weight)))
        return INGOT_NONE;
    ingot_tensor by_tap = ingot_transpose(weight, 0, 1);
    ingot_tensor states = how.states ? ig_buffer_to_change(x.graph, how.states) : INGOT_NONE;
    ingot_tensor y =
        IG_RECORD(x.graph, how.states ? &continue_op : &conv_op,
                  IG_IN(x, by_tap, bias, how.positions, how.slots, states), IG_OUT(ig_type_of(x)));
    if (ig_present(states))
        ig_succeed(IG_RECORD(NULL, &remember_op, IG_IN(states, x, how.positions, how.slots),
                             IG_OUT(ig_type_of(states))));
    return y;
}
