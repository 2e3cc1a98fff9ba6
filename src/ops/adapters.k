// Some whole rows of a block-diagonal matrix: x * factor from column `first` on, and zeros beside
// it.
ARGS(diagonal_block) {
    reads x;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint first, rank, x_stride;
    float factor;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(diagonal_block) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_EACH(i, height * width) {
        uint r = row + i / width;
        uint c = column + i % width;
        float y = 0.0f;
        if (c >= args.first && c - args.first < args.rank)
            y = load_one(args.x, r * args.x_stride + c - args.first) * args.factor;
        store_one(args.y, r * args.columns + c, y);
    }
}
#endif
