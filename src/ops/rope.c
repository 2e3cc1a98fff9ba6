// Rotary position embeddings. The sines and cosines are a node of their own, which all layers
// share.
#include "ops/ops.h"

#include "device/kernel_args.h"

#include "ops/rope.k"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct rotation {
    uint32_t head_size, neighbours;
    float direction;
} rotation;

static void lower_table(ig_node *node, ig_emitter *emitter) {
    uint32_t count = ig_count(node->out[0]) / 2;
    ig_grid grid = {(uint32_t)ig_divide_up(count, 256), 1024};
    ig_view positions = ig_dense(emitter, node->in[0]);
    ig_emit(emitter, IG_KERNEL(rope_table, grid, .positions = positions,
                               .frequencies = ig_rows_of(node->in[1]).view,
                               .table = ig_rows_of(node->out[0]).view, .count = count,
                               .width = ig_column_count(node->out[0]) / 2,
                               .neighbours = *(const uint32_t *)node->attributes));
}

static const ig_op table_op = {"rope_table", IG_OP_SHARED, .lower = lower_table};

static bool continues(ig_rows left, ig_rows right) {
    uint64_t row_bytes = left.columns * ingot_dtype_size(left.view.dtype);
    return left.view.buffer == right.view.buffer && left.stride == right.stride &&
           left.rows == right.rows && left.view.offset + row_bytes == right.view.offset &&
           left.columns + right.columns <= left.stride;
}

// Queries and keys from one product lie side by side, and then one launch rotates both: this takes
// back the previous node's launch, and widens x and y over its columns.
static void absorb_neighbour(const ig_node *node, ig_emitter *emitter, ig_rows *x, ig_rows *y) {
    const ig_node *other = emitter->previous;
    if (emitter->plain || !other || other->op != node->op || !ig_same(other->in[1], node->in[1]))
        return;
    const rotation *one = node->attributes;
    const rotation *two = other->attributes;
    ig_rows other_x = ig_rows_of(other->in[0]);
    ig_rows other_y = ig_rows_of(other->out[0]);
    bool before = continues(other_x, *x) && continues(other_y, *y);
    bool after = continues(*x, other_x) && continues(*y, other_y);
    bool alone = emitter->launches.items[emitter->launches.count - 1].views[0].bytes ==
                 other_x.view.bytes; // it has not absorbed one itself
    if (one->head_size != two->head_size || one->neighbours != two->neighbours ||
        one->direction != two->direction || !alone || !(before || after))
        return;
    uint32_t columns = x->columns + other_x.columns;
    *x = ig_part(before ? other_x : *x, 0, x->rows, 0, columns);
    *y = ig_part(before ? other_y : *y, 0, y->rows, 0, columns);
    emitter->launches.count--;
}

static void lower_rope(ig_node *node, ig_emitter *emitter) {
    const rotation *how = node->attributes;
    ig_rows x = ig_rows_of(node->in[0]);
    ig_rows table = ig_rows_of(node->in[1]);
    ig_rows y = ig_rows_of(node->out[0]);
    absorb_neighbour(node, emitter, &x, &y);
    uint32_t width = table.columns / 2;
    uint32_t heads = x.columns / how->head_size;
    uint32_t group_heads = IG_MAX(1024 / width, 1U);
    ig_grid grid = {(uint32_t)ig_divide_up((uint64_t)x.rows * heads, group_heads),
                    group_heads * width, width | x.stride | y.stride};
    ig_emit(emitter, IG_KERNEL(rope, grid, .x = x.view, .table = table.view, .y = y.view,
                               .total_heads = x.rows * heads, .group_heads = group_heads,
                               .heads = heads, .head_size = how->head_size,
                               .table_rows = table.rows, .x_stride = x.stride, .y_stride = y.stride,
                               .neighbours = how->neighbours, .direction = how->direction));
}

static bool keeps_type(const ig_node *node) {
    return ingot_tensor_dtype(node->in[0]) == ingot_tensor_dtype(node->out[0]);
}

// It works in place: in the backward pass where its result is wanted,
static void claim_operand(ig_node *node) {
    const ig_value *x = ig_get(node->in[0]);
    if (ig_get(node->out[0])->parent && x->uses == 1 && x->node->op->flags & IG_OP_STRIDED &&
        ig_is_unplaced(node->in[0]) && keeps_type(node))
        ig_place_in(node->in[0], node->out[0], 0, true);
}

// and in the forward pass where its operand lies.
static void place_result(ig_node *node, ig_emitter *emitter) {
    if (!emitter->plain && ig_is_unplaced(node->out[0]) && ig_is_expendable(node->in[0]) &&
        keeps_type(node))
        ig_place_in(node->out[0], node->in[0], 0, true);
}

static void rope_gradient(ig_node *node, const ig_flow *flow) {
    rotation back = *(const rotation *)node->attributes;
    back.direction = -back.direction;
    flow->in[0] = IG_RECORD(NULL, node->op, IG_IN(flow->out[0], node->in[1]),
                            IG_OUT(ig_type_of(flow->out[0])), IG_ATTRIBUTES(back));
}

static const ig_op rope_op = {
    "rope",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .gradient = rope_gradient,
    .claim = claim_operand,
    .place = place_result,
    .lower = lower_rope,
};

static ingot_tensor frequencies_of(ingot_graph *graph, const ingot_rope_desc *desc) {
    int64_t pairs = desc->head_size / 2;
    if (desc->frequencies)
        return ingot_constant(graph, INGOT_F32, INGOT_SHAPE(pairs), desc->frequencies);
    float *values = ig_allocate((size_t)pairs, sizeof *values);
    if (!values) {
        ig_note(graph, INGOT_ERROR_MEMORY);
        return INGOT_NONE;
    }
    float base = desc->base != 0 ? desc->base : 10000;
    for (int64_t i = 0; i < pairs; i++) // in f32, as transformers computes them
        values[i] = 1 / powf(base, (float)(2 * i) / (float)desc->head_size);
    ingot_tensor frequencies = ingot_constant(graph, INGOT_F32, INGOT_SHAPE(pairs), values);
    free(values);
    return frequencies;
}

ingot_tensor ingot_rope(ingot_tensor x, ingot_tensor positions, const ingot_rope_desc *desc) {
    ingot_graph *graph = IG_ENTER("rope", 2, x, positions);
    if (!graph || !ig_check_floating("rope", "x", x))
        return INGOT_NONE;
    if (!ig_note(graph, IG_CHECK_RESERVED(ingot_rope_desc, desc)))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    int64_t head_size = desc ? desc->head_size : 0;
    if (shape.rank < 2 || head_size <= 0 || head_size % 2 || head_size > IG_MAX_ELEMENTS ||
        ig_column_count(x) % head_size)
        return ig_refuse(graph, "rope",
                         "x is %s and head_size %" PRId64 "; x must be [tokens, "
                         "heads * head_size], with an even head_size",
                         ig_shape_text(shape).text, head_size);
    if (!(desc->base >= 0 && isfinite(desc->base)))
        return ig_refuse(graph, "rope", "the base is %g; it must be positive", desc->base);
    ingot_shape tokens = shape;
    tokens.rank--;
    if (ingot_tensor_shape(positions).rank == 1)
        tokens = INGOT_SHAPE(shape.dims[shape.rank - 2]);
    if (!ig_check_ints("rope", "the positions", positions, tokens))
        return INGOT_NONE;

    rotation how = {(uint32_t)head_size, desc->neighbours, 1};
    ig_type angles = {INGOT_F32,
                      INGOT_SHAPE(ig_count(positions), head_size * (how.neighbours ? 2 : 1))};
    ingot_tensor table = IG_RECORD(graph, &table_op, IG_IN(positions, frequencies_of(graph, desc)),
                                   IG_OUT(angles), IG_ATTRIBUTES(how.neighbours));
    return IG_RECORD(graph, &rope_op, IG_IN(x, table), IG_OUT(ig_type_of(x)), IG_ATTRIBUTES(how));
}
