// Sums and extremes over one axis. A long one takes several launches, each summing the last one's
// partial sums in a fixed order, so the result has the same bits on every run.
#include "ops/ops.h"

#include "ops/sum.k"

typedef struct extent {
    uint32_t outer, size;
    int sign; // as the kernels take it
} extent;

static ig_view partial_sums(ig_emitter *emitter, ig_rows to, bool last, uint64_t count) {
    return last ? to.view : ig_scratch(emitter, INGOT_F32, count);
}

static void sum_strips(ig_emitter *emitter, ig_rows to, ig_rows from) {
    ig_grid grid = {(uint32_t)ig_divide_up(from.columns, STRIP_COLUMNS), from.rows * STRIP_COLUMNS,
                    from.columns | from.stride | STRIP_COLUMNS, .spread = true};
    ig_emit(emitter,
            IG_KERNEL(sum_strips, grid, .x = from.view, .y = to.view, .rows = from.rows,
                      .columns = from.columns, .x_stride = from.stride, .accumulate = to.adds));
}

uint32_t ig_rows_to_fold(ig_rows rows) {
    enum { LEAST_ROWS = 2048, WIDE = 256 };
    uint32_t fold = 1;
    while (ig_is_dense(rows) && rows.rows > LEAST_ROWS && rows.rows % (2 * fold) == 0 &&
           fold * rows.columns < WIDE)
        fold *= 2;
    return fold;
}

// Taller tiles leave fewer partial sums, once there are lanes enough to fill a GPU.
static uint32_t tile_height(const ig_emitter *emitter, ig_rows from) {
    if (ig_has_one_lane(emitter)) // long rows are a stream each, and its caches follow only a few
        return from.columns >= 1024 ? 16 : 32;
    uint64_t count = (uint64_t)from.rows * from.columns;
    return count >= 1 << 26 ? 128 : count >= 1 << 25 ? 64 : 32;
}

// `from` is `blocks` blocks of equally many rows, and `to` has a row for each.
static void sum_blocks(ig_emitter *emitter, ig_rows to, ig_rows from, uint32_t blocks, int sign) {
    enum { LAST_ROWS = 32, STRIP_ROWS = 4096 };
    for (bool last = false; !last;) {
        uint32_t rows = from.rows / blocks;
        last = rows <= LAST_ROWS;
        // A CPU has no lanes to spread over the rows.
        if (!last && rows <= STRIP_ROWS && blocks == 1 && sign == 0 && !ig_has_one_lane(emitter)) {
            sum_strips(emitter, to, from);
            return;
        }
        uint32_t columns = from.columns, fold = blocks == 1 ? ig_rows_to_fold(from) : 1;
        if (fold > 1)
            from = ig_as_rows(from.view, rows /= fold, fold * columns);
        ig_tiles tiles = ig_tile_columns(rows, from.columns,
                                         last ? rows : tile_height(emitter, from), from.stride);
        tiles.grid.spread = true;
        tiles.grid.groups *= blocks;
        tiles.grid.sizes |= from.stride;
        uint32_t count = blocks * (uint32_t)ig_divide_up(rows, tiles.tile_rows);
        ig_view sums = partial_sums(emitter, to, last, (uint64_t)count * from.columns);
        ig_emit(emitter, IG_TILED_KERNEL(sum_columns, tiles, .x = from.view, .y = sums,
                                         .x_stride = from.stride, .accumulate = last && to.adds,
                                         .sign = sign));
        from = ig_as_rows(sums, count * fold, columns);
    }
}

static void sum_each_row(ig_emitter *emitter, ig_rows to, ig_rows from, int sign) {
    enum {
        SPAN = 2048 // short enough that the rounding errors of one lane stay small
    };
    // With rows enough to fill a GPU, its lanes take a few more turns and spare a launch.
    uint32_t span = ig_has_one_lane(emitter) || from.rows < 1024 ? SPAN : 4 * SPAN;
    // So do the lanes of a large group, if there is little to sum.
    bool at_once = !ig_has_one_lane(emitter) && from.rows == 1 && from.columns <= 8 * SPAN;
    span = at_once ? 8 * SPAN : span;
    for (bool last = false; !last;) {
        uint32_t across = (uint32_t)ig_divide_up(from.columns, span);
        last = across == 1;
        ig_grid grid = {from.rows * across, IG_MIN(from.columns, at_once ? span : SPAN),
                        from.columns | from.stride, .spread = at_once};
        ig_view sums = partial_sums(emitter, to, last, grid.groups);
        ig_emit(emitter, IG_KERNEL(sum_rows, grid, .x = from.view, .y = sums,
                                   .columns = from.columns, .span = span, .x_stride = from.stride,
                                   .accumulate = last && to.adds, .sign = sign));
        from = ig_as_rows(sums, from.rows, across);
    }
}

void ig_emit_column_sums(ig_emitter *emitter, ig_rows to, ig_rows from) {
    if (from.rows == 0 || from.columns == 0)
        ig_emit_fill(emitter, to, 0);
    else if (from.columns == 1 && ig_is_dense(from))
        sum_each_row(emitter, to, ig_as_rows(from.view, 1, from.rows), 0);
    else
        sum_blocks(emitter, to, from, 1, 0);
}

static void lower_sum(ig_node *node, ig_emitter *emitter) {
    const extent *over = node->attributes;
    ig_rows to = ig_rows_of(node->out[0]);
    ig_rows from = ig_rows_of(node->in[0]);
    uint32_t inner = ig_count(node->out[0]) / over->outer;
    if (over->size == 0) {
        ig_emit_fill(emitter, to, 0);
        return;
    }
    uint32_t columns = inner == 1 ? over->size : inner;
    if (from.columns != columns)
        from = ig_as_rows(ig_dense(emitter, node->in[0]), ig_count(node->in[0]) / columns, columns);
    if (inner == 1)
        sum_each_row(emitter, to, from, over->sign);
    else
        sum_blocks(emitter, to, from, over->outer, over->sign);
}

static void sum_gradient(ig_node *node, const ig_flow *flow) {
    const extent *over = node->attributes;
    int64_t inner = ig_count(node->out[0]) / IG_MAX(over->outer, 1U);
    ingot_tensor dy = ingot_reshape(flow->out[0], INGOT_SHAPE(over->outer, 1, inner));
    flow->in[0] = ingot_reshape(ig_broadcast(dy, INGOT_SHAPE(over->outer, over->size, inner)),
                                ingot_tensor_shape(node->in[0]));
}

// A bias's gradient comes out of the activation's backward pass, which has the values in hand.
// A gain's is a sum of products, which need not be written first.
static void fuse_sum(ig_node *node) {
    const extent *over = node->attributes;
    const ig_node *mul = ig_sole_plain_product_of(node->in[0]);
    if (mul)
        ig_replace(node->out[0],
                   ig_sum_of_products(node, mul->in[0], mul->in[1], over->outer, over->size));
    ingot_tensor sums = ig_sums_from_activation(node->in[0]);
    if (ig_present(sums) && over->outer == 1 && over->size == ig_row_count(node->in[0]) &&
        ig_shape_equal(ingot_tensor_shape(sums), ingot_tensor_shape(node->out[0])) &&
        ingot_tensor_dtype(node->out[0]) == INGOT_F32)
        ig_replace(node->out[0], sums);
}

static const ig_op sum_op = {
    "sum",
    IG_OP_ANY_TYPE,
    .adds = 1,
    .gradient = sum_gradient,
    .rules[IG_ROUND_FINAL] = fuse_sum,
    .lower = lower_sum,
};

ingot_tensor ig_sum_middle(ingot_tensor x, uint32_t outer, uint32_t size, ig_type result) {
    extent over = {outer, size};
    return IG_RECORD(NULL, &sum_op, IG_IN(x), IG_OUT(result), IG_ATTRIBUTES(over));
}

ingot_tensor ig_column_sums(ingot_tensor x) {
    return ig_sum_middle(x, 1, ig_row_count(x),
                         (ig_type){INGOT_F32, INGOT_SHAPE(ig_column_count(x))});
}

static const ig_op extreme_op = {"max", IG_OP_ANY_TYPE | IG_OP_CONSTANT, .lower = lower_sum};

ingot_tensor ig_extreme_middle(ingot_tensor x, uint32_t outer, uint32_t size, int sign,
                               ig_type result) {
    extent over = {outer, size, sign};
    return IG_RECORD(NULL, &extreme_op, IG_IN(x), IG_OUT(result), IG_ATTRIBUTES(over));
}
