// Arithmetic, activations and sums.
#include "ops/table.h"

#include <math.h>
#include <string.h>

// Counting from the last axis; 1 before the first.
static int64_t size_from_end(ingot_shape shape, int back) {
    return back < shape.rank ? shape.dims[shape.rank - 1 - back] : 1;
}

// The element of x that broadcasts to element `index` of y.
static double broadcast(value x, value y, int64_t index) {
    if (x.count == y.count)
        return x.data[index];
    int64_t at = 0;
    int64_t stride = 1;
    for (int back = 0; back < x.shape.rank; back++) {
        at += index % size_from_end(y.shape, back) % size_from_end(x.shape, back) * stride;
        index /= size_from_end(y.shape, back);
        stride *= size_from_end(x.shape, back);
    }
    return x.data[at];
}

static value binary(const value *x, char sign) {
    ingot_shape shape = x[0].shape.rank > x[1].shape.rank ? x[0].shape : x[1].shape;
    for (int back = 0; back < shape.rank; back++) {
        int64_t size = size_from_end(x[0].shape, back);
        shape.dims[shape.rank - 1 - back] = size == 1 ? size_from_end(x[1].shape, back) : size;
    }
    value y = new_value(shape);
    for (int64_t i = 0; i < y.count; i++) {
        double a = broadcast(x[0], y, i);
        double b = broadcast(x[1], y, i);
        y.data[i] = sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b;
    }
    add_work(y.count * 4);
    return y;
}

value op_add(const value *x, const options *with) {
    (void)with;
    return is_recorded(x[0]) ? recorded(ingot_add(x[0].tensor, x[1].tensor)) : binary(x, '+');
}

value op_sub(const value *x, const options *with) {
    (void)with;
    return is_recorded(x[0]) ? recorded(ingot_sub(x[0].tensor, x[1].tensor)) : binary(x, '-');
}

value op_mul(const value *x, const options *with) {
    (void)with;
    return is_recorded(x[0]) ? recorded(ingot_mul(x[0].tensor, x[1].tensor)) : binary(x, '*');
}

static value op_div(const value *x, const options *with) {
    (void)with;
    return is_recorded(x[0]) ? recorded(ingot_div(x[0].tensor, x[1].tensor)) : binary(x, '/');
}

static value op_square(const value *x, const options *with) {
    return APPLY(op_mul, with, x[0], x[0]);
}

value op_scale(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_scale(x[0].tensor, with->factor));
    value y = new_value(x[0].shape);
    for (int64_t i = 0; i < y.count; i++)
        y.data[i] = x[0].data[i] * with->factor;
    return y;
}

static value op_cast(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_cast(x[0].tensor, with->dtype));
    return op_scale(x, &(options){.factor = 1});
}

static double activate(double x, ingot_activation activation) {
    switch (activation) {
    case INGOT_RELU:
        return fmax(x, 0);
    case INGOT_GELU:
        return x / 2 * (1 + erf(x / sqrt(2)));
    case INGOT_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case INGOT_SILU:
        return x / (1 + exp(-x));
    case INGOT_SIGMOID:
        return 1 / (1 + exp(-x));
    case INGOT_TANH:
        return tanh(x);
    default:
        return x;
    }
}

value op_activate(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_activate(x[0].tensor, with->activation));
    value y = new_value(x[0].shape);
    for (int64_t i = 0; i < y.count; i++)
        y.data[i] = activate(x[0].data[i], with->activation);
    add_work(y.count * 8);
    return y;
}

value op_sum(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_sum(x[0].tensor, INGOT_AXES(with->axis)));
    axis_view v = around_axis(x[0].shape, with->axis);
    ingot_shape shape = x[0].shape;
    shape.rank--;
    memmove(shape.dims + v.axis, shape.dims + v.axis + 1, (shape.rank - v.axis) * sizeof(int64_t));
    value y = new_value(shape);
    for (int64_t outer = 0; outer < v.outer; outer++)
        for (int64_t i = 0; i < v.size; i++)
            for (int64_t inner = 0; inner < v.inner; inner++)
                y.data[outer * v.inner + inner] +=
                    x[0].data[(outer * v.size + i) * v.inner + inner];
    add_work(x[0].count);
    return y;
}

// Where exp, a cube or a driver's own tanh overflows, and where a quotient cancels.
#define EXTREMES                                                                                   \
    REALS(-1000, -104, -89, -44, -21, -13, -5, -1e-3, 1e-3, 5, 13, 21, 44, 89, 104, 1000)

const row elementwise_rows[] = {
    ROW(add, {NUMBER, NUMBER}),
    ROW(add, {X(0), X(0)}),
    ROW(add, {X(0, 5), X(5)}),
    ROW(add, {X(3, 0), X(3, 1)}),
    ROW(add, {X(1), X(1)}),
    ROW(add, {X(15), X(15)}),
    ROW(add, {X(16), X(16)}),
    ROW(add, {X(17), X(17)}),
    ROW(add, {X(4095), X(4095)}),
    ROW(add, {X(64, 64), X(64, 64)}),
    ROW(add, {X(17, 241), X(17, 241)}),
    ROW(add, {X(257, 3), X(3)}),
    ROW(add, {X(64), X(2, 33, 64)}),
    ROW(add, {X(7, 1), X(1, 13)}),
    ROW(add, {X(2, 3, 5, 7), X(3, 1, 1)}),
    ROW(add, {X(2, 1, 3, 1, 2, 5), X(3, 1, 2, 2, 1)}),
    ROW(add, {X(5, 13), X(5, 13)}, .margin = 3),
    ROW(add, {X(5, 32), X(32)}, .margin = 16),
    ROW(add, {X(4099, 4111), X(4111)}, .only = ONLY_F32, .large = true),
    ROW(sub, {X(3, 37), X(3, 37)}),
    ROW(sub, {NUMBER, X(5, 7)}),
    ROW(sub, {X(3, 5, 8), X(3, 1, 8)}),
    ROW(mul, {X(0, 3), NUMBER}),
    ROW(mul, {X(3, 37), X(3, 37)}),
    ROW(mul, {X(33, 64), NUMBER}),
    ROW(mul, {X(11, 1), X(11, 19)}),
    ROW(mul, {X(3, 1, 5), X(4, 1)}),
    ROW(mul, {X(2, 3, 7), X(3, 1)}, .margin = 1),
    ROW(square, {X(3, 37)}),
    ROW(div, {X(3, 37), GAIN(3, 37)}),
    ROW(div, {X(9, 16), BETWEEN(-3, -1, 9, 1)}),
    ROW(div, {X(13), GAIN(5, 13)}),
    ROW(div, {X(5, 13), GAIN(5, 13)}, .margin = 2),

    ROW(scale, {X(0)}, {.factor = 2}),
    ROW(scale, {NUMBER}, {.factor = -3}),
    ROW(scale, {X(3, 37)}, {.factor = 0}),
    ROW(scale, {X(7, 1031)}, {.factor = 0.3f}),
    ROW(scale, {X(5, 13)}, {.factor = 1}, .margin = 3),
    ROW(cast, {X(3, 37)}, {.dtype = INGOT_F32}),
    ROW(cast, {X(3, 37)}, {.dtype = INGOT_BF16}, .only = ONLY_BF16),
    ROW(cast, {X(3, 37)}, {.dtype = INGOT_F16}, .only = ONLY_BF16 | ONLY_F16),
    ROW(cast, {X(5, 16)}, {.dtype = INGOT_BF16}, .only = ONLY_BF16, .margin = 1),

    ROW(activate, {X(3, 37)}, {.activation = INGOT_IDENTITY}),
    ROW(activate, {X(3, 37)}, {.activation = INGOT_RELU}),
    ROW(activate, {BETWEEN(-6, 6, 3, 37)}, {.activation = INGOT_GELU}, .extreme = true),
    ROW(activate, {BETWEEN(-6, 6, 3, 37)}, {.activation = INGOT_GELU_TANH}, .extreme = true),
    ROW(activate, {BETWEEN(-6, 6, 3, 37)}, {.activation = INGOT_SILU}, .extreme = true),
    ROW(activate, {BETWEEN(-6, 6, 3, 37)}, {.activation = INGOT_SIGMOID}),
    ROW(activate, {BETWEEN(-3, 3, 3, 37)}, {.activation = INGOT_TANH}),
    ROW(activate, {BETWEEN(-1e-3, 1e-3, 37)}, {.activation = INGOT_TANH}),
    ROW(activate, {X(0, 4)}, {.activation = INGOT_GELU}),
    ROW(activate, {NUMBER}, {.activation = INGOT_SILU}),
    ROW(activate, {X(65, 64)}, {.activation = INGOT_GELU_TANH}),
    ROW(activate, {X(5, 13)}, {.activation = INGOT_SILU}, .margin = 3),
    ROW(activate, {EXTREMES}, {.activation = INGOT_RELU}, .extreme = true),
    ROW(activate, {EXTREMES}, {.activation = INGOT_GELU}, .extreme = true),
    ROW(activate, {EXTREMES}, {.activation = INGOT_GELU_TANH}, .extreme = true),
    ROW(activate, {EXTREMES}, {.activation = INGOT_SILU}, .extreme = true),
    ROW(activate, {EXTREMES}, {.activation = INGOT_SIGMOID}, .extreme = true),
    ROW(activate, {EXTREMES}, {.activation = INGOT_TANH}, .extreme = true),
    ROW(activate, {X(16850989)}, {.activation = INGOT_SILU}, .only = ONLY_F32, .large = true),

    ROW(sum, {X(0)}),
    ROW(sum, {X(3, 0)}, {.axis = 1}),
    ROW(sum, {X(0, 3)}, {.axis = 1}),
    ROW(sum, {X(1, 1)}),
    ROW(sum, {GAIN(70001)}),
    ROW(sum, {X(5, 17)}, {.axis = -1}),
    ROW(sum, {X(5, 1024)}, {.axis = -1}),
    ROW(sum, {X(257, 33)}),
    ROW(sum, {X(2049, 16)}),
    ROW(sum, {X(3, 7, 5)}, {.axis = 1}),
    ROW(sum, {X(2, 300, 2, 3)}, {.axis = -3}),
    ROW(sum, {X(5, 13)}, .margin = 3),
    ROW(sum, {X(5, 13)}, {.axis = 1}, .margin = 3),
    END_OF_ROWS,
};
