// Picking rows and elements by number.
#include "ops/ops.h"

#include "device/kernel_args.h"

#include "ops/gather.k"

#include <inttypes.h>
#include <math.h>

void ig_emit_gather(ig_emitter *emitter, ig_rows to, ig_rows table, ig_view ids, float missing) {
    if (table.rows == 0) {
        ig_emit_fill(emitter, to, missing);
        return;
    }
    if (table.rows > to.rows)
        table.view.untouched += (table.rows - to.rows) * table.columns;
    enum { STRIP = 256 };
    bool repeats = to.rows > table.rows && !ig_has_one_lane(emitter);
    ig_tiles tiles =
        repeats ? ig_tile_strips(to, STRIP, table.stride) : ig_tile_rows(to, table.stride);
    ig_launch launch = IG_TILED_KERNEL(
        gather_rows, tiles, .table = table.view, .ids = ids, .y = to.view, .table_rows = table.rows,
        .table_stride = table.stride, .y_stride = to.stride, .missing = missing);
    ig_emit(emitter, launch);
}

static ig_view sort_ids(ig_emitter *emitter, ig_view ids, uint32_t count) {
    ig_view blocks = ig_scratch(emitter, INGOT_I32, count);
    ig_view places = ig_scratch(emitter, INGOT_I32, count);
    ig_view sorted = ig_scratch(emitter, INGOT_I32, (uint64_t)count * 2);
    ig_grid grid = {(uint32_t)ig_divide_up(count, SORT_SPAN), 8 * SORT_SPAN};
    ig_emit(emitter, IG_KERNEL(sort_id_blocks, grid, .ids = ids, .blocks = blocks, .places = places,
                               .count = count));
    ig_emit(emitter, IG_KERNEL(merge_id_blocks, grid, .ids = ids, .blocks = blocks,
                               .places = places, .sorted = sorted, .count = count));
    return sorted;
}

static void add_rows(ig_emitter *emitter, ig_rows table, ig_rows dy, ig_view ids) {
    uint32_t blocks = dy.rows / RUN_BLOCK;
    ig_view sorted = sort_ids(emitter, ids, dy.rows);
    ig_view sums = ig_scratch(emitter, INGOT_F32, (uint64_t)blocks * dy.columns);
    ig_grid grid = {blocks, dy.columns, dy.columns | dy.stride};
    // Which of the two kernels reads a row depends on the ids. A profile counts each in the second.
    ig_view runs = dy.view;
    runs.untouched = (uint32_t)(runs.bytes / ingot_dtype_size(runs.dtype));
    sums.untouched = blocks * dy.columns;
    ig_emit(emitter, IG_KERNEL(sum_run_blocks, grid, .dy = runs, .sorted = sorted, .blocks = sums,
                               .columns = dy.columns, .dy_stride = dy.stride));
    grid.groups = dy.rows;
    grid.spread = dy.columns > IG_WIDE_ROW;
    table.view.untouched = (table.rows - IG_MIN(table.rows, dy.rows)) * table.columns;
    ig_emit(emitter, IG_KERNEL(add_runs, grid, .dy = dy.view, .sorted = sorted, .blocks = sums,
                               .table = table.view, .count = dy.rows, .columns = dy.columns,
                               .dy_stride = dy.stride, .table_rows = table.rows));
}

static void add_all_rows(ig_emitter *emitter, ig_rows table, ig_rows dy, ig_view ids) {
    enum { MOST_SORTED = 16384 }; // the merge's work grows with the square of this
    for (uint32_t row = 0; row < dy.rows; row += MOST_SORTED) {
        uint32_t count = IG_MIN(dy.rows - row, (uint32_t)MOST_SORTED);
        add_rows(emitter, table, ig_part(dy, row, count, 0, dy.columns),
                 ig_subview(ids, row, count));
    }
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    ig_rows table = ig_rows_of(node->out[0]);
    ig_view ids = ig_dense(emitter, node->in[1]);
    ig_emit_fill(emitter, table, 0);
    add_all_rows(emitter, table, ig_rows_of(node->in[0]), ids);
}

static const ig_op backward_op = {"gather_rows_backward", .adds = 1, .lower = lower_backward};

static void gather_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[0] = IG_RECORD(NULL, &backward_op, IG_IN(flow->out[0], node->in[1]),
                            IG_OUT({INGOT_F32, ingot_tensor_shape(node->in[0])}));
}

static void lower_gather(ig_node *node, ig_emitter *emitter) {
    ig_emit_gather(emitter, ig_rows_of(node->out[0]), ig_rows_of(node->in[0]),
                   ig_dense(emitter, node->in[1]), NAN);
}

static const ig_op gather_op = {
    "gather_rows",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .gradient = gather_gradient,
    .lower = lower_gather,
};

ingot_tensor ig_gather(ingot_tensor table, ingot_tensor ids) {
    if (!IG_ENTER(gather_op.name, 2, table, ids))
        return INGOT_NONE;
    // How a weight is stored does not set the type of what follows.
    ig_type result = {ig_param_of(table) ? INGOT_F32 : ingot_tensor_dtype(table),
                      ingot_tensor_shape(ids)};
    result.shape.dims[result.shape.rank++] = ig_column_count(table);
    return IG_RECORD(NULL, &gather_op, IG_IN(table, ids), IG_OUT(result));
}

const ig_node *ig_movable_gather(ingot_tensor x) {
    const ig_node *gather = ig_sole_source(x, &gather_op);
    return gather && ingot_tensor_dtype(x) == INGOT_F32 &&
                   ingot_tensor_dtype(gather->in[0]) == INGOT_F32 &&
                   !ig_get(gather->in[0])->mutable && !ig_get(gather->in[1])->mutable
               ? gather
               : NULL;
}

ingot_tensor ingot_gather_rows(ingot_tensor table, ingot_tensor ids) {
    const char *op = "gather_rows";
    ingot_shape places = ingot_tensor_shape(ids);
    if (!IG_ENTER(op, 2, table, ids) || !ig_check_floating(op, "the table", table) ||
        !ig_check_ints(op, "the ids", ids, places))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(table);
    if (shape.rank != 2 || places.rank == INGOT_MAX_RANK)
        return ig_refuse(table.graph, op,
                         "the table is %s and the ids %s; the table must have 2 "
                         "axes, and the ids fewer than %d",
                         ig_shape_text(shape).text, ig_shape_text(places).text, INGOT_MAX_RANK);
    return ig_gather(table, ig_checked_ids(ids, shape.dims[0], false,
                                           "gather_rows reads a table of %" PRId64 " rows",
                                           shape.dims[0]));
}

// As gather.k has them.
typedef struct picking {
    uint32_t size, picks, inner;
} picking;

#define PICKING_KERNEL(name, how, elements, ...)                                                   \
    IG_KERNEL(name,                                                                                \
              ((ig_grid){(uint32_t)ig_divide_up(elements, PICK_SPAN), PICK_SPAN, .spread = true}), \
              .count = (elements), .size = (how)->size, .picks = (how)->picks,                     \
              .inner = (how)->inner, __VA_ARGS__)

static void lower_picks_backward(ig_node *node, ig_emitter *emitter) {
    // Where lanes that each walk a line finish sooner than a sort.
    enum { FEW_PICKS = 64, MANY_LINES = 128, MOST_PICKS = 16384 };
    const picking *how = node->attributes;
    uint32_t count = ig_count(node->in[0]);
    uint32_t lines = count / IG_MAX(how->picks, 1U);
    ig_rows dx = ig_rows_of(node->out[0]);
    ig_view dy = ig_dense(emitter, node->in[0]);
    ig_view indices = ig_dense(emitter, node->in[1]);
    ig_emit_fill(emitter, dx, 0);
    if (how->picks <= (lines < MANY_LINES ? FEW_PICKS : MOST_PICKS)) {
        ig_grid grid = {(uint32_t)ig_divide_up(lines, LINE_SPAN), 8 * LINE_SPAN};
        ig_emit(emitter, IG_KERNEL(add_picks, grid, .dy = dy, .indices = indices, .dx = dx.view,
                                   .lines = lines, .size = how->size, .picks = how->picks,
                                   .inner = how->inner));
        return;
    }
    ig_view elements = ig_scratch(emitter, INGOT_I32, count);
    ig_emit(emitter, PICKING_KERNEL(pick, how, count, .indices = indices, .elements = elements));
    add_all_rows(emitter, ig_as_rows(dx.view, ig_count(node->out[0]), 1), ig_as_rows(dy, count, 1),
                 elements);
}

static const ig_op picks_backward_op = {"gather_backward", .adds = 1,
                                        .lower = lower_picks_backward};

static void picks_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[0] = IG_RECORD(NULL, &picks_backward_op, IG_IN(flow->out[0], node->in[1]),
                            IG_OUT({INGOT_F32, ingot_tensor_shape(node->in[0])}),
                            IG_ATTRIBUTES(*(const picking *)node->attributes));
}

static void lower_picks(ig_node *node, ig_emitter *emitter) {
    const picking *how = node->attributes;
    ig_rows y = ig_rows_of(node->out[0]);
    if (how->size == 0) {
        ig_emit_fill(emitter, y, NAN);
        return;
    }
    ig_view x = ig_dense(emitter, node->in[0]);
    ig_view indices = ig_dense(emitter, node->in[1]);
    ig_emit(emitter,
            PICKING_KERNEL(pick, how, y.rows * y.columns, .x = x, .indices = indices, .y = y.view));
}

static const ig_op picks_op = {"gather", IG_OP_ANY_TYPE, .gradient = picks_gradient,
                               .lower = lower_picks};

ingot_tensor ingot_gather(ingot_tensor x, int axis, ingot_tensor indices) {
    const char *op = "gather";
    if (!IG_ENTER(op, 2, x, indices) || !ig_check_floating(op, "x", x) ||
        !ig_check_axis(op, x, &axis))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    ingot_shape picked = shape;
    picked.dims[axis] = ingot_tensor_shape(indices).dims[axis];
    if (!ig_check_ints(op, "the indices", indices, picked))
        return INGOT_NONE;
    indices = ig_checked_ids(indices, shape.dims[axis], false,
                             "gather picks from %" PRId64 " elements", shape.dims[axis]);
    picking how = {(uint32_t)shape.dims[axis], (uint32_t)picked.dims[axis],
                   ig_axes_size(shape, axis + 1, shape.rank)};
    return IG_RECORD(NULL, &picks_op, IG_IN(x, indices), IG_OUT({ingot_tensor_dtype(x), picked}),
                     IG_ATTRIBUTES(how));
}
