// Random ops, by their statistics, and recomputation, which must repeat their draws.
#include "graph/fixture.h"
#include "graph/statistics.h"

#include <math.h>
#include <stdlib.h>

// The end of this many lies past 2^24, where a float cannot count, if the device is quick enough.
static int many_draws(void) {
    return DRAWS + (test_device_takes_large() ? 1 << 24 : DRAWS);
}

// From the plan's next run.
static float *draw(ingot_plan *plan, ingot_tensor x) {
    assert_ok(ingot_submit(plan));
    return read_floats(plan, x);
}

static void draws_have_their_distribution_and_never_repeat(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x[] = {ingot_uniform(f.graph, INGOT_SHAPE(DRAWS)),
                        ingot_normal(f.graph, INGOT_SHAPE(DRAWS)),
                        ingot_normal(f.graph, INGOT_SHAPE(DRAWS))};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){x, 3}, &plan));
    float *uniform = draw(plan, x[0]);
    for (int i = 0; i < DRAWS; i++) {
        assert_true(uniform[i] > 0 && uniform[i] < 1);
        uniform[i] = 2 * uniform[i] - 1;
    }
    assert_uniform(uniform, 1);
    float *normal = read_floats(plan, x[1]);
    float *beside = read_floats(plan, x[2]);
    float *next = draw(plan, x[1]);
    assert_normal(normal, 1);
    assert_unrelated(normal, beside, DRAWS);
    assert_unrelated(normal, next, DRAWS);
    assert_unrelated(beside, next, DRAWS);
    free(uniform);
    free(normal);
    free(beside);
    free(next);
    ingot_plan_free(plan);
    fixture_free(f);
}

static float *second_draw(ingot_device *device, uint64_t seed) {
    fixture f;
    assert_ok(ingot_params_new(device, &(ingot_params_desc){.seed = seed}, &f.params));
    f.graph = ingot_graph_new(f.params);
    ingot_tensor x = ingot_uniform(f.graph, INGOT_SHAPE(1031));
    ingot_plan *plan = plan_for(x);
    assert_ok(ingot_submit(plan));
    float *drawn = draw(plan, x);
    ingot_plan_free(plan);
    fixture_free(f);
    return drawn;
}

static void a_seed_gives_the_same_draws_on_every_device(void **state) {
    (void)state;
    ingot_device *cpu;
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &cpu));
    float *here = second_draw(test_device, 3);
    float *there = second_draw(cpu, 3);
    float *reseeded = second_draw(test_device, 4);
    assert_near("draws", here, there, 1031, 0);
    assert_memory_not_equal(here, reseeded, 1031 * sizeof *here);
    free(here);
    free(there);
    free(reseeded);
    ingot_device_close(cpu);
}

// An element's draw depends on its index alone, so every size gives the start of one series.
static void check_series(bool normal) {
    const int64_t longest = many_draws();
    const int64_t sizes[] = {longest, 0, 1, 3, 1023, 1024, 1025, 4099};
    float *series = NULL;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x = (normal ? ingot_normal : ingot_uniform)(f.graph, INGOT_SHAPE(sizes[i]));
        ingot_plan *plan = plan_for(x);
        float *drawn = draw(plan, x);
        if (series) {
            assert_near("draws", drawn, series, sizes[i], 1e-6);
            free(drawn);
        } else {
            series = drawn;
        }
        ingot_plan_free(plan);
        fixture_free(f);
    }
    for (int64_t i = 0; i < longest && !normal; i++)
        series[i] = 2 * series[i] - 1;
    (normal ? assert_normal : assert_uniform)(series + longest - DRAWS, 1);
    assert_unrelated(series, series + longest - DRAWS, DRAWS);
    free(series);
}

static void draws_of_any_number_are_one_series(void **state) {
    (void)state;
    check_series(true);
    check_series(false);
}

// Within five standard errors.
static void check_share(int count, int draws, double share) {
    require(fabs(count - draws * share) <= 5 * sqrt(draws * share * (1 - share)),
            "%d of %d are not a share of %g", count, draws, share);
}

static void classes_come_as_often_as_their_softmax_says(void **state) {
    (void)state;
    const float shares[] = {0.5f, 0, 0.01f, 0.29f, 0.2f};
    const int draws = many_draws();
    float logits[5];
    for (int i = 0; i < 5; i++)
        logits[i] = logf(shares[i]) + 100;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor zeros = ingot_input(f.graph, "zeros", INGOT_F32, INGOT_SHAPE(draws, 1));
    ingot_tensor classes = ingot_categorical(
        ingot_add(zeros, ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(5), logits)));
    ingot_plan *plan = plan_for(classes);
    float *drawn = draw(plan, classes);
    for (int number = 0; number < 5; number++) {
        int count = 0;
        for (int i = 0; i < draws; i++)
            count += drawn[i] == (float)number;
        check_share(count, draws, shares[number]);
    }
    free(drawn);
    ingot_plan_free(plan);
    fixture_free(f);
}

// With weights of 1, the gradient of sum(dropout(w)^2 / 2) is the square of the result.
static void check_dropout(int draws, float rate, bool recompute) {
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){INGOT_SHAPE(draws), .scale = 1});
    if (recompute)
        ingot_recompute_begin(f.graph);
    ingot_tensor y = ingot_dropout(w, rate);
    ingot_tensor loss = ingot_scale(ingot_dot(y, y), 0.5f);
    if (recompute)
        ingot_recompute_end(f.graph);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, .minimize = loss}, &plan));
    for (int run = 0; run < 2; run++) {
        assert_ok(ingot_params_clear_gradients(f.params));
        float *result = draw(plan, y);
        float *gradient = read_slot(f.params, "w", INGOT_SLOT_GRADIENT);
        int dropped = 0;
        for (int i = 0; i < draws; i++) {
            dropped += result[i] == 0;
            assert_true(result[i] == 0 || fabsf(result[i] * (1 - rate) - 1) < 1e-6f);
            result[i] *= result[i];
        }
        check_share(dropped, draws, rate);
        assert_near("the gradient", gradient, result, draws, 1e-6);
        free(result);
        free(gradient);
    }
    ingot_plan_free(plan);
    fixture_free(f);
}

static void dropout_keeps_the_mean_and_its_gradient_has_the_same_mask(void **state) {
    (void)state;
    check_dropout(DRAWS, 0, false);
    check_dropout(many_draws(), 0.1f, false);
    check_dropout(DRAWS, 1, false);
    check_dropout(DRAWS, 0.6f, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_have_their_distribution_and_never_repeat),
        cmocka_unit_test(a_seed_gives_the_same_draws_on_every_device),
        cmocka_unit_test(draws_of_any_number_are_one_series),
        cmocka_unit_test(classes_come_as_often_as_their_softmax_says),
        cmocka_unit_test(dropout_keeps_the_mean_and_its_gradient_has_the_same_mask),
    };
    return run_on_devices(tests);
}
