// Ops that only move elements: reshaping, cutting, joining, reordering and picking.
#include "ops/table.h"

#include <string.h>

value op_reshape(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_reshape(x[0].tensor, with->shape));
    ingot_shape shape = with->shape;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == -1) {
            shape.dims[i] = 1;
            shape.dims[i] = x[0].count / ingot_shape_count(shape);
        }
    }
    value y = new_value(shape);
    memcpy(y.data, x[0].data, y.count * sizeof(double));
    return y;
}

// Copies `size` places of an axis.
static void copy_range(value to, int64_t to_start, value from, int64_t from_start, int axis,
                       int64_t size) {
    axis_view t = around_axis(to.shape, axis);
    axis_view f = around_axis(from.shape, axis);
    for (int64_t outer = 0; outer < t.outer; outer++)
        memcpy(to.data + (outer * t.size + to_start) * t.inner,
               from.data + (outer * f.size + from_start) * f.inner,
               size * t.inner * sizeof(double));
}

value op_slice(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_slice(x[0].tensor, with->axis, with->start, with->size));
    ingot_shape shape = x[0].shape;
    shape.dims[around_axis(shape, with->axis).axis] = with->size;
    value y = new_value(shape);
    copy_range(y, 0, x[0], with->start, with->axis, with->size);
    return y;
}

value op_concat(const value *x, const options *with) {
    ingot_tensor parts[MAX_OPERANDS];
    ingot_shape shape = x[0].shape;
    int axis = around_axis(shape, with->axis).axis;
    shape.dims[axis] = 0;
    int count = 0;
    for (; count < MAX_OPERANDS && x[count].shape.rank; count++) {
        parts[count] = x[count].tensor;
        shape.dims[axis] += x[count].shape.dims[axis];
    }
    if (is_recorded(x[0]))
        return recorded(ingot_concat(parts, count, with->axis));
    value y = new_value(shape);
    for (int64_t i = 0, start = 0; i < count; start += x[i++].shape.dims[axis])
        copy_range(y, start, x[i], 0, axis, x[i].shape.dims[axis]);
    return y;
}

// Splits an axis in three, at `start` and `size` later, and joins the parts in reverse.
static value op_split(const value *x, const options *with) {
    int64_t whole = around_axis(x[0].shape, with->axis).size;
    int64_t sizes[] = {with->start, with->size, whole - with->start - with->size};
    ingot_tensor tensors[3] = {0};
    if (is_recorded(x[0]))
        ingot_split(x[0].tensor, with->axis, sizes, 3, tensors);
    value parts[3];
    for (int64_t i = 0, start = 0; i < 3; start += sizes[i++])
        parts[i] = is_recorded(x[0]) ? recorded(tensors[i])
                                     : op_slice(x, &(options){with->axis, start, sizes[i]});
    return APPLY(op_concat, with, parts[2], parts[1], parts[0]);
}

// One result in two places of a concat, whose own result goes into another.
static value op_repeat(const value *x, const options *with) {
    value half = APPLY(op_scale, &(options){.factor = 0.5f}, x[0]);
    return APPLY(op_concat, with, APPLY(op_concat, with, half, half), x[0], half);
}

// Two slices that share elements, whose gradients must add up.
static value op_overlap(const value *x, const options *with) {
    options first = {.axis = with->axis, .size = with->size};
    return APPLY(op_mul, NULL, op_slice(x, &first), op_slice(x, with));
}

// Puts `start` elements before an axis, and `size` after it.
static value op_pad(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_pad(x[0].tensor, with->axis, with->start, with->size, with->factor));
    axis_view v = around_axis(x[0].shape, with->axis);
    ingot_shape shape = x[0].shape;
    shape.dims[v.axis] += with->start + with->size;
    value y = new_value(shape);
    for (int64_t i = 0; i < y.count; i++)
        y.data[i] = with->factor;
    copy_range(y, with->start, x[0], 0, with->axis, v.size);
    return y;
}

static value op_permute(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_permute(x[0].tensor, with->axes));
    axis_view from[INGOT_MAX_RANK];
    ingot_shape shape = x[0].shape;
    for (int i = 0; i < shape.rank; i++) {
        from[i] = around_axis(x[0].shape, with->axes.axes[i]);
        shape.dims[i] = from[i].size;
    }
    int64_t steps[INGOT_MAX_RANK];
    for (int i = 0; i < shape.rank; i++)
        steps[i] = around_axis(shape, i).inner;
    value y = new_value(shape);
    for (int64_t i = 0; i < y.count; i++) {
        int64_t at = 0;
        for (int axis = 0; axis < shape.rank; axis++)
            at += i / steps[axis] % from[axis].size * from[axis].inner;
        y.data[i] = x[0].data[at];
    }
    add_work(y.count * 4);
    return y;
}

value op_transpose(const value *x, const options *with) {
    const int *pair = with->axes.axes;
    if (is_recorded(x[0]))
        return recorded(ingot_transpose(x[0].tensor, pair[0], pair[1]));
    options order = {.axes = AXES(0, 1, 2, 3, 4, 5)};
    order.axes.axes[around_axis(x[0].shape, pair[0]).axis] = pair[1];
    order.axes.axes[around_axis(x[0].shape, pair[1]).axis] = pair[0];
    return op_permute(x, &order);
}

static value op_gather(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_gather(x[0].tensor, with->axis, x[1].tensor));
    axis_view from = around_axis(x[0].shape, with->axis);
    axis_view to = around_axis(x[1].shape, with->axis);
    value y = new_value(x[1].shape);
    for (int64_t i = 0; i < y.count; i++) {
        int64_t outer = i / to.inner / to.size;
        y.data[i] =
            x[0].data[(outer * from.size + (int64_t)x[1].data[i]) * to.inner + i % to.inner];
    }
    return y;
}

value op_gather_rows(const value *x, const options *with) {
    (void)with;
    if (is_recorded(x[0]))
        return recorded(ingot_gather_rows(x[0].tensor, x[1].tensor));
    int64_t width = width_of(x[0]);
    ingot_shape shape = x[1].shape;
    shape.dims[shape.rank++] = width;
    value y = new_value(shape);
    for (int64_t i = 0; i < x[1].count; i++)
        memcpy(y.data + i * width, x[0].data + (int64_t)x[1].data[i] * width,
               width * sizeof(double));
    return y;
}

static value op_assign_rows(const value *x, const options *with) {
    (void)with;
    if (is_recorded(x[0]))
        return recorded(ingot_assign_rows(x[0].tensor, x[1].tensor, x[2].tensor));
    value y = op_reshape(x, &(options){.shape = x[0].shape});
    for (int64_t i = 0; i < x[1].count; i++)
        if (x[1].data[i] >= 0 && x[1].data[i] < y.shape.dims[0])
            copy_range(y, (int64_t)x[1].data[i], x[2], i, 0, 1);
    return y;
}

const row shape_rows[] = {
    ROW(reshape, {X(0, 3)}, {.shape = DIMS(5, 0)}),
    ROW(reshape, {NUMBER}, {.shape = DIMS(1, 1)}),
    ROW(reshape, {X(1, 1)}, {.shape = {0}}),
    ROW(reshape, {X(6, 35)}, {.shape = DIMS(2, -1, 7)}),
    ROW(reshape, {X(6, 10)}, {.shape = DIMS(4, 15)}, .margin = 3),
    ROW(reshape, {X(6, 16)}, {.shape = DIMS(2, 3, 16)}, .margin = 16),

    ROW(slice, {X(7)}, {.start = 3, .size = 0}),
    ROW(slice, {X(7)}, {.start = 6, .size = 1}),
    ROW(slice, {X(5, 37)}, {.start = 1, .size = 3}),
    ROW(slice, {X(5, 37)}, {.axis = -1, .size = 37}),
    ROW(slice, {X(5, 64)}, {.axis = -1, .start = 16, .size = 32}),
    ROW(slice, {X(3, 7, 5)}, {.axis = 1, .start = 2, .size = 4}),
    ROW(slice, {X(3, 7, 5)}, {.axis = 1, .start = 2, .size = 4}, .margin = 2),
    ROW(slice, {X(5, 13)}, {.axis = 1, .start = 2, .size = 7}, .margin = 3),
    ROW(overlap, {X(5, 13)}, {.axis = 1, .start = 2, .size = 9}),
    ROW(overlap, {X(9, 16)}, {.start = 1, .size = 8}),
    ROW(split, {X(3, 37)}, {.axis = -1, .start = 1, .size = 17}),
    ROW(split, {X(3, 96)}, {.axis = -1, .start = 64, .size = 16}),
    ROW(split, {X(7, 5)}, {.start = 2, .size = 0}),
    ROW(split, {X(2, 7, 3)}, {.axis = 1, .start = 2, .size = 4}),

    ROW(concat, {X(3, 5)}),
    ROW(concat, {X(0, 5), X(3, 5), X(1, 5)}),
    ROW(concat, {X(3, 1), X(3, 17), X(3, 16), X(3, 3)}, {.axis = -1}),
    ROW(concat, {X(2, 3, 5), X(2, 4, 5)}, {.axis = 1}),
    ROW(concat, {X(5, 13), X(2, 13)}, .margin = 3),
    ROW(concat, {X(5, 13), X(5, 4)}, {.axis = 1}, .margin = 3),
    ROW(repeat, {X(3, 5)}),
    ROW(repeat, {X(3, 16)}, {.axis = 1}),

    ROW(pad, {X(0, 3)}, {.start = 2, .factor = 1}),
    ROW(pad, {X(3, 5)}, {.axis = 1}),
    ROW(pad, {X(3, 16)}, {.axis = -1, .start = 1, .size = 15, .factor = -2}),
    ROW(pad, {X(2, 3, 5)}, {.axis = 1, .size = 2}, .margin = 3),

    ROW(transpose, {X(0, 3)}, {.axes = AXES(0, 1)}),
    ROW(transpose, {X(1, 7)}, {.axes = AXES(0, 1)}),
    ROW(transpose, {X(3, 5)}, {.axes = AXES(1, -1)}),
    ROW(transpose, {X(65, 31)}, {.axes = AXES(-1, -2)}),
    ROW(transpose, {X(2, 5, 3, 16)}, {.axes = AXES(1, 2)}),
    ROW(transpose, {X(3, 5, 7)}, {.axes = AXES(0, 2)}, .margin = 3),
    ROW(permute, {X(3, 5, 7)}, {.axes = AXES(1, 2, 0)}),
    ROW(permute, {X(2, 3, 2, 3, 2, 5)}, {.axes = AXES(5, 2, 0, 4, -3, 1)}),

    ROW(gather, {X(3, 5), IDS(5, 3, 0)}, {.axis = 1}),
    ROW(gather, {X(33, 7), IDS(7, 33, 1)}, {.axis = -1}),
    ROW(gather, {X(3, 17), IDS(3, 41, 17)}),
    ROW(gather, {X(2, 7, 3), IDS(7, 2, 65, 3)}, {.axis = 1}),
    ROW(gather, {X(131, 5), IDS(5, 131, 67)}, {.axis = 1}),
    ROW(gather, {X(3, 4099), IDS(4099, 3, 2053)}, {.axis = 1}, .only = ONLY_F32),
    ROW(gather, {X(2, 5, 3), IDS(5, 2, 7, 3)}, {.axis = 1}, .margin = 3),

    ROW(gather_rows, {X(5, 3), IDS(5, 0)}),
    ROW(gather_rows, {X(1, 1), IDS(1, 1)}),
    ROW(gather_rows, {X(7, 13), INTEGERS(6, 0, 6, 6, 2)}),
    ROW(gather_rows, {X(101, 64), IDS(101, 3, 11)}),
    ROW(gather_rows, {X(3, 17), IDS(3, 1031)}),
    ROW(gather_rows, {X(4099, 5), IDS(4099, 2053)}),
    ROW(gather_rows, {X(5, 1031), IDS(5, 7)}),
    ROW(gather_rows, {X(7, 13), IDS(7, 9)}, .margin = 3),
    ROW(gather_rows, {X(1009, 241), IDS(1009, 70001)}, .only = ONLY_F32, .large = true),

    ROW(assign_rows, {STATE(5, 3), FROM(0, 0), X(0, 3)}, .forward = true),
    ROW(assign_rows, {STATE(1, 1), INTEGERS(0), X(1, 1)}, .forward = true),
    ROW(assign_rows, {STATE(7, 13), INTEGERS(6, -1, 0, 7, 3), X(5, 13)}, .forward = true),
    ROW(assign_rows, {STATE(67, 64), FROM(40, 33), X(33, 64)}, .margin = 16, .forward = true),

    ROW(reshape, {X(ANY, 3)}, {.shape = DIMS(3, -1)}, .margin = 1),
    ROW(split, {X(ANY, 7)}, {.axis = 1, .start = 2, .size = 3}),
    ROW(slice, {X(ANY, 7)}, {.axis = 1, .start = 2, .size = 3}),
    ROW(concat, {X(3, ANY), X(3, 5), X(3, ANY)}, {.axis = 1}),
    ROW(pad, {X(3, ANY)}, {.axis = 1, .start = 1, .size = 2, .factor = -2}),
    ROW(transpose, {X(5, ANY)}, {.axes = AXES(0, 1)}),
    ROW(permute, {X(ANY, 2, 3)}, {.axes = AXES(2, 0, 1)}),
    ROW(gather, {X(3, ANY), IDS(ANY, 3, ANY)}, {.axis = 1}),
    ROW(gather_rows, {X(5, ANY), IDS(5, 7)}),
    ROW(gather_rows, {X(37, 3), IDS(37, ANY)}),
    ROW(assign_rows, {STATE(5, ANY), INTEGERS(4, 1), X(2, ANY)}, .forward = true),

    LARGE(slice, {X(4099, 4129)}, {.axis = 1, .start = 7, .size = 4111}),
    LARGE(concat, {X(4099, 4111), X(4099, 3)}, {.axis = 1}),
    LARGE(pad, {X(MANY)}, {.start = 1, .size = 2, .factor = -2}),
    LARGE(transpose, {X(4099, 4111)}, {.axes = AXES(0, 1)}),
    LARGE(permute, {X(257, 251, 263)}, {.axes = AXES(2, 1, 0)}),
    LARGE(gather, {X(4099, 4111), IDS(4111, 4099, 17)}, {.axis = 1}),
    LARGE(gather, {X(4099, 1031), IDS(1031, 4099, 4111)}, {.axis = 1}),
    LARGE(reshape, {X(4099, 4111)}, {.shape = DIMS(4111, 4099)}, .margin = 3),
    LARGE(split, {X(4099, 4111)}, {.axis = 1, .start = 7, .size = 4093}),
    LARGE(overlap, {X(4099, 4129)}, {.axis = 1, .start = 7, .size = 4111}),
    LARGE(repeat, {X(4099, 1031)}, {.axis = 1}),
    LARGE(gather_rows, {X(70001, 241), IDS(70001, 70001)}),
    LARGE(assign_rows, {STATE(70003, 241), FROM(1, 70001), X(70001, 241)}, .forward = true),
    END_OF_ROWS,
};
