// Opening a model: its configuration, adapter, tokenizer and stop tokens.
#include "model/model.h"

#include "base/replace.h"
#include "base/sizes.h"
#include "data/examples.h"
#include "formats/hub.h"
#include "formats/run_file.h"

#include <stdlib.h>
#include <time.h>

const char *const ig_sampling_keys[] = {"do_sample", "temperature",        "top_k", "top_p",
                                        "min_p",     "repetition_penalty", NULL};

// What opening needs only until it ends.
typedef struct opening {
    const ingot_model_desc *desc;
    ingot_model *model;
    ig_folder *adapter_folder;
    ig_run_summary resumed; // the run that a trainer is to resume
} opening;

// Fresh weights are drawn for the text model alone.
static ingot_status read_config(ingot_model *model) {
    if (!model->folder) {
        json_t *whole = model->json;
        ingot_status status = ig_config_of_text(whole, &model->json);
        json_decref(whole);
        IG_TRY(status);
    }
    return ig_config_read(model->json, &model->network.config);
}

static ingot_status read_config_file(ingot_model *model, const char *path) {
    IG_TRY(ig_json_read(path, &model->json));
    ingot_status status = read_config(model);
    return status ? ig_fail_in(status, "%s", path) : INGOT_OK;
}

static ingot_status read_config_text(ingot_model *model, const char *text) {
    ingot_status status = ig_json_parse(text, &model->json);
    if (!status)
        status = read_config(model);
    return status ? ig_fail_in(status, "the configuration") : INGOT_OK;
}

// A hub repository is asked about an adapter only if it is no whole model, to save a request.
static ingot_status holds_adapter(ig_folder *folder, bool *holds) {
    char *config = NULL;
    if (ig_folder_is_hub(folder))
        IG_TRY(ig_folder_find(folder, IG_CONFIG_FILE, &config));
    *holds = false;
    ingot_status status = config ? INGOT_OK : ig_folder_has(folder, IG_ADAPTER_CONFIG, holds);
    free(config);
    return status;
}

// A save into it may have been cut short.
static ingot_status open_named_folder(const opening *o, const char *name, ig_folder **folder) {
    IG_TRY(ig_replacement_recover(name, IG_MODEL_STEM));
    return ig_folder_open(name, &o->desc->hub, folder);
}

static ingot_status read_adapter(opening *o) {
    IG_TRY(ig_adapter_open(o->adapter_folder, &o->model->network.adapter));
    return ig_origin_read(&o->model->network.adapter, &o->model->origin);
}

// Takes the folder just opened for an adapter's, and opens its base instead.
static ingot_status move_to_base(opening *o) {
    ingot_model *model = o->model;
    const char *source = o->desc->source;
    if (o->desc->adapter || o->desc->lora.rank)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s is an adapter already: train it further as it is, or export it merged "
                       "and put the new adapter on that",
                       source);
    o->adapter_folder = model->folder;
    model->folder = NULL;
    IG_TRY(read_adapter(o));
    return ig_origin_open_base(&model->network.adapter, &model->origin, o->adapter_folder,
                               &o->desc->hub, &model->folder);
}

static ingot_status note_unfinished_run(ig_folder *folder, bool has_model) {
    if (!has_model)
        IG_TRY(ig_folder_has(folder, IG_CONFIG_FILE, &has_model));
    if (!has_model)
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "%s holds an unfinished run and no model yet; finish it with `resume`",
                       ig_folder_name(folder));
    ig_log(INGOT_LOG_WARNING,
           "the run in %s is unfinished, so the model there may be from before it",
           ig_folder_name(folder));
    return INGOT_OK;
}

static ingot_status open_folder(opening *o) {
    ingot_model *model = o->model;
    IG_TRY(open_named_folder(o, o->desc->source, &model->folder));
    bool is_adapter;
    IG_TRY(holds_adapter(model->folder, &is_adapter));
    ig_run_summary run;
    IG_TRY(ig_run_summarize(o->desc->source, &run));
    model->base_named = !is_adapter;
    if (run.exists && !run.finished)
        IG_TRY(note_unfinished_run(model->folder, is_adapter));
    if (is_adapter)
        IG_TRY(move_to_base(o));

    char *path;
    IG_TRY(ig_folder_get(model->folder, IG_CONFIG_FILE, &path));
    ingot_status status = read_config_file(model, path);
    free(path);
    return status;
}

// An adapter's own come first.
static ingot_status read_generation_config(opening *o) {
    json_t **settings = &o->model->generation_json;
    if (o->adapter_folder)
        IG_TRY(ig_folder_read_json(o->adapter_folder, IG_GENERATION_FILE, settings));
    if (*settings || !o->model->folder)
        return INGOT_OK;
    return ig_folder_read_json(o->model->folder, IG_GENERATION_FILE, settings);
}

static ingot_status open_source(opening *o) {
    const char *source = o->desc->source;
    if (!source == !o->desc->config)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a model needs either a source or a configuration");
    if (!source)
        return read_config_text(o->model, o->desc->config);
    if (ig_is_folder(source) || !(ig_path_exists(source) || ig_path_ends_with(source, ".json")))
        return open_folder(o);
    if (ig_path_ends_with(source, ".safetensors") || ig_path_ends_with(source, ".gguf") ||
        ig_path_ends_with(source, ".bin"))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s is a file of weights; give a folder with config.json and safetensors",
                       source);
    return read_config_file(o->model, source);
}

static ingot_status open_adapter(opening *o) {
    const ingot_model_desc *desc = o->desc;
    ig_network *network = &o->model->network;
    if (desc->adapter && desc->lora.rank)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "an adapter keeps its own rank: give `adapter` or `lora.rank`, not both");
    if (!desc->lora.rank && (desc->lora.alpha || desc->lora.targets))
        return ig_fail(INGOT_ERROR_ARGUMENT, "LoRA's alpha and targets need a rank (`lora.rank`)");
    if (desc->lora.rank) {
        IG_TRY(ig_model_list_weights(o->model));
        IG_TRY(
            ig_adapter_new(&desc->lora, &network->config, &o->model->manifest, &network->adapter));
    }
    if (desc->adapter) {
        IG_TRY(open_named_folder(o, desc->adapter, &o->adapter_folder));
        IG_TRY(read_adapter(o));
    }
    if (!o->adapter_folder)
        return INGOT_OK;
    ingot_status status = ig_model_narrow_adapter(o->model);
    if (!status)
        status = ig_adapter_fit(&network->adapter, &network->config);
    return status ? ig_fail_in(status, "the adapter %s", network->adapter.source) : INGOT_OK;
}

static ingot_status choose_dropout(const ingot_lora_desc *desc, ig_adapter *adapter) {
    if (desc->dropout > 0 && !adapter->rank)
        return ig_fail(INGOT_ERROR_ARGUMENT, "LoRA's dropout needs an adapter (`lora.rank`)");
    if (desc->dropout != 0)
        adapter->dropout = desc->dropout < 0 ? 0 : desc->dropout;
    if (adapter->dropout > 0 &&
        ig_setting_is_on(&(ig_settings){adapter->json}, "target_parameters"))
        return ig_fail(INGOT_ERROR_ARGUMENT, "LoRA on experts takes no dropout, as in PEFT");
    if (!(adapter->dropout >= 0 && adapter->dropout < 1))
        return ig_fail(INGOT_ERROR_ARGUMENT, "lora_dropout must be from 0 to below 1, not %g",
                       adapter->dropout);
    return INGOT_OK;
}

static ingot_status choose_quantization(const opening *o) {
    const ingot_model_desc *desc = o->desc;
    ig_network *network = &o->model->network;
    if ((unsigned)desc->quantization > INGOT_QUANTIZE_NEVER)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_quantization", desc->quantization);
    bool as_trained = o->model->origin.quantized && (!o->resumed.exists || o->resumed.quantized);
    bool as_stored = o->model->folder && network->config.quantization.usual_nf4 &&
                     (!desc->trainable || network->adapter.rank);
    network->quantized =
        desc->quantization ? desc->quantization == INGOT_QUANTIZE_NF4 : as_trained || as_stored;
    network->mxfp4 = network->config.quantization.form == IG_STORED_MXFP4 &&
                     desc->quantization != INGOT_QUANTIZE_NEVER &&
                     (!desc->trainable || network->adapter.rank);
    if (network->quantized && desc->trainable && !network->adapter.rank)
        return ig_fail(
            INGOT_ERROR_ARGUMENT,
            "quantized weights cannot be trained; train an adapter on them, with `lora.rank`");
    return INGOT_OK;
}

// Leaves the model without a tokenizer if `folder` has none.
static ingot_status load_tokenizer_in(ig_folder *folder, const ingot_tokenizer_desc *desc,
                                      ingot_model *model) {
    char *path;
    IG_TRY(ig_folder_find(folder, "tokenizer.json", &path));
    if (!path && model->network.config.family->encoder)
        IG_TRY(ig_folder_find(folder, "vocab.txt", &path));
    bool found = path != NULL;
    free(path);
    return found ? ingot_tokenizer_open(ig_folder_name(folder), desc, &model->tokenizer) : INGOT_OK;
}

// An adapter's folder comes first, since it holds the chat template that it was trained with.
static ingot_status load_tokenizer(opening *o) {
    ingot_model *model = o->model;
    model->start_time = o->resumed.started > 0 ? o->resumed.started : (int64_t)time(NULL);
    ingot_tokenizer_desc desc = {
        .chat_template = o->desc->chat_template,
        .now = model->start_time,
        .hub = o->desc->hub,
        .add_tokens = o->desc->add_tokens,
    };
    if (o->desc->tokenizer)
        return ingot_tokenizer_open(o->desc->tokenizer, &desc, &model->tokenizer);
    if (o->adapter_folder)
        IG_TRY(load_tokenizer_in(o->adapter_folder, &desc, model));
    if (model->tokenizer)
        return INGOT_OK;
    return model->folder ? load_tokenizer_in(model->folder, &desc, model)
                         : ingot_tokenizer_open(NULL, &desc, &model->tokenizer);
}

static ingot_status add_stop_id(ingot_model *model, int64_t id) {
    if (id < 0 || id >= model->network.config.vocabulary)
        return INGOT_OK;
    return ig_ids_include(&model->stop_ids, (int32_t)id);
}

static ingot_status add_listed_stop_ids(ingot_model *model, const json_t *settings) {
    const json_t *ids = ig_setting(&(ig_settings){settings}, "eos_token_id");
    if (!ids)
        ids = json_object_get(json_object_get(settings, "text_config"), "eos_token_id");
    if (json_is_integer(ids))
        return add_stop_id(model, json_integer_value(ids));
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_is_integer(json_array_get(ids, i)))
            IG_TRY(add_stop_id(model, json_integer_value(json_array_get(ids, i))));
    return INGOT_OK;
}

// Fresh weights learn the tokenizer's start and end, whatever the configuration was written for.
static ingot_status adopt_token(ingot_model *model, const char *key, int32_t id) {
    bool known = id >= 0 && id < model->network.config.vocabulary;
    if (json_object_set_new(model->json, key, known ? json_integer(id) : json_null()))
        return ig_fail_memory();
    return INGOT_OK;
}

static ingot_status find_stop_ids(ingot_model *model) {
    ingot_tokenizer_info tokens = {.start = -1, .end = -1, .end_of_turn = -1};
    if (model->tokenizer)
        tokens = *ingot_tokenizer_get_info(model->tokenizer);
    if (!model->folder) {
        IG_TRY(adopt_token(model, "bos_token_id", tokens.start));
        IG_TRY(adopt_token(model, "eos_token_id", tokens.end));
    }
    IG_TRY(
        add_listed_stop_ids(model, model->generation_json ? model->generation_json : model->json));
    IG_TRY(add_stop_id(model, tokens.end));
    return add_stop_id(model, tokens.end_of_turn);
}

static ingot_status new_store(ingot_model *model, ingot_device *device,
                              const ingot_model_desc *desc) {
    const ig_family *family = model->network.config.family;
    model->store_desc = (ingot_params_desc){.precision = desc->precision, .seed = desc->seed};
    model->store_desc.stochastic_rounding =
        model->folder && model->network.stored_dtype != INGOT_F32;
    if (family->overflows_f16 && desc->precision == INGOT_PRECISION_AUTO &&
        !ingot_device_get_info(device)->matrix_bf16)
        model->store_desc.precision = INGOT_PRECISION_F32;
    if (family->overflows_f16 && desc->precision == INGOT_PRECISION_F16)
        ig_log(INGOT_LOG_WARNING, "%s models tend to overflow f16; bf16 and f32 are safe",
               family->type);
    return ingot_params_new(device, &model->store_desc, &model->params);
}

ingot_status ig_model_set_system(ingot_model *model, const char *text) {
    char *copy = text ? ig_format("%s", text) : NULL;
    if (text && !copy)
        return INGOT_ERROR_MEMORY;
    free(model->system);
    model->info.system = model->system = copy;
    return INGOT_OK;
}

static ingot_status read_system_prompt(ingot_model *model, ig_folder *folder) {
    enum { MOST_BYTES = 1 << 20 };
    char *path = NULL;
    if (folder)
        IG_TRY(ig_folder_find(folder, IG_SYSTEM_FILE, &path));
    ingot_status status = path ? ig_file_read(path, MOST_BYTES, &model->system, NULL) : INGOT_OK;
    free(path);
    return status;
}

static ingot_status note_inputs(const opening *o) {
    const ingot_model_desc *desc = o->desc;
    ingot_model *model = o->model;
    const char *paths[] = {desc->source, desc->adapter, desc->tokenizer, desc->chat_template,
                           model->folder ? ig_folder_name(model->folder) : NULL};
    for (size_t i = 0; i < IG_COUNT(paths); i++)
        IG_TRY(ig_model_add_input(model, paths[i]));
    ingot_status status = ig_hub_cache_folder(&model->hub_cache);
    return status == INGOT_ERROR_NOT_FOUND ? INGOT_OK : status;
}

static ingot_status open_model(opening *o, ingot_device *device) {
    ingot_model *model = o->model;
    ig_network *network = &model->network;
    IG_TRY(ig_run_summarize(o->desc->resume_from, &o->resumed));
    IG_TRY(open_source(o));
    network->trainable = o->desc->trainable;
    network->stored_dtype = network->config.dtype;
    model->base_vocabulary = network->config.vocabulary;
    model->base_tied = network->config.tied;
    IG_TRY(new_store(model, device, o->desc));
    IG_TRY(open_adapter(o));
    IG_TRY(choose_dropout(&o->desc->lora, &network->adapter));
    IG_TRY(choose_quantization(o));
    IG_TRY(load_tokenizer(o));
    IG_TRY(ig_model_open_task(model, o->adapter_folder));
    if (o->desc->add_tokens)
        IG_TRY(ig_model_add_tokens(model));
    IG_TRY(read_generation_config(o));
    IG_TRY(find_stop_ids(model));
    IG_TRY(read_system_prompt(model, o->adapter_folder ? o->adapter_folder : model->folder));
    model->info.plain = !o->desc->chat_template &&
                        json_is_true(json_object_get(model->generation_json, IG_PLAIN_KEY));
    if (o->resumed.usual_length)
        model->info.resumed_length = IG_MIN(network->config.max_length, IG_USUAL_LENGTH);
    IG_TRY(ig_model_describe(model));
    IG_TRY(ig_model_check_adapter(model));
    IG_TRY(note_inputs(o));
    int32_t ids = o->desc->tokenizer ? ingot_tokenizer_get_info(model->tokenizer)->vocabulary : 0;
    if (model->info.fresh && ids > model->info.vocabulary)
        ig_log(
            INGOT_LOG_WARNING,
            "the tokenizer has more ids than the model; set vocab_size to %d in its configuration",
            ids);
    return INGOT_OK;
}

ingot_status ingot_model_open(ingot_device *device, const ingot_model_desc *desc,
                              ingot_model **model) {
    if (model)
        *model = NULL;
    if (!device || !desc || !model)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_model_open needs a device, a desc and a result");
    IG_TRY(IG_CHECK_RESERVED(ingot_model_desc, desc));
    IG_TRY(IG_CHECK_RESERVED(ingot_lora_desc, &desc->lora));
    IG_TRY(IG_CHECK_RESERVED(ingot_hub_desc, &desc->hub));
    opening o = {.desc = desc, .model = ig_allocate(1, sizeof(ingot_model))};
    if (!o.model)
        return INGOT_ERROR_MEMORY;
    ig_model_hold(o.model);
    ingot_status status = open_model(&o, device);
    ig_folder_close(o.adapter_folder);
    if (status)
        ingot_model_close(o.model);
    else
        *model = o.model;
    return status;
}

ingot_model *ig_model_hold(ingot_model *model) {
    model->references++;
    return model;
}

void ingot_model_close(ingot_model *model) {
    if (!model || --model->references > 0)
        return;
    ig_config_free(&model->network.config);
    ig_adapter_free(&model->network.adapter);
    json_decref(model->json);
    json_decref(model->generation_json);
    json_decref(model->network.spared);
    for (size_t i = 0; i < IG_PROCESSOR_FILES; i++)
        json_decref(model->processors[i]);
    ingot_tokenizer_close(model->tokenizer);
    ig_task_state_free(&model->task);
    free(model->stop_ids.items);
    free(model->system);
    free(model->run);
    free(model->hub_cache);
    ig_names_free(&model->inputs);
    ingot_params_free(model->params);
    free(model->manifest.items);
    ig_weights_close(model->weights);
    ig_folder_close(model->folder);
    free(model);
}

const ingot_model_info *ingot_model_get_info(const ingot_model *model) {
    return model ? &model->info : NULL;
}

const ingot_tokenizer *ingot_model_tokenizer(const ingot_model *model) {
    return model ? model->tokenizer : NULL;
}
