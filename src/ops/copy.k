// Copies a block of rows, converting between floating types: y = x * factor, or y += x * factor.
// Without x, the factor itself takes its place.
ARGS(copy) {
    reads x;
    updates y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, y_stride, accumulate;
    float factor;
};

// Copies a block of rows from or to i32, or both. Floats are cut toward zero.
ARGS(copy_ints) {
    reads x;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, y_stride, x_is_int, y_is_int;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(copy) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint to = (row + r) * args.y_stride + column + c;
        floats y = splat(args.factor);
        if (present(args.x))
            y *= load(args.x, (row + r) * args.x_stride + column + c);
        if (args.accumulate != 0u)
            y += load(args.y, to);
        store(args.y, to, y);
    }
}

KERNEL(copy_ints) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_EACH(i, height * width) {
        uint from = (row + i / width) * args.x_stride + column + i % width;
        uint to = (row + i / width) * args.y_stride + column + i % width;
        if (args.y_is_int == 0u)
            store_one(args.y, to, to_float(load_int(args.x, from)));
        else if (args.x_is_int != 0u)
            store_int(args.y, to, load_int(args.x, from));
        else
            store_int(args.y, to,
                      to_int(fminf(fmaxf(load_one(args.x, from), -2147483648.0f), 2147483520.0f)));
    }
}
#endif
