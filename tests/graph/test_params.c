// The parameter store, and the layers that fill it.
#include "graph/fixture.h"
#include "graph/statistics.h"
#include "store/params.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void declarations_keep_their_order_and_the_first_wins(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_param_desc frozen = {INGOT_SHAPE(2, 3), INGOT_BF16, INGOT_PARAM_FROZEN, .scale = 4};
    assert_ok(ingot_params_declare(f.params, "z", &frozen));
    assert_ok(ingot_params_declare(f.params, "a", &(ingot_param_desc){INGOT_SHAPE(5)}));
    assert_ok(ingot_params_declare(f.params, "z", &(ingot_param_desc){INGOT_SHAPE(2, 3)}));

    assert_string_equal(ingot_params_name(f.params, 0), "z");
    assert_string_equal(ingot_params_name(f.params, 1), "a");
    assert_null(ingot_params_name(f.params, 2));
    assert_null(ingot_params_find(f.params, "b"));
    assert_int_equal(ingot_params_find(f.params, "z")->role, INGOT_PARAM_FROZEN);
    assert_int_equal(ingot_tensor_dtype(ingot_param(f.graph, "z", NULL)), INGOT_BF16);
    float *z = read_slot(f.params, "z", INGOT_SLOT_VALUE);
    assert_memory_equal(z, ((float[]){4, 4, 4, 4, 4, 4}), 6 * sizeof *z);
    free(z);
    fixture_free(f);
}

static void declaring_costs_no_device_memory(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    uint64_t before = ingot_device_get_memory(test_device).allocations;
    model_new(f.graph, 16);
    assert_ok(ingot_graph_get_status(f.graph));
    assert_int_equal(ingot_device_get_memory(test_device).allocations, before);
    fixture_free(f);
}

static void slots_convert_and_round_to_nearest_even(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_param_desc desc = {INGOT_SHAPE(3), INGOT_BF16, INGOT_PARAM_FROZEN};
    assert_ok(ingot_params_declare(f.params, "narrow", &desc));
    assert_ok(ingot_params_declare(f.params, "wide", &(ingot_param_desc){INGOT_SHAPE(3)}));
    desc = (ingot_param_desc){INGOT_SHAPE(3), INGOT_I32, INGOT_PARAM_STATE};
    assert_ok(ingot_params_declare(f.params, "counts", &desc));

    const float ties[] = {1 + 0x1p-8f, 1 + 3 * 0x1p-8f, -2};
    uint16_t bits[3];
    assert_ok(ingot_params_write(f.params, "narrow", INGOT_SLOT_VALUE, INGOT_F32, ties, 3));
    assert_ok(ingot_params_read(f.params, "narrow", INGOT_SLOT_VALUE, INGOT_BF16, bits, 3));
    assert_memory_equal(bits, ((uint16_t[]){0x3f80, 0x3f82, 0xc000}), sizeof bits);
    assert_ok(ingot_params_read(f.params, "narrow", INGOT_SLOT_VALUE, INGOT_F16, bits, 3));
    assert_memory_equal(bits, ((uint16_t[]){0x3c00, 0x3c10, 0xc000}), sizeof bits);

    assert_ok(ingot_params_write(f.params, "wide", INGOT_SLOT_VALUE, INGOT_F16, bits, 3));
    float *wide = read_slot(f.params, "wide", INGOT_SLOT_VALUE);
    assert_memory_equal(wide, ((float[]){1, 1 + 0x1p-6f, -2}), sizeof ties);
    free(wide);

    const int32_t counts[] = {INT32_MIN, -1, 16777217};
    int32_t back[3];
    assert_ok(ingot_params_write(f.params, "counts", INGOT_SLOT_VALUE, INGOT_I32, counts, 3));
    assert_ok(ingot_params_read(f.params, "counts", INGOT_SLOT_VALUE, INGOT_I32, back, 3));
    assert_memory_equal(back, counts, sizeof counts);
    fixture_free(f);
}

// With `crowded`, after another parameter.
static float *initial_values(ingot_device *device, uint64_t seed, const char *name, ingot_init init,
                             bool crowded) {
    ingot_params *params;
    assert_ok(ingot_params_new(device, &(ingot_params_desc){.seed = seed}, &params));
    ingot_param_desc desc = {INGOT_SHAPE(DRAWS), .init = init, .scale = 2};
    if (crowded)
        assert_ok(ingot_params_declare(params, "other", &desc));
    assert_ok(ingot_params_declare(params, name, &desc));
    float *values = read_slot(params, name, INGOT_SLOT_VALUE);
    ingot_params_free(params);
    return values;
}

static void initial_values_have_their_distribution(void **state) {
    (void)state;
    float *normal = initial_values(test_device, 0, "w", INGOT_INIT_NORMAL, false);
    assert_normal(normal, 2);
    float *uniform = initial_values(test_device, 0, "w", INGOT_INIT_UNIFORM, false);
    assert_uniform(uniform, 2);
    free(normal);
    free(uniform);
}

static void initial_values_follow_from_the_seed_and_the_name_alone(void **state) {
    (void)state;
    ingot_device *cpu;
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &cpu));
    for (ingot_init init = INGOT_INIT_NORMAL; init <= INGOT_INIT_UNIFORM; init++) {
        float *first = initial_values(test_device, 5, "w", init, false);
        float *elsewhere = initial_values(cpu, 5, "w", init, true);
        float *renamed = initial_values(test_device, 5, "x", init, false);
        float *reseeded = initial_values(test_device, 5 + (1ULL << 32), "w", init, false);
        assert_near("on another device", first, elsewhere, DRAWS, 1e-5);
        assert_unrelated(first, renamed, DRAWS);
        assert_unrelated(first, reseeded, DRAWS);
        free(first);
        free(elsewhere);
        free(renamed);
        free(reseeded);
    }
    ingot_device_close(cpu);
}

static void check_product(ingot_plan *plan, ingot_tensor y, float want) {
    assert_ok(ingot_accumulate(plan));
    float *got = read_floats(plan, y);
    require(*got == want, "the product is %g, not %g", *got, want);
    free(got);
}

static void products_see_a_weight_as_soon_as_it_changes(void **state) {
    (void)state;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_F16; p++) {
        fixture f = fixture_new(p);
        ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(1, 2), (float[]){1, 10});
        ingot_tensor w =
            ingot_param(f.graph, "w", &(ingot_param_desc){INGOT_SHAPE(1, 2), .scale = 1});
        ingot_tensor y = ingot_linear(x, w, INGOT_NONE);
        ingot_plan *plan = plan_for(y);
        check_product(plan, y, 11);

        assert_ok(
            ingot_params_write(f.params, "w", INGOT_SLOT_VALUE, INGOT_F32, (float[]){2, 3}, 2));
        check_product(plan, y, 32);

        // With betas of 0, a step moves each weight by the rate, against its gradient.
        ingot_optimizer *optimizer;
        assert_ok(ingot_optimizer_new(f.params, &(ingot_optimizer_desc){.rate = 1, .eps = 1e-30f},
                                      &optimizer));
        assert_ok(
            ingot_params_write(f.params, "w", INGOT_SLOT_GRADIENT, INGOT_F32, (float[]){1, -1}, 2));
        assert_ok(ingot_optimizer_step(optimizer));
        check_product(plan, y, 41);
        ingot_optimizer_free(optimizer);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

// The matmul of a row of weights with [1], which shows the 16-bit copy of each.
static float *copy_of(ingot_plan *plan, ingot_tensor y) {
    assert_ok(ingot_accumulate(plan));
    return read_floats(plan, y);
}

static void a_stochastic_copy_shows_updates_below_its_last_place(void **state) {
    (void)state;
    enum { COUNT = 4096 };
    static float start[COUNT], values[COUNT], ones[COUNT];
    for (int i = 0; i < COUNT; i++) {
        start[i] = ldexpf(1 + (float)(i % 127 + 1) / 128, -2);
        ones[i] = 1 + (float)i / COUNT;
    }
    for (ingot_precision p = INGOT_PRECISION_BF16; p <= INGOT_PRECISION_F16; p++) {
        fixture f;
        ingot_params_desc desc = {p, .stochastic_rounding = 1};
        assert_ok(ingot_params_new(test_device, &desc, &f.params));
        f.graph = ingot_graph_new(f.params);
        ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(1, 1), ones);
        ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){INGOT_SHAPE(COUNT, 1)});
        ingot_tensor y = ingot_linear(x, w, INGOT_NONE);
        ingot_plan *plan = plan_for(y);
        assert_ok(ingot_params_write(f.params, "w", INGOT_SLOT_VALUE, INGOT_F32, start, COUNT));
        float *exact = copy_of(plan, y);
        assert_memory_equal(exact, start, sizeof start);

        // Each weight falls by an eighth to a quarter of the distance to its neighbour.
        float rate = p == INGOT_PRECISION_BF16 ? 0x1p-12F : 0x1p-15F;
        ingot_optimizer_desc sgd = ingot_sgd(rate, 0);
        ingot_optimizer *optimizer;
        assert_ok(ingot_optimizer_new(f.params, &sgd, &optimizer));
        assert_ok(ingot_params_write(f.params, "w", INGOT_SLOT_GRADIENT, INGOT_F32, ones, COUNT));
        assert_ok(ingot_optimizer_step(optimizer));
        float *stepped = copy_of(plan, y);
        double fall = 0;
        for (int i = 0; i < COUNT; i++)
            fall += (start[i] - stepped[i]) / (1.5 * rate * COUNT);
        require(fabs(fall - 1) < 0.13, "the copy shows %g of the update", fall);

        // The host rounds as the optimizer does, so a resumed run is the same.
        assert_ok(ingot_params_read(f.params, "w", INGOT_SLOT_VALUE, INGOT_F32, values, COUNT));
        assert_ok(ingot_params_write(f.params, "w", INGOT_SLOT_VALUE, INGOT_F32, values, COUNT));
        float *written = copy_of(plan, y);
        assert_memory_equal(written, stepped, sizeof start);
        free(exact);
        free(stepped);
        free(written);
        ingot_optimizer_free(optimizer);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

static void frozen_weights_stay_in_their_own_type(void **state) {
    (void)state;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_F16; p++) {
        fixture f = fixture_new(p);
        ingot_param_desc desc = {INGOT_SHAPE(64, 128), INGOT_BF16, INGOT_PARAM_FROZEN,
                                 .scale = 0.5f};
        ingot_tensor x =
            ingot_param(f.graph, "x", &(ingot_param_desc){INGOT_SHAPE(1, 128), .scale = 3});
        ingot_tensor y = ingot_linear(x, ingot_param(f.graph, "w", &desc), INGOT_NONE);
        ingot_plan *plan = plan_for(y);
        assert_in_range(ingot_plan_get_memory(plan).weights_bytes, 64 * 128 * 2, 64 * 128 * 3);
        check_product(plan, y, 192);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

static void later_parameters_leave_earlier_plans_working(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor a = ingot_param(f.graph, "a", &(ingot_param_desc){INGOT_SHAPE(1, 5), .scale = 2});
    ingot_tensor square = ingot_linear(a, a, INGOT_NONE);
    ingot_plan *first = plan_for(square);
    ingot_tensor b = ingot_param(f.graph, "b", &(ingot_param_desc){INGOT_SHAPE(1, 5), .scale = 3});
    ingot_tensor product = ingot_linear(a, b, INGOT_NONE);
    ingot_plan *second = plan_for(product);
    check_product(first, square, 20);
    check_product(second, product, 30);
    ingot_plan_free(first);
    ingot_plan_free(second);
    fixture_free(f);
}

static void a_plan_outlives_all_that_it_was_made_from(void **state) {
    (void)state;
    ingot_device *device;
    ingot_device_desc desc = {ingot_device_get_info(test_device)->backend};
    assert_ok(ingot_device_open(&desc, &device));
    ingot_params *params;
    assert_ok(ingot_params_new(device, NULL, &params));
    ingot_device_close(device);
    ingot_graph *graph = ingot_graph_new(params);
    ingot_optimizer *optimizer;
    assert_ok(
        ingot_optimizer_new(params, &(ingot_optimizer_desc){.rate = 1, .eps = 1e-30f}, &optimizer));
    ingot_params_free(params);
    ingot_tensor w = ingot_param(graph, "w", &(ingot_param_desc){.scale = 5});
    ingot_plan_desc training = {.minimize = ingot_mul(w, w), .optimizer = optimizer};
    ingot_plan *plan;
    assert_ok(ingot_compile(graph, &training, &plan));
    ingot_graph_free(graph);
    ingot_optimizer_free(optimizer);

    assert_ok(ingot_submit(plan));
    assert_ok(ingot_submit(plan));
    assert_true(fabsf(read_number(plan, training.minimize) - 16) < 1e-5f);
    ingot_plan_free(plan);
}

// The parameter has that shape, and values that reach from about `low` to about `high`.
static void check_layer_parameter(fixture f, const char *name, ingot_shape shape, float low,
                                  float high) {
    float *values = read_slot(f.params, name, INGOT_SLOT_VALUE);
    ingot_shape got = ingot_params_find(f.params, name)->shape;
    assert_int_equal(got.rank, shape.rank);
    assert_memory_equal(got.dims, shape.dims, shape.rank * sizeof(int64_t));
    float least = INFINITY;
    float most = -INFINITY;
    for (int64_t i = 0; i < ingot_shape_count(shape); i++) {
        least = fminf(least, values[i]);
        most = fmaxf(most, values[i]);
    }
    float slack = (high - low) / 4;
    require(least >= low && least <= low + slack && most <= high && most >= high - slack,
            "%s reaches from %g to %g", name, least, most);
    free(values);
}

static void layers_start_as_pytorchs_do_and_share_by_name(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor ids = ingot_input(f.graph, "ids", INGOT_I32, INGOT_SHAPE(3));
    ingot_tensor x = ingot_embedding(ids, "table", &(ingot_embedding_desc){300, 64});
    ingot_norm(ingot_dense(x, "dense", &(ingot_dense_desc){.outputs = 100}), "layer", NULL);
    ingot_dense(x, "dense", &(ingot_dense_desc){.outputs = 100});
    ingot_dense(x, "bare", &(ingot_dense_desc){.outputs = 2, .no_bias = true});
    ingot_norm(x, "rms", &(ingot_norm_desc){INGOT_NORM_RMS});
    assert_ok(ingot_graph_get_status(f.graph));

    check_layer_parameter(f, "table.weight", INGOT_SHAPE(300, 64), -6, 6);
    check_layer_parameter(f, "dense.weight", INGOT_SHAPE(100, 64), -0.125f, 0.125f);
    check_layer_parameter(f, "dense.bias", INGOT_SHAPE(100), -0.125f, 0.125f);
    check_layer_parameter(f, "layer.weight", INGOT_SHAPE(100), 1, 1);
    check_layer_parameter(f, "layer.bias", INGOT_SHAPE(100), 0, 0);
    check_layer_parameter(f, "bare.weight", INGOT_SHAPE(2, 64), -0.125f, 0.125f);
    check_layer_parameter(f, "rms.weight", INGOT_SHAPE(64), 1, 1);
    assert_null(ingot_params_name(f.params, 7));
    fixture_free(f);
}

static void automatic_precision_follows_the_matrix_units(void **state) {
    (void)state;
    const ingot_device_info *info = ingot_device_get_info(test_device);
    fixture f = fixture_new(INGOT_PRECISION_AUTO);
    ingot_dtype want = info->matrix_bf16 ? INGOT_BF16 : info->matrix_f16 ? INGOT_F16 : INGOT_F32;
    assert_int_equal(ingot_params_get_compute_dtype(f.params), info->software ? INGOT_F32 : want);
    fixture_free(f);
}

static bool is_vector(const ingot_param_desc *param) {
    return param->shape.rank < 2;
}

static void state_slots_have_their_own_types_and_sizes(void **state) {
    (void)state;
    static const ig_slot slots[] = {
        {"codes", INGOT_BF16}, {"vectors", .applies = is_vector}, {"scales", .block = 64}};
    const char *const names[] = {"a", "b", "c"};
    const ingot_shape shapes[] = {INGOT_SHAPE(100), INGOT_SHAPE(30, 40), INGOT_SHAPE(130)};
    const size_t counts[3][3] = {{100, 1200, 130}, {100, 0, 130}, {2, 19, 3}};
    const uint64_t bytes[] = {1664 * sizeof(uint16_t), 512 * sizeof(float), IG_ALIGNMENT};
    fixture f = fixture_new(INGOT_PRECISION_F32);
    for (int i = 0; i < 3; i++)
        assert_ok(ingot_params_declare(f.params, names[i], &(ingot_param_desc){shapes[i]}));
    ig_params_declare_state(f.params, slots, 3);
    float want[1203], got[1200];
    for (int i = 0; i < 1203; i++)
        want[i] = (float)(i % 251);
    for (int at = 0; at < 3; at++) {
        ingot_slot slot = (ingot_slot)(IG_SLOT_STATE + at);
        for (int i = 0; i < 3; i++)
            assert_int_equal(
                ingot_params_write(f.params, names[i], slot, INGOT_F32, want + i, counts[at][i]),
                counts[at][i] ? INGOT_OK : INGOT_ERROR_ARGUMENT);
        for (int i = 0; i < 3; i += counts[at][1] ? 1 : 2) {
            assert_ok(ingot_params_read(f.params, names[i], slot, INGOT_F32, got, counts[at][i]));
            assert_memory_equal(got, want + i, counts[at][i] * sizeof *got);
        }
        assert_int_equal(f.params->segments.items[0]->arrays[slot].stand_in.bytes, bytes[at]);
    }
    fixture_free(f);
}

static void a_store_tells_what_is_frozen(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    assert_ok(ingot_params_declare(f.params, "a.weight", &(ingot_param_desc){0}));
    assert_ok(ingot_params_declare(f.params, "b.weight", &(ingot_param_desc){0}));
    assert_ok(ingot_params_freeze(f.params, "a", true));
    assert_true(ingot_params_is_frozen(f.params, "a.weight"));
    assert_false(ingot_params_is_frozen(f.params, "b.weight"));
    assert_false(ingot_params_is_frozen(f.params, "missing"));
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(state_slots_have_their_own_types_and_sizes),
        cmocka_unit_test(a_store_tells_what_is_frozen),
        cmocka_unit_test(declarations_keep_their_order_and_the_first_wins),
        cmocka_unit_test(declaring_costs_no_device_memory),
        cmocka_unit_test(slots_convert_and_round_to_nearest_even),
        cmocka_unit_test(initial_values_have_their_distribution),
        cmocka_unit_test(initial_values_follow_from_the_seed_and_the_name_alone),
        cmocka_unit_test(products_see_a_weight_as_soon_as_it_changes),
        cmocka_unit_test(a_stochastic_copy_shows_updates_below_its_last_place),
        cmocka_unit_test(frozen_weights_stay_in_their_own_type),
        cmocka_unit_test(later_parameters_leave_earlier_plans_working),
        cmocka_unit_test(a_plan_outlives_all_that_it_was_made_from),
        cmocka_unit_test(layers_start_as_pytorchs_do_and_share_by_name),
        cmocka_unit_test(automatic_precision_follows_the_matrix_units),
    };
    return run_on_devices(tests);
}
