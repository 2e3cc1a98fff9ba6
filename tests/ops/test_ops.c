// Runs every row of the op table on every device.
#include "base/memory.h"
#include "base/random.h"
#include "ops/run.h"
#include "support/devices.h"
#include "support/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const row *const sections[] = {
    elementwise_rows, reduction_rows, shape_rows,        product_rows,
    norm_rows,        attention_rows, loss_rows,         window_rows,
    recurrence_rows,  pattern_rows,   random_graph_rows,
};

typedef struct test {
    const row *row;
    uint64_t seed;
    sample *wide, *narrow; // kept from one device to the next, unless they are large
} test;

static uint64_t table_seed;

static const sample *sample_for(test *t, ingot_precision precision) {
    bool narrow = precision != INGOT_PRECISION_F32;
    sample **kept = narrow ? &t->narrow : &t->wide;
    if (!*kept)
        *kept = sample_new(t->row, t->seed, narrow);
    return *kept;
}

static void drop_samples(test *t) {
    sample_free(t->wide);
    sample_free(t->narrow);
    t->wide = t->narrow = NULL;
}

static bool has_weights(const sample *s) {
    for (int i = 1; i < MAX_OPERANDS; i++)
        if (s->operands[i].real)
            return s->operands[0].real;
    return false;
}

// The two main usages run in every precision. Each of the others takes its turn in one.
static int count_failures(test *t, ingot_precision precision) {
    const row *r = t->row;
    const sample *s = sample_for(t, precision);
    if (r->forward)
        return !run_matches(s, (variant){FORWARD, precision});
    int failures = !run_matches(s, (variant){TRAINED, precision});
    if (r->large)
        return failures;
    failures += !run_matches(s, (variant){GRADIENTS, precision});

    unsigned turn = (t->seed % 3 + precision) % 3;
    if (turn == 0 || r->only)
        failures += !run_matches(s, (variant){FORWARD, precision});
    if ((turn == 1 || r->only) && has_weights(s))
        failures += !run_matches(s, (variant){FROZEN, precision});
    if ((turn == 2 || r->only) && has_weights(s))
        failures += !run_matches(s, (variant){FIRST_LAYER, precision});
    if (r->pattern) {
        failures += !run_matches(s, (variant){TRAINED, precision, true, true});
        failures += !run_matches(s, (variant){TRAINED, precision, turn == 1, turn != 1});
        failures += !run_matches(s, (variant){GRADIENTS, precision, turn != 1, turn == 1});
    }
    return failures;
}

// An emulated GPU compiles a kernel for longer than all its rows run, and again for each type. So
// there each row runs in one of its precisions, and those marked `thorough` not at all.
static bool is_thinned(void) {
    return ingot_device_get_info(test_device)->software && !getenv("INGOT_TEST_THOROUGH");
}

static unsigned precisions_for(const test *t) {
    unsigned all = t->row->only ? t->row->only : ONLY_F32 | ONLY_BF16 | ONLY_F16;
    if (!is_thinned())
        return all;
    unsigned one = t->seed / 3 % 3;
    while (!(all & 1U << one))
        one = (one + 1) % 3;
    return 1U << one;
}

static void check_row(void **state) {
    test *t = *state;
    if ((t->row->large && !test_device_is_gpu()) || (t->row->thorough && is_thinned()))
        skip();
    int failures = 0;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_F16; p++)
        if (precisions_for(t) & 1U << p)
            failures += count_failures(t, p);
    if (t->row->large)
        drop_samples(t);
    require(!failures,
            "to replay: INGOT_TEST_DEVICES=%s INGOT_TEST_SEED=%" PRIu64
            " INGOT_TEST_FILTER='%s' test_ops",
            ingot_device_get_info(test_device)->backend, table_seed, t->row->text);
}

// INGOT_TEST_SHARD=2/4 runs the second of four parts. Neighbours stay together, to share kernels.
static bool is_in_shard(size_t number) {
    const char *text = getenv("INGOT_TEST_SHARD");
    if (!text)
        return true;
    char *rest;
    unsigned long part = strtoul(text, &rest, 10);
    unsigned long parts = *rest == '/' ? strtoul(rest + 1, NULL, 10) : 0;
    require(part >= 1 && part <= parts, "INGOT_TEST_SHARD is %s, not like 2/4", text);
    return number / 6 % parts == part - 1;
}

int main(void) {
    const char *seed = getenv("INGOT_TEST_SEED");
    table_seed = seed ? strtoull(seed, NULL, 10) : 0;

    IG_ARRAY(struct CMUnitTest) tests = {0};
    size_t number = 0;
    for (size_t i = 0; i < sizeof sections / sizeof(const row *); i++) {
        for (const row *r = sections[i]; r->op; r++) {
            ig_random seeds = {ig_hash(table_seed, r->text, strlen(r->text))};
            for (int repeat = 0; repeat <= r->repeats; repeat++) {
                test drawn = {r, ig_random_next(&seeds)};
                if (!is_in_shard(number++))
                    continue;
                test *t = allocate(1, sizeof *t);
                *t = drawn;
                struct CMUnitTest unit = {r->text, check_row, .initial_state = t};
                assert_ok(IG_PUSH(&tests, unit));
            }
        }
    }
    int status = run_tests_on_devices(tests.items, tests.count);
    for (size_t i = 0; i < tests.count; i++) {
        drop_samples(tests.items[i].initial_state);
        free(tests.items[i].initial_state);
    }
    free(tests.items);
    return status;
}
