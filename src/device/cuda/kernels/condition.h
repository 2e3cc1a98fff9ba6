// The argument of condition.cu's kernel, as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_CONDITION_H
#define IG_DEVICE_CUDA_KERNELS_CONDITION_H

#include <stdint.h>

typedef struct ig_cuda_condition {
    uint64_t handle;
    const int32_t *live;
    int32_t needless_up_to;
} ig_cuda_condition;

#endif
