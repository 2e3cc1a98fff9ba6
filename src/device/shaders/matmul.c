// How a matmul becomes dispatches: one, or two if it is split along k.
#include "device/shaders/recipe.h"

#include "base/sizes.h"
#include "device/shaders/tiling.h"

#include <string.h>

// As shaders/matmul.glsl declares them.
typedef struct constants {
    uint32_t lanes, tile_m, tile_n, tile_k, part_m, part_n, stages;
    uint32_t transpose_a, transpose_b;
    uint32_t a_type, b_type, c_type, bias_type;
    uint32_t a_aligned, b_aligned, c_aligned, ragged_k, ragged_n;
    uint32_t accumulate, epilogue;
    ig_sh_matrix_shape matrix;
    uint32_t has_live, ragged_m, prefetch;
} constants;

typedef struct scalars {
    uint32_t m, n, k;
    ig_strides a, b, c;
    int32_t needless_up_to;
    uint32_t splits, split_depth;
} scalars;

enum {
    TENSORS = IG_MATMUL_BEFORE + 1,
    NO_BIAS = INGOT_I32,
    SUM_LANES = 128,
};

#define SOURCE(kind) "src/device/shaders/matmul/" kind ".comp"

static const struct {
    ig_shader f16, bf16;
    const char *name, *split_name, *source;
} methods[] = {
    [IG_SH_PLAIN] = {IG_SHADER_matmul_plain, IG_SHADER_matmul_plain, "matmul_plain",
                     "matmul_plain_split", SOURCE("plain")},
    [IG_SH_THIN] = {IG_SHADER_matmul_thin, IG_SHADER_matmul_thin, "matmul_thin",
                    "matmul_thin_split", SOURCE("thin")},
    [IG_SH_KHR] = {IG_SHADER_matmul_khr_f16, IG_SHADER_matmul_khr_bf16, "matmul_khr",
                   "matmul_khr_split", SOURCE("khr")},
};

// Those that say what becomes of a sum.
static constants finishing_constants(const ig_launch *launch) {
    const ig_view *bias = &launch->views[IG_MATMUL_BIAS];
    return (constants){.c_type = launch->views[IG_MATMUL_C].dtype,
                       .bias_type = bias->buffer ? (uint32_t)bias->dtype : NO_BIAS,
                       .c_aligned = ig_sh_rows_aligned(launch, IG_MATMUL_C),
                       .ragged_n = launch->matmul.n % 8 != 0,
                       .accumulate = launch->matmul.accumulate,
                       .epilogue = launch->matmul.epilogue,
                       .has_live = launch->views[IG_MATMUL_LIVE].buffer != NULL};
}

static ig_sh_dispatch *add_dispatch(ig_sh_recipe *recipe, const ig_launch *launch,
                                    const constants *fixed, uint32_t splits, uint32_t depth) {
    const ig_matmul *product = &launch->matmul;
    scalars values = {product->m,
                      product->n,
                      product->k,
                      product->a,
                      product->b,
                      product->c,
                      product->needless_up_to,
                      splits,
                      depth};
    ig_sh_dispatch *dispatch = &recipe->dispatches[recipe->count++];
    dispatch->tensor_count = TENSORS;
    dispatch->scalar_count = sizeof values / sizeof(uint32_t);
    memcpy(dispatch->tensors, launch->views, TENSORS * sizeof(ig_view));
    memcpy(dispatch->scalars, &values, sizeof values);
    memcpy(dispatch->variant.constants, fixed, sizeof *fixed);
    return dispatch;
}

static void add_product(const ig_sh_features *features, const ig_launch *launch,
                        const ig_sh_tiling *tiling, uint32_t depth, ig_sh_recipe *recipe) {
    const ig_matmul *product = &launch->matmul;
    constants fixed = finishing_constants(launch);
    fixed.lanes = tiling->lanes;
    fixed.tile_m = tiling->m;
    fixed.tile_n = tiling->n;
    fixed.tile_k = tiling->k;
    fixed.part_m = tiling->part_m;
    fixed.part_n = tiling->part_n;
    fixed.stages = tiling->stages;
    fixed.transpose_a = product->transpose_a;
    fixed.transpose_b = product->transpose_b;
    fixed.a_type = launch->views[IG_MATMUL_A].dtype;
    fixed.b_type = launch->views[IG_MATMUL_B].dtype;
    fixed.a_aligned = ig_sh_rows_aligned(launch, IG_MATMUL_A);
    fixed.b_aligned = ig_sh_rows_aligned(launch, IG_MATMUL_B);
    fixed.ragged_k = product->k % tiling->k != 0;
    if (tiling->method == IG_SH_KHR) {
        fixed.matrix = ig_sh_matrix_shape_for(features, fixed.a_type);
        fixed.ragged_m = product->m % 8 != 0;
    }
    fixed.prefetch = !tiling->general;
    if (tiling->general) {
        fixed.a_aligned = fixed.b_aligned = fixed.c_aligned = false;
        fixed.ragged_m = fixed.ragged_n = fixed.ragged_k = true;
    }

    ig_sh_dispatch *dispatch = add_dispatch(recipe, launch, &fixed, tiling->splits, depth);
    dispatch->variant.shader =
        fixed.a_type == INGOT_BF16 ? methods[tiling->method].bf16 : methods[tiling->method].f16;
    dispatch->variant.subgroup_size = recipe->choice.matrix_units ? features->subgroup_size : 0;
    dispatch->groups = product->batch * tiling->splits *
                       (uint32_t)ig_divide_up(product->m, tiling->m) *
                       (uint32_t)ig_divide_up(product->n, tiling->n);
}

// The matmul's own dispatch writes bare sums to the workspace, and a second finishes them.
static void add_split_product(const ig_sh_features *features, const ig_launch *launch,
                              const ig_sh_tiling *tiling, uint32_t depth, ig_sh_recipe *recipe) {
    const ig_matmul *product = &launch->matmul;
    uint32_t row = (uint32_t)ig_round_up(product->n, 4);
    ig_strides strides = {row, product->m * row};
    ig_view partials = launch->views[IG_WORKSPACE];
    partials.dtype = INGOT_F32;
    recipe->choice.kernel = methods[tiling->method].split_name;
    recipe->choice.workspace_bytes =
        sizeof(float) * strides.batch * product->batch * tiling->splits;

    ig_launch first = *launch;
    first.views[IG_MATMUL_C] = partials;
    first.views[IG_MATMUL_BIAS] = first.views[IG_MATMUL_BEFORE] = (ig_view){0};
    first.matmul.c = strides;
    first.matmul.accumulate = false;
    first.matmul.epilogue = IG_EPILOGUE_NONE;
    add_product(features, &first, tiling, depth, recipe);

    ig_launch second = *launch;
    second.views[IG_MATMUL_A] = partials;
    second.matmul.a = strides;
    constants fixed = finishing_constants(launch);
    fixed.lanes = SUM_LANES;
    ig_sh_dispatch *sum = add_dispatch(recipe, &second, &fixed, tiling->splits, depth);
    sum->variant.shader = IG_SHADER_matmul_sum;
    sum->groups = product->batch * (uint32_t)ig_divide_up(strides.batch / 4, SUM_LANES);
    sum->barrier = true;
}

bool ig_sh_matmul_recipe(const ig_sh_features *features, const ig_launch *launch,
                         ig_sh_recipe *recipe) {
    if (ig_is_fused_matmul(launch))
        return false;
    ig_sh_tiling tiling = ig_sh_choose_tiling(features, launch);
    uint32_t k = launch->matmul.k;
    uint32_t depth = (uint32_t)ig_round_up(ig_divide_up(k, tiling.splits), tiling.k);
    tiling.splits = (uint32_t)ig_divide_up(k, depth);
    recipe->choice = (ig_choice){methods[tiling.method].name, methods[tiling.method].source,
                                 tiling.method == IG_SH_KHR};
    if (tiling.splits > 1)
        add_split_product(features, launch, &tiling, depth, recipe);
    else
        add_product(features, launch, &tiling, depth, recipe);
    return true;
}
