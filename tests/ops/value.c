#include "ops/value.h"

#include "base/memory.h"
#include "base/random.h"
#include "support/tensors.h"

#include <stdlib.h>

const value no_value;

static IG_ARRAY(double *) arrays;
static int64_t work;

static struct {
    double share;
    ig_random first, next;
} blur;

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
    blur.next = blur.first;
    return done;
}

void add_work(int64_t steps) {
    work += steps;
}

void set_blur(double share, uint64_t seed) {
    blur.share = share;
    blur.first = blur.next = (ig_random){seed};
}

double draw_blur(void) {
    return blur.share == 0 ? 0 : blur.share * (2 * ig_random_uniform(&blur.next) - 1);
}

value blurred(value x) {
    if (is_recorded(x) || blur.share == 0)
        return x;
    value y = new_value(x.shape);
    for (int64_t i = 0; i < y.count; i++)
        y.data[i] = x.data[i] * (1 + draw_blur());
    return y;
}

axis_view around_axis(ingot_shape shape, int axis) {
    axis_view view = {.axis = axis < 0 ? axis + shape.rank : axis, .outer = 1, .inner = 1};
    if (view.axis < 0) // the placeholder of a refused op has no axes
        view.axis = 0;
    view.size = shape.dims[view.axis];
    for (int i = 0; i < view.axis; i++)
        view.outer *= shape.dims[i];
    for (int i = view.axis + 1; i < shape.rank; i++)
        view.inner *= shape.dims[i];
    return view;
}
