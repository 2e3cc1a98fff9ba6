// Programs: launches planned as steps, and run on a pool of threads.
#ifndef IG_CPU_PROGRAM_H
#define IG_CPU_PROGRAM_H

#include "base/pool.h"
#include "device/cpu/step.h"

// What computes. Only one program at a time may use it.
typedef struct ig_cpu_workers {
    const ig_cpu_set *set;
    ig_pool *pool;
    float *scratch;
    size_t scratch_floats; // for each thread
} ig_cpu_workers;

// Steps with no barrier between them, whose tasks the threads share as one loop.
typedef struct ig_cpu_stage {
    const ig_cpu_step *steps;
    size_t step_count, tasks;
    bool brief; // ends sooner on one thread than others could join in
} ig_cpu_stage;

typedef struct ig_recording {
    ig_cpu_step *steps;
    ig_cpu_stage *stages;
    size_t step_count, stage_count;
    size_t scratch_floats;
} ig_cpu_program;

// As in backend.h, `*program` is for the caller to free even after a failure.
ingot_status ig_cpu_program_new(const ig_cpu_workers *workers, const ig_launch *launches,
                                size_t count, ig_cpu_program **program);
void ig_cpu_program_run(const ig_cpu_program *program, const ig_cpu_workers *workers);
// Runs the steps one at a time, and gives each one's time.
void ig_cpu_program_profile(const ig_cpu_program *program, const ig_cpu_workers *workers,
                            double *seconds);

#endif
