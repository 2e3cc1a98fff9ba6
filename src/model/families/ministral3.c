// Ministral 3: Mistral with YaRN, and queries that grow with their position as Llama 4's do.
#include "model/family.h"

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    (void)config, (void)index;
    ig_attention_form *attention = &layer->attention;
    attention->window = ig_setting_count(settings, "sliding_window", 0, 0);
    ig_settings rope = {ig_rope_form(settings), settings->status};
    attention->growth = (float)ig_setting_number(&rope, "llama_4_scaling_beta", 0);
    if (attention->growth != 0)
        attention->growth_period =
            ig_setting_count(&rope, "original_max_position_embeddings", 1, 0);
    settings->status = rope.status;
}

// llama.cpp takes the period of the growth from YaRN's original context.
static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    const ig_attention_form *attention = &config->layers[0].attention;
    if (attention->growth == 0)
        return;
    ig_gguf_f32(network->keys, ".attention.temperature_scale", attention->growth);
    if (config->rope.yarn_factor <= 1)
        ig_gguf_u32(network->keys, ".rope.scaling.original_context_length",
                    attention->growth_period);
    else if (config->rope.yarn_context != (double)attention->growth_period)
        network->refusal = "original_max_position_embeddings";
}

// clang-format off
const ig_family ig_family_ministral3 = {
    .type = "ministral3",
    .architecture = "Ministral3ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336,
        "num_hidden_layers": 34, "num_attention_heads": 32, "num_key_value_heads": 8,
        "head_dim": 128, "max_position_embeddings": 262144, "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
            "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}}),
    .describe_layer = describe_layer,
    .multimodal = "mistral3",
    .gguf = {"mistral3", INGOT_SILU, .neighbour_pairs = true, .describe = describe_gguf},
};
// clang-format on
