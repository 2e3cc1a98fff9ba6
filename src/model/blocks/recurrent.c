// The mixers that remember a state of fixed size in place of keys and values: LFM2's gated
// convolution, and Gated DeltaNet. docs/internals/recurrent-blocks.md describes them.
#include "model/blocks/blocks.h"

#include <math.h>

int64_t ig_state_size(const ig_layer *layer, ig_state_kind kind) {
    const ig_delta_form *delta = &layer->delta;
    if (kind == IG_CONV_STATE)
        return layer->conv.taps * layer->conv.channels;
    return ingot_shape_count(INGOT_SHAPE(delta->heads, delta->key_size, delta->value_size));
}

static ingot_sequences sequences_of(const ig_forward *pass, ig_state_kind kind) {
    const ig_memory *memory = pass->memory;
    if (!memory)
        return (ingot_sequences){pass->positions};
    int64_t layer = pass->layer - pass->network->config.layers;
    return (ingot_sequences){pass->positions, memory->states[layer * IG_STATE_KINDS + kind],
                             memory->slots};
}

static ingot_tensor vector(const ig_forward *pass, const ig_module *module, const char *suffix,
                           int64_t size, float fresh) {
    return ig_plain_weight(pass, module, suffix, INGOT_SHAPE(size), INGOT_INIT_CONSTANT, fresh);
}

static ingot_tensor convolve(const ig_forward *pass, ingot_tensor x) {
    const ig_conv_form *how = &pass->layer->conv;
    ingot_tensor weight =
        ig_plain_weight(pass, &how->filter, ".weight", INGOT_SHAPE(how->channels, 1, how->taps),
                        INGOT_INIT_NORMAL, pass->network->config.init_scale);
    ingot_tensor bias =
        how->filter.bias ? vector(pass, &how->filter, ".bias", how->channels, 0) : INGOT_NONE;
    ingot_sequences sequences = sequences_of(pass, IG_CONV_STATE);
    return ingot_causal_conv(x, ingot_reshape(weight, INGOT_SHAPE(-1, how->taps)), bias,
                             &sequences);
}

ingot_tensor ig_gated_conv_block(const ig_forward *pass, ingot_tensor x) {
    enum { IN_GATE, OUT_GATE, VALUES, PARTS };
    const ig_conv_form *how = &pass->layer->conv;
    int64_t width = how->channels;
    ingot_tensor parts[PARTS];
    ingot_split(ig_linear(pass, &how->in, x, PARTS * width), -1, (int64_t[]){width, width, width},
                PARTS, parts);
    ingot_tensor mixed = convolve(pass, ingot_mul(parts[IN_GATE], parts[VALUES]));
    return ig_linear(pass, &how->out, ingot_mul(parts[OUT_GATE], mixed), ig_width_of(x));
}

static ingot_tensor norm_heads(ingot_tensor x, int64_t size, ingot_tensor gain, float eps) {
    return ingot_reshape(ingot_rms_norm(ingot_reshape(x, INGOT_SHAPE(-1, size)), gain, eps),
                         ingot_tensor_shape(x));
}

ingot_tensor ig_delta_net_block(const ig_forward *pass, ingot_tensor x) {
    const ig_conv_form *conv = &pass->layer->conv;
    const ig_delta_form *how = &pass->layer->delta;
    int64_t keys = how->key_heads * how->key_size, values = how->heads * how->value_size;
    ingot_tensor mixed = ig_linear(pass, &conv->in, x, conv->channels);
    ingot_tensor gate = ig_linear(pass, &how->gate, x, values);
    ingot_tensor beta = ig_linear(pass, &how->beta, x, how->heads);
    ingot_tensor step = ig_linear(pass, &how->step, x, how->heads);
    ingot_delta_rule_desc desc = {how->key_heads, .sequences = sequences_of(pass, IG_DELTA_STATE),
                                  .norm_eps = 1e-6};
    // A fresh rate is 8, the mean of transformers' draws.
    desc.step_bias = vector(pass, &how->step_bias, "", how->heads, 1);
    desc.log_rate = vector(pass, &how->log_rate, "", how->heads, logf(8));

    ingot_tensor qkv[3];
    ingot_split(ingot_activate(convolve(pass, mixed), how->activation), -1,
                (int64_t[]){keys, keys, values}, 3, qkv);
    ingot_tensor y = ingot_gated_delta_rule(qkv[0], qkv[1], qkv[2], step, beta, &desc);

    y = norm_heads(y, how->value_size, vector(pass, &how->norm, ".weight", how->value_size, 1),
                   pass->network->config.eps);
    return ig_linear(pass, &conv->out, ingot_mul(ingot_activate(gate, INGOT_SILU), y),
                     ig_width_of(x));
}
