// Whether to trust a GPU's matrix units. They are tried when a GPU and driver are first used, and
// the verdict is kept in the user's cache.
#ifndef IG_DEVICE_VULKAN_VERDICT_H
#define IG_DEVICE_VULKAN_VERDICT_H

#include "device/shaders/capabilities.h"
#include "device/vulkan/trial.h"

typedef enum ig_vk_finding {
    IG_VK_GOOD = 0, // or absent
    IG_VK_WRONG,
    IG_VK_SLOW,
    IG_VK_FAILING, // the driver refused their shaders, or the device was lost
} ig_vk_finding;

// An emulator is not judged by its speed.
ig_vk_finding ig_vk_judge(ig_vk_trial trial, bool emulated);

// Takes from a listed device what an earlier trial found wanting, and says so in its note.
void ig_vk_recall_verdict(const ig_sh_features *features, ingot_device_info *info);

// The same for an open device and its features, with a warning. It holds the trial first if there
// has been none, or `anew`. Whatever goes wrong in that costs at most the matrix units.
void ig_vk_vet_matrices(ingot_device *device, ig_sh_features *features, bool anew);

#endif
