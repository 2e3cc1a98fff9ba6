// Phi-3, Phi-3.5 and Phi-4: one matrix for Q, K and V and one for the MLP's gate and up, with a
// RoPE that may be partial or LongRoPE.
#include "model/family.h"

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    (void)config, (void)index;
    layer->attention.qkv = (ig_module){"self_attn.qkv_proj", {"attn_qkv"}};
    layer->attention.window = ig_setting_count(settings, "sliding_window", 0, 0);
    layer->mlp.gate_up = (ig_module){"mlp.gate_up_proj", {"ffn_up"}};
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    const ig_attention_form *attention = &config->layers[0].attention;
    if (attention->heads * attention->head_size != config->width)
        network->refusal = "head_dim";
    ig_gguf_u32(network->keys, ".attention.sliding_window", 0); // older versions require the key
}

// clang-format off
const ig_family ig_family_phi3 = {
    .type = "phi3",
    .architecture = "Phi3ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
        "head_dim": null, "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-5}),
    .describe_layer = describe_layer,
    .partial_rope = true,
    .long_rope = true,
    .gguf = {"phi3", INGOT_SILU, .describe = describe_gguf},
};
// clang-format on
