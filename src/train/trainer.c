// Running a trainer: steps, evaluations, checkpoints and the end of a run.
#include "train/trainer.h"

#include "base/system.h"
#include "train/assess.h"
#include "train/ranks.h"
#include "train/schedule.h"

#include <math.h>
#include <stdio.h>

enum { MOST_FAILURES_IN_A_ROW = 10, CHECKPOINT_SECONDS = 600, REPORT_SECONDS = 30 };

// Fills in the rest of `report`.
static ingot_status write_report(ingot_trainer *trainer, ig_report report) {
    report.model = trainer->model;
    report.data = trainer->training.data;
    report.settings = &trainer->settings;
    report.last = &trainer->state.progress.report;
    report.measures = trainer->measures;
    report.memory = trainer->memory;
    report.assessment = trainer->assessment;
    trainer->report_time = ig_seconds();
    return ig_run_folder_report(trainer->folder, report);
}

void ig_trainer_refresh_report(ingot_trainer *trainer, ig_report report) {
    if (write_report(trainer, report))
        ig_log(INGOT_LOG_WARNING, "the report is out of date: %s", ingot_error_message());
}

const ingot_trainer_desc *ingot_trainer_get_desc(const ingot_trainer *trainer) {
    return trainer ? &trainer->settings : NULL;
}

ingot_plan_memory ingot_trainer_get_memory(const ingot_trainer *trainer) {
    return trainer ? trainer->memory : (ingot_plan_memory){0};
}

ingot_savings ingot_trainer_get_savings(const ingot_trainer *trainer) {
    return trainer ? trainer->job.recipe.savings : (ingot_savings){0};
}

ingot_plan *ingot_trainer_plan(ingot_trainer *trainer, size_t index) {
    return trainer ? ig_job_plan(&trainer->job, index) : NULL;
}

const ingot_step_report *ingot_trainer_get_report(const ingot_trainer *trainer) {
    return trainer ? &trainer->state.progress.report : NULL;
}

const ingot_measure *ingot_trainer_get_measure(const ingot_trainer *trainer, size_t index) {
    bool has = trainer && index < IG_MOST_MEASURES - 1 && trainer->measures[index + 1].name;
    return has ? &trainer->measures[index + 1] : NULL;
}

const ingot_assessment *ingot_trainer_get_assessment(const ingot_trainer *trainer) {
    return trainer ? trainer->assessment : NULL;
}

ingot_samples *ingot_trainer_take_samples(ingot_trainer *trainer) {
    ingot_samples *samples = trainer ? trainer->samples : NULL;
    if (samples)
        trainer->samples = NULL;
    return samples;
}

static ingot_status check_runnable(const ingot_trainer *trainer) {
    if (!trainer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the trainer is NULL");
    if (trainer->settings.dry_run)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a trainer made for a dry run cannot train");
    return INGOT_OK;
}

static ingot_status measure(ingot_trainer *trainer) {
    ingot_evaluation result;
    double measures[IG_MOST_MEASURES];
    IG_TRY(trainer->rollouts
               ? ig_rollouts_evaluate(trainer->rollouts, trainer->job.training, measures)
               : ig_job_evaluate(&trainer->job, NULL, NULL, &result, measures));
    for (size_t i = 0; i < IG_MOST_MEASURES; i++) {
        trainer->measures[i].eval_value = measures[i];
        if (trainer->state.progress.report.step == 0)
            trainer->measures[i].first_eval_value = measures[i];
    }
    trainer->state.progress.report.evaluated = true;
    trainer->state.progress.report.eval_loss = measures[0];
    return INGOT_OK;
}

static ingot_status evaluate(ingot_trainer *trainer) {
    if (!trainer->settings.eval_data || trainer->state.progress.report.evaluated)
        return INGOT_OK;
    IG_TRY(measure(trainer));
    return ig_trainer_weigh_evaluation(trainer);
}

static ingot_status evaluate_if_due(ingot_trainer *trainer) {
    const ingot_step_report *report = &trainer->state.progress.report;
    int64_t every = trainer->settings.eval_every;
    bool due = report->step == report->steps || (every && report->step % every == 0);
    return due ? evaluate(trainer) : INGOT_OK;
}

// A reward may have failed between a step and its evaluation.
static ingot_status catch_up(ingot_trainer *trainer) {
    bool may_owe =
        trainer->rollouts && !trainer->finished && trainer->state.progress.report.step > 0;
    return may_owe ? evaluate_if_due(trainer) : INGOT_OK;
}

static bool is_unrewarded(const ingot_trainer *trainer) {
    return trainer->rollouts && trainer->rollouts->unrewarded;
}

// What is measured of the model that the run starts from. Scoring may be cancelled and begun again.
static ingot_status measure_start(ingot_trainer *trainer) {
    ingot_step_report *report = &trainer->state.progress.report;
    if (trainer->settings.metric && isnan(report->first_accuracy))
        IG_TRY(ig_trainer_score(trainer, &report->first_accuracy));
    IG_TRY(ig_job_restore(&trainer->job));
    return evaluate(trainer);
}

ingot_status ingot_trainer_checkpoint(ingot_trainer *trainer) {
    IG_TRY(check_runnable(trainer));
    if (!trainer->out)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a checkpoint needs an output folder");
    if (trainer->state.progress.report.saved)
        return INGOT_OK;
    ingot_params *params = trainer->model->params;
    ingot_status status = INGOT_OK;
    if (trainer->folder)
        status = ig_run_folder_checkpoint(trainer->folder, &trainer->state);
    IG_TRY(ig_ranks_attend(trainer->settings.cluster, params, status));
    trainer->state.progress.report.saved = true;
    trainer->checkpoint_step = trainer->state.progress.report.step;
    trainer->checkpoint_time = ig_seconds();
    return INGOT_OK;
}

static ingot_status update(ingot_trainer *trainer, ig_step_result *result) {
    ig_progress *progress = &trainer->state.progress;
    int64_t step = progress->report.step + 1;
    double start = ig_seconds();
    ingot_optimizer *optimizer = trainer->job.optimizer;
    IG_TRY(ingot_optimizer_set_rate(optimizer, (float)ig_schedule_rate(&trainer->settings, step)));
    ig_runner *runner = trainer->job.training;
    ingot_status status = trainer->rollouts
                              ? ig_rollouts_step(trainer->rollouts, runner, step - 1, result)
                              : ig_runner_step(runner, step - 1, result);
    trainer->model->revision++;
    IG_TRY(status);
    ingot_optimizer_state state;
    IG_TRY(ingot_optimizer_get_state(optimizer, &state));

    progress->report = (ingot_step_report){
        .step = step,
        .steps = trainer->settings.steps,
        .loss = result->measures[0],
        .gradient_norm = state.gradient_norm,
        .skipped = !isfinite(state.gradient_norm),
        .tokens = (int64_t)result->tokens,
        .passes = (int64_t)result->passes,
        .seconds = ig_seconds() - start,
        .skipped_steps = state.skipped_steps,
        .best_step = progress->report.best_step,
        .first_eval_loss = progress->report.first_eval_loss,
        .first_accuracy = progress->report.first_accuracy,
        .accuracy = NAN,
        .total_tokens = progress->report.total_tokens + (int64_t)result->tokens,
        .computed_tokens = progress->report.computed_tokens + (int64_t)result->computed_tokens,
    };
    ig_trainer_place_report(trainer);
    for (size_t i = 0; i < IG_MOST_MEASURES; i++)
        trainer->measures[i].value = result->measures[i];
    trainer->updates = state.steps;
    // In f16, overflow is how the loss scale finds its level.
    bool scale_was_too_large = isfinite(progress->report.loss) && state.loss_scale > 1;
    if (!progress->report.skipped)
        progress->failures_in_a_row = 0;
    else if (!scale_was_too_large)
        progress->failures_in_a_row++;
    return INGOT_OK;
}

static ingot_status check_divergence(const ingot_trainer *trainer) {
    const ig_progress *progress = &trainer->state.progress;
    const char *remedy = trainer->model->info.compute_dtype == INGOT_F16
                             ? "use `precision` bf16 or f32, or a lower `rate`"
                             : "lower `rate`, or check the model's weights";
    if (progress->failures_in_a_row >= MOST_FAILURES_IN_A_ROW)
        return ig_fail(
            INGOT_ERROR_NUMERIC,
            "training stopped at step %lld: the gradients of %d steps in a row were not finite; %s",
            (long long)progress->report.step, MOST_FAILURES_IN_A_ROW, remedy);
    if (progress->report.step < progress->report.steps || !progress->report.skipped)
        return INGOT_OK;
    if (!trainer->updates)
        return ig_fail(INGOT_ERROR_NUMERIC, "no step's gradients were finite; %s", remedy);
    if (progress->failures_in_a_row > 1)
        return ig_fail(INGOT_ERROR_NUMERIC,
                       "the gradients of the last %lld steps were not finite; %s",
                       (long long)progress->failures_in_a_row, remedy);
    return INGOT_OK;
}

// A diverging run writes none, so that it leaves the last sound checkpoint in place.
static bool checkpoint_is_due(const ingot_trainer *trainer) {
    const ingot_step_report *report = &trainer->state.progress.report;
    int64_t every = trainer->settings.save_every;
    if (!trainer->folder || trainer->state.progress.failures_in_a_row)
        return false;
    if (every == INGOT_AUTO)
        return report->step < report->steps &&
               ig_seconds() - trainer->checkpoint_time >= CHECKPOINT_SECONDS &&
               ig_trainer_has_room_to_checkpoint(trainer);
    return every && report->step % every == 0;
}

ingot_status ingot_trainer_step(ingot_trainer *trainer) {
    IG_TRY(check_runnable(trainer));
    const ingot_step_report *report = &trainer->state.progress.report;
    IG_TRY(catch_up(trainer));
    if (report->step == report->steps)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the run has taken all of its %lld steps",
                       (long long)report->steps);
    if (report->step == 0)
        IG_TRY(measure_start(trainer));
    bool measured_start = !report->step && report->evaluated;
    ig_step_result result;
    IG_TRY(update(trainer, &result));

    ingot_status status = evaluate_if_due(trainer);
    if (trainer->folder && (!status || is_unrewarded(trainer)))
        IG_TRY(ig_run_folder_log(trainer->folder, report, trainer->measures, measured_start));
    IG_TRY(status);
    IG_TRY(check_divergence(trainer));
    if (trainer->folder && ig_seconds() - trainer->report_time >= REPORT_SECONDS)
        ig_trainer_refresh_report(trainer, (ig_report){.state = IG_RUN_GOING});
    bool due = checkpoint_is_due(trainer);
    IG_TRY(ig_ranks_decide(trainer->settings.cluster, false, &due));
    return due ? ingot_trainer_checkpoint(trainer) : INGOT_OK;
}

static ingot_status cancel(ingot_trainer *trainer) {
    long long step = trainer->state.progress.report.step;
    if (!trainer->out || !step)
        return ig_fail(INGOT_ERROR_CANCELLED, "training was stopped after step %lld", step);
    IG_TRY(ingot_trainer_checkpoint(trainer));
    return ig_fail(INGOT_ERROR_CANCELLED,
                   "training was stopped after step %lld, and `resume` continues it from %s", step,
                   trainer->out);
}

// A rank that is told to stop stops them all.
static ingot_status tell_of_step(ingot_trainer *trainer, ingot_step_fn on_step, void *user) {
    bool stop = on_step && !on_step(user, &trainer->state.progress.report);
    IG_TRY(ig_ranks_decide(trainer->settings.cluster, true, &stop));
    return stop ? cancel(trainer) : INGOT_OK;
}

static ingot_status take_steps(ingot_trainer *trainer, ingot_step_fn on_step, void *user) {
    const ingot_step_report *report = &trainer->state.progress.report;
    if (report->step == 0 && trainer->settings.eval_data) {
        IG_TRY(measure_start(trainer));
        IG_TRY(tell_of_step(trainer, on_step, user));
    }
    IG_TRY(catch_up(trainer));
    while (report->step < report->steps) {
        IG_TRY(ingot_trainer_step(trainer));
        IG_TRY(tell_of_step(trainer, on_step, user));
    }
    return INGOT_OK;
}

// Keeps the run's work in a checkpoint, if that can be done, and gives the failure again.
static ingot_status salvage(ingot_trainer *trainer, ingot_status status) {
    char reason[IG_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", ingot_error_message());
    if (trainer->out && !trainer->state.progress.failures_in_a_row)
        (void)ingot_trainer_checkpoint(trainer);
    return ig_fail(status, "%s", reason);
}

static ingot_status save_model(ingot_trainer *trainer) {
    ingot_model_save_desc options = ig_trainer_save_options(&trainer->settings);
    ingot_status status = INGOT_OK;
    if (trainer->state.progress.report.kept_step == 0) // so it still takes the prompts that it did
        trainer->model->info.plain = trainer->was_plain;
    if (trainer->folder)
        status = ig_model_write(trainer->model, trainer->out, &options,
                                ig_trainer_kept_weights(trainer));
    status = ig_ranks_attend(trainer->settings.cluster, trainer->model->params, status);
    return status ? salvage(trainer, status) : INGOT_OK;
}

// Says what is left of a run that ends early, in its message and in its report.
static ingot_status give_up(ingot_trainer *trainer, ingot_status status) {
    char reason[IG_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", ingot_error_message());
    if (trainer->folder && status == INGOT_ERROR_CANCELLED)
        (void)write_report(trainer, (ig_report){.state = IG_RUN_STOPPED});
    else if (trainer->folder)
        (void)write_report(trainer, (ig_report){.state = IG_RUN_FAILED, .reason = reason});
    if (status == INGOT_ERROR_CANCELLED || !trainer->checkpoint_step)
        return ig_fail(status, "%s", reason);
    return ig_fail(status, "%s (a checkpoint holds the run up to step %lld, for `resume`)", reason,
                   (long long)trainer->checkpoint_step);
}

// A run that keeps none of its steps leaves them in a checkpoint, for whoever wants them after all.
static void spare_last_step(ingot_trainer *trainer) {
    const ig_progress *progress = &trainer->state.progress;
    if (progress->report.kept_step == 0 && trainer->settings.save_every &&
        !progress->failures_in_a_row && ingot_trainer_checkpoint(trainer))
        ig_log(INGOT_LOG_WARNING, "the last step has no checkpoint: %s", ingot_error_message());
}

// Leaves the model, and the report's held-out loss, as a user of the saved files would find them.
static ingot_status keep_weights(ingot_trainer *trainer) {
    ingot_model_save_desc options = ig_trainer_save_options(&trainer->settings);
    bool rounded = trainer->out && ig_model_saved_dtype(trainer->model, &options) != INGOT_F32;
    if (trainer->out) {
        IG_TRY(save_model(trainer));
        spare_last_step(trainer);
    }
    if (!rounded && !ig_trainer_kept_weights(trainer))
        return INGOT_OK;
    IG_TRY(ig_trainer_adopt_kept(trainer));
    ingot_status status = trainer->settings.eval_data ? measure(trainer) : INGOT_OK;
    if (!status || !is_unrewarded(trainer))
        return status;
    ig_log(INGOT_LOG_WARNING, "the saved model was not measured: %s", ingot_error_message());
    trainer->state.progress.report.evaluated = false;
    for (size_t i = 0; i < IG_MOST_MEASURES; i++)
        trainer->measures[i].eval_value = NAN;
    return INGOT_OK;
}

// The model is saved by now, so a failure is only a warning.
static void add_assessment(ingot_trainer *trainer) {
    if (!trainer->job.evaluation || !trainer->model->info.encoder || trainer->assessment ||
        !ig_job_assess(&trainer->job, NULL, &trainer->assessment))
        return;
    ig_log(INGOT_LOG_WARNING, "the trained model was not assessed: %s", ingot_error_message());
    ingot_assessment_free(trainer->assessment);
    trainer->assessment = NULL;
}

static ingot_status record_end(ingot_trainer *trainer) {
    ingot_status status = INGOT_OK;
    if (trainer->folder) {
        ig_trainer_refresh_report(trainer, (ig_report){.state = IG_RUN_FINISHED});
        status = ig_run_folder_finish(trainer->folder, &trainer->state.progress.report,
                                      trainer->measures);
    }
    return ingot_cluster_agree(trainer->settings.cluster, status);
}

// Generation takes the place of the activations, so the run still keeps to its plan.
static void add_samples(ingot_trainer *trainer) {
    ig_trainer_release(trainer);
    if (!trainer->folder || !trainer->settings.samples)
        return;
    const ingot_dataset *held_out = trainer->settings.eval_data;
    ingot_samples_desc desc = {trainer->settings.samples, trainer->memory.activations_bytes};
    if (ingot_samples_new(trainer->model, held_out ? held_out : trainer->data, &desc,
                          &trainer->samples))
        ig_log(INGOT_LOG_WARNING, "the report has no samples: %s", ingot_error_message());
    else
        ig_trainer_refresh_report(
            trainer, (ig_report){.state = IG_RUN_FINISHED, .samples = trainer->samples});
}

// The model is saved by now, so a failure is only a warning, and a resumed run tries again.
static ingot_status add_score(ingot_trainer *trainer) {
    ingot_step_report *report = &trainer->state.progress.report;
    if (!trainer->settings.metric || !isnan(report->accuracy))
        return INGOT_OK;
    if (ig_trainer_score(trainer, &report->accuracy)) {
        ig_log(INGOT_LOG_WARNING, "the trained model has no score: %s", ingot_error_message());
        return INGOT_OK;
    }
    return record_end(trainer);
}

ingot_status ingot_trainer_run(ingot_trainer *trainer, ingot_step_fn on_step, void *user) {
    IG_TRY(check_runnable(trainer));
    if (trainer->finished)
        return add_score(trainer);
    ingot_status status = take_steps(trainer, on_step, user);
    if (status && is_unrewarded(trainer))
        status = salvage(trainer, status);
    if (!status)
        status = keep_weights(trainer);
    if (status)
        return give_up(trainer, status);
    add_assessment(trainer);
    // The score and the samples take a while, so they come only once the run is safely over.
    IG_TRY(record_end(trainer));
    trainer->finished = true;
    IG_TRY(add_score(trainer));
    if (trainer->out)
        add_samples(trainer);
    return INGOT_OK;
}
