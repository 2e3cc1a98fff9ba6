// How a convolution, or its weight's gradient, becomes a dispatch.
#include "device/shaders/recipe.h"

#include "base/sizes.h"

#include <math.h>
#include <string.h>

// As convolution/common.glsl declares them.
typedef struct tiling {
    uint32_t lanes, m, n, k, part_m, part_n;
} tiling;

typedef struct constants {
    tiling tiling;
    uint32_t gradient, type, whole_image, whole_other, whole_result, result_type, bias_type;
    uint32_t prefetch;
    ig_sh_matrix_shape matrix;
} constants;

typedef struct scalars {
    uint32_t places, patch, groups, inputs, outputs;
    uint32_t down, across, height, width, taps_x;
    uint32_t stride_y, stride_x, dilation_y, dilation_x;
    int32_t start_y, start_x;
    ig_result_steps result;
    uint32_t part_places, rectify;
} scalars;

// With the time of a multiply-add on an H100 that is full, beside the best tiling's.
typedef struct candidate {
    tiling tiling; // for matrix units, its lanes count subgroups
    double forward, gradient;
} candidate;

static const candidate matrix_candidates[] = {
    {{4, 128, 128, 64, 64, 64}, 1, 1.25},   {{4, 128, 128, 32, 64, 64}, 1.15, 1.15},
    {{4, 128, 64, 64, 64, 32}, 1.02, 1.35}, {{4, 128, 64, 32, 64, 32}, 1.15, 1.2},
    {{4, 128, 32, 32, 32, 32}, 1.8, 1.8},   {{4, 64, 64, 32, 32, 32}, 1.6, 1.6},
    {{1, 32, 32, 32, 32, 32}, 3.5, 3.5},
};

static const candidate plain_candidates[] = {
    {{256, 128, 64, 16, 8, 4}, 1, 1.05},    {{128, 128, 64, 16, 8, 8}, 1.02, 1},
    {{128, 128, 32, 16, 8, 4}, 1.25, 1.25}, {{128, 64, 64, 16, 4, 8}, 1.12, 1.12},
    {{64, 32, 32, 16, 4, 4}, 2, 2},
};

enum {
    TENSORS = IG_CONVOLUTION_RESULT + 1,
    NO_BIAS = INGOT_I32,
    // Lavapipe ends a shader's loops, silently, after some tens of thousands of turns.
    MOST_EMULATED_STEPS = 256,
};

static bool is_gradient(const ig_launch *launch) {
    return launch->kind == IG_LAUNCH_CONVOLUTION_GRADIENT;
}

// As the shaders declare it, for the pass that needs more.
static uint32_t shared_bytes(const tiling *t, ig_sh_matrix_shape shape) {
    uint32_t operands =
        t->k * (t->m + t->n) * (shape.m ? 2 : 4) + 16 * IG_MAX(t->m + t->n, 2 * t->k);
    if (!shape.m)
        return operands;
    uint32_t sums = 4 * (t->m / t->part_m) * (t->n / t->part_n) * shape.m * (t->part_n + 8);
    return IG_MAX(operands, sums) + 4 * t->m;
}

static bool fits(const ig_sh_features *features, ig_sh_matrix_shape shape, const tiling *t) {
    uint32_t quad = shape.m ? 8 : 4;
    if (t->lanes > features->max_lanes || shared_bytes(t, shape) > features->shared_bytes ||
        t->m * t->n > IG_MAX(t->lanes * features->sums_per_lane, 32U * 32) ||
        IG_MIN(t->m, t->n) * t->k % (quad * t->lanes) != 0 || t->lanes * quad < t->m)
        return false;
    return !shape.m || (t->part_m % shape.m == 0 && t->part_n % shape.n == 0 &&
                        t->k % shape.k == 0 && 4 * features->subgroup_size % t->part_n == 0);
}

static uint32_t tile_count(const ig_launch *launch, const tiling *t) {
    const ig_convolution *c = &launch->convolution;
    uint32_t rows = is_gradient(launch) ? ig_convolution_patch(c) : ig_convolution_places(c);
    return (uint32_t)(c->groups * ig_divide_up(rows, t->m) * ig_divide_up(c->outputs, t->n));
}

// Where the cores are only guessed, the rounding up is taken at its average.
static double busiest_share(const ig_sh_features *features, double tiles) {
    double share = tiles / features->cores;
    return features->knows_cores ? ceil(share) : fmax(share + 0.5, 1);
}

// The busiest core decides. Parts can fill the cores with a gradient's tiles, however few. Its
// lanes are 0 if none fits.
static tiling quickest(const ig_sh_features *features, const ig_launch *launch,
                       ig_sh_matrix_shape shape) {
    const candidate *options = shape.m ? matrix_candidates : plain_candidates;
    size_t count = shape.m ? IG_COUNT(matrix_candidates) : IG_COUNT(plain_candidates);
    tiling best = {0};
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        tiling t = options[i].tiling;
        t.lanes *= shape.m ? features->subgroup_size : 1;
        double tiles = tile_count(launch, &t);
        double depth = (double)ig_round_up(ig_convolution_patch(&launch->convolution), t.k);
        double load = is_gradient(launch)
                          ? tiles * options[i].gradient
                          : (busiest_share(features, tiles) + 0.3) * depth * options[i].forward;
        double time = load * t.m * t.n;
        if (time < least && fits(features, shape, &t)) {
            least = time;
            best = t;
        }
    }
    return best;
}

static bool is_whole(ig_view view, uint32_t channels, uint32_t vector) {
    return (view.offset / ingot_dtype_size(view.dtype) | channels) % vector == 0;
}

// An emulated device takes half a minute to compile a real one's tiles. Its lanes are 0 if the
// small one does not fit.
static tiling emulated_tiling(const ig_sh_features *features, ig_sh_matrix_shape shape) {
    tiling t = {64, 32, 32, 8, 4, 4};
    if (shape.m) {
        uint32_t part = IG_MAX(shape.m, shape.n), lanes = 4 * features->subgroup_size;
        t = (tiling){lanes, 2 * part, 2 * part, IG_MAX(shape.k, 4 * lanes / part), part, part};
    }
    return fits(features, shape, &t) ? t : (tiling){0};
}

static constants choose_constants(const ig_sh_features *features, const ig_launch *launch) {
    const ig_convolution *c = &launch->convolution;
    const ig_view *views = launch->views, *bias = &views[IG_CONVOLUTION_BIAS];
    constants fixed = {.gradient = is_gradient(launch),
                       .type = views[IG_CONVOLUTION_IMAGE].dtype,
                       .result_type = views[IG_CONVOLUTION_RESULT].dtype,
                       .bias_type = bias->buffer ? (uint32_t)bias->dtype : NO_BIAS};
    fixed.matrix = ig_sh_matrix_shape_for(features, fixed.type);
    if (features->software)
        fixed.tiling = emulated_tiling(features, fixed.matrix);
    if (fixed.tiling.lanes && ig_launch_flops(launch) < 1e7)
        return fixed; // it compiles for longer than it runs, so it shares the most general variant
    if (!fixed.tiling.lanes)
        fixed.tiling = quickest(features, launch, fixed.matrix);
    if (!fixed.tiling.lanes) {
        fixed.matrix = (ig_sh_matrix_shape){0};
        fixed.tiling = quickest(features, launch, fixed.matrix);
    }
    uint32_t quad = fixed.matrix.m ? 8 : 4;
    fixed.whole_image = is_whole(views[IG_CONVOLUTION_IMAGE], c->inputs, quad);
    fixed.whole_other = is_whole(views[IG_CONVOLUTION_WEIGHT],
                                 fixed.gradient ? c->outputs : ig_convolution_patch(c), quad);
    fixed.whole_result = is_whole(views[IG_CONVOLUTION_RESULT], c->outputs, 4);
    fixed.prefetch = fixed.gradient || ig_convolution_patch(c) > fixed.tiling.k;
    return fixed;
}

static ig_parts parts_of(const ig_sh_features *features, const ig_launch *launch, const tiling *t) {
    const ig_convolution *c = &launch->convolution;
    if (!is_gradient(launch))
        return (ig_parts){1, 0};
    ig_parts parts = ig_convolution_parts(c, tile_count(launch, t), t->k, features->cores);
    if (features->software)
        parts.places = IG_MIN(parts.places, MOST_EMULATED_STEPS * t->k);
    parts.count = (uint32_t)ig_divide_up(ig_convolution_places(c), parts.places);
    return parts;
}

bool ig_sh_convolution_recipe(const ig_sh_features *features, const ig_launch *launch,
                              ig_sh_recipe *recipe) {
    const ig_convolution *c = &launch->convolution;
    constants fixed = choose_constants(features, launch);
    if (features->software && !fixed.gradient &&
        ig_convolution_patch(c) > MOST_EMULATED_STEPS * fixed.tiling.k)
        return false;
    ig_parts parts = parts_of(features, launch, &fixed.tiling);
    bool matrix = fixed.matrix.m != 0;
    recipe->choice = (ig_choice){matrix ? "convolution_matrix" : "convolution_plain",
                                 matrix ? "src/device/shaders/convolution/matrix.comp"
                                        : "src/device/shaders/convolution/plain.comp",
                                 matrix, .parts = parts.count};
    scalars values = {.places = ig_convolution_places(c),
                      .patch = ig_convolution_patch(c),
                      .groups = c->groups,
                      .inputs = c->inputs,
                      .outputs = c->outputs,
                      .down = c->y.places,
                      .across = c->x.places,
                      .height = c->y.length,
                      .width = c->x.length,
                      .taps_x = c->x.taps,
                      .stride_y = c->y.stride,
                      .stride_x = c->x.stride,
                      .dilation_y = c->y.dilation,
                      .dilation_x = c->x.dilation,
                      .start_y = c->y.start,
                      .start_x = c->x.start,
                      .result = ig_convolution_steps(c),
                      .part_places = parts.places,
                      .rectify = c->rectify};
    ig_sh_dispatch *dispatch = &recipe->dispatches[recipe->count++];
    dispatch->variant.shader = !matrix                    ? IG_SHADER_convolution_plain
                               : fixed.type == INGOT_BF16 ? IG_SHADER_convolution_bf16
                                                          : IG_SHADER_convolution_f16;
    dispatch->variant.subgroup_size = matrix ? features->subgroup_size : 0;
    dispatch->groups = tile_count(launch, &fixed.tiling) * parts.count;
    dispatch->tensor_count = TENSORS;
    dispatch->scalar_count = sizeof values / sizeof(uint32_t);
    memcpy(dispatch->variant.constants, &fixed, sizeof fixed);
    memcpy(dispatch->tensors, launch->views, TENSORS * sizeof(ig_view));
    memcpy(dispatch->scalars, &values, sizeof values);
    return true;
}
