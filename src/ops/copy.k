// Copies a block of rows, converting between floating types: y = x * factor, or y += x * factor.
// Without x, the factor itself takes its place.
ARGS(copy) {
    reads x;
    updates y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, y_stride, accumulate;
    float factor;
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
#endif
