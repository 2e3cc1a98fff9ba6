// Qwen3's mixtures of experts: Qwen3's attention, with one optional window for all layers.
#include "model/family.h"

static bool is_listed_dense(ig_settings *settings, int64_t index) {
    const json_t *list = ig_setting(settings, "mlp_only_layers");
    bool listed = false, valid = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        valid &= json_is_integer(json_array_get(list, i));
        listed |= json_integer_value(json_array_get(list, i)) == index;
    }
    if (!valid)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "mlp_only_layers must be a list of the numbers of layers");
    return listed;
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    (void)config;
    ig_attention_form *attention = &layer->attention;
    ig_add_head_norms(attention);
    ig_set_attention_bias(attention, ig_setting_flag(settings, "attention_bias", false));
    attention->window = ig_optional_window(settings, true);

    // Published files have the second name, and transformers 5 writes the first.
    const char *key =
        ig_setting(settings, "num_local_experts") ? "num_local_experts" : "num_experts";
    int64_t count = ig_setting_count(settings, key, 0, 0);
    int64_t step = ig_setting_count(settings, "decoder_sparse_step", 1, 1);
    if (is_listed_dense(settings, index) || count == 0 || (index + 1) % step != 0)
        return;
    ig_add_experts(settings, key, "moe_intermediate_size", layer);
    layer->experts.normalize = ig_setting_flag(settings, "norm_topk_prob", false);
}

// llama.cpp has experts in every layer, and always normalizes their weights.
static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    ig_describe_experts(config, network);
    if (!config->layers[0].experts.normalize)
        network->refusal = "norm_topk_prob";
    for (int64_t i = 0; i < config->layer_count; i++)
        if (!config->layers[i].experts.count)
            network->refusal = "mlp_only_layers or decoder_sparse_step";
}

// clang-format off
const ig_family ig_family_qwen3_moe = {
    .type = "qwen3_moe",
    .architecture = "Qwen3MoeForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
        "num_hidden_layers": 24, "num_attention_heads": 32, "num_key_value_heads": 4,
        "head_dim": null, "max_position_embeddings": 32768, "hidden_act": "silu",
        "rms_norm_eps": 1e-6, "sliding_window": 4096, "moe_intermediate_size": 768,
        "num_experts": 128, "num_experts_per_tok": 8, "router_aux_loss_coef": 0.001}),
    .describe_model = ig_read_router_loss,
    .describe_layer = describe_layer,
    .gguf = {"qwen3moe", INGOT_SILU, .describe = describe_gguf},
};
// clang-format on
