#include "model/config.h"

#include "base/dtype.h"
#include "base/sizes.h"
#include "model/blocks/blocks.h"
#include "model/family.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The build lists the files of families/ in family_list.h.
#define IG_FAMILY(name) extern const ig_family ig_family_##name;
#include "family_list.h"
#undef IG_FAMILY
#define IG_FAMILY(name) &ig_family_##name,
static const ig_family *const families[] = {
#include "family_list.h"
};

#define KEY(config, field, usual)                                                                  \
    ((config)->family->keys.field ? (config)->family->keys.field : (usual))

static ingot_status find_family(const char *type, const ig_family **family) {
    char known[IG_MESSAGE_SIZE / 2] = "";
    for (size_t i = 0; i < IG_COUNT(families); i++) {
        *family = families[i];
        if (!strcmp(type, families[i]->type))
            return INGOT_OK;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", families[i]->type);
    }
    return ig_fail(INGOT_ERROR_UNSUPPORTED,
                   "model_type \"%s\" is not supported; the families are %s", type, known);
}

// The family of the text model, or NULL if `json` is not of a known multimodal type.
static ingot_status find_text_family(const json_t *json, const ig_family **family) {
    const char *type = json_string_value(json_object_get(json, "model_type"));
    const json_t *text = json_object_get(json, "text_config");
    const char *inner = json_string_value(json_object_get(text, "model_type"));
    size_t known = 0, fitting = 0;
    *family = NULL;
    for (size_t i = 0; type && i < IG_COUNT(families); i++) {
        if (!families[i]->multimodal || strcmp(type, families[i]->multimodal) != 0)
            continue;
        known++;
        if (!inner || !strcmp(inner, families[i]->type)) {
            *family = families[i];
            fitting++;
        }
    }
    if (known && (!json_is_object(text) || fitting > 1))
        return ig_fail(INGOT_ERROR_FORMAT, "%s needs a text_config with a model_type", type);
    if (known && !fitting)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "model_type \"%s\" is not supported as the text_config of %s", inner, type);
    return INGOT_OK;
}

ingot_status ig_config_of_text(json_t *json, json_t **text) {
    static const char *const outer_keys[] = {"bos_token_id",        "dtype",
                                             "eos_token_id",        "quantization",
                                             "quantization_config", "tie_word_embeddings",
                                             "torch_dtype",         "transformers_weights"};
    const ig_family *family;
    ingot_status status = find_text_family(json, &family);
    *text = status || !family ? json_incref(json) : json_object();
    if (status || !family)
        return status;
    const char *name = json_string_value(json_array_get(json_object_get(json, "architectures"), 0));
    if (name && strstr(name, "For") && !strstr(name, "ForConditionalGeneration"))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the architecture %s is not supported", name);
    int failed = json_object_update(*text, json_object_get(json, "text_config"));
    failed |= json_object_set_new(*text, "model_type", json_string(family->type));
    for (size_t i = 0; i < IG_COUNT(outer_keys); i++) {
        json_t *value = ig_setting(&(ig_settings){json}, outer_keys[i]);
        failed |= value && json_object_set(*text, outer_keys[i], value);
    }
    return failed ? ig_fail_memory() : INGOT_OK;
}

static void read_quantization(ig_settings *settings, ig_config *config) {
    ig_settings own = {ig_setting(settings, "quantization_config"), settings->status};
    ig_quantization *how = &config->quantization;
    const char *method = ig_setting_text(&own, "quant_method", "null");
    how->dtype = config->dtype;
    if (!strcmp(method, "fp8")) {
        how->form = IG_STORED_FP8;
        const json_t *block = ig_setting(&own, "weight_block_size");
        for (size_t axis = 0; block && axis < 2; axis++)
            if ((how->block[axis] = json_integer_value(json_array_get(block, axis))) < 1)
                ig_settings_fail(&own, INGOT_ERROR_FORMAT, "weight_block_size must list two sizes");
    } else if (!strcmp(method, "bitsandbytes") && ig_setting_flag(&own, "load_in_4bit", false)) {
        how->form = IG_STORED_4BIT;
        how->usual_nf4 = !strcmp(ig_setting_text(&own, "bnb_4bit_quant_type", "fp4"), "nf4") &&
                         ig_setting_flag(&own, "bnb_4bit_use_double_quant", false);
    } else if (!strcmp(method, "mxfp4") && config->family->mxfp4) {
        how->form = IG_STORED_MXFP4;
        if (!ig_setting(settings, "dtype") && !ig_setting(settings, "torch_dtype"))
            how->dtype = config->dtype = INGOT_BF16; // the published files have neither
    }
    if ((own.object && !how->form) || ig_setting(settings, "quantization"))
        ig_settings_fail(&own, INGOT_ERROR_UNSUPPORTED,
                         "a quantization_config with the quant_method %s is not supported, apart "
                         "from fp8, bitsandbytes in 4 bits and gpt_oss's mxfp4: use the model's "
                         "unquantized form",
                         method);
    if (how->form && config->transposed)
        ig_settings_fail(&own, INGOT_ERROR_UNSUPPORTED,
                         "quantization_config is not supported in %s: use the model's unquantized "
                         "form",
                         config->family->type);
    settings->status = own.status;
}

// A family that has a default for one of these keys reads it.
static void refuse_other_models(ig_settings *settings, const ig_family *family,
                                const json_t *defaults) {
    static const char *const unsupported[] = {
        "add_cross_attention",        "attn_logit_softcapping", "final_logit_softcapping",
        "per_layer_config",           "pruned_heads",           "rope_interleaved",
        "use_bidirectional_attention"};
    for (size_t i = 0; i < IG_COUNT(unsupported); i++)
        if (!json_object_get(defaults, unsupported[i]))
            ig_settings_refuse(settings, (const char *[]){unsupported[i], NULL});
    const char *weights = ig_setting_text(settings, "transformers_weights", "model.safetensors");
    if (strcmp(weights, "model.safetensors") != 0 &&
        strcmp(weights, "model.safetensors.index.json") != 0)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "transformers_weights is not supported: rename %s to model.safetensors, "
                         "and remove the key",
                         weights);
    if (!ig_setting_flag(settings, "is_causal", true) && !family->encoder)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED, "is_causal must be true");

    const char *name = json_string_value(json_array_get(ig_setting(settings, "architectures"), 0));
    if (name && strstr(name, "For") && !strstr(name, "ForCausalLM") &&
        !strstr(name, "ForSequenceClassification") && !family->encoder)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "the architecture %s is not supported; %s is", name, family->architecture);
}

// A class with names of its own for its sizes also answers to the usual ones, which then win.
static int64_t read_size(ig_settings *settings, const char *own, const char *usual, int64_t least) {
    return ig_setting_count(settings, own && !ig_setting(settings, usual) ? own : usual, least, 0);
}

static void read_model(ig_settings *settings, ig_config *config) {
    const ig_config_keys *keys = &config->family->keys;
    config->vocabulary = ig_setting_count(settings, "vocab_size", 1, 0);
    config->width = read_size(settings, keys->width, "hidden_size", 1);
    config->max_length = read_size(settings, keys->max_length, "max_position_embeddings", 2);
    config->layer_count = read_size(settings, keys->layers, "num_hidden_layers", 1);
    if (config->layer_count > IG_MOST_LAYERS)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED, "%s is over the limit of %d",
                         KEY(config, layers, "num_hidden_layers"), IG_MOST_LAYERS);
    config->eps = (float)ig_setting_positive(settings, KEY(config, eps, "rms_norm_eps"), 0);
    config->init_scale = (float)ig_setting_positive(settings, "initializer_range", 0.02);
    config->tied = ig_setting_flag(settings, "tie_word_embeddings", false);

    const char *dtype =
        ig_setting_text(settings, "dtype", ig_setting_text(settings, "torch_dtype", "float32"));
    if (!ig_dtype_named(IG_TORCH_NAME, dtype, &config->dtype) || !ig_is_floating(config->dtype) ||
        !ig_traits_of(config->dtype)->portable)
        config->dtype = INGOT_F32;

    static const char *const dropouts[] = {"attention_dropout", "attn_pdrop", "embd_pdrop",
                                           "resid_pdrop"};
    for (size_t i = 0; i < IG_COUNT(dropouts); i++)
        if (ig_setting_is_on(settings, dropouts[i]) && !config->family->encoder)
            config->dropout = dropouts[i];
}

static ig_attention_form read_attention(ig_settings *settings, const ig_config *config,
                                        const json_t *defaults) {
    ig_attention_form attention = {
        .q = {"self_attn.q_proj", {"attn_q"}},
        .k = {"self_attn.k_proj", {"attn_k"}},
        .v = {"self_attn.v_proj", {"attn_v"}},
        .out = {"self_attn.o_proj", {"attn_output"}},
        .heads = read_size(settings, config->family->keys.heads, "num_attention_heads", 1),
    };
    const char *heads = KEY(config, heads, "num_attention_heads");
    attention.kv_heads = attention.heads;
    if (json_object_get(defaults, "num_key_value_heads"))
        attention.kv_heads = ig_setting_count(settings, "num_key_value_heads", 1, attention.heads);

    attention.head_size = config->width / attention.heads;
    if (json_object_get(defaults, "head_dim") && ig_setting(settings, "head_dim"))
        attention.head_size = ig_setting_count(settings, "head_dim", 1, 0);
    else if (config->width % attention.heads)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT, "%s (%lld) is not a multiple of %s (%lld)",
                         KEY(config, width, "hidden_size"), (long long)config->width, heads,
                         (long long)attention.heads);
    ig_check_heads(settings, heads, &attention);
    attention.scale = 1 / sqrt((double)attention.head_size);
    return attention;
}

// Llama's layer, without biases.
static ig_layer read_layer(ig_settings *settings, const ig_config *config, const json_t *defaults) {
    ig_layer layer = {
        .mixer = {ig_attention_block, {"input_layernorm", {"attn_norm"}}, .scale = 1},
        .feed_forward = {ig_mlp_block, {"post_attention_layernorm", {"ffn_norm"}}, .scale = 1},
        .attention = read_attention(settings, config, defaults),
        .mlp = {{"mlp.gate_proj", {"ffn_gate"}},
                {"mlp.up_proj", {"ffn_up"}},
                {"mlp.down_proj", {"ffn_down"}}},
    };
    layer.mlp.width = ig_setting_count(settings, KEY(config, mlp_width, "intermediate_size"), 1,
                                       4 * config->width);
    layer.mlp.activation = ig_read_activation(settings, KEY(config, activation, "hidden_act"));
    return layer;
}

static void read_rope(ig_settings *settings, ig_config *config) {
    const json_t *parameters = ig_setting(settings, "rope_parameters");
    const json_t *form = ig_rope_form(settings);
    if (json_object_get(form, "full_attention") || json_object_get(parameters, "full_attention") ||
        json_object_get(parameters, "sliding_attention"))
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "rope_parameters for each type of layer are not supported in %s",
                         config->family->type);
    ig_rope_sizes sizes = {config->layers[0].attention.head_size, config->max_length,
                           ig_setting_count(settings, "original_max_position_embeddings", 0, 0),
                           config->family->partial_rope, config->family->long_rope};
    ig_rope_read(settings, form, ig_setting_positive(settings, "rope_theta", 10000), sizes,
                 &config->rope);
}

static ingot_status describe(ig_settings *settings, ig_config *config, const json_t *defaults) {
    const ig_family *family = config->family;
    refuse_other_models(settings, family, defaults);
    read_model(settings, config);
    ig_layer usual = read_layer(settings, config, defaults);
    IG_TRY(settings->status);
    config->layers = ig_allocate((size_t)config->layer_count, sizeof *config->layers);
    if (!config->layers)
        return INGOT_ERROR_MEMORY;
    for (int64_t i = 0; i < config->layer_count; i++)
        config->layers[i] = usual;

    if (family->describe_model)
        family->describe_model(settings, config);
    read_quantization(settings, config);
    if (!config->positions.name && !config->rope.frequencies)
        read_rope(settings, config);
    for (int64_t i = 0; i < config->layer_count && !settings->status; i++) {
        config->layers[i].attention.rope = config->rope.frequencies ? &config->rope : NULL;
        if (family->describe_layer)
            family->describe_layer(settings, config, i, &config->layers[i]);
    }
    return settings->status;
}

static ingot_status read_text_model(json_t *json, bool multimodal, ig_config *config) {
    *config = (ig_config){
        .multimodal = multimodal,
        .root = multimodal ? "model.language_model." : "model.",
        .prefix = "layers",
        .tokens = {"embed_tokens", {"token_embd"}},
        .final_norm = {"norm", {"output_norm"}},
        .head = {"lm_head", {"output"}},
        .embedding_scale = 1,
        .logit_scale = 1,
        .classifier = {IG_POOL_LAST, {{ig_head_module("score", false)}}, 1},
    };
    const char *type = json_string_value(json_object_get(json, "model_type"));
    if (!type)
        return ig_fail(INGOT_ERROR_FORMAT, "there is no model_type, such as \"llama\"");
    IG_TRY(find_family(type, &config->family));
    if (config->family->amend)
        IG_TRY(config->family->amend(json));

    json_t *defaults;
    IG_TRY(ig_json_parse(config->family->defaults, &defaults));
    json_t *merged = json_object(); // json_copy would drop a key for which memory ran out
    bool whole = json_object_update(merged, defaults) == 0 && json_object_update(merged, json) == 0;
    ingot_status status =
        whole ? describe(&(ig_settings){merged}, config, defaults) : ig_fail_memory();
    json_decref(merged);
    json_decref(defaults);
    return status;
}

ingot_status ig_config_read(json_t *json, ig_config *config) {
    *config = (ig_config){0};
    json_t *text;
    ingot_status status = ig_config_of_text(json, &text);
    if (!status)
        status = read_text_model(text, text != json, config);
    json_decref(text);
    return status;
}

void ig_config_free(ig_config *config) {
    free(config->layers);
    free(config->rope.frequencies);
    free(config->second_rope.frequencies);
}
