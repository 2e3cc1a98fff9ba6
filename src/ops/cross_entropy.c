// Cross-entropy, of logits or of the product that would give them: an output head.
//
// A head's logits exist one chunk of rows at a time. Rows with a target are first moved to the
// front, so that a device can skip the products of the chunks that hold none. The backward op
// computes the loss as well, so a training plan drops the forward one and makes each logit once.
#include "ops/nf4.h"

#include "device/kernel_args.h"

#include "ops/cross_entropy.k"

_Static_assert(SKIPPED_LABEL == INGOT_IGNORE_LABEL, // NOLINT(misc-redundant-expression): its point
               "the kernel's number is the header's");

// X is the logits themselves where there is no WEIGHT. Only the backward op has UPSTREAM.
enum { X, WEIGHT, BIAS, LABELS, UPSTREAM };
enum { LOSS, DX, D_WEIGHT, D_BIAS };

typedef struct settings {
    uint32_t classes, mean, transpose_weight;
} settings;

// What the launches of one node share. Gradients that nothing wants are absent.
typedef struct loss_job {
    ig_emitter *emitter;
    const settings *how;
    ig_view labels, upstream, total, sources, places, losses;
    ig_rows weight, bias, d_weight, d_bias;
} loss_job;

static void order_rows(loss_job *job, uint32_t rows, bool compact) {
    ig_emitter *emitter = job->emitter;
    enum { LONG_BLOCK = 32768 }; // so that one launch mostly gives the total
    uint32_t block = compact ? TARGET_BLOCK : LONG_BLOCK;
    uint32_t blocks = (uint32_t)ig_divide_up(rows, block);
    ig_view counts = ig_scratch(emitter, INGOT_I32, blocks);
    job->total = blocks == 1 && !compact ? counts : ig_scratch(emitter, INGOT_I32, 1);
    if (compact) {
        job->sources = ig_scratch(emitter, INGOT_I32, rows);
        job->places = ig_scratch(emitter, INGOT_I32, rows);
    }
    ig_grid grid = {blocks, IG_MIN(block, rows), .spread = true};
    ig_emit(emitter, IG_KERNEL(count_targets, grid, .labels = job->labels, .counts = counts,
                               .rows = rows, .block = block));
    grid = (ig_grid){compact ? blocks : blocks > 1, 4 * TARGET_BLOCK};
    ig_emit(emitter, IG_KERNEL(order_targets, grid, .labels = job->labels, .counts = counts,
                               .total = job->total, .sources = job->sources, .places = job->places,
                               .rows = rows, .blocks = blocks));
}

static void emit_rows(const loss_job *job, uint32_t first, ig_rows logits, ig_rows d_logits) {
    ig_grid grid = {logits.rows, logits.columns, logits.columns | logits.stride | d_logits.stride};
    if (!d_logits.view.buffer && logits.columns <= 4 * IG_WIDE_ROW) // read once: see IG_WIDE_ROW
        grid.span = IG_MIN(grid.span, (uint32_t)IG_WIDE_ROW);
    ig_emit(job->emitter,
            IG_KERNEL(cross_entropy, grid, .logits = logits.view, .labels = job->labels,
                      .sources = job->sources, .total = job->total, .upstream = job->upstream,
                      .losses = job->losses, .d_logits = d_logits.view, .first = first,
                      .classes = logits.columns, .stride = logits.stride,
                      .d_stride = d_logits.stride, .mean = job->how->mean));
}

// `x` and `dx` are the chunk's rows, from row `first` on.
static void emit_chunk(const loss_job *job, uint32_t first, ig_rows x, ig_rows dx, ig_rows logits) {
    uint32_t classes = job->how->classes;
    bool transposed = job->how->transpose_weight;
    ig_product_call call = {x,
                            job->weight,
                            logits,
                            job->bias.view,
                            (ig_product){1, x.rows, classes, x.columns, false, transposed},
                            .live = job->sources.buffer ? job->total : (ig_view){0},
                            .needless_up_to = (int32_t)first};
    ig_emit_product(job->emitter, &call);
    emit_rows(job, first, logits, job->upstream.buffer ? logits : (ig_rows){0});
    call.bias = (ig_view){0};
    if (dx.view.buffer) {
        call.a = logits;
        call.c = dx;
        call.sizes = (ig_product){1, x.rows, x.columns, classes, false, !transposed};
        ig_emit_product(job->emitter, &call);
    }
    if (job->d_weight.view.buffer) {
        call.a = transposed ? logits : x;
        call.b = transposed ? x : logits;
        call.c = job->d_weight;
        call.sizes = (ig_product){1, call.a.columns, call.b.columns, x.rows, true};
        ig_emit_product(job->emitter, &call);
    }
    if (job->d_bias.view.buffer)
        ig_emit_column_sums(job->emitter, job->d_bias, logits);
}

// Large chunks make efficient products, and pass over the weight's gradient fewer times; several
// chunks let some be skipped. The logits of one stay under MOST_BYTES, and well within a buffer.
static uint32_t chunk_rows(const loss_job *job, uint32_t rows, uint64_t row_bytes) {
    enum { MOST_BYTES = 512 << 20, FEWEST_ROWS = 1024, STEP = 128 };
    uint64_t buffer = ig_device_max_buffer_bytes(job->emitter->graph->params->device);
    uint64_t fitting = IG_MAX(IG_MIN((uint64_t)MOST_BYTES, buffer / 2) / row_bytes, 1U);
    uint64_t most = IG_MIN(fitting, IG_MAX(ig_divide_up(rows, 4), (uint64_t)FEWEST_ROWS));
    uint64_t even = ig_divide_up(rows, ig_divide_up(rows, most));
    uint64_t rounded = ig_round_up(even, STEP);
    return (uint32_t)IG_MIN(rounded <= fitting ? rounded : even, (uint64_t)rows);
}

static ig_rows scratch_like(ig_emitter *emitter, ig_rows like) {
    if (!like.view.buffer)
        return like;
    return ig_as_rows(ig_scratch(emitter, like.view.dtype, (uint64_t)like.rows * like.columns),
                      like.rows, like.columns);
}

static void emit_head(loss_job *job, ig_rows x, ig_rows dx) {
    ig_emitter *emitter = job->emitter;
    ingot_dtype dtype = emitter->graph->params->compute;
    uint32_t classes = job->how->classes;
    uint32_t stride = (uint32_t)ig_round_up(classes, 64); // keeps the products' rows aligned
    uint32_t most = chunk_rows(job, x.rows, stride * ingot_dtype_size(dtype));
    ig_rows logits = {ig_scratch(emitter, dtype, (uint64_t)most * stride), .stride = stride};
    if (most < x.rows || job->how->mean)
        order_rows(job, x.rows, most < x.rows);
    if (most == x.rows) { // with no chunk to skip, the rows stay where they are
        emit_chunk(job, 0, x, dx, ig_part(logits, 0, x.rows, 0, classes));
        return;
    }
    ig_rows front = scratch_like(emitter, x);
    ig_rows d_front = scratch_like(emitter, dx);
    ig_emit_gather(emitter, front, x, job->sources, 0);
    for (uint32_t first = 0; first < x.rows; first += most) {
        uint32_t rows = IG_MIN(most, x.rows - first);
        emit_chunk(job, first, ig_part(front, first, rows, 0, x.columns),
                   ig_part(d_front, first, rows, 0, x.columns),
                   ig_part(logits, 0, rows, 0, classes));
    }
    ig_emit_gather(emitter, dx, d_front, job->places, 0);
}

// A sum over chunks, which starts from zero unless it is the store's.
static ig_rows running_sum(ig_emitter *emitter, ingot_tensor x) {
    ig_rows sum = ig_rows_if_used(x);
    ig_emit_fill(emitter, sum, 0);
    sum.adds = true;
    return sum;
}

static void lower_loss(ig_node *node, ig_emitter *emitter) {
    bool backward = node->in_count > UPSTREAM;
    bool head = ig_present(node->in[WEIGHT]);
    ig_rows x = ig_rows_of(node->in[X]);
    ig_rows dx = backward ? ig_rows_if_used(node->out[DX]) : (ig_rows){0};
    loss_job job = {emitter,
                    node->attributes,
                    ig_dense(emitter, node->in[LABELS]),
                    .losses = ig_scratch(emitter, INGOT_F32, x.rows),
                    .weight = ig_weight_rows(emitter, node->in[WEIGHT]),
                    .bias = ig_rows_of(node->in[BIAS])};
    if (backward) {
        job.upstream = ig_rows_of(node->in[UPSTREAM]).view;
        job.d_weight = running_sum(emitter, node->out[D_WEIGHT]);
        job.d_bias = running_sum(emitter, node->out[D_BIAS]);
    }
    if (head && x.rows > 0) {
        emit_head(&job, x, dx);
    } else {
        if (job.how->mean)
            order_rows(&job, x.rows, false);
        emit_rows(&job, 0, x, dx);
    }
    if (ig_get(node->out[LOSS])->uses > 0)
        ig_emit_column_sums(emitter, ig_rows_of(node->out[LOSS]),
                            ig_as_rows(job.losses, x.rows, 1));
}

static void loss_gradient(ig_node *node, const ig_flow *flow);
static void fuse_head(ig_node *node);
static void drop_forward(ig_node *backward);

static const ig_op loss_op = {
    "cross_entropy",
    .gradient = loss_gradient,
    .fuse[IG_ROUND_LEFTOVER] = fuse_head,
    .lower = lower_loss,
};
static const ig_op head_op = {"head_loss", .gradient = loss_gradient, .lower = lower_loss};
static const ig_op loss_backward_op = {
    "cross_entropy_backward",
    .fuse[IG_ROUND_FINAL] = drop_forward,
    .lower = lower_loss,
};
static const ig_op head_backward_op = {
    "head_loss_backward",
    .adds = 1 << D_WEIGHT | 1 << D_BIAS,
    .fuse[IG_ROUND_FINAL] = drop_forward,
    .lower = lower_loss,
};

static void loss_gradient(ig_node *node, const ig_flow *flow) {
    const ingot_tensor *in = node->in;
    const settings *how = node->attributes;
    bool head = node->op == &head_op;
    ig_type dx = {head ? ig_compute_dtype(in[X]) : ingot_tensor_dtype(in[X]),
                  ingot_tensor_shape(in[X])};
    const ig_node *backward = ig_record(
        NULL, &(ig_node_desc){head ? &head_backward_op : &loss_backward_op,
                              IG_IN(in[X], in[WEIGHT], in[BIAS], in[LABELS], flow->out[LOSS]),
                              IG_OUT({INGOT_F32}, dx, {INGOT_F32, ingot_tensor_shape(in[WEIGHT])},
                                     {INGOT_F32, ingot_tensor_shape(in[BIAS])}),
                              IG_ATTRIBUTES(*how)});
    flow->in[X] = ig_output(backward, DX);
    flow->in[WEIGHT] = ig_output(backward, D_WEIGHT);
    flow->in[BIAS] = ig_output(backward, D_BIAS);
}

static bool is_forward_of(const ig_node *node, const ig_node *backward) {
    if (node->dead || (node->op != &loss_op && node->op != &head_op))
        return false;
    for (int i = X; i <= LABELS; i++)
        if (!ig_same(node->in[i], backward->in[i]))
            return false;
    const settings *one = node->attributes;
    const settings *other = backward->attributes;
    return one->mean == other->mean && one->transpose_weight == other->transpose_weight;
}

static void drop_forward(ig_node *backward) {
    const ingot_graph *graph = backward->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const ig_node *node = graph->nodes.items[i];
        if (is_forward_of(node, backward) && !ig_needs(backward->in[UPSTREAM], node))
            ig_replace(node->out[LOSS], backward->out[LOSS]);
    }
}

static void fuse_head(ig_node *node) {
    const ig_node *product = ig_sole_source(node->in[X], &ig_product_op);
    const ig_product *sizes = product ? product->attributes : NULL;
    if (!sizes || sizes->transpose_a || !ig_is_plain_product(product) || sizes->k == 0 ||
        ingot_tensor_shape(product->in[1]).rank != 2)
        return;
    settings how = *(const settings *)node->attributes;
    how.transpose_weight = sizes->transpose_b;
    ig_replace(node->out[LOSS],
               IG_RECORD(NULL, &head_op,
                         IG_IN(product->in[0], product->in[1], product->in[2], node->in[LABELS]),
                         IG_OUT({INGOT_F32}), IG_ATTRIBUTES(how)));
}

ingot_tensor ingot_cross_entropy(ingot_tensor logits, ingot_tensor labels,
                                 ingot_reduction reduction) {
    const char *op = "cross_entropy";
    ingot_graph *graph = IG_ENTER(op, 2, logits, labels);
    if (!graph || !ig_check_floating(op, "the logits", logits))
        return INGOT_NONE;
    ingot_shape rows = ingot_tensor_shape(logits);
    settings how = {ig_column_count(logits), reduction == INGOT_REDUCE_MEAN};
    if (rows.rank == 0 || how.classes == 0)
        return ig_refuse(graph, op, "the logits are %s, but need a last axis of classes",
                         ig_shape_text(rows).text);
    if ((unsigned)reduction > INGOT_REDUCE_SUM)
        return ig_refuse(graph, op, "%d is not an ingot_reduction", reduction);
    rows.rank--;
    if (!ig_check_ints(op, "the classes are the logits' last axis, so the labels", labels, rows))
        return INGOT_NONE;
    labels =
        ig_checked_ids(labels, how.classes, true,
                       "cross_entropy has %u classes, and skips only the label -100", how.classes);
    return IG_RECORD(graph, &loss_op, IG_IN(logits, INGOT_NONE, INGOT_NONE, labels),
                     IG_OUT({INGOT_F32}), IG_ATTRIBUTES(how));
}
