#define BINARY_ADD 0u
#define BINARY_SUB 1u
#define BINARY_MUL 2u
#define BINARY_DIV 3u
#define BINARY_FIRST 4u // a alone, broadcast

// y = a op b, with broadcasting. y is dense. Its rows are numbered by up to five axes, of which
// the four inner ones have the sizes size0 to size3, and axis i moves a by a<i> and b by b<i>.
// Along a row an operand moves by its `step`, 1 or 0.
ARGS(binary) {
    reads a, b;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint op, axes, a_step, b_step;
    uint size0, size1, size2, size3;
    uint a0, a1, a2, a3, a4;
    uint b0, b1, b2, b3, b4;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define TAKE_AXIS(size, a_stride, b_stride)                                                        \
    a_at += rest % size * a_stride;                                                                \
    b_at += rest % size * b_stride;                                                                \
    rest /= size

KERNEL(binary) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint rest = row + r;
        uint a_at = (column + c) * args.a_step;
        uint b_at = (column + c) * args.b_step;
        if (args.axes > 1u) {
            TAKE_AXIS(args.size0, args.a0, args.b0);
            TAKE_AXIS(args.size1, args.a1, args.b1);
            TAKE_AXIS(args.size2, args.a2, args.b2);
            TAKE_AXIS(args.size3, args.a3, args.b3);
        }
        a_at += rest * args.a4;
        b_at += rest * args.b4;
        floats y = args.a_step != 0u ? load(args.a, a_at) : splat(load_one(args.a, a_at));
        if (args.op != BINARY_FIRST) {
            floats b = args.b_step != 0u ? load(args.b, b_at) : splat(load_one(args.b, b_at));
            if (args.op == BINARY_ADD)
                y += b;
            else if (args.op == BINARY_SUB)
                y -= b;
            else if (args.op == BINARY_MUL)
                y *= b;
            else
                y = y / b;
        }
        store(args.y, (row + r) * args.columns + column + c, y);
    }
}
#endif
