// Group norm and batch norm. Both work on channels-last images, as convolutions do, and differ only
// in what shares statistics: some channels of one item, or one channel of the batch as one item.
#include "ops/windows.h"

#include "ops/channel_norms.k"

#include <inttypes.h>
#include <math.h>

_Static_assert(CHANNELS_RELU == INGOT_RELU && CHANNELS_SILU == INGOT_SILU,
               "the kernel's numbers are the enum's");

typedef struct norming {
    uint32_t items, rows, channels;
    uint32_t width;    // channels that share statistics; 0 if those are given
    uint32_t function; // the activation that follows
    float eps;
} norming;

enum { X, MEAN, VARIANCE, GAIN, BIAS, DY };
enum { DX, D_GAIN, D_BIAS };

typedef struct cutting {
    uint32_t depth, pieces, together;
    ig_grid grid;
} cutting;

// Longer pieces leave fewer sums to join, and shorter ones give a GPU more lanes.
static cutting cut(const ig_emitter *emitter, const norming *n, bool summing) {
    enum { SHORT = 8, LONG = 128, SUMS = 1 << 19, GROUP_ELEMENTS = 1024 };
    uint64_t depth = (uint64_t)n->items * n->rows * n->channels / SUMS;
    depth = !summing                   ? SHORT
            : ig_has_one_lane(emitter) ? LONG
                                       : IG_MIN(ig_round_up(IG_MAX(depth, 1U), SHORT), LONG);
    cutting c = {(uint32_t)depth, (uint32_t)ig_divide_up(n->rows, depth),
                 IG_MAX(GROUP_ELEMENTS / IG_MAX(n->channels, 8U), 1U)};
    c.grid = (ig_grid){(uint32_t)ig_divide_up((uint64_t)n->items * c.pieces, c.together),
                       ig_span_of_lanes(c.together, n->channels), n->channels, .spread = summing};
    return c;
}

static ig_rows new_rows(ig_emitter *emitter, const norming *n, uint32_t per_item) {
    return ig_scratch_rows(emitter, INGOT_F32, n->items * per_item, n->channels);
}

static ig_grid joining_grid(const norming *n, const cutting *c) {
    return (ig_grid){n->items * (n->channels / n->width),
                     (uint32_t)IG_MIN(8 * (uint64_t)c->pieces * n->width, 32768U)};
}

#define PIECES_KERNEL(name, n, c, ...)                                                             \
    IG_KERNEL(name, (c).grid, .items = (n)->items, .rows = (n)->rows, .channels = (n)->channels,   \
              .depth = (c).depth, .pieces = (c).pieces, .together = (c).together, __VA_ARGS__)
#define NORM_KERNEL(name, n, c, in, ...)                                                           \
    PIECES_KERNEL(name, n, c, .x = (in)[X], .mean = (in)[MEAN], .variance = (in)[VARIANCE],        \
                  .gain = (in)[GAIN], .bias = (in)[BIAS], .function = (n)->function,               \
                  .eps = (n)->eps, __VA_ARGS__)

static void lower_statistics(ig_node *node, ig_emitter *emitter) {
    const norming *n = node->attributes;
    if (n->rows == 0)
        return; // and nothing reads them
    cutting c = cut(emitter, n, true);
    ig_view x = ig_dense(emitter, node->in[X]);
    ig_view means = new_rows(emitter, n, c.pieces).view;
    ig_view squares = new_rows(emitter, n, c.pieces).view;
    ig_emit(emitter,
            PIECES_KERNEL(channel_moments, n, c, .x = x, .means = means, .squares = squares));
    ig_emit(emitter,
            IG_KERNEL(channel_statistics, joining_grid(n, &c), .means = means, .squares = squares,
                      .mean = ig_view_of(node->out[0]), .variance = ig_view_of(node->out[1]),
                      .rows = n->rows, .channels = n->channels, .depth = c.depth,
                      .pieces = c.pieces, .width = n->width));
}

// The norm's own gradient accounts for them.
static const ig_op statistics_op = {"channel_statistics", IG_OP_CONSTANT,
                                    .lower = lower_statistics};

static void lower_norm(ig_node *node, ig_emitter *emitter) {
    const norming *n = node->attributes;
    ig_views in = ig_dense_inputs(emitter, node);
    cutting c = cut(emitter, n, false);
    ig_emit(emitter, NORM_KERNEL(channel_norm, n, c, in.at, .y = ig_view_of(node->out[0])));
}

// Writes the gain's and the bias's gradients, and the two means that dx needs, if it does.
static void emit_sums(const ig_node *node, ig_emitter *emitter, const ig_view *in,
                      ig_view means[2]) {
    const norming *n = node->attributes;
    cutting c = cut(emitter, n, true);
    ig_rows g = new_rows(emitter, n, c.pieces), gn = new_rows(emitter, n, c.pieces);
    ig_emit(emitter, NORM_KERNEL(channel_norm_sums, n, c, in, .dy = in[DY], .g_sums = g.view,
                                 .gn_sums = gn.view));
    ig_rows d_gain = ig_rows_if_used(node->out[D_GAIN]);
    ig_rows d_bias = ig_rows_if_used(node->out[D_BIAS]);
    bool whole_channels = n->items == 1 && n->width == 1;
    if (n->width) {
        means[0] = new_rows(emitter, n, 1).view;
        means[1] = new_rows(emitter, n, 1).view;
        ig_emit(emitter,
                IG_KERNEL(channel_norm_means, joining_grid(n, &c), .g_sums = g.view,
                          .gn_sums = gn.view, .gain = in[GAIN], .g_mean = means[0],
                          .gn_mean = means[1],
                          .d_bias = whole_channels ? d_bias.view : (ig_view){0},
                          .d_gain = whole_channels ? d_gain.view : (ig_view){0}, .rows = n->rows,
                          .channels = n->channels, .pieces = c.pieces, .width = n->width,
                          .bias_adds = d_bias.adds, .gain_adds = d_gain.adds));
    }
    if (!whole_channels && d_gain.view.buffer)
        ig_emit_column_sums(emitter, d_gain, gn);
    if (!whole_channels && d_bias.view.buffer)
        ig_emit_column_sums(emitter, d_bias, g);
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    const norming *n = node->attributes;
    ig_views in = ig_dense_inputs(emitter, node);
    ig_view means[2] = {0};
    if (n->width || ig_get(node->out[D_GAIN])->uses || ig_get(node->out[D_BIAS])->uses)
        emit_sums(node, emitter, in.at, means);
    cutting c = cut(emitter, n, false);
    ig_view dx = ig_rows_if_used(node->out[DX]).view;
    if (dx.buffer)
        ig_emit(emitter, NORM_KERNEL(channel_norm_backward, n, c, in.at, .dy = in.at[DY],
                                     .g_mean = means[0], .gn_mean = means[1], .dx = dx));
}

static const ig_op backward_op = {
    "channel_norm_backward",
    IG_OP_ANY_TYPE,
    .adds = 1 << D_GAIN | 1 << D_BIAS,
    .lower = lower_backward,
};

static void norm_gradient(ig_node *node, const ig_flow *flow) {
    const norming *n = node->attributes;
    const ingot_tensor *in = node->in;
    ig_type vector = {INGOT_F32, INGOT_SHAPE(n->channels)};
    const ig_node *backward = IG_NODE(
        NULL, &backward_op, IG_IN(in[X], in[MEAN], in[VARIANCE], in[GAIN], in[BIAS], flow->out[0]),
        IG_OUT(ig_type_of(in[X]), vector, vector), IG_ATTRIBUTES(*n));
    flow->in[X] = ig_output(backward, DX);
    flow->in[GAIN] = ig_output(backward, D_GAIN);
    flow->in[BIAS] = ig_output(backward, D_BIAS);
    if (!flow->wanted[MEAN] && !flow->wanted[VARIANCE])
        return;
    ingot_tensor spread = ingot_add(in[VARIANCE], ingot_number(node->graph, n->eps));
    ingot_tensor gain = ig_present(in[GAIN]) ? in[GAIN] : ingot_number(node->graph, 1);
    flow->in[MEAN] = ingot_div(ingot_mul(flow->in[BIAS], gain), ingot_neg(ingot_sqrt(spread)));
    flow->in[VARIANCE] = ingot_div(ingot_mul(flow->in[GAIN], gain), ingot_scale(spread, -2));
}

static const ig_op norm_op = {"channel_norm", IG_OP_ANY_TYPE, .gradient = norm_gradient,
                              .lower = lower_norm};

void ig_fuse_into_channel_norm(ig_node *activation, ingot_activation function) {
    const ig_node *norm = ig_sole_source(activation->in[0], &norm_op);
    if (!norm || (function != INGOT_RELU && function != INGOT_SILU))
        return;
    norming n = *(const norming *)norm->attributes;
    if (n.function)
        return;
    n.function = function;
    ig_replace(activation->out[0],
               IG_RECORD(NULL, &norm_op, norm->in, norm->in_count,
                         IG_OUT(ig_type_of(activation->out[0])), IG_ATTRIBUTES(n)));
}

typedef struct averaging {
    float factor, momentum;
    int32_t observed; // the id of the batch's statistic
} averaging;

static void lower_average(ig_node *node, ig_emitter *emitter) {
    const averaging *how = node->attributes;
    uint32_t count = ig_count(node->in[0]);
    ig_grid grid = {1, count, count};
    ig_emit(emitter, IG_KERNEL(running_average, grid, .observed = ig_view_of(node->in[1]),
                               .running = ig_view_of(node->in[0]), .count = count,
                               .factor = how->factor, .momentum = how->momentum));
}

// A running statistic is updated only by a plan that needs the batch's statistic anyway. Otherwise
// a plan that evaluates would run its graph's training branch just for the update. So the node
// starts without that input, and here either gets it or is dropped.
static void resolve_average(ig_node *node) {
    static const ig_op dropped_op = {"dropped"};
    ingot_tensor observed = node->out[0];
    observed.id = ((const averaging *)node->attributes)->observed;
    if (ig_get(observed)->node->dead) {
        ig_replace(node->out[0], node->in[0]);
        node->op = &dropped_op;
    } else {
        node->in[1] = observed;
        node->owner = ig_get(observed)->node->owner;
    }
}

static const ig_op average_op = {IG_ASSIGNMENT("running_average"),
                                 .rules[IG_ROUND_RESOLVE] = resolve_average,
                                 .lower = lower_average};

static void move_toward(ingot_tensor running, averaging how) {
    if (!ig_present(running))
        return;
    if (!ig_get(running)->mutable)
        ig_refuse(running.graph, "batch_norm",
                  "training updates the running statistics, so they must be parameters with the "
                  "role INGOT_PARAM_STATE");
    ig_succeed(IG_RECORD(running.graph, &average_op, IG_IN(ig_latest(running), INGOT_NONE),
                         IG_OUT(ig_type_of(running)), IG_ATTRIBUTES(how)));
}

// Takes the statistics from `running` if `n` has no width, and otherwise updates any that it has.
static ingot_tensor norm(ingot_tensor x, ingot_dtype result, norming n,
                         const ingot_batch_norm_desc *running, ingot_tensor gain,
                         ingot_tensor bias) {
    x = ig_channels_last(x);
    ingot_tensor mean = ig_latest(running->mean), variance = ig_latest(running->variance);
    if (n.width) {
        ig_type each = {INGOT_F32, INGOT_SHAPE(n.items, n.channels)};
        const ig_node *statistics =
            IG_NODE(NULL, &statistics_op, IG_IN(x), IG_OUT(each, each), IG_ATTRIBUTES(n));
        mean = ig_output(statistics, 0);
        variance = ig_output(statistics, 1);
        move_toward(running->mean, (averaging){1, running->momentum, mean.id});
        float unbiased = (float)(n.rows / fmax(n.rows - 1.0, 1));
        move_toward(running->variance, (averaging){unbiased, running->momentum, variance.id});
    }
    return ig_channels_first(IG_RECORD(NULL, &norm_op, IG_IN(x, mean, variance, gain, bias),
                                       IG_OUT({result, ingot_tensor_shape(x)}), IG_ATTRIBUTES(n)));
}

static bool check_operands(const char *op, ingot_tensor x, ingot_tensor gain, ingot_tensor bias,
                           float eps) {
    ingot_shape shape = ingot_tensor_shape(x);
    if (!IG_ENTER(op, 1, x, gain, bias) || !ig_check_floating(op, "x", x))
        return false;
    if (shape.rank < 2 || !(eps >= 0 && isfinite(eps)))
        ig_refuse(x.graph, op,
                  "x is %s and eps %g; x must be [batch, channels, ...], and eps 0 or more",
                  ig_shape_text(shape).text, eps);
    return ig_check_vector(op, "the gain", gain, shape.dims[1]) &&
           ig_check_vector(op, "the bias", bias, shape.dims[1]) && x.graph->status == INGOT_OK;
}

ingot_tensor ingot_group_norm(ingot_tensor x, int64_t groups, ingot_tensor gain, ingot_tensor bias,
                              float eps) {
    if (!check_operands("group_norm", x, gain, bias, eps))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    if (groups <= 0 || shape.dims[1] % groups)
        return ig_refuse(x.graph, "group_norm",
                         "%" PRId64 " groups do not divide the channels of %s", groups,
                         ig_shape_text(shape).text);
    norming n = {(uint32_t)shape.dims[0], ig_axes_size(shape, 2, shape.rank),
                 (uint32_t)shape.dims[1], (uint32_t)IG_MAX(shape.dims[1] / groups, 1), .eps = eps};
    return norm(x, INGOT_F32, n, &(ingot_batch_norm_desc){0}, gain, bias);
}

ingot_tensor ingot_batch_norm(ingot_tensor x, ingot_tensor gain, ingot_tensor bias, float eps,
                              const ingot_batch_norm_desc *desc) {
    const char *op = "batch_norm";
    ingot_batch_norm_desc how = desc ? *desc : (ingot_batch_norm_desc){.training = true};
    ingot_shape shape = ingot_tensor_shape(x);
    if (!check_operands(op, x, gain, bias, eps) ||
        !IG_ENTER(op, how.training ? 1 : 3, x, how.mean, how.variance) ||
        !ig_check_vector(op, "the running mean", how.mean, shape.dims[1]) ||
        !ig_check_vector(op, "the running variance", how.variance, shape.dims[1]) ||
        !IG_CHECK_DESC(x.graph, ingot_batch_norm_desc, desc))
        return INGOT_NONE;
    uint32_t samples = (uint32_t)shape.dims[0] * ig_axes_size(shape, 2, shape.rank);
    if (how.training && (samples < 2 || !(how.momentum >= 0 && how.momentum <= 1)))
        return ig_refuse(x.graph, op,
                         "x is %s and the momentum %g; training needs at least two "
                         "values a channel, and a momentum from 0 to 1",
                         ig_shape_text(shape).text, how.momentum);
    how.momentum = how.momentum != 0 ? how.momentum : 0.1F;
    norming n = {1, samples, (uint32_t)shape.dims[1], how.training, .eps = eps};
    // Under autocast, PyTorch widens the result of a group norm but not this one.
    return norm(x, ingot_tensor_dtype(x), n, &how, gain, bias);
}
