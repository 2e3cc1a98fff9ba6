// Asking the drivers which devices they have, and what each can do.
#ifndef IG_DEVICE_VULKAN_ADAPTERS_H
#define IG_DEVICE_VULKAN_ADAPTERS_H

#include "device/backend.h"
#include "device/vulkan/heaps.h"

typedef struct ig_vk_adapter {
    const ig_vk_api *vk;
    VkPhysicalDevice handle;
    ingot_device_info info;
    ig_sh_features features;
    int rank; // higher is better

    ig_vk_heaps heaps;
    uint32_t queue_family, timestamp_bits;
    uint32_t copy_family, copy_queues; // of a discrete GPU's copy engines: two, one or none
    double tick_seconds;
    bool has_budget, has_portability_subset, has_float16, has_memory_model;
    bool can_keep_nan;   // shaders may ask it to honour NaN, infinities and the sign of zero
    bool pins_subgroups; // if not, and features has a subgroup size, there is no other size
} ig_vk_adapter;

// The usable devices under today's INGOT_VULKAN, best first, each once. With none, it fails.
ingot_status ig_vk_find_adapters(ig_vk_adapter adapters[IG_MAX_ADAPTERS], int *count);

// Fills in an adapter, from its first two fields, for a device that a program has made with only
// the features that Ingot needs.
ingot_status ig_vk_describe_adopted(ig_vk_adapter *adapter, int queue_family);

// Puts a Vulkan struct into the chain that starts at `head`.
void ig_vk_chain(void *head, void *link);

#endif
