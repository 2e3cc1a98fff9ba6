// What thin.c and thin.cu agree on. It compiles as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_THIN_H
#define IG_DEVICE_CUDA_KERNELS_THIN_H

#include "device/cuda/kernels/arguments.h"

// An ig_matmul whose B is stored [n, k]. The strides count elements.
typedef struct ig_cuda_thin {
    uint64_t a, b;
    ig_cuda_tensor c, bias;
    uint32_t m, n, k, a_stride, b_stride, c_stride;
    uint32_t crew_bits; // 2^this many warps share a tile
    uint32_t step;      // the depth that such a crew takes at a time
    uint32_t round;     // the rows of B that the grid takes at a time
    uint32_t rounds;
    uint32_t function; // of the gate
    bool gated, accumulate;
    bool settled; // no kernel that may still be running writes B
} ig_cuda_thin;

enum {
    IG_CUDA_THIN_ROWS = 2, // the most that A may have
    IG_CUDA_THIN_TILE = 8, // rows of B
    IG_CUDA_THIN_WARPS = 32,
    IG_CUDA_THIN_DEPTH = 256, // that a warp takes at a time
};

#endif
