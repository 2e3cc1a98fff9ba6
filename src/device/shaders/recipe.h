// How a primitive plugs into Vulkan and WebGPU: as a pure function from the device's features and
// a launch to a few dispatches. The runtime calls it both to answer `choose` and to record, so the
// two cannot disagree, and it needs the header of neither API.
#ifndef IG_DEVICE_SHADERS_RECIPE_H
#define IG_DEVICE_SHADERS_RECIPE_H

#include "device/backend.h"
#include "device/shaders/capabilities.h"

// Generated: IG_SHADER_<name> for each ingot_shader(<name>) in CMake.
#include "shader_ids.h"

enum {
    IG_SH_MAX_CONSTANTS = 32,
    IG_SH_MAX_SCALARS = 32,
    IG_SH_MAX_DISPATCHES = 6,
    // Arguments up to this size are pushed. A shader with more defines LARGE_ARGUMENTS.
    IG_SH_PUSHED_BYTES = 120,
};

// All that makes one pipeline differ from another.
typedef struct ig_sh_variant {
    ig_shader shader;
    // 0 for any; or the features' subgroup_size, which pins it and makes every subgroup full.
    uint32_t subgroup_size;
    uint32_t constants[IG_SH_MAX_CONSTANTS]; // by constant_id; 0 is by custom the group's lanes
} ig_sh_variant;

typedef struct ig_sh_dispatch {
    ig_sh_variant variant;
    // Grids have one axis, of any length, even 0; the shader knows its place as GROUP. Groups must
    // not wait for each other, since a long grid is run in parts.
    uint32_t groups;
    bool barrier; // it needs what the launch's earlier dispatches wrote
    // The shader's `struct arguments`: a `pointer` for each tensor, then 32-bit scalars. Only a
    // view's buffer and offset count; an absent one is passed as zero.
    uint32_t tensor_count, scalar_count;
    ig_view tensors[IG_MAX_VIEWS];
    uint32_t scalars[IG_SH_MAX_SCALARS];
} ig_sh_dispatch;

typedef struct ig_sh_recipe {
    ig_choice choice;
    uint32_t count;
    ig_sh_dispatch dispatches[IG_SH_MAX_DISPATCHES];
} ig_sh_recipe;

// Entries of ig_backend, for a device that has its `features`.
bool ig_sh_takes_one_turn(const ingot_device *device, ig_grid grid);
uint32_t ig_sh_matrix_side(const ingot_device *device, ingot_dtype dtype);
bool ig_sh_choose(ingot_device *device, const ig_launch *launch, ig_choice *choice);

// Each fills a zeroed recipe, or declines the launch. They may not look inside a view's buffer, and
// `choice` may not depend on views[IG_WORKSPACE], which is absent when planning.
void ig_sh_kernel_recipe(const ig_sh_features *features, const ig_launch *launch,
                         ig_sh_recipe *recipe);
bool ig_sh_matmul_recipe(const ig_sh_features *features, const ig_launch *launch,
                         ig_sh_recipe *recipe);
// Forward, and the weight's gradient.
bool ig_sh_convolution_recipe(const ig_sh_features *features, const ig_launch *launch,
                              ig_sh_recipe *recipe);
// Forward and backward.
bool ig_sh_attention_recipe(const ig_sh_features *features, const ig_launch *launch,
                            ig_sh_recipe *recipe);
bool ig_sh_paged_recipe(const ig_sh_features *features, const ig_launch *launch,
                        ig_sh_recipe *recipe);

// The one of those that suits the launch, for recording. It fails if there is none, or if the
// launch lacks its workspace.
ingot_status ig_sh_need_recipe(const ig_sh_features *features, const ig_launch *launch,
                               ig_sh_recipe *recipe);

// A launch's cost, in the units of `max_work`.
double ig_sh_work(const ig_launch *launch);
// How many of a dispatch's groups to run at a time, within both `max_groups` and `max_work`.
uint32_t ig_sh_groups_at_once(const ig_sh_features *features, uint32_t groups, double work);

#endif
