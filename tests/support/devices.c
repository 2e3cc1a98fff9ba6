#include "support/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ingot_device *test_device;

bool test_device_is_gpu(void) {
    const ingot_device_info *info = ingot_device_get_info(test_device);
    return !info->software && strcmp(info->backend, "cpu") != 0;
}

bool test_device_takes_large(void) {
    return test_device_is_gpu() ||
           (getenv("INGOT_TEST_THOROUGH") && !ingot_device_get_info(test_device)->software);
}

int run_tests_on_devices(const struct CMUnitTest *tests, size_t count) {
    const char *required = getenv("INGOT_TEST_DEVICES");
    if (getenv("INGOT_TEST_FILTER"))
        cmocka_set_test_filter(getenv("INGOT_TEST_FILTER"));
    setenv("INGOT_CUDA_FUSE_ALL", "1", 0); // most cases are too small to gain by a fused matmul
    char names[256];
    snprintf(names, sizeof names, "%s", required ? required : "cpu,vulkan,cuda,webgpu");
    int failures = 0;
    char *rest = NULL;
    for (char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (ingot_device_open(&(ingot_device_desc){.name = name}, &test_device) != INGOT_OK) {
            printf("%s %s: %s\n", required ? "FAILED on" : "SKIPPED on", name,
                   ingot_error_message());
            failures += required != NULL;
            continue;
        }
        printf("On %s (%s):\n", name, ingot_device_get_info(test_device)->name);
        fflush(stdout);
        failures += _cmocka_run_group_tests(name, tests, count, NULL, NULL);
        ingot_device_close(test_device);
    }
    return failures != 0;
}
