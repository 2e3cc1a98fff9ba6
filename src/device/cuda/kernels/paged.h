// What paged.c and paged.cu agree on. It compiles as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_PAGED_H
#define IG_DEVICE_CUDA_KERNELS_PAGED_H

#include "ingot/core.h"

// As ig_paged has them, but the strides count bytes.
typedef struct ig_cuda_paged {
    uint64_t q, k, v, ranges, runs, table, sinks, out;
    uint64_t partials; // f32 [queries, heads, splits, head_size + 2], if there are splits
    uint64_t page_stride;
    uint32_t q_stride, out_stride, head_stride, key_stride;
    uint32_t heads, key_heads, head_size, pages;
    float scale;
    uint32_t splits; // of each run's keys, among blocks
} ig_cuda_paged;

enum {
    IG_CUDA_PAGE_KEYS = 16,
    IG_CUDA_PANEL = 64, // elements of a head that are summed at a time
    // What a warp passes to the others at a time: eight rows of a panel, padded against conflicts.
    IG_CUDA_PAGED_PITCH = IG_CUDA_PANEL + 4,
    IG_CUDA_PAGED_WARP_FLOATS = 8 * IG_CUDA_PAGED_PITCH,
};

// A block sums so many panels of the values. Registers cannot hold all those of the widest heads,
// so several blocks then compute the same scores, and each sums its own part.
#define IG_CUDA_PAGED_SUMMED(panels) ((panels) > 4 ? 2 : (panels))
// The registers of a block allow this many warps.
#define IG_CUDA_PAGED_WARPS(panels) ((panels) == 1 ? 16 : 8)

#endif
