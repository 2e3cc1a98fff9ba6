// Choosing and launching the attention kernels. See docs/internals/cuda-attention.md.
#include "device/cuda/kernels/attention.h"

#include "base/sizes.h"
#include "device/cuda/tensor_map.h"

#include <stdio.h>

_Static_assert((int)IG_CUDA_SUMMARY_ROWS == (int)IG_RANGE_BLOCK, "kernels read a tree's summaries");
_Static_assert((int)IG_CUDA_BRANCHES < (int)IG_CUDA_MOST_BRANCHES, "each stream has its counters");

enum {
    // With this many teams' worth of items for each multiprocessor, the short items fill in behind
    // the long ones.
    TEAMS_TO_BALANCE = 5,
    CACHED_BYTES = 16 << 20, // of streamed tokens, that the L2 cache can be trusted to keep
    // Up to this many keys, narrow heads go forward faster in many small blocks, which hide each
    // other's start and end. Grouped queries halve it, since only Hopper's own kernel shares keys.
    SHORT_SEQUENCE = 1024,
};

typedef struct kernel {
    const char *name;
    ig_cuda_pass pass;
    uint32_t panels, teams, step;
    bool persistent; // it is one of Hopper's own, whose blocks take item after item
} kernel;

#define PORTABLE(pass, panels, teams, step, ...) {#pass, IG_CUDA_##pass, panels, teams, step},
#define PERSISTENT(pass, panels, teams, step, ...)                                                 \
    {"PERSISTENT_" #pass, IG_CUDA_##pass, panels, teams, step, true},
static const kernel portable_kernels[] = {IG_CUDA_PORTABLE_ATTENTION(PORTABLE)};
static const kernel short_kernels[] = {IG_CUDA_SHORT_ATTENTION(PORTABLE)};
static const kernel hopper_kernels[] = {IG_CUDA_HOPPER_ATTENTION(PERSISTENT)};
_Static_assert(sizeof hopper_kernels == sizeof portable_kernels, "both cover the same cases");

static uint32_t sequences_of(const ig_attention *a) {
    return IG_MAX(a->batch, 1U);
}

// The most tokens that a row of the pass can see, as far as is known when planning.
static uint32_t longest_stream(const ig_attention *a, ig_cuda_pass pass) {
    uint32_t tokens = (pass == IG_CUDA_BY_KEYS ? a->queries : a->keys) / sequences_of(a);
    tokens = IG_MIN(tokens, a->longest ? a->longest : tokens);
    return IG_MIN(tokens, a->window ? a->window : tokens);
}

// NULL if none covers the head.
static const kernel *find_kernel(const ig_cuda_gpu *gpu, const ig_attention *a, ig_cuda_pass pass) {
    if (gpu->hopper && pass == IG_CUDA_FORWARD && a->head_size <= IG_CUDA_TILE &&
        longest_stream(a, pass) <= SHORT_SEQUENCE / (a->heads > a->key_heads ? 2 : 1))
        return short_kernels;
    const kernel *kernels = gpu->hopper ? hopper_kernels : portable_kernels;
    for (size_t i = 0; i < IG_COUNT(portable_kernels); i++)
        if (kernels[i].pass == pass && kernels[i].panels * IG_CUDA_TILE >= a->head_size)
            return &kernels[i];
    return NULL;
}

// Every kernel moves 16 bytes at a time.
static bool is_aligned(const ig_launch *launch) {
    const ig_attention *a = &launch->attention;
    const ig_view *views = launch->views;
    uint64_t elements = a->head_size | a->stride.q | a->stride.k | a->stride.v | a->stride.out;
    uint64_t bytes = views[IG_ATTENTION_Q].offset | views[IG_ATTENTION_K].offset |
                     views[IG_ATTENTION_V].offset | views[IG_ATTENTION_OUT].offset;
    if (launch->kind == IG_LAUNCH_ATTENTION_BACKWARD) {
        elements |= a->stride.d_out | a->stride.d_q | a->stride.d_k | a->stride.d_v;
        for (int view = IG_ATTENTION_D_OUT; view <= IG_ATTENTION_D_V; view++)
            bytes |= views[view].offset;
    }
    return (elements * 2 | bytes) % 16 == 0;
}

// The least divisor of `count` that is at least `wanted`, or else `count`.
static uint32_t divisor_from(uint32_t count, uint64_t wanted) {
    uint32_t divisor = (uint32_t)IG_MIN(IG_MAX(wanted, 1U), count);
    while (count % divisor != 0)
        divisor++;
    return divisor;
}

// An item of the pass by keys visits every query head in its group. When that leaves too few items
// to occupy the GPU, the group is split, and one more kernel adds up the splits. Hopper needs fewer
// items, because its pass by queries runs beside them.
static uint32_t count_splits(const ig_cuda_gpu *gpu, const ig_attention *a) {
    uint32_t rows = find_kernel(gpu, a, IG_CUDA_BY_KEYS)->teams * IG_CUDA_TILE;
    uint64_t wanted = (uint64_t)gpu->processors * (gpu->hopper ? 15 : 24) / 16;
    uint64_t items = ig_divide_up(a->keys, rows) * a->key_heads;
    uint64_t group = a->heads / a->key_heads, splits = IG_MAX(ig_divide_up(wanted, items), 1U);
    uint64_t heads_in_split = IG_MAX((group + splits / 2) / splits, 1U);
    return (uint32_t)ig_divide_up(group, heads_in_split);
}

static uint32_t padded_queries(const ig_attention *a) {
    return (uint32_t)ig_round_up(a->queries, IG_CUDA_TILE);
}

// The workspace holds the statistics, and then the partial sums of any splits.
static uint64_t statistics_bytes(const ig_attention *a) {
    return (uint64_t)padded_queries(a) * a->heads * 2 * sizeof(float);
}

static uint64_t workspace_bytes(const ig_cuda_gpu *gpu, const ig_attention *a) {
    uint64_t splits = count_splits(gpu, a);
    uint64_t sums = splits > 1 ? splits * 2 * a->keys * a->key_heads * a->head_size : 0;
    return statistics_bytes(a) + sums * sizeof(float);
}

bool ig_cuda_choose_attention(const ig_cuda_gpu *gpu, const ig_launch *launch, ig_choice *choice) {
    const ig_attention *a = &launch->attention;
    bool forward = launch->kind == IG_LAUNCH_ATTENTION;
    const kernel *k = find_kernel(gpu, a, forward ? IG_CUDA_FORWARD : IG_CUDA_BY_KEYS);
    // The kernels find a row's greatest score before they scale it, so the scale must be positive.
    if (!k || ingot_dtype_size(launch->views[IG_ATTENTION_Q].dtype) != 2 || !is_aligned(launch) ||
        !(a->scale > 0))
        return false;
    const char *source = k->persistent ? "src/device/cuda/kernels/attention_hopper.cuh"
                                       : "src/device/cuda/kernels/attention_portable.cuh";
    *choice = forward ? (ig_choice){"attention", source, true}
                      : (ig_choice){"attention_backward", source, true, workspace_bytes(gpu, a)};
    return true;
}

// Takes as many key heads together as the cache holds, and then the fewest sequences that balance.
static ig_cuda_items order_items(const ig_cuda_gpu *gpu, const ig_attention *a, ig_cuda_pass pass) {
    const kernel *k = find_kernel(gpu, a, pass);
    bool by_keys = pass == IG_CUDA_BY_KEYS;
    uint32_t heads = a->key_heads * (by_keys ? count_splits(gpu, a) : 1), group = a->heads / heads;
    uint32_t rows = by_keys ? a->keys : a->queries, sequences = sequences_of(a);
    uint64_t tiles = ig_divide_up(rows, IG_CUDA_TILE) * (by_keys ? 1 : group);
    uint64_t head_bytes = (uint64_t)longest_stream(a, pass) * a->head_size * 4;

    ig_cuda_items items = {.of_head = (uint32_t)ig_divide_up(tiles, k->teams)};
    items.count = items.of_head * heads;
    items.heads =
        divisor_from(heads, CACHED_BYTES / IG_MAX(head_bytes * (by_keys ? group : 1), 1U));
    items.blocks = IG_MIN(items.count, (uint32_t)gpu->processors);
    items.two_sided = a->tree && (!by_keys || a->window);
    // On Hopper, the pass by queries fills in behind the pass by keys.
    if (rows / sequences % IG_CUDA_TILE != 0 || tiles / sequences % k->teams != 0 ||
        (by_keys && k->persistent))
        sequences = 1;
    items.of_part = items.of_head / sequences;
    uint64_t teams = (uint64_t)items.of_part * items.heads * k->teams;
    items.parts =
        divisor_from(sequences, ig_divide_up((uint64_t)TEAMS_TO_BALANCE * gpu->processors, teams));
    return items;
}

static ig_cuda_attention arguments_of(const ig_cuda_gpu *gpu, CUstream stream,
                                      const ig_launch *launch) {
    const ig_attention *a = &launch->attention;
#define ADDRESS(view) ig_cuda_pointer(ig_cuda_address(launch->views[view]))
    ig_cuda_attention args = {
        .q = {ADDRESS(IG_ATTENTION_Q), 2 * a->stride.q},
        .k = {ADDRESS(IG_ATTENTION_K), 2 * a->stride.k},
        .v = {ADDRESS(IG_ATTENTION_V), 2 * a->stride.v},
        .out = {ADDRESS(IG_ATTENTION_OUT), 2 * a->stride.out},
        .d_out = {ADDRESS(IG_ATTENTION_D_OUT), 2 * a->stride.d_out},
        .d_q = {ADDRESS(IG_ATTENTION_D_Q), 2 * a->stride.d_q},
        .d_k = {ADDRESS(IG_ATTENTION_D_K), 2 * a->stride.d_k},
        .d_v = {ADDRESS(IG_ATTENTION_D_V), 2 * a->stride.d_v},
        .key_ranges = ADDRESS(IG_ATTENTION_KEY_RANGES),
        .query_ranges = ADDRESS(IG_ATTENTION_QUERY_RANGES),
        .log_sum = ADDRESS(IG_ATTENTION_LOG_SUM),
        .statistics = ADDRESS(IG_WORKSPACE),
        .partial_sums =
            ig_cuda_pointer(ig_cuda_address(launch->views[IG_WORKSPACE]) + statistics_bytes(a)),
        .queries = a->queries,
        .keys = a->keys,
        .heads = a->heads,
        .key_heads = a->key_heads,
        .group = a->heads / a->key_heads,
        .head_size = a->head_size,
        .splits = count_splits(gpu, a),
        .padded_queries = padded_queries(a),
        .scale = a->scale,
        .tree = a->tree,
    };
#undef ADDRESS
    while (args.branch < IG_CUDA_BRANCHES && gpu->captures[args.branch] != stream)
        args.branch++;
    for (ig_cuda_pass pass = 0; pass < IG_CUDA_PASSES; pass++)
        args.items[pass] = order_items(gpu, a, pass);
    return args;
}

static ingot_status map_tokens(ig_cuda_map *map, ig_cuda_tokens tokens, uint32_t count,
                               uint32_t heads, uint32_t head_size) {
    uint32_t box_rows = IG_CUDA_BOX_ROWS(ig_divide_up(head_size, IG_CUDA_TILE));
    ig_cuda_boxes boxes = {(uintptr_t)tokens.address, 2, count, head_size, tokens.stride, box_rows};
    return ig_cuda_map_heads(map, &boxes, heads);
}

static ingot_status map_inputs(ig_cuda_attention *a) {
    IG_TRY(map_tokens(&a->q_map, a->q, a->queries, a->heads, a->head_size));
    IG_TRY(map_tokens(&a->k_map, a->k, a->keys, a->key_heads, a->head_size));
    IG_TRY(map_tokens(&a->v_map, a->v, a->keys, a->key_heads, a->head_size));
    return a->d_out.address
               ? map_tokens(&a->d_out_map, a->d_out, a->queries, a->heads, a->head_size)
               : INGOT_OK;
}

// Completes the kernel's name with the size of the head and the type.
static ingot_status issue(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch,
                          ig_cuda_dispatch dispatch) {
    char name[64];
    snprintf(name, sizeof name, "attention_%s_%u_%s", dispatch.name,
             find_kernel(gpu, &launch->attention, IG_CUDA_FORWARD)->panels,
             ingot_dtype_name(launch->views[IG_ATTENTION_Q].dtype));
    dispatch.name = name;
    dispatch.image = ig_cuda_image_attention;
    return ig_cuda_issue(gpu, stream, &dispatch);
}

static ingot_status issue_pass(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch,
                               ig_cuda_attention *args, ig_cuda_pass pass) {
    const kernel *k = find_kernel(gpu, &launch->attention, pass);
    uint32_t copies = IG_CUDA_GRADIENTS_APART(pass, k->panels) ? 2 : 1;
    ig_cuda_dispatch dispatch = {.name = k->name, .argument = args};
    if (k->persistent) {
        IG_TRY(map_inputs(args));
        dispatch.blocks = args->items[pass].blocks;
        if (pass == IG_CUDA_BY_KEYS) // its kernel runs both backward passes
            dispatch.blocks += args->items[IG_CUDA_BY_QUERIES].blocks;
        dispatch.threads = (1 + copies * k->teams) * IG_CUDA_TEAM_THREADS;
        dispatch.shared_bytes = IG_CUDA_HOPPER_SHARED_BYTES;
    } else {
        dispatch.blocks = copies * args->items[pass].count;
        dispatch.threads = k->teams * IG_CUDA_TEAM_THREADS;
        dispatch.shared_bytes = IG_CUDA_PORTABLE_SHARED_BYTES(pass, k->panels, k->teams, k->step);
    }
    return issue(gpu, stream, launch, dispatch);
}

ingot_status ig_cuda_issue_attention(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    ig_choice choice;
    if (!ig_cuda_choose_attention(gpu, launch, &choice))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "no attention kernel takes this case");
    ig_cuda_attention args = arguments_of(gpu, stream, launch);
    if (launch->kind == IG_LAUNCH_ATTENTION)
        return issue_pass(gpu, stream, launch, &args, IG_CUDA_FORWARD);

    // The pass by keys needs the statistics, which the portable pass by queries finds as it goes.
    ig_cuda_dispatch helper = {.name = "STATISTICS",
                               .blocks = args.padded_queries / IG_CUDA_TILE * args.heads,
                               .threads = IG_CUDA_HELPER_THREADS,
                               .argument = &args};
    IG_TRY(gpu->hopper ? issue(gpu, stream, launch, helper)
                       : issue_pass(gpu, stream, launch, &args, IG_CUDA_BY_QUERIES));
    IG_TRY(issue_pass(gpu, stream, launch, &args, IG_CUDA_BY_KEYS));
    if (args.splits == 1)
        return INGOT_OK;
    helper.name = "JOIN";
    helper.blocks = (uint32_t)ig_divide_up(
        (uint64_t)args.keys * args.key_heads * args.head_size / 8, IG_CUDA_HELPER_THREADS);
    helper.layers = 2;
    return issue(gpu, stream, launch, helper);
}
