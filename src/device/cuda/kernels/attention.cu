// The entry points of attention_passes.cuh.
#include "device/cuda/kernels/attention_passes.cuh"

#define ENTRY(type, pass, panels, teams, hold, blocks)                                             \
    extern "C" __global__ void __launch_bounds__(teams *TEAM, blocks)                              \
        pass##_##panels##_##type(const __grid_constant__ ig_cuda_attention a) {                    \
        pass<shape<type, panels, teams, hold>>(a);                                                 \
    }
#define BOTH_TYPES(...) ENTRY(bf16, __VA_ARGS__) ENTRY(f16, __VA_ARGS__)

IG_CUDA_ATTENTION_KERNELS(BOTH_TYPES)
