// The ops that carry a state along packed sequences.
#include "ops/table.h"

#include <math.h>
#include <string.h>

// Operands: x, the weight, the bias and the positions.
static value op_causal_conv(const value *x, const options *with) {
    (void)with;
    if (is_recorded(x[0]))
        return recorded(ingot_causal_conv(x[0].tensor, x[1].tensor, x[2].tensor,
                                          &(ingot_sequences){x[3].tensor}));
    int64_t channels = width_of(x[0]), taps = width_of(x[1]);
    value y = new_value(x[0].shape);
    for (int64_t i = 0; i < y.count; i++) {
        int64_t token = i / channels, channel = i % channels;
        int64_t position = x[3].data ? (int64_t)x[3].data[token] : token;
        y.data[i] = x[2].data ? x[2].data[channel] : 0;
        for (int64_t back = 0; back < taps && back <= position; back++)
            y.data[i] +=
                x[0].data[i - back * channels] * x[1].data[(channel + 1) * taps - 1 - back];
    }
    add_work(y.count * taps);
    return y;
}

static value op_activated_causal_conv(const value *x, const options *with) {
    return APPLY(op_activate, with, op_causal_conv(x, NULL));
}

enum { Q, K, V, LOG_DECAY, BETA, POSITIONS };

// One token, for one column of a head's state.
static double step(double *state, int64_t size, const double *q, const double *k, double v,
                   double decay, double beta) {
    double recalled = 0, result = 0;
    for (int64_t i = 0; i < size; i++)
        recalled += (state[i] *= decay) * k[i];
    for (int64_t i = 0; i < size; i++)
        result += (state[i] += beta * k[i] * (v - recalled)) * q[i];
    return result;
}

static value unit_heads(value x, int64_t size, double eps) {
    value y = new_value(x.shape);
    for (int64_t first = 0; first < y.count; first += size) {
        double squares = eps;
        for (int64_t i = first; i < first + size; i++)
            squares += x.data[i] * x.data[i];
        for (int64_t i = first; i < first + size; i++)
            y.data[i] = x.data[i] / sqrt(squares);
    }
    return y;
}

// `heads` is the number of key heads.
static value op_gated_delta_rule(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_gated_delta_rule(
            x[Q].tensor, x[K].tensor, x[V].tensor, x[LOG_DECAY].tensor, x[BETA].tensor,
            &(ingot_delta_rule_desc){with->heads, with->scale, {x[POSITIONS].tensor}, with->eps}));
    int64_t heads = width_of(x[BETA]), key_heads = with->heads ? with->heads : heads;
    int64_t size = width_of(x[Q]) / key_heads, width = width_of(x[V]);
    double scale = with->scale != 0 ? with->scale : 1 / sqrt((double)size);
    value q = with->eps > 0 ? unit_heads(x[Q], size, with->eps) : x[Q];
    value k = with->eps > 0 ? unit_heads(x[K], size, with->eps) : x[K];
    value y = new_value(x[V].shape), states = new_value(INGOT_SHAPE(width, size));
    for (int64_t i = 0; i < y.count; i++) {
        int64_t token = i / width, own = i / (width / heads);
        int64_t key = own / (heads / key_heads) * size;
        double *state = states.data + i % width * size;
        if (x[POSITIONS].data && x[POSITIONS].data[token] == 0)
            memset(state, 0, (size_t)size * sizeof *state);
        y.data[i] = scale * step(state, size, q.data + key, k.data + key, x[V].data[i],
                                 exp(x[LOG_DECAY].data[own]), x[BETA].data[own]);
    }
    add_work(y.count * size * 4);
    return y;
}

// Keys are short enough for the rule to be stable. A slow decay lets a state cross several chunks.
#define KEYS(...) BETWEEN(-0.4, 0.4, __VA_ARGS__)
#define SLOW(...) BETWEEN(-0.02, 0, __VA_ARGS__)
#define FAST(...) BETWEEN(-30, 0, __VA_ARGS__)
#define RATES(...) BETWEEN(0.05, 0.95, __VA_ARGS__)
#define GENTLE(...) BETWEEN(0.01, 0.1, __VA_ARGS__)

const row sequence_rows[] = {
    ROW(causal_conv, {X(9, 5), W(5, 3)}),
    ROW(causal_conv, {X(2, 7), W(7, 4), X(7)}),
    ROW(causal_conv, {X(9, 5), W(5, 1), X(5), SEQUENCES(4, 9)}),
    ROW(causal_conv, {X(131, 19), W(19, 4), X(19), SEQUENCES(9, 131)}, .margin = 3),
    ROW(causal_conv, {X(70, 64), W(64, 3), NONE, SEQUENCES(50, 70)}),
    ROW(causal_conv, {X(ANY, 3), W(3, 4), X(3), SEQUENCES(11, ANY)}),
    ROW(causal_conv, {X(5, ANY), W(ANY, 2)}, .filled = true),
    ROW(causal_conv, {X(70, 9), W(9, 6), X(9), SEQUENCES(20, 70)}),
    ROW(activated_causal_conv, {X(131, 24), W(24, 4), X(24), SEQUENCES(9, 131)},
        {.activation = INGOT_SILU}, .pattern = true, .depth = 1, .margin = 8),
    ROW(activated_causal_conv, {X(19, 5), W(5, 2)}, {.activation = INGOT_SILU}, .depth = 1,
        .pattern = true),
    ROW(activated_causal_conv, {X(19, 5), W(5, 5)}, {.activation = INGOT_SILU}, .depth = 1,
        .pattern = true),
    LARGE(causal_conv, {X(4099, 4111), W(4111, 4), X(4111), SEQUENCES(700, 4099)}),

    ROW(gated_delta_rule, {X(0, 6), KEYS(0, 6), X(0, 4), SLOW(0, 2), RATES(0, 2)}),
    ROW(gated_delta_rule, {X(1, 3), KEYS(1, 3), X(1, 2), SLOW(1, 1), RATES(1, 1)}, .depth = 3),
    ROW(gated_delta_rule, {X(11, 10), KEYS(11, 10), X(11, 6), SLOW(11, 2), RATES(11, 2)},
        {.scale = 0.7F}, .depth = 3),
    ROW(gated_delta_rule, {X(64, 16), KEYS(64, 16), X(64, 16), FAST(64, 1), RATES(64, 1)},
        .depth = 3),
    ROW(gated_delta_rule, {X(259, 5), KEYS(259, 5), X(259, 6), SLOW(259, 2), GENTLE(259, 2)},
        {.heads = 1}, .depth = 3),
    ROW(gated_delta_rule,
        {X(200, 14), KEYS(200, 14), X(200, 12), SLOW(200, 4), RATES(200, 4), SEQUENCES(90, 200)},
        {.heads = 2}, .depth = 3, .margin = 3),
    ROW(gated_delta_rule,
        {X(130, 32), KEYS(130, 32), X(130, 64), SLOW(130, 2), RATES(130, 2), SEQUENCES(5, 130)},
        .depth = 3),
    // Heads of these sizes go to the matrix kernels, where a device has them.
    ROW(gated_delta_rule,
        {X(270, 24), X(270, 24), X(270, 144), SLOW(270, 2), RATES(270, 2), SEQUENCES(200, 270)},
        {.heads = 1, .eps = 0.01F}, .depth = 3, .margin = 3, .only = ONLY_F16),
    ROW(gated_delta_rule,
        {X(128, 16), X(128, 16), X(128, 16), FAST(128, 2), RATES(128, 2), SEQUENCES(40, 128)},
        {.eps = 0.01F}, .depth = 3, .only = ONLY_F16),
    ROW(gated_delta_rule,
        {X(161, 256), X(161, 256), X(161, 512), SLOW(161, 4), RATES(161, 4), SEQUENCES(130, 161)},
        {.heads = 2, .eps = 1e-6F}, .depth = 3, .thorough = true),
    END_OF_ROWS,
};
