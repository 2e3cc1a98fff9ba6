// A table row holds `width` cosines, then as many sines. For halves, width is half a head and
// column i is pair i. For neighbours, width is a whole head, and the first sine of a pair is
// negated.
ARGS(rope_table) {
    reads positions, frequencies;
    writes table;
    uint count, width, neighbours;
    uint stride; // of the frequencies, from token to token
};

// A group rotates `group_heads` heads, counted over all tokens. x and y may be the same memory.
// A `direction` of -1 rotates back, which is the gradient. The first `rotated` columns of a head
// rotate and take the `gain`, and the others are copied.
ARGS(rope) {
    reads x, table;
    writes y;
    uint total_heads, group_heads, heads, head_size, table_rows, x_stride, y_stride, neighbours;
    uint rotated;
    float direction, gain;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(rope_table) {
    uint first = GROUP * 256u;
    FOR_EACH(i, min_uint(256u, args.count - first)) {
        uint token = (first + i) / args.width;
        uint column = (first + i) % args.width;
        uint pair = args.neighbours != 0u ? column / 2u : column;
        float angle = to_float(load_int(args.positions, token)) *
                      load_one(args.frequencies, token * args.stride + pair);
        float sine = sine_shifted(angle, args.neighbours != 0u && column % 2u == 0u ? 2 : 0);
        store_one(args.table, token * 2u * args.width + column, sine_shifted(angle, 1));
        store_one(args.table, (token * 2u + 1u) * args.width + column, sine);
    }
}

KERNEL(rope) {
    uint first = GROUP * args.group_heads;
    uint count = min_uint(args.group_heads, args.total_heads - first);
    uint width = args.neighbours != 0u ? args.rotated : args.rotated / 2u;
    FOR_TILE(r, c, count, width) {
        uint token = (first + r) / args.heads;
        uint column = (first + r - token * args.heads) * args.head_size + c;
        uint angles = (token < args.table_rows ? token : token % args.table_rows) * 2u * width + c;
        floats cosine = load(args.table, angles) * args.gain;
        floats sine = load(args.table, angles + width) * (args.direction * args.gain);
        floats x = load(args.x, token * args.x_stride + column);
        if (args.neighbours != 0u) {
            store(args.y, token * args.y_stride + column, x * cosine + vswap_pairs(x) * sine);
        } else {
            floats other = load(args.x, token * args.x_stride + column + width);
            store(args.y, token * args.y_stride + column, x * cosine - other * sine);
            store(args.y, token * args.y_stride + column + width, other * cosine + x * sine);
        }
    }
    uint rest = args.head_size - args.rotated;
    if (rest != 0u) {
        FOR_TILE(r, c, count, rest) {
            uint token = (first + r) / args.heads;
            uint column = (first + r - token * args.heads) * args.head_size + args.rotated + c;
            store(args.y, token * args.y_stride + column,
                  load(args.x, token * args.x_stride + column));
        }
    }
}
#endif
