// RoBERTa: BERT with another classifier, and with positions that start past the padding token's id.
#include "model/families/bert.h"

void ig_describe_roberta(ig_settings *settings, ig_config *config) {
    ig_describe_bert(settings, config);
    config->root = "roberta.";
    config->first_position = ig_setting_count(settings, "pad_token_id", 0, 1) + 1;
    config->max_length -= config->first_position;
    if (config->max_length < 2)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "max_position_embeddings leaves no positions past pad_token_id");
    ig_head_layer *layers = config->classifier.layers;
    layers[0].linear.name = "classifier.dense";
    layers[0].dropout = layers[1].dropout;
    layers[1].linear.name = "classifier.out_proj";
}

const ig_family ig_family_roberta = {
    .type = "roberta",
    .architecture = "RobertaModel",
    .defaults = IG_BERT_DEFAULTS("vocab_size" : 50265),
    .keys = {.eps = "layer_norm_eps"},
    .describe_model = ig_describe_roberta,
    .describe_layer = ig_describe_bert_layer,
    .encoder = true,
};
