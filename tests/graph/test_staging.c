// Offloading: a plan gives the same bits wherever its tensors live, and takes what it said it
// would.
#include "graph/fixture.h"
#include "store/params.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 24, WIDTH = 32, ROWS = 101, LAYERS = 12 };

typedef struct network {
    fixture f;
    ingot_tensor ids, loss;
    ingot_optimizer *optimizer;
    ingot_plan *plan;
} network;

static ingot_tensor project(ingot_tensor x, int layer, const char *part) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", layer, part);
    return ingot_linear(x, trained(x.graph, name, INGOT_SHAPE(WIDTH, WIDTH), 0.2f), INGOT_NONE);
}

// It has a frozen table, a trained one that is its head too, joined weights, and recomputed layers.
static network network_new(ingot_precision precision) {
    network n = {fixture_new(precision)};
    ingot_graph *graph = n.f.graph;
    n.ids = ingot_input(graph, "ids", INGOT_I32, INGOT_SHAPE(TOKENS));
    ingot_param_desc frozen = {INGOT_SHAPE(ROWS, WIDTH), .role = INGOT_PARAM_FROZEN,
                               .init = INGOT_INIT_NORMAL, .scale = 1};
    ingot_tensor table = trained(graph, "table", frozen.shape, 0.2f);
    ingot_tensor x = ingot_add(ingot_gather_rows(ingot_param(graph, "frozen", &frozen), n.ids),
                               ingot_gather_rows(table, n.ids));
    for (int i = 0; i < LAYERS; i++) {
        ingot_recompute_begin(graph);
        ingot_tensor y = ingot_rms_norm(x, INGOT_NONE, 1e-5f);
        ingot_tensor gate = ingot_activate(project(y, i, "gate"), INGOT_SILU);
        x = ingot_add(x, project(ingot_mul(gate, project(y, i, "up")), i, "down"));
        ingot_recompute_end(graph);
    }
    n.loss = ingot_cross_entropy(ingot_linear(x, table, INGOT_NONE), n.ids, INGOT_REDUCE_MEAN);
    return n;
}

static void compile(network *n) {
    ingot_optimizer_desc adamw = ingot_adamw(1e-2f);
    assert_ok(ingot_optimizer_new(n->f.params, &adamw, &n->optimizer));
    ingot_plan_desc desc = {.minimize = n->loss, .optimizer = n->optimizer};
    assert_ok(ingot_compile(n->f.graph, &desc, &n->plan));
}

static void release(const network *n) {
    ingot_plan_free(n->plan);
    ingot_optimizer_free(n->optimizer);
}

// Two steps of two passes each. Gives the weights.
static float *train(const network *n, size_t *count) {
    for (int32_t pass = 0; pass < 4; pass++) {
        int32_t ids[TOKENS];
        for (int32_t i = 0; i < TOKENS; i++)
            ids[i] = (i * i + 7 * pass) % ROWS;
        assert_ok(ingot_write(n->plan, n->ids, ids, sizeof ids));
        assert_ok(pass % 2 ? ingot_submit(n->plan) : ingot_accumulate(n->plan));
    }
    return read_all(n->f.params, INGOT_SLOT_VALUE, count);
}

static void check_levels(ingot_precision precision) {
    float *want = NULL;
    ingot_plan_memory before = {0};
    for (int level = 0; level <= INGOT_OFFLOADED_WEIGHTS; level++) {
        network n = network_new(precision);
        assert_ok(ingot_private_params_offload(n.f.params, level));
        compile(&n);
        ingot_plan_memory planned = ingot_plan_get_memory(n.plan);
        ingot_device_memory held = ingot_device_get_memory(test_device);
        assert_int_equal(held.allocated_bytes, planned.total_bytes);
        assert_int_equal(held.host_bytes, planned.host_bytes);
        assert_int_equal(count_launches(n.plan, "fetch") > 0, level > 0);
        if (level > 0)
            assert_true(planned.total_bytes < before.total_bytes &&
                        planned.host_bytes > before.host_bytes);
        before = planned;

        size_t count;
        float *got = train(&n, &count);
        assert_int_equal(ingot_device_get_memory(test_device).allocations, held.allocations);
        assert_memory_equal(got, want ? want : got, count * sizeof *got);
        free(want);
        want = got;
        release(&n);
        fixture_free(n.f);
        assert_int_equal(ingot_device_get_memory(test_device).host_bytes, 0);
    }
    free(want);
}

static void each_level_saves_more_and_changes_no_bit(void **state) {
    (void)state;
    if (!ingot_private_device_has_host_buffers(test_device))
        skip();
    check_levels(INGOT_PRECISION_F32);
    check_levels(INGOT_PRECISION_BF16);
}

// Three steps on vectors of awkward sizes, which are large enough to be cut into pieces.
static float *step_vectors(ingot_optimizer_desc how, ingot_offloaded level, size_t *count) {
    network n = {fixture_new(INGOT_PRECISION_BF16)};
    assert_ok(ingot_private_params_offload(n.f.params, level));
    assert_ok(ingot_optimizer_new(n.f.params, &how, &n.optimizer));
    n.loss = ingot_number(n.f.graph, 0);
    static const int64_t sizes[] = {100003, 5, 4096, 170001, 77};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        ingot_tensor w = trained(n.f.graph, (char[]){(char)('a' + i), 0}, INGOT_SHAPE(sizes[i]), 1);
        n.loss = ingot_add(n.loss, ingot_dot(w, w));
    }
    ingot_plan_desc desc = {.minimize = n.loss, .optimizer = n.optimizer};
    assert_ok(ingot_compile(n.f.graph, &desc, &n.plan));
    assert_int_equal(count_launches(n.plan, "optimizer") > 64, level > 0);
    assert_int_equal(ingot_device_get_memory(test_device).allocated_bytes,
                     ingot_plan_get_memory(n.plan).total_bytes);
    for (int step = 0; step < 3; step++)
        assert_ok(ingot_submit(n.plan));
    float *weights = read_all(n.f.params, INGOT_SLOT_VALUE, count);
    release(&n);
    fixture_free(n.f);
    return weights;
}

static void a_step_in_pieces_changes_no_bit(void **state) {
    (void)state;
    if (!ingot_private_device_has_host_buffers(test_device))
        skip();
    ingot_optimizer_desc methods[] = {ingot_adamw(0.1f), ingot_adamw8(0.1f)};
    bool emulated = ingot_device_get_info(test_device)->software;
    for (int i = 0; i < (emulated ? 1 : 2); i++) {
        methods[i].clip = 1;
        size_t count;
        float *want = step_vectors(methods[i], INGOT_OFFLOADED_NOTHING, &count);
        float *got = step_vectors(methods[i],
                                  i ? INGOT_OFFLOADED_OPTIMIZER : INGOT_OFFLOADED_WEIGHTS, &count);
        assert_memory_equal(got, want, count * sizeof *got);
        free(got);
        free(want);
    }
}

static void a_weight_is_fetched_before_the_launch_ahead_of_its_own(void **state) {
    (void)state;
    if (!ingot_private_device_has_host_buffers(test_device))
        skip();
    network n = network_new(INGOT_PRECISION_F32);
    assert_ok(ingot_private_params_offload(n.f.params, INGOT_OFFLOADED_WEIGHTS));
    n.plan = plan_for(n.loss);
    int fetches = 0;
    const ingot_block_info *block;
    for (size_t i = 0; (block = ingot_plan_block(n.plan, i)); i++) {
        if (strcmp(block->name, "fetch") != 0)
            continue;
        int others = 0;
        for (int at = block->first_launch; at < block->last_launch; at++)
            others += strcmp(ingot_plan_launch(n.plan, (size_t)at)->op, "fetch") != 0;
        assert_in_range(others, 1, 24);
        fetches++;
    }
    // Gate and up travel together, the head once, and the lookups read their rows in place.
    assert_int_equal(fetches, 2 * LAYERS + 1);
    release(&n);
    fixture_free(n.f);
}

static void arrays_move_with_their_values_unless_they_are_in_use(void **state) {
    (void)state;
    if (!ingot_private_device_has_host_buffers(test_device))
        skip();
    network n = network_new(INGOT_PRECISION_F32);
    compile(&n);
    size_t count;
    float *want = train(&n, &count);
    assert_refused(ingot_private_params_offload(n.f.params, INGOT_OFFLOADED_WEIGHTS),
                   INGOT_ERROR_ARGUMENT, "in use");
    release(&n);
    for (int away = 1; away >= 0; away--) {
        assert_ok(ingot_private_params_offload(n.f.params, away ? INGOT_OFFLOADED_WEIGHTS : 0));
        ingot_device_memory held = ingot_device_get_memory(test_device);
        assert_int_equal(away ? held.allocated_bytes : held.host_bytes, 0);
        float *got = read_all(n.f.params, INGOT_SLOT_VALUE, &count);
        assert_memory_equal(got, want, count * sizeof *got);
        free(got);
    }
    free(want);
    fixture_free(n.f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_level_saves_more_and_changes_no_bit),
        cmocka_unit_test(a_step_in_pieces_changes_no_bit),
        cmocka_unit_test(a_weight_is_fetched_before_the_launch_ahead_of_its_own),
        cmocka_unit_test(arrays_move_with_their_values_unless_they_are_in_use),
    };
    return run_on_devices(tests);
}
