// Choosing and launching the attention kernels.
#include "device/cuda/gpu.h"

#include "base/sizes.h"

#include <stdio.h>

enum {
    // With this many teams for each processor, the short ones fill in behind the long.
    TEAMS_TO_BALANCE = 5,
};

typedef enum pass {
    attend,
    attend_back_by_queries,
    attend_back_by_keys,
} pass;

typedef struct tiled_kernel {
    const char *name;
    pass pass;
    uint32_t panels, teams;
} tiled_kernel;

static const tiled_kernel tiled_kernels[] = {
#define TILED_KERNEL(pass, panels, teams, blocks) {#pass "_" #panels, pass, panels, teams},
    IG_CUDA_ATTENTION_KERNELS(TILED_KERNEL)};

// As attention_passes.cuh lays it out.
static uint32_t shared_bytes(const tiled_kernel *kernel) {
    uint32_t heads = kernel->teams * (kernel->pass == attend ? 1 : 2) + 4;
    uint32_t facts = kernel->pass == attend_back_by_keys ? 2 * IG_CUDA_TILE * 2 * sizeof(float) : 0;
    return heads * kernel->panels * IG_CUDA_TILE_BYTES + facts;
}

// NULL if none covers the head and fits the GPU.
static const tiled_kernel *find_tiled(const ig_cuda_gpu *gpu, pass wanted, uint32_t head_size) {
    for (size_t i = 0; i < IG_COUNT(tiled_kernels); i++) {
        const tiled_kernel *kernel = &tiled_kernels[i];
        if (kernel->pass == wanted && kernel->panels * IG_CUDA_TILE >= head_size &&
            shared_bytes(kernel) <= (uint32_t)gpu->shared_bytes)
            return kernel;
    }
    return NULL;
}

static uint32_t sequences(const ig_attention *attention) {
    return IG_MAX(attention->batch, 1U);
}

// Every kernel moves 16 bytes at a time.
static bool is_aligned(const ig_launch *launch) {
    const ig_attention *a = &launch->attention;
    const ig_view *views = launch->views;
    uint64_t elements = a->head_size | a->stride.q | a->stride.k | a->stride.v | a->stride.out;
    uint64_t bytes = views[IG_ATTENTION_Q].offset | views[IG_ATTENTION_K].offset |
                     views[IG_ATTENTION_V].offset | views[IG_ATTENTION_OUT].offset;
    if (launch->kind == IG_LAUNCH_ATTENTION_BACKWARD) {
        elements |= a->stride.d_out | a->stride.d_q | a->stride.d_k | a->stride.d_v;
        for (int view = IG_ATTENTION_D_OUT; view <= IG_ATTENTION_D_V; view++)
            bytes |= views[view].offset;
    }
    return (elements * 2 | bytes) % 16 == 0;
}

bool ig_cuda_choose_attention(const ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice) {
    const ig_attention *attention = &launch->attention;
    uint64_t rows = (uint64_t)attention->queries * attention->heads;
    if (ingot_dtype_size(launch->views[IG_ATTENTION_Q].dtype) != 2 || !is_aligned(launch))
        return false;
    // The tiled kernels find a row's greatest score before they scale it.
    if (!(attention->scale > 0))
        return false;
    const char *source = "src/device/cuda/kernels/attention_passes.cuh";
    if (launch->kind == IG_LAUNCH_ATTENTION) {
        *choice = (ig_choice){"attention", source, true};
        return find_tiled(gpu, attend, attention->head_size);
    }
    *choice = (ig_choice){"attention_backward", source, true, rows * 2 * sizeof(float)};
    return find_tiled(gpu, attend_back_by_queries, attention->head_size) &&
           find_tiled(gpu, attend_back_by_keys, attention->head_size);
}

static ig_cuda_attention arguments_of(const ig_launch *launch) {
    const ig_attention *a = &launch->attention;
#define ADDRESS(view) ig_cuda_address(launch->views[view])
    return (ig_cuda_attention){
        .q = {ADDRESS(IG_ATTENTION_Q), 2 * a->stride.q},
        .k = {ADDRESS(IG_ATTENTION_K), 2 * a->stride.k},
        .v = {ADDRESS(IG_ATTENTION_V), 2 * a->stride.v},
        .out = {ADDRESS(IG_ATTENTION_OUT), 2 * a->stride.out},
        .d_out = {ADDRESS(IG_ATTENTION_D_OUT), 2 * a->stride.d_out},
        .d_q = {ADDRESS(IG_ATTENTION_D_Q), 2 * a->stride.d_q},
        .d_k = {ADDRESS(IG_ATTENTION_D_K), 2 * a->stride.d_k},
        .d_v = {ADDRESS(IG_ATTENTION_D_V), 2 * a->stride.d_v},
        .key_ranges = ADDRESS(IG_ATTENTION_KEY_RANGES),
        .query_ranges = ADDRESS(IG_ATTENTION_QUERY_RANGES),
        .log_sum = ADDRESS(IG_ATTENTION_LOG_SUM),
        .workspace = ADDRESS(IG_WORKSPACE),
        .queries = a->queries,
        .keys = a->keys,
        .heads = a->heads,
        .key_heads = a->key_heads,
        .head_size = a->head_size,
        .scale = a->scale,
    };
#undef ADDRESS
}

// Completes the kernel's name with the launch's type.
static ingot_status issue_typed(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch,
                                ig_cuda_dispatch dispatch) {
    char name[64];
    snprintf(name, sizeof name, "%s_%s", dispatch.name,
             ingot_dtype_name(launch->views[IG_ATTENTION_Q].dtype));
    dispatch.name = name;
    return ig_cuda_issue(gpu, stream, &dispatch);
}

static ingot_status issue_tiled(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch,
                                pass which) {
    ig_cuda_attention args = arguments_of(launch);
    const tiled_kernel *kernel = find_tiled(gpu, which, args.head_size);
    uint32_t rows = which == attend_back_by_keys ? args.keys : args.queries;
    uint32_t heads = which == attend_back_by_keys ? args.key_heads : args.heads;
    uint32_t block_rows = kernel->teams * IG_CUDA_TILE;
    uint32_t tiles = (uint32_t)ig_divide_up(rows, block_rows);

    // The fewest sequences at a time that balance; place_block() in attention_parts.cuh says why.
    uint32_t parts = sequences(&launch->attention);
    if (rows % ((uint64_t)parts * block_rows) != 0)
        parts = 1;
    args.part_tiles = tiles / parts;
    uint64_t teams_in_part = (uint64_t)args.part_tiles * heads * kernel->teams;
    args.parts = (uint32_t)IG_MIN(
        parts, ig_divide_up((uint64_t)TEAMS_TO_BALANCE * gpu->processors, teams_in_part));
    while (parts % args.parts != 0)
        args.parts++;

    ig_cuda_dispatch dispatch = {ig_cuda_image_attention,
                                 kernel->name,
                                 tiles * heads,
                                 .threads = kernel->teams * IG_CUDA_TEAM_THREADS,
                                 .shared_bytes = shared_bytes(kernel),
                                 .argument = &args};
    if (which == attend_back_by_keys)
        dispatch.layers = kernel->panels / IG_CUDA_KEY_PANELS;
    return issue_typed(gpu, stream, launch, dispatch);
}

ingot_status ig_cuda_issue_attention(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    ig_choice choice;
    if (!ig_cuda_choose_attention(gpu, launch, &choice))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "no attention kernel takes this case");
    if (launch->kind == IG_LAUNCH_ATTENTION)
        return issue_tiled(gpu, stream, launch, attend);
    IG_TRY(issue_tiled(gpu, stream, launch, attend_back_by_queries));
    return issue_tiled(gpu, stream, launch, attend_back_by_keys);
}
