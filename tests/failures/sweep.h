// Making each thing that can fail do so in turn.
//
// A sweep runs a job again and again. Each time, the first call from a place that has not failed
// yet does, until no such place is left. A place is a whole call stack. The job must then succeed,
// or fail with the right status and a message, and leave no file open and nothing on the device.
// LeakSanitizer sees to the rest.
#ifndef TESTS_FAILURES_SWEEP_H
#define TESTS_FAILURES_SWEEP_H

#include "ingot/device.h"
#include "support/check.h"

typedef enum failure {
    HOST_MEMORY,   // the library's allocations and jansson's
    DEVICE_MEMORY, // a buffer or a program
    DEVICE_LOST,   // a use of the queue, and every later one
    DRIVER_MEMORY, // inside the Vulkan back end: whatever the driver makes
    DRIVER_LOST,   // likewise, a submission or a wait
} failure;

typedef struct job {
    // Frees all that it makes. It must not assert, since it is to see failures.
    ingot_status (*run)(ingot_device *device);
    void (*prepare)(void);               // before each run; optional
    void (*check)(ingot_status outcome); // after each; optional
    bool slow; // an allocation's place is then just a few frames, unless INGOT_TEST_THOROUGH is set
} job;

// Gives each run a newly opened device of that name, and fails unless at least `least` places were
// found.
void sweep(const char *name, failure kind, job work, int least);

// For the injectors: whether this call, of that kind, is to fail.
bool is_struck(failure kind);
// Has the device's Vulkan calls ask that. False in a build without Vulkan.
bool intercept_vulkan(ingot_device *device);

// Runs `call` unless an earlier one has failed.
#define THEN(call) (status = status ? status : (call))

#endif
