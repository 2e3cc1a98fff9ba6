// Making a trainer: its batches, its plans, and the place in a run that it starts from.
#include "train/trainer.h"

#include "base/file.h"
#include "base/sizes.h"
#include "base/system.h"
#include "data/examples.h"
#include "formats/run_file.h"
#include "optim/optimizer.h"
#include "train/ranks.h"
#include "train/schedule.h"

#include <math.h>
#include <stdlib.h>

// What a dry run without data plans for.
enum { STAND_IN_LENGTH = 2048, MOST_STAND_IN_EXAMPLES = 1024 };

static ingot_status make_stand_in(ingot_trainer *trainer) {
    size_t length = (size_t)IG_MIN(trainer->model->info.max_length, STAND_IN_LENGTH);
    if (trainer->settings.micro_tokens > 1)
        length = IG_MIN(length, (size_t)trainer->settings.micro_tokens);
    IG_TRY(ingot_dataset_new(NULL, &(ingot_dataset_desc){.max_length = (int64_t)length},
                             &trainer->data));
    trainer->settings.share_prefixes = INGOT_SHARING_OFF; // its examples are all the same
    static const int32_t ids[STAND_IN_LENGTH];
    for (int64_t i = 0; i < IG_MIN(trainer->settings.batch_size, MOST_STAND_IN_EXAMPLES); i++)
        IG_TRY(ingot_dataset_add_ids(trainer->data, ids, NULL, length));
    return INGOT_OK;
}

// A resumed run has the settings that it recorded wherever the caller leaves the choice open.
static ingot_status recall(ingot_trainer *trainer) {
    ingot_trainer_desc *settings = &trainer->settings;
    ig_recalled *recalled = &trainer->recalled;
    *recalled = ig_run_record_recall(ig_run_folder_earlier(trainer->folder), trainer->data);
    IG_TRY(ingot_cluster_broadcast(settings->cluster, recalled, sizeof *recalled));
    if (settings->steps == INGOT_AUTO && recalled->steps)
        settings->steps = recalled->steps;
    if (settings->keep == INGOT_KEEP_AUTO)
        settings->keep = recalled->keep;
    if (settings->share_prefixes == INGOT_SHARING_AUTO)
        settings->share_prefixes = recalled->share_prefixes;
    return INGOT_OK;
}

static ingot_status prepare_objective(ingot_trainer *trainer) {
    ingot_trainer_desc *settings = &trainer->settings;
    const ig_objective *objective = ig_objective_of(trainer->data);
    const char *name = ingot_objective_name(objective->schema.objective);
    const ig_objective *held_out =
        settings->eval_data ? ig_objective_of(settings->eval_data) : objective;
    if (held_out != objective)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the data is for %s and the held-out data for %s; give both the same keys",
                       name, ingot_objective_name(held_out->schema.objective));
    if (!objective->writes && (settings->metric || settings->samples))
        return ig_fail(
            INGOT_ERROR_ARGUMENT,
            "`metric` and `samples` need a model that writes text, which %s does not train", name);
    if (settings->beta != 0 && !objective->has_beta)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`beta` does nothing for the objective %s", name);
    if (settings->grpo && !objective->weigh)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the objective %s takes no rewards; give the data the `objective` grpo",
                       name);
    if (objective->without_dropout && trainer->model->network.adapter.dropout > 0)
        ig_log(INGOT_LOG_WARNING, "%s trains without the adapter's dropout", name);
    for (size_t i = 0; i < ig_measure_count(objective); i++)
        trainer->measures[i] = (ingot_measure){objective->measures[i].name, NAN, NAN, NAN,
                                               objective->measures[i].share};
    return objective->prepare ? objective->prepare(trainer->model, trainer->data, settings)
                              : INGOT_OK;
}

static ingot_status prepare_batches(ingot_trainer *trainer, bool *used_ids) {
    ingot_trainer_desc *settings = &trainer->settings;
    IG_TRY(ig_schedule_check(settings));
    IG_TRY(prepare_objective(trainer));
    if (!ig_can_share_in(trainer->model, trainer->data))
        settings->share_prefixes = INGOT_SHARING_OFF;
    // Each sequence draws its own dropout masks, so no two compute the same.
    bool drops = !ig_objective_of(trainer->data)->without_dropout &&
                 trainer->model->network.adapter.dropout > 0;
    if (drops && settings->share_prefixes == INGOT_SHARING_ON && !trainer->recalled.resumed)
        ig_log(INGOT_LOG_WARNING, "LoRA dropout keeps the training steps from sharing prefixes");
    IG_TRY(ig_job_check_data(trainer->model, trainer->data, "the data", used_ids));
    IG_TRY(ig_batches_init(&trainer->training, trainer->data, (size_t)settings->batch_size,
                           settings->shuffle, settings->seed, settings->cluster));
    trainer->training.packer.by_sequence = ig_objective_of(trainer->data)->pool != NULL;
    IG_TRY(ig_schedule_resolve(settings, ig_batches_per_epoch(&trainer->training)));
    trainer->training.steps = trainer->state.progress.report.steps = settings->steps;
    if (ig_objective_of(trainer->data)->weigh) {
        IG_TRY(ig_rollouts_new(trainer->model, &trainer->training, settings, &trainer->rollouts));
        return ig_trainer_check_metric(trainer);
    }
    IG_TRY(ig_batches_survey(&trainer->training,
                             settings->share_prefixes == INGOT_SHARING_ON && !drops));
    if (!settings->eval_data)
        return INGOT_OK;
    IG_TRY(ig_job_check_data(trainer->model, settings->eval_data, "the held-out data", NULL));
    IG_TRY(ig_trainer_check_metric(trainer));
    return ig_job_evaluation_batches(trainer->model, settings->eval_data, settings->cluster,
                                     settings->share_prefixes, (size_t)settings->batch_size,
                                     &trainer->evaluation);
}

static ingot_status check_outputs(ingot_trainer *trainer) {
    const ingot_dataset *sets[] = {trainer->data, trainer->settings.eval_data};
    for (size_t i = 0; i < IG_COUNT(sets); i++)
        for (size_t file = 0; sets[i] && file < ig_dataset_files(sets[i])->count; file++)
            IG_TRY(ig_model_add_input(trainer->model, ig_dataset_files(sets[i])->items[file]));
    IG_TRY(ig_model_check_output_folder(trainer->model, trainer->out));
    return ig_run_check_outputs(trainer->out, trainer->model);
}

static ingot_status prepare_folder(ingot_trainer *trainer) {
    ingot_trainer_desc *settings = &trainer->settings;
    if (settings->metric &&
        !(settings->metric = trainer->metric = ig_format("%s", settings->metric)))
        return INGOT_ERROR_MEMORY;
    if (!trainer->data)
        IG_TRY(make_stand_in(trainer));
    if (!settings->out)
        return INGOT_OK;
    settings->out = trainer->out = ig_format("%s", settings->out);
    if (!trainer->out)
        return INGOT_ERROR_MEMORY;
    if (settings->dry_run || ingot_cluster_get_info(settings->cluster)->rank != 0)
        return INGOT_OK;
    ingot_model_save_desc options = ig_trainer_save_options(settings);
    IG_TRY(ig_model_check_destination(trainer->out, &options));
    // A run that is under way has its place, and its record holds it to the inputs that it had.
    ig_run_summary run;
    IG_TRY(ig_run_summarize(settings->resume ? trainer->out : NULL, &run));
    if (!run.exists || run.finished)
        IG_TRY(check_outputs(trainer));
    return ig_run_folder_open(trainer->out, settings->overwrite, settings->resume,
                              &trainer->folder);
}

// All that can be refused is, before any weights download.
static ingot_status fit_and_load(ingot_trainer *trainer, const ig_job_desc *work, ig_fit *fit) {
    const ig_fit asked = *fit;
    IG_TRY(ig_job_fit(work, trainer->settings.dry_run, fit));
    bool over = trainer->recalled.finished && trainer->recalled.keep == trainer->settings.keep;
    if (trainer->folder && !over)
        IG_TRY(ig_trainer_check_room(trainer));
    if (trainer->settings.dry_run)
        return INGOT_OK;
    if (trainer->settings.shard_weights)
        IG_TRY(ingot_params_shard(trainer->model->params, trainer->settings.cluster));
    ingot_private_optimizer_expect(trainer->model->params, &work->optimizer);
    return ig_job_load(work, asked, fit);
}

// Ranks that shard their weights run the same plans, and need each other to read a table's rows.
static ingot_status join_ranks(ingot_trainer *trainer, bool was_loaded, ig_fit *fit) {
    ingot_model *model = trainer->model;
    ingot_cluster *cluster = trainer->settings.cluster;
    IG_TRY(ig_ranks_compare(model, trainer->training.data, &trainer->settings));
    if (!trainer->settings.shard_weights)
        return INGOT_OK;
    IG_TRY(ig_ranks_match_fit(cluster, fit));
    IG_TRY(ingot_cluster_agree(
        cluster, ingot_private_params_offload(model->params, fit->savings.offloaded)));
    return was_loaded ? INGOT_OK : ig_model_start_rows(model);
}

static ingot_status compile(ingot_trainer *trainer, const bool *used_ids) {
    ingot_trainer_desc *settings = &trainer->settings;
    ig_job_desc work = {
        .model = trainer->model,
        .settings = settings,
        .training = &trainer->training,
        .optimizer = ig_schedule_optimizer(settings),
        .shard_optimizer = settings->shard_optimizer,
        .evaluation = settings->eval_data ? &trainer->evaluation : NULL,
        .used_ids = !trainer->recalled.resumed || trainer->recalled.trained_rows ? used_ids : NULL,
        .copies_weights = settings->keep == INGOT_KEEP_BEST,
    };
    if (trainer->rollouts) {
        work.training = &trainer->rollouts->answers;
        work.evaluation = NULL;
        work.generation = ig_sampler_needs(&trainer->rollouts->sampler);
    }
    ig_fit fit = {
        .limit = settings->micro_tokens == INGOT_AUTO ? 0 : (size_t)settings->micro_tokens,
        .hint = trainer->recalled.pass_limit,
        .budget = settings->memory_bytes,
        .host_budget = settings->host_memory_bytes,
        .recompute = settings->recompute,
        .offload = settings->offload,
        .savings = trainer->recalled.savings,
    };
    bool was_loaded = trainer->model->loaded;
    IG_TRY(ingot_cluster_agree(settings->cluster, fit_and_load(trainer, &work, &fit)));
    if (!settings->dry_run)
        IG_TRY(join_ranks(trainer, was_loaded, &fit));
    IG_TRY(ig_job_compile(&work, &fit, settings->dry_run, &trainer->job));
    settings->micro_tokens = (int64_t)ig_runner_capacity(trainer->job.training);
    settings->recompute = ig_recomputes(&fit.savings);
    settings->host_memory_bytes = fit.host_budget;
    settings->memory_bytes = fit.budget;
    trainer->memory = ig_job_memory(&trainer->job);
    trainer->recalled.pass_limit = fit.limit;
    trainer->recalled.savings = fit.savings;
    trainer->state.params = trainer->model->params;
    trainer->state.optimizer = trainer->job.optimizer;
    return INGOT_OK;
}

static ingot_status start_folder(ingot_trainer *trainer) {
    ingot_model *model = trainer->model;
    json_t *record = ig_run_record_new(model, trainer->training.data, &trainer->settings,
                                       &trainer->recalled, ig_job_plan(&trainer->job, 0));
    if (!record)
        return ig_fail_memory();
    ingot_status status = ig_run_folder_start(trainer->folder, record, &trainer->state);
    json_decref(record);
    IG_TRY(status);
    IG_TRY(ig_run_folder_recall(trainer->folder, trainer->settings.steps, trainer->measures));
    free(model->run);
    IG_TRY(ig_path_absolute(trainer->out, &model->run));
    ingot_step_report *report = &trainer->state.progress.report;
    IG_TRY(ig_batches_count_tokens(&trainer->training, report->step, &report->total_tokens));
    if (trainer->rollouts) // which the data does not tell
        report->total_tokens = ig_run_folder_tokens(trainer->folder);
    if (report->step == 0 && !ig_run_folder_is_finished(trainer->folder)) { // so it measures again
        report->evaluated = false;
        report->best_step = -1;
    }
    trainer->measures[0].first_eval_value = report->first_eval_loss;
    // A run that has no such count on record has shared nothing.
    if (report->computed_tokens <= 0 || report->computed_tokens > report->total_tokens)
        report->computed_tokens = report->total_tokens;
    ig_trainer_place_report(trainer);
    trainer->finished = ig_run_folder_is_finished(trainer->folder);
    if (trainer->finished) {
        ig_log(INGOT_LOG_WARNING,
               "the run in %s is finished already, so its model stays as it was saved",
               trainer->out);
        return INGOT_OK;
    }
    IG_TRY(ig_trainer_save_reference(trainer));
    if (report->step)
        ig_log(INGOT_LOG_INFO, "resuming after step %lld of %lld", (long long)report->step,
               (long long)trainer->settings.steps);
    ig_trainer_refresh_report(trainer, (ig_report){.state = IG_RUN_GOING});
    return INGOT_OK;
}

// Brings every rank to where the run in the folder stands.
static ingot_status start_run(ingot_trainer *trainer) {
    ingot_cluster *cluster = trainer->settings.cluster;
    ingot_model *model = trainer->model;
    model->revision++;
    IG_TRY(ingot_cluster_agree(cluster, trainer->folder ? start_folder(trainer) : INGOT_OK));
    IG_TRY(
        ingot_cluster_broadcast(cluster, &trainer->state.progress, sizeof trainer->state.progress));
    ingot_step_report *report = &trainer->state.progress.report;
    if (!trainer->settings.metric)
        report->first_accuracy = report->accuracy = NAN;
    IG_TRY(ig_ranks_decide(cluster, false, &trainer->finished));
    if (trainer->finished) {
        ingot_status status = ig_trainer_adopt_kept(trainer);
        return status ? ig_fail_in(status, "the model that the finished run saved") : INGOT_OK;
    }
    trainer->checkpoint_step = trainer->state.progress.report.step;
    if (!trainer->checkpoint_step)
        return INGOT_OK;
    return ig_checkpoint_share(cluster, ig_run_folder_restored(trainer->folder), &trainer->state);
}

static ingot_status plan(ingot_trainer *trainer) {
    ingot_cluster *cluster = trainer->settings.cluster;
    IG_TRY(ingot_cluster_agree(cluster, prepare_folder(trainer)));
    IG_TRY(recall(trainer));
    bool *used_ids = ig_allocate((size_t)trainer->model->info.vocabulary, sizeof *used_ids);
    ingot_status status = ingot_cluster_agree(cluster, used_ids ? prepare_batches(trainer, used_ids)
                                                                : INGOT_ERROR_MEMORY);
    if (!status)
        status = compile(trainer, used_ids);
    free(used_ids);
    return status;
}

// The model is then used as it was trained.
static ingot_status adopt_form(ingot_model *model, const ingot_dataset_info *data) {
    if (data->chats || data->pairs)
        model->info.plain = !data->chats && model->tokenizer &&
                            ingot_tokenizer_get_info(model->tokenizer)->chat_template;
    return ig_model_set_system(model, data->system);
}

static ingot_status set_up(ingot_trainer *trainer) {
    IG_TRY(plan(trainer));
    if (trainer->settings.dry_run)
        return INGOT_OK;
    trainer->was_plain = trainer->model->info.plain;
    IG_TRY(adopt_form(trainer->model, ingot_dataset_get_info(trainer->data)));
    IG_TRY(ingot_cluster_agree(trainer->settings.cluster, ig_trainer_reserve_best(trainer)));
    IG_TRY(ig_trainer_find_reference(trainer));
    if (trainer->out)
        IG_TRY(start_run(trainer));
    if (trainer->model->network.config.dropout)
        ig_log(INGOT_LOG_WARNING, "the model's dropout (%s) is ignored: training uses none",
               trainer->model->network.config.dropout);
    trainer->checkpoint_time = ig_seconds();
    return INGOT_OK;
}

ingot_status ingot_trainer_new(ingot_model *model, const ingot_dataset *data,
                               const ingot_trainer_desc *desc, ingot_trainer **trainer) {
    if (trainer)
        *trainer = NULL;
    ingot_trainer_desc settings = desc ? *desc : ingot_trainer_defaults_for(model, data);
    if (!model || !trainer || (!data && !settings.dry_run))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_trainer_new needs a model, data and a result");
    IG_TRY(IG_CHECK_RESERVED(ingot_trainer_desc, desc));
    if (!model->network.trainable)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the model must be opened as trainable to be trained");
    if (model->has_trainer && !settings.dry_run)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the model has a trainer already; free that first");

    ingot_trainer *t = ig_allocate(1, sizeof *t);
    if (!t)
        return INGOT_ERROR_MEMORY;
    t->model = ig_model_hold(model);
    t->data = ig_dataset_hold(data);
    t->settings = settings;
    ig_dataset_hold(settings.eval_data);
    t->state.progress.report = (ingot_step_report){
        .best_step = -1, .first_eval_loss = NAN, .first_accuracy = NAN, .accuracy = NAN};
    model->has_trainer |= !settings.dry_run;
    ingot_status status = set_up(t);
    if (status)
        ingot_trainer_free(t);
    else
        *trainer = t;
    return status;
}

void ingot_trainer_free(ingot_trainer *trainer) {
    if (!trainer)
        return;
    if (!trainer->settings.dry_run)
        trainer->model->has_trainer = false;
    ig_run_folder_close(trainer->folder);
    ig_rollouts_free(trainer->rollouts);
    ig_job_free(&trainer->job);
    ig_batches_free(&trainer->training);
    ig_batches_free(&trainer->evaluation);
    ig_state_tensors_free(&trainer->state.best);
    ingot_samples_free(trainer->samples);
    ingot_assessment_free(trainer->assessment);
    ingot_dataset_free(trainer->data);
    ingot_dataset_free((ingot_dataset *)trainer->settings.eval_data);
    ingot_model_close(trainer->model);
    free(trainer->out);
    free(trainer->metric);
    free(trainer);
}
