// Where a store's `tf32` reaches, and what it may change.
#include "graph/fixture.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH = 16, STEPS = 3, WIDTH = 32 };

typedef struct trial {
    float *gradients;
    size_t count;
    int products, rounded;
} trial;

static trial differentiate(bool recurrent, bool tf32) {
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, &(ingot_params_desc){.tf32 = tf32}, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor x = trained(graph, "x", INGOT_SHAPE(BATCH, STEPS, WIDTH), 1);
    ingot_tensor y = recurrent
                         ? ingot_recurrent(x, "layer", &(ingot_recurrent_desc){.hidden = WIDTH})
                         : ingot_dense(x, "layer", &(ingot_dense_desc){.outputs = WIDTH});
    ingot_plan *plan;
    assert_ok(ingot_compile(graph, &(ingot_plan_desc){.minimize = ingot_dot(x, y)}, &plan));
    assert_ok(ingot_submit(plan));

    trial made = {0};
    made.gradients = read_all(params, INGOT_SLOT_GRADIENT, &made.count);
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(plan, i)); i++) {
        made.products += launch->flops > 0;
        made.rounded += strstr(launch->detail, "tf32") != NULL;
    }
    ingot_plan_free(plan);
    fixture_free((fixture){params, graph});
    return made;
}

static void every_product_of_a_recurrent_layer_may_round(void **state) {
    (void)state;
    trial exact = differentiate(true, false);
    trial quick = differentiate(true, true);
    assert_int_equal(exact.rounded, 0);
    assert_true(quick.products > STEPS);
    assert_int_equal(quick.rounded, quick.products);
    assert_near("the gradients", quick.gradients, exact.gradients, exact.count, 4 * 0x1p-11);
    free(exact.gradients);
    free(quick.gradients);
}

static void a_dense_layer_keeps_its_bits(void **state) {
    (void)state;
    trial exact = differentiate(false, false);
    trial allowed = differentiate(false, true);
    assert_int_equal(allowed.products, 3);
    assert_int_equal(allowed.rounded, 0);
    assert_memory_equal(allowed.gradients, exact.gradients, exact.count * sizeof(float));
    free(exact.gradients);
    free(allowed.gradients);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_product_of_a_recurrent_layer_may_round),
        cmocka_unit_test(a_dense_layer_keeps_its_bits),
    };
    return run_on_devices(tests);
}
