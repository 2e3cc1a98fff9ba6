// What the benchmarks of primitives share.
#ifndef TESTS_SUPPORT_TIMING_H
#define TESTS_SUPPORT_TIMING_H

#include "device/device.h"

// A command line of the form: DEVICE [f32|bf16|f16] [NAME...]
typedef struct bench_options {
    const char *device; // NULL if none was given
    ingot_dtype dtype;  // bf16 unless given
    char **names;
    int name_count;
} bench_options;

bench_options bench_options_of(int argc, char **argv);
// With no names given, it wants every case.
bool bench_wants(const bench_options *options, const char *name);

// The median time of a few runs, from submitting to the end, once the device is warm.
ingot_status time_program(ingot_device *device, ig_program *program, double *median);

#endif
