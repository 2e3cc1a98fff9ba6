// Where the files of a classifier or an embedding model differ from those of a language model.
#include "model/model.h"

#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

static const char *without(const char *name, const char *start) {
    return strncmp(name, start, strlen(start)) ? name : name + strlen(start);
}

// "2_Dense." for the module "2_Dense.linear".
static ig_text dense_prefix(const ig_module *module) {
    return ig_text_of("%.*s", (int)strcspn(module->name, ".") + 1, module->name);
}

static ingot_status join_path(const char *folder, const ig_module *module, const char *file,
                              char **path) {
    *path = ig_format("%s/%.*s%s", folder, (int)strcspn(module->name, "."), module->name, file);
    return *path ? INGOT_OK : INGOT_ERROR_MEMORY;
}

// Checkpoints that were converted from TensorFlow call a norm's weights gamma and beta.
static ingot_status rename_norms(ig_weights *weights) {
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_weights_at(weights, i)) != NULL; i++) {
        bool gain = ig_path_ends_with(tensor->name, "LayerNorm.gamma");
        if (!gain && !ig_path_ends_with(tensor->name, "LayerNorm.beta"))
            continue;
        ig_text old = ig_text_of("%s", tensor->name); // its new name sorts into the same place
        int stem = (int)(strrchr(tensor->name, '.') - tensor->name);
        IG_TRY(ig_weights_rename(
            weights, old.text,
            ig_text_of("%.*s.%s", stem, old.text, gain ? "weight" : "bias").text));
    }
    return INGOT_OK;
}

void ig_model_describe_task(ingot_model *model) {
    const ig_config *config = &model->network.config;
    const ig_task_state *state = &model->task;
    const ig_task_head *embedder = &config->embedder;
    ingot_model_info *info = &model->info;
    info->encoder = config->task != IG_TASK_GENERATE;
    info->usual_length = IG_MIN(state->length ? state->length : INT64_MAX, config->max_length);
    if (config->task == IG_TASK_CLASSIFY) {
        info->classes = state->names.items;
        info->class_count = state->names.count;
    } else if (config->task == IG_TASK_EMBED) {
        ig_slice name = ig_json_member(state->sentence_config, "default_prompt_name");
        info->prompt = json_string_value(
            json_object_get(json_object_get(state->sentence_config, "prompts"), name.data));
        info->embedding_size =
            embedder->count ? embedder->layers[embedder->count - 1].outputs : config->width;
    }
}

ingot_status ig_task_arrange_base(ingot_model *model) {
    const ig_config *config = &model->network.config;
    for (size_t i = 0; config->task == IG_TASK_EMBED && i < config->embedder.count; i++)
        IG_TRY(ig_weights_attach(model->weights, model->task.dense_files.items[i],
                                 dense_prefix(&config->embedder.layers[i].linear).text));
    return config->task ? rename_norms(model->weights) : INGOT_OK;
}

ingot_status ig_task_arrange_saved(const ingot_model *model, const char *folder,
                                   ig_weights *saved) {
    const ig_config *config = &model->network.config;
    if (config->task != IG_TASK_EMBED)
        return INGOT_OK;
    const char *start = model->info.lora_rank ? IG_ADAPTER_PREFIX : "";
    IG_TRY(ig_weights_rename(saved, start, ig_text_of("%s%s", start, config->root).text));
    for (size_t i = 0; i < config->embedder.count; i++) {
        const ig_module *module = &config->embedder.layers[i].linear;
        char *path;
        IG_TRY(join_path(folder, module, "/" IG_MODEL_STEM ".safetensors", &path));
        ingot_status status = ig_weights_attach(saved, path, dense_prefix(module).text);
        free(path);
        IG_TRY(status);
    }
    return INGOT_OK;
}

// A new classifier keeps what the base has of its head, such as BERT's pooler, but the last layer.
bool ig_task_supplies(const ingot_model *model, const ig_weight *weight) {
    const ig_config *config = &model->network.config;
    if (!weight->module->of_task || config->task != IG_TASK_CLASSIFY)
        return false;
    if (model->network.adapter.weights)
        return ig_adapter_tensor(&model->network.adapter, weight->name) != NULL;
    const ig_module *last = &config->classifier.layers[config->classifier.count - 1].linear;
    bool stored = ig_weights_find(model->weights, weight->name) ||
                  ig_weights_find(model->weights, without(weight->name, config->root));
    return model->task.fresh && (weight->module == last || !stored);
}

bool ig_task_ignores(const ingot_model *model, const char *name) {
    const ig_config *config = &model->network.config;
    name = without(name, config->root);
    return config->task && without(name, config->prefix) == name;
}

bool ig_task_carries(const ingot_model *model, const char *name) {
    const ig_config *config = &model->network.config;
    name = without(name, config->root);
    return config->task == IG_TASK_EMBED && without(name, "pooler.") != name &&
           !ig_slice_is(ig_json_member(model->network.adapter.json, "task_type"), "SEQ_CLS");
}

// Saves with `to` in place of `from` at the start of each name that has it.
static ingot_status save_renamed(const char *folder, const char *stem, ig_tensor_source source,
                                 uint64_t shard_bytes, const char *from, const char *to) {
    ig_state_tensors renamed = {0};
    ingot_status status = INGOT_OK;
    for (const ig_stored_tensor *old = source.tensors;
         !status && old < source.tensors + source.count; old++) {
        const char *rest = without(old->name, from);
        status = ig_state_tensors_add(&renamed, rest == old->name ? "" : to, rest, old->dtype,
                                      old->shape);
    }
    source.tensors = renamed.items;
    if (!status)
        status = ig_weights_save(folder, stem, &source, shard_bytes);
    ig_state_tensors_free(&renamed);
    return status;
}

ingot_status ig_task_save_weights(const ingot_model *model, const char *folder, const char *stem,
                                  const ig_tensor_source *source, uint64_t shard_bytes) {
    const ig_config *config = &model->network.config;
    if (config->task != IG_TASK_EMBED)
        return ig_weights_save(folder, stem, source, shard_bytes);
    const char *start = strcmp(stem, IG_ADAPTER_STEM) ? "" : IG_ADAPTER_PREFIX;
    return save_renamed(folder, stem, *source, shard_bytes,
                        ig_text_of("%s%s", start, config->root).text, start);
}

ingot_status ig_task_save_dense(const ig_module *module, const char *folder,
                                const ig_tensor_source *source) {
    char *inside;
    IG_TRY(join_path(folder, module, "", &inside));
    ingot_status status =
        save_renamed(inside, IG_MODEL_STEM, *source, UINT64_MAX, dense_prefix(module).text, "");
    free(inside);
    return status;
}

// Frees `changes`.
static ingot_status amend(const char *folder, const char *file, json_t *changes) {
    json_t *old;
    ingot_status status = ig_json_read_if_sound(folder, file, &old);
    if (status)
        json_decref(changes);
    else
        status = ig_json_write_changed(folder, file, old, changes);
    json_decref(old);
    return status;
}

// The class in transformers. A family's own is that of its language model, or of its bare encoder.
static ig_text architecture_of(const ig_config *config) {
    const char *own = config->family->architecture;
    const char *end = strstr(own, "For");
    end = end ? end : strstr(own, "LMHead");
    end = end ? end : strstr(own, "Model");
    return ig_text_of("%.*s%s%s", (int)(end - own), own,
                      ig_path_ends_with(config->family->type, "_text") ? "Text" : "",
                      config->task == IG_TASK_CLASSIFY ? "ForSequenceClassification" : "Model");
}

// NULL if memory ran out.
static json_t *describe_classes(const ingot_model *model) {
    json_t *names = json_object(), *ids = json_object();
    int failed = 0;
    for (size_t i = 0; i < model->info.class_count; i++) {
        failed |= json_object_set(names, ig_text_of("%zu", i).text,
                                  json_array_get(model->task.classes, i));
        failed |= json_object_set_new(ids, model->info.classes[i], json_integer((json_int_t)i));
    }
    int64_t padding = model->network.config.padding_id;
    json_t *all = json_pack("{so so sI so}", "id2label", names, "label2id", ids, "num_labels",
                            (json_int_t)model->info.class_count, "pad_token_id",
                            padding < 0 ? json_null() : json_integer(padding));
    if (model->task.fresh)
        failed |=
            json_object_set_new(all, "problem_type", json_string("single_label_classification"));
    if (failed)
        json_decref(all);
    return failed ? NULL : all;
}

// A batch in transformers needs a padding token, which the tokenizers of many decoders lack.
static ingot_status name_padding_token(const ingot_model *model, const char *folder) {
    const ingot_tokenizer *tokenizer = model->tokenizer;
    if (!tokenizer || ig_token_content(json_object_get(tokenizer->config, "pad_token")).length > 0)
        return INGOT_OK;
    const ig_config *config = &model->network.config;
    int64_t id = config->task == IG_TASK_CLASSIFY ? config->padding_id : tokenizer->info.end;
    if (!ig_vocabulary_has(&tokenizer->bpe.vocabulary, id))
        return INGOT_OK;
    ig_slice name = ig_vocabulary_spelling(&tokenizer->bpe.vocabulary, (int32_t)id);
    return amend(folder, "tokenizer_config.json",
                 json_pack("{ss%}", "pad_token", name.data, name.length));
}

ingot_status ig_task_write_files(const ingot_model *model, const char *folder, bool adapter) {
    const ig_config *config = &model->network.config;
    if (!config->task)
        return INGOT_OK;
    IG_TRY(name_padding_token(model, folder));
    if (!adapter)
        IG_TRY(amend(folder, IG_CONFIG_FILE,
                     json_pack("{s[s]}", "architectures", architecture_of(config).text)));
    if (config->task == IG_TASK_CLASSIFY)
        return amend(folder, adapter ? IG_LABELS_FILE : IG_CONFIG_FILE, describe_classes(model));
    // The target "dense" would also name BERT's pooler, for which the adapter has no factors.
    if (adapter && config->types.name &&
        !ig_setting(&(ig_settings){model->network.adapter.json}, "exclude_modules"))
        IG_TRY(amend(folder, IG_ADAPTER_CONFIG,
                     json_pack("{s[s]}", "exclude_modules", "pooler.dense")));
    return ig_sentence_modules_write(model, folder);
}

bool ig_is_task_file(const char *name) {
    return !strcmp(name, IG_LABELS_FILE) || ig_is_sentence_file(name);
}
