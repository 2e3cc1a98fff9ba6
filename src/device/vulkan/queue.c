// The device's one queue: submissions, tickets, and transfers through a ring of host memory.
//
// Transfers collect in a batch, which goes out with the next program or mark. A timeline semaphore
// counts submissions, and its values are the tickets. A batch's part of the ring, and its command
// buffer, are used again once its ticket is reached; so a write waits only if the ring is full.
#include "device/vulkan/context.h"

#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    RING_BYTES = 32 << 20,
    // Large transfers go in pieces, so that the host copies one while the device copies another.
    PIECE_BYTES = 4 << 20,
    MAX_BATCHES = 1024,
    MAX_UNORDERED = 16,
};

typedef struct batch {
    VkCommandBuffer commands;
    ig_ticket ticket;
    uint64_t ring_end;
} batch;

// A read whose bytes are on their way to the ring.
typedef struct delivery {
    void *to;
    uint64_t ring_start, bytes;
} delivery;

struct ig_vk_queue {
    VkQueue handle;
    VkSemaphore timeline;
    ig_ticket submitted;
    VkResult failure; // the first, after which nothing is known of the device's memory

    ig_vk_buffer ring;
    uint64_t ring_head, ring_tail; // bytes ever taken, and ever given back
    IG_ARRAY(delivery) deliveries;

    batch batches[MAX_BATCHES]; // those in flight, as a ring
    uint64_t batch_head, batch_tail;
    VkCommandBuffer spare[MAX_BATCHES];
    size_t spare_count;

    VkCommandBuffer open;             // null if no transfer is waiting
    ig_view unordered[MAX_UNORDERED]; // what it has touched since its last barrier
    size_t unordered_count;
};

// After a failure no wait waits, and callers free what earlier work uses. So that work ends here.
static void give_up(const ig_vk_context *context, VkResult failure) {
    ig_vk_queue *queue = context->queue;
    if (queue->failure != VK_SUCCESS)
        return;
    queue->failure = failure;
    context->vk->QueueWaitIdle(queue->handle);
}

static ingot_status check(const ig_vk_context *context, VkResult result) {
    if (result != VK_SUCCESS)
        give_up(context, result);
    return ig_vk_check(context->queue->failure, "running work");
}

ingot_status ig_vk_timeline_new(ig_vk_context *context, VkSemaphore *timeline) {
    VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
    return ig_vk_check(context->vk->CreateSemaphore(context->device, &info, NULL, timeline),
                       "making a semaphore");
}

ingot_status ig_vk_queue_start(ig_vk_context *context, VkQueue handle) {
    ig_vk_queue *queue = context->queue = ig_allocate(1, sizeof *queue);
    if (!queue)
        return INGOT_ERROR_MEMORY;
    queue->handle = handle;
    IG_TRY(ig_vk_timeline_new(context, &queue->timeline));
    return ig_vk_allocate(context, RING_BYTES, true, &queue->ring);
}

void ig_vk_queue_stop(ig_vk_context *context) {
    ig_vk_queue *queue = context->queue;
    if (!queue)
        return;
    context->vk->QueueWaitIdle(queue->handle);
    context->vk->DestroySemaphore(context->device, queue->timeline, NULL);
    ig_vk_release(context, &queue->ring);
    free(queue->deliveries.items);
    free(queue);
}

ingot_device_handles ig_vk_handles(ingot_device *device) {
    const ig_vk_context *context = (ig_vk_context *)device;
    return (ingot_device_handles){context->vk->instance, context->adapter.handle, context->device,
                                  context->queue->handle, (int)context->adapter.queue_family};
}

// ---- Submitting

ingot_status ig_vk_begin_commands(ig_vk_context *context, VkCommandBufferUsageFlags usage,
                                  VkCommandBuffer *commands) {
    const ig_vk_api *vk = context->vk;
    VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                       .commandPool = context->commands, .commandBufferCount = 1};
    if (!*commands)
        IG_TRY(ig_vk_check(vk->AllocateCommandBuffers(context->device, &one, commands),
                           "making a command buffer"));
    VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
    return ig_vk_check(vk->BeginCommandBuffer(*commands, &begin), "recording commands");
}

static VkAccessFlags accesses_in(VkPipelineStageFlags stages) {
    VkAccessFlags accesses = 0;
    if (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        accesses |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    if (stages & VK_PIPELINE_STAGE_TRANSFER_BIT)
        accesses |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    if (stages & VK_PIPELINE_STAGE_HOST_BIT)
        accesses |= VK_ACCESS_HOST_READ_BIT;
    if (stages & VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
        accesses |= VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    return accesses;
}

void ig_vk_barrier(const ig_vk_context *context, VkCommandBuffer commands,
                   VkPipelineStageFlags from, VkPipelineStageFlags to) {
    const VkAccessFlags writes =
        VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = accesses_in(from) & writes,
                               .dstAccessMask = accesses_in(to)};
    context->vk->CmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, NULL, 0, NULL);
}

// Closes the open batch, which the next submission must carry.
static ingot_status close_batch(ig_vk_context *context) {
    ig_vk_queue *queue = context->queue;
    if (queue->deliveries.count)
        ig_vk_barrier(context, queue->open, VK_PIPELINE_STAGE_TRANSFER_BIT,
                      VK_PIPELINE_STAGE_HOST_BIT);
    IG_TRY(check(context, context->vk->EndCommandBuffer(queue->open)));
    queue->batches[queue->batch_head++ % MAX_BATCHES] =
        (batch){queue->open, queue->submitted + 1, queue->ring_head};
    queue->open = VK_NULL_HANDLE;
    return INGOT_OK;
}

// A value of a timeline semaphore.
typedef struct point {
    VkSemaphore timeline;
    uint64_t value;
} point;

// `after` may be absent.
static ingot_status submit_between(const ig_vk_context *context, VkQueue queue, point after,
                                   const VkCommandBuffer *commands, uint32_t count, point reached) {
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    uint32_t waits = after.timeline != VK_NULL_HANDLE;
    VkTimelineSemaphoreSubmitInfo values = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, .waitSemaphoreValueCount = waits,
        .pWaitSemaphoreValues = &after.value, .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &reached.value};
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .pNext = &values,
                         .waitSemaphoreCount = waits,
                         .pWaitSemaphores = &after.timeline,
                         .pWaitDstStageMask = &stages,
                         .commandBufferCount = count,
                         .pCommandBuffers = commands,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &reached.timeline};
    return check(context, context->vk->QueueSubmit(queue, 1, &info, VK_NULL_HANDLE));
}

// The open batch and then `commands`, if there is either.
static ingot_status submit_one(ig_vk_context *context, VkCommandBuffer commands) {
    ig_vk_queue *queue = context->queue;
    IG_TRY(check(context, VK_SUCCESS));
    VkCommandBuffer both[2];
    uint32_t count = 0;
    if (queue->open) {
        both[count++] = queue->open;
        IG_TRY(close_batch(context));
    }
    if (commands)
        both[count++] = commands;
    if (count == 0)
        return INGOT_OK;
    return submit_between(context, queue->handle, (point){0}, both, count,
                          (point){queue->timeline, ++queue->submitted});
}

ingot_status ig_vk_queue_fork(ig_vk_context *context, const ig_vk_lane *lane,
                              VkCommandBuffer commands) {
    const ig_vk_queue *queue = context->queue;
    IG_TRY(submit_one(context, VK_NULL_HANDLE));
    return submit_between(context, lane->queue, (point){queue->timeline, queue->submitted},
                          &commands, 1, (point){lane->timeline, lane->started});
}

ingot_status ig_vk_queue_join(ig_vk_context *context, const ig_vk_lane *lane, uint64_t ticket) {
    ig_vk_queue *queue = context->queue;
    IG_TRY(submit_one(context, VK_NULL_HANDLE));
    return submit_between(context, queue->handle, (point){lane->timeline, ticket}, NULL, 0,
                          (point){queue->timeline, ++queue->submitted});
}

ingot_status ig_vk_queue_submit(ig_vk_context *context, const VkCommandBuffer *commands,
                                size_t count) {
    for (size_t i = 0; i < count; i++)
        IG_TRY(submit_one(context, commands[i]));
    return INGOT_OK;
}

ingot_status ig_vk_mark(ingot_device *device, ig_ticket *ticket) {
    ig_vk_context *context = (ig_vk_context *)device;
    ingot_status status = submit_one(context, VK_NULL_HANDLE);
    *ticket = context->queue->submitted;
    return status;
}

// ---- Waiting

// Takes back what the batches up to a ticket that has been reached held, and delivers their reads.
static void retire(ig_vk_queue *queue, ig_ticket reached) {
    for (; queue->batch_tail < queue->batch_head; queue->batch_tail++) {
        const batch *oldest = &queue->batches[queue->batch_tail % MAX_BATCHES];
        if (oldest->ticket > reached)
            break;
        queue->ring_tail = oldest->ring_end;
        queue->spare[queue->spare_count++] = oldest->commands;
    }
    size_t kept = 0;
    for (size_t i = 0; i < queue->deliveries.count; i++) {
        delivery read = queue->deliveries.items[i];
        if (read.ring_start < queue->ring_tail)
            memcpy(read.to, queue->ring.mapped + read.ring_start % RING_BYTES, read.bytes);
        else
            queue->deliveries.items[kept++] = read;
    }
    queue->deliveries.count = kept;
}

static ingot_status wait_for(ig_vk_context *context, ig_ticket ticket, double seconds,
                             ig_mutex *lock) {
    ig_vk_queue *queue = context->queue;
    IG_TRY(check(context, VK_SUCCESS));
    VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                .pSemaphores = &queue->timeline, .pValues = &ticket};
    uint64_t nanoseconds = seconds < 1e9 ? (uint64_t)(fmax(seconds, 0) * 1e9) : UINT64_MAX;
    if (lock)
        ig_unlock(lock);
    VkResult result = context->vk->WaitSemaphores(context->device, &info, nanoseconds);
    if (lock)
        ig_lock(lock);
    if (result == VK_TIMEOUT)
        return INGOT_ERROR_TIMEOUT;
    IG_TRY(check(context, result));
    IG_TRY(ig_vk_check_validation());
    retire(queue, ticket);
    return INGOT_OK;
}

ingot_status ig_vk_wait(ingot_device *device, ig_ticket ticket, double seconds) {
    return wait_for((ig_vk_context *)device, ticket, seconds, &device->lock);
}

ingot_status ig_vk_finish(ig_vk_context *context) {
    IG_TRY(submit_one(context, VK_NULL_HANDLE));
    return wait_for(context, context->queue->submitted, INFINITY, NULL);
}

static ingot_status wait_for_oldest_batch(ig_vk_context *context) {
    ig_vk_queue *queue = context->queue;
    IG_TRY(submit_one(context, VK_NULL_HANDLE));
    return wait_for(context, queue->batches[queue->batch_tail % MAX_BATCHES].ticket, INFINITY,
                    NULL);
}

// ---- Transfers

static ingot_status open_batch(ig_vk_context *context) {
    ig_vk_queue *queue = context->queue;
    if (queue->spare_count == 0) {
        ig_ticket reached = 0;
        IG_TRY(check(context, context->vk->GetSemaphoreCounterValue(context->device,
                                                                    queue->timeline, &reached)));
        IG_TRY(wait_for(context, reached, INFINITY, NULL));
    }
    if (queue->batch_head - queue->batch_tail == MAX_BATCHES)
        IG_TRY(wait_for_oldest_batch(context));
    VkCommandBuffer commands = queue->spare_count ? queue->spare[--queue->spare_count] : NULL;
    IG_TRY(ig_vk_begin_commands(context, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, &commands));
    ig_vk_barrier(context, commands, IG_VK_ALL_WORK, VK_PIPELINE_STAGE_TRANSFER_BIT);
    queue->open = commands;
    queue->unordered_count = 0;
    return INGOT_OK;
}

// Readies the open batch for a transfer to or from `view`.
static ingot_status begin_transfer(ig_vk_context *context, ig_view view) {
    ig_vk_queue *queue = context->queue;
    IG_TRY(check(context, VK_SUCCESS));
    if (!queue->open)
        IG_TRY(open_batch(context));
    bool wait = queue->unordered_count == MAX_UNORDERED;
    for (size_t i = 0; i < queue->unordered_count; i++)
        wait |= ig_views_overlap(queue->unordered[i], view);
    if (wait) {
        ig_vk_barrier(context, queue->open, VK_PIPELINE_STAGE_TRANSFER_BIT,
                      VK_PIPELINE_STAGE_TRANSFER_BIT);
        queue->unordered_count = 0;
    }
    queue->unordered[queue->unordered_count++] = view;
    return INGOT_OK;
}

static ingot_status make_buffer(ig_vk_context *context, uint64_t bytes, bool on_host,
                                ig_buffer **buffer) {
    ig_vk_buffer *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *buffer = &made->base;
    IG_TRY(ig_vk_allocate(context, bytes, on_host, made));
    IG_TRY(begin_transfer(context, (ig_view){*buffer, 0, bytes}));
    context->vk->CmdFillBuffer(context->queue->open, made->handle, 0, bytes, 0);
    return INGOT_OK;
}

ingot_status ig_vk_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    ig_vk_context *context = (ig_vk_context *)device;
    // Some drivers would agree, and then page to the host or fail at the first submission.
    if (device->memory.allocated_bytes + bytes > context->adapter.info.memory_bytes)
        return ig_vk_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "allocating");
    return make_buffer(context, bytes, false, buffer);
}

ingot_status ig_vk_host_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    return make_buffer((ig_vk_context *)device, bytes, true, buffer);
}

ingot_status ig_vk_copy(ingot_device *device, ig_view to, ig_view from) {
    ig_vk_context *context = (ig_vk_context *)device;
    ig_vk_queue *queue = context->queue;
    IG_TRY(begin_transfer(context, from));
    IG_TRY(begin_transfer(context, to));
    if (queue->unordered_count == 1) // a barrier has come between the two
        queue->unordered[queue->unordered_count++] = from;
    context->vk->CmdCopyBuffer(queue->open, ((ig_vk_buffer *)from.buffer)->handle,
                               ((ig_vk_buffer *)to.buffer)->handle, 1,
                               &(VkBufferCopy){from.offset, to.offset, to.bytes});
    return INGOT_OK;
}

// Writes `from` to a piece of the device's memory or, if that is NULL, reads the piece into `to`.
static ingot_status transfer_piece(ig_vk_context *context, ig_view piece, const char *from,
                                   void *to) {
    ig_vk_queue *queue = context->queue;
    uint64_t start = ig_round_up(queue->ring_head, IG_ALIGNMENT);
    if (start % RING_BYTES + piece.bytes > RING_BYTES)
        start = ig_round_up(start, RING_BYTES);
    while (start + piece.bytes - queue->ring_tail > RING_BYTES)
        IG_TRY(wait_for_oldest_batch(context));
    IG_TRY(begin_transfer(context, piece));
    queue->ring_head = start + piece.bytes;

    VkBuffer ring = queue->ring.handle, buffer = ((ig_vk_buffer *)piece.buffer)->handle;
    uint64_t at = start % RING_BYTES;
    if (from) {
        memcpy(queue->ring.mapped + at, from, piece.bytes);
        context->vk->CmdCopyBuffer(queue->open, ring, buffer, 1,
                                   &(VkBufferCopy){at, piece.offset, piece.bytes});
    } else {
        IG_TRY(IG_PUSH(&queue->deliveries, (delivery){to, start, piece.bytes}));
        context->vk->CmdCopyBuffer(queue->open, buffer, ring, 1,
                                   &(VkBufferCopy){piece.offset, at, piece.bytes});
    }
    return piece.bytes >= PIECE_BYTES / 4 ? submit_one(context, VK_NULL_HANDLE) : INGOT_OK;
}

static ig_view piece_at(ig_view view, uint64_t done) {
    return (ig_view){view.buffer, view.offset + done, IG_MIN(view.bytes - done, PIECE_BYTES)};
}

ingot_status ig_vk_write(ingot_device *device, ig_view to, const void *data) {
    for (uint64_t done = 0; done < to.bytes; done += PIECE_BYTES)
        IG_TRY(transfer_piece((ig_vk_context *)device, piece_at(to, done),
                              (const char *)data + done, NULL));
    return INGOT_OK;
}

ingot_status ig_vk_read(ingot_device *device, ig_view from, void *data) {
    ig_vk_context *context = (ig_vk_context *)device;
    ingot_status status = INGOT_OK;
    for (uint64_t done = 0; status == INGOT_OK && done < from.bytes; done += PIECE_BYTES)
        status = transfer_piece(context, piece_at(from, done), NULL, (char *)data + done);
    // Earlier pieces must not arrive after the caller has given up on `data`.
    if (status != INGOT_OK)
        give_up(context, VK_ERROR_OUT_OF_HOST_MEMORY);
    return status;
}
