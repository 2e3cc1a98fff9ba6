// Failures of the driver, beneath the Vulkan back end.
#include "failures/sweep.h"

#ifdef IG_HAVE_VULKAN
#include "device/vulkan/context.h"

static const ig_vk_api *real;

#define MAKER(name, parameters, ...)                                                               \
    static VKAPI_ATTR VkResult VKAPI_CALL name parameters {                                        \
        return is_struck(DRIVER_MEMORY) ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real->name(__VA_ARGS__); \
    }

// clang-format off
MAKER(CreateBuffer, (VkDevice d, const VkBufferCreateInfo *info, const VkAllocationCallbacks *a,
      VkBuffer *made), d, info, a, made)
MAKER(AllocateMemory, (VkDevice d, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *a,
      VkDeviceMemory *made), d, info, a, made)
MAKER(CreateShaderModule, (VkDevice d, const VkShaderModuleCreateInfo *info,
      const VkAllocationCallbacks *a, VkShaderModule *made), d, info, a, made)
MAKER(AllocateCommandBuffers, (VkDevice d, const VkCommandBufferAllocateInfo *info,
      VkCommandBuffer *made), d, info, made)
MAKER(BeginCommandBuffer, (VkCommandBuffer commands, const VkCommandBufferBeginInfo *info),
      commands, info)
// clang-format on

static VKAPI_ATTR VkResult VKAPI_CALL QueueSubmit(VkQueue queue, uint32_t count,
                                                  const VkSubmitInfo *infos, VkFence fence) {
    return is_struck(DRIVER_LOST) ? VK_ERROR_DEVICE_LOST
                                  : real->QueueSubmit(queue, count, infos, fence);
}

// The work of a lost device is over, so this waits first.
static VKAPI_ATTR VkResult VKAPI_CALL WaitSemaphores(VkDevice device,
                                                     const VkSemaphoreWaitInfo *info,
                                                     uint64_t nanoseconds) {
    if (!is_struck(DRIVER_LOST))
        return real->WaitSemaphores(device, info, nanoseconds);
    real->WaitSemaphores(device, info, UINT64_MAX);
    return VK_ERROR_DEVICE_LOST;
}

bool intercept_vulkan(ingot_device *device) {
    static ig_vk_api failing;
    ig_vk_context *context = (ig_vk_context *)device;
    real = context->vk;
    failing = *real;
    failing.CreateBuffer = CreateBuffer;
    failing.AllocateMemory = AllocateMemory;
    failing.CreateShaderModule = CreateShaderModule;
    failing.AllocateCommandBuffers = AllocateCommandBuffers;
    failing.BeginCommandBuffer = BeginCommandBuffer;
    failing.QueueSubmit = QueueSubmit;
    failing.WaitSemaphores = WaitSemaphores;
    context->vk = &failing;
    return true;
}
#else
bool intercept_vulkan(ingot_device *device) {
    (void)device;
    return false;
}
#endif
