// Writing a model as a folder for transformers, or its adapter as one for PEFT.
#include "lm/model.h"

#include "base/dtype.h"
#include "base/file.h"
#include "base/sizes.h"
#include "lm/run_folder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Where an adapter on fresh weights keeps them, inside its own folder.
#define FRESH_BASE_FOLDER "base"

typedef enum part {
    PART_BASE,
    PART_MERGED,
    PART_ADAPTER,
} part;

typedef struct saving {
    ingot_model *model;
    part what;
    ingot_dtype dtype;
    IG_ARRAY(ig_stored_tensor) tensors;
    ig_names names; // of the tensors in the file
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
                "the weight %s holds %g, which overflows f16; save it with --dtype bf16 or f32",
                name, values[i]);
    }
    return INGOT_OK;
}

static ingot_status fetch(void *user, size_t index, void *data) {
    const saving *s = user;
    const ig_network *network = &s->model->network;
    const ig_stored_tensor *tensor = &s->tensors.items[index];
    const char *name = tensor->name + (s->what == PART_ADAPTER ? strlen(IG_ADAPTER_PREFIX) : 0);
    size_t count = (size_t)ingot_shape_count(tensor->shape);
    float *values = ig_allocate(count, sizeof(float));
    if (!values)
        return INGOT_ERROR_MEMORY;
    ingot_status status = ig_model_read_weight(s->model, name, values);
    if (!status && s->what == PART_MERGED)
        status = ig_adapter_merge(&network->adapter, s->model->params, name,
                                  network->config.family->transposed, values);
    if (!status)
        status = check_range(values, count, s->dtype, name);
    if (!status)
        ig_convert(data, s->dtype, values, INGOT_F32, count);
    free(values);
    return status;
}

static ingot_status list_tensors(saving *s) {
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(s->model->outline, i)) != NULL; i++) {
        if (ig_is_adapter_weight(name) != (s->what == PART_ADAPTER))
            continue;
        IG_TRY(IG_RESERVE(&s->names, 1));
        char *stored = ig_format("%s%s", s->what == PART_ADAPTER ? IG_ADAPTER_PREFIX : "", name);
        if (!stored)
            return INGOT_ERROR_MEMORY;
        s->names.items[s->names.count++] = stored;
        ingot_shape shape = ingot_params_find(s->model->outline, name)->shape;
        IG_TRY(IG_PUSH(&s->tensors, (ig_stored_tensor){stored, s->dtype, shape}));
    }
    return INGOT_OK;
}

static ingot_status write_weights(ingot_model *model, const char *folder, part what,
                                  ingot_dtype dtype) {
    saving s = {.model = model, .what = what, .dtype = dtype};
    ingot_status status = list_tensors(&s);
    ig_tensor_source source = {s.tensors.items, s.tensors.count, fetch, &s};
    if (!status && what == PART_ADAPTER) // PEFT reads no shards
        status = ig_weights_save(folder, IG_ADAPTER_STEM, &source, UINT64_MAX);
    else if (!status)
        status = ig_weights_save(folder, IG_MODEL_STEM, &source, IG_SHARD_BYTES);
    free(s.tensors.items);
    ig_names_free(&s.names);
    return status;
}

// Writes `json`, which may be NULL, with `changes` made to it. It frees `changes`.
static ingot_status write_changed(const char *folder, const char *file, json_t *json,
                                  json_t *changes) {
    json_t *changed = json ? json_copy(json) : json_object();
    char *path = ig_path_join(folder, file);
    ingot_status status = !path || json_object_update(changed, changes)
                              ? ig_fail_memory()
                              : ig_json_write(path, changed);
    free(path);
    json_decref(changed);
    json_decref(changes);
    return status;
}

static ingot_status write_config(const ingot_model *model, const char *folder, ingot_dtype dtype) {
    const char *type = dtype == INGOT_BF16  ? "bfloat16"
                       : dtype == INGOT_F16 ? "float16"
                                            : "float32";
    // transformers 4 reads torch_dtype, and 5 reads dtype.
    return write_changed(folder, IG_CONFIG_FILE, model->json,
                         json_pack("{s[s] ss ss}", "architectures",
                                   model->network.config.family->architecture, "dtype", type,
                                   "torch_dtype", type));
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
    return write_changed(folder, IG_GENERATION_FILE, model->generation_json, changes);
}

static ingot_status write_system_prompt(const ingot_model *model, const char *folder) {
    const char *text = model->info.system;
    if (!text)
        return INGOT_OK;
    char *path = ig_path_join(folder, IG_SYSTEM_FILE);
    ingot_status status = path ? ig_file_write(path, text, strlen(text)) : INGOT_ERROR_MEMORY;
    free(path);
    return status;
}

// Removes the files of another kind of save, which a loader would take for part of this one.
static ingot_status remove_stale(const ingot_model *model, const char *folder, part what) {
    ig_names names = {0};
    ingot_status status = ig_folder_list(folder, &names);
    for (size_t i = 0; !status && i < names.count; i++) {
        const char *name = names.items[i];
        bool of_adapter =
            !strcmp(name, IG_ADAPTER_CONFIG) || !strcmp(name, IG_ADAPTER_STEM ".safetensors");
        bool is_shard = !strncmp(name, IG_MODEL_STEM "-0", strlen(IG_MODEL_STEM "-0")) &&
                        ig_path_ends_with(name, ".safetensors");
        bool of_model = is_shard || !strcmp(name, IG_MODEL_STEM ".safetensors") ||
                        !strcmp(name, IG_MODEL_STEM ".safetensors.index.json") ||
                        !strcmp(name, IG_CONFIG_FILE) || !strcmp(name, IG_GENERATION_FILE);
        bool stale = (what == PART_ADAPTER ? of_model : of_adapter) || ig_is_unfinished(name) ||
                     (!model->info.system && !strcmp(name, IG_SYSTEM_FILE)) ||
                     (!model->tokenizer && !strcmp(name, "tokenizer.json"));
        if (!stale)
            continue;
        char *path = ig_path_join(folder, name);
        status = path ? ig_remove(path) : INGOT_ERROR_MEMORY;
        free(path);
    }
    ig_names_free(&names);
    return status;
}

static ingot_status write_model(ingot_model *model, const char *folder, part what,
                                ingot_dtype dtype) {
    IG_TRY(write_weights(model, folder, what, dtype));
    IG_TRY(write_config(model, folder, dtype));
    return write_generation_config(model, folder);
}

// Gives a name that finds the base from any working folder; free() it.
static ingot_status locate_base(ingot_model *model, const char *folder, char **name) {
    if (model->folder && ig_folder_is_hub(model->folder)) {
        *name = ig_format("%s", ig_folder_name(model->folder));
        return *name ? INGOT_OK : INGOT_ERROR_MEMORY;
    }
    if (model->folder)
        return ig_path_absolute(ig_folder_name(model->folder), name);
    char *inside = ig_path_join(folder, FRESH_BASE_FOLDER);
    ingot_status status = inside ? write_model(model, inside, PART_BASE, model->info.stored_dtype)
                                 : INGOT_ERROR_MEMORY;
    if (!status)
        status = ig_path_absolute(inside, name);
    free(inside);
    return status;
}

static ingot_status write_adapter(ingot_model *model, const char *folder, ingot_dtype dtype) {
    IG_TRY(write_weights(model, folder, PART_ADAPTER, dtype));
    char *base;
    IG_TRY(locate_base(model, folder, &base));
    ingot_status status = ig_adapter_write_config(&model->network.adapter, base, folder);
    free(base);
    return status;
}

ingot_status ig_folder_holds_work(const char *folder, const char *except, bool *holds) {
    *holds = false;
    if (!ig_path_exists(folder))
        return INGOT_OK;
    ig_names names = {0};
    IG_TRY(ig_folder_list(folder, &names));
    for (size_t i = 0; i < names.count; i++)
        if (!ig_is_unfinished(names.items[i]) && strcmp(names.items[i], except) != 0)
            *holds = true;
    ig_names_free(&names);
    return INGOT_OK;
}

ingot_status ig_model_check_destination(const ingot_model *model, const char *folder,
                                        const ingot_model_save_desc *desc) {
    if (!*folder)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the output folder has an empty name");
    if (desc->convert && !ig_is_floating(desc->dtype))
        return ig_fail(INGOT_ERROR_ARGUMENT, "weights are saved as f32, f16 or bf16");
    if (!desc->convert && desc->dtype)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a dtype to save in needs `convert` to be set");
    if (ig_path_exists(folder) && !ig_is_folder(folder))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is a file, and the output must be a folder",
                       folder);
    if (model->info.lora_rank && model->folder &&
        ig_path_same(folder, ig_folder_name(model->folder)))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s holds the base model, which the adapter needs; choose another folder",
                       folder);
    const char *adapter = model->network.adapter.source;
    if (desc->merge && adapter && ig_path_same(folder, adapter))
        return ig_fail(
            INGOT_ERROR_ARGUMENT,
            "%s holds the adapter, which merging there would delete; choose another folder",
            folder);
    return INGOT_OK;
}

// A run's record, metrics and report would pass for those of any model that was saved beside them.
static ingot_status check_for_other_run(const ingot_model *model, const char *folder) {
    const char *homes[] = {model->run, model->network.adapter.source,
                           model->folder ? ig_folder_name(model->folder) : NULL};
    for (size_t i = 0; i < IG_COUNT(homes); i++)
        if (homes[i] && ig_path_same(folder, homes[i]))
            return INGOT_OK;
    bool exists;
    IG_TRY(ig_run_exists(folder, &exists));
    if (exists)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s holds the training run of another model; choose another folder, or "
                       "delete that run first",
                       folder);
    return INGOT_OK;
}

ingot_status ingot_model_save(ingot_model *model, const char *folder,
                              const ingot_model_save_desc *desc) {
    if (!model || !folder)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_model_save needs a model and a folder");
    IG_TRY(IG_CHECK_RESERVED(ingot_model_save_desc, desc));
    ingot_model_save_desc options = desc ? *desc : (ingot_model_save_desc){0};
    IG_TRY(ig_model_check_destination(model, folder, &options));
    IG_TRY(check_for_other_run(model, folder));
    bool holds_work;
    IG_TRY(ig_folder_holds_work(folder, "", &holds_work));
    if (holds_work && !options.overwrite)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s is not empty; choose another folder, or write into it with --overwrite",
                       folder);
    IG_TRY(ingot_model_load(model, NULL));

    part what = !model->info.lora_rank ? PART_BASE : options.merge ? PART_MERGED : PART_ADAPTER;
    if (!options.convert)
        options.dtype = what == PART_ADAPTER ? INGOT_F32 : model->info.stored_dtype;
    IG_TRY(what == PART_ADAPTER ? write_adapter(model, folder, options.dtype)
                                : write_model(model, folder, what, options.dtype));
    IG_TRY(write_system_prompt(model, folder));
    IG_TRY(remove_stale(model, folder, what));
    return model->tokenizer ? ingot_tokenizer_save(model->tokenizer, folder) : INGOT_OK;
}
