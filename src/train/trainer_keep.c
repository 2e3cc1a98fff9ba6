// Which weights a run ends with: those of its best step or its last, as they were saved.
#include "train/trainer.h"

#include "store/scattered.h"
#include "train/ranks.h"
#include "train/schedule.h"

#include <math.h>

ingot_status ig_trainer_reserve_best(ingot_trainer *trainer) {
    int rank = ingot_cluster_get_info(trainer->settings.cluster)->rank;
    bool sharded = ig_scatters(trainer->model->params);
    if (trainer->settings.keep != INGOT_KEEP_BEST || (rank != 0 && !sharded))
        return INGOT_OK;
    ig_state_tensors *best = &trainer->state.best;
    IG_EACH_WEIGHT(weight, &trainer->model->manifest) {
        if (weight->desc.role != INGOT_PARAM_TRAINED)
            continue;
        IG_TRY(ig_state_tensors_add(best, "", weight->name, INGOT_F32, weight->desc.shape));
        if (sharded)
            continue;
        ig_stored_tensor *tensor = &best->items[best->count - 1];
        tensor->data = ig_allocate(ig_stored_bytes(tensor), 1);
        if (!tensor->data)
            return ig_fail_in(INGOT_ERROR_MEMORY,
                              "a copy of the best step, which `keep` last spares");
    }
    return sharded ? ingot_private_snapshot_reserve(trainer->model->params) : INGOT_OK;
}

static ingot_status copy_best(const ig_run_state *state) {
    if (ig_scatters(state->params))
        return ingot_private_snapshot_take(state->params);
    for (size_t i = 0; i < state->best.count; i++) {
        const ig_stored_tensor *tensor = &state->best.items[i];
        IG_TRY(ingot_params_read(state->params, tensor->name, INGOT_SLOT_VALUE, INGOT_F32,
                                 (void *)tensor->data, (size_t)ingot_shape_count(tensor->shape)));
    }
    return INGOT_OK;
}

void ig_trainer_place_report(ingot_trainer *trainer) {
    ingot_step_report *report = &trainer->state.progress.report;
    report->epoch = (double)report->step / (double)ig_batches_per_epoch(&trainer->training);
    report->rate = report->step ? ig_schedule_rate(&trainer->settings, report->step) : 0;
    bool best = trainer->settings.keep == INGOT_KEEP_BEST && report->best_step >= 0;
    report->kept_step = best ? report->best_step : report->step;
    if (trainer->settings.patience && trainer->state.progress.misses >= trainer->settings.patience)
        report->steps = report->step;
}

ingot_status ig_trainer_weigh_evaluation(ingot_trainer *trainer) {
    ig_progress *progress = &trainer->state.progress;
    ingot_step_report *report = &progress->report;
    if (report->step == 0)
        report->first_eval_loss = report->eval_loss;
    bool gained = isfinite(report->eval_loss) &&
                  (report->best_step < 0 || report->eval_loss < progress->best_eval_loss);
    if (gained) {
        report->best_step = report->step;
        progress->best_eval_loss = report->eval_loss;
    }
    progress->misses = gained ? 0 : progress->misses + (report->step > 0);
    ig_trainer_place_report(trainer);
    if (!gained || trainer->settings.keep != INGOT_KEEP_BEST || report->step == report->steps)
        return INGOT_OK;
    return ig_ranks_attend(trainer->settings.cluster, trainer->model->params,
                           copy_best(&trainer->state));
}

const ig_state_tensors *ig_trainer_kept_weights(const ingot_trainer *trainer) {
    const ingot_step_report *report = &trainer->state.progress.report;
    return report->kept_step == report->step ? NULL : &trainer->state.best;
}

// `saved` is NULL without a folder, and on every rank but the first.
static ingot_status adopt(ingot_trainer *trainer, const ig_weights *saved) {
    ingot_model *model = trainer->model;
    ingot_cluster *cluster = trainer->settings.cluster;
    model->revision++;
    if (!trainer->out && ig_scatters(model->params))
        return ingot_private_snapshot_restore(model->params);
    IG_EACH_WEIGHT(weight, &model->manifest) {
        if (weight->desc.role != INGOT_PARAM_TRAINED)
            continue;
        const ig_stored_tensor *tensor =
            trainer->out ? NULL : ig_state_tensors_find(&trainer->state.best, weight->name);
        ingot_status found = saved ? ig_model_get_saved(model, saved, weight, &tensor) : INGOT_OK;
        ingot_status status = ingot_cluster_agree(cluster, found);
        if (!status)
            status = ig_ranks_write(cluster, model->params, weight->name, INGOT_SLOT_VALUE,
                                    weight->desc.shape, tensor);
        if (saved && !found)
            ig_release_weight(saved, weight, tensor);
        IG_TRY(status);
    }
    return INGOT_OK;
}

static ingot_status open_saved(const ingot_trainer *trainer, ig_weights **saved) {
    ig_folder *files;
    IG_TRY(ig_folder_open(trainer->out, NULL, &files));
    const char *stem = trainer->model->info.lora_rank ? IG_ADAPTER_STEM : IG_MODEL_STEM;
    ingot_status status = ig_weights_open(files, stem, saved);
    ig_folder_close(files);
    return status ? status : ig_task_arrange_saved(trainer->model, trainer->out, *saved);
}

ingot_status ig_trainer_adopt_kept(ingot_trainer *trainer) {
    ig_weights *saved = NULL;
    ingot_status status = ingot_cluster_agree(
        trainer->settings.cluster, trainer->folder ? open_saved(trainer, &saved) : INGOT_OK);
    if (!status)
        status = adopt(trainer, saved);
    ig_weights_close(saved);
    return status;
}
