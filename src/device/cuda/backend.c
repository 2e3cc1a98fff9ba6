// The cuda back end: finding and opening GPUs, their buffers, and the table of entry points.
#include "device/cuda/gpu.h"

#include "base/sizes.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OLDEST_MAJOR = 8 // Ampere: bf16, and copies straight to shared memory
};

static int attribute(CUdevice device, CUdevice_attribute which) {
    int value = 0;
    ig_cuda.cuDeviceGetAttribute(&value, which, device);
    return value;
}

static ingot_status describe(CUdevice device, ingot_device_info *info) {
    size_t bytes = 0;
    IG_TRY(IG_CUDA(cuDeviceGetName, info->name, (int)sizeof info->name - 1, device));
    IG_TRY(IG_CUDA(cuDeviceTotalMem, &bytes, device));
    int major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    int minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (major < OLDEST_MAJOR)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s is too old: its compute capability is %d.%d, and %d.0 (Ampere) is "
                       "needed; use it through vulkan",
                       info->name, major, minor, OLDEST_MAJOR);
    snprintf(info->driver, sizeof info->driver, "CUDA %d.%d, compute capability %d.%d",
             ig_cuda.driver_version / 1000, ig_cuda.driver_version % 1000 / 10, major, minor);
    CUuuid uuid; // this version tells the MIG instances of one GPU apart
    IG_TRY(IG_CUDA(cuDeviceGetUuid_v2, &uuid, device));
    memcpy(info->uuid, &uuid, sizeof info->uuid);
    info->memory_bytes = bytes;
    info->matrix_bf16 = info->matrix_f16 = true;
    info->matrix_fp8 = 10 * major + minor >= 89; // Ada
    info->tuned = true;
    info->host_memory = attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    return INGOT_OK;
}

// The usable GPUs in the driver's order, which is fastest first.
static ingot_status find_gpus(CUdevice *devices, ingot_device_info *infos, int *count) {
    int all = 0;
    *count = 0;
    IG_TRY(ig_cuda_load_driver());
    IG_TRY(IG_CUDA(cuDeviceGetCount, &all));
    if (all == 0)
        return ig_fail(INGOT_ERROR_NOT_FOUND, "NVIDIA's driver finds no GPU; check nvidia-smi");
    ingot_status status = INGOT_OK;
    for (int i = 0; i < all && *count < IG_MAX_ADAPTERS; i++) {
        ingot_device_info info = {0};
        IG_TRY(IG_CUDA(cuDeviceGet, &devices[*count], i));
        status = describe(devices[*count], &info);
        if (status == INGOT_OK)
            infos[(*count)++] = info;
    }
    return *count ? ig_cuda_load_blas() : status;
}

static ingot_status list(ingot_device_info *infos, int *count) {
    CUdevice devices[IG_MAX_ADAPTERS];
    IG_TRY(find_gpus(devices, infos, count));
    for (int i = 0; i < *count; i++)
        infos[i].max_buffer_bytes = infos[i].memory_bytes;
    return INGOT_OK;
}

// The caller's thread may be using CUDA itself, so our context is current only during a call.
static ingot_status enter(ingot_device *device) {
    return IG_CUDA(cuCtxPushCurrent, ((ig_cuda_gpu *)device)->context);
}

static ingot_status leave(ingot_status status) {
    CUcontext context = NULL;
    ig_cuda.cuCtxPopCurrent(&context);
    return status;
}

#define INSIDE(device, call) (enter(device) == INGOT_OK ? leave(call) : INGOT_ERROR_DEVICE)

// For freeing, which must go on whatever has failed, and leave that failure's message.
static bool enter_quietly(const ingot_device *device) {
    CUcontext context = ((const ig_cuda_gpu *)device)->context;
    return context && ig_cuda.cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

static void close_gpu(ingot_device *device) {
    ig_cuda_gpu *gpu = (ig_cuda_gpu *)device;
    bool entered = enter_quietly(device);
    ig_cuda_cudnn_close(gpu->cudnn);
    if (gpu->blas)
        ig_cuda.cublasLtDestroy(gpu->blas);
    for (size_t i = 0; i < gpu->modules.count; i++)
        ig_cuda.cuModuleUnload(gpu->modules.items[i].module);
    for (int i = 0; i <= IG_CUDA_BRANCHES && gpu->captures[i]; i++)
        ig_cuda.cuStreamDestroy(gpu->captures[i]);
    for (size_t i = 0; i < IG_COUNT(gpu->transfers); i++)
        if (gpu->transfers[i])
            ig_cuda.cuStreamDestroy(gpu->transfers[i]);
    if (gpu->junction)
        ig_cuda.cuEventDestroy(gpu->junction);
    ig_cuda_queue_close(&gpu->queue);
    if (entered)
        leave(INGOT_OK);
    if (gpu->context)
        ig_cuda.cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu->modules.items);
    free(gpu->algorithms.items);
    free(gpu);
}

static ingot_status equip(ig_cuda_gpu *gpu) {
    IG_TRY(ig_cuda_queue_open(&gpu->queue));
    for (int i = 0; i <= IG_CUDA_BRANCHES; i++)
        IG_TRY(IG_CUDA(cuStreamCreate, &gpu->captures[i], CU_STREAM_NON_BLOCKING));
    IG_TRY(IG_CUDA(cuEventCreate, &gpu->junction, CU_EVENT_DISABLE_TIMING));
    return IG_BLAS(cublasLtCreate, &gpu->blas);
}

static ingot_status open_gpu(int adapter, const ingot_device_desc *desc, ingot_device **device) {
    CUdevice devices[IG_MAX_ADAPTERS];
    ingot_device_info infos[IG_MAX_ADAPTERS];
    int count = 0;
    IG_TRY(find_gpus(devices, infos, &count));
    if (adapter < 0 || adapter >= count)
        return ig_fail(INGOT_ERROR_NOT_FOUND, "the GPU is no longer there");
    ig_cuda_gpu *gpu = ig_allocate(1, sizeof *gpu);
    if (!gpu)
        return INGOT_ERROR_MEMORY;
    *device = &gpu->base;
    gpu->device = devices[adapter];
    gpu->deterministic = desc->deterministic;
    gpu->processors = attribute(gpu->device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    gpu->hopper =
        IG_CUDA_HOPPER && attribute(gpu->device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 9;
    gpu->shared_bytes =
        attribute(gpu->device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    IG_TRY(IG_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device));
    return INSIDE(*device, equip(gpu));
}

static uint64_t free_bytes(ingot_device *device) {
    size_t available = 0, total = 0;
    if (enter_quietly(device)) {
        ig_cuda.cuMemGetInfo(&available, &total);
        leave(INGOT_OK);
    }
    if (!device->info.host_memory)
        return available;
    // With unified memory the driver counts the page cache as used, though the system gives it up.
    uint64_t left = total - IG_MIN((uint64_t)total, device->memory.allocated_bytes);
    uint64_t host = ig_host_free_bytes();
    return IG_MAX((uint64_t)available, IG_MIN(left, host));
}

static ig_cuda_queue *queue_of(ingot_device *device) {
    return &((ig_cuda_gpu *)device)->queue;
}

static ingot_status allocate(ingot_device *device, uint64_t bytes, CUdeviceptr *address) {
    ingot_status status = IG_CUDA(cuMemAlloc, address, bytes);
    if (status == INGOT_ERROR_MEMORY)
        return ig_fail(status,
                       "out of GPU memory, with %s of %s free; use a smaller batch or model, or "
                       "see in nvidia-smi what else is using it",
                       ig_bytes_text(free_bytes(device)).text,
                       ig_bytes_text(device->info.memory_bytes).text);
    IG_TRY(status);
    return IG_CUDA(cuMemsetD8Async, *address, 0, bytes, queue_of(device)->stream);
}

static ingot_status buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    ig_cuda_buffer *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *buffer = &made->base;
    return INSIDE(device, allocate(device, bytes, &made->address));
}

static ingot_status host_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    ig_cuda_buffer *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *buffer = &made->base;
    return INSIDE(device, ig_cuda_pin(made, bytes));
}

static void buffer_free(ingot_device *device, ig_buffer *buffer) {
    ig_cuda_buffer *own = (ig_cuda_buffer *)buffer;
    if ((own->address || own->pages) && enter_quietly(device)) {
        if (own->pages)
            ig_cuda_unpin(own);
        else
            ig_cuda.cuMemFree(own->address);
        leave(INGOT_OK);
    }
    free(buffer);
}

static ingot_buffer_handles buffer_handles(const ig_buffer *buffer) {
    return (ingot_buffer_handles){.address = ((const ig_cuda_buffer *)buffer)->address};
}

static ingot_device_handles handles(ingot_device *device) {
    return (ingot_device_handles){.device = ((ig_cuda_gpu *)device)->context,
                                  .queue = queue_of(device)->stream};
}

static ingot_status copy_view(ingot_device *device, ig_view to, ig_view from) {
    return INSIDE(device, IG_CUDA(cuMemcpyDtoDAsync, ig_cuda_address(to), ig_cuda_address(from),
                                  to.bytes, queue_of(device)->stream));
}

static ingot_status write_view(ingot_device *device, ig_view to, const void *data) {
    return INSIDE(device,
                  ig_cuda_queue_write(queue_of(device), ig_cuda_address(to), data, to.bytes));
}

static ingot_status read_view(ingot_device *device, ig_view from, void *data) {
    return INSIDE(device,
                  ig_cuda_queue_read(queue_of(device), ig_cuda_address(from), data, from.bytes));
}

static bool choose(ingot_device *device, const ig_launch *launch, ig_choice *choice) {
    ig_cuda_gpu *gpu = (ig_cuda_gpu *)device;
    ig_primitive primitive = ig_primitive_of(launch);
    bool entered = enter_quietly(device);
    bool accepted =
        (primitive == IG_PRIMITIVE_MATMUL && ig_cuda_choose_matmul(gpu, launch, choice)) ||
        (primitive == IG_PRIMITIVE_ATTENTION && ig_cuda_choose_attention(gpu, launch, choice)) ||
        (primitive == IG_PRIMITIVE_PAGED_ATTENTION && ig_cuda_choose_paged(gpu, launch, choice)) ||
        (primitive == IG_PRIMITIVE_CONVOLUTION && ig_cuda_choose_convolution(gpu, launch, choice));
    if (entered)
        leave(INGOT_OK);
    return accepted;
}

static ingot_status make_transfer(ingot_device *device, const ig_launch *launch,
                                  ig_transfer **transfer) {
    return INSIDE(device, ig_cuda_transfer_new((ig_cuda_gpu *)device, launch, transfer));
}

static void release_transfer(ingot_device *device, ig_transfer *transfer) {
    bool entered = enter_quietly(device);
    ig_cuda_transfer_free(transfer);
    if (entered)
        leave(INGOT_OK);
}

static ingot_status start_transfer(ingot_device *device, ig_transfer *transfer) {
    return INSIDE(device, ig_cuda_transfer_start((ig_cuda_gpu *)device, transfer));
}

static ingot_status finish_transfer(ingot_device *device, ig_transfer *transfer) {
    return INSIDE(device, ig_cuda_transfer_finish((ig_cuda_gpu *)device, transfer));
}

static const ig_transfers transfers = {make_transfer, release_transfer, start_transfer,
                                       finish_transfer};

static ingot_status tune(ingot_device *device, const ig_launch *launches, size_t count) {
    return INSIDE(device, ig_cuda_tune((ig_cuda_gpu *)device, launches, count));
}

static ingot_status program_new(ingot_device *device, const ig_launch *launches, size_t count,
                                ig_recording **program) {
    return INSIDE(device, ig_cuda_program_new((ig_cuda_gpu *)device, launches, count, program));
}

static void program_free(ingot_device *device, ig_recording *program) {
    bool entered = enter_quietly(device);
    ig_cuda_program_free(program);
    if (entered)
        leave(INGOT_OK);
}

static ingot_status submit(ingot_device *device, ig_recording *program) {
    return INSIDE(device, ig_cuda_program_submit((ig_cuda_gpu *)device, program));
}

static ingot_status profile(ingot_device *device, ig_recording *program, double *seconds) {
    return INSIDE(device, ig_cuda_program_profile((ig_cuda_gpu *)device, program, seconds));
}

static ingot_status mark(ingot_device *device, ig_ticket *ticket) {
    return INSIDE(device, ig_cuda_queue_mark(queue_of(device), ticket));
}

static ingot_status wait_for(ingot_device *device, ig_ticket ticket, double seconds) {
    return INSIDE(device, ig_cuda_queue_wait(queue_of(device), ticket, seconds, &device->lock));
}

const ig_backend ig_cuda_backend = {
    .name = "cuda",
    .list = list,
    .open = open_gpu,
    .close = close_gpu,
    .free_bytes = free_bytes,
    .buffer_new = buffer_new,
    .host_buffer_new = host_buffer_new,
    .buffer_free = buffer_free,
    .buffer_handles = buffer_handles,
    .handles = handles,
    .write = write_view,
    .read = read_view,
    .copy = copy_view,
    .transfers = &transfers,
    .takes_one_turn = ig_cuda_takes_one_turn,
    .matrix_side = ig_cuda_matrix_side,
    .choose = choose,
    .tune = tune,
    .program_new = program_new,
    .program_free = program_free,
    .submit = submit,
    .profile = profile,
    .mark = mark,
    .wait = wait_for,
};
