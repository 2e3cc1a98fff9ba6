// Graphs drawn from a seed, for the combinations of fusion and reuse that nobody thought to list.
#include "ops/table.h"

#include "base/random.h"

enum {
    STEPS = 10,
    INPUTS = 2,
};

// The operands. Every value in the graph has the inputs' shape, so any can feed any step.
enum {
    WEIGHTS = INPUTS,
    WEIGHT_COUNT = 3,
    GAIN_OPERAND = WEIGHTS + WEIGHT_COUNT,
    BIAS_OPERAND,
    POSITIONS_OPERAND,
    LABELS_OPERAND, // optional: the graph then ends in a loss
};

typedef struct drawing {
    ig_random random;
    const value *operands;
    value values[INPUTS + STEPS];
    bool used[INPUTS + STEPS];
    int count;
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

// Not ReLU, whose gradient jumps where rounding changes a sign.
static value activate(drawing *d, value x) {
    options with = {.activation = (ingot_activation)(INGOT_GELU + below(d, 5))};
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
    return op_attention(heads, &with);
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

// No call has two arguments that draw, since C leaves their order open.
static value draw_step(drawing *d) {
    value x = any_value(d);
    switch (below(d, 13)) {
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
    default: {
        value flat = op_reshape(&x, &(options){.shape = DIMS(-1)});
        flat = APPLY(op_scale, &(options){.factor = below(d, 2) ? 1 : -0.5f}, flat);
        return op_reshape(&flat, &(options){.shape = x.shape});
    }
    }
}

static value op_random_graph(const value *x, const options *with) {
    drawing d = {.random = {~with->seed}, .operands = x, .values = {x[0], x[1]}, .count = INPUTS};
    // Three steps in every other graph are computed again for the backward pass.
    int recomputed = INPUTS + below(&d, 2 * (STEPS - 2));
    bool recomputing = is_recorded(x[0]) && recomputed + 2 < INPUTS + STEPS;
    while (d.count < INPUTS + STEPS) {
        if (recomputing && d.count == recomputed)
            ingot_recompute_begin(x[0].tensor.graph);
        value next = draw_step(&d);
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

#define BLOCK(rows, width)                                                                         \
    X(rows, width), X(rows, width), W(width, width), W(width, width), W(width, width),             \
        GAIN(width), X(width), FROM(0, rows)

const row random_graph_rows[] = {
    ROW(random_graph, {BLOCK(5, 32)}, .depth = STEPS, .repeats = 2, .pattern = true),
    ROW(random_graph, {BLOCK(7, 12)}, .depth = STEPS, .repeats = 11, .pattern = true,
        .thorough = true),
    ROW(random_graph, {BLOCK(9, 16), SKIPPING(0.2, 16, 9)}, .depth = STEPS, .repeats = 11,
        .pattern = true, .thorough = true),
    END_OF_ROWS,
};
