// Choosing the shader and the tiles for a product.
#ifndef IG_DEVICE_VULKAN_TILING_H
#define IG_DEVICE_VULKAN_TILING_H

#include "device/launch.h"
#include "device/vulkan/capabilities.h"

typedef enum ig_vk_method {
    IG_VK_PLAIN,
    IG_VK_THIN,
    IG_VK_KHR,
} ig_vk_method;

// shaders/matmul.glsl says what the sizes mean.
typedef struct ig_vk_tiling {
    ig_vk_method method;
    uint32_t lanes, m, n, k, part_m, part_n, stages;
    uint32_t splits; // along k; at most so many
    bool general; // the least code, for any size and alignment, even if a faster variant would do
} ig_vk_tiling;

ig_vk_tiling ig_vk_choose_tiling(const ig_vk_features *features, const ig_launch *launch);

uint32_t ig_vk_tiling_shared_bytes(const ig_vk_tiling *tiling, ig_vk_matrix_shape shape);

// Whether every row of a view of the product starts at a multiple of 16 bytes. For IG_MATMUL_C,
// this covers the bias and IG_MATMUL_BEFORE too.
bool ig_vk_rows_aligned(const ig_launch *launch, int view);

#endif
