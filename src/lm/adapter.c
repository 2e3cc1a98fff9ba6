#include "lm/adapter.h"

#include "base/file.h"
#include "base/sizes.h"
#include "formats/slice.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINEAR_LAYERS(names)                                                                       \
    {                                                                                              \
        (names)->qkv, (names)->q, (names)->k, (names)->v, (names)->attention_out, (names)->gate,   \
            (names)->up, (names)->down                                                             \
    }

// PEFT's rule: a target is a module's whole name, or its end from a dot on.
static bool names_module(const char *target, const char *module) {
    if (!target || !ig_path_ends_with(module, target))
        return false;
    size_t start = strlen(module) - strlen(target);
    return start == 0 || module[start - 1] == '.';
}

static bool list_names_module(const json_t *targets, const char *module) {
    for (size_t i = 0; i < json_array_size(targets); i++)
        if (names_module(json_string_value(json_array_get(targets, i)), module))
            return true;
    return false;
}

// Lists the last word of each linear layer's name, once.
static ingot_status list_linear_layers(const ig_module_names *names, json_t *list) {
    const char *const layers[] = LINEAR_LAYERS(names);
    for (size_t i = 0; i < IG_COUNT(layers); i++)
        if (layers[i] && !list_names_module(list, layers[i]) &&
            json_array_append_new(list, json_string(strrchr(layers[i], '.') + 1)))
            return ig_fail_memory();
    return INGOT_OK;
}

static bool names_any_layer(const ig_config *config, const char *target) {
    const ig_module_names *names = &config->family->names;
    const char *const layers[] = LINEAR_LAYERS(names);
    for (int64_t layer = 0; layer < config->layers; layer++) {
        for (size_t i = 0; i < IG_COUNT(layers); i++) {
            if (!layers[i])
                continue;
            char module[IG_WEIGHT_NAME_SIZE];
            snprintf(module, sizeof module, "%s%s.%lld.%s", names->root, names->layers,
                     (long long)layer, layers[i]);
            if (names_module(target, module))
                return true;
        }
    }
    return false;
}

static ingot_status refuse_target(const ig_config *config, const char *target) {
    json_t *layers = json_array();
    char *known = NULL;
    if (!list_linear_layers(&config->family->names, layers))
        (void)ig_json_text(layers, 0, &known);
    ig_error_set("the LoRA target \"%s\" names no linear layer of this model, which has %s", target,
                 known ? known : "others");
    free(known);
    json_decref(layers);
    return INGOT_ERROR_ARGUMENT;
}

static ingot_status list_targets(const char *text, const ig_config *config, json_t *list) {
    if (!text || !strcmp(text, "all-linear"))
        return list_linear_layers(&config->family->names, list);
    for (text += strspn(text, ", "); *text; text += strspn(text, ", ")) {
        size_t length = strcspn(text, ", ");
        char target[IG_WEIGHT_NAME_SIZE];
        snprintf(target, sizeof target, "%.*s", (int)IG_MIN(length, sizeof target), text);
        if (!names_any_layer(config, target))
            return refuse_target(config, target);
        if (json_array_append_new(list, json_string(target)))
            return ig_fail_memory();
        text += length;
    }
    return json_array_size(list) ? INGOT_OK : refuse_target(config, "");
}

ingot_status ig_adapter_new(const ingot_lora_desc *desc, const ig_config *config,
                            ig_adapter *adapter) {
    if (desc->rank < 1 || desc->rank > config->width)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the LoRA rank must be from 1 to the model's width, %lld, not %lld",
                       (long long)config->width, (long long)desc->rank);
    if (!(desc->alpha >= 0 && desc->alpha <= 1e9f))
        return ig_fail(INGOT_ERROR_ARGUMENT, "LoRA's alpha must be a positive number");
    double alpha = desc->alpha ? desc->alpha : 2.0 * (double)desc->rank;
    adapter->rank = desc->rank;
    adapter->scale = (float)(alpha / (double)desc->rank);
    adapter->json =
        json_pack("{ss ss sI so sf ss sb sb s[]}", "peft_type", "LORA", "task_type", "CAUSAL_LM",
                  "r", (json_int_t)desc->rank, "lora_alpha",
                  alpha == floor(alpha) ? json_integer((json_int_t)alpha) : json_real(alpha),
                  "lora_dropout", 0.0, "bias", "none", "fan_in_fan_out", config->family->transposed,
                  "inference_mode", true, "target_modules");
    if (!adapter->json)
        return ig_fail_memory();
    return list_targets(desc->targets, config, json_object_get(adapter->json, "target_modules"));
}

static ingot_status read_config(ig_adapter *adapter) {
    static const char *const unsupported[] = {"alora_invocation_tokens",
                                              "alpha_pattern",
                                              "arrow_config",
                                              "layer_replication",
                                              "lora_bias",
                                              "modules_to_save",
                                              "rank_pattern",
                                              "target_parameters",
                                              "trainable_token_indices",
                                              "use_dora",
                                              "use_qalora",
                                              NULL};
    ig_settings settings = {adapter->json};
    const char *type = ig_setting_text(&settings, "peft_type", "LORA");
    if (strcmp(type, "LORA") != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED,
                         "peft_type \"%s\" is not supported; LORA is", type);
    ig_settings_refuse(&settings, unsupported);
    if (strcmp(ig_setting_text(&settings, "bias", "none"), "none") != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED, "bias must be \"none\"");

    // These take the adapter's first values out of the base, which PEFT does again on loading.
    const char *init = json_string_value(ig_setting(&settings, "init_lora_weights"));
    if (init && strcmp(init, "gaussian") != 0 && strcmp(init, "eva") != 0 &&
        strcmp(init, "orthogonal") != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED,
                         "init_lora_weights \"%s\" is not supported, since it changes the base",
                         init);

    adapter->rank = ig_setting_count(&settings, "r", 1, 8);
    double divisor = (double)adapter->rank;
    if (ig_setting_flag(&settings, "use_rslora", false))
        divisor = sqrt(divisor);
    adapter->scale = (float)(ig_setting_positive(&settings, "lora_alpha", 8) / divisor);
    return settings.status;
}

ingot_status ig_adapter_open(ig_folder *folder, ig_adapter *adapter) {
    adapter->source = ig_format("%s", ig_folder_name(folder));
    if (!adapter->source)
        return INGOT_ERROR_MEMORY;
    char *path;
    IG_TRY(ig_folder_get(folder, IG_ADAPTER_CONFIG, &path));
    ingot_status status = ig_json_read(path, &adapter->json);
    if (!status && (status = read_config(adapter)) != INGOT_OK)
        ig_error_prefix("%s", path);
    free(path);
    return status ? status : ig_weights_open(folder, IG_ADAPTER_STEM, &adapter->weights);
}

void ig_adapter_free(ig_adapter *adapter) {
    json_decref(adapter->json);
    ig_weights_close(adapter->weights);
    free(adapter->source);
}

const char *ig_adapter_base(const ig_adapter *adapter) {
    const char *base = json_string_value(json_object_get(adapter->json, "base_model_name_or_path"));
    return base && *base ? base : NULL;
}

bool ig_adapter_covers(const ig_adapter *adapter, const char *module) {
    if (!adapter->rank)
        return false;
    // Where the configuration is more than a plain list, the file shows what it came to.
    ig_settings settings = {adapter->json};
    const json_t *targets = ig_setting(&settings, "target_modules");
    if (json_is_array(targets) && !ig_setting(&settings, "layers_to_transform") &&
        !ig_setting(&settings, "exclude_modules"))
        return list_names_module(targets, module);
    char name[IG_WEIGHT_NAME_SIZE];
    snprintf(name, sizeof name, IG_ADAPTER_PREFIX "%s" IG_ADAPTER_A, module);
    return ig_weights_find(adapter->weights, name) != NULL;
}

bool ig_is_adapter_weight(const char *name) {
    return ig_path_ends_with(name, IG_ADAPTER_A) || ig_path_ends_with(name, IG_ADAPTER_B);
}

// Gives the factor `name` with its rank as the outer axis: [rank, size].
static ingot_status read_factor(ingot_params *params, const char *name, bool transpose,
                                float **factor) {
    ingot_shape shape = ingot_params_find(params, name)->shape;
    size_t rows = (size_t)shape.dims[0], columns = (size_t)shape.dims[1];
    float *stored = ig_allocate(rows * columns, sizeof(float));
    *factor = ig_allocate(rows * columns, sizeof(float));
    ingot_status status = INGOT_ERROR_MEMORY;
    if (stored && *factor)
        status =
            ingot_params_read(params, name, INGOT_SLOT_VALUE, INGOT_F32, stored, rows * columns);
    for (size_t i = 0; !status && i < rows * columns; i++)
        (*factor)[transpose ? i % columns * rows + i / columns : i] = stored[i];
    free(stored);
    return status;
}

// values [rows, columns] += scale * the transpose of left [rank, rows] times right [rank, columns].
static void add_product(const ig_adapter *adapter, const float *left, const float *right,
                        size_t rows, size_t columns, float *values) {
    for (size_t row = 0; row < rows; row++) {
        float *restrict to = values + row * columns;
        for (size_t k = 0; k < (size_t)adapter->rank; k++) {
            float weight = adapter->scale * left[k * rows + row];
            const float *restrict from = right + k * columns;
            for (size_t column = 0; column < columns; column++)
                to[column] += weight * from[column];
        }
    }
}

ingot_status ig_adapter_merge(const ig_adapter *adapter, ingot_params *params, const char *name,
                              bool transposed, float *values) {
    if (!ig_path_ends_with(name, ".weight"))
        return INGOT_OK;
    int module = (int)(strlen(name) - strlen(".weight"));
    char a_name[IG_WEIGHT_NAME_SIZE], b_name[IG_WEIGHT_NAME_SIZE];
    snprintf(a_name, sizeof a_name, "%.*s" IG_ADAPTER_A, module, name);
    snprintf(b_name, sizeof b_name, "%.*s" IG_ADAPTER_B, module, name);
    if (!ingot_params_find(params, a_name))
        return INGOT_OK;

    float *a = NULL, *b = NULL;
    ingot_status status = read_factor(params, a_name, false, &a);
    if (!status)
        status = read_factor(params, b_name, true, &b);
    size_t inputs = (size_t)ingot_params_find(params, a_name)->shape.dims[1];
    size_t outputs = (size_t)ingot_params_find(params, b_name)->shape.dims[0];
    if (!status && transposed)
        add_product(adapter, a, b, inputs, outputs, values);
    else if (!status)
        add_product(adapter, b, a, outputs, inputs, values);
    free(a);
    free(b);
    return status;
}

ingot_status ig_adapter_write_config(const ig_adapter *adapter, const char *base,
                                     const char *folder) {
    if (ig_utf8_valid_length((ig_slice){base, strlen(base)}) != strlen(base))
        return ig_fail(INGOT_ERROR_ARGUMENT, "the name of the base model, %s, is not UTF-8", base);
    if (json_object_set_new(adapter->json, "base_model_name_or_path", json_string(base)))
        return ig_fail_memory();
    char *path = ig_path_join(folder, IG_ADAPTER_CONFIG);
    ingot_status status = path ? ig_json_write(path, adapter->json) : INGOT_ERROR_MEMORY;
    free(path);
    return status;
}
