#include "ops/cases.h"

#include "base/memory.h"
#include "base/random.h"
#include "support/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const row *const sections[] = {
    elementwise_rows, reduction_rows,    shape_rows,  product_rows,    norm_rows,
    attention_rows,   loss_rows,         window_rows, recurrence_rows, layer_rows,
    pattern_rows,     random_graph_rows, expert_rows, sequence_rows,
};

// What ANY stands for: nothing, one, and each side of a vector, a group's lanes and a tile.
static const int64_t edges[] = {0,  1,   3,    4,    5,    15,   16,   17,   63,  64,
                                65, 257, 1023, 1024, 1025, 2047, 2048, 2049, 4099};

op_fn *op_named(const char *name) {
    for (size_t i = 0; i < sizeof sections / sizeof(const row *); i++)
        for (const row *r = sections[i]; r->op; r++)
            if (strcspn(r->text, " ") == strlen(name) && !strncmp(r->text, name, strlen(name)))
                return r->op;
    check_failed(__FILE__, __LINE__, "the table has no op named %s", name);
}

static row with_size(row r, int64_t size) {
    for (operand *o = r.operands; o < r.operands + MAX_OPERANDS; o++) {
        if (o->high == ANY)
            o->high = (double)size;
        for (int axis = 0; axis < o->shape.rank; axis++) {
            if (o->shape.dims[axis] == ANY) {
                o->shape.dims[axis] = size;
                r.swept = true;
            }
        }
    }
    r.swept_size = size;
    return r;
}

table_case *table_cases(uint64_t seed, size_t *count) {
    IG_ARRAY(table_case) cases = {0};
    for (size_t i = 0; i < sizeof sections / sizeof(const row *); i++) {
        for (const row *r = sections[i]; r->op; r++) {
            ig_random seeds = {ig_hash(seed, r->text, strlen(r->text))};
            bool swept = with_size(*r, 0).swept;
            size_t turns = swept ? sizeof edges / sizeof *edges : (size_t)r->repeats + 1;
            for (size_t turn = swept && r->filled; turn < turns; turn++) {
                table_case c = {swept ? with_size(*r, edges[turn]) : *r, ig_random_next(&seeds)};
                snprintf(c.name, sizeof c.name, "%s", r->text);
                if (swept)
                    snprintf(c.name, sizeof c.name, "%.240s at %d", r->text, (int)edges[turn]);
                assert_ok(IG_PUSH(&cases, c));
            }
        }
    }
    *count = cases.count;
    return cases.items;
}

bool is_thinned(void) {
    return ingot_device_get_info(test_device)->software && !getenv("INGOT_TEST_THOROUGH");
}

bool runs_on_device(const row *r) {
    if (r->large)
        return test_device_takes_large();
    if (!is_thinned())
        return true;
    return !r->thorough && (r->swept_size <= 1 || r->swept_size == 65);
}

unsigned precisions_of(const row *r) {
    return r->only ? r->only : ONLY_F32 | ONLY_BF16 | ONLY_F16;
}

bool is_in_shard(size_t number) {
    const char *text = getenv("INGOT_TEST_SHARD");
    if (!text)
        return true;
    char *rest;
    unsigned long part = strtoul(text, &rest, 10);
    unsigned long parts = *rest == '/' ? strtoul(rest + 1, NULL, 10) : 0;
    require(part >= 1 && part <= parts, "INGOT_TEST_SHARD is %s, not like 2/4", text);
    return number % parts == part - 1;
}
