// Matmuls of tiles of 16-bit numbers with 64 rows, each by a team of four warps.
//
// Hopper's wgmma and Ampere's mma.sync lay out sums and left operands in registers alike, and both
// read the same swizzled shared memory without bank conflicts. So only `multiply` knows which runs.
#pragma once

#include "device/cuda/kernels/elements.cuh"

constexpr int TILE = IG_CUDA_TILE, TILE_BYTES = IG_CUDA_TILE_BYTES, TEAM = IG_CUDA_TEAM_THREADS;
constexpr int ROW_BYTES = TILE * 2, CHUNK_BYTES = 16, SLICES = TILE / 16;

// A lane's share of 64 rows of sums: a quarter of the columns of each of two rows.
template <int COLUMNS> struct sums_of {
    static constexpr int COUNT = COLUMNS / 2;
    float at[COUNT];

    // Which of the lane's two rows holds at[i], and in what column.
    DEVICE int half(int i) {
        return i / 2 % 2;
    }
    DEVICE int column(int i) {
        return i / 4 * 8 + i % 2 + threadIdx.x % 4 * 2;
    }
    DEVICE int row(int half) {
        return threadIdx.x % TEAM / WARP * 16 + threadIdx.x % WARP / 4 + half * 8;
    }
};

// A lane's share of a left operand, in slices of 16 columns.
template <int COLUMNS> struct operand_of { uint at[COLUMNS / 16][4]; };

using sums = sums_of<TILE>;
using operand = operand_of<TILE>;

template <class T, int COLUMNS> DEVICE operand_of<COLUMNS> narrow(const sums_of<COLUMNS> &x) {
    operand_of<COLUMNS> packed;
    UNROLL
    for (int i = 0; i < x.COUNT / 2; i++)
        packed.at[i / 4][i % 4] = T::pack(x.at[2 * i], x.at[2 * i + 1]);
    return packed;
}

// A tile in shared memory is named by its address, a multiple of 1024. Each row's eight chunks are
// permuted by the row's number.
DEVICE uint chunk_address(uint tile, uint row, uint chunk) {
    return tile + row * ROW_BYTES + (chunk ^ row % 8) * CHUNK_BYTES;
}

extern __shared__ __align__(1024) char dynamic_memory[];

DEVICE uint shared_start() {
    return __cvta_generic_to_shared(dynamic_memory);
}

// By an offset, because nvcc 13.0 never finishes some kernels that cast the address itself.
template <class T> DEVICE T *shared(uint address) {
    return reinterpret_cast<T *>(dynamic_memory + (address - shared_start()));
}

// Starts a copy to shared memory; zeros take its place if it is not `wanted`.
template <int BYTES> DEVICE void copy_later(uint to, uint64_t from, bool wanted) {
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(wanted ? BYTES : 0));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from),
                     "r"(wanted ? BYTES : 0), "n"(BYTES));
}

// Waits for the whole block's copies, and for all its threads.
DEVICE void await_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

template <bool TRANSPOSE> DEVICE void load_matrices(uint (&to)[4], uint address) {
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
}

DEVICE operand load_operand(uint tile) {
    uint lane = threadIdx.x % WARP, row = threadIdx.x % TEAM / WARP * 16 + lane % 16;
    operand a;
    UNROLL
    for (int slice = 0; slice < SLICES; slice++)
        load_matrices<false>(a.at[slice], chunk_address(tile, row, 2 * slice + lane / 16));
    return a;
}

template <class T> constexpr bool IS_BF16 = false;
template <> constexpr bool IS_BF16<bf16> = true;

// `instruction` is a macro that takes the type's name in PTX.
#define FOR_TYPE(T, instruction)                                                                   \
    if constexpr (IS_BF16<T>)                                                                      \
        instruction("bf16");                                                                       \
    else                                                                                           \
        instruction("f16")
#define FOUR_SUMS(x, i) "+f"(x[i]), "+f"(x[i + 1]), "+f"(x[i + 2]), "+f"(x[i + 3])

enum right_side { PLAIN, TRANSPOSED };

// multiply<T, side>(c, a, b, add) starts c = a b, or c += a b, where `a` is an operand or a tile
// and `b` is in shared memory. A transposed `b` has a row of 64 numbers for each column of `c`. A
// plain `b` has a row for each column of `a`, and is stored in panels of 64 columns, one panel
// after another. A batch of products stands between begin_products() and end_products(), and its
// sums may be touched only after await_products() and then ready().
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "device/cuda/kernels/tiles_hopper.cuh"
#else
#include "device/cuda/kernels/tiles_ampere.cuh"
#endif
