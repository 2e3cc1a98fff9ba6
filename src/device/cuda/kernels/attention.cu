// The entry points of attention. Their names end with the panels in a head and the type.
#include "device/cuda/kernels/attention_portable.cuh"

#define ENTRY(name, panels, type, ...)                                                             \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__)                                      \
        attention_##name##_##panels##_##type(const __grid_constant__ ig_cuda_attention a)

#define PORTABLE(type, pass, panels, teams, step, blocks)                                          \
    ENTRY(pass, panels, type, TEAM *(teams), blocks) {                                             \
        run_item<shape<type, IG_CUDA_##pass, panels, teams, step>>(a);                             \
    }
#define PORTABLE_TYPES(...) PORTABLE(bf16, __VA_ARGS__) PORTABLE(f16, __VA_ARGS__)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "device/cuda/kernels/attention_hopper.cuh"

#define THREADS(pass, panels) (shape_for<bf16, pass, panels>::CONSUMERS + 1) * TEAM
#define ENTRIES(type, panels)                                                                      \
    ENTRY(PERSISTENT_FORWARD, panels, type, THREADS(IG_CUDA_FORWARD, panels), 1) {                 \
        run_items<shape_for<type, IG_CUDA_FORWARD, panels>>(a, blockIdx.x);                        \
    }                                                                                              \
    ENTRY(STATISTICS, panels, type, IG_CUDA_HELPER_THREADS) {                                      \
        find_all_statistics<type, panels>(a);                                                      \
    }                                                                                              \
    ENTRY(PERSISTENT_BY_KEYS, panels, type, THREADS(IG_CUDA_BY_KEYS, panels), 1) {                 \
        run_backward<type, panels>(a);                                                             \
    }
IG_CUDA_SHORT_ATTENTION(PORTABLE_TYPES)
#else
#define ENTRIES(type, panels)
IG_CUDA_PORTABLE_ATTENTION(PORTABLE_TYPES)
#endif

#define JOIN(type, panels)                                                                         \
    ENTRY(JOIN, panels, type, IG_CUDA_HELPER_THREADS, 4) {                                         \
        join_splits<type>(a);                                                                      \
    }
#define BOTH_TYPES(panels)                                                                         \
    ENTRIES(bf16, panels) ENTRIES(f16, panels) JOIN(bf16, panels) JOIN(f16, panels)

BOTH_TYPES(1)
BOTH_TYPES(2)
BOTH_TYPES(4)
