// Graphs, plans and buffers when memory runs out or the device is lost, at any point.
#include "failures/sweep.h"

#include "ingot/layers.h"
#include "ingot/plan.h"
#include "store/params.h"

#include <stdlib.h>
#include <string.h>

static float result, expected;

// A run that gets over a failure must still be right.
static void check_result(ingot_status outcome) {
    require(outcome != INGOT_OK || result == expected, "%g is not %g", result, expected);
}

static ingot_tensor every_layer(ingot_graph *g) {
    ingot_tensor x = ingot_normal(g, INGOT_SHAPE(2, 2, 4, 4));
    x = ingot_conv(x, "conv", &(ingot_conv_desc){4, INGOT_SHAPE(3, 3), .activation = INGOT_RELU});
    x = ingot_norm(x, "norm", &(ingot_norm_desc){.kind = INGOT_NORM_BATCH, .training = true});
    x = ingot_reshape(ingot_max_pool(x, INGOT_SHAPE(1, 2), NULL), INGOT_SHAPE(2, 4, 2));
    x = ingot_recurrent(x, "lstm", &(ingot_recurrent_desc){.hidden = 4});
    ingot_recompute_begin(g);
    x = ingot_transformer(x, "block",
                          &(ingot_transformer_desc){.attention.attention.heads = 2,
                                                    .mlp = {.hidden = 4, .gated = true},
                                                    .dropout = 0.1f});
    ingot_recompute_end(g);
    x = ingot_dense(x, "head", &(ingot_dense_desc){3});
    return ingot_cross_entropy(x, ingot_argmax(x, INGOT_AXES(2)), INGOT_REDUCE_MEAN);
}

static ingot_tensor one_weight(ingot_graph *g) {
    ingot_tensor w = ingot_param(g, "w", &(ingot_param_desc){INGOT_SHAPE(4), .scale = 2});
    return ingot_dot(w, w);
}

// Deep enough that its first inputs wait on the host.
static ingot_tensor recomputed_chain(ingot_graph *g) {
    ingot_tensor w = ingot_param(g, "w", &(ingot_param_desc){INGOT_SHAPE(4), .scale = 0.9f});
    ingot_tensor x = ingot_softmax(w, 0, 1);
    for (int i = 0; i < 12; i++) {
        ingot_recompute_begin(g);
        x = ingot_softmax(ingot_softmax(x, 0, 1), 0, 1);
        ingot_recompute_end(g);
    }
    return ingot_dot(x, w);
}

static ingot_tensor (*network)(ingot_graph *);
static bool debug;
static ingot_offloaded offloaded;

static ingot_status train(ingot_device *device) {
    ingot_params *params = NULL;
    ingot_plan *plan = NULL;
    ingot_status status = ingot_params_new(device, NULL, &params);
    THEN(ingot_private_params_offload(params, offloaded));
    ingot_graph *g = status ? NULL : ingot_graph_new(params);
    ingot_optimizer_desc adam = ingot_adamw(0.1f);
    ingot_plan_desc desc = {.minimize = network(g), .debug = debug};
    THEN(ingot_optimizer_new(params, &adam, &desc.optimizer));
    THEN(ingot_compile(g, &desc, &plan));
    THEN(ingot_optimizer_set_group(desc.optimizer, "", 0.5f, 0.1f));
    THEN(ingot_submit(plan));
    THEN(ingot_submit(plan));
    THEN(ingot_read(plan, desc.minimize, &result, sizeof result));
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    ingot_graph_free(g);
    ingot_params_free(params);
    return status;
}

// A step with one matrix frozen, and one after it has thawed.
static ingot_status thaw(ingot_device *device) {
    ingot_params *params = NULL;
    ingot_optimizer *optimizer = NULL;
    ingot_optimizer_desc muon = ingot_muon(0.1f);
    ingot_status status = ingot_params_new(device, NULL, &params);
    THEN(ingot_optimizer_new(params, &muon, &optimizer));
    for (int i = 0; i < 2; i++)
        THEN(ingot_params_declare(params, i ? "b" : "a", &(ingot_param_desc){INGOT_SHAPE(1, 1)}));
    THEN(ingot_params_freeze(params, "b", true));
    THEN(ingot_optimizer_step(optimizer));
    THEN(ingot_params_freeze(params, "b", false));
    THEN(ingot_params_write(params, "b", INGOT_SLOT_GRADIENT, INGOT_F32, &(float){1}, 1));
    THEN(ingot_optimizer_step(optimizer));
    THEN(ingot_params_read(params, "b", INGOT_SLOT_VALUE, INGOT_F32, &result, 1));
    ingot_optimizer_free(optimizer);
    ingot_params_free(params);
    return status;
}

static ingot_status plan_shards(ingot_device *device) {
    ingot_params *params = NULL;
    ingot_plan *plan = NULL;
    ingot_plan_desc desc = {.dry_run = true};
    ingot_optimizer_desc muon = ingot_muon(0.1f);
    ingot_status status = ingot_params_new(device, NULL, &params);
    THEN(ingot_cluster_open(&(ingot_cluster_desc){.stand_in_ranks = 2}, &desc.cluster));
    THEN(ingot_params_shard(params, desc.cluster));
    ingot_graph *g = status ? NULL : ingot_graph_new(params);
    ingot_tensor y = ingot_dense(ingot_normal(g, INGOT_SHAPE(2, 4)), "l", &(ingot_dense_desc){3});
    desc.minimize = ingot_sum(y, INGOT_ALL_AXES);
    THEN(ingot_optimizer_new(params, &muon, &desc.optimizer));
    THEN(ingot_compile(g, &desc, &plan));
    result = status ? 0 : (float)ingot_plan_get_memory(plan).total_bytes;
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    ingot_graph_free(g);
    ingot_params_free(params);
    ingot_cluster_close(desc.cluster);
    return status;
}

static void ignore(void *user, ingot_status status) {
    (void)user;
    (void)status;
}

static ingot_status compute_and_copy(ingot_device *device) {
    ingot_params *stores[2] = {0};
    ingot_buffer *buffer = NULL;
    ingot_ticket ticket = 0;
    ingot_status status =
        ingot_buffer_new(device, &(ingot_buffer_desc){.data = &(float){3}}, &buffer);
    for (int i = 0; i < 2; i++) {
        THEN(ingot_params_new(device, NULL, &stores[i]));
        THEN(ingot_params_declare(stores[i], "w", &(ingot_param_desc){.scale = 1}));
    }
    ingot_graph *g = status ? NULL : ingot_graph_new_on(device);
    ingot_tensor y = ingot_exp(ingot_from_buffer(g, buffer));
    THEN(ingot_compute(g, y, NULL, 0));
    THEN(ingot_compute_into(g, ingot_neg(y), buffer));
    THEN(ingot_params_write_from(stores[0], "w", INGOT_SLOT_VALUE, buffer));
    THEN(ingot_params_blend(stores[1], stores[0], 0.5f));
    THEN(ingot_params_read(stores[1], "w", INGOT_SLOT_VALUE, INGOT_F32, &result, 1));
    THEN(ingot_device_call_when(device, ticket, ignore, NULL));
    ingot_graph_free(g);
    ingot_buffer_free(buffer);
    ingot_params_free(stores[0]);
    ingot_params_free(stores[1]);
    return status;
}

static void sweep_kinds(const char *name, ingot_status (*run)(ingot_device *), failure first,
                        failure last) {
    ingot_device *device;
    assert_ok(ingot_device_open(&(ingot_device_desc){name, .threads = 1}, &device));
    assert_ok(run(device));
    ingot_device_close(device);
    expected = result;
    for (failure kind = first; kind <= last; kind++)
        sweep(name, kind, (job){run, .check = check_result}, 5);
}

static void training_may_fail_anywhere(void **state) {
    (void)state;
    network = every_layer;
    sweep_kinds("cpu", train, HOST_MEMORY, DEVICE_LOST);
    debug = true;
    sweep_kinds("cpu", train, HOST_MEMORY, HOST_MEMORY);
    debug = false;
}

static void offloading_may_fail_anywhere(void **state) {
    (void)state;
    network = recomputed_chain;
    offloaded = INGOT_OFFLOADED_WEIGHTS;
    sweep_kinds("cpu", train, HOST_MEMORY, DEVICE_LOST);
    offloaded = INGOT_OFFLOADED_NOTHING;
}

static void thawing_and_sharding_may_fail_anywhere(void **state) {
    (void)state;
    sweep_kinds("cpu", thaw, HOST_MEMORY, DEVICE_LOST);
    sweep_kinds("cpu", plan_shards, HOST_MEMORY, HOST_MEMORY);
}

static void computing_and_copying_may_fail_anywhere(void **state) {
    (void)state;
    sweep_kinds("cpu", compute_and_copy, HOST_MEMORY, DEVICE_LOST);
}

static void the_vulkan_driver_may_fail_anywhere(void **state) {
    (void)state;
    const char *devices = getenv("INGOT_TEST_DEVICES");
    if (!devices || !strstr(devices, "vulkan"))
        skip();
    network = one_weight;
    sweep_kinds("vulkan", train, DRIVER_MEMORY, DRIVER_LOST);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_may_fail_anywhere),
        cmocka_unit_test(offloading_may_fail_anywhere),
        cmocka_unit_test(thawing_and_sharding_may_fail_anywhere),
        cmocka_unit_test(computing_and_copying_may_fail_anywhere),
        cmocka_unit_test(the_vulkan_driver_may_fail_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
