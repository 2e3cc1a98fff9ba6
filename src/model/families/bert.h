// What the encoders that descend from BERT have in common.
#ifndef IG_MODEL_FAMILIES_BERT_H
#define IG_MODEL_FAMILIES_BERT_H

#include "model/family.h"

// Learned positions, a layer norm after the embeddings and after each residual sum, and biases.
void ig_describe_bert_form(ig_settings *settings, ig_config *config);
// The same with BERT's own names, its token types and its dropout.
void ig_describe_bert(ig_settings *settings, ig_config *config);
void ig_describe_bert_layer(ig_settings *settings, const ig_config *config, int64_t index,
                            ig_layer *layer);
void ig_describe_roberta(ig_settings *settings, ig_config *config);

// clang-format off
#define IG_BERT_DEFAULTS(...) IG_JSON({                                                            \
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,                    \
        "num_attention_heads": 12, "max_position_embeddings": 512, "type_vocab_size": 2,           \
        "hidden_act": "gelu", "layer_norm_eps": 1e-12, "hidden_dropout_prob": 0.1,                 \
        "attention_probs_dropout_prob": 0.1, __VA_ARGS__})
// clang-format on

#endif
