// DistilBERT: BERT with other names, no token types, and no dropout on attention's result.
#include "model/families/bert.h"

static void describe_model(ig_settings *settings, ig_config *config) {
    ig_describe_bert_form(settings, config);
    config->root = "distilbert.";
    config->prefix = "transformer.layer";
    config->eps = 1e-12F; // whatever the file says
    config->embedding_dropout = ig_setting_dropout(settings, "dropout", 0);
    config->classifier =
        (ig_task_head){IG_POOL_FIRST,
                       {{ig_head_module("pre_classifier", true), .activation = INGOT_RELU},
                        {ig_head_module("classifier", true),
                         .dropout = ig_setting_dropout(settings, "seq_classif_dropout", 0)}},
                       2};
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    ig_describe_bert_layer(settings, config, index, layer);
    ig_attention_form *attention = &layer->attention;
    attention->q.name = "attention.q_lin";
    attention->k.name = "attention.k_lin";
    attention->v.name = "attention.v_lin";
    attention->out.name = "attention.out_lin";
    attention->dropout = ig_setting_dropout(settings, "attention_dropout", 0);
    layer->mixer.of_sum.name = "sa_layer_norm";
    layer->mixer.dropout = 0;
    layer->mlp.up.name = "ffn.lin1";
    layer->mlp.down.name = "ffn.lin2";
    layer->feed_forward.of_sum.name = "output_layer_norm";
}

// clang-format off
const ig_family ig_family_distilbert = {
    .type = "distilbert",
    .architecture = "DistilBertModel",
    .defaults = IG_JSON({
        "vocab_size": 30522, "dim": 768, "hidden_dim": 3072, "n_layers": 6, "n_heads": 12,
        "max_position_embeddings": 512, "activation": "gelu", "layer_norm_eps": 1e-12,
        "dropout": 0.1, "attention_dropout": 0.1, "seq_classif_dropout": 0.2}),
    .keys = {.width = "dim", .layers = "n_layers", .heads = "n_heads", .mlp_width = "hidden_dim",
             .eps = "layer_norm_eps", .activation = "activation"},
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .encoder = true,
};
// clang-format on
