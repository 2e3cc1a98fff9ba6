// Qwen3.5's mixtures of experts: its dense models' mixers, and a shared expert beside the routed
// ones.
#include "model/family.h"

static void describe_model(ig_settings *settings, ig_config *config) {
    config->gain_from_one = true;
    ig_read_router_loss(settings, config);
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    ig_describe_qwen3_5_layer(settings, config, index, layer);
    ig_add_experts(settings, "num_experts", "moe_intermediate_size", layer);
    layer->experts.shared_gate = (ig_module){"mlp.shared_expert_gate", {"ffn_gate_inp_shexp"}};
    layer->mlp.gate = (ig_module){"mlp.shared_expert.gate_proj", {"ffn_gate_shexp"}};
    layer->mlp.up = (ig_module){"mlp.shared_expert.up_proj", {"ffn_up_shexp"}};
    layer->mlp.down = (ig_module){"mlp.shared_expert.down_proj", {"ffn_down_shexp"}};
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    ig_describe_qwen3_5_gguf(config, network);
    ig_describe_experts(config, network);
    ig_gguf_u32(network->keys, ".expert_shared_feed_forward_length", config->layers[0].mlp.width);
}

// clang-format off
const ig_family ig_family_qwen3_5_moe = {
    .type = "qwen3_5_moe_text",
    .multimodal = "qwen3_5_moe",
    .architecture = "Qwen3_5MoeForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40,
        "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
        "max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6,
        "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts": 256,
        "num_experts_per_tok": 8, "router_aux_loss_coef": 0.001}),
    .keys = {.mlp_width = "shared_expert_intermediate_size"},
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .partial_rope = true,
    .gguf = {"qwen35moe", INGOT_SILU, .describe = describe_gguf,
             .convert = ig_convert_qwen3_5_weight},
};
// clang-format on
