// Matmuls with a tail, an epilogue or groups, on Hopper. docs/internals/matmuls.md describes the
// design.
//
// A block stays on its processor and takes tile after tile. Its first warp copies, the next three
// run the epilogue, and the last two teams multiply.
#include "device/cuda/kernels/matmul_epilogue.cuh"
#include "device/cuda/kernels/matmul_sums.cuh"

template <class T, operands KIND> DEVICE void matmul(const arguments &args) {
    constexpr uint HELPERS = (1 + EPILOGUE_WARPS) * WARP;
    static_assert(HELPERS + TEAMS * TEAM == IG_CUDA_MATMUL_THREADS);
    if (threadIdx.x == 0) {
        for (uint stage = 0; stage < STAGES; stage++) {
            barrier_init(shared_start() + STAGE_FULL + stage * BARRIER_BYTES, 1);
            barrier_init(shared_start() + STAGE_EMPTY + stage * BARRIER_BYTES, CLUSTER * TEAMS);
        }
        barrier_init(shared_start() + RESULT_FULL, TEAMS * TEAM);
        barrier_init(shared_start() + RESULT_EMPTY, EPILOGUE_WARPS * WARP);
        publish_barriers();
    }
    meet_cluster();
    uint warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); // so that it is known to be uniform
    if (warp >= HELPERS / WARP) {
        grow_registers<184>();
        uint team = (warp * WARP - HELPERS) / TEAM;
        if constexpr (KIND == A_TRANSPOSED)
            multiply_group_tiles<T>(args, team);
        else
            multiply_tiles<T, KIND>(args, team);
    } else {
        shrink_registers<136>();
        if (warp > 0 && KIND != A_TRANSPOSED)
            finish_tiles<T>(args, warp - 1);
        else if (threadIdx.x == 0)
            copy_operands<KIND>(args);
    }
    meet_cluster(); // no block may leave while the other can still signal it
}

#define ENTRY(name, T, kind)                                                                       \
    extern "C" __global__ __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(                       \
        IG_CUDA_MATMUL_THREADS, 1) void matmul_##name(const __grid_constant__ arguments args) {    \
        matmul<T, kind>(args);                                                                     \
    }

ENTRY(bf16_plain, bf16, B_PLAIN)
ENTRY(bf16_transposed, bf16, B_TRANSPOSED)
ENTRY(f16_plain, f16, B_PLAIN)
ENTRY(f16_transposed, f16, B_TRANSPOSED)
ENTRY(bf16_by_group, bf16, A_TRANSPOSED)
ENTRY(f16_by_group, f16, A_TRANSPOSED)
ENTRY(fp8_transposed, bf16, FP8)
