// Picking rows by number.
#include "ops/ops.h"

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
    ig_view blocks = ig_scratch(emitter, INGOT_I32, (uint64_t)count * 2);
    ig_grid grid = {(uint32_t)ig_divide_up(count, SORT_BLOCK), 4 * IG_MIN(count, SORT_BLOCK),
                    .spread = true};
    ig_emit(emitter, IG_KERNEL(sort_id_blocks, grid, .ids = ids, .blocks = blocks, .count = count));
    if (grid.groups == 1)
        return blocks;
    ig_view sorted = ig_scratch(emitter, INGOT_I32, (uint64_t)count * 2);
    grid = (ig_grid){(uint32_t)ig_divide_up(count, SORT_SPAN), 8 * SORT_SPAN, .spread = true};
    ig_emit(emitter,
            IG_KERNEL(merge_id_blocks, grid, .blocks = blocks, .sorted = sorted, .count = count));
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
    // Where runs are long, taller tiles leave fewer groups with nothing to do.
    uint32_t height = IG_MIN(IG_MAX(dy.rows / IG_MAX(table.rows, 1U), 1U), 4U);
    ig_tiles tiles = ig_tile_columns(dy.rows, dy.columns, height, dy.stride);
    tiles.grid.sizes = grid.sizes;
    tiles.grid.spread = true;
    table.view.untouched = (table.rows - IG_MIN(table.rows, dy.rows)) * table.columns;
    ig_emit(emitter,
            IG_TILED_KERNEL(add_runs, tiles, .dy = dy.view, .sorted = sorted, .blocks = sums,
                            .table = table.view, .dy_stride = dy.stride, .table_rows = table.rows));
}

void ig_emit_add_rows(ig_emitter *emitter, ig_rows table, ig_rows dy, ig_view ids) {
    enum { MOST_SORTED = 16384 }; // the merge's work grows with the square of this
    if (ig_has_one_lane(emitter) && table.view.dtype == INGOT_F32) {
        table.view.untouched = (table.rows - IG_MIN(table.rows, dy.rows)) * table.columns;
        ig_grid grid = {ID_CLASSES, dy.rows * dy.columns / ID_CLASSES, dy.columns | dy.stride};
        ig_emit(emitter, IG_KERNEL(add_rows_in_order, grid, .dy = dy.view, .ids = ids,
                                   .table = table.view, .rows = dy.rows, .columns = dy.columns,
                                   .dy_stride = dy.stride, .table_rows = table.rows));
        return;
    }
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
    ig_emit_add_rows(emitter, table, ig_rows_of(node->in[0]), ids);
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
    ig_param *param = ig_param_of(table);
    if (param)
        param->table = true;
    // How a weight is stored does not set the type of what follows.
    ig_type result = {param ? INGOT_F32 : ingot_tensor_dtype(table), ingot_tensor_shape(ids)};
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
