// Graphs drawn from a seed, for the combinations of fusion and reuse that nobody thought to list.
#include "ops/table.h"

#include "base/random.h"

enum {
    STEPS = 10,
    INPUTS = 2,
    TRANSFORMER_KINDS = 13, // the first kinds of step, which most fusion rules are for
    ALL_KINDS = 21,
};

// The operands. Every value in the graph has the inputs' shape, so any can feed any step.
enum {
    WEIGHTS = INPUTS,
    WEIGHT_COUNT = 3,
    GAIN_OPERAND = WEIGHTS + WEIGHT_COUNT,
    BIAS_OPERAND,
    POSITIONS_OPERAND,
    FILTER_OPERAND,
    CHOICES_OPERAND, // of a column, for each element
    LABELS_OPERAND,  // optional: the graph then ends in a loss
};

typedef struct drawing {
    ig_random random;
    const value *operands;
    value values[INPUTS + STEPS];
    bool used[INPUTS + STEPS];
    int count;
    bool kinks; // may draw ops whose gradient jumps where rounding changes a sign or a winner
} drawing;

static int below(drawing *d, int bound) {
    return (int)ig_random_below(&d->random, bound);
}

// The newest value half of the time, since patterns are chains.
static value any_value(drawing *d) {
    int index = below(d, 2) ? d->count - 1 : below(d, d->count);
    d->used[index] = true;
    return d->values[index];
}

static value maybe(drawing *d, int index) {
    return below(d, 2) ? d->operands[index] : no_value;
}

static value project(drawing *d, value x, int weight) {
    value bias = below(d, 3) ? no_value : d->operands[BIAS_OPERAND];
    return APPLY(op_linear, NULL, x, d->operands[WEIGHTS + weight], bias);
}

static value activate(drawing *d, value x) {
    options with = {.activation = (ingot_activation)(INGOT_GELU + below(d, 6))};
    if (d->kinks && below(d, 2))
        with.activation = INGOT_RELU;
    return APPLY(op_activate, &with, x);
}

static value normalize(drawing *d, value x) {
    options with = {.rms = below(d, 2), .eps = 0.1f};
    value gain = maybe(d, GAIN_OPERAND);
    return APPLY(op_norm, &with, x, gain, with.rms ? no_value : maybe(d, BIAS_OPERAND));
}

static value gate(drawing *d, value x) {
    value opened = APPLY(op_activate, &(options){.activation = INGOT_SILU}, project(d, x, 0));
    return normalize(d, APPLY(op_mul, NULL, opened, project(d, x, 1)));
}

static value attend(drawing *d, value x) {
    options with = {.heads = 2, .head_size = width_of(x) / 2, .causal = below(d, 2), .scale = 0.1f};
    value heads[MAX_OPERANDS] = {0};
    for (int i = 0; i < 3; i++)
        heads[i] = project(d, x, i);
    for (int i = below(d, 3); i < 2; i++)
        heads[i] = APPLY(op_rope, &with, heads[i], d->operands[POSITIONS_OPERAND]);
    return blurred(op_attention(heads, &with));
}

// The start of one value, then the end of another.
static value splice(drawing *d, value a, value b) {
    int axis = below(d, 2);
    int64_t size = a.shape.dims[axis];
    int64_t cut = below(d, (int)size);
    value start = op_slice(&a, &(options){axis, 0, cut});
    value end = op_slice(&b, &(options){axis, cut, size - cut});
    return APPLY(op_concat, &(options){.axis = axis}, end, start);
}

static value center(drawing *d, value x) {
    options with = {.axes = KEPT(below(d, 2))};
    return APPLY(op_sub, NULL, x, APPLY(op_mean, &with, x));
}

static value softmax_on_its_side(drawing *d, value x) {
    options swap = {.axes = AXES(0, 1)};
    options with = {.axis = below(d, 2), .factor = 2};
    return APPLY(op_transpose, &swap, APPLY(op_softmax, &with, APPLY(op_transpose, &swap, x)));
}

static value reshaped(value x, ingot_shape shape) {
    return op_reshape(&x, &(options){.shape = shape});
}

static value squashed(value x) {
    return APPLY(op_activate, &(options){.activation = INGOT_SIGMOID}, x);
}

// Each of a number between 0 and 1, where all of them are tame.
static value function(drawing *d, value x) {
    const char *const names[] = {"exp", "log", "sqrt", "pow", "sin", "cos", "neg", "elu"};
    return APPLY(op_named(names[below(d, 8)]), &(options){.factor = 1.5f}, squashed(x));
}

static value combine(drawing *d, value x, value other) {
    switch (below(d, d->kinks ? 5 : 3)) {
    case 0:
        other = APPLY(op_named("plus_number"), &(options){.factor = 1}, squashed(other));
        return APPLY(op_named("div"), NULL, x, other);
    case 1:
        return APPLY(op_named("where"), NULL, x, other, d->operands[CHOICES_OPERAND]);
    case 2: // a product of two activations
        other = APPLY(op_matmul, &(options){.transpose_b = true}, squashed(other), x);
        other = APPLY(op_named("log_softmax"), (&(options){-1, .factor = 8}), other);
        return APPLY(op_matmul, &(options){0}, squashed(other), x);
    case 3:
        return APPLY(op_named("maximum"), NULL, x, other);
    default:
        return APPLY(op_sub, NULL, x, APPLY(op_named("max"), &(options){.axes = KEPT(1)}, other));
    }
}

// Each row is an image of two channels, two pixels high.
static value filter(drawing *d, value x) {
    value y = reshaped(x, INGOT_SHAPE(x.shape.dims[0], 2, 2, -1));
    options with = {.sliding = {.padding = {1, 1}}, .groups = 2, .eps = 0.1f};
    if (below(d, 3))
        y = APPLY(op_named(below(d, 2) ? "convolve" : "convolve_transposed"), &with, y,
                  d->operands[FILTER_OPERAND]);
    if (below(d, 2))
        y = APPLY(op_named(below(d, 2) ? "group_norm" : "batch_norm"), &with, y);
    if (below(d, 2))
        y = activate(d, y);
    if (below(d, 2)) {
        options window = {.shape = DIMS(2, 1)};
        y = APPLY(op_named("upsample"), &window, APPLY(op_named("average_pool"), &window, y));
    }
    return reshaped(y, x.shape);
}

// The rows are steps in time, and a quarter of the columns each of an LSTM's gates.
static value recur(drawing *d, value x) {
    value weight = d->operands[WEIGHTS + below(d, WEIGHT_COUNT)];
    value steps = reshaped(x, INGOT_SHAPE(-1, 1, width_of(x)));
    if (below(d, 2))
        return reshaped(
            APPLY(op_named("recur"), &(options){.cell = INGOT_CELL_TANH}, steps, weight), x.shape);
    weight = op_slice(&weight, &(options){1, 0, width_of(x) / 4});
    value y = APPLY(op_named("recur"), &(options){.cell = INGOT_CELL_LSTM}, steps, weight);
    return reshaped(APPLY(op_concat, &(options){.axis = -1}, y, y, y, y), x.shape);
}

static value rearrange(drawing *d, value x) {
    switch (below(d, 3)) {
    case 0:
        return APPLY(op_named("gather"), &(options){.axis = 1}, x, d->operands[CHOICES_OPERAND]);
    case 1:
        return APPLY(op_gather_rows, NULL, x, d->operands[POSITIONS_OPERAND]);
    default:
        x = APPLY(op_named("pad"), (&(options){1, 2, 1, .factor = 0.5f}), x);
        return op_slice(&x, &(options){1, 0, width_of(x) - 3});
    }
}

static value penalize(drawing *d, value x, value target) {
    const char *const names[] = {"mse", "huber", "binary_cross_entropy"};
    op_fn *loss = op_named(names[below(d, 3)]);
    return APPLY(op_sub, NULL, x, APPLY(loss, &(options){.factor = 1}, x, squashed(target)));
}

// No call has two arguments that draw, since C leaves their order open.
static value draw_step(drawing *d, int kinds) {
    value x = any_value(d);
    switch (below(d, kinds)) {
    case 0:
    case 1:
        return APPLY(op_add, NULL, x, any_value(d));
    case 2:
        return APPLY(op_mul, NULL, activate(d, x), d->operands[0]);
    case 3:
        return activate(d, x);
    case 4:
    case 5:
        return project(d, x, below(d, WEIGHT_COUNT));
    case 6:
        return normalize(d, x);
    case 7:
        return gate(d, x);
    case 8:
        return attend(d, x);
    case 9:
        return splice(d, x, any_value(d));
    case 10:
        return center(d, x);
    case 11:
        return softmax_on_its_side(d, x);
    case 12:
        return reshaped(APPLY(op_scale, &(options){.factor = below(d, 2) ? 1 : -0.5f},
                              reshaped(x, INGOT_SHAPE(-1))),
                        x.shape);
    case 13:
        return function(d, x);
    case 14:
    case 15:
        return combine(d, x, any_value(d));
    case 16:
    case 17:
        return filter(d, x);
    case 18:
        return recur(d, x);
    case 19:
        return rearrange(d, x);
    default:
        return penalize(d, x, any_value(d));
    }
}

static value draw_graph(const value *x, const options *with, int kinds, bool kinks) {
    drawing d = {{~with->seed}, x, .values = {x[0], x[1]}, .count = INPUTS, .kinks = kinks};
    // Three steps in every other graph are computed again for the backward pass.
    int recomputed = INPUTS + below(&d, 2 * (STEPS - 2));
    bool recomputing = is_recorded(x[0]) && recomputed + 2 < INPUTS + STEPS;
    while (d.count < INPUTS + STEPS) {
        if (recomputing && d.count == recomputed)
            ingot_recompute_begin(x[0].tensor.graph);
        value next = draw_step(&d, kinds);
        if (recomputing && d.count == recomputed + 2)
            ingot_recompute_end(x[0].tensor.graph);
        d.values[d.count++] = next;
    }
    // A bias that only keys use would have a gradient that cancels down to its rounding errors.
    value y = APPLY(op_add, NULL, d.values[d.count - 1], x[BIAS_OPERAND]);
    for (int i = 0; i < d.count - 1; i++)
        if (!d.used[i])
            y = APPLY(op_add, NULL, y, d.values[i]);
    if (!x[LABELS_OPERAND].count)
        return y;
    return APPLY(op_cross_entropy, with, project(&d, y, 0), x[LABELS_OPERAND]);
}

static value op_random_transformer(const value *x, const options *with) {
    return draw_graph(x, with, TRANSFORMER_KINDS, false);
}

static value op_random_graph(const value *x, const options *with) {
    return draw_graph(x, with, ALL_KINDS, false);
}

static value op_random_kinked_graph(const value *x, const options *with) {
    return draw_graph(x, with, ALL_KINDS, true);
}

#define BLOCK(rows, width)                                                                         \
    X(rows, width), X(rows, width), W(width, width), W(width, width), W(width, width),             \
        GAIN(width), X(width), IDS(rows, rows), BETWEEN(-0.5, 0.5, 2, 2, 3, 3),                    \
        IDS(width, rows, width)

// clang-format off
#define GRAPHS(op, count, ...) \
    {#op " " #__VA_ARGS__, op_##op, __VA_ARGS__, .repeats = (count) - 1, .pattern = true, .measured = true}
// clang-format on

const row random_graph_rows[] = {
    GRAPHS(random_transformer, 2, {BLOCK(5, 32)}),
    GRAPHS(random_transformer, 8, {BLOCK(7, 12)}, .thorough = true),
    GRAPHS(random_transformer, 8, {BLOCK(9, 16), SKIPPING(0.2, 16, 9)}, .thorough = true),
    GRAPHS(random_graph, 12, {BLOCK(7, 12)}, .thorough = true),
    GRAPHS(random_kinked_graph, 2, {BLOCK(7, 12)}, .only = ONLY_F32),
    GRAPHS(random_kinked_graph, 12, {BLOCK(5, 16), SKIPPING(0.2, 16, 5)}, .only = ONLY_F32,
           .thorough = true),
    END_OF_ROWS,
};
