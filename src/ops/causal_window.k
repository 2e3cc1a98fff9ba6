// The causal convolution of at most CAUSAL_TAPS taps, with an optional SiLU. A lane walks down a
// tile's rows and keeps the last inputs in registers. The weight is [taps, columns].
#define CAUSAL_TAPS 4u

ARGS(causal_window) {
    reads x, weight, bias, positions;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, silu;
};

// x is present only if there is a SiLU.
ARGS(causal_window_input_gradient) {
    reads x, weight, bias, positions, dy;
    writes dx;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, dy_stride, dx_stride;
};

// `partials` is [strips of rows, taps + 1, columns], and the last of those rows is for the bias.
ARGS(causal_window_weight_gradient) {
    reads x, weight, bias, positions, dy;
    writes partials;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, silu, dy_stride;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define CAUSAL_FOR(i, count)                                                                       \
    UNROLL                                                                                         \
    for (uint i = 0u; i < (count); i++)

// Element i of `weights` and of `window` is for the input i rows back. The window starts at `row`.
#define CAUSAL_OPEN(needs_x)                                                                       \
    uint at = column + c;                                                                          \
    floats weights[CAUSAL_TAPS], window[CAUSAL_TAPS];                                              \
    floats bias = present(args.bias) ? load(args.bias, at) : splat(0.0f);                          \
    CAUSAL_FOR(i, CAUSAL_TAPS) {                                                                   \
        weights[i] = splat(0.0f);                                                                  \
        window[i] = splat(0.0f);                                                                   \
        if (i < args.taps)                                                                         \
            weights[i] = load(args.weight, (args.taps - 1u - i) * args.columns + at);              \
        if ((needs_x) && i + 1u < args.taps && i < row)                                            \
            window[i] = load(args.x, (row - 1u - i) * args.x_stride + at);                         \
    }

// Loads are issued for several rows at once, so that enough of them are in flight. Past the last
// row they repeat it. `reach` is how many rows back each of these tokens sees.
#define CAUSAL_LOAD(v, t, stride, count)                                                           \
    CAUSAL_FOR(i, count) v[i] = load(t, min_uint(first + i, args.rows - 1u) * (stride) + at)
#define CAUSAL_REACH(count)                                                                        \
    uint reach[count];                                                                             \
    CAUSAL_FOR(i, count) {                                                                         \
        uint token = min_uint(first + i, args.rows - 1u);                                          \
        reach[i] = present(args.positions) ? to_uint(load_int(args.positions, token)) : token;     \
        reach[i] = min_uint(reach[i], args.taps - 1u);                                             \
    }

// Moves the window on to an input, and declares the convolution there.
#define CAUSAL_SUM(sum, next, reach)                                                               \
    CAUSAL_FOR(j, CAUSAL_TAPS - 1u) window[CAUSAL_TAPS - 1u - j] = window[CAUSAL_TAPS - 2u - j];   \
    window[0] = next;                                                                              \
    floats sum = bias;                                                                             \
    CAUSAL_FOR(j, CAUSAL_TAPS) if (j <= (reach)) sum += window[j] * weights[j]

FUNCTION floats slope_of_silu(floats x) {
    floats gate = vsigmoid(x);
    return gate + gate * (x - x * gate);
}

LARGE_KERNEL(causal_window) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_ROW(c, width) {
        CAUSAL_OPEN(true)
        for (uint first = row; first < row + height; first += CAUSAL_TAPS) {
            floats x[CAUSAL_TAPS];
            CAUSAL_LOAD(x, args.x, args.x_stride, CAUSAL_TAPS);
            CAUSAL_REACH(CAUSAL_TAPS)
            CAUSAL_FOR(i, CAUSAL_TAPS) {
                CAUSAL_SUM(sum, x[i], reach[i]);
                if (args.silu != 0u)
                    sum = sum * vsigmoid(sum);
                if (first + i < row + height)
                    store(args.y, (first + i) * args.columns + at, sum);
            }
        }
    }
}

// The gradient of a row is whole once the walk is CAUSAL_TAPS - 1 rows past it.
LARGE_KERNEL(causal_window_input_gradient) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_ROW(c, width) {
        CAUSAL_OPEN(present(args.x))
        floats dx[CAUSAL_TAPS];
        CAUSAL_FOR(j, CAUSAL_TAPS) dx[j] = splat(0.0f);
        for (uint first = row; first < row + height + CAUSAL_TAPS - 1u; first += 2u) {
            floats x[2], dy[2];
            CAUSAL_FOR(i, 2u) x[i] = splat(0.0f);
            if (present(args.x))
                CAUSAL_LOAD(x, args.x, args.x_stride, 2u);
            CAUSAL_LOAD(dy, args.dy, args.dy_stride, 2u);
            CAUSAL_REACH(2u)
            CAUSAL_FOR(i, 2u) {
                if (present(args.x)) {
                    CAUSAL_SUM(sum, x[i], reach[i]);
                    dy[i] = dy[i] * slope_of_silu(sum);
                }
                CAUSAL_FOR(j, CAUSAL_TAPS - 1u) dx[CAUSAL_TAPS - 1u - j] = dx[CAUSAL_TAPS - 2u - j];
                dx[0] = splat(0.0f);
                CAUSAL_FOR(j, CAUSAL_TAPS)
                if (j <= reach[i] && first + i < args.rows)
                    dx[j] += dy[i] * weights[j];
                uint done = first + i - (CAUSAL_TAPS - 1u);
                if (done - row < height)
                    store(args.dx, done * args.dx_stride + at, dx[CAUSAL_TAPS - 1u]);
            }
        }
    }
}

LARGE_KERNEL(causal_window_weight_gradient) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_ROW(c, width) {
        CAUSAL_OPEN(true)
        floats sums[CAUSAL_TAPS], d_bias = splat(0.0f);
        CAUSAL_FOR(j, CAUSAL_TAPS) sums[j] = splat(0.0f);
        for (uint first = row; first < row + height; first++) {
            floats dy = load(args.dy, first * args.dy_stride + at);
            CAUSAL_REACH(1u)
            CAUSAL_SUM(sum, load(args.x, first * args.x_stride + at), reach[0]);
            if (args.silu != 0u)
                dy = dy * slope_of_silu(sum);
            d_bias += dy;
            CAUSAL_FOR(j, CAUSAL_TAPS) if (j <= reach[0]) sums[j] += dy * window[j];
        }
        uint last = row / args.tile_rows * (args.taps + 1u) + args.taps;
        store(args.partials, last * args.columns + at, d_bias);
        CAUSAL_FOR(j, CAUSAL_TAPS)
        if (j < args.taps)
            store(args.partials, (last - 1u - j) * args.columns + at, sums[j]);
    }
}
#endif
