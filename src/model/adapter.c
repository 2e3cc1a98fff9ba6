#include "model/adapter.h"

#include "base/file.h"
#include "base/sizes.h"
#include "formats/slice.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

ig_text ig_module_name(const ig_weight *weight, const char *suffix) {
    return ig_text_of("%.*s%s", (int)(strrchr(weight->name, '.') - weight->name), weight->name,
                      suffix);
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

// A target names a linear layer by its module, but experts and routers by their parameter.
static bool is_parameter_target(const ig_weight *weight) {
    return weight->role == IG_WEIGHT_EXPERTS || weight->role == IG_WEIGHT_ROUTER;
}

static ig_text target_name(const ig_weight *weight) {
    return is_parameter_target(weight) ? ig_text_of("%s", weight->name)
                                       : ig_module_name(weight, "");
}

// Lists the last word of the name of each weight in that role, once.
static ingot_status list_layers(const ig_manifest *base, ig_weight_role role, json_t *list) {
    IG_EACH_WEIGHT(weight, base) {
        ig_text module = target_name(weight);
        if (weight->role == role && !list_names_module(list, module.text) &&
            json_array_append_new(list, json_string(strrchr(module.text, '.') + 1)))
            return ig_fail_memory();
    }
    return INGOT_OK;
}

static bool names_any(const ig_manifest *base, ig_weight_role role, const char *target) {
    IG_EACH_WEIGHT(weight, base)
        if (weight->role == role && names_module(target, target_name(weight).text))
            return true;
    return false;
}

static ingot_status refuse_target(const ig_manifest *base, const char *target) {
    json_t *layers = json_array();
    char *known = NULL;
    if (!list_layers(base, IG_WEIGHT_LINEAR, layers) &&
        !list_layers(base, IG_WEIGHT_EXPERTS, layers))
        (void)ig_json_text(layers, 0, &known);
    ig_error_set("the LoRA target \"%s\" names no linear layer of this model, which has %s", target,
                 known ? known : "others");
    free(known);
    json_decref(layers);
    return INGOT_ERROR_ARGUMENT;
}

static ingot_status add_target(json_t *settings, const char *key, const char *target) {
    if (!json_object_get(settings, key) && json_object_set_new(settings, key, json_array()))
        return ig_fail_memory();
    return json_array_append_new(json_object_get(settings, key), json_string(target))
               ? ig_fail_memory()
               : INGOT_OK;
}

static ingot_status list_targets(const char *text, const ig_manifest *base, json_t *settings) {
    if (!text || !strcmp(text, "all-linear"))
        return list_layers(base, IG_WEIGHT_LINEAR, json_object_get(settings, "target_modules"));
    text += strspn(text, ", ");
    do {
        size_t length = strcspn(text, ", ");
        ig_text target = ig_text_of("%.*s", (int)length, text);
        bool linear = names_any(base, IG_WEIGHT_LINEAR, target.text);
        bool experts = names_any(base, IG_WEIGHT_EXPERTS, target.text) ||
                       names_any(base, IG_WEIGHT_ROUTER, target.text);
        if (!linear && !experts)
            return refuse_target(base, target.text);
        if (linear)
            IG_TRY(add_target(settings, "target_modules", target.text));
        if (experts)
            IG_TRY(add_target(settings, "target_parameters", target.text));
        text += length + strspn(text + length, ", ");
    } while (*text);
    return INGOT_OK;
}

ingot_status ig_adapter_new(const ingot_lora_desc *desc, const ig_config *config,
                            const ig_manifest *base, ig_adapter *adapter) {
    if (desc->rank < 1 || desc->rank > config->width)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the LoRA rank must be from 1 to the model's width, %lld, not %lld",
                       (long long)config->width, (long long)desc->rank);
    if (!(desc->alpha >= 0 && desc->alpha <= 1e9f))
        return ig_fail(INGOT_ERROR_ARGUMENT, "LoRA's alpha must be a positive number");
    double alpha = desc->alpha ? desc->alpha : 2.0 * (double)desc->rank;
    adapter->rank = desc->rank;
    adapter->alpha = alpha;
    adapter->json =
        json_pack("{ss ss sI so sf ss sb sb s[]}", "peft_type", "LORA", "task_type", "CAUSAL_LM",
                  "r", (json_int_t)desc->rank, "lora_alpha",
                  alpha == floor(alpha) ? json_integer((json_int_t)alpha) : json_real(alpha),
                  "lora_dropout", 0.0, "bias", "none", "fan_in_fan_out", config->transposed,
                  "inference_mode", true, "target_modules");
    if (!adapter->json)
        return ig_fail_memory();
    return list_targets(desc->targets, base, adapter->json);
}

// The keys of rank_pattern and alpha_pattern are regular expressions for the end of a target's
// name. Those that PEFT writes itself are plain names, perhaps with their dots escaped and with
// ".*\\." or
// "^" in front. This gives that name, or "" for any other key.
static ig_text name_in_pattern(const char *key) {
    static const char any_start[] = ".*\\.";
    ig_text name = {""};
    size_t length = 0;
    key += !strncmp(key, any_start, strlen(any_start)) ? strlen(any_start) : *key == '^';
    for (; *key && length + 1 < sizeof name.text; key++) {
        key += key[0] == '\\' && key[1] == '.';
        name.text[length++] = *key;
    }
    return *key || strpbrk(name.text, "\\^$*+?()[]{}|") ? (ig_text){""} : name;
}

static void check_pattern(ig_settings *settings, const char *key, bool whole) {
    json_t *pattern = ig_setting(settings, key);
    bool valid = !pattern || json_is_object(pattern);
    IG_EACH_MEMBER(member, pattern) {
        double value =
            whole ? (double)json_integer_value(member.value) : json_number_value(member.value);
        valid &= value > 0 && value <= INT32_MAX;
        if (!name_in_pattern(member.key).text[0])
            ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                             "%s has the key \"%s\"; only the names of layers are supported there",
                             key, member.key);
    }
    if (!valid)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT, "%s must give layers positive %snumbers",
                         key, whole ? "whole " : "");
}

// The first key that matches decides, as in PEFT.
static double value_for(const ig_adapter *adapter, const char *key, const char *target,
                        double usual) {
    IG_EACH_MEMBER(member, json_object_get(adapter->json, key)) {
        ig_text name = name_in_pattern(member.key);
        if (*member.key == '^' ? !strcmp(name.text, target) : names_module(name.text, target))
            return json_number_value(member.value);
    }
    return usual;
}

ig_lora_size ig_adapter_size(const ig_adapter *adapter, const ig_weight *matrix) {
    ig_text target = target_name(matrix);
    double rank = value_for(adapter, "rank_pattern", target.text, (double)adapter->rank);
    double alpha = value_for(adapter, "alpha_pattern", target.text, adapter->alpha);
    bool stabilized = json_is_true(json_object_get(adapter->json, "use_rslora"));
    return (ig_lora_size){(int64_t)rank, (float)(alpha / (stabilized ? sqrt(rank) : rank))};
}

static ingot_status read_config(ig_adapter *adapter) {
    static const char *const unsupported[] = {"alora_invocation_tokens",
                                              "arrow_config",
                                              "layer_replication",
                                              "lora_bias",
                                              "use_dora",
                                              "use_qalora",
                                              NULL};
    ig_settings settings = {adapter->json};
    const char *type = ig_setting_text(&settings, "peft_type", "LORA");
    if (strcmp(type, "LORA") != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED,
                         "peft_type \"%s\" is not supported; LORA is", type);
    ig_settings_refuse(&settings, unsupported);
    check_pattern(&settings, "rank_pattern", true);
    check_pattern(&settings, "alpha_pattern", false);
    if (strcmp(ig_setting_text(&settings, "bias", "none"), "none") != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED, "bias must be \"none\"");

    // These take the adapter's first values out of the base, which PEFT does again on loading.
    const char *init = json_string_value(ig_setting(&settings, "init_lora_weights"));
    if (init && strcmp(init, "gaussian") != 0 && strcmp(init, "eva") != 0 &&
        strcmp(init, "orthogonal") != 0)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED,
                         "init_lora_weights \"%s\" is not supported, since it changes the base",
                         init);

    adapter->dropout = json_number_value(ig_setting(&settings, "lora_dropout"));
    adapter->rank = ig_setting_count(&settings, "r", 1, 8);
    adapter->alpha = ig_setting_positive(&settings, "lora_alpha", 8);
    (void)ig_setting_flag(&settings, "use_rslora", false); // only checked here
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

ig_text ig_table_name(const ig_config *config, ig_table_kind table, const char *suffix) {
    return ig_text_of("%s%s%s", table == IG_HEAD ? "" : config->root,
                      table == IG_HEAD ? config->head.name : config->tokens.name, suffix);
}

// trainable_token_indices is a list for the embedding, or an object with a list for each module.
static ingot_status read_rows(ig_adapter *adapter, ig_config *config, ig_table_kind table) {
    json_t *setting = json_object_get(adapter->json, "trainable_token_indices");
    const json_t *list = table == IG_EMBEDDING ? setting : NULL;
    IG_EACH_MEMBER(member, setting)
        if (ig_path_ends_with(ig_table_name(config, table, "").text, member.key))
            list = member.value;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t id = json_integer_value(json_array_get(list, i));
        if (!json_is_integer(json_array_get(list, i)) || id < 0 ||
            id >= config->vocabulary + (json_int_t)json_array_size(list))
            return ig_fail(INGOT_ERROR_FORMAT,
                           "item %zu of its trainable_token_indices is not a token of the model",
                           i + 1);
        IG_TRY(IG_PUSH(&adapter->rows[table], (int32_t)id));
    }
    return INGOT_OK;
}

// Earlier versions take all experts for [in, out], which the shapes do not always show.
static ingot_status refuse_old_experts(const ig_adapter *adapter, const ig_config *config) {
    ig_settings settings = {adapter->json};
    const char *version = ig_setting_text(&settings, "peft_version", "");
    if (!strncmp(version, "0.18.", 5) && ig_setting_is_on(&settings, "target_parameters") &&
        !config->layers[0].experts.down.transposed)
        ig_settings_fail(&settings, INGOT_ERROR_UNSUPPORTED,
                         "target_parameters from PEFT %s is not supported, since 0.19 changed "
                         "its layout; merge the adapter with the PEFT that made it",
                         version);
    return settings.status;
}

ingot_status ig_adapter_fit(ig_adapter *adapter, ig_config *config) {
    IG_TRY(refuse_old_experts(adapter, config));
    bool copied = false, trained = false;
    for (ig_table_kind table = 0; table < IG_TABLE_COUNT; table++) {
        ig_text name = ig_table_name(config, table, ".weight");
        const ig_stored_tensor *copy = ig_adapter_tensor(adapter, name.text);
        if (copy && copy->shape.rank == 2 && copy->shape.dims[0] > 0)
            config->vocabulary = copy->shape.dims[0];
        trained |= copy && ig_adapter_trains(adapter, name.text);
        copied = copy && (table == IG_EMBEDDING || copied);
    }
    // PEFT trains a copy of a module, which unties it unless it is told to tie the copies.
    if (trained && !(copied && json_is_true(json_object_get(adapter->json, "ensure_weight_tying"))))
        config->tied = false;
    for (ig_table_kind table = 0; table < (config->tied ? IG_HEAD : IG_TABLE_COUNT); table++)
        IG_TRY(read_rows(adapter, config, table));
    for (ig_table_kind table = 0; table < IG_TABLE_COUNT; table++)
        for (size_t i = 0; i < adapter->rows[table].count; i++)
            config->vocabulary = IG_MAX(config->vocabulary, adapter->rows[table].items[i] + 1);
    return INGOT_OK;
}

void ig_adapter_free(ig_adapter *adapter) {
    for (size_t table = 0; table < IG_TABLE_COUNT; table++)
        free(adapter->rows[table].items);
    json_decref(adapter->json);
    ig_weights_close(adapter->weights);
    free(adapter->source);
}

static bool targets_parameter(const ig_adapter *adapter, const char *name) {
    return list_names_module(json_object_get(adapter->json, "target_parameters"), name);
}

// PEFT wraps the experts' module once for each parameter, and down_proj comes last.
ig_text ig_factor_name(const ig_adapter *adapter, const ig_weight *matrix, const char *suffix) {
    ig_text last = ig_module_name(matrix, ".down_proj");
    bool inner = matrix->role == IG_WEIGHT_EXPERTS && strcmp(matrix->name, last.text) != 0 &&
                 targets_parameter(adapter, last.text);
    return ig_module_name(matrix, ig_text_of("%s%s", inner ? ".base_layer" : "", suffix).text);
}

bool ig_adapter_covers(const ig_adapter *adapter, const ig_weight *matrix) {
    if (!adapter->rank)
        return false;
    if (targets_parameter(adapter, matrix->name))
        return true;
    if (is_parameter_target(matrix))
        return false;
    // Where the configuration is more than a plain list, the file shows what it came to.
    ig_settings settings = {adapter->json};
    const json_t *targets = ig_setting(&settings, "target_modules");
    if (json_is_array(targets) && !ig_setting(&settings, "layers_to_transform") &&
        !ig_setting(&settings, "exclude_modules"))
        return list_names_module(targets, ig_module_name(matrix, "").text);
    return ig_adapter_tensor(adapter, ig_module_name(matrix, IG_ADAPTER_A).text) != NULL;
}

bool ig_adapter_trains(const ig_adapter *adapter, const char *name) {
    // As in PEFT, an entry is the end of the name of a module, and covers all that lies in it.
    const json_t *modules = json_object_get(adapter->json, "modules_to_save");
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *module = json_string_value(json_array_get(modules, i));
        for (const char *at = name; module && *module && (at = strstr(at, module)) != NULL; at++)
            if (at[strlen(module)] == '.' &&
                (!adapter->weights || ig_adapter_tensor(adapter, name)))
                return true;
    }
    return ig_path_ends_with(name, IG_ADAPTER_A) || ig_path_ends_with(name, IG_ADAPTER_B) ||
           ig_path_ends_with(name, IG_ADAPTER_ROWS);
}

// PEFT puts this inside the name of a table that it saves whole beside its trained rows.
#define WRAPPED ".token_adapter.base_layer"

const ig_stored_tensor *ig_adapter_tensor(const ig_adapter *adapter, const char *name) {
    if (!adapter->weights)
        return NULL;
    const char *last = strrchr(name, '.');
    ig_text plain = ig_text_of(IG_ADAPTER_PREFIX "%s", name);
    ig_text wrapped =
        ig_text_of(IG_ADAPTER_PREFIX "%.*s" WRAPPED "%s", (int)(last - name), name, last);
    const ig_stored_tensor *tensor = ig_weights_find(adapter->weights, plain.text);
    return tensor ? tensor : ig_weights_find(adapter->weights, wrapped.text);
}

ig_text ig_adapter_parameter(const ig_config *config, const char *stored) {
    if (strncmp(stored, IG_ADAPTER_PREFIX, strlen(IG_ADAPTER_PREFIX)) != 0)
        return (ig_text){""};
    stored += strlen(IG_ADAPTER_PREFIX);
    const char *wrapped = strstr(stored, WRAPPED);
    ig_text name =
        ig_text_of("%.*s%s", (int)(wrapped ? (size_t)(wrapped - stored) : strlen(stored)), stored,
                   wrapped ? wrapped + strlen(WRAPPED) : "");
    ig_text head = ig_table_name(config, IG_HEAD, ".");
    if (config->tied && !strncmp(name.text, head.text, strlen(head.text)))
        return ig_table_name(config, IG_EMBEDDING, name.text + strlen(head.text) - 1);
    return name;
}

// NULL if memory ran out.
static json_t *pack_rows(const ig_adapter *adapter, const ig_config *config) {
    json_t *modules = json_object();
    int failed = 0;
    for (ig_table_kind table = 0; table < IG_TABLE_COUNT; table++) {
        const ig_ids *rows = &adapter->rows[table];
        json_t *list = rows->count ? json_array() : NULL;
        for (size_t i = 0; i < rows->count; i++)
            failed |= json_array_append_new(list, json_integer(rows->items[i]));
        const char *module = table == IG_HEAD ? config->head.name : config->tokens.name;
        failed |= list && json_object_set_new(modules, module, list);
    }
    if (failed)
        json_decref(modules);
    return failed ? NULL : modules;
}

ingot_status ig_adapter_write_config(const ig_adapter *adapter, const ig_config *config,
                                     const char *base, const char *revision, const char *folder) {
    if (ig_utf8_valid_length((ig_slice){base, strlen(base)}) != strlen(base))
        return ig_fail(INGOT_ERROR_ARGUMENT, "the name of the base model, %s, is not UTF-8", base);
    json_t *changes = json_pack("{ss ss? sf}", "base_model_name_or_path", base, "revision",
                                revision, "lora_dropout", adapter->dropout);
    // A tower's layers may have the same last names as the text model's, but have no adapter.
    if (config->multimodal && !ig_setting(&(ig_settings){adapter->json}, "exclude_modules") &&
        json_object_set_new(changes, "exclude_modules",
                            json_string(ig_text_of("(?!%s).*", config->root).text))) {
        json_decref(changes);
        return ig_fail_memory();
    }
    if ((adapter->rows[IG_EMBEDDING].count || adapter->rows[IG_HEAD].count) &&
        json_object_set_new(changes, "trainable_token_indices", pack_rows(adapter, config))) {
        json_decref(changes);
        return ig_fail_memory();
    }
    return ig_json_write_changed(folder, IG_ADAPTER_CONFIG, adapter->json, changes);
}
