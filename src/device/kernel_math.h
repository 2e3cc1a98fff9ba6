// What kernels share beyond a prelude, written in their own language (docs/kernels.md).
#ifndef IG_DEVICE_KERNEL_MATH_H
#define IG_DEVICE_KERNEL_MATH_H

#define KERNEL_NAN float_from_bits(0x7fc00000u)
#define KERNEL_LOWEST (-3.0e38f)

// For a kernel that gives each group one tile of a block, as ig_tile lays them out from the
// arguments rows, columns, tile_rows and tile_columns: declares the tile's corner and its size.
#define TILE_OF_GROUP(row, column, height, width)                                                  \
    uint across_ = (args.columns + args.tile_columns - 1u) / args.tile_columns;                    \
    uint row = GROUP / across_ * args.tile_rows;                                                   \
    uint column = GROUP % across_ * args.tile_columns;                                             \
    uint height = min_uint(args.tile_rows, args.rows - row);                                       \
    uint width = min_uint(args.tile_columns, args.columns - column)

FUNCTION floats vsigmoid(floats x) {
    return 1.0f / (1.0f + vexp(-x));
}

#endif
