// The ops that continue from a slot's state, against the same ops on whole packed sequences.
#include "graph/fixture.h"

#include <stdlib.h>
#include <string.h>

enum { WIDTH = 32, HEADS = 4, KEY_HEADS = 2, TAPS = 4, SLOTS = 2, TOKENS = 200, PASS = 75 };
enum { CONV_STATE = TAPS * WIDTH, DELTA_STATE = WIDTH / KEY_HEADS * WIDTH };

static ingot_tensor convolution(ingot_tensor x, const ingot_sequences *sequences) {
    float *numbers = random_floats(1, CONV_STATE);
    ingot_tensor weight = ingot_constant(x.graph, INGOT_F32, INGOT_SHAPE(WIDTH, TAPS), numbers);
    free(numbers);
    return ingot_activate(ingot_causal_conv(x, weight, INGOT_NONE, sequences), INGOT_SILU);
}

static ingot_tensor delta_rule(ingot_tensor x, const ingot_sequences *sequences) {
    static const float rates[HEADS] = {-4, -3, -1, 1}, biases[HEADS] = {0, 1, -2, 0.5F};
    ingot_delta_rule_desc desc = {KEY_HEADS, .sequences = *sequences, .norm_eps = 1e-6};
    desc.log_rate = ingot_constant(x.graph, INGOT_F32, INGOT_SHAPE(HEADS), rates);
    desc.step_bias = ingot_constant(x.graph, INGOT_F32, INGOT_SHAPE(HEADS), biases);
    ingot_tensor y =
        ingot_gated_delta_rule(ingot_exp(x), x, ingot_activate(x, INGOT_SILU),
                               ingot_slice(x, 1, 9, HEADS), ingot_slice(x, 1, 1, HEADS), &desc);
    return ingot_cast(y, INGOT_F32);
}

typedef ingot_tensor mixer(ingot_tensor x, const ingot_sequences *sequences);

// Three sequences, of which the last takes over the slot of the first.
static const int starts[] = {0, 7, 150, TOKENS};

static float *whole_sequences(mixer *op, const float *x) {
    int32_t positions[TOKENS];
    for (int s = 0; s < 3; s++)
        for (int i = starts[s]; i < starts[s + 1]; i++)
            positions[i] = i - starts[s];
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_sequences packed = {ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(TOKENS), positions)};
    ingot_tensor y = op(ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(TOKENS, WIDTH), x), &packed);
    ingot_plan *plan = plan_for(y);
    assert_ok(ingot_submit(plan));
    float *result = read_floats(plan, y);
    ingot_plan_free(plan);
    fixture_free(f);
    return result;
}

typedef struct pass {
    float x[PASS][WIDTH], want[PASS][WIDTH];
    int32_t positions[PASS], slots[PASS];
    int count;
} pass;

// Adds up to `most` tokens of a sequence, from `*next` on.
static void add_run(pass *p, int sequence, int *next, int most, const float *x, const float *want) {
    for (; most > 0 && *next < starts[sequence + 1]; most--, ++*next, p->count++) {
        memcpy(p->x[p->count], x + *next * WIDTH, sizeof p->x[0]);
        memcpy(p->want[p->count], want + *next * WIDTH, sizeof p->want[0]);
        p->positions[p->count] = *next - starts[sequence];
        p->slots[p->count] = sequence % SLOTS;
    }
}

// The states start as NaN. The runs are shorter and longer than the convolution, and than the
// tiles of the matrix kernels.
static void check_in_pieces(mixer *op, int64_t state_size, ingot_precision precision,
                            double tolerance) {
    float *x = random_floats(2, (int64_t)TOKENS * WIDTH), *want = whole_sequences(op, x);
    float poison[SLOTS * DELTA_STATE];
    memset(poison, 0xff, sizeof poison);
    fixture f = fixture_new(precision);
    ingot_sequences how = {ingot_input(f.graph, "positions", INGOT_I32, INGOT_SHAPE(PASS)),
                           .slots = ingot_input(f.graph, "slots", INGOT_I32, INGOT_SHAPE(PASS))};
    assert_ok(ingot_buffer_new(
        test_device, &(ingot_buffer_desc){INGOT_SHAPE(SLOTS, state_size), INGOT_F32, poison},
        &how.states));
    ingot_tensor input = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(PASS, WIDTH));
    ingot_tensor y = op(input, &how);
    ingot_plan *plan = plan_for(y);
    for (int turn = 0, outer = 0, middle = starts[1]; outer < TOKENS || middle < starts[2];
         turn++) {
        pass p = {0};
        outer = outer == starts[1] ? starts[2] : outer;
        add_run(&p, 1, &middle, turn % 5 == 4 ? 43 : 1 + turn % 7, x, want);
        add_run(&p, outer < starts[1] ? 0 : 2, &outer, turn == 9 ? 30 : turn % 3, x, want);
        for (int i = p.count; i < PASS; i++)
            p.slots[i] = i % 2 ? -1 : SLOTS;
        assert_ok(ingot_write(plan, input, p.x, sizeof p.x));
        assert_ok(ingot_write(plan, how.positions, p.positions, sizeof p.positions));
        assert_ok(ingot_write(plan, how.slots, p.slots, sizeof p.slots));
        assert_ok(ingot_submit(plan));
        check_output_near(plan, y, p.want[0], tolerance);
    }
    ingot_plan_free(plan);
    ingot_buffer_free(how.states);
    fixture_free(f);
    free(want);
    free(x);
}

static void a_convolution_continues_from_its_slots(void **state) {
    (void)state;
    check_in_pieces(convolution, CONV_STATE, INGOT_PRECISION_F32, 1e-5);
}

static void the_delta_rule_continues_from_its_slots(void **state) {
    (void)state;
    check_in_pieces(delta_rule, DELTA_STATE, INGOT_PRECISION_F32, 1e-5);
}

// On a GPU's matrix units, these are the matrix kernels.
static void the_delta_rule_continues_in_16_bits(void **state) {
    (void)state;
    check_in_pieces(delta_rule, DELTA_STATE, INGOT_PRECISION_F16, 2e-3);
    check_in_pieces(delta_rule, DELTA_STATE, INGOT_PRECISION_BF16, 1.6e-2);
}

static void a_convolution_takes_in_its_silu(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(PASS, WIDTH));
    ingot_plan *plan = plan_for(convolution(x, NULL));
    assert_int_equal(count_launches(plan, "causal_conv"), 1);
    assert_int_equal(count_launches(plan, "activation"), 0);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void wrong_states_are_refused(void **state) {
    (void)state;
    ingot_buffer *states;
    assert_ok(ingot_buffer_new(test_device, &(ingot_buffer_desc){INGOT_SHAPE(SLOTS, 5), INGOT_F32},
                               &states));
    for (int i = 0; i < 4; i++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(PASS, WIDTH));
        ingot_tensor ints = ingot_input(f.graph, "ints", INGOT_I32, INGOT_SHAPE(PASS));
        ingot_sequences how = {ints, states, i / 2 ? ints : INGOT_NONE};
        (i % 2 ? convolution : delta_rule)(x, &how);
        assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_ARGUMENT,
                       i / 2 ? "the states must be f32 [slots, " : "must be given together");
        fixture_free(f);
    }
    ingot_buffer_free(states);
}

static void wrong_options_of_the_delta_rule_are_refused(void **state) {
    (void)state;
    static const char *const messages[] = {"`norm_eps` must be", "must be given together",
                                           "`log_rate`"};
    for (int i = 0; i < 3; i++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(PASS, WIDTH));
        ingot_tensor gates = ingot_slice(x, 1, 0, HEADS);
        ingot_tensor wide = ingot_input(f.graph, "wide", INGOT_F32, INGOT_SHAPE(HEADS + 1));
        ingot_delta_rule_desc descs[] = {
            {.norm_eps = -1}, {.step_bias = wide}, {.log_rate = wide, .step_bias = wide}};
        ingot_gated_delta_rule(x, x, x, gates, gates, &descs[i]);
        assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_ARGUMENT, messages[i]);
        fixture_free(f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolution_continues_from_its_slots),
        cmocka_unit_test(the_delta_rule_continues_from_its_slots),
        cmocka_unit_test(the_delta_rule_continues_in_16_bits),
        cmocka_unit_test(a_convolution_takes_in_its_silu),
        cmocka_unit_test(wrong_states_are_refused),
        cmocka_unit_test(wrong_options_of_the_delta_rule_are_refused),
    };
    return run_on_devices(tests);
}
