// Cross-entropy and per-token log probabilities, of logits or of the output head that gives them.
//
// A head's logits exist one chunk of rows at a time. Rows with a target are first moved to the
// front, so that a device can skip the matmuls of the chunks that hold none. The backward op
// computes the result as well. So unless the upstream gradient needs that result, a training plan
// drops the forward op and computes each logit once.
#include "ops/matmul.h"

#include "ops/cross_entropy.k"

#include <string.h>

_Static_assert(SKIPPED_LABEL == INGOT_IGNORE_LABEL, // NOLINT(misc-redundant-expression): its point
               "the kernel's number is the header's");

// A head's logits are the sum of up to TERMS matmuls, each with an A, a B and a BIAS among the
// inputs. Where there is no B, the first A is the logits themselves. Only a backward op has
// UPSTREAM, and its output GRADIENTS + i is the gradient of input i.
enum { TERMS = 2, TERM_INPUTS = BIAS + 1, LABELS = TERMS * TERM_INPUTS, UPSTREAM };
enum { RESULT, GRADIENTS };

typedef struct settings {
    uint32_t classes, form; // a FORM_ of the kernel's
    uint32_t transpose_weight[TERMS];
    float cap; // unless it is 0, a head's logits are this times the tanh of its matmuls' sum
} settings;

// One matmul of a head. Gradients that nothing wants are absent.
typedef struct term {
    ig_rows x, weight, bias, dx, d_weight, d_bias;
    bool transposed;
} term;

// What the launches of one node share.
typedef struct loss_job {
    ig_emitter *emitter;
    const settings *how;
    ig_view labels, upstream, total, sources, places, losses;
    ig_view capped; // room for a chunk's logits, if they have a cap
    term terms[TERMS];
    int term_count;
} loss_job;

static void order_rows(loss_job *job, uint32_t rows, bool compact) {
    ig_emitter *emitter = job->emitter;
    enum { LONG_BLOCK = 32768 }; // so that one launch mostly gives the total
    uint32_t block = compact ? TARGET_BLOCK : LONG_BLOCK;
    uint32_t blocks = (uint32_t)ig_divide_up(rows, block);
    ig_view counts = ig_scratch(emitter, INGOT_I32, blocks);
    job->total = blocks == 1 && !compact ? counts : ig_scratch(emitter, INGOT_I32, 1);
    ig_view labels = job->labels, ordered = {0};
    if (compact) {
        job->labels = ordered = ig_scratch(emitter, INGOT_I32, rows);
        job->sources = ig_scratch(emitter, INGOT_I32, rows);
        job->places = ig_scratch(emitter, INGOT_I32, rows);
    }
    ig_grid grid = {blocks, IG_MIN(block, rows), .spread = true};
    ig_emit(emitter, IG_KERNEL(count_targets, grid, .labels = labels, .counts = counts,
                               .rows = rows, .block = block));
    grid = (ig_grid){compact ? blocks : blocks > 1, 4 * TARGET_BLOCK};
    ig_emit(emitter, IG_KERNEL(order_targets, grid, .labels = labels, .ordered = ordered,
                               .counts = counts, .total = job->total, .sources = job->sources,
                               .places = job->places, .rows = rows, .blocks = blocks));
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
                      .d_stride = d_logits.stride, .form = job->how->form));
}

static void emit_capped_rows(const loss_job *job, uint32_t first, ig_rows logits) {
    ig_rows capped = logits;
    capped.view = job->capped;
    ig_grid grid = {logits.rows, logits.columns, logits.columns | logits.stride};
#define CAPPING(direction)                                                                         \
    IG_KERNEL(cap_logits, grid, .labels = job->labels, .logits = logits.view,                      \
              .capped = capped.view, .first = first, .classes = logits.columns,                    \
              .stride = logits.stride, .back = (direction), .cap = job->how->cap)
    ig_emit(job->emitter, CAPPING(0));
    emit_rows(job, first, capped, job->upstream.buffer ? capped : (ig_rows){0});
    if (job->upstream.buffer)
        ig_emit(job->emitter, CAPPING(1));
#undef CAPPING
}

// The call for one term's share of the logits of a chunk, which starts at row `first`.
static ig_matmul_call term_call(const loss_job *job, const term *t, uint32_t first,
                                ig_rows logits) {
    return (ig_matmul_call){
        t->x,
        t->weight,
        logits,
        t->bias.view,
        (ig_matmul_sizes){1, logits.rows, logits.columns, t->x.columns, false, t->transposed},
        .live = job->sources.buffer ? job->total : (ig_view){0},
        .needless_up_to = (int32_t)first};
}

static void emit_term_gradients(const loss_job *job, const term *t, uint32_t first,
                                ig_rows d_logits) {
    ig_matmul_call call = term_call(job, t, first, d_logits);
    ig_rows x = call.a;
    call.bias = (ig_view){0};
    if (t->dx.view.buffer) {
        call.a = d_logits;
        call.c = t->dx;
        call.sizes =
            (ig_matmul_sizes){1, x.rows, x.columns, d_logits.columns, false, !t->transposed};
        ig_emit_matmul(job->emitter, &call);
    }
    if (t->d_weight.view.buffer) {
        call.a = t->transposed ? d_logits : x;
        call.b = t->transposed ? x : d_logits;
        call.c = t->d_weight;
        call.sizes = (ig_matmul_sizes){1, call.a.columns, call.b.columns, x.rows, true};
        ig_emit_matmul(job->emitter, &call);
    }
    if (t->d_bias.view.buffer)
        ig_emit_column_sums(job->emitter, t->d_bias, d_logits);
}

static void emit_scaled(ig_emitter *emitter, ig_rows y, ig_rows x, ig_view factors) {
    ig_tiles tiles = ig_tile_rows(y, x.stride);
    ig_emit(emitter, IG_TILED_KERNEL(scale_rows, tiles, .x = x.view, .factors = factors,
                                     .y = y.view, .x_stride = x.stride, .y_stride = y.stride));
}

// If the matmul gives the logits' exponentials, no kernel need pass over them. Their gradient is
// then a factor for each row away, and that goes on x and dx, which are far narrower.
static bool try_exponentials(const loss_job *job, uint32_t first, ig_rows logits, uint32_t run) {
    ig_emitter *emitter = job->emitter;
    const term *t = job->terms;
    if (job->term_count > 1 || job->capped.buffer || t->d_bias.view.buffer ||
        logits.view.dtype != INGOT_BF16)
        return false;
    uint32_t rows = logits.rows, runs = (uint32_t)ig_divide_up(logits.columns, run);
    ig_epilogue_call epilogue = {IG_EXPONENTIALS,
                                 .c = logits,
                                 .run = run,
                                 .before.view = ig_subview(job->labels, first, rows),
                                 .again.view = ig_scratch(emitter, INGOT_F32, rows),
                                 .partials = ig_scratch(emitter, INGOT_F32, 2ULL * rows * runs)};
    if (!ig_try_epilogue(emitter, term_call(job, t, first, logits), INGOT_NONE, &epilogue))
        return false;
    ig_view factors = ig_scratch(emitter, INGOT_F32, rows);
    ig_grid grid = {rows, IG_MIN(logits.columns, (uint32_t)IG_WIDE_ROW),
                    logits.columns | logits.stride};
    ig_view exponentials = logits.view;
    exponentials.untouched = (uint32_t)(exponentials.bytes / ingot_dtype_size(INGOT_BF16));
    ig_emit(emitter,
            IG_KERNEL(cross_entropy_of_runs, grid, .runs = epilogue.partials,
                      .targets = epilogue.again.view, .labels = job->labels,
                      .sources = job->sources, .total = job->total, .upstream = job->upstream,
                      .exponentials = exponentials, .losses = job->losses, .factors = factors,
                      .first = first, .classes = logits.columns, .stride = logits.stride,
                      .form = job->how->form, .run = run, .run_count = runs));
    term scaled = *t;
    if (t->d_weight.view.buffer) {
        if (!job->sources.buffer) // else x is a copy already
            scaled.x = ig_scratch_rows(emitter, INGOT_BF16, rows, t->x.columns);
        emit_scaled(emitter, scaled.x, t->x, factors);
    }
    emit_term_gradients(job, &scaled, first, logits);
    emit_scaled(emitter, t->dx, t->dx, factors);
    return true;
}

static ig_rows rows_from(ig_rows whole, uint32_t first, uint32_t rows) {
    return whole.view.buffer ? ig_part(whole, first, rows, 0, whole.columns) : whole;
}

// The first term is the deepest, so it comes last: it has the time to read the sum so far.
static void emit_chunk(const loss_job *whole, uint32_t first, ig_rows logits) {
    loss_job job = *whole;
    for (int i = 0; i < job.term_count; i++) {
        job.terms[i].x = rows_from(job.terms[i].x, first, logits.rows);
        job.terms[i].dx = rows_from(job.terms[i].dx, first, logits.rows);
    }
    if (try_exponentials(&job, first, logits, IG_RUN) ||
        try_exponentials(&job, first, logits, IG_SHORT_RUN))
        return;
    for (int i = job.term_count - 1; i >= 0; i--) {
        ig_matmul_call call = term_call(&job, &job.terms[i], first, logits);
        call.c.adds = i < job.term_count - 1;
        ig_emit_matmul(job.emitter, &call);
    }
    if (job.capped.buffer)
        emit_capped_rows(&job, first, logits);
    else
        emit_rows(&job, first, logits, job.upstream.buffer ? logits : (ig_rows){0});
    for (int i = 0; i < job.term_count; i++)
        emit_term_gradients(&job, &job.terms[i], first, logits);
}

// Large chunks make efficient matmuls, and pass over the weight's gradient fewer times; several
// chunks let some be skipped. The logits of one stay under MOST_BYTES, and well within a buffer.
static uint32_t chunk_rows(const loss_job *job, uint32_t rows, uint64_t row_bytes) {
    enum { MOST_BYTES = 512 << 20, FEWEST_ROWS = 1024, STEP = 256 };
    uint64_t buffer = ig_device_max_buffer_bytes(job->emitter->graph->params->device);
    uint64_t fitting = IG_MAX(IG_MIN((uint64_t)MOST_BYTES, buffer / 2) / row_bytes, 1U);
    fitting -= fitting > STEP ? fitting % STEP : 0;
    uint64_t most = IG_MIN(fitting, IG_MAX(ig_divide_up(rows, 4), (uint64_t)FEWEST_ROWS));
    uint64_t even = ig_divide_up(rows, ig_divide_up(rows, most));
    uint64_t rounded = ig_round_up(even, STEP);
    return (uint32_t)IG_MIN(rounded <= fitting ? rounded : even, (uint64_t)rows);
}

static ig_rows scratch_like(ig_emitter *emitter, ig_rows like) {
    return like.view.buffer ? ig_scratch_rows(emitter, like.view.dtype, like.rows, like.columns)
                            : like;
}

// Runs the chunks on copies of the rows in which those with a target come first.
static void emit_compacted(const loss_job *job, ig_rows logits) {
    ig_emitter *emitter = job->emitter;
    uint32_t rows = job->terms->x.rows;
    loss_job front = *job;
    for (int i = 0; i < job->term_count; i++) {
        front.terms[i].x = scratch_like(emitter, job->terms[i].x);
        front.terms[i].dx = scratch_like(emitter, job->terms[i].dx);
        ig_emit_gather(emitter, front.terms[i].x, job->terms[i].x, job->sources, 0);
    }
    bool per_token = job->how->form == FORM_LOG_PROBABILITIES;
    if (per_token)
        front.losses = ig_scratch(emitter, INGOT_F32, rows);
    for (uint32_t first = 0; first < rows; first += logits.rows)
        emit_chunk(&front, first,
                   ig_part(logits, 0, IG_MIN(logits.rows, rows - first), 0, logits.columns));
    for (int i = 0; i < job->term_count; i++)
        ig_emit_gather(emitter, job->terms[i].dx, front.terms[i].dx, job->places, 0);
    if (per_token)
        ig_emit_gather(emitter, ig_as_rows(job->losses, rows, 1), ig_as_rows(front.losses, rows, 1),
                       job->places, 0);
}

static void emit_head(loss_job *job, uint32_t rows) {
    ingot_dtype dtype = job->emitter->graph->params->compute;
    uint32_t classes = job->how->classes;
    uint32_t stride = (uint32_t)ig_round_up(classes, 64); // keeps the matmuls' rows aligned
    bool capped = job->how->cap != 0;
    uint32_t most = chunk_rows(job, rows, stride * ingot_dtype_size(dtype) * (1 + capped));
    if (capped)
        job->capped = ig_scratch(job->emitter, dtype, (uint64_t)most * stride);
    ig_rows logits = {ig_scratch(job->emitter, dtype, (uint64_t)most * stride), .stride = stride};
    logits = ig_part(logits, 0, most, 0, classes);
    if (most < rows || job->how->form == FORM_MEAN)
        order_rows(job, rows, most < rows);
    if (most < rows)
        emit_compacted(job, logits);
    else // with no chunk to skip, the rows stay where they are
        emit_chunk(job, 0, logits);
}

// A sum over chunks, which starts from zero unless it is the store's.
static ig_rows running_sum(ig_emitter *emitter, ingot_tensor x) {
    ig_rows sum = ig_rows_if_used(x);
    ig_emit_fill(emitter, sum, 0);
    sum.adds = true;
    return sum;
}

static term term_of(const ig_node *node, ig_emitter *emitter, ptrdiff_t index) {
    const settings *how = node->attributes;
    const ingot_tensor *in = node->in + index * TERM_INPUTS;
    term t = {ig_rows_of(in[A]), ig_weight_rows(emitter, in[B]), ig_rows_of(in[BIAS]),
              .transposed = how->transpose_weight[index]};
    if (node->in_count > UPSTREAM) {
        const ingot_tensor *gradients = node->out + GRADIENTS + index * TERM_INPUTS;
        t.dx = ig_rows_if_used(gradients[A]);
        t.d_weight = running_sum(emitter, gradients[B]);
        t.d_bias = running_sum(emitter, gradients[BIAS]);
    }
    return t;
}

static void lower_loss(ig_node *node, ig_emitter *emitter) {
    loss_job job = {emitter, node->attributes, ig_dense(emitter, node->in[LABELS]),
                    .term_count = ig_present(node->in[TERM_INPUTS]) ? TERMS : 1};
    bool per_token = job.how->form == FORM_LOG_PROBABILITIES;
    uint32_t rows = ig_count(node->in[LABELS]);
    ig_rows result = ig_rows_of(node->out[RESULT]);
    job.losses = per_token ? result.view : ig_scratch(emitter, INGOT_F32, rows);
    for (int i = 0; i < job.term_count; i++)
        job.terms[i] = term_of(node, emitter, i);
    if (node->in_count > UPSTREAM)
        job.upstream = ig_dense(emitter, node->in[UPSTREAM]);
    if (ig_present(node->in[B]) && rows > 0) {
        emit_head(&job, rows);
    } else {
        if (job.how->form == FORM_MEAN)
            order_rows(&job, rows, false);
        emit_rows(&job, 0, job.terms->x, job.terms->dx);
    }
    if (!per_token && ig_get(node->out[RESULT])->uses > 0)
        ig_emit_column_sums(emitter, result, ig_as_rows(job.losses, rows, 1));
}

static void loss_gradient(ig_node *node, const ig_flow *flow);
static void fuse_head(ig_node *node);
static void drop_forward(ig_node *backward);

static const ig_op loss_op = {
    "cross_entropy",
    .gradient = loss_gradient,
    .rules[IG_ROUND_LEFTOVER] = fuse_head,
    .lower = lower_loss,
};
static const ig_op head_op = {"head_loss", .gradient = loss_gradient, .lower = lower_loss};
// The forward op is dropped in the first round, before a fusion can join a reader of its result
// with a maker of the upstream gradient.
static const ig_op loss_backward_op = {
    "cross_entropy_backward",
    .rules[IG_ROUND_TYPES] = drop_forward,
    .lower = lower_loss,
};
static const ig_op head_backward_op = {
    "head_loss_backward",
    .adds = (1 << B | 1 << BIAS) * (1 | 1 << TERM_INPUTS) << GRADIENTS,
    .rules[IG_ROUND_TYPES] = drop_forward,
    .lower = lower_loss,
};

static void loss_gradient(ig_node *node, const ig_flow *flow) {
    bool head = node->op == &head_op;
    ingot_tensor in[] = {[LABELS] = node->in[LABELS], [UPSTREAM] = flow->out[RESULT]};
    ig_type out[GRADIENTS + LABELS] = {[RESULT] = ig_type_of(node->out[RESULT])};
    for (int i = 0; i < LABELS; i++) {
        in[i] = node->in[i];
        out[GRADIENTS + i] = ig_type_of(in[i]);
        if (head)
            out[GRADIENTS + i].dtype = i % TERM_INPUTS == A ? ig_compute_dtype(in[i]) : INGOT_F32;
    }
    const ig_node *backward =
        IG_NODE(NULL, head ? &head_backward_op : &loss_backward_op, in, UPSTREAM + 1, out,
                GRADIENTS + LABELS, IG_ATTRIBUTES_OF(node));
    for (int i = 0; i < LABELS; i++)
        flow->in[i] = ig_output(backward, GRADIENTS + i);
}

static bool is_forward_of(const ig_node *node, const ig_node *backward) {
    if (node->dead || (node->op != &loss_op && node->op != &head_op))
        return false;
    for (int i = 0; i <= LABELS; i++)
        if (!ig_same(node->in[i], backward->in[i]))
            return false;
    return memcmp(node->attributes, backward->attributes, node->attribute_bytes) == 0;
}

static void drop_forward(ig_node *backward) {
    const ingot_graph *graph = backward->graph;
    for (size_t i = 0; i < graph->nodes.count && !graph->awaits_autodiff; i++) {
        const ig_node *node = graph->nodes.items[i];
        if (is_forward_of(node, backward) && !ig_needs(backward->in[UPSTREAM], node))
            ig_replace(node->out[RESULT], backward->out[RESULT]);
    }
}

// What `logits` are the soft-capped form of, or else the logits themselves.
static ingot_tensor uncapped(ingot_tensor logits, float *cap) {
    const ig_node *scale = ig_sole_source(logits, &ig_scale_op);
    ingot_tensor raw = scale && ig_get(scale->in[0])->uses == 1
                           ? ig_argument_of(scale->in[0], INGOT_TANH)
                           : INGOT_NONE;
    *cap = ig_present(raw) ? *(const float *)scale->attributes : 0;
    if (*cap == 0)
        return logits;
    const ig_node *cast = ig_sole_source(raw, &ig_cast_op);
    return cast && ingot_tensor_dtype(raw) == INGOT_F32 ? cast->in[0] : raw;
}

// ig_fuse_matmul_sum has by now made the second of two matmuls an addend of the first.
static void fuse_head(ig_node *node) {
    settings how = *(const settings *)node->attributes;
    ingot_tensor in[] = {[LABELS] = node->in[LABELS]};
    ingot_tensor rest = uncapped(node->in[A], &how.cap);
    for (ptrdiff_t i = 0; ig_present(rest); i++) {
        const ig_node *matmul = i < TERMS ? ig_sole_source(rest, &ig_matmul_op) : NULL;
        const ig_matmul_sizes *sizes = matmul ? sizes_of(matmul) : NULL;
        if (!sizes || sizes->transpose_a || sizes->activation || sizes->k == 0 ||
            matmul->in_count > ADDENDS + 1 || ingot_tensor_shape(matmul->in[B]).rank != 2)
            return;
        memcpy(in + i * TERM_INPUTS, matmul->in, TERM_INPUTS * sizeof *in);
        how.transpose_weight[i] = sizes->transpose_b;
        rest = matmul->in_count > ADDENDS ? matmul->in[ADDENDS] : INGOT_NONE;
    }
    ingot_tensor result = node->out[RESULT];
    ig_replace(result, IG_RECORD(NULL, &head_op, in, LABELS + 1, IG_OUT(ig_type_of(result)),
                                 IG_ATTRIBUTES(how)));
}

static ingot_tensor record_loss(const char *op, ingot_tensor logits, ingot_tensor labels,
                                uint32_t form) {
    ingot_graph *graph = IG_ENTER(op, 2, logits, labels);
    if (!graph || !ig_check_floating(op, "the logits", logits))
        return INGOT_NONE;
    ingot_shape rows = ingot_tensor_shape(logits);
    settings how = {ig_column_count(logits), form};
    if (rows.rank == 0 || how.classes == 0)
        return ig_refuse(graph, op, "the logits are %s, but need a last axis of classes",
                         ig_shape_text(rows).text);
    rows.rank--;
    if (!ig_check_ints(op, "the classes are the logits' last axis, so the labels", labels, rows))
        return INGOT_NONE;
    labels = ig_checked_ids(labels, how.classes, true,
                            "%s has %u classes, and skips only the label -100", op, how.classes);
    ig_type result = {INGOT_F32, form == FORM_LOG_PROBABILITIES ? rows : INGOT_SCALAR};
    return IG_RECORD(graph, &loss_op, IG_IN([A] = logits, [LABELS] = labels), IG_OUT(result),
                     IG_ATTRIBUTES(how));
}

ingot_tensor ingot_cross_entropy(ingot_tensor logits, ingot_tensor labels,
                                 ingot_reduction reduction) {
    const char *op = "cross_entropy";
    if ((unsigned)reduction > INGOT_REDUCE_SUM && IG_ENTER(op, 2, logits, labels))
        return ig_refuse(logits.graph, op, "%d is not an ingot_reduction", reduction);
    return record_loss(op, logits, labels, reduction == INGOT_REDUCE_MEAN ? FORM_MEAN : FORM_SUM);
}

ingot_tensor ingot_log_probabilities(ingot_tensor logits, ingot_tensor labels) {
    return record_loss("log_probabilities", logits, labels, FORM_LOG_PROBABILITIES);
}
