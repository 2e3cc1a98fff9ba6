// Reductions over axes, and softmax.
#include "ops/table.h"

#include <math.h>

typedef enum reduction {
    SUM,
    MEAN,
    MAX,
    MIN,
    ARGMAX,
} reduction;

static bool is_chosen(ingot_axes axes, int axis, int rank) {
    for (int i = 0; i < axes.count; i++)
        if ((axes.axes[i] + rank) % rank == axis)
            return true;
    return axes.count < 0;
}

static ingot_shape reduced_shape(ingot_shape shape, ingot_axes axes) {
    ingot_shape result = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        bool chosen = is_chosen(axes, axis, shape.rank);
        if (!chosen || axes.keep)
            result.dims[result.rank++] = chosen ? 1 : shape.dims[axis];
    }
    return result;
}

// Where an element lies along the axes that stay, and along the chosen ones.
static void locate(ingot_shape shape, ingot_axes axes, int64_t index, int64_t places[2]) {
    int64_t strides[2] = {1, 1};
    for (int axis = shape.rank - 1; axis >= 0; index /= shape.dims[axis--]) {
        int side = is_chosen(axes, axis, shape.rank);
        places[side] += index % shape.dims[axis] * strides[side];
        strides[side] *= shape.dims[axis];
    }
}

static value reduce(value x, ingot_axes axes, reduction how) {
    value y = new_value(reduced_shape(x.shape, axes));
    value winners = new_value(y.shape);
    // What rounding took from each sum, which finite differences of a long one would see.
    value lost = new_value(y.shape);
    for (int64_t i = 0; i < x.count; i++) {
        int64_t places[2] = {0};
        locate(x.shape, axes, i, places);
        double *result = &y.data[places[0]];
        if (how == SUM || how == MEAN) {
            double term = how == SUM ? x.data[i] : x.data[i] * y.count / x.count;
            term += lost.data[places[0]];
            double sum = *result + term;
            lost.data[places[0]] = term - (sum - *result);
            *result = sum;
        } else if (places[1] == 0 || (how == MIN ? x.data[i] < *result : x.data[i] > *result)) {
            *result = x.data[i];
            winners.data[places[0]] = places[1];
        }
    }
    add_work(x.count * 8);
    return how == ARGMAX ? winners : y;
}

#define REDUCTION(name, how)                                                                       \
    value op_##name(const value *x, const options *with) {                                         \
        return is_recorded(x[0]) ? recorded(ingot_##name(x[0].tensor, with->axes))                 \
                                 : reduce(x[0], with->axes, how);                                  \
    }

// clang-format off
REDUCTION(sum, SUM)
REDUCTION(mean, MEAN)
REDUCTION(max, MAX)
REDUCTION(min, MIN)
REDUCTION(argmax, ARGMAX)
// clang-format on

static value op_dot(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_dot(x[0].tensor, x[1].tensor));
    return reduce(op_mul(x, with), (ingot_axes)ALL, SUM);
}

// The temperature is `factor`.
static value op_log_softmax(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_log_softmax(x[0].tensor, with->axis, with->factor));
    axis_view v = around_axis(x[0].shape, with->axis);
    value y = new_value(x[0].shape);
    for (int64_t line = 0; line < v.outer * v.inner; line++) {
        int64_t first = line / v.inner * v.size * v.inner + line % v.inner;
        int64_t end = first + v.size * v.inner;
        double largest = -INFINITY;
        for (int64_t i = first; i < end; i += v.inner)
            largest = fmax(largest, x[0].data[i]);
        long double sum = 0;
        for (int64_t i = first; i < end; i += v.inner) {
            y.data[i] = (x[0].data[i] - largest) / with->factor;
            sum += exp(y.data[i]);
        }
        double log_sum = log((double)sum);
        for (int64_t i = first; i < end; i += v.inner)
            y.data[i] -= log_sum;
    }
    add_work(y.count * 8);
    return y;
}

value op_softmax(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_softmax(x[0].tensor, with->axis, with->factor));
    value y = op_log_softmax(x, with);
    for (int64_t i = 0; i < y.count; i++)
        y.data[i] = exp(y.data[i]);
    return y;
}

// Scaled up, since the bounds take numbers as small as a very long row's for zeros.
static value op_long_softmax(const value *x, const options *with) {
    return APPLY(op_scale, &(options){.factor = 1e6f}, op_softmax(x, with));
}

// Finite differences share a gradient rightly between two equal extremes, but not three. Long rows
// of 16-bit numbers would hold three, so those run in f32.
const row reduction_rows[] = {
    ROW(sum, {X(0)}, {.axes = ALL}),
    ROW(sum, {NUMBER}, {.axes = ALL}),
    ROW(sum, {X(3, 0)}, {.axes = AXES(1)}),
    ROW(sum, {X(0, 3)}, {.axes = AXES(1)}),
    ROW(sum, {X(1, 1)}, {.axes = AXES(0)}),
    ROW(sum, {GAIN(70001)}, {.axes = AXES(0)}),
    ROW(sum, {X(5, 17)}, {.axes = AXES(-1)}),
    ROW(sum, {X(5, 1024)}, {.axes = KEPT(-1)}),
    ROW(sum, {X(257, 33)}, {.axes = AXES(0)}),
    ROW(sum, {X(2049, 16)}, {.axes = AXES(0)}),
    ROW(sum, {X(3, 7, 5)}, {.axes = AXES(1)}),
    ROW(sum, {X(2, 300, 2, 3)}, {.axes = AXES(-3)}),
    ROW(sum, {X(2, 3, 5, 7)}, {.axes = KEPT(3, 0, 2)}),
    ROW(sum, {X(5, 13)}, {.axes = AXES(0)}, .margin = 3),
    ROW(sum, {X(5, 13)}, {.axes = AXES(1)}, .margin = 3),
    ROW(mean, {GAIN(33, 65)}, {.axes = ALL}),
    ROW(mean, {X(2, 3, 5, 7)}, {.axes = AXES(1, 3)}),
    ROW(mean, {X(5, 16)}, {.axes = KEPT(0)}, .margin = 16),
    ROW(dot, {X(0), X(0)}),
    ROW(dot, {GAIN(4096), GAIN(4096)}),
    ROW(dot, {GAIN(3, 2731), GAIN(3, 2731)}, .margin = 1),
    ROW(dot, {GAIN(3, 37), GAIN(3, 37)}),

    ROW(max, {X(0, 3)}, {.axes = AXES(1)}),
    ROW(max, {X(3, 1)}, {.axes = AXES(1)}),
    ROW(max, {BETWEEN(-3, -1, 5, 3)}, {.axes = KEPT(1)}),
    ROW(max, {REALS(1, 3, -INFINITY, 3)}, {.axes = ALL}),
    ROW(max, {X(2, 3, 5, 2)}, {.axes = AXES(0, 2)}, .margin = 3),
    ROW(max, {X(3, 8209)}, {.axes = ALL}, .only = ONLY_F32),
    ROW(min, {BETWEEN(1, 3, 5, 3)}, {.axes = AXES(1)}),
    ROW(max, {DISTINCT(2, 502)}, {.axes = AXES(1)}),
    ROW(min, {DISTINCT(3, 128)}, {.axes = KEPT(1)}, .margin = 1),
    ROW(min, {X(131, 17)}, {.axes = AXES(0)}, .only = ONLY_F32),
    ROW(argmax, {X(0, 3)}, {.axes = AXES(1)}, .forward = true),
    ROW(argmax, {REALS(-INFINITY, -INFINITY)}, {.axes = ALL}, .forward = true),
    ROW(argmax, {BETWEEN(-3, -1, 5, 17)}, {.axes = AXES(-1)}, .forward = true),
    ROW(argmax, {X(2, 50257)}, {.axes = KEPT(1)}, .forward = true),
    ROW(argmax, {BETWEEN(-3, -1, 3, 65)}, {.axes = AXES(1)}, .forward = true),
    ROW(argmax, {BETWEEN(1, 1, 2, 4097)}, {.axes = AXES(1)}, .forward = true),
    ROW(argmax, {X(300007)}, {.axes = ALL}, .forward = true),
    ROW(argmax, {X(1031, 5)}, {.axes = AXES(0)}, .forward = true),
    ROW(argmax, {X(3, 4, 5)}, {.axes = AXES(0, 2)}, .margin = 3, .forward = true),

    ROW(softmax, {X(0, 3)}, {.axis = 1, .factor = 1}),
    ROW(softmax, {X(3, 0)}, {.axis = 1, .factor = 1}),
    ROW(softmax, {X(3, 1)}, {.axis = 1, .factor = 1}),
    ROW(softmax, {X(3, 37)}, {.axis = -1, .factor = 0.7f}),
    ROW(softmax, {X(5, 16)}, {.axis = -1, .factor = 1}, .margin = 3),
    ROW(softmax, {X(2, 7, 5)}, {.axis = 1, .factor = 1}),
    ROW(softmax, {X(131, 16)}, {.factor = 2}),
    ROW(softmax, {BETWEEN(-4, 4, 70001)}, {.factor = 1}, .only = ONLY_F32 | ONLY_BF16),
    ROW(softmax, {REALS(1000, -1000, 996, -INFINITY, 89)}, {.factor = 2}),
    ROW(log_softmax, {X(3, 1)}, {.axis = 1, .factor = 1}),
    ROW(log_softmax, {X(3, 37)}, {.axis = -1, .factor = 0.7f}),
    ROW(log_softmax, {X(7, 5)}, {.factor = 1}, .margin = 3),
    ROW(log_softmax, {X(2, 8209)}, {.axis = 1, .factor = 1}),
    ROW(log_softmax, {REALS(1000, -1000, 996, 0, 89)}, {.factor = 1}, .extreme = true),
    // Each side of the longest row that one group takes.
    ROW(long_softmax, {X(262144)}, {.factor = 1}, .only = ONLY_F32, .thorough = true),
    ROW(long_softmax, {X(262147)}, {.factor = 0.7f}, .only = ONLY_F32),

    ROW(sum, {GAIN(3, ANY)}, {.axes = AXES(1)}),
    ROW(sum, {GAIN(ANY, 5)}, {.axes = AXES(0)}),
    ROW(sum, {GAIN(2, 3, ANY)}, {.axes = AXES(1)}),
    ROW(mean, {GAIN(ANY)}, {.axes = ALL}, .filled = true),
    ROW(dot, {GAIN(ANY), GAIN(ANY)}),
    ROW(max, {X(3, ANY)}, {.axes = AXES(1)}, .only = ONLY_F32, .filled = true),
    ROW(min, {X(ANY, 3)}, {.axes = AXES(0)}, .only = ONLY_F32, .filled = true),
    ROW(argmax, {X(3, ANY)}, {.axes = AXES(1)}, .forward = true, .filled = true),
    ROW(argmax, {X(3, ANY)}, {.axes = AXES(0)}, .forward = true),
    ROW(softmax, {X(3, ANY)}, {.axis = 1, .factor = 1}),
    ROW(softmax, {X(3, ANY)}, {.factor = 1}),
    ROW(log_softmax, {X(3, ANY)}, {.axis = 1, .factor = 2}),

    LARGE(sum, {GAIN(MANY)}, {.axes = ALL}),
    LARGE(dot, {GAIN(MANY), GAIN(MANY)}),
    LARGE(mean, {GAIN(4099, 4111)}, {.axes = AXES(0)}),
    LARGE(max, {DISTINCT(3370199, 5)}, {.axes = AXES(1)}),
    LARGE(min, {BETWEEN(0, 1e7, MANY)}, {.axes = ALL}), // the least two are far apart
    LARGE(argmax, {X(3, 5617001)}, {.axes = AXES(1)}, .forward = true),
    LARGE(long_softmax, {X(MANY)}, {.factor = 1}),
    LARGE(log_softmax, {X(70001, 241)}, {.axis = 1, .factor = 1}),
    LARGE(softmax, {X(241, 70001)}, {.factor = 0.7f}),
    END_OF_ROWS,
};
