#include "ops/value.h"

#include "base/memory.h"
#include "support/tensors.h"

#include <stdlib.h>

const value no_value;

static IG_ARRAY(double *) arrays;
static int64_t work;

value recorded(ingot_tensor tensor) {
    ingot_shape shape = ingot_tensor_shape(tensor);
    return (value){.tensor = tensor, .shape = shape, .count = ingot_shape_count(shape)};
}

value new_value(ingot_shape shape) {
    value x = {.shape = shape, .count = ingot_shape_count(shape)};
    x.data = allocate(x.count, sizeof(double));
    assert_ok(IG_PUSH(&arrays, x.data));
    work += x.count + 1;
    return x;
}

int64_t release_values(void) {
    while (arrays.count)
        free(arrays.items[--arrays.count]);
    int64_t done = work;
    work = 0;
    return done;
}

void add_work(int64_t steps) {
    work += steps;
}

axis_view around_axis(ingot_shape shape, int axis) {
    axis_view view = {.axis = axis < 0 ? axis + shape.rank : axis, .outer = 1, .inner = 1};
    view.size = shape.dims[view.axis];
    for (int i = 0; i < view.axis; i++)
        view.outer *= shape.dims[i];
    for (int i = view.axis + 1; i < shape.rank; i++)
        view.inner *= shape.dims[i];
    return view;
}
