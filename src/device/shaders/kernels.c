// How a one-source kernel becomes a dispatch of its shader (common/prelude.glsl).
#include "device/shaders/recipe.h"

#include "base/dtype.h"
#include "base/sizes.h"

#include <string.h>

enum { WIDTH = 4 };
_Static_assert(IG_DTYPE_COUNT <= 4, "TYPES has two bits for each tensor");

enum {
    LANES,
    WHOLE_VECTORS,
    TYPES,
    PRESENT,
    SUBGROUP_SIZE,
    GROUP_ROOM,
    SIDE,
};

static const struct {
    ig_shader plain, with_subgroups;
    ig_shader bf16, f16; // of a matrix kernel
} shaders[IG_KERNEL_COUNT] = {
#include "kernel_shaders.h"
};

// A few turns a lane spread a group's fixed costs. Only very long rows take the largest groups:
// few of those run at once, so a row that is read twice is still in the cache.
static uint32_t lanes_for(const ig_sh_features *features, ig_grid grid) {
    uint32_t span = grid.span;
    uint32_t lanes = span <= 1024   ? 64
                     : span <= 2048 ? 128
                     : span < 4096  ? 256
                     : span < 16384 ? 512
                                    : 1024;
    while (grid.spread && lanes * WIDTH < span && lanes < 512)
        lanes *= 2;
    return IG_MIN(IG_MAX(lanes, features->subgroup_size), features->max_lanes);
}

bool ig_sh_takes_one_turn(const ingot_device *device, ig_grid grid) {
    return grid.span <= lanes_for(device->features, grid) * WIDTH;
}

// Matrix kernels need square matrices of which each lane has eight elements, and up to 128 rows.
uint32_t ig_sh_matrix_side(const ingot_device *device, ingot_dtype dtype) {
    const ig_sh_features *features = device->features;
    ig_sh_matrix_shape shape = ig_sh_matrix_shape_for(features, dtype);
    uint32_t side = shape.m;
    bool suits = shape.n == side && shape.k == side && side * side == 8 * features->subgroup_size &&
                 features->joined == 1 && features->matrix_conversions &&
                 features->max_lanes >= 16 * side &&
                 features->shared_bytes >= (side == 16 ? 48U : 32U) << 10;
    return suits && side <= 16 ? side : 0;
}

static void use_matrices(const ig_sh_features *features, const ig_launch *launch,
                         ig_sh_variant *variant) {
    ingot_dtype dtype = launch->views[0].dtype;
    uint32_t side = ig_sh_matrix_shape_for(features, dtype).m;
    variant->shader =
        dtype == INGOT_BF16 ? shaders[launch->kernel.id].bf16 : shaders[launch->kernel.id].f16;
    variant->subgroup_size = features->subgroup_size;
    variant->constants[LANES] = launch->kernel.grid.span * side / 8;
    variant->constants[SIDE] = side;
}

void ig_sh_kernel_recipe(const ig_sh_features *features, const ig_launch *launch,
                         ig_sh_recipe *recipe) {
    const ig_kernel_call *call = &launch->kernel;
    const ig_kernel_info *info = &ig_kernels[call->id];
    ig_sh_dispatch *dispatch = &recipe->dispatches[recipe->count++];
    dispatch->groups = call->grid.groups;
    dispatch->tensor_count = info->tensor_count;
    dispatch->scalar_count = info->scalar_count;
    memcpy(dispatch->tensors, launch->views, sizeof launch->views);
    memcpy(dispatch->scalars, call->scalars, sizeof call->scalars);

    ig_sh_variant *variant = &dispatch->variant;
    uint64_t sizes = call->grid.sizes;
    for (uint32_t i = 0; i < info->tensor_count; i++) {
        const ig_view *view = &launch->views[i];
        if (!view->buffer)
            continue;
        sizes |= view->offset / ingot_dtype_size(view->dtype);
        variant->constants[TYPES] |= (uint32_t)view->dtype << 2 * i;
        variant->constants[PRESENT] |= 1U << i;
    }
    if (ig_is_matrix_kernel(launch)) {
        use_matrices(features, launch, variant);
        return;
    }
    variant->constants[LANES] = lanes_for(features, call->grid);
    variant->constants[WHOLE_VECTORS] = sizes % WIDTH == 0;
    variant->constants[GROUP_ROOM] = features->shared_bytes >= 32 << 10 ? 6144 : 3072;
    variant->shader = shaders[call->id].plain;
    if (features->subgroup_size && shaders[call->id].with_subgroups != variant->shader) {
        variant->shader = shaders[call->id].with_subgroups;
        variant->subgroup_size = features->subgroup_size;
        variant->constants[SUBGROUP_SIZE] = features->subgroup_size / features->joined;
    }
}
