#define GROUPED_ROWS 8u // of C, that a lane sums at once; they divide any tile of the routes
#define GROUPED_COLUMNS 256u

// The grouped matmul of launch.h on dense operands, for what a back end declines. A group
// takes GROUPED_ROWS by GROUPED_COLUMNS of C.
ARGS(grouped_matmul) {
    reads a, b, bias, ranges;
    updates c;
    uint m, n, k, experts;
    uint transpose_a, transpose_b, accumulate;
};

#ifdef KERNEL
// The last expert whose rows start at or before `row`.
FUNCTION uint expert_at(tensor ranges, uint experts, uint row) {
    uint low = 0u;
    uint high = experts;
    while (high - low > 1u) {
        uint middle = (low + high) / 2u;
        bool reached = to_uint(load_int(ranges, 2u * middle)) <= row;
        low = reached ? middle : low;
        high = reached ? high : middle;
    }
    return low;
}

LARGE_KERNEL(grouped_matmul) {
    bool by_depth = args.transpose_a != 0u;
    uint across = (args.n + GROUPED_COLUMNS - 1u) / GROUPED_COLUMNS;
    uint down = (args.m + GROUPED_ROWS - 1u) / GROUPED_ROWS;
    uint row = GROUP % down * GROUPED_ROWS;
    uint column = GROUP / down % across * GROUPED_COLUMNS;
    uint expert = by_depth ? GROUP / down / across : expert_at(args.ranges, args.experts, row);
    uint end = to_uint(load_int(args.ranges, 2u * expert + 1u));
    uint first = by_depth ? to_uint(load_int(args.ranges, 2u * expert)) : 0u;
    uint depth = by_depth ? end : row < end ? args.k : 0u;
    uint a_row = by_depth ? 1u : args.k;
    uint a_step = by_depth ? args.m : 1u;
    uint b_first = by_depth ? 0u : expert * args.n * args.k;
    uint c_first = by_depth ? expert * args.m * args.n : 0u;
    FOR_ROW(c, min_uint(GROUPED_COLUMNS, args.n - column)) {
        floats sums[GROUPED_ROWS];
        floats bias =
            present(args.bias) ? load(args.bias, expert * args.n + column + c) : splat(0.0f);
        UNROLL
        for (uint r = 0u; r < GROUPED_ROWS; r++)
            sums[r] = bias;
        for (uint i = first; i < depth; i++) {
            floats b = splat(0.0f);
            if (args.transpose_b != 0u) {
                UNROLL
                for (uint j = 0u; j < WIDTH; j++)
                    element_of(b, j) = load_one(
                        args.b, b_first + min_uint(column + c + j, args.n - 1u) * args.k + i);
            } else {
                b = load(args.b, b_first + i * args.n + column + c);
            }
            UNROLL
            for (uint r = 0u; r < GROUPED_ROWS; r++)
                sums[r] +=
                    b * load_one(args.a, min_uint(row + r, args.m - 1u) * a_row + i * a_step);
        }
        UNROLL
        for (uint r = 0u; r < GROUPED_ROWS; r++) {
            uint at = c_first + (row + r) * args.n + column + c;
            if (row + r < args.m)
                store(args.c, at, args.accumulate != 0u ? sums[r] + load(args.c, at) : sums[r]);
        }
    }
}
#endif
