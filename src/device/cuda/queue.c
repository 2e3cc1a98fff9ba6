#include "device/cuda/queue.h"

#include "base/sizes.h"
#include "base/system.h"
#include "base/thread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    STAGE_BYTES = 8 << 20,
    // Marks that nobody waits for are cleared away once there are this many.
    MANY_MARKS = 64,
};

ingot_status ig_cuda_queue_open(ig_cuda_queue *queue) {
    IG_TRY(IG_CUDA(cuStreamCreate, &queue->stream, CU_STREAM_NON_BLOCKING));
    void *staging = NULL;
    IG_TRY(IG_CUDA(cuMemHostAlloc, &staging, (size_t)IG_CUDA_STAGES * STAGE_BYTES, 0));
    queue->staging = staging;
    return INGOT_OK;
}

void ig_cuda_queue_close(ig_cuda_queue *queue) {
    for (size_t i = 0; i < queue->marks.count; i++)
        ig_cuda.cuEventDestroy(queue->marks.items[i].event);
    free(queue->marks.items);
    free(queue->deliveries.items);
    if (queue->staging)
        ig_cuda.cuMemFreeHost(queue->staging);
    if (queue->stream)
        ig_cuda.cuStreamDestroy(queue->stream);
}

#define DROP_FIRST(array, dropped)                                                                 \
    memmove((array).items, (array).items + (dropped),                                              \
            ((array).count -= (dropped)) * sizeof((array).items[0]))

static size_t marks_up_to(const ig_cuda_queue *queue, ig_ticket ticket) {
    size_t count = 0;
    while (count < queue->marks.count && queue->marks.items[count].ticket <= ticket)
        count++;
    return count;
}

static void retire(ig_cuda_queue *queue, ig_ticket reached) {
    size_t count = queue->sleepers > 0 ? 0 : marks_up_to(queue, reached);
    for (size_t i = 0; i < count; i++)
        ig_cuda.cuEventDestroy(queue->marks.items[i].event);
    DROP_FIRST(queue->marks, count);

    size_t delivered = 0;
    for (; delivered < queue->deliveries.count; delivered++) {
        const ig_cuda_delivery *delivery = &queue->deliveries.items[delivered];
        if (delivery->ticket > reached)
            break;
        memcpy(delivery->to, delivery->from, delivery->bytes);
    }
    if (delivered)
        DROP_FIRST(queue->deliveries, delivered);
}

// After a failure, callers may free what they were reading into.
static ingot_status abandon_reads_on(ig_cuda_queue *queue, ingot_status status) {
    if (status != INGOT_OK)
        queue->deliveries.count = 0;
    return status;
}

static ingot_status add_mark(ig_cuda_queue *queue) {
    if (queue->marks.count >= MANY_MARKS &&
        ig_cuda.cuEventQuery(queue->marks.items[MANY_MARKS / 2].event) == CUDA_SUCCESS)
        retire(queue, queue->marks.items[MANY_MARKS / 2].ticket);
    IG_TRY(IG_RESERVE(&queue->marks, 1));
    CUevent event = NULL;
    IG_TRY(IG_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    ingot_status status = IG_CUDA(cuEventRecord, event, queue->stream);
    if (status == INGOT_OK)
        queue->marks.items[queue->marks.count++] = (ig_cuda_mark){++queue->last_ticket, event};
    else
        ig_cuda.cuEventDestroy(event);
    return status;
}

ingot_status ig_cuda_queue_mark(ig_cuda_queue *queue, ig_ticket *ticket) {
    ingot_status status = abandon_reads_on(queue, add_mark(queue));
    *ticket = queue->last_ticket;
    return status;
}

static CUresult await(CUevent event, double seconds) {
    if (isinf(seconds))
        return ig_cuda.cuEventSynchronize(event);
    double deadline = ig_seconds() + seconds;
    CUresult result = ig_cuda.cuEventQuery(event);
    while (result == CUDA_ERROR_NOT_READY && ig_seconds() < deadline) {
        ig_thread_yield();
        result = ig_cuda.cuEventQuery(event);
    }
    return result;
}

ingot_status ig_cuda_queue_wait(ig_cuda_queue *queue, ig_ticket ticket, double seconds,
                                ig_mutex *lock) {
    size_t count = marks_up_to(queue, ticket);
    if (count == 0)
        return INGOT_OK;
    ig_cuda_mark mark = queue->marks.items[count - 1];
    queue->sleepers++;
    if (lock)
        ig_unlock(lock);
    CUresult result = await(mark.event, seconds);
    if (lock)
        ig_lock(lock);
    queue->sleepers--;
    if (result == CUDA_ERROR_NOT_READY)
        return INGOT_ERROR_TIMEOUT;
    IG_TRY(abandon_reads_on(queue, ig_cuda_status(result, "work on the GPU")));
    retire(queue, mark.ticket);
    return INGOT_OK;
}

// Pinned memory for one transfer of at most STAGE_BYTES. It waits only when all stages are in use.
static ingot_status stage(ig_cuda_queue *queue, size_t bytes, char **staged) {
    if (queue->stage_used + bytes > STAGE_BYTES) {
        size_t next = (queue->stage + 1) % IG_CUDA_STAGES;
        IG_TRY(ig_cuda_queue_mark(queue, &queue->stage_tickets[queue->stage]));
        IG_TRY(ig_cuda_queue_wait(queue, queue->stage_tickets[next], INFINITY, NULL));
        queue->stage = next;
        queue->stage_used = 0;
    }
    *staged = queue->staging + queue->stage * STAGE_BYTES + queue->stage_used;
    queue->stage_used += ig_round_up(bytes, IG_ALIGNMENT);
    return INGOT_OK;
}

ingot_status ig_cuda_queue_write(ig_cuda_queue *queue, CUdeviceptr to, const char *data,
                                 uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += STAGE_BYTES) {
        size_t part = IG_MIN(bytes - done, (uint64_t)STAGE_BYTES);
        char *staged = NULL;
        IG_TRY(stage(queue, part, &staged));
        memcpy(staged, data + done, part);
        IG_TRY(IG_CUDA(cuMemcpyHtoDAsync, to + done, staged, part, queue->stream));
    }
    return INGOT_OK;
}

static ingot_status read_part(ig_cuda_queue *queue, CUdeviceptr from, void *data, size_t bytes) {
    char *staged = NULL;
    IG_TRY(stage(queue, bytes, &staged));
    IG_TRY(IG_CUDA(cuMemcpyDtoHAsync, staged, from, bytes, queue->stream));
    ig_cuda_delivery delivery = {queue->last_ticket + 1, data, staged, bytes};
    return IG_PUSH(&queue->deliveries, delivery);
}

ingot_status ig_cuda_queue_read(ig_cuda_queue *queue, CUdeviceptr from, char *data,
                                uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += STAGE_BYTES) {
        size_t part = IG_MIN(bytes - done, (uint64_t)STAGE_BYTES);
        IG_TRY(abandon_reads_on(queue, read_part(queue, from + done, data + done, part)));
    }
    return INGOT_OK;
}
