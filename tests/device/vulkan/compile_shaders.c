// Compiles the matmul and attention shaders that the first Vulkan device would get for large
// launches, and runs nothing. It names each on the standard error, where a driver's report follows.
#include "base/sizes.h"
#include "device/vulkan/context.h"

#include <stdio.h>

enum { TOKENS = 8192, WIDTH = 4096 };

static ig_buffer no_memory; // recipes only ask whether a view has a buffer

static ingot_status compile(ig_vk_context *context, const ig_sh_dispatch *dispatch,
                            const ig_launch *launch, const char *kernel) {
    size_t known = context->pipelines.count, index;
    IG_TRY(ig_vk_find_pipeline(context, &dispatch->variant, &index));
    if (index < known)
        return INGOT_OK;
    char sizes[96];
    ig_launch_describe(launch, sizes, sizeof sizes);
    fprintf(stderr, "Shader: %s %s\n", kernel, sizes);
    return ig_vk_compile_pipelines(context);
}

static ingot_status compile_matmul(ig_vk_context *context, ig_matmul product, ingot_dtype dtype) {
    product.a.row = product.transpose_a ? product.m : product.k;
    product.b.row = product.transpose_b ? product.k : product.n;
    product.c.row = product.n;
    product.tail.a_row = product.tail.b_row = product.tail.k;
    ig_launch launch = {IG_LAUNCH_MATMUL, .matmul = product};
    launch.views[IG_MATMUL_A] = launch.views[IG_MATMUL_B] = (ig_view){&no_memory, .dtype = dtype};
    if (product.form)
        launch.views[IG_MATMUL_BEFORE] = (ig_view){&no_memory, .dtype = dtype};
    launch.views[IG_MATMUL_C] =
        (ig_view){&no_memory, .dtype = product.accumulate ? INGOT_F32 : dtype};
    ig_sh_recipe recipe = {0};
    ig_sh_matmul_recipe(&context->adapter.features, &launch, &recipe);
    return compile(context, &recipe.dispatches[0], &launch, recipe.choice.kernel);
}

static ingot_status compile_matmuls(ig_vk_context *context, ingot_dtype dtype) {
    static const ig_matmul products[] = {
        {1, TOKENS, WIDTH, WIDTH, .transpose_b = true},
        {1, TOKENS, WIDTH, WIDTH},
        {1, WIDTH, WIDTH, TOKENS, .transpose_a = true, .accumulate = true},
        {1, TOKENS, WIDTH, WIDTH, .transpose_b = true, .epilogue = IG_EPILOGUE_SILU,
         .form = IG_GATED, .tail = {32, true}},
        {1, TOKENS, WIDTH, WIDTH, .epilogue = IG_EPILOGUE_SILU, .form = IG_GATED_GRADIENT,
         .tail = {16}},
        {1, TOKENS, 16, WIDTH, .transpose_b = true},
        {1, 1, WIDTH, WIDTH, .transpose_b = true},
        {1, 8, WIDTH, WIDTH, .transpose_b = true},
    };
    for (size_t i = 0; i < IG_COUNT(products); i++)
        IG_TRY(compile_matmul(context, products[i], dtype));
    return INGOT_OK;
}

static ingot_status compile_attention(ig_vk_context *context, ig_attention attention,
                                      ingot_dtype dtype) {
    const ig_sh_features *features = &context->adapter.features;
    ig_launch launch = {IG_LAUNCH_ATTENTION, .attention = attention};
    launch.views[IG_ATTENTION_Q].dtype = dtype;
    ig_sh_recipe forward = {0}, backward = {0};
    ig_sh_attention_recipe(features, &launch, &forward);
    launch.kind = IG_LAUNCH_ATTENTION_BACKWARD;
    ig_sh_attention_recipe(features, &launch, &backward);
    IG_TRY(compile(context, &forward.dispatches[0], &launch, "attention_forward"));
    IG_TRY(compile(context, &backward.dispatches[1], &launch, "attention_by_keys"));
    return compile(context, &backward.dispatches[2], &launch, "attention_by_queries");
}

static ingot_status compile_all(ig_vk_context *context) {
    static const uint32_t head_sizes[] = {64, 96, 128, 256};
    ingot_dtype narrow = context->adapter.features.matrix_bf16.m ? INGOT_BF16 : INGOT_F16;
    const ingot_dtype dtypes[] = {narrow, INGOT_F32};
    for (size_t i = 0; i < IG_COUNT(dtypes); i++) {
        IG_TRY(compile_matmuls(context, dtypes[i]));
        for (size_t j = 0; j < 2 * IG_COUNT(head_sizes); j++) {
            // A tree with a window needs the most code.
            ig_attention attention = {
                TOKENS,         TOKENS,       32, 8, head_sizes[j / 2], 1, .window = j % 2 * 1024,
                .causal = true, .tree = j % 2};
            IG_TRY(compile_attention(context, attention, dtypes[i]));
        }
    }
    return INGOT_OK;
}

int main(void) {
    // Not through ingot_device_open, which would try the matrix units.
    ingot_device *device = NULL;
    ingot_status status = ig_vk_open(0, &(ingot_device_desc){.threads = 1}, &device);
    if (status == INGOT_OK)
        status = compile_all((ig_vk_context *)device);
    if (status != INGOT_OK)
        fprintf(stderr, "error: %s\n", ingot_error_message());
    if (device)
        ig_vk_close(device);
    return status != INGOT_OK;
}
