// Choosing and launching attention over a paged cache.
#include "device/cuda/kernels/paged.h"
#include "base/sizes.h"
#include "device/cuda/gpu.h"

#include <stdio.h>

extern const unsigned char ig_cuda_image_paged[];

_Static_assert((int)IG_CUDA_PAGE_KEYS == (int)IG_PAGE_KEYS, "one page size");

enum {
    WARP = 32,
    USUAL_WARPS = IG_RUN_ROWS / 16,
    MOST_PANELS = 8,
    KEYS_A_SPLIT = 512, // fewer would not repay the launch that joins the splits
    MOST_SPLITS = 32,
};

static uint32_t count_splits(const ig_cuda_gpu *gpu, const ig_paged *p) {
    uint64_t to_fill = (uint64_t)gpu->processors / ((uint64_t)p->queries * p->key_heads);
    uint64_t splits = IG_MIN(IG_MIN(p->longest / KEYS_A_SPLIT, to_fill), (uint64_t)MOST_SPLITS);
    return splits >= 2 && p->longest > 2 * KEYS_A_SPLIT ? (uint32_t)splits : 1;
}

bool ig_cuda_choose_paged(const ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice) {
    const ig_paged *p = &launch->paged;
    const ig_view *views = launch->views;
    uint64_t elements = p->head_size | p->stride.q | p->stride.out | p->stride.key;
    uint64_t bytes = views[IG_PAGED_Q].offset | views[IG_PAGED_K].offset |
                     views[IG_PAGED_V].offset | views[IG_PAGED_OUT].offset;
    if (ingot_dtype_size(views[IG_PAGED_Q].dtype) != 2 || (elements * 2 | bytes) % 16 != 0 ||
        p->head_size > MOST_PANELS * IG_CUDA_PANEL || p->heads / p->key_heads > IG_RUN_ROWS)
        return false;
    uint64_t splits = count_splits(gpu, p);
    uint64_t partials = splits > 1 ? splits * p->queries * p->heads * (p->head_size + 2) : 0;
    *choice = (ig_choice){"paged_attention", "src/device/cuda/kernels/paged.cu", true,
                          partials * sizeof(float)};
    return true;
}

static ig_cuda_paged arguments_of(const ig_cuda_gpu *gpu, const ig_launch *launch) {
    const ig_paged *p = &launch->paged;
#define ADDRESS(view) ig_cuda_address(launch->views[view])
    return (ig_cuda_paged){
        .q = ADDRESS(IG_PAGED_Q),
        .k = ADDRESS(IG_PAGED_K),
        .v = ADDRESS(IG_PAGED_V),
        .ranges = ADDRESS(IG_PAGED_RANGES),
        .runs = ADDRESS(IG_PAGED_RUNS),
        .table = ADDRESS(IG_PAGED_TABLE),
        .sinks = ADDRESS(IG_PAGED_SINKS),
        .out = ADDRESS(IG_PAGED_OUT),
        .partials = ADDRESS(IG_WORKSPACE),
        .page_stride = 2ULL * p->stride.page,
        .q_stride = 2 * p->stride.q,
        .out_stride = 2 * p->stride.out,
        .head_stride = 2 * p->stride.head,
        .key_stride = 2 * p->stride.key,
        .heads = p->heads,
        .key_heads = p->key_heads,
        .head_size = p->head_size,
        .pages = p->pages,
        .scale = p->scale,
        .splits = count_splits(gpu, p),
    };
#undef ADDRESS
}

ingot_status ig_cuda_issue_paged(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    const ig_paged *p = &launch->paged;
    const char *type = ingot_dtype_name(launch->views[IG_PAGED_Q].dtype);
    ig_cuda_paged args = arguments_of(gpu, launch);
    uint32_t panels = 1, blocks = p->queries * p->key_heads;
    while (panels * IG_CUDA_PANEL < p->head_size)
        panels *= 2;
    blocks *= panels / IG_CUDA_PAGED_SUMMED(panels);
    // Blocks that are too few to fill the GPU get more warps each.
    uint32_t warps = IG_CUDA_PAGED_WARPS(panels);
    while (warps > USUAL_WARPS && (uint64_t)blocks * args.splits * warps >
                                      (uint64_t)gpu->processors * IG_CUDA_PAGED_WARPS(1))
        warps /= 2;
    char name[32];
    snprintf(name, sizeof name, "paged_%u_%s", panels, type);
    ig_cuda_dispatch attend = {ig_cuda_image_paged,
                               name,
                               blocks,
                               args.splits,
                               warps * WARP,
                               (uint32_t)(sizeof(float) * warps * IG_CUDA_PAGED_WARP_FLOATS),
                               .argument = &args,
                               .awaits_inputs = true};
    IG_TRY(ig_cuda_issue(gpu, stream, &attend));
    snprintf(name, sizeof name, "join_%s", type);
    ig_cuda_dispatch join = {ig_cuda_image_paged,   name,
                             p->queries * p->heads, .threads = p->head_size / 2,
                             .argument = &args,     .awaits_inputs = true};
    return args.splits > 1 ? ig_cuda_issue(gpu, stream, &join) : INGOT_OK;
}
