// Matmuls: taking a launch apart into pieces that cuBLASLt runs quickly and exactly.
//
// Its kernels for matrix units need every row to start and end at a multiple of 16 bytes. The
// others are up to eight times slower, and round a 16-bit result before they add its bias.
#include "device/cuda/blas.h"

#include "base/sizes.h"

enum {
    VECTOR = 8,              // 16-bit elements in 16 bytes
    WORTH_CUTTING = 1 << 23, // multiplications
};

// A single row or matrix may come with any stride. cuBLASLt still checks it, and picks by it.
static ig_strides tidy(ig_strides strides, uint32_t batch, uint32_t rows, uint32_t columns,
                       bool transposed) {
    if ((transposed ? columns : rows) == 1)
        strides.row = (uint32_t)ig_round_up(transposed ? rows : columns, VECTOR);
    if (batch == 1)
        strides.batch = 0;
    return strides;
}

// Of every row's start, in bytes. No kernel gains from more than 16.
static uint32_t alignment(ig_view view, ig_strides strides) {
    uint64_t bits = view.offset | (strides.row | strides.batch) * ingot_dtype_size(view.dtype) | 16;
    return (uint32_t)(bits & (~bits + 1));
}

static uint32_t epilogue_of(const ig_launch *launch) {
    uint32_t bias = launch->views[IG_MATMUL_BIAS].buffer ? CUBLASLT_EPILOGUE_BIAS : 0;
    switch (launch->matmul.epilogue) {
    case IG_EPILOGUE_RELU:
        return bias | CUBLASLT_EPILOGUE_RELU;
    case IG_EPILOGUE_GELU_TANH:
        return bias | (launch->views[IG_MATMUL_BEFORE].buffer ? CUBLASLT_EPILOGUE_GELU_AUX
                                                              : CUBLASLT_EPILOGUE_GELU);
    default:
        return bias ? bias : CUBLASLT_EPILOGUE_DEFAULT;
    }
}

static ig_cuda_shape shape_of(const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    const ig_view *views = launch->views;
    ig_cuda_shape shape = {
        .batch = p->batch,
        .m = p->m,
        .n = p->n,
        .k = p->k,
        .transpose_a = p->transpose_a,
        .transpose_b = p->transpose_b,
        .accumulate = p->accumulate,
        .tf32 = p->tf32 && views[IG_MATMUL_A].dtype == INGOT_F32,
        .fp8 = ig_is_fp8_matmul(launch),
        .epilogue = epilogue_of(launch),
        .operand_dtype = views[IG_MATMUL_A].dtype,
        .c_dtype = views[IG_MATMUL_C].dtype,
        .a = tidy(p->a, p->batch, p->m, p->k, p->transpose_a),
        .b = tidy(p->b, p->batch, p->k, p->n, p->transpose_b),
        .c = tidy(p->c, p->batch, p->m, p->n, false),
    };
    ig_view outputs = views[IG_MATMUL_C];
    outputs.offset |= views[IG_MATMUL_BEFORE].offset;
    shape.a_alignment = alignment(views[IG_MATMUL_A], shape.a);
    shape.b_alignment = alignment(views[IG_MATMUL_B], shape.b);
    shape.c_alignment = alignment(outputs, shape.c);
    return shape;
}

// One walk over a launch serves for choosing, which only measures, for tuning and for issuing.
typedef struct walk {
    ig_cuda_gpu *gpu;
    CUstream stream; // NULL unless issuing
    ig_view workspace;
    bool tunes;
    uint64_t held, most_held; // bytes of the workspace, which is used as a stack
    bool library;             // cuBLASLt runs some piece
} walk;

static ig_view hold(walk *w, uint64_t bytes, ingot_dtype dtype) {
    ig_view view = {w->workspace.buffer, w->workspace.offset + w->held, bytes, dtype};
    w->held += ig_round_up(bytes, IG_ALIGNMENT);
    w->most_held = IG_MAX(w->most_held, w->held);
    return view;
}

static ig_cuda_matrix matrix_of(ig_view view, ig_strides strides, bool transposed) {
    return (ig_cuda_matrix){ig_cuda_tensor_of(view), transposed ? 1 : strides.row,
                            transposed ? strides.row : 1, strides.batch};
}

static ingot_status issue_plain(const walk *w, const ig_launch *launch) {
    enum { TILE = IG_CUDA_PRODUCT_TILE };
    const ig_matmul *p = &launch->matmul;
    ig_cuda_product args = {
        .a = matrix_of(launch->views[IG_MATMUL_A], p->a, p->transpose_a),
        .b = matrix_of(launch->views[IG_MATMUL_B], p->b, p->transpose_b),
        .c = matrix_of(launch->views[IG_MATMUL_C], p->c, false),
        .bias = ig_cuda_tensor_of(launch->views[IG_MATMUL_BIAS]),
        .m = p->m,
        .n = p->n,
        .k = p->k,
        .accumulate = p->accumulate,
    };
    uint64_t blocks = p->batch * ig_divide_up(p->m, TILE) * ig_divide_up(p->n, TILE);
    ig_cuda_dispatch dispatch = {ig_cuda_image_support, "plain_product", (uint32_t)blocks,
                                 .threads = TILE * TILE, .argument = &args};
    return ig_cuda_issue(w->gpu, w->stream, &dispatch);
}

static ingot_status issue_conversion(const walk *w, ig_cuda_conversion args) {
    uint64_t blocks =
        ig_divide_up((uint64_t)args.batch * args.m * args.n, IG_CUDA_CONVERSION_THREADS);
    ig_cuda_dispatch dispatch = {ig_cuda_image_support, "convert", (uint32_t)blocks,
                                 .threads = IG_CUDA_CONVERSION_THREADS, .argument = &args};
    return ig_cuda_issue(w->gpu, w->stream, &dispatch);
}

// A piece that is not taken apart any further.
static ingot_status walk_whole(walk *w, const ig_launch *launch) {
    const ig_view *views = launch->views;
    ig_cuda_shape shape = shape_of(launch);
    ig_cuda_algorithm *algorithm = ig_cuda_blas_find(w->gpu, &shape);
    if (!algorithm) {
        if (launch->matmul.epilogue || shape.fp8)
            return INGOT_ERROR_UNSUPPORTED;
        return w->stream ? issue_plain(w, launch) : INGOT_OK;
    }
    w->library = true;

    // cuBLASLt takes a bias only in C's type, as PyTorch's autocast gives it.
    ig_view bias = views[IG_MATMUL_BIAS];
    ingot_dtype dtype = views[IG_MATMUL_C].dtype;
    if (bias.buffer && (bias.dtype != dtype || bias.offset % 16 != 0)) {
        bias = hold(w, shape.n * ingot_dtype_size(dtype), dtype);
        ig_strides none = {0};
        if (w->stream)
            IG_TRY(issue_conversion(
                w, (ig_cuda_conversion){matrix_of(views[IG_MATMUL_BIAS], none, false),
                                        matrix_of(bias, none, false), .batch = 1, .m = 1,
                                        .n = shape.n}));
    }
    ig_view workspace = hold(w, algorithm->workspace_bytes, INGOT_F32);
    if (!w->stream && !w->tunes)
        return INGOT_OK;
    ig_cuda_operands operands = {
        .a = ig_cuda_address(views[IG_MATMUL_A]),
        .b = ig_cuda_address(views[IG_MATMUL_B]),
        .c = ig_cuda_address(views[IG_MATMUL_C]),
        .bias = ig_cuda_address(bias),
        .before = ig_cuda_address(views[IG_MATMUL_BEFORE]),
        .workspace = ig_cuda_address(workspace),
        .a_scale = ig_cuda_address(views[IG_MATMUL_A_SCALE]),
        .b_scale = ig_cuda_address(views[IG_MATMUL_B_SCALE]),
    };
    return w->tunes ? ig_cuda_blas_tune(w->gpu, algorithm, &operands)
                    : ig_cuda_blas_issue(w->gpu, w->stream, algorithm, &operands);
}

static ingot_status walk_product(walk *w, const ig_launch *launch);

// Sums in f32 in the workspace, and then adds the bias and rounds once.
static ingot_status walk_through_f32(walk *w, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    uint32_t row = (uint32_t)ig_round_up(p->n, VECTOR);
    uint64_t elements = (uint64_t)p->batch * p->m * row;
    if (elements > UINT32_MAX)
        return walk_whole(w, launch);
    ig_launch sums = *launch;
    sums.matmul.c = (ig_strides){row, p->m * row};
    sums.views[IG_MATMUL_C] = hold(w, elements * sizeof(float), INGOT_F32);
    sums.views[IG_MATMUL_BIAS] = (ig_view){0};
    IG_TRY(walk_product(w, &sums));
    if (!w->stream)
        return INGOT_OK;
    return issue_conversion(
        w, (ig_cuda_conversion){matrix_of(sums.views[IG_MATMUL_C], sums.matmul.c, false),
                                matrix_of(launch->views[IG_MATMUL_C], p->c, false),
                                ig_cuda_tensor_of(launch->views[IG_MATMUL_BIAS]), p->batch, p->m,
                                p->n});
}

typedef enum axis {
    NO_AXIS,
    AXIS_M,
    AXIS_N,
    AXIS_K,
} axis;

// An axis that runs along some matrix's rows and ends in mid-vector.
static axis ragged_axis(const ig_matmul *p) {
    if (p->n % VECTOR)
        return AXIS_N;
    if (p->m % VECTOR && p->transpose_a)
        return AXIS_M;
    if (p->k % VECTOR && (!p->transpose_a || p->transpose_b))
        return AXIS_K;
    return NO_AXIS;
}

static uint32_t size_of(const ig_matmul *p, axis which) {
    return which == AXIS_M ? p->m : which == AXIS_N ? p->n : p->k;
}

static void advance(ig_view *view, uint64_t elements) {
    view->offset += elements * ingot_dtype_size(view->dtype);
}

// Cuts off the ragged end of an axis. Along k, C has to be f32.
static ingot_status walk_in_two(walk *w, const ig_launch *launch, axis cut) {
    const ig_matmul *p = &launch->matmul;
    ig_launch body = *launch, end = *launch;
    if (cut == AXIS_M) {
        end.matmul.m %= VECTOR;
        uint64_t m = body.matmul.m -= end.matmul.m;
        advance(&end.views[IG_MATMUL_A], m);
        advance(&end.views[IG_MATMUL_C], m * p->c.row);
    } else if (cut == AXIS_N) {
        end.matmul.n %= VECTOR;
        uint64_t n = body.matmul.n -= end.matmul.n;
        advance(&end.views[IG_MATMUL_B], p->transpose_b ? n * p->b.row : n);
        advance(&end.views[IG_MATMUL_C], n);
        advance(&end.views[IG_MATMUL_BIAS], n);
    } else {
        end.matmul.k %= VECTOR;
        uint64_t k = body.matmul.k -= end.matmul.k;
        advance(&end.views[IG_MATMUL_A], p->transpose_a ? k * p->a.row : k);
        advance(&end.views[IG_MATMUL_B], p->transpose_b ? k : k * p->b.row);
        end.views[IG_MATMUL_BIAS] = (ig_view){0};
        end.matmul.accumulate = true;
    }
    uint64_t held = w->held;
    IG_TRY(walk_product(w, &body));
    w->held = held;
    return walk_product(w, &end);
}

// Fails with INGOT_ERROR_UNSUPPORTED, and no message, to decline.
static ingot_status walk_product(walk *w, const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    ig_cuda_shape shape = shape_of(launch);
    axis ragged = ragged_axis(p);
    bool aligned = (shape.a_alignment & shape.b_alignment & shape.c_alignment) == 16;
    if (shape.operand_dtype == INGOT_F32 || (aligned && !ragged))
        return walk_whole(w, launch);
    bool narrow = shape.c_dtype != INGOT_F32;
    if (shape.fp8 || p->epilogue || (p->accumulate && narrow))
        return INGOT_ERROR_UNSUPPORTED;

    bool large = (double)p->batch * p->m * p->n * p->k >= WORTH_CUTTING;
    axis cut = aligned && large && ragged && size_of(p, ragged) > VECTOR ? ragged : NO_AXIS;
    if (cut == AXIS_K ? narrow : !cut && narrow && launch->views[IG_MATMUL_BIAS].buffer)
        return walk_through_f32(w, launch);
    return cut ? walk_in_two(w, launch, cut) : walk_whole(w, launch);
}

static bool suits(const ig_launch *launch) {
    ingot_dtype a = launch->views[IG_MATMUL_A].dtype, c = launch->views[IG_MATMUL_C].dtype;
    if (ig_is_fp8_matmul(launch)) // cuBLASLt then takes no f32 bias
        return !launch->matmul.epilogue &&
               (c != INGOT_F32 || !launch->views[IG_MATMUL_BIAS].buffer);
    if (launch->views[IG_MATMUL_B].dtype != a || (c != a && c != INGOT_F32))
        return false;
    // cuBLASLt keeps only the signs of ReLU's argument, and promises no accuracy for its GELU.
    if (launch->matmul.epilogue == IG_EPILOGUE_RELU)
        return !launch->views[IG_MATMUL_BEFORE].buffer;
    return launch->matmul.epilogue == IG_EPILOGUE_NONE || c != INGOT_F32;
}

bool ig_cuda_choose_matmul(ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice) {
    if (ig_cuda_takes_fused(gpu, launch)) {
        *choice = (ig_choice){"fused_matmul", "src/device/cuda/kernels/matmul.cu", true};
        return true;
    }
    if (launch->matmul.grouped.count) {
        *choice = (ig_choice){"grouped", "src/device/cuda/kernels/matmul_grouped.cu", true};
        return ig_cuda_takes_grouped(launch);
    }
    if (ig_cuda_is_thin(gpu, launch)) {
        *choice = (ig_choice){"matmul_thin", "src/device/cuda/kernels/thin.cu", true};
        return true;
    }
    walk w = {gpu};
    if (ig_is_fused_matmul(launch) || !suits(launch) || walk_product(&w, launch) != INGOT_OK)
        return false;
    bool narrow = launch->views[IG_MATMUL_A].dtype != INGOT_F32 || launch->matmul.tf32;
    *choice = w.library ? (ig_choice){"cublaslt", "src/device/cuda/matmul.c", narrow}
                        : (ig_choice){"plain_product", "src/device/cuda/kernels/support.cu"};
    choice->workspace_bytes = w.most_held;
    return true;
}

static ingot_status walk_chosen(walk w, const ig_launch *launch) {
    if (launch->matmul.grouped.count)
        return w.stream ? ig_cuda_issue_grouped(w.gpu, w.stream, launch) : INGOT_OK;
    if (ig_cuda_is_thin(w.gpu, launch))
        return w.stream ? ig_cuda_issue_thin(w.gpu, w.stream, launch) : INGOT_OK;
    ig_choice choice;
    if (!ig_cuda_choose_matmul(w.gpu, launch, &choice))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "no product kernel takes this case");
    w.workspace = launch->views[IG_WORKSPACE];
    if (w.workspace.bytes < choice.workspace_bytes)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the workspace is smaller than was asked for");
    return walk_product(&w, launch);
}

ingot_status ig_cuda_tune_matmul(ig_cuda_gpu *gpu, const ig_launch *launch) {
    return ig_cuda_takes_fused(gpu, launch) ? INGOT_OK
                                            : walk_chosen((walk){gpu, .tunes = true}, launch);
}

ingot_status ig_cuda_issue_matmul(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    return ig_cuda_takes_fused(gpu, launch) ? ig_cuda_issue_fused_matmul(gpu, stream, launch)
                                            : walk_chosen((walk){gpu, stream}, launch);
}
