// A norm of a row or two and the layers after it, which a GPU may run together.
#include "graph/fixture.h"

#include <stdlib.h>

typedef struct sizes {
    ingot_precision precision;
    int rows, width, outputs;
    bool no_gain, centred;
} sizes;

static ingot_tensor random_constant(ingot_graph *graph, uint64_t seed, ingot_shape shape) {
    float *numbers = random_floats(seed, ingot_shape_count(shape));
    ingot_tensor x = ingot_constant(graph, INGOT_F32, shape, numbers);
    free(numbers);
    return x;
}

static ingot_tensor normed(ingot_tensor x, sizes s, uint64_t seed) {
    ingot_tensor gain =
        s.no_gain ? INGOT_NONE : random_constant(x.graph, seed, INGOT_SHAPE(s.width));
    return s.centred ? ingot_layer_norm(x, gain, INGOT_NONE, 0.25F)
                     : ingot_rms_norm(x, gain, 0.25F);
}

static ingot_tensor layer(ingot_tensor x, const char *name, int inputs, int outputs) {
    return ingot_linear(x, trained(x.graph, name, INGOT_SHAPE(outputs, inputs), 0.05F), INGOT_NONE);
}

// The first norm feeds a gate. The second has a residual, whose sum is read again, and its layer a
// bias, which the norm's factor must not reach.
static ingot_tensor record(ingot_graph *graph, sizes s) {
    ingot_tensor x = random_constant(graph, 1, INGOT_SHAPE(s.rows, s.width)), y = normed(x, s, 2);
    ingot_tensor gate = layer(y, "gate", s.width, s.outputs),
                 up = layer(y, "up", s.width, s.outputs);
    x = ingot_add(
        x, layer(ingot_mul(ingot_activate(gate, INGOT_SILU), up), "down", s.outputs, s.width));
    y = ingot_linear(normed(x, s, 3),
                     trained(graph, "last", INGOT_SHAPE(s.outputs, s.width), 0.05F),
                     trained(graph, "bias", INGOT_SHAPE(s.outputs), 1));
    return ingot_add(x, layer(y, "back", s.outputs, s.width));
}

// A debug plan puts checks between all ops, so nothing in it runs together.
static void check(sizes s) {
    fixture f = fixture_new(s.precision);
    ingot_tensor out = record(f.graph, s);
    float *results[2];
    for (int apart = 0; apart < 2; apart++) {
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&out, 1, .debug = apart}, &plan));
        assert_ok(ingot_submit(plan));
        results[apart] = read_floats(plan, out);
        ingot_plan_free(plan);
    }
    assert_near("the result", results[0], results[1], (size_t)s.rows * s.width,
                s.precision == INGOT_PRECISION_F32 ? 1e-5 : 1e-2);
    free(results[0]);
    free(results[1]);
    fixture_free(f);
}

static void few_rows_give_what_the_ops_give_apart(void **state) {
    (void)state;
    check((sizes){INGOT_PRECISION_F32, 2, 40, 22});
    check((sizes){INGOT_PRECISION_F32, 1, 40, 22, .no_gain = true});
    check((sizes){INGOT_PRECISION_F32, 1, 40, 22, .centred = true});
    check((sizes){INGOT_PRECISION_BF16, 1, 2048, 80});
    if (!ingot_device_get_info(test_device)->software) {
        check((sizes){INGOT_PRECISION_BF16, 2, 2048, 4100});
        check((sizes){INGOT_PRECISION_F16, 1, 1152, 8192});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(few_rows_give_what_the_ops_give_apart)};
    return run_on_devices(tests);
}
