// The ops that are not in the op table since finite differences cannot judge them: NF4, and the
// eigenproblem.
#include "parity/dump/dump.h"

#include "base/random.h"
#include "base/sizes.h"
#include "ingot/ops.h"

#include <stdlib.h>

static ingot_tensor drawn(ingot_graph *graph, const char *name, ingot_shape shape) {
    static ig_random random;
    int64_t count = ingot_shape_count(shape);
    float *data = allocate(count, sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)(2 * ig_random_uniform(&random) - 1);
    add_tensor(name, shape, data);
    ingot_tensor x = ingot_constant(graph, INGOT_F32, shape, data);
    free(data);
    return x;
}

// Runs the graph and adds each output, an i32 one as its bytes.
static void add_outputs(const ingot_tensor *outputs, const char *const *names, size_t count) {
    ingot_plan *plan;
    assert_ok(ingot_compile(outputs->graph, &(ingot_plan_desc){outputs, count}, &plan));
    assert_ok(ingot_submit(plan));
    for (size_t i = 0; i < count; i++) {
        ingot_shape shape = ingot_tensor_shape(outputs[i]);
        int64_t bytes = 4 * ingot_shape_count(shape);
        void *data = allocate(bytes, 1);
        assert_ok(ingot_read(plan, outputs[i], data, bytes));
        float *each = allocate(bytes, sizeof *each);
        for (int64_t j = 0; j < bytes; j++)
            each[j] = ((const uint8_t *)data)[j];
        if (ingot_tensor_dtype(outputs[i]) == INGOT_I32)
            add_tensor(names[i], INGOT_SHAPE(bytes), each);
        else
            add_tensor(names[i], shape, data);
        free(each);
        free(data);
    }
    ingot_plan_free(plan);
}

static void dump_nf4(ingot_graph *graph, int64_t rows, int64_t columns, ingot_nf4_desc desc) {
    const char *const names[] = {"packed", "expanded", "product", "gradient"};
    ingot_shape shape = INGOT_SHAPE(rows, columns);
    ingot_tensor x = drawn(graph, "x", INGOT_SHAPE(11, columns));
    ingot_tensor y[IG_COUNT(names)];
    y[0] = ingot_quantize_nf4(drawn(graph, "weight", shape), &desc);
    y[1] = ingot_dequantize_nf4(y[0], shape, &desc);
    y[2] = ingot_linear(x, ingot_dequantize_nf4(y[0], shape, &desc), INGOT_NONE);
    ingot_gradients(y[2], drawn(graph, "upstream", INGOT_SHAPE(11, rows)), &x, 1, &y[3]);
    add_outputs(y, names, IG_COUNT(y));
    write_record(json_pack("{ss si sb}", "name", "nf4", "block_size", (int)desc.block_size,
                           "low_first", desc.low_first));
}

static void dump_eigen(ingot_graph *graph, int64_t size) {
    const char *const names[] = {"values", "vectors"};
    ingot_tensor y[IG_COUNT(names)];
    y[0] = ingot_symmetric_eigen(drawn(graph, "matrix", INGOT_SHAPE(size, size)), &y[1]);
    add_outputs(y, names, IG_COUNT(y));
    write_record(json_pack("{ss}", "name", "eigen"));
}

void dump_matrices(void) {
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, NULL, &params));
    ingot_graph *graph = ingot_graph_new(params);
    dump_nf4(graph, 16, 128, (ingot_nf4_desc){64});
    dump_nf4(graph, 13, 37, (ingot_nf4_desc){7, .low_first = true});
    dump_nf4(graph, 1, 1, (ingot_nf4_desc){64});
    const int64_t sizes[] = {1, 2, 37, test_device_is_gpu() ? 521 : 67};
    for (size_t i = 0; i < IG_COUNT(sizes); i++)
        dump_eigen(graph, sizes[i]);
    ingot_graph_free(graph);
    ingot_params_free(params);
}
