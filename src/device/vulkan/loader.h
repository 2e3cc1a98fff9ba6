// The Vulkan loader, opened at run time, and the process's one instance.
#ifndef IG_DEVICE_VULKAN_LOADER_H
#define IG_DEVICE_VULKAN_LOADER_H

#include "base/error.h"
#include "device/vulkan/switches.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// clang-format off
#define IG_VK_FUNCTIONS(X)                                                                         \
    X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties)                              \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)   \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceMemoryProperties2)                     \
    X(GetPhysicalDeviceQueueFamilyProperties)                                                      \
    X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle)             \
    X(CreateSemaphore) X(DestroySemaphore) X(WaitSemaphores) X(GetSemaphoreCounterValue)           \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(GetBufferDeviceAddress)      \
    X(AllocateMemory) X(FreeMemory) X(BindBufferMemory) X(MapMemory)                               \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreatePipelineLayout) X(DestroyPipelineLayout)  \
    X(CreateComputePipelines) X(DestroyPipeline)                                                   \
    X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults)                                  \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(FreeCommandBuffers)     \
    X(BeginCommandBuffer) X(EndCommandBuffer)                                                      \
    X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdFillBuffer) X(CmdBindPipeline) X(CmdPushConstants) \
    X(CmdDispatch) X(CmdResetQueryPool) X(CmdWriteTimestamp)
// clang-format on

typedef struct ig_vk_api {
    VkInstance instance;
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
#define IG_VK_DECLARE(name) PFN_vk##name name;
    IG_VK_FUNCTIONS(IG_VK_DECLARE)
#undef IG_VK_DECLARE
    // NULL unless the switches ask for labels or validation.
    PFN_vkCmdBeginDebugUtilsLabelEXT CmdBeginDebugUtilsLabelEXT;
    PFN_vkCmdEndDebugUtilsLabelEXT CmdEndDebugUtilsLabelEXT;
    PFN_vkSetDebugUtilsObjectNameEXT SetDebugUtilsObjectNameEXT;
} ig_vk_api;

// The first call that succeeds makes the instance, with its switches. It is never destroyed:
// drivers are slow to start, and some crash when torn down at exit.
ingot_status ig_vk_load(const ig_sh_switches *switches, const ig_vk_api **api);

// The functions of a program's own instance.
ingot_status ig_vk_load_for(VkInstance instance, ig_vk_api *api);

// INGOT_OK, or a failure that says what went wrong while `doing` something.
ingot_status ig_vk_check(VkResult result, const char *doing);

// Fails, with the layer's words, from the first validation error in this process on.
ingot_status ig_vk_check_validation(void);

bool ig_vk_has_extension(const VkExtensionProperties *extensions, uint32_t count, const char *name);

#endif
