// The gated delta rule as four matrix kernels, which keep a state in registers from token to token.
// docs/internals/recurrent-blocks.md describes them.
#include "ops/delta_rule.h"

#include "ops/delta_prepare.k"
#include "ops/delta_scans.k"

static const uint32_t scan_rows = GROUP_ROWS;
#undef GROUP_ROWS
#include "ops/delta_gradients.k"

_Static_assert(DELTA_TOKENS == IG_DELTA_CHUNK, "one chunk size");

enum {
    PACKET = 8,        // elements that a lane moves at once
    SCAN_GROUPS = 512, // enough to fill a GPU, if there are so many sequences
};

enum { RESULT, STATES, ERRORS, MIXERS, FACTORS }; // the forward node's outputs
// The backward node has q, k and the positions, then the result's gradient and the other outputs.
enum { KEPT_POSITIONS = IG_DELTA_K + 1, KEPT };

static uint32_t side_of(ingot_tensor x) {
    return ig_device_matrix_side(x.graph->params->device, ig_compute_dtype(x));
}

bool ig_delta_fuses(ingot_tensor q, const ig_delta_sizes *sizes) {
    uint32_t side = side_of(q);
    return side && sizes->key_size <= DELTA_KEY_ROOM(side) &&
           (sizes->key_size | sizes->value_size) % PACKET == 0;
}

// What every pass starts with.
typedef struct job {
    ig_emitter *emitter;
    ig_delta_sizes sizes;
    ingot_dtype dtype;
    ig_rows q, k;
    ig_view positions, slots, log_rate, step_bias, mixers, factors;
} job;

// `rows` themselves if the kernels can move their packets, or else new rows like them.
static ig_rows in_packets(const job *j, ig_rows rows) {
    bool suit = rows.view.dtype == j->dtype && rows.stride % PACKET == 0 &&
                rows.view.offset % (PACKET * ingot_dtype_size(j->dtype)) == 0;
    return suit ? rows : ig_scratch_rows(j->emitter, j->dtype, rows.rows, rows.columns);
}

static void copy_if_apart(const job *j, ig_rows to, ig_rows from) {
    if (to.view.buffer != from.view.buffer)
        ig_emit_copy(j->emitter, to, from);
}

static ig_rows operand(const job *j, ingot_tensor x) {
    ig_rows rows = in_packets(j, ig_rows_of(x));
    copy_if_apart(j, rows, ig_rows_of(x));
    return rows;
}

static uint32_t count_chunks(const ig_delta_sizes *s) {
    return (uint32_t)ig_divide_up(s->tokens, DELTA_TOKENS);
}

// Of the mixers or the factors, which have so many numbers for each token and head.
static ingot_shape prepared_shape(const ig_delta_sizes *s, uint32_t each) {
    return INGOT_SHAPE((int64_t)count_chunks(s) * DELTA_TOKENS * s->heads * each);
}

// `in` starts with q and k.
static job job_of(ig_emitter *emitter, const ig_node *node, const ingot_tensor *in,
                  ingot_tensor positions, ig_view mixers, ig_view factors) {
    job j = {emitter, *(const ig_delta_sizes *)node->attributes, ig_compute_dtype(in[0]),
             .mixers = mixers, .factors = factors};
    j.q = operand(&j, in[IG_DELTA_Q]);
    j.k = operand(&j, in[IG_DELTA_K]);
    j.positions = ig_dense(emitter, positions);
    return j;
}

static void prepare(const job *j, const ingot_tensor *in) {
    const ig_delta_sizes *s = &j->sizes;
    ig_view log_decay = ig_dense(j->emitter, in[IG_DELTA_LOG_DECAY]);
    ig_view beta = ig_dense(j->emitter, in[IG_DELTA_BETA]);
    ig_emit(j->emitter,
            IG_KERNEL(delta_prepare, ((ig_grid){count_chunks(s) * s->heads, scan_rows}),
                      .q = j->q.view, .k = j->k.view, .log_decay = log_decay, .beta = beta,
                      .positions = j->positions, .slots = j->slots, .log_rate = j->log_rate,
                      .step_bias = j->step_bias, .mixers = j->mixers, .factors = j->factors,
                      .tokens = s->tokens, .heads = s->heads, .sharing = s->heads / s->key_heads,
                      .key_size = s->key_size, .q_stride = j->q.stride, .k_stride = j->k.stride,
                      .scale = s->scale, .norm_eps = s->norm_eps));
}

static uint32_t groups_a_span(const job *j) {
    return j->sizes.heads * (uint32_t)ig_divide_up(j->sizes.value_size, DELTA_COLUMNS);
}

// Where sequences start is known only at run time, so the tokens are cut into equal spans. Slots
// get more of them, as many have one token that takes as long as a whole tile.
static uint32_t span_of(const job *j) {
    uint64_t spans = ig_divide_up(SCAN_GROUPS, groups_a_span(j));
    spans = j->slots.buffer ? 16 * spans : IG_MIN(spans, DELTA_SPANS - 2U);
    return (uint32_t)ig_divide_up(j->sizes.tokens, j->positions.buffer ? spans : 1);
}

static ig_grid scan_grid(const job *j) {
    return (ig_grid){(uint32_t)ig_divide_up(j->sizes.tokens, span_of(j)) * groups_a_span(j),
                     scan_rows};
}

#define SCAN_KERNEL(name, j, from, to, ...)                                                        \
    IG_KERNEL(name, scan_grid(&(j)), .q = (j).q.view, .k = (j).k.view, .v = (from).view,           \
              .mixers = (j).mixers, .factors = (j).factors, .positions = (j).positions,            \
              .result = (to).view, .tokens = (j).sizes.tokens, .span = span_of(&(j)),              \
              .heads = (j).sizes.heads, .sharing = (j).sizes.heads / (j).sizes.key_heads,          \
              .key_size = (j).sizes.key_size, .value_size = (j).sizes.value_size,                  \
              .q_stride = (j).q.stride, .k_stride = (j).k.stride, .v_stride = (from).stride,       \
              .result_stride = (to).stride, __VA_ARGS__)

static void lower_forward(ig_node *node, ig_emitter *emitter) {
    const ingot_tensor *in = node->in, *out = node->out;
    job j = job_of(emitter, node, in, in[IG_DELTA_POSITIONS], ig_view_of(out[MIXERS]),
                   ig_view_of(out[FACTORS]));
    prepare(&j, in);
    ig_rows v = operand(&j, in[IG_DELTA_V]), result = in_packets(&j, ig_rows_of(out[RESULT]));
    ig_emit(emitter,
            SCAN_KERNEL(delta_scan, j, v, result, .states = ig_rows_if_used(out[STATES]).view,
                        .errors = ig_rows_if_used(out[ERRORS]).view));
    copy_if_apart(&j, ig_rows_of(out[RESULT]), result);
}

static void lower_slots(ig_node *node, ig_emitter *emitter) {
    const ingot_tensor *in = node->in + 1;
    const ig_delta_sizes *s = node->attributes;
    if (s->tokens == 0)
        return;
    uint64_t rows = (uint64_t)ingot_shape_count(prepared_shape(s, 1));
    ig_view mixers = ig_scratch(emitter, ig_compute_dtype(in[0]), rows * 2 * side_of(in[0]));
    job j = job_of(emitter, node, in, in[IG_DELTA_POSITIONS], mixers,
                   ig_scratch(emitter, INGOT_F32, rows * DELTA_KINDS));
    j.slots = ig_dense(emitter, in[IG_DELTA_SLOTS]);
    j.log_rate = ig_dense(emitter, in[IG_DELTA_LOG_RATE]);
    j.step_bias = ig_dense(emitter, in[IG_DELTA_STEP_BIAS]);
    prepare(&j, in);
    ig_rows v = operand(&j, in[IG_DELTA_V]), memory = ig_rows_of(node->in[0]);
    ig_rows result = in_packets(&j, ig_rows_of(node->out[1]));
    ig_emit(emitter, SCAN_KERNEL(delta_scan, j, v, result, .slots = j.slots, .memory = memory.view,
                                 .slot_count = memory.rows));
    copy_if_apart(&j, ig_rows_of(node->out[1]), result);
}

const ig_op ig_delta_fused_slots_op = {IG_ASSIGNMENT(IG_DELTA_NAME), .lower = lower_slots};

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    const ingot_tensor *kept = node->in + KEPT;
    job j = job_of(emitter, node, node->in, node->in[KEPT_POSITIONS], ig_view_of(kept[MIXERS]),
                   ig_view_of(kept[FACTORS]));
    const ig_delta_sizes *s = &j.sizes;
    ig_rows d_result = operand(&j, kept[RESULT]), d[IG_DELTA_V + 1];
    for (int i = 0; i <= IG_DELTA_V; i++)
        d[i] = in_packets(&j, ig_rows_of(node->out[i]));
    ingot_tensor states = kept[STATES];
    ig_view d_states = ig_scratch(emitter, j.dtype, ig_count(states));
    ig_emit(emitter,
            SCAN_KERNEL(delta_scan_backward, j, d_result, d[IG_DELTA_V], .states = d_states));
    ig_rows gates[2];
    for (int i = 0; i < 2; i++) {
        gates[i] = ig_rows_of(node->out[IG_DELTA_LOG_DECAY + i]);
        if (!ig_is_dense(gates[i]))
            gates[i] = ig_scratch_rows(emitter, INGOT_F32, s->tokens, s->heads);
    }
    ig_emit(emitter,
            IG_KERNEL(delta_gradients, ((ig_grid){count_chunks(s) * s->key_heads, GROUP_ROWS}),
                      .q = j.q.view, .k = j.k.view, .d_result = d_result.view,
                      .d_v = d[IG_DELTA_V].view, .errors = ig_view_of(kept[ERRORS]),
                      .states = ig_view_of(states), .d_states = d_states, .factors = j.factors,
                      .d_q = d[IG_DELTA_Q].view, .d_k = d[IG_DELTA_K].view,
                      .d_log_decay = gates[0].view, .d_beta = gates[1].view, .tokens = s->tokens,
                      .heads = s->heads, .sharing = s->heads / s->key_heads,
                      .key_size = s->key_size, .value_size = s->value_size, .q_stride = j.q.stride,
                      .k_stride = j.k.stride, .d_result_stride = d_result.stride,
                      .d_v_stride = d[IG_DELTA_V].stride, .d_q_stride = d[IG_DELTA_Q].stride,
                      .d_k_stride = d[IG_DELTA_K].stride, .normalizes = s->norm_eps > 0,
                      .scale = s->scale));
    for (int i = 0; i < IG_DELTA_POSITIONS; i++)
        copy_if_apart(&j, ig_rows_of(node->out[i]),
                      i <= IG_DELTA_V ? d[i] : gates[i - IG_DELTA_LOG_DECAY]);
}

// The gradients of q, k and v have the result's type, in which the kernels write them.
static void gradient(ig_node *node, const ig_flow *flow) {
    static const ig_op op = {IG_DELTA_NAME "_backward", IG_OP_STRIDED, .lower = lower_backward};
    const ingot_tensor *in = node->in, *out = node->out;
    ig_type types[IG_DELTA_POSITIONS];
    for (int i = 0; i < IG_DELTA_POSITIONS; i++)
        types[i] = (ig_type){ingot_tensor_dtype(i <= IG_DELTA_V ? out[RESULT] : in[i]),
                             ingot_tensor_shape(in[i])};
    const ig_node *backward =
        IG_NODE(NULL, &op,
                IG_IN(in[IG_DELTA_Q], in[IG_DELTA_K], in[IG_DELTA_POSITIONS], flow->out[RESULT],
                      out[STATES], out[ERRORS], out[MIXERS], out[FACTORS]),
                .out = types, .out_count = IG_DELTA_POSITIONS, IG_ATTRIBUTES_OF(node));
    for (int i = 0; i < IG_DELTA_POSITIONS; i++)
        flow->in[i] = ig_output(backward, i);
}

ingot_tensor ig_delta_fused(const ingot_tensor *in, ig_delta_sizes sizes, ig_type result,
                            ig_type states) {
    static const ig_op op = {IG_DELTA_NAME, .gradient = gradient, .lower = lower_forward};
    states.shape.dims[1] = (int64_t)ig_round_up(sizes.value_size, side_of(in[0]));
    ig_type mixers = {result.dtype, prepared_shape(&sizes, 2 * side_of(in[0]))};
    ig_type factors = {INGOT_F32, prepared_shape(&sizes, DELTA_KINDS)};
    return IG_RECORD(NULL, &op, in, IG_DELTA_OPERANDS,
                     IG_OUT(result, states, result, mixers, factors), IG_ATTRIBUTES(sizes));
}
