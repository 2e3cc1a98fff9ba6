// Describing a matrix to Hopper's tensor copy engine, for copy_box in kernels/hopper.cuh.
#ifndef IG_DEVICE_CUDA_TENSOR_MAP_H
#define IG_DEVICE_CUDA_TENSOR_MAP_H

#include "device/cuda/gpu.h"

// A box has rows of this many bytes, which arrive swizzled as the tiles of tiles.cuh are.
enum { IG_CUDA_BOX_BYTES = 128 };

typedef struct ig_cuda_boxes {
    CUdeviceptr address;
    uint32_t element_bytes; // 1 or 2
    uint32_t rows, columns;
    uint64_t stride_bytes;
    uint32_t box_rows; // at most 256
} ig_cuda_boxes;

// Whether each row starts at a multiple of 16 bytes, as the engine needs.
bool ig_cuda_can_map(ig_view view, uint32_t stride);
// The map must reach its kernel in a __grid_constant__ argument.
ingot_status ig_cuda_map_matrix(ig_cuda_map *map, const ig_cuda_boxes *boxes);
// For copy_head_box: each row has `heads` heads side by side, and `columns` is the size of one.
ingot_status ig_cuda_map_heads(ig_cuda_map *map, const ig_cuda_boxes *boxes, uint32_t heads);

#endif
