// A program with a Vulkan device of its own, as a game has, runs a plan on its own buffers and in
// its own command buffer, which it records once.
#include "embedded.h"

#include <stdio.h>
#include <vulkan/vulkan_core.h>

#define TYPE(name) VK_STRUCTURE_TYPE_##name
#define VK(call) ((call) >= 0 ? (void)0 : die("%s failed", #call))

typedef struct gpu {
    VkInstance instance;
    VkPhysicalDevice adapter;
    VkDevice device;
    VkQueue queue; // of family 0
} gpu;

static gpu open_gpu(void) {
    gpu g;
    VkApplicationInfo program = {TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance = {TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &program};
    VK(vkCreateInstance(&instance, NULL, &g.instance));
    uint32_t count = 1;
    VK(vkEnumeratePhysicalDevices(g.instance, &count, &g.adapter));
    if (count == 0)
        die("Vulkan finds no device");

    // The three features that Ingot needs.
    VkPhysicalDeviceVulkan11Features core11 = {TYPE(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES),
                                               .storageBuffer16BitAccess = true};
    VkPhysicalDeviceVulkan12Features core12 = {TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), &core11,
                                               .timelineSemaphore = true,
                                               .bufferDeviceAddress = true};
    VkDeviceQueueCreateInfo queue = {TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo device = {TYPE(DEVICE_CREATE_INFO), &core12, .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue};
    VK(vkCreateDevice(g.adapter, &device, NULL, &g.device));
    vkGetDeviceQueue(g.device, 0, 0, &g.queue);
    return g;
}

typedef struct frame_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    void *pixels;
} frame_buffer;

// The host can see it, only so that it can draw the frames and check them.
static frame_buffer new_buffer(const gpu *g) {
    const VkMemoryPropertyFlags visible =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    frame_buffer b;
    VkBufferCreateInfo info = {
        TYPE(BUFFER_CREATE_INFO), .size = FRAME_BYTES,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VK(vkCreateBuffer(g->device, &info, NULL, &b.handle));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties kinds;
    vkGetBufferMemoryRequirements(g->device, b.handle, &needs);
    vkGetPhysicalDeviceMemoryProperties(g->adapter, &kinds);
    uint32_t kind = 0;
    while (!(needs.memoryTypeBits >> kind & 1) ||
           (kinds.memoryTypes[kind].propertyFlags & visible) != visible)
        kind++;
    VkMemoryAllocateFlagsInfo flags = {TYPE(MEMORY_ALLOCATE_FLAGS_INFO),
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo memory = {TYPE(MEMORY_ALLOCATE_INFO), &flags, needs.size, kind};
    VK(vkAllocateMemory(g->device, &memory, NULL, &b.memory));
    VK(vkBindBufferMemory(g->device, b.handle, b.memory, 0));
    VK(vkMapMemory(g->device, b.memory, 0, FRAME_BYTES, 0, &b.pixels));
    return b;
}

static VkCommandBuffer record_frame(const gpu *g, VkCommandPool pool, ingot_plan *plan) {
    VkCommandBuffer commands;
    VkCommandBufferAllocateInfo one = {TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = pool,
                                       .commandBufferCount = 1};
    VkMemoryBarrier to_host = {TYPE(MEMORY_BARRIER), NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                               VK_ACCESS_HOST_READ_BIT};
    VK(vkAllocateCommandBuffers(g->device, &one, &commands));
    VK(vkBeginCommandBuffer(commands,
                            &(VkCommandBufferBeginInfo){TYPE(COMMAND_BUFFER_BEGIN_INFO)}));
    check(ingot_plan_record(plan, commands)); // a game would draw before and after this
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT,
                         0, 1, &to_host, 0, NULL, 0, NULL);
    VK(vkEndCommandBuffer(commands));
    return commands;
}

int main(void) {
    gpu g = open_gpu();
    frame_buffer buffers[] = {new_buffer(&g), new_buffer(&g)};
    VkCommandPool pool;
    VK(vkCreateCommandPool(g.device, &(VkCommandPoolCreateInfo){TYPE(COMMAND_POOL_CREATE_INFO)},
                           NULL, &pool));

    ingot_device *device;
    check(ingot_device_adopt(&(ingot_device_desc){"vulkan"},
                             &(ingot_device_handles){g.instance, g.adapter, g.device, g.queue},
                             &device));
    ingot_plan *plan = plan_edges(device, (uint64_t)buffers[0].handle, (uint64_t)buffers[1].handle);
    VkCommandBuffer commands = record_frame(&g, pool, plan);

    int right = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        VkSubmitInfo submit = {TYPE(SUBMIT_INFO), .commandBufferCount = 1,
                               .pCommandBuffers = &commands};
        draw_frame(buffers[0].pixels, frame);
        VK(vkQueueSubmit(g.queue, 1, &submit, VK_NULL_HANDLE));
        VK(vkQueueWaitIdle(g.queue));
        right += are_its_edges(buffers[1].pixels, frame);
    }

    vkDestroyCommandPool(g.device, pool, NULL);
    ingot_plan_free(plan);
    ingot_device_close(device);
    for (int i = 0; i < 2; i++) {
        vkDestroyBuffer(g.device, buffers[i].handle, NULL);
        vkFreeMemory(g.device, buffers[i].memory, NULL);
    }
    vkDestroyDevice(g.device, NULL);
    vkDestroyInstance(g.instance, NULL);
    printf("frames right %d of %d\n", right, FRAMES);
    return right != FRAMES;
}
