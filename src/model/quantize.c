// A base whose linear layers are held in NF4, or whose experts are in MXFP4: making them one at a
// time, and getting the weights back as they were.
#include "model/model.h"

#include "base/dtype.h"
#include "ingot/plan.h"

#include <stdlib.h>

// A store with the one `weight` as the unquantized model would hold it. Unless `stored` gives
// its values, they are drawn as that model would draw them. Free the store even if this fails.
static ingot_status hold_original(const ingot_model *model, const ig_weight *weight,
                                  const ig_stored_tensor *stored, ingot_params **params) {
    ingot_param_desc desc = weight->desc;
    desc.dtype = model->network.stored_dtype;
    IG_TRY(ingot_params_new(ingot_params_device(model->params),
                            &(ingot_params_desc){.seed = model->store_desc.seed}, params));
    IG_TRY(ingot_params_declare(*params, weight->name, &desc));
    return stored ? ingot_params_write(*params, weight->name, INGOT_SLOT_VALUE, stored->dtype,
                                       stored->data, (size_t)ingot_shape_count(desc.shape))
                  : INGOT_OK;
}

// Runs the graph of `result`, reads that and frees the graph.
static ingot_status compute(ingot_graph *graph, ingot_tensor result, void *data, size_t bytes) {
    ingot_plan *plan = NULL;
    ingot_status status = ingot_compile(graph, &(ingot_plan_desc){&result, 1}, &plan);
    if (!status)
        status = ingot_submit(plan);
    if (!status)
        status = ingot_read(plan, result, data, bytes);
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    return status;
}

// Blocks run along a layer's inputs, also in a family that stores its weights transposed.
static ingot_tensor reorient(const ig_weight *weight, ingot_tensor matrix) {
    return weight->transposed ? ingot_transpose(matrix, -2, -1) : matrix;
}

static bool is_mxfp4(const ingot_model *model, const ig_weight *weight) {
    return ig_packing_of(&model->network, weight)->format == INGOT_MXFP4;
}

// Only fresh values are ever packed into MXFP4, and they are as good in any order.
static ingot_status pack(const ingot_model *model, ingot_params *original, const ig_weight *weight,
                         int32_t *words, size_t count) {
    ingot_graph *graph = ingot_graph_new(original);
    ingot_tensor matrix = ingot_param(graph, weight->name, NULL);
    if (!is_mxfp4(model, weight))
        matrix = reorient(weight, matrix);
    return compute(graph, ingot_quantize_nf4(matrix, ig_packing_of(&model->network, weight)), words,
                   count * sizeof *words);
}

static ingot_status expand(const ingot_model *model, const ig_weight *weight, float *values) {
    ingot_shape shape = weight->desc.shape;
    for (int axis = 1; axis <= 2 && weight->transposed; axis++)
        shape.dims[shape.rank - axis] = weight->desc.shape.dims[shape.rank - 3 + axis];
    ingot_graph *graph = ingot_graph_new(model->params);
    ingot_tensor matrix = ingot_dequantize_nf4(ingot_param(graph, weight->name, NULL), shape,
                                               ig_packing_of(&model->network, weight));
    return compute(graph, reorient(weight, matrix), values,
                   (size_t)ingot_shape_count(shape) * sizeof *values);
}

bool ig_model_quantizes(const ingot_model *model, const ig_weight *weight) {
    return ingot_params_find(model->params, weight->name)->dtype == INGOT_I32;
}

ingot_status ig_model_write_quantized(ingot_model *model, const ig_weight *weight,
                                      const ig_stored_tensor *stored) {
    size_t count = (size_t)ingot_shape_count(ingot_params_find(model->params, weight->name)->shape);
    int32_t *words = ig_allocate(count, sizeof *words);
    ingot_params *original = NULL;
    ingot_status status =
        words ? hold_original(model, weight, stored, &original) : INGOT_ERROR_MEMORY;
    if (!status)
        status = pack(model, original, weight, words, count);
    ingot_params_free(original);
    if (!status)
        status = ingot_params_write(model->params, weight->name, INGOT_SLOT_VALUE, INGOT_I32, words,
                                    count);
    free(words);
    return status ? ig_fail_in(status, "quantizing %s", weight->name) : INGOT_OK;
}

ingot_status ig_model_copy_quantized(ingot_model *model, const ig_weight *weight,
                                     const ig_quantized *stored) {
    size_t count = (size_t)ingot_shape_count(ingot_params_find(model->params, weight->name)->shape);
    int32_t *words = ig_allocate(count, sizeof *words);
    if (!words)
        return INGOT_ERROR_MEMORY;
    ig_quantized_copy(stored, words);
    ingot_status status =
        ingot_params_write(model->params, weight->name, INGOT_SLOT_VALUE, INGOT_I32, words, count);
    free(words);
    return status;
}

ingot_status ig_model_read_weight(const ingot_model *model, const ig_weight *weight, bool expanded,
                                  float *values) {
    size_t count = ig_weight_count(weight);
    if (!ig_model_quantizes(model, weight))
        return ingot_params_read(model->params, weight->name, INGOT_SLOT_VALUE, INGOT_F32, values,
                                 count);
    if (expanded || is_mxfp4(model, weight)) // which has no other original
        return expand(model, weight, values);
    if (model->weights) {
        const ig_stored_tensor *stored;
        IG_TRY(ig_model_get_tensor(model, weight, &stored));
        ig_convert(values, INGOT_F32, stored->data, stored->dtype, count);
        ig_release_weight(model->weights, weight, stored);
        return INGOT_OK;
    }
    ingot_params *original = NULL;
    ingot_status status = hold_original(model, weight, NULL, &original);
    if (!status)
        status =
            ingot_params_read(original, weight->name, INGOT_SLOT_VALUE, INGOT_F32, values, count);
    ingot_params_free(original);
    return status;
}
