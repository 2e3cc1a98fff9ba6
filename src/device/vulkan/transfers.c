// Transfers between the GPU and host memory. Each direction has a timeline semaphore, and a queue
// of the GPU's copy engines. Without such engines, or on a program's own device, they share the
// device's one queue.
#include "device/vulkan/context.h"

#include "base/sizes.h"

#include <stdlib.h>

struct ig_transfer {
    ig_vk_lane *lane;
    VkCommandBuffer commands;
    uint64_t ticket; // of its last start
};

static ingot_status open_lane(ig_vk_context *context, uint32_t number) {
    const ig_vk_adapter *adapter = &context->adapter;
    ig_vk_lane *lane = &context->lanes[number];
    uint32_t queues = adapter->copy_queues;
    lane->queue = ig_vk_handles(&context->base).queue;
    if (queues)
        context->vk->GetDeviceQueue(context->device, adapter->copy_family, number % queues,
                                    &lane->queue);
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex =
                                        queues ? adapter->copy_family : adapter->queue_family};
    if (!lane->pool)
        IG_TRY(
            ig_vk_check(context->vk->CreateCommandPool(context->device, &pool, NULL, &lane->pool),
                        "making a command pool"));
    return lane->timeline ? INGOT_OK : ig_vk_timeline_new(context, &lane->timeline);
}

void ig_vk_close_lanes(ig_vk_context *context) {
    for (size_t i = 0; i < IG_COUNT(context->lanes); i++) {
        context->vk->DestroySemaphore(context->device, context->lanes[i].timeline, NULL);
        context->vk->DestroyCommandPool(context->device, context->lanes[i].pool, NULL);
    }
}

static ingot_status make(ingot_device *device, const ig_launch *launch, ig_transfer **transfer) {
    ig_vk_context *context = (ig_vk_context *)device;
    const ig_vk_api *vk = context->vk;
    IG_TRY(open_lane(context, launch->transfer.outward));
    ig_transfer *t = *transfer = ig_allocate(1, sizeof *t);
    if (!t)
        return INGOT_ERROR_MEMORY;
    t->lane = &context->lanes[launch->transfer.outward];
    VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                       .commandPool = t->lane->pool, .commandBufferCount = 1};
    IG_TRY(ig_vk_check(vk->AllocateCommandBuffers(context->device, &one, &t->commands),
                       "making a command buffer"));
    IG_TRY(
        ig_vk_begin_commands(context, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, &t->commands));
    ig_view to = launch->views[IG_TRANSFER_TO], from = launch->views[IG_TRANSFER_FROM];
    vk->CmdCopyBuffer(t->commands, ((ig_vk_buffer *)from.buffer)->handle,
                      ((ig_vk_buffer *)to.buffer)->handle, 1,
                      &(VkBufferCopy){from.offset, to.offset, to.bytes});
    return ig_vk_check(vk->EndCommandBuffer(t->commands), "recording commands");
}

static void release(ingot_device *device, ig_transfer *t) {
    const ig_vk_context *context = (ig_vk_context *)device;
    context->vk->QueueWaitIdle(t->lane->queue); // a program that failed has not waited for it
    context->vk->FreeCommandBuffers(context->device, t->lane->pool, 1, &t->commands);
    free(t);
}

static ingot_status start(ingot_device *device, ig_transfer *t) {
    t->ticket = ++t->lane->started;
    return ig_vk_queue_fork((ig_vk_context *)device, t->lane, t->commands);
}

static ingot_status finish(ingot_device *device, ig_transfer *t) {
    return ig_vk_queue_join((ig_vk_context *)device, t->lane, t->ticket);
}

const ig_transfers ig_vk_transfers = {make, release, start, finish};
