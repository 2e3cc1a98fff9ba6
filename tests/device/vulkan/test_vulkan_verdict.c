// The trial of matrix units, its verdict and the cache of that. The trial needs only a device, so
// the CPU plays a GPU here, behind a driver that can be made to go wrong.
#include "base/file.h"
#include "device/backend.h"
#include "device/vulkan/verdict.h"
#include "support/scratch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum flaw {
    NONE,
    BF16_TRANSPOSES_WRONGLY,
    F16_SCALES_GRADIENTS_WRONGLY,
    CANNOT_COMPILE,
    OUT_OF_MEMORY,
} flaw;

static flaw driver_flaw;
static int programs, warnings;

static ingot_status flawed_program_new(ingot_device *device, const ig_launch *launches,
                                       size_t count, ig_recording **program) {
    programs++;
    if (driver_flaw >= CANNOT_COMPILE)
        return ig_fail(driver_flaw == CANNOT_COMPILE ? INGOT_ERROR_DEVICE : INGOT_ERROR_MEMORY,
                       "no");
    ig_launch *copies = ig_duplicate(launches, count * sizeof *launches);
    require(copies, "out of memory");
    for (ig_launch *launch = copies; launch < copies + count; launch++) {
        ingot_dtype dtype = launch->views[0].dtype;
        if (driver_flaw == BF16_TRANSPOSES_WRONGLY && dtype == INGOT_BF16 &&
            launch->kind == IG_LAUNCH_MATMUL)
            launch->matmul.transpose_a = false;
        if (driver_flaw == F16_SCALES_GRADIENTS_WRONGLY && dtype == INGOT_F16 &&
            launch->kind == IG_LAUNCH_ATTENTION_BACKWARD)
            launch->attention.scale *= 1.05F;
    }
    ingot_status status = ig_cpu_backend.program_new(device, copies, count, program);
    free(copies);
    return status;
}

static void count_warnings(void *user, ingot_log_level level, const char *message) {
    (void)user, (void)message;
    warnings += level == INGOT_LOG_WARNING;
}

// It counts as emulated, so that its speed is not judged.
static const ig_sh_features offered = {
    .matrix_bf16 = {16, 16, 16}, .matrix_f16 = {16, 16, 16}, .software = true, .note = ""};

// Vets a device with this flaw, and gives what is then said of it.
static ingot_device_info vet(flaw how, bool anew) {
    ingot_device *device;
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &device));
    ig_backend flawed = ig_cpu_backend;
    flawed.program_new = flawed_program_new;
    device->backend = &flawed;
    driver_flaw = how;
    programs = warnings = 0;
    ig_sh_features features = offered;
    ig_vk_vet_matrices(device, &features, anew);
    ingot_device_info info = device->info;
    assert_int_equal(info.matrix_bf16, features.matrix_bf16.m != 0);
    assert_int_equal(info.matrix_f16, features.matrix_f16.m != 0);
    assert_int_equal(ingot_device_get_memory(device).peak_bytes, 0);
    ingot_device_close(device);
    return info;
}

static int enter_cache(void **state) {
    char *here;
    int status = enter_scratch(state);
    assert_ok(ig_path_absolute(".", &here));
    setenv("XDG_CACHE_HOME", here, 1);
    free(here);
    return status;
}

// The path of the one verdict in the cache, for the caller to free.
static char *kept_verdict(void) {
    ig_names names = {0};
    assert_ok(ig_folder_list("ingot/verdicts", &names));
    assert_int_equal(names.count, 1);
    char *path = ig_path_join("ingot/verdicts", names.items[0]);
    ig_names_free(&names);
    return path;
}

static void wrong_results_cost_that_type_aloud_until_tried_anew(void **state) {
    (void)state;
    ingot_device_info info = vet(BF16_TRANSPOSES_WRONGLY, true);
    assert_true(!info.matrix_bf16 && info.matrix_f16 && warnings == 1);
    assert_non_null(strstr(info.note, "unused in bf16: under this driver they give wrong results"));
    char *path = kept_verdict();
    assert_file_holds(path, "ingot verdict 1\nbf16 wrong\nf16 good\n");

    info = vet(NONE, false);
    assert_true(!info.matrix_bf16 && info.matrix_f16 && warnings == 1 && programs == 0);
    info = vet(F16_SCALES_GRADIENTS_WRONGLY, true);
    assert_true(info.matrix_bf16 && !info.matrix_f16 && warnings == 1);
    info = vet(NONE, true);
    assert_true(info.matrix_bf16 && info.matrix_f16 && warnings == 0 && !info.note[0]);
    assert_file_holds(path, "ingot verdict 1\nbf16 good\nf16 good\n");
    free(path);
}

static void a_listing_heeds_the_verdict_on_its_own_driver(void **state) {
    (void)state;
    const ingot_device_info listed = vet(NONE, true);
    char *path = kept_verdict();
    put_file(path, "ingot verdict 1\nbf16 good\nf16 slow\n");
    ingot_device_info info = listed;
    ig_vk_recall_verdict(&offered, &info);
    assert_true(info.matrix_bf16 && !info.matrix_f16);
    assert_non_null(strstr(info.note, "slower than plain arithmetic"));

    info = listed;
    info.driver[0]++;
    ig_vk_recall_verdict(&offered, &info);
    assert_true(info.matrix_f16);

    const char *const damaged[] = {"", "ingot verdict 1\nbf16 slow\nf16 sl",
                                   "ingot verdict 2\nbf16 slow\nf16 slow\n"};
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++) {
        put_file(path, damaged[i]);
        info = listed;
        ig_vk_recall_verdict(&offered, &info);
        assert_true(info.matrix_bf16 && info.matrix_f16);
    }
    free(path);
}

static void a_failing_driver_is_remembered_and_a_full_device_is_not(void **state) {
    (void)state;
    ingot_device_info info = vet(OUT_OF_MEMORY, true);
    assert_true(info.matrix_bf16 && info.matrix_f16 && warnings == 1);
    assert_folder_holds(".", "");
    vet(CANNOT_COMPILE, true);
    info = vet(NONE, false);
    assert_true(!info.matrix_bf16 && !info.matrix_f16);
    assert_non_null(strstr(info.note, "bf16 and f16: under this driver they make the driver fail"));
}

static void a_verdict_holds_without_a_cache(void **state) {
    (void)state;
    put_file("ingot", "not a folder");
    assert_false(vet(BF16_TRANSPOSES_WRONGLY, true).matrix_bf16);
}

static void trials_are_judged_by_value_and_then_by_speed(void **state) {
    (void)state;
    assert_int_equal(ig_vk_judge((ig_vk_trial){0.2, 4}, false), IG_VK_GOOD);
    assert_int_equal(ig_vk_judge((ig_vk_trial){0.2, 0.98}, false), IG_VK_GOOD);
    assert_int_equal(ig_vk_judge((ig_vk_trial){0.2, 0.7}, false), IG_VK_SLOW);
    assert_int_equal(ig_vk_judge((ig_vk_trial){0.2, 0.7}, true), IG_VK_GOOD);
    assert_int_equal(ig_vk_judge((ig_vk_trial){1.1, 4}, false), IG_VK_WRONG);
    assert_int_equal(ig_vk_judge((ig_vk_trial){NAN, 4}, true), IG_VK_WRONG);
}

// A real GPU is tried unasked. Its speed decides nothing here.
static void the_machines_own_matrix_units_are_right(void **state) {
    (void)state;
    const char *devices = getenv("INGOT_TEST_DEVICES");
    ingot_device *device = NULL;
    if (devices && !strstr(devices, "vulkan"))
        skip();
    ingot_status status = ingot_device_open(&(ingot_device_desc){"vulkan"}, &device);
    if (status && !devices)
        skip();
    assert_ok(status);
    ingot_device_info info = *ingot_device_get_info(device);
    ingot_device_close(device);
    if (!info.matrix_f16 && !ig_path_exists("ingot"))
        skip();
    if (info.software) {
        assert_false(ig_path_exists("ingot"));
        assert_ok(ingot_device_open(&(ingot_device_desc){"vulkan", .recheck = true}, &device));
        ingot_device_close(device);
    }
    char *path = kept_verdict(), *text;
    assert_ok(ig_file_read(path, 100, &text, NULL));
    require(!strstr(text, "wrong") && !strstr(text, "failing"), "%s", text);
    free(text);

    put_file(path, "ingot verdict 1\nbf16 wrong\nf16 wrong\n");
    assert_ok(ingot_device_open(&(ingot_device_desc){"vulkan"}, &device));
    ig_launch product = {IG_LAUNCH_MATMUL, .matmul = {1, 256, 256, 256}};
    product.views[IG_MATMUL_A].dtype = product.views[IG_MATMUL_B].dtype = INGOT_F16;
    ig_choice choice;
    assert_true(ig_device_choose(device, &product, &choice) && !choice.matrix_units);
    ingot_device_close(device);
    free(path);
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, enter_cache, leave_scratch)

int main(void) {
    ingot_gpu_available(); // so that drivers find their own caches before the tests move ours
    ingot_logger_set(count_warnings, NULL);
    const struct CMUnitTest tests[] = {
        cache_test(wrong_results_cost_that_type_aloud_until_tried_anew),
        cache_test(a_listing_heeds_the_verdict_on_its_own_driver),
        cache_test(a_failing_driver_is_remembered_and_a_full_device_is_not),
        cache_test(a_verdict_holds_without_a_cache),
        cmocka_unit_test(trials_are_judged_by_value_and_then_by_speed),
        cache_test(the_machines_own_matrix_units_are_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
