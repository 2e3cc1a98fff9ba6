#include "support/timing.h"

#include "base/error.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 5 };

bench_options bench_options_of(int argc, char **argv) {
    bench_options options = {.dtype = INGOT_BF16};
    if (argc < 2)
        return options;
    int first = 2;
    for (ingot_dtype named = INGOT_F32; argc > 2 && named <= INGOT_F16; named++) {
        if (!strcmp(argv[2], ingot_dtype_name(named))) {
            options.dtype = named;
            first = 3;
        }
    }
    return (bench_options){argv[1], options.dtype, argv + first, argc - first};
}

bool bench_wants(const bench_options *options, const char *name) {
    for (int i = 0; i < options->name_count; i++)
        if (!strcmp(name, options->names[i]))
            return true;
    return options->name_count == 0;
}

static ingot_status time_once(ingot_device *device, ig_program *program, double *seconds) {
    double start = ig_seconds();
    IG_TRY(ig_program_submit(device, program));
    IG_TRY(ingot_device_wait(device));
    *seconds = ig_seconds() - start;
    return INGOT_OK;
}

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

// A GPU's clocks rise only under load, so the first case warms up for half a second.
ingot_status time_program(ingot_device *device, ig_program *program, double *median) {
    static double warm_up = 0.5;
    double samples[SAMPLES], start = ig_seconds();
    while (ig_seconds() - start < warm_up)
        IG_TRY(time_once(device, program, &samples[0]));
    warm_up = 0.05;
    for (int i = 0; i < SAMPLES; i++)
        IG_TRY(time_once(device, program, &samples[i]));
    qsort(samples, SAMPLES, sizeof(double), compare_doubles);
    *median = samples[SAMPLES / 2];
    return INGOT_OK;
}
