// Products: fitting a launch to cuBLASLt, or failing that to a plain kernel.
#include "device/cuda/blas.h"

#include "base/sizes.h"

// A single row or matrix may come with any stride. cuBLASLt still checks it, and picks by it.
static ig_strides tidy(ig_strides strides, uint32_t batch, uint32_t rows, uint32_t columns,
                       bool transposed) {
    if ((transposed ? columns : rows) == 1)
        strides.row = (uint32_t)ig_round_up(transposed ? rows : columns, 8);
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

// cuBLASLt wants a bias aligned and in C's type. Any other is copied to the workspace's start.
static uint64_t bias_copy_bytes(const ig_launch *launch) {
    ig_view bias = launch->views[IG_MATMUL_BIAS];
    ingot_dtype wanted = launch->views[IG_MATMUL_C].dtype;
    if (!bias.buffer || (bias.dtype == wanted && bias.offset % 16 == 0))
        return 0;
    return ig_round_up(launch->matmul.n * ingot_dtype_size(wanted), IG_ALIGNMENT);
}

static bool suits(const ig_launch *launch) {
    ingot_dtype a = launch->views[IG_MATMUL_A].dtype, c = launch->views[IG_MATMUL_C].dtype;
    if (launch->views[IG_MATMUL_B].dtype != a || (c != a && c != INGOT_F32))
        return false;
    // cuBLASLt keeps only the signs of ReLU's argument, and promises no accuracy for its GELU.
    if (launch->matmul.epilogue == IG_EPILOGUE_RELU)
        return !launch->views[IG_MATMUL_BEFORE].buffer;
    return launch->matmul.epilogue == IG_EPILOGUE_NONE || c != INGOT_F32;
}

bool ig_cuda_choose_matmul(ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice) {
    if (!suits(launch))
        return false;
    ig_cuda_shape shape = shape_of(launch);
    uint64_t workspace = 0;
    if (ig_cuda_blas_choose(gpu, &shape, &workspace)) {
        *choice =
            (ig_choice){"cublaslt", "src/device/cuda/blas.c", shape.operand_dtype != INGOT_F32,
                        bias_copy_bytes(launch) + workspace};
        return true;
    }
    *choice = (ig_choice){"plain_product", "src/device/cuda/kernels/support.cu"};
    return launch->matmul.epilogue == IG_EPILOGUE_NONE;
}

static ig_cuda_matrix matrix_of(ig_view view, ig_strides strides, bool transposed) {
    return (ig_cuda_matrix){ig_cuda_tensor_of(view), transposed ? 1 : strides.row,
                            transposed ? strides.row : 1, strides.batch};
}

static ingot_status issue_plain(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    enum {
        TILE = IG_CUDA_PRODUCT_TILE
    };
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
    return ig_cuda_issue(gpu, stream, &dispatch);
}

static ingot_status copy_bias(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    ig_view copy = launch->views[IG_WORKSPACE];
    copy.dtype = launch->views[IG_MATMUL_C].dtype;
    ig_cuda_conversion args = {ig_cuda_tensor_of(launch->views[IG_MATMUL_BIAS]),
                               ig_cuda_tensor_of(copy), launch->matmul.n};
    ig_cuda_dispatch dispatch = {ig_cuda_image_support, "convert",
                                 (uint32_t)ig_divide_up(args.count, IG_CUDA_CONVERSION_THREADS),
                                 .threads = IG_CUDA_CONVERSION_THREADS, .argument = &args};
    return ig_cuda_issue(gpu, stream, &dispatch);
}

ingot_status ig_cuda_issue_matmul(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    const ig_view *views = launch->views;
    ig_choice choice;
    if (!ig_cuda_choose_matmul(gpu, launch, &choice))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "no product kernel takes this case");
    if (views[IG_WORKSPACE].bytes < choice.workspace_bytes)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the workspace is smaller than was asked for");
    ig_cuda_shape shape = shape_of(launch);
    uint64_t workspace = 0;
    if (!ig_cuda_blas_choose(gpu, &shape, &workspace))
        return issue_plain(gpu, stream, launch);

    ig_cuda_operands operands = {
        .a = ig_cuda_address(views[IG_MATMUL_A]),
        .b = ig_cuda_address(views[IG_MATMUL_B]),
        .c = ig_cuda_address(views[IG_MATMUL_C]),
        .bias = ig_cuda_address(views[IG_MATMUL_BIAS]),
        .before = ig_cuda_address(views[IG_MATMUL_BEFORE]),
        .workspace = ig_cuda_address(views[IG_WORKSPACE]),
    };
    if (bias_copy_bytes(launch)) {
        IG_TRY(copy_bias(gpu, stream, launch));
        operands.bias = operands.workspace;
        operands.workspace += bias_copy_bytes(launch);
    }
    return ig_cuda_blas_issue(gpu, stream, &shape, &operands);
}
