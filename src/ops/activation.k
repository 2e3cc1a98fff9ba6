// `function` is an ingot_activation.

// y = f(x), times `up` if that is present.
ARGS(activation) {
    reads x, up;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint function, x_stride, up_stride, y_stride;
};

// Its gradients. If present, `sums` takes the column sums of dx over each tile's rows, and `y` the
// result again.
ARGS(activation_backward) {
    reads x, up, dy;
    writes dx, d_up, sums, y;
    uint rows, columns, tile_rows, tile_columns;
    uint function, x_stride, up_stride, dy_stride, dx_stride, d_up_stride, y_stride;
};

// The same two for a gated activation whose results go to FP8 matmuls. Each group also writes the
// largest magnitude of its y, and of its dx and d_up together, which saves a pass over them.
ARGS(gated_maxima) {
    reads x, up;
    writes y, y_maxima;
    uint rows, columns, tile_rows, tile_columns;
    uint function, x_stride, up_stride, y_stride;
};

ARGS(gated_backward_maxima) {
    reads x, up, dy;
    writes dx, d_up, y, d_maxima, y_maxima;
    uint rows, columns, tile_rows, tile_columns;
    uint function, x_stride, up_stride, dy_stride, dx_stride, d_up_stride, y_stride;
};

#ifdef KERNEL
#include "device/epilogues.h"

// Declares and stores the y of one vector.
#define FORWARD_AT(row, column)                                                                    \
    floats x = load(args.x, (row)*args.x_stride + (column));                                       \
    floats up = splat(1.0f);                                                                       \
    if (present(args.up))                                                                          \
        up = load(args.up, (row)*args.up_stride + (column));                                       \
    floats y = activated(args.function, x) * up;                                                   \
    store(args.y, (row)*args.y_stride + (column), y)

KERNEL(activation) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        FORWARD_AT(row + r, column + c);
    }
}

KERNEL(gated_maxima) {
    TILE_OF_GROUP(row, column, height, width);
    float largest = 0.0f;
    FOR_TILE(r, c, height, width) {
        FORWARD_AT(row + r, column + c);
        largest = larger_magnitude(largest, y);
    }
    STORE_GROUP_MAX(args.y_maxima, largest);
}

// Declares and stores the y, dx and d_up of one vector.
#define BACKWARD_AT(row, column)                                                                   \
    floats x = load(args.x, (row)*args.x_stride + (column));                                       \
    floats dy = load(args.dy, (row)*args.dy_stride + (column));                                    \
    floats up = present(args.up) ? load(args.up, (row)*args.up_stride + (column)) : splat(1.0f);   \
    GATED_GRADIENT(y, dx, d_up, args.function, x, up, dy);                                         \
    store(args.dx, (row)*args.dx_stride + (column), dx);                                           \
    if (present(args.y))                                                                           \
        store(args.y, (row)*args.y_stride + (column), y);                                          \
    if (present(args.d_up))                                                                        \
    store(args.d_up, (row)*args.d_up_stride + (column), d_up)

KERNEL(activation_backward) {
    TILE_OF_GROUP(row, column, height, width);
    if (!present(args.sums)) {
        FOR_TILE(r, c, height, width) {
            BACKWARD_AT(row + r, column + c);
        }
        return;
    }
    if (ONE_LANE) { // it reads fastest along rows, and adds in the same order
        FOR_TILE(r, c, height, width) {
            uint to = row / args.tile_rows * args.columns + column + c;
            prefetch(args.x, (row + r + 1u) * args.x_stride + column + c);
            prefetch(args.dy, (row + r + 1u) * args.dy_stride + column + c);
            prefetch(args.dx, (row + r + 1u) * args.dx_stride + column + c);
            BACKWARD_AT(row + r, column + c);
            store(args.sums, to, (r > 0u ? load(args.sums, to) : splat(0.0f)) + dx);
        }
        return;
    }
    FOR_ROW(c, width) {
        floats sum = splat(0.0f);
        for (uint r = 0u; r < height; r++) {
            BACKWARD_AT(row + r, column + c);
            sum += dx;
        }
        store(args.sums, row / args.tile_rows * args.columns + column + c, sum);
    }
}

KERNEL(gated_backward_maxima) {
    TILE_OF_GROUP(row, column, height, width);
    float largest_d = 0.0f;
    float largest_y = 0.0f;
    FOR_TILE(r, c, height, width) {
        BACKWARD_AT(row + r, column + c);
        largest_d = larger_magnitude(larger_magnitude(largest_d, dx), d_up);
        largest_y = larger_magnitude(largest_y, y);
    }
    if (present(args.d_maxima))
        STORE_GROUP_MAX(args.d_maxima, largest_d);
    if (present(args.y_maxima))
        STORE_GROUP_MAX(args.y_maxima, largest_y);
}
#endif
