// Recurrent cells, with gradients through time.
#include "ops/table.h"

#include <math.h>
#include <string.h>

enum {
    PROJECTED,
    WEIGHT,
    BIAS,
    HIDDEN,
    CELL,
};

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// One unit of one item. Its gates lie `size` apart in `input` and in `recurrent`.
static void advance(ingot_cell kind, const double *input, const double *recurrent, int64_t size,
                    double *hidden, double *cell) {
    if (kind == INGOT_CELL_TANH) {
        *hidden = tanh(*input + *recurrent);
        return;
    }
    double first = sigmoid(*input + *recurrent);
    double second = sigmoid(input[size] + recurrent[size]);
    if (kind == INGOT_CELL_GRU) {
        double fresh = tanh(input[2 * size] + first * recurrent[2 * size]);
        *hidden = (1 - second) * fresh + second * *hidden;
        return;
    }
    *cell = second * *cell + first * tanh(input[2 * size] + recurrent[2 * size]);
    *hidden = sigmoid(input[3 * size] + recurrent[3 * size]) * tanh(*cell);
}

static value starting_state(value given, ingot_shape shape) {
    value state = new_value(shape);
    if (given.data)
        memcpy(state.data, given.data, state.count * sizeof(double));
    return state;
}

// Gives every step's hidden state, and the last state in `last`.
static value recur(const value *x, ingot_cell kind, value last[2]) {
    if (is_recorded(x[0])) {
        ingot_cell_state state = {x[HIDDEN].tensor, x[CELL].tensor};
        ingot_tensor y =
            ingot_recur(kind, x[PROJECTED].tensor, x[WEIGHT].tensor, x[BIAS].tensor, &state);
        last[0] = recorded(state.hidden);
        last[1] = recorded(state.cell);
        return recorded(y);
    }
    const int64_t *dims = x[PROJECTED].shape.dims;
    int64_t size = width_of(x[WEIGHT]);
    value y = new_value(INGOT_SHAPE(dims[0], dims[1], size));
    for (int i = 0; i < 2; i++)
        last[i] = starting_state(x[HIDDEN + i], INGOT_SHAPE(dims[1], size));
    for (int64_t step = 0; step < dims[0]; step++) {
        value recurrent = APPLY(op_linear, NULL, last[0], x[WEIGHT], x[BIAS]);
        for (int64_t i = 0; i < last[0].count; i++) {
            int64_t gate = i / size * dims[2] + i % size;
            advance(kind, x[PROJECTED].data + step * recurrent.count + gate, recurrent.data + gate,
                    size, &last[0].data[i], &last[1].data[i]);
            y.data[step * last[0].count + i] = last[0].data[i];
        }
    }
    add_work(x[PROJECTED].count * 8);
    return y;
}

static value op_recur(const value *x, const options *with) {
    value last[2];
    return recur(x, with->cell, last);
}

// Gradients flow into the last state too.
static value op_recur_and_state(const value *x, const options *with) {
    value last[2];
    value y = recur(x, with->cell, last);
    return APPLY(op_add, NULL, y,
                 with->cell == INGOT_CELL_LSTM ? APPLY(op_sub, NULL, last[1], last[0]) : last[0]);
}

static value op_last_state(const value *x, const options *with) {
    value last[2];
    recur(x, with->cell, last);
    return last[with->cell == INGOT_CELL_LSTM];
}

const row recurrence_rows[] = {
    ROW(recur, {X(3, 0, 20), W(20, 5)}),
    ROW(recur, {X(1, 1, 4), W(4, 1)}),
    ROW(recur, {X(7, 3, 20), W(20, 5), X(20)}),
    ROW(recur, {X(7, 3, 15), W(15, 5), X(15)}, {.cell = INGOT_CELL_GRU}),
    ROW(recur, {X(7, 3, 5), W(5, 5), X(5)}, {.cell = INGOT_CELL_TANH}, .margin = 3),
    ROW(recur_and_state, {X(5, 2, 64), W(64, 16), X(64), X(2, 16), X(2, 16)}),
    ROW(recur_and_state, {X(5, 2, 51), W(51, 17), NONE, X(2, 17)}, {.cell = INGOT_CELL_GRU}),
    ROW(recur_and_state, {X(1, 3, 5), W(5, 5), NONE, X(3, 5)}, {.cell = INGOT_CELL_TANH}),
    ROW(last_state, {X(4, 3, 20), W(20, 5), NONE, NONE, X(3, 5)}),
    ROW(last_state, {X(4, 3, 15), W(15, 5), X(15)}, {.cell = INGOT_CELL_GRU}),
    // With no step, the first state is the last.
    ROW(last_state, {X(0, 3, 20), W(20, 5), X(20), X(3, 5), X(3, 5)}),
    ROW(last_state, {X(0, 3, 15), W(15, 5), NONE, X(3, 5)}, {.cell = INGOT_CELL_GRU}),
    // From 16 steps on, the backward pass transposes the weight.
    ROW(recur_and_state, {X(16, 3, 28), W(28, 7), X(28), X(3, 7), X(3, 7)}, .pattern = true,
        .margin = 1),
    ROW(recur_and_state, {X(17, 2, 21), W(21, 7), X(21), X(2, 7)}, {.cell = INGOT_CELL_GRU}),
    // On a GPU, products this deep come in parts.
    ROW(recur, {X(3, 2, 256), W(256, 64)}, .only = ONLY_F32),
    ROW(recur, {X(2, 2, 256), W(256, 256), X(256)}, {.cell = INGOT_CELL_TANH}, .only = ONLY_F32),
    ROW(recur_and_state, {X(3, 9, 1024), W(1024, 256), X(1024), X(9, 256), X(9, 256)},
        .only = ONLY_F32, .thorough = true),
    ROW(recur, {X(16, 2, 384), W(384, 128), X(384)}, {.cell = INGOT_CELL_GRU}, .only = ONLY_F32,
        .thorough = true),
    ROW(recur, {X(17, 11, 256), W(256, 256)}, {.cell = INGOT_CELL_TANH}, .only = ONLY_F32,
        .thorough = true),
    ROW(recur, {X(16, 67, 2048), W(2048, 512), X(2048)}, .only = ONLY_F32, .large = true),
    ROW(recur_and_state, {X(2, ANY, 20), W(20, 5), X(20), X(ANY, 5), X(ANY, 5)}, .measured = true),
    ROW(recur, {X(2, ANY, 9), W(9, 3), X(9)}, {.cell = INGOT_CELL_GRU}, .measured = true),
    LARGE(recur, {X(2, 421277, 20), W(20, 5), X(20)}, .measured = true),
    LARGE(recur_and_state, {X(2, 561701, 15), W(15, 5), X(15), X(561701, 5)},
          {.cell = INGOT_CELL_GRU}, .measured = true),
    LARGE(last_state, {X(2, 1685099, 5), W(5, 5), X(5)}, {.cell = INGOT_CELL_TANH},
          .measured = true),
    END_OF_ROWS,
};
