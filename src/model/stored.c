// Listing a model's weights, finding them in its files, and checking that the two agree.
#include "model/model.h"

#include "base/dtype.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

#define HEAD_WEIGHT "lm_head.weight"

ingot_status ig_model_new_store(const ingot_model *model, ingot_params **params) {
    return ingot_params_new(ingot_params_device(model->params), &model->store_desc, params);
}

// On a store that is never allocated.
ingot_status ig_model_list_weights(ingot_model *model) {
    ingot_params *scratch;
    IG_TRY(ig_model_new_store(model, &scratch));
    ig_manifest manifest = {0};
    ingot_status status = ig_network_declare(&model->network, scratch, &manifest);
    ingot_params_free(scratch);
    free(status ? manifest.items : model->manifest.items);
    if (!status)
        model->manifest = manifest;
    return status;
}

ingot_status ig_model_describe(ingot_model *model) {
    IG_TRY(ig_model_list_weights(model));
    const ig_adapter *adapter = &model->network.adapter;
    const ig_config *config = &model->network.config;
    model->info = (ingot_model_info){
        .family = config->family->type,
        .layers = config->layer_count,
        .width = config->width,
        .vocabulary = config->vocabulary,
        .max_length = config->max_length,
        .lora_rank = model->network.adapter.rank,
        .fresh = !model->folder,
        .stored_dtype = model->network.stored_dtype,
        .compute_dtype = ingot_params_get_compute_dtype(model->params),
        .precision = ingot_params_get_precision_name(model->params),
        .quantization = model->network.quantized ? INGOT_QUANTIZE_NF4 : INGOT_QUANTIZE_NONE,
        .stop_ids = model->stop_ids.items,
        .stop_count = model->stop_ids.count,
        .system = model->system,
        .plain = model->info.plain,
        .resumed_length = model->info.resumed_length,
        .trained_ids = adapter->rows[IG_EMBEDDING].items,
        .trained_id_count = adapter->rows[IG_EMBEDDING].count,
    };
    ig_model_describe_task(model);
    IG_EACH_WEIGHT(weight, &model->manifest) {
        if (weight->role == IG_WEIGHT_FIXED)
            continue;
        model->info.parameters += (int64_t)ig_weight_count(weight);
        if (!adapter->rank || ig_adapter_trains(adapter, weight->name))
            model->info.trained_parameters += (int64_t)ig_weight_count(weight);
    }
    return INGOT_OK;
}

static const ig_weight *embedding_of(const ingot_model *model) {
    return model->manifest.items;
}

// The name of a base weight in the files: with or without the root, and a tied table perhaps only
// under the other's name. If it is missing, its own.
static ig_text stored_name(const ingot_model *model, const ig_weight *weight) {
    bool tied = model->base_tied && weight->role == IG_WEIGHT_TOKENS;
    ig_text name = weight->role == IG_WEIGHT_BAND
                       ? ig_band_table_name(weight)
                       : ig_text_of("%s", (tied ? embedding_of(model) : weight)->name);
    const char *root = model->network.config.root;
    if (ig_weights_find(model->weights, name.text))
        return name;
    if (!model->network.config.multimodal && !strncmp(name.text, root, strlen(root)) &&
        ig_weights_find(model->weights, name.text + strlen(root)))
        return ig_text_of("%s", name.text + strlen(root));
    return tied && ig_weights_find(model->weights, HEAD_WEIGHT) ? (ig_text){HEAD_WEIGHT} : name;
}

static ingot_status get_floating(const ig_weights *weights, const char *name, ingot_shape shape,
                                 const ig_stored_tensor **tensor) {
    IG_TRY(ig_weights_check(weights, name, &shape, tensor));
    if (!ig_is_floating((*tensor)->dtype))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the tensor %s holds integers, not f32, f16 or bf16", name);
    return INGOT_OK;
}

// A quantized tensor has no data yet.
static ingot_status check_tensor(const ingot_model *model, const ig_weight *weight,
                                 const ig_stored_tensor **tensor) {
    ingot_shape shape = weight->desc.shape;
    if (weight->role == IG_WEIGHT_TOKENS || weight->role == IG_WEIGHT_BAND)
        shape.dims[0] = model->base_vocabulary;
    if (weight->role == IG_WEIGHT_BAND)
        shape.dims[1] *= model->info.layers;
    return get_floating(model->weights, stored_name(model, weight).text, shape, tensor);
}

ingot_status ig_model_get_tensor(const ingot_model *model, const ig_weight *weight,
                                 const ig_stored_tensor **tensor) {
    if (ig_is_in_pieces(model->weights, weight))
        return ig_join_pieces(model->weights, weight, tensor);
    IG_TRY(check_tensor(model, weight, tensor));
    if (weight->role == IG_WEIGHT_BAND)
        return ig_cut_band(model->weights, weight, (*tensor)->name, tensor);
    return (*tensor)->data ? INGOT_OK
                           : ig_weights_get(model->weights, (*tensor)->name, NULL, tensor);
}

const ig_quantized *ig_model_get_quantized(const ingot_model *model, const ig_weight *weight) {
    return model->weights ? ig_weights_quantized(model->weights, stored_name(model, weight).text)
                          : NULL;
}

// Older checkpoints store tables that transformers now computes.
static bool is_stored_buffer(const char *name) {
    return ig_path_ends_with(name, ".attn.bias") || ig_path_ends_with(name, ".attn.masked_bias") ||
           ig_path_ends_with(name, "rotary_emb.inv_freq");
}

static ingot_status check_tied_head(const ingot_model *model, const ig_stored_tensor *head) {
    const ig_stored_tensor *embedding;
    IG_TRY(ig_model_get_tensor(model, embedding_of(model), &embedding));
    bool same = head->data && head->dtype == embedding->dtype &&
                ig_shape_equal(head->shape, embedding->shape) &&
                memcmp(head->data, embedding->data, ig_stored_bytes(head)) == 0;
    if (!same)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the tensor " HEAD_WEIGHT " differs from the embedding that it is tied "
                       "to; set tie_word_embeddings to false to use both");
    ig_weights_release(model->weights, head);
    return INGOT_OK;
}

static const ig_weight *find_whole(const ig_manifest *manifest, const char *name) {
    const ig_weight *weight = ig_manifest_find(manifest, name);
    return weight ? weight : ig_find_bands(manifest, name);
}

static ingot_status check_for_extras(const ingot_model *model) {
    const ig_config *config = &model->network.config;
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_weights_at(model->weights, i)) != NULL; i++) {
        if (ig_model_carries(model, tensor->name) || ig_task_ignores(model, tensor->name))
            continue;
        ig_text rooted = ig_text_of("%s%s", config->root, tensor->name);
        const ig_weight *known = find_whole(&model->manifest, tensor->name);
        known = known ? known : find_whole(&model->manifest, rooted.text);
        known = known ? known : ig_find_piece(&model->manifest, tensor->name, &(int64_t){0});
        if (model->base_tied && !strcmp(tensor->name, HEAD_WEIGHT))
            IG_TRY(check_tied_head(model, tensor));
        else if ((!known || known->role == IG_WEIGHT_ADAPTER) && !is_stored_buffer(tensor->name))
            return ig_fail(INGOT_ERROR_FORMAT, "the model has no place for the tensor %s",
                           tensor->name);
    }
    return INGOT_OK;
}

// Gives the type of the matrices, or f32 if they differ.
static ingot_status check_base(const ingot_model *model, ingot_dtype *dtype) {
    IG_EACH_WEIGHT(weight, &model->manifest) {
        if (weight->role == IG_WEIGHT_ADAPTER || ig_task_supplies(model, weight))
            continue;
        ig_stored_tensor joined = {.shape = weight->desc.shape};
        const ig_stored_tensor *tensor = &joined;
        IG_TRY(ig_is_in_pieces(model->weights, weight)
                   ? ig_check_pieces(model->weights, weight, &joined.dtype)
                   : check_tensor(model, weight, &tensor));
        if (weight == embedding_of(model))
            *dtype = tensor->dtype;
        else if (tensor->shape.rank > 1 && tensor->dtype != *dtype && !weight->module->of_task)
            *dtype = INGOT_F32;
    }
    return check_for_extras(model);
}

static bool is_spared(const ingot_model *model, const ig_weight *weight) {
    if (model->network.mxfp4 && weight->role != IG_WEIGHT_EXPERTS)
        return false;
    if (ig_is_in_pieces(model->weights, weight))
        return !ig_weights_quantized(model->weights, ig_piece_name(weight, 0).text);
    return (weight->role == IG_WEIGHT_LINEAR || weight->role == IG_WEIGHT_EXPERTS) &&
           !ig_model_get_quantized(model, weight);
}

// The publisher of a 4-bit checkpoint may have left the layers that it would harm most in 16 bits.
static ingot_status list_spared_layers(ingot_model *model) {
    ig_network *network = &model->network;
    if (network->config.quantization.form != IG_STORED_4BIT && !network->mxfp4)
        return INGOT_OK;
    json_decref(network->spared);
    network->spared = json_object();
    IG_EACH_WEIGHT(weight, &model->manifest)
        if (is_spared(model, weight) &&
            json_object_set_new(network->spared, weight->name, json_true()))
            return ig_fail_memory();
    return INGOT_OK;
}

// Multimodal checkpoints are published with their experts stacked, and are then saved so too.
static void keep_stacked_experts(ingot_model *model) {
    ig_config *config = &model->network.config;
    IG_EACH_WEIGHT(weight, &model->manifest) {
        if (!config->multimodal || !ig_piece_count(weight) ||
            ig_is_in_pieces(model->weights, weight))
            continue;
        ig_experts_form *experts = &config->layers[weight->layer].experts;
        (weight->module == &experts->down ? &experts->down : &experts->gate_up)->pieces[0] = NULL;
    }
}

// Pieces are looked up by their whole names, so experts that are stored without the root get it.
static ingot_status root_experts(ingot_model *model) {
    const char *root = model->network.config.root;
    IG_EACH_WEIGHT(weight, &model->manifest) {
        if (!ig_piece_count(weight) || !ig_is_in_pieces(model->weights, weight) ||
            ig_weights_find(model->weights, ig_piece_name(weight, 0).text))
            continue;
        ig_text stem = ig_module_name(weight, ".");
        IG_TRY(ig_weights_rename(model->weights, stem.text + strlen(root), stem.text));
    }
    return INGOT_OK;
}

static ingot_status prepare_base(ingot_model *model, ingot_dtype *dtype) {
    IG_TRY(ig_weights_decode(model->weights, &model->network.config.quantization));
    IG_TRY(ig_model_open_other_parts(model));
    IG_TRY(ig_task_arrange_base(model));
    IG_TRY(root_experts(model));
    IG_TRY(check_base(model, dtype));
    keep_stacked_experts(model);
    return list_spared_layers(model);
}

ingot_status ig_model_open_weights(ingot_model *model) {
    if (!model->folder || model->weights)
        return INGOT_OK;
    IG_TRY(ig_weights_open(model->folder, IG_MODEL_STEM, &model->weights));
    ingot_dtype dtype = INGOT_F32;
    ingot_status status = prepare_base(model, &dtype);
    if (status) {
        ig_weights_close(model->weights);
        model->weights = NULL;
        return ig_fail_in(status, "the weights of %s do not match its config.json",
                          ig_folder_name(model->folder));
    }
    model->network.stored_dtype = model->info.stored_dtype = dtype;
    return INGOT_OK;
}

// Tokens that were added since may have lengthened a table, or the list of trained rows.
static ingot_status check_adapter_tensor(const ingot_model *model, const ig_stored_tensor *tensor) {
    ig_text name = ig_adapter_parameter(&model->network.config, tensor->name);
    const ig_weight *weight = ig_manifest_find(&model->manifest, name.text);
    if (!weight)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "its tensor %s belongs to none of the layers' linear parts that it targets",
                       tensor->name);
    ingot_shape shape = weight->desc.shape;
    if (weight->role == IG_WEIGHT_TOKENS || ig_path_ends_with(name.text, IG_ADAPTER_ROWS))
        shape.dims[0] = IG_MIN(shape.dims[0], IG_MAX(tensor->shape.dims[0], 1));
    return get_floating(model->network.adapter.weights, tensor->name, shape, &tensor);
}

static ingot_status check_adapter(const ingot_model *model) {
    const ig_adapter *adapter = &model->network.adapter;
    const ig_stored_tensor *tensor;
    size_t count = 0;
    for (; (tensor = ig_weights_at(adapter->weights, count)) != NULL; count++)
        IG_TRY(check_adapter_tensor(model, tensor));
    if (!count)
        return ig_fail(INGOT_ERROR_FORMAT, "it holds no tensor");
    bool lists_rows = ig_setting(&(ig_settings){adapter->json}, "trainable_token_indices");
    IG_EACH_WEIGHT(weight, &model->manifest)
        if (weight->role == IG_WEIGHT_ADAPTER && !ig_adapter_tensor(adapter, weight->name) &&
            (lists_rows || weight->layer >= 0))
            return ig_fail(INGOT_ERROR_FORMAT, "%s has no tensor \"" IG_ADAPTER_PREFIX "%s\"",
                           adapter->source, weight->name);
    return INGOT_OK;
}

ingot_status ig_model_check_adapter(const ingot_model *model) {
    ingot_status status = model->network.adapter.weights ? check_adapter(model) : INGOT_OK;
    return status ? ig_fail_in(status, "the adapter does not fit the model") : INGOT_OK;
}
