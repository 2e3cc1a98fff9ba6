// Drawing tokens on the device: their frequencies against a sort in doubles, and the history.
#include "graph/fixture.h"

#include "base/random.h"
#include "ingot/decoding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 50, ROOM = 8 }; // each row has so much of the history

typedef struct drawer {
    fixture f;
    int vocabulary;
    ingot_buffer *history;
    ingot_plan *plan;
    ingot_tensor logits, draws, outputs[2]; // the tokens; and row 1's, as recalled afterwards
} drawer;

static drawer drawer_new(int vocabulary) {
    drawer d = {fixture_new(INGOT_PRECISION_F32), vocabulary};
    assert_ok(ingot_buffer_new(
        test_device, &(ingot_buffer_desc){INGOT_SHAPE(ROWS * ROOM), INGOT_I32}, &d.history));
    d.logits = ingot_input(d.f.graph, "logits", INGOT_F32, INGOT_SHAPE(ROWS, vocabulary));
    d.draws = ingot_input(d.f.graph, "draws", INGOT_I32, INGOT_SHAPE(ROWS, INGOT_DRAW_WORDS));
    d.outputs[0] = ingot_draw_tokens(d.logits, d.draws, d.history);
    d.outputs[1] = ingot_recall_tokens(
        d.history, ingot_constant(d.f.graph, INGOT_I32, INGOT_SHAPE(2), (int32_t[]){ROOM + 1, -1}));
    assert_ok(ingot_compile(d.f.graph, &(ingot_plan_desc){d.outputs, 2}, &d.plan));
    return d;
}

static void drawer_free(drawer d) {
    ingot_plan_free(d.plan);
    ingot_buffer_free(d.history);
    fixture_free(d.f);
}

static void set_logits(const drawer *d, const float *row) {
    float *all = allocate(ROWS, d->vocabulary * sizeof *all);
    for (size_t i = 0; i < ROWS; i++)
        memcpy(all + i * d->vocabulary, row, d->vocabulary * sizeof *all);
    write_floats(d->plan, d->logits, all);
    free(all);
}

static void run(const drawer *d, const ingot_draw draws[ROWS], int32_t tokens[ROWS]) {
    assert_ok(ingot_write(d->plan, d->draws, draws, ROWS * sizeof *draws));
    assert_ok(ingot_submit(d->plan));
    assert_ok(ingot_read(d->plan, d->outputs[0], tokens, ROWS * sizeof *tokens));
}

// Each token's probability, by the definitions. The vocabulary is short enough for n^2 steps.
static double *probabilities(const float *logits, int count, ingot_draw how) {
    double *weights = allocate(count, sizeof *weights), *kept = allocate(count, sizeof *kept);
    double top = -INFINITY, total = 0, sum = 0;
    for (int i = 0; i < count; i++)
        top = fmax(top, logits[i]);
    for (int i = 0; i < count; i++) {
        int ahead = 0;
        for (int j = 0; j < count; j++)
            ahead += logits[j] > logits[i];
        weights[i] = how.top_k && ahead >= how.top_k ? 0 : exp((logits[i] - top) / how.temperature);
        total += weights[i];
    }
    for (int i = 0; i < count; i++) {
        double ahead = 0;
        for (int j = 0; how.top_p > 0 && j < count; j++)
            ahead += logits[j] > logits[i] ? weights[j] : 0;
        if ((how.top_p == 0 || ahead < how.top_p * total) && weights[i] >= how.min_p)
            sum += kept[i] = weights[i];
    }
    for (int i = 0; i < count; i++)
        kept[i] /= sum;
    free(weights);
    return kept;
}

// No token that is left out is drawn, and the likely ones, and the rest together, are drawn as
// often as they should be. Rows differ in their seeds, and rounds in their lengths.
static void check_frequencies(const drawer *d, const float *logits, ingot_draw how, int rounds) {
    double *want = probabilities(logits, d->vocabulary, how), total = rounds * ROWS;
    int *counts = allocate(d->vocabulary, sizeof *counts);
    for (int round = 0; round < rounds; round++) {
        ingot_draw draws[ROWS];
        int32_t tokens[ROWS];
        for (int i = 0; i < ROWS; i++) {
            draws[i] = how;
            draws[i].start = ROWS * ROOM;
            draws[i].length = 1 + round;
            draws[i].seed[i % 2] = (uint32_t)i;
        }
        run(d, draws, tokens);
        for (int i = 0; i < ROWS; i++) {
            assert_in_range(tokens[i], 0, d->vocabulary - 1);
            require(want[tokens[i]] > 0, "%d was drawn, and is left out", tokens[i]);
            counts[tokens[i]]++;
        }
    }
    double rare[2] = {0};
    for (int id = 0; id <= d->vocabulary; id++) {
        double p = id < d->vocabulary ? want[id] : rare[0];
        double got = id < d->vocabulary ? counts[id] : rare[1];
        if (id < d->vocabulary && p * total < 20) {
            rare[0] += p;
            rare[1] += got;
        } else {
            require(fabs(got - p * total) <= 4 * sqrt(fabs(total * p * (1 - p))) + 1e-6,
                    "at temperature %g, top-k %d, top-p %g and min-p %g, %d was drawn %g times and "
                    "not about %g",
                    how.temperature, how.top_k, how.top_p, how.min_p, id, got, p * total);
        }
    }
    free(counts);
    free(want);
}

static const ingot_draw ways[] = {
    {.temperature = 1},
    {.temperature = 0.5F},
    {.temperature = 1, .top_k = 2},
    {.temperature = 1, .top_k = 9},
    {.temperature = 2, .top_k = 1500},
    {.temperature = 1, .top_p = 0.55F},
    {.temperature = 1, .top_p = 1e-9F},
    {.temperature = 1, .top_k = 3, .top_p = 0.75F},
    {.temperature = 1, .min_p = 0.3F},
    {.temperature = 1, .min_p = 1},
    {.temperature = 0.5F, .top_k = 4, .top_p = 0.95F, .min_p = 0.3F},
};

static void draws_follow_temperature_top_k_top_p_and_min_p(void **state) {
    (void)state;
    const float logits[] = {logf(2), 0, -INFINITY, logf(4), logf(3)};
    drawer d = drawer_new(5);
    set_logits(&d, logits);
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        check_frequencies(&d, logits, ways[i],
                          ingot_device_get_info(test_device)->software ? 20 : 200);
    drawer_free(d);
}

// The likely tokens lie in several groups' spans, and the cuts fall among equals.
static void a_large_vocabulary_is_drawn_from_alike(void **state) {
    (void)state;
    enum { IDS = 4203 };
    static float logits[IDS];
    ig_random random = {2};
    for (int i = 0; i < IDS; i++)
        logits[i] = i % 7 ? -8 - (float)ig_random_below(&random, 1000) / 500 : -INFINITY;
    for (int i = 0; i < 14; i++)
        logits[ig_random_below(&random, IDS)] = -0.5F * (float)ig_random_below(&random, 6);
    logits[IDS - 1] = 0.25F;
    drawer d = drawer_new(IDS);
    set_logits(&d, logits);
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        check_frequencies(&d, logits, ways[i],
                          ingot_device_get_info(test_device)->software ? 4 : 40);
    drawer_free(d);
}

static void a_draw_depends_on_its_seed_and_length_alone(void **state) {
    (void)state;
    enum { IDS = 2100 };
    static const float flat[IDS];
    drawer d = drawer_new(IDS);
    set_logits(&d, flat);
    ingot_draw draws[ROWS];
    for (int i = 0; i < ROWS; i++)
        draws[i] = (ingot_draw){i * ROOM, 1 + (i == 2), {7, i == 3}, .temperature = 1};
    draws[4].length = 0;
    draws[5].temperature = 0;
    int32_t tokens[ROWS], recalled[2], history[ROWS * ROOM];
    run(&d, draws, tokens);
    for (int i = 1; i < ROWS; i++)
        assert_int_equal(tokens[i] == tokens[0], i < 2 || i > 5);
    assert_int_equal(tokens[5], 0); // the first of equals
    assert_ok(ingot_read(d.plan, d.outputs[1], recalled, sizeof recalled));
    assert_memory_equal(recalled, ((int32_t[]){tokens[1], 0}), sizeof recalled);
    assert_ok(ingot_buffer_read(d.history, 0, history, sizeof history));
    for (int i = 0; i < ROWS * ROOM; i++)
        assert_int_equal(history[i], i % ROOM == draws[i / ROOM].length ? tokens[i / ROOM] : 0);
    drawer_free(d);
}

static void a_repeated_token_is_penalized_once_and_bad_logits_are_told(void **state) {
    (void)state;
    enum { IDS = 2100, A = 3, B = 2050, C = 2099 };
    static float logits[IDS];
    drawer d = drawer_new(IDS);
    assert_ok(ingot_buffer_write(d.history, 0, (int32_t[]){B, B, B, C}, 4 * sizeof(int32_t)));
    const struct {
        float a, b, c, others;
        int32_t want;
    } cases[] = {
        {3, 7, 5, 0, B},
        {4, 7, 5, 0, A},
        {-3, -1, -2, -9, B},
        {-3, -2, -4, -9, A},
        {1, NAN, 1, 0, -1},
        {1, 1, INFINITY, 0, -1},
        {-INFINITY, -INFINITY, -INFINITY, -INFINITY, -1},
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        for (int i = 0; i < IDS; i++)
            logits[i] = i == A   ? cases[c].a
                        : i == B ? cases[c].b
                        : i == C ? cases[c].c
                                 : cases[c].others;
        set_logits(&d, logits);
        const ingot_draw draws[ROWS] = {
            {0, 4, .repetition_penalty = 2, .temperature = 1, .top_k = 1}};
        for (int again = 0; again < 2; again++) { // the input is left as it was
            int32_t tokens[ROWS];
            run(&d, draws, tokens);
            assert_int_equal(tokens[0], cases[c].want);
        }
    }
    ingot_draw_tokens(d.logits, d.logits, d.history);
    assert_refused(ingot_graph_get_status(d.f.graph), INGOT_ERROR_ARGUMENT, "the draws");
    drawer_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_temperature_top_k_top_p_and_min_p),
        cmocka_unit_test(a_large_vocabulary_is_drawn_from_alike),
        cmocka_unit_test(a_draw_depends_on_its_seed_and_length_alone),
        cmocka_unit_test(a_repeated_token_is_penalized_once_and_bad_logits_are_told),
    };
    return run_on_devices(tests);
}
