// One product as cuBLASLt takes it.
#ifndef IG_DEVICE_CUDA_BLAS_H
#define IG_DEVICE_CUDA_BLAS_H

#include "device/cuda/gpu.h"

// All that the choice of an algorithm depends on. It has no padding, so memcmp compares two.
typedef struct ig_cuda_shape {
    uint32_t batch, m, n, k;
    uint32_t transpose_a, transpose_b, accumulate;
    uint32_t epilogue; // a cublasLtEpilogue_t; a bias has C's type
    uint32_t operand_dtype, c_dtype;
    ig_strides a, b, c;
    uint32_t a_alignment, b_alignment, c_alignment; // in bytes; C's holds for BEFORE too
} ig_cuda_shape;

typedef struct ig_cuda_operands {
    CUdeviceptr a, b, c, bias, before, workspace;
} ig_cuda_operands;

typedef struct ig_cuda_algorithm {
    ig_cuda_shape shape;
    bool found;
    uint64_t workspace_bytes;
    cublasLtMatmulAlgo_t algorithm;
} ig_cuda_algorithm;

// Picks an algorithm the first time that it meets a shape. False if cuBLASLt has none.
bool ig_cuda_blas_choose(ig_cuda_gpu *gpu, const ig_cuda_shape *shape, uint64_t *workspace_bytes);
// For a shape that has one. The bias is aligned to 16 bytes, and the workspace to IG_ALIGNMENT.
ingot_status ig_cuda_blas_issue(ig_cuda_gpu *gpu, CUstream stream, const ig_cuda_shape *shape,
                                const ig_cuda_operands *operands);

#endif
