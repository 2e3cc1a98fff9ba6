// FP8 matmuls, against a reference that rounds the same operands.
#include "graph/fixture.h"

#include "base/dtype.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has_units(void) {
    return ingot_device_get_info(test_device)->matrix_fp8;
}

static bool takes_fp8(void) {
    return has_units() || strcmp(ingot_device_get_info(test_device)->backend, "cpu") == 0;
}

// Call this before allocating, since a skipped test frees nothing.
static void need_fp8(void) {
    if (!takes_fp8())
        skip();
}

// With a threshold of "0", every matmul of a suitable shape is in FP8.
static fixture fp8_fixture(const char *threshold) {
    need_fp8();
    setenv("INGOT_FP8_THRESHOLD", threshold, 1);
    return fixture_new(INGOT_PRECISION_FP8);
}

static int count_kernels(const ingot_plan *plan, const char *kernel) {
    int count = 0;
    for (size_t i = 0; ingot_plan_launch(plan, i); i++)
        count += strcmp(ingot_plan_launch(plan, i)->kernel, kernel) == 0;
    return count;
}

// A device with FP8 units must use them, and the CPU widens both operands.
static int count_fp8_matmuls(const ingot_plan *plan) {
    int count = 0;
    for (size_t i = 0; ingot_plan_launch(plan, i); i++)
        count += strstr(ingot_plan_launch(plan, i)->detail, "fp8") != NULL;
    return has_units() ? count : count_kernels(plan, "fp8_widen") / 2;
}

// The reference.

static float *random_bf16(uint64_t seed, size_t count, float factor) {
    float *x = random_floats(seed, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        x[i] = ig_bf16_to_float(ig_float_to_bf16(x[i] * factor));
    return x;
}

// In place. Four significant bits, down to steps of 2^-9 of the scale.
static void round_to_fp8(float *x, size_t count) {
    double largest = 0, scale = 0x1p-126;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(x[i]));
    while (largest > 448 * scale)
        scale *= 2;
    for (size_t i = 0; i < count; i++) {
        double step = fmax(exp2(logbf(x[i]) - 3.0), scale * 0x1p-9);
        x[i] = (float)(nearbyint(x[i] / step) * step);
    }
}

// Element (i, j) of a matrix is data[i * down + j * across].
typedef struct matrix {
    const float *data;
    size_t down, across;
} matrix;

// FP8 units keep about 14 bits of their partial sums, and the result may be bf16.
static void check_matmul(const char *what, const float *got, matrix a, matrix b, const float *bias,
                         const size_t sizes[3]) {
    for (size_t at = 0; at < sizes[0] * sizes[1]; at++) {
        size_t row = at / sizes[1], column = at % sizes[1];
        double want = bias ? bias[column] : 0, magnitude = 0;
        for (size_t k = 0; k < sizes[2]; k++) {
            double term = (double)a.data[row * a.down + k * a.across] *
                          b.data[k * b.down + column * b.across];
            want += term;
            magnitude += fabs(term);
        }
        require(fabs(got[at] - want) <= fabs(want) * 0x1p-8 + magnitude * 0x1p-10,
                "%s[%zu, %zu] is %g, not %g", what, row, column, got[at], want);
    }
}

// One layer, forward and backward.

enum { X, W, DY, BIAS, OPERANDS };

typedef struct layer {
    size_t m, n, k;
    bool by_inputs; // the weight is [k, n], as in GPT-2
    float *operands[OPERANDS];
    size_t counts[OPERANDS];
    float *results[BIAS]; // the gradients of X and W, and y in DY's place
} layer;

static layer layer_new(size_t m, size_t n, size_t k, bool by_inputs) {
    need_fp8();
    layer l = {m, n, k, by_inputs, .counts = {m * k, n * k, m * n, n}};
    for (int i = 0; i < OPERANDS; i++)
        l.operands[i] =
            random_bf16((uint64_t)i + 1, l.counts[i], (float[]){30, 0.02F, 1e-7F, 1}[i]);
    return l;
}

static void layer_free(layer l) {
    for (int i = 0; i < OPERANDS; i++)
        free(l.operands[i]);
    for (int i = 0; i < BIAS; i++)
        free(l.results[i]);
}

static ingot_tensor trained_from(fixture f, const char *name, ingot_shape shape, const float *x) {
    ingot_tensor param = trained(f.graph, name, shape, 1);
    assert_ok(ingot_params_write(f.params, name, INGOT_SLOT_VALUE, INGOT_F32, x,
                                 (size_t)ingot_shape_count(shape)));
    return param;
}

static void run_layer(layer *l) {
    fixture f = fp8_fixture("0");
    int64_t m = (int64_t)l->m, n = (int64_t)l->n, k = (int64_t)l->k;
    ingot_tensor x = trained_from(f, "x", INGOT_SHAPE(m, k), l->operands[X]);
    ingot_tensor w =
        trained_from(f, "w", l->by_inputs ? INGOT_SHAPE(k, n) : INGOT_SHAPE(n, k), l->operands[W]);
    ingot_tensor bias = trained_from(f, "bias", INGOT_SHAPE(n), l->operands[BIAS]);
    ingot_tensor y =
        ingot_matmul(x, w, &(ingot_matmul_desc){.transpose_b = !l->by_inputs, .bias = bias});
    ingot_tensor dy = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(m, n), l->operands[DY]);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, ingot_dot(y, dy)}, &plan));
    assert_int_equal(count_fp8_matmuls(plan), 3);
    assert_ok(ingot_submit(plan));
    l->results[X] = read_slot(f.params, "x", INGOT_SLOT_GRADIENT);
    l->results[W] = read_slot(f.params, "w", INGOT_SLOT_GRADIENT);
    l->results[DY] = read_floats(plan, y);
    ingot_plan_free(plan);
    fixture_free(f);
}

static matrix transposed(matrix a) {
    return (matrix){a.data, a.across, a.down};
}

// Frees the layer.
static void check_layer(layer l) {
    run_layer(&l);
    for (int i = 0; i < BIAS; i++)
        round_to_fp8(l.operands[i], l.counts[i]);
    matrix x = {l.operands[X], l.k, 1}, dy = {l.operands[DY], l.n, 1};
    matrix w = l.by_inputs ? (matrix){l.operands[W], l.n, 1} : (matrix){l.operands[W], 1, l.k};
    check_matmul("y", l.results[DY], x, w, l.operands[BIAS], (size_t[]){l.m, l.n, l.k});
    check_matmul("dx", l.results[X], dy, transposed(w), NULL, (size_t[]){l.m, l.k, l.n});
    if (l.by_inputs)
        check_matmul("dw", l.results[W], transposed(x), dy, NULL, (size_t[]){l.k, l.n, l.m});
    else
        check_matmul("dw", l.results[W], transposed(dy), x, NULL, (size_t[]){l.n, l.k, l.m});
    layer_free(l);
}

static void a_layer_and_its_gradients_match_the_reference(void **state) {
    (void)state;
    static const size_t sizes[][3] = {{1, 16, 16}, {37, 48, 80}, {261, 144, 208}, {19, 32, 1104}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (int by_inputs = 0; by_inputs < 2; by_inputs++)
            check_layer(layer_new(sizes[i][0], sizes[i][1], sizes[i][2], by_inputs));
}

static void an_operand_may_be_all_zeros(void **state) {
    (void)state;
    for (int i = 0; i < BIAS; i++) {
        layer l = layer_new(37, 48, 80, false);
        memset(l.operands[i], 0, l.counts[i] * sizeof(float));
        check_layer(l);
    }
}

// The other elements then become subnormal, or zero.
static void an_outlier_sets_the_scale(void **state) {
    (void)state;
    for (int i = 0; i < 2 * BIAS; i++) {
        layer l = layer_new(133, 48, 80, false);
        l.operands[i / 2][i % 2 ? l.counts[i / 2] - 1 : 0] *= i % 2 ? -0x1p17F : 0x1p40F;
        check_layer(l);
    }
}

// Saturating it to 448 would hide a run that has diverged.
static void what_is_not_finite_makes_its_matmuls_nan(void **state) {
    (void)state;
    for (int i = 0; i < 3 * BIAS; i++) {
        int operand = i / 3;
        layer l = layer_new(37, 48, 80, false);
        l.operands[operand][101] = (float[]){NAN, INFINITY, -INFINITY}[i % 3];
        run_layer(&l);
        // Each result is the matmul of the two other operands.
        for (int result = 0; result < BIAS; result++)
            for (size_t at = 0; at < l.counts[result]; at++)
                assert_true(result == operand ? isfinite(l.results[result][at])
                                              : isnan(l.results[result][at]));
        layer_free(l);
    }
}

// Rounding.

static ingot_tensor identity(ingot_graph *graph, int64_t size) {
    float *ones = allocate(size * size, sizeof *ones);
    for (int64_t i = 0; i < size; i++)
        ones[i * size + i] = 1;
    ingot_tensor made = ingot_constant(graph, INGOT_F32, INGOT_SHAPE(size, size), ones);
    free(ones);
    return made;
}

// Multiplying by the identity shows what each element was rounded to. `want` is rounded in place.
static void check_rounded(ingot_tensor y, float *want, const char *kernel, int launches) {
    ingot_plan *plan = plan_for(y);
    assert_int_equal(count_kernels(plan, kernel), launches);
    assert_ok(ingot_submit(plan));
    round_to_fp8(want, (size_t)ingot_shape_count(ingot_tensor_shape(y)));
    check_output(plan, y, want);
    ingot_plan_free(plan);
}

// The 24 binades below each limit, with both signs. From 450 on, the scale doubles.
static void every_bf16_rounds_to_the_nearest_even_code(void **state) {
    (void)state;
    enum { ROWS = 384, COLUMNS = 16, COUNT = ROWS * COLUMNS };
    static const float limits[] = {448, 450, 1e-25F, 3e38F};
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        fixture f = fp8_fixture("0");
        float x[COUNT];
        for (int at = 0; at < COUNT; at++)
            x[at] = ig_bf16_to_float(
                (uint16_t)(ig_float_to_bf16(limits[i]) - at / 2 + at % 2 * 0x8000));
        ingot_tensor given = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(ROWS, COLUMNS), x);
        check_rounded(ingot_linear(given, identity(f.graph, COLUMNS), INGOT_NONE), x, "fp8_round",
                      2);
        fixture_free(f);
    }
}

// NF4.

enum { NF4_ROWS = 144, NF4_COLUMNS = 576 };

static ingot_tensor nf4_weight(ingot_graph *graph, uint64_t seed, const ingot_nf4_desc *how) {
    ingot_shape shape = INGOT_SHAPE(NF4_ROWS, NF4_COLUMNS);
    float *x = random_bf16(seed, (size_t)NF4_ROWS * NF4_COLUMNS, 0.3F * (float)seed);
    ingot_tensor packed = ingot_quantize_nf4(ingot_constant(graph, INGOT_F32, shape, x), how);
    free(x);
    return ingot_dequantize_nf4(packed, shape, how);
}

// Two siblings are stacked, and share a scale. With the identity for an input, their results are
// the weights transposed; with it for the upstream gradient, the input's gradient is the weights.
static void check_nf4_siblings(const ingot_nf4_desc *how, bool direct, bool backward) {
    enum { ROWS = 2 * NF4_ROWS, COUNT = ROWS * NF4_COLUMNS };
    fixture f = fp8_fixture("0");
    ingot_tensor w[] = {nf4_weight(f.graph, 1, how), nf4_weight(f.graph, 2, how)};
    ingot_tensor both = ingot_concat(w, 2, 0);
    both = direct ? both : ingot_cast(ingot_cast(both, INGOT_BF16), INGOT_F32);
    float *want = allocate(COUNT, sizeof *want);
    assert_ok(ingot_compute(f.graph, both, want, COUNT * sizeof *want));
    ingot_tensor x = backward ? trained(f.graph, "x", INGOT_SHAPE(ROWS, NF4_COLUMNS), 1)
                              : ingot_cast(identity(f.graph, NF4_COLUMNS), INGOT_BF16);
    ingot_tensor parts[] = {ingot_linear(x, w[0], INGOT_NONE), ingot_linear(x, w[1], INGOT_NONE)};
    ingot_tensor y = ingot_concat(parts, 2, 1);
    if (backward) {
        ingot_plan *plan;
        ingot_plan_desc desc = {.minimize = ingot_dot(y, identity(f.graph, ROWS))};
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_int_equal(count_kernels(plan, "fp8_round_nf4"), direct ? 2 : 0);
        assert_int_equal(count_kernels(plan, "fp8_transpose_nf4"), direct ? 2 : 0);
        assert_ok(ingot_submit(plan));
        float *got = read_slot(f.params, "x", INGOT_SLOT_GRADIENT);
        round_to_fp8(want, COUNT);
        assert_near("dx", got, want, COUNT, 0);
        free(got);
        ingot_plan_free(plan);
    } else {
        check_rounded(ingot_transpose(y, 0, 1), want, "fp8_round_nf4", direct ? 2 : 0);
    }
    free(want);
    fixture_free(f);
}

static void nf4_goes_straight_to_fp8_if_its_blocks_allow(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++) {
        check_nf4_siblings(&(ingot_nf4_desc){.quantize_scales = true}, true, backward);
        check_nf4_siblings(&(ingot_nf4_desc){128, .low_first = true}, true, backward);
        check_nf4_siblings(&(ingot_nf4_desc){32}, false, backward);
    }
}

// Whole networks.

typedef struct outcome {
    float *gradients;
    size_t count;
    int matmuls, maxima;
} outcome;

// A gated MLP. If `apart`, its gated result and that one's gradient pass through other ops.
static outcome run_mlp(bool apart, bool recompute) {
    enum { TOKENS = 70, WIDTH = 32, HIDDEN = 80 };
    fixture f = fp8_fixture("0");
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(TOKENS, WIDTH), 3);
    if (recompute)
        ingot_recompute_begin(f.graph);
    ingot_tensor h = ingot_cast(ingot_scale(x, 2), INGOT_BF16);
    ingot_dense_desc wide = {HIDDEN, .no_bias = true};
    ingot_tensor gate = ingot_dense(h, "gate", &wide), up = ingot_dense(h, "up", &wide);
    h = apart ? ingot_neg(ingot_swiglu(gate, ingot_neg(up))) : ingot_swiglu(gate, up);
    h = ingot_dense(h, "down", &(ingot_dense_desc){WIDTH});
    if (recompute)
        ingot_recompute_end(f.graph);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){.minimize = ingot_dot(h, x)}, &plan));
    assert_ok(ingot_submit(plan));
    outcome made = {.matmuls = count_fp8_matmuls(plan),
                    .maxima = count_kernels(plan, "fp8_maxima")};
    made.gradients = read_all(f.params, INGOT_SLOT_GRADIENT, &made.count);
    ingot_plan_free(plan);
    fixture_free(f);
    return made;
}

static void a_gated_activation_finds_its_own_maxima(void **state) {
    (void)state;
    outcome fused = run_mlp(false, false), apart = run_mlp(true, false);
    assert_int_equal(fused.matmuls, 6);
    assert_int_equal(fused.maxima, 4); // two weights, the input and the output's gradient
    assert_int_equal(apart.maxima, 6);
    assert_near("the gradients", fused.gradients, apart.gradients, fused.count, 0);
    free(fused.gradients);
    free(apart.gradients);
}

static void recomputation_changes_no_gradient(void **state) {
    (void)state;
    outcome kept = run_mlp(false, false), again = run_mlp(false, true);
    assert_int_equal(again.matmuls, kept.matmuls + 2);
    assert_near("the gradients", again.gradients, kept.gradients, kept.count, 0);
    free(kept.gradients);
    free(again.gradients);
}

// A layer with an epilogue, on columns that are neither dense nor aligned; then one that adds to
// another's result, as a layer with an adapter does.
static float *run_layers(bool no_fusion) {
    fixture f = fp8_fixture("0");
    ingot_tensor x = ingot_cast(trained(f.graph, "x", INGOT_SHAPE(50, 71), 1), INGOT_BF16);
    ingot_tensor h = ingot_dense(ingot_slice(x, 1, 3, 48), "in", &(ingot_dense_desc){64});
    h = ingot_activate(h, INGOT_GELU_TANH);
    ingot_tensor y =
        ingot_add(ingot_dense(h, "out", &(ingot_dense_desc){32}),
                  ingot_dense(ingot_slice(x, 1, 0, 4), "thin", &(ingot_dense_desc){32}));
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, .no_fusion = no_fusion}, &plan));
    assert_int_equal(count_fp8_matmuls(plan), 2);
    assert_ok(ingot_submit(plan));
    float *result = read_floats(plan, y);
    ingot_plan_free(plan);
    fixture_free(f);
    return result;
}

static void epilogues_and_addends_are_kept(void **state) {
    (void)state;
    float *fused = run_layers(false), *plain = run_layers(true);
    assert_near("y", fused, plain, (size_t)50 * 32, 0x1p-7);
    free(fused);
    free(plain);
}

static outcome run_model(fixture f, bool debug) {
    model m = model_new(f.graph, 100);
    ingot_plan *plan;
    assert_ok(
        ingot_compile(f.graph, &(ingot_plan_desc){.minimize = m.loss, .debug = debug}, &plan));
    model_feed(&m, plan, (int[]){60, 33}, 2);
    assert_ok(ingot_submit(plan));
    assert_ok(ingot_plan_wait(plan));
    outcome made = {.matmuls = count_fp8_matmuls(plan)};
    made.gradients = read_all(f.params, INGOT_SLOT_GRADIENT, &made.count);
    ingot_plan_free(plan);
    fixture_free(f);
    return made;
}

// A debug plan merges no siblings, and checks that nothing is written outside a buffer.
static void a_transformer_has_nearly_the_gradients_of_bf16(void **state) {
    (void)state;
    for (int debug = 0; debug < 2; debug++) {
        outcome rounded = run_model(fp8_fixture("0"), debug);
        outcome plain = run_model(fixture_new(INGOT_PRECISION_BF16), debug);
        assert_int_equal(rounded.matmuls, MODEL_LAYERS * 3 * (debug ? 7 : 4));
        assert_int_equal(plain.matmuls, 0);
        assert_near("the gradients", rounded.gradients, plain.gradients, plain.count, 0x1p-3);
        free(rounded.gradients);
        free(plain.gradients);
    }
}

static int fp8_matmuls_at(const char *threshold, int64_t m, int64_t n, int64_t k) {
    fixture f = fp8_fixture(threshold);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_BF16, INGOT_SHAPE(m, k));
    ingot_tensor y = ingot_dense(x, "layer", &(ingot_dense_desc){n});
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, .dry_run = true}, &plan));
    int count = count_fp8_matmuls(plan);
    ingot_plan_free(plan);
    fixture_free(f);
    return count;
}

static void small_and_ragged_layers_stay_in_bf16(void **state) {
    (void)state;
    assert_int_equal(fp8_matmuls_at("", 8192, 2048, 2048), 1);
    assert_int_equal(fp8_matmuls_at("", 16384, 768, 768), 0);
    assert_int_equal(fp8_matmuls_at("", 8192, 16, 8192), 0);
    assert_int_equal(fp8_matmuls_at("", 1, 8192, 8192), 0);
    assert_int_equal(fp8_matmuls_at("16", 48, 48, 48), 1);
    assert_int_equal(fp8_matmuls_at("16", 47, 48, 48), 0);
    assert_int_equal(fp8_matmuls_at("0", 64, 40, 64), 0);
    assert_int_equal(fp8_matmuls_at("0", 64, 64, 40), 0);
}

static void a_store_is_fp8_only_if_asked_and_able(void **state) {
    (void)state;
    fixture automatic = fixture_new(INGOT_PRECISION_AUTO);
    assert_string_not_equal(ingot_params_get_precision_name(automatic.params), "fp8");
    fixture_free(automatic);
    ingot_params *params;
    setenv("INGOT_FP8_THRESHOLD", "-1", 1);
    assert_refused(
        ingot_params_new(test_device, &(ingot_params_desc){INGOT_PRECISION_FP8}, &params),
        takes_fp8() ? INGOT_ERROR_ARGUMENT : INGOT_ERROR_UNSUPPORTED,
        takes_fp8() ? "INGOT_FP8_THRESHOLD" : "cannot compute in fp8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_and_its_gradients_match_the_reference),
        cmocka_unit_test(an_operand_may_be_all_zeros),
        cmocka_unit_test(an_outlier_sets_the_scale),
        cmocka_unit_test(what_is_not_finite_makes_its_matmuls_nan),
        cmocka_unit_test(every_bf16_rounds_to_the_nearest_even_code),
        cmocka_unit_test(nf4_goes_straight_to_fp8_if_its_blocks_allow),
        cmocka_unit_test(a_gated_activation_finds_its_own_maxima),
        cmocka_unit_test(recomputation_changes_no_gradient),
        cmocka_unit_test(epilogues_and_addends_are_kept),
        cmocka_unit_test(a_transformer_has_nearly_the_gradients_of_bf16),
        cmocka_unit_test(small_and_ragged_layers_stay_in_bf16),
        cmocka_unit_test(a_store_is_fp8_only_if_asked_and_able),
    };
    return run_on_devices(tests);
}
