// Adding an adapter into the weights of its base, on the host.
#include "model/adapter.h"

#include <stdlib.h>
#include <string.h>

ingot_status ig_read_parameter(ingot_params *params, const char *name, float **values) {
    size_t count = (size_t)ingot_shape_count(ingot_params_find(params, name)->shape);
    *values = ig_allocate(count, sizeof(float));
    return *values ? ingot_params_read(params, name, INGOT_SLOT_VALUE, INGOT_F32, *values, count)
                   : INGOT_ERROR_MEMORY;
}

// Gives the factor `name` with its rank as the outer axis: [rank, size].
static ingot_status read_factor(ingot_params *params, const char *name, bool transpose,
                                float **factor) {
    ingot_shape shape = ingot_params_find(params, name)->shape;
    size_t rows = (size_t)shape.dims[0], columns = (size_t)shape.dims[1];
    float *stored = NULL;
    *factor = ig_allocate(rows * columns, sizeof(float));
    ingot_status status = *factor ? ig_read_parameter(params, name, &stored) : INGOT_ERROR_MEMORY;
    for (size_t i = 0; !status && i < rows * columns; i++)
        (*factor)[transpose ? i % columns * rows + i / columns : i] = stored[i];
    free(stored);
    return status;
}

// A factor as [rank, size], whose rows are `step` apart.
typedef struct factor_rows {
    const float *first;
    size_t size, step;
} factor_rows;

// values [left.size, right.size] += scale * the transpose of left times right.
static void add_product(ig_lora_size lora, factor_rows left, factor_rows right, float *values) {
    for (size_t row = 0; row < left.size; row++) {
        float *restrict to = values + row * right.size;
        for (size_t k = 0; k < (size_t)lora.rank; k++) {
            float weight = lora.scale * left.first[k * left.step + row];
            const float *restrict from = right.first + k * right.step;
            for (size_t column = 0; column < right.size; column++)
                to[column] += weight * from[column];
        }
    }
}

static ingot_status replace_rows(const ig_ids *rows, ingot_params *params, const char *name,
                                 size_t width, float *values) {
    float *trained;
    ingot_status status = ig_read_parameter(params, name, &trained);
    for (size_t i = 0; !status && i < rows->count; i++)
        memcpy(values + (size_t)rows->items[i] * width, trained + i * width, width * sizeof(float));
    free(trained);
    return status;
}

ingot_status ig_adapter_merge(const ig_adapter *adapter, const ig_config *config,
                              ingot_params *params, const ig_weight *weight, float *values) {
    const ig_ids *rows = &adapter->rows[weight->module == &config->head ? IG_HEAD : IG_EMBEDDING];
    if (weight->role == IG_WEIGHT_TOKENS && rows->count)
        return replace_rows(rows, params, ig_module_name(weight, IG_ADAPTER_ROWS).text,
                            (size_t)config->width, values);
    bool stacked = weight->role == IG_WEIGHT_EXPERTS;
    if ((weight->role != IG_WEIGHT_LINEAR && weight->role != IG_WEIGHT_ROUTER && !stacked) ||
        !ig_adapter_covers(adapter, weight))
        return INGOT_OK;
    float *a = NULL, *b = NULL;
    ingot_status status =
        read_factor(params, ig_factor_name(adapter, weight, IG_ADAPTER_A).text, false, &a);
    if (!status)
        status = read_factor(params, ig_factor_name(adapter, weight, IG_ADAPTER_B).text, true, &b);
    const int64_t *dims = weight->desc.shape.dims;
    size_t count = stacked ? (size_t)dims[0] : 1;
    size_t outputs = (size_t)dims[stacked + weight->transposed];
    size_t inputs = (size_t)dims[stacked + !weight->transposed];
    ig_lora_size lora = ig_adapter_size(adapter, weight);
    for (size_t i = 0; i < count && !status; i++) {
        factor_rows of_a = {a + i * (size_t)lora.rank * inputs, inputs, inputs};
        factor_rows of_b = {b + i * outputs, outputs, count * outputs};
        add_product(lora, weight->transposed ? of_a : of_b, weight->transposed ? of_b : of_a,
                    values + i * inputs * outputs);
    }
    free(a);
    free(b);
    return status;
}
