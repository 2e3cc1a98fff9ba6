// Attention's dispatches: which shaders serve a launch, and on what tiles.
// See docs/internals/attention.md.
#include "base/sizes.h"
#include "device/shaders/recipe.h"

#include <string.h>

enum {
    LANES = 128, // which every device has
    MOST_HEAD_SIZE = 512,
    MOST_MATRIX_HEAD_SIZE = 256,
    MOST_EMULATED_ELEMENTS = 1 << 18,
};

// The shaders' constant ids, from attention/common.glsl, tile.glsl and matrix.glsl.
enum {
    ID_LANES,
    ID_HEAD_SIZE,
    ID_TYPE,
    ID_ALIGNED,
    ID_ROWS,
    ID_HOLDS_KEYS,
    ID_PARTIAL,
    ID_TREE,
    ID_MUTUAL,
    ID_M,
    ID_N,
    ID_K,
    ID_STEP,
    ID_PREFETCH,
    ID_SHARES,
};

typedef enum pass {
    PASS_FORWARD,
    PASS_QUERIES,
    PASS_KEYS,
    PASS_COUNT,
} pass;

// As attention/matrix.glsl names them. The plain path has only `lanes` and `rows`.
typedef struct tiling {
    uint32_t lanes, rows, step, shares;
    bool prefetch;
} tiling;

// A launch as its recipe is written.
typedef struct job {
    const ig_sh_features *features;
    const ig_attention *attention;
    const ig_view *views;
    ig_sh_recipe *recipe;
    ingot_dtype dtype;
    uint32_t parts, sharing;
    uint32_t alignment;       // in elements, of every head's row: 1, 4 or 8
    ig_sh_matrix_shape shape; // all 0 on the plain path
    bool conversions;         // the device turns sums into operands, and reduces their rows
    tiling tilings[PASS_COUNT];
} job;

typedef struct operand {
    ig_view view;
    uint32_t stride;
} operand;

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static operand operand_of(const job *j, int view) {
    const ig_attention *a = j->attention;
    const uint32_t strides[IG_MAX_VIEWS] = {
        [IG_ATTENTION_Q] = a->stride.q,         [IG_ATTENTION_K] = a->stride.k,
        [IG_ATTENTION_V] = a->stride.v,         [IG_ATTENTION_OUT] = a->stride.out,
        [IG_ATTENTION_D_OUT] = a->stride.d_out, [IG_ATTENTION_D_Q] = a->stride.d_q,
        [IG_ATTENTION_D_K] = a->stride.d_k,     [IG_ATTENTION_D_V] = a->stride.d_v,
    };
    return (operand){j->views[view], strides[view]};
}

static uint32_t alignment_of(const job *j) {
    uint64_t sizes = j->attention->head_size;
    for (int view = 0; view < IG_WORKSPACE; view++) {
        operand rows = operand_of(j, view);
        if (rows.view.buffer && rows.stride)
            sizes |= rows.stride | rows.view.offset / ingot_dtype_size(j->dtype);
    }
    return sizes % 8 == 0 ? 8 : sizes % 4 == 0 ? 4 : 1;
}

static ig_view take_workspace(const job *j, uint64_t floats) {
    ig_view view = j->views[IG_WORKSPACE];
    view.offset += j->recipe->choice.workspace_bytes;
    j->recipe->choice.workspace_bytes += ig_round_up(floats * sizeof(float), IG_ALIGNMENT);
    return view;
}

static ig_sh_dispatch *add_dispatch(const job *j, ig_shader shader, uint64_t groups, bool barrier) {
    ig_sh_dispatch *dispatch = &j->recipe->dispatches[j->recipe->count++];
    dispatch->variant =
        (ig_sh_variant){shader, .constants = {[ID_LANES] = LANES,
                                              [ID_HEAD_SIZE] = j->attention->head_size,
                                              [ID_TYPE] = j->dtype,
                                              [ID_ALIGNED] = j->alignment >= 4}};
    dispatch->groups = (uint32_t)groups;
    dispatch->barrier = barrier;
    return dispatch;
}

#define SET_ARGUMENTS(field, count, type, ...)                                                     \
    do {                                                                                           \
        const type values[] = {__VA_ARGS__};                                                       \
        memcpy(field, values, sizeof values);                                                      \
        (count) = IG_COUNT(values);                                                                \
    } while (0)
#define SET_TENSORS(to, ...) SET_ARGUMENTS((to)->tensors, (to)->tensor_count, ig_view, __VA_ARGS__)
#define SET_SCALARS(to, ...) SET_ARGUMENTS((to)->scalars, (to)->scalar_count, uint32_t, __VA_ARGS__)

static uint32_t held_tensors(pass p) {
    return p == PASS_FORWARD ? 1 : 2;
}

// As matrix.glsl and the files that it includes declare it.
static uint64_t shared_bytes(const job *j, pass p, tiling t) {
    enum { STEP_LISTS = 272 };
    uint64_t depth = ig_round_up(j->attention->head_size, (uint64_t)t.shares * j->shape.k);
    uint64_t pitch = depth * 2 + 16, own_rows = (uint64_t)t.rows * t.shares;
    uint64_t held = pitch * t.rows * (depth <= 64 ? held_tensors(p) : 1);
    uint64_t parts = t.shares > 1 ? own_rows * (held_tensors(p) * t.step + 8) * sizeof(float) : 0;
    uint64_t results = own_rows * (IG_MIN(depth / t.shares, 64) + 8) * sizeof(float);
    uint64_t staged = IG_MAX(IG_MAX(held, results), 2 * pitch * t.step + parts);
    uint64_t floats = 2 * t.rows + t.step + 3 * IG_MAX(t.rows, t.step);
    uint64_t exchange = j->conversions ? 0 : own_rows * j->shape.k * (sizeof(float) + 2);
    return staged + floats * sizeof(float) + exchange + STEP_LISTS;
}

// The registers in which a lane keeps its part of the held rows and of their results, if one
// subgroup has all of their columns.
static uint32_t kept_registers(const job *j, pass p) {
    uint32_t sums = j->shape.m * j->attention->head_size / j->features->subgroup_size;
    uint32_t operands = j->features->doubled_operands ? sums : sums / 2;
    return held_tensors(p) * operands + (p == PASS_KEYS ? 2 : 1) * sums;
}

// Prefetching and long steps both cost registers, and so groups that could share a core. A launch
// too small to share any lasts as long as one group, which both hasten. Where a lane has room for
// only 64 sums, these choices are the ones that AMD's compiler does not spill.
static tiling best_steps(const job *j, pass p, uint32_t shares) {
    const ig_attention *a = j->attention;
    bool roomy = j->features->sums_per_lane >= 128;
    if (shares > 1 || a->head_size > 128)
        return (tiling){.step = 16, .prefetch = roomy && p == PASS_QUERIES};
    if (a->head_size > 64)
        return (tiling){.step = roomy && p == PASS_FORWARD ? 64 : 32};
    bool small = ig_divide_up(a->queries, 64) * a->heads < 2ULL * j->features->cores;
    bool long_steps = roomy ? p == PASS_KEYS || small : p == PASS_FORWARD;
    return (tiling){.step = long_steps ? 64 : 32, .prefetch = true};
}

// All 0 if nothing fits.
static tiling matrix_tiling(const job *j, pass p) {
    const ig_sh_features *features = j->features;
    // Two groups should fit a core's registers.
    uint32_t most_subgroups =
        IG_MIN(512 / features->sums_per_lane, features->max_lanes / features->subgroup_size);
    uint32_t room = features->sums_per_lane + 64; // what a matmul gives to its sums and operands
    uint32_t shares = 1;
    while (kept_registers(j, p) > shares * room && shares < most_subgroups)
        shares *= 2;
    tiling t = best_steps(j, p, shares);
    t.shares = shares;
    t.step = features->software ? 2 * j->shape.k : IG_MAX(t.step, j->shape.k);
    for (uint32_t down = IG_MIN(4, most_subgroups / t.shares); down;) {
        t.lanes = down * t.shares * features->subgroup_size;
        t.rows = down * j->shape.m;
        if (t.step <= t.lanes && shared_bytes(j, p, t) <= features->shared_bytes)
            return t;
        if (t.step > IG_MAX(j->shape.k, IG_RANGE_BLOCK) && t.step > t.rows)
            t.step /= 2;
        else
            down /= 2;
    }
    return (tiling){0};
}

// Fewer rows for larger heads, so that the results stay in registers.
static tiling plain_tiling(const job *j) {
    uint32_t size = j->attention->head_size;
    uint32_t rows = size <= 64 ? 64 : size <= 128 ? 32 : 16;
    return (tiling){LANES, j->features->software ? 16 : rows};
}

static bool suits_matrices(const job *j, ig_sh_matrix_shape shape) {
    const ig_attention *a = j->attention;
    if (!shape.m || shape.m > j->features->subgroup_size ||
        (shape.k != shape.n && shape.k != 2 * shape.n))
        return false;
    // The masks compare row numbers as floats, and come before the scale.
    return j->alignment == 8 && a->head_size <= MOST_MATRIX_HEAD_SIZE &&
           IG_MAX(a->queries, a->keys) / j->parts < 1 << 23 && a->scale > 1e-6f;
}

static void choose_tilings(job *j) {
    j->shape = ig_sh_matrix_shape_for(j->features, j->dtype);
    j->conversions = j->features->matrix_conversions && j->shape.k == j->shape.n;
    bool fits = suits_matrices(j, j->shape);
    for (pass p = 0; fits && p < PASS_COUNT; p++) {
        j->tilings[p] = matrix_tiling(j, p);
        fits = j->tilings[p].rows != 0;
    }
    if (fits)
        return;
    j->shape = (ig_sh_matrix_shape){0};
    for (pass p = 0; p < PASS_COUNT; p++)
        j->tilings[p] = plain_tiling(j);
}

static ig_shader tile_shader(const job *j, pass p) {
    static const ig_shader shaders[][2] = {
        {IG_SHADER_attention_forward, IG_SHADER_attention_backward},
        {IG_SHADER_attention_forward_f16, IG_SHADER_attention_backward_f16},
        {IG_SHADER_attention_forward_f16_nv2, IG_SHADER_attention_backward_f16_nv2},
        {IG_SHADER_attention_forward_bf16, IG_SHADER_attention_backward_bf16},
        {IG_SHADER_attention_forward_bf16_nv2, IG_SHADER_attention_backward_bf16_nv2},
    };
    static const ig_shader rolled[][2] = {
        {IG_SHADER_attention_forward_rolled, IG_SHADER_attention_backward_rolled},
        {IG_SHADER_attention_forward_f16_rolled, IG_SHADER_attention_backward_f16_rolled},
        {IG_SHADER_attention_forward_f16_nv2_rolled, IG_SHADER_attention_backward_f16_nv2_rolled},
    };
    size_t row = j->shape.m ? (j->dtype == INGOT_F16 ? 1 : 3) + j->conversions : 0;
    return (j->features->software && row < IG_COUNT(rolled) ? rolled
                                                            : shaders)[row][p != PASS_FORWARD];
}

// `results` are f32, with a head for each query head, if they are `partial`.
static ig_sh_dispatch *add_tiles(const job *j, pass p, const operand results[2], bool partial,
                                 ig_view statistics) {
    const ig_attention *a = j->attention;
    tiling t = j->tilings[p];
    bool keys = p == PASS_KEYS;
    // Without a window, the keys' ranges alone describe a tree.
    bool mutual = a->tree && (!keys || a->window);
    uint32_t part_rows = (keys ? a->keys : a->queries) / j->parts;
    uint32_t heads = keys && !partial ? a->key_heads : a->heads;
    ig_sh_dispatch *dispatch = add_dispatch(
        j, tile_shader(j, p), ig_divide_up(part_rows, t.rows) * j->parts * heads, false);

    uint32_t *constants = dispatch->variant.constants;
    constants[ID_LANES] = t.lanes;
    constants[ID_ROWS] = t.rows;
    constants[ID_HOLDS_KEYS] = keys;
    constants[ID_PARTIAL] = partial;
    constants[ID_TREE] = a->tree;
    constants[ID_MUTUAL] = mutual;
    if (j->shape.m) {
        dispatch->variant.subgroup_size = j->features->subgroup_size;
        constants[ID_M] = j->shape.m;
        constants[ID_N] = j->shape.n;
        constants[ID_K] = j->shape.k;
        constants[ID_STEP] = t.step;
        constants[ID_PREFETCH] = t.prefetch;
        constants[ID_SHARES] = t.shares;
    }

    const operand sides[2][2] = {{operand_of(j, IG_ATTENTION_Q), operand_of(j, IG_ATTENTION_D_OUT)},
                                 {operand_of(j, IG_ATTENTION_K), operand_of(j, IG_ATTENTION_V)}};
    const operand *held = sides[keys], *streamed = sides[!keys];
    const ig_view ranges[2] = {j->views[IG_ATTENTION_KEY_RANGES],
                               j->views[IG_ATTENTION_QUERY_RANGES]};
    SET_TENSORS(dispatch, held[0].view, held[1].view, streamed[0].view, streamed[1].view,
                results[0].view, results[1].view, ranges[keys],
                mutual ? ranges[!keys] : (ig_view){0}, statistics);
    SET_SCALARS(dispatch, held[0].stride, held[1].stride, streamed[0].stride, streamed[1].stride,
                results[0].stride, results[1].stride, a->queries, part_rows, j->parts, heads,
                j->sharing, bits_of(a->scale));
    return dispatch;
}

static void name_choice(const job *j, const char *kernel, const char *source) {
    j->recipe->choice.kernel = kernel;
    j->recipe->choice.source = source;
}

static void write_forward(const job *j) {
    const operand results[2] = {operand_of(j, IG_ATTENTION_OUT)};
    add_tiles(j, PASS_FORWARD, results, false, j->views[IG_ATTENTION_LOG_SUM]);
    j->recipe->choice.matrix_units = j->shape.m != 0;
    if (j->shape.m)
        name_choice(j, "attention_matrix", "src/device/shaders/attention/matrix_forward.comp");
    else
        name_choice(j, "attention_plain", "src/device/shaders/attention/plain_forward.comp");
}

// With too few tiles of keys to fill the device, each query head gets groups of its own.
static bool divides_by_query_head(const job *j) {
    const ig_attention *a = j->attention;
    uint64_t tiles = ig_divide_up(a->keys / j->parts, j->tilings[PASS_KEYS].rows) * j->parts;
    return j->sharing > 1 && tiles * a->key_heads < 2 * j->features->cores;
}

static void write_backward(const job *j) {
    const ig_attention *a = j->attention;
    ig_view statistics = take_workspace(j, 2ULL * a->heads * a->queries);
    ig_sh_dispatch *prepare = add_dispatch(j, IG_SHADER_attention_prepare,
                                           ig_divide_up(a->queries, LANES / 4) * a->heads, false);
    SET_TENSORS(prepare, j->views[IG_ATTENTION_OUT], j->views[IG_ATTENTION_D_OUT],
                j->views[IG_ATTENTION_LOG_SUM], statistics);
    SET_SCALARS(prepare, a->stride.out, a->stride.d_out, a->queries, a->heads);

    bool partial = divides_by_query_head(j);
    operand of_keys[2] = {operand_of(j, IG_ATTENTION_D_K), operand_of(j, IG_ATTENTION_D_V)};
    uint32_t width = a->heads * a->head_size;
    for (int i = 0; partial && i < 2; i++)
        of_keys[i] = (operand){take_workspace(j, (uint64_t)a->keys * width), width};
    // The two passes overlap; the keys' groups are the longer, so they start first.
    add_tiles(j, PASS_KEYS, of_keys, partial, statistics)->barrier = true;
    const operand of_queries[2] = {operand_of(j, IG_ATTENTION_D_Q)};
    add_tiles(j, PASS_QUERIES, of_queries, false, statistics);
    if (partial) {
        uint64_t quads = ig_divide_up(a->head_size, 4) * a->keys * a->key_heads;
        ig_sh_dispatch *gather =
            add_dispatch(j, IG_SHADER_attention_gather, ig_divide_up(quads, LANES), true);
        SET_TENSORS(gather, of_keys[0].view, of_keys[1].view, j->views[IG_ATTENTION_D_K],
                    j->views[IG_ATTENTION_D_V]);
        SET_SCALARS(gather, a->stride.d_k, a->stride.d_v, a->keys, a->key_heads, j->sharing);
    }
    j->recipe->choice.matrix_units = j->shape.m != 0;
    if (j->shape.m)
        name_choice(j, "attention_matrix_backward",
                    "src/device/shaders/attention/matrix_backward.comp");
    else
        name_choice(j, "attention_plain_backward",
                    "src/device/shaders/attention/plain_backward.comp");
}

// lavapipe silently ends a shader's loops after some 30,000 turns in all.
static bool outlasts_emulator(const job *j, bool backward) {
    const ig_attention *a = j->attention;
    uint64_t streamed =
        IG_MAX(a->keys, backward ? (uint64_t)a->queries * j->sharing : 0) / j->parts;
    return j->features->software && streamed * IG_MAX(a->head_size, 64) > MOST_EMULATED_ELEMENTS;
}

bool ig_sh_attention_recipe(const ig_sh_features *features, const ig_launch *launch,
                            ig_sh_recipe *recipe) {
    const ig_attention *a = &launch->attention;
    if (a->head_size > MOST_HEAD_SIZE)
        return false;
    job j = {features,
             a,
             launch->views,
             recipe,
             launch->views[IG_ATTENTION_Q].dtype,
             .parts = IG_MAX(a->batch, 1),
             .sharing = a->heads / a->key_heads};
    j.alignment = alignment_of(&j);
    choose_tilings(&j);
    bool backward = launch->kind == IG_LAUNCH_ATTENTION_BACKWARD;
    if (outlasts_emulator(&j, backward))
        return false;
    if (backward)
        write_backward(&j);
    else
        write_forward(&j);
    return true;
}
