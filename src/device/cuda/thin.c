// Matmuls of one or two rows with stored weights, as in decoding.
#include "device/cuda/kernels/thin.h"
#include "base/sizes.h"
#include "device/cuda/gpu.h"

extern const unsigned char ig_cuda_image_thin[];

enum { WARP = 32, SPARE_PROCESSORS = 4 };

// The only epilogue that it has is a gate, with no other results.
static bool has_epilogue_for(const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    if (p->form == IG_GATED)
        return !launch->views[IG_MATMUL_BEFORE].buffer && !launch->views[IG_MATMUL_PARTIALS].buffer;
    return p->form == IG_ACTIVATION && !p->epilogue;
}

// Its gain over cuBLASLt comes from starting early, which needs Hopper.
bool ig_cuda_is_thin(const ig_cuda_gpu *gpu, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    ig_view a = launch->views[IG_MATMUL_A], b = launch->views[IG_MATMUL_B];
    ingot_dtype c = launch->views[IG_MATMUL_C].dtype;
    uint64_t elements = p->k | p->b.row | (p->m > 1 ? p->a.row : 0);
    return gpu->hopper && p->m <= IG_CUDA_THIN_ROWS && p->batch == 1 && !p->transpose_a &&
           p->transpose_b && !p->tail.k && has_epilogue_for(launch) &&
           ingot_dtype_size(a.dtype) == 2 && b.dtype == a.dtype &&
           (c == a.dtype || c == INGOT_F32) && (2 * elements | a.offset | b.offset) % 16 == 0;
}

// Gives the number of blocks. Each fills a processor, so the kernels before and after can only
// overlap with this one on the processors that it leaves.
static uint32_t divide_work(const ig_cuda_gpu *gpu, ig_cuda_thin *args) {
    uint32_t crews = IG_CUDA_THIN_WARPS;
    for (args->step = IG_CUDA_THIN_DEPTH; crews > 1 && args->step < args->k; args->step *= 2) {
        crews /= 2;
        args->crew_bits++;
    }
    uint64_t shares = ig_divide_up(args->n, (uint64_t)crews * IG_CUDA_THIN_TILE);
    uint64_t most = (uint64_t)IG_MAX(gpu->processors - SPARE_PROCESSORS, 1);
    uint32_t blocks = (uint32_t)IG_MIN(shares, most);
    args->rounds = (uint32_t)ig_divide_up(shares, most);
    args->round = blocks * crews * IG_CUDA_THIN_TILE;
    return blocks;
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
        .function = p->epilogue,
        .gated = p->form == IG_GATED,
        .accumulate = p->accumulate,
        .settled = gpu->chained && !ig_cuda_program_writes(gpu->chained, views[IG_MATMUL_B]),
    };
    uint32_t blocks = divide_work(gpu, &args);
    ig_cuda_dispatch dispatch = {ig_cuda_image_thin,
                                 views[IG_MATMUL_A].dtype == INGOT_BF16 ? "thin_bf16" : "thin_f16",
                                 blocks,
                                 .threads = IG_CUDA_THIN_WARPS * WARP,
                                 .argument = &args,
                                 .awaits_inputs = true};
    return ig_cuda_issue(gpu, stream, &dispatch);
}
