// Grouped matmuls through mma.sync: which ones kernels/matmul_grouped.cu takes, and its launch.
#include "device/cuda/tensor_map.h"

#include "base/sizes.h"

#include <stdio.h>

extern const unsigned char ig_cuda_image_matmul_grouped[];

// It copies 16 bytes at a time, and stores two sums at a time.
bool ig_cuda_takes_grouped(const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    ig_view a = launch->views[IG_MATMUL_A], b = launch->views[IG_MATMUL_B];
    ig_view c = launch->views[IG_MATMUL_C];
    uint32_t a_width = p->transpose_a ? p->m : p->k, b_width = p->transpose_b ? p->k : p->n;
    return !p->epilogue && !ig_is_fused_matmul(launch) && ingot_dtype_size(a.dtype) == 2 &&
           b.dtype == a.dtype && (c.dtype == INGOT_F32 || (c.dtype == a.dtype && !p->accumulate)) &&
           ig_cuda_can_map(a, p->a.row | a_width) &&
           ig_cuda_can_map(b, p->b.row | p->b.batch | b_width) &&
           (p->n | p->c.row | p->c.batch | c.offset / ingot_dtype_size(c.dtype)) % 2 == 0;
}

ig_cuda_groups ig_cuda_groups_of(const ig_launch *launch) {
    uint32_t count = launch->matmul.grouped.count;
    return (ig_cuda_groups){
        count ? ig_cuda_pointer(ig_cuda_address(launch->views[IG_MATMUL_RANGES])) : NULL, count};
}

const char *ig_cuda_layout_name(const ig_matmul *p) {
    return p->transpose_a ? "by_group" : p->transpose_b ? "transposed" : "plain";
}

ingot_status ig_cuda_issue_grouped(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    static const ig_cuda_grouped_tile tiles[] = {{IG_CUDA_GROUPED_LARGE}, {IG_CUDA_GROUPED_SMALL}};
    const ig_matmul *p = &launch->matmul;
    const ig_view *views = launch->views;
    bool small = !p->transpose_a && p->grouped.tile < IG_LARGE_TILE;
    ig_cuda_grouped_tile tile = tiles[small];
    ig_cuda_grouped args = {
        .a = ig_cuda_address(views[IG_MATMUL_A]),
        .b = ig_cuda_address(views[IG_MATMUL_B]),
        .c = ig_cuda_tensor_of(views[IG_MATMUL_C]),
        .bias = ig_cuda_tensor_of(views[IG_MATMUL_BIAS]),
        .groups = ig_cuda_groups_of(launch),
        .m = p->m,
        .n = p->n,
        .k = p->k,
        .a_row = p->a.row,
        .b_row = p->b.row,
        .c_row = p->c.row,
        .batch = p->transpose_a ? p->c.batch : p->b.batch,
        .row_step = small ? p->grouped.tile : tile.rows,
        .accumulate = p->accumulate,
    };
    uint64_t blocks = ig_divide_up(p->m, args.row_step) * ig_divide_up(p->n, tile.columns) *
                      (p->transpose_a ? p->grouped.count : 1);
    char name[64];
    snprintf(name, sizeof name, "grouped_%s_%s%s", ingot_dtype_name(views[IG_MATMUL_A].dtype),
             ig_cuda_layout_name(p), small ? "_small" : "");
    ig_cuda_dispatch dispatch = {ig_cuda_image_matmul_grouped,
                                 name,
                                 (uint32_t)blocks,
                                 .threads = tile.threads,
                                 .shared_bytes =
                                     tile.stages * (tile.rows + tile.columns) * IG_CUDA_BOX_BYTES,
                                 .argument = &args,
                                 .awaits_inputs = true};
    return ig_cuda_issue(gpu, stream, &dispatch);
}
