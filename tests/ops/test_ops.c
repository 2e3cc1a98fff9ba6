// Runs every row of the op table on every device.
#include "ops/cases.h"
#include "ops/run.h"
#include "support/devices.h"
#include "support/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct test {
    const table_case *source;
    sample *wide, *narrow; // kept from one device to the next, unless they are large or many
} test;

enum { MOST_VARIANTS = 10 };

static uint64_t table_seed;

static const sample *sample_for(test *t, ingot_precision precision) {
    bool narrow = precision != INGOT_PRECISION_F32;
    sample **kept = narrow ? &t->narrow : &t->wide;
    if (!*kept) {
        *kept = sample_new(&t->source->row, t->source->seed, narrow);
        sample_probe(*kept);
    }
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

// A debug plan stops at a NaN, which only a list of operands can hold.
static bool can_debug(const row *r) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (r->operands[i].fill == FILL_LISTED_REALS)
            return false;
    return !is_thinned();
}

// The two main usages run in every precision. Each of the others takes its turn in one.
static int list_variants(const sample *s, ingot_precision precision, variant *list) {
    const row *r = s->row;
    unsigned turn = (s->seed % 3 + precision) % 3;
    int count = 0;
    list[count++] = (variant){r->forward ? FORWARD : TRAINED, precision};
    if (r->large)
        return count;
    if (can_debug(r) && (turn == 0 || r->only || r->swept))
        list[count++] = (variant){r->forward ? FORWARD : GRADIENTS, precision, .debug = true};
    if (r->forward || r->swept)
        return count;
    list[count++] = (variant){GRADIENTS, precision};
    if (turn == 0 || r->only)
        list[count++] = (variant){FORWARD, precision};
    if ((turn == 1 || r->only) && has_weights(s))
        list[count++] = (variant){FROZEN, precision};
    if ((turn == 2 || r->only) && has_weights(s))
        list[count++] = (variant){FIRST_LAYER, precision};
    if (r->pattern) {
        list[count++] = (variant){TRAINED, precision, true, true};
        list[count++] = (variant){TRAINED, precision, turn == 1, turn != 1};
        list[count++] = (variant){GRADIENTS, precision, turn != 1, turn == 1};
    }
    return count;
}

// Each variant must match the reference, and every other that differs only in the compiler's
// options.
static int count_failures(const sample *s, ingot_precision precision) {
    variant variants[MOST_VARIANTS];
    outcome outcomes[MOST_VARIANTS];
    int count = list_variants(s, precision, variants);
    int failures = 0;
    for (int i = 0; i < count; i++) {
        outcomes[i] = run_sample(s, variants[i]);
        failures += !outcome_matches(s, &outcomes[i]);
        for (int j = 0; j < i && !failures; j++)
            if (variants[j].usage == variants[i].usage)
                failures += !outcomes_agree(s, &outcomes[j], &outcomes[i]);
    }
    for (int i = 0; i < count; i++)
        outcome_free(&outcomes[i]);
    return failures;
}

// One precision for each size of a sweep, and on an emulated GPU for every case. There, WebGPU
// keeps to f32, in which it is meant to compute.
static unsigned precisions_for(const table_case *c) {
    unsigned all = precisions_of(&c->row);
    if (!is_thinned() && (!c->row.swept || getenv("INGOT_TEST_THOROUGH")))
        return all;
    bool wide = c->row.swept || strcmp(ingot_device_get_info(test_device)->backend, "webgpu") == 0;
    unsigned one = is_thinned() && wide ? INGOT_PRECISION_F32 : c->seed / 3 % 3;
    while (!(all & 1U << one))
        one = (one + 1) % 3;
    return 1U << one;
}

// INGOT_TEST_BITS=32 or 16 keeps the precisions of that width.
static unsigned precisions_asked(void) {
    const char *bits = getenv("INGOT_TEST_BITS");
    if (!bits)
        return ONLY_F32 | ONLY_BF16 | ONLY_F16;
    require(!strcmp(bits, "32") || !strcmp(bits, "16"), "INGOT_TEST_BITS is %s, not 32 or 16",
            bits);
    return !strcmp(bits, "32") ? ONLY_F32 : ONLY_BF16 | ONLY_F16;
}

static void check_case(void **state) {
    test *t = *state;
    const row *r = &t->source->row;
    unsigned precisions = precisions_for(t->source) & precisions_asked();
    if (!runs_on_device(r) || !precisions)
        skip();
    int failures = 0;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_F16; p++)
        if (precisions & 1U << p)
            failures += count_failures(sample_for(t, p), p);
    if (r->large || r->swept)
        drop_samples(t);
    require(!failures,
            "to replay: INGOT_TEST_DEVICES=%s INGOT_TEST_SEED=%" PRIu64
            " INGOT_TEST_FILTER='%s' test_ops",
            ingot_device_get_info(test_device)->backend, table_seed, t->source->name);
}

int main(void) {
    const char *seed = getenv("INGOT_TEST_SEED");
    table_seed = seed ? strtoull(seed, NULL, 10) : 0;
    size_t case_count;
    table_case *cases = table_cases(table_seed, &case_count);

    test *tests = allocate(case_count, sizeof *tests);
    struct CMUnitTest *units = allocate(case_count, sizeof *units);
    size_t count = 0;
    size_t large = 0;
    const char *from = getenv("INGOT_TEST_FROM");
    size_t first = from ? strtoul(from, NULL, 10) : 0;
    for (size_t i = 0; i < case_count; i++) {
        // The large rows are dealt out evenly.
        if (!is_in_shard(cases[i].row.large ? large++ : i / NEIGHBOURS) || i < first)
            continue;
        tests[count].source = &cases[i];
        units[count] =
            (struct CMUnitTest){cases[i].name, check_case, .initial_state = &tests[count]};
        count++;
    }
    int status = run_tests_on_devices(units, count);
    for (size_t i = 0; i < count; i++)
        drop_samples(&tests[i]);
    free(units);
    free(tests);
    free(cases);
    return status;
}
