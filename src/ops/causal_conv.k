// The causal convolution of any number of taps, and from the slots of generation. The weight is
// [taps, columns] here. A slot's state is a ring of `taps` rows, in which the input
// at position p is row p % taps.

ARGS(causal_conv) {
    reads x, weight, bias, positions, slots, states;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, slot_count, silu;
};

// Puts the last inputs of each sequence into its ring.
ARGS(causal_conv_remember) {
    reads x, positions, slots;
    updates states;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, slot_count;
};

// These two take the arguments of those in causal_window.k, but know no SiLU.
ARGS(causal_conv_input_gradient) {
    reads x, weight, bias, positions, dy;
    writes dx;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, dy_stride, dx_stride;
};

ARGS(causal_conv_weight_gradient) {
    reads x, weight, bias, positions, dy;
    writes partials;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, taps, silu, dy_stride;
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
        store(args.y, token * args.columns + at, args.silu != 0u ? sum * vsigmoid(sum) : sum);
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
        store(args.dx, token * args.dx_stride + at, sum);
    }
}

KERNEL(causal_conv_weight_gradient) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(tap, c, args.taps + 1u, width) {
        uint at = column + c;
        uint back = tap < args.taps ? args.taps - 1u - tap : 0u;
        floats sum = splat(0.0f);
        for (uint token = max_uint(row, back); token < row + height; token++) {
            floats dy = load(args.dy, token * args.dy_stride + at);
            if (tap == args.taps)
                sum += dy;
            else if (back <= POSITION(token))
                sum += dy * load(args.x, (token - back) * args.x_stride + at);
        }
        store(args.partials, (row / args.tile_rows * (args.taps + 1u) + tap) * args.columns + at,
              sum);
    }
}
#endif
