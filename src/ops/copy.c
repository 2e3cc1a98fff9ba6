// Copies, casts and scaling, and the tiles that every elementwise kernel works in.
#include "ops/ops.h"

#include "base/dtype.h"
#include "device/kernel_args.h"

#include "ops/copy.k"

static ig_tiles make_tiles(uint32_t rows, uint32_t columns, uint32_t tile_rows,
                           uint32_t most_columns, uint32_t strides) {
    enum { COLUMN_STEP = 64 };
    if (rows == 0 || columns == 0)
        return (ig_tiles){0};
    uint64_t across = ig_divide_up(columns, most_columns);
    uint32_t tile_columns = (uint32_t)ig_round_up(ig_divide_up(columns, across), COLUMN_STEP);
    ig_tiles tiles = {rows, columns, IG_MIN(tile_rows, rows), IG_MIN(tile_columns, columns)};
    tiles.grid = (ig_grid){
        .groups = (uint32_t)(ig_divide_up(rows, tile_rows) * ig_divide_up(columns, tile_columns)),
        .span = tiles.tile_columns,
        .sizes = columns | (rows > 1 ? strides : 0),
    };
    return tiles;
}

ig_tiles ig_tile_columns(uint32_t rows, uint32_t columns, uint32_t tile_rows, uint32_t strides) {
    return make_tiles(rows, columns, tile_rows, 1024, strides);
}

ig_tiles ig_tile_squares(uint32_t rows, uint32_t columns) {
    ig_tiles tiles = make_tiles(rows, columns, 4096 / IG_MIN(IG_MAX(columns, 1U), 64U), 64, 0);
    tiles.grid.span *= tiles.tile_rows;
    return tiles;
}

// Small tiles while there are too few to fill a GPU, then larger ones that cost less to start.
static uint32_t tile_elements(ig_rows rows) {
    uint64_t count = (uint64_t)rows.rows * rows.columns;
    return count < (1 << 17) ? 256 : count < (1 << 22) ? 1024 : 4096;
}

ig_tiles ig_tile_strips(ig_rows rows, uint32_t most_columns, uint32_t strides) {
    uint32_t elements = tile_elements(rows);
    uint32_t height = IG_MAX(elements / IG_MAX(IG_MIN(rows.columns, most_columns), 1U), 1U);
    ig_tiles tiles =
        make_tiles(rows.rows, rows.columns, height, IG_MIN(elements, most_columns), rows.stride);
    tiles.grid.span *= tiles.tile_rows;
    tiles.grid.sizes |= strides;
    return tiles;
}

ig_tiles ig_tile_rows(ig_rows rows, uint32_t strides) {
    return ig_tile_strips(rows, UINT32_MAX, strides);
}

ig_tiles ig_tile(const ig_rows *operands, int count) {
    uint32_t strides = 0;
    bool dense = true;
    for (int i = 0; i < count; i++) {
        strides |= operands[i].stride;
        dense &= ig_is_dense(operands[i]);
    }
    if (!dense)
        return ig_tile_rows(operands[0], strides);
    return make_tiles(1, operands[0].rows * operands[0].columns, 1, tile_elements(operands[0]), 0);
}

ig_launch ig_scale_launch(ig_rows to, ig_rows from, float factor) {
    ig_tiles tiles = IG_TILE(to, from);
    ig_launch launch =
        IG_TILED_KERNEL(copy, tiles, .x = from.view, .y = to.view, .x_stride = from.stride,
                        .y_stride = to.stride, .accumulate = to.adds, .factor = factor);
    launch.kernel.overwrites = !to.adds;
    return launch;
}

void ig_emit_copy(ig_emitter *emitter, ig_rows to, ig_rows from) {
    if (ig_is_floating(to.view.dtype) && ig_is_floating(from.view.dtype)) {
        ig_emit(emitter, ig_scale_launch(to, from, 1));
        return;
    }
    ig_tiles tiles = IG_TILE(to, from);
    ig_emit(emitter,
            IG_TILED_KERNEL(copy_ints, tiles, .x = from.view, .y = to.view, .x_stride = from.stride,
                            .y_stride = to.stride, .x_is_int = from.view.dtype == INGOT_I32,
                            .y_is_int = to.view.dtype == INGOT_I32));
}

void ig_emit_fill(ig_emitter *emitter, ig_rows to, float value) {
    if (!to.adds || value != 0)
        ig_emit(emitter, ig_scale_launch(to, (ig_rows){0}, value));
}

ig_rows ig_dense_as(ig_emitter *emitter, ig_rows rows, ingot_dtype dtype) {
    if (!rows.view.buffer || (ig_is_dense(rows) && rows.view.dtype == dtype))
        return rows;
    ig_rows copy = ig_as_rows(ig_scratch(emitter, dtype, (uint64_t)rows.rows * rows.columns),
                              rows.rows, rows.columns);
    ig_emit_copy(emitter, copy, rows);
    return copy;
}

ig_view ig_dense(ig_emitter *emitter, ingot_tensor x) {
    return ig_dense_as(emitter, ig_rows_of(x), ingot_tensor_dtype(x)).view;
}

static void lower_copy(ig_node *node, ig_emitter *emitter) {
    ig_emit_copy(emitter, ig_rows_of(node->out[0]), ig_rows_of(node->in[0]));
}

// A gradient may have any floating type, so it passes through as it is.
static void pass_gradient(ig_node *node, const ig_flow *flow) {
    (void)node;
    flow->in[0] = flow->out[0];
}

static const ig_op copy_op = {"copy", .gradient = pass_gradient, .lower = lower_copy};

ingot_tensor ig_copy(ingot_tensor x) {
    return IG_RECORD(NULL, &copy_op, IG_IN(x), IG_OUT(ig_type_of(x)));
}

// Whether `to` is what `source` widened, and an op computes that.
static bool undoes_widening(const ig_node *source, const ig_value *to) {
    if (source->op != &ig_cast_op || ingot_tensor_dtype(source->out[0]) != INGOT_F32)
        return false;
    const ig_value *first = ig_get(source->in[0]);
    return first->dtype == to->dtype && !first->mutable && first->node->op->lower &&
           !(first->node->op->flags & (IG_OP_STORED | IG_OP_EFFECT));
}

// Gets the value in its new type from the store, or from the op that makes it.
static void fuse_cast(ig_node *node) {
    ingot_tensor x = node->in[0];
    ig_value *from = ig_get(x);
    const ig_value *to = ig_get(node->out[0]);
    const ig_node *source = from->node;
    ingot_tensor last_output = source->out[source->out_count - 1];
    if (!ig_is_floating(from->dtype) || !ig_is_floating(to->dtype))
        return;
    if (source->op->flags & IG_OP_STORED) {
        if (!to->output)
            ig_replace(node->out[0], ig_narrow_param(x, to->dtype));
    } else if (undoes_widening(source, to)) {
        ig_replace(node->out[0], source->in[0]);
    } else if (from->dtype != INGOT_F32 || from->index > 0) {
        return; // widening in the source would undo a rounding
    } else if (source->op->flags & IG_OP_ANY_TYPE && from->uses == 1) {
        from->dtype = to->dtype;
        ig_replace(node->out[0], x);
    } else if (source->op->flags & IG_OP_TWO_TYPES && ig_get(last_output)->uses == 0) {
        ig_get(last_output)->dtype = to->dtype;
        ig_replace(node->out[0], last_output);
    }
}

const ig_op ig_cast_op = {
    "cast",
    IG_OP_SHARED | IG_OP_STRIDED,
    .gradient = pass_gradient,
    .fuse[IG_ROUND_TYPES] = fuse_cast,
    .lower = lower_copy,
};

ingot_tensor ingot_cast(ingot_tensor x, ingot_dtype dtype) {
    ingot_graph *graph = IG_ENTER("cast", 1, x);
    if (!graph)
        return INGOT_NONE;
    if (!ingot_dtype_size(dtype))
        return ig_refuse(graph, "cast", "%d is not an ingot_dtype", dtype);
    if (dtype == ingot_tensor_dtype(x))
        return x;
    return IG_RECORD(graph, &ig_cast_op, IG_IN(x), IG_OUT({dtype, ingot_tensor_shape(x)}));
}

static void scale_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[0] = ingot_scale(flow->out[0], *(const float *)node->attributes);
}

static void lower_scale(ig_node *node, ig_emitter *emitter) {
    ig_emit(emitter, ig_scale_launch(ig_rows_of(node->out[0]), ig_rows_of(node->in[0]),
                                     *(const float *)node->attributes));
}

static const ig_op scale_op = {
    "scale",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .adds = 1,
    .gradient = scale_gradient,
    .fuse[IG_ROUND_TYPES] = ig_pass_permutation,
    .lower = lower_scale,
};

ingot_tensor ingot_scale(ingot_tensor x, float factor) {
    if (!IG_ENTER("scale", 1, x) || !ig_check_floating("scale", "x", x))
        return INGOT_NONE;
    return IG_RECORD(NULL, &scale_op, IG_IN(x), IG_OUT(ig_type_of(x)), IG_ATTRIBUTES(factor));
}

ingot_tensor ingot_neg(ingot_tensor x) {
    return IG_ENTER("neg", 1, x) && ig_check_floating("neg", "x", x) ? ingot_scale(x, -1)
                                                                     : INGOT_NONE;
}
