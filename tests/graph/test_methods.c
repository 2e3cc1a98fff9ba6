// The 8-bit optimizer against AdamW, and which parameters an optimizer covers and keeps memory for.
// tests/parity/test_optimizers.py holds Muon to PyTorch's.
#include "graph/fixture.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 67, COLUMNS = 65, COUNT = ROWS * COLUMNS };

static ingot_optimizer *optimizer_on(fixture f, ingot_optimizer_desc desc) {
    ingot_optimizer *optimizer;
    assert_ok(ingot_optimizer_new(f.params, &desc, &optimizer));
    return optimizer;
}

static void declare(fixture f, const char *name) {
    assert_ok(
        ingot_params_declare(f.params, name, &(ingot_param_desc){INGOT_SHAPE(ROWS, COLUMNS)}));
}

// Neighbours differ in size by up to 2^12, and every 13th is always zero.
static void write_gradient(fixture f, const char *name, int step, float size) {
    float *gradient = random_floats((uint64_t)step, COUNT);
    for (int i = 0; i < COUNT; i++)
        gradient[i] = i % 13 ? ldexpf(gradient[i] + 0.3F, -(i % 13)) * size : 0;
    assert_ok(ingot_params_write(f.params, name, INGOT_SLOT_GRADIENT, INGOT_F32, gradient, COUNT));
    free(gradient);
}

// The gradients shrink, so that the second moments fall by much less than a code in each step.
static float *train(ingot_optimizer_desc desc, int steps) {
    fixture f = fixture_new(INGOT_PRECISION_F32);
    declare(f, "w");
    desc.beta2 = 0.98F;
    desc.weight_decay = 0.5F;
    ingot_optimizer *optimizer = optimizer_on(f, desc);
    for (int step = 0; step < steps; step++) {
        write_gradient(f, "w", step, step == 2 ? NAN : step < 10 ? 1 : 0.1F);
        assert_ok(ingot_optimizer_step(optimizer));
    }
    float *weights = read_slot(f.params, "w", INGOT_SLOT_VALUE);
    ingot_optimizer_free(optimizer);
    fixture_free(f);
    return weights;
}

static void eight_bits_follow_adamw_without_bias(void **state) {
    (void)state;
    const struct {
        int steps;
        double error;
    } cases[] = {{1, 1e-6}, {100, 0.06}};
    for (int at = 0; at < 2; at++) {
        float *got = train(ingot_adamw8(0.01F), cases[at].steps);
        float *want = train(ingot_adamw(0.01F), cases[at].steps);
        double errors = 0, squares = 0, products = 0;
        for (int i = 0; i < COUNT; i++) {
            assert_true(i % 13 || got[i] == 0);
            errors += pow(got[i] - want[i], 2);
            squares += pow(want[i], 2);
            products += (double)got[i] * want[i];
        }
        require(sqrt(errors / squares) < cases[at].error && fabs(products / squares - 1) < 0.01,
                "the error is %g, and the gain %g", sqrt(errors / squares), products / squares);
        free(got);
        free(want);
    }
}

static void layers_that_would_share_a_block_are_parted_or_refused(void **state) {
    (void)state;
    for (int allocated = 0; allocated < 2; allocated++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(2, 7));
        ingot_dense(x, "q", &(ingot_dense_desc){5});
        ingot_dense(x, "k", &(ingot_dense_desc){5});
        ingot_optimizer_desc desc = ingot_adamw8(1);
        ingot_optimizer *optimizer = allocated ? NULL : optimizer_on(f, desc);
        float *before = read_slot(f.params, "k.bias", INGOT_SLOT_VALUE), after[5];
        if (allocated) {
            assert_refused(ingot_optimizer_new(f.params, &desc, &optimizer),
                           INGOT_ERROR_UNSUPPORTED, "\"k.weight\" starts inside");
        } else {
            assert_ok(ingot_params_write(f.params, "q.bias", INGOT_SLOT_GRADIENT, INGOT_F32,
                                         (float[]){1, 2, 3, 4, 5}, 5));
            for (int step = 0; step < 2; step++)
                assert_ok(ingot_optimizer_step(optimizer));
            assert_ok(ingot_params_read(f.params, "k.bias", INGOT_SLOT_VALUE, INGOT_F32, after, 5));
            assert_memory_equal(before, after, sizeof after);
            assert_ok(ingot_params_read(f.params, "k.bias", 3, INGOT_F32, after, 1));
            assert_true(after[0] == 0); // its scale is its own
        }
        free(before);
        ingot_optimizer_free(optimizer);
        fixture_free(f);
    }
}

static uint64_t allocated_bytes(void) {
    return ingot_device_get_memory(test_device).allocated_bytes;
}

static void frozen_parameters_take_no_gradients_or_state_until_they_thaw(void **state) {
    (void)state;
    uint64_t before = allocated_bytes(), values = COUNT * sizeof(float);
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor body = trained(f.graph, "body", INGOT_SHAPE(COUNT), 0);
    ingot_tensor y = ingot_add(body, trained(f.graph, "head", INGOT_SCALAR, 0));
    ingot_plan_desc desc = {.minimize = ingot_sum(y, INGOT_ALL_AXES),
                            .optimizer = optimizer_on(f, ingot_adamw(1))};
    assert_ok(ingot_params_freeze(f.params, "body", true));
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    assert_ok(ingot_submit(plan));
    float *zeros = read_slot(f.params, "body", INGOT_SLOT_MOMENT2);
    assert_ok(ingot_params_write(f.params, "body", INGOT_SLOT_MOMENT1, INGOT_F32, zeros, COUNT));
    ingot_plan_memory memory = ingot_plan_get_memory(plan);
    assert_true(memory.gradients_bytes + memory.optimizer_bytes < values / 4);
    assert_int_equal(allocated_bytes() - before, memory.total_bytes);
    ingot_plan_free(plan);

    assert_ok(ingot_params_freeze(f.params, "body", false));
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    assert_true(ingot_plan_get_memory(plan).gradients_bytes > values);
    assert_int_equal(allocated_bytes() - before, ingot_plan_get_memory(plan).total_bytes);
    assert_ok(ingot_submit(plan));
    size_t count;
    float *all = read_all(f.params, INGOT_SLOT_VALUE, &count);
    assert_close("the weights", all + COUNT - 1, ((double[]){-1, -2}), 2, 1e-5);
    free(all);
    free(zeros);
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    fixture_free(f);
}

// "late" is either there from the start, and frozen for three steps, or is declared after them.
static float *train_with_late(ingot_optimizer_desc desc, bool declared) {
    fixture f = fixture_new(INGOT_PRECISION_F16);
    declare(f, "early");
    ingot_optimizer *optimizer = optimizer_on(f, desc);
    if (declared) {
        declare(f, "late");
        write_gradient(f, "late", 0, 1);
        assert_ok(ingot_params_freeze(f.params, "late", true));
    }
    for (int step = 0; step < 6; step++) {
        write_gradient(f, "early", step, step == 1 ? NAN : 1);
        if (step >= 3) {
            declare(f, "late");
            assert_ok(ingot_params_freeze(f.params, "late", false));
            write_gradient(f, "late", 10 + step, 1);
        }
        assert_ok(ingot_optimizer_step(optimizer));
    }
    ingot_optimizer_state now;
    assert_ok(ingot_optimizer_get_state(optimizer, &now));
    assert_true(now.steps == 5 && now.skipped_steps == 1 && now.loss_scale == 32768);
    int64_t steps;
    assert_ok(ingot_optimizer_get_steps(optimizer, "late", &steps));
    assert_int_equal(steps, 3);
    size_t count;
    float *all = read_all(f.params, INGOT_SLOT_VALUE, &count);
    ingot_optimizer_free(optimizer);
    fixture_free(f);
    return all;
}

static void a_late_parameter_joins_the_optimizer(void **state) {
    (void)state;
    const ingot_optimizer_desc methods[] = {ingot_adamw8(0.1F), ingot_muon(0.1F)};
    for (int i = 0; i < 2; i++) {
        float *got = train_with_late(methods[i], false), *want = train_with_late(methods[i], true);
        assert_true(got[COUNT + 1] != 0);
        assert_near("the weights", got, want, 2 * (size_t)COUNT, 1e-6);
        free(got);
        free(want);
    }
}

static void an_earlier_plan_steps_and_profiles_late_parameters(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_plan_desc desc = {.minimize = trained(f.graph, "early", INGOT_SCALAR, 0),
                            .optimizer = optimizer_on(f, ingot_sgd(1, 0))};
    ingot_plan *first, *second;
    assert_ok(ingot_compile(f.graph, &desc, &first));
    assert_ok(ingot_submit(first));
    int launches = count_launches(first, NULL);
    desc.minimize = ingot_add(desc.minimize, trained(f.graph, "late", INGOT_SCALAR, 0));
    assert_ok(ingot_compile(f.graph, &desc, &second));
    assert_ok(ingot_accumulate(second));
    assert_ok(ingot_plan_profile(first));
    assert_true(count_launches(first, NULL) > launches);
    size_t count;
    float *all = read_all(f.params, INGOT_SLOT_VALUE, &count);
    assert_true(all[0] == -3 && all[1] == -1);
    free(all);
    ingot_plan_free(first);
    ingot_plan_free(second);
    ingot_optimizer_free(desc.optimizer);
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_bits_follow_adamw_without_bias),
        cmocka_unit_test(layers_that_would_share_a_block_are_parted_or_refused),
        cmocka_unit_test(frozen_parameters_take_no_gradients_or_state_until_they_thaw),
        cmocka_unit_test(a_late_parameter_joins_the_optimizer),
        cmocka_unit_test(an_earlier_plan_steps_and_profiles_late_parameters),
    };
    return run_on_devices(tests);
}
