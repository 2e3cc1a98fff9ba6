// One step of a convolution's product, from shared memory, for each type of operand.
//
// The left side is two tiles of 64 rows and the right side ACROSS tiles of 64 columns, each 128
// bytes deep and swizzled as tiles.cuh has it. A tile's lines run along the depth, unless it is
// TURNED: then each line is one place, as in memory. For 4-byte elements only the left side is ever
// turned, since matrix units cannot turn the right; it is then two panels of 32 lines.
#pragma once

#include "device/cuda/kernels/tiles.cuh"

struct f32 {};
struct tf32 {};

template <class T> constexpr uint BYTES_OF = 2;
template <> constexpr uint BYTES_OF<f32> = 4;
template <> constexpr uint BYTES_OF<tf32> = 4;

// In a turned tile of floats, each eight places take their lines in the order 0 4 1 5 2 6 3 7, so
// that the four that a warp reads together fall in different banks.
DEVICE uint place_on_line(uint line) {
    return line / 8 * 8 + line % 2 * 4 + line % 8 / 2;
}

DEVICE float turned_float(uint tile, uint row, uint depth) {
    uint line = depth / 8 * 8 + depth % 4 * 2 + depth / 4 % 2;
    return *shared<float>(chunk_address(tile, row / 32 * 32 + line, row % 32 / 4) + row % 4 * 4);
}

template <class T, bool TURNED> DEVICE operand load_left(uint tile) {
    uint lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    operand a;
    if constexpr (!TURNED)
        a = load_operand(tile);
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        if constexpr (TURNED && BYTES_OF<T> == 2)
            load_matrices<true>(a.at[slice],
                                chunk_address(tile, 16 * slice + lane / 16 * 8 + lane % 8,
                                              2 * warp + lane / 8 % 2));
        UNROLL
        for (int i = 0; i < 4 && BYTES_OF<T> == 4; i++) {
            float x = TURNED
                          ? turned_float(tile, sums::row(i % 2), 8 * slice + i / 2 * 4 + lane % 4)
                          : __uint_as_float(a.at[slice][i]);
#if __CUDA_ARCH__ >= 900
            asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(a.at[slice][i]) : "f"(x));
#else
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(a.at[slice][i]) : "f"(x));
#endif
        }
    }
    return a;
}

// c += a b, where a slice is eight numbers deep.
DEVICE void multiply_tf32(sums &c, const operand &a, uint b) {
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        const uint(&left)[4] = a.at[slice];
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32"
                     " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16,"
                     " %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"
                     " {%32, %33, %34, %35}, %36, 1, 1, 1;"
                     : ALL_SUMS(c.at)
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),
                       "l"(describe_slice<TRANSPOSED>(b, slice)));
#else
        uint lane = threadIdx.x % WARP, right[4];
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (i % 2 == 0)
                load_matrices<false>(right, chunk_address(b, 8 * i + lane / 16 * 8 + lane % 8,
                                                          2 * slice + lane / 8 % 2));
            asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : FOUR_SUMS(c.at, 4 * i)
                : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[i % 2 * 2]),
                  "r"(right[i % 2 * 2 + 1]));
        }
#endif
    }
}

// `meanwhile` runs once, if it can while the matrix units work.
template <bool TURNED, class T, int ACROSS, class F>
DEVICE void add_step(T, sums (&c)[2][ACROSS], uint left, uint right, uint, F meanwhile) {
    operand a[2] = {load_left<T, TURNED>(left), load_left<T, TURNED>(left + TILE_BYTES)};
    ready(a[0]);
    ready(a[1]);
    begin_products();
    UNROLL
    for (int i = 0; i < 2 * ACROSS; i++) {
        uint b = right + i / 2 * TILE_BYTES;
        if constexpr (BYTES_OF<T> == 4)
            multiply_tf32(c[i % 2][i / 2], a[i % 2], b);
        else
            multiply<T, TURNED ? PLAIN : TRANSPOSED>(c[i % 2][i / 2], a[i % 2], b, true);
    }
    end_products();
    meanwhile();
    await_products<0>();
    UNROLL
    for (int i = 0; i < 2 * ACROSS; i++)
        ready(c[i % 2][i / 2]);
    ready(a[0]);
    ready(a[1]);
}

// True f32, without matrix units, into sums that are laid out as theirs are.
template <bool TURNED, class F>
DEVICE void add_step(f32, sums (&c)[2][1], uint left, uint right, uint columns, F meanwhile) {
    meanwhile();
#pragma unroll 2
    for (uint chunk = 0; chunk < 8; chunk++) {
        float4 a[4];
        UNROLL
        for (int r = 0; r < 4; r++) {
            uint tile = left + r / 2 * TILE_BYTES, row = sums::row(r % 2), k = 4 * chunk;
            a[r] = TURNED ? float4{turned_float(tile, row, k), turned_float(tile, row, k + 1),
                                   turned_float(tile, row, k + 2), turned_float(tile, row, k + 3)}
                          : *shared<float4>(chunk_address(tile, row, chunk));
        }
        UNROLL
        for (int j = 0; j < sums::COUNT / 2; j++) {
            if (j == sums::COUNT / 4 && columns <= TILE / 2)
                break;
            int first = j / 2 * 4 + j % 2;
            float4 b = *shared<float4>(chunk_address(right, sums::column(first), chunk));
            UNROLL
            for (int r = 0; r < 4; r++) {
                float &sum = c[r / 2][0].at[first + r % 2 * 2];
                sum =
                    fmaf(a[r].w, b.w, fmaf(a[r].z, b.z, fmaf(a[r].y, b.y, fmaf(a[r].x, b.x, sum))));
            }
        }
    }
}
