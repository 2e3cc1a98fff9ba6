// Running plans: inputs and outputs, types and accumulation.
#include "graph/fixture.h"

#include <math.h>
#include <stdlib.h>

static void an_input_starts_at_zero_and_keeps_its_value(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    float offsets[] = {10, 20};
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(2));
    ingot_tensor y = ingot_add(x, ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(2), offsets));
    offsets[0] = 0;
    ingot_plan *plan = plan_for(y);
    assert_ok(ingot_submit(plan));
    check_output(plan, y, (float[]){10, 20});
    write_floats(plan, x, (float[]){1, 2});
    check_output(plan, y, (float[]){10, 20});
    for (int run = 0; run < 2; run++) {
        assert_ok(ingot_submit(plan));
        check_output(plan, y, (float[]){11, 22});
    }
    ingot_plan_free(plan);
    fixture_free(f);
}

static void each_run_sees_the_input_written_before_it(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SCALAR);
    ingot_plan_desc desc = {.minimize = ingot_mul(x, trained(f.graph, "w", INGOT_SCALAR, 1))};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    float number = 0;
    for (int run = 1; run <= 300; run++) {
        number++;
        assert_ok(ingot_write(plan, x, &number, sizeof number));
        assert_ok(ingot_accumulate(plan));
    }
    assert_ok(ingot_params_read(f.params, "w", INGOT_SLOT_GRADIENT, INGOT_F32, &number, 1));
    assert_true(number == 45150);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void anything_can_be_an_output_even_twice(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(2, 2));
    ingot_tensor doubled = ingot_scale(x, 2);
    ingot_tensor outputs[] = {
        x,
        doubled,
        doubled,
        ingot_slice(doubled, 1, 1, 1),
        ingot_reshape(doubled, INGOT_SHAPE(4)),
        ingot_param(f.graph, "w", &(ingot_param_desc){.scale = 5}),
        ingot_constant(f.graph, INGOT_F32, INGOT_SCALAR, &(float){6}),
    };
    const float want[][4] = {{1, 2, 3, 4}, {2, 4, 6, 8}, {2, 4, 6, 8}, {4, 8},
                             {2, 4, 6, 8}, {5},          {6}};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){outputs, 7}, &plan));
    write_floats(plan, x, want[0]);
    assert_ok(ingot_submit(plan));
    for (int i = 0; i < 7; i++)
        check_output(plan, outputs[i], want[i]);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void types_follow_autocast(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor wide = ingot_input(f.graph, "wide", INGOT_F32, INGOT_SHAPE(4, 4));
    ingot_tensor other = ingot_input(f.graph, "other", INGOT_F16, INGOT_SHAPE(4, 4));
    ingot_tensor ids = ingot_input(f.graph, "ids", INGOT_I32, INGOT_SHAPE(4));
    ingot_tensor narrow = ingot_linear(wide, wide, INGOT_NONE);
    ingot_tensor gradient;
    ingot_gradients(ingot_sum(other, INGOT_ALL_AXES), INGOT_NONE, &other, 1, &gradient);
    const struct {
        ingot_tensor tensor;
        ingot_dtype dtype;
    } cases[] = {
        {narrow, INGOT_BF16},
        {ingot_attention(wide, wide, wide, &(ingot_attention_desc){.heads = 1}), INGOT_BF16},
        {ingot_rms_norm(narrow, INGOT_NONE, 1), INGOT_F32},
        {ingot_cross_entropy(narrow, ids, INGOT_REDUCE_MEAN), INGOT_F32},
        {ingot_add(narrow, narrow), INGOT_BF16},
        {ingot_add(narrow, wide), INGOT_F32},
        {ingot_mul(narrow, other), INGOT_F32},
        {ingot_activate(other, INGOT_GELU), INGOT_F16},
        {ingot_concat((ingot_tensor[]){narrow, wide}, 2, 0), INGOT_F32},
        {ingot_reshape(ids, INGOT_SHAPE(2, 2)), INGOT_I32},
        {gradient, INGOT_F32},
    };
    assert_ok(ingot_graph_get_status(f.graph));
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        require(ingot_tensor_dtype(cases[i].tensor) == cases[i].dtype, "case %zu gives %s", i,
                ingot_dtype_name(ingot_tensor_dtype(cases[i].tensor)));
    fixture_free(f);
}

static void a_cast_there_and_back_rounds(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    const float ties[] = {1 + 0x1p-8f, 1 + 3 * 0x1p-8f, 1 + 0x1p-11f, 1 + 3 * 0x1p-11f};
    ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(4), ties);
    ingot_tensor outputs[] = {ingot_cast(ingot_cast(x, INGOT_BF16), INGOT_F32),
                              ingot_cast(ingot_cast(x, INGOT_F16), INGOT_F32)};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){outputs, 2}, &plan));
    assert_ok(ingot_submit(plan));
    check_output(plan, outputs[0], (float[]){1, 1 + 0x1p-6f, 1, 1});
    check_output(plan, outputs[1], (float[]){ties[0], ties[1], 1, 1 + 0x1p-9f});
    ingot_plan_free(plan);
    fixture_free(f);
}

static void integers_move_unchanged(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    // As floats, these would be a denormal, a NaN and a number that rounds.
    const int32_t numbers[] = {0, 1, 0, -1, 0, 16777217};
    ingot_tensor x = ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(3, 2), numbers);
    ingot_tensor column = ingot_slice(x, 1, 1, 1);
    ingot_tensor y = ingot_concat((ingot_tensor[]){column, column}, 2, 1);
    ingot_plan *plan = plan_for(y);
    assert_ok(ingot_submit(plan));
    int32_t got[6];
    assert_ok(ingot_read(plan, y, got, sizeof got));
    assert_memory_equal(got, ((int32_t[]){1, 1, -1, -1, 16777217, 16777217}), sizeof got);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void gradients_reach_intermediates_and_leave_the_store_alone(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){.scale = 3});
    ingot_tensor square = ingot_mul(w, w);
    ingot_tensor zero = ingot_input(f.graph, "zero", INGOT_F32, INGOT_SCALAR);
    ingot_tensor y = ingot_add(ingot_mul(square, square), ingot_activate(zero, INGOT_RELU));
    ingot_tensor unused = ingot_input(f.graph, "unused", INGOT_F32, INGOT_SCALAR);
    ingot_tensor gradients[5];
    ingot_gradients(y, INGOT_NONE, (ingot_tensor[]){w, square, y, zero, unused}, 5, gradients);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){gradients, 5}, &plan));
    assert_ok(ingot_submit(plan));
    const float want[] = {108, 18, 1, 0, 0};
    for (int i = 0; i < 5; i++)
        check_output(plan, gradients[i], &want[i]);
    float *stored = read_slot(f.params, "w", INGOT_SLOT_GRADIENT);
    assert_true(*stored == 0);
    free(stored);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void one_pass_or_four_give_the_same_loss_and_gradients(void **state) {
    (void)state;
    const int lengths[] = {1, 3, 17, 60};
    fixture f = fixture_new(INGOT_PRECISION_F32);
    model m = model_new(f.graph, 83);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){.minimize = m.loss}, &plan));
    model_feed(&m, plan, lengths, 4);
    assert_ok(ingot_accumulate(plan));
    float whole_loss = read_number(plan, m.loss);
    size_t count;
    float *whole = read_all(f.params, INGOT_SLOT_GRADIENT, &count);

    assert_ok(ingot_params_clear_gradients(f.params));
    float loss = 0;
    for (int pass = 0; pass <= 4; pass++) {
        model_feed(&m, plan, lengths + pass, pass < 4); // the last is all padding
        assert_ok(ingot_accumulate(plan));
        loss += read_number(plan, m.loss);
    }
    float *summed = read_all(f.params, INGOT_SLOT_GRADIENT, &count);
    assert_near("the loss", &loss, &whole_loss, 1, 1e-6);
    assert_near("gradients", summed, whole, count, 1e-5);
    free(whole);
    free(summed);
    ingot_plan_free(plan);
    fixture_free(f);
}

// Every row is the same, so that rounding errors in a 16-bit sum would all point one way.
static void the_heads_gradient_does_not_drift_over_many_chunks(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 1 << 18; rows <<= 9) {
        fixture f = fixture_new(INGOT_PRECISION_BF16);
        ingot_param_desc ones = {INGOT_SHAPE(rows, 1), .role = INGOT_PARAM_FROZEN, .scale = 1};
        ingot_tensor head = trained(f.graph, "head", INGOT_SHAPE(4, 1), 0);
        ingot_tensor logits = ingot_linear(ingot_param(f.graph, "x", &ones), head, INGOT_NONE);
        ingot_tensor labels = ingot_input(f.graph, "labels", INGOT_I32, INGOT_SHAPE(rows));
        ingot_plan_desc desc = {.minimize = ingot_cross_entropy(logits, labels, INGOT_REDUCE_MEAN)};
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_ok(ingot_submit(plan));
        assert_close("the loss", &(float){read_number(plan, desc.minimize)}, &(double){log(4)}, 1,
                     1e-5);
        float *gradient = read_slot(f.params, "head", INGOT_SLOT_GRADIENT);
        assert_close("the gradient", gradient, ((double[]){-0.75, 0.25, 0.25, 0.25}), 4, 1e-5);
        free(gradient);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

static void a_wild_label_or_index_on_the_device_is_a_fault(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor logits = trained(f.graph, "logits", INGOT_SHAPE(2, 3), 1);
    ingot_tensor numbers = ingot_input(f.graph, "numbers", INGOT_F32, INGOT_SHAPE(2));
    ingot_tensor ids = ingot_cast(numbers, INGOT_I32);
    ingot_plan *loss = plan_for(ingot_cross_entropy(logits, ids, INGOT_REDUCE_MEAN));
    ingot_plan *pick = plan_for(ingot_gather(logits, 1, ingot_reshape(ids, INGOT_SHAPE(2, 1))));
    for (int wild = 0; wild < 2; wild++) {
        write_floats(loss, numbers, (float[]){wild ? 3 : 2, INGOT_IGNORE_LABEL});
        write_floats(pick, numbers, (float[]){wild ? INGOT_IGNORE_LABEL : 2, 0});
        assert_ok(ingot_submit(loss));
        assert_ok(ingot_submit(pick));
        if (wild) {
            assert_refused(ingot_plan_wait(loss), INGOT_ERROR_ARGUMENT, "id 3, but cross_entropy");
            assert_refused(ingot_plan_wait(pick), INGOT_ERROR_ARGUMENT, "id -100, but gather");
        }
        assert_ok(ingot_plan_wait(loss));
        assert_ok(ingot_plan_wait(pick));
    }
    ingot_plan_free(loss);
    ingot_plan_free(pick);
    fixture_free(f);
}

static void a_wild_id_on_the_device_is_a_fault(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor table =
        ingot_param(f.graph, "table", &(ingot_param_desc){INGOT_SHAPE(3, 1), .scale = 2});
    ingot_param_desc desc = {INGOT_SHAPE(4), INGOT_I32, INGOT_PARAM_STATE};
    ingot_tensor rows = ingot_gather_rows(table, ingot_param(f.graph, "ids", &desc));
    ingot_plan_desc training = {&rows, 1, .minimize = ingot_sum(rows, INGOT_ALL_AXES)};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &training, &plan));
    const int32_t ids[] = {2, 3, -1, INT32_MAX};
    assert_ok(ingot_params_write(f.params, "ids", INGOT_SLOT_VALUE, INGOT_I32, ids, 4));
    assert_ok(ingot_submit(plan));
    float numbers[4];
    assert_refused(ingot_read(plan, rows, numbers, sizeof numbers), INGOT_ERROR_ARGUMENT,
                   "but gather_rows reads a table of 3 rows");
    float *got = read_floats(plan, rows);
    assert_true(got[0] == 2 && isnan(got[1]) && isnan(got[2]) && isnan(got[3]));
    free(got);
    got = read_slot(f.params, "table", INGOT_SLOT_GRADIENT);
    assert_near("the table's gradient", got, (float[]){0, 0, 1}, 3, 0);
    free(got);
    ingot_plan_free(plan);
    fixture_free(f);
}

// A run that has diverged must not look healthy.
static void nan_is_never_swallowed(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(1, 2), (float[]){NAN, 1});
    ingot_tensor label = ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(1), &(int32_t){1});
    ingot_tensor outputs[16] = {
        ingot_cast(x, INGOT_BF16),
        ingot_cast(x, INGOT_F16),
        ingot_layer_norm(x, INGOT_NONE, INGOT_NONE, 1),
        ingot_cross_entropy(x, label, INGOT_REDUCE_MEAN),
        ingot_dense(x, "dense", &(ingot_dense_desc){.outputs = 3, .activation = INGOT_RELU}),
    };
    size_t count = 5;
    for (ingot_activation a = INGOT_RELU; a <= INGOT_TANH; a++)
        outputs[count++] = ingot_activate(x, a);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){outputs, count}, &plan));
    assert_ok(ingot_submit(plan));
    for (size_t i = 0; i < count; i++) {
        float *got = read_floats(plan, outputs[i]);
        require(isnan(*got), "output %zu is %g", i, *got);
        free(got);
    }
    ingot_plan_free(plan);
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_input_starts_at_zero_and_keeps_its_value),
        cmocka_unit_test(each_run_sees_the_input_written_before_it),
        cmocka_unit_test(anything_can_be_an_output_even_twice),
        cmocka_unit_test(types_follow_autocast),
        cmocka_unit_test(a_cast_there_and_back_rounds),
        cmocka_unit_test(integers_move_unchanged),
        cmocka_unit_test(gradients_reach_intermediates_and_leave_the_store_alone),
        cmocka_unit_test(one_pass_or_four_give_the_same_loss_and_gradients),
        cmocka_unit_test(the_heads_gradient_does_not_drift_over_many_chunks),
        cmocka_unit_test(a_wild_id_on_the_device_is_a_fault),
        cmocka_unit_test(a_wild_label_or_index_on_the_device_is_a_fault),
        cmocka_unit_test(nan_is_never_swallowed),
    };
    return run_on_devices(tests);
}
