// Matmuls with a tail, an epilogue or groups, on Hopper: which ones kernels/matmul.cu takes, and
// its launch.
#include "device/cuda/tensor_map.h"

#include "base/sizes.h"
#include "base/system.h"

#include <stdio.h>

enum {
    ROWS = IG_CUDA_MATMUL_ROWS,
    COLUMNS = IG_CUDA_MATMUL_COLUMNS,
    CLUSTER = IG_CUDA_MATMUL_CLUSTER,
    VECTOR = 8,         // the epilogue's 16-bit elements at a time
    MOST_THIN_ROWS = 8, // so few only read B, which a kernel with smaller tiles does faster
    // The kernel leaves FP8 sums in the matrix units, which keep 14 bits of them. Up to this depth
    // that costs about as much as rounding the result to bf16 does.
    MOST_FP8_DEPTH = 4096,
};

#define SAME_FORM(name) ((int)IG_CUDA_##name == (int)IG_##name)
_Static_assert(SAME_FORM(GATED) && SAME_FORM(GATED_GRADIENT) && SAME_FORM(GRADIENT) &&
                   SAME_FORM(EXPONENTIALS) && (int)IG_CUDA_MATMUL_MAXIMA == (int)IG_MAXIMA,
               "the kernel's numbers are the launch's");

#if IG_CUDA_HOPPER
extern const unsigned char ig_cuda_image_matmul[];
#else
static const unsigned char *const ig_cuda_image_matmul = NULL;
#endif

static uint32_t argument_row(const ig_matmul *p) {
    return p->form ? p->argument_row : p->c.row;
}

static bool has_whole_vectors(const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    const uint32_t strides[IG_MAX_VIEWS] = {
        [IG_MATMUL_A] = p->a.row,           [IG_MATMUL_B] = p->b.row,
        [IG_MATMUL_C] = p->c.row,           [IG_MATMUL_BEFORE] = argument_row(p),
        [IG_MATMUL_AGAIN] = p->again_row,   [IG_MATMUL_A_TAIL] = p->tail.a_row,
        [IG_MATMUL_B_TAIL] = p->tail.b_row,
    };
    for (int i = 0; i < IG_MAX_VIEWS; i++)
        if (strides[i] && launch->views[i].buffer && !ig_cuda_can_map(launch->views[i], strides[i]))
            return false;
    if (!p->a.row || !p->b.row || launch->views[IG_MATMUL_PARTIALS].offset % 16)
        return false;
    return p->form == IG_EXPONENTIALS ? p->run == COLUMNS
                                      : p->n % (p->form == IG_GATED ? 2 * VECTOR : VECTOR) == 0;
}

static uint64_t tile_count(const ig_matmul *p) {
    return ig_divide_up(p->m, (uint64_t)CLUSTER * ROWS) * ig_divide_up(p->n, COLUMNS) *
           (p->transpose_a ? p->grouped.count : 1);
}

static uint32_t step_count(const ig_launch *launch) {
    return (uint32_t)ig_divide_up(launch->matmul.k,
                                  IG_CUDA_BOX_BYTES / (ig_is_fp8_matmul(launch) ? 1 : 2));
}

static uint32_t cluster_count(const ig_cuda_gpu *gpu, const ig_matmul *p) {
    uint32_t blocks = IG_MIN((uint32_t)gpu->processors, IG_MAXIMA / IG_CUDA_MATMUL_EPILOGUE_WARPS);
    return (uint32_t)IG_MIN(tile_count(p), blocks / CLUSTER);
}

// The kernel has one size of tile, so it leaves processors idle where cuBLASLt would not. It must
// make up for that by the launch and the pass over the result that it saves. Times count the steps
// that a processor takes, each of 128 bytes along k for one tile.
static bool is_quicker(const ig_cuda_gpu *gpu, const ig_launch *launch) {
    enum { LAUNCH_STEPS = 6, PASS_STEPS = 10 }; // writing a tile and reading it again
    const ig_matmul *p = &launch->matmul;
    bool saves_epilogue = p->form || (p->epilogue && ig_is_fp8_matmul(launch));
    bool gradient = p->form == IG_GATED_GRADIENT || p->form == IG_GRADIENT;
    double last_epilogue = gradient ? 16 : p->form || p->epilogue ? 7 : 3; // nothing overlaps it
    double waves = (double)ig_divide_up(tile_count(p), cluster_count(gpu, p));
    double even_share = (double)p->m * p->n / (ROWS * COLUMNS) / gpu->processors;
    double steps = step_count(launch), passes = (p->tail.k > 0) + saves_epilogue;
    return waves * steps + last_epilogue <=
           even_share * (1.1 * steps + passes * PASS_STEPS) + passes * LAUNCH_STEPS;
}

// Where most of a tile would be empty, the smaller tiles of matmul_grouped.cu are quicker.
static bool takes_grouped(const ig_launch *launch) {
    enum { NARROW = 64 };
    const ig_matmul *p = &launch->matmul;
    ingot_dtype dtype = launch->views[IG_MATMUL_A].dtype;
    ig_strides matrices = p->transpose_a ? p->c : p->b;
    bool writes = p->transpose_a ? p->m > NARROW
                                 : launch->views[IG_MATMUL_C].dtype == dtype && !p->accumulate;
    return writes && p->n > NARROW && p->grouped.tile % ROWS == 0 && ingot_dtype_size(dtype) == 2 &&
           launch->views[IG_MATMUL_B].dtype == dtype && has_whole_vectors(launch) &&
           matrices.batch % matrices.row == 0;
}

// A large matmul with a plain activation is also quicker here than with cuBLASLt's epilogue.
bool ig_cuda_takes_fused(const ig_cuda_gpu *gpu, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    const ig_view *views = launch->views;
    if (p->grouped.count)
        return gpu->hopper && takes_grouped(launch);
    if (!gpu->hopper || (!ig_is_fused_matmul(launch) && !p->epilogue) || p->batch > 1 ||
        p->transpose_a || p->m <= MOST_THIN_ROWS)
        return false;
    ingot_dtype dtype = views[IG_MATMUL_C].dtype;
    bool has_kernel = ig_is_fp8_matmul(launch)
                          ? dtype == INGOT_BF16 && p->k <= MOST_FP8_DEPTH
                          : dtype != INGOT_F32 && views[IG_MATMUL_A].dtype == dtype &&
                                views[IG_MATMUL_B].dtype == dtype;
    bool forced = ig_is_fused_matmul(launch) && ig_environment("INGOT_CUDA_FUSE_ALL");
    return has_kernel && has_whole_vectors(launch) && (forced || is_quicker(gpu, launch));
}

// A matrix whose rows run along k is copied in boxes of 128 rows, and any other in square ones.
static ingot_status map_operand(ig_cuda_map *map, ig_view view, uint32_t stride, uint32_t outer,
                                uint32_t k, bool along_k) {
    return ig_cuda_map_matrix(map, &(ig_cuda_boxes){ig_cuda_address(view),
                                                    view.dtype == INGOT_I32 ? 1 : 2,
                                                    along_k ? outer : k, along_k ? k : outer,
                                                    stride * ingot_dtype_size(view.dtype),
                                                    along_k ? ROWS : IG_CUDA_TILE});
}

// The groups' matrices, which start `group_rows` apart, are mapped as one tall matrix.
static ingot_status map_right_side(ig_cuda_map *map, const ig_matmul *p, ig_view view,
                                   uint32_t stride, uint32_t k, bool along_k, uint32_t group_rows) {
    uint32_t earlier =
        p->grouped.count && !p->transpose_a ? (p->grouped.count - 1) * group_rows : 0;
    return map_operand(map, view, stride, p->n + (along_k ? earlier : 0),
                       k + (along_k ? 0 : earlier), along_k);
}

static ig_cuda_rows rows_of(ig_view view, uint32_t stride) {
    return (ig_cuda_rows){ig_cuda_tensor_of(view).address,
                          (uint32_t)ingot_dtype_size(view.dtype) * stride};
}

ingot_status ig_cuda_issue_fused_matmul(ig_cuda_gpu *gpu, CUstream stream,
                                        const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    const ig_view *views = launch->views;
    ig_cuda_matmul args = {
        .c = rows_of(views[IG_MATMUL_C], p->c.row),
        .before = rows_of(views[IG_MATMUL_BEFORE], argument_row(p)),
        .again = rows_of(views[IG_MATMUL_AGAIN], p->again_row),
        .bias = ig_cuda_tensor_of(views[IG_MATMUL_BIAS]),
        .a_scale = ig_cuda_pointer(ig_cuda_address(views[IG_MATMUL_A_SCALE])),
        .b_scale = ig_cuda_pointer(ig_cuda_address(views[IG_MATMUL_B_SCALE])),
        .partials = ig_cuda_pointer(ig_cuda_address(views[IG_MATMUL_PARTIALS])),
        .m = p->m,
        .n = p->n,
        .steps = step_count(launch),
        .tail_k = p->tail.k,
        .tail_is_transposed = p->tail.transpose_b,
        .form = p->form,
        .function = p->epilogue,
        .groups = ig_cuda_groups_of(launch),
        .group_rows = p->transpose_a ? p->c.batch / p->c.row : p->b.batch / p->b.row,
        .tail_group_rows = p->tail.transpose_b ? p->n : p->tail.k,
        .accumulate = p->accumulate,
    };
    IG_TRY(map_operand(&args.a, views[IG_MATMUL_A], p->a.row, p->m, p->k, !p->transpose_a));
    IG_TRY(map_right_side(&args.b, p, views[IG_MATMUL_B], p->b.row, p->k, p->transpose_b,
                          args.group_rows));
    if (p->tail.k) {
        IG_TRY(map_operand(&args.a_tail, views[IG_MATMUL_A_TAIL], p->tail.a_row, p->m, p->tail.k,
                           true));
        IG_TRY(map_right_side(&args.b_tail, p, views[IG_MATMUL_B_TAIL], p->tail.b_row, p->tail.k,
                              p->tail.transpose_b, args.tail_group_rows));
    }
    char name[64];
    snprintf(name, sizeof name, "matmul_%s_%s",
             ig_is_fp8_matmul(launch) ? "fp8" : ingot_dtype_name(views[IG_MATMUL_A].dtype),
             ig_cuda_layout_name(p));
    ig_cuda_dispatch dispatch = {ig_cuda_image_matmul,
                                 name,
                                 CLUSTER * cluster_count(gpu, p),
                                 .threads = IG_CUDA_MATMUL_THREADS,
                                 .shared_bytes = IG_CUDA_MATMUL_SHARED_BYTES,
                                 .argument = &args};
    return ig_cuda_issue(gpu, stream, &dispatch);
}
