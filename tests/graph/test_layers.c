// What a user does with a layer: sets its weights, reads, adds up and clears its gradients, freezes
// it and carries its state. tests/ops/layers.c checks each one's values and gradients.
#include "graph/fixture.h"

#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static ingot_tensor dense(ingot_tensor x) {
    return ingot_dense(x, "l", &(ingot_dense_desc){5, INGOT_TANH});
}

static ingot_tensor stack(ingot_tensor x) {
    return ingot_dense_stack(x, "l", (int64_t[]){7, 5}, 2, INGOT_TANH);
}

static ingot_tensor embedding(ingot_tensor x) {
    ingot_tensor ids = ingot_constant(x.graph, INGOT_I32, INGOT_SHAPE(3), (int32_t[]){4, 0, 4});
    return ingot_mul(x, ingot_embedding(ids, "l", &(ingot_embedding_desc){5, 13}));
}

static ingot_tensor conv1d(ingot_tensor x) {
    return ingot_conv(x, "l", &(ingot_conv_desc){5, INGOT_SHAPE(4), {{2}, {2}, {3}}});
}

static ingot_tensor conv2d(ingot_tensor x) {
    return ingot_conv(x, "l", &(ingot_conv_desc){5, INGOT_SHAPE(3, 2)});
}

static ingot_tensor conv_transposed(ingot_tensor x) {
    return ingot_conv(x, "l", &(ingot_conv_desc){5, INGOT_SHAPE(3, 2), .transposed = true});
}

static ingot_tensor layer_norm(ingot_tensor x) {
    return ingot_norm(x, "l", NULL);
}

static ingot_tensor rms_norm(ingot_tensor x) {
    return ingot_norm(x, "l", &(ingot_norm_desc){INGOT_NORM_RMS});
}

static ingot_tensor group_norm(ingot_tensor x) {
    return ingot_norm(x, "l", &(ingot_norm_desc){INGOT_NORM_GROUP, .groups = 3});
}

static ingot_tensor batch_norm(ingot_tensor x) {
    return ingot_norm(x, "l", &(ingot_norm_desc){INGOT_NORM_BATCH, .training = true});
}

static ingot_tensor lstm(ingot_tensor x) {
    return ingot_recurrent(x, "l", &(ingot_recurrent_desc){INGOT_CELL_LSTM, 5});
}

static ingot_tensor gru(ingot_tensor x) {
    return ingot_recurrent(x, "l", &(ingot_recurrent_desc){INGOT_CELL_GRU, 5});
}

static ingot_tensor rnn(ingot_tensor x) {
    return ingot_recurrent(x, "l", &(ingot_recurrent_desc){INGOT_CELL_TANH, 5});
}

static ingot_tensor swiglu(ingot_tensor x) {
    return ingot_mlp(x, "l", &(ingot_mlp_desc){19, INGOT_SILU, .gated = true});
}

// A bias of the keys would have no gradient.
static const ingot_multi_head_desc heads = {{3, .causal = true}, 1, 6, .no_bias = true};

static ingot_tensor multi_head(ingot_tensor x) {
    return ingot_multi_head(x, "l", &heads);
}

static ingot_tensor transformer(ingot_tensor x) {
    return ingot_transformer(
        x, "l", &(ingot_transformer_desc){.attention = heads, .mlp = {19, INGOT_GELU}});
}

static ingot_tensor square_dense(void *name, ingot_tensor x) {
    return ingot_dense(x, name, &(ingot_dense_desc){13, INGOT_TANH});
}

static ingot_tensor skip_around(void *branch, ingot_tensor x) {
    return ingot_residual(x, *(const ingot_branch *)branch);
}

static ingot_tensor mean_of_two(void *branches, ingot_tensor x) {
    return ingot_parallel(x, branches, 2, INGOT_JOIN_MEAN, 0);
}

static ingot_tensor branches(ingot_tensor x) {
    ingot_branch inner = {square_dense, "l.inner"};
    ingot_branch both[] = {{square_dense, "l.outer"}, {skip_around, &inner}};
    return ingot_residual(x, (ingot_branch){mean_of_two, both});
}

typedef struct layer {
    const char *name;
    ingot_tensor (*apply)(ingot_tensor x); // its parameters' names start with "l."
    ingot_shape shape;
} layer;

// clang-format off
#define ROWS {3, {2, 3, 13}}
#define IMAGES {4, {2, 3, 7, 5}}
// clang-format on

static const layer layers[] = {
    {"dense", dense, ROWS},
    {"dense_stack", stack, ROWS},
    {"embedding", embedding, ROWS},
    {"conv1d", conv1d, ROWS},
    {"conv2d", conv2d, IMAGES},
    {"conv_transposed", conv_transposed, IMAGES},
    {"layer_norm", layer_norm, ROWS},
    {"rms_norm", rms_norm, ROWS},
    {"group_norm", group_norm, IMAGES},
    {"batch_norm", batch_norm, IMAGES},
    {"lstm", lstm, ROWS},
    {"gru", gru, ROWS},
    {"rnn", rnn, ROWS},
    {"swiglu", swiglu, ROWS},
    {"multi_head", multi_head, ROWS},
    {"transformer", transformer, ROWS},
    {"branches", branches, ROWS},
};

// A layer whose input is the parameter "x", which comes first in the store.
typedef struct trial {
    fixture f;
    ingot_tensor x, loss;
    ingot_plan *plan;
    size_t inputs, count; // the elements of x, and of all trained parameters
    float *gradients;     // of one pass
} trial;

static ingot_plan *compile_training(const trial *t, ingot_optimizer *optimizer) {
    ingot_plan *plan;
    ingot_plan_desc desc = {.minimize = t->loss, .optimizer = optimizer};
    assert_ok(ingot_compile(t->f.graph, &desc, &plan));
    return plan;
}

// The store's gradients are these multiples of one pass's.
static void check_gradients(const trial *t, float of_input, float of_layer) {
    size_t count;
    float *got = read_all(t->f.params, INGOT_SLOT_GRADIENT, &count);
    float *want = allocate(count, sizeof *want);
    for (size_t i = 0; i < count; i++)
        want[i] = t->gradients[i] * (i < t->inputs ? of_input : of_layer);
    assert_near("the input's gradient", got, want, t->inputs, 1e-5);
    assert_near("the layer's gradients", got + t->inputs, want + t->inputs, count - t->inputs,
                1e-5);
    free(got);
    free(want);
}

static void gradients_add_up_and_clear(const trial *t) {
    assert_ok(ingot_accumulate(t->plan));
    assert_ok(ingot_accumulate(t->plan));
    check_gradients(t, 3, 3);
    assert_ok(ingot_params_clear_gradients(t->f.params));
    check_gradients(t, 0, 0);

    ingot_tensor gradient;
    ingot_gradients(t->loss, INGOT_NONE, &t->x, 1, &gradient);
    ingot_plan *plan = plan_for(gradient);
    assert_ok(ingot_submit(plan));
    float *got = read_floats(plan, gradient);
    assert_near("the gradient as a tensor", got, t->gradients, t->inputs, 1e-5);
    check_gradients(t, 0, 0);
    free(got);
    ingot_plan_free(plan);
}

static float loss_at(const trial *t, const char *name, const float *values, const float *direction,
                     float distance) {
    int64_t count = ingot_shape_count(ingot_params_find(t->f.params, name)->shape);
    float *moved = allocate(count, sizeof *moved);
    for (int64_t i = 0; i < count; i++)
        moved[i] = values[i] + distance * direction[i];
    assert_ok(ingot_params_write(t->f.params, name, INGOT_SLOT_VALUE, INGOT_F32, moved, count));
    free(moved);
    assert_ok(ingot_accumulate(t->plan));
    return read_number(t->plan, t->loss);
}

// Setting any one parameter a little way along its gradient raises the loss as that promises.
static void weights_that_are_set_take_effect(const trial *t) {
    const float *gradient = t->gradients;
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(t->f.params, i)) != NULL; i++) {
        const ingot_param_desc *desc = ingot_params_find(t->f.params, name);
        if (desc->role != INGOT_PARAM_TRAINED)
            continue;
        int64_t count = ingot_shape_count(desc->shape);
        float slope = 0;
        for (int64_t j = 0; j < count; j++)
            slope = hypotf(slope, gradient[j]);
        require(slope > 0, "%s has no gradient", name);
        float *values = read_slot(t->f.params, name, INGOT_SLOT_VALUE);
        float rise = loss_at(t, name, values, gradient, 0.01f / slope);
        rise -= loss_at(t, name, values, gradient, -0.01f / slope);
        assert_close(name, &rise, &(double){0.02 * slope}, 1, 0.01);
        loss_at(t, name, values, gradient, 0);
        free(values);
        gradient += count;
    }
    assert_ok(ingot_params_clear_gradients(t->f.params));
}

// Takes a step of plain SGD, which moves what is not frozen against its gradient.
static void check_step(const trial *t, ingot_plan *plan, float rate, bool frozen) {
    size_t count;
    float *want = read_all(t->f.params, INGOT_SLOT_VALUE, &count);
    for (size_t i = 0; i < (frozen ? t->inputs : count); i++)
        want[i] -= rate * t->gradients[i];
    assert_ok(ingot_submit(plan));
    float *got = read_all(t->f.params, INGOT_SLOT_VALUE, &count);
    assert_near("the input", got, want, t->inputs, 1e-5);
    assert_near("the layer", got + t->inputs, want + t->inputs, count - t->inputs,
                frozen ? 0 : 1e-5);
    free(got);
    free(want);
}

static void freezing_stops_the_layer_but_not_what_flows_through_it(const trial *t) {
    assert_ok(ingot_params_freeze(t->f.params, "l", true));
    ingot_plan *plan = compile_training(t, NULL);
    assert_ok(ingot_submit(plan));
    check_gradients(t, 1, 0);
    ingot_plan_free(plan);
    assert_ok(ingot_params_clear_gradients(t->f.params));

    ingot_optimizer_desc sgd = ingot_sgd(0.5f, 0);
    ingot_optimizer *optimizer;
    assert_ok(ingot_params_freeze(t->f.params, "l", false));
    assert_ok(ingot_optimizer_new(t->f.params, &sgd, &optimizer));
    plan = compile_training(t, optimizer);
    float *x = read_slot(t->f.params, "x", INGOT_SLOT_VALUE);
    for (int frozen = 1; frozen >= 0; frozen--) {
        assert_ok(ingot_params_write(t->f.params, "x", INGOT_SLOT_VALUE, INGOT_F32, x, t->inputs));
        assert_ok(ingot_params_freeze(t->f.params, "l", frozen));
        check_step(t, plan, sgd.rate, frozen);
    }
    free(x);
    ingot_plan_free(plan);
    ingot_optimizer_free(optimizer);
}

static void check_layer(void **state) {
    const layer *l = *state;
    trial t = {fixture_new(INGOT_PRECISION_F32), .inputs = ingot_shape_count(l->shape)};
    t.x = trained(t.f.graph, "x", l->shape, 1);
    ingot_tensor y = l->apply(t.x);
    ingot_shape shape = ingot_tensor_shape(y);
    float *upstream = random_floats(1, ingot_shape_count(shape));
    t.loss = ingot_dot(y, ingot_constant(t.f.graph, INGOT_F32, shape, upstream));
    free(upstream);
    t.plan = compile_training(&t, NULL);
    assert_ok(ingot_accumulate(t.plan));
    t.gradients = read_all(t.f.params, INGOT_SLOT_GRADIENT, &t.count);

    gradients_add_up_and_clear(&t);
    weights_that_are_set_take_effect(&t);
    freezing_stops_the_layer_but_not_what_flows_through_it(&t);
    free(t.gradients);
    ingot_plan_free(t.plan);
    fixture_free(t.f);
}

static void batch_norms_follow_the_unbiased_variance_only_while_training(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    // One graph, so that the second plan has a training norm that it does not need.
    ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(2, 1), (float[]){1, 5});
    for (int training = 1; training >= 0; training--) {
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
    }
    fixture_free(f);
}

static void recurrent_layers_stack_under_one_name(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(1, 2, 3));
    for (int depth = 0; depth < 2; depth++)
        x = ingot_recurrent(x, "l", &(ingot_recurrent_desc){.hidden = 5, .layer = depth});
    assert_ok(ingot_graph_get_status(f.graph));
    assert_int_equal(ingot_params_find(f.params, "l.weight_ih_l0")->shape.dims[1], 3);
    assert_int_equal(ingot_params_find(f.params, "l.weight_ih_l1")->shape.dims[1], 5);
    assert_string_equal(ingot_params_name(f.params, 7), "l.bias_hh_l1");
    ingot_recurrent(x, "l", &(ingot_recurrent_desc){.hidden = 5, .layer = -1});
    assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_ARGUMENT, "`layer` -1");
    fixture_free(f);
}

enum { STEPS = 4, INPUTS = 13, HIDDEN = 5 };

// A plan for one step, whose state stays in the store from each run to the next.
static ingot_plan *compile_stepper(ingot_tensor x, ingot_cell cell, ingot_tensor *y) {
    ingot_param_desc desc = {INGOT_SHAPE(1, HIDDEN), .role = INGOT_PARAM_STATE};
    ingot_cell_state kept = {ingot_param(x.graph, "hidden", &desc)};
    if (cell == INGOT_CELL_LSTM)
        kept.cell = ingot_param(x.graph, "cell", &desc);
    ingot_cell_state next = kept;
    *y = ingot_recurrent(x, "l", &(ingot_recurrent_desc){cell, HIDDEN, .state = &next});
    ingot_assign(kept.hidden, next.hidden);
    if (cell == INGOT_CELL_LSTM)
        ingot_assign(kept.cell, next.cell);
    return plan_for(*y);
}

static void a_sequence_may_come_a_step_at_a_time(void **state) {
    (void)state;
    float *sequence = random_floats(2, STEPS * INPUTS);
    for (ingot_cell cell = INGOT_CELL_LSTM; cell <= INGOT_CELL_TANH; cell++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x =
            ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(1, STEPS, INPUTS), sequence);
        ingot_tensor y = ingot_recurrent(x, "l", &(ingot_recurrent_desc){cell, HIDDEN});
        ingot_plan *plan = plan_for(y);
        assert_ok(ingot_submit(plan));
        float *whole = read_floats(plan, y);
        ingot_plan_free(plan);

        x = ingot_input(f.graph, "step", INGOT_F32, INGOT_SHAPE(1, 1, INPUTS));
        plan = compile_stepper(x, cell, &y);
        for (int step = 0; step < STEPS; step++) {
            write_floats(plan, x, sequence + step * INPUTS);
            assert_ok(ingot_submit(plan));
            float *got = read_floats(plan, y);
            assert_near("a step", got, whole + step * HIDDEN, HIDDEN, 1e-5);
            free(got);
        }
        free(whole);
        ingot_plan_free(plan);
        fixture_free(f);
    }
    free(sequence);
}

// The two have the same values, and give every parameter the same gradient.
static void check_same(fixture f, ingot_tensor got, ingot_tensor want) {
    ingot_tensor y[] = {got, want};
    float *values[2];
    float *gradients[2];
    size_t count;
    for (int i = 0; i < 2; i++) {
        ingot_plan_desc desc = {&y[i], 1, .minimize = ingot_dot(y[i], ingot_stop_gradient(want))};
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_ok(ingot_params_clear_gradients(f.params));
        assert_ok(ingot_submit(plan));
        values[i] = read_floats(plan, y[i]);
        gradients[i] = read_all(f.params, INGOT_SLOT_GRADIENT, &count);
        ingot_plan_free(plan);
    }
    assert_near("gradients", gradients[0], gradients[1], count, 1e-5);
    assert_near("values", values[0], values[1], ingot_shape_count(ingot_tensor_shape(want)), 1e-5);
    for (int i = 0; i < 2; i++) {
        free(values[i]);
        free(gradients[i]);
    }
}

static void gradients_flow_through_a_state_that_is_passed_on(void **state) {
    (void)state;
    for (ingot_cell cell = INGOT_CELL_LSTM; cell <= INGOT_CELL_TANH; cell++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(3, 7, INPUTS), 1);
        ingot_cell_state carried = {0};
        ingot_recurrent_desc desc = {cell, HIDDEN, .state = &carried};
        ingot_tensor pieces[2];
        for (int i = 0; i < 2; i++)
            pieces[i] = ingot_recurrent(ingot_slice(x, 1, 3 * i, 3 + i), "l", &desc);
        desc.state = NULL;
        check_same(f, ingot_concat(pieces, 2, 1), ingot_recurrent(x, "l", &desc));
        fixture_free(f);
    }
}

static void a_block_whose_branches_are_dropped_passes_its_input_on(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = trained(f.graph, "x", (ingot_shape)ROWS, 1);
    ingot_transformer_desc desc = {.attention = heads, .mlp = {19, INGOT_GELU}, .dropout = 1};
    check_same(f, ingot_transformer(x, "l", &desc), x);
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batch_norms_follow_the_unbiased_variance_only_while_training),
        cmocka_unit_test(recurrent_layers_stack_under_one_name),
        cmocka_unit_test(a_sequence_may_come_a_step_at_a_time),
        cmocka_unit_test(gradients_flow_through_a_state_that_is_passed_on),
        cmocka_unit_test(a_block_whose_branches_are_dropped_passes_its_input_on),
    };
    struct CMUnitTest all[IG_COUNT(tests) + IG_COUNT(layers)];
    memcpy(all, tests, sizeof tests);
    for (size_t i = 0; i < IG_COUNT(layers); i++)
        all[IG_COUNT(tests) + i] =
            (struct CMUnitTest){layers[i].name, check_layer, .initial_state = (void *)&layers[i]};
    return run_on_devices(all);
}
