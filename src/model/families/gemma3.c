// Gemma 3's text models: four norms a layer, and local and global layers with a RoPE each.
#include "model/family.h"

#include "base/sizes.h"

#include <math.h>

enum {
    LARGEST_LAYERS =
        62, // llama.cpp knows the largest model, whose scores have another scale, by this
    OLLAMA_PERIOD = 6, // of its full layers, whatever the file says
};

static void describe_model(ig_settings *settings, ig_config *config) {
    config->embedding_scale = sqrtf((float)config->width);
    config->gain_from_one = true;
    if (ig_setting_flag(settings, "use_bidirectional_attention", false)) // as in EmbeddingGemma
        ig_make_encoder(config);
    ig_read_layer_ropes(settings, config, ig_setting_positive(settings, "rope_theta", 0),
                        ig_setting_positive(settings, "rope_local_base_freq", 0));
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    ig_add_sandwich_norms(layer);

    ig_attention_form *attention = &layer->attention;
    ig_add_head_norms(attention);
    ig_set_attention_bias(attention, ig_setting_flag(settings, "attention_bias", false));
    attention->scale = 1 / sqrt(ig_setting_positive(settings, "query_pre_attn_scalar", 0));
    bool listed = ig_setting(settings, "layer_types");
    int64_t period = listed ? 1 : ig_setting_count(settings, "sliding_window_pattern", 1, 0);
    if (ig_is_sliding(settings, config, index, period > 0 && (index + 1) % period != 0))
        ig_make_sliding(settings, config, attention);
    if (config->bidirectional && attention->window) // the file gives its whole span
        attention->window = attention->window / 2 + 1;
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    const ig_layer *layers = config->layers;
    int64_t period = ig_describe_sliding_layers(config, network);
    int64_t share = config->width / layers->attention.heads;
    if (config->layer_count == LARGEST_LAYERS)
        network->score_scale = 1 / sqrt((double)share);

    ig_gguf_f32(network->keys, ".rope.local.freq_base",
                config->second_rope.theta); // Ollama's name for it
    bool unusual = period != OLLAMA_PERIOD && config->layer_count >= IG_MIN(period, OLLAMA_PERIOD);
    if (!network->refusal && (unusual || config->rope.yarn_factor > 1))
        ig_log(
            INGOT_LOG_WARNING,
            "run this file in llama.cpp: Ollama's own code for gemma3_text is right only without "
            "YaRN, and with full attention in every sixth layer");
}

// clang-format off
const ig_family ig_family_gemma3 = {
    .type = "gemma3_text",
    .architecture = "Gemma3ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
        "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
        "use_bidirectional_attention": false}),
    .keys = {.activation = "hidden_activation"},
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .multimodal = "gemma3",
    .overflows_f16 = true,
    .gguf = {"gemma3", INGOT_GELU_TANH, .describe = describe_gguf},
};
// clang-format on
