// What the families with mixtures of experts have in common.
#include "model/blocks/blocks.h"
#include "model/family.h"

void ig_read_router_loss(ig_settings *settings, ig_config *config) {
    if (ig_setting_flag(settings, "output_router_logits", false))
        config->router_loss = (float)ig_setting_number(settings, "router_aux_loss_coef", 0);
}

void ig_add_experts(ig_settings *settings, const char *count, const char *width, ig_layer *layer) {
    layer->feed_forward.block = ig_experts_block;
    layer->experts = (ig_experts_form){
        .router = {"mlp.gate", {"ffn_gate_inp"}},
        .gate_up = {"mlp.experts.gate_up_proj",
                    {"ffn_gate_exps", "ffn_up_exps"},
                    .pieces = {"gate_proj", "up_proj"}},
        .down = {"mlp.experts.down_proj", {"ffn_down_exps"}, .pieces = {"down_proj"}},
        .count = ig_setting_count(settings, count, 1, 0),
        .chosen = ig_setting_count(settings, "num_experts_per_tok", 1, 0),
        .width = ig_setting_count(settings, width, 1, 0),
        .activation = layer->mlp.activation,
        .normalize = true,
    };
    if (layer->experts.chosen > layer->experts.count)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "num_experts_per_tok (%lld) is more than %s (%lld)",
                         (long long)layer->experts.chosen, count, (long long)layer->experts.count);
}

void ig_describe_experts(const ig_config *config, ig_gguf_network *network) {
    const ig_experts_form *experts = &config->layers[0].experts;
    ig_gguf_u32(network->keys, ".expert_count", experts->count);
    ig_gguf_u32(network->keys, ".expert_used_count", experts->chosen);
    ig_gguf_u32(network->keys, ".expert_feed_forward_length", experts->width);
}
