// Putting a model's weights on the device.
#include "model/model.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_BYTES = 4096 // of each tensor, for the fingerprint
};

static ingot_status hash_json(const json_t *json, uint64_t *hash) {
    if (!json)
        return INGOT_OK;
    char *text;
    IG_TRY(ig_json_text(json, JSON_COMPACT | JSON_SORT_KEYS, &text));
    *hash = ig_hash(*hash, text, strlen(text));
    free(text);
    return INGOT_OK;
}

static uint64_t hash_sample(uint64_t hash, const ig_stored_tensor *tensor) {
    return ig_hash(hash, tensor->data, IG_MIN(ig_stored_bytes(tensor), SAMPLE_BYTES));
}

// NULL draws fresh values.
static ingot_status write_weight(ingot_model *model, const ig_weight *weight,
                                 const ig_stored_tensor *tensor) {
    const uint64_t *seed = &model->store_desc.seed;
    model->fingerprint = tensor ? hash_sample(model->fingerprint, tensor)
                                : ig_hash(model->fingerprint, seed, sizeof *seed);
    if (ig_model_quantizes(model, weight))
        return ig_model_write_quantized(model, weight, tensor);
    if (!tensor || ig_path_ends_with(weight->name, IG_ADAPTER_ROWS))
        return INGOT_OK;
    size_t count = ig_weight_count(weight);
    if ((size_t)ingot_shape_count(tensor->shape) < count)
        return ig_model_write_grown(model, weight, tensor);
    return ingot_params_write(model->params, weight->name, INGOT_SLOT_VALUE, tensor->dtype,
                              tensor->data, count);
}

// Its codes stand for it in the hashes, so that those do not depend on whether it is expanded.
static ingot_status load_quantized(ingot_model *model, const ig_weight *weight,
                                   const ig_quantized *stored) {
    size_t sample = IG_MIN(stored->code_bytes, SAMPLE_BYTES);
    model->base_sample = ig_hash(model->base_sample, stored->codes, sample);
    if (model->network.adapter.rank)
        model->base_digest += ig_weight_digest(weight->name, stored->codes, stored->code_bytes);
    const ig_stored_tensor *tensor = ig_adapter_tensor(&model->network.adapter, weight->name);
    if (ig_model_quantizes(model, weight) &&
        (model->network.mxfp4 || ig_quantized_is_usual_nf4(stored))) {
        model->fingerprint = ig_hash(model->fingerprint, stored->codes, sample);
        IG_TRY(ig_model_copy_quantized(model, weight, stored));
    } else {
        if (!tensor)
            IG_TRY(ig_model_get_tensor(model, weight, &tensor));
        IG_TRY(write_weight(model, weight, tensor));
    }
    ig_weights_release(model->weights, &stored->matrix);
    return INGOT_OK;
}

static ingot_status load_weight(ingot_model *model, const ig_weight *weight) {
    const ig_quantized *quantized = ig_model_get_quantized(model, weight);
    if (quantized)
        return load_quantized(model, weight, quantized);
    const ig_adapter *adapter = &model->network.adapter;
    const ig_stored_tensor *base = NULL, *own = ig_adapter_tensor(adapter, weight->name);
    if (model->weights && weight->role != IG_WEIGHT_ADAPTER && !ig_task_supplies(model, weight)) {
        IG_TRY(ig_model_get_tensor(model, weight, &base));
        model->base_sample = hash_sample(model->base_sample, base);
        if (adapter->rank && !weight->module->of_task) // an adapter may bring its own head
            model->base_digest += ig_weight_digest(weight->name, base->data, ig_stored_bytes(base));
    }
    ingot_status status = write_weight(model, weight, own ? own : base);
    if (base)
        ig_release_weight(model->weights, weight, base);
    if (own)
        ig_weights_release(adapter->weights, own);
    return status;
}

static ingot_status check_origin(const ingot_model *model) {
    if (!model->origin.digest || !model->folder || model->origin.digest == model->base_digest)
        return INGOT_OK;
    const char *base = ig_folder_name(model->folder), *adapter = model->network.adapter.source;
    if (!model->base_named)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s no longer holds the weights that the adapter %s was trained on; give "
                       "the base to use as `source`, and the adapter as `adapter`",
                       base, adapter);
    ig_log(INGOT_LOG_WARNING, "the adapter %s was trained on other weights than those of %s",
           adapter, base);
    return INGOT_OK;
}

static ingot_status write_weights(ingot_model *model) {
    model->fingerprint = model->base_sample = model->base_digest = 0;
    IG_TRY(hash_json(model->json, &model->fingerprint));
    IG_TRY(hash_json(model->network.adapter.json, &model->fingerprint));
    IG_EACH_WEIGHT(weight, &model->manifest)
        IG_TRY(load_weight(model, weight));
    IG_TRY(check_origin(model));
    return ig_model_start_rows(model);
}

static ingot_status load(ingot_model *model) {
    IG_TRY(ig_model_open_weights(model));
    ingot_device *device = ingot_params_device(model->params);
    uint64_t before = ingot_device_get_memory(device).allocated_bytes;

    // The first write fixes the store's layout, which follows from the whole graph.
    IG_TRY(ig_network_declare(&model->network, model->params, NULL));
    IG_TRY(write_weights(model));

    uint64_t after = ingot_device_get_memory(device).allocated_bytes;
    model->loaded_bytes = after > before ? after - before : 0;
    model->loaded = true;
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
    model->lent |= params != NULL;
    return INGOT_OK;
}
