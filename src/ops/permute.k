// y is dense, and axis i of it, counted from the innermost, has size<i> and moves x by stride<i>.
// With `whole_rows`, stride0 is 1 and rows move as vectors; otherwise single words or numbers do,
// in tiles that are narrow enough for the cache to gather x's lines.
ARGS(permute) {
    reads x;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint whole_rows, integers;
    uint size1, size2, size3, size4;
    uint stride0, stride1, stride2, stride3, stride4, stride5;
};

#define TRANSPOSE_COLUMNS 64u

// The usual case, without a division for each element: y is matrices of `rows` by `columns`, and x
// holds each transposed. A group takes `tile_rows` by TRANSPOSE_COLUMNS, with 2^shift lanes across.
ARGS(transpose_matrices) {
    reads x;
    writes y;
    uint rows, columns, tile_rows, shift;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define ROWS_PREFETCHED 16u

// Declares where in x a row of y starts.
#define SOURCE_OF_ROW(from, row)                                                                   \
    uint rest_ = row;                                                                              \
    uint from = rest_ % args.size1 * args.stride1;                                                 \
    rest_ /= args.size1;                                                                           \
    from += rest_ % args.size2 * args.stride2;                                                     \
    rest_ /= args.size2;                                                                           \
    if (rest_ > 0u)                                                                                \
    from += rest_ % args.size3 * args.stride3 + rest_ / args.size3 % args.size4 * args.stride4 +   \
            rest_ / args.size3 / args.size4 * args.stride5

KERNEL(permute) {
    TILE_OF_GROUP(row, column, height, width);
    if (args.whole_rows != 0u) {
        FOR_TILE(r, c, height, width) {
            SOURCE_OF_ROW(from, row + r);
            prefetch(args.x, from + column + c + ROWS_PREFETCHED * args.stride1);
            store(args.y, (row + r) * args.columns + column + c, load(args.x, from + column + c));
        }
        return;
    }
    FOR_EACH(i, height * width) {
        uint r = row + i / width;
        uint c = column + i % width;
        SOURCE_OF_ROW(from, r);
        if (args.integers != 0u)
            store_int(args.y, r * args.columns + c, load_int(args.x, from + c * args.stride0));
        else
            store_one(args.y, r * args.columns + c, load_one(args.x, from + c * args.stride0));
    }
}

// Moves `count` elements with their loads in flight together, if so many are left.
#define MOVE_TOGETHER(count)                                                                       \
    if (c + 8u * ((count)-1u) < end) {                                                             \
        float held[count];                                                                         \
        UNROLL                                                                                     \
        for (uint j = 0u; j < (count); j++)                                                        \
            held[j] = load_one(args.x, from + (c + 8u * j) * args.rows);                           \
        UNROLL                                                                                     \
        for (uint j = 0u; j < (count); j++)                                                        \
            store_one(args.y, to + c + 8u * j, held[j]);                                           \
        c += 8u * (count);                                                                         \
    }

// Neighbouring lanes cover a few rows of a few columns, so that both sides touch few cache lines.
KERNEL(transpose_matrices) {
    uint across = (args.columns + TRANSPOSE_COLUMNS - 1u) / TRANSPOSE_COLUMNS;
    uint down = (args.rows + args.tile_rows - 1u) / args.tile_rows;
    uint start = GROUP / across / down * args.rows * args.columns;
    uint row = GROUP / across % down * args.tile_rows;
    uint column = GROUP % across * TRANSPOSE_COLUMNS;
    uint end = min_uint(column + TRANSPOSE_COLUMNS, args.columns);
    FOR_EACH(i, min_uint(args.tile_rows, args.rows - row) << args.shift) {
        uint from = start + row + (i >> args.shift);
        uint to = start + (row + (i >> args.shift)) * args.columns;
        uint c = column + (i & ((1u << args.shift) - 1u));
        MOVE_TOGETHER(8u)
        MOVE_TOGETHER(4u)
        for (; c < end; c += 8u)
            store_one(args.y, to + c, load_one(args.x, from + c * args.rows));
    }
}
#endif
