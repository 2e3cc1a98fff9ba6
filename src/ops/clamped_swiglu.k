// The tiles are those of x, as one long row in which each gate is followed by its `up`. y has one
// element for each such pair.
ARGS(clamped_swiglu) {
    reads x;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    float alpha, limit;
};

ARGS(clamped_swiglu_backward) {
    reads x, dy;
    writes dx;
    uint rows, columns, tile_rows, tile_columns;
    float alpha, limit;
};

#ifdef KERNEL
#include "device/kernel_math.h"

// Unlike vmin, it keeps NaN.
FUNCTION floats at_most(floats x, float limit) {
    return vselect(vless(splat(limit), x), splat(limit), x);
}

// Declares the clamped `gate` and `up`, and the gate's sigmoid. Only their even elements count.
#define CLAMPED_AT(at)                                                                             \
    floats x = load(args.x, at);                                                                   \
    floats gate = at_most(x, args.limit);                                                          \
    floats up = -at_most(-vswap_pairs(gate), args.limit);                                          \
    floats share = vsigmoid(gate * args.alpha)

KERNEL(clamped_swiglu) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint at = (row + r) * args.columns + column + c;
        CLAMPED_AT(at);
        floats y = gate * share * (up + 1.0f);
        UNROLL
        for (uint i = 0u; i < WIDTH; i += 2u)
            if (c + i < width)
                store_one(args.y, (at + i) / 2u, element_of(y, i));
    }
}

// As in PyTorch, a gradient passes a clamp at its limit too.
KERNEL(clamped_swiglu_backward) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint at = (row + r) * args.columns + column + c;
        CLAMPED_AT(at);
        floats dy = splat(0.0f);
        UNROLL
        for (uint i = 0u; i < WIDTH; i += 2u)
            element_of(dy, i) = load_one(args.dy, (at + (c + i < width ? i : 0u)) / 2u);
        floats slope = share + args.alpha * gate * share * (1.0f - share);
        floats dx = vselect(vless(gate, x), splat(0.0f), dy * (up + 1.0f) * slope);
        floats d_up =
            vselect(vless(splat(args.limit), vabs(vswap_pairs(x))), splat(0.0f), dy * gate * share);
        store(args.dx, at, vselect(vless(iota(), vswap_pairs(iota())), dx, vswap_pairs(d_up)));
    }
}
#endif
