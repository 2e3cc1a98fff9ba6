// The grouped matmul through mma.sync, which every GPU since Ampere has. Hopper uses it where its
// own kernel's tiles would be mostly empty: for few rows an expert, and for adapters.
//
// A block takes one tile of C, and copies its operands through a ring of stages, 64 along k each.
#include "device/cuda/kernels/matmul_groups.cuh"
#include "device/cuda/kernels/mma.cuh"
#include "device/cuda/kernels/tiles.cuh"

typedef ig_cuda_grouped arguments;

// The part of an operand that a block reads. "Outer" is the axis that is not k. In shared memory, a
// stage of it is EXTENT rows if its rows run along k, and otherwise square tiles side by side.
template <uint EXTENT, bool ALONG_K> struct panel {
    uint64_t corner;
    uint stride, outer, depth;

    template <uint THREADS> METHOD void copy(uint to, uint k) const {
        UNROLL
        for (uint turn = 0; turn < EXTENT * 8 / THREADS; turn++) {
            uint line = threadIdx.x / 8 + turn * (THREADS / 8), chunk = threadIdx.x % 8;
            uint at_outer = ALONG_K ? line : line / TILE * TILE + 8 * chunk;
            uint at_k = k + (ALONG_K ? 8 * chunk : line % TILE);
            uint index = ALONG_K ? at_outer * stride + at_k : at_k * stride + at_outer;
            bool inside = at_outer < outer && at_k < depth;
            copy_later<16>(chunk_address(to, line, chunk), corner + 2ULL * (inside ? index : 0),
                           inside);
        }
    }

    // A square of 16, as mma.sync takes its first operand. It is also two of its second operands.
    DEVICE void load_square(uint (&to)[4], uint stage, uint outer, uint slice) {
        uint lane = threadIdx.x % WARP;
        if constexpr (ALONG_K)
            load_matrices<false>(to,
                                 chunk_address(stage, outer + lane % 16, 2 * slice + lane / 16));
        else
            load_matrices<true>(to, chunk_address(stage + outer / TILE * TILE_BYTES,
                                                  16 * slice + lane / 16 * 8 + lane % 8,
                                                  outer % TILE / 8 + lane / 8 % 2));
    }
};

struct place {
    uint group, row, column, rows;
    uint first_k, depth;
};

// Going forward there is a block for each `row_step` rows. A block whose rows belong to an earlier
// block's tile gets none.
template <uint ROWS, uint COLUMNS, bool BY_GROUP>
DEVICE place place_of_block(const arguments &args) {
    uint across = (args.n + COLUMNS - 1) / COLUMNS, band = blockIdx.x / across;
    uint column = blockIdx.x % across * COLUMNS;
    if constexpr (BY_GROUP) {
        uint down = (args.m + ROWS - 1) / ROWS, row = band % down * ROWS;
        uint2 range = range_of(args.groups, band / down);
        return {band / down, row, column, min(args.m - row, ROWS), range.x, range.y - range.x};
    }
    uint row = band * args.row_step, group = group_at(args.groups, row);
    uint2 range = range_of(args.groups, group);
    uint end = group + 1 < args.groups.count ? range_of(args.groups, group + 1).x : args.m;
    uint rows = (row - range.x) % ROWS ? 0 : min(end - row, ROWS);
    return {group, row, column, rows, 0, row < range.y ? args.k : 0};
}

// Two neighbouring sums, from an even column on.
template <class T> DEVICE void store_pair(const arguments &args, uint index, float2 x) {
    if (is_narrow(args.c)) {
        *element<uint>(args.c, index) = T::pack(x.x, x.y);
    } else {
        float2 *to = element<float2>(args.c, index), old = args.accumulate ? *to : float2{};
        *to = {x.x + old.x, x.y + old.y};
    }
}

template <class T, bool A_ALONG_K, bool B_ALONG_K, uint ROWS, uint COLUMNS, uint THREADS,
          uint STAGES>
DEVICE void multiply_tile(const arguments &args) {
    // Four warps stand side by side, and each has DOWN by ACROSS squares of 16.
    constexpr uint DOWN = ROWS / (THREADS / TEAM) / 16, ACROSS = COLUMNS / 4 / 16;
    constexpr uint A_BYTES = ROWS * ROW_BYTES, STAGE_BYTES = A_BYTES + COLUMNS * ROW_BYTES;
    let_next_start();
    await_inputs();
    place at = place_of_block<ROWS, COLUMNS, !A_ALONG_K>(args);
    if (at.rows == 0 || (at.depth == 0 && args.accumulate))
        return;
    uint a_first = A_ALONG_K ? at.row * args.a_row : at.first_k * args.a_row + at.row;
    uint b_first = (A_ALONG_K ? at.group * args.batch : at.first_k * args.b_row) +
                   at.column * (B_ALONG_K ? args.b_row : 1);
    panel<ROWS, A_ALONG_K> a = {args.a + 2ULL * a_first, args.a_row, at.rows, at.depth};
    panel<COLUMNS, B_ALONG_K> b = {args.b + 2ULL * b_first, args.b_row, args.n - at.column,
                                   at.depth};
    auto copy_step = [&](uint step) {
        uint stage = shared_start() + step % STAGES * STAGE_BYTES;
        if (step * TILE < at.depth) {
            a.template copy<THREADS>(stage, step * TILE);
            b.template copy<THREADS>(stage + A_BYTES, step * TILE);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    uint top = threadIdx.x / TEAM * DOWN * 16, left = threadIdx.x % TEAM / WARP * ACROSS * 16;
    float c[DOWN][2 * ACROSS][4] = {};
    _Pragma("unroll 1") for (uint step = 0; step < STAGES - 1; step++) copy_step(step);
    _Pragma("unroll 1") for (uint step = 0; step * TILE < at.depth; step++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        copy_step(step + STAGES - 1);
        if (top >= a.outer || left >= b.outer)
            continue;
        uint stage = shared_start() + step % STAGES * STAGE_BYTES;
        UNROLL
        for (uint slice = 0; slice < SLICES; slice++) {
            uint x[4], y[ACROSS][4];
            UNROLL
            for (uint j = 0; j < ACROSS; j++)
                b.load_square(y[j], stage + A_BYTES, left + 16 * j, slice);
            UNROLL
            for (uint i = 0; i < DOWN; i++) {
                a.load_square(x, stage, top + 16 * i, slice);
                UNROLL
                for (uint j = 0; j < 2 * ACROSS; j++)
                    multiply_add<T>(c[i][j], {x[0], x[1], x[2], x[3]}, y[j / 2][j % 2],
                                    y[j / 2][j % 2 + 2]);
            }
        }
    }

    uint c_first = (A_ALONG_K ? 0 : at.group * args.batch) + at.row * args.c_row;
    UNROLL
    for (uint j = 0; j < 2 * ACROSS; j++) {
        uint column = at.column + left + 8 * j + threadIdx.x % 4 * 2;
        float2 bias = {};
        if (args.bias.address && column < args.n)
            bias = {load_one(args.bias, at.group * args.n + column),
                    load_one(args.bias, at.group * args.n + column + 1)};
        UNROLL
        for (uint i = 0; i < 2 * DOWN; i++) {
            uint row = top + 8 * i + threadIdx.x % WARP / 4;
            const float *sums = &c[i / 2][j][i % 2 * 2];
            if (row < at.rows && column < args.n)
                store_pair<T>(args, c_first + row * args.c_row + column,
                              {sums[0] + bias.x, sums[1] + bias.y});
        }
    }
}

#define ENTRY(name, ...)                                                                           \
    extern "C" __global__ void __maxnreg__(128)                                                    \
        grouped_##name(const __grid_constant__ arguments args) {                                   \
        multiply_tile<__VA_ARGS__>(args);                                                          \
    }
#define ENTRIES(T)                                                                                 \
    ENTRY(T##_plain, T, true, false, IG_CUDA_GROUPED_LARGE)                                        \
    ENTRY(T##_transposed, T, true, true, IG_CUDA_GROUPED_LARGE)                                    \
    ENTRY(T##_by_group, T, false, false, IG_CUDA_GROUPED_LARGE)                                    \
    ENTRY(T##_plain_small, T, true, false, IG_CUDA_GROUPED_SMALL)                                  \
    ENTRY(T##_transposed_small, T, true, true, IG_CUDA_GROUPED_SMALL)

ENTRIES(bf16)
ENTRIES(f16)
