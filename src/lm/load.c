// Checking a model's files against its configuration, and putting them on the device.
#include "lm/model.h"

#include "base/dtype.h"
#include "base/file.h"
#include "base/random.h"
#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_BYTES = 4096 // of each tensor, for the fingerprint
};

static const char *after_prefix(const char *name, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 ? name + length : NULL;
}

static size_t bytes_of(const ig_stored_tensor *tensor) {
    return (size_t)ingot_shape_count(tensor->shape) * ingot_dtype_size(tensor->dtype);
}

static const char *embedding_name(const ingot_model *model) {
    return ingot_params_name(model->outline, 0);
}

// The name of a base weight in the files: with or without the root, and a tied embedding perhaps
// only as the head. If it is missing, its own.
static const char *stored_name(const ingot_model *model, const char *name) {
    const ig_config *config = &model->network.config;
    const char *bare = after_prefix(name, config->family->names.root);
    if (ig_weights_find(model->weights, name))
        return name;
    if (bare && ig_weights_find(model->weights, bare))
        return bare;
    if (config->tied && !strcmp(name, embedding_name(model)) &&
        ig_weights_find(model->weights, IG_HEAD_WEIGHT))
        return IG_HEAD_WEIGHT;
    return name;
}

// The files that hold the parameter `name`; NULL if it is drawn fresh.
static const ig_weights *files_of(const ingot_model *model, const char *name) {
    return ig_is_adapter_weight(name) ? model->network.adapter.weights : model->weights;
}

ingot_status ig_model_get_tensor(const ingot_model *model, const char *name,
                                 const ig_stored_tensor **tensor) {
    char prefixed[IG_WEIGHT_NAME_SIZE];
    snprintf(prefixed, sizeof prefixed, IG_ADAPTER_PREFIX "%s", name);
    const char *stored = ig_is_adapter_weight(name) ? prefixed : stored_name(model, name);
    IG_TRY(ig_weights_get(files_of(model, name), stored,
                          &ingot_params_find(model->outline, name)->shape, tensor));
    if (!ig_is_floating((*tensor)->dtype))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the tensor %s holds integers, not f32, f16 or bf16", stored);
    return INGOT_OK;
}

// Older checkpoints store tables that transformers now computes.
static bool is_stored_buffer(const char *name) {
    return ig_path_ends_with(name, ".attn.bias") || ig_path_ends_with(name, ".attn.masked_bias") ||
           ig_path_ends_with(name, "rotary_emb.inv_freq");
}

static ingot_status check_tied_head(const ingot_model *model, const ig_stored_tensor *head) {
    const ig_stored_tensor *embedding;
    IG_TRY(ig_model_get_tensor(model, embedding_name(model), &embedding));
    bool same = head->data && head->dtype == embedding->dtype &&
                ig_shape_equal(head->shape, embedding->shape) &&
                memcmp(head->data, embedding->data, bytes_of(head)) == 0;
    if (!same)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the tensor " IG_HEAD_WEIGHT " differs from the embedding that it is tied "
                       "to; set tie_word_embeddings to false to use both");
    ig_weights_release(model->weights, head);
    return INGOT_OK;
}

static ingot_status check_for_extras(const ingot_model *model) {
    const ig_config *config = &model->network.config;
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_weights_at(model->weights, i)) != NULL; i++) {
        char rooted[IG_WEIGHT_NAME_SIZE];
        snprintf(rooted, sizeof rooted, "%s%s", config->family->names.root, tensor->name);
        bool known = ingot_params_find(model->outline, tensor->name) ||
                     ingot_params_find(model->outline, rooted);
        if (config->tied && !strcmp(tensor->name, IG_HEAD_WEIGHT))
            IG_TRY(check_tied_head(model, tensor));
        else if ((!known || ig_is_adapter_weight(tensor->name)) && !is_stored_buffer(tensor->name))
            return ig_fail(INGOT_ERROR_FORMAT, "the model has no place for the tensor %s",
                           tensor->name);
    }
    return INGOT_OK;
}

// Gives the type of the matrices, or f32 if they differ.
static ingot_status check_base(const ingot_model *model, ingot_dtype *dtype) {
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(model->outline, i)) != NULL; i++) {
        if (ig_is_adapter_weight(name))
            continue;
        const ig_stored_tensor *tensor;
        IG_TRY(ig_model_get_tensor(model, name, &tensor));
        if (i == 0)
            *dtype = tensor->dtype;
        else if (tensor->shape.rank > 1 && tensor->dtype != *dtype)
            *dtype = INGOT_F32;
    }
    return check_for_extras(model);
}

ingot_status ig_model_open_weights(ingot_model *model) {
    if (!model->folder || model->weights || model->loaded)
        return INGOT_OK;
    IG_TRY(ig_weights_open(model->folder, IG_MODEL_STEM, &model->weights));
    ingot_dtype dtype = INGOT_F32;
    ingot_status status = check_base(model, &dtype);
    if (status) {
        ig_weights_close(model->weights);
        model->weights = NULL;
        return ig_fail_in(status, "the weights of %s do not match its config.json",
                          ig_folder_name(model->folder));
    }
    model->network.stored_dtype = model->info.stored_dtype = dtype;
    return INGOT_OK;
}

static ingot_status check_adapter(const ingot_model *model) {
    const ig_stored_tensor *tensor;
    size_t count = 0;
    for (; (tensor = ig_weights_at(model->network.adapter.weights, count)) != NULL; count++) {
        const char *name = after_prefix(tensor->name, IG_ADAPTER_PREFIX);
        if (!name || !ig_is_adapter_weight(name) || !ingot_params_find(model->outline, name))
            return ig_fail(INGOT_ERROR_FORMAT,
                           "its tensor %s belongs to none of the layers' linear parts that it "
                           "targets",
                           tensor->name);
    }
    if (!count)
        return ig_fail(INGOT_ERROR_FORMAT, "it holds no tensor");
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(model->outline, i)) != NULL; i++)
        if (ig_is_adapter_weight(name))
            IG_TRY(ig_model_get_tensor(model, name, &tensor));
    return INGOT_OK;
}

ingot_status ig_model_check_adapter(const ingot_model *model) {
    ingot_status status = model->network.adapter.weights ? check_adapter(model) : INGOT_OK;
    return status ? ig_fail_in(status, "the adapter does not fit the model") : INGOT_OK;
}

static ingot_status hash_json(const json_t *json, uint64_t *hash) {
    if (!json)
        return INGOT_OK;
    char *text;
    IG_TRY(ig_json_text(json, JSON_COMPACT | JSON_SORT_KEYS, &text));
    *hash = ig_hash(*hash, text, strlen(text));
    free(text);
    return INGOT_OK;
}

static ingot_status write_weights(ingot_model *model) {
    uint64_t hash = 0;
    IG_TRY(hash_json(model->json, &hash));
    IG_TRY(hash_json(model->network.adapter.json, &hash));
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(model->outline, i)) != NULL; i++) {
        if (!files_of(model, name)) {
            hash = ig_hash(hash, &model->store_desc.seed, sizeof model->store_desc.seed);
            if (ig_model_quantizes(model, name))
                IG_TRY(ig_model_write_quantized(model, name, NULL));
            continue;
        }
        const ig_stored_tensor *tensor;
        IG_TRY(ig_model_get_tensor(model, name, &tensor));
        hash = ig_hash(hash, tensor->data, IG_MIN(bytes_of(tensor), SAMPLE_BYTES));
        IG_TRY(ig_model_quantizes(model, name)
                   ? ig_model_write_quantized(model, name, tensor)
                   : ingot_params_write(model->params, name, INGOT_SLOT_VALUE, tensor->dtype,
                                        tensor->data, (size_t)ingot_shape_count(tensor->shape)));
        ig_weights_release(files_of(model, name), tensor);
    }
    model->fingerprint = hash;
    return INGOT_OK;
}

static ingot_status load(ingot_model *model) {
    IG_TRY(ig_model_open_weights(model));
    ingot_device *device = ingot_params_device(model->params);
    uint64_t before = ingot_device_get_memory(device).allocated_bytes;

    // The first write fixes the store's layout, which follows from the whole graph.
    IG_TRY(ig_decoder_declare(&model->network, model->params));
    IG_TRY(write_weights(model));

    uint64_t after = ingot_device_get_memory(device).allocated_bytes;
    model->loaded_bytes = after > before ? after - before : 0;
    model->loaded = true;
    if (!model->network.quantized) {
        ig_weights_close(model->weights);
        model->weights = NULL;
    }
    return INGOT_OK;
}

ingot_status ingot_model_load(ingot_model *model, ingot_params **params) {
    if (params)
        *params = NULL;
    if (!model)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_model_load needs a model");
    if (!model->loaded)
        IG_TRY(load(model));
    if (params)
        *params = model->params;
    return INGOT_OK;
}

static ingot_status write_trained(ingot_model *model, const ig_weights *saved) {
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(model->outline, i)) != NULL; i++) {
        const ingot_param_desc *desc = ingot_params_find(model->outline, name);
        if (desc->role != INGOT_PARAM_TRAINED)
            continue;
        char stored[IG_WEIGHT_NAME_SIZE];
        snprintf(stored, sizeof stored, "%s%s", model->info.lora_rank ? IG_ADAPTER_PREFIX : "",
                 name);
        const ig_stored_tensor *tensor;
        IG_TRY(ig_weights_get(saved, stored, &desc->shape, &tensor));
        IG_TRY(ingot_params_write(model->params, name, INGOT_SLOT_VALUE, tensor->dtype,
                                  tensor->data, (size_t)ingot_shape_count(desc->shape)));
        ig_weights_release(saved, tensor);
    }
    return INGOT_OK;
}

ingot_status ig_model_load_trained(ingot_model *model, const char *folder) {
    if (!ig_is_folder(folder)) // or it would be sought on the hub
        return ig_fail(INGOT_ERROR_NOT_FOUND, "there is no folder %s here; every rank must see it",
                       folder);
    ig_folder *files;
    IG_TRY(ig_folder_open(folder, NULL, &files));
    ig_weights *saved;
    ingot_status status =
        ig_weights_open(files, model->info.lora_rank ? IG_ADAPTER_STEM : IG_MODEL_STEM, &saved);
    ig_folder_close(files);
    IG_TRY(status);
    status = write_trained(model, saved);
    ig_weights_close(saved);
    return status;
}
