// The gated delta rule: its operands, its gradient, and the form that continues from a state.
// docs/internals/recurrent-blocks.md describes it.
#include "ops/delta_rule.h"

#include "ops/delta_rule.k"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static const char name[] = IG_DELTA_NAME;

static void lower_steps(ig_node *node, ig_emitter *emitter) {
    enum { STATES, Q, K, V, LOG_DECAY, BETA, POSITIONS, SLOTS };
    const ig_delta_sizes *s = node->attributes;
    const ingot_tensor *in = node->in;
    ig_rows q = ig_rows_of(in[Q]), k = ig_rows_of(in[K]), v = ig_rows_of(in[V]);
    ig_view log_decay = ig_dense(emitter, in[LOG_DECAY]), beta = ig_dense(emitter, in[BETA]);
    ig_view positions = ig_dense(emitter, in[POSITIONS]), slots = ig_dense(emitter, in[SLOTS]);
    ig_grid grid = {s->tokens * s->heads, s->value_size, s->value_size | v.stride};
    ig_emit(emitter,
            IG_KERNEL(delta_steps, grid, .q = q.view, .k = k.view, .v = v.view,
                      .log_decay = log_decay, .beta = beta, .positions = positions, .slots = slots,
                      .states = ig_view_of(in[STATES]), .result = ig_view_of(node->out[1]),
                      .tokens = s->tokens, .heads = s->heads, .sharing = s->heads / s->key_heads,
                      .key_size = s->key_size, .value_size = s->value_size,
                      .slot_count = ig_row_count(in[STATES]), .q_stride = q.stride,
                      .k_stride = k.stride, .v_stride = v.stride, .scale = s->scale));
}

static const ig_op steps_op = {IG_ASSIGNMENT(name), .lower = lower_steps};

static const char *fault_in(const ingot_tensor *in, const ingot_delta_rule_desc *desc) {
    ingot_tensor q = in[IG_DELTA_Q], v = in[IG_DELTA_V], beta = in[IG_DELTA_BETA];
    for (int i = 0; i < IG_DELTA_POSITIONS; i++)
        if (ingot_tensor_shape(in[i]).rank != 2 || ig_row_count(in[i]) != ig_row_count(q) ||
            ig_column_count(in[i]) == 0)
            return "all must be matrices with as many rows, and at least one column";
    int64_t heads = ig_column_count(beta), key_heads = desc->key_heads ? desc->key_heads : heads;
    if (ig_column_count(in[IG_DELTA_K]) != ig_column_count(q))
        return "q and k must have one width";
    if (ig_column_count(in[IG_DELTA_LOG_DECAY]) != heads || ig_column_count(v) % heads)
        return "log_decay and beta must have a column for each of v's heads";
    if (key_heads < 0 || heads % key_heads || ig_column_count(q) % key_heads)
        return "`key_heads` must divide q's width and the number of heads";
    if (!(desc->norm_eps >= 0 && desc->norm_eps <= FLT_MAX))
        return "`norm_eps` must be finite, and at least 0";
    if (ig_present(desc->log_rate) != ig_present(desc->step_bias))
        return "`log_rate` and `step_bias` must be given together";
    return isfinite(desc->scale) ? NULL : "the scale must be finite";
}

static bool check_operands(const ingot_tensor *in, const ingot_delta_rule_desc *desc) {
    static const char *const names[] = {"q", "k", "v", "log_decay", "beta"};
    ingot_graph *graph = ig_enter(name, IG_DELTA_POSITIONS, in, IG_DELTA_POSITIONS);
    if (!IG_CHECK_DESC(graph, ingot_delta_rule_desc, desc))
        return false;
    for (int i = 0; i < IG_DELTA_POSITIONS; i++)
        if (!ig_check_floating(name, names[i], in[i]))
            return false;
    const char *fault = fault_in(in, desc);
    if (fault)
        ig_refuse(graph, name, "q is %s, k %s, v %s, log_decay %s and beta %s: %s",
                  ig_type_text(in[0]).text, ig_type_text(in[1]).text, ig_type_text(in[2]).text,
                  ig_type_text(in[3]).text, ig_type_text(in[4]).text, fault);
    int64_t heads = fault ? 0 : ig_column_count(in[IG_DELTA_BETA]);
    return !fault && IG_ENTER(name, 1, in[0], desc->log_rate, desc->step_bias) &&
           ig_check_vector(name, "`log_rate`", desc->log_rate, heads) &&
           ig_check_vector(name, "`step_bias`", desc->step_bias, heads);
}

static ig_delta_sizes sizes_of(const ingot_tensor *in, const ingot_delta_rule_desc *desc) {
    ig_delta_sizes s = {ig_row_count(in[IG_DELTA_Q]), ig_column_count(in[IG_DELTA_BETA])};
    s.key_heads = desc->key_heads ? (uint32_t)desc->key_heads : s.heads;
    s.key_size = ig_column_count(in[IG_DELTA_Q]) / s.key_heads;
    s.value_size = ig_column_count(in[IG_DELTA_V]) / s.heads;
    s.scale = desc->scale != 0 ? desc->scale : (float)(1 / sqrt(s.key_size));
    s.norm_eps = (float)desc->norm_eps;
    return s;
}

// Each head divided by sqrt(|head|^2 + eps), which is a scaled RMS norm.
static ingot_tensor unit_heads(ingot_tensor x, uint32_t size, float eps) {
    ingot_tensor heads = ingot_reshape(x, INGOT_SHAPE(ig_count(x) / size, size));
    ingot_tensor gain =
        ig_fill(x.graph, (ig_type){INGOT_F32, INGOT_SHAPE(size)}, 1 / sqrtf((float)size));
    return ingot_reshape(ingot_rms_norm(heads, gain, eps / (float)size), ingot_tensor_shape(x));
}

// The log decay is computed in f32.
static void activate_gates(ingot_tensor *in, const ingot_delta_rule_desc *desc) {
    ingot_tensor step = ingot_add(ingot_cast(in[IG_DELTA_LOG_DECAY], INGOT_F32), desc->step_bias);
    ingot_tensor rate = ingot_exp(ingot_cast(desc->log_rate, INGOT_F32));
    in[IG_DELTA_LOG_DECAY] = ingot_mul(ingot_activate(step, INGOT_SOFTPLUS), ingot_neg(rate));
    in[IG_DELTA_BETA] = ingot_activate(in[IG_DELTA_BETA], INGOT_SIGMOID);
}

static ingot_tensor record_chunks(const ingot_tensor *in, ig_delta_sizes s, ig_type result,
                                  bool fused) {
    int64_t matrices = (int64_t)ig_divide_up(s.tokens, IG_DELTA_CHUNK) * s.heads;
    double side = IG_MAX(IG_MAX(s.key_size, s.value_size), (uint32_t)IG_DELTA_CHUNK);
    if ((double)(matrices + s.heads) * side * side > IG_MAX_ELEMENTS)
        return ig_refuse(in[0].graph, name,
                         "the states of %u tokens and %u heads are too large for one tensor; use "
                         "fewer tokens at a time",
                         s.tokens, s.heads);
    ig_type states = {result.dtype, INGOT_SHAPE(matrices * s.key_size, s.value_size)};
    return (fused ? ig_delta_fused : ig_delta_chunks)(in, s, result, states);
}

ingot_tensor ingot_gated_delta_rule(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                                    ingot_tensor log_decay, ingot_tensor beta,
                                    const ingot_delta_rule_desc *desc) {
    ingot_delta_rule_desc how = desc ? *desc : (ingot_delta_rule_desc){0};
    const ingot_sequences *sequences = &how.sequences;
    ingot_tensor in[] = {q, k, v, log_decay, beta, sequences->positions};
    if (!check_operands(in, &how))
        return INGOT_NONE;
    ig_delta_sizes s = sizes_of(in, &how);
    if (!ig_check_sequences(name, q, sequences, (int64_t)s.key_size * ig_column_count(v)))
        return INGOT_NONE;
    ig_type result = {ig_compute_dtype(q), ingot_tensor_shape(v)};
    bool fused = ig_delta_fuses(q, &s);
    for (int i = IG_DELTA_Q; i <= IG_DELTA_K && s.norm_eps > 0 && !fused; i++)
        in[i] = unit_heads(in[i], s.key_size, s.norm_eps);
    if (ig_present(how.log_rate) && !(fused && sequences->states))
        activate_gates(in, &how);
    if (q.graph->status)
        return INGOT_NONE;
    if (!sequences->states)
        return record_chunks(in, s, result, fused);
    ingot_tensor states = ig_buffer_to_change(q.graph, sequences->states);
    if (!ig_present(states))
        return INGOT_NONE;
    const ig_node *node = IG_NODE(NULL, fused ? &ig_delta_fused_slots_op : &steps_op,
                                  IG_IN(states, in[0], in[1], v, in[3], in[4], in[5],
                                        sequences->slots, how.log_rate, how.step_bias),
                                  IG_OUT(ig_type_of(states), result), IG_ATTRIBUTES(s));
    ig_succeed(ig_output(node, 0));
    return ig_output(node, 1);
}
