// What the three roles of Hopper's matmul kernel share: its shared memory and its order of tiles.
#pragma once

#include "device/cuda/kernels/hopper.cuh"
#include "device/cuda/kernels/matmul_groups.cuh"
#include "device/cuda/kernels/tiles.cuh"

typedef ig_cuda_matmul arguments;

constexpr uint ROWS = IG_CUDA_MATMUL_ROWS, COLUMNS = IG_CUDA_MATMUL_COLUMNS, HALF = COLUMNS / 2;
constexpr uint CLUSTER = IG_CUDA_MATMUL_CLUSTER, STAGES = 3;
constexpr uint STAGE_BYTES = (ROWS + COLUMNS) * ROW_BYTES, A_BYTES = ROWS * ROW_BYTES;
constexpr uint TEAMS = ROWS / TILE, EPILOGUE_WARPS = IG_CUDA_MATMUL_EPILOGUE_WARPS;

// Offsets in shared memory. The stages come first, each with A's rows and then B.
constexpr uint RESULT = STAGES * STAGE_BYTES;
// For a gradient, each warp of the epilogue has a ring of the argument's rows.
constexpr uint ARGUMENT_BYTES = 10 * COLUMNS * 2;
constexpr uint ARGUMENT = RESULT + ROWS * COLUMNS * 2;
constexpr uint BIAS = ARGUMENT + EPILOGUE_WARPS * ARGUMENT_BYTES;
constexpr uint STAGE_FULL = BIAS + TEAMS * COLUMNS * sizeof(float);
constexpr uint STAGE_EMPTY = STAGE_FULL + STAGES * BARRIER_BYTES;
constexpr uint RESULT_FULL = STAGE_EMPTY + STAGES * BARRIER_BYTES;
constexpr uint RESULT_EMPTY = RESULT_FULL + BARRIER_BYTES;
static_assert(RESULT_EMPTY + BARRIER_BYTES <= IG_CUDA_MATMUL_SHARED_BYTES);

// Where eight columns of a finished tile lie. Chunks are permuted by the row, to spread the banks.
DEVICE uint result_address(uint row, uint chunk) {
    return shared_start() + RESULT + row * COLUMNS * 2 + (chunk ^ row % 8) * CHUNK_BYTES;
}

// A tile's two halves are neighbours, or if it is gated the same columns of the gate and of `up`.
struct tile {
    uint row, column, second_column;
};

// The clusters take tiles in turn. They go down a band of rows before they go across, so that those
// at work together read few different parts of A and B.
template <class Visit> DEVICE void each_tile(const arguments &args, Visit visit) {
    constexpr uint BAND = 8;
    bool gated = args.form == IG_CUDA_GATED;
    uint down = (args.m + CLUSTER * ROWS - 1) / (CLUSTER * ROWS);
    uint across = (args.n + COLUMNS - 1) / COLUMNS;
    _Pragma("unroll 1") for (uint i = blockIdx.x / CLUSTER; i < down * across;
                             i += gridDim.x / CLUSTER) {
        uint band = i / (BAND * across), inside = i - band * BAND * across;
        uint height = min(BAND, down - band * BAND), step = inside / height;
        uint row = (band * BAND + inside - step * height) * CLUSTER + blockIdx.x % CLUSTER;
        uint column = (band % 2 ? across - 1 - step : step) * (gated ? HALF : COLUMNS);
        visit(tile{row * ROWS, column, column + (gated ? args.n / 2 : HALF)});
    }
}

// For the gradient of groups' matrices, each group has tiles of its own. `visit` also gets the
// group and its range of rows, which is the depth of the sums.
template <class Visit> DEVICE void each_group_tile(const arguments &args, Visit visit) {
    uint down = (args.m + CLUSTER * ROWS - 1) / (CLUSTER * ROWS);
    uint tiles = down * ((args.n + COLUMNS - 1) / COLUMNS);
    _Pragma("unroll 1") for (uint i = blockIdx.x / CLUSTER; i < tiles * args.groups.count;
                             i += gridDim.x / CLUSTER) {
        uint group = i / tiles, inside = i - group * tiles, column = inside / down * COLUMNS;
        uint row = inside % down * CLUSTER + blockIdx.x % CLUSTER;
        visit(tile{row * ROWS, column, column + HALF}, group, range_of(args.groups, group));
    }
}

// Tiles past the last group's rows only have to be finite, so they take a single step.
DEVICE uint steps_of(const arguments &args, tile t) {
    uint top = t.row - blockIdx.x % CLUSTER * ROWS;
    bool idle = args.groups.ranges && top >= range_of(args.groups, args.groups.count - 1).y;
    return idle ? 1 : args.steps;
}
