// XLM-RoBERTa: RoBERTa under another name, with a multilingual vocabulary.
#include "model/families/bert.h"

const ig_family ig_family_xlm_roberta = {
    .type = "xlm-roberta",
    .architecture = "XLMRobertaModel",
    .defaults = IG_BERT_DEFAULTS("vocab_size" : 30522),
    .keys = {.eps = "layer_norm_eps"},
    .describe_model = ig_describe_roberta,
    .describe_layer = ig_describe_bert_layer,
    .encoder = true,
};
