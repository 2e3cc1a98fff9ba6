// How a matmul becomes dispatches: one, or two if it is split along k.
#include "device/shaders/recipe.h"

#include "base/sizes.h"
#include "device/shaders/tiling.h"

#include <string.h>

// As matmul/common.glsl declares them.
typedef struct constants {
    uint32_t lanes, tile_m, tile_n, tile_k, part_m, part_n, stages;
    uint32_t transpose_a, transpose_b;
    uint32_t a_type, b_type, c_type, bias_type;
    uint32_t a_aligned, b_aligned, c_aligned, ragged_k, ragged_n;
    uint32_t accumulate, epilogue;
    ig_sh_matrix_shape matrix;
    uint32_t has_live, ragged_m, prefetch;
    uint32_t form, tail_k, transpose_tail, tail_aligned;
    uint32_t group_tile, sums_columns;
} constants;

typedef struct scalars {
    uint32_t m, n, k;
    ig_strides a, b, c;
    uint32_t again_row;
    int32_t needless_up_to;
    uint32_t split_depth;
} scalars;

enum {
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

// Whether every row of a view starts at a multiple of 16 bytes, and so does its column `other`.
static bool is_aligned(ig_view view, uint64_t stride, uint64_t other) {
    return !view.buffer ||
           (view.offset | (stride | other) * ingot_dtype_size(view.dtype)) % 16 == 0;
}

static uint32_t batch_stride(const ig_matmul *product, ig_strides strides) {
    return product->batch > 1 || product->grouped.count ? strides.batch : 0;
}

// Of the sums, or of the gate alone if they are a gate and an `up`.
static uint32_t columns_of(const ig_matmul *product) {
    return product->form == IG_GATED ? product->n / 2 : product->n;
}

// Where `up` starts in the rows of a B.
static uint32_t up_in_b(const ig_matmul *product, bool transposed) {
    return product->form == IG_GATED && !transposed ? product->n / 2 : 0;
}

static bool results_are_aligned(const ig_launch *launch) {
    const ig_matmul *p = &launch->matmul;
    const ig_view *views = launch->views;
    uint32_t up = p->form == IG_GATED || p->form == IG_GATED_GRADIENT ? columns_of(p) : 0;
    return is_aligned(views[IG_MATMUL_C], p->c.row, batch_stride(p, p->c) | up) &&
           is_aligned(views[IG_MATMUL_BIAS], p->grouped.count ? p->n : 0, up) &&
           is_aligned(views[IG_MATMUL_BEFORE], p->form ? p->argument_row : 0, 0) &&
           is_aligned(views[IG_MATMUL_AGAIN], p->again_row, 0);
}

static bool sums_columns(const ig_launch *launch) {
    return launch->matmul.form == IG_GRADIENT && launch->views[IG_MATMUL_PARTIALS].buffer;
}

// Those that say what becomes of a sum.
static constants finishing_constants(const ig_launch *launch) {
    const ig_view *bias = &launch->views[IG_MATMUL_BIAS];
    return (constants){.c_type = launch->views[IG_MATMUL_C].dtype,
                       .bias_type = bias->buffer ? (uint32_t)bias->dtype : NO_BIAS,
                       .c_aligned = results_are_aligned(launch),
                       .ragged_n = columns_of(&launch->matmul) % 8 != 0,
                       .accumulate = launch->matmul.accumulate,
                       .epilogue = launch->matmul.epilogue,
                       .form = launch->matmul.form,
                       .sums_columns = sums_columns(launch),
                       .group_tile = launch->matmul.grouped.tile,
                       .has_live =
                           launch->views[IG_MATMUL_LIVE].buffer && !launch->matmul.grouped.count};
}

static ig_sh_dispatch *add_dispatch(ig_sh_recipe *recipe, const ig_launch *launch,
                                    const constants *fixed, uint32_t depth) {
    const ig_matmul *product = &launch->matmul;
    scalars values = {product->m, product->n, product->k,         product->a,
                      product->b, product->c, product->again_row, product->needless_up_to,
                      depth};
    if (product->tail.k) {
        values.a.batch = product->tail.a_row;
        values.b.batch = product->tail.b_row;
    }
    if (product->form)
        values.c.batch = product->argument_row;
    if (product->grouped.count)
        values.needless_up_to = (int32_t)product->grouped.count;
    ig_sh_dispatch *dispatch = &recipe->dispatches[recipe->count++];
    for (int view = 0; view < IG_MATMUL_AGAIN; view++)
        dispatch->tensors[dispatch->tensor_count++] = launch->views[view];
    // The partial results take the place of a view that their form does not use.
    dispatch->tensors[dispatch->tensor_count++] =
        launch->views[fixed->sums_columns ? IG_MATMUL_PARTIALS : IG_MATMUL_AGAIN];
    dispatch->tensors[dispatch->tensor_count++] =
        launch->views[product->form == IG_EXPONENTIALS ? IG_MATMUL_PARTIALS : IG_MATMUL_A_TAIL];
    dispatch->tensors[dispatch->tensor_count++] = launch->views[IG_MATMUL_B_TAIL];
    dispatch->scalar_count = sizeof values / sizeof(uint32_t);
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
    fixed.a_aligned =
        is_aligned(launch->views[IG_MATMUL_A], product->a.row, batch_stride(product, product->a));
    fixed.b_aligned =
        is_aligned(launch->views[IG_MATMUL_B], product->b.row,
                   batch_stride(product, product->b) | up_in_b(product, product->transpose_b));
    if (product->tail.k) {
        fixed.tail_k = product->tail.k;
        fixed.transpose_tail = product->tail.transpose_b;
        fixed.tail_aligned = is_aligned(launch->views[IG_MATMUL_A_TAIL], product->tail.a_row, 0) &&
                             is_aligned(launch->views[IG_MATMUL_B_TAIL], product->tail.b_row,
                                        up_in_b(product, product->tail.transpose_b));
    }
    bool by_depth = product->grouped.count && product->transpose_a;
    fixed.ragged_k = by_depth || product->k % tiling->k != 0;
    if (tiling->method == IG_SH_KHR) {
        fixed.matrix = ig_sh_matrix_shape_for(features, fixed.a_type);
        fixed.ragged_m = product->m % 8 != 0;
    }
    fixed.prefetch = !tiling->general;
    if (tiling->general) {
        fixed.a_aligned = fixed.b_aligned = fixed.c_aligned = fixed.tail_aligned = false;
        fixed.ragged_m = fixed.ragged_n = fixed.ragged_k = true;
    }

    ig_sh_dispatch *dispatch = add_dispatch(recipe, launch, &fixed, depth);
    dispatch->variant.shader =
        fixed.a_type == INGOT_BF16 ? methods[tiling->method].bf16 : methods[tiling->method].f16;
    dispatch->variant.subgroup_size = recipe->choice.matrix_units ? features->subgroup_size : 0;
    uint32_t row_step =
        product->grouped.count && !by_depth ? IG_MIN(product->grouped.tile, tiling->m) : tiling->m;
    dispatch->groups = (by_depth ? product->grouped.count : product->batch * tiling->splits) *
                       (uint32_t)ig_divide_up(product->m, row_step) *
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
    first.views[IG_MATMUL_BIAS] = first.views[IG_MATMUL_BEFORE] = first.views[IG_MATMUL_AGAIN] =
        (ig_view){0};
    first.matmul.c = strides;
    first.matmul.accumulate = false;
    first.matmul.epilogue = IG_EPILOGUE_NONE;
    first.matmul.form = IG_ACTIVATION;
    add_product(features, &first, tiling, depth, recipe);

    ig_launch second = *launch;
    second.views[IG_MATMUL_A] = partials;
    second.matmul.a = strides;
    second.matmul.tail.k = 0;
    constants fixed = finishing_constants(launch);
    fixed.lanes = SUM_LANES;
    ig_sh_dispatch *sum = add_dispatch(recipe, &second, &fixed, depth);
    sum->variant.shader = IG_SHADER_matmul_sum;
    uint64_t quads = product->m * ig_divide_up(columns_of(product), 4);
    sum->groups = product->batch * (uint32_t)ig_divide_up(quads, SUM_LANES);
    sum->barrier = true;
}

// Only the shader for matrix units gives partial results, and it finds no maxima, which are for
// FP8.
static bool gives_partials(const ig_launch *launch, const ig_sh_tiling *tiling) {
    const ig_matmul *product = &launch->matmul;
    bool short_runs = product->form == IG_EXPONENTIALS && product->run == IG_SHORT_RUN &&
                      !product->tail.k && launch->views[IG_MATMUL_PARTIALS].offset % 8 == 0;
    return tiling->method == IG_SH_KHR && tiling->splits == 1 &&
           (short_runs || sums_columns(launch));
}

bool ig_sh_matmul_recipe(const ig_sh_features *features, const ig_launch *launch,
                         ig_sh_recipe *recipe) {
    if (ig_is_fp8_matmul(launch))
        return false;
    ig_sh_tiling tiling = ig_sh_choose_tiling(features, launch);
    uint32_t k = launch->matmul.k;
    uint32_t depth = (uint32_t)ig_round_up(ig_divide_up(k, tiling.splits), tiling.k);
    tiling.splits = (uint32_t)ig_divide_up(k, depth);
    if (launch->views[IG_MATMUL_PARTIALS].buffer && !gives_partials(launch, &tiling))
        return false;
    // The partial sums of `up` are read in whole vectors, and a grouped matmul is never split.
    if (tiling.splits > 1 &&
        (up_in_b(&launch->matmul, false) % 4 != 0 || launch->matmul.grouped.count))
        return false;
    recipe->choice = (ig_choice){methods[tiling.method].name, methods[tiling.method].source,
                                 tiling.method == IG_SH_KHR};
    if (tiling.splits > 1)
        add_split_product(features, launch, &tiling, depth, recipe);
    else
        add_product(features, launch, &tiling, depth, recipe);
    return true;
}
