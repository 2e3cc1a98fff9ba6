// The modules of sentence-transformers: the transformer, its pooling, any dense layers, and perhaps
// a normalization. They are written in the form of its version 2, which every later one reads.
#include "model/model.h"

#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

#define MODULES_FILE "modules.json"
#define TRANSFORMER_FILE "sentence_bert_config.json"
#define SETTINGS_FILE "config_sentence_transformers.json"

// The folders of the pooling and of each dense layer, and the names of those layers.
static const char *const FOLDERS[] = {"1_Pooling", "2_Dense", "3_Dense", "4_Dense"};
static const char *const DENSE_NAMES[IG_MOST_HEAD_LAYERS] = {"2_Dense.linear", "3_Dense.linear",
                                                             "4_Dense.linear"};

// Each mode's name, and its flag in older files.
static const char *const POOLINGS[][2] = {
    [IG_POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
    [IG_POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
    [IG_POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
};

static const struct {
    const char *class;
    ingot_activation activation;
} ACTIVATIONS[] = {
    {"torch.nn.modules.activation.Tanh", INGOT_TANH},
    {"torch.nn.modules.linear.Identity", INGOT_IDENTITY},
    {"torch.nn.modules.activation.ReLU", INGOT_RELU},
    {"torch.nn.modules.activation.GELU", INGOT_GELU},
};

bool ig_is_sentence_file(const char *name) {
    for (size_t i = 0; i < IG_COUNT(FOLDERS); i++)
        if (!strcmp(name, FOLDERS[i]))
            return true;
    return !strcmp(name, MODULES_FILE) || !strcmp(name, TRANSFORMER_FILE) ||
           !strcmp(name, SETTINGS_FILE);
}

static ingot_status read_pooling(ingot_model *model, const json_t *json) {
    const json_t *named = json_object_get(json, "pooling_mode");
    named = json_array_size(named) == 1 ? json_array_get(named, 0) : named;
    size_t asked = named != NULL, known = 0;
    IG_EACH_MEMBER(member, named ? NULL : json)
        asked += !strncmp(member.key, "pooling_mode_", 13) && json_is_true(member.value);
    model->network.config.embedder.pooling = IG_POOL_MEAN;
    for (size_t i = 0; i < IG_COUNT(POOLINGS); i++) {
        if (named ? ig_slice_is(ig_json_slice(named), POOLINGS[i][0])
                  : ig_json_flag(json, POOLINGS[i][1], false)) {
            model->network.config.embedder.pooling = (ig_pooling_mode)i;
            known++;
        }
    }
    if (asked > 1 || known != asked)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the pooling must be one of cls, mean and lasttoken");
    if (!ig_json_flag(json, "include_prompt", true))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "include_prompt must be true");
    return INGOT_OK;
}

static ingot_status read_dense(ingot_model *model, const json_t *json) {
    ig_task_head *head = &model->network.config.embedder;
    ig_settings settings = {json};
    ig_settings_refuse(&settings, (const char *[]){"use_residual", NULL});
    const char *class = ig_setting_text(&settings, "activation_function", ACTIVATIONS[0].class);
    size_t index = 0;
    while (index + 1 < IG_COUNT(ACTIVATIONS) && strcmp(class, ACTIVATIONS[index].class) != 0)
        index++;
    if (strcmp(class, ACTIVATIONS[index].class) != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED,
                         "the activation_function %s is not supported", class);
    head->layers[head->count] = (ig_head_layer){
        ig_head_module(DENSE_NAMES[head->count], ig_setting_flag(&settings, "bias", true)),
        .outputs = ig_setting_count(&settings, "out_features", 1, 0),
        .activation = ACTIVATIONS[index].activation};
    head->count++;
    return settings.status;
}

static ingot_status get_inside(ig_folder *folder, const json_t *module, const char *name,
                               char **path) {
    *path = NULL;
    char *file = ig_format("%s/%s", ig_json_member(module, "path").data, name);
    ingot_status status =
        !file ? INGOT_ERROR_MEMORY
        : ig_path_stays_inside(file)
            ? ig_folder_get(folder, file, path)
            : ig_fail(INGOT_ERROR_FORMAT, "its path must be a folder inside the model's");
    free(file);
    return status;
}

static ingot_status read_config(ingot_model *model, ig_folder *folder, const json_t *module,
                                ingot_status (*read)(ingot_model *, const json_t *)) {
    char *path;
    json_t *json = NULL;
    IG_TRY(get_inside(folder, module, "config.json", &path));
    ingot_status status = ig_json_read(path, &json);
    if (!status)
        status = read(model, json);
    json_decref(json);
    free(path);
    return status;
}

static bool is_of_class(const json_t *module, const char *class) {
    ig_slice type = ig_json_member(module, "type");
    return ig_slice_starts(type, ig_slice_of("sentence_transformers.")) &&
           ig_slice_ends(type, ig_slice_of(class));
}

static ingot_status read_module(ingot_model *model, ig_folder *folder, const json_t *module,
                                size_t index) {
    ig_task_head *head = &model->network.config.embedder;
    if (index == 0 && is_of_class(module, ".Transformer") && !ig_json_member(module, "path").length)
        return INGOT_OK;
    if (index == 1 && is_of_class(module, ".Pooling"))
        return read_config(model, folder, module, read_pooling);
    if (index > 1 && is_of_class(module, ".Normalize")) {
        head->normalize = true;
        return INGOT_OK;
    }
    if (index <= 1 || !is_of_class(module, ".Dense") || head->normalize ||
        head->count == IG_MOST_HEAD_LAYERS)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s is not supported there; the modules must be a Transformer, a Pooling, "
                       "up to %d Dense and perhaps a Normalize",
                       ig_excerpt(ig_json_member(module, "type")).text, IG_MOST_HEAD_LAYERS);
    char *weights;
    IG_TRY(get_inside(folder, module, IG_MODEL_STEM ".safetensors", &weights));
    IG_TRY(ig_names_add(&model->task.dense_files, weights));
    return read_config(model, folder, module, read_dense);
}

static ingot_status read_modules(ingot_model *model, ig_folder *folder, const json_t *list) {
    if (json_array_size(list) < 2)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "it must list a Transformer and a Pooling");
    model->network.config.task = IG_TASK_EMBED;
    model->network.config.embedder = (ig_task_head){0};
    ig_names_free(&model->task.dense_files);
    for (size_t i = 0; i < json_array_size(list); i++) {
        ingot_status status = read_module(model, folder, json_array_get(list, i), i);
        if (status)
            return ig_fail_in(status, "module %zu", i);
    }
    return INGOT_OK;
}

static ingot_status check_lowercase(const ingot_tokenizer *tokenizer) {
    ingot_tokens upper = {0}, lower = {0};
    ingot_status status = ingot_tokenizer_encode(tokenizer, "A", 1, NULL, &upper);
    if (!status)
        status = ingot_tokenizer_encode(tokenizer, "a", 1, NULL, &lower);
    if (!status &&
        (upper.count != lower.count ||
         (upper.count && memcmp(upper.ids, lower.ids, upper.count * sizeof(int32_t)) != 0)))
        status = ig_fail(INGOT_ERROR_UNSUPPORTED,
                         "do_lower_case is not supported with a tokenizer that keeps case");
    ingot_tokens_free(&upper);
    ingot_tokens_free(&lower);
    return status;
}

static ingot_status read_settings(ingot_model *model, ig_folder *folder) {
    json_t *json;
    IG_TRY(ig_folder_read_json(folder, TRANSFORMER_FILE, &json));
    ig_settings settings = {json};
    model->task.length = ig_setting_count(&settings, "max_seq_length", 0, 0);
    if (ig_setting_flag(&settings, "do_lower_case", false) && model->tokenizer && !settings.status)
        settings.status = check_lowercase(model->tokenizer);
    json_decref(json);
    if (settings.status)
        return ig_fail_in(settings.status, "the " TRANSFORMER_FILE " of %s",
                          ig_folder_name(folder));
    json_decref(model->task.sentence_config);
    return ig_folder_read_json(folder, SETTINGS_FILE, &model->task.sentence_config);
}

ingot_status ig_sentence_modules_read(ingot_model *model, ig_folder *folder) {
    char *path, *text = NULL;
    IG_TRY(ig_folder_find(folder, MODULES_FILE, &path));
    if (!path)
        return INGOT_OK;
    json_t *list = NULL;
    ingot_status status = ig_file_read(path, IG_JSON_MOST_BYTES, &text, NULL);
    if (!status)
        status = ig_json_parse(text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3), &list);
    if (!status)
        status = read_modules(model, folder, list);
    if (status)
        ig_error_prefix("%s", path);
    json_decref(list);
    free(text);
    free(path);
    return status ? status : read_settings(model, folder);
}

// Lists a module and, unless it has no `folder`, writes its `config`, which it frees.
static ingot_status add_module(json_t *list, const char *class, const char *folder,
                               json_t *config) {
    int index = (int)json_array_size(list);
    ig_text path = index ? ig_text_of("%d_%s", index, class) : (ig_text){""};
    char *inside = folder ? ig_path_join(folder, path.text) : NULL;
    ingot_status status = !folder  ? INGOT_OK
                          : inside ? ig_folder_create(inside)
                                   : INGOT_ERROR_MEMORY;
    if (folder && !status)
        status = ig_json_write_changed(inside, "config.json", NULL, config);
    else
        json_decref(config);
    free(inside);
    IG_TRY(status);
    json_t *module = json_pack("{si ss ss ss+}", "idx", index, "name", ig_text_of("%d", index).text,
                               "path", path.text, "type", "sentence_transformers.models.", class);
    return json_array_append_new(list, module) ? ig_fail_memory() : INGOT_OK;
}

static ingot_status add_modules(const ig_config *config, const char *folder, json_t *list) {
    const ig_task_head *head = &config->embedder;
    json_int_t width = config->width;
    IG_TRY(add_module(list, "Transformer", NULL, NULL));
    IG_TRY(add_module(list, "Pooling", folder,
                      json_pack("{sI sb sb sb}", "word_embedding_dimension", width, POOLINGS[0][1],
                                head->pooling == 0, POOLINGS[1][1], head->pooling == 1,
                                POOLINGS[2][1], head->pooling == 2)));
    for (const ig_head_layer *layer = head->layers; layer < head->layers + head->count; layer++) {
        size_t index = 0;
        while (ACTIVATIONS[index].activation != layer->activation)
            index++;
        IG_TRY(add_module(list, "Dense", folder,
                          json_pack("{sI sI sb ss}", "in_features", width, "out_features",
                                    (json_int_t)layer->outputs, "bias", layer->linear.bias,
                                    "activation_function", ACTIVATIONS[index].class)));
        width = layer->outputs;
    }
    return head->normalize ? add_module(list, "Normalize", NULL, NULL) : INGOT_OK;
}

ingot_status ig_sentence_modules_write(const ingot_model *model, const char *folder) {
    json_t *list = json_array();
    char *path = ig_path_join(folder, MODULES_FILE);
    ingot_status status =
        path ? add_modules(&model->network.config, folder, list) : INGOT_ERROR_MEMORY;
    if (!status)
        status = ig_json_write(path, list);
    json_decref(list);
    free(path);
    IG_TRY(status);
    if (model->task.sentence_config)
        IG_TRY(ig_json_write_changed(folder, SETTINGS_FILE, model->task.sentence_config,
                                     json_object()));
    return ig_json_write_changed(folder, TRANSFORMER_FILE, NULL,
                                 json_pack("{sI sb}", "max_seq_length",
                                           (json_int_t)model->info.usual_length, "do_lower_case",
                                           false));
}
