// What the host and the convolution kernels agree on. It compiles as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_CONVOLUTION_H
#define IG_DEVICE_CUDA_KERNELS_CONVOLUTION_H

#include "device/cuda/kernels/arguments.h"

// An ig_convolution. `other` holds the weights, or for their gradient the result's gradient.
typedef struct ig_cuda_convolution {
    ig_cuda_tensor image, other, bias, result;
    uint32_t places, patch, groups, inputs, outputs;
    uint32_t down, across, height, width, taps_x;
    uint32_t stride_y, stride_x, dilation_y, dilation_x, start_y, start_x;
    uint32_t result_first, result_item, result_y, result_x;
    uint32_t part_places;
    bool rectify;
    bool whole_image, whole_other, whole_result; // it can be moved in aligned vectors
} ig_cuda_convolution;

enum {
    // A block is one team. It sums two tiles down, by one or two across.
    IG_CUDA_CONVOLUTION_ROWS = 2 * IG_CUDA_TILE,
    IG_CUDA_CONVOLUTION_STEP_BYTES = 128, // of the depth
    IG_CUDA_CONVOLUTION_STAGES = 3,
};

#endif
