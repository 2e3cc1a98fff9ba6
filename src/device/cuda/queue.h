// A device's one stream, with its tickets and its transfers through pinned memory.
#ifndef IG_DEVICE_CUDA_QUEUE_H
#define IG_DEVICE_CUDA_QUEUE_H

#include "base/memory.h"
#include "base/thread.h"
#include "device/cuda/libraries.h"
#include "device/device.h"

enum { IG_CUDA_STAGES = 4 };

typedef struct ig_cuda_mark {
    ig_ticket ticket;
    CUevent event;
} ig_cuda_mark;

// Bytes on their way to the staging memory, to be handed over once `ticket` is reached.
typedef struct ig_cuda_delivery {
    ig_ticket ticket;
    void *to;
    const char *from;
    size_t bytes;
} ig_cuda_delivery;

typedef struct ig_cuda_queue {
    CUstream stream;
    ig_ticket last_ticket;
    IG_ARRAY(ig_cuda_mark) marks; // not yet known to be reached, oldest first
    IG_ARRAY(ig_cuda_delivery) deliveries;
    int sleepers; // threads that wait on a mark's event, which must outlast them

    // Transfers fill the stages in turn. A stage is free again once its ticket is reached.
    char *staging;
    ig_ticket stage_tickets[IG_CUDA_STAGES];
    size_t stage, stage_used;
} ig_cuda_queue;

// All need the device's context to be current, and keep the contracts of backend.h.
// A queue starts zeroed, and must be closed even if opening it fails.
ingot_status ig_cuda_queue_open(ig_cuda_queue *queue);
void ig_cuda_queue_close(ig_cuda_queue *queue);
ingot_status ig_cuda_queue_write(ig_cuda_queue *queue, CUdeviceptr to, const char *data,
                                 uint64_t bytes);
ingot_status ig_cuda_queue_read(ig_cuda_queue *queue, CUdeviceptr from, char *data, uint64_t bytes);
ingot_status ig_cuda_queue_mark(ig_cuda_queue *queue, ig_ticket *ticket);
// Gives up `lock`, unless it is NULL, while it blocks.
ingot_status ig_cuda_queue_wait(ig_cuda_queue *queue, ig_ticket ticket, double seconds,
                                ig_mutex *lock);

#endif
