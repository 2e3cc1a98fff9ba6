// The products of tiles.cuh through wgmma, which runs them while the warps go on.
#pragma once

// Eight rows lie 1024 bytes after the last eight, swizzled in spans of 128 bytes.
DEVICE uint64_t describe(uint tile, uint offset, uint panel_bytes) {
    constexpr uint EIGHT_ROWS = 8 * ROW_BYTES >> 4, SWIZZLE_128 = 1u << 30;
    uint low = (tile >> 4) + (offset >> 4) + (panel_bytes >> 4 << 16);
    return uint64_t(SWIZZLE_128 | EIGHT_ROWS) << 32 | low;
}

// The summed axis runs down a plain right side, and along the rows of a transposed one.
template <right_side SIDE, int DEPTH = TILE> DEVICE uint64_t describe_slice(uint tile, int slice) {
    return describe(tile, slice * 16 * (SIDE == PLAIN ? ROW_BYTES : 2), DEPTH * ROW_BYTES);
}

#define SUMS_32(x, i)                                                                              \
    FOUR_SUMS(x, i), FOUR_SUMS(x, i + 4), FOUR_SUMS(x, i + 8), FOUR_SUMS(x, i + 12)
#define SUMS_64(x, i) SUMS_32(x, i), SUMS_32(x, i + 16)
#define SUMS_128(x, i) SUMS_64(x, i), SUMS_64(x, i + 32)
#define ALL_SUMS(x) SUMS_64(x, 0)
#define PLACES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define PLACES_64                                                                                  \
    PLACES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_128                                                                                 \
    PLACES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"   \
              ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// One instruction, 16 deep, on the sums `c`. The first input is whether to add, numbered `adds`.
#define WGMMA_OF(type, columns, adds, operands, ...)                                               \
    asm volatile("{.reg .pred add; setp.ne.b32 add, " adds ", 0;"                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type             \
                 " {" PLACES_##columns "}, " operands ";}"                                         \
                 : SUMS_##columns(c, 0)                                                            \
                 : __VA_ARGS__)
#define WGMMA(...)                                                                                 \
    if constexpr (IS_BF16<T>)                                                                      \
        WGMMA_OF("bf16", __VA_ARGS__);                                                             \
    else                                                                                           \
        WGMMA_OF("f16", __VA_ARGS__)

template <class T, right_side SIDE, int COLUMNS>
DEVICE void multiply_slice(float *c, const uint (&a)[4], uint64_t b, int add) {
#define INPUTS "r"(add), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(SIDE == PLAIN))
    static_assert(COLUMNS == 64 || COLUMNS == 128);
    if constexpr (COLUMNS == 64) {
        WGMMA(64, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, %38", INPUTS);
    } else {
        WGMMA(128, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, %70", INPUTS);
    }
#undef INPUTS
}

template <class T, right_side SIDE, int COLUMNS>
DEVICE void multiply_slice(float *c, uint64_t a, uint64_t b, int add) {
#define INPUTS "r"(add), "l"(a), "l"(b), "n"(int(SIDE == PLAIN))
    static_assert(COLUMNS == 32 || COLUMNS == 64 || COLUMNS == 128);
    if constexpr (COLUMNS == 32) {
        WGMMA(32, "%16", "%17, %18, add, 1, 1, 0, %19", INPUTS);
    } else if constexpr (COLUMNS == 64) {
        WGMMA(64, "%32", "%33, %34, add, 1, 1, 0, %35", INPUTS);
    } else {
        WGMMA(128, "%64", "%65, %66, add, 1, 1, 0, %67", INPUTS);
    }
#undef INPUTS
}

template <class T, right_side SIDE, int COLUMNS, int DEPTH>
DEVICE void multiply(sums_of<COLUMNS> &c, const operand_of<DEPTH> &a, uint b, bool add) {
    constexpr int AT_ONCE = COLUMNS < 128 ? COLUMNS : 128;
    constexpr int COLUMN_BYTES = SIDE == PLAIN ? 2 * DEPTH : ROW_BYTES;
    UNROLL
    for (int column = 0; column < COLUMNS; column += AT_ONCE) {
        UNROLL
        for (int slice = 0; slice < DEPTH / 16; slice++)
            multiply_slice<T, SIDE, AT_ONCE>(
                c.at + column / 2, a.at[slice],
                describe_slice<SIDE, DEPTH>(b + column * COLUMN_BYTES, slice), add || slice > 0);
    }
}

template <class T, right_side SIDE, int COLUMNS>
DEVICE void multiply(sums_of<COLUMNS> &c, uint a, uint b, bool add) {
    UNROLL
    for (int slice = 0; slice < SLICES; slice++)
        multiply_slice<T, SIDE, COLUMNS>(c.at, describe_slice<TRANSPOSED>(a, slice),
                                         describe_slice<SIDE>(b, slice), add || slice > 0);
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
template <int COLUMNS> DEVICE void ready(sums_of<COLUMNS> &c) {
    UNROLL
    for (int i = 0; i < c.COUNT; i += 16)
        asm volatile("" : SUMS_32(c.at, i)::"memory");
}

template <int COLUMNS> DEVICE void ready(operand_of<COLUMNS> &a) {
    UNROLL
    for (auto &slice : a.at)
        asm volatile("" : "+r"(slice[0]), "+r"(slice[1]), "+r"(slice[2]), "+r"(slice[3])::"memory");
}
