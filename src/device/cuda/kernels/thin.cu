// A matmul of one or two rows, whose time is that of reading B. It works on tiles of eight of B's
// rows. A crew of warps takes a tile and divides its depth, and a block has as many crews as fit.
//
// In decoding, memory would stand idle during the small kernels between two such matmuls. So a
// block starts while those still run, and fills its registers with B before it waits for them. It
// takes a whole processor, since smaller blocks that start early crowd onto the first ones to fall
// free.
#include "device/cuda/kernels/mma.cuh"
#include "device/cuda/kernels/prelude.cuh"
#include "device/cuda/kernels/thin.h"
#include "device/epilogues.h"

constexpr uint TILE = IG_CUDA_THIN_TILE, WARPS = IG_CUDA_THIN_WARPS, DEPTH = IG_CUDA_THIN_DEPTH;
constexpr uint RESULTS = IG_CUDA_THIN_ROWS * TILE;
constexpr uint LOADS = 8; // of 16 bytes, that a lane has in flight
static_assert(LOADS * 32 == DEPTH && IG_CUDA_THIN_ROWS == 2);

// The row of B at a place in the tile that starts at `first`, or `n` if there is none. A gated tile
// has four gates, and then what they multiply.
DEVICE uint row_of_b(const ig_cuda_thin &a, uint first, uint place) {
    if (!a.gated)
        return min(first + place, a.n);
    uint column = first / 2 + place % 4;
    return 2 * column < a.n ? column + place / 4 * (a.n / 2) : a.n;
}

// What a lane has of one step. mma.sync takes the elements of a row in another order than they lie
// in, but the same for both matrices. Its first operand has rows to spare, so each quad of lanes
// loads a different part of A, and keeps only the product with that part of B.
struct share {
    uint4 b[LOADS], x[2]; // the words of A's two rows take turns

    // B is read once, so it should not push anything else out of the caches.
    METHOD void load_b(const ig_cuda_thin &a, uint column, uint depth) {
        uint row = row_of_b(a, column, threadIdx.x % WARP / 4), first = depth + threadIdx.x % 4 * 8;
        uint64_t from = a.b + (uint64_t(row) * a.b_stride + first) * 2, policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        UNROLL
        for (uint i = 0; i < LOADS; i++) {
            b[i] = {};
            if (row < a.n && first + 32 * i < a.k)
                asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32"
                             " {%0, %1, %2, %3}, [%4], %5;"
                             : "=r"(b[i].x), "=r"(b[i].y), "=r"(b[i].z), "=r"(b[i].w)
                             : "l"(from + 64 * i), "l"(policy));
        }
    }

    // A word at a time, since wider loads would have to be moved apart for every product.
    METHOD void load_a(const ig_cuda_thin &a, uint depth) {
        uint at = depth + threadIdx.x % WARP * 8;
        UNROLL
        for (uint i = 0; i < 8; i++) {
            uint &word = (&x[i / 4].x)[i % 4] = 0;
            if (i % 2 < a.m && at < a.k)
                asm volatile("ld.global.u32 %0, [%1];"
                             : "=r"(word)
                             : "l"(a.a + (uint64_t(i % 2) * a.a_stride + at) * 2 + i / 2 * 4));
        }
    }

    // The sums are for two columns of the first row, and then of the second.
    template <class T> METHOD void add(float (&sums)[4]) const {
        UNROLL
        for (uint i = 0; i < LOADS; i++) {
            float all[4] = {};
            multiply_add<T>(all, x[0], b[i].x, b[i].y);
            multiply_add<T>(all, x[1], b[i].z, b[i].w);
            UNROLL
            for (uint j = 0; j < 4; j++)
                if (threadIdx.x % WARP / 4 == i)
                    sums[j] += all[j];
        }
    }
};

// Leaves a warp's sums, [rows, TILE], in shared memory.
DEVICE void leave(float (&sums)[4], float *room) {
    UNROLL
    for (float &sum : sums)
        for (uint step = 4; step < WARP; step *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, step);
    uint lane = threadIdx.x % WARP;
    if (lane < 8)
        ((float2 *)room)[lane] = lane < 4 ? float2{sums[0], sums[1]} : float2{sums[2], sums[3]};
}

DEVICE void finish_tile(const ig_cuda_thin &a, uint first, const float *room) {
    uint lane = threadIdx.x % WARP, row = lane / TILE, column = row_of_b(a, first, lane % TILE);
    float sum = a.bias.address && column < a.n ? load_one(a.bias, column) : 0;
#pragma unroll 4
    for (uint warp = 0; warp < 1u << a.crew_bits; warp++)
        sum += room[warp * RESULTS + lane % RESULTS];
    if (a.gated)
        sum =
            element_of(activated(a.function, splat(sum)), 0) * __shfl_down_sync(ALL_LANES, sum, 4);
    uint at = row * a.c_stride + column;
    if (row < a.m && column < (a.gated ? a.n / 2 : a.n))
        store_one(a.c, at, a.accumulate ? sum + load_one(a.c, at) : sum);
}

template <class T> DEVICE void multiply(const ig_cuda_thin &a) {
    __shared__ __align__(8) float room[2][WARPS][RESULTS]; // in turn, which spares a barrier
    uint warp = threadIdx.x / WARP, start = (warp & ((1u << a.crew_bits) - 1)) * DEPTH;
    uint column = ((warp >> a.crew_bits) * gridDim.x + blockIdx.x) * TILE;
    share own;
    let_next_start();
    if (!a.settled)
        await_inputs();
    own.load_b(a, column, start);
    await_inputs();
    own.load_a(a, start);
    for (uint rounds = a.rounds; rounds-- > 0; column += a.round) {
        float sums[4] = {};
        for (uint depth = a.step;; depth += a.step) {
            own.add<T>(sums);
            bool last = depth >= a.k;
            if (last && rounds == 0)
                break;
            if (a.step < a.k)
                own.load_a(a, last ? start : start + depth);
            own.load_b(a, last ? column + a.round : column, last ? start : start + depth);
            if (last)
                break;
        }
        leave(sums, room[rounds % 2][warp]);
        __syncthreads();
        if (start == 0)
            finish_tile(a, column, room[rounds % 2][warp]);
    }
}

#define ENTRY(type)                                                                                \
    extern "C" __global__ void __launch_bounds__(WARPS *WARP, 1)                                   \
        thin_##type(const __grid_constant__ ig_cuda_thin a) {                                      \
        multiply<type>(a);                                                                         \
    }

ENTRY(bf16)
ENTRY(f16)
