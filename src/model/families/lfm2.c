// LFM2: gated short convolutions in most layers, and attention with norms on its heads in the rest.
#include "model/blocks/blocks.h"
#include "model/family.h"

#include <math.h>
#include <string.h>

static void describe_model(ig_settings *settings, ig_config *config) {
    config->final_norm = (ig_module){"embedding_norm", {"token_embd_norm"}};
    config->tied = ig_setting_flag(settings, "tie_embedding", config->tied);
}

static int64_t mlp_width(ig_settings *settings, int64_t usual) {
    int64_t width = ig_setting_count(settings, "block_ff_dim", 1, usual);
    if (!ig_setting_flag(settings, "block_auto_adjust_ff_dim", false))
        return width;
    width = 2 * width / 3;
    if (!ig_setting(settings, "block_ffn_dim_multiplier"))
        return width;
    double scaled = ig_setting_positive(settings, "block_ffn_dim_multiplier", 1) * (double)width;
    int64_t multiple = ig_setting_count(settings, "block_multiple_of", 1, 1);
    return ((int64_t)fmin(scaled, INT32_MAX) + multiple - 1) / multiple * multiple;
}

// Older files list the attention layers by number.
static bool attends(ig_settings *settings, const ig_config *config, int64_t index) {
    const json_t *numbers = ig_setting(settings, "full_attn_idxs");
    bool listed = !numbers;
    for (size_t i = 0; i < json_array_size(numbers); i++)
        listed |= json_integer_value(json_array_get(numbers, i)) == index;
    const char *type = ig_layer_type(settings, config, index, listed ? "full_attention" : "conv");
    return strcmp(type, "conv") != 0 && ig_is_full_attention(settings, type);
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    layer->mixer.before.name = "operator_norm";
    layer->feed_forward.before.name = "ffn_norm";
    layer->mlp.gate.name = "feed_forward.w1";
    layer->mlp.up.name = "feed_forward.w3";
    layer->mlp.down.name = "feed_forward.w2";
    layer->mlp.width = mlp_width(settings, layer->mlp.width);
    layer->mlp.activation = INGOT_SILU;
    if (attends(settings, config, index)) {
        layer->attention.out.name = "self_attn.out_proj";
        layer->attention.q_norm = (ig_module){"self_attn.q_layernorm", {"attn_q_norm"}};
        layer->attention.k_norm = (ig_module){"self_attn.k_layernorm", {"attn_k_norm"}};
        return;
    }
    bool bias = ig_setting_flag(settings, "conv_bias", false);
    layer->mixer.block = ig_gated_conv_block;
    layer->conv = (ig_conv_form){
        .in = {"conv.in_proj", {"shortconv.in_proj"}, bias},
        .filter = {"conv.conv", {"shortconv.conv"}, bias},
        .out = {"conv.out_proj", {"shortconv.out_proj"}, bias},
        .channels = config->width,
        .taps = ig_setting_count(settings, "conv_L_cache", 1, 0),
    };
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    const ig_conv_form *conv = &ig_first_recurrent_layer(config)->conv;
    if (conv->filter.bias)
        network->refusal = "conv_bias";
    if (conv->taps == 1)
        network->refusal = "conv_L_cache";
    ig_gguf_u32(network->keys, ".shortconv.l_cache", conv->taps ? conv->taps : 3);
}

// clang-format off
const ig_family ig_family_lfm2 = {
    .type = "lfm2",
    .architecture = "Lfm2ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "head_dim": null, "max_position_embeddings": 128000, "hidden_act": "silu",
        "norm_eps": 1e-5, "tie_word_embeddings": true, "rope_theta": 1e6, "conv_L_cache": 3,
        "block_multiple_of": 256, "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": true}),
    .keys = {.eps = "norm_eps"},
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .gguf = {"lfm2", INGOT_SILU, .kv_heads_by_layer = true, .describe = describe_gguf},
};
// clang-format on
