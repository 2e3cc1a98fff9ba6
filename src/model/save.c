// Writing a model as a folder for transformers, or its adapter as one for PEFT.
#include "model/model.h"

#include "base/dtype.h"
#include "base/random.h"
#include "base/replace.h"
#include "formats/run_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum part {
    PART_BASE,
    PART_MERGED,
    PART_ADAPTER,
} part;

// A weight whose pieces are being written, in the file's type.
typedef struct held_weight {
    const ig_weight *weight;
    char *data;
} held_weight;

typedef struct saving {
    ingot_model *model;
    const char *folder; // where the files will end up
    part what;
    ingot_dtype dtype;
    const ig_state_tensors *instead;
    ig_state_tensors tensors; // of the file that is being written
    uint64_t digest;          // of those written so far, if they are an adapter's base
    held_weight held[2];      // the latest first; a file has the pieces of a layer's two in turns
} saving;

static ingot_status check_range(const float *values, size_t count, ingot_dtype dtype,
                                const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return ig_fail(INGOT_ERROR_NUMERIC, "the weight %s is not finite, so it was not saved",
                           name);
        if (dtype == INGOT_F16 && fabsf(values[i]) >= 65520)
            return ig_fail(
                INGOT_ERROR_NUMERIC,
                "the weight %s holds %g, which overflows f16; save it with `dtype` bf16 or f32",
                name, values[i]);
    }
    return INGOT_OK;
}

// The draws depend on the base, so that a second fine-tune does not repeat the first one's luck.
void ig_model_round(const ingot_model *model, const ig_weight *weight, ingot_dtype dtype,
                    float *values) {
    ig_round_without_bias(values, ig_weight_count(weight), dtype,
                          ig_hash(model->base_sample, weight->name, strlen(weight->name)));
}

static ingot_status read_weight(const saving *s, const ig_weight *weight, float *values) {
    const ig_network *network = &s->model->network;
    const ig_stored_tensor *held = ig_state_tensors_find(s->instead, weight->name);
    if (held)
        IG_TRY(ig_state_tensor_read(s->model->params, held, values));
    else
        IG_TRY(ig_model_read_weight(s->model, weight, s->what == PART_MERGED, values));
    if (s->what == PART_MERGED)
        IG_TRY(ig_adapter_merge(&network->adapter, &network->config, s->model->params, weight,
                                values));
    return check_range(values, ig_weight_count(weight), s->dtype, weight->name);
}

// The weight that a tensor of the file is for.
static const ig_weight *weight_of(const ingot_model *model, part what, const char *stored) {
    ig_text name = ig_adapter_parameter(&model->network.config, stored);
    return ig_manifest_find(&model->manifest, what == PART_ADAPTER ? name.text : stored);
}

static ingot_status fetch_whole(saving *s, const ig_weight *weight, void *data) {
    float *values = ig_allocate(ig_weight_count(weight), sizeof(float));
    ingot_status status = values ? read_weight(s, weight, values) : INGOT_ERROR_MEMORY;
    if (!status) {
        ig_model_round(s->model, weight, s->dtype, values);
        ig_convert(data, s->dtype, values, INGOT_F32, ig_weight_count(weight));
    }
    free(values);
    return status;
}

// All of a weight that is written in pieces, which lasts until two others have been asked for.
static ingot_status hold(saving *s, const ig_weight *weight, const void **data) {
    if (s->held[0].weight != weight && s->held[1].weight != weight) {
        free(s->held[1].data);
        s->held[1] = s->held[0];
        s->held[0] =
            (held_weight){weight, ig_allocate(ig_weight_count(weight), ingot_dtype_size(s->dtype))};
        IG_TRY(s->held[0].data ? fetch_whole(s, weight, s->held[0].data) : INGOT_ERROR_MEMORY);
    }
    *data = s->held[s->held[0].weight != weight].data;
    return INGOT_OK;
}

static void add_to_digest(saving *s, const ig_weight *weight, const void *data) {
    if (s->what == PART_BASE && s->model->info.lora_rank && !weight->module->of_task)
        s->digest += ig_weight_digest(weight->name, data,
                                      ig_weight_count(weight) * ingot_dtype_size(s->dtype));
}

static ingot_status fetch_bands(saving *s, const ig_weight *first, void *data) {
    size_t count = ig_weight_count(first), size = ingot_dtype_size(s->dtype);
    float *values = ig_allocate(count, sizeof(float) + size); // then the same in the file's type
    ingot_status status = values ? INGOT_OK : INGOT_ERROR_MEMORY;
    IG_EACH_WEIGHT(band, &s->model->manifest) {
        if (status || band->role != IG_WEIGHT_BAND ||
            (status = read_weight(s, band, values)) != INGOT_OK)
            continue;
        ig_model_round(s->model, band, s->dtype, values);
        ig_put_band(band, values, s->model->info.layers, s->dtype, data);
        ig_convert(values + count, s->dtype, values, INGOT_F32, count);
        add_to_digest(s, band, values + count);
    }
    free(values);
    return status;
}

static ingot_status fetch(void *user, size_t index, void *data) {
    saving *s = user;
    const ig_stored_tensor *tensor = &s->tensors.items[index];
    const ig_weight *weight = ig_find_bands(&s->model->manifest, tensor->name);
    if (weight)
        return fetch_bands(s, weight, data);
    weight = weight_of(s->model, s->what, tensor->name);
    const void *whole = data;
    int64_t piece = 0;
    if (weight) {
        IG_TRY(fetch_whole(s, weight, data));
    } else {
        weight = ig_find_piece(&s->model->manifest, tensor->name, &piece);
        IG_TRY(hold(s, weight, &whole));
        size_t bytes = ig_stored_bytes(tensor);
        memcpy(data, (const char *)whole + (size_t)piece * bytes, bytes);
    }
    if (piece == 0)
        add_to_digest(s, weight, whole);
    return INGOT_OK;
}

static ingot_status list_weight(const ingot_model *model, const ig_weight *weight,
                                const char *prefix, ingot_dtype dtype, ig_state_tensors *tensors) {
    const int64_t *dims = weight->desc.shape.dims;
    if (weight->role == IG_WEIGHT_BAND)
        return weight->layer
                   ? INGOT_OK
                   : ig_state_tensors_add(tensors, prefix, ig_band_table_name(weight).text, dtype,
                                          INGOT_SHAPE(dims[0], dims[1] * model->info.layers));
    if (!ig_piece_count(weight))
        return ig_state_tensors_add(tensors, prefix, weight->name, dtype, weight->desc.shape);
    for (int64_t i = 0; i < ig_piece_count(weight); i++)
        IG_TRY(ig_state_tensors_add(tensors, prefix, ig_piece_name(weight, i).text, dtype,
                                    ig_piece_shape(weight)));
    return INGOT_OK;
}

// An adapter keeps each tensor that its file had, under the same name.
static ingot_status list_tensors(const ingot_model *model, part what, ingot_dtype dtype,
                                 ig_state_tensors *tensors) {
    const ig_adapter *adapter = &model->network.adapter;
    bool of_adapter = what == PART_ADAPTER;
    bool embeds = model->network.config.task == IG_TASK_EMBED; // its head has files of its own
    IG_EACH_WEIGHT(weight, &model->manifest)
        if (of_adapter ? ig_adapter_trains(adapter, weight->name) &&
                             !ig_adapter_tensor(adapter, weight->name)
                       : weight->role != IG_WEIGHT_ADAPTER && !(embeds && weight->module->of_task))
            IG_TRY(list_weight(model, weight, of_adapter ? IG_ADAPTER_PREFIX : "", dtype, tensors));
    const ig_weights *file = of_adapter ? adapter->weights : NULL;
    const ig_stored_tensor *old;
    for (size_t i = 0; file && (old = ig_weights_at(file, i)) != NULL; i++)
        IG_TRY(ig_state_tensors_add(tensors, "", old->name, dtype,
                                    weight_of(model, what, old->name)->desc.shape));
    return INGOT_OK;
}

// `origin` is NULL but for an adapter.
static ingot_status write_weights(saving *s, const char *staging, const char *origin) {
    ingot_status status = list_tensors(s->model, s->what, s->dtype, &s->tensors);
    const char *const metadata[] = {"format", "pt", origin ? IG_ORIGIN_KEY : NULL, origin, NULL};
    ig_tensor_source source = {s->tensors.items, s->tensors.count, fetch, s, metadata};
    if (!status && s->what == PART_ADAPTER) // PEFT reads no shards
        status = ig_task_save_weights(s->model, staging, IG_ADAPTER_STEM, &source, UINT64_MAX);
    else if (!status)
        status = ig_model_write_all_parts(s->model, &source, staging);
    ig_state_tensors_free(&s->tensors);
    free(s->held[0].data);
    free(s->held[1].data);
    return status;
}

static ingot_status write_dense_layer(const saving *whole, const ig_module *module,
                                      const char *staging) {
    saving s = {whole->model, .dtype = whole->dtype, .instead = whole->instead};
    ingot_status status = INGOT_OK;
    IG_EACH_WEIGHT(weight, &s.model->manifest)
        if (!status && weight->module == module)
            status = list_weight(s.model, weight, "", s.dtype, &s.tensors);
    if (!status)
        status = ig_task_save_dense(
            module, staging, &(ig_tensor_source){s.tensors.items, s.tensors.count, fetch, &s});
    ig_state_tensors_free(&s.tensors);
    return status;
}

// Adds a member to `object`, or frees that and gives NULL if memory ran out.
static json_t *with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

// A copy of config.json, or of its text_config, for weights that are saved in `dtype` and are not
// quantized. NULL if memory ran out.
static json_t *amend_config(const ingot_model *model, json_t *old, ingot_dtype dtype) {
    const ig_config *config = &model->network.config;
    const char *type = ig_traits_of(dtype)->names[IG_TORCH_NAME];
    json_t *json = json_object();
    if (json_object_update(json, old)) {
        json_decref(json);
        return NULL;
    }
    json_object_del(json, "quantization_config");
    // transformers 4 reads torch_dtype, and 5 reads dtype.
    json = with(with(json, "dtype", json_string(type)), "torch_dtype", json_string(type));
    if (config->tied != model->base_tied && !config->family->encoder)
        json = with(json, "tie_word_embeddings", json_boolean(config->tied));
    return json;
}

static ingot_status write_config(const ingot_model *model, const char *folder, ingot_dtype dtype) {
    const ig_config *config = &model->network.config;
    json_t *old = config->multimodal ? json_object_get(model->json, "text_config") : model->json;
    json_t *json = amend_config(model, old, dtype);
    if (config->vocabulary != model->base_vocabulary)
        json = with(json, "vocab_size", json_integer(config->vocabulary));
    if (config->vocabulary != model->base_vocabulary && config->layer_inputs.width)
        json = with(json, "vocab_size_per_layer_input", json_integer(config->vocabulary));
    json = config->multimodal
               ? with(amend_config(model, model->json, dtype), "text_config", json)
               : with(json, "architectures", json_pack("[s]", config->family->architecture));
    return ig_json_write_changed(folder, IG_CONFIG_FILE, NULL, json);
}

// So that transformers stops where we do, at the end of a chat's turn too.
static ingot_status write_generation_config(const ingot_model *model, const char *folder) {
    json_t *stops = json_array();
    for (size_t i = 0; i < model->stop_ids.count; i++) {
        if (json_array_append_new(stops, json_integer(model->stop_ids.items[i]))) {
            json_decref(stops);
            return ig_fail_memory();
        }
    }
    json_t *start = json_object_get(model->generation_json, "bos_token_id");
    size_t count = json_array_size(stops);
    json_t *changes = json_pack("{sO? sO?}", "bos_token_id",
                                start ? start : json_object_get(model->json, "bos_token_id"),
                                "eos_token_id", count > 1 ? stops : json_array_get(stops, 0));
    json_decref(stops);
    for (const char *const *key = ig_sampling_keys; *key && !model->generation_json; key++)
        if (json_object_get(model->json, *key))
            changes = with(changes, *key, json_incref(json_object_get(model->json, *key)));
    if (model->info.plain || json_object_get(model->generation_json, IG_PLAIN_KEY))
        changes = with(changes, IG_PLAIN_KEY, json_boolean(model->info.plain));
    return ig_json_write_changed(folder, IG_GENERATION_FILE, model->generation_json, changes);
}

static ingot_status write_system_prompt(const ingot_model *model, const char *folder) {
    const char *text = model->info.system;
    return text ? ig_file_write_in(folder, IG_SYSTEM_FILE, text, strlen(text)) : INGOT_OK;
}

static ingot_status write_model(saving *s, const char *staging) {
    IG_TRY(write_weights(s, staging, NULL));
    return write_config(s->model, staging, s->dtype);
}

// Fresh weights exist nowhere else, so they are saved with their adapter. free() `name`.
static ingot_status write_own_base(const saving *s, const char *staging, uint64_t *digest,
                                   char **name) {
    saving base = {s->model, .what = PART_BASE, .dtype = s->model->info.stored_dtype};
    char *inside = ig_path_join(staging, IG_OWN_BASE),
         *final = ig_path_join(s->folder, IG_OWN_BASE);
    ingot_status status = inside && final ? write_model(&base, inside) : INGOT_ERROR_MEMORY;
    if (!status)
        status = write_generation_config(s->model, inside);
    if (!status)
        status = ig_path_resolve(final, name);
    *digest = base.digest;
    free(inside);
    free(final);
    return status;
}

// The base gets a name that finds it from any working folder, and on the hub its commit.
static ingot_status write_adapter(saving *s, const char *staging) {
    const ingot_model *model = s->model;
    ig_origin origin = {model->base_digest, model->network.quantized, !model->folder};
    const char *repository = model->folder ? ig_folder_repository(model->folder) : NULL;
    char *path = NULL;
    ingot_status status = INGOT_OK;
    if (!model->folder)
        status = write_own_base(s, staging, &origin.digest, &path);
    else if (!repository)
        status = ig_path_absolute(ig_folder_name(model->folder), &path);
    char *text = status ? NULL : ig_origin_text(&origin);
    if (!status)
        status = text ? write_weights(s, staging, text) : INGOT_ERROR_MEMORY;
    if (!status)
        status = ig_adapter_write_config(
            &model->network.adapter, &model->network.config, repository ? repository : path,
            repository ? ig_folder_commit(model->folder) : NULL, staging);
    free(path);
    free(text);
    return status;
}

static ingot_status write_files(void *user, const char *staging) {
    saving *s = user;
    IG_TRY(s->what == PART_ADAPTER ? write_adapter(s, staging) : write_model(s, staging));
    const ig_config *config = &s->model->network.config;
    for (size_t i = 0; config->task == IG_TASK_EMBED && i < config->embedder.count; i++)
        IG_TRY(write_dense_layer(s, &config->embedder.layers[i].linear, staging));
    if (!config->task)
        IG_TRY(write_generation_config(s->model, staging));
    IG_TRY(write_system_prompt(s->model, staging));
    IG_TRY(ig_model_write_processors(s->model, staging));
    if (s->model->tokenizer)
        IG_TRY(ingot_tokenizer_save(s->model->tokenizer, staging));
    return ig_task_write_files(s->model, staging, s->what == PART_ADAPTER);
}

static part part_for(const ingot_model *model, const ingot_model_save_desc *desc) {
    return !model->info.lora_rank ? PART_BASE : desc->merge ? PART_MERGED : PART_ADAPTER;
}

ingot_dtype ig_model_saved_dtype(const ingot_model *model, const ingot_model_save_desc *desc) {
    if (desc->convert)
        return desc->dtype;
    return part_for(model, desc) == PART_ADAPTER ? INGOT_F32 : model->info.stored_dtype;
}

uint64_t ig_model_saved_bytes(const ingot_model *model, const ingot_model_save_desc *desc) {
    const ingot_model_info *info = &model->info;
    uint64_t size = ingot_dtype_size(ig_model_saved_dtype(model, desc));
    if (part_for(model, desc) != PART_ADAPTER)
        return (uint64_t)info->parameters * size + ig_model_carried_bytes(model);
    int64_t base = info->fresh ? info->parameters - info->trained_parameters : 0;
    return (uint64_t)info->trained_parameters * size +
           (uint64_t)base * ingot_dtype_size(info->stored_dtype);
}

ingot_status ig_model_write(ingot_model *model, const char *folder,
                            const ingot_model_save_desc *desc, const ig_state_tensors *instead) {
    saving s = {model, folder, part_for(model, desc), ig_model_saved_dtype(model, desc), instead};
    return ig_replace_files(
        &(ig_replacement){folder, IG_MODEL_STEM, write_files, &s, ig_is_model_file});
}

ingot_status ig_model_get_saved(const ingot_model *model, const ig_weights *saved,
                                const ig_weight *weight, const ig_stored_tensor **tensor) {
    if (!model->info.lora_rank && ig_is_in_pieces(saved, weight))
        return ig_join_pieces(saved, weight, tensor);
    if (weight->role == IG_WEIGHT_BAND) {
        ig_text table = ig_model_saved_name(model, ig_band_table_name(weight).text);
        ingot_shape shape = weight->desc.shape;
        shape.dims[1] *= model->info.layers;
        IG_TRY(ig_weights_check(saved, table.text, &shape, tensor));
        return ig_cut_band(saved, weight, table.text, tensor);
    }
    ig_text stored = model->info.lora_rank ? ig_text_of(IG_ADAPTER_PREFIX "%s", weight->name)
                                           : ig_model_saved_name(model, weight->name);
    return ig_weights_get(saved, stored.text, &weight->desc.shape, tensor);
}

// A run's record, metrics and report would pass for those of any model that was saved beside them.
static ingot_status check_for_other_work(const ingot_model *model, const char *folder,
                                         bool overwrite) {
    ig_run_summary run;
    IG_TRY(ig_run_summarize(folder, &run));
    if (run.exists && !(model->run && ig_path_same(folder, model->run)))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s holds the training run of another model; choose another folder, or "
                       "delete that run first",
                       folder);
    bool holds_work;
    IG_TRY(ig_folder_holds_work(folder, "", &holds_work));
    if (holds_work && !overwrite)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s is not empty; choose another folder, or write into it with `overwrite`",
                       folder);
    return INGOT_OK;
}

ingot_status ingot_model_save(ingot_model *model, const char *folder,
                              const ingot_model_save_desc *desc) {
    if (!model || !folder)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_model_save needs a model and a folder");
    IG_TRY(IG_CHECK_RESERVED(ingot_model_save_desc, desc));
    ingot_model_save_desc options = desc ? *desc : (ingot_model_save_desc){0};
    IG_TRY(ig_model_check_destination(folder, &options));
    IG_TRY(ig_model_check_output_folder(model, folder));
    IG_TRY(check_for_other_work(model, folder, options.overwrite));
    IG_TRY(ingot_model_load(model, NULL));
    return ig_model_write(model, folder, &options, NULL);
}
