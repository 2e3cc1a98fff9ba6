// Layer norm and RMS norm, with the residual addition before them fused in.
#include "ops/ops.h"

#include "ops/norm.k"

#include <math.h>

typedef struct settings {
    bool centre;
    float eps;
} settings;

// So few, as in decoding, leave most of a GPU idle, and each is best given all the lanes it can
// use.
enum { FEW_ROWS = 16 };

enum { X, RESIDUAL, GAIN, BIAS };
enum { Y, STATISTICS, SUM, Y_AGAIN };
// The kernel has one addend, so at most one of the last two is present.
enum { BACK_X, BACK_STATISTICS, BACK_GAIN, BACK_DY, BACK_D_SUM, BACK_DY_AGAIN };
enum { DX, D_GAIN, D_BIAS, DX_AGAIN };

// A row for each group's share of the column sums that `total` is to take, if it is present.
static ig_rows shares_of(ig_emitter *emitter, ig_rows total, uint32_t groups) {
    return total.view.buffer ? ig_scratch_rows(emitter, INGOT_F32, groups, total.columns) : total;
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    uint32_t rows = ig_row_count(node->in[BACK_X]);
    uint32_t columns = ig_column_count(node->in[BACK_X]);
    bool wide = columns > IG_WIDE_ROW;
    ig_grid whole = {0, columns, columns, .spread = wide};
    ig_grid half = {0, columns / 2, columns / 2, .spread = true};
    bool halves =
        columns % 2 == 0 && !ig_takes_one_turn(emitter, whole) && ig_takes_one_turn(emitter, half);
    // More rows a group make fewer shares to sum, once there are groups enough to fill a GPU.
    uint32_t enough = wide ? 256 : halves && columns > IG_WIDE_ROW / 2 ? 512 : 1024;
    uint32_t group_rows = IG_MIN(IG_MAX(rows / enough, 4U), wide ? 128U : 64U);
    ig_grid grid = halves ? half : whole;
    grid.groups = (uint32_t)ig_divide_up(rows, group_rows);
    ig_rows d_gain = ig_rows_if_used(node->out[D_GAIN]);
    ig_rows d_bias = ig_rows_if_used(node->out[D_BIAS]);
    ig_rows gain_shares = shares_of(emitter, d_gain, grid.groups);
    ig_rows bias_shares = shares_of(emitter, d_bias, grid.groups);
    ig_views in = ig_dense_inputs(emitter, node);
    bool to_dy = ig_present(node->in[BACK_DY_AGAIN]);
#define BACKWARD_KERNEL(name, ...)                                                                 \
    IG_KERNEL(name, grid, .x = in.at[BACK_X], .statistics = in.at[BACK_STATISTICS],                \
              .gain = in.at[BACK_GAIN], .dy = in.at[BACK_DY],                                      \
              .addend = in.at[to_dy ? BACK_DY_AGAIN : BACK_D_SUM], .to_dy = to_dy,                 \
              .dx = ig_rows_if_used(node->out[DX]).view,                                           \
              .dx_again = ig_rows_if_used(node->out[DX_AGAIN]).view, .d_gain = gain_shares.view,   \
              .d_bias = bias_shares.view, .rows = rows, .columns = columns,                        \
              .centre = ((const settings *)node->attributes)->centre, __VA_ARGS__)
    ig_emit(emitter, halves ? BACKWARD_KERNEL(norm_backward_halves, .groups = grid.groups)
                            : BACKWARD_KERNEL(norm_backward, .group_rows = group_rows));
    ig_emit_column_sums(emitter, d_gain, gain_shares);
    ig_emit_column_sums(emitter, d_bias, bias_shares);
}

static const ig_op backward_op = {
    "norm_backward",
    IG_OP_ANY_TYPE | IG_OP_TWO_TYPES,
    .adds = 1 << D_GAIN | 1 << D_BIAS,
    .lower = lower_backward,
};

static void norm_gradient(ig_node *node, const ig_flow *flow) {
    const settings *how = node->attributes;
    ingot_tensor x = ig_present(node->in[RESIDUAL]) ? node->out[SUM] : node->in[X];
    ig_type vector = {INGOT_F32, INGOT_SHAPE(ig_column_count(x))};
    flow->in[X] = flow->out[SUM];
    ingot_tensor dy = flow->out[Y], again = flow->out[Y_AGAIN];
    if (ig_present(again) && (!ig_present(dy) || ig_present(flow->out[SUM]))) {
        dy = ig_present(dy) ? ig_add_gradients(dy, again) : again;
        again = INGOT_NONE;
    }
    if (ig_present(dy)) {
        ig_node *backward =
            IG_NODE(NULL, &backward_op,
                    IG_IN(x, node->out[STATISTICS], node->in[GAIN], dy, flow->out[SUM], again),
                    IG_OUT(ig_type_of(x), vector, vector, ig_type_of(x)), IG_ATTRIBUTES(*how));
        flow->in[X] = ig_output(backward, DX);
        flow->in[GAIN] = ig_output(backward, D_GAIN);
        flow->in[BIAS] = ig_output(backward, D_BIAS);
    }
    flow->in[RESIDUAL] = flow->in[X];
}

static void lower_norm(ig_node *node, ig_emitter *emitter) {
    const settings *how = node->attributes;
    uint32_t columns = ig_column_count(node->in[X]);
    if (columns == 0) { // the statistics of nothing would be NaN
        ig_emit_fill(emitter, ig_rows_if_used(node->out[STATISTICS]), 0);
        return;
    }
    uint32_t rows = ig_row_count(node->in[X]);
    ig_grid grid = {rows, columns, columns, .spread = rows <= FEW_ROWS};
    ig_views in = ig_dense_inputs(emitter, node);
    ig_emit(emitter,
            IG_KERNEL(norm, grid, .x = in.at[X], .residual = in.at[RESIDUAL], .gain = in.at[GAIN],
                      .bias = in.at[BIAS], .y = ig_view_of(node->out[Y]),
                      .y_again = ig_rows_if_used(node->out[Y_AGAIN]).view,
                      .statistics = ig_rows_if_used(node->out[STATISTICS]).view,
                      .sum = in.at[RESIDUAL].buffer ? ig_view_of(node->out[SUM]) : in.at[RESIDUAL],
                      .columns = columns, .centre = how->centre, .eps = how->eps));
}

static void fuse_residual(ig_node *node);

static const ig_op norm_op = {
    "norm",
    IG_OP_ANY_TYPE | IG_OP_TWO_TYPES,
    .gradient = norm_gradient,
    .rules[IG_ROUND_PATTERNS] = fuse_residual,
    .lower = lower_norm,
};

static const ig_op add_norm_op = {
    "add_norm",
    IG_OP_ANY_TYPE | IG_OP_TWO_TYPES,
    .gradient = norm_gradient,
    .lower = lower_norm,
};

static ig_node *record_norm(const ingot_tensor in[4], ingot_dtype result, ingot_dtype sum,
                            settings how) {
    ingot_shape shape = ingot_tensor_shape(in[X]);
    ig_type statistics = {INGOT_F32, INGOT_SHAPE(ig_row_count(in[X]), 2)};
    return IG_NODE(NULL, ig_present(in[RESIDUAL]) ? &add_norm_op : &norm_op, in, 4,
                   IG_OUT({result, shape}, statistics, {sum, shape}, {result, shape}),
                   IG_ATTRIBUTES(how));
}

// A region that is recomputed would have to keep both terms, where it now keeps their sum.
static void fuse_residual(ig_node *node) {
    const ig_node *add = ig_plain_sum_of(node->in[X]);
    if (!add || (node->region > 0 && add->region != node->region) ||
        ig_needs(node->in[GAIN], add) || ig_needs(node->in[BIAS], add))
        return;
    const ig_node *fused =
        record_norm((ingot_tensor[]){add->in[0], add->in[1], node->in[GAIN], node->in[BIAS]},
                    ingot_tensor_dtype(node->out[Y]), ingot_tensor_dtype(node->in[X]),
                    *(const settings *)node->attributes);
    if (fused)
        ig_get(fused->out[Y_AGAIN])->dtype = ingot_tensor_dtype(node->out[Y_AGAIN]);
    ig_replace(node->in[X], ig_output(fused, SUM));
    ig_replace(node->out[Y_AGAIN], ig_output(fused, Y_AGAIN));
    ig_replace(node->out[STATISTICS], ig_output(fused, STATISTICS));
    ig_replace(node->out[Y], ig_output(fused, Y));
}

ig_rms_norm ig_sole_rms_norm_of(ingot_tensor y) {
    const ig_node *node = ig_sole_source(y, &norm_op);
    const settings *how = node ? node->attributes : NULL;
    if (!how || how->centre || ig_get(node->out[STATISTICS])->uses > 0 ||
        ig_get(node->out[Y_AGAIN])->uses > 0)
        return (ig_rms_norm){0};
    return (ig_rms_norm){node->in[X], node->in[GAIN], how->eps};
}

static ingot_tensor norm(const char *op, ingot_tensor x, ingot_tensor gain, ingot_tensor bias,
                         settings how) {
    int last = -1;
    if (!IG_ENTER(op, 1, x, gain, bias) || !ig_check_floating(op, "x", x) ||
        !ig_check_axis(op, x, &last) ||
        !ig_check_vector(op, "the gain", gain, ig_column_count(x)) ||
        !ig_check_vector(op, "the bias", bias, ig_column_count(x)))
        return INGOT_NONE;
    if (!(how.eps >= 0 && isfinite(how.eps)))
        return ig_refuse(x.graph, op, "eps is %g; it must be 0 or more, such as 1e-5", how.eps);
    return ig_output(
        record_norm((ingot_tensor[]){x, INGOT_NONE, gain, bias}, INGOT_F32, INGOT_F32, how), Y);
}

ingot_tensor ingot_layer_norm(ingot_tensor x, ingot_tensor gain, ingot_tensor bias, float eps) {
    return norm("layer_norm", x, gain, bias, (settings){true, eps});
}

ingot_tensor ingot_rms_norm(ingot_tensor x, ingot_tensor gain, float eps) {
    return norm("rms_norm", x, gain, INGOT_NONE, (settings){false, eps});
}
