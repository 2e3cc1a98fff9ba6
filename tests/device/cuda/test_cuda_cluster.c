// Clusters of cuda devices, over the mock driver and a mock NCCL. tests/cli/test_cluster.py runs
// this on four ranks too; alone, it skips the test that needs them.
#include "mock_driver.h"
#include "support/check.h"

#include "base/system.h"
#include "cluster/nccl.h"

#include <cuda.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { FLOATS = 256 };

static mock_state *mock;
static ingot_cluster *world;

typedef struct rank {
    ingot_cluster *cluster;
    ingot_device *device;
    ig_view gradients;
    ig_nccl *nccl;
    uint64_t started;
} rank;

static rank rank_new(void) {
    rank r = {.gradients = {.bytes = FLOATS * sizeof(float), .dtype = INGOT_F32}};
    assert_ok(ingot_cluster_open(&(ingot_cluster_desc){.stand_in_ranks = 1}, &r.cluster));
    assert_ok(ingot_device_open(&(ingot_device_desc){"cuda"}, &r.device));
    assert_ok(ig_buffer_new(r.device, r.gradients.bytes, &r.gradients.buffer));
    assert_ok(ig_nccl_new(r.cluster, r.device, &r.nccl));
    assert_non_null(r.nccl);
    mock->network_fails = false;
    mock->aborts = mock->collectives = mock->collective_result = 0;
    return r;
}

static void rank_free(const rank *r, int aborts) {
    ig_nccl_free(r->nccl);
    ig_buffer_free(r->device, r->gradients.buffer);
    ingot_device_close(r->device);
    ingot_cluster_close(r->cluster);
    assert_int_equal(mock->aborts, aborts);
    assert_true(mock->communicators == 0 && mock->handles == 0 && mock->contexts == 0);
}

static ingot_status sum(rank *r) {
    IG_TRY(ig_nccl_start(r->nccl, IG_ALL_REDUCE, r->gradients));
    return ig_nccl_await(r->nccl, ++r->started);
}

static void a_sound_network_is_left_alone(void **state) {
    (void)state;
    rank r = rank_new();
    for (int i = 0; i < 100; i++)
        assert_ok(sum(&r));
    assert_ok(ingot_device_wait(r.device));
    assert_int_equal(mock->collectives, 100);
    rank_free(&r, 0);
}

static void a_fault_ends_a_wait_and_nothing_can_be_read_after_it(void **state) {
    (void)state;
    rank r = rank_new();
    mock->network_fails = true;
    assert_ok(sum(&r));
    assert_refused(ingot_device_wait(r.device), INGOT_ERROR_DEVICE, "lost touch with another rank");
    float values[FLOATS];
    ingot_ticket ticket;
    assert_refused(ig_device_read(r.device, r.gradients, values), INGOT_ERROR_DEVICE, "lost touch");
    assert_ok(ingot_device_mark(r.device, &ticket));
    assert_refused(ingot_device_wait_for(r.device, ticket, 0), INGOT_ERROR_DEVICE, "lost touch");
    assert_refused(sum(&r), INGOT_ERROR_DEVICE, "lost touch");
    rank_free(&r, 1);
}

static void a_fault_ends_a_run_that_never_waits(void **state) {
    (void)state;
    rank r = rank_new();
    mock->network_fails = true;
    ingot_status status = INGOT_OK;
    for (int i = 0; i < 100 && !status; i++)
        status = sum(&r);
    assert_refused(status, INGOT_ERROR_DEVICE, "lost touch");
    rank_free(&r, 1);

    r = rank_new();
    mock->network_fails = true;
    assert_ok(sum(&r));
    rank_free(&r, 1);
}

static void a_failed_collective_aborts_too(void **state) {
    (void)state;
    rank r = rank_new();
    mock->collective_result = 2;
    assert_refused(sum(&r), INGOT_ERROR_DEVICE, "ncclAllReduce failed");
    assert_refused(ingot_device_wait(r.device), INGOT_ERROR_DEVICE, "ncclAllReduce failed");
    rank_free(&r, 1);
}

// This rank sees `gpus` of the machine's GPUs, starting at `first`.
static void assert_shared_by(const char *name, int first, int gpus, int sharers) {
    mock->first_gpu = first;
    mock->gpus = gpus;
    ingot_device *device;
    assert_ok(ingot_cluster_open_device(world, &(ingot_device_desc){name}, &device));
    assert_ok(ingot_cluster_agree(world, INGOT_OK));
    assert_int_equal(ingot_cluster_get_info(world)->device_ranks, sharers);
    ingot_device_close(device);
}

static void ranks_share_a_gpu_only_if_it_has_one_uuid(void **state) {
    (void)state;
    int own = ingot_cluster_get_info(world)->rank;
    if (ingot_cluster_get_info(world)->local_ranks != 4)
        skip();
    assert_shared_by("auto", own, 1, 1); // srun --gpus-per-task=1
    assert_shared_by("cuda", own / 2, 1, 2);
    assert_shared_by("cuda", 0, 2, 2);
    assert_shared_by("cuda:1", 0, 2, 4);
    assert_shared_by(own == 0 ? "cpu" : "cuda", 0, 1, own == 0 ? 1 : 3);
    assert_shared_by("cpu", 0, 1, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_network_is_left_alone),
        cmocka_unit_test(a_fault_ends_a_wait_and_nothing_can_be_read_after_it),
        cmocka_unit_test(a_fault_ends_a_run_that_never_waits),
        cmocka_unit_test(a_failed_collective_aborts_too),
        cmocka_unit_test(ranks_share_a_gpu_only_if_it_has_one_uuid),
    };
    alarm(120); // a hang is a failure
    void *library = ig_library_open((const char *[]){MOCK_LIBRARY, NULL});
    if (!library || !ig_library_function(library, "mock", &mock) ||
        (ingot_cluster_launched() && ingot_cluster_open(NULL, &world) != INGOT_OK)) {
        print_error("%s\n", ingot_error_message());
        return 1;
    }
    *mock = (mock_state){.version = CUDA_VERSION, .gpus = 1, .majors = {9, 9}};
    setenv("INGOT_CUBLASLT", MOCK_LIBRARY, 1);
    setenv("INGOT_NCCL", MOCK_LIBRARY, 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        ingot_cluster_abort(world, 1);
    ingot_cluster_close(world);
    return failures != 0;
}
