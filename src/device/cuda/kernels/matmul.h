// The arguments and the sizes of matmul.cu and matmul_grouped.cu. It compiles as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_MATMUL_H
#define IG_DEVICE_CUDA_KERNELS_MATMUL_H

#include "device/cuda/kernels/arguments.h"

typedef struct ig_cuda_rows {
    char *address;   // a pointer, for the reason that ig_cuda_tensor gives
    uint32_t stride; // in bytes
} ig_cuda_rows;

typedef struct ig_cuda_groups {
    uint32_t *ranges; // NULL unless the matmul is grouped
    uint32_t count;
} ig_cuda_groups;

// An ig_matmul with a 16-bit result, or the gradient of groups' matrices. Absent operands are NULL.
typedef struct ig_cuda_matmul {
    ig_cuda_map a, b, a_tail, b_tail;
    ig_cuda_rows c, before, again;
    ig_cuda_tensor bias;
    float *a_scale, *b_scale, *partials;
    uint32_t m, n;
    uint32_t steps;  // of 128 bytes along k
    uint32_t tail_k; // in elements
    uint32_t tail_is_transposed;
    uint32_t form, function;
    ig_cuda_groups groups;
    uint32_t group_rows; // from one group's matrix to the next, in stored rows of B or of C
    uint32_t tail_group_rows;
    uint32_t accumulate;
} ig_cuda_matmul;

// A grouped ig_matmul without an epilogue. The strides count elements.
typedef struct ig_cuda_grouped {
    uint64_t a, b;
    ig_cuda_tensor c, bias;
    ig_cuda_groups groups;
    uint32_t m, n, k, a_row, b_row, c_row;
    uint32_t batch;    // of B, or of C if A is transposed
    uint32_t row_step; // between the rows at which a block may start
    uint32_t accumulate;
} ig_cuda_grouped;

// Its two sizes of tile, for groups of many rows and of few.
typedef struct ig_cuda_grouped_tile {
    uint32_t rows, columns, threads, stages;
} ig_cuda_grouped_tile;

#define IG_CUDA_GROUPED_LARGE 128, 128, 256, 3
#define IG_CUDA_GROUPED_SMALL 32, 64, 128, 6

enum {
    // A block's tile. The two blocks of a cluster lie one above the other, and share B.
    IG_CUDA_MATMUL_ROWS = 128,
    IG_CUDA_MATMUL_COLUMNS = 256,
    IG_CUDA_MATMUL_CLUSTER = 2,
    IG_CUDA_MATMUL_THREADS = 384,
    IG_CUDA_MATMUL_SHARED_BYTES = 226 << 10,
    IG_CUDA_MATMUL_MAXIMA = 1024,
    IG_CUDA_MATMUL_EPILOGUE_WARPS = 3,
};

// As ig_epilogue_form.
enum {
    IG_CUDA_ACTIVATION,
    IG_CUDA_GATED,
    IG_CUDA_GATED_GRADIENT,
    IG_CUDA_GRADIENT,
    IG_CUDA_EXPONENTIALS
};

#endif
