// Routing and the grouped matmul. The references know nothing of the sorted rows.
#include "ops/table.h"

#include <math.h>

// How many of its row's elements come before x[at] in a stable sort, largest first.
static int64_t rank_in_row(value x, int64_t at) {
    int64_t first = at - at % width_of(x), rank = 0;
    for (int64_t i = first; i < first + width_of(x); i++)
        rank += x.data[i] > x.data[at] || (x.data[i] == x.data[at] && i < at);
    add_work(width_of(x));
    return rank;
}

static value largest(value x, int64_t k, bool indices) {
    if (is_recorded(x)) {
        ingot_tensor columns, values = ingot_top_k(x.tensor, k, &columns);
        return recorded(indices ? columns : values);
    }
    ingot_shape shape = x.shape;
    shape.dims[shape.rank - 1] = k;
    value y = new_value(shape);
    for (int64_t at = 0; at < x.count; at++) {
        int64_t line = at / width_of(x), rank = rank_in_row(x, at);
        if (rank < k)
            y.data[line * k + rank] = indices ? (double)(at % width_of(x)) : x.data[at];
    }
    return y;
}

static value op_top_k(const value *x, const options *with) {
    return largest(x[0], with->size, false);
}

static value op_top_indices(const value *x, const options *with) {
    return largest(x[0], with->size, true);
}

// The number of rows that each expert gets.
static value op_route(const value *x, const options *with) {
    if (is_recorded(x[0])) {
        ingot_tensor ranges = ingot_cast(ingot_route(x[0].tensor, with->groups), INGOT_F32);
        return recorded(ingot_sub(ingot_slice(ranges, 1, 1, 1), ingot_slice(ranges, 1, 0, 1)));
    }
    value y = new_value(INGOT_SHAPE(with->groups, 1));
    for (int64_t i = 0; i < x[0].count; i++)
        y.data[(int64_t)x[0].data[i]]++;
    return y;
}

// Of x, the choices, the matrices, the weights and the bias. The last three are optional.
static value op_experts(const value *x, const options *with) {
    bool tb = with->transpose_b;
    if (is_recorded(x[0])) {
        ingot_tensor routes = ingot_route(x[1].tensor, with->groups);
        ingot_tensor rows = ingot_dispatch(x[0].tensor, routes);
        if (x[2].tensor.graph)
            rows = ingot_grouped_matmul(rows, x[2].tensor, routes,
                                        &(ingot_grouped_matmul_desc){tb, x[4].tensor});
        return recorded(ingot_combine(rows, routes, x[3].tensor));
    }
    int64_t in = width_of(x[0]), out = x[2].data ? x[2].shape.dims[2 - tb] : in;
    value y = new_value(INGOT_SHAPE(x[0].shape.dims[0], out));
    for (int64_t choice = 0; choice < x[1].count; choice++) {
        int64_t token = choice / width_of(x[1]), matrix = (int64_t)x[1].data[choice] * in * out;
        const double *own = x[0].data + token * in;
        for (int64_t j = 0; j < out; j++) {
            double sum = x[4].data   ? x[4].data[(int64_t)x[1].data[choice] * out + j]
                         : x[2].data ? 0
                                     : own[j];
            for (int64_t i = 0; x[2].data && i < in; i++)
                sum += own[i] * x[2].data[matrix + (tb ? j * in + i : i * out + j)];
            y.data[token * out + j] += sum * (x[3].data ? x[3].data[choice] : 1);
        }
    }
    add_work(x[1].count * in * out);
    return y;
}

// Of x, the choices, the matrices, the weights, and the two factors of an adapter.
static value op_adapted_experts(const value *x, const options *with) {
    const options linear = {.groups = with->groups, .transpose_b = true};
    if (is_recorded(x[0])) {
        const ingot_grouped_matmul_desc desc = {.transpose = true};
        ingot_tensor routes = ingot_route(x[1].tensor, with->groups);
        ingot_tensor rows = ingot_dispatch(x[0].tensor, routes);
        ingot_tensor thin = ingot_grouped_matmul(rows, x[4].tensor, routes, &desc);
        rows = ingot_add(ingot_grouped_matmul(rows, x[2].tensor, routes, &desc),
                         ingot_grouped_matmul(thin, x[5].tensor, routes, &desc));
        return recorded(ingot_combine(rows, routes, x[3].tensor));
    }
    value merged = APPLY(op_add, NULL, x[2], APPLY(op_matmul, &(options){0}, x[5], x[4]));
    return APPLY(op_experts, &linear, x[0], x[1], merged, x[3]);
}

// Of x, the choices, the gates' and ups' matrices, the weights and the last matrices.
static value op_gated_experts(const value *x, const options *with) {
    int64_t in = width_of(x[0]), inner = width_of(x[4]);
    if (is_recorded(x[0])) {
        const ingot_grouped_matmul_desc linear = {.transpose = true};
        ingot_tensor routes = ingot_route(x[1].tensor, with->groups), halves[2];
        ingot_tensor rows = ingot_dispatch(x[0].tensor, routes);
        ingot_split(ingot_grouped_matmul(rows, x[2].tensor, routes, &linear), -1,
                    (int64_t[]){inner, inner}, 2, halves);
        rows =
            ingot_grouped_matmul(ingot_swiglu(halves[0], halves[1]), x[4].tensor, routes, &linear);
        return recorded(ingot_combine(rows, routes, x[3].tensor));
    }
    value y = new_value(x[0].shape);
    for (int64_t choice = 0; choice < x[1].count; choice++) {
        int64_t token = choice / width_of(x[1]), expert = (int64_t)x[1].data[choice];
        for (int64_t j = 0; j < inner; j++) {
            double gate = 0, up = 0;
            for (int64_t i = 0, at = (2 * expert * inner + j) * in; i < in; i++) {
                gate += x[0].data[token * in + i] * x[2].data[at + i];
                up += x[0].data[token * in + i] * x[2].data[at + inner * in + i];
            }
            double middle = gate / (1 + exp(-gate)) * up * x[3].data[choice];
            for (int64_t i = 0; i < in; i++)
                y.data[token * in + i] += middle * x[4].data[(expert * in + i) * inner + j];
        }
    }
    add_work(3 * x[1].count * in * inner);
    return y;
}

static value op_clamped_swiglu(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_clamped_swiglu(x[0].tensor, with->factor, with->high));
    ingot_shape shape = x[0].shape;
    shape.dims[shape.rank - 1] /= 2;
    value y = new_value(shape);
    for (int64_t i = 0; i < y.count; i++) {
        double gate = fmin(x[0].data[2 * i], with->high);
        double up = fmax(fmin(x[0].data[2 * i + 1], with->high), -with->high);
        y.data[i] = gate / (1 + exp(-with->factor * gate)) * (up + 1);
    }
    return y;
}

// As patterns, rows run both a device's own grouped matmul and the one-source kernel.
#define BOTH .depth = 1, .pattern = true

const row expert_rows[] = {
    ROW(top_k, {DISTINCT(7, 13)}, {.size = 3}),
    ROW(top_k, {DISTINCT(2, 3, 5)}, {.size = 5}),
    ROW(top_k, {DISTINCT(7, 13)}, {.size = 1}, .margin = 3),
    ROW(top_indices, {DISTINCT(ANY, 9)}, {.size = 4}, .forward = true),
    ROW(top_indices, {DISTINCT(3, 128)}, {.size = 8}, .forward = true),
    ROW(top_indices, {DISTINCT(2, 5000)}, {.size = 30}, .forward = true),
    ROW(top_indices, {REALS(-1, -0.0, 2, 0, 2, -3, 2, -1)}, {.size = 7}, .forward = true),

    ROW(clamped_swiglu, {X(ANY, 6)}, {.factor = 1.702F, .high = 7}),
    ROW(clamped_swiglu, {REALS(-3, 2, 0.5, -2, 2, 0.25, -0.5, 0.75, 3, -3)},
        {.factor = 1.702F, .high = 1}),
    ROW(clamped_swiglu, {X(3, 5, 38)}, {.factor = 0.5F, .high = 7}, .margin = 3),

    ROW(route, {IDS(5, ANY, 3)}, {.groups = 7}, .forward = true, .only = ONLY_F32),
    ROW(route, {IDS(300, 40, 2)}, {.groups = 300}, .forward = true, .only = ONLY_F32),

    ROW(experts, {X(ANY, 5), IDS(3, ANY, 2), NONE, GAIN(ANY, 2)}, {.groups = 3}),
    ROW(experts, {X(5, ANY), IDS(3, 5, 2), NONE, GAIN(5, 2)}, {.groups = 3}),
    ROW(experts, {X(7, 13), IDS(4, 7, 3)}, {.groups = 4}),
    ROW(experts, {X(3, 5), IDS(4, 3, 2), W(4, 5, 7), GAIN(3, 2)}, {.groups = 4}, .depth = 1),
    ROW(experts, {X(7, 13), IDS(4, 7, 2), W(4, 5, 13), GAIN(7, 2)},
        {.groups = 4, .transpose_b = true}, .depth = 1, .margin = 3),
    ROW(experts, {X(7, 5), IDS(4, 7, 2), W(4, 5, 3), GAIN(7, 2), X(4, 3)}, {.groups = 4},
        .depth = 1),
    ROW(experts, {X(150, 72), IDS(3, 150, 2), W(4, 80, 72), GAIN(150, 2), X(4, 80)},
        {.groups = 4, .transpose_b = true}, BOTH),
    ROW(gated_experts, {X(70, 72), IDS(3, 70, 2), W(4, 160, 72), GAIN(70, 2), W(4, 72, 80)},
        {.groups = 4}, .depth = 3, .pattern = true),
    ROW(gated_experts, {X(3, 16), IDS(4, 3, 2), W(4, 48, 16), GAIN(3, 2), W(4, 16, 24)},
        {.groups = 4}, .depth = 3, .pattern = true),
    ROW(adapted_experts,
        {X(70, 72), IDS(3, 70, 2), W(4, 80, 72), GAIN(70, 2), W(4, 8, 72), W(4, 80, 8)},
        {.groups = 4}, .depth = 3, .pattern = true),
    ROW(adapted_experts, {X(3, 13), IDS(4, 3, 2), W(4, 7, 13), GAIN(3, 2), W(4, 3, 13), W(4, 7, 3)},
        {.groups = 4}, .depth = 3, .pattern = true),
    ROW(experts, {X(0, 5), IDS(3, 0, 2), W(3, 5, 7), GAIN(0, 2)}, {.groups = 3}, BOTH),
    ROW(experts, {X(3, 0), IDS(3, 3, 2), X(3, 0, 7), GAIN(3, 2)}, {.groups = 3}, BOTH),
    ROW(experts, {X(1, 64), IDS(16, 1, 4), W(16, 48, 64), GAIN(1, 4)},
        {.groups = 16, .transpose_b = true}, BOTH),
    ROW(experts, {X(37, 13), IDS(5, 37, 3), W(7, 13, 19), GAIN(37, 3)}, {.groups = 7}, BOTH),
    // One expert takes everything, in several tiles.
    ROW(experts, {X(301, 9), IDS(1, 301, 2), W(3, 17, 9), GAIN(301, 2)},
        {.groups = 3, .transpose_b = true}, BOTH),
    ROW(experts, {X(200, 32), IDS(3, 200, 2), W(3, 32, 16)}, {.groups = 3}, BOTH),
    ROW(experts, {X(9, 5), IDS(3, 9, 2), W(3, 531, 5), GAIN(9, 2)},
        {.groups = 3, .transpose_b = true}, BOTH),
    ROW(experts, {X(9, 531), IDS(3, 9, 2), W(3, 5, 531), GAIN(9, 2)},
        {.groups = 3, .transpose_b = true}, BOTH),
    LARGE(experts, {X(131101, 8), IDS(64, 131101, 8), W(64, 17, 8), GAIN(131101, 8)},
          {.groups = 64, .transpose_b = true}),
    END_OF_ROWS,
};
