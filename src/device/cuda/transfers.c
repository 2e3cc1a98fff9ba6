// Transfers between the GPU and pinned host memory, on a stream for each direction.
#include "device/cuda/gpu.h"

#include <stdlib.h>

struct ig_transfer {
    CUdeviceptr to, from;
    uint64_t bytes;
    bool outward;
    CUevent done;
};

ingot_status ig_cuda_transfer_new(ig_cuda_gpu *gpu, const ig_launch *launch,
                                  ig_transfer **transfer) {
    bool outward = launch->transfer.outward;
    if (!gpu->transfers[outward])
        IG_TRY(IG_CUDA(cuStreamCreate, &gpu->transfers[outward], CU_STREAM_NON_BLOCKING));
    ig_view to = launch->views[IG_TRANSFER_TO], from = launch->views[IG_TRANSFER_FROM];
    ig_transfer made = {ig_cuda_address(to), ig_cuda_address(from), to.bytes, outward};
    *transfer = ig_duplicate(&made, sizeof made);
    return *transfer ? IG_CUDA(cuEventCreate, &(*transfer)->done, CU_EVENT_DISABLE_TIMING)
                     : INGOT_ERROR_MEMORY;
}

void ig_cuda_transfer_free(ig_transfer *transfer) {
    if (transfer->done)
        ig_cuda.cuEventDestroy(transfer->done);
    free(transfer);
}

ingot_status ig_cuda_transfer_start(ig_cuda_gpu *gpu, ig_transfer *transfer) {
    const ig_transfer *t = transfer;
    CUstream stream = gpu->transfers[t->outward];
    IG_TRY(IG_CUDA(cuEventRecord, t->done, gpu->queue.stream));
    IG_TRY(IG_CUDA(cuStreamWaitEvent, stream, t->done, 0));
    IG_TRY(t->outward
               ? IG_CUDA(cuMemcpyDtoHAsync, ig_cuda_pointer(t->to), t->from, t->bytes, stream)
               : IG_CUDA(cuMemcpyHtoDAsync, t->to, ig_cuda_pointer(t->from), t->bytes, stream));
    return IG_CUDA(cuEventRecord, t->done, stream);
}

ingot_status ig_cuda_transfer_finish(ig_cuda_gpu *gpu, ig_transfer *transfer) {
    return IG_CUDA(cuStreamWaitEvent, gpu->queue.stream, transfer->done, 0);
}
