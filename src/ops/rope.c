// Rotary position embeddings. The sines and cosines are a node of their own, which all layers
// share.
#include "ops/ops.h"

#include "ops/rope.k"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct rotation {
    uint32_t head_size, rotated, neighbours;
    float direction, gain;
} rotation;

static void lower_table(ig_node *node, ig_emitter *emitter) {
    uint32_t count = ig_count(node->out[0]) / 2;
    ig_grid grid = {(uint32_t)ig_divide_up(count, 256), 1024};
    ig_view positions = ig_dense(emitter, node->in[0]);
    ig_rows frequencies = ig_rows_of(node->in[1]);
    ig_emit(emitter,
            IG_KERNEL(rope_table, grid, .positions = positions, .frequencies = frequencies.view,
                      .stride = frequencies.rows > 1 ? frequencies.stride : 0,
                      .table = ig_view_of(node->out[0]), .count = count,
                      .width = ig_column_count(node->out[0]) / 2,
                      .neighbours = *(const uint32_t *)node->attributes));
}

static const ig_op table_op = {"rope_table", IG_OP_SHARED | IG_OP_CONSTANT, .lower = lower_table};

// A node rotates one tensor or two. Input i + X becomes output i.
enum { TABLE, X };

static void emit_rotation(const ig_node *node, ig_emitter *emitter, ig_rows x, ig_rows y) {
    const rotation *how = node->attributes;
    ig_rows table = ig_rows_of(node->in[TABLE]);
    uint32_t width = table.columns / 2;
    uint32_t heads = x.columns / how->head_size;
    uint32_t group_heads = IG_MAX(1024 / width, 1U);
    ig_grid grid = {(uint32_t)ig_divide_up((uint64_t)x.rows * heads, group_heads),
                    group_heads * width, width | how->head_size | x.stride | y.stride};
    ig_emit(emitter,
            IG_KERNEL(rope, grid, .x = x.view, .table = table.view, .y = y.view,
                      .total_heads = x.rows * heads, .group_heads = group_heads, .heads = heads,
                      .head_size = how->head_size, .table_rows = table.rows, .x_stride = x.stride,
                      .y_stride = y.stride, .neighbours = how->neighbours, .rotated = how->rotated,
                      .direction = how->direction, .gain = how->gain));
}

// One launch serves two tensors that lie side by side.
static void lower_rope(ig_node *node, ig_emitter *emitter) {
    ig_rows x[2] = {0}, y[2] = {0};
    for (int i = 0; i < node->out_count; i++) {
        x[i] = ig_rows_of(node->in[X + i]);
        y[i] = ig_rows_of(node->out[i]);
    }
    int left = ig_continues(x[1], x[0]);
    uint32_t columns = x[0].columns + x[1].columns;
    bool joined = ig_continues(x[left], x[!left]) && ig_continues(y[left], y[!left]);
    if (joined)
        emit_rotation(node, emitter, ig_part(x[left], 0, x->rows, 0, columns),
                      ig_part(y[left], 0, y->rows, 0, columns));
    for (int i = 0; i < node->out_count && !joined; i++)
        emit_rotation(node, emitter, x[i], y[i]);
}

static bool keeps_type(const ig_node *node, int i) {
    return ingot_tensor_dtype(node->in[X + i]) == ingot_tensor_dtype(node->out[i]);
}

// It works in place: in the backward pass where its result is wanted,
static void claim_operands(ig_node *node) {
    for (int i = 0; i < node->out_count; i++) {
        const ig_value *x = ig_get(node->in[X + i]);
        if (ig_get(node->out[i])->parent && x->uses == 1 && x->node->op->flags & IG_OP_STRIDED &&
            ig_is_unplaced(node->in[X + i]) && keeps_type(node, i))
            ig_place_in(node->in[X + i], node->out[i], 0, true);
    }
}

// and in the forward pass where its operand lies.
static void place_results(ig_node *node, ig_emitter *emitter) {
    for (int i = 0; i < node->out_count && !emitter->plain; i++)
        if (ig_is_unplaced(node->out[i]) && ig_is_expendable(node->in[X + i]) &&
            keeps_type(node, i))
            ig_place_in(node->out[i], node->in[X + i], 0, true);
}

static void rope_gradient(ig_node *node, const ig_flow *flow) {
    rotation back = *(const rotation *)node->attributes;
    back.direction = -back.direction;
    flow->in[X] = IG_RECORD(NULL, node->op, IG_IN(node->in[TABLE], flow->out[0]),
                            IG_OUT(ig_type_of(flow->out[0])), IG_ATTRIBUTES(back));
}

static const ig_node *source_of(ingot_tensor x) {
    while (ig_made_by(x, &ig_reshape_op))
        x = ig_get(x)->node->in[0];
    return ig_get(x)->node;
}

// Queries and keys that come from one node, such as the split of a joint matmul or attention's
// backward pass, are rotated by one node.
static void pair_up(ig_node *node) {
    for (size_t i = 0; i < node->graph->nodes.count && !node->dead && node->out_count == 1; i++) {
        const ig_node *other = node->graph->nodes.items[i];
        if (other == node || other->op != node->op || other->dead || other->out_count > 1 ||
            other->region != node->region || !ig_same(other->in[TABLE], node->in[TABLE]) ||
            source_of(other->in[X]) != source_of(node->in[X]) ||
            memcmp(other->attributes, node->attributes, node->attribute_bytes) != 0)
            continue;
        const ig_node *both = IG_NODE(
            NULL, node->op, IG_IN(node->in[TABLE], node->in[X], other->in[X]),
            IG_OUT(ig_type_of(node->out[0]), ig_type_of(other->out[0])), IG_ATTRIBUTES_OF(node));
        ig_replace(node->out[0], ig_output(both, 0));
        ig_replace(other->out[0], ig_output(both, 1));
    }
}

static void fuse_with_norm(ig_node *node) {
    const rotation *how = node->attributes;
    if (!how->neighbours && how->direction == 1 && how->gain == 1 && how->rotated == how->head_size)
        ig_replace(node->out[0], ig_rotated_head_norm(node->in[X], node->in[TABLE],
                                                      ingot_tensor_dtype(node->out[0])));
}

static const ig_op rope_op = {
    "rope",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .gradient = rope_gradient,
    .rules[IG_ROUND_LEFTOVER] = fuse_with_norm,
    .rules[IG_ROUND_FINAL] = pair_up,
    .claim = claim_operands,
    .place = place_results,
    .lower = lower_rope,
};

ingot_tensor ig_unrotated(ingot_tensor x, uint32_t head_size, ingot_tensor *table) {
    const ig_node *node = ig_made_by(x, &rope_op);
    const rotation *how = node ? node->attributes : NULL;
    if (!how || how->neighbours || how->head_size != head_size || how->rotated != head_size ||
        how->direction != 1 || how->gain != 1)
        return INGOT_NONE;
    *table = node->in[TABLE];
    return node->in[X];
}

static ingot_tensor frequencies_of(ingot_graph *graph, const ingot_rope_desc *desc,
                                   int64_t rotated) {
    int64_t pairs = rotated / 2;
    if (ig_present(desc->token_frequencies))
        return desc->token_frequencies;
    if (desc->frequencies)
        return ingot_constant(graph, INGOT_F32, INGOT_SHAPE(pairs), desc->frequencies);
    float *values = ig_graph_allocate(graph, (size_t)pairs, sizeof *values);
    float base = desc->base != 0 ? desc->base : 10000;
    for (int64_t i = 0; values && i < pairs; i++) // in f32, as transformers computes them
        values[i] = 1 / powf(base, (float)(2 * i) / (float)rotated);
    return ingot_constant(graph, INGOT_F32, INGOT_SHAPE(pairs), values);
}

ingot_tensor ingot_rope(ingot_tensor x, ingot_tensor positions, const ingot_rope_desc *desc) {
    ingot_graph *graph =
        IG_ENTER("rope", 2, x, positions, desc ? desc->token_frequencies : INGOT_NONE);
    if (!graph || !ig_check_floating("rope", "x", x) ||
        !IG_CHECK_DESC(graph, ingot_rope_desc, desc))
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
    int64_t rotated = desc->rotated_size ? desc->rotated_size : head_size;
    if (rotated < 0 || rotated % 2 || rotated > head_size)
        return ig_refuse(graph, "rope",
                         "rotated_size is %" PRId64 "; it must be even and at most head_size",
                         rotated);
    if (!isfinite(desc->gain))
        return ig_refuse(graph, "rope", "the gain is %g; it must be finite", desc->gain);
    ingot_shape tokens = shape;
    tokens.rank--;
    if (ingot_tensor_shape(positions).rank == 1)
        tokens = INGOT_SHAPE(shape.dims[shape.rank - 2]);
    if (!ig_check_ints("rope", "the positions", positions, tokens))
        return INGOT_NONE;
    ingot_tensor given = desc->token_frequencies;
    ingot_shape wanted = INGOT_SHAPE(ig_count(positions), rotated / 2);
    if (ig_present(given) && (ingot_tensor_dtype(given) != INGOT_F32 ||
                              !ig_shape_equal(ingot_tensor_shape(given), wanted)))
        return ig_refuse(graph, "rope", "token_frequencies is %s; it must be f32 %s",
                         ig_type_text(given).text, ig_shape_text(wanted).text);

    rotation how = {(uint32_t)head_size, (uint32_t)rotated, desc->neighbours, 1,
                    desc->gain != 0 ? desc->gain : 1};
    ig_type angles = {INGOT_F32,
                      INGOT_SHAPE(ig_count(positions), rotated * (how.neighbours ? 2 : 1))};
    ingot_tensor table =
        IG_RECORD(graph, &table_op, IG_IN(positions, frequencies_of(graph, desc, rotated)),
                  IG_OUT(angles), IG_ATTRIBUTES(how.neighbours));
    return IG_RECORD(graph, &rope_op, IG_IN(table, x), IG_OUT(ig_type_of(x)), IG_ATTRIBUTES(how));
}
