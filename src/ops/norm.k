// Layer norm if `centre` is set, else RMS norm. All rows are dense.

// One row a group. With `residual`, it norms sum = x + residual, and stores that too.
// `statistics` takes each row's mean and the inverse of its deviation.
ARGS(norm) {
    reads x, residual, gain, bias;
    writes y, statistics, sum;
    uint columns, centre;
    float eps;
};

// A group takes `group_rows` rows, and sums their share of the gain's and the bias's
// gradients into a row of each. `d_sum` is added to dx, and `dx_again` is dx in another type.
ARGS(norm_backward) {
    reads x, statistics, gain, dy, d_sum;
    writes dx, dx_again, d_gain, d_bias;
    uint rows, columns, group_rows, centre;
};

#ifdef KERNEL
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
        }
        variance = group_sum(sum_of(sums)) / to_float(args.columns);
    }
    float inverse = 1.0f / sqrtf(variance + args.eps);
    FOR_ROW(c, args.columns) {
        floats y = ((adds ? load(args.sum, row + c) : load(args.x, row + c)) - mean) * inverse;
        if (present(args.gain))
            y *= load(args.gain, c);
        if (present(args.bias))
            y += load(args.bias, c);
        store(args.y, row + c, y);
    }
    if (LANE == 0u && present(args.statistics)) {
        store_one(args.statistics, GROUP * 2u, mean);
        store_one(args.statistics, GROUP * 2u + 1u, inverse);
    }
}

#define NORM_ROWS 2u // that share each visit to the gain and its gradient

// Takes in one vector of a row: n is x normed.
#define NORMED_AT(dy, n, row, c)                                                                   \
    dy = load(args.dy, (row)*args.columns + (c));                                                  \
    n = (load(args.x, (row)*args.columns + (c)) - load_one(args.statistics, (row)*2u)) *           \
        load_one(args.statistics, (row)*2u + 1u)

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

// With g = dy * gain: dx = inverse * (g - mean(g) - n * mean(g * n)).
KERNEL(norm_backward) {
    uint first = GROUP * args.group_rows;
    uint end = min_uint(first + args.group_rows, args.rows);
    float share = 1.0f / to_float(args.columns);
    bool adds = present(args.d_sum);
    tensor addend = adds ? args.d_sum : args.dy; // not a branch, so that the loads fly together
    // Where one turn covers a row, a lane keeps its part of everything in registers.
    if (args.columns <= LANES * WIDTH) {
        floats gain = splat(1.0f);
        floats d_gain = splat(0.0f);
        floats d_bias = splat(0.0f);
        floats dy = splat(0.0f);
        floats n = splat(0.0f);
        floats d_sum = splat(0.0f);
        FOR_ROW(c, present(args.gain) ? args.columns : 0u) {
            gain = load(args.gain, c);
        }
        for (uint row = first; row < end; row++) {
            float inverse = load_one(args.statistics, row * 2u + 1u);
            FOR_ROW(c, args.columns) {
                NORMED_AT(dy, n, row, c);
                d_sum = load(addend, row * args.columns + c);
            }
            d_gain += dy * n;
            d_bias += dy;
            floats g = dy * gain;
            float g_mean = args.centre != 0u ? group_sum(sum_of(g)) * share : 0.0f;
            float gn_mean = group_sum(sum_of(g * n)) * share;
            floats dx = (g - g_mean - n * gn_mean) * inverse;
            if (adds)
                dx += d_sum;
            FOR_ROW(c, args.columns) {
                STORE_BOTH(row * args.columns + c, dx);
            }
        }
        FOR_ROW(c, args.columns) {
            STORE_SHARES(c, d_gain, d_bias);
        }
        return;
    }
    for (uint row = first; row < end; row += NORM_ROWS) {
        floats g_sums[NORM_ROWS];
        floats gn_sums[NORM_ROWS];
        UNROLL
        for (uint i = 0u; i < NORM_ROWS; i++) {
            g_sums[i] = splat(0.0f);
            gn_sums[i] = splat(0.0f);
        }
        FOR_ROW(c, args.columns) {
            floats gain = present(args.gain) ? load(args.gain, c) : splat(1.0f);
            UNROLL
            for (uint i = 0u; i < NORM_ROWS; i++) {
                floats dy, n;
                NORMED_AT(dy, n, min_uint(row + i, end - 1u), c);
                g_sums[i] += dy * gain;
                gn_sums[i] += dy * gain * n;
            }
        }
        float g_mean[NORM_ROWS];
        float gn_mean[NORM_ROWS];
        UNROLL
        for (uint i = 0u; i < NORM_ROWS; i++) {
            g_mean[i] = args.centre != 0u ? group_sum(sum_of(g_sums[i])) * share : 0.0f;
            gn_mean[i] = group_sum(sum_of(gn_sums[i])) * share;
        }
        FOR_ROW(c, args.columns) {
            uint own = GROUP * args.columns + c;
            floats gain = present(args.gain) ? load(args.gain, c) : splat(1.0f);
            floats d_gain =
                row > first && present(args.d_gain) ? load(args.d_gain, own) : splat(0.0f);
            floats d_bias =
                row > first && present(args.d_bias) ? load(args.d_bias, own) : splat(0.0f);
            floats dx[NORM_ROWS];
            UNROLL
            for (uint i = 0u; i < NORM_ROWS; i++) {
                uint taken = min_uint(row + i, end - 1u);
                floats dy, n;
                NORMED_AT(dy, n, taken, c);
                floats d_sum = load(addend, taken * args.columns + c);
                dx[i] = (dy * gain - g_mean[i] - n * gn_mean[i]) *
                        load_one(args.statistics, taken * 2u + 1u);
                if (adds)
                    dx[i] += d_sum;
                if (row + i < end) {
                    d_gain += dy * n;
                    d_bias += dy;
                }
            }
            UNROLL
            for (uint i = 0u; i < NORM_ROWS; i++)
                if (row + i < end) {
                    STORE_BOTH((row + i) * args.columns + c, dx[i]);
                }
            STORE_SHARES(c, d_gain, d_bias);
        }
    }
}
#endif
