// The products of tiles.cuh through wgmma, which runs them while the warps go on.
#pragma once

// Eight rows lie 1024 bytes after the last eight, swizzled in spans of 128 bytes.
DEVICE uint64_t describe(uint tile, uint offset) {
    constexpr uint EIGHT_ROWS = 8 * ROW_BYTES >> 4, SWIZZLE_128 = 1u << 30;
    uint low = (tile >> 4) + (offset >> 4) + (EIGHT_ROWS << 16);
    return uint64_t(SWIZZLE_128 | EIGHT_ROWS) << 32 | low;
}

// The summed axis runs down a plain right side, and along the rows of a transposed one.
template <right_side SIDE> DEVICE uint64_t describe_slice(uint tile, int slice) {
    return describe(tile, slice * 16 * (SIDE == PLAIN ? ROW_BYTES : 2));
}

#define WGMMA(type)                                                                                \
    "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                    \
    " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19,"  \
    " %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
#define ALL_SUMS(x)                                                                                \
    FOUR_SUMS(x, 0), FOUR_SUMS(x, 4), FOUR_SUMS(x, 8), FOUR_SUMS(x, 12), FOUR_SUMS(x, 16),         \
        FOUR_SUMS(x, 20), FOUR_SUMS(x, 24), FOUR_SUMS(x, 28)

template <class T, right_side SIDE>
DEVICE void multiply(sums &c, const operand &a, uint b, bool add) {
#define FROM_REGISTERS(type)                                                                       \
    asm volatile("{.reg .pred add; setp.ne.b32 add, %37, 0;" WGMMA(type) /**/                      \
                 "{%32, %33, %34, %35}, %36, add, 1, 1, %38;}"                                     \
                 : ALL_SUMS(c.at)                                                                  \
                 : "r"(a.at[slice][0]), "r"(a.at[slice][1]), "r"(a.at[slice][2]),                  \
                   "r"(a.at[slice][3]), "l"(describe_slice<SIDE>(b, slice)),                       \
                   "r"(int(add || slice > 0)), "n"(int(SIDE == PLAIN)))
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        FOR_TYPE(T, FROM_REGISTERS);
    }
}

template <class T, right_side SIDE> DEVICE void multiply(sums &c, uint a, uint b, bool add) {
#define FROM_SHARED(type)                                                                          \
    asm volatile("{.reg .pred add; setp.ne.b32 add, %34, 0;" WGMMA(type) /**/                      \
                 "%32, %33, add, 1, 1, 0, %35;}"                                                   \
                 : ALL_SUMS(c.at)                                                                  \
                 : "l"(describe_slice<TRANSPOSED>(a, slice)), "l"(describe_slice<SIDE>(b, slice)), \
                   "r"(int(add || slice > 0)), "n"(int(SIDE == PLAIN)))
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        FOR_TYPE(T, FROM_SHARED);
    }
}

DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// For all but the last RUNNING batches.
template <int RUNNING> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(RUNNING) : "memory");
}

// Keeps the compiler from moving work on these registers across the waits and fences around it.
DEVICE void ready(sums &c) {
    asm volatile("" : ALL_SUMS(c.at)::"memory");
}

DEVICE void ready(operand &a) {
    UNROLL
    for (auto &slice : a.at)
        asm volatile("" : "+r"(slice[0]), "+r"(slice[1]), "+r"(slice[2]), "+r"(slice[3])::"memory");
}
