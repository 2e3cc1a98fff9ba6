// Pinned host memory, and transfers between it and the GPU, on a stream for each direction.
#include "device/cuda/gpu.h"

#include "base/pages.h"
#include "base/pool.h"
#include "base/sizes.h"

#include <stdlib.h>

enum { SMALL_PAGE = 4096, HUGE_PAGE = 2 << 20 };

static void touch(void *pages, size_t task, int thread) {
    (void)thread;
    for (size_t at = 0; at < HUGE_PAGE; at += SMALL_PAGE)
        ((volatile char *)pages)[task * HUGE_PAGE + at] = 0;
}

// The driver would take the pages from the system on one thread, which is most of pinning's time.
ingot_status ig_cuda_pin(ig_cuda_buffer *buffer, uint64_t bytes) {
    buffer->page_bytes = ig_round_up(bytes, HUGE_PAGE);
    buffer->pages = ig_pages_new(buffer->page_bytes);
    if (!buffer->pages)
        return INGOT_ERROR_MEMORY;
    ig_pool *pool = NULL;
    IG_TRY(ig_pool_new(0, &pool));
    ig_pool_run(pool, buffer->page_bytes / HUGE_PAGE, touch, buffer->pages);
    ig_pool_free(pool);
    IG_TRY(IG_CUDA(cuMemHostRegister, buffer->pages, buffer->page_bytes,
                   CU_MEMHOSTREGISTER_DEVICEMAP));
    buffer->pinned = true;
    return IG_CUDA(cuMemHostGetDevicePointer, &buffer->address, buffer->pages, 0);
}

void ig_cuda_unpin(ig_cuda_buffer *buffer) {
    if (buffer->pinned)
        ig_cuda.cuMemHostUnregister(buffer->pages);
    ig_pages_free(buffer->pages, buffer->page_bytes);
}

struct ig_transfer {
    CUdeviceptr device;
    char *host;
    uint64_t bytes;
    bool outward;
    CUevent done;
};

ingot_status ig_cuda_transfer_new(ig_cuda_gpu *gpu, const ig_launch *launch,
                                  ig_transfer **transfer) {
    bool outward = launch->transfer.outward;
    if (!gpu->transfers[outward])
        IG_TRY(IG_CUDA(cuStreamCreate, &gpu->transfers[outward], CU_STREAM_NON_BLOCKING));
    ig_view home = launch->views[outward ? IG_TRANSFER_TO : IG_TRANSFER_FROM];
    ig_view copy = launch->views[outward ? IG_TRANSFER_FROM : IG_TRANSFER_TO];
    ig_transfer made = {ig_cuda_address(copy), ((ig_cuda_buffer *)home.buffer)->pages + home.offset,
                        copy.bytes, outward};
    *transfer = ig_duplicate(&made, sizeof made);
    return *transfer ? IG_CUDA(cuEventCreate, &(*transfer)->done, CU_EVENT_DISABLE_TIMING)
                     : INGOT_ERROR_MEMORY;
}

void ig_cuda_transfer_free(ig_transfer *transfer) {
    if (transfer->done) {
        ig_cuda.cuEventSynchronize(transfer->done); // a program that failed has not waited for it
        ig_cuda.cuEventDestroy(transfer->done);
    }
    free(transfer);
}

ingot_status ig_cuda_transfer_start(ig_cuda_gpu *gpu, ig_transfer *transfer) {
    const ig_transfer *t = transfer;
    CUstream stream = gpu->transfers[t->outward];
    IG_TRY(IG_CUDA(cuEventRecord, t->done, gpu->queue.stream));
    IG_TRY(IG_CUDA(cuStreamWaitEvent, stream, t->done, 0));
    IG_TRY(t->outward ? IG_CUDA(cuMemcpyDtoHAsync, t->host, t->device, t->bytes, stream)
                      : IG_CUDA(cuMemcpyHtoDAsync, t->device, t->host, t->bytes, stream));
    return IG_CUDA(cuEventRecord, t->done, stream);
}

ingot_status ig_cuda_transfer_finish(ig_cuda_gpu *gpu, ig_transfer *transfer) {
    return IG_CUDA(cuStreamWaitEvent, gpu->queue.stream, transfer->done, 0);
}
