// The norm of each head of a row: of the queries or keys (QK-norm) with the RoPE after it, or of a
// recurrent block's result with the gate after it. It is written as a reshape, an RMS norm and a
// reshape back, and this op reads and writes the rows where they lie.
#include "ops/ops.h"

#include "ops/head_norm.k"

typedef struct settings {
    uint32_t head_size;
    float eps;
} settings;

enum { X, GAIN, TABLE, GATE, DY };
enum { DX, D_GAIN, D_GATE };

// What the launches of both passes have in common.
typedef struct job {
    settings how;
    ig_rows x, table, gate;
    ig_view gain;
    uint32_t heads, group_heads;
    ig_grid grid;
} job;

static job job_of(const ig_node *node, ig_emitter *emitter) {
    job j = {*(const settings *)node->attributes, ig_rows_of(node->in[X]),
             ig_rows_of(node->in[TABLE]), ig_rows_of(node->in[GATE]),
             ig_dense(emitter, node->in[GAIN])};
    j.heads = j.x.columns / j.how.head_size;
    uint64_t across = ig_divide_up(j.heads, HEAD_STRIP / j.how.head_size);
    j.group_heads = (uint32_t)ig_divide_up(j.heads, across);
    j.grid = (ig_grid){
        (uint32_t)(ig_divide_up(j.x.rows, HEAD_TOKENS) * ig_divide_up(j.heads, j.group_heads)),
        j.group_heads * j.how.head_size / 2, j.how.head_size / 2 | j.x.stride | j.gate.stride};
    return j;
}

#define HEAD_KERNEL(name, j, ...)                                                                  \
    IG_KERNEL(name, (j).grid, .x = (j).x.view, .gain = (j).gain, .table = (j).table.view,          \
              .rows = (j).x.rows, .heads = (j).heads, .head_size = (j).how.head_size,              \
              .group_heads = (j).group_heads, .table_rows = (j).table.rows,                        \
              .x_stride = (j).x.stride, .gate = (j).gate.view, .gate_stride = (j).gate.stride,     \
              .eps = (j).how.eps, __VA_ARGS__)

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    job j = job_of(node, emitter);
    ig_rows dy = ig_rows_of(node->in[DY]), dx = ig_rows_if_used(node->out[DX]);
    ig_rows d_gain = ig_rows_if_used(node->out[D_GAIN]), shares = {0};
    if (d_gain.view.buffer)
        shares = ig_scratch_rows(emitter, INGOT_F32, j.grid.groups, j.how.head_size);
    else
        j.grid.span *= IG_MIN(j.x.rows, HEAD_TOKENS);
    ig_rows d_gate = ig_rows_if_used(node->out[D_GATE]);
    j.grid.sizes |= dy.stride | dx.stride | d_gate.stride;
    ig_emit(emitter,
            HEAD_KERNEL(head_norm_backward, j, .dy = dy.view, .dx = dx.view, .d_gain = shares.view,
                        .dy_stride = dy.stride, .dx_stride = dx.stride, .d_gate = d_gate.view,
                        .d_gate_stride = d_gate.stride));
    ig_emit_column_sums(emitter, d_gain, shares);
}

static const ig_op backward_op = {
    "head_norm_backward",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .adds = 1 << D_GAIN,
    .lower = lower_backward,
};

static void head_norm_gradient(ig_node *node, const ig_flow *flow) {
    const settings *how = node->attributes;
    const ig_node *backward =
        IG_NODE(NULL, &backward_op,
                IG_IN(node->in[X], node->in[GAIN], node->in[TABLE], node->in[GATE], flow->out[0]),
                IG_OUT(ig_type_of(node->in[X]), {INGOT_F32, INGOT_SHAPE(how->head_size)},
                       ig_type_of(node->in[GATE])),
                IG_ATTRIBUTES(*how));
    flow->in[X] = ig_output(backward, DX);
    flow->in[GAIN] = ig_output(backward, D_GAIN);
    flow->in[GATE] = ig_output(backward, D_GATE);
}

static void lower_head_norm(ig_node *node, ig_emitter *emitter) {
    job j = job_of(node, emitter);
    ig_rows y = ig_rows_of(node->out[0]);
    j.grid.span *= IG_MIN(j.x.rows, HEAD_TOKENS);
    j.grid.sizes |= y.stride;
    ig_emit(emitter, HEAD_KERNEL(head_norm, j, .y = y.view, .y_stride = y.stride));
}

static const ig_op head_norm_op = {
    "head_norm",
    IG_OP_ANY_TYPE | IG_OP_STRIDED,
    .gradient = head_norm_gradient,
    .lower = lower_head_norm,
};

// `x` is the norm's own operand, or has the same numbers in rows of several heads.
static ingot_tensor record(ig_rms_norm norm, ingot_tensor x, ingot_tensor table,
                           ingot_dtype dtype) {
    settings how = {ig_column_count(norm.x), norm.eps};
    if (ig_count(x) == 0 || how.head_size % 32 != 0 || how.head_size > HEAD_STRIP ||
        ig_column_count(x) % how.head_size != 0)
        return INGOT_NONE;
    return IG_RECORD(NULL, &head_norm_op, IG_IN(x, norm.gain, table, INGOT_NONE),
                     IG_OUT({dtype, ingot_tensor_shape(x)}), IG_ATTRIBUTES(how));
}

void ig_fuse_head_norm(ig_node *reshape) {
    ig_rms_norm norm = ig_sole_rms_norm_of(reshape->in[0]);
    const ig_node *heads = ig_made_by(norm.x, &ig_reshape_op);
    ig_type result = ig_type_of(reshape->out[0]);
    if (heads && ig_shape_equal(ingot_tensor_shape(heads->in[0]), result.shape))
        ig_replace(reshape->out[0], record(norm, heads->in[0], INGOT_NONE, result.dtype));
}

static const ig_node *sole_plain_norm(ingot_tensor x) {
    const ig_node *norm = ig_sole_source(x, &head_norm_op);
    return norm && !ig_present(norm->in[TABLE]) && !ig_present(norm->in[GATE]) ? norm : NULL;
}

ingot_tensor ig_gated_head_norm(ingot_tensor x, ingot_tensor gate, ingot_dtype dtype) {
    const ig_node *norm = sole_plain_norm(x);
    return norm ? IG_RECORD(NULL, &head_norm_op,
                            IG_IN(norm->in[X], norm->in[GAIN], INGOT_NONE, gate),
                            IG_OUT({dtype, ingot_tensor_shape(x)}), IG_ATTRIBUTES_OF(norm))
                : INGOT_NONE;
}

ingot_tensor ig_rotated_head_norm(ingot_tensor x, ingot_tensor table, ingot_dtype dtype) {
    ig_rms_norm single = ig_sole_rms_norm_of(x); // of a row that is one head
    if (ig_present(single.x) && ig_column_count(x) == ig_column_count(table))
        return record(single, single.x, table, dtype);
    const ig_node *norm = sole_plain_norm(x);
    if (!norm || ((const settings *)norm->attributes)->head_size != ig_column_count(table))
        return INGOT_NONE;
    return IG_RECORD(NULL, &head_norm_op, IG_IN(norm->in[X], norm->in[GAIN], table, INGOT_NONE),
                     IG_OUT({dtype, ingot_tensor_shape(x)}), IG_ATTRIBUTES_OF(norm));
}
