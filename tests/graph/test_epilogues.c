// A gated MLP with LoRA adapters gives the same result and gradients with its tails and epilogues
// as with no fusion at all.
#include "graph/fixture.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 72, WIDTH = 64, HIDDEN = 192 };

typedef struct mlp {
    ingot_precision precision;
    int64_t ranks[3]; // of the gate's, up's and down's adapters
    bool nf4, recompute, gate_is_output;
    ingot_activation activation;
} mlp;

static ingot_tensor layer(const mlp *how, int which, ingot_tensor x) {
    int64_t inputs = which == 2 ? HIDDEN : WIDTH, outputs = which == 2 ? WIDTH : HIDDEN;
    char names[3][8];
    for (int i = 0; i < 3; i++)
        snprintf(names[i], sizeof names[i], "%c%d", "wab"[i], which);
    ingot_shape shape = INGOT_SHAPE(outputs, inputs);
    ingot_tensor weight = trained(x.graph, names[0], shape, 0.1F);
    if (how->nf4)
        weight = ingot_dequantize_nf4(ingot_quantize_nf4(weight, NULL), shape, NULL);
    ingot_tensor y = ingot_linear(x, weight, INGOT_NONE);
    int64_t rank = how->ranks[which];
    if (rank == 0)
        return y;
    ingot_tensor a = trained(x.graph, names[1], INGOT_SHAPE(rank, inputs), 0.1F);
    ingot_tensor b = trained(x.graph, names[2], INGOT_SHAPE(outputs, rank), 0.1F);
    ingot_tensor thin = ingot_scale(ingot_linear(x, a, INGOT_NONE), 1.5F + (float)which);
    return ingot_add(y, ingot_linear(thin, b, INGOT_NONE));
}

// Gives all gradients, and the first output.
static float *run(const mlp *how, bool no_fusion, size_t *count, float **output) {
    fixture f = fixture_new(how->precision);
    ingot_tensor x = ingot_norm(trained(f.graph, "x", INGOT_SHAPE(TOKENS, WIDTH), 1), "norm", NULL);
    if (how->recompute)
        ingot_recompute_begin(f.graph);
    ingot_tensor gate = layer(how, 0, x), up = layer(how, 1, x);
    ingot_tensor y = layer(how, 2, ingot_mul(ingot_activate(gate, how->activation), up));
    if (how->recompute)
        ingot_recompute_end(f.graph);
    ingot_tensor first = how->gate_is_output ? gate : y;
    ingot_plan_desc desc = {&first, 1, ingot_dot(y, y), .no_fusion = no_fusion};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    assert_ok(ingot_submit(plan));
    *output = read_floats(plan, first);
    float *gradients = read_all(f.params, INGOT_SLOT_GRADIENT, count);
    ingot_plan_free(plan);
    fixture_free(f);
    return gradients;
}

static double distance(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = hypot(sum, a[i] - (b ? b[i] : 0));
    return sum;
}

enum { EXACT, FUSED, PLAIN_BF16, FUSED_BF16, RUNS };

// In f32 the two agree. In bf16, fusing at most doubles the error. This goes by stretches, so that
// one small parameter's error cannot hide among the others.
static void compare(const char *what, float *const *runs, size_t count) {
    enum { STRETCH = 256 };
    for (size_t first = 0; first < count; first += STRETCH) {
        size_t size = count - first < STRETCH ? count - first : STRETCH;
        double errors[RUNS];
        for (int i = 0; i < RUNS; i++)
            errors[i] = distance(runs[EXACT] + first, i == EXACT ? NULL : runs[i] + first, size);
        require(errors[FUSED] <= 1e-5 * errors[EXACT] &&
                    errors[FUSED_BF16] <= 2 * errors[PLAIN_BF16],
                "%s from %zu on, of size %g, are off by %g, and in bf16 by %g against %g", what,
                first, errors[EXACT], errors[FUSED], errors[FUSED_BF16], errors[PLAIN_BF16]);
    }
}

static void check(mlp how) {
    float *outputs[RUNS], *gradients[RUNS];
    size_t count = 0;
    for (int i = 0; i < RUNS; i++) {
        how.precision = i < PLAIN_BF16 ? INGOT_PRECISION_F32 : INGOT_PRECISION_BF16;
        gradients[i] = run(&how, i == EXACT || i == PLAIN_BF16, &count, &outputs[i]);
    }
    compare("the outputs", outputs, (size_t)TOKENS * (how.gate_is_output ? HIDDEN : WIDTH));
    compare("the gradients", gradients, count);
    for (int i = 0; i < RUNS; i++) {
        free(outputs[i]);
        free(gradients[i]);
    }
}

static void without_adapters(void **state) {
    (void)state;
    check((mlp){.activation = INGOT_SILU});
    check((mlp){.activation = INGOT_GELU_TANH, .recompute = true});
    check((mlp){.activation = INGOT_SILU, .gate_is_output = true});
}

static void with_adapters(void **state) {
    (void)state;
    check((mlp){.ranks = {16, 8, 16}, .activation = INGOT_SILU});
    check((mlp){.ranks = {0, 8, 0}, .activation = INGOT_SILU, .recompute = true});
    check((mlp){.ranks = {3, 0, 5}, .activation = INGOT_GELU});
    check((mlp){.ranks = {96, 96, 96}, .activation = INGOT_SILU});
}

static void with_nf4_weights(void **state) {
    (void)state;
    check((mlp){.ranks = {16, 16, 16}, .nf4 = true, .activation = INGOT_SILU});
    check((mlp){.ranks = {8, 8, 8}, .nf4 = true, .activation = INGOT_SILU, .recompute = true});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_adapters),
        cmocka_unit_test(with_adapters),
        cmocka_unit_test(with_nf4_weights),
    };
    return run_on_devices(tests);
}
