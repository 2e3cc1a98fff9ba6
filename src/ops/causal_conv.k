// The weight is [taps, columns] here. A slot's state is a ring of `taps` rows, in which the input
// at position p is row p % taps.

ARGS(causal_conv) {
    reads x, weight, bias, positions, slots, states;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, slot_count;
};

// Puts the last inputs of each sequence into its ring.
ARGS(causal_conv_remember) {
    reads x, positions, slots;
    updates states;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, slot_count;
};

ARGS(causal_conv_input_gradient) {
    reads dy, weight, positions;
    writes dx;
    uint rows, columns, tile_rows, tile_columns;
    uint dy_stride, taps;
};

// Each tile gives its own sums, and `partials` is [strips of rows, taps, columns].
ARGS(causal_conv_weight_gradient) {
    reads x, dy, positions;
    writes partials;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, dy_stride, taps;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define POSITION(token)                                                                            \
    (present(args.positions) ? to_uint(load_int(args.positions, token)) : (token))
#define SLOT(token) to_uint(load_int(args.slots, token))

KERNEL(causal_conv) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint token = row + r;
        uint at = column + c;
        uint position = POSITION(token);
        bool remembers = present(args.slots);
        uint slot = remembers ? SLOT(token) : 0u;
        floats sum = splat(0.0f);
        if (!remembers || slot < args.slot_count) {
            if (present(args.bias))
                sum = load(args.bias, at);
            for (uint back = 0u; back < args.taps && back <= position; back++) {
                floats x = splat(0.0f);
                if (back <= token && (!remembers || SLOT(token - back) == slot))
                    x = load(args.x, (token - back) * args.x_stride + at);
                else if (remembers)
                    x = load(args.states,
                             (slot * args.taps + (position - back) % args.taps) * args.columns +
                                 at);
                sum += x * load(args.weight, (args.taps - 1u - back) * args.columns + at);
            }
        }
        store(args.y, token * args.columns + at, sum);
    }
}

KERNEL(causal_conv_remember) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint token = row + r;
        uint slot = SLOT(token);
        bool late = token + args.taps >= args.rows || SLOT(token + args.taps) != slot;
        if (late && slot < args.slot_count)
            store(args.states,
                  (slot * args.taps + POSITION(token) % args.taps) * args.columns + column + c,
                  load(args.x, token * args.x_stride + column + c));
    }
}

KERNEL(causal_conv_input_gradient) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint token = row + r;
        uint at = column + c;
        floats sum = splat(0.0f);
        for (uint ahead = 0u; ahead < min_uint(args.taps, args.rows - token); ahead++)
            if (ahead <= POSITION(token + ahead))
                sum += load(args.dy, (token + ahead) * args.dy_stride + at) *
                       load(args.weight, (args.taps - 1u - ahead) * args.columns + at);
        store(args.dx, token * args.columns + at, sum);
    }
}

KERNEL(causal_conv_weight_gradient) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(back, c, args.taps, width) {
        uint at = column + c;
        floats sum = splat(0.0f);
        for (uint token = max_uint(row, back); token < row + height; token++)
            if (back <= POSITION(token))
                sum += load(args.dy, token * args.dy_stride + at) *
                       load(args.x, (token - back) * args.x_stride + at);
        uint tap = args.taps - 1u - back;
        store(args.partials, (row / args.tile_rows * args.taps + tap) * args.columns + at, sum);
    }
}
#endif
