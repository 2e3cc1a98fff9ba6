// The short causal convolution. docs/internals/recurrent-blocks.md describes it.
#include "ops/ops.h"

#include "ops/causal_conv.k"
#include "ops/causal_window.k"

static const char name[] = "causal_conv";

// The backward nodes have the first four inputs too, and dy after them.
enum { X, WEIGHT, BIAS, POSITIONS, SLOTS, STATES, DY = SLOTS };
enum { STRIP_ROWS = 64 }; // that one group sums for the weight's gradient

// What the launches of all passes have in common. A node's attribute is whether a SiLU follows.
typedef struct job {
    ig_rows x;
    ig_view weight, bias, positions;
    uint32_t taps;
    bool silu;
} job;

static job job_of(const ig_node *node, ig_emitter *emitter) {
    job j = {ig_rows_of(node->in[X]), .taps = ig_row_count(node->in[WEIGHT]),
             .silu = *(const bool *)node->attributes};
    j.weight = ig_dense(emitter, node->in[WEIGHT]);
    j.bias = ig_dense(emitter, node->in[BIAS]);
    j.positions = ig_dense(emitter, node->in[POSITIONS]);
    return j;
}

#define CONV_KERNEL(name, tiles, j, ...)                                                           \
    IG_TILED_KERNEL(name, tiles, .x = (j).x.view, .weight = (j).weight, .bias = (j).bias,          \
                    .positions = (j).positions, .x_stride = (j).x.stride, .taps = (j).taps,        \
                    __VA_ARGS__)

// A GPU's lanes read the rows before a tile again, so it gets tall tiles if it has enough of them.
// The CPU's one lane follows only so many rows before they evict each other from its cache.
static ig_tiles window_tiles(const ig_emitter *emitter, ig_rows like, uint32_t strides) {
    bool tall = !ig_has_one_lane(emitter) && (uint64_t)like.rows * like.columns >= 1 << 24;
    return ig_tile_columns(like.rows, like.columns, tall ? 32 : 8, strides);
}

static void lower_forward(ig_node *node, ig_emitter *emitter) {
    job j = job_of(node, emitter);
    ig_rows states = ig_rows_of(node->in[STATES]);
    ig_view slots = ig_dense(emitter, node->in[SLOTS]), y = ig_view_of(node->out[0]);
    bool general = slots.buffer || j.taps > CAUSAL_TAPS;
    ig_tiles tiles = general ? ig_tile_rows(j.x, 0) : window_tiles(emitter, j.x, j.x.stride);
    ig_emit(emitter,
            general ? CONV_KERNEL(causal_conv, tiles, j, .slots = slots, .y = y,
                                  .states = states.view, .slot_count = states.rows, .silu = j.silu)
                    : CONV_KERNEL(causal_window, tiles, j, .y = y, .silu = j.silu));
}

// Its inputs are the states, x, the positions and the slots.
static void lower_remember(ig_node *node, ig_emitter *emitter) {
    ig_rows states = ig_rows_of(node->in[0]), x = ig_rows_of(node->in[1]);
    ig_view positions = ig_dense(emitter, node->in[2]), slots = ig_dense(emitter, node->in[3]);
    ig_tiles tiles = ig_tile_rows(x, 0);
    ig_emit(emitter,
            IG_TILED_KERNEL(causal_conv_remember, tiles, .x = x.view, .positions = positions,
                            .slots = slots, .states = states.view, .x_stride = x.stride,
                            .taps = states.columns / x.columns, .slot_count = states.rows));
}

static void lower_input_gradient(ig_node *node, ig_emitter *emitter) {
    job j = job_of(node, emitter);
    ig_rows dy = ig_rows_of(node->in[DY]), dx = ig_rows_of(node->out[0]);
    uint32_t strides = j.x.stride | dy.stride | dx.stride;
    ig_tiles tiles =
        j.taps > CAUSAL_TAPS ? ig_tile_rows(dy, strides) : window_tiles(emitter, dy, strides);
#define INPUT_KERNEL(name)                                                                         \
    CONV_KERNEL(name, tiles, j, .dy = dy.view, .dx = dx.view, .dy_stride = dy.stride,              \
                .dx_stride = dx.stride)
    ig_emit(emitter, j.taps > CAUSAL_TAPS ? INPUT_KERNEL(causal_conv_input_gradient)
                                          : INPUT_KERNEL(causal_window_input_gradient));
}

static void lower_weight_gradient(ig_node *node, ig_emitter *emitter) {
    job j = job_of(node, emitter);
    ig_rows dy = ig_rows_of(node->in[DY]);
    ig_tiles tiles = ig_tile_columns(dy.rows, dy.columns, STRIP_ROWS, j.x.stride | dy.stride);
#define WEIGHT_KERNEL(name)                                                                        \
    CONV_KERNEL(name, tiles, j, .dy = dy.view, .partials = ig_view_of(node->out[0]),               \
                .silu = j.silu, .dy_stride = dy.stride)
    ig_emit(emitter, j.taps > CAUSAL_TAPS ? WEIGHT_KERNEL(causal_conv_weight_gradient)
                                          : WEIGHT_KERNEL(causal_window_weight_gradient));
}

static void gradient(ig_node *node, const ig_flow *flow) {
    static const ig_op input_op = {"causal_conv_backward", IG_OP_ANY_TYPE | IG_OP_STRIDED,
                                   .lower = lower_input_gradient};
    static const ig_op weight_op = {"causal_conv_weight_backward", .lower = lower_weight_gradient};
    const ingot_tensor *in = node->in;
    ingot_tensor dy = flow->out[0], needed = *(const bool *)node->attributes ? in[X] : INGOT_NONE;
    if (flow->wanted[X])
        flow->in[X] =
            IG_RECORD(NULL, &input_op, IG_IN(needed, in[WEIGHT], in[BIAS], in[POSITIONS], dy),
                      IG_OUT(ig_type_of(in[X])), IG_ATTRIBUTES_OF(node));
    if (!flow->wanted[WEIGHT] && !flow->wanted[BIAS])
        return;
    int64_t strips = (int64_t)ig_divide_up(ig_row_count(dy), STRIP_ROWS);
    int64_t sizes[] = {ig_count(in[WEIGHT]), ig_column_count(dy)};
    ingot_tensor partials = IG_RECORD(
        NULL, &weight_op, IG_IN(in[X], in[WEIGHT], in[BIAS], in[POSITIONS], dy),
        IG_OUT({INGOT_F32, INGOT_SHAPE(strips, sizes[0] + sizes[1])}), IG_ATTRIBUTES_OF(node));
    if (!ig_present(partials))
        return;
    ingot_tensor sums[2];
    ingot_split(ig_column_sums(partials), 0, sizes, 2, sums);
    flow->in[WEIGHT] = ingot_reshape(sums[0], ingot_tensor_shape(in[WEIGHT]));
    flow->in[BIAS] = sums[1];
}

static const ig_op conv_op = {name, IG_OP_ANY_TYPE, .gradient = gradient, .lower = lower_forward};
static const ig_op continue_op = {name, IG_OP_ANY_TYPE | IG_OP_CONSTANT, .lower = lower_forward};
static const ig_op remember_op = {IG_ASSIGNMENT("causal_conv_remember"), .lower = lower_remember};

void ig_fuse_into_causal_conv(ig_node *activation, ingot_activation function) {
    const ig_node *conv = ig_sole_source(activation->in[0], &conv_op);
    conv = conv ? conv : ig_sole_source(activation->in[0], &continue_op);
    const bool silu = true;
    if (conv && function == INGOT_SILU && !*(const bool *)conv->attributes &&
        ig_row_count(conv->in[WEIGHT]) <= CAUSAL_TAPS)
        ig_replace(activation->out[0],
                   IG_RECORD(NULL, conv->op, conv->in, conv->in_count,
                             IG_OUT(ig_type_of(activation->out[0])), IG_ATTRIBUTES(silu)));
}

static bool check_operands(ingot_tensor x, ingot_tensor weight, ingot_tensor bias) {
    if (!IG_ENTER(name, 2, x, weight, bias) || !ig_check_floating(name, "x", x) ||
        !ig_check_floating(name, "the weight", weight))
        return false;
    if (ingot_tensor_shape(x).rank != 2 || ingot_tensor_shape(weight).rank != 2 ||
        ig_count(weight) == 0 || ig_row_count(weight) != ig_column_count(x)) {
        ig_refuse(x.graph, name,
                  "x is %s and the weight %s, but they must be [tokens, channels] and "
                  "[channels, taps], with at least one channel and one tap",
                  ig_type_text(x).text, ig_type_text(weight).text);
        return false;
    }
    return ig_check_vector(name, "the bias", bias, ig_column_count(x));
}

ingot_tensor ingot_causal_conv(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                               const ingot_sequences *sequences) {
    ingot_sequences how = sequences ? *sequences : (ingot_sequences){0};
    if (!check_operands(x, weight, bias) || !ig_check_sequences(name, x, &how, ig_count(weight)))
        return INGOT_NONE;
    ingot_tensor by_tap = ingot_transpose(weight, 0, 1);
    ingot_tensor states = how.states ? ig_buffer_to_change(x.graph, how.states) : INGOT_NONE;
    const bool silu = false;
    ingot_tensor y = IG_RECORD(x.graph, how.states ? &continue_op : &conv_op,
                               IG_IN(x, by_tap, bias, how.positions, how.slots, states),
                               IG_OUT(ig_type_of(x)), IG_ATTRIBUTES(silu));
    if (ig_present(states))
        ig_succeed(IG_RECORD(NULL, &remember_op, IG_IN(states, x, how.positions, how.slots),
                             IG_OUT(ig_type_of(states))));
    return y;
}
