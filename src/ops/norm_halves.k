// norm_backward for rows whose half takes one turn. A lane keeps a vector of each half in
// registers, so a group has half the lanes, and a core has room for a second that loads while the
// first sums. Group g takes rows g, g + groups and so on. It has its own file for its own limit on
// registers.
ARGS(norm_backward_halves) {
    reads x, statistics, gain, dy, d_sum;
    writes dx, dx_again, d_gain, d_bias;
    uint rows, columns, groups, centre;
};

#ifdef KERNEL
#define BOTH_HALVES(k)                                                                             \
    UNROLL                                                                                         \
    for (uint k = 0u; k < 2u; k++)

KERNEL(norm_backward_halves) {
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
            if (present(args.d_sum)) {
                BOTH_HALVES(k) {
                    g[k] += load(args.d_sum, row * args.columns + k * part + c);
                }
            }
            BOTH_HALVES(k) {
                if (present(args.dx))
                    store(args.dx, row * args.columns + k * part + c, g[k]);
                if (present(args.dx_again))
                    store(args.dx_again, row * args.columns + k * part + c, g[k]);
            }
        }
    }
    FOR_ROW(c, part) {
        BOTH_HALVES(k) {
            if (present(args.d_gain))
                store(args.d_gain, GROUP * args.columns + k * part + c, d_gain[k]);
            if (present(args.d_bias))
                store(args.d_bias, GROUP * args.columns + k * part + c, d_bias[k]);
        }
    }
}
#endif
