// Layer norm if `centre` is set, else RMS norm. All rows are dense.

// One row a group. With `residual`, it norms sum = x + residual, and stores that too.
// `statistics` takes each row's mean and the inverse of its deviation. `y_again` is y in another
// type.
ARGS(norm) {
    reads x, residual, gain, bias;
    writes y, statistics, sum, y_again;
    uint columns, centre;
    float eps;
};

// A group takes `group_rows` rows, and sums their share of the gain's and the bias's
// gradients into a row of each. `addend` is added to dx, or with `to_dy` to dy, and `dx_again` is
// dx in another type.
ARGS(norm_backward) {
    reads x, statistics, gain, dy, addend;
    writes dx, dx_again, d_gain, d_bias;
    uint rows, columns, group_rows, centre, to_dy;
};

// The same for rows whose half takes one turn. A lane keeps a vector of each half in registers, so
// a group has half the lanes, and a core has room for a second that loads while the first sums.
// Group g takes rows g, g + groups and so on.
ARGS(norm_backward_halves) {
    reads x, statistics, gain, dy, addend;
    writes dx, dx_again, d_gain, d_bias;
    uint rows, columns, groups, centre, to_dy;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(norm) {
    uint row = GROUP * args.columns;
    bool adds = present(args.residual);
    floats sums = splat(0.0f);
    FOR_ROW(c, args.columns) {
        floats x = load(args.x, row + c);
        if (adds) {
            x += load(args.residual, row + c);
            store(args.sum, row + c, x);
        }
        sums += args.centre != 0u ? x : x * x;
    }
    float variance = group_sum(sum_of(sums)) / to_float(args.columns);
    float mean = 0.0f;
    if (args.centre != 0u) {
        mean = variance;
        sums = splat(0.0f);
        FOR_ROW(c, args.columns) {
            floats x = (adds ? load(args.sum, row + c) : load(args.x, row + c)) - mean;
            sums += in_row(x * x, 0.0f);
            prefetch(args.y, row + c);
        }
        variance = group_sum(sum_of(sums)) / to_float(args.columns);
    }
    float inverse = 1.0f / sqrtf(variance + args.eps);
    FOR_ROW(c, args.columns) {
        prefetch(args.x, row + args.columns + c);
        floats y = ((adds ? load(args.sum, row + c) : load(args.x, row + c)) - mean) * inverse;
        if (present(args.gain))
            y *= load(args.gain, c);
        if (present(args.bias))
            y += load(args.bias, c);
        store(args.y, row + c, y);
        if (present(args.y_again))
            store(args.y_again, row + c, y);
    }
    if (LANE == 0u && present(args.statistics)) {
        store_one(args.statistics, GROUP * 2u, mean);
        store_one(args.statistics, GROUP * 2u + 1u, inverse);
    }
}

#define STORE_BOTH(at, value)                                                                      \
    if (present(args.dx))                                                                          \
        store(args.dx, at, value);                                                                 \
    if (present(args.dx_again))                                                                    \
    store(args.dx_again, at, value)

#define STORE_SHARES(c, gains, biases)                                                             \
    if (present(args.d_gain))                                                                      \
        store(args.d_gain, GROUP *args.columns + (c), gains);                                      \
    if (present(args.d_bias))                                                                      \
    store(args.d_bias, GROUP *args.columns + (c), biases)

// With n the normed row and g = dy * gain: dx = inverse * (g - mean(g) - n * mean(g * n)).
KERNEL(norm_backward) {
    uint first = GROUP * args.group_rows;
    uint end = min_uint(first + args.group_rows, args.rows);
    float share = 1.0f / to_float(args.columns);
    bool adds = present(args.addend) && args.to_dy == 0u;
    // Not a branch, so that the loads fly together.
    tensor addend = present(args.addend) ? args.addend : args.dy;
    // Where one turn covers a row, a lane keeps its part of everything in registers.
    if (args.columns <= LANES * WIDTH) {
        floats gain = splat(1.0f);
        floats d_gain = splat(0.0f);
        floats d_bias = splat(0.0f);
        floats dy = splat(0.0f);
        floats n = splat(0.0f);
        floats extra = splat(0.0f);
        FOR_ROW(c, present(args.gain) ? args.columns : 0u) {
            gain = load(args.gain, c);
        }
        for (uint row = first; row < end; row++) {
            float mean = load_one(args.statistics, row * 2u);
            float inverse = load_one(args.statistics, row * 2u + 1u);
            FOR_ROW(c, args.columns) {
                dy = load(args.dy, row * args.columns + c);
                n = (load(args.x, row * args.columns + c) - mean) * inverse;
                extra = load(addend, row * args.columns + c);
            }
            if (args.to_dy != 0u)
                dy += extra;
            d_gain += dy * n;
            d_bias += dy;
            floats g = dy * gain;
            float g_mean = args.centre != 0u ? group_sum(sum_of(g)) * share : 0.0f;
            float gn_mean = group_sum(sum_of(g * n)) * share;
            floats dx = (g - g_mean - n * gn_mean) * inverse;
            if (adds)
                dx += extra;
            FOR_ROW(c, args.columns) {
                STORE_BOTH(row * args.columns + c, dx);
            }
        }
        FOR_ROW(c, args.columns) {
            STORE_SHARES(c, d_gain, d_bias);
        }
        return;
    }
    // Otherwise a row is read twice. Taking several at once would push them out of the cache.
    for (uint row = first; row < end; row++) {
        uint start = row * args.columns;
        float mean = load_one(args.statistics, row * 2u);
        float inverse = load_one(args.statistics, row * 2u + 1u);
        floats g_sums = splat(0.0f);
        floats gn_sums = splat(0.0f);
        FOR_ROW(c, args.columns) {
            floats gain = present(args.gain) ? load(args.gain, c) : splat(1.0f);
            floats g = load(args.dy, start + c);
            if (args.to_dy != 0u)
                g += load(addend, start + c);
            g *= gain;
            g_sums += g;
            gn_sums += g * ((load(args.x, start + c) - mean) * inverse);
        }
        float g_mean = args.centre != 0u ? group_sum(sum_of(g_sums)) * share : 0.0f;
        float gn_mean = group_sum(sum_of(gn_sums)) * share;
        FOR_ROW(c, args.columns) {
            uint own = GROUP * args.columns + c;
            floats gain = present(args.gain) ? load(args.gain, c) : splat(1.0f);
            floats dy = load(args.dy, start + c);
            floats n = (load(args.x, start + c) - mean) * inverse;
            floats extra = load(addend, start + c);
            floats d_gain =
                row > first && present(args.d_gain) ? load(args.d_gain, own) : splat(0.0f);
            floats d_bias =
                row > first && present(args.d_bias) ? load(args.d_bias, own) : splat(0.0f);
            if (args.to_dy != 0u)
                dy += extra;
            floats dx = (dy * gain - g_mean - n * gn_mean) * inverse;
            if (adds)
                dx += extra;
            STORE_BOTH(start + c, dx);
            STORE_SHARES(c, d_gain + dy * n, d_bias + dy);
        }
    }
}

#define BOTH_HALVES(k)                                                                             \
    UNROLL                                                                                         \
    for (uint k = 0u; k < 2u; k++)

LARGE_KERNEL(norm_backward_halves) {
    float share = 1.0f / to_float(args.columns);
    uint part = args.columns / 2u;
    floats d_gain[2], d_bias[2], g[2], n[2];
    BOTH_HALVES(k) {
        d_gain[k] = d_bias[k] = g[k] = n[k] = splat(0.0f);
    }
    for (uint row = GROUP; row < args.rows; row += args.groups) {
        float mean = load_one(args.statistics, row * 2u);
        float inverse = load_one(args.statistics, row * 2u + 1u);
        floats g_sums = splat(0.0f);
        floats gn_sums = splat(0.0f);
        FOR_ROW(c, part) {
            BOTH_HALVES(k) {
                g[k] = load(args.dy, row * args.columns + k * part + c);
                n[k] = load(args.x, row * args.columns + k * part + c);
            }
            if (args.to_dy != 0u) {
                BOTH_HALVES(k) {
                    g[k] += load(args.addend, row * args.columns + k * part + c);
                }
            }
            BOTH_HALVES(k) {
                n[k] = (n[k] - mean) * inverse;
                d_gain[k] += g[k] * n[k];
                d_bias[k] += g[k];
                if (present(args.gain))
                    g[k] *= load(args.gain, k * part + c);
                g_sums += g[k];
                gn_sums += g[k] * n[k];
            }
        }
        float g_mean = args.centre != 0u ? group_sum(sum_of(g_sums)) * share : 0.0f;
        float gn_mean = group_sum(sum_of(gn_sums)) * share;
        FOR_ROW(c, part) {
            BOTH_HALVES(k) {
                g[k] = (g[k] - g_mean - n[k] * gn_mean) * inverse;
            }
            if (present(args.addend) && args.to_dy == 0u) {
                BOTH_HALVES(k) {
                    g[k] += load(args.addend, row * args.columns + k * part + c);
                }
            }
            BOTH_HALVES(k) {
                STORE_BOTH(row * args.columns + k * part + c, g[k]);
            }
        }
    }
    FOR_ROW(c, part) {
        BOTH_HALVES(k) {
            STORE_SHARES(k * part + c, d_gain[k], d_bias[k]);
        }
    }
}
#endif
