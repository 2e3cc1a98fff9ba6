// What the back end uses of a device. Kernels are chosen from this alone.
#ifndef IG_DEVICE_VULKAN_CAPABILITIES_H
#define IG_DEVICE_VULKAN_CAPABILITIES_H

#include "ingot/core.h"

// One subgroup's product of [m, k] by [k, n], summed in f32. Each is 8, 16 or 32; all 0 for none.
typedef struct ig_vk_matrix_shape {
    uint32_t m, n, k;
} ig_vk_matrix_shape;

typedef struct ig_vk_features {
    uint32_t max_groups;   // in one dispatch; the runtime divides larger grids
    uint32_t max_lanes;    // in one group: a power of two, at least 128
    uint32_t shared_bytes; // for one group: at least 16 KiB
    uint64_t max_buffer_bytes;
    // The size to which a dispatch may pin its subgroups, which then have arithmetic and shuffles.
    // 0 if the device cannot promise that: shaders must then do without subgroups.
    uint32_t subgroup_size;
    // Cooperative matrices, at that subgroup size, that both the device and this build have.
    ig_vk_matrix_shape matrix_bf16, matrix_f16;
    // NVIDIA's second extension, whole: workgroup scope, flexible sizes, tensor addressing,
    // reductions, conversions and per-element functions. `matrix2_reserved_bytes` of shared memory
    // belong to the driver in a shader that uses it.
    bool matrix2;
    uint32_t matrix2_reserved_bytes;
    uint32_t cores;     // multiprocessors or compute units; a guess where the driver does not say
    bool rounds_to_f16; // packHalf2x16 is known to round to nearest even
    bool software;      // emulated on the CPU: small shaders compile sooner and run no slower
} ig_vk_features;

static inline ig_vk_matrix_shape ig_vk_matrix_shape_for(const ig_vk_features *features,
                                                        ingot_dtype dtype) {
    return dtype == INGOT_BF16  ? features->matrix_bf16
           : dtype == INGOT_F16 ? features->matrix_f16
                                : (ig_vk_matrix_shape){0};
}

#endif
