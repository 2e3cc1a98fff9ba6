// The layers. Their parameters are operands, declared ahead under PyTorch's names, and their
// references are made of the ops'.
#include "ops/table.h"

#define LAYER_NAME "layer"
#define AFFINE(part) LAYER_NAME part ".weight", LAYER_NAME part ".bias"
#define MLP(part) AFFINE(part ".gate_proj"), AFFINE(part ".up_proj"), AFFINE(part ".down_proj")
#define PROJECTIONS(part)                                                                          \
    AFFINE(part ".q_proj"), AFFINE(part ".k_proj"), AFFINE(part ".v_proj"), AFFINE(part ".o_proj")

static int64_t size_of(value x, int axis) {
    return x.shape.dims[axis];
}

static bool lacks(value parameter) {
    return parameter.shape.rank == 0;
}

// `pair` is a weight and its bias.
static value affine(value x, const value *pair) {
    return APPLY(op_linear, NULL, x, pair[0], pair[1]);
}

static const operand_names dense_layer_names = {NULL, AFFINE("")};

static value op_dense_layer(const value *x, const options *with) {
    if (!is_recorded(x[0]))
        return APPLY(op_activate, with, affine(x[0], x + 1));
    ingot_dense_desc desc = {size_of(x[1], 0), with->activation, lacks(x[2])};
    return recorded(ingot_dense(x[0].tensor, LAYER_NAME, &desc));
}

static const operand_names dense_stack_names = {NULL, AFFINE(".0"), AFFINE(".2"), AFFINE(".4")};

static value op_dense_stack(const value *x, const options *with) {
    int64_t sizes[3];
    size_t count = 0;
    for (; count < 3 && !lacks(x[1 + 2 * count]); count++)
        sizes[count] = size_of(x[1 + 2 * count], 0);
    if (is_recorded(x[0]))
        return recorded(ingot_dense_stack(x[0].tensor, LAYER_NAME, sizes, count, with->activation));
    value y = affine(x[0], x + 1);
    for (size_t i = 1; i < count; i++)
        y = affine(APPLY(op_activate, with, y), x + 1 + 2 * i);
    return y;
}

static const operand_names embedding_layer_names = {LAYER_NAME ".weight"};

static value op_embedding_layer(const value *x, const options *with) {
    if (!is_recorded(x[0]))
        return op_gather_rows(x, with);
    ingot_embedding_desc desc = {size_of(x[0], 0), size_of(x[0], 1)};
    return recorded(ingot_embedding(x[1].tensor, LAYER_NAME, &desc));
}

static const operand_names conv_layer_names = {NULL, AFFINE("")};

static value op_conv_layer(const value *x, const options *with) {
    if (!is_recorded(x[0])) {
        op_fn *op = op_named(with->transposed ? "convolve_transposed" : "convolve");
        return APPLY(op_activate, with, op(x, with));
    }
    int64_t groups = with->sliding.groups ? with->sliding.groups : 1;
    ingot_conv_desc desc = {
        .outputs = with->transposed ? size_of(x[1], 1) * groups : size_of(x[1], 0),
        .size = {x[1].shape.rank - 2, {size_of(x[1], 2), size_of(x[1], 3)}},
        .window = with->sliding,
        .transposed = with->transposed,
        .activation = with->activation,
        .no_bias = lacks(x[2]),
    };
    return recorded(ingot_conv(x[0].tensor, LAYER_NAME, &desc));
}

static const operand_names norm_layer_names = {NULL, AFFINE(""), LAYER_NAME ".running_mean",
                                               LAYER_NAME ".running_var"};

static ingot_norm_desc norm_desc(const options *with) {
    return (ingot_norm_desc){with->norm, with->eps, with->groups, with->training};
}

static value op_norm_layer(const value *x, const options *with) {
    ingot_norm_desc desc = norm_desc(with);
    if (is_recorded(x[0]))
        return recorded(ingot_norm(x[0].tensor, LAYER_NAME, &desc));
    options plain = *with;
    plain.rms = with->norm == INGOT_NORM_RMS;
    plain.eps = with->eps > 0 ? with->eps : 1e-5f;
    if (with->norm == INGOT_NORM_GROUP)
        return op_named("group_norm")(x, &plain);
    return with->norm == INGOT_NORM_BATCH ? op_named("batch_norm")(x, &plain) : op_norm(x, &plain);
}

// After these come the hidden state and the cell to start from.
static const operand_names recurrent_layer_names = {
    NULL,
    LAYER_NAME ".weight_ih_l0",
    LAYER_NAME ".weight_hh_l0",
    LAYER_NAME ".bias_ih_l0",
    LAYER_NAME ".bias_hh_l0",
};

// Every step's output, plus the last state that is no output: an LSTM's cell, else the hidden one.
static value op_recurrent_layer(const value *x, const options *with) {
    value steps;
    value last;
    options swap = {.axes = AXES(0, 1)};
    if (is_recorded(x[0])) {
        ingot_cell_state state = {x[5].tensor, x[6].tensor};
        ingot_recurrent_desc desc = {with->cell, width_of(x[2]), lacks(x[3]), &state};
        steps =
            APPLY(op_transpose, &swap, recorded(ingot_recurrent(x[0].tensor, LAYER_NAME, &desc)));
        last = recorded(with->cell == INGOT_CELL_LSTM ? state.cell : state.hidden);
    } else {
        value projected = APPLY(op_linear, NULL, APPLY(op_transpose, &swap, x[0]), x[1], x[3]);
        steps = APPLY(op_named("recur"), with, projected, x[2], x[4], x[5], x[6]);
        last = APPLY(op_named("last_state"), with, projected, x[2], x[4], x[5], x[6]);
    }
    return APPLY(op_transpose, &swap, APPLY(op_add, NULL, steps, last));
}

enum { GATE = 0, UP = 2, DOWN = 4, MLP_PARAMETERS = 6 };

static ingot_mlp_desc mlp_desc(const value *p, const options *with) {
    return (ingot_mlp_desc){size_of(p[UP], 0), with->activation, !lacks(p[GATE]), lacks(p[UP + 1])};
}

static value mlp(value x, const value *p, const options *with) {
    value up = affine(x, p + UP);
    if (lacks(p[GATE]))
        return affine(APPLY(op_activate, with, up), p + DOWN);
    return affine(APPLY(op_mul, NULL, APPLY(op_activate, with, affine(x, p + GATE)), up), p + DOWN);
}

static const operand_names mlp_layer_names = {NULL, MLP("")};

static value op_mlp_layer(const value *x, const options *with) {
    ingot_mlp_desc desc = mlp_desc(x + 1, with);
    return is_recorded(x[0]) ? recorded(ingot_mlp(x[0].tensor, LAYER_NAME, &desc))
                             : mlp(x[0], x + 1, with);
}

// Attention's parameters, and then its other operands.
enum { Q = 0, K = 2, V = 4, O = 6, POSITIONS = 8, CONTEXT, LENGTHS };

static ingot_multi_head_desc multi_head_desc(const value *p, const options *with) {
    int64_t head_size = size_of(p[Q], 0) / with->heads;
    bool plain = size_of(p[Q], 0) == size_of(p[Q], 1) && size_of(p[K], 0) == size_of(p[Q], 0);
    return (ingot_multi_head_desc){
        .attention = {with->heads, .causal = with->causal},
        .key_heads = plain ? 0 : size_of(p[K], 0) / head_size,
        .head_size = plain ? 0 : head_size,
        .positions = p[POSITIONS].tensor,
        .rope = {.base = with->base, .neighbours = with->neighbours},
        .no_bias = lacks(p[Q + 1]),
    };
}

static value multi_head(value x, value context, value lengths, const value *p, options with) {
    value q = affine(x, p + Q);
    value k = affine(context, p + K);
    with.head_size = width_of(q) / with.heads;
    if (!lacks(p[POSITIONS])) {
        q = APPLY(op_rope, &with, q, p[POSITIONS]);
        k = APPLY(op_rope, &with, k, p[POSITIONS]);
    }
    return affine(APPLY(op_attention, &with, q, k, affine(context, p + V), lengths), p + O);
}

static const operand_names multi_head_layer_names = {NULL, PROJECTIONS("")};

static value op_multi_head_layer(const value *x, const options *with) {
    const value *p = x + 1;
    if (!is_recorded(x[0]))
        return multi_head(x[0], lacks(p[CONTEXT]) ? x[0] : p[CONTEXT], p[LENGTHS], p, *with);
    ingot_multi_head_desc desc = multi_head_desc(p, with);
    desc.context = p[CONTEXT].tensor;
    desc.attention.key_lengths = p[LENGTHS].tensor;
    return recorded(ingot_multi_head(x[0].tensor, LAYER_NAME, &desc));
}

static const operand_names transformer_layer_names = {NULL, AFFINE(".input_layernorm"),
                                                      AFFINE(".post_attention_layernorm"),
                                                      MLP(".mlp"), PROJECTIONS(".self_attn")};

static value op_transformer_layer(const value *x, const options *with) {
    const value *dense = x + 5;
    const value *heads = dense + MLP_PARAMETERS;
    if (is_recorded(x[0])) {
        ingot_transformer_desc desc = {norm_desc(with), multi_head_desc(heads, with),
                                       mlp_desc(dense, with)};
        return recorded(ingot_transformer(x[0].tensor, LAYER_NAME, &desc));
    }
    value normed = APPLY(op_norm_layer, with, x[0], x[1], x[2]);
    value y = APPLY(op_add, NULL, x[0], multi_head(normed, normed, no_value, heads, *with));
    return APPLY(op_add, NULL, y, mlp(APPLY(op_norm_layer, with, y, x[3], x[4]), dense, with));
}

static const operand_names branches_names = {NULL, AFFINE(".left"), AFFINE(".right"),
                                             AFFINE(".out")};

static ingot_tensor squashed(void *name, ingot_tensor x) {
    ingot_shape shape = ingot_tensor_shape(x);
    return ingot_dense(x, name, &(ingot_dense_desc){shape.dims[shape.rank - 1], INGOT_TANH});
}

static ingot_tensor skipped(void *name, ingot_tensor x) {
    return ingot_residual(x, (ingot_branch){squashed, name});
}

static ingot_tensor forked(void *join, ingot_tensor x) {
    ingot_branch both[] = {{squashed, LAYER_NAME ".left"}, {skipped, LAYER_NAME ".right"}};
    ingot_tensor joined = ingot_parallel(x, both, 2, *(const ingot_join *)join, -1);
    ingot_shape shape = ingot_tensor_shape(x);
    return ingot_dense(joined, LAYER_NAME ".out", &(ingot_dense_desc){shape.dims[shape.rank - 1]});
}

// A residual, around two branches in parallel, of which one is a residual.
static value op_branches(const value *x, const options *with) {
    ingot_join join = with->join;
    if (is_recorded(x[0]))
        return recorded(ingot_residual(x[0].tensor, (ingot_branch){forked, &join}));
    options how = {.axis = -1, .activation = INGOT_TANH};
    how.factor = join == INGOT_JOIN_MEAN ? 0.5f : 1;
    value left = APPLY(op_activate, &how, affine(x[0], x + 1));
    value right = APPLY(op_add, NULL, x[0], APPLY(op_activate, &how, affine(x[0], x + 3)));
    value joined = APPLY(join == INGOT_JOIN_CONCAT ? op_concat : op_add, &how, left, right);
    return APPLY(op_add, NULL, x[0], affine(APPLY(op_scale, &how, joined), x + 5));
}

// clang-format off
#define LAYER(op, ...) \
    {#op " " #__VA_ARGS__, op_##op, __VA_ARGS__, .names = op##_names, .measured = true}
#define LARGE_LAYER(op, roundings, ...) \
    {#op " " #__VA_ARGS__ ", .large = true", op_##op, __VA_ARGS__, .names = op##_names, \
     .depth = (roundings), .only = ONLY_F32, .large = true}
// clang-format on

#define DENSE(outputs, inputs) W(outputs, inputs), X(outputs)
#define BARE(outputs, inputs) W(outputs, inputs), NONE
#define NORM(size) GAIN(size), X(size)
#define NOTHING NONE, NONE
#define CELL(rows, inputs, hidden) W(rows, inputs), W(rows, hidden), X(rows), X(rows)

const row layer_rows[] = {
    LAYER(dense_layer, {X(0, 13), DENSE(5, 13)}),
    LAYER(dense_layer, {X(1, 1), DENSE(1, 1)}),
    LAYER(dense_layer, {X(2, 7, 13), DENSE(5, 13)}, {.activation = INGOT_RELU}),
    LAYER(dense_layer, {X(7, 13), BARE(17, 13)}, {.activation = INGOT_SILU}),
    LAYER(dense_stack, {X(7, 13), DENSE(5, 13)}, {.activation = INGOT_TANH}),
    LAYER(dense_stack, {X(7, 13), DENSE(17, 13), DENSE(7, 17), DENSE(5, 7)},
          {.activation = INGOT_TANH}),

    LAYER(embedding_layer, {X(7, 13), IDS(7, 0)}),
    LAYER(embedding_layer, {X(7, 13), IDS(7, 3, 5)}),

    LAYER(conv_layer, {X(0, 2, 5, 5), X(3, 2, 3, 3), X(3)}),
    LAYER(conv_layer, {X(2, 3, 37), X(5, 3, 4), X(5)}, {.sliding = {{2}, {2}, {3}}}),
    LAYER(conv_layer, {X(1, 3, 7, 5), X(5, 3, 3, 2)}, {.activation = INGOT_SILU}),
    LAYER(conv_layer, {X(2, 4, 5, 6), X(6, 2, 3, 2), X(6)},
          {.sliding = {{2, 1}, {1, 0}, .groups = 2}}),
    LAYER(conv_layer, {X(2, 4, 3, 4), X(4, 5, 3, 2), X(10)},
          {.transposed = true, .sliding = {{2, 3}, {1, 0}, {2, 1}, 2, {1, 2}}}),
    LAYER(conv_layer, {X(1, 2, 7), X(2, 7, 4)},
          {.transposed = true, .activation = INGOT_SILU, .sliding = {{2}, {1}}}),

    LAYER(norm_layer, {X(0, 5), NORM(5)}),
    LAYER(norm_layer, {X(2, 3, 37), NORM(37)}),
    LAYER(norm_layer, {X(3, 37), GAIN(37)}, {.norm = INGOT_NORM_RMS, .eps = 0.5f}),
    LAYER(norm_layer, {BETWEEN(-0.01, 0.01, 3, 37), GAIN(37)}, {.norm = INGOT_NORM_RMS},
          .only = ONLY_F32),
    LAYER(norm_layer, {X(2, 6, 3, 5), NORM(6)}, {.norm = INGOT_NORM_GROUP, .groups = 3}),
    LAYER(norm_layer, {X(3, 5, 4, 7), NORM(5), STATE(5), STATE(5)},
          {.norm = INGOT_NORM_BATCH, .training = true}),
    LAYER(norm_layer, {X(1, 5, 7), NORM(5), STATE(5), STATE(5)}, {.norm = INGOT_NORM_BATCH}),

    LAYER(recurrent_layer, {X(1, 1, 1), CELL(4, 1, 1)}),
    LAYER(recurrent_layer, {X(3, 7, 13), CELL(20, 13, 5), X(3, 5), X(3, 5)}),
    LAYER(recurrent_layer, {X(3, 7, 13), CELL(15, 13, 5), X(3, 5)}, {.cell = INGOT_CELL_GRU}),
    LAYER(recurrent_layer, {X(3, 7, 13), W(15, 13), W(15, 5)}, {.cell = INGOT_CELL_GRU}),
    LAYER(recurrent_layer, {X(3, 7, 13), CELL(5, 13, 5), X(3, 5)}, {.cell = INGOT_CELL_TANH}),

    LAYER(mlp_layer, {X(7, 13), BARE(19, 13), BARE(19, 13), BARE(13, 19)},
          {.activation = INGOT_SILU}),
    LAYER(mlp_layer, {X(2, 3, 13), DENSE(19, 13), DENSE(19, 13), DENSE(13, 19)},
          {.activation = INGOT_SILU}),
    LAYER(mlp_layer, {X(7, 13), NOTHING, DENSE(19, 13), DENSE(13, 19)}, {.activation = INGOT_GELU}),

    LAYER(multi_head_layer, {X(7, 15), BARE(15, 15), BARE(15, 15), BARE(15, 15), BARE(15, 15)},
          {.heads = 3}),
    LAYER(multi_head_layer,
          {X(2, 7, 13), DENSE(18, 13), DENSE(6, 13), DENSE(6, 13), DENSE(13, 18), FROM(2, 7)},
          {.heads = 3, .causal = true, .base = 50, .neighbours = true}),
    LAYER(multi_head_layer,
          {X(3, 5, 13), BARE(12, 13), BARE(6, 7), BARE(6, 7), BARE(13, 12), NONE, X(3, 9, 7),
           INTEGERS(9, 1, 4)},
          {.heads = 2, .mask = KEY_LENGTHS}),

    LAYER(transformer_layer,
          {X(7, 13), GAIN(13), NONE, GAIN(13), NONE, BARE(19, 13), BARE(19, 13), BARE(13, 19),
           BARE(18, 13), BARE(6, 13), BARE(6, 13), BARE(13, 18), FROM(0, 7)},
          {.norm = INGOT_NORM_RMS, .heads = 3, .causal = true, .activation = INGOT_SILU}),
    LAYER(transformer_layer,
          {X(2, 5, 18), NORM(18), NORM(18), NOTHING, DENSE(19, 18), DENSE(18, 19), DENSE(18, 18),
           DENSE(18, 18), DENSE(18, 18), DENSE(18, 18), FROM(0, 5)},
          {.heads = 3, .base = 10, .activation = INGOT_GELU_TANH}),

    LAYER(branches, {X(7, 13), DENSE(13, 13), DENSE(13, 13), DENSE(13, 26)}),
    LAYER(branches, {X(7, 13), DENSE(13, 13), DENSE(13, 13), DENSE(13, 13)},
          {.join = INGOT_JOIN_SUM}),
    LAYER(branches, {X(2, 3, 13), DENSE(13, 13), DENSE(13, 13), DENSE(13, 13)},
          {.join = INGOT_JOIN_MEAN}),

    // Batches of each size. The layers have no kernels of their own, and the ops' rows sweep the
    // rest.
    LAYER(dense_layer, {X(ANY, 3), DENSE(2, 3)}),
    LAYER(dense_stack, {X(ANY, 3), DENSE(2, 3), DENSE(2, 2)}, {.activation = INGOT_TANH}),
    LAYER(embedding_layer, {X(7, 3), IDS(7, ANY)}),
    LAYER(conv_layer, {X(ANY, 1, 2, 3), X(2, 1, 2, 2), X(2)}),
    LAYER(conv_layer, {X(ANY, 2, 2), X(2, 1, 2)}, {.transposed = true}),
    LAYER(norm_layer, {X(ANY, 5), NORM(5)}, {.eps = 0.1f}),
    LAYER(recurrent_layer, {X(ANY, 2, 1), W(4, 1), W(4, 1)}),
    LAYER(mlp_layer, {X(ANY, 2), BARE(3, 2), BARE(3, 2), BARE(2, 3)}, {.activation = INGOT_SILU}),
    LAYER(multi_head_layer, {X(ANY, 2, 2), BARE(2, 2), BARE(2, 2), BARE(2, 2), BARE(2, 2)},
          {.heads = 1}),
    LAYER(transformer_layer,
          {X(ANY, 2, 2), GAIN(2), NONE, GAIN(2), NONE, NOTHING, BARE(2, 2), BARE(2, 2), BARE(2, 2),
           BARE(2, 2), BARE(2, 2), BARE(2, 2)},
          {.norm = INGOT_NORM_RMS, .eps = 0.1f, .heads = 1, .activation = INGOT_SILU}),
    LAYER(branches, {X(ANY, 2), DENSE(2, 2), DENSE(2, 2), DENSE(2, 4)}),

    // In each, the widest activation has over 2^24 elements.
    LARGE_LAYER(dense_layer, 1, {X(4099, 5), DENSE(4111, 5)}, {.activation = INGOT_GELU_TANH}),
    LARGE_LAYER(dense_stack, 2, {X(4099, 3), DENSE(4111, 3), DENSE(2, 4111)},
                {.activation = INGOT_TANH}),
    LARGE_LAYER(embedding_layer, 0, {X(1009, 263), IDS(1009, 257, 251)}),
    LARGE_LAYER(conv_layer, 1, {X(31, 2, 16001), W(34, 2, 3), X(34)}, {.activation = INGOT_SILU}),
    LARGE_LAYER(conv_layer, 0, {X(31, 1, 128, 128), W(34, 1, 2, 2), X(34)}),
    LARGE_LAYER(conv_layer, 0, {X(31, 2, 67, 61), W(2, 34, 2, 2), X(34)},
                {.transposed = true, .sliding = {{2, 2}}}),
    LARGE_LAYER(norm_layer, 0, {X(257, 251, 263), NORM(263)}),
    LARGE_LAYER(norm_layer, 0, {X(257, 251, 263), GAIN(263)}, {.norm = INGOT_NORM_RMS}),
    LARGE_LAYER(norm_layer, 0, {X(31, 34, 127, 127), NORM(34)},
                {.norm = INGOT_NORM_GROUP, .groups = 17}),
    LARGE_LAYER(norm_layer, 0, {X(31, 34, 127, 127), NORM(34), STATE(34), STATE(34)},
                {.norm = INGOT_NORM_BATCH, .training = true}),
    LARGE_LAYER(recurrent_layer, 2, {X(421277, 2, 3), CELL(20, 3, 5)}),
    LARGE_LAYER(recurrent_layer, 2, {X(561701, 2, 3), W(15, 3), W(15, 5)},
                {.cell = INGOT_CELL_GRU}),
    LARGE_LAYER(recurrent_layer, 2, {X(1685099, 2, 3), W(5, 3), W(5, 5)},
                {.cell = INGOT_CELL_TANH}),
    LARGE_LAYER(mlp_layer, 3, {X(4099, 3), BARE(4111, 3), BARE(4111, 3), BARE(3, 4111)},
                {.activation = INGOT_SILU}),
    LARGE_LAYER(multi_head_layer, 4,
                {X(21943, 3, 3), BARE(256, 3), BARE(64, 3), BARE(64, 3), BARE(3, 256), FROM(0, 3)},
                {.heads = 4, .causal = true}),
    LARGE_LAYER(transformer_layer, 8,
                {X(21943, 3, 5), GAIN(5), NONE, GAIN(5), NONE, BARE(257, 5), BARE(257, 5),
                 BARE(5, 257), BARE(256, 5), BARE(64, 5), BARE(64, 5), BARE(5, 256), FROM(0, 3)},
                {.norm = INGOT_NORM_RMS, .heads = 4, .causal = true, .activation = INGOT_SILU}),
    LARGE_LAYER(branches, 4, {X(2808497, 3), DENSE(3, 3), DENSE(3, 3), DENSE(3, 6)}),
    END_OF_ROWS,
};
