// Choosing and launching the convolution kernels.
#include "device/cuda/gpu.h"

#include "base/sizes.h"
#include "device/cuda/kernels/convolution.h"

#include <stdio.h>

extern const unsigned char ig_cuda_image_convolution[];

typedef struct tiling {
    bool gradient, matrix_units;
    uint32_t across; // tiles of filters in a block
    uint32_t blocks; // for one part
    ig_parts parts;
} tiling;

static tiling tiling_of(const ig_cuda_gpu *gpu, const ig_launch *launch) {
    const ig_convolution *c = &launch->convolution;
    uint32_t size = (uint32_t)ingot_dtype_size(launch->views[IG_CONVOLUTION_IMAGE].dtype);
    tiling t = {launch->kind == IG_LAUNCH_CONVOLUTION_GRADIENT, size == 2 || c->tf32, 1,
                .parts.count = 1};
    uint64_t down =
        c->groups * ig_divide_up(t.gradient ? ig_convolution_patch(c) : ig_convolution_places(c),
                                 IG_CUDA_CONVOLUTION_ROWS);
    uint64_t tiles = ig_divide_up(c->outputs, IG_CUDA_TILE);
    // Wide blocks read each patch half as often, which pays unless processors are left idle.
    bool plenty = t.gradient || down * tiles > (uint64_t)gpu->processors;
    if (t.matrix_units && plenty && (tiles % 2 == 0 || tiles > 4))
        t.across = 2;
    t.blocks = (uint32_t)(down * ig_divide_up(tiles, t.across));
    if (t.gradient)
        t.parts = ig_convolution_parts(c, t.blocks, IG_CUDA_CONVOLUTION_STEP_BYTES / size,
                                       (uint32_t)gpu->processors);
    return t;
}

static uint32_t shared_bytes(const tiling *t) {
    return IG_CUDA_CONVOLUTION_STAGES * (2 + t->across) * IG_CUDA_TILE_BYTES;
}

bool ig_cuda_choose_convolution(ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice) {
    if (ig_cuda_choose_cudnn(gpu, launch, choice))
        return true;
    if (launch->kind == IG_LAUNCH_CONVOLUTION_ADJOINT)
        return false;
    tiling t = tiling_of(gpu, launch);
    *choice = (ig_choice){t.gradient ? "convolution_gradient" : "convolution",
                          "src/device/cuda/kernels/convolution.cu", t.matrix_units,
                          .parts = t.parts.count};
    return shared_bytes(&t) <= (uint32_t)gpu->shared_bytes;
}

static bool is_whole(ig_view view, uint32_t channels, uint64_t vector_bytes) {
    return (view.offset | channels * ingot_dtype_size(view.dtype)) % vector_bytes == 0;
}

static ig_cuda_convolution arguments_of(const ig_launch *launch, const tiling *t) {
    const ig_convolution *c = &launch->convolution;
    ig_view image = launch->views[IG_CONVOLUTION_IMAGE];
    ig_view other = launch->views[IG_CONVOLUTION_WEIGHT];
    ig_view result = launch->views[IG_CONVOLUTION_RESULT];
    ig_result_steps steps = ig_convolution_steps(c);
    bool whole_other = is_whole(other, t->gradient ? c->outputs : c->inputs, 16);
    return (ig_cuda_convolution){
        .image = ig_cuda_tensor_of(image),
        .other = ig_cuda_tensor_of(other),
        .bias = ig_cuda_tensor_of(launch->views[IG_CONVOLUTION_BIAS]),
        .result = ig_cuda_tensor_of(result),
        .places = ig_convolution_places(c),
        .patch = ig_convolution_patch(c),
        .groups = c->groups,
        .inputs = c->inputs,
        .outputs = c->outputs,
        .down = c->y.places,
        .across = c->x.places,
        .height = c->y.length,
        .width = c->x.length,
        .taps_x = c->x.taps,
        .stride_y = c->y.stride,
        .stride_x = c->x.stride,
        .dilation_y = c->y.dilation,
        .dilation_x = c->x.dilation,
        .start_y = (uint32_t)c->y.start,
        .start_x = (uint32_t)c->x.start,
        .result_first = steps.first,
        .result_item = steps.item,
        .result_y = steps.y,
        .result_x = steps.x,
        .part_places = t->parts.places,
        .rectify = c->rectify,
        // Going forward, the patches and the weights are copied together.
        .whole_image = is_whole(image, c->inputs, 16) && (t->gradient || whole_other),
        .whole_other = whole_other,
        .whole_result = is_whole(result, c->outputs, 4 * ingot_dtype_size(result.dtype)),
    };
}

ingot_status ig_cuda_issue_convolution(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    if (ig_cuda_choose_cudnn(gpu, launch, &(ig_choice){0}))
        return ig_cuda_issue_cudnn(gpu, stream, launch);
    if (launch->kind == IG_LAUNCH_CONVOLUTION_ADJOINT)
        return ig_fail(INGOT_ERROR_DEVICE,
                       "cuDNN no longer takes this case; INGOT_CUDNN=off does without it");
    tiling t = tiling_of(gpu, launch);
    ingot_dtype dtype = launch->views[IG_CONVOLUTION_IMAGE].dtype;
    char name[64];
    snprintf(name, sizeof name, "convolution_%s_%s_%u", t.gradient ? "gradient" : "forward",
             dtype == INGOT_F32 && t.matrix_units ? "tf32" : ingot_dtype_name(dtype), t.across);
    ig_cuda_convolution args = arguments_of(launch, &t);
    ig_cuda_dispatch dispatch = {ig_cuda_image_convolution,        name,
                                 t.blocks * t.parts.count,         .threads = IG_CUDA_TEAM_THREADS,
                                 .shared_bytes = shared_bytes(&t), .argument = &args};
    return ig_cuda_issue(gpu, stream, &dispatch);
}
