// The layers that own parameters.
#include "nn/layers.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static ingot_tensor part_of(ingot_graph *graph, const char *layer, const char *part,
                            ingot_shape shape, ingot_init init, float scale) {
    return ingot_param(graph, ig_part_name(graph, layer, part),
                       &(ingot_param_desc){.shape = shape, .init = init, .scale = scale});
}

// Uniform within 1 / sqrt(fan_in), as PyTorch starts most weights and biases.
static ingot_tensor drawn_part(ingot_graph *graph, const char *layer, const char *part,
                               ingot_shape shape, int64_t fan_in) {
    return part_of(graph, layer, part, shape, INGOT_INIT_UNIFORM,
                   1 / sqrtf((float)IG_MAX(fan_in, 1)));
}

static ingot_tensor bias_of(ingot_graph *graph, const char *layer, const char *part, bool no_bias,
                            int64_t size, int64_t fan_in) {
    return no_bias ? INGOT_NONE : drawn_part(graph, layer, part, INGOT_SHAPE(size), fan_in);
}

ingot_graph *ig_enter_layer(const char *kind, ingot_tensor x, const char *name) {
    ingot_graph *graph = IG_ENTER(kind, 1, x);
    if (graph && (!name || !*name)) {
        ig_refuse(graph, kind, "a layer needs a name, for its parameters");
        return NULL;
    }
    return graph;
}

// Gives the layer's name to its result, or to the mistake that one of its ops met.
static ingot_tensor leave_layer(ingot_graph *graph, ingot_tensor result, const char *name) {
    if (graph->status == INGOT_ERROR_ARGUMENT) {
        size_t length = strlen(graph->message);
        snprintf(graph->message + length, sizeof graph->message - length, " (in layer \"%s\")",
                 name);
    }
    return ingot_named(result, name);
}

ingot_tensor ingot_dense(ingot_tensor x, const char *name, const ingot_dense_desc *desc) {
    ingot_graph *graph = ig_enter_layer("dense", x, name);
    if (!IG_CHECK_DESC(graph, ingot_dense_desc, desc))
        return INGOT_NONE;
    if (!desc || desc->outputs <= 0)
        return ig_refuse(graph, "dense", "\"%s\" needs a positive number of `outputs`", name);
    int64_t inputs = ig_column_count(x);
    ingot_tensor weight =
        drawn_part(graph, name, "weight", INGOT_SHAPE(desc->outputs, inputs), inputs);
    ingot_tensor bias = bias_of(graph, name, "bias", desc->no_bias, desc->outputs, inputs);
    return leave_layer(graph, ingot_activate(ingot_linear(x, weight, bias), desc->activation),
                       name);
}

ingot_tensor ingot_embedding(ingot_tensor ids, const char *name, const ingot_embedding_desc *desc) {
    ingot_graph *graph = ig_enter_layer("embedding", ids, name);
    if (!IG_CHECK_DESC(graph, ingot_embedding_desc, desc))
        return INGOT_NONE;
    if (!desc || desc->rows <= 0 || desc->width <= 0)
        return ig_refuse(graph, "embedding", "\"%s\" needs positive `rows` and `width`", name);
    ingot_param_desc weight = {INGOT_SHAPE(desc->rows, desc->width), .init = INGOT_INIT_NORMAL,
                               .scale = 1, .elementwise = 1};
    ingot_tensor table = ingot_param(graph, ig_part_name(graph, name, "weight"), &weight);
    return leave_layer(graph, ingot_gather_rows(table, ids), name);
}

static ingot_tensor running_part(ingot_graph *graph, const char *layer, const char *part,
                                 ingot_shape shape, float start) {
    return ingot_param(graph, ig_part_name(graph, layer, part),
                       &(ingot_param_desc){shape, .role = INGOT_PARAM_STATE, .scale = start});
}

ingot_tensor ingot_norm(ingot_tensor x, const char *name, const ingot_norm_desc *desc) {
    ingot_graph *graph = ig_enter_layer("norm", x, name);
    ingot_norm_desc how = desc ? *desc : (ingot_norm_desc){0};
    if (!IG_CHECK_DESC(graph, ingot_norm_desc, desc))
        return INGOT_NONE;
    if ((unsigned)how.kind > INGOT_NORM_BATCH)
        return ig_refuse(graph, "norm", "%d is not an ingot_norm_kind", how.kind);
    float eps = how.eps != 0 ? how.eps : 1e-5F;
    bool by_channel = how.kind == INGOT_NORM_GROUP || how.kind == INGOT_NORM_BATCH;
    if (ingot_tensor_shape(x).rank < 1 + by_channel) // before a wrong shape enters the store
        return ig_refuse(graph, "norm", "\"%s\" needs %s, not %s", name,
                         by_channel ? "[batch, channels, ...]" : "an axis to norm over",
                         ig_type_text(x).text);
    ingot_shape shape =
        INGOT_SHAPE(by_channel ? ingot_tensor_shape(x).dims[1] : ig_column_count(x));
    ingot_tensor gain = part_of(graph, name, "weight", shape, INGOT_INIT_CONSTANT, 1);
    if (how.kind == INGOT_NORM_RMS)
        return leave_layer(graph, ingot_rms_norm(x, gain, eps), name);
    ingot_tensor bias = part_of(graph, name, "bias", shape, INGOT_INIT_CONSTANT, 0);
    if (how.kind == INGOT_NORM_LAYER)
        return leave_layer(graph, ingot_layer_norm(x, gain, bias, eps), name);
    if (how.kind == INGOT_NORM_GROUP)
        return leave_layer(graph, ingot_group_norm(x, how.groups, gain, bias, eps), name);
    ingot_batch_norm_desc running = {.training = how.training};
    running.mean = running_part(graph, name, "running_mean", shape, 0);
    running.variance = running_part(graph, name, "running_var", shape, 1);
    return leave_layer(graph, ingot_batch_norm(x, gain, bias, eps, &running), name);
}

ingot_tensor ingot_conv(ingot_tensor x, const char *name, const ingot_conv_desc *desc) {
    ingot_graph *graph = ig_enter_layer("conv", x, name);
    if (!IG_CHECK_DESC(graph, ingot_conv_desc, desc))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    if (!desc || desc->outputs <= 0 || ingot_shape_count(desc->size) <= 0 || desc->size.rank > 2 ||
        desc->size.rank < 1 || shape.rank != desc->size.rank + 2)
        return ig_refuse(graph, "conv",
                         "\"%s\" needs positive `outputs`, and a `size` for each "
                         "axis of %s after the batch and the channels; it has %" PRId64 " and %s",
                         name, ig_shape_text(shape).text, desc ? desc->outputs : 0,
                         ig_shape_text(desc ? desc->size : INGOT_SCALAR).text);
    int64_t groups = IG_MAX(desc->window.groups, 1);
    int64_t inputs = shape.dims[1];
    if (inputs % groups || desc->outputs % groups)
        return ig_refuse(graph, "conv",
                         "\"%s\" has %" PRId64 " groups, which must divide its %" PRId64
                         " outputs and the channels of %s",
                         name, groups, desc->outputs, ig_shape_text(shape).text);
    ingot_shape weights = {shape.rank,
                           {desc->transposed ? inputs : desc->outputs,
                            (desc->transposed ? desc->outputs : inputs) / groups,
                            desc->size.dims[0], desc->size.dims[1]}};
    int64_t fan_in = ingot_shape_count(weights) / IG_MAX(weights.dims[0], 1);
    ingot_tensor weight = drawn_part(graph, name, "weight", weights, fan_in);
    ingot_tensor bias = bias_of(graph, name, "bias", desc->no_bias, desc->outputs, fan_in);
    x = (desc->transposed ? ingot_convolve_transposed : ingot_convolve)(x, weight, bias,
                                                                        &desc->window);
    return leave_layer(graph, ingot_activate(x, desc->activation), name);
}

typedef struct numbered_part {
    char text[40];
} numbered_part;

static numbered_part of_layer(const char *part, int64_t layer) {
    numbered_part made;
    snprintf(made.text, sizeof made.text, "%s_l%" PRId64, part, layer);
    return made;
}

ingot_tensor ingot_recurrent(ingot_tensor x, const char *name, const ingot_recurrent_desc *desc) {
    ingot_graph *graph = ig_enter_layer("recurrent", x, name);
    if (!IG_CHECK_DESC(graph, ingot_recurrent_desc, desc))
        return INGOT_NONE;
    if (!desc || desc->hidden <= 0 || desc->hidden > IG_MAX_ELEMENTS ||
        ingot_tensor_shape(x).rank != 3)
        return ig_refuse(graph, "recurrent",
                         "\"%s\" needs a positive `hidden` size, and "
                         "[batch, steps, inputs] where it has %s",
                         name, ig_type_text(x).text);
    if ((unsigned)desc->cell > INGOT_CELL_TANH)
        return ig_refuse(graph, "recurrent", "%d is not an ingot_cell", desc->cell);
    if (desc->layer < 0)
        return ig_refuse(graph, "recurrent", "\"%s\" has the `layer` %" PRId64 "; the first is 0",
                         name, desc->layer);
    int64_t hidden = desc->hidden;
    int64_t rows = ig_gate_count(desc->cell) * hidden;
    ingot_tensor weight_ih = drawn_part(graph, name, of_layer("weight_ih", desc->layer).text,
                                        INGOT_SHAPE(rows, ig_column_count(x)), hidden);
    ingot_tensor weight_hh = drawn_part(graph, name, of_layer("weight_hh", desc->layer).text,
                                        INGOT_SHAPE(rows, hidden), hidden);
    ingot_tensor bias_ih =
        bias_of(graph, name, of_layer("bias_ih", desc->layer).text, desc->no_bias, rows, hidden);
    ingot_tensor bias_hh =
        bias_of(graph, name, of_layer("bias_hh", desc->layer).text, desc->no_bias, rows, hidden);
    ingot_tensor projected =
        ig_layer_matmul(ingot_transpose(x, 0, 1), weight_ih,
                        &(ingot_matmul_desc){.transpose_b = true, .bias = bias_ih});
    x = ingot_recur(desc->cell, projected, weight_hh, bias_hh, desc->state);
    return leave_layer(graph, ingot_transpose(x, 0, 1), name);
}
