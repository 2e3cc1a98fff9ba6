#include "device/cpu/program.h"

#include "base/memory.h"
#include "base/sizes.h"
#include "base/system.h"

static const double BRIEF_SECONDS = 3e-6;

// Roughly, on one core and from its caches.
static double estimated_seconds(const ig_launch *launch) {
    return ig_launch_flops(launch) / 60e9 + ig_launch_bytes(launch) / 30e9;
}

static void plan_step(const ig_cpu_workers *workers, const ig_launch *launch, ig_cpu_step *step) {
    step->set = workers->set;
    step->launch = *launch;
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        const ig_view *view = &launch->views[i];
        if (view->buffer)
            step->tensors[i] =
                (ig_cpu_tensor){((ig_cpu_buffer *)view->buffer)->data + view->offset, view->dtype};
    }
    workers->set->plan(step, (size_t)ig_pool_threads(workers->pool));
}

static void group_stages(ig_cpu_program *program) {
    double seconds = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        const ig_cpu_step *step = &program->steps[i];
        if (i == 0 || step->launch.barrier) {
            program->stages[program->stage_count++].steps = step;
            seconds = 0;
        }
        ig_cpu_stage *stage = &program->stages[program->stage_count - 1];
        seconds += estimated_seconds(&step->launch);
        stage->step_count++;
        stage->tasks += step->tasks;
        stage->brief = seconds < BRIEF_SECONDS;
    }
}

ingot_status ig_cpu_program_new(const ig_cpu_workers *workers, const ig_launch *launches,
                                size_t count, ig_cpu_program **program) {
    ig_cpu_program *made = *program = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    made->steps = ig_allocate(count, sizeof *made->steps);
    made->stages = ig_allocate(count, sizeof *made->stages);
    if (!made->steps || !made->stages)
        return INGOT_ERROR_MEMORY;
    made->step_count = count;
    for (size_t i = 0; i < count; i++) {
        plan_step(workers, &launches[i], &made->steps[i]);
        made->scratch_floats = IG_MAX(made->scratch_floats, made->steps[i].scratch_floats);
    }
    group_stages(made);
    return INGOT_OK;
}

typedef struct running_stage {
    const ig_cpu_step *steps;
    const ig_cpu_workers *workers;
} running_stage;

static void run_task(void *context, size_t task, int thread) {
    const running_stage *running = context;
    const ig_cpu_workers *workers = running->workers;
    const ig_cpu_step *step = running->steps;
    for (; task >= step->tasks; step++)
        task -= step->tasks;
    uint64_t mode = ig_cpu_enter_float_mode();
    step->run(step, task, workers->scratch + (size_t)thread * workers->scratch_floats);
    ig_cpu_restore_float_mode(mode);
}

static void run_stage(const ig_cpu_stage *stage, const ig_cpu_workers *workers) {
    running_stage running = {stage->steps, workers};
    if (stage->brief)
        for (size_t task = 0; task < stage->tasks; task++)
            run_task(&running, task, 0);
    else
        ig_pool_run(workers->pool, stage->tasks, run_task, &running);
    for (const ig_cpu_step *step = stage->steps; step < stage->steps + stage->step_count; step++)
        if (step->finish) {
            uint64_t mode = ig_cpu_enter_float_mode();
            step->finish(step);
            ig_cpu_restore_float_mode(mode);
        }
}

void ig_cpu_program_run(const ig_cpu_program *program, const ig_cpu_workers *workers) {
    for (size_t i = 0; i < program->stage_count; i++)
        run_stage(&program->stages[i], workers);
}

void ig_cpu_program_profile(const ig_cpu_program *program, const ig_cpu_workers *workers,
                            double *seconds) {
    for (size_t i = 0; i < program->step_count; i++) {
        const ig_cpu_step *step = &program->steps[i];
        ig_cpu_stage alone = {step, 1, step->tasks,
                              estimated_seconds(&step->launch) < BRIEF_SECONDS};
        double start = ig_seconds();
        run_stage(&alone, workers);
        seconds[i] = ig_seconds() - start;
    }
}
