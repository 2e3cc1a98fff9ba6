// OpenAI's gpt-oss: attention with sinks and a window in every other layer, and experts with biases
// and a clamped SwiGLU. Its published checkpoints hold the experts in MXFP4.
#include "model/family.h"

// transformers has YaRN only if config.json gives no form of RoPE at all.
static void describe_model(ig_settings *settings, ig_config *config) {
    ig_read_router_loss(settings, config);
    if (ig_rope_form(settings) || settings->status)
        return;
    json_t *yarn = json_pack("{ss si si sb}", "rope_type", "yarn", "factor", 32,
                             "original_max_position_embeddings", 4096, "truncate", false);
    if (!yarn)
        settings->status = ig_fail_memory();
    ig_rope_sizes sizes = {config->layers[0].attention.head_size, config->max_length};
    ig_rope_read(settings, yarn, ig_setting_positive(settings, "rope_theta", 150000), sizes,
                 &config->rope);
    json_decref(yarn);
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    ig_attention_form *attention = &layer->attention;
    ig_set_attention_bias(attention, ig_setting_flag(settings, "attention_bias", true));
    attention->sinks = (ig_module){"self_attn.sinks", {"attn_sinks.weight"}};
    if (ig_is_sliding(settings, config, index, index % 2 == 0)) {
        ig_make_sliding(settings, config, attention);
        attention->rope = &config->rope;
    }
    layer->feed_forward.before.gguf[0] = "post_attention_norm";

    const char *count = ig_setting(settings, "num_experts") ? "num_experts" : "num_local_experts";
    ig_add_experts(settings, count, "intermediate_size", layer);
    ig_experts_form *experts = &layer->experts;
    experts->router = (ig_module){"mlp.router", {"ffn_gate_inp"}, .bias = true};
    experts->gate_up = (ig_module){"mlp.experts.gate_up_proj",
                                   {"ffn_gate_exps", "ffn_up_exps"},
                                   .bias = true,
                                   .transposed = true,
                                   .interleaved = true};
    experts->down =
        (ig_module){"mlp.experts.down_proj", {"ffn_down_exps"}, .bias = true, .transposed = true};
    // transformers and llama.cpp have these two fixed, whatever swiglu_limit says.
    experts->alpha = 1.702F;
    experts->limit = 7;
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    ig_describe_experts(config, network);
    for (int64_t i = 0; i < config->layer_count; i++)
        if ((config->layers[i].attention.window > 0) != (i % 2 == 0))
            network->refusal = "order of layer_types";
    if (!config->layers[0].attention.q.bias)
        network->refusal = "attention_bias";
    network->has_windows = true;
    ig_gguf_u32(network->keys, ".attention.sliding_window", config->layers[0].attention.window);
    double gain = ig_usual_yarn_gain(&config->rope);
    network->score_scale *= gain * gain;
}

// clang-format off
const ig_family ig_family_gpt_oss = {
    .type = "gpt_oss",
    .architecture = "GptOssForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
        "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 64, "max_position_embeddings": 131072, "hidden_act": "silu",
        "rms_norm_eps": 1e-5, "rope_theta": 150000, "sliding_window": 128,
        "num_local_experts": 128, "num_experts_per_tok": 4, "router_aux_loss_coef": 0.001}),
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .overflows_f16 = true,
    .mxfp4 = true,
    .gguf = {"gpt-oss", INGOT_SILU, .takes_biases = true, .describe = describe_gguf,
             .plain_yarn = true},
};
// clang-format on
