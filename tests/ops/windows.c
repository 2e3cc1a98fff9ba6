// Convolution, pooling and upsampling. A window's size, and upsampling's scales, are `shape`.
#include "ops/table.h"

#include <math.h>

// A sequence is an image one column wide.
static int64_t side(ingot_shape shape, int axis) {
    return 2 + axis < shape.rank ? shape.dims[2 + axis] : 1;
}

// Each place of the `coarse` image has a window of taps on the `fine` one.
typedef struct sliding {
    int64_t window[2], stride[2], padding[2], dilation[2];
    ingot_shape coarse, fine;
} sliding;

// `x` is the fine image, or if `transposed` the coarse one.
static sliding slide(ingot_shape x, const int64_t *window, const options *with, bool pooling,
                     bool transposed) {
    const ingot_window_desc *desc = &with->sliding;
    sliding s = {{1, 1}, {1, 1}, {0, 0}, {1, 1}, x, x};
    for (int i = 0; i < x.rank - 2; i++) {
        s.window[i] = window[i];
        s.stride[i] = desc->stride[i] ? desc->stride[i] : pooling ? window[i] : 1;
        s.padding[i] = desc->padding[i];
        s.dilation[i] = desc->dilation[i] ? desc->dilation[i] : 1;
        int64_t reach = (window[i] - 1) * s.dilation[i] + 1 - 2 * s.padding[i];
        if (transposed)
            s.fine.dims[2 + i] = (side(x, i) - 1) * s.stride[i] + reach + desc->output_padding[i];
        else
            s.coarse.dims[2 + i] = (side(x, i) - reach) / s.stride[i] + 1;
    }
    return s;
}

static int64_t area(ingot_shape shape) {
    return side(shape, 0) * side(shape, 1);
}

// The place in the fine image; -1 in the padding.
static int64_t tapped(const sliding *s, int64_t place, int64_t tap) {
    int64_t y = place / side(s->coarse, 1) * s->stride[0] + tap / s->window[1] * s->dilation[0];
    int64_t x = place % side(s->coarse, 1) * s->stride[1] + tap % s->window[1] * s->dilation[1];
    y -= s->padding[0];
    x -= s->padding[1];
    bool inside = y >= 0 && y < side(s->fine, 0) && x >= 0 && x < side(s->fine, 1);
    return inside ? y * side(s->fine, 1) + x : -1;
}

// Either way the weight is [coarse channels, fine channels in a group, window...].
static value convolve(const value *x, const options *with, bool transposed) {
    const int64_t *weight = x[1].shape.dims;
    int64_t groups = with->sliding.groups ? with->sliding.groups : 1;
    sliding s = slide(x[0].shape, weight + 2, with, false, transposed);
    s.coarse.dims[1] = weight[0];
    s.fine.dims[1] = weight[1] * groups;
    value y = new_value(transposed ? s.fine : s.coarse);
    for (int64_t i = 0; i < y.count && x[2].data; i++)
        y.data[i] = x[2].data[i / area(y.shape) % y.shape.dims[1]];

    int64_t taps = area(x[1].shape);
    int64_t count = ingot_shape_count(s.coarse);
    for (int64_t coarse = 0; coarse < count; coarse++) {
        int64_t plane = coarse / area(s.coarse);
        int64_t first = plane / (weight[0] / groups) * weight[1];
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t place = tapped(&s, coarse % area(s.coarse), tap);
            for (int64_t channel = 0; channel < weight[1] && place >= 0; channel++) {
                int64_t fine = (first + channel) * area(s.fine) + place;
                y.data[transposed ? fine : coarse] +=
                    x[0].data[transposed ? coarse : fine] *
                    x[1].data[(plane % weight[0] * weight[1] + channel) * taps + tap];
            }
        }
    }
    add_work(count * taps * (weight[1] + 8));
    return y;
}

static value op_convolve(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_convolve(x[0].tensor, x[1].tensor, x[2].tensor, &with->sliding));
    if (x[0].shape.rank > 2)
        return convolve(x, with, false);
    value images[3] = {x[0], x[1]};
    for (int i = 0; i < 2; i++)
        images[i].shape = INGOT_SHAPE(1, 1, x[i].shape.dims[0], x[i].shape.dims[1]);
    value y = convolve(images, with, false);
    y.shape = INGOT_SHAPE(side(y.shape, 0), side(y.shape, 1));
    return y;
}

static value op_convolve_transposed(const value *x, const options *with) {
    if (!is_recorded(x[0]))
        return convolve(x, with, true);
    return recorded(
        ingot_convolve_transposed(x[0].tensor, x[1].tensor, x[2].tensor, &with->sliding));
}

static value pool(value x, const options *with, bool largest) {
    sliding s = slide(x.shape, with->shape.dims, with, true, false);
    value y = new_value(s.coarse);
    int64_t taps = s.window[0] * s.window[1];
    for (int64_t i = 0; i < y.count; i++) {
        const double *plane = x.data + i / area(s.coarse) * area(s.fine);
        y.data[i] = largest ? -INFINITY : 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t place = tapped(&s, i % area(s.coarse), tap);
            if (place >= 0)
                y.data[i] =
                    largest ? fmax(y.data[i], plane[place]) : y.data[i] + plane[place] / taps;
        }
    }
    add_work(y.count * taps * 8);
    return y;
}

static value op_max_pool(const value *x, const options *with) {
    return is_recorded(x[0]) ? recorded(ingot_max_pool(x[0].tensor, with->shape, &with->sliding))
                             : pool(x[0], with, true);
}

static value op_average_pool(const value *x, const options *with) {
    return is_recorded(x[0])
               ? recorded(ingot_average_pool(x[0].tensor, with->shape, &with->sliding))
               : pool(x[0], with, false);
}

static value op_upsample(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_upsample(x[0].tensor, with->shape));
    sliding s = slide(x[0].shape, with->shape.dims, with, true, true);
    value y = new_value(s.fine);
    for (int64_t i = 0; i < x[0].count; i++)
        for (int64_t tap = 0; tap < s.window[0] * s.window[1]; tap++)
            y.data[i / area(s.coarse) * area(s.fine) + tapped(&s, i % area(s.coarse), tap)] =
                x[0].data[i];
    add_work(y.count * 8);
    return y;
}

// Patterns. Their first operands are an image, a weight and a bias.

static value op_convolve_activate(const value *x, const options *with) {
    return APPLY(op_activate, with, op_named("convolve")(x, with));
}

static value op_convolve_transposed_activate(const value *x, const options *with) {
    return APPLY(op_activate, with, op_named("convolve_transposed")(x, with));
}

static value op_activate_max_pool(const value *x, const options *with) {
    return APPLY(op_max_pool, with, op_activate(x, with));
}

// Then come a gain, a bias, and something for each item's channels.
static value op_residual_block(const value *x, const options *with) {
    value y = APPLY(op_named(with->groups ? "group_norm" : "batch_norm"), with,
                    op_named("convolve")(x, with), x[3], x[4]);
    y = APPLY(op_activate, with, y);
    value sum = APPLY(op_add, NULL, APPLY(op_named("convolve"), with, y, x[1]),
                      APPLY(op_mul, NULL, x[5], y));
    return APPLY(op_average_pool, with, APPLY(op_concat, &(options){.axis = 1}, sum, y));
}

const row window_rows[] = {
    ROW(convolve, {X(0, 2, 5, 5), X(3, 2, 3, 3), X(3)}),
    ROW(convolve, {GAIN(1, 1, 1, 1), GAIN(1, 1, 1, 1)}),
    ROW(convolve, {X(2, 3, 7, 5), X(5, 3, 3, 2), X(5)}),
    ROW(convolve, {X(2, 8, 4, 4), X(16, 8, 1, 1), X(16)}),
    ROW(convolve, {X(2, 3, 17, 17), X(5, 3, 3, 3)}, {.sliding = {.padding = {1, 1}}}, .depth = 1),
    ROW(convolve, {X(1, 2, 9, 11), X(3, 2, 2, 3)}, {.sliding = {{3, 2}, {3, 0}, {1, 2}}}),
    ROW(convolve, {X(2, 4, 5, 6), X(6, 2, 3, 3), X(6)}, {.sliding = {.groups = 2}}),
    ROW(convolve, {X(2, 3, 5, 6), X(3, 1, 3, 3)}, {.sliding = {.groups = 3}}, .margin = 3),
    ROW(convolve, {X(2, 3, 37), X(5, 3, 4), X(5)}, {.sliding = {{2}, {2}, {3}}}),
    ROW(convolve, {X(7, 13), X(3, 2)}),
    ROW(convolve, {X(2, 0, 4, 4), X(3, 0, 3, 3), X(3)}),
    ROW(convolve, {X(2, 3, 4, 4), X(0, 3, 3, 3), X(0)}),
    ROW(convolve, {X(2, 8, 19), X(8, 8, 3)}, {.sliding = {{2}, {1}}}, .margin = 3),
    ROW(convolve, {X(4, 2, 29, 23), X(3, 2, 2, 2), X(3)}),
    ROW(convolve, {X(2, 4, 5, 6), X(6, 2, 3, 2), X(6)}, {.sliding = {{2, 1}, {1, 1}, .groups = 2}},
        .pattern = true, .depth = 1),
    ROW(convolve_transposed, {X(0, 3, 4, 5), X(3, 2, 3, 2), X(2)}),
    ROW(convolve_transposed, {X(2, 0, 4), X(0, 8, 3), X(8)}),
    ROW(convolve_transposed, {X(2, 3, 5), X(3, 8, 3), X(8)},
        {.sliding = {{1}, {1}, {3}, .output_padding = {2}}}, .pattern = true, .depth = 1),
    ROW(convolve_transposed, {X(2, 3, 4, 5), X(3, 2, 3, 2), X(2)}, .depth = 1),
    ROW(convolve_transposed, {X(2, 4, 3, 4), X(4, 3, 3, 2), X(6)},
        {.sliding = {{2, 3}, {1, 0}, {2, 1}, .groups = 2, .output_padding = {1, 2}}}, .depth = 1),
    ROW(convolve_transposed, {X(1, 2, 7), X(2, 3, 4)}, {.sliding = {{2}, {1}}}, .depth = 1),

    ROW(max_pool, {DISTINCT(0, 2, 4, 4)}, {.shape = DIMS(2, 2)}),
    ROW(max_pool, {DISTINCT(2, 3, 7, 9)}, {.shape = DIMS(2, 2)}),
    ROW(max_pool, {DISTINCT(1, 2, 7, 9)},
        {.shape = DIMS(3, 2), .sliding = {{2, 1}, {1, 1}, {1, 2}}}),
    ROW(max_pool, {DISTINCT(2, 3, 37)}, {.shape = DIMS(3)}, .margin = 3),
    ROW(average_pool, {X(0, 2, 4, 4)}, {.shape = DIMS(2, 2)}),
    ROW(average_pool, {X(2, 3, 7, 9)}, {.shape = DIMS(2, 3)}),
    ROW(average_pool, {X(1, 2, 7, 9)}, {.shape = DIMS(3, 3), .sliding = {{2, 1}, {1, 0}}}),
    ROW(average_pool, {X(2, 3, 37)}, {.shape = DIMS(37)}),
    ROW(upsample, {X(0, 2, 4, 4)}, {.shape = DIMS(2, 2)}),
    ROW(upsample, {X(2, 3, 4, 5)}, {.shape = DIMS(2, 3)}),
    ROW(upsample, {X(2, 3, 5)}, {.shape = DIMS(4)}, .margin = 3),
    ROW(upsample, {X(1, 1, 3, 2)}, {.shape = DIMS(1, 1)}),
    ROW(max_pool, {DISTINCT(1, ANY, 2, 3)}, {.shape = DIMS(2, 2)}, .filled = true),
    ROW(average_pool, {X(1, ANY, 2, 3)}, {.shape = DIMS(2, 2)}, .filled = true),
    ROW(upsample, {X(1, ANY, 1, 2)}, {.shape = DIMS(2, 1)}, .filled = true),
    ROW(max_pool, {DISTINCT(1, 2, ANY)}, {.shape = DIMS(3), .sliding = {{2}, {1}}}, .filled = true),
    ROW(average_pool, {X(1, 2, ANY)}, {.shape = DIMS(3), .sliding = {{2}, {1}}}, .filled = true),
    ROW(upsample, {X(1, 2, ANY)}, {.shape = DIMS(2)}, .filled = true),
    LARGE(max_pool, {DISTINCT(31, 34, 127, 127)}, {.shape = DIMS(2, 2)}),
    LARGE(average_pool, {X(31, 34, 127, 127)}, {.shape = DIMS(2, 3)}),
    LARGE(upsample, {X(31, 34, 67, 41)}, {.shape = DIMS(2, 3)}),
    LARGE(convolve, {X(31, 34, 127, 127), W(2, 34, 2, 2), X(2)}),
    LARGE(convolve_transposed, {X(31, 2, 67, 61), W(2, 34, 2, 2)}, {.sliding = {{2, 2}}}),

    // Rounding to 16 bits would move results across a ReLU's kink.
    ROW(convolve_activate, {X(4, 2, 29, 23), W(3, 2, 2, 2), X(3)}, {.activation = INGOT_SILU},
        .pattern = true, .depth = 1),
    ROW(convolve_activate, {X(2, 3, 5, 4), W(5, 3, 3, 2), X(5)}, {.activation = INGOT_RELU},
        .pattern = true, .only = ONLY_F32),
    ROW(convolve_activate, {X(2, 3, 5, 4), W(3, 1, 3, 2), X(3)},
        {.activation = INGOT_RELU, .sliding = {.groups = 3}}, .pattern = true, .only = ONLY_F32),
    ROW(convolve_transposed_activate, {X(2, 3, 3, 4), W(3, 2, 3, 2), X(2)},
        {.activation = INGOT_RELU}, .pattern = true, .only = ONLY_F32),
    ROW(activate_max_pool, {X(2, 3, 5, 4)}, {.activation = INGOT_RELU, .shape = DIMS(2, 1)},
        .pattern = true, .only = ONLY_F32),
    ROW(residual_block, {X(2, 4, 3, 5), W(4, 4, 3, 3), X(4), GAIN(4), X(4), X(2, 4, 1, 1)},
        {.activation = INGOT_SILU,
         .groups = 2,
         .eps = 1e-5f,
         .shape = DIMS(2, 2),
         .sliding = {.padding = {1, 1}}},
        .pattern = true, .depth = 4),
    ROW(residual_block, {X(3, 4, 5), W(4, 4, 3), NONE, GAIN(4), X(4), X(4, 1)},
        {.activation = INGOT_RELU, .eps = 1e-5f, .shape = DIMS(2), .sliding = {.padding = {1}}},
        .pattern = true, .depth = 4, .only = ONLY_F32),
    // The products are multiples of 2^-12, so these biases keep every sum off the kink.
    LARGE(convolve_activate,
          {DISTINCT(31, 2, 427, 427), DISTINCT(3, 2, 2, 2), REALS(0x1p-13, -0x3p-13, 0x5p-13)},
          {.activation = INGOT_RELU}),
    LARGE(convolve_transposed_activate, {X(31, 2, 67, 61), W(2, 34, 2, 2), X(34)},
          {.activation = INGOT_SILU, .sliding = {{2, 2}}}, .depth = 1),
    LARGE(activate_max_pool, {APART(31, 34, 127, 127)},
          {.activation = INGOT_RELU, .shape = DIMS(2, 2)}),
    LARGE(residual_block, {X(257, 4, 8209), W(4, 4, 1), NONE, GAIN(4), X(4), X(4, 1)},
          {.activation = INGOT_SILU, .groups = 2, .eps = 1e-5f, .shape = DIMS(2)}, .depth = 4),
    END_OF_ROWS,
};
