#include "model/family.h"

#include "base/sizes.h"

#include <string.h>

void ig_check_heads(ig_settings *settings, const char *key, const ig_attention_form *attention) {
    enum { MOST_HEAD_SIZE = 4096 }; // bounds the work that a damaged file can ask for
    if (attention->heads % attention->kv_heads)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "%s (%lld) is not a multiple of num_key_value_heads (%lld)", key,
                         (long long)attention->heads, (long long)attention->kv_heads);
    if (attention->head_size > MOST_HEAD_SIZE)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED, "head_dim is over the limit of %d",
                         MOST_HEAD_SIZE);
}

void ig_set_attention_bias(ig_attention_form *attention, bool bias) {
    attention->q.bias = attention->k.bias = attention->v.bias = attention->out.bias = bias;
}

void ig_set_mlp_bias(ig_mlp_form *mlp, bool bias) {
    mlp->gate.bias = mlp->up.bias = mlp->down.bias = bias;
}

void ig_add_head_norms(ig_attention_form *attention) {
    attention->q_norm = (ig_module){"self_attn.q_norm", {"attn_q_norm"}};
    attention->k_norm = (ig_module){"self_attn.k_norm", {"attn_k_norm"}};
}

void ig_add_sandwich_norms(ig_layer *layer) {
    layer->mixer.after = (ig_module){"post_attention_layernorm", {"post_attention_norm"}};
    layer->feed_forward.before.name = "pre_feedforward_layernorm";
    layer->feed_forward.after = (ig_module){"post_feedforward_layernorm", {"post_ffw_norm"}};
}

const char *ig_layer_type(ig_settings *settings, const ig_config *config, int64_t index,
                          const char *otherwise) {
    const json_t *types = ig_setting(settings, "layer_types");
    const char *type = json_string_value(json_array_get(types, (size_t)index));
    if (types && (!type || json_array_size(types) != (size_t)config->layer_count))
        ig_settings_fail(settings, INGOT_ERROR_FORMAT, "layer_types must name each of %lld layers",
                         (long long)config->layer_count);
    return type ? type : otherwise;
}

bool ig_is_full_attention(ig_settings *settings, const char *type) {
    bool full = !strcmp(type, "full_attention");
    if (!full)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "\"%s\" in layer_types is not supported", type);
    return full;
}

bool ig_is_sliding(ig_settings *settings, const ig_config *config, int64_t index, bool otherwise) {
    static const char sliding[] = "sliding_attention", full[] = "full_attention";
    const char *type = ig_layer_type(settings, config, index, otherwise ? sliding : full);
    if (!strcmp(type, sliding))
        return true;
    ig_is_full_attention(settings, type);
    return false;
}

int64_t ig_optional_window(ig_settings *settings, bool sliding) {
    bool used = ig_setting_flag(settings, "use_sliding_window", false) && sliding;
    return used ? ig_setting_count(settings, "sliding_window", 0, 0) : 0;
}

// Versions of transformers disagree about these settings, or pass over them.
static void refuse_unclear_ropes(ig_settings *settings, const char *type, const json_t *scaling,
                                 const json_t *full, const json_t *sliding) {
    if (json_object_get(scaling, "type") && !json_object_get(scaling, "rope_type"))
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "rope_scaling of %s must give its kind as rope_type, not as type", type);
    if (json_is_false(json_object_get(full, "truncate")) ||
        json_is_false(json_object_get(sliding, "truncate")))
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED, "RoPE's truncate cannot be false in %s",
                         type);
}

// rope_parameters has an object for each type of layer, and rope_scaling amends that of the full
// ones.
void ig_read_layer_ropes(ig_settings *settings, ig_config *config, double full_theta,
                         double sliding_theta) {
    ig_settings by_type = {ig_setting(settings, "rope_parameters")};
    json_t *parts[] = {ig_setting(&by_type, "full_attention"),
                       ig_setting(settings, "rope_scaling")};
    const json_t *sliding = ig_setting(&by_type, "sliding_attention");
    json_t *full = json_object();
    for (size_t i = 0; i < 2; i++) {
        if (parts[i] && !json_is_object(parts[i]))
            ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                             "rope_parameters and rope_scaling must each be an object or null");
        else if (!full || (parts[i] && json_object_update(full, parts[i])))
            ig_settings_fail(settings, INGOT_ERROR_MEMORY, "out of memory");
    }
    refuse_unclear_ropes(settings, config->family->type, parts[1], full, sliding);
    ig_rope_sizes sizes = {config->layers[0].attention.head_size, config->max_length};
    ig_rope_read(settings, full, full_theta, sizes, &config->rope);
    ig_rope_read(settings, sliding, sliding_theta, sizes, &config->second_rope);
    json_decref(full);
}

void ig_make_sliding(ig_settings *settings, const ig_config *config, ig_attention_form *attention) {
    attention->rope = &config->second_rope;
    attention->window = ig_setting_count(settings, "sliding_window", 0, 0);
    if (!attention->window)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "sliding_window must be given, since there are sliding layers");
}

int64_t ig_describe_sliding_layers(const ig_config *config, ig_gguf_network *network) {
    const ig_layer *layers = config->layers;
    int64_t period = 1;
    while (period <= config->layer_count && layers[period - 1].attention.window)
        period++;
    for (int64_t i = 0; i < config->layer_count; i++)
        if ((layers[i].attention.window > 0) != ((i + 1) % period != 0))
            network->refusal = "order of layer_types";
    if (!ig_rope_is_linear(&config->second_rope, 1))
        network->refusal = "scaling of its sliding layers' RoPE";
    network->has_windows = true;
    ig_gguf_keys *keys = network->keys;
    ig_gguf_u32(keys, ".attention.sliding_window", layers->attention.window);
    ig_gguf_u32(keys, ".attention.sliding_window_pattern", period);
    ig_gguf_f32(keys, ".rope.freq_base_swa", config->second_rope.theta);
    return period;
}

ingot_activation ig_read_activation(ig_settings *settings, const char *key) {
    static const struct {
        const char *name;
        ingot_activation activation;
    } activations[] = {
        {"silu", INGOT_SILU},           {"swish", INGOT_SILU},
        {"gelu", INGOT_GELU},           {"gelu_new", INGOT_GELU_TANH},
        {"gelu_fast", INGOT_GELU_TANH}, {"gelu_pytorch_tanh", INGOT_GELU_TANH},
        {"relu", INGOT_RELU},
    };
    const char *name = ig_setting_text(settings, key, "null");
    for (size_t i = 0; i < IG_COUNT(activations); i++)
        if (!strcmp(name, activations[i].name))
            return activations[i].activation;
    ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                     "%s \"%s\" is not supported; silu, relu, gelu and its tanh forms are", key,
                     name);
    return INGOT_IDENTITY;
}

float ig_setting_dropout(ig_settings *settings, const char *key, float fallback) {
    double rate = ig_setting_number(settings, key, fallback);
    if (!(rate >= 0 && rate < 1))
        ig_settings_fail(settings, INGOT_ERROR_FORMAT, "%s must be from 0 to below 1", key);
    return (float)rate;
}

void ig_make_encoder(ig_config *config) {
    config->bidirectional = true;
    config->task = IG_TASK_EMBED;
    config->embedder.pooling = IG_POOL_MEAN;
}
