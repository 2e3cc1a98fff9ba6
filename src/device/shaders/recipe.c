// Which recipe serves a launch, and how much of one to submit at a time.
#include "device/shaders/recipe.h"

#include "base/error.h"

#include <math.h>

static bool find_recipe(const ig_sh_features *features, const ig_launch *launch,
                        ig_sh_recipe *recipe) {
    *recipe = (ig_sh_recipe){0};
    switch (ig_primitive_of(launch)) {
    case IG_PRIMITIVE_KERNEL:
        ig_sh_kernel_recipe(features, launch, recipe);
        return true;
    case IG_PRIMITIVE_MATMUL:
        return ig_sh_matmul_recipe(features, launch, recipe);
    case IG_PRIMITIVE_ATTENTION:
        return ig_sh_attention_recipe(features, launch, recipe);
    case IG_PRIMITIVE_PAGED_ATTENTION:
        return ig_sh_paged_recipe(features, launch, recipe);
    case IG_PRIMITIVE_CONVOLUTION:
        return launch->kind != IG_LAUNCH_CONVOLUTION_ADJOINT &&
               ig_sh_convolution_recipe(features, launch, recipe);
    case IG_PRIMITIVE_TRANSFER:
        break;
    }
    return false;
}

bool ig_sh_choose(ingot_device *device, const ig_launch *launch, ig_choice *choice) {
    ig_sh_recipe recipe;
    bool found = find_recipe(device->features, launch, &recipe);
    *choice = recipe.choice;
    return found;
}

ingot_status ig_sh_need_recipe(const ig_sh_features *features, const ig_launch *launch,
                               ig_sh_recipe *recipe) {
    if (!find_recipe(features, launch, recipe))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the back end has no kernel for this case");
    if (recipe->choice.workspace_bytes > launch->views[IG_WORKSPACE].bytes)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "its workspace is smaller than the back end asked for");
    return INGOT_OK;
}

double ig_sh_work(const ig_launch *launch) {
    enum { WORK_PER_BYTE = 16 }; // a slow GPU moves a byte in about the time of so many operations
    return ig_launch_flops(launch) + WORK_PER_BYTE * ig_launch_bytes(launch);
}

uint32_t ig_sh_groups_at_once(const ig_sh_features *features, uint32_t groups, double work) {
    double parts = fmax(ceil(work / (double)features->max_work), 1);
    return (uint32_t)fmin(ceil(groups / parts), features->max_groups);
}
