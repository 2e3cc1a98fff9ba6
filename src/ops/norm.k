// Layer norm if `centre` is set, else RMS norm. All rows are dense.

// One row a group. With `residual`, it norms sum = x + residual, and stores that too.
// `statistics` takes each row's mean and the inverse of its deviation.
ARGS(norm) {
    reads x, residual, gain, bias;
    writes y, statistics, sum;
    uint columns, centre;
    float eps;
};

#define NORM_ROWS 4u

// A group takes `turns` times NORM_ROWS rows, and sums their share of the gain's and the bias's
// gradients into a row of each. `d_sum` is added to dx, and `dx_again` is dx in another type.
ARGS(norm_backward) {
    reads x, statistics, gain, dy, d_sum;
    writes dx, dx_again, d_gain, d_bias;
    uint rows, columns, turns, centre;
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

// With n the normed row and g = dy * gain: dx = inverse * (g - mean(g) - n * mean(g * n)).
KERNEL(norm_backward) {
    uint first = GROUP * args.turns * NORM_ROWS;
    uint end = min_uint(first + args.turns * NORM_ROWS, args.rows);
    for (uint row = first; row < end; row += NORM_ROWS) {
        uint start[NORM_ROWS]; // past the last row, that row again
        float mean[NORM_ROWS];
        float inverse[NORM_ROWS];
        floats g_sums[NORM_ROWS];
        floats gn_sums[NORM_ROWS];
        UNROLL
        for (uint r = 0u; r < NORM_ROWS; r++) {
            uint own = min_uint(row + r, end - 1u);
            start[r] = own * args.columns;
            mean[r] = load_one(args.statistics, own * 2u);
            inverse[r] = load_one(args.statistics, own * 2u + 1u);
            g_sums[r] = splat(0.0f);
            gn_sums[r] = splat(0.0f);
        }
        FOR_ROW(c, args.columns) {
            floats gain = present(args.gain) ? load(args.gain, c) : splat(1.0f);
            UNROLL
            for (uint r = 0u; r < NORM_ROWS; r++) {
                floats g = load(args.dy, start[r] + c) * gain;
                g_sums[r] += g;
                gn_sums[r] += g * (load(args.x, start[r] + c) - mean[r]);
            }
        }
        float g_mean[NORM_ROWS];
        float gn_mean[NORM_ROWS];
        UNROLL
        for (uint r = 0u; r < NORM_ROWS; r++) {
            g_mean[r] = 0.0f;
            if (args.centre != 0u)
                g_mean[r] = group_sum(sum_of(g_sums[r])) / to_float(args.columns);
            gn_mean[r] = group_sum(sum_of(gn_sums[r])) * inverse[r] / to_float(args.columns);
        }
        FOR_ROW(c, args.columns) {
            uint own = GROUP * args.columns + c;
            floats gain = present(args.gain) ? load(args.gain, c) : splat(1.0f);
            floats d_gain =
                row > first && present(args.d_gain) ? load(args.d_gain, own) : splat(0.0f);
            floats d_bias =
                row > first && present(args.d_bias) ? load(args.d_bias, own) : splat(0.0f);
            floats
                dx[NORM_ROWS]; // every load comes before the first store, to be in flight together
            UNROLL
            for (uint r = 0u; r < NORM_ROWS; r++) {
                floats dy = load(args.dy, start[r] + c);
                floats n = (load(args.x, start[r] + c) - mean[r]) * inverse[r];
                dx[r] = (dy * gain - g_mean[r] - n * gn_mean[r]) * inverse[r];
                if (present(args.d_sum))
                    dx[r] += load(args.d_sum, start[r] + c);
                dy = row + r < end ? dy : splat(0.0f);
                d_gain += dy * n;
                d_bias += dy;
            }
            UNROLL
            for (uint r = 0u; r < NORM_ROWS; r++) {
                if (present(args.dx))
                    store(args.dx, start[r] + c, dx[r]);
                if (present(args.dx_again))
                    store(args.dx_again, start[r] + c, dx[r]);
            }
            if (present(args.d_gain))
                store(args.d_gain, own, d_gain);
            if (present(args.d_bias))
                store(args.d_bias, own, d_bias);
        }
    }
}
#endif
