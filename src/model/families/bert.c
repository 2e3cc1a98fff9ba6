// BERT: attention that looks both ways, and a norm after each residual sum.
#include "model/families/bert.h"

void ig_describe_bert_form(ig_settings *settings, ig_config *config) {
    ig_settings_refuse(settings, (const char *[]){"is_decoder", NULL});
    if (strcmp(ig_setting_text(settings, "position_embedding_type", "absolute"), "absolute") != 0)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "position_embedding_type must be \"absolute\"");
    ig_make_encoder(config);
    config->tokens.name = "embeddings.word_embeddings";
    config->positions.name = "embeddings.position_embeddings";
    config->embedding_norm.name = "embeddings.LayerNorm";
    config->final_norm = (ig_module){0};
    config->layer_norm = true;
}

void ig_describe_bert(ig_settings *settings, ig_config *config) {
    ig_describe_bert_form(settings, config);
    config->root = "bert.";
    config->prefix = "encoder.layer";
    config->types.name = "embeddings.token_type_embeddings";
    config->type_count = ig_setting_count(settings, "type_vocab_size", 1, 0);
    config->embedding_dropout = ig_setting_dropout(settings, "hidden_dropout_prob", 0);
    config->classifier =
        (ig_task_head){IG_POOL_FIRST,
                       {{ig_head_module("bert.pooler.dense", true), .activation = INGOT_TANH},
                        {ig_head_module("classifier", true),
                         .dropout = ig_setting_dropout(settings, "classifier_dropout",
                                                       config->embedding_dropout)}},
                       2};
}

void ig_describe_bert_layer(ig_settings *settings, const ig_config *config, int64_t index,
                            ig_layer *layer) {
    (void)index;
    ig_attention_form *attention = &layer->attention;
    attention->q.name = "attention.self.query";
    attention->k.name = "attention.self.key";
    attention->v.name = "attention.self.value";
    attention->out.name = "attention.output.dense";
    attention->dropout = ig_setting_dropout(settings, "attention_probs_dropout_prob", 0);
    ig_set_attention_bias(attention, true);
    layer->mlp.gate = (ig_module){0};
    layer->mlp.up = (ig_module){"intermediate.dense", .bias = true};
    layer->mlp.down = (ig_module){"output.dense", .bias = true};
    layer->mixer.before = layer->feed_forward.before = (ig_module){0};
    layer->mixer.of_sum.name = "attention.output.LayerNorm";
    layer->feed_forward.of_sum.name = "output.LayerNorm";
    layer->mixer.dropout = layer->feed_forward.dropout = config->embedding_dropout;
}

const ig_family ig_family_bert = {
    .type = "bert",
    .architecture = "BertModel",
    .defaults = IG_BERT_DEFAULTS("vocab_size" : 30522),
    .keys = {.eps = "layer_norm_eps"},
    .describe_model = ig_describe_bert,
    .describe_layer = ig_describe_bert_layer,
    .encoder = true,
};
