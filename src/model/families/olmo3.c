// Olmo 3: a norm after each block and none before it, norms over the whole of Q and K, and sliding
// layers whose RoPE is not scaled.
#include "model/family.h"

#include "base/sizes.h"

enum {
    PERIOD = 4, // of its full layers, and the only one that every llama.cpp has
    THETA = 500000,
};

// Early versions of transformers 5 saved one rope_parameters for all layers, and later ones ignore
// it. The model was trained with its scaling on the full layers alone.
static ingot_status split_rope_by_type(json_t *json) {
    json_t *flat = json_object_get(json, "rope_parameters"),
           *theta = json_object_get(flat, "rope_theta");
    if (!theta || json_object_get(flat, "full_attention") ||
        json_object_get(flat, "sliding_attention"))
        return INGOT_OK;
    json_t *split = json_pack("{sO s{ss sO}}", "full_attention", flat, "sliding_attention",
                              "rope_type", "default", "rope_theta", theta);
    return json_object_set_new(json, "rope_parameters", split) ? ig_fail_memory() : INGOT_OK;
}

static void describe_model(ig_settings *settings, ig_config *config) {
    // Versions of transformers disagree about whether these two reach the sliding layers.
    const json_t *by_type = ig_setting(settings, "rope_parameters");
    double theta = ig_setting_positive(settings, "rope_theta", THETA);
    if ((by_type || theta != THETA) &&
        !json_object_get(json_object_get(by_type, "sliding_attention"), "rope_theta"))
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "rope_parameters of olmo3 must have full_attention and sliding_attention, "
                         "each with its rope_theta");
    ig_read_layer_ropes(settings, config, theta, THETA);
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    layer->mixer.before = layer->feed_forward.before = (ig_module){0};
    layer->mixer.after = (ig_module){"post_attention_layernorm", {"post_attention_norm"}};
    layer->feed_forward.after = (ig_module){"post_feedforward_layernorm", {"post_ffw_norm"}};

    ig_attention_form *attention = &layer->attention;
    ig_add_head_norms(attention);
    attention->whole_norms = true;
    ig_set_attention_bias(attention, ig_setting_flag(settings, "attention_bias", false));
    if (ig_is_sliding(settings, config, index, (index + 1) % PERIOD != 0))
        ig_make_sliding(settings, config, attention);
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    int64_t period = ig_describe_sliding_layers(config, network);
    if (period != 1 && period != IG_MIN(PERIOD, config->layer_count + 1))
        network->refusal = "order of layer_types";
    if (period != 1 && config->second_rope.theta != config->rope.theta)
        network->refusal = "rope_theta of its sliding layers";
    const ig_attention_form *attention = &config->layers[0].attention;
    if (attention->heads * attention->head_size != config->width)
        network->refusal = "head_dim";
    network->plain_second_rope = true;
}

// clang-format off
const ig_family ig_family_olmo3 = {
    .type = "olmo3",
    .architecture = "Olmo3ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
        "head_dim": null, "max_position_embeddings": 2048, "hidden_act": "silu",
        "rms_norm_eps": 1e-5, "sliding_window": 4096}),
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .amend = split_rope_by_type,
    .gguf = {"olmo2", INGOT_SILU, .describe = describe_gguf},
};
// clang-format on
