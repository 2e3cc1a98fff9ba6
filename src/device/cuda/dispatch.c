// Launching our own kernels, from the images that the build embeds.
#include "device/cuda/gpu.h"

#include "base/sizes.h"
#include "kernel_images.h" // generated: the image of each one-source kernel

#include <stdio.h>
#include <string.h>

static ingot_status find_module(ig_cuda_gpu *gpu, const unsigned char *image, CUmodule *module) {
    for (size_t i = 0; i < gpu->modules.count; i++) {
        *module = gpu->modules.items[i].module;
        if (gpu->modules.items[i].image == image)
            return INGOT_OK;
    }
    IG_TRY(IG_RESERVE(&gpu->modules, 1));
    IG_TRY(IG_CUDA(cuModuleLoadData, module, image));
    gpu->modules.items[gpu->modules.count++] = (ig_cuda_module){image, *module};
    return INGOT_OK;
}

static ingot_status find_function(ig_cuda_gpu *gpu, const ig_cuda_dispatch *dispatch,
                                  CUfunction *function) {
    CUmodule module = NULL;
    IG_TRY(find_module(gpu, dispatch->image, &module));
    return IG_CUDA(cuModuleGetFunction, function, module, dispatch->name);
}

// Only code that was compiled for Hopper has the instruction that waits.
static ingot_status may_start_early(const ig_cuda_gpu *gpu, const ig_cuda_dispatch *dispatch,
                                    CUfunction function, bool *early) {
    int target = 0;
    if (gpu->chained && dispatch->awaits_inputs)
        IG_TRY(IG_CUDA(cuFuncGetAttribute, &target, CU_FUNC_ATTRIBUTE_PTX_VERSION, function));
    *early = target >= 90;
    return INGOT_OK;
}

ingot_status ig_cuda_issue(ig_cuda_gpu *gpu, CUstream stream, const ig_cuda_dispatch *dispatch) {
    CUfunction function = NULL;
    IG_TRY(find_function(gpu, dispatch, &function));
    if (dispatch->shared_bytes)
        IG_TRY(IG_CUDA(cuFuncSetAttribute, function,
                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       (int)dispatch->shared_bytes));
    bool early;
    IG_TRY(may_start_early(gpu, dispatch, function, &early));
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {dispatch->blocks,
                             IG_MAX(dispatch->layers, 1U),
                             1,
                             dispatch->threads,
                             1,
                             1,
                             dispatch->shared_bytes,
                             stream,
                             &overlap,
                             early};
    return IG_CUDA(cuLaunchKernelEx, &config, function, (void *[]){dispatch->argument}, NULL);
}

enum { USUAL_LANES = 256 }; // a block can have so many, whatever registers they use

bool ig_cuda_takes_one_turn(const ingot_device *device, ig_grid grid) {
    (void)device;
    return grid.span <= USUAL_LANES * IG_CUDA_WIDTH;
}

// A lane a vector, up to a block that still shares its processor with many others. Rows as long as
// a vocabulary go two to a processor, so that few are in flight and a second pass finds them
// cached.
static uint32_t lanes_for(ig_grid grid, int registers) {
    enum {
        WARP = 32,
        MOST_LANES = 1024,
        LONG_ROW = 32768,
        // A processor's registers come in four banks, and a lane takes them eight at a time.
        BANK_REGISTERS = 16384,
    };
    uint64_t warps_in_bank =
        BANK_REGISTERS / WARP / ig_round_up((uint64_t)IG_MAX(registers, 32), 8);
    if (grid.span >= LONG_ROW)
        return (uint32_t)(warps_in_bank / 2 * 4 * WARP);
    uint64_t most =
        grid.spread ? IG_MIN(warps_in_bank * 4 * WARP, (uint64_t)MOST_LANES) : USUAL_LANES;
    uint64_t vectors = ig_divide_up(IG_MAX(grid.span, 1U), IG_CUDA_WIDTH);
    uint64_t turns = ig_divide_up(vectors, most);
    return (uint32_t)ig_round_up(ig_divide_up(vectors, turns), WARP);
}

ingot_status ig_cuda_issue_kernel(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    const ig_kernel_call *call = &launch->kernel;
    const ig_kernel_info *info = &ig_kernels[call->id];
    if (call->grid.groups == 0)
        return INGOT_OK;

    // Its ARGS: the tensors, and straight after the last of them the scalars.
    ig_cuda_tensor args[IG_MAX_VIEWS + (IG_MAX_SCALARS + 3) / 4] = {0};
    bool whole = call->grid.sizes % IG_CUDA_WIDTH == 0;
    for (uint32_t i = 0; i < info->tensor_count; i++) {
        args[i] = ig_cuda_tensor_of(launch->views[i]);
        whole = whole && launch->views[i].offset % 16 == 0;
    }
    memcpy(&args[info->tensor_count], call->scalars, sizeof call->scalars);

    char name[128];
    snprintf(name, sizeof name, "%s_%s", info->name, whole ? "whole" : "masked");
    ig_cuda_dispatch dispatch = {kernel_images[call->id], name, call->grid.groups, .argument = args,
                                 .awaits_inputs = true};
    CUfunction function = NULL;
    int registers = 0;
    IG_TRY(find_function(gpu, &dispatch, &function));
    IG_TRY(IG_CUDA(cuFuncGetAttribute, &registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
    dispatch.threads = lanes_for(call->grid, registers);
    return ig_cuda_issue(gpu, stream, &dispatch);
}
