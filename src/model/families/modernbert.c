// ModernBERT: an encoder with RoPE and a gated MLP, in which most layers attend within a window.
#include "model/family.h"

static void describe_classifier(ig_settings *settings, ig_config *config) {
    const char *pooling = ig_setting_text(settings, "classifier_pooling", "cls");
    bool mean = !strcmp(pooling, "mean"),
         bias = ig_setting_flag(settings, "classifier_bias", false);
    if (!mean && strcmp(pooling, "cls") != 0)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT, "classifier_pooling must be cls or mean");
    config->classifier =
        (ig_task_head){mean ? IG_POOL_MEAN : IG_POOL_FIRST,
                       {{ig_head_module("head.dense", bias), ig_head_module("head.norm", false),
                         .activation = ig_read_activation(settings, "classifier_activation")},
                        {ig_head_module("classifier", true),
                         .dropout = ig_setting_dropout(settings, "classifier_dropout", 0)}},
                       2};
}

static void describe_model(ig_settings *settings, ig_config *config) {
    ig_settings_refuse(settings, (const char *[]){"rope_scaling", NULL});
    ig_make_encoder(config);
    config->tokens.name = "embeddings.tok_embeddings";
    config->embedding_norm.name = "embeddings.norm";
    config->final_norm.name = "final_norm";
    config->layer_norm = true;
    config->unbiased_norms = !ig_setting_flag(settings, "norm_bias", false);
    config->embedding_dropout = ig_setting_dropout(settings, "embedding_dropout", 0);
    double full = ig_setting_positive(settings, "global_rope_theta", 0);
    ig_read_layer_ropes(settings, config, full,
                        ig_setting_positive(settings, "local_rope_theta", full));
    describe_classifier(settings, config);
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    ig_attention_form *attention = &layer->attention;
    bool bias = ig_setting_flag(settings, "attention_bias", false);
    layer->mixer.before.name = index > 0 ? "attn_norm" : NULL;
    attention->qkv = (ig_module){"attn.Wqkv", .bias = bias};
    attention->out = (ig_module){"attn.Wo", .bias = bias};
    layer->mixer.dropout = attention->dropout =
        ig_setting_dropout(settings, "attention_dropout", 0);
    int64_t period = ig_setting_count(settings, "global_attn_every_n_layers", 1, 3);
    if (ig_is_sliding(settings, config, index, index % period != 0)) {
        attention->rope = &config->second_rope;
        attention->window = ig_setting_count(settings, "local_attention", 1, 0) / 2 + 1;
    }

    bias = ig_setting_flag(settings, "mlp_bias", false);
    layer->feed_forward.before.name = "mlp_norm";
    layer->mlp.gate_up = (ig_module){"mlp.Wi", .bias = bias};
    layer->mlp.down = (ig_module){"mlp.Wo", .bias = bias};
    layer->mlp.dropout = ig_setting_dropout(settings, "mlp_dropout", 0);
}

// clang-format off
const ig_family ig_family_modernbert = {
    .type = "modernbert",
    .architecture = "ModernBertModel",
    .defaults = IG_JSON({
        "vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152,
        "num_hidden_layers": 22, "num_attention_heads": 12, "max_position_embeddings": 8192,
        "hidden_activation": "gelu", "classifier_activation": "gelu", "norm_eps": 1e-5,
        "local_attention": 128, "global_rope_theta": 160000, "local_rope_theta": 10000}),
    .keys = {.eps = "norm_eps", .activation = "hidden_activation"},
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .encoder = true,
};
// clang-format on
