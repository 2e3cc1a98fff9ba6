// Buffers. Each has an allocation of its own, since the planner asks for a few large ones.
#include "device/vulkan/context.h"

#include "base/sizes.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static ingot_status back_with_memory(ig_vk_context *context, bool on_host, ig_vk_buffer *buffer) {
    const ig_vk_api *vk = context->vk;
    ig_vk_heaps *heaps = &context->adapter.heaps;
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(context->device, buffer->handle, &needs);
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    // Other programs may have filled the best heap.
    for (uint32_t allowed = needs.memoryTypeBits; result == VK_ERROR_OUT_OF_DEVICE_MEMORY;) {
        int type = ig_vk_memory_type(heaps, allowed, needs.size, on_host);
        if (type < 0)
            break;
        info.memoryTypeIndex = (uint32_t)type;
        result = vk->AllocateMemory(context->device, &info, NULL, &memory);
        allowed &= on_host ? 0 : ig_vk_other_types(heaps, type);
    }
    IG_TRY(ig_vk_check(result, "allocating"));
    buffer->memory = memory;
    buffer->heap = heaps->memory.memoryTypes[info.memoryTypeIndex].heapIndex;
    heaps->held[buffer->heap] += buffer->base.bytes;
    return ig_vk_check(vk->BindBufferMemory(context->device, buffer->handle, memory, 0),
                       "binding a buffer");
}

ingot_status ig_vk_allocate(ig_vk_context *context, uint64_t bytes, bool on_host,
                            ig_vk_buffer *buffer) {
    const ig_vk_api *vk = context->vk;
    const ig_vk_adapter *adapter = &context->adapter;
    VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    const uint32_t families[] = {adapter->queue_family, adapter->copy_family};
    if (adapter->copy_queues) {
        info.sharingMode = VK_SHARING_MODE_CONCURRENT;
        info.queueFamilyIndexCount = IG_COUNT(families);
        info.pQueueFamilyIndices = families;
    }
    VkBuffer handle = VK_NULL_HANDLE;
    IG_TRY(ig_vk_check(vk->CreateBuffer(context->device, &info, NULL, &handle), "making a buffer"));
    *buffer = (ig_vk_buffer){{bytes}, handle};
    IG_TRY(back_with_memory(context, on_host, buffer));
    VkBufferDeviceAddressInfo which = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = handle};
    buffer->address = vk->GetBufferDeviceAddress(context->device, &which);
    void *mapped = NULL;
    VkResult result =
        on_host ? vk->MapMemory(context->device, buffer->memory, 0, bytes, 0, &mapped) : VK_SUCCESS;
    buffer->mapped = mapped;
    return ig_vk_check(result, "mapping a buffer");
}

void ig_vk_release(ig_vk_context *context, ig_vk_buffer *buffer) {
    if (buffer->memory)
        context->adapter.heaps.held[buffer->heap] -= buffer->base.bytes;
    context->vk->DestroyBuffer(context->device, buffer->handle, NULL);
    context->vk->FreeMemory(context->device, buffer->memory, NULL);
}

ingot_status ig_vk_buffer_adopt(ingot_device *device, const ingot_buffer_handles *handles,
                                uint64_t bytes, ig_buffer **buffer) {
    const ig_vk_context *context = (ig_vk_context *)device;
    VkBufferDeviceAddressInfo which = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO};
    memcpy(&which.buffer, &handles->buffer, sizeof handles->buffer);
    VkMemoryRequirements has = {0};
    if (which.buffer)
        context->vk->GetBufferMemoryRequirements(context->device, which.buffer, &has);
    if (has.size < bytes)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the VkBuffer has %" PRIu64 " bytes, not %" PRIu64,
                       has.size, bytes);
    ig_vk_buffer own = {.handle = which.buffer,
                        .address = context->vk->GetBufferDeviceAddress(context->device, &which)};
    *buffer = ig_duplicate(&own, sizeof own);
    return *buffer ? INGOT_OK : INGOT_ERROR_MEMORY;
}

void ig_vk_buffer_free(ingot_device *device, ig_buffer *buffer) {
    if (!buffer->adopted)
        ig_vk_release((ig_vk_context *)device, (ig_vk_buffer *)buffer);
    free(buffer);
}

ingot_buffer_handles ig_vk_buffer_handles(const ig_buffer *buffer) {
    const ig_vk_buffer *own = (const ig_vk_buffer *)buffer;
    return (ingot_buffer_handles){(uint64_t)own->handle, own->address};
}

void ig_vk_buffer_label(ingot_device *device, ig_buffer *buffer, const char *name) {
    const ig_vk_context *context = (ig_vk_context *)device;
    VkDebugUtilsObjectNameInfoEXT info = {VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT, NULL,
                                          VK_OBJECT_TYPE_BUFFER,
                                          ig_vk_buffer_handles(buffer).buffer, name};
    if (context->vk->SetDebugUtilsObjectNameEXT)
        context->vk->SetDebugUtilsObjectNameEXT(context->device, &info);
}

uint64_t ig_vk_free_bytes(ingot_device *device) {
    const ig_vk_adapter *adapter = &((ig_vk_context *)device)->adapter;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 head = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                              &budget};
    bool has_budget = adapter->has_budget && !adapter->info.software;
    if (has_budget)
        adapter->vk->GetPhysicalDeviceMemoryProperties2(adapter->handle, &head);
    uint64_t in_heaps =
        ig_vk_heaps_free_bytes(&adapter->heaps, has_budget ? &budget : NULL, ig_host_free_bytes());
    return IG_MIN(in_heaps, adapter->info.memory_bytes - device->memory.allocated_bytes);
}
