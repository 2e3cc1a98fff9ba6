// Each layer is the ops that it should be, over parameters with PyTorch's names and shapes. The op
// table checks those ops on every device, so the CPU is enough here.
#include "graph/fixture.h"

#include <stdio.h>
#include <stdlib.h>

static fixture f;

static int set_up(void **state) {
    (void)state;
    f = fixture_new(INGOT_PRECISION_F32);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    fixture_free(f);
    return 0;
}

#define X(...) trained(f.graph, "x", INGOT_SHAPE(__VA_ARGS__), 1)

// A parameter that a layer must have declared with this shape.
static ingot_tensor declared(const char *name, ingot_shape shape) {
    require(ingot_params_find(f.params, name), "no layer declared %s", name);
    return ingot_param(f.graph, name, &(ingot_param_desc){shape});
}

#define P(name, ...) declared(name, INGOT_SHAPE(__VA_ARGS__))

static ingot_tensor affine(ingot_tensor x, const char *layer, int64_t outputs, int64_t inputs) {
    char weight[64];
    char bias[64];
    snprintf(weight, sizeof weight, "%s.weight", layer);
    snprintf(bias, sizeof bias, "%s.bias", layer);
    return ingot_linear(x, P(weight, outputs, inputs), P(bias, outputs));
}

// The two have the same values, and give every parameter the same gradient.
static void check_same(ingot_tensor layer, ingot_tensor ops) {
    assert_ok(ingot_graph_status(f.graph));
    ingot_tensor y[] = {layer, ops};
    float *values[2];
    float *gradients[2];
    size_t count;
    for (int i = 0; i < 2; i++) {
        ingot_plan_desc desc = {&y[i], 1, .minimize = ingot_sum(ingot_sin(y[i]), INGOT_ALL_AXES)};
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_ok(ingot_params_clear_gradients(f.params));
        assert_ok(ingot_submit(plan));
        values[i] = read_floats(plan, y[i]);
        gradients[i] = read_all(f.params, INGOT_SLOT_GRADIENT, &count);
        ingot_plan_free(plan);
    }
    assert_near("gradients", gradients[0], gradients[1], count, 1e-5);
    assert_ok(ingot_graph_status(ingot_mse(layer, ops, INGOT_REDUCE_SUM).graph)); // one shape
    assert_near("values", values[0], values[1], ingot_shape_count(ingot_tensor_shape(ops)), 1e-5);
    for (int i = 0; i < 2; i++) {
        free(values[i]);
        free(gradients[i]);
    }
}

static void dense_stacks(void **state) {
    (void)state;
    ingot_tensor y = ingot_dense_stack(X(3, 5), "net", (int64_t[]){7, 2}, 2, INGOT_TANH);
    check_same(y,
               affine(ingot_activate(affine(X(3, 5), "net.0", 7, 5), INGOT_TANH), "net.1", 2, 7));
}

static void convolutions(void **state) {
    (void)state;
    ingot_tensor x = X(2, 4, 5, 6);
    ingot_conv_desc desc = {6, INGOT_SHAPE(3, 2), {{2, 1}, .groups = 2}, .activation = INGOT_SILU};
    ingot_tensor y = ingot_conv(x, "down", &desc);
    ingot_tensor ops =
        ingot_convolve(x, P("down.weight", 6, 2, 3, 2), P("down.bias", 6), &desc.window);
    check_same(y, ingot_activate(ops, INGOT_SILU));

    desc = (ingot_conv_desc){6, desc.size, desc.window, .transposed = true, .no_bias = true};
    y = ingot_conv(x, "up", &desc);
    check_same(y,
               ingot_convolve_transposed(x, P("up.weight", 4, 3, 3, 2), INGOT_NONE, &desc.window));
    assert_null(ingot_params_find(f.params, "up.bias"));
}

static void group_norms(void **state) {
    (void)state;
    ingot_tensor x = X(2, 6, 5);
    ingot_tensor y = ingot_norm(x, "n", &(ingot_norm_desc){INGOT_NORM_GROUP, .groups = 3});
    check_same(y, ingot_group_norm(x, 3, P("n.weight", 6), P("n.bias", 6), 1e-5f));
}

static void batch_norms_follow_the_unbiased_variance_only_while_training(void **state) {
    (void)state;
    for (int training = 1; training >= 0; training--) {
        ingot_graph *graph = ingot_graph_new(f.params);
        ingot_tensor x = ingot_constant(graph, INGOT_F32, INGOT_SHAPE(2, 1), (float[]){1, 5});
        ingot_norm_desc desc = {INGOT_NORM_BATCH, .eps = 1.75f, .training = training};
        ingot_plan *plan = plan_for(ingot_norm(x, "n", &desc));
        assert_ok(ingot_submit(plan));
        assert_ok(ingot_submit(plan));
        float *mean = read_slot(f.params, "n.running_mean", INGOT_SLOT_VALUE);
        float *variance = read_slot(f.params, "n.running_var", INGOT_SLOT_VALUE);
        assert_close("the mean", mean, &(double){0.19 * 3}, 1, 1e-6);
        assert_close("the variance", variance, &(double){0.81 + 0.19 * 8}, 1, 1e-6);
        free(mean);
        free(variance);
        ingot_plan_free(plan);
        ingot_graph_free(graph);
    }
}

static void recurrent_layers(void **state) {
    (void)state;
    ingot_tensor x = X(2, 4, 5);
    ingot_tensor y = ingot_recurrent(x, "r", &(ingot_recurrent_desc){INGOT_CELL_GRU, 3});
    ingot_tensor projected = ingot_linear(x, P("r.weight_ih_l0", 9, 5), P("r.bias_ih_l0", 9));
    ingot_tensor steps = ingot_recur(INGOT_CELL_GRU, ingot_transpose(projected, 0, 1),
                                     P("r.weight_hh_l0", 9, 3), P("r.bias_hh_l0", 9), NULL);
    check_same(y, ingot_transpose(steps, 0, 1));

    // In two pieces, with the state carried over.
    ingot_cell_state carried = {0};
    ingot_recurrent_desc lstm = {INGOT_CELL_LSTM, 3, .state = &carried};
    ingot_tensor pieces[2];
    for (int i = 0; i < 2; i++)
        pieces[i] = ingot_recurrent(ingot_slice(x, 1, 2 * i, 2), "l", &lstm);
    lstm.state = NULL;
    check_same(ingot_concat(pieces, 2, 1), ingot_recurrent(x, "l", &lstm));
}

static void cross_attention(void **state) {
    (void)state;
    ingot_tensor x = X(2, 3, 8);
    ingot_multi_head_desc desc = {{.heads = 2},
                                  .context = trained(f.graph, "c", INGOT_SHAPE(2, 5, 7), 1)};
    ingot_tensor y = ingot_multi_head(x, "a", &desc);
    ingot_tensor mixed =
        ingot_attention(affine(x, "a.q_proj", 8, 8), affine(desc.context, "a.k_proj", 8, 7),
                        affine(desc.context, "a.v_proj", 8, 7), &desc.attention);
    check_same(y, affine(mixed, "a.o_proj", 8, 8));
}

static void transformer_blocks(void **state) {
    (void)state;
    ingot_tensor x = X(3, 5);
    ingot_tensor positions =
        ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(3), (int32_t[]){0, 1, 7});
    ingot_transformer_desc desc = {
        .norm = {INGOT_NORM_RMS},
        .attention = {{.heads = 2, .causal = true}, 1, 4, .positions = positions, .rope.base = 50},
        .mlp = {7, INGOT_SILU, .gated = true},
    };
    ingot_tensor y = ingot_transformer(x, "t", &desc);

    ingot_rope_desc rope = {4, 50};
    ingot_tensor h = ingot_rms_norm(x, P("t.input_layernorm.weight", 5), 1e-5f);
    h = ingot_attention(ingot_rope(affine(h, "t.self_attn.q_proj", 8, 5), positions, &rope),
                        ingot_rope(affine(h, "t.self_attn.k_proj", 4, 5), positions, &rope),
                        affine(h, "t.self_attn.v_proj", 4, 5), &desc.attention.attention);
    x = ingot_add(x, affine(h, "t.self_attn.o_proj", 5, 8));
    h = ingot_rms_norm(x, P("t.post_attention_layernorm.weight", 5), 1e-5f);
    h = ingot_swiglu(affine(h, "t.mlp.gate_proj", 7, 5), affine(h, "t.mlp.up_proj", 7, 5));
    check_same(y, ingot_add(x, affine(h, "t.mlp.down_proj", 5, 7)));

    y = ingot_mlp(x, "m", &(ingot_mlp_desc){7, INGOT_GELU});
    check_same(
        y, affine(ingot_activate(affine(x, "m.up_proj", 7, 5), INGOT_GELU), "m.down_proj", 5, 7));
}

static ingot_tensor power(ingot_tensor x, void *exponent) {
    return ingot_pow(x, *(const float *)exponent);
}

static ingot_tensor skip_around(ingot_tensor x, void *branch) {
    return ingot_residual(x, *(const ingot_branch *)branch);
}

static void nested_branches(void **state) {
    (void)state;
    ingot_tensor x = X(3, 5);
    ingot_branch cube = {power, &(float){3}};
    ingot_branch branches[] = {{power, &(float){2}}, {skip_around, &cube}};
    ingot_tensor parts[] = {ingot_pow(x, 2), ingot_add(x, ingot_pow(x, 3))};
    ingot_tensor sum = ingot_add(parts[0], parts[1]);
    check_same(ingot_parallel(x, branches, 2, INGOT_JOIN_CONCAT, -1), ingot_concat(parts, 2, 1));
    check_same(ingot_parallel(x, branches, 2, INGOT_JOIN_SUM, 0), sum);
    check_same(ingot_parallel(x, branches, 2, INGOT_JOIN_MEAN, 0), ingot_scale(sum, 0.5f));
}

#define layer_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        layer_test(dense_stacks),
        layer_test(convolutions),
        layer_test(group_norms),
        layer_test(batch_norms_follow_the_unbiased_variance_only_while_training),
        layer_test(recurrent_layers),
        layer_test(cross_attention),
        layer_test(transformer_blocks),
        layer_test(nested_branches),
    };
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu"}, &test_device));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ingot_device_close(test_device);
    return failures;
}
