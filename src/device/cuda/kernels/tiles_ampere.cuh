// The products of tiles.cuh through mma.sync, which every GPU since Ampere has. Each warp takes 16
// of the rows, and there is nothing to wait for.
#pragma once

template <class T> DEVICE void multiply_16x8(float *c, const uint (&a)[4], uint b0, uint b1) {
#define MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"                              \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : FOUR_SUMS(c, 0)                                                                          \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    FOR_TYPE(T, MMA);
}

template <class T, right_side SIDE>
DEVICE void multiply(sums &c, const operand &a, uint b, bool add) {
    uint lane = threadIdx.x % WARP;
    if (!add)
        c = {};
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        UNROLL
        for (int across = 0; across < SLICES; across++) {
            uint row =
                SIDE == PLAIN ? 16 * slice + lane % 16 : 16 * across + lane / 16 * 8 + lane % 8;
            uint chunk = SIDE == PLAIN ? 2 * across + lane / 16 : 2 * slice + lane / 8 % 2;
            uint right[4];
            load_matrices<SIDE == PLAIN>(right, chunk_address(b, row, chunk));
            multiply_16x8<T>(c.at + 8 * across, a.at[slice], right[0], right[1]);
            multiply_16x8<T>(c.at + 8 * across + 4, a.at[slice], right[2], right[3]);
        }
    }
}

template <class T, right_side SIDE> DEVICE void multiply(sums &c, uint a, uint b, bool add) {
    multiply<T, SIDE>(c, load_operand(a), b, add);
}

DEVICE void begin_products() {
}
DEVICE void end_products() {
}
template <int RUNNING> DEVICE void await_products() {
}
DEVICE void ready(sums &) {
}
DEVICE void ready(operand &) {
}
