// A matmul of one or two rows, whose time is that of reading B. It works on tiles of eight of B's
// rows. A crew of warps takes a tile and divides its depth, and a block has as many crews as fit.
//
// In decoding, memory would stand idle during the small kernels between two such matmuls. So a
// block starts while those still run, and fills its registers with B before it waits for them. It
// takes a whole processor, since smaller blocks that start early crowd onto the first ones to fall
// free.
#include "device/cuda/kernels/mma.cuh"
#include "device/cuda/kernels/thin.h"

constexpr uint TILE = IG_CUDA_THIN_TILE, WARPS = IG_CUDA_THIN_WARPS, DEPTH = IG_CUDA_THIN_DEPTH;
constexpr uint RESULTS = IG_CUDA_THIN_ROWS * TILE;
constexpr uint LOADS = 8; // of 16 bytes, that a lane has in flight
static_assert(LOADS * 32 == DEPTH && IG_CUDA_THIN_ROWS == 2);

// What a lane has of one step. mma.sync takes the elements of a row in another order than they lie
// in, but the same for both matrices. Its first operand has rows to spare, so each quad of lanes
// loads a different part of A, and keeps only the product with that part of B.
struct share {
    uint4 b[LOADS], x[IG_CUDA_THIN_ROWS];

    // B is read once, so it should not push anything else out of the caches.
    METHOD void load_b(const ig_cuda_thin &a, uint column, uint depth) {
        uint row = column + threadIdx.x % WARP / 4, first = depth + threadIdx.x % 4 * 8;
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

    METHOD void load_a(const ig_cuda_thin &a, uint depth) {
        uint at = depth + threadIdx.x % WARP * 8;
        UNROLL
        for (uint row = 0; row < IG_CUDA_THIN_ROWS; row++)
            x[row] = row < a.m && at < a.k
                         ? *global<const uint4>(a.a + (uint64_t(row) * a.a_stride + at) * 2)
                         : uint4{};
    }

    // The sums are for two columns of the first row, and then of the second.
    template <class T> METHOD void add(float (&sums)[4]) const {
        UNROLL
        for (uint i = 0; i < LOADS; i++) {
            uint4 upper = x[0], lower = x[1];
            float all[4] = {};
            multiply_add<T>(all, {upper.x, lower.x, upper.y, lower.y}, b[i].x, b[i].y);
            multiply_add<T>(all, {upper.z, lower.z, upper.w, lower.w}, b[i].z, b[i].w);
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
    uint lane = threadIdx.x % WARP, row = lane / TILE, column = first + lane % TILE;
    if (row >= a.m || column >= a.n)
        return;
    float sum = a.bias.address ? load_one(a.bias, column) : 0;
#pragma unroll 4
    for (uint warp = 0; warp < a.crew; warp++)
        sum += room[warp * RESULTS + lane];
    uint at = row * a.c_stride + column;
    store_one(a.c, at, a.accumulate ? sum + load_one(a.c, at) : sum);
}

template <class T> DEVICE void multiply(const ig_cuda_thin &a) {
    __shared__ __align__(8) float room[2][WARPS][RESULTS]; // in turn, which spares a barrier
    uint warp = threadIdx.x / WARP, start = warp % a.crew * DEPTH, step = a.crew * DEPTH;
    uint own_tile = warp / a.crew * gridDim.x * TILE, round = WARPS / a.crew * gridDim.x * TILE;
    share own;
    let_next_start();
    if (!a.settled)
        await_inputs();
    own.load_b(a, blockIdx.x * TILE + own_tile, start);
    await_inputs();
    own.load_a(a, start);
    for (uint first = blockIdx.x * TILE, turn = 0; first < a.n; first += round, turn ^= 1) {
        uint column = first + own_tile;
        float sums[4] = {};
        for (uint depth = step;; depth += step) {
            own.add<T>(sums);
            bool last = depth >= a.k;
            if (last && first + round >= a.n)
                break;
            if (step < a.k)
                own.load_a(a, last ? start : start + depth);
            own.load_b(a, last ? column + round : column, last ? start : start + depth);
            if (last)
                break;
        }
        leave(sums, room[turn][warp]);
        __syncthreads();
        if (start == 0)
            finish_tile(a, column, room[turn][warp]);
    }
}

#define ENTRY(type)                                                                                \
    extern "C" __global__ void __maxnreg__(64)                                                     \
        thin_##type(const __grid_constant__ ig_cuda_thin a) {                                      \
        multiply<type>(a);                                                                         \
    }

ENTRY(bf16)
ENTRY(f16)
