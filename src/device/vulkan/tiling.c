#include "device/vulkan/tiling.h"

#include "base/sizes.h"

bool ig_vk_rows_aligned(const ig_launch *launch, int view) {
    const ig_matmul *product = &launch->matmul;
    const ig_view *views = launch->views;
    ig_strides strides = view == IG_MATMUL_A   ? product->a
                         : view == IG_MATMUL_B ? product->b
                                               : product->c;
    uint64_t elements = strides.row | (product->batch > 1 ? strides.batch : 0);
    uint64_t bytes = views[view].offset | elements * ingot_dtype_size(views[view].dtype);
    if (view == IG_MATMUL_C && views[IG_MATMUL_BIAS].buffer)
        bytes |= views[IG_MATMUL_BIAS].offset;
    if (view == IG_MATMUL_C && views[IG_MATMUL_BEFORE].buffer)
        bytes |= views[IG_MATMUL_BEFORE].offset;
    return bytes % 16 == 0;
}

ig_vk_tiling ig_vk_choose_tiling(const ig_vk_features *features, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    ingot_dtype dtype = launch->views[IG_MATMUL_A].dtype;
    ig_vk_matrix_shape shape = ig_vk_matrix_shape_for(features, dtype);
    ig_vk_tiling tiling = {IG_VK_PLAIN, 64, 32, 32, 16, 4, 4, 1, 1};
    if (p->m <= 8 && !p->transpose_a) {
        uint32_t rows = p->m <= 2 ? p->m : p->m <= 4 ? 4 : 8;
        tiling = p->transpose_b ? (ig_vk_tiling){IG_VK_THIN, 64, rows, 4, 512, 1, 1, 1, 1}
                                : (ig_vk_tiling){IG_VK_THIN, 128, rows, 16, 256, 1, 1, 1, 1};
    } else if (shape.m && launch->views[IG_MATMUL_B].dtype == dtype) {
        tiling =
            features->software
                ? (ig_vk_tiling){IG_VK_KHR, 4 * features->subgroup_size, 32, 32, 16, 16, 16, 1, 1}
                : (ig_vk_tiling){IG_VK_KHR, 4 * features->subgroup_size, 128, 128, 64, 64, 64, 1,
                                 1};
    } else if (!features->software && features->max_lanes >= 256) {
        tiling = (ig_vk_tiling){IG_VK_PLAIN, 256, 128, 128, 16, 8, 8, 1, 1};
    }
    uint64_t tiles = p->batch * ig_divide_up(p->m, tiling.m) * ig_divide_up(p->n, tiling.n);
    tiling.splits = (uint32_t)IG_MAX(IG_MIN(2 * features->cores / tiles, p->k / 512), 1U);
    return tiling;
}
