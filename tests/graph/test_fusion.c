// That the compiler fuses what it should, by the launches that a plan lists. The op table checks
// that the results stay right.
#include "graph/fixture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Those that only the next launch reads, and that are therefore not kept for the backward pass.
static int count_brief_buffers(const ingot_plan *plan, const char *name) {
    int count = 0;
    const ingot_block_info *buffer;
    for (size_t i = 0; (buffer = ingot_plan_block(plan, i)); i++)
        count += !strcmp(buffer->name, name) && buffer->last_launch == buffer->first_launch + 1;
    return count;
}

static int count_details(const ingot_plan *plan, const char *part) {
    int count = 0;
    for (size_t i = 0; ingot_plan_launch(plan, i); i++)
        count += strstr(ingot_plan_launch(plan, i)->detail, part) != NULL;
    return count;
}

static void check_launches(ingot_tensor y, int fused, int unfused) {
    for (int no_fusion = 0; no_fusion <= 1; no_fusion++) {
        ingot_plan *plan;
        ingot_plan_desc desc = {&y, 1, .dry_run = true, .no_fusion = no_fusion};
        assert_ok(ingot_compile(y.graph, &desc, &plan));
        assert_int_equal(count_launches(plan, NULL), no_fusion ? unfused : fused);
        ingot_plan_free(plan);
    }
}

static ingot_tensor rows(fixture f, ingot_dtype dtype) {
    return ingot_input(f.graph, "rows", dtype, INGOT_SHAPE(64, 128));
}

static ingot_tensor project(ingot_tensor x, const char *name, ingot_activation activation) {
    return ingot_dense(x, name, &(ingot_dense_desc){128, activation});
}

static void a_norm_takes_in_the_add_before_it_and_the_cast_after_it(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor y = ingot_norm(ingot_add(rows(f, INGOT_F32), rows(f, INGOT_BF16)), "norm", NULL);
    check_launches(y, 1, 2);
    check_launches(ingot_cast(y, INGOT_BF16), 1, 3);
    fixture_free(f);
}

static void a_product_takes_in_its_bias_and_activation(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    check_launches(project(rows(f, INGOT_F32), "relu", INGOT_RELU), 1, 2);
    // cuBLASLt promises no accuracy for its GELU, so in f32 that back end declines it.
    if (strcmp(ingot_device_get_info(test_device)->backend, "cuda") != 0)
        check_launches(project(rows(f, INGOT_F32), "gelu", INGOT_GELU_TANH), 1, 2);
    fixture_free(f);
}

static void a_gated_layer_is_one_matmul_and_at_most_one_kernel(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = rows(f, INGOT_F32);
    ingot_tensor gate = project(x, "gate", INGOT_SILU);
    ingot_tensor y = ingot_mul(gate, project(x, "up", INGOT_IDENTITY));
    ingot_plan *plan = plan_for(y);
    check_launches(y, 2 - count_details(plan, "gated"), 4);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void siblings_stay_apart_if_only_then_they_fit_a_buffer(void **state) {
    (void)state;
    enum { WIDTH = 128 };
    uint64_t most = ingot_device_get_info(test_device)->max_buffer_bytes;
    int64_t count = (int64_t)(most / sizeof(float) / WIDTH * 3 / 4);
    if (count * WIDTH >= 1 << 30) // the limit on elements comes first
        skip();
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(count, 8));
    ingot_tensor gate = project(x, "gate", INGOT_IDENTITY);
    ingot_tensor y = ingot_mul(gate, project(x, "up", INGOT_IDENTITY));
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, .dry_run = true}, &plan));
    assert_int_equal(count_launches(plan, "matmul"), 2);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void adapters_are_written_where_their_layers_product_adds_to_them(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor x = ingot_cast(ingot_norm(rows(f, INGOT_F32), "norm", NULL), INGOT_BF16), y[2];
    static const char *const names[2][3] = {{"gate", "gate.a", "gate.b"}, {"up", "up.a", "up.b"}};
    for (int i = 0; i < 2; i++) {
        ingot_param_desc frozen = {INGOT_SHAPE(256, 128), INGOT_BF16, INGOT_PARAM_FROZEN};
        ingot_tensor base = ingot_linear(x, ingot_param(f.graph, names[i][0], &frozen), INGOT_NONE);
        ingot_tensor a = trained(f.graph, names[i][1], INGOT_SHAPE(8, 128), 1);
        ingot_tensor b = trained(f.graph, names[i][2], INGOT_SHAPE(256, 8), 1);
        y[i] = ingot_add(base, ingot_linear(ingot_linear(x, a, INGOT_NONE), b, INGOT_NONE));
    }
    ingot_plan *plan;
    ingot_plan_desc desc = {.minimize = ingot_sum(ingot_swiglu(y[0], y[1]), INGOT_ALL_AXES),
                            .dry_run = true};
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    // The bases are one matmul with one gradient, the As one with two, and the Bs one with two.
    // The Bs' matmul and the As' gradient for x may be tails of the bases'.
    assert_int_equal(count_launches(plan, "matmul") + count_details(plan, "+16 "), 2 + 3 + 3);
    assert_int_equal(count_launches(plan, "add"), 0);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void a_norm_of_each_head_takes_in_the_rope_after_it(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor q = ingot_slice(rows(f, INGOT_BF16), -1, 64, 64);
    ingot_tensor heads = ingot_rms_norm(ingot_reshape(q, INGOT_SHAPE(-1, 32)), INGOT_NONE, 1e-6F);
    ingot_tensor positions = ingot_input(f.graph, "positions", INGOT_I32, INGOT_SHAPE(64));
    q = ingot_rope(ingot_reshape(heads, INGOT_SHAPE(64, 64)), positions, &(ingot_rope_desc){32});
    check_launches(ingot_cast(q, INGOT_BF16), 2, 5); // one of them makes RoPE's table
    fixture_free(f);
}

static void views_move_nothing(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor halves[2];
    ingot_split(ingot_reshape(rows(f, INGOT_F32), INGOT_SHAPE(32, 256)), -1, (int64_t[]){128, 128},
                2, halves);
    check_launches(ingot_mul(halves[0], halves[1]), 1, 1);
    fixture_free(f);
}

static ingot_plan *plan_step(fixture f, const model *m, bool no_fusion) {
    ingot_plan_desc desc = {.minimize = m->loss, .no_fusion = no_fusion};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    model_feed(m, plan, (int[]){19, 40}, 2);
    return plan;
}

static void a_transformer_step_has_only_the_launches_it_needs(void **state) {
    (void)state;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_BF16; p++) {
        fixture f = fixture_new(p);
        model m = model_new(f.graph, 64);
        ingot_plan *plan = plan_step(f, &m, false);
        // Q, K and V are one product, as are gate and up; each product has two gradients.
        assert_int_equal(count_launches(plan, "matmul"), MODEL_LAYERS * 4 * 3);
        assert_int_equal(count_launches(plan, "add_norm"), MODEL_LAYERS * 2);
        int epilogues = count_details(plan, "gated") - count_details(plan, "gated gradient");
        assert_int_equal(count_launches(plan, "gated_activation") + epilogues, MODEL_LAYERS);
        assert_true(count_launches(plan, "head_loss_backward") > 0);
        assert_int_equal(count_brief_buffers(plan, "gated_activation"), MODEL_LAYERS);
        assert_in_range(count_launches(plan, "add"), 0, 1); // for the embedding's two gradients
        const char *const needless[] = {"mul",    "cast", "copy",      "split",
                                        "concat", "fill", "head_loss", "cross_entropy"};
        for (size_t i = 0; i < sizeof needless / sizeof needless[0]; i++)
            require(!count_launches(plan, needless[i]), "the step launches %s", needless[i]);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

// How many times a training step on the log probabilities of an adapted head computes its logits.
static int passes_over_logits(ingot_precision precision, bool linear, bool capped) {
    enum { TOKENS = 4096, CLASSES = 2048 };
    fixture f = fixture_new(precision);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(TOKENS, 16));
    ingot_tensor labels = ingot_input(f.graph, "labels", INGOT_I32, INGOT_SHAPE(TOKENS));
    ingot_tensor weights = ingot_input(f.graph, "weights", INGOT_F32, INGOT_SHAPE(TOKENS));
    ingot_tensor thin = ingot_dense(ingot_scale(x, 2), "down", &(ingot_dense_desc){4});
    ingot_tensor logits = ingot_add(ingot_dense(x, "head", &(ingot_dense_desc){CLASSES}),
                                    ingot_dense(thin, "up", &(ingot_dense_desc){CLASSES}));
    if (capped)
        logits = ingot_scale(ingot_activate(ingot_cast(logits, INGOT_F32), INGOT_TANH), 30);
    ingot_tensor each = ingot_log_probabilities(logits, labels);
    ingot_tensor loss = ingot_sum(ingot_mul(each, linear ? weights : each), INGOT_ALL_AXES);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){.minimize = loss, .dry_run = true}, &plan));
    const ingot_block_info *block;
    for (size_t i = 0; (block = ingot_plan_block(plan, i)); i++)
        require(block->bytes <= (uint64_t)TOKENS * CLASSES, "%s holds the logits", block->name);
    int passes =
        (count_launches(plan, "head_loss") > 0) + (count_launches(plan, "head_loss_backward") > 0);
    ingot_plan_free(plan);
    fixture_free(f);
    return passes;
}

static void log_probabilities_make_logits_twice_only_for_a_loss_that_is_not_linear(void **state) {
    (void)state;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_BF16; p++) {
        assert_int_equal(passes_over_logits(p, true, false), 1);
        assert_int_equal(passes_over_logits(p, true, true), 1);
        assert_int_equal(passes_over_logits(p, false, false), 2);
    }
}

static void a_transformer_has_the_same_gradients_unfused_and_while_profiled(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    model m = model_new(f.graph, 64);
    float *gradients[2];
    size_t count;
    for (int plain = 0; plain <= 1; plain++) {
        ingot_plan *plan = plan_step(f, &m, plain);
        assert_ok(plain ? ingot_submit(plan) : ingot_plan_profile(plan));
        const ingot_launch_info *launch;
        double seconds = 0;
        for (size_t i = 0; (launch = ingot_plan_launch(plan, i)); i++) {
            assert_true(*launch->kernel && *launch->source && launch->seconds >= 0);
            seconds += launch->seconds;
        }
        assert_int_equal(seconds == 0, plain);
        gradients[plain] = read_all(f.params, INGOT_SLOT_GRADIENT, &count);
        assert_ok(ingot_params_clear_gradients(f.params));
        ingot_plan_free(plan);
    }
    assert_near("gradients", gradients[0], gradients[1], count, 1e-5);
    free(gradients[0]);
    free(gradients[1]);
    fixture_free(f);
}

static void a_small_table_is_multiplied_before_its_rows_are_gathered(void **state) {
    (void)state;
    for (int64_t table_rows = 16; table_rows <= 32; table_rows += 16) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor ids = ingot_input(f.graph, "ids", INGOT_I32, INGOT_SHAPE(4, 16));
        ingot_tensor x = ingot_embedding(ids, "e", &(ingot_embedding_desc){table_rows, 8});
        ingot_tensor y = project(ingot_transpose(x, 0, 1), "l", INGOT_IDENTITY);
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, .dry_run = true}, &plan));
        double flops = 0;
        for (size_t i = 0; ingot_plan_launch(plan, i); i++)
            flops += ingot_plan_launch(plan, i)->flops;
        assert_int_equal(flops, 2 * (table_rows == 16 ? 16 : 4 * 16) * 8 * 128);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

static void both_gradients_of_a_product_take_one_pass(void **state) {
    (void)state;
    const ingot_shape shapes[] = {INGOT_SHAPE(128), INGOT_SHAPE(64, 1), INGOT_SHAPE(64, 128)};
    for (int i = 0; i < 3; i++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x[] = {rows(f, INGOT_F32), ingot_input(f.graph, "w", INGOT_F32, shapes[i])};
        ingot_tensor gradients[2];
        ingot_gradients(ingot_mul(x[0], x[1]), rows(f, INGOT_F32), x, 2, gradients);
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){gradients, 2, .dry_run = true}, &plan));
        assert_int_equal(count_launches(plan, "dot"), i < 2);
        assert_int_equal(count_launches(plan, "mul"), i == 2);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

static void images_stay_channels_last_and_their_activations_vanish(void **state) {
    (void)state;
    for (int rank = 1; rank <= 2; rank++) {
        fixture f = fixture_new(rank == 1 ? INGOT_PRECISION_F32 : INGOT_PRECISION_BF16);
        ingot_conv_desc conv = {.outputs = 8, .size = {rank, {3, 3}}, .window.padding = {1, 1}};
        ingot_shape pair = {rank, {2, 2}};
        ingot_tensor x =
            ingot_input(f.graph, "x", INGOT_F32, (ingot_shape){rank + 2, {2, 3, 8, 8}});
        x = ingot_max_pool(ingot_activate(ingot_conv(x, "a", &conv), INGOT_RELU), pair, NULL);
        ingot_tensor y = ingot_norm(x, "b", &(ingot_norm_desc){INGOT_NORM_GROUP, .groups = 2});
        y = ingot_conv(ingot_activate(y, INGOT_SILU), "c", &conv);
        y = ingot_add(y, trained(f.graph, "d", (ingot_shape){rank + 1, {8, 1, 1}}, 1));
        ingot_tensor both[] = {ingot_leaky_relu(ingot_add(x, y), 0.1F), x};
        conv.outputs = 1;
        conv.activation = INGOT_RELU;
        y = ingot_conv(ingot_upsample(ingot_concat(both, 2, 1), pair), "e", &conv);
        ingot_plan *plan;
        ingot_plan_desc desc = {.minimize = ingot_mean(y, INGOT_ALL_AXES), .dry_run = true};
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_int_equal(count_launches(plan, "permute"), 1);      // of the input
        assert_in_range(count_launches(plan, "activation"), 0, 1); // the last, behind a reshape
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

// The mean of a bf16 layer's results, to each of which an adapter adds `small`.
static double mean_with_adapter(const int64_t *sizes, float small) {
    int64_t tokens = sizes[0], outputs = sizes[1], inputs = sizes[2];
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(tokens, inputs), 1);
    ingot_tensor w = trained(f.graph, "w", INGOT_SHAPE(outputs, inputs), 1 / sqrtf((float)inputs));
    ingot_param_desc ones = {INGOT_SHAPE(tokens, 16), .scale = 1};
    ingot_param_desc up = {INGOT_SHAPE(outputs, 16), .scale = small / 16};
    ingot_tensor y = ingot_add(ingot_linear(x, w, INGOT_NONE),
                               ingot_linear(ingot_param(f.graph, "ones", &ones),
                                            ingot_param(f.graph, "up", &up), INGOT_NONE));
    ingot_plan *plan = plan_for(y);
    assert_ok(ingot_accumulate(plan));
    float *results = read_floats(plan, y);
    double sum = 0;
    for (int64_t i = 0; i < tokens * outputs; i++)
        sum += results[i];
    free(results);
    ingot_plan_free(plan);
    fixture_free(f);
    return sum / (double)(tokens * outputs);
}

// If the layer's result were rounded before the adapter's was added, most sums would round back to
// it, and a fine-tune's first steps would have no effect.
static void an_adapter_far_below_the_last_place_still_counts(void **state) {
    (void)state;
    const int64_t sizes[][3] = {{128, 128, 64}, {1024, 576, 576}, {4096, 3072, 576}};
    const float small = 0x1p-12F; // results are about 1, where bf16 numbers lie 2^-8 apart
    for (size_t i = 0; i < (ingot_device_get_info(test_device)->matrix_bf16 ? 3U : 1U); i++) {
        double shown =
            (mean_with_adapter(sizes[i], small) - mean_with_adapter(sizes[i], 0)) / small;
        require(fabs(shown - 1) < 0.15, "size %zu shows %g of the adapter", i, shown);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_norm_takes_in_the_add_before_it_and_the_cast_after_it),
        cmocka_unit_test(a_product_takes_in_its_bias_and_activation),
        cmocka_unit_test(a_gated_layer_is_one_matmul_and_at_most_one_kernel),
        cmocka_unit_test(siblings_stay_apart_if_only_then_they_fit_a_buffer),
        cmocka_unit_test(adapters_are_written_where_their_layers_product_adds_to_them),
        cmocka_unit_test(an_adapter_far_below_the_last_place_still_counts),
        cmocka_unit_test(a_small_table_is_multiplied_before_its_rows_are_gathered),
        cmocka_unit_test(both_gradients_of_a_product_take_one_pass),
        cmocka_unit_test(images_stay_channels_last_and_their_activations_vanish),
        cmocka_unit_test(a_norm_of_each_head_takes_in_the_rope_after_it),
        cmocka_unit_test(views_move_nothing),
        cmocka_unit_test(a_transformer_step_has_only_the_launches_it_needs),
        cmocka_unit_test(log_probabilities_make_logits_twice_only_for_a_loss_that_is_not_linear),
        cmocka_unit_test(a_transformer_has_the_same_gradients_unfused_and_while_profiled),
    };
    return run_on_devices(tests);
}
