// What the host and the kernels agree on. It compiles as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_ARGUMENTS_H
#define IG_DEVICE_CUDA_KERNELS_ARGUMENTS_H

#include "ingot/core.h"

#include <stdalign.h>

typedef struct ig_cuda_tensor {
    // NULL if it is absent. Given an integer to cast, nvcc 13.0 never finishes some kernels.
    char *address;
    uint32_t dtype, element_bytes;
} ig_cuda_tensor;

// A CUtensorMap: see tensor_map.h.
typedef struct ig_cuda_map {
    alignas(64) uint64_t opaque[16];
} ig_cuda_map;

// Of one-source kernels.
enum {
    IG_CUDA_WIDTH = 8,
};

// A matrix of a batch; the strides count elements.
typedef struct ig_cuda_matrix {
    ig_cuda_tensor tensor;
    uint32_t row_stride, column_stride, batch_stride;
} ig_cuda_matrix;

// An ig_matmul without an epilogue, its transposes folded into strides.
typedef struct ig_cuda_product {
    ig_cuda_matrix a, b, c;
    ig_cuda_tensor bias;
    uint32_t m, n, k;
    bool accumulate;
} ig_cuda_product;

// to = from + bias, over [batch, m, n].
typedef struct ig_cuda_conversion {
    ig_cuda_matrix from, to;
    ig_cuda_tensor bias;
    uint32_t batch, m, n;
} ig_cuda_conversion;

// Sets `found` if any of `words` 32-bit words is not zero.
typedef struct ig_cuda_search {
    uint64_t address, words;
    int *found;
} ig_cuda_search;

enum {
    IG_CUDA_PRODUCT_TILE = 16, // its square is the number of threads
    IG_CUDA_CONVERSION_THREADS = 256,
};

enum {
    // Matrix units work on square tiles of this side, each by a team of four warps.
    IG_CUDA_TILE = 64,
    IG_CUDA_TILE_BYTES = IG_CUDA_TILE * IG_CUDA_TILE * 2,
    IG_CUDA_TEAM_THREADS = 128,
};

#endif
