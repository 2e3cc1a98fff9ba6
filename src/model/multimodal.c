// A text model inside a multimodal checkpoint. The other parts, such as a vision tower, never reach
// the device: they go from the base's files to the saved ones as they are.
#include "model/model.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

#define HEAD "lm_head."

static const char *const processor_files[IG_PROCESSOR_FILES] = {
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"};

// Older checkpoints nest a whole language model, and transformers renames its tensors as it loads.
#define NESTED_ROOT "language_model.model."
#define NESTED_HEAD "language_model." HEAD

static bool starts_with(const char *name, const char *start) {
    return !strncmp(name, start, strlen(start));
}

bool ig_is_processor_file(const char *name) {
    for (size_t i = 0; i < IG_PROCESSOR_FILES; i++)
        if (!strcmp(name, processor_files[i]))
            return true;
    return false;
}

// Gemma 4's checkpoints have K and V also for the layers that borrow theirs.
static bool is_unused(const ig_config *config, const char *name) {
    ig_text layers = ig_text_of("%s%s.", config->root, config->prefix);
    char *rest = NULL;
    long long index =
        starts_with(name, layers.text) ? strtoll(name + strlen(layers.text), &rest, 10) : -1;
    if (index < 0 || index >= config->layer_count || !config->layers[index].attention.borrows)
        return false;
    const ig_attention_form *attention = &config->layers[index].attention;
    const ig_module *modules[] = {&attention->k, &attention->v, &attention->k_norm};
    for (size_t i = 0; i < IG_COUNT(modules); i++)
        if (starts_with(rest, ig_text_of(".%s.", modules[i]->name).text))
            return true;
    return false;
}

bool ig_model_carries(const ingot_model *model, const char *name) {
    const ig_config *config = &model->network.config;
    return is_unused(config, name) || ig_task_carries(model, name) ||
           (config->multimodal && !starts_with(name, config->root) && !starts_with(name, HEAD));
}

// The next carried tensor from `*index` on, or NULL.
static const ig_stored_tensor *next_carried(const ingot_model *model, size_t *index) {
    const ig_stored_tensor *tensor;
    while (model->weights && (tensor = ig_weights_at(model->weights, (*index)++)) != NULL)
        if (ig_model_carries(model, tensor->name))
            return tensor;
    return NULL;
}

ingot_status ig_model_open_other_parts(ingot_model *model) {
    const ig_config *config = &model->network.config;
    if (!config->multimodal)
        return INGOT_OK;
    model->nested = ig_weights_find(model->weights,
                                    ig_text_of(NESTED_ROOT "%s.weight", config->tokens.name).text);
    IG_TRY(ig_weights_rename(model->weights, NESTED_ROOT, config->root));
    IG_TRY(ig_weights_rename(model->weights, NESTED_HEAD, HEAD));
    // What would fail a save fails here, before any training.
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = next_carried(model, &i)) != NULL;)
        IG_TRY(ig_weights_check(model->weights, tensor->name, NULL, &tensor));
    for (size_t i = 0; i < IG_PROCESSOR_FILES; i++)
        if (!model->processors[i])
            IG_TRY(ig_folder_read_json(model->folder, processor_files[i], &model->processors[i]));
    return INGOT_OK;
}

static bool adapts_other_part(const void *model, const char *stored) {
    return starts_with(stored, IG_ADAPTER_PREFIX) &&
           ig_model_carries(model, stored + strlen(IG_ADAPTER_PREFIX));
}

static bool is_zero(const ig_stored_tensor *tensor) {
    const uint8_t *bytes = tensor->data;
    for (uint64_t i = ig_stored_bytes(tensor); bytes && i > 0; i--)
        if (bytes[i - 1])
            return false;
    return bytes != NULL;
}

// PEFT also adapts a tower's layers if their names match. Training on text leaves each B at zero.
ingot_status ig_model_narrow_adapter(ingot_model *model) {
    const ig_config *config = &model->network.config;
    ig_weights *weights = model->network.adapter.weights;
    ig_text root = ig_text_of(IG_ADAPTER_PREFIX "%s", config->root);
    if (config->multimodal)
        IG_TRY(ig_weights_rename(weights, IG_ADAPTER_PREFIX NESTED_ROOT, root.text));
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_weights_at(weights, i)) != NULL; i++) {
        bool idle = !adapts_other_part(model, tensor->name) ||
                    ig_path_ends_with(tensor->name, IG_ADAPTER_A) ||
                    (ig_path_ends_with(tensor->name, IG_ADAPTER_B) && is_zero(tensor));
        if (!idle)
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "its tensor %s changes something outside the text model, %s*; merge it "
                           "in PEFT, and use the result",
                           tensor->name, config->root);
    }
    ig_weights_hide(weights, adapts_other_part, model);
    return INGOT_OK;
}

ig_text ig_model_saved_name(const ingot_model *model, const char *name) {
    const char *root = model->network.config.root;
    if (model->nested && starts_with(name, root))
        return ig_text_of(NESTED_ROOT "%s", name + strlen(root));
    if (model->nested && starts_with(name, HEAD))
        return ig_text_of(NESTED_HEAD "%s", name + strlen(HEAD));
    return ig_text_of("%s", name);
}

uint64_t ig_model_carried_bytes(const ingot_model *model) {
    uint64_t bytes = 0;
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = next_carried(model, &i)) != NULL;)
        bytes += ig_stored_bytes(tensor);
    return bytes;
}

typedef struct joining {
    const ingot_model *model;
    const ig_tensor_source *text;
    ig_state_tensors all; // those of `text` first
} joining;

static ingot_status fetch(void *user, size_t index, void *data) {
    const joining *j = user;
    if (index < j->text->count)
        return j->text->fetch(j->text->user, index, data);
    const ig_stored_tensor *tensor;
    IG_TRY(ig_weights_get(j->model->weights, j->all.items[index].name, NULL, &tensor));
    memcpy(data, tensor->data, ig_stored_bytes(tensor));
    ig_weights_release(j->model->weights, tensor);
    return INGOT_OK;
}

static ingot_status list_all(joining *j) {
    const ig_stored_tensor *tensor = j->text->tensors;
    for (; tensor < j->text->tensors + j->text->count; tensor++)
        IG_TRY(ig_state_tensors_add(&j->all, "", ig_model_saved_name(j->model, tensor->name).text,
                                    tensor->dtype, tensor->shape));
    for (size_t i = 0; (tensor = next_carried(j->model, &i)) != NULL;)
        IG_TRY(ig_state_tensors_add(&j->all, "", tensor->name, tensor->dtype, tensor->shape));
    return INGOT_OK;
}

ingot_status ig_model_write_all_parts(const ingot_model *model, const ig_tensor_source *text,
                                      const char *folder) {
    joining j = {model, text};
    ingot_status status = list_all(&j);
    ig_tensor_source source = {j.all.items, j.all.count, fetch, &j, text->metadata};
    if (!status)
        status = ig_task_save_weights(model, folder, IG_MODEL_STEM, &source, IG_SHARD_BYTES);
    ig_state_tensors_free(&j.all);
    return status;
}

ingot_status ig_model_write_processors(const ingot_model *model, const char *folder) {
    for (size_t i = 0; i < IG_PROCESSOR_FILES; i++)
        if (model->processors[i])
            IG_TRY(ig_json_write_changed(folder, processor_files[i], model->processors[i],
                                         json_object()));
    return INGOT_OK;
}
