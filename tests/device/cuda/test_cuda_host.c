// The cuda back end over mock_driver.c. A library that has loaded stays loaded, so the tests run in
// the order in which a user would put things right. Run it through ctest, which hides a real
// driver.
#include "mock_driver.h"
#include "support/check.h"

#include "base/memory.h"
#include "base/system.h"
#include "device/device.h"
#include "device/kernel_args.h"
#include "device/machine.h"
#include "ingot/ops.h"
#include "ingot/plan.h"
#include "ops/copy.k"

#include <cuda.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static mock_state *mock;

static ingot_status open_cuda(ingot_device **device) {
    return ingot_device_open(&(ingot_device_desc){.name = "cuda"}, device);
}

// Both opening it and listing devices give the reason.
static void assert_unusable(const char *words) {
    ingot_device *device;
    assert_refused(open_cuda(&device), INGOT_ERROR_NOT_FOUND, words);
    ingot_device_list *list;
    assert_ok(ingot_device_list_new(&list));
    const char *problem = ingot_device_list_problem(list, 0);
    require(problem && strstr(problem, "cuda: ") && strstr(problem, words), "no \"%s\"", words);
    ingot_device_list_free(list);
}

static void close_clean(ingot_device *device) {
    ingot_device_close(device);
    assert_int_equal(mock->handles, 0);
    assert_int_equal(mock->contexts, 0);
}

static void a_missing_driver_is_named(void **state) {
    (void)state;
    assert_unusable("NVIDIA's driver is missing; if there is an NVIDIA GPU, install");
}

static void an_unfit_driver_is_explained(void **state) {
    (void)state;
    void *library = ig_library_open((const char *[]){MOCK_LIBRARY, NULL});
    require(library && ig_library_function(library, "mock", &mock), "%s", ingot_error_message());
    assert_unusable("stub");
    mock->version = 11040;
    assert_unusable("too old: it runs CUDA 11.4");
    mock->version = CUDA_VERSION;
    mock->init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    assert_unusable("reboot");
    mock->init_result = CUDA_ERROR_NO_DEVICE;
    assert_unusable("CUDA_VISIBLE_DEVICES");
    mock->init_result = CUDA_SUCCESS;
    assert_unusable("finds no GPU");
}

static void an_old_gpu_is_sent_to_vulkan(void **state) {
    (void)state;
    mock->gpus = 1;
    mock->majors[0] = 7;
    assert_unusable("Mock 0 is too old: its compute capability is 7.0");
    assert_unusable("use it through vulkan");
    assert_auto_warns("cuda: Mock 0 is too old");
    assert_auto_warns("\nvulkan: ");
    assert_string_equal(warnings_on_opening("cpu"), "");
}

static void a_missing_or_old_cublas_is_named(void **state) {
    (void)state;
    mock->gpus = 2;
    mock->majors[1] = 9;
    setenv("INGOT_CUBLASLT", MOCK_LIBRARY ".absent", 1);
    assert_unusable("is missing; install the CUDA toolkit");
    assert_auto_warns("cuda: cuBLAS");
    setenv("INGOT_CUBLASLT", "libm.so.6", 1);
    assert_unusable("too old or damaged: it lacks cublasLt");
    setenv("INGOT_CUBLASLT", MOCK_LIBRARY, 1);
}

static void auto_takes_the_usable_gpu(void **state) {
    (void)state;
    ingot_device *device;
    assert_ok(ingot_device_open(&(ingot_device_desc){.name = "auto"}, &device));
    assert_string_equal(ingot_device_get_info(device)->backend, "cuda");
    assert_string_equal(ingot_device_get_info(device)->name, "Mock 1");
    close_clean(device);
}

static void transfers_go_through_pinned_memory_as_far_as_there_is_any(void **state) {
    (void)state;
    ingot_device *device;
    ig_buffer *own, *host;
    assert_ok(open_cuda(&device));
    assert_refused(ig_host_buffer_new(device, MOCK_MEMORY_BYTES + 1, &host), INGOT_ERROR_MEMORY,
                   "out of host memory: 64");
    assert_ok(ig_host_buffer_new(device, 256, &host));
    assert_ok(ig_buffer_new(device, 256, &own));
    ig_view first = {own, 0, 4}, second = {own, 8, 4}, away = {host, 16, 4};
    ig_launch launches[] = {{IG_LAUNCH_TRANSFER, .views = {first, away}, .transfer.outward = true},
                            {IG_LAUNCH_TRANSFER, .views = {away, second}}};
    float got = 0;
    assert_ok(ig_device_write(device, first, &(float){3}));
    assert_ok(ig_device_run(device, launches, 2));
    assert_ok(ig_device_read(device, second, &got));
    assert_true(got == 3);
    ig_buffer_free(device, own);
    ig_buffer_free(device, host);
    close_clean(device);
}

static void running_out_of_memory_says_how_much_is_free(void **state) {
    (void)state;
    ingot_device *device;
    ig_buffer *held, *more;
    assert_ok(open_cuda(&device));
    assert_ok(ig_buffer_new(device, MOCK_MEMORY_BYTES / 4, &held));
    assert_refused(ig_buffer_new(device, MOCK_MEMORY_BYTES - 256, &more), INGOT_ERROR_MEMORY,
                   "out of GPU memory, with 48");
    assert_ok(ig_buffer_new(device, 256, &more));
    ig_buffer_free(device, more);
    ig_buffer_free(device, held);
    close_clean(device);
}

static void unified_memory_counts_the_page_cache_as_free(void **state) {
    (void)state;
    mock->page_cache = MOCK_MEMORY_BYTES / 2;
    for (int integrated = 1; integrated >= 0; integrated--) {
        mock->integrated = integrated;
        ingot_device *device;
        ig_buffer *held;
        assert_ok(open_cuda(&device));
        assert_ok(ig_buffer_new(device, MOCK_MEMORY_BYTES / 4, &held));
        assert_int_equal(ingot_device_get_memory(device).free_bytes,
                         MOCK_MEMORY_BYTES / 4 * (integrated ? 3 : 1));
        ig_buffer_free(device, held);
        close_clean(device);
    }
    mock->page_cache = 0;
}

static void transfers_outgrow_the_staging_memory(void **state) {
    (void)state;
    enum { WORDS = 11 * 1000 * 1000 + 1 };
    ingot_device *device;
    assert_ok(open_cuda(&device));
    ig_view all = {.bytes = WORDS * sizeof(uint32_t)};
    assert_ok(ig_buffer_new(device, all.bytes, &all.buffer));
    uint32_t *words = ig_allocate(WORDS, sizeof *words);
    require(words, "no memory");
    for (uint32_t i = 0; i < WORDS; i++)
        words[i] = i;

    // This read's staging memory is used again before anybody waits for it.
    uint32_t early = 1;
    ig_ticket ticket;
    assert_ok(ig_device_read_later(device, (ig_view){all.buffer, 40, 4}, &early, &ticket));
    assert_ok(ig_device_write(device, all, words));
    memset(words, 0, all.bytes);
    assert_ok(ig_device_read(device, all, words));
    assert_ok(ig_device_wait(device, ticket, 0));
    assert_int_equal(early, 0);
    for (uint32_t i = 0; i < WORDS; i++)
        require(words[i] == i, "word %u is %u", i, words[i]);
    free(words);
    ig_buffer_free(device, all.buffer);
    close_clean(device);
}

static void small_transfers_do_not_wait(void **state) {
    (void)state;
    enum { STEPS = 200 };
    ingot_device *device;
    ig_view word = {.bytes = sizeof(int)};
    assert_ok(open_cuda(&device));
    assert_ok(ig_buffer_new(device, word.bytes, &word.buffer));
    int seen[STEPS], waits = mock->waits;
    ig_ticket tickets[STEPS];
    for (int step = 0; step < STEPS; step++) {
        assert_ok(ig_device_write(device, word, &step));
        assert_ok(ig_device_read_later(device, word, &seen[step], &tickets[step]));
    }
    assert_int_equal(mock->waits, waits);
    assert_int_equal(ig_device_wait(device, tickets[0], 0.001), INGOT_ERROR_TIMEOUT);
    for (int step = 0; step < STEPS; step++) {
        assert_ok(ig_device_wait(device, tickets[step], INFINITY));
        assert_int_equal(seen[step], step);
    }
    ig_buffer_free(device, word.buffer);
    close_clean(device);
}

static void a_failed_wait_abandons_its_reads(void **state) {
    (void)state;
    ingot_device *device;
    ig_view word = {.bytes = sizeof(int)};
    assert_ok(open_cuda(&device));
    assert_ok(ig_buffer_new(device, word.bytes, &word.buffer));
    int untouched = 7;
    mock->wait_result = CUDA_ERROR_ILLEGAL_ADDRESS;
    assert_refused(ig_device_read(device, word, &untouched), INGOT_ERROR_DEVICE, "CUDA error 700");
    mock->wait_result = CUDA_SUCCESS;
    ig_buffer_free(device, word.buffer);
    assert_int_equal(untouched, 7);
    close_clean(device);
}

static ig_launch copy_of(ig_buffer *buffer, uint64_t offset) {
    return IG_KERNEL(copy, ((ig_grid){1, 8, 8}), .y = {buffer, offset, 32}, .rows = 1, .columns = 8,
                     .tile_rows = 1, .tile_columns = 8);
}

static void alignment_picks_the_variant(void **state) {
    (void)state;
    ingot_device *device;
    ig_buffer *buffer;
    assert_ok(open_cuda(&device));
    assert_ok(ig_buffer_new(device, 256, &buffer));
    ig_launch whole = copy_of(buffer, 32), offset = copy_of(buffer, 4), ragged = whole;
    ragged.kernel.grid.sizes = 12;

    mock->module_result = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    assert_refused(ig_device_run(device, &whole, 1), INGOT_ERROR_UNSUPPORTED, "too old to compile");
    mock->module_result = CUDA_SUCCESS;
    assert_ok(ig_device_run(device, &whole, 1));
    assert_string_equal(mock->last_kernel, "copy_whole");
    assert_ok(ig_device_run(device, &offset, 1));
    assert_string_equal(mock->last_kernel, "copy_masked");
    assert_ok(ig_device_run(device, &ragged, 1));
    assert_string_equal(mock->last_kernel, "copy_masked");
    ig_buffer_free(device, buffer);
    close_clean(device);
}

// From opening the device to closing it, with two launches side by side.
static ingot_status live_a_life(void) {
    ingot_device *device;
    IG_TRY(open_cuda(&device));
    ig_buffer *buffer = NULL;
    ingot_status status = ig_buffer_new(device, 1024, &buffer);
    ig_launch launches[] = {copy_of(buffer, 0), {.kind = IG_LAUNCH_MATMUL, .matmul = {1, 1, 1, 1}}};
    launches[1].views[IG_MATMUL_A] = launches[1].views[IG_MATMUL_B] = (ig_view){buffer, 256, 4};
    launches[1].views[IG_MATMUL_C] = (ig_view){buffer, 512, 4};
    if (status == INGOT_OK)
        status = ig_device_run(device, launches, 2);
    ig_buffer_free(device, buffer);
    close_clean(device);
    return status;
}

// Compiles the three passes of a layer, and leaves in the mock those that went to cuDNN.
static ingot_status convolve(int64_t batch, ingot_precision precision) {
    ingot_device *device;
    ingot_params *params;
    IG_TRY(open_cuda(&device));
    assert_ok(ingot_params_new(device, &(ingot_params_desc){precision}, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor out[3],
        in[] = {ingot_input(graph, "x", INGOT_F32, INGOT_SHAPE(batch, 128, 16, 18)),
                ingot_input(graph, "w", INGOT_F32, INGOT_SHAPE(256, 128, 3, 5))};
    out[2] = ingot_convolve(in[0], in[1], INGOT_NONE, &(ingot_window_desc){{2, 1}, {1, 2}});
    ingot_gradients(out[2], out[2], in, 2, out);
    ingot_plan *plan;
    mock->cudnn_calls[0] = 0;
    ingot_status status = ingot_compile(graph, &(ingot_plan_desc){out, 3}, &plan);
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    ingot_params_free(params);
    close_clean(device);
    return status;
}

static ingot_status convolve_much(void) {
    return convolve(12, INGOT_PRECISION_F32);
}

static void large_convolutions_go_to_cudnn(void **state) {
    (void)state;
    static const char *const passes[] = {
        "Forward(12x128x16x18, 256x128x3x5, padding 1 2 stride 2 1) = 12x256x8x18\n",
        "BackwardData(256x128x3x5, 12x256x8x18, padding 1 2 stride 2 1) = 12x128x16x18\n",
        "BackwardFilter(12x128x16x18, 12x256x8x18, padding 1 2 stride 2 1) = 256x128x3x5\n",
    };
    setenv("INGOT_CUDNN", MOCK_LIBRARY, 1);
    mock->cudnn_workspace = 1000;
    assert_ok(convolve_much());
    for (int i = 0; i < 3; i++)
        require(strstr(mock->cudnn_calls, passes[i]), "cuDNN got:\n%s", mock->cudnn_calls);
    // It would round the weight's gradient to 16 bits.
    assert_ok(convolve(12, INGOT_PRECISION_BF16));
    assert_true(strstr(mock->cudnn_calls, passes[1]) && !strstr(mock->cudnn_calls, passes[2]));
    assert_ok(convolve(1, INGOT_PRECISION_F32));
    assert_string_equal(mock->cudnn_calls, "");
}

static void count_warnings(void *user, ingot_log_level level, const char *message) {
    *(int *)user += level == INGOT_LOG_WARNING && strstr(message, "without cuDNN");
}

static void our_kernels_stand_in_for_cudnn(void **state) {
    (void)state;
    static const struct {
        const char *library;
        size_t workspace;
        int warnings;
    } cases[] = {{"off", 1000, 0},
                 {MOCK_LIBRARY ".absent", 1000, 1},
                 {"libm.so.6", 1000, 1},
                 {MOCK_LIBRARY, 0, 0},
                 {MOCK_LIBRARY, 1 << 30, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int warnings = 0;
        setenv("INGOT_CUDNN", cases[i].library, 1);
        mock->cudnn_workspace = cases[i].workspace;
        ingot_logger_set(count_warnings, &warnings);
        assert_ok(convolve_much());
        ingot_logger_set(NULL, NULL);
        assert_string_equal(mock->cudnn_calls, "");
        assert_int_equal(warnings, cases[i].warnings);
    }
    mock->cudnn_workspace = 1000;
}

static void fail_each_call_of(ingot_status (*life)(void)) {
    int failures = 0;
    for (int call = 1;; call++) {
        mock->calls_until_failure = call;
        ingot_status status = life();
        assert_int_equal(mock->handles, 0);
        if (mock->calls_until_failure > 0) {
            assert_int_equal(status, INGOT_OK);
            break;
        }
        failures += status != INGOT_OK;
    }
    mock->calls_until_failure = 0;
    assert_true(failures > 30);
}

static void any_call_may_fail_without_a_leak(void **state) {
    (void)state;
    fail_each_call_of(live_a_life);
    fail_each_call_of(convolve_much);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_driver_is_named),
        cmocka_unit_test(an_unfit_driver_is_explained),
        cmocka_unit_test(an_old_gpu_is_sent_to_vulkan),
        cmocka_unit_test(a_missing_or_old_cublas_is_named),
        cmocka_unit_test(auto_takes_the_usable_gpu),
        cmocka_unit_test(transfers_go_through_pinned_memory_as_far_as_there_is_any),
        cmocka_unit_test(running_out_of_memory_says_how_much_is_free),
        cmocka_unit_test(unified_memory_counts_the_page_cache_as_free),
        cmocka_unit_test(transfers_outgrow_the_staging_memory),
        cmocka_unit_test(small_transfers_do_not_wait),
        cmocka_unit_test(a_failed_wait_abandons_its_reads),
        cmocka_unit_test(alignment_picks_the_variant),
        cmocka_unit_test(large_convolutions_go_to_cudnn),
        cmocka_unit_test(our_kernels_stand_in_for_cudnn),
        cmocka_unit_test(any_call_may_fail_without_a_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
