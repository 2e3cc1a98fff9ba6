// Matmuls of one or two rows with stored weights, as in decoding.
#include "device/cuda/kernels/thin.h"
#include "base/sizes.h"
#include "device/cuda/gpu.h"

extern const unsigned char ig_cuda_image_thin[];

enum { WARP = 32 };

// Its gain over cuBLASLt comes from starting early, which needs Hopper.
bool ig_cuda_is_thin(const ig_cuda_gpu *gpu, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    ig_view a = launch->views[IG_MATMUL_A], b = launch->views[IG_MATMUL_B];
    ingot_dtype c = launch->views[IG_MATMUL_C].dtype;
    uint64_t elements = p->k | p->b.row | (p->m > 1 ? p->a.row : 0);
    return gpu->hopper && p->m <= IG_CUDA_THIN_ROWS && p->batch == 1 && !p->transpose_a &&
           p->transpose_b && !p->epilogue && !ig_is_fused_matmul(launch) &&
           ingot_dtype_size(a.dtype) == 2 && b.dtype == a.dtype &&
           (c == a.dtype || c == INGOT_F32) && (2 * elements | a.offset | b.offset) % 16 == 0;
}

ingot_status ig_cuda_issue_thin(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    const ig_view *views = launch->views;
    ig_cuda_thin args = {
        .a = ig_cuda_address(views[IG_MATMUL_A]),
        .b = ig_cuda_address(views[IG_MATMUL_B]),
        .c = ig_cuda_tensor_of(views[IG_MATMUL_C]),
        .bias = ig_cuda_tensor_of(views[IG_MATMUL_BIAS]),
        .m = p->m,
        .n = p->n,
        .k = p->k,
        .a_stride = p->a.row,
        .b_stride = p->b.row,
        .c_stride = p->c.row,
        .crew = 1,
        .accumulate = p->accumulate,
        .settled = gpu->chained && !ig_cuda_program_writes(gpu->chained, views[IG_MATMUL_B]),
    };
    while (args.crew < IG_CUDA_THIN_WARPS && args.crew * IG_CUDA_THIN_DEPTH < p->k)
        args.crew *= 2;
    uint64_t blocks = IG_MIN(ig_divide_up(p->n, IG_CUDA_THIN_TILE), (uint64_t)gpu->processors);
    ig_cuda_dispatch dispatch = {
        ig_cuda_image_thin, views[IG_MATMUL_A].dtype == INGOT_BF16 ? "thin_bf16" : "thin_f16",
        (uint32_t)blocks,   .threads = IG_CUDA_THIN_WARPS * WARP,
        .argument = &args,  .awaits_inputs = true};
    return ig_cuda_issue(gpu, stream, &dispatch);
}
