// Debug plans: what they keep, and the faults that they find.
#include "graph/fixture.h"

#include "ops/ops.h"

#include <math.h>
#include <stdlib.h>

static ingot_plan *debug_plan(fixture f, ingot_plan_desc desc) {
    ingot_plan *plan;
    desc.debug = true;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    return plan;
}

static void check_kept(ingot_plan *plan, const char *name, ingot_slot slot, const double *want,
                       size_t count) {
    float *got = allocate((int64_t)count, sizeof *got);
    assert_ok(ingot_inspect(plan, name, slot, got, count));
    assert_close(name, got, want, count, 1e-5);
    free(got);
}

static void keeps_named_tensors_and_their_gradients(void **state) {
    (void)state;
    for (int half = 0; half < 2; half++) {
        fixture f = fixture_new(half ? INGOT_PRECISION_F16 : INGOT_PRECISION_F32);
        ingot_tensor w = ingot_param(f.graph, "w", &(ingot_param_desc){INGOT_SHAPE(3), .scale = 2});
        ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(3));
        ingot_tensor h = ingot_named(ingot_mul(x, w), "h");
        ingot_tensor part = ingot_named(ingot_slice(h, 0, 1, 2), "part");
        ingot_named(ingot_exp(h), "unused");
        ingot_optimizer_desc sgd = ingot_sgd(0, 0); // which starts the loss scale
        ingot_plan_desc desc = {.minimize =
                                    ingot_add(ingot_dot(part, part), ingot_sum(h, INGOT_ALL_AXES))};
        assert_ok(ingot_optimizer_new(f.params, &sgd, &desc.optimizer));
        ingot_plan *plan = debug_plan(f, desc);
        write_floats(plan, x, (float[]){1, 2, -3});
        assert_ok(ingot_submit(plan));
        assert_true(read_number(plan, desc.minimize) == 52);

        check_kept(plan, "x", INGOT_SLOT_VALUE, (double[]){1, 2, -3}, 3);
        check_kept(plan, "h", INGOT_SLOT_VALUE, (double[]){2, 4, -6}, 3);
        check_kept(plan, "h", INGOT_SLOT_GRADIENT, (double[]){1, 9, -11}, 3);
        check_kept(plan, "part", INGOT_SLOT_VALUE, (double[]){4, -6}, 2);
        check_kept(plan, "part", INGOT_SLOT_GRADIENT, (double[]){8, -12}, 2);
        float got[3];
        assert_refused(ingot_inspect(plan, "x", INGOT_SLOT_GRADIENT, got, 3), INGOT_ERROR_NOT_FOUND,
                       "only the value of \"x\"");
        assert_refused(ingot_inspect(plan, "unused", INGOT_SLOT_VALUE, got, 3),
                       INGOT_ERROR_NOT_FOUND, "no tensor \"unused\"");
        assert_refused(ingot_inspect(plan, "h", INGOT_SLOT_VALUE, got, 2), INGOT_ERROR_ARGUMENT,
                       "[3], which is 3 elements, not 2");
        ingot_plan_free(plan);

        plan = plan_for(h);
        assert_refused(ingot_inspect(plan, "h", INGOT_SLOT_VALUE, got, 3), INGOT_ERROR_ARGUMENT,
                       "`debug`");
        ingot_plan_free(plan);
        ingot_optimizer_free(desc.optimizer);
        fixture_free(f);
    }
}

enum { BATCH = 2, HEADS = 4, KEY_HEADS = 2, QUERIES = 3, KEYS = 5, HEAD_SIZE = 2 };

// One query's row of probabilities, and of the gradient that the sum of the result gives them.
static void attend(const float *q, const float *k, const float *v, int seen, double *weights,
                   double *gradients) {
    double sum = 0;
    for (ptrdiff_t key = 0; key < KEYS; key++) {
        ptrdiff_t at = key * KEY_HEADS * HEAD_SIZE;
        weights[key] = key < seen ? exp((q[0] * k[at] + q[1] * k[at + 1]) / sqrt(HEAD_SIZE)) : 0;
        gradients[key] = v[at] + v[at + 1];
        sum += weights[key];
    }
    for (int key = 0; key < seen; key++)
        weights[key] /= sum;
}

static void keeps_the_scores_and_probabilities_of_attention(void **state) {
    (void)state;
    enum { COUNT = BATCH * HEADS * QUERIES * KEYS };
    const int32_t lengths[BATCH] = {0, 4};
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_attention_desc how = {
        HEADS, .key_lengths = ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(BATCH), lengths)};
    ingot_shape keys = INGOT_SHAPE(BATCH, KEYS, (int64_t)KEY_HEADS * HEAD_SIZE);
    ingot_tensor out = ingot_attention(
        trained(f.graph, "q", INGOT_SHAPE(BATCH, QUERIES, (int64_t)HEADS * HEAD_SIZE), 1),
        trained(f.graph, "k", keys, 1), trained(f.graph, "v", keys, 1), &how);
    ingot_plan *plan = debug_plan(
        f, (ingot_plan_desc){.minimize = ingot_sum(ingot_named(out, "mix"), INGOT_ALL_AXES)});
    assert_ok(ingot_submit(plan));
    assert_ok(ingot_plan_wait(plan));

    float *q = read_slot(f.params, "q", INGOT_SLOT_VALUE);
    float *k = read_slot(f.params, "k", INGOT_SLOT_VALUE);
    float *v = read_slot(f.params, "v", INGOT_SLOT_VALUE);
    double weights[COUNT], gradients[COUNT];
    for (ptrdiff_t row = 0; row < COUNT / KEYS; row++) {
        ptrdiff_t item = row / QUERIES / HEADS, head = row / QUERIES % HEADS;
        ptrdiff_t first = (item * KEYS * KEY_HEADS + head / (HEADS / KEY_HEADS)) * HEAD_SIZE;
        attend(q + ((item * QUERIES + row % QUERIES) * HEADS + head) * HEAD_SIZE, k + first,
               v + first, lengths[item], weights + row * KEYS, gradients + row * KEYS);
    }
    check_kept(plan, "mix.probabilities", INGOT_SLOT_VALUE, weights, COUNT);
    check_kept(plan, "mix.probabilities", INGOT_SLOT_GRADIENT, gradients, COUNT);
    float scores[COUNT];
    assert_ok(ingot_inspect(plan, "mix.scores", INGOT_SLOT_VALUE, scores, COUNT));
    const ptrdiff_t last = COUNT - KEYS;
    assert_true(scores[0] == -INFINITY && scores[last + 4] == -INFINITY);
    assert_true(fabs(scores[last] - scores[last + 1] - log(weights[last] / weights[last + 1])) <
                1e-5);
    assert_ok(ingot_inspect(plan, "mix.scores", INGOT_SLOT_GRADIENT, scores, COUNT));
    free(q);
    free(k);
    free(v);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void the_probabilities_of_a_tree_leave_out_other_branches(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor positions =
        ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(3), (int32_t[]){0, 1, 1});
    ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(3, 1), (float[3]){0});
    ingot_attention_desc how = {1, .causal = true, .packed_positions = positions, .trees = true};
    ingot_tensor out = ingot_named(ingot_attention(x, x, x, &how), "mix");
    ingot_plan *plan = debug_plan(f, (ingot_plan_desc){&out, 1});
    assert_ok(ingot_submit(plan));
    check_kept(plan, "mix.probabilities", INGOT_SLOT_VALUE,
               (double[]){1, 0, 0, 0.5, 0.5, 0, 0.5, 0, 0.5}, 9);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void a_transformer_has_the_same_gradients_and_no_fault(void **state) {
    (void)state;
    float *gradients[2];
    size_t count;
    for (int debug = 0; debug < 2; debug++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        model m = model_new(f.graph, 21);
        ingot_plan *plan;
        assert_ok(
            ingot_compile(f.graph, &(ingot_plan_desc){.minimize = m.loss, .debug = debug}, &plan));
        model_feed(&m, plan, (int[]){7, 11}, 2);
        assert_ok(ingot_submit(plan));
        assert_ok(ingot_plan_wait(plan));
        gradients[debug] = read_all(f.params, INGOT_SLOT_GRADIENT, &count);
        ingot_plan_free(plan);
        fixture_free(f);
    }
    assert_near("the gradients", gradients[1], gradients[0], count, 1e-5);
    free(gradients[0]);
    free(gradients[1]);
}

static void names_the_first_op_to_produce_nan(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor gain =
        ingot_param(f.graph, "fc.gain", &(ingot_param_desc){INGOT_SHAPE(3), .scale = 1});
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(3));
    ingot_tensor root = ingot_named(ingot_sqrt(ingot_mul(x, gain)), "root");
    ingot_plan *plan = debug_plan(f, (ingot_plan_desc){.minimize = ingot_dot(root, root)});
    const struct {
        float x[3];
        const char *words;
    } cases[] = {
        {{1, 4, -1}, "sqrt, in layer \"fc\", produced NaN at element 2 of \"root\" [3]"},
        {{1, NAN, -1}, "input holds NaN at element 1 of \"x\" [3]"},
        {{0, 1, 1}, "going backward, NaN at element 0"},
    };
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        assert_ok(ingot_params_clear_gradients(f.params));
        write_floats(plan, x, cases[i].x);
        assert_ok(ingot_submit(plan));
        assert_refused(ingot_plan_wait(plan), INGOT_ERROR_NUMERIC, cases[i].words);
        assert_ok(ingot_plan_wait(plan));
    }
    ingot_plan_free(plan);
    fixture_free(f);
}

// Fills its result, shifted by so many elements.
static void lower_stray(ig_node *node, ig_emitter *emitter) {
    ig_rows y = ig_rows_of(node->out[0]);
    y.view.offset +=
        (uint64_t)(*(const int *)node->attributes * (int64_t)ingot_dtype_size(y.view.dtype));
    ig_emit_fill(emitter, y, 1);
}

static void names_the_first_op_to_write_outside_its_buffer(void **state) {
    (void)state;
    static const ig_op stray_op = {"stray", .lower = lower_stray};
    for (int i = 0; i < 6; i++) {
        int shift = i % 3 - 1;
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor y = IG_RECORD(f.graph, &stray_op, IG_ATTRIBUTES(shift),
                                   IG_OUT({i < 3 ? INGOT_F32 : INGOT_BF16, INGOT_SHAPE(5)}));
        y = ingot_exp(y);
        ingot_plan *plan = debug_plan(f, (ingot_plan_desc){&y, 1});
        assert_ok(ingot_submit(plan));
        if (shift)
            assert_refused(ingot_plan_wait(plan), INGOT_ERROR_DEVICE, "stray wrote outside");
        else
            assert_ok(ingot_plan_wait(plan));
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_named_tensors_and_their_gradients),
        cmocka_unit_test(keeps_the_scores_and_probabilities_of_attention),
        cmocka_unit_test(the_probabilities_of_a_tree_leave_out_other_branches),
        cmocka_unit_test(a_transformer_has_the_same_gradients_and_no_fault),
        cmocka_unit_test(names_the_first_op_to_produce_nan),
        cmocka_unit_test(names_the_first_op_to_write_outside_its_buffer),
    };
    return run_on_devices(tests);
}
