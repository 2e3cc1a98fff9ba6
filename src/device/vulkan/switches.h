// INGOT_VULKAN, the back end's one environment switch. docs/vulkan.md lists its words.
#ifndef IG_DEVICE_VULKAN_SWITCHES_H
#define IG_DEVICE_VULKAN_SWITCHES_H

#include "ingot/core.h"

// A limit is 0 unless it was given, and can only lower what the device has.
typedef struct ig_vk_switches {
    bool validate, labels;
    bool no_matrix, no_bf16, no_matrix2, no_subgroups, no_rounding;
    uint64_t groups, lanes, shared, sums, buffer, memory, work;
    uint64_t subgroup, cores; // these two replace the device's own
} ig_vk_switches;

// `text` is words and word=number pairs between commas, or NULL. A later one wins, and
// profile=name stands for several.
ingot_status ig_vk_parse_switches(const char *text, ig_vk_switches *switches);

#endif
