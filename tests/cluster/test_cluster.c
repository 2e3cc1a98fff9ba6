// Plans in a cluster. tests/cli/test_cluster.py runs this under mpirun too; alone, it skips the
// tests that need MPI.
#include "cluster/cluster.h"
#include "ingot/ingot.h"
#include "store/scattered.h"
#include "support/devices.h"

#include <math.h>

// Sizes that leave the buckets and their parts uneven.
enum { ROWS = 4, INPUTS = 37, HIDDEN = 53, WEIGHTS = HIDDEN * INPUTS, STEPS = 4 };

static ingot_cluster *world;
// Of the next network. SGD, unlike Adam, shows a gradient of the wrong scale.
static ingot_optimizer_method method = INGOT_SGD;

typedef struct network {
    ingot_params *params;
    ingot_optimizer *optimizer;
    ingot_graph *graph;
    ingot_tensor x, loss;
    ingot_plan *plan;
} network;

static network network_new(ingot_precision precision, uint64_t seed) {
    network n = {0};
    assert_ok(ingot_params_new(test_device, &(ingot_params_desc){precision, seed}, &n.params));
    ingot_optimizer_desc desc = ingot_muon(0.05F);
    desc.method = method;
    desc.eps = 1e-3F;
    desc.clip = 20;
    assert_ok(ingot_optimizer_new(n.params, &desc, &n.optimizer));
    n.graph = ingot_graph_new(n.params);
    n.x = ingot_input(n.graph, "x", INGOT_F32, INGOT_SHAPE(ROWS, INPUTS));
    ingot_tensor hidden = ingot_dense(n.x, "in", &(ingot_dense_desc){HIDDEN});
    hidden = ingot_add(hidden, ingot_dense(n.x, "joined", &(ingot_dense_desc){HIDDEN}));
    ingot_tensor y =
        ingot_dense(ingot_activate(hidden, INGOT_TANH), "out", &(ingot_dense_desc){INPUTS});
    n.loss = ingot_mse(y, n.x, INGOT_REDUCE_MEAN);
    return n;
}

static ingot_status compile(network *n, ingot_plan_desc desc) {
    ingot_plan_free(n->plan);
    desc.minimize = n->loss;
    desc.optimizer = n->optimizer;
    return ingot_compile(n->graph, &desc, &n->plan);
}

static void network_free(network *n) {
    ingot_plan_free(n->plan);
    ingot_graph_free(n->graph);
    ingot_optimizer_free(n->optimizer);
    ingot_params_free(n->params);
}

// Ranks take turns to have no pass, one, or two.
static int passes_of(int rank, int step) {
    return (rank + step) % 3;
}

static void write_pass(const network *n, int rank, int step, int pass) {
    float x[ROWS * INPUTS];
    for (int i = 0; i < ROWS * INPUTS; i++)
        x[i] = sinf((float)(i * (1 + rank) + 7 * step + 3 * pass));
    assert_ok(ingot_write(n->plan, n->x, x, sizeof x));
}

static void train_together(const network *n, int rank) {
    for (int step = 0; step < STEPS; step++) {
        int passes = passes_of(rank, step);
        for (int pass = 0; pass < passes; pass++) {
            write_pass(n, rank, step, pass);
            assert_ok(pass + 1 < passes ? ingot_accumulate(n->plan) : ingot_submit(n->plan));
        }
        if (passes == 0)
            assert_ok(ingot_optimizer_step(n->optimizer));
    }
}

static void train_alone(const network *n, int ranks) {
    for (int step = 0; step < STEPS; step++) {
        for (int rank = 0; rank < ranks; rank++) {
            for (int pass = 0; pass < passes_of(rank, step); pass++) {
                write_pass(n, rank, step, pass);
                assert_ok(ingot_accumulate(n->plan));
            }
        }
        assert_ok(ingot_optimizer_step(n->optimizer));
    }
}

static void assert_same(const network *n, const network *alone, const char *name, ingot_slot slot) {
    ingot_slot_info info = {.shape = ingot_params_find(n->params, name)->shape};
    if (slot >= INGOT_SLOT_MOMENT1)
        assert_true(ingot_optimizer_slot(ingot_optimizer_get_desc(n->optimizer),
                                         ingot_params_find(n->params, name),
                                         slot - INGOT_SLOT_MOMENT1, &info));
    size_t count = (size_t)ingot_shape_count(info.shape);
    float got[WEIGHTS], theirs[WEIGHTS];
    double want[WEIGHTS];
    assert_ok(ingot_params_read(n->params, name, slot, INGOT_F32, got, count));
    assert_ok(ingot_params_read(alone->params, name, slot, INGOT_F32, theirs, count));
    for (size_t i = 0; i < count; i++)
        want[i] = theirs[i];
    // A sum's last bits decide between two 8-bit codes, which may be 12% apart.
    bool f32 = ingot_params_get_compute_dtype(n->params) == INGOT_F32;
    assert_close(name, got, want, count, method == INGOT_ADAMW8 ? 5e-2 : f32 ? 1e-5 : 4e-3);
}

static void check_training(ingot_cluster *cluster, ingot_precision precision, bool sharded) {
    const ingot_cluster_info *info = ingot_cluster_get_info(cluster);
    network alone = network_new(precision, 0);
    assert_ok(compile(&alone, (ingot_plan_desc){0}));
    train_alone(&alone, info->ranks);
    network n = network_new(precision, (uint64_t)info->rank); // rank 0's weights must win
    assert_ok(compile(&n, (ingot_plan_desc){.cluster = cluster, .shard_optimizer = sharded}));
    train_together(&n, info->rank);
    assert_same(&n, &alone, "in.bias", INGOT_SLOT_VALUE);
    if (!sharded || info->rank == 0) {
        assert_same(&n, &alone, "in.weight", INGOT_SLOT_VALUE);
        assert_same(&n, &alone, "out.weight", INGOT_SLOT_MOMENT1 + (method == INGOT_ADAMW8));
    } else {
        float moments[HIDDEN];
        assert_refused(
            ingot_params_read(n.params, "in.bias", INGOT_SLOT_MOMENT1, INGOT_F32, moments, HIDDEN),
            INGOT_ERROR_ARGUMENT, "only rank 0");
    }
    assert_ok(ingot_params_serve(n.params));
    assert_refused(compile(&n, (ingot_plan_desc){.cluster = cluster, .shard_optimizer = !sharded}),
                   INGOT_ERROR_ARGUMENT, "first plan decides");
    assert_ok(ingot_params_declare(n.params, "late", &(ingot_param_desc){0}));
    assert_refused(ingot_optimizer_step(n.optimizer), INGOT_ERROR_ARGUMENT, "joined its cluster");
    network_free(&n);
    network_free(&alone);
}

static void ranks_step_as_one_process_does(void **state) {
    (void)state;
    if (!world)
        skip();
    ingot_cluster *given;
    assert_ok(ingot_cluster_open(&(ingot_cluster_desc){.communicator = &ig_mpi.world}, &given));
    check_training(given, INGOT_PRECISION_F32, false);
    check_training(given, INGOT_PRECISION_F32, true);
    check_training(given, INGOT_PRECISION_BF16, false);
    check_training(given, INGOT_PRECISION_BF16, true);
    ingot_cluster_close(given);
}

static void ranks_share_the_work_and_the_state_of_any_method(void **state) {
    (void)state;
    if (!world)
        skip();
    for (method = INGOT_ADAMW8; method <= INGOT_MUON; method++)
        for (int sharded = 0; sharded < 2; sharded++)
            check_training(world, INGOT_PRECISION_F32, sharded);
    method = INGOT_SGD;
}

static network scattered_network_new(ingot_cluster *cluster, ingot_precision precision) {
    network n = network_new(precision, 0);
    assert_ok(ingot_params_shard(n.params, cluster));
    // A matrix then takes several buckets, as a large embedding does.
    n.params->replicas->bucket_elements =
        (uint64_t)ingot_cluster_get_info(cluster)->ranks * 3 * IG_SHARD_ALIGNMENT;
    return n;
}

// Every rank runs two passes a step, and every rank reads.
static void check_scattered(ingot_precision precision) {
    const ingot_cluster_info *info = ingot_cluster_get_info(world);
    network alone = network_new(precision, 0), n = scattered_network_new(world, precision);
    assert_ok(compile(&alone, (ingot_plan_desc){0}));
    assert_ok(compile(&n, (ingot_plan_desc){.cluster = world}));
    assert_ok(ingot_private_snapshot_reserve(n.params));
    assert_ok(ingot_private_snapshot_take(n.params));
    for (int step = 0; step < STEPS; step++) {
        for (int pass = 0; pass < 2 * info->ranks; pass++) {
            write_pass(&alone, pass / 2, step, pass % 2);
            assert_ok(ingot_accumulate(alone.plan));
        }
        for (int pass = 0; pass < 2; pass++) {
            write_pass(&n, info->rank, step, pass);
            assert_ok(ingot_accumulate(n.plan));
        }
        assert_same(&n, &alone, "in.weight", INGOT_SLOT_GRADIENT);
        assert_ok(ingot_optimizer_step(alone.optimizer));
        assert_ok(ingot_optimizer_step(n.optimizer));
    }
    assert_same(&n, &alone, "in.bias", INGOT_SLOT_VALUE);
    assert_same(&n, &alone, "joined.weight", INGOT_SLOT_VALUE);
    network_free(&alone);
    alone = network_new(precision, 0);
    assert_ok(ingot_private_snapshot_restore(n.params));
    assert_same(&n, &alone, "joined.weight", INGOT_SLOT_VALUE);
    network_free(&n);
    network_free(&alone);
}

static void scattered_weights_step_as_whole_ones_do(void **state) {
    (void)state;
    if (!world)
        skip();
    check_scattered(INGOT_PRECISION_BF16);
    for (method = INGOT_SGD; method <= INGOT_MUON; method++)
        check_scattered(INGOT_PRECISION_F32);
    method = INGOT_SGD;
}

static void scattered_codes_come_back_bit_for_bit(void **state) {
    (void)state;
    if (!world)
        skip();
    network n = scattered_network_new(world, INGOT_PRECISION_F32);
    int32_t want[WEIGHTS], got[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        want[i] = -i; // as floats, these would be NaNs
    ingot_param_desc frozen = {INGOT_SHAPE(WEIGHTS), INGOT_I32, INGOT_PARAM_FROZEN};
    assert_ok(ingot_params_declare(n.params, "codes", &frozen));
    assert_ok(ingot_params_write(n.params, "codes", INGOT_SLOT_VALUE, INGOT_I32, want, WEIGHTS));
    if (ingot_cluster_get_info(world)->rank == 0) {
        assert_ok(ingot_params_read(n.params, "codes", INGOT_SLOT_VALUE, INGOT_I32, got, WEIGHTS));
        assert_memory_equal(got, want, sizeof want);
    }
    assert_ok(ingot_params_serve(n.params));
    network_free(&n);
}

static void scattered_weights_refuse_what_would_deadlock(void **state) {
    (void)state;
    const ingot_cluster_info *info = ingot_cluster_get_info(world);
    if (info->ranks == 1)
        skip();
    network n = scattered_network_new(world, INGOT_PRECISION_F32);
    assert_refused(compile(&n, (ingot_plan_desc){0}), INGOT_ERROR_UNSUPPORTED, "all ranks");
    if (info->rank == 1)
        n.loss = ingot_sum(ingot_param(n.graph, "in.bias", NULL), INGOT_ALL_AXES);
    assert_refused(compile(&n, (ingot_plan_desc){.cluster = world}), INGOT_ERROR_UNSUPPORTED,
                   "rank 1: its plan gathers");
    float values[HIDDEN];
    assert_refused(ingot_params_read(n.params, info->rank ? "in.bias" : "out.bias",
                                     INGOT_SLOT_VALUE, INGOT_F32, values,
                                     info->rank ? HIDDEN : INPUTS),
                   INGOT_ERROR_ARGUMENT, "rank 0 does not read it");
    network_free(&n);
}

static void a_rank_allocates_only_its_shards(void **state) {
    (void)state;
    enum { COUNT = 1 << 16 };
    ingot_cluster *four;
    assert_ok(ingot_cluster_open(&(ingot_cluster_desc){.stand_in_ranks = 4}, &four));
    uint64_t before = ingot_device_get_memory(test_device).allocated_bytes;
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, NULL, &params));
    assert_ok(ingot_params_shard(params, four));
    static const int32_t codes[COUNT];
    ingot_param_desc frozen = {INGOT_SHAPE(COUNT), INGOT_I32, INGOT_PARAM_FROZEN};
    assert_ok(ingot_params_declare(params, "codes", &frozen));
    assert_ok(ingot_params_write(params, "codes", INGOT_SLOT_VALUE, INGOT_I32, codes, COUNT));
    assert_int_equal(ingot_device_get_memory(test_device).allocated_bytes - before,
                     sizeof codes / 4);
    ingot_params_free(params);
    network n = network_new(INGOT_PRECISION_F32, 0);
    assert_ok(compile(&n, (ingot_plan_desc){0}));
    assert_refused(ingot_params_shard(n.params, four), INGOT_ERROR_ARGUMENT, "allocated already");
    network_free(&n);
    ingot_cluster_close(four);
}

static void ranks_with_other_parameters_are_refused(void **state) {
    (void)state;
    if (ingot_cluster_get_info(world)->ranks == 1)
        skip();
    network n = network_new(INGOT_PRECISION_F32, 0);
    if (ingot_cluster_get_info(world)->rank == 1)
        assert_ok(ingot_params_declare(n.params, "more", &(ingot_param_desc){INGOT_SHAPE(3)}));
    assert_refused(compile(&n, (ingot_plan_desc){.cluster = world}), INGOT_ERROR_ARGUMENT,
                   "rank 1: its trained parameters");
    network_free(&n);
}

static void parts_cover_a_bucket_once(void **state) {
    (void)state;
    for (int ranks = 1; ranks < 10; ranks++) {
        for (uint64_t count = 0; count < 3000; count += 64) {
            uint64_t next = 0;
            for (int rank = 0; rank < ranks; rank++) {
                ig_portion part = ig_portion_of(count, rank, ranks);
                assert_int_equal(part.first, next);
                assert_true(part.count <= ig_portion_of(count, 0, ranks).count);
                next += part.count;
            }
            assert_int_equal(next, count);
        }
    }
}

static void a_stand_in_plans_and_leaves_no_trace(void **state) {
    (void)state;
    ingot_cluster *four;
    assert_ok(ingot_cluster_open(&(ingot_cluster_desc){.stand_in_ranks = 4}, &four));
    network n = network_new(INGOT_PRECISION_BF16, 0);
    assert_ok(compile(&n, (ingot_plan_desc){.dry_run = true}));
    ingot_plan_memory whole = ingot_plan_get_memory(n.plan);
    assert_ok(
        compile(&n, (ingot_plan_desc){.cluster = four, .shard_optimizer = true, .dry_run = true}));
    assert_true(ingot_plan_get_memory(n.plan).weights_bytes < whole.weights_bytes * 2 / 3);
    assert_true(ingot_plan_get_memory(n.plan).optimizer_bytes < whole.optimizer_bytes / 2);
    assert_refused(compile(&n, (ingot_plan_desc){.cluster = four}), INGOT_ERROR_ARGUMENT,
                   "only dry runs");
    assert_refused(compile(&n, (ingot_plan_desc){.shard_optimizer = true}), INGOT_ERROR_ARGUMENT,
                   "needs a `cluster`");
    ingot_cluster_close(four);
    assert_ok(compile(&n, (ingot_plan_desc){0}));
    assert_int_equal(ingot_plan_get_memory(n.plan).total_bytes, whole.total_bytes);
    network_free(&n);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_step_as_one_process_does),
        cmocka_unit_test(ranks_share_the_work_and_the_state_of_any_method),
        cmocka_unit_test(scattered_weights_step_as_whole_ones_do),
        cmocka_unit_test(scattered_codes_come_back_bit_for_bit),
        cmocka_unit_test(scattered_weights_refuse_what_would_deadlock),
        cmocka_unit_test(a_rank_allocates_only_its_shards),
        cmocka_unit_test(ranks_with_other_parameters_are_refused),
        cmocka_unit_test(parts_cover_a_bucket_once),
        cmocka_unit_test(a_stand_in_plans_and_leaves_no_trace),
    };
    if (ingot_cluster_launched() && ingot_cluster_open(NULL, &world) != INGOT_OK) {
        print_error("%s\n", ingot_error_message());
        return 1;
    }
    int failures = run_on_devices(tests);
    if (failures)
        ingot_cluster_abort(world, 1);
    ingot_cluster_close(world);
    return failures;
}
