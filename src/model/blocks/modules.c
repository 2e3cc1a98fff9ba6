// Tables, linear layers and norms: where a network declares its weights.
#include "model/blocks/blocks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const ingot_nf4_desc *ig_packing_of(const ig_network *network, const ig_weight *weight) {
    static const ingot_nf4_desc nf4 = {.block_size = 64, .quantize_scales = true};
    static const ingot_nf4_desc mxfp4 = {.format = INGOT_MXFP4};
    return network->mxfp4 && weight->role == IG_WEIGHT_EXPERTS ? &mxfp4
           : network->quantized                                ? &nf4
                                                               : NULL;
}

static ig_weight describe(const ig_forward *pass, const ig_module *module, const char *suffix,
                          ig_weight_role role, ingot_shape shape) {
    const ig_config *config = &pass->network->config;
    ig_weight weight = {.role = role, .desc.shape = shape, .module = module, .layer = -1};
    if (pass->layer) {
        weight.layer = pass->layer - config->layers;
        snprintf(weight.name, sizeof weight.name, "%s%s.%lld.%s%s", config->root, config->prefix,
                 (long long)weight.layer, module->name, suffix);
    } else {
        snprintf(weight.name, sizeof weight.name, "%s%s%s",
                 module == &config->head || module->of_task ? "" : config->root, module->name,
                 suffix);
    }
    return weight;
}

static ingot_tensor declare(const ig_forward *pass, ig_weight weight, ingot_init init,
                            float scale) {
    const ig_network *network = pass->network;
    bool of_adapter = ig_adapter_trains(&network->adapter, weight.name);
    bool trained = network->trainable && (!network->adapter.rank || of_adapter) &&
                   weight.role != IG_WEIGHT_FIXED;
    bool wide = trained || of_adapter || weight.desc.shape.rank == 1 || weight.module->of_task;
    weight.desc.dtype = wide ? INGOT_F32 : network->stored_dtype;
    weight.desc.role = trained ? INGOT_PARAM_TRAINED : INGOT_PARAM_FROZEN;
    weight.desc.init = init;
    weight.desc.scale = scale;
    weight.desc.elementwise |= weight.role == IG_WEIGHT_PLAIN || weight.module->of_task;
    if (trained && pass->from_start) {
        weight.desc.role = INGOT_PARAM_FROZEN;
        return ingot_param(pass->graph, ig_text_of(IG_START_PREFIX "%s", weight.name).text,
                           &weight.desc);
    }
    // A tied table is declared twice.
    if (pass->manifest && !ingot_params_find(pass->params, weight.name) && !*pass->status)
        *pass->status = IG_PUSH(pass->manifest, weight);
    return ingot_param(pass->graph, weight.name, &weight.desc);
}

static ingot_tensor bias_of(const ig_forward *pass, const ig_module *module, int64_t size) {
    return declare(pass, describe(pass, module, ".bias", IG_WEIGHT_BIAS, INGOT_SHAPE(size)),
                   INGOT_INIT_CONSTANT, 0);
}

// A long list is made of two short ones, since a failure to allocate it could not be reported.
ingot_tensor ig_every_id(ingot_graph *graph, int64_t count) {
    enum { BLOCK = 4096 };
    int32_t ids[BLOCK];
    for (int32_t i = 0; i < BLOCK; i++)
        ids[i] = i;
    ingot_tensor low =
        ingot_constant(graph, INGOT_I32, INGOT_SHAPE(count < BLOCK ? count : BLOCK), ids);
    if (count <= BLOCK)
        return low;
    ingot_tensor high =
        ingot_constant(graph, INGOT_I32, INGOT_SHAPE((count - 1) / BLOCK % BLOCK + 1, 1), ids);
    ingot_tensor all =
        ingot_add(ingot_scale(ingot_cast(high, INGOT_F32), BLOCK), ingot_cast(low, INGOT_F32));
    return ingot_cast(ingot_slice(ingot_reshape(all, INGOT_SHAPE(-1)), 0, 0, count), INGOT_I32);
}

ingot_tensor ig_plain_weight(const ig_forward *pass, const ig_module *module, const char *suffix,
                             ingot_shape shape, ingot_init init, float scale) {
    return declare(pass, describe(pass, module, suffix, IG_WEIGHT_PLAIN, shape), init, scale);
}

ingot_tensor ig_table(const ig_forward *pass, const ig_module *module, const char *suffix,
                      ig_weight_role role, int64_t rows) {
    const ig_config *config = &pass->network->config;
    ig_weight weight = describe(pass, module, suffix, role, INGOT_SHAPE(rows, config->width));
    weight.desc.elementwise = 1;
    return declare(pass, weight, INGOT_INIT_NORMAL, config->init_scale);
}

ingot_tensor ig_fixed_scale(const ig_forward *pass, const ig_module *module) {
    return declare(pass, describe(pass, module, "", IG_WEIGHT_FIXED, INGOT_SHAPE(1)),
                   INGOT_INIT_CONSTANT, 1);
}

ingot_tensor ig_layer_table(const ig_forward *pass) {
    const ig_config *config = &pass->network->config;
    const ig_layer_input_form *how = &config->layer_inputs;
    ig_weight band = describe(pass, &how->table, "", IG_WEIGHT_BAND,
                              INGOT_SHAPE(config->vocabulary, how->width));
    snprintf(band.name, sizeof band.name, "%s%s.weight.%lld", config->root, how->table.name,
             (long long)band.layer);
    return declare(pass, band, INGOT_INIT_NORMAL, config->init_scale);
}

static bool is_quantized(const ig_forward *pass, const ig_weight *weight) {
    const ig_network *network = pass->network;
    return ig_packing_of(network, weight) && !pass->manifest &&
           !ig_adapter_tensor(&network->adapter, weight->name) &&
           !json_object_get(network->spared, weight->name);
}

static ingot_tensor dequantized(const ig_forward *pass, const ig_weight *weight) {
    const ingot_nf4_desc *packing = ig_packing_of(pass->network, weight);
    ingot_param_desc packed = {
        .shape = INGOT_SHAPE(ingot_nf4_words(weight->desc.shape, packing)),
        .dtype = INGOT_I32,
        .role = INGOT_PARAM_FROZEN,
    };
    return ingot_dequantize_nf4(ingot_param(pass->graph, weight->name, &packed), weight->desc.shape,
                                packing);
}

// The A and B of `matrix`, for so many inputs and outputs. `rank` is that of all experts together.
static void declare_factors(const ig_forward *pass, const ig_weight *matrix, int64_t rank,
                            int64_t inputs, int64_t outputs, ingot_tensor factors[2]) {
    for (int i = 0; i < 2; i++) {
        ig_weight factor = describe(pass, matrix->module, "", IG_WEIGHT_ADAPTER,
                                    i ? INGOT_SHAPE(outputs, rank) : INGOT_SHAPE(rank, inputs));
        ig_text name =
            ig_factor_name(&pass->network->adapter, matrix, i ? IG_ADAPTER_B : IG_ADAPTER_A);
        snprintf(factor.name, sizeof factor.name, "%.*s", IG_WEIGHT_NAME_SIZE - 1, name.text);
        factors[i] = i ? declare(pass, factor, INGOT_INIT_CONSTANT, 0)
                       : declare(pass, factor, INGOT_INIT_UNIFORM, 1 / sqrtf((float)inputs));
    }
}

// The scale goes on the thin result in the middle, where it costs least.
static ingot_tensor adapt(const ig_forward *pass, const ig_weight *matrix, ingot_tensor x,
                          int64_t outputs) {
    const ig_adapter *adapter = &pass->network->adapter;
    ingot_tensor factors[2];
    ig_lora_size size = ig_adapter_size(adapter, matrix);
    declare_factors(pass, matrix, size.rank, ig_width_of(x), outputs, factors);
    if (pass->training && adapter->dropout > 0)
        x = ingot_dropout(x, (float)adapter->dropout);
    return ingot_linear(ingot_scale(ingot_linear(x, factors[0], INGOT_NONE), size.scale),
                        factors[1], INGOT_NONE);
}

ingot_tensor ig_linear(const ig_forward *pass, const ig_module *module, ingot_tensor x,
                       int64_t outputs) {
    const ig_network *network = pass->network;
    ig_weight weight =
        describe(pass, module, ".weight", IG_WEIGHT_LINEAR, INGOT_SHAPE(outputs, ig_width_of(x)));
    bool quantized = is_quantized(pass, &weight);
    weight.transposed = network->config.transposed && !quantized;
    if (weight.transposed)
        weight.desc.shape = INGOT_SHAPE(ig_width_of(x), outputs);
    float spread = network->config.init_scale / (module->init_divisor ? module->init_divisor : 1);
    ingot_tensor matrix =
        quantized ? dequantized(pass, &weight) : declare(pass, weight, INGOT_INIT_NORMAL, spread);
    ingot_tensor bias = module->bias ? bias_of(pass, module, outputs) : INGOT_NONE;

    ingot_tensor y = weight.transposed ? ingot_matmul(x, matrix, &(ingot_matmul_desc){.bias = bias})
                                       : ingot_linear(x, matrix, bias);
    if (ig_adapter_covers(&network->adapter, &weight))
        y = ingot_add(y, adapt(pass, &weight, x, outputs));
    return y;
}

ingot_tensor ig_router(const ig_forward *pass, const ig_module *module, ingot_tensor x,
                       int64_t experts) {
    ig_weight weight =
        describe(pass, module, ".weight", IG_WEIGHT_ROUTER, INGOT_SHAPE(experts, ig_width_of(x)));
    ingot_tensor matrix =
        declare(pass, weight, INGOT_INIT_NORMAL, pass->network->config.init_scale);
    ingot_tensor y =
        ingot_linear(x, matrix, module->bias ? bias_of(pass, module, experts) : INGOT_NONE);
    if (ig_adapter_covers(&pass->network->adapter, &weight))
        y = ingot_add(y, adapt(pass, &weight, x, experts));
    return y;
}

static ingot_tensor adapt_experts(const ig_forward *pass, const ig_weight *matrices,
                                  ingot_tensor rows, ingot_tensor routes, int64_t outputs) {
    const ingot_grouped_matmul_desc linear = {.transpose = true};
    ig_lora_size size = ig_adapter_size(&pass->network->adapter, matrices);
    int64_t experts = pass->layer->experts.count, inputs = ig_width_of(rows), rank = size.rank;
    ingot_tensor factors[2];
    declare_factors(pass, matrices, experts * rank, inputs, outputs, factors);
    ingot_tensor a = ingot_reshape(factors[0], INGOT_SHAPE(experts, rank, inputs));
    ingot_tensor b = ingot_permute(ingot_reshape(factors[1], INGOT_SHAPE(outputs, rank, experts)),
                                   INGOT_AXES(2, 0, 1));
    rows = ingot_scale(ingot_grouped_matmul(rows, a, routes, &linear), size.scale);
    return ingot_grouped_matmul(rows, b, routes, &linear);
}

ingot_tensor ig_grouped_linear(const ig_forward *pass, const ig_module *module, ingot_tensor rows,
                               ingot_tensor routes, int64_t outputs) {
    const ig_network *network = pass->network;
    int64_t experts = pass->layer->experts.count, inputs = ig_width_of(rows);
    ig_weight weight =
        describe(pass, module, "", IG_WEIGHT_EXPERTS, INGOT_SHAPE(experts, outputs, inputs));
    bool quantized = is_quantized(pass, &weight);
    weight.transposed = module->transposed && !quantized;
    if (weight.transposed)
        weight.desc.shape = INGOT_SHAPE(experts, inputs, outputs);
    ingot_tensor matrices =
        quantized ? dequantized(pass, &weight)
                  : declare(pass, weight, INGOT_INIT_NORMAL, network->config.init_scale);
    ingot_grouped_matmul_desc desc = {.transpose = !weight.transposed};
    if (module->bias)
        desc.bias = declare(
            pass, describe(pass, module, "_bias", IG_WEIGHT_BIAS, INGOT_SHAPE(experts, outputs)),
            INGOT_INIT_CONSTANT, 0);
    ingot_tensor y = ingot_grouped_matmul(rows, matrices, routes, &desc);
    if (ig_adapter_covers(&network->adapter, &weight))
        y = ingot_add(y, adapt_experts(pass, &weight, rows, routes, outputs));
    return y;
}

ingot_tensor ig_norm(const ig_forward *pass, const ig_module *module, ingot_tensor x) {
    if (!module->name)
        return x;
    const ig_config *config = &pass->network->config;
    ig_weight weight =
        describe(pass, module, ".weight", IG_WEIGHT_GAIN, INGOT_SHAPE(ig_width_of(x)));
    ingot_tensor gain = declare(pass, weight, INGOT_INIT_CONSTANT, config->gain_from_one ? 0 : 1);
    if (config->gain_from_one)
        gain = ingot_add(gain, ingot_constant(pass->graph, INGOT_F32, INGOT_SCALAR, &(float){1}));
    if (config->layer_norm)
        return ingot_layer_norm(
            x, gain, config->unbiased_norms ? INGOT_NONE : bias_of(pass, module, ig_width_of(x)),
            config->eps);
    return ingot_rms_norm(x, gain, config->eps);
}
