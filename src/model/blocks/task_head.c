// From the states of a text's tokens to one vector: its embedding, or the logits of its classes.
#include "model/blocks/blocks.h"

#include "formats/slice.h"

// The matmul may round the weights to 16 bits, so it is their rounded sum that divides the result.
static ingot_tensor mean_of(const ig_forward *pass, ingot_tensor hidden, ingot_tensor rows) {
    ingot_tensor weights = ingot_cast(ingot_div(rows, ingot_sum(rows, INGOT_KEPT_AXES(1))),
                                      ingot_params_get_compute_dtype(pass->params));
    return ingot_div(ingot_matmul(weights, hidden, NULL), ingot_sum(weights, INGOT_KEPT_AXES(1)));
}

// A classifier in transformers passes over a last token that is also its padding token.
static ingot_tensor last_rows(const ig_forward *pass, ig_text_rows texts) {
    const ig_config *config = &pass->network->config;
    if (config->task != IG_TASK_CLASSIFY)
        return texts.lasts;
    ingot_tensor ids = ingot_gather(ingot_cast(pass->ids, INGOT_F32), 0, texts.lasts);
    ingot_tensor padding =
        ingot_compare(ids, INGOT_EQUAL, ingot_number(pass->graph, (float)config->padding_id));
    ingot_tensor rows = ingot_sub(ingot_cast(texts.lasts, INGOT_F32), padding);
    return ingot_cast(ingot_maximum(rows, ingot_cast(texts.firsts, INGOT_F32)), INGOT_I32);
}

// LoRA and NF4 leave a head alone, unless an adapter from PEFT has factors for it.
static ingot_tensor project(const ig_forward *pass, const ig_module *module, ingot_tensor x,
                            int64_t outputs) {
    const ig_network *network = pass->network;
    if (ig_adapter_tensor(&network->adapter, ig_text_of("%s" IG_ADAPTER_A, module->name).text))
        return ig_linear(pass, module, x, outputs);
    ingot_tensor weight =
        ig_plain_weight(pass, module, ".weight", INGOT_SHAPE(outputs, ig_width_of(x)),
                        INGOT_INIT_NORMAL, network->config.init_scale);
    return ingot_linear(x, weight,
                        module->bias ? ig_plain_weight(pass, module, ".bias", INGOT_SHAPE(outputs),
                                                       INGOT_INIT_CONSTANT, 0)
                                     : INGOT_NONE);
}

ingot_tensor ig_unit_rows(ingot_tensor x) {
    // The small term keeps a row of zeros, and its gradient, finite.
    ingot_tensor squares =
        ingot_add(ingot_sum(ingot_mul(x, x), INGOT_KEPT_AXES(-1)), ingot_number(x.graph, 1e-16F));
    return ingot_div(x, ingot_sqrt(squares));
}

ingot_tensor ig_network_pool(const ig_forward *pass, ingot_tensor hidden, ig_text_rows texts) {
    const ig_config *config = &pass->network->config;
    const ig_task_head *head = ig_task_head_of(config);
    ingot_tensor x =
        head->pooling == IG_POOL_MEAN
            ? mean_of(pass, hidden, texts.all)
            : ingot_gather_rows(hidden, head->pooling == IG_POOL_FIRST ? texts.firsts
                                                                       : last_rows(pass, texts));
    for (const ig_head_layer *layer = head->layers; layer < head->layers + head->count; layer++) {
        x = project(pass, &layer->linear, ig_drop(pass, x, layer->dropout),
                    layer->outputs ? layer->outputs : config->width);
        x = ig_norm(pass, &layer->norm, ingot_activate(x, layer->activation));
    }
    x = ingot_cast(x, INGOT_F32);
    return head->normalize ? ig_unit_rows(x) : x;
}
