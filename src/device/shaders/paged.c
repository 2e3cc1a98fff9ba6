// The dispatches of attention over a paged cache. See docs/internals/generation.md.
#include "base/sizes.h"
#include "device/shaders/recipe.h"

#include <string.h>

enum {
    LANES = 128, // which every device has
    MOST_HEAD_SIZE = 256,
    MOST_MATRIX_HEAD_SIZE = 128,
    SUBGROUPS = 4, // in a group on matrices
    MOST_PIECES = 64,
    SHORT_SUBGROUPS = 32,
    MOST_SHORT_KEYS = 1024,
    // Lavapipe silently ends a shader's loops after some 30,000 turns in all.
    MOST_EMULATED_KEYS = 1024,
};

// The shaders' constant ids, from attention/common.glsl and the files of paged/.
enum { ID_LANES, ID_HEAD_SIZE, ID_TYPE, ID_ALIGNED, ID_ACROSS, ID_PAGED, ID_M, ID_N, ID_K };
enum { ID_SUBGROUP_SIZE = ID_M };

static bool is_aligned(const ig_launch *launch, uint32_t elements) {
    const ig_paged *p = &launch->paged;
    const ig_view *views = launch->views;
    uint64_t bytes = views[IG_PAGED_Q].offset | views[IG_PAGED_K].offset |
                     views[IG_PAGED_V].offset | views[IG_PAGED_OUT].offset;
    uint64_t sizes = p->head_size | p->stride.q | p->stride.out | p->stride.key;
    return (sizes | bytes / ingot_dtype_size(views[IG_PAGED_Q].dtype)) % elements == 0;
}

// What both dispatches have, but for the shader and the groups.
static ig_sh_dispatch start_dispatch(const ig_launch *launch, uint32_t pieces) {
    const ig_paged *p = &launch->paged;
    uint32_t across = 8;
    while (4 * across < p->head_size)
        across *= 2;
    ig_sh_dispatch dispatch = {
        .variant.constants = {[ID_LANES] = LANES,
                              [ID_HEAD_SIZE] = p->head_size,
                              [ID_TYPE] = launch->views[IG_PAGED_Q].dtype,
                              [ID_ALIGNED] = is_aligned(launch, 4),
                              [ID_ACROSS] = across,
                              [ID_PAGED] = launch->views[IG_PAGED_RUNS].buffer != NULL},
        .tensor_count = IG_PAGED_OUT + 2,
        .scalar_count = 10,
        .scalars = {p->stride.q, p->stride.out, p->stride.page, p->stride.head, p->stride.key,
                    p->key_heads, p->heads / p->key_heads, p->pages, pieces},
    };
    memcpy(&dispatch.scalars[9], &p->scale, sizeof p->scale);
    memcpy(dispatch.tensors, launch->views, (IG_PAGED_OUT + 1) * sizeof(ig_view));
    dispatch.tensors[IG_PAGED_OUT + 1] = launch->views[IG_WORKSPACE];
    return dispatch;
}

static uint32_t count_pieces(const ig_sh_features *features, const ig_paged *p, uint64_t groups) {
    uint64_t wanted = ig_divide_up(4ULL * features->cores, groups);
    uint64_t pieces = IG_MIN(IG_MIN(wanted, MOST_PIECES), ig_divide_up(p->longest, LANES));
    uint64_t least = features->software ? ig_divide_up(p->longest, MOST_EMULATED_KEYS) : 1;
    return (uint32_t)IG_MAX(IG_MAX(pieces, least), 1U);
}

// As matrix.comp lays it out.
static bool suits_matrices(const ig_sh_features *features, const ig_launch *launch,
                           ig_sh_matrix_shape shape) {
    const ig_paged *p = &launch->paged;
    uint32_t size = features->subgroup_size;
    uint32_t shared = SUBGROUPS * (2 * IG_PAGE_KEYS * (2 * p->head_size + 16) + shape.m * 132);
    return shape.m && (shape.m | shape.n | shape.k) < 2 * IG_PAGE_KEYS && size >= shape.m &&
           size <= 4 * shape.m && features->joined == 1 &&
           SUBGROUPS * size <= features->max_lanes && shared <= features->shared_bytes &&
           is_aligned(launch, 8) && p->head_size % 16 == 0 &&
           p->head_size <= MOST_MATRIX_HEAD_SIZE && p->heads / p->key_heads <= IG_RUN_ROWS;
}

static void use_matrices(const ig_sh_features *features, ig_sh_matrix_shape shape,
                         ig_sh_variant *variant) {
    variant->shader = variant->constants[ID_TYPE] == INGOT_BF16 ? IG_SHADER_paged_bf16
                      : features->software                      ? IG_SHADER_paged_f16_rolled
                                                                : IG_SHADER_paged_f16;
    variant->subgroup_size = features->subgroup_size;
    variant->constants[ID_LANES] = SUBGROUPS * features->subgroup_size;
    variant->constants[ID_M] = shape.m;
    variant->constants[ID_N] = shape.n;
    variant->constants[ID_K] = shape.k;
}

// It serves short ranges, where each head of each query can have a core to itself.
static bool try_short(const ig_sh_features *features, const ig_launch *launch,
                      ig_sh_recipe *recipe) {
    const ig_paged *p = &launch->paged;
    ig_sh_dispatch attend = start_dispatch(launch, 1);
    uint32_t size = features->subgroup_size, across = attend.variant.constants[ID_ACROSS];
    uint32_t lanes = IG_MIN(features->max_lanes, SHORT_SUBGROUPS * size);
    if (!size || features->joined > 1 || 2 * size < across || lanes < across ||
        lanes / size * (16 * across + 8) > features->shared_bytes ||
        ingot_dtype_size(launch->views[IG_PAGED_Q].dtype) != 2 || !is_aligned(launch, 8) ||
        p->queries * p->heads > features->cores || p->longest > MOST_SHORT_KEYS)
        return false;
    attend.variant.shader = IG_SHADER_subgroup_paged_short;
    attend.variant.subgroup_size = attend.variant.constants[ID_SUBGROUP_SIZE] = size;
    attend.variant.constants[ID_LANES] = lanes;
    attend.groups = p->queries * p->heads;
    recipe->dispatches[recipe->count++] = attend;
    recipe->choice = (ig_choice){"paged_attention_short", "src/device/shaders/paged/short.comp"};
    return true;
}

bool ig_sh_paged_recipe(const ig_sh_features *features, const ig_launch *launch,
                        ig_sh_recipe *recipe) {
    const ig_paged *p = &launch->paged;
    if (p->head_size > MOST_HEAD_SIZE)
        return false;
    if (try_short(features, launch, recipe))
        return true;
    ig_sh_matrix_shape shape = ig_sh_matrix_shape_for(features, launch->views[IG_PAGED_Q].dtype);
    bool matrices = suits_matrices(features, launch, shape);
    uint64_t groups =
        (uint64_t)p->key_heads * p->queries *
        (matrices ? IG_RUN_ROWS / (SUBGROUPS * shape.m) : ig_divide_up(p->heads / p->key_heads, 4));
    uint32_t pieces = count_pieces(features, p, groups), rows = p->queries * p->heads;
    ig_sh_dispatch *attend = &recipe->dispatches[recipe->count++];
    *attend = start_dispatch(launch, pieces);
    attend->variant.shader =
        features->software ? IG_SHADER_paged_plain_rolled : IG_SHADER_paged_plain;
    attend->groups = (uint32_t)(groups * pieces);
    recipe->choice = (ig_choice){"paged_attention_plain", "src/device/shaders/paged/plain.comp"};
    if (matrices) {
        use_matrices(features, shape, &attend->variant);
        recipe->choice =
            (ig_choice){"paged_attention_matrix", "src/device/shaders/paged/matrix.comp", true};
    }
    if (pieces == 1)
        return true;
    ig_sh_dispatch *merge = &recipe->dispatches[recipe->count++];
    *merge = start_dispatch(launch, pieces);
    merge->variant.shader = IG_SHADER_paged_merge;
    merge->groups = rows;
    merge->barrier = true;
    recipe->choice.workspace_bytes =
        (ig_divide_up(p->head_size, 4) + 1) * 4 * sizeof(float) * rows * pieces;
    return true;
}
