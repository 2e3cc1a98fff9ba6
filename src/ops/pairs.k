// Functions of two numbers, a prediction and a target where that matters.
#define PAIR_PRODUCT 0u
#define PAIR_SQUARED_ERROR 1u
#define PAIR_HUBER 2u
#define PAIR_BINARY_CROSS_ENTROPY 3u

// Short enough that the rounding errors of one lane stay small.
#define PAIR_SPAN 4096u

// a and b are dense. A group sums factor * f(a, b) over PAIR_SPAN columns of one row.
// `scaled`, if it is there, takes `a` times the row's element of `scales`.
ARGS(pair_sums) {
    reads a, b, scales;
    writes sums, scaled;
    uint columns, function;
    float delta, factor;
};

// On the same grid. Either gradient may be absent.
ARGS(pair_sums_backward) {
    reads a, b, d_sums;
    writes da, db;
    uint columns, function;
    float delta, factor;
};

// A group sums a * b down the columns of one tile, into a row of `sums` for each `tile_rows` rows.
// `scaled`, if it is there, takes `a` times the column's element of `scales`.
ARGS(column_products) {
    reads a, b, scales;
    writes sums, scaled;
    uint rows, columns, tile_rows, tile_columns;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define SPAN_OF_GROUP(start, width)                                                                \
    uint across = (args.columns + PAIR_SPAN - 1u) / PAIR_SPAN;                                     \
    uint start = GROUP / across * args.columns + GROUP % across * PAIR_SPAN;                       \
    uint width = min_uint(PAIR_SPAN, args.columns - GROUP % across * PAIR_SPAN)

FUNCTION floats pair_value(uint function, floats a, floats b, float delta) {
    if (function == PAIR_PRODUCT)
        return a * b;
    floats error = vabs(a - b);
    if (function == PAIR_SQUARED_ERROR)
        return error * error;
    if (function == PAIR_HUBER)
        return vselect(vless(error, splat(delta)), 0.5f * error * error,
                       delta * (error - 0.5f * delta));
    // b * softplus(-a) + (1 - b) * softplus(a), in terms that do not cancel
    return vselect(vless(a, splat(0.0f)), -b, 1.0f - b) * a + vlog1p(vexp(-vabs(a)));
}

// By its first argument.
FUNCTION floats pair_slope(uint function, floats a, floats b, float delta) {
    if (function == PAIR_PRODUCT)
        return b;
    floats error = a - b;
    if (function == PAIR_SQUARED_ERROR)
        return 2.0f * error;
    if (function == PAIR_HUBER)
        return vselect(vless(splat(delta), vabs(error)),
                       vselect(vless(a, b), splat(-delta), splat(delta)), error);
    return (1.0f - b) * vsigmoid(a) - b * vsigmoid(-a);
}

KERNEL(pair_sums) {
    SPAN_OF_GROUP(start, width);
    float scale = present(args.scaled) ? load_one(args.scales, GROUP / across) : 0.0f;
    floats sums = splat(0.0f);
    FOR_ROW(c, width) {
        floats a = load(args.a, start + c);
        sums += in_row(pair_value(args.function, a, load(args.b, start + c), args.delta), 0.0f);
        if (present(args.scaled))
            store(args.scaled, start + c, a * scale);
    }
    float sum = group_sum(sum_of(sums));
    if (LANE == 0u)
        store_one(args.sums, GROUP, sum * args.factor);
}

KERNEL(pair_sums_backward) {
    SPAN_OF_GROUP(start, width);
    float factor = load_one(args.d_sums, GROUP) * args.factor;
    FOR_ROW(c, width) {
        floats a = load(args.a, start + c);
        floats b = load(args.b, start + c);
        floats slope = pair_slope(args.function, a, b, args.delta);
        if (present(args.da))
            store(args.da, start + c, slope * factor);
        slope = args.function == PAIR_PRODUCT                ? a
                : args.function == PAIR_BINARY_CROSS_ENTROPY ? -a
                                                             : -slope;
        if (present(args.db))
            store(args.db, start + c, slope * factor);
    }
}

KERNEL(column_products) {
    TILE_OF_GROUP(row, column, height, width);
    if (ONE_LANE) { // it reads fastest along rows, and adds in the same order
        FOR_TILE(r, c, height, width) {
            uint at = (row + r) * args.columns + column + c;
            uint to = row / args.tile_rows * args.columns + column + c;
            floats a = load(args.a, at);
            store(args.sums, to,
                  (r > 0u ? load(args.sums, to) : splat(0.0f)) + a * load(args.b, at));
            if (present(args.scaled))
                store(args.scaled, at, a * load(args.scales, column + c));
        }
        return;
    }
    FOR_ROW(c, width) {
        floats sum = splat(0.0f);
        floats scale = present(args.scaled) ? load(args.scales, column + c) : splat(0.0f);
        for (uint r = row; r < row + height; r++) {
            uint at = r * args.columns + column + c;
            floats a = load(args.a, at);
            sum += a * load(args.b, at);
            if (present(args.scaled))
                store(args.scaled, at, a * scale);
        }
        store(args.sums, row / args.tile_rows * args.columns + column + c, sum);
    }
}
#endif
