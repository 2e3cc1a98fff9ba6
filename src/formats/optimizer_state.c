#include "formats/optimizer_state.h"

#include "base/error.h"
#include "formats/json_scan.h"
#include "ingot/safetensors.h"
#include "store/params.h"

#include <stdlib.h>
#include <string.h>

#define STEPS_PREFIX "steps/"

ingot_status ig_state_tensors_add(ig_state_tensors *tensors, const char *prefix, const char *name,
                                  ingot_dtype dtype, ingot_shape shape) {
    IG_TRY(IG_RESERVE(tensors, 1));
    char *both = ig_format("%s%s", prefix, name);
    if (!both)
        return INGOT_ERROR_MEMORY;
    tensors->items[tensors->count++] = (ig_stored_tensor){both, dtype, shape};
    return INGOT_OK;
}

void ig_state_tensors_free(ig_state_tensors *tensors) {
    for (size_t i = 0; i < tensors->count; i++) {
        free((char *)tensors->items[i].name);
        free((void *)tensors->items[i].data);
    }
    free(tensors->items);
    *tensors = (ig_state_tensors){0};
}

const ig_stored_tensor *ig_state_tensors_find(const ig_state_tensors *tensors, const char *name) {
    for (size_t i = 0; tensors && i < tensors->count; i++)
        if (!strcmp(tensors->items[i].name, name))
            return &tensors->items[i];
    return NULL;
}

ingot_status ig_state_tensor_read(ingot_params *params, const ig_stored_tensor *tensor,
                                  float *values) {
    if (!tensor->data)
        return ingot_params_read(params, tensor->name, (ingot_slot)IG_SLOT_SNAPSHOT, INGOT_F32,
                                 values, (size_t)ingot_shape_count(tensor->shape));
    memcpy(values, tensor->data, ig_stored_bytes(tensor));
    return INGOT_OK;
}

const char *ig_parameter_of(const ig_stored_tensor *tensor) {
    return strchr(tensor->name, '/') + 1;
}

static ingot_status add(ig_state_file *file, const char *prefix, ig_stored_tensor tensor,
                        ig_state_place place) {
    IG_TRY(IG_PUSH(&file->places, place));
    return ig_state_tensors_add(&file->tensors, prefix, tensor.name, tensor.dtype, tensor.shape);
}

static ingot_status add_param(ig_state_file *file, const char *name,
                              const ingot_param_desc *param) {
    if (file->format->with_values)
        IG_TRY(add(file, IG_VALUE_PREFIX, (ig_stored_tensor){name, INGOT_F32, param->shape},
                   (ig_state_place){INGOT_SLOT_VALUE}));
    else
        IG_TRY(add(file, STEPS_PREFIX, (ig_stored_tensor){name, INGOT_I32},
                   (ig_state_place){.steps = true}));
    const ingot_optimizer_desc *desc = ingot_optimizer_get_desc(file->optimizer);
    ingot_slot_info slot;
    for (size_t i = 0; ingot_optimizer_slot(desc, param, i, &slot); i++) {
        ig_text prefix = ig_text_of("%s/", slot.name);
        IG_TRY(add(file, prefix.text, (ig_stored_tensor){name, slot.dtype, slot.shape},
                   (ig_state_place){slot.slot}));
    }
    return INGOT_OK;
}

ingot_status ig_state_use(const ig_state_format *format, ingot_optimizer *optimizer,
                          const char *path, ingot_status (*use)(ig_state_file *file), void *user) {
    ig_state_file file = {format, optimizer, path, user};
    const ingot_params *params = ingot_optimizer_params(optimizer);
    ingot_status status = INGOT_OK;
    const char *name;
    for (size_t i = 0; !status && (name = ingot_params_name(params, i)); i++)
        if (ingot_params_find(params, name)->role == INGOT_PARAM_TRAINED)
            status = add_param(&file, name, ingot_params_find(params, name));
    if (!status)
        status = use(&file);
    ig_state_tensors_free(&file.tensors);
    free(file.places.items);
    json_decref(file.json);
    ig_safetensors_close(file.stored);
    return status;
}

ingot_status ig_state_add(ig_state_file *file, const char *prefix, const ig_state_tensors *own) {
    for (size_t i = 0; i < own->count; i++)
        IG_TRY(add(
            file, prefix, own->items[i],
            (ig_state_place){(ingot_slot)IG_SLOT_SNAPSHOT, .host = (void *)own->items[i].data}));
    return INGOT_OK;
}

static ingot_status fetch(void *user, size_t index, void *data) {
    const ig_state_file *file = user;
    const ig_stored_tensor *tensor = &file->tensors.items[index];
    ig_state_place place = file->places.items[index];
    if (!place.host && !place.steps)
        return ingot_params_read(ingot_optimizer_params(file->optimizer), ig_parameter_of(tensor),
                                 place.slot, tensor->dtype, data,
                                 (size_t)ingot_shape_count(tensor->shape));
    int64_t steps = 0;
    if (place.steps)
        IG_TRY(ingot_optimizer_get_steps(file->optimizer, ig_parameter_of(tensor), &steps));
    memcpy(data, place.host ? place.host : &(int32_t){(int32_t)steps}, ig_stored_bytes(tensor));
    return INGOT_OK;
}

static ingot_status pack(const ig_state_file *file, json_t *before, json_t *after, char **text) {
    const ig_state_format *format = file->format;
    ingot_optimizer_state now;
    IG_TRY(ingot_optimizer_get_state(file->optimizer, &now));
    json_t *json = json_pack("{si}", "version", format->version);
    json_t *counters = json_pack(
        "{sI sI sI so sf}", format->steps_key, (json_int_t)now.steps, "skipped_steps",
        (json_int_t)now.skipped_steps, "steady_steps", (json_int_t)now.steady_steps,
        format->norm_key, ig_pack_number(now.gradient_norm), "loss_scale", (double)now.loss_scale);
    bool failed = json_object_update(json, before) || json_object_update(json, counters) ||
                  json_object_update(json, after);
    ingot_status status = ig_json_text(failed ? NULL : json, JSON_COMPACT, text);
    json_decref(counters);
    json_decref(json);
    return status;
}

ingot_status ig_state_write(ig_state_file *file, json_t *before, json_t *after) {
    char *text = NULL;
    ingot_status status = pack(file, before, after, &text);
    const char *const metadata[] = {file->format->key, text, NULL};
    if (!status)
        status = ig_safetensors_write(
            file->path,
            &(ig_tensor_source){file->tensors.items, file->tensors.count, fetch, file, metadata});
    free(text);
    json_decref(before);
    json_decref(after);
    return status;
}

ingot_status ig_state_open(ig_state_file *file) {
    const ig_state_format *format = file->format;
    IG_TRY(ig_safetensors_open(file->path, &file->stored));
    const char *text = ig_safetensors_metadata(file->stored, format->key);
    ingot_status status = ig_json_parse(text ? text : "null", &file->json);
    if (status)
        return ig_fail_in(status, "%s", file->path);
    json_int_t version = json_integer_value(json_object_get(file->json, "version"));
    if (version > format->version)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s: it is of version %lld, from a newer Ingot; this one reads version %d",
                       file->path, (long long)version, format->version);
    ingot_optimizer_state *found = &file->counters;
    found->gradient_norm = (float)ig_unpack_number(file->json, format->norm_key);
    found->loss_scale = (float)ig_unpack_number(file->json, "loss_scale");
    if (version < 1 || !ig_json_count(file->json, format->steps_key, &found->steps) ||
        !ig_json_count(file->json, "skipped_steps", &found->skipped_steps) ||
        !ig_json_count(file->json, "steady_steps", &found->steady_steps) ||
        !(found->loss_scale > 0 && isfinite(found->loss_scale)))
        return ig_fail(INGOT_ERROR_FORMAT, "%s: %s", file->path, format->refusal);
    return INGOT_OK;
}

static int32_t steps_in(const ig_stored_tensor *tensor) {
    int32_t steps;
    memcpy(&steps, tensor->data, sizeof steps);
    return steps;
}

ingot_status ig_state_restore(ig_state_file *file) {
    const ig_stored_tensor *stored;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const ig_stored_tensor *want = &file->tensors.items[i];
        if (ig_safetensors_get(file->stored, want->name, &want->shape, &stored))
            return INGOT_ERROR_FORMAT;
        if (stored->dtype != want->dtype ||
            (file->places.items[i].steps && (uint32_t)steps_in(stored) >= INT32_MAX))
            return ig_fail(INGOT_ERROR_FORMAT, "%s: tensor \"%s\" is damaged", file->path,
                           want->name);
    }
    IG_TRY(ingot_optimizer_set_state(file->optimizer, &file->counters));
    for (size_t i = 0; i < file->tensors.count; i++) {
        ig_state_place place = file->places.items[i];
        stored = ig_safetensors_find(file->stored, file->tensors.items[i].name);
        if (place.host)
            memcpy(place.host, stored->data, ig_stored_bytes(stored));
        else if (!place.steps)
            IG_TRY(ingot_params_write(ingot_optimizer_params(file->optimizer),
                                      ig_parameter_of(stored), place.slot, stored->dtype,
                                      stored->data, (size_t)ingot_shape_count(stored->shape)));
        ig_safetensors_release(file->stored, stored);
    }
    // In the order of names, since setting the steps of "a" also sets those of "a.b".
    for (size_t i = 0; !file->format->with_values && (stored = ig_safetensors_at(file->stored, i));
         i++)
        if (ig_slice_starts(ig_slice_of(stored->name), ig_slice_of(STEPS_PREFIX)))
            IG_TRY(ingot_optimizer_set_steps(file->optimizer, ig_parameter_of(stored),
                                             steps_in(stored)));
    return INGOT_OK;
}

// The optimizer's own file, which docs/guide/files.md describes.
static const ig_state_format optimizer_file = {
    "ingot_optimizer", 1, "steps", "gradient_norm",
    "it is not what ingot_optimizer_save writes; for weights, use ingot_params_load"};

static ingot_status save(ig_state_file *file) {
    const char *method = ingot_optimizer_name(ingot_optimizer_get_desc(file->optimizer));
    return ig_state_write(file, json_pack("{ss}", "method", method), json_object());
}

ingot_status ingot_optimizer_save(ingot_optimizer *optimizer, const char *path) {
    if (!optimizer || !path)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_save needs an optimizer and a path");
    return ig_state_use(&optimizer_file, optimizer, path, save, NULL);
}

static ingot_status load(ig_state_file *file) {
    IG_TRY(ig_state_open(file));
    const char *method = ingot_optimizer_name(ingot_optimizer_get_desc(file->optimizer));
    if (!ig_slice_is(ig_json_member(file->json, "method"), method))
        return ig_fail(INGOT_ERROR_FORMAT, "%s: it is the state of %s, and this optimizer is %s",
                       file->path, ig_excerpt(ig_json_member(file->json, "method")).text, method);
    if (ig_safetensors_at(file->stored, file->tensors.count))
        return ig_fail(
            INGOT_ERROR_FORMAT,
            "%s has parameters that the store does not train; build the same model before loading",
            file->path);
    return ig_state_restore(file);
}

ingot_status ingot_optimizer_load(ingot_optimizer *optimizer, const char *path) {
    if (!optimizer || !path)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_load needs an optimizer and a path");
    return ig_state_use(&optimizer_file, optimizer, path, load, NULL);
}
