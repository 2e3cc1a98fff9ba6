// Per-layer embeddings. Only the projection is made ahead of the layers. Each layer looks up and
// normalizes its own part, so recomputation need not keep those.
#include "model/blocks/blocks.h"

#include <math.h>

void ig_project_layer_inputs(const ig_forward *pass, ingot_tensor embedded) {
    const ig_config *config = &pass->network->config;
    const ig_layer_input_form *how = &config->layer_inputs;
    if (!how->width)
        return;
    int64_t sizes[IG_MOST_LAYERS];
    for (int64_t i = 0; i < config->layer_count; i++)
        sizes[i] = how->width;
    embedded = ingot_scale(embedded, 1 / sqrtf((float)config->width));
    ingot_split(ig_linear(pass, &how->projection, embedded, config->layer_count * how->width), -1,
                sizes, (size_t)config->layer_count, pass->handed->layer_inputs);
}

static ingot_tensor own_input(const ig_forward *pass) {
    const ig_config *config = &pass->network->config;
    const ig_layer_input_form *how = &config->layer_inputs;
    ig_forward outside = *pass; // all layers share the norm's weight
    outside.layer = NULL;
    ingot_tensor projected =
        ig_norm(&outside, &how->norm, pass->handed->layer_inputs[pass->layer - config->layers]);
    ingot_tensor rows = ingot_cast(ingot_gather_rows(ig_layer_table(pass), pass->ids), INGOT_F32);
    return ingot_scale(ingot_add(projected, ingot_scale(rows, sqrtf((float)how->width))),
                       sqrtf(0.5F));
}

ingot_tensor ig_layer_input_block(const ig_forward *pass, ingot_tensor x) {
    const ig_layer_input_form *how = &pass->network->config.layer_inputs;
    ingot_tensor gate =
        ingot_activate(ig_linear(pass, &how->gate, x, how->width), pass->layer->mlp.activation);
    return ig_linear(pass, &how->out, ingot_mul(gate, own_input(pass)), ig_width_of(x));
}
