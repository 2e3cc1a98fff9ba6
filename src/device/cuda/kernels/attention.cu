// The entry points of attention_passes.cuh.
#include "device/cuda/kernels/attention_passes.cuh"

// With mma.sync both operands pass through registers, so fewer teams fit without spilling.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define BLOCKS(teams, blocks) (blocks)
#else
#define BLOCKS(teams, blocks) ((teams) * (blocks) > 3 ? 3 / (teams) : (blocks))
#endif

#define ENTRY(type, pass, panels, teams, blocks)                                                   \
    extern "C" __global__ void __launch_bounds__(TEAM *(teams), BLOCKS(teams, blocks))             \
        pass##_##panels##_##type(const __grid_constant__ ig_cuda_attention a) {                    \
        pass<shape<type, panels, teams>>(a);                                                       \
    }
#define BOTH_TYPES(...) ENTRY(bf16, __VA_ARGS__) ENTRY(f16, __VA_ARGS__)

IG_CUDA_ATTENTION_KERNELS(BOTH_TYPES)
