// One warp's matmul of [16, 16] by [16, 8], summed in f32, as every GPU since Ampere has it.
#pragma once

#include "device/cuda/kernels/elements.cuh"

template <class T> DEVICE void multiply_add(float (&c)[4], uint4 a, uint b0, uint b1);

#define DEFINE_MMA(type)                                                                           \
    template <>                                                                                    \
    __device__ __forceinline__ void multiply_add<type>(float(&c)[4], uint4 a, uint b0, uint b1) {  \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32"                        \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                       \
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));                           \
    }

DEFINE_MMA(bf16)
DEFINE_MMA(f16)
