// Running one group of tests on every back end.
#ifndef TESTS_SUPPORT_DEVICES_H
#define TESTS_SUPPORT_DEVICES_H

#include "ingot/device.h"
#include "support/check.h"

// The device that the running test is to use.
extern ingot_device *test_device;

// Runs the tests on each device in INGOT_TEST_DEVICES, a list such as "cpu,vulkan" whose devices
// must all open. Without that, on the first device of each back end, saying which it skips.
// Gives main's exit status.
#define run_on_devices(tests) run_tests_on_devices(tests, sizeof(tests) / sizeof((tests)[0]))
int run_tests_on_devices(const struct CMUnitTest *tests, size_t count);

// Whether test_device is a real GPU, and so quick enough for large cases.
bool test_device_is_gpu(void);
// Whether to run a case of over 2^24 elements: on a real GPU, or with INGOT_TEST_THOROUGH the CPU.
bool test_device_takes_large(void);

#endif
