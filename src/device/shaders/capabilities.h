// What the shaders use of a device. Kernels are chosen from this alone.
#ifndef IG_DEVICE_SHADERS_CAPABILITIES_H
#define IG_DEVICE_SHADERS_CAPABILITIES_H

#include "device/hardware.h"
#include "ingot/core.h"

// The user's changes to a device. A limit is 0 unless it was given, and can only lower the
// device's.
typedef struct ig_sh_switches {
    bool validate, labels;
    bool no_matrix, no_bf16, no_matrix2, no_subgroups, no_rounding;
    uint64_t groups, lanes, shared, sums, buffer, memory, work;
    uint64_t subgroup, cores; // these two replace the device's own
} ig_sh_switches;

// One subgroup's matmul of [m, k] by [k, n], summed in f32. Each is 8, 16 or 32; all 0 for none.
typedef struct ig_sh_matrix_shape {
    uint32_t m, n, k;
} ig_sh_matrix_shape;

typedef struct ig_sh_features {
    uint32_t max_groups;   // in one dispatch; the runtime divides larger grids
    uint32_t max_lanes;    // in one group: a power of two, at least 128
    uint32_t shared_bytes; // for one group: at least 16 KiB
    uint64_t memory_bytes, max_buffer_bytes;
    uint64_t max_work; // arithmetic operations in one submission
    // The size to which a dispatch may pin its subgroups, which then have arithmetic and shuffles.
    // 0 if the device cannot promise that: shaders must then do without subgroups.
    uint32_t subgroup_size;
    uint32_t joined; // the device's own subgroups in one of those: 1, unless a switch wants more
    // Cooperative matrices, at that subgroup size, that both the device and this build have.
    ig_sh_matrix_shape matrix_bf16, matrix_f16;
    // Of NVIDIA's second extension, the conversions and reductions, which Mesa has too.
    bool matrix_conversions;
    uint32_t cores; // multiprocessors or compute units; a guess where the driver does not say
    bool knows_cores;
    uint32_t sums_per_lane; // f32 sums that a lane keeps in registers beside its operands
    bool doubled_operands;  // two lanes hold each element of a matrix operand
    bool rounds_to_f16;     // packHalf2x16 is known to round to nearest even
    bool software;          // emulated on the CPU: small shaders compile sooner and run no slower
    const char *note;       // a fast path that is missing and how to get it, or ""; static
} ig_sh_features;

enum { IG_SH_MAX_SHAPES = 16 };

typedef struct ig_sh_shapes {
    ig_sh_matrix_shape items[IG_SH_MAX_SHAPES];
    uint32_t count;
} ig_sh_shapes;

// What a driver says of a device, and what the build's tools knew, without Vulkan's types.
typedef struct ig_sh_report {
    uint32_t vendor;
    bool discrete, software, mesa;
    bool vulkan12, addresses, storage16, timelines; // all four are needed
    uint32_t max_groups, max_lanes, shared_bytes;
    uint64_t max_allocation, max_buffer, heap_bytes;
    uint32_t cores; // 0 if unknown
    // The sizes to which full subgroups, with arithmetic and shuffles, can be held; 0 if none.
    uint32_t min_subgroup, max_subgroup, max_subgroups_in_group;
    bool offers_matrices, offers_bf16, offers_fp8; // the extensions are listed
    ig_sh_shapes shapes_f16, shapes_bf16;
    bool matrix_conversions;
    bool fast_mixed_dot; // among AMD's GPUs, those with matrix units have it
    bool built_f16, built_bf16;
} ig_sh_report;

// What follows from the limits alone: neither subgroups nor matrix units.
void ig_sh_plain_features(const ig_sh_report *report, const ig_sh_switches *switches,
                          ig_sh_features *features);
// A pure function. Fails, with the reason, if the device cannot run Ingot.
ingot_status ig_sh_choose_features(const ig_sh_report *report, const ig_sh_switches *switches,
                                   ig_sh_features *features);

typedef struct ig_sh_features_text {
    char text[320];
} ig_sh_features_text;

// All that decides which shaders run, for a log.
ig_sh_features_text ig_sh_describe_features(const ig_sh_features *features);

static inline ig_sh_matrix_shape ig_sh_matrix_shape_for(const ig_sh_features *features,
                                                        ingot_dtype dtype) {
    return dtype == INGOT_BF16  ? features->matrix_bf16
           : dtype == INGOT_F16 ? features->matrix_f16
                                : (ig_sh_matrix_shape){0};
}

#endif
