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

#ifdef KERNEL
#include "device/kernel_math.h"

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
#endif
