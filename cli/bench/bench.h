// The workloads of `ingot bench`, a file for each family of them.
#ifndef CLI_BENCH_BENCH_H
#define CLI_BENCH_BENCH_H

#include "profile.h"
#include "session.h"

typedef struct workload_family {
    const char *(*name)(size_t index); // NULL past the last
    outcome (*run)(session *run, size_t index);
    const char *flags; // that it reads, besides those of the device and the output; NULL for all
} workload_family;

extern const workload_family decoding_workloads, eigen_workloads, language_workloads,
    network_workloads, op_workloads;

extern const char llama1b_config[], hybrid_config[];
extern const char own_shape[]; // the workload that any path ending in .json stands for

typedef struct timings {
    const char *item; // what a batch is counted in
    size_t steps;
    double seconds, fastest, slowest; // of a step
    double items_per_second;
    double first_step_seconds; // from the start of the program
    uint64_t peak_bytes;
    int64_t passes; // in a step; the median, rounded up, if the batches differ
    ingot_dtype compute_dtype;
    const char *precision; // its name
} timings;

// Fills an input with integers below `bound`, or with floats of mean 0 and variance 1.
outcome write_random(ingot_plan *plan, ingot_tensor input, uint32_t bound, uint64_t *state);
// describe_device, for a session without a model.
void note_device(const session *run, const char *precision);
// Fills in the times and the memory of a plan whose every run is a step over `items`.
outcome time_plan(const session *run, ingot_plan *plan, int64_t items, timings *out);
// As text or as JSON. `kernels` has no rows without --profile.
outcome print_timings(const session *run, const timings *times, const profile *kernels);

#endif
