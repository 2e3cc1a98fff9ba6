// MLPs, LoRA adapters and output heads give the same results and gradients with their tails and
// epilogues as with no fusion at all.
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
    bool ungated;
    int64_t classes; // of a head, which then takes the MLP's place
    float logit_size;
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
    ingot_tensor bias =
        how->ungated && which == 0 ? trained(x.graph, "bias", INGOT_SHAPE(outputs), 1) : INGOT_NONE;
    ingot_tensor y = ingot_linear(x, weight, bias);
    int64_t rank = how->ranks[which];
    if (rank == 0)
        return y;
    ingot_tensor a = trained(x.graph, names[1], INGOT_SHAPE(rank, inputs), 0.1F);
    ingot_tensor b = trained(x.graph, names[2], INGOT_SHAPE(outputs, rank), 0.1F);
    ingot_tensor thin = ingot_scale(ingot_linear(x, a, INGOT_NONE), 1.5F + (float)which);
    return ingot_add(y, ingot_linear(thin, b, INGOT_NONE));
}

// Both give an output, and set the loss.
static ingot_tensor feed_forward(const mlp *how, ingot_tensor x, ingot_tensor *loss) {
    if (how->recompute)
        ingot_recompute_begin(x.graph);
    ingot_tensor gate = layer(how, 0, x), hidden = ingot_activate(gate, how->activation);
    ingot_tensor y = layer(how, 2, how->ungated ? hidden : ingot_mul(hidden, layer(how, 1, x)));
    if (how->recompute)
        ingot_recompute_end(x.graph);
    *loss = ingot_dot(y, y);
    return how->gate_is_output ? gate : y;
}

static ingot_tensor head(const mlp *how, ingot_tensor x, ingot_tensor *loss) {
    int32_t labels[TOKENS];
    for (int32_t i = 0; i < TOKENS; i++)
        labels[i] = i % 7 == 3 ? INGOT_IGNORE_LABEL : i * 101 % (int32_t)how->classes;
    ingot_tensor table =
        trained(x.graph, "table", INGOT_SHAPE(how->classes, WIDTH), how->logit_size / 8);
    ingot_tensor each =
        ingot_log_probabilities(ingot_linear(x, table, INGOT_NONE),
                                ingot_constant(x.graph, INGOT_I32, INGOT_SHAPE(TOKENS), labels));
    *loss =
        ingot_dot(each, ingot_stop_gradient(trained(x.graph, "weights", INGOT_SHAPE(TOKENS), 1)));
    return each;
}

enum { MOST_TENSORS = 16 };

// The output, and then each parameter's gradient.
typedef struct results {
    float *values[MOST_TENSORS];
    size_t counts[MOST_TENSORS];
} results;

static results run(const mlp *how, bool no_fusion) {
    fixture f = fixture_new(how->precision);
    ingot_tensor x = ingot_norm(trained(f.graph, "x", INGOT_SHAPE(TOKENS, WIDTH), 1), "norm", NULL);
    ingot_tensor loss, first = (how->classes ? head : feed_forward)(how, x, &loss);
    ingot_plan_desc desc = {&first, 1, loss, .no_fusion = no_fusion};
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    assert_ok(ingot_submit(plan));
    results r = {{read_floats(plan, first)},
                 {(size_t)ingot_shape_count(ingot_tensor_shape(first))}};
    const char *name;
    for (size_t i = 1; (name = ingot_params_name(f.params, i - 1)) != NULL; i++) {
        r.values[i] = read_slot(f.params, name, INGOT_SLOT_GRADIENT);
        r.counts[i] = (size_t)ingot_shape_count(ingot_params_find(f.params, name)->shape);
    }
    ingot_plan_free(plan);
    fixture_free(f);
    return r;
}

static double distance(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = hypot(sum, a[i] - (b ? b[i] : 0));
    return sum;
}

enum { EXACT, FUSED, PLAIN_BF16, FUSED_BF16, RUNS };

// In f32 the two agree. In bf16, fusing at most doubles any tensor's error, which is also the bound
// against PyTorch's autocast.
static void check(mlp how) {
    results runs[RUNS];
    for (int i = 0; i < RUNS; i++) {
        how.precision = i < PLAIN_BF16 ? INGOT_PRECISION_F32 : INGOT_PRECISION_BF16;
        runs[i] = run(&how, i == EXACT || i == PLAIN_BF16);
    }
    for (size_t t = 0; runs->values[t]; t++) {
        double errors[RUNS];
        for (int i = 0; i < RUNS; i++)
            errors[i] =
                distance(runs->values[t], i == EXACT ? NULL : runs[i].values[t], runs->counts[t]);
        require(errors[FUSED] <= 1e-5 * errors[EXACT] &&
                    errors[FUSED_BF16] <= 2 * errors[PLAIN_BF16],
                "tensor %zu, of size %g, is off by %g, and in bf16 by %g against %g", t,
                errors[EXACT], errors[FUSED], errors[FUSED_BF16], errors[PLAIN_BF16]);
    }
    for (int i = 0; i < RUNS; i++)
        for (size_t t = 0; t < MOST_TENSORS; t++)
            free(runs[i].values[t]);
}

static void without_adapters(void **state) {
    (void)state;
    check((mlp){.activation = INGOT_SILU});
    check((mlp){.activation = INGOT_GELU_TANH, .recompute = true});
    check((mlp){.activation = INGOT_SILU, .gate_is_output = true});
}

static void without_a_gate(void **state) {
    (void)state;
    check((mlp){.activation = INGOT_GELU_TANH, .ungated = true});
    check((mlp){.ranks = {8, 0, 8}, .activation = INGOT_GELU, .ungated = true, .recompute = true});
}

// With the larger logits, the runs of a row get different shifts.
static void output_heads(void **state) {
    (void)state;
    check((mlp){.classes = 1027, .logit_size = 1});
    check((mlp){.classes = 1027, .logit_size = 15});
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
        cmocka_unit_test(without_adapters), cmocka_unit_test(without_a_gate),
        cmocka_unit_test(output_heads),     cmocka_unit_test(with_adapters),
        cmocka_unit_test(with_nf4_weights),
    };
    return run_on_devices(tests);
}
