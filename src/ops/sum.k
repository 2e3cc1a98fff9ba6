// sum_columns and sum_rows add where `sign` is 0, and otherwise find the largest (1) or the least
// (-1).

// x is blocks of `rows` rows. Each group sums the columns of one tile, into a row of y for each
// `tile_rows` rows of a block.
ARGS(sum_columns) {
    reads x;
    updates y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, accumulate;
    int sign;
};

// Each group sums `span` columns of one row of x, into a column of y.
ARGS(sum_rows) {
    reads x;
    updates y;
    uint columns, span, x_stride, accumulate;
    int sign;
};

#define STRIP_COLUMNS 8u

// A group sums STRIP_COLUMNS whole columns, with its lanes spread over the rows. That suits partial
// sums, which are in the cache and too few to occupy a device a lane to a column.
ARGS(sum_strips) {
    reads x;
    updates y;
    uint rows, columns, x_stride, accumulate;
};

#ifdef KERNEL
#include "device/kernel_math.h"

FUNCTION floats combined(int sign, floats a, floats b) {
    if (sign == 0)
        return a + b;
    return sign > 0 ? vmax_keeping_nan(a, b) : -vmax_keeping_nan(-a, -b);
}

FUNCTION float neutral(int sign) {
    return sign == 0 ? 0.0f : sign > 0 ? -KERNEL_INFINITY : KERNEL_INFINITY;
}

KERNEL(sum_columns) {
    uint across = (args.columns + args.tile_columns - 1u) / args.tile_columns;
    uint down = (args.rows + args.tile_rows - 1u) / args.tile_rows;
    uint y_row = GROUP / across;
    uint row = y_row % down * args.tile_rows;
    uint height = min_uint(args.tile_rows, args.rows - row);
    uint column = GROUP % across * args.tile_columns;
    uint width = min_uint(args.tile_columns, args.columns - column);
    uint start = (y_row / down * args.rows + row) * args.x_stride + column;
    FOR_ROW(c, width) {
        floats sum = splat(neutral(args.sign));
        uint r = 0u;
        for (; r + 8u <= height; r += 8u) {
            floats terms[8]; // so that eight loads are in flight at once
            UNROLL
            for (uint i = 0u; i < 8u; i++) {
                terms[i] = load(args.x, start + (r + i) * args.x_stride + c);
                prefetch(args.x, start + (r + i) * args.x_stride + c + 4u * WIDTH);
            }
            UNROLL
            for (uint i = 0u; i < 4u; i++)
                terms[i] = combined(args.sign, terms[i], terms[i + 4u]);
            terms[0] = combined(args.sign, terms[0], terms[1]);
            terms[2] = combined(args.sign, terms[2], terms[3]);
            sum = combined(args.sign, sum, combined(args.sign, terms[0], terms[2]));
        }
        for (; r < height; r++)
            sum = combined(args.sign, sum, load(args.x, start + r * args.x_stride + c));
        uint to = y_row * args.columns + column + c;
        if (args.accumulate != 0u)
            sum += load(args.y, to);
        store(args.y, to, sum);
    }
}

KERNEL(sum_strips) {
    uint column = GROUP * STRIP_COLUMNS;
    uint width = min_uint(STRIP_COLUMNS, args.columns - column);
    floats sums = splat(0.0f);
    uint own = 0u; // a lane keeps to its columns, since the lanes are a multiple of a row's vectors
    FOR_TILE(r, c, args.rows, width) {
        sums += load(args.x, r * args.x_stride + column + c);
        own = c;
    }
    float total = 0.0f;
    UNROLL
    for (uint i = 0u; i < STRIP_COLUMNS; i++) {
        mask wanted = vequal(iota() + to_float(own), splat(to_float(i)));
        float sum = group_sum(sum_of(vselect(wanted, sums, splat(0.0f))));
        total = LANE == i ? sum : total;
    }
    if (LANE < width)
        store_one(args.y, column + LANE,
                  args.accumulate != 0u ? total + load_one(args.y, column + LANE) : total);
}

KERNEL(sum_rows) {
    uint across = (args.columns + args.span - 1u) / args.span;
    uint column = GROUP % across * args.span;
    uint width = min_uint(args.span, args.columns - column);
    floats sums = splat(neutral(args.sign));
    FOR_ROW(c, width) {
        floats x = load(args.x, GROUP / across * args.x_stride + column + c);
        sums = combined(args.sign, sums, in_row(x, neutral(args.sign)));
    }
    float sum =
        group_sum(sum_of(args.sign == 0 ? sums : vselect(vequal(sums, sums), splat(0.0f), sums)));
    if (args.sign != 0) // the sum so far is 0, or a NaN that group_max might drop
        sum += group_max(max_of(sums * to_float(args.sign))) * to_float(args.sign);
    if (LANE == 0u)
        store_one(args.y, GROUP, args.accumulate != 0u ? sum + load_one(args.y, GROUP) : sum);
}
#endif
