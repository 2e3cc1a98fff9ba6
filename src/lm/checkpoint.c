#include "lm/checkpoint.h"

#include "base/file.h"
#include "base/sizes.h"
#include "formats/json.h"
#include "formats/state_tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define STATE_KEY "ingot"

// A trained parameter NAME has the tensors PREFIX/NAME.
static const struct {
    const char *prefix;
    ingot_slot slot;
} slots[] = {
    {"value", INGOT_SLOT_VALUE},
    {"moment1", INGOT_SLOT_MOMENT1},
    {"moment2", INGOT_SLOT_MOMENT2},
};

// The tensors of a store's checkpoint, each parameter's slots in turn.
typedef struct contents {
    ingot_params *params;
    ig_state_tensors tensors;
} contents;

static ingot_status list_contents(contents *c) {
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(c->params, i)) != NULL; i++) {
        const ingot_param_desc *desc = ingot_params_find(c->params, name);
        for (size_t s = 0; desc->role == INGOT_PARAM_TRAINED && s < IG_COUNT(slots); s++)
            IG_TRY(
                ig_state_tensors_add(&c->tensors, slots[s].prefix, name, INGOT_F32, desc->shape));
    }
    return INGOT_OK;
}

static ingot_status fetch(void *user, size_t index, void *data) {
    const contents *c = user;
    const ig_stored_tensor *tensor = &c->tensors.items[index];
    return ingot_params_read(c->params, ig_parameter_of(tensor),
                             slots[index % IG_COUNT(slots)].slot, INGOT_F32, data,
                             (size_t)ingot_shape_count(tensor->shape));
}

// JSON has no NaN.
static json_t *pack_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static double unpack_number(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static char *pack_state(const ig_progress *progress, const ingot_optimizer_state *optimizer) {
    const ingot_step_report *report = &progress->report;
    json_t *state =
        json_pack("{si sI so so so sI sI sI sI sf}", "version", IG_CHECKPOINT_VERSION, "step",
                  (json_int_t)report->step, "loss", pack_number(report->loss), "grad_norm",
                  pack_number(report->gradient_norm), "eval_loss",
                  pack_number(report->evaluated ? report->eval_loss : NAN), "failures_in_a_row",
                  (json_int_t)progress->failures_in_a_row, "updates", (json_int_t)optimizer->steps,
                  "skipped_steps", (json_int_t)optimizer->skipped_steps, "steady_steps",
                  (json_int_t)optimizer->steady_steps, "loss_scale", (double)optimizer->loss_scale);
    char *text;
    (void)ig_json_text(state, JSON_COMPACT, &text);
    json_decref(state);
    return text;
}

ingot_status ig_checkpoint_write(const char *path, ingot_params *params, ingot_optimizer *optimizer,
                                 const ig_progress *progress) {
    ingot_optimizer_state state;
    IG_TRY(ingot_optimizer_get_state(optimizer, &state));
    char *text = pack_state(progress, &state);
    contents c = {params};
    ingot_status status = text ? list_contents(&c) : ig_fail_memory();
    const char *const metadata[] = {STATE_KEY, text, NULL};
    if (!status)
        status = ig_safetensors_write(
            path, &(ig_tensor_source){c.tensors.items, c.tensors.count, fetch, &c, metadata});
    ig_state_tensors_free(&c.tensors);
    free(text);
    return status;
}

static ingot_status unpack_state(json_t *state, ig_progress *progress,
                                 ingot_optimizer_state *optimizer) {
    json_int_t version = json_integer_value(json_object_get(state, "version"));
    if (version > IG_CHECKPOINT_VERSION)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "it is of version %lld, from a newer Ingot; this one reads version %d",
                       (long long)version, IG_CHECKPOINT_VERSION);
    int64_t step, failures, updates, skipped, steady;
    const json_t *loss = json_object_get(state, "loss"),
                 *norm = json_object_get(state, "grad_norm");
    const json_t *eval_loss = json_object_get(state, "eval_loss");
    float scale = (float)json_number_value(json_object_get(state, "loss_scale"));
    if (version < 1 || !ig_json_count(state, "step", &step) ||
        !ig_json_count(state, "failures_in_a_row", &failures) ||
        !ig_json_count(state, "updates", &updates) ||
        !ig_json_count(state, "skipped_steps", &skipped) ||
        !ig_json_count(state, "steady_steps", &steady) || !loss || !norm || !eval_loss ||
        !(scale > 0 && isfinite(scale)) || step > progress->report.steps || failures > step)
        return ig_fail(INGOT_ERROR_FORMAT, "it does not hold the state of this run");

    progress->failures_in_a_row = failures;
    progress->report.step = step;
    progress->report.loss = unpack_number(loss);
    progress->report.gradient_norm = unpack_number(norm);
    progress->report.skipped = !json_is_number(norm);
    progress->report.skipped_steps = skipped;
    progress->report.evaluated = json_is_number(eval_loss);
    progress->report.eval_loss = json_number_value(eval_loss);
    *optimizer = (ingot_optimizer_state){
        .steps = updates,
        .skipped_steps = skipped,
        .steady_steps = steady,
        .gradient_norm = (float)progress->report.gradient_norm,
        .loss_scale = scale,
    };
    return INGOT_OK;
}

// Checks everything before it writes anything.
static ingot_status restore_tensors(const ig_safetensors *file, const contents *c) {
    const ig_stored_tensor *stored;
    for (size_t i = 0; i < c->tensors.count; i++) {
        const ig_stored_tensor *want = &c->tensors.items[i];
        if (ig_safetensors_get(file, want->name, &want->shape, &stored) ||
            stored->dtype != INGOT_F32)
            return ig_fail(INGOT_ERROR_FORMAT, "it lacks the f32 tensor %s %s", want->name,
                           ig_shape_text(want->shape).text);
    }
    for (size_t i = 0; i < c->tensors.count; i++) {
        stored = ig_safetensors_find(file, c->tensors.items[i].name);
        IG_TRY(ingot_params_write(c->params, ig_parameter_of(stored),
                                  slots[i % IG_COUNT(slots)].slot, INGOT_F32, stored->data,
                                  (size_t)ingot_shape_count(stored->shape)));
        ig_safetensors_release(file, stored);
    }
    return INGOT_OK;
}

ingot_status ig_checkpoint_read(const char *path, ingot_params *params, ingot_optimizer *optimizer,
                                ig_progress *progress) {
    ig_safetensors *file;
    IG_TRY(ig_safetensors_open(path, &file));
    const char *text = ig_safetensors_metadata(file, STATE_KEY);
    json_t *json;
    ingot_status status = ig_json_parse(text ? text : "null", &json);
    ig_progress found = *progress;
    ingot_optimizer_state state;
    contents c = {params};
    if (!status)
        status = unpack_state(json, &found, &state);
    if (!status)
        status = list_contents(&c);
    if (!status)
        status = restore_tensors(file, &c);
    if (!status)
        status = ingot_optimizer_set_state(optimizer, &state);
    ig_state_tensors_free(&c.tensors);
    json_decref(json);
    ig_safetensors_close(file);
    if (status)
        return ig_fail_in(status, "%s", path);
    *progress = found;
    return INGOT_OK;
}

// `file` is NULL on the ranks that receive.
static ingot_status share_tensor(ingot_cluster *cluster, const ig_safetensors *file,
                                 const contents *c, size_t index) {
    const ig_stored_tensor *tensor = &c->tensors.items[index];
    size_t count = (size_t)ingot_shape_count(tensor->shape);
    float *values = ig_allocate(count, sizeof *values);
    ingot_status status = values ? INGOT_OK : INGOT_ERROR_MEMORY;
    const ig_stored_tensor *stored = NULL;
    if (!status && file)
        status = ig_safetensors_get(file, tensor->name, &tensor->shape, &stored);
    if (!status && stored) {
        memcpy(values, stored->data, count * sizeof *values);
        ig_safetensors_release(file, stored);
    }
    if (!status)
        status = ingot_cluster_broadcast(cluster, values, count * sizeof *values);
    if (!status && !file)
        status = ingot_params_write(c->params, ig_parameter_of(tensor),
                                    slots[index % IG_COUNT(slots)].slot, INGOT_F32, values, count);
    free(values);
    return status;
}

ingot_status ig_checkpoint_share(ingot_cluster *cluster, const char *path, ingot_params *params,
                                 ingot_optimizer *optimizer) {
    if (ingot_cluster_get_info(cluster)->ranks == 1)
        return INGOT_OK;
    ingot_optimizer_state state;
    IG_TRY(ingot_optimizer_get_state(optimizer, &state));
    IG_TRY(ingot_cluster_broadcast(cluster, &state, sizeof state));
    IG_TRY(ingot_optimizer_set_state(optimizer, &state));
    ig_safetensors *file = NULL;
    if (path)
        IG_TRY(ig_safetensors_open(path, &file));
    contents c = {params};
    ingot_status status = list_contents(&c);
    for (size_t i = 0; !status && i < c.tensors.count; i++)
        status = share_tensor(cluster, file, &c, i);
    ig_state_tensors_free(&c.tensors);
    ig_safetensors_close(file);
    return status;
}
