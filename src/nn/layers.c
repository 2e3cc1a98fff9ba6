#include "ingot/layers.h"

#include "base/sizes.h"
#include "graph/graph.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// The parameter "layer.part".
static ingot_tensor part_of(ingot_graph *graph, const char *layer, const char *part,
                            ingot_shape shape, ingot_init init, float scale) {
    char *name = ig_format("%s.%s", layer, part);
    if (!name) {
        ig_note(graph, INGOT_ERROR_MEMORY);
        return INGOT_NONE;
    }
    ingot_tensor param =
        ingot_param(graph, name, &(ingot_param_desc){.shape = shape, .init = init, .scale = scale});
    free(name);
    return param;
}

static ingot_graph *enter_layer(const char *kind, ingot_tensor x, const char *name) {
    ingot_graph *graph = IG_ENTER(kind, 1, x);
    if (graph && (!name || !*name)) {
        ig_refuse(graph, kind, "a layer needs a name, for its parameters");
        return NULL;
    }
    return graph;
}

ingot_tensor ingot_dense(ingot_tensor x, const char *name, const ingot_dense_desc *desc) {
    ingot_graph *graph = enter_layer("dense", x, name);
    if (!graph)
        return INGOT_NONE;
    if (!desc || desc->outputs <= 0)
        return ig_refuse(graph, "dense", "\"%s\" needs a positive number of `outputs`", name);
    int64_t inputs = ig_column_count(x);
    float bound = 1 / sqrtf((float)IG_MAX(inputs, 1));
    ingot_tensor weight = part_of(graph, name, "weight", INGOT_SHAPE(desc->outputs, inputs),
                                  INGOT_INIT_UNIFORM, bound);
    ingot_tensor bias = desc->no_bias ? INGOT_NONE
                                      : part_of(graph, name, "bias", INGOT_SHAPE(desc->outputs),
                                                INGOT_INIT_UNIFORM, bound);
    return ingot_named(ingot_activate(ingot_linear(x, weight, bias), desc->activation), name);
}

ingot_tensor ingot_embedding(ingot_tensor ids, const char *name, const ingot_embedding_desc *desc) {
    ingot_graph *graph = enter_layer("embedding", ids, name);
    if (!graph)
        return INGOT_NONE;
    if (!desc || desc->rows <= 0 || desc->width <= 0)
        return ig_refuse(graph, "embedding", "\"%s\" needs positive `rows` and `width`", name);
    ingot_tensor table =
        part_of(graph, name, "weight", INGOT_SHAPE(desc->rows, desc->width), INGOT_INIT_NORMAL, 1);
    return ingot_named(ingot_gather_rows(table, ids), name);
}

ingot_tensor ingot_norm(ingot_tensor x, const char *name, const ingot_norm_desc *desc) {
    ingot_graph *graph = enter_layer("norm", x, name);
    if (!graph)
        return INGOT_NONE;
    float eps = desc && desc->eps != 0 ? desc->eps : 1e-5F;
    ingot_shape shape = INGOT_SHAPE(ig_column_count(x));
    ingot_tensor gain = part_of(graph, name, "weight", shape, INGOT_INIT_CONSTANT, 1);
    if (desc && desc->rms)
        return ingot_named(ingot_rms_norm(x, gain, eps), name);
    ingot_tensor bias = part_of(graph, name, "bias", shape, INGOT_INIT_CONSTANT, 0);
    return ingot_named(ingot_layer_norm(x, gain, bias, eps), name);
}
