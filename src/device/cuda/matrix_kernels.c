// Launching the one-source kernels that use the tensor cores.
#include "device/cuda/gpu.h"

#include "matrix_images.h" // generated: each one's image in bf16 and in f16

#include <string.h>

enum { SIDE = 16 }; // as in kernels/matrix_prelude.cuh

uint32_t ig_cuda_matrix_side(const ingot_device *device, ingot_dtype dtype) {
    (void)device, (void)dtype;
    return SIDE;
}

ingot_status ig_cuda_issue_matrix_kernel(ig_cuda_gpu *gpu, CUstream stream,
                                         const ig_launch *launch) {
    const ig_kernel_call *call = &launch->kernel;
    const ig_kernel_info *info = &ig_kernels[call->id];
    ig_cuda_tensor args[IG_MAX_VIEWS + (IG_MAX_SCALARS + 3) / 4] = {0};
    for (uint32_t i = 0; i < info->tensor_count; i++)
        args[i] = ig_cuda_tensor_of(launch->views[i]);
    memcpy(&args[info->tensor_count], call->scalars, sizeof call->scalars);
    ig_cuda_dispatch dispatch = {
        matrix_images[call->id - IG_FIRST_MATRIX_KERNEL][args[0].dtype == INGOT_F16],
        info->name,
        call->grid.groups,
        .threads = call->grid.span * SIDE / 8,
        .argument = args,
        .awaits_inputs = true,
    };
    return ig_cuda_issue(gpu, stream, &dispatch);
}
