#include "device/shaders/capabilities.h"

#include "base/error.h"
#include "base/sizes.h"

#include <stdio.h>

// Drivers reset a GPU that spends about 2 s on one submission. The slowest cores do this much in a
// tenth of that.
static const uint64_t work_per_core = 10000000000;

// `limit` is 0 where there is none.
static uint64_t at_most(uint64_t value, uint64_t limit) {
    return limit ? IG_MIN(value, limit) : value;
}

static const char *missing_need(const ig_sh_report *report) {
    return !report->vulkan12    ? "Vulkan 1.2"
           : !report->addresses ? "buffer device addresses"
           : !report->storage16 ? "16-bit storage"
           : !report->timelines ? "timeline semaphores"
                                : NULL;
}

static ingot_status choose_subgroup(const ig_sh_report *report, const ig_sh_switches *switches,
                                    ig_sh_features *features) {
    uint64_t forced = switches->subgroup;
    if (forced && (forced < report->min_subgroup || forced > 128 || (forced & (forced - 1))))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "INGOT_VULKAN asks for subgroups of %llu, but it can have powers of two "
                       "from %u to 128",
                       (unsigned long long)forced, report->min_subgroup);
    // Intel's registers are divided among a subgroup's lanes, so wide ones spill.
    uint64_t wanted = forced ? forced : report->vendor == IG_VENDOR_INTEL ? 16 : 32;
    uint64_t own = IG_MIN(IG_MAX(wanted, report->min_subgroup), report->max_subgroup);
    if (switches->no_subgroups || own * report->max_subgroups_in_group < 128)
        return INGOT_OK;
    features->subgroup_size = (uint32_t)(forced ? forced : own);
    features->joined = features->subgroup_size / (uint32_t)own;
    return INGOT_OK;
}

// Some drivers offer cooperative matrices that are slower than plain arithmetic: AMD's own emulate
// them before RDNA 3, and Intel's gain only from Xe2 on, which has no subgroups of 8.
static bool matrices_are_fast(const ig_sh_report *report) {
    if (report->vendor == IG_VENDOR_AMD)
        return report->mesa || report->fast_mixed_dot;
    return report->vendor != IG_VENDOR_INTEL || report->min_subgroup >= 16;
}

static bool is_usable_size(uint32_t size) {
    return size == 8 || size == 16 || size == 32;
}

// The nearest to 16x16x16, which every kernel is tuned for.
static ig_sh_matrix_shape best_shape(const ig_sh_shapes *shapes) {
    ig_sh_matrix_shape best = {0};
    int best_score = -1;
    for (uint32_t i = 0; i < shapes->count; i++) {
        ig_sh_matrix_shape shape = shapes->items[i];
        int score = (shape.m == 16) + (shape.n == 16) + (shape.k == 16);
        if (is_usable_size(shape.m) && is_usable_size(shape.n) && is_usable_size(shape.k) &&
            score > best_score) {
            best = shape;
            best_score = score;
        }
    }
    return best;
}

static void choose_matrices(const ig_sh_report *report, const ig_sh_switches *switches,
                            ig_sh_features *features) {
    if (switches->no_matrix || !features->subgroup_size || !matrices_are_fast(report))
        return;
    if (report->built_f16)
        features->matrix_f16 = best_shape(&report->shapes_f16);
    if (report->built_bf16 && !switches->no_bf16)
        features->matrix_bf16 = best_shape(&report->shapes_bf16);
    features->matrix_conversions =
        report->matrix_conversions && features->matrix_f16.m && !switches->no_matrix2;
    // That is RDNA 3, which FP8 tells from RDNA 4.
    features->doubled_operands = report->vendor == IG_VENDOR_AMD && !report->offers_fp8;

    if (report->offers_matrices && !report->built_f16)
        features->note = "matrix units unused: this build's glslang or Vulkan headers predate "
                         "them; get current ones with `make setup` and build again";
    else if (report->offers_bf16 && !report->built_bf16)
        features->note = "matrix units unused in bf16: this build's glslang or Vulkan headers "
                         "predate that; get current ones with `make setup` and build again";
    else if (report->vendor == IG_VENDOR_NVIDIA && features->matrix_f16.m && !report->offers_bf16)
        features->note = "matrix units run in f16 only; from Ampere on, a newer driver adds bf16";
}

void ig_sh_plain_features(const ig_sh_report *report, const ig_sh_switches *switches,
                          ig_sh_features *features) {
    *features = (ig_sh_features){.note = "", .joined = 1, .software = report->software};
    uint64_t lanes = at_most(report->max_lanes, switches->lanes);
    features->max_lanes = 1024;
    while (features->max_lanes > IG_MAX(lanes, 128U))
        features->max_lanes /= 2;
    features->max_groups = (uint32_t)at_most(report->max_groups, switches->groups);
    features->shared_bytes = (uint32_t)at_most(report->shared_bytes, switches->shared);

    // Shaders count bytes in 32 bits. They use addresses, so the limit on a binding does not apply.
    uint64_t buffer = at_most(at_most(UINT32_MAX, report->max_allocation), report->max_buffer);
    features->memory_bytes = at_most(report->heap_bytes, switches->memory);
    features->max_buffer_bytes = at_most(at_most(buffer, features->memory_bytes), switches->buffer);

    uint64_t cores = report->cores ? report->cores : report->discrete ? 24 : 4;
    features->cores = (uint32_t)at_most(switches->cores ? switches->cores : cores, 1024);
    features->max_work = at_most(cores * work_per_core, switches->work);
    features->sums_per_lane =
        (uint32_t)at_most(report->vendor == IG_VENDOR_NVIDIA ? 128 : 64, switches->sums);
    features->rounds_to_f16 =
        report->vendor == IG_VENDOR_NVIDIA && !report->mesa && !switches->no_rounding;
}

ingot_status ig_sh_choose_features(const ig_sh_report *report, const ig_sh_switches *switches,
                                   ig_sh_features *features) {
    ig_sh_plain_features(report, switches, features);
    features->knows_cores = report->cores || switches->cores;
    if (missing_need(report))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "its driver lacks %s; update the driver",
                       missing_need(report));
    IG_TRY(choose_subgroup(report, switches, features));
    uint64_t lanes =
        (uint64_t)features->subgroup_size / features->joined * report->max_subgroups_in_group;
    while (lanes && features->max_lanes > IG_MAX(lanes, 128U))
        features->max_lanes /= 2;
    choose_matrices(report, switches, features);
    return INGOT_OK;
}

static ig_text shape_text(ig_sh_matrix_shape shape) {
    ig_text text = {"none"};
    if (shape.m)
        snprintf(text.text, sizeof text.text, "%ux%ux%u", shape.m, shape.n, shape.k);
    return text;
}

ig_sh_features_text ig_sh_describe_features(const ig_sh_features *features) {
    ig_sh_features_text text;
    snprintf(text.text, sizeof text.text,
             "cores=%u groups=%u lanes=%u shared=%u sums=%u subgroup=%u%s; buffers of %s; matrices "
             "bf16 %s, f16 %s%s%s",
             features->cores, features->max_groups, features->max_lanes, features->shared_bytes,
             features->sums_per_lane, features->subgroup_size,
             features->joined > 1 ? " (joined)" : "",
             ig_bytes_text(features->max_buffer_bytes).text, shape_text(features->matrix_bf16).text,
             shape_text(features->matrix_f16).text,
             features->matrix_conversions ? ", with conversions" : "",
             features->rounds_to_f16 ? "; its own rounding" : "");
    return text;
}
