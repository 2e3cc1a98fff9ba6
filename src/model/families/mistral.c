// Mistral: Llama with a sliding window.
#include "model/family.h"

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    if (ig_is_sliding(settings, config, index, true))
        layer->attention.window = ig_setting_count(settings, "sliding_window", 0, 0);
}

// clang-format off
const ig_family ig_family_mistral = {
    .type = "mistral",
    .architecture = "MistralForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "head_dim": null, "max_position_embeddings": 131072, "hidden_act": "silu",
        "rms_norm_eps": 1e-6, "sliding_window": 4096}),
    .describe_layer = describe_layer,
    .multimodal = "mistral3",
    .gguf = {"llama", INGOT_SILU, .neighbour_pairs = true, .takes_rope_table = true},
};
// clang-format on
