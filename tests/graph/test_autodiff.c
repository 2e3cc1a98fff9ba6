// Steering gradients: stopping them, replacing them, and computing again instead of keeping.
#include "graph/fixture.h"

#include <stdio.h>
#include <stdlib.h>

static float gradient_of(fixture f, ingot_tensor loss) {
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){.minimize = loss}, &plan));
    assert_ok(ingot_params_clear_gradients(f.params));
    assert_ok(ingot_submit(plan));
    ingot_plan_free(plan);
    float gradient;
    assert_ok(ingot_params_read(f.params, "w", INGOT_SLOT_GRADIENT, INGOT_F32, &gradient, 1));
    return gradient;
}

static void a_stopped_gradient_leaves_other_paths_open(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){.scale = 3});
    assert_true(gradient_of(f, ingot_mul(w, ingot_stop_gradient(ingot_mul(w, w)))) == 9);
    fixture_free(f);
}

static void multiply_by_x_and_y(void *user, const ingot_tensor *x, size_t count, ingot_tensor y,
                                ingot_tensor dy, ingot_tensor *dx) {
    assert_int_equal(count, 1);
    dx[0] = ingot_scale(ingot_mul(ingot_mul(x[0], y), dy), *(const float *)user);
}

static void a_custom_gradient_replaces_the_true_one(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){.scale = 3});
    float factor = 10;
    ingot_tensor y = ingot_custom_gradient(ingot_mul(w, w), &w, 1, multiply_by_x_and_y, &factor);
    assert_true(gradient_of(f, ingot_add(ingot_scale(y, 2), w)) == 3 * 9 * 2 * 10 + 1);
    fixture_free(f);
}

static ingot_plan *plan_deep_stack(fixture f, int64_t rows, bool recompute, bool dry_run) {
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(rows, 8), 1);
    for (int layer = 0; layer < 16; layer++) {
        char up[16];
        char down[16];
        snprintf(up, sizeof up, "up%d", layer);
        snprintf(down, sizeof down, "down%d", layer);
        if (recompute)
            ingot_recompute_begin(f.graph);
        ingot_tensor hidden = ingot_dense(x, up, &(ingot_dense_desc){128, INGOT_GELU});
        x = ingot_add(x, ingot_dense(hidden, down, &(ingot_dense_desc){8}));
        if (recompute)
            ingot_recompute_end(f.graph);
    }
    ingot_plan *plan;
    ingot_plan_desc desc = {.minimize = ingot_dot(x, x), .dry_run = dry_run};
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    return plan;
}

static void recomputing_saves_memory(void **state) {
    (void)state;
    uint64_t bytes[2];
    for (int recompute = 0; recompute <= 1; recompute++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_plan *plan = plan_deep_stack(f, 65536, recompute, true);
        bytes[recompute] = ingot_plan_get_memory(plan).activations_bytes;
        // Each layer has two matmuls with two gradients each. Its output is kept for the next, so
        // only the first matmul is repeated, except in the last layer.
        int matmuls = 0;
        for (size_t i = 0; ingot_plan_launch(plan, i); i++)
            matmuls += ingot_plan_launch(plan, i)->flops > 0;
        assert_int_equal(matmuls, 16 * 6 + recompute * 17);
        ingot_plan_free(plan);
        fixture_free(f);
    }
    assert_in_range(bytes[1], 1, bytes[0] / 3);
}

static void recomputing_changes_no_bit(void **state) {
    (void)state;
    float *gradients[2];
    size_t count;
    for (int recompute = 0; recompute <= 1; recompute++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_plan *plan = plan_deep_stack(f, 16, recompute, false);
        assert_ok(ingot_submit(plan));
        gradients[recompute] = read_all(f.params, INGOT_SLOT_GRADIENT, &count);
        ingot_plan_free(plan);
        fixture_free(f);
    }
    assert_near("gradients", gradients[1], gradients[0], count, 0);
    free(gradients[0]);
    free(gradients[1]);
}

static void recomputing_never_repeats_an_assignment(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){.scale = 3});
    ingot_tensor total =
        ingot_param(f.graph, "total", &(ingot_param_desc){.role = INGOT_PARAM_STATE});
    ingot_recompute_begin(f.graph);
    ingot_tensor loss = ingot_mul(w, ingot_scale(ingot_assign_add(total, w), 2));
    ingot_recompute_end(f.graph);
    assert_true(gradient_of(f, loss) == 6);
    assert_true(gradient_of(f, loss) == 12);
    fixture_free(f);
}

static void a_gradient_enters_a_loss_only_as_a_constant(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){.scale = 3}), slope, again;
    ingot_gradients(ingot_mul(w, w), INGOT_NONE, &w, 1, &slope);
    assert_true(gradient_of(f, ingot_mul(w, ingot_stop_gradient(slope))) == 6);
    ingot_plan *plan;
    assert_refused(
        ingot_compile(f.graph, &(ingot_plan_desc){.minimize = ingot_mul(w, slope)}, &plan),
        INGOT_ERROR_UNSUPPORTED, "second derivative");
    ingot_gradients(slope, INGOT_NONE, &w, 1, &again);
    assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_UNSUPPORTED, "ingot_stop_gradient");
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stopped_gradient_leaves_other_paths_open),
        cmocka_unit_test(a_custom_gradient_replaces_the_true_one),
        cmocka_unit_test(recomputing_saves_memory),
        cmocka_unit_test(recomputing_changes_no_bit),
        cmocka_unit_test(recomputing_never_repeats_an_assignment),
        cmocka_unit_test(a_gradient_enters_a_loss_only_as_a_constant),
    };
    return run_on_devices(tests);
}
