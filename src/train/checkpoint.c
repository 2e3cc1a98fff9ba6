#include "train/checkpoint.h"

#include "formats/optimizer_state.h"
#include "store/replicas.h"
#include "train/ranks.h"

#define BEST_PREFIX "best/"

static const ig_state_format format = {"ingot",
                                       IG_CHECKPOINT_VERSION,
                                       "updates",
                                       "grad_norm",
                                       "it does not hold the state of this run",
                                       .with_values = true};

uint64_t ig_checkpoint_bytes(const ig_manifest *manifest, const ingot_optimizer_desc *optimizer,
                             bool with_best) {
    uint64_t bytes = 0;
    IG_EACH_WEIGHT(weight, manifest) {
        const ingot_param_desc *param = &weight->desc;
        if (param->role == INGOT_PARAM_TRAINED)
            bytes += (1U + with_best) * sizeof(float) * (uint64_t)ingot_shape_count(param->shape);
        ingot_slot_info slot;
        for (size_t at = 0; ingot_optimizer_slot(optimizer, param, at, &slot); at++)
            bytes += ingot_dtype_size(slot.dtype) * (uint64_t)ingot_shape_count(slot.shape);
    }
    return bytes;
}

// The best step's weights are stored apart unless they are the checkpoint's own.
static bool has_best_apart(const ingot_step_report *report) {
    return report->best_step >= 0 && report->best_step != report->step;
}

static const char *best_prefix(const ingot_step_report *report) {
    return has_best_apart(report) ? BEST_PREFIX : IG_VALUE_PREFIX;
}

static ingot_status write_file(ig_state_file *file) {
    const ig_run_state *run = file->user;
    const ig_progress *progress = &run->progress;
    const ingot_step_report *report = &progress->report;
    if (has_best_apart(report))
        IG_TRY(ig_state_add(file, BEST_PREFIX, &run->best));
    json_t *last =
        json_pack("{sI so so so sI sI}", "step", (json_int_t)report->step, "loss",
                  ig_pack_number(report->loss), "grad_norm", ig_pack_number(report->gradient_norm),
                  "eval_loss", ig_pack_number(report->evaluated ? report->eval_loss : NAN),
                  "failures_in_a_row", (json_int_t)progress->failures_in_a_row, "computed_tokens",
                  (json_int_t)report->computed_tokens);
    json_t *best =
        json_pack("{sI so so so sI}", "best_step", (json_int_t)report->best_step, "best_eval_loss",
                  ig_pack_number(progress->best_eval_loss), "first_eval_loss",
                  ig_pack_number(report->first_eval_loss), "first_accuracy",
                  ig_pack_number(report->first_accuracy), "misses", (json_int_t)progress->misses);
    return ig_state_write(file, last, best);
}

ingot_status ig_checkpoint_write(const char *path, const ig_run_state *run) {
    return ig_state_use(&format, run->optimizer, path, write_file, (void *)run);
}

static ingot_status unpack_progress(const ig_state_file *file, ig_progress *progress) {
    const json_t *json = file->json, *eval_loss = json_object_get(json, "eval_loss");
    ingot_step_report *report = &progress->report;
    if (!ig_json_count(json, "step", &report->step) ||
        !ig_json_count(json, "failures_in_a_row", &progress->failures_in_a_row) ||
        !json_object_get(json, "loss") || !json_object_get(json, "grad_norm") || !eval_loss ||
        report->step > report->steps || progress->failures_in_a_row > report->step)
        return ig_fail(INGOT_ERROR_FORMAT, "%s: %s", file->path, format.refusal);
    // A run without held-out data, or of version 1, has no best step.
    if (!ig_json_count(json, "best_step", &report->best_step) || report->best_step > report->step ||
        !ig_json_count(json, "misses", &progress->misses))
        report->best_step = -1;
    report->computed_tokens = json_integer_value(json_object_get(json, "computed_tokens"));
    progress->best_eval_loss = ig_unpack_number(json, "best_eval_loss");
    report->first_eval_loss = ig_unpack_number(json, "first_eval_loss");
    report->first_accuracy = ig_unpack_number(json, "first_accuracy");
    report->loss = ig_unpack_number(json, "loss");
    report->gradient_norm = ig_unpack_number(json, "grad_norm");
    report->skipped = isnan(report->gradient_norm);
    report->skipped_steps = file->counters.skipped_steps;
    report->evaluated = json_is_number(eval_loss);
    report->eval_loss = json_number_value(eval_loss);
    return INGOT_OK;
}

static ingot_status read_file(ig_state_file *file) {
    ig_run_state *run = file->user;
    ig_progress found = run->progress;
    IG_TRY(ig_state_open(file));
    IG_TRY(unpack_progress(file, &found));
    IG_TRY(ig_state_add(file, best_prefix(&found.report), &run->best));
    IG_TRY(ig_state_restore(file));
    run->progress = found;
    return INGOT_OK;
}

ingot_status ig_checkpoint_read(const char *path, ig_run_state *run) {
    return ig_state_use(&format, run->optimizer, path, read_file, run);
}

static ingot_status broadcast_file(ig_state_file *file) {
    const ig_run_state *run = file->user;
    ingot_params *params = run->params;
    ingot_cluster *cluster = params->replicas->cluster;
    if (ig_scatters(params))
        IG_TRY(ig_state_add(file, best_prefix(&run->progress.report), &run->best));
    IG_TRY(ingot_optimizer_get_state(file->optimizer, &file->counters));
    IG_TRY(ingot_cluster_broadcast(cluster, &file->counters, sizeof file->counters));
    IG_TRY(ingot_optimizer_set_state(file->optimizer, &file->counters));
    if (file->path)
        IG_TRY(ig_safetensors_open(file->path, &file->stored));
    for (size_t i = 0; i < file->tensors.count; i++) {
        const ig_stored_tensor *tensor = &file->tensors.items[i], *stored = NULL;
        if (file->stored)
            IG_TRY(ig_safetensors_get(file->stored, tensor->name, &tensor->shape, &stored));
        IG_TRY(ig_ranks_write(cluster, params, ig_parameter_of(tensor), file->places.items[i].slot,
                              tensor->shape, stored));
        if (stored)
            ig_safetensors_release(file->stored, stored);
    }
    return INGOT_OK;
}

ingot_status ig_checkpoint_share(ingot_cluster *cluster, const char *path, ig_run_state *run) {
    if (ingot_cluster_get_info(cluster)->ranks == 1)
        return INGOT_OK;
    return ig_state_use(&format, run->optimizer, path, broadcast_file, run);
}
