// An RMS norm of each head of a row, and then RoPE by halves if there is a `table` (rope.k), or a
// product with the SiLU of a `gate`. A group takes HEAD_TOKENS rows of `group_heads` heads, which
// span at most HEAD_STRIP columns. 32 divides the head size.
#define HEAD_TOKENS 8u
#define HEAD_STRIP 1024u

ARGS(head_norm) {
    reads x, gain, table, gate;
    writes y;
    uint rows, heads, head_size, group_heads, table_rows, x_stride, gate_stride, y_stride;
    float eps;
};

// Each group writes its share of the gain's gradient in a row of `d_gain`.
ARGS(head_norm_backward) {
    reads x, gain, table, gate, dy;
    writes dx, d_gain, d_gate;
    uint rows, heads, head_size, group_heads, table_rows, x_stride, gate_stride;
    uint dy_stride, dx_stride, d_gate_stride;
    float eps;
};

#ifdef KERNEL
#include "device/kernel_math.h"

// A head is too short to occupy a group. So each lane takes a vector from both halves of some head,
// and the lanes of a head add up their sums through these arrays.
#define HEAD_VECTORS (HEAD_STRIP / 2u / 4u)
GROUP_ARRAY(float, head_squares, HEAD_TOKENS *HEAD_VECTORS);
GROUP_ARRAY(float, head_products, HEAD_TOKENS *HEAD_VECTORS);
GROUP_ARRAY(float, head_gains, HEAD_STRIP);

#define HEADS_OF_GROUP                                                                             \
    uint across = (args.heads + args.group_heads - 1u) / args.group_heads;                         \
    uint first_row = GROUP / across * HEAD_TOKENS;                                                 \
    uint first_head = GROUP % across * args.group_heads;                                           \
    uint tokens = min_uint(HEAD_TOKENS, args.rows - first_row);                                    \
    uint heads = min_uint(args.group_heads, args.heads - first_head);                              \
    uint part = args.head_size / 2u

// Where the vector at `c`, among the group's first halves, lies in its head and in the row.
#define PLACE_OF(c)                                                                                \
    uint head = (c) / part;                                                                        \
    uint inside = (c)-head * part;                                                                 \
    uint column = (first_head + head) * args.head_size + inside;                                   \
    floats gain[2];                                                                                \
    HALVES(k) gain[k] = present(args.gain) ? load(args.gain, inside + k * part) : splat(1.0f)

#define HALVES(k)                                                                                  \
    UNROLL                                                                                         \
    for (uint k = 0u; k < 2u; k++)

#define LOAD_HALVES(v, t, stride, row)                                                             \
    floats v[2];                                                                                   \
    HALVES(k) v[k] = load(t, (row) * (stride) + column + k * part)

#define ROTATE(v, row, direction)                                                                  \
    if (present(args.table)) {                                                                     \
        uint angles =                                                                              \
            ((row) < args.table_rows ? (row) : (row) % args.table_rows) * args.head_size + inside; \
        floats cosine = load(args.table, angles);                                                  \
        floats sine = load(args.table, angles + part) * (direction);                               \
        floats first = v[0] * cosine - v[1] * sine;                                                \
        v[1] = v[1] * cosine + v[0] * sine;                                                        \
        v[0] = first;                                                                              \
    }

#define LOAD_GATE(row)                                                                             \
    floats gate[2];                                                                                \
    HALVES(k)                                                                                      \
    gate[k] = present(args.gate) ? load(args.gate, (row)*args.gate_stride + column + k * part)     \
                                 : splat(0.0f)

#define APPLY_GATE(v)                                                                              \
    if (present(args.gate))                                                                        \
    HALVES(k) v[k] *= gate[k] * vsigmoid(gate[k])

// Declares the mean over a head, given its lanes' sums.
#define HEAD_MEAN(mean, sums, token)                                                               \
    float mean = 0.0f;                                                                             \
    for (uint i = 0u; i < part / WIDTH; i++)                                                       \
        mean += sums[(token)*HEAD_VECTORS + head * (part / WIDTH) + i];                            \
    mean /= to_float(args.head_size)

KERNEL(head_norm) {
    HEADS_OF_GROUP;
    FOR_TILE(token, c, tokens, heads * part) {
        uint column = (first_head + c / part) * args.head_size + c % part;
        LOAD_HALVES(x, args.x, args.x_stride, first_row + token);
        head_squares[token * HEAD_VECTORS + c / WIDTH] = sum_of(x[0] * x[0] + x[1] * x[1]);
    }
    group_barrier();
    FOR_TILE(token, c, tokens, heads * part) {
        uint row = first_row + token;
        PLACE_OF(c);
        LOAD_HALVES(x, args.x, args.x_stride, row);
        LOAD_GATE(row);
        HEAD_MEAN(variance, head_squares, token);
        float inverse = 1.0f / sqrtf(variance + args.eps);
        HALVES(k) x[k] = x[k] * inverse * gain[k];
        ROTATE(x, row, 1.0f)
        APPLY_GATE(x);
        HALVES(k) store(args.y, row * args.y_stride + column + k * part, x[k]);
    }
}

#define TAKE_TOKEN(row)                                                                            \
    HALVES(k) {                                                                                    \
        x[k] = load(args.x, (row)*args.x_stride + column + k * part);                              \
        dy[k] = load(args.dy, (row)*args.dy_stride + column + k * part);                           \
    }                                                                                              \
    ROTATE(dy, row, -1.0f)

#define EACH_GAIN(k, i)                                                                            \
    HALVES(k)                                                                                      \
    UNROLL                                                                                         \
    for (uint i = 0u; i < WIDTH; i++)

// With n the normed head and g = dy * gain: dx = inverse * (g - n * mean(g * n)). If the gain's
// gradient is wanted, the tokens are taken one at a time, so that each lane keeps to its columns
// and can sum it. Where one turn covers them, as on a GPU, a token and those sums stay in
// registers.
LARGE_KERNEL(head_norm_backward) {
    HEADS_OF_GROUP;
    bool sums = present(args.d_gain);
    uint together = sums ? 1u : tokens;
    bool one_turn = together * heads * part <= LANES * WIDTH;
    floats x[2], dy[2], d_gain[2];
    HALVES(k) x[k] = dy[k] = d_gain[k] = splat(0.0f);
    for (uint start = 0u; start < tokens; start += together) {
        FOR_TILE(r, c, together, heads * part) {
            uint token = start + r;
            PLACE_OF(c);
            TAKE_TOKEN(first_row + token)
            LOAD_GATE(first_row + token);
            APPLY_GATE(gain);
            head_squares[token * HEAD_VECTORS + c / WIDTH] = sum_of(x[0] * x[0] + x[1] * x[1]);
            head_products[token * HEAD_VECTORS + c / WIDTH] =
                sum_of(dy[0] * gain[0] * x[0] + dy[1] * gain[1] * x[1]);
        }
        group_barrier();
        FOR_TILE(r, c, together, heads * part) {
            uint token = start + r;
            uint row = first_row + token;
            PLACE_OF(c);
            uint own = head * args.head_size + inside;
            if (!one_turn) {
                TAKE_TOKEN(row)
            }
            if (sums && !one_turn) {
                EACH_GAIN(k, i)
                element_of(d_gain[k], i) = token > 0u ? head_gains[own + k * part + i] : 0.0f;
            }
            LOAD_GATE(row);
            HEAD_MEAN(variance, head_squares, token);
            HEAD_MEAN(product, head_products, token);
            float inverse = 1.0f / sqrtf(variance + args.eps);
            HALVES(k) {
                floats n = x[k] * inverse;
                if (present(args.gate)) {
                    floats open = vsigmoid(gate[k]);
                    floats silu = gate[k] * open;
                    if (present(args.d_gate))
                        store(args.d_gate, row * args.d_gate_stride + column + k * part,
                              dy[k] * n * gain[k] * (open + silu - silu * open));
                    dy[k] *= silu;
                }
                d_gain[k] += dy[k] * n;
                if (present(args.dx))
                    store(args.dx, row * args.dx_stride + column + k * part,
                          (dy[k] * gain[k] - n * (product * inverse)) * inverse);
            }
            if (sums && (!one_turn || token + 1u == tokens)) {
                EACH_GAIN(k, i) head_gains[own + k * part + i] = element_of(d_gain[k], i);
            }
        }
    }
    group_barrier();
    FOR_EACH(i, present(args.d_gain) ? args.head_size : 0u) {
        float sum = 0.0f;
        for (uint head = 0u; head < heads; head++)
            sum += head_gains[head * args.head_size + i];
        store_one(args.d_gain, GROUP * args.head_size + i, sum);
    }
}
#endif
