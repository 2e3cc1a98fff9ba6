// The patterns that the compiler fuses, and near misses that it must leave right.
// tests/graph/test_fusion.c checks that it does fuse them.
#include "ops/table.h"

static const options last_axis = {.axis = -1};

// Operands: the stream, a branch, a gain and a bias.
static value op_add_norm(const value *x, const options *with) {
    return APPLY(op_norm, with, APPLY(op_add, NULL, x[0], x[1]), x[2], x[3]);
}

// The sum lives on, as in a transformer.
static value op_residual_norm(const value *x, const options *with) {
    value sum = APPLY(op_add, NULL, x[0], x[1]);
    return APPLY(op_concat, &last_axis, sum, APPLY(op_norm, with, sum, x[2], x[3]));
}

// In 16 bits, the matmul and the stream want the norm in two types. The fifth operand is a weight.
static value op_post_norm(const value *x, const options *with) {
    value y = op_add_norm(x, with);
    return APPLY(op_concat, &last_axis, y, APPLY(op_linear, NULL, y, x[4]));
}

// Operands: rows of heads, their gain, and positions if they are then rotated.
static value op_head_norm(const value *x, const options *with) {
    value heads = APPLY(op_reshape, (&(options){.shape = INGOT_SHAPE(-1, with->head_size)}), x[0]);
    heads = APPLY(op_norm, with, heads, x[1]);
    return APPLY(op_reshape, (&(options){.shape = x[0].shape}), heads);
}

static value op_rotated_head_norm(const value *x, const options *with) {
    return APPLY(op_rope, with, op_head_norm(x, with), x[2]);
}

// The third operand is the gate.
static value op_gated_head_norm(const value *x, const options *with) {
    return APPLY(op_mul, NULL, APPLY(op_activate, with, x[2]), op_head_norm(x, with));
}

// Operands: an input, a weight and a bias.
static value op_dense(const value *x, const options *with) {
    return APPLY(op_activate, with, op_linear(x, NULL));
}

// GPT-2's layout: the weight is [in, out], and here the bias is added apart.
static value op_matmul_add_activate(const value *x, const options *with) {
    return APPLY(op_activate, with, APPLY(op_add, NULL, APPLY(op_matmul, with, x[0], x[1]), x[2]));
}

// The activation's argument has another use.
static value op_dense_and_argument(const value *x, const options *with) {
    value argument = op_linear(x, NULL);
    return APPLY(op_concat, &last_axis, argument, APPLY(op_activate, with, argument));
}

static value op_gate(const value *x, const options *with) {
    return APPLY(op_mul, NULL, APPLY(op_activate, with, x[0]), x[1]);
}

static value op_gate_on_the_right(const value *x, const options *with) {
    return APPLY(op_mul, NULL, x[1], APPLY(op_activate, with, x[0]));
}

// The activated gate has another use.
static value op_gate_twice(const value *x, const options *with) {
    value gate = APPLY(op_activate, with, x[0]);
    return APPLY(op_add, NULL, APPLY(op_mul, NULL, gate, x[1]), gate);
}

// Operands: an input; the gate, up and down weights; the gate and up biases.
static value op_gated_mlp(const value *x, const options *with) {
    value gate = APPLY(op_linear, NULL, x[0], x[1], x[4]);
    value up = APPLY(op_linear, NULL, x[0], x[2], x[5]);
    return APPLY(op_linear, NULL, APPLY(op_gate, with, gate, up), x[3]);
}

// Two layers that share one weight.
static value op_shared_weight(const value *x, const options *with) {
    return APPLY(op_dense, with, op_dense(x, with), x[1], x[2]);
}

// Operands: an input and three weights, used in the reverse of their order.
static value op_reversed_products(const value *x, const options *with) {
    (void)with;
    value third = APPLY(op_linear, NULL, x[0], x[3]);
    value second = APPLY(op_linear, NULL, x[0], x[2]);
    return APPLY(op_concat, &last_axis, third, second, APPLY(op_linear, NULL, x[0], x[1]));
}

// Operands: two inputs, their weights, and the first one's bias.
static value op_product_sum(const value *x, const options *with) {
    value first = APPLY(op_linear, NULL, x[0], x[2], x[4]);
    return APPLY(op_activate, with, APPLY(op_add, NULL, first, APPLY(op_linear, NULL, x[1], x[3])));
}

// Siblings, of which each adds to the last. Operands: an input and three weights.
static value op_sibling_sum(const value *x, const options *with) {
    value two = APPLY(op_product_sum, with, x[0], x[0], x[1], x[2]);
    return APPLY(op_add, NULL, two, APPLY(op_linear, NULL, x[0], x[3]));
}

// Three layers on one input, the first and last with LoRA. Operands: the input, the three weights,
// and the two factors of each adapter.
static value op_adapted(const value *x, const options *with) {
    value parts[MAX_OPERANDS] = {0};
    for (int i = 0; i < 3; i++) {
        parts[i] = APPLY(op_linear, NULL, x[0], x[1 + i]);
        if (i == 1)
            continue;
        value narrow = APPLY(op_scale, with, APPLY(op_linear, NULL, x[0], x[4 + i]));
        parts[i] = APPLY(op_add, NULL, parts[i], APPLY(op_linear, NULL, narrow, x[5 + i]));
    }
    return op_concat(parts, &last_axis);
}

// Operands: an input; the weights of Q, K and V; positions, for RoPE if there is a head size; the
// biases of Q, K and V.
static value op_projected_attention(const value *x, const options *with) {
    value q = APPLY(op_linear, NULL, x[0], x[1], x[5]);
    value k = APPLY(op_linear, NULL, x[0], x[2], x[6]);
    value v = APPLY(op_linear, NULL, x[0], x[3], x[7]);
    if (with->head_size) {
        q = APPLY(op_rope, with, q, x[4]);
        k = APPLY(op_rope, with, k, x[4]);
    }
    return APPLY(op_attention, with, q, k, v, x[4]);
}

// A part is written straight into the whole, and is needed again after RoPE, which works in place.
// Operands: the two parts, and positions.
static value op_rope_of_parts(const value *x, const options *with) {
    value part = APPLY(op_scale, with, x[0]);
    value turned = APPLY(op_rope, with, APPLY(op_concat, &last_axis, part, x[1]), x[2]);
    return APPLY(op_mul, NULL, APPLY(op_slice, (&(options){-1, 0, width_of(part)}), turned), part);
}

// GPT-2's: one weight gives Q, K and V.
static value op_joint_attention(const value *x, const options *with) {
    value joint = op_linear(x, NULL);
    int64_t width = width_of(joint) / 3;
    value parts[MAX_OPERANDS] = {0};
    ingot_tensor tensors[3] = {0};
    if (is_recorded(joint))
        ingot_split(joint.tensor, -1, (int64_t[]){width, width, width}, 3, tensors);
    for (int i = 0; i < 3; i++)
        parts[i] = is_recorded(joint) ? recorded(tensors[i])
                                      : op_slice(&joint, &(options){-1, i * width, width});
    return op_attention(parts, with);
}

// Operands: hidden states, the head's weight, its bias and labels.
static value op_head_loss(const value *x, const options *with) {
    return APPLY(op_cross_entropy, with, op_linear(x, NULL), x[3]);
}

static value op_capped_head_loss(const value *x, const options *with) {
    value squashed = APPLY(op_activate, (&(options){.activation = INGOT_TANH}), op_linear(x, NULL));
    return APPLY(op_cross_entropy, with, APPLY(op_named("scale"), with, squashed), x[3]);
}

static value op_matmul_loss(const value *x, const options *with) {
    return APPLY(op_cross_entropy, with, op_matmul(x, with), x[3]);
}

// What flows into the loss's gradient is not 1.
static value op_squared_head_loss(const value *x, const options *with) {
    value loss = op_head_loss(x, with);
    return APPLY(op_mul, NULL, loss, loss);
}

// Two heads on one input, with a loss each. Operands: as for one, then the second's weight.
static value op_two_head_losses(const value *x, const options *with) {
    value first = op_head_loss(x, with);
    return APPLY(op_add, NULL, first, APPLY(op_head_loss, with, x[0], x[4], x[2], x[3]));
}

static value op_head_log_probabilities(const value *x, const options *with) {
    return APPLY(op_log_probabilities, with, op_linear(x, NULL), x[3]);
}

// The gradient of each token depends on its log probability, as in DPO.
static value op_squared_log_probabilities(const value *x, const options *with) {
    value each = op_head_log_probabilities(x, with);
    return APPLY(op_mul, NULL, each, each);
}

// Operands: as for a head, then the two weights of a low-rank change to it.
static value adapted_logits(const value *x) {
    value change = APPLY(op_linear, NULL, APPLY(op_linear, NULL, x[0], x[4]), x[5]);
    return APPLY(op_add, NULL, APPLY(op_linear, NULL, x[0], x[1], x[2]), change);
}

static value op_adapted_head_loss(const value *x, const options *with) {
    return APPLY(op_cross_entropy, with, adapted_logits(x), x[3]);
}

static value op_adapted_log_probabilities(const value *x, const options *with) {
    return APPLY(op_log_probabilities, with, adapted_logits(x), x[3]);
}

// The logits have another use.
static value op_head_loss_and_logits(const value *x, const options *with) {
    value logits = op_linear(x, NULL);
    return APPLY(op_add, NULL, logits, APPLY(op_cross_entropy, with, logits, x[3]));
}

// Operands: a table that is also the head, ids, a gain and labels.
static value op_tied_loss(const value *x, const options *with) {
    value hidden = APPLY(op_norm, with, op_gather_rows(x, NULL), x[2]);
    return APPLY(op_head_loss, with, hidden, x[0], no_value, x[3]);
}

// Operands: a table, ids, a weight and a bias. The rows change places first, as for a recurrence.
static value op_embedded_dense(const value *x, const options *with) {
    value rows = APPLY(op_transpose, with, op_gather_rows(x, NULL));
    return APPLY(op_dense, with, rows, x[2], x[3]);
}

// The table is also the layer's weight, and the rows have another use.
static value op_embedded_twice(const value *x, const options *with) {
    (void)with;
    value rows = op_gather_rows(x, NULL);
    return APPLY(
        op_concat, &last_axis, rows, APPLY(op_linear, NULL, rows, x[0]),
        APPLY(op_linear, NULL, op_gather_rows((value[MAX_OPERANDS]){x[0], x[2]}, NULL), x[0]));
}

// One tensor is scaled, and is also multiplied with another and summed. Operands: those two, and
// the scales, which are the sums themselves if they are absent.
static value op_scaled_and_summed(const value *x, const options *with) {
    value sums = APPLY(op_named("sum"), with, APPLY(op_mul, NULL, x[0], x[1]));
    return APPLY(op_add, NULL, APPLY(op_mul, NULL, x[0], x[2].shape.rank ? x[2] : sums), sums);
}

// The sum needs the scaled tensor.
static value op_scaled_then_summed(const value *x, const options *with) {
    value scaled = APPLY(op_mul, NULL, x[0], x[1]);
    return APPLY(op_named("sum"), with, APPLY(op_mul, NULL, x[0], scaled));
}

// clang-format off
#define PATTERN(op, roundings, ...) \
    {#op " " #__VA_ARGS__, op_##op, __VA_ARGS__, .depth = (roundings), .pattern = true}
// clang-format on

const row pattern_rows[] = {
    PATTERN(head_norm, 1, {X(0, 64), GAIN(32)}, {.rms = true, .head_size = 32}),
    PATTERN(head_norm, 1, {X(9, 192), GAIN(96)}, {.rms = true, .head_size = 96}, .margin = 3),
    PATTERN(head_norm, 1, {X(3, 64)}, {.rms = true, .head_size = 32}),
    PATTERN(head_norm, 1, {X(3, 64), GAIN(32)}, {.head_size = 32}),
    PATTERN(gated_head_norm, 2, {X(11, 1152), GAIN(128), X(11, 1152)},
            {.rms = true, .head_size = 128, .activation = INGOT_SILU}, .margin = 8),
    PATTERN(gated_head_norm, 2, {X(9, 64), NONE, X(9, 64)},
            {.rms = true, .head_size = 32, .activation = INGOT_SILU}),
    PATTERN(rotated_head_norm, 1, {X(11, 1152), GAIN(128), FROM(3, 11)},
            {.rms = true, .head_size = 128}),
    PATTERN(rotated_head_norm, 1, {X(2, 5, 64), GAIN(32), FROM(0, 5)},
            {.rms = true, .head_size = 32}, .margin = 64),
    PATTERN(rotated_head_norm, 1, {X(5, 256), GAIN(256), FROM(0, 5)},
            {.rms = true, .head_size = 256}),
    PATTERN(rotated_head_norm, 1, {X(5, 64), GAIN(32), FROM(0, 5)},
            {.rms = true, .head_size = 32, .neighbours = true}),
    PATTERN(add_norm, 1, {X(0, 5), X(0, 5), GAIN(5), X(5)}),
    PATTERN(add_norm, 1, {X(5, 37), X(5, 37), GAIN(37), X(37)}),
    PATTERN(add_norm, 1, {X(5, 13), X(13), GAIN(13)}),
    PATTERN(add_norm, 1, {X(5, 13), X(5, 13), GAIN(13)}, {.rms = true}, .margin = 3),
    PATTERN(post_norm, 2, {X(9, 64), X(9, 64), GAIN(64), X(64), W(3, 64)}),
    PATTERN(post_norm, 2, {X(5, 2080), X(5, 2080), GAIN(2080), NONE, W(3, 2080)}),
    PATTERN(post_norm, 2, {X(3, 2051), X(3, 2051), GAIN(2051), NONE, W(3, 2051)}, {.rms = true}),
    PATTERN(residual_norm, 1, {X(2, 3, 17), X(2, 3, 17)}),
    PATTERN(residual_norm, 1, {X(67, 64), X(67, 64), GAIN(64), X(64)}),
    PATTERN(residual_norm, 1, {X(11, 2080), X(11, 2080), GAIN(2080), X(2080)}),
    PATTERN(residual_norm, 1, {X(3, 1031), X(3, 1031), GAIN(1031)}, {.rms = true}),

    PATTERN(dense, 1, {X(0, 13), W(5, 13), X(5)}, {.activation = INGOT_RELU}),
    PATTERN(dense, 1, {X(7, 13), W(5, 13), X(5)}, {.activation = INGOT_RELU}),
    PATTERN(dense, 1, {X(32, 16), W(32, 16)}, {.activation = INGOT_RELU}),
    PATTERN(dense, 1, {X(7, 13), W(5, 13), X(5)}, {.activation = INGOT_GELU}),
    PATTERN(dense, 1, {X(2, 7, 13), W(5, 13), X(5)}, {.activation = INGOT_GELU_TANH}),
    PATTERN(dense, 1, {X(65, 32), W(128, 32), X(128)}, {.activation = INGOT_GELU_TANH}),
    PATTERN(dense, 1, {BETWEEN(-40, 40, 9, 8), W(8, 8), X(8)}, {.activation = INGOT_GELU_TANH}),
    PATTERN(dense, 1, {X(7, 13), W(5, 13), X(5)}, {.activation = INGOT_TANH}, .margin = 3),
    PATTERN(matmul_add_activate, 2, {X(7, 13), W(13, 17), X(17)}, {.activation = INGOT_GELU_TANH}),
    PATTERN(dense_and_argument, 1, {X(7, 13), W(5, 13), X(5)}, {.activation = INGOT_GELU_TANH}),
    PATTERN(shared_weight, 3, {X(7, 13), W(13, 13), X(13)}, {.activation = INGOT_SILU}),

    PATTERN(gate, 1, {X(3, 37), X(3, 37)}, {.activation = INGOT_SILU}),
    PATTERN(gate, 1, {X(3, 37), X(37)}, {.activation = INGOT_SILU}),
    PATTERN(gate, 1, {X(37), X(3, 37)}, {.activation = INGOT_SILU}),
    PATTERN(gate, 1, {X(5, 16), X(5, 16)}, {.activation = INGOT_GELU_TANH}, .margin = 16),
    PATTERN(gate, 1, {REALS(-1000, -89, 89, 1000), GAIN(4)}, {.activation = INGOT_SILU},
            .extreme = true),
    PATTERN(gate_on_the_right, 1, {X(65, 64), X(65, 64)}, {.activation = INGOT_SILU}),
    PATTERN(rope_of_parts, 2, {X(7, 5), X(7, 3), FROM(1, 7)}, {.head_size = 8, .factor = 0.5f}),
    PATTERN(gate_twice, 2, {X(3, 37), X(3, 37)}, {.activation = INGOT_SILU}),
    PATTERN(gated_mlp, 3, {X(7, 13), W(19, 13), W(19, 13), W(13, 19)}, {.activation = INGOT_SILU}),
    PATTERN(gated_mlp, 3, {X(33, 32), W(64, 32), W(64, 32), W(32, 64)}, {.activation = INGOT_SILU}),
    PATTERN(gated_mlp, 3, {X(2, 5, 16), W(64, 16), W(64, 16), W(16, 64), X(64), X(64)},
            {.activation = INGOT_GELU}),
    PATTERN(gated_mlp, 3, {X(5, 16), W(64, 16), W(64, 16), W(16, 64), X(64)},
            {.activation = INGOT_SILU}),

    PATTERN(mul, 0, {X(3, 37), X(3, 37)}, .margin = 3),
    PATTERN(mul, 0, {X(41, 1031), X(1031)}),
    PATTERN(mul, 0, {X(2, 3, 5, 8), X(2, 3, 1, 1)}, .margin = 8),
    PATTERN(scaled_and_summed, 2, {X(9, 9), X(9, 9), X(9)}, {.axes = KEPT(0)}),
    PATTERN(scaled_and_summed, 2, {X(9, 9), X(9, 9), X(9)}, {.axes = KEPT(1)}),
    PATTERN(scaled_and_summed, 2, {X(9, 9), X(9, 9), X(9, 1)}, {.axes = KEPT(0)}),
    PATTERN(scaled_and_summed, 2, {X(3, 3, 3), X(3, 3, 3), X(3, 1, 1)}, {.axes = KEPT(2)}),
    PATTERN(scaled_and_summed, 2, {X(5, 9), X(5, 9)}, {.axes = KEPT(1)}),
    PATTERN(scaled_then_summed, 2, {X(5, 9), X(9)}, {.axes = AXES(0)}),

    PATTERN(product_sum, 1, {X(7, 13), X(7, 3), W(5, 13), W(5, 3), X(5)}),
    PATTERN(product_sum, 1, {X(1, 8), X(1, 0), W(16, 8), W(16, 0)}),
    PATTERN(product_sum, 2, {X(65, 8), X(65, 32), W(64, 8), W(64, 32)},
            {.activation = INGOT_GELU_TANH}),
    PATTERN(product_sum, 1, {X(7, 13), X(1, 3), W(5, 13), W(5, 3)}),
    PATTERN(sibling_sum, 2, {X(7, 16), W(8, 16), W(8, 16), W(8, 16)}),
    PATTERN(adapted, 3,
            {X(2, 9, 16), W(32, 16), W(8, 16), W(24, 16), W(8, 16), W(32, 8), W(8, 16), W(24, 8)},
            {.factor = 0.5}),
    PATTERN(adapted, 3,
            {X(5, 13), W(7, 13), W(3, 13), W(5, 13), W(2, 13), W(7, 2), W(1, 13), W(5, 1)},
            {.factor = 0.5}),
    PATTERN(reversed_products, 1, {X(7, 16), W(8, 16), W(16, 16), W(24, 16)}),
    PATTERN(projected_attention, 3, {X(7, 13), W(18, 13), W(6, 13), W(6, 13), FROM(0, 7)},
            {.heads = 3, .head_size = 6, .causal = true}),
    PATTERN(projected_attention, 3,
            {X(67, 16), W(128, 16), W(64, 16), W(64, 16), SEQUENCES(50, 67)},
            {.heads = 2, .head_size = 64, .causal = true, .mask = PACKED}),
    PATTERN(projected_attention, 3,
            {X(2, 9, 16), W(64, 16), W(64, 16), W(64, 16), FROM(0, 9), X(64), X(64), X(64)},
            {.heads = 2, .head_size = 32, .neighbours = true, .causal = true}),
    PATTERN(projected_attention, 3, {X(2, 5, 8), W(16, 8), W(8, 8), W(8, 8)}, {.heads = 2}),
    PATTERN(joint_attention, 3, {X(7, 13), W(45, 13), X(45)}, {.heads = 3, .causal = true}),
    PATTERN(joint_attention, 3, {X(2, 17, 16), W(192, 16), X(192)}, {.heads = 1, .causal = true}),

    PATTERN(embedded_dense, 2, {X(7, 13), IDS(7, 5, 9), W(19, 13), X(19)}, {.axes = AXES(0, 1)}),
    PATTERN(embedded_dense, 2, {X(5, 16), IDS(5, 3, 67), W(32, 16)},
            {.axes = AXES(0, 1), .activation = INGOT_GELU_TANH}),
    PATTERN(embedded_dense, 2, {X(7, 13), IDS(7, 2, 3), W(19, 13), X(19)}, {.axes = AXES(0, 1)}),
    PATTERN(embedded_dense, 2, {X(3, 13), IDS(3, 5, 9), W(19, 9), X(19)}, {.axes = AXES(1, 2)}),
    PATTERN(embedded_twice, 2, {W(5, 13), IDS(5, 23), IDS(5, 23)}),

    PATTERN(head_loss, 1, {X(0, 5), W(7, 5), NONE, IDS(7, 0)}),
    PATTERN(head_loss, 1, {X(1, 5), W(7, 5), NONE, IDS(7, 1)}),
    PATTERN(head_loss, 1, {X(7, 13), W(37, 13), X(37), SKIPPING(0.3, 37, 7)}),
    PATTERN(head_loss, 1, {X(7, 13), W(37, 13), X(37), SKIPPING(1, 37, 7)}),
    PATTERN(head_loss, 1, {X(3, 11, 32), W(256, 32), NONE, IDS(256, 3, 11)},
            {.reduction = INGOT_REDUCE_SUM}),
    PATTERN(head_loss, 1, {X(7, 13), W(37, 13), NONE, IDS(37, 7)}, .margin = 3),
    PATTERN(head_loss, 1, {X(8209, 4), W(5, 4), X(5), SKIPPING(0.2, 5, 8209)}),
    PATTERN(head_loss, 1, {X(8209, 4), W(5, 4), NONE, PROMPTED(8000, 5, 8209)}),
    PATTERN(matmul_loss, 1, {X(7, 13), W(13, 17), X(17), IDS(17, 7)}),
    PATTERN(capped_head_loss, 2, {X(7, 13), W(37, 13), X(37), SKIPPING(0.3, 37, 7)}, {.factor = 3}),
    PATTERN(capped_head_loss, 2, {X(2053, 4), W(5, 4), NONE, PROMPTED(1500, 5, 2053)},
            {.factor = 3}),
    PATTERN(squared_head_loss, 2, {X(7, 13), W(37, 13), X(37), IDS(37, 7)}),
    PATTERN(two_head_losses, 2, {X(7, 13), W(17, 13), NONE, IDS(17, 7), W(19, 13)}),
    PATTERN(head_loss_and_logits, 2, {X(7, 13), W(17, 13), NONE, IDS(17, 7)}),
    PATTERN(head_log_probabilities, 1, {X(0, 5), W(7, 5), NONE, IDS(7, 0)}),
    PATTERN(head_log_probabilities, 1, {X(3, 7, 13), W(37, 13), X(37), SKIPPING(0.3, 37, 3, 7)}),
    PATTERN(head_log_probabilities, 1, {X(2053, 4), W(5, 4), X(5), SKIPPING(0.6, 5, 2053)}),
    PATTERN(squared_log_probabilities, 2, {X(7, 13), W(37, 13), X(37), SKIPPING(0.3, 37, 7)}),
    PATTERN(squared_log_probabilities, 2, {X(2053, 4), W(5, 4), NONE, PROMPTED(1500, 5, 2053)}),
    PATTERN(adapted_head_loss, 3, {X(7, 13), W(37, 13), X(37), IDS(37, 7), W(3, 13), W(37, 3)}),
    PATTERN(adapted_head_loss, 3,
            {X(2053, 4), W(5, 4), NONE, PROMPTED(1500, 5, 2053), W(2, 4), W(5, 2)}),
    PATTERN(adapted_log_probabilities, 3,
            {X(2053, 4), W(5, 4), X(5), SKIPPING(0.6, 5, 2053), W(2, 4), W(5, 2)}),
    PATTERN(tied_loss, 2, {W(37, 13), IDS(37, 19), GAIN(13), SKIPPING(0.3, 37, 19)}, {.rms = true}),
    PATTERN(tied_loss, 2, {W(11, 8), IDS(11, 4099), GAIN(8), PROMPTED(700, 11, 4099)}),
    ROW(head_loss, {X(2053, 2), W(8209, 2), NONE, SKIPPING(0.5, 8209, 2053)}, .depth = 1,
        .only = ONLY_BF16, .large = true),
    LARGE(add_norm, {X(16411, 1031), X(16411, 1031), GAIN(1031)}, {.rms = true}, .depth = 1),
    LARGE(gate, {X(4099, 4111), X(4099, 4111)}, {.activation = INGOT_SILU}, .depth = 1),
    LARGE(product_sum, {X(4099, 3), X(4099, 2), W(4111, 3), W(4111, 2)}, .depth = 1),
    LARGE(embedded_dense, {X(7, 3), IDS(7, 257, 251), W(263, 3)}, {.axes = AXES(0, 1)}, .depth = 2),
    END_OF_ROWS,
};
