// Reading and writing rows by number: embeddings, and the assignment that KV caches use.
#include "ops/ops.h"

#include "device/kernel_args.h"

#include "ops/gather.k"

#include <inttypes.h>
#include <math.h>

// Tiles that keep rows apart, since each has an id of its own.
static ig_tiles tile_rows_apart(ig_rows rows, uint32_t other_stride) {
    ig_tiles tiles = IG_TILE(rows, (ig_rows){.rows = 2, .columns = 1});
    tiles.grid.sizes |= other_stride;
    return tiles;
}

void ig_emit_gather(ig_emitter *emitter, ig_rows to, ig_rows table, ig_view ids, float missing) {
    ig_tiles tiles = tile_rows_apart(to, table.stride);
    ig_launch launch = IG_TILED_KERNEL(
        gather_rows, tiles, .table = table.view, .ids = ids, .y = to.view, .table_rows = table.rows,
        .table_stride = table.stride, .y_stride = to.stride, .missing = missing);
    ig_emit(emitter, launch);
}

static void add_rows(ig_emitter *emitter, ig_rows table, ig_rows dy, ig_view ids) {
    uint32_t blocks = dy.rows / RUN_BLOCK;
    ig_view sorted = ig_scratch(emitter, INGOT_I32, (uint64_t)dy.rows * 2);
    ig_view sums = ig_scratch(emitter, INGOT_F32, (uint64_t)blocks * dy.columns);
    ig_grid grid = {dy.rows, IG_MIN(dy.rows, 1024U)};
    ig_emit(emitter, IG_KERNEL(sort_ids, grid, .ids = ids, .sorted = sorted, .count = dy.rows));
    grid = (ig_grid){blocks, dy.columns, dy.columns | dy.stride};
    ig_emit(emitter, IG_KERNEL(sum_run_blocks, grid, .dy = dy.view, .sorted = sorted,
                               .blocks = sums, .columns = dy.columns, .dy_stride = dy.stride));
    grid.groups = dy.rows;
    ig_emit(emitter, IG_KERNEL(add_runs, grid, .dy = dy.view, .sorted = sorted, .blocks = sums,
                               .table = table.view, .count = dy.rows, .columns = dy.columns,
                               .dy_stride = dy.stride, .table_rows = table.rows));
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    enum {
        MOST_SORTED = 16384
    }; // the sort's work grows with the square of this
    ig_rows table = ig_rows_of(node->out[0]);
    ig_rows dy = ig_rows_of(node->in[0]);
    ig_view ids = ig_dense(emitter, node->in[1]);
    ig_emit_fill(emitter, table, 0);
    for (uint32_t row = 0; row < dy.rows; row += MOST_SORTED) {
        uint32_t count = IG_MIN(dy.rows - row, (uint32_t)MOST_SORTED);
        add_rows(emitter, table, ig_part(dy, row, count, 0, dy.columns),
                 ig_subview(ids, row, count));
    }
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

static size_t find_stray_id(const int32_t *ids, size_t count, int64_t rows) {
    size_t i = 0;
    while (i < count && ids[i] >= 0 && ids[i] < rows)
        i++;
    return i;
}

ingot_tensor ingot_gather_rows(ingot_tensor table, ingot_tensor ids) {
    const char *op = "gather_rows";
    ig_type result = {ingot_tensor_dtype(table), ingot_tensor_shape(ids)};
    if (!IG_ENTER(op, 2, table, ids) || !ig_check_floating(op, "the table", table) ||
        !ig_check_ints(op, "the ids", ids, result.shape))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(table);
    if (shape.rank != 2 || result.shape.rank == INGOT_MAX_RANK)
        return ig_refuse(table.graph, op,
                         "the table is %s and the ids %s; the table must have 2 "
                         "axes, and the ids fewer than %d",
                         ig_shape_text(shape).text, ig_shape_text(result.shape).text,
                         INGOT_MAX_RANK);
    ig_check_on_write(ids, find_stray_id, shape.dims[0],
                      "gather_rows reads a table of %" PRId64 " rows", shape.dims[0]);
    result.shape.dims[result.shape.rank++] = shape.dims[1];
    if (ig_param_of(table)) // how a weight is stored does not set the type of what follows
        result.dtype = INGOT_F32;
    return IG_RECORD(NULL, &gather_op, IG_IN(table, ids), IG_OUT(result));
}

static void place_assignment(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    ig_place_in(node->out[0], node->in[0], 0, false);
}

static void lower_assignment(ig_node *node, ig_emitter *emitter) {
    ig_rows table = ig_rows_of(node->in[0]);
    ig_rows x = ig_rows_of(node->in[2]);
    ig_tiles tiles = tile_rows_apart(x, 0);
    ig_view ids = ig_dense(emitter, node->in[1]);
    ig_emit(emitter,
            IG_TILED_KERNEL(assign_rows, tiles, .x = x.view, .ids = ids, .table = table.view,
                            .table_rows = table.rows, .x_stride = x.stride));
}

static const ig_op assignment_op = {
    "assign_rows",
    IG_OP_STORED | IG_OP_EFFECT | IG_OP_OVERWRITES,
    .place = place_assignment,
    .lower = lower_assignment,
};

ingot_tensor ingot_assign_rows(ingot_tensor state, ingot_tensor rows, ingot_tensor values) {
    const char *op = "assign_rows";
    if (!IG_ENTER(op, 3, state, rows, values) || !ig_check_floating(op, "the state", state) ||
        !ig_check_floating(op, "the values", values))
        return INGOT_NONE;
    if (!ig_get(state)->mutable)
        return ig_refuse(state.graph, op,
                         "only a parameter with the role INGOT_PARAM_STATE can "
                         "be assigned to");
    ingot_shape shape = ingot_tensor_shape(values);
    if (ingot_tensor_shape(state).rank != 2 || shape.rank != 2 ||
        ig_column_count(state) != ig_column_count(values))
        return ig_refuse(state.graph, op,
                         "the state %s and the values %s must be matrices of one "
                         "width",
                         ig_type_text(state).text, ig_type_text(values).text);
    if (!ig_check_ints(op, "the rows", rows, INGOT_SHAPE(shape.dims[0])))
        return INGOT_NONE;
    if (ig_same(values, state))
        values = ig_copy(values);
    ingot_tensor assigned =
        IG_RECORD(NULL, &assignment_op, IG_IN(state, rows, values), IG_OUT(ig_type_of(state)));
    if (ig_present(assigned)) {
        ig_get(assigned)->mutable = true;
        ig_get(assigned)->name = ig_get(state)->name;
    }
    return assigned;
}
