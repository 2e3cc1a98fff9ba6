// Everything that a run compiles, and finding the pass size at which that fits the memory.
#ifndef IG_TRAIN_JOB_H
#define IG_TRAIN_JOB_H

#include "data/batches.h"
#include "generate/generator.h"
#include "ingot/plan.h"
#include "ingot/trainer.h"
#include "model/model.h"
#include "objective/objective.h"

// Runs a data set's steps through a model, pass by pass, to train it or to measure its loss.

typedef struct ig_runner ig_runner;

typedef struct ig_runner_desc {
    const ingot_model *model;
    const ingot_trainer_desc *settings; // for the objective; NULL where there is no trainer
    const ig_network *network;
    ingot_params *params;
    ig_batches *batches;        // must outlive the runner
    size_t limit;               // the most tokens in a pass; at least the longest example
    ingot_optimizer *optimizer; // makes it train
    const ig_runner *lender;    // of scratch memory; optional
    bool shard_optimizer;       // over the ranks that share the batches
    ingot_savings savings;
    bool dry_run;
} ig_runner_desc;

// Compiles a plan for each bucket, so that running allocates nothing.
ingot_status ig_runner_new(const ig_runner_desc *desc, ig_runner **runner);
void ig_runner_free(ig_runner *runner);

// The most tokens that it puts in a pass, which may be below its limit.
size_t ig_runner_capacity(const ig_runner *runner);
// An estimate of the operations that the batches' sample of steps takes.
double ig_runner_work(const ig_runner *runner);
// Largest first, and then those of any sweeps; NULL past the last, or if `runner` is NULL.
ingot_plan *ig_runner_plan(const ig_runner *runner, size_t index);

typedef struct ig_step_result {
    double measures[IG_MOST_MEASURES]; // the objective's, the loss first
    double divisor;                    // that they were divided by
    size_t tokens, targets;            // like those, of all ranks
    size_t computed_tokens;            // likewise; a token that sequences share counts once
    size_t passes;
} ig_step_result;

// Runs `step`, which counts from 0, with the optimizer's update if it trains, and waits for it.
// Each pass is written while the one before it runs, and so is the next step's first.
ingot_status ig_runner_step(ig_runner *runner, int64_t step, ig_step_result *result);

// For an objective that pools: how many values it gives for one example.
size_t ig_runner_example_width(const ig_runner *runner);
// Collective. Runs `step` forward only, and stores each of its examples' values in `values`, at the
// example's index in the data set.
ingot_status ig_runner_pool(ig_runner *runner, int64_t step, float *values);
// The same, but `values` receives the step's alone, which the runner owns until its next call.
ingot_status ig_runner_pool_step(ig_runner *runner, int64_t step, float **values);

// Training, evaluation or both. What it points to must outlive the job.
typedef struct ig_job_desc {
    ingot_model *model;
    const ingot_trainer_desc *settings; // as in ig_runner_desc
    ig_batches *training;               // optional, with `optimizer`
    ingot_optimizer_desc optimizer;
    bool shard_optimizer;
    ig_batches *evaluation; // optional
    const bool *used_ids;   // optional: an adapter trains those of them that its base never learned
    ig_generator_needs generation; // of a generator that borrows the training plan's memory
    bool copies_weights;           // the host holds a copy of the trained weights
} ig_job_desc;

typedef struct ig_job {
    ingot_params *dry_store; // takes the place of the model's in a dry run
    ingot_optimizer *optimizer;
    ig_runner *training;
    ig_runner *evaluation;
    ig_batches *evaluation_batches;
    ig_generator_needs generation;
    ig_runner_desc recipe; // of the training runner
} ig_job;

// Refuses a data set that the model cannot take. `what` names it. `used`, unless NULL, has a flag
// for each id of the model, and those of the ids in the data are set.
ingot_status ig_job_check_data(const ingot_model *model, const ingot_dataset *data,
                               const char *what, bool *used);
// Batches that go through `data` once, in order, shared by the ranks of `cluster` unless that is
// NULL. They are surveyed already. `batch_size` is training's, which counts only if the objective
// couples examples. Free them even if this fails.
ingot_status ig_job_evaluation_batches(const ingot_model *model, const ingot_dataset *data,
                                       ingot_cluster *cluster, ingot_sharing sharing,
                                       size_t batch_size, ig_batches *batches);

// Matmuls have long reached their full rate in passes of these sizes, and larger ones only take
// memory.
enum { IG_USEFUL_GPU_TOKENS = 16384, IG_USEFUL_CPU_TOKENS = 2048 };

// An emulated GPU counts as a CPU.
bool ig_job_is_on_cpu(const ingot_model *model);

static inline size_t ig_job_useful_tokens(const ingot_model *model) {
    return ig_job_is_on_cpu(model) ? IG_USEFUL_CPU_TOKENS : IG_USEFUL_GPU_TOKENS;
}

static inline bool ig_recomputes(const ingot_savings *savings) {
    return savings->recomputed_layers > 0 || savings->recomputed_mlps > 0;
}

typedef struct ig_fit {
    size_t limit;                 // the most tokens in a pass; on the way in, 0 picks
    size_t hint;                  // a limit to take, when picking, if it fits; optional
    uint64_t budget, host_budget; // on the way in, 0 is nine tenths of what is free
    int recompute;                // these two are as in ingot_trainer_desc
    ingot_offload offload;
    ingot_savings savings; // on the way in, those to take with the hint if they fit
} ig_fit;

// Settles `fit` by dry runs. Where nothing fits, a dry run takes the smallest plan, and any other
// says what would fit.
ingot_status ig_job_fit(const ig_job_desc *desc, bool dry_run, ig_fit *fit);
// The same, once both budgets are known.
ingot_status ig_job_settle(const ig_job_desc *desc, bool dry_run, ig_fit *fit);
// Downloads and loads the model's weights. If they are not as its configuration said, it settles
// `fit` again from what was `asked`.
ingot_status ig_job_load(const ig_job_desc *desc, ig_fit asked, ig_fit *fit);

// Free `job` even if this fails.
ingot_status ig_job_compile(const ig_job_desc *desc, const ig_fit *fit, bool dry_run, ig_job *job);
void ig_job_free(ig_job *job);
// Frees its plans, so that generation can have their memory, and keeps the optimizer.
void ig_job_release(ig_job *job);
// Compiles them again. It is collective, and does nothing if they are there.
ingot_status ig_job_restore(ig_job *job);

// Training's plans, then evaluation's; NULL past the last.
ingot_plan *ig_job_plan(const ig_job *job, size_t index);
ingot_plan_memory ig_job_memory(const ig_job *job);

// evaluate.c. Checks the arguments, compiles a job that evaluates `data`, and gives it to `use`.
typedef ingot_status ig_use_job_fn(ig_job *job, const ingot_evaluate_desc *desc, void *user);
ingot_status ig_run_evaluation(ingot_model *model, const ingot_dataset *data,
                               const ingot_evaluate_desc *desc, ig_use_job_fn *use, void *user);

// `on_progress` is optional. `measures` receives the mean of each of the objective's.
ingot_status ig_job_evaluate(ig_job *job, ingot_progress_fn on_progress, void *user,
                             ingot_evaluation *result, double measures[IG_MOST_MEASURES]);

// Whether the data's sequences may share prefixes. Under LongRoPE, a long one and a short one
// differ even there.
bool ig_can_share_in(const ingot_model *model, const ingot_dataset *data);

#endif
