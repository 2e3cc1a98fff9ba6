#include "support/tensors.h"

#include "base/dtype.h"

#include <stdlib.h>

void *allocate(int64_t count, size_t size) {
    void *memory = calloc(count > 0 ? count : 1, size);
    require(memory, "out of memory");
    return memory;
}

void write_floats(ingot_plan *plan, ingot_tensor input, const float *data) {
    ingot_dtype dtype = ingot_tensor_dtype(input);
    int64_t count = ingot_shape_count(ingot_tensor_shape(input));
    void *stored = allocate(count, ingot_dtype_size(dtype));
    ig_convert(stored, dtype, data, INGOT_F32, count);
    assert_ok(ingot_write(plan, input, stored, count * ingot_dtype_size(dtype)));
    free(stored);
}

float *read_floats(ingot_plan *plan, ingot_tensor output) {
    ingot_dtype dtype = ingot_tensor_dtype(output);
    int64_t count = ingot_shape_count(ingot_tensor_shape(output));
    void *stored = allocate(count, ingot_dtype_size(dtype));
    assert_ok(ingot_read(plan, output, stored, count * ingot_dtype_size(dtype)));
    float *data = allocate(count, sizeof(float));
    for (int64_t i = 0; i < count && dtype == INGOT_I32; i++)
        data[i] = (float)((const int32_t *)stored)[i];
    if (dtype != INGOT_I32)
        ig_convert(data, INGOT_F32, stored, dtype, count);
    free(stored);
    return data;
}

float *read_slot(ingot_params *params, const char *name, ingot_slot slot) {
    const ingot_param_desc *desc = ingot_params_find(params, name);
    require(desc, "no parameter is named %s", name);
    int64_t count = ingot_shape_count(desc->shape);
    float *data = allocate(count, sizeof(float));
    assert_ok(ingot_params_read(params, name, slot, INGOT_F32, data, count));
    return data;
}
