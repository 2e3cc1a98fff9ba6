// Attention written out in other ops, so that a debug plan can keep its scores and probabilities.
#include "ops/ops.h"

#include <math.h>

// [batch * tokens, key_heads * group * head_size] as [batch, key_heads, group * tokens, head_size].
static ingot_tensor by_key_head(ingot_tensor x, const ig_attention *sizes, uint32_t group) {
    int64_t tokens = ig_row_count(x) / sizes->batch;
    x = ingot_reshape(
        x, INGOT_SHAPE(sizes->batch, tokens, (int64_t)sizes->key_heads * group, sizes->head_size));
    return ingot_reshape(ingot_transpose(x, 1, 2), INGOT_SHAPE(sizes->batch, sizes->key_heads,
                                                               group * tokens, sizes->head_size));
}

// Whether the range of each of the `rows` holds each key of its own item: [batch, 1, rows, keys].
static ingot_tensor mask_of(ingot_tensor ranges, uint32_t rows, const ig_attention *sizes) {
    float *numbers = ig_graph_allocate(ranges.graph, sizes->keys, sizeof *numbers);
    for (uint32_t i = 0; numbers && i < sizes->keys; i++)
        numbers[i] = (float)i;
    ingot_tensor keys =
        ingot_constant(ranges.graph, INGOT_F32,
                       INGOT_SHAPE(sizes->batch, 1, 1, sizes->keys / sizes->batch), numbers);
    ranges = ingot_cast(ingot_slice(ranges, 0, 0, rows), INGOT_F32);
    ranges = ingot_reshape(ranges, INGOT_SHAPE(sizes->batch, 1, -1, 2));
    ingot_tensor from = ingot_compare(keys, INGOT_GREATER_EQUAL, ingot_slice(ranges, 3, 0, 1));
    return ingot_mul(from, ingot_compare(keys, INGOT_LESS, ingot_slice(ranges, 3, 1, 1)));
}

// Over the last axis of [batch, heads, queries, keys], with each head's sink as one more score.
static ingot_tensor softmax_beside(ingot_tensor scores, ingot_tensor sinks) {
    if (!ig_present(sinks))
        return ingot_softmax(scores, -1, 1);
    ingot_shape column = ingot_tensor_shape(scores);
    column.dims[3] = 1;
    sinks = ig_broadcast(ingot_reshape(sinks, INGOT_SHAPE(-1, 1, 1)), column);
    ingot_tensor all = ingot_softmax(ingot_concat((ingot_tensor[]){scores, sinks}, 2, 3), -1, 1);
    return ingot_slice(all, 3, 0, ig_column_count(scores));
}

ingot_tensor ig_unfused_attention(const ingot_tensor *in, const ig_attention *sizes,
                                  const char *name) {
    ingot_graph *graph = in[0].graph;
    uint32_t group = sizes->heads / sizes->key_heads;
    ingot_tensor q = by_key_head(in[0], sizes, group);
    ingot_tensor k = by_key_head(in[1], sizes, 1);
    ingot_tensor v = by_key_head(in[2], sizes, 1);
    ingot_tensor mask = mask_of(in[3], sizes->queries, sizes);
    if (sizes->tree) // with as many queries as keys
        mask = ingot_mul(mask, ingot_transpose(mask_of(in[4], sizes->keys, sizes), 2, 3));
    ingot_tensor zero = ingot_number(graph, 0);

    ingot_tensor products = ingot_matmul(q, k, &(ingot_matmul_desc){.transpose_b = true});
    ingot_shape by_head =
        INGOT_SHAPE(sizes->batch, sizes->heads, sizes->queries / sizes->batch, -1);
    ingot_tensor scores = ingot_reshape(ingot_cast(products, INGOT_F32), by_head);
    scores = ingot_scale(scores, sizes->scale);
    scores = ingot_where(mask, scores, ingot_number(graph, -INFINITY));
    ingot_named(scores, ig_part_name(graph, name, "scores"));

    ingot_tensor sees_any = ingot_max(mask, INGOT_KEPT_AXES(3));
    ingot_tensor weights = softmax_beside(ingot_where(sees_any, scores, zero), in[5]);
    weights = ingot_where(mask, weights, zero);
    ingot_named(weights, ig_part_name(graph, name, "probabilities"));

    ingot_tensor out = ingot_matmul(ingot_reshape(weights, ingot_tensor_shape(products)), v, NULL);
    out = ingot_transpose(ingot_reshape(out, by_head), 1, 2);
    return ingot_reshape(out, ingot_tensor_shape(in[0]));
}
