// An open GPU, and what this folder's files ask of each other. All of these functions need the
// GPU's context to be current, which backend.c sees to.
#ifndef IG_DEVICE_CUDA_GPU_H
#define IG_DEVICE_CUDA_GPU_H

#include "device/backend.h"
#include "device/cuda/kernels/matmul.h"
#include "device/cuda/queue.h"

typedef struct ig_cuda_buffer {
    ig_buffer base;
    CUdeviceptr address;
    // Of one in host memory.
    char *pages;
    size_t page_bytes;
    bool pinned;
} ig_cuda_buffer;

typedef struct ig_cuda_module {
    const unsigned char *image;
    CUmodule module;
} ig_cuda_module;

enum {
    IG_CUDA_BRANCHES = 4 // launches that may run side by side
};

typedef struct ig_cuda_cudnn ig_cuda_cudnn;

typedef struct ig_cuda_gpu {
    ingot_device base;
    CUdevice device;
    CUcontext context;
    bool deterministic;
    int processors;
    bool hopper;      // and the build has machine code for it, with wgmma and TMA
    int shared_bytes; // the most that a block may have
    ig_cuda_queue queue;
    CUstream transfers[2]; // inward and outward; made for the first transfer

    // Programs are captured on these streams, which never run anything: one for each branch, and
    // a last one for the bodies of conditional nodes.
    CUstream captures[IG_CUDA_BRANCHES + 1];
    CUevent junction;
    const ig_recording *chained; // being captured so that a kernel may start before the last ends

    IG_ARRAY(ig_cuda_module) modules;
    cublasLtHandle_t blas;
    IG_ARRAY(struct ig_cuda_algorithm) algorithms;
    bool sought_cudnn;    // at the first launch that it could take
    ig_cuda_cudnn *cudnn; // or NULL
} ig_cuda_gpu;

static inline CUdeviceptr ig_cuda_address(ig_view view) {
    return view.buffer ? ((const ig_cuda_buffer *)view.buffer)->address + view.offset : 0;
}

static inline void *ig_cuda_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): only the GPU follows it
}

static inline ig_cuda_tensor ig_cuda_tensor_of(ig_view view) {
    return (ig_cuda_tensor){ig_cuda_pointer(ig_cuda_address(view)), view.dtype,
                            (uint32_t)ingot_dtype_size(view.dtype)};
}

// dispatch.c
extern const unsigned char ig_cuda_image_attention[], ig_cuda_image_support[];

typedef struct ig_cuda_dispatch {
    const unsigned char *image; // loaded when it is first used
    const char *name;
    uint32_t blocks, layers; // the grid's first two axes; 0 layers is 1
    uint32_t threads, shared_bytes;
    void *argument;     // every kernel takes one
    bool awaits_inputs; // as kernels/elements.cuh has it
} ig_cuda_dispatch;

ingot_status ig_cuda_issue(ig_cuda_gpu *gpu, CUstream stream, const ig_cuda_dispatch *dispatch);
bool ig_cuda_takes_one_turn(const ingot_device *device, ig_grid grid);
ingot_status ig_cuda_issue_kernel(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// matrix_kernels.c
uint32_t ig_cuda_matrix_side(const ingot_device *device, ingot_dtype dtype);
ingot_status ig_cuda_issue_matrix_kernel(ig_cuda_gpu *gpu, CUstream stream,
                                         const ig_launch *launch);

// matmul.c
bool ig_cuda_choose_matmul(ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice);
// Times the algorithms for a shape that is new, and leaves memory as it was.
ingot_status ig_cuda_tune_matmul(ig_cuda_gpu *gpu, const ig_launch *launch);
ingot_status ig_cuda_issue_matmul(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// fused_matmul.c
bool ig_cuda_takes_fused(const ig_cuda_gpu *gpu, const ig_launch *launch);
ingot_status ig_cuda_issue_fused_matmul(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// grouped_matmul.c
bool ig_cuda_takes_grouped(const ig_launch *launch);
ingot_status ig_cuda_issue_grouped(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);
ig_cuda_groups ig_cuda_groups_of(const ig_launch *launch);
// How a kernel's name says which operands are transposed.
const char *ig_cuda_layout_name(const ig_matmul *p);

// skipping.c
bool ig_cuda_may_skip(const ig_launch *launch);
ingot_status ig_cuda_issue_skippable(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// attention.c
bool ig_cuda_choose_attention(const ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice);
ingot_status ig_cuda_issue_attention(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// thin.c
bool ig_cuda_is_thin(const ig_cuda_gpu *gpu, const ig_launch *launch);
ingot_status ig_cuda_issue_thin(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// paged.c
bool ig_cuda_choose_paged(const ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice);
ingot_status ig_cuda_issue_paged(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// convolution.c
bool ig_cuda_choose_convolution(ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice);
ingot_status ig_cuda_issue_convolution(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);

// cudnn.c
bool ig_cuda_choose_cudnn(ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice);
// Of the launch that it has just chosen.
ingot_status ig_cuda_issue_cudnn(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch);
void ig_cuda_cudnn_close(ig_cuda_cudnn *dnn);

// transfers.c
// Unpin the buffer even if pinning fails.
ingot_status ig_cuda_pin(ig_cuda_buffer *buffer, uint64_t bytes);
void ig_cuda_unpin(ig_cuda_buffer *buffer);
ingot_status ig_cuda_transfer_new(ig_cuda_gpu *gpu, const ig_launch *launch,
                                  ig_transfer **transfer);
void ig_cuda_transfer_free(ig_transfer *transfer);
ingot_status ig_cuda_transfer_start(ig_cuda_gpu *gpu, ig_transfer *transfer);
ingot_status ig_cuda_transfer_finish(ig_cuda_gpu *gpu, ig_transfer *transfer);

// program.c
ingot_status ig_cuda_tune(ig_cuda_gpu *gpu, const ig_launch *launches, size_t count);
ingot_status ig_cuda_program_new(ig_cuda_gpu *gpu, const ig_launch *launches, size_t count,
                                 ig_recording **program);
bool ig_cuda_program_writes(const ig_recording *program, ig_view view);
void ig_cuda_program_free(ig_recording *program);
ingot_status ig_cuda_program_submit(ig_cuda_gpu *gpu, ig_recording *program);
ingot_status ig_cuda_program_profile(ig_cuda_gpu *gpu, ig_recording *program, double *seconds);

#endif
