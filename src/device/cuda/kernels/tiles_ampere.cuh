// The products of tiles.cuh through mma.sync, which every GPU since Ampere has. Each warp takes 16
// of the rows, and there is nothing to wait for.
#pragma once

#include "device/cuda/kernels/mma.cuh"

template <class T> DEVICE void multiply_16x8(float *c, const uint (&a)[4], uint b0, uint b1) {
    multiply_add<T>(*reinterpret_cast<float(*)[4]>(c), {a[0], a[1], a[2], a[3]}, b0, b1);
}

template <class T, right_side SIDE, int COLUMNS, int DEPTH>
DEVICE void multiply(sums_of<COLUMNS> &c, const operand_of<DEPTH> &a, uint b, bool add) {
    uint lane = threadIdx.x % WARP;
    if (!add)
        c = {};
    UNROLL
    for (int slice = 0; slice < DEPTH / 16; slice++) {
        UNROLL
        for (int across = 0; across < COLUMNS / 16; across++) {
            uint right[4];
            if constexpr (SIDE == PLAIN)
                load_matrices<true>(right, chunk_address(b + across / SLICES * DEPTH * ROW_BYTES,
                                                         16 * slice + lane % 16,
                                                         across % SLICES * 2 + lane / 16));
            else
                load_matrices<false>(right, chunk_address(b, 16 * across + lane / 16 * 8 + lane % 8,
                                                          2 * slice + lane / 8 % 2));
            multiply_16x8<T>(c.at + 8 * across, a.at[slice], right[0], right[1]);
            multiply_16x8<T>(c.at + 8 * across + 4, a.at[slice], right[2], right[3]);
        }
    }
}

template <class T, right_side SIDE, int COLUMNS>
DEVICE void multiply(sums_of<COLUMNS> &c, uint a, uint b, bool add) {
    multiply<T, SIDE>(c, load_operand(a), b, add);
}

DEVICE void begin_products() {
}
DEVICE void end_products() {
}
template <int RUNNING> DEVICE void await_products() {
}
template <class REGISTERS> DEVICE void ready(REGISTERS &) {
}
