// A configuration as GGUF's keys.
#include "model/gguf/export.h"

#include "base/sizes.h"

#include <math.h>

// A table of divisors holds any YaRN, so the keys serve only where llama.cpp takes no table.
static bool has_yarn_keys(const ig_config *config) {
    const ig_gguf_form *form = &config->family->gguf;
    return config->rope.yarn_factor > 1 && !form->takes_rope_table &&
           (!config->rope.yarn_unrounded || form->plain_yarn);
}

// YaRN lengthens queries and keys by this in llama.cpp, but not in Ollama's own code for Qwen3. So
// the file cancels it with attn_factor, and the queries hold the model's gain. That key also
// reaches layers with a second RoPE, which had no gain to cancel.
static double yarn_gain(const ig_config *config) {
    return has_yarn_keys(config) && !config->family->gguf.plain_yarn
               ? ig_usual_yarn_gain(&config->rope)
               : 1;
}

float ig_gguf_query_factor(const ig_config *config, const ig_gguf_network *network,
                           const ig_attention_form *attention) {
    bool reached = attention->rope == &config->second_rope && !network->plain_second_rope;
    double gain = reached ? yarn_gain(config) : 1;
    return (float)(ig_score_scale(attention) * gain * gain / network->score_scale);
}

bool ig_gguf_needs_rope_table(const ig_config *config) {
    const ig_rope *rope = &config->rope;
    return rope->frequencies && !has_yarn_keys(config) && !rope->long_frequencies &&
           (config->family->gguf.needs_rope_table ||
            !ig_rope_is_linear(rope, ig_rope_divisor(rope, 0)));
}

static void describe_rope(const ig_config *config, ig_gguf_network *network) {
    const ig_rope *rope = &config->rope;
    ig_gguf_keys *keys = network->keys;
    ig_gguf_u32(keys, ".rope.dimension_count", 2 * rope->pairs);
    ig_gguf_f32(keys, ".rope.freq_base", rope->theta);
    if (has_yarn_keys(config)) {
        ig_gguf_string(keys, ".rope.scaling.type", "yarn");
        ig_gguf_f32(keys, ".rope.scaling.factor", rope->yarn_factor);
        ig_gguf_f32(keys, ".rope.scaling.attn_factor", rope->gain / yarn_gain(config));
        ig_gguf_u32(keys, ".rope.scaling.original_context_length", (int64_t)rope->yarn_context);
    } else if (rope->long_frequencies) {
        ig_gguf_f32(keys, ".rope.scaling.attn_factor", rope->gain);
        ig_gguf_u32(keys, ".rope.scaling.original_context_length", rope->short_length);
    } else if (ig_gguf_needs_rope_table(config)) {
        network->refusal = config->family->gguf.takes_rope_table && rope->gain == 1
                               ? network->refusal
                               : "rope_scaling";
    } else if (ig_rope_divisor(rope, 0) != 1) {
        ig_gguf_string(keys, ".rope.scaling.type", "linear");
        ig_gguf_f32(keys, ".rope.scaling.factor", ig_rope_divisor(rope, 0));
    }
}

// Attention without a window is the same as long as a text fits in one.
static int64_t context_length(const ig_config *config, const ig_gguf_network *network) {
    int64_t length = config->max_length;
    for (int64_t i = 0; i < config->layer_count && !network->has_windows; i++)
        if (config->layers[i].attention.window)
            length = IG_MIN(length, config->layers[i].attention.window);
    if (length < config->max_length)
        ig_log(INGOT_LOG_WARNING,
               "llama.cpp has no sliding window for %s, so the file's context is %lld tokens",
               config->family->type, (long long)length);
    // Given a longer context, llama.cpp would use LongRoPE's long frequencies for short texts too.
    return ig_is_long_text(config, length) ? config->rope.short_length : length;
}

static void describe_kv_heads(const ig_config *config, ig_gguf_keys *keys) {
    static const char key[] = ".attention.head_count_kv";
    if (!config->family->gguf.kv_heads_by_layer) {
        ig_gguf_u32(keys, key, config->layers[0].attention.kv_heads);
        return;
    }
    ig_gguf_array(keys, key, IG_GGUF_I32, (size_t)config->layer_count);
    for (const ig_layer *at = config->layers; at < config->layers + config->layer_count; at++)
        ig_gguf_i32_item(keys, ig_is_recurrent(at) ? 0 : (int32_t)at->attention.kv_heads);
}

static void describe_mlp_widths(const ig_config *config, ig_gguf_keys *keys) {
    static const char key[] = ".feed_forward_length";
    const ig_layer *first = config->layers, *last = first + config->layer_count - 1;
    if (first->mlp.width == last->mlp.width) {
        ig_gguf_u32(keys, key, first->mlp.width);
        return;
    }
    ig_gguf_array(keys, key, IG_GGUF_I32, (size_t)config->layer_count);
    for (const ig_layer *at = first; at <= last; at++)
        ig_gguf_i32_item(keys, (int32_t)at->mlp.width);
}

ingot_status ig_gguf_describe_network(const ig_config *config, ig_gguf_network *network) {
    const ig_family *family = config->family;
    // Where sliding layers have smaller heads, the last layer is a full one, which these keys
    // describe.
    const ig_attention_form *attention = &config->layers[config->layer_count - 1].attention;
    ig_gguf_keys *keys = network->keys;
    keys->prefix = family->gguf.architecture;
    ig_gguf_string(keys, "general.architecture", family->gguf.architecture);
    ig_gguf_u32(keys, ".vocab_size", config->vocabulary);
    ig_gguf_u32(keys, ".embedding_length", config->width);
    ig_gguf_u32(keys, ".block_count", config->layer_count);
    describe_mlp_widths(config, keys);
    ig_gguf_u32(keys, ".attention.head_count", attention->heads);
    describe_kv_heads(config, keys);
    ig_gguf_u32(keys, ".attention.key_length", attention->head_size);
    ig_gguf_u32(keys, ".attention.value_length", attention->head_size);
    ig_gguf_f32(keys,
                config->layer_norm ? ".attention.layer_norm_epsilon"
                                   : ".attention.layer_norm_rms_epsilon",
                config->eps);
    network->score_scale = 1 / sqrt((double)attention->head_size);
    if (config->layers[0].mlp.activation != family->gguf.activation)
        network->refusal = family->keys.activation ? family->keys.activation : "hidden_act";
    if (attention->q.bias && !family->gguf.takes_biases)
        network->refusal = "attention_bias";
    if (config->rope.frequencies)
        describe_rope(config, network);
    if (family->gguf.describe)
        family->gguf.describe(config, network);
    if (network->refusal)
        return ig_fail(
            INGOT_ERROR_UNSUPPORTED,
            "GGUF cannot describe a %s model with this %s; export it with `ingot_model_save`",
            family->type, network->refusal);
    ig_gguf_u32(keys, ".context_length", context_length(config, network));
    return INGOT_OK;
}
