#include "support/attention.h"

#include "base/dtype.h"
#include "base/random.h"
#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static uint64_t bytes_of(const attention_tensor *tensor) {
    uint64_t elements = (uint64_t)(tensor->rows - 1) * tensor->stride + tensor->columns;
    return elements * ingot_dtype_size(tensor->dtype);
}

// Leaves a gap after each tensor, where a stray write shows.
static void place(attention_problem *problem, int view, attention_tensor tensor, uint32_t shift) {
    tensor.offset = problem->bytes + shift * ingot_dtype_size(tensor.dtype);
    problem->tensors[view] = tensor;
    problem->bytes = ig_round_up(tensor.offset + bytes_of(&tensor) + 1, IG_ALIGNMENT);
}

static void place_rows(attention_problem *problem, int view, attention_tensor tensor,
                       attention_layout layout) {
    uint32_t gap = layout == LAYOUT_GAPS ? 8 * (view + 1) : layout == LAYOUT_ODD ? 2 * view + 1 : 0;
    tensor.stride = tensor.columns + gap;
    place(problem, view, tensor, gap);
}

// Q, K and V, or their gradients, from the view `first` on.
static void place_three(attention_problem *problem, int first, attention_layout layout,
                        ingot_dtype dtype) {
    const ig_attention *a = &problem->attention;
    uint32_t wide = a->heads * a->head_size, narrow = a->key_heads * a->head_size;
    uint32_t column = 0;
    uint64_t start = problem->bytes, end = start;
    for (int i = 0; i < 3; i++) {
        attention_tensor tensor = {0, i ? a->keys : a->queries, i ? narrow : wide,
                                   wide + 2 * narrow, dtype};
        if (layout == LAYOUT_FUSED) {
            problem->bytes = start;
            place(problem, first + i, tensor, column);
            column += tensor.columns;
        } else {
            place_rows(problem, first + i, tensor, layout);
        }
        end = IG_MAX(end, problem->bytes);
    }
    problem->bytes = end;
}

static void place_all(attention_problem *problem, attention_layout layout, ingot_dtype dtype) {
    ig_attention *a = &problem->attention;
    attention_tensor out = {0, a->queries, a->heads * a->head_size, 0, dtype};
    place_three(problem, IG_ATTENTION_Q, layout, dtype);
    place_rows(problem, IG_ATTENTION_OUT, out, layout);
    place_rows(problem, IG_ATTENTION_D_OUT, out, layout);
    place_three(problem, IG_ATTENTION_D_Q, layout, dtype);
    place(problem, IG_ATTENTION_KEY_RANGES,
          (attention_tensor){0, ig_range_pairs(a->queries, a->tree), 2, 2, INGOT_I32}, 0);
    place(problem, IG_ATTENTION_QUERY_RANGES,
          (attention_tensor){0, ig_range_pairs(a->keys, a->tree), 2, 2, INGOT_I32}, 0);
    place(problem, IG_ATTENTION_LOG_SUM,
          (attention_tensor){0, a->heads, a->queries, a->queries, INGOT_F32}, 0);

    const attention_tensor *tensors = problem->tensors;
    a->stride.q = tensors[IG_ATTENTION_Q].stride;
    a->stride.k = tensors[IG_ATTENTION_K].stride;
    a->stride.v = tensors[IG_ATTENTION_V].stride;
    a->stride.out = tensors[IG_ATTENTION_OUT].stride;
    a->stride.d_out = tensors[IG_ATTENTION_D_OUT].stride;
    a->stride.d_q = tensors[IG_ATTENTION_D_Q].stride;
    a->stride.d_k = tensors[IG_ATTENTION_D_K].stride;
    a->stride.d_v = tensors[IG_ATTENTION_D_V].stride;
}

// The sum of four uniform numbers is normal enough, and quick.
static void fill_normal(attention_problem *problem, int view, ig_random *random) {
    const attention_tensor *tensor = &problem->tensors[view];
    size_t size = ingot_dtype_size(tensor->dtype);
    float values[256];
    for (uint64_t row = 0; row < tensor->rows; row++) {
        for (uint32_t column = 0; column < tensor->columns; column += IG_COUNT(values)) {
            size_t count = IG_MIN(IG_COUNT(values), tensor->columns - column);
            for (size_t i = 0; i < count; i++) {
                uint64_t bits = ig_random_next(random);
                uint64_t sum =
                    (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
                values[i] = ((float)sum / 65535 - 2) * sqrtf(3);
            }
            ig_convert(problem->image + tensor->offset + (row * tensor->stride + column) * size,
                       tensor->dtype, values, INGOT_F32, count);
        }
    }
}

static void fill_key_ranges(const attention_case *spec, int32_t part, int32_t keys,
                            ig_random *random, int32_t *ranges) {
    int32_t queries = spec->queries;
    int32_t filled = spec->cached ? IG_MAX((int32_t)spec->cached - 7 * part, 0) : keys;
    // The second part is all padding.
    int32_t real = !spec->real_lengths ? filled
                   : part == 1         ? 0
                                       : 1 + (int32_t)ig_random_below(random, keys);
    int32_t start = 0, next_start = 0;
    for (int32_t query = 0; query < queries; query++) {
        int32_t position = filled - queries + query;
        if (spec->packed && query == next_start) {
            start = query;
            next_start += 1 + (int32_t)ig_random_below(random, spec->packed);
        }
        int32_t end = IG_MAX(IG_MIN(spec->causal ? position + 1 : keys, real), 0);
        int32_t first = spec->window ? IG_MAX(start, position + 1 - (int32_t)spec->window) : start;
        if (spec->blind_padding && position >= real)
            first = end;
        ranges[2 * query] = part * keys + IG_MIN(first, end);
        ranges[2 * query + 1] = part * keys + end;
    }
}

static void fill_query_ranges(const attention_problem *problem) {
    const int32_t *key_ranges = attention_ranges(problem, IG_ATTENTION_KEY_RANGES);
    int32_t *ranges = attention_ranges(problem, IG_ATTENTION_QUERY_RANGES);
    int32_t queries = problem->attention.queries, first = 0, end = 0;
    for (int32_t key = 0; key < (int32_t)problem->attention.keys; key++) {
        while (first < queries && key_ranges[2 * first + 1] <= key)
            first++;
        while (end < queries && key_ranges[2 * end] <= key)
            end++;
        ranges[2 * key] = first;
        ranges[2 * key + 1] = end;
    }
}

// Appends the summaries that IG_RANGE_BLOCK describes.
static void summarize(int32_t *ranges, size_t rows) {
    for (size_t row = 0; row < rows; row++) {
        int32_t *summary = ranges + 2 * rows + row / IG_RANGE_BLOCK * 4;
        int32_t first = ranges[2 * row], end = ranges[2 * row + 1];
        bool starts = row % IG_RANGE_BLOCK == 0;
        summary[0] = starts ? first : IG_MIN(summary[0], first);
        summary[1] = starts ? end : IG_MAX(summary[1], end);
        summary[2] = starts ? first : IG_MAX(summary[2], first);
        summary[3] = starts ? end : IG_MIN(summary[3], end);
    }
}

// Walks the trees depth first, holding the path from the root to the present token.
static bool fill_tree_ranges(const attention_problem *problem, const attention_case *spec,
                             ig_random *random) {
    int32_t *key_ranges = attention_ranges(problem, IG_ATTENTION_KEY_RANGES);
    int32_t *query_ranges = attention_ranges(problem, IG_ATTENTION_QUERY_RANGES);
    size_t *path = calloc(spec->queries, sizeof *path);
    size_t depth = 0, run_end = spec->trunk;
    for (size_t token = 0; path && token < spec->queries; token++) {
        if (token == run_end) {
            bool new_tree = spec->packed && ig_random_below(random, 8) == 0;
            depth = new_tree ? 0 : spec->packed ? ig_random_below(random, depth + 1) : spec->trunk;
            run_end += spec->packed ? 1 + ig_random_below(random, spec->packed) : spec->branch;
        }
        path[depth++] = token;
        size_t first = spec->window && depth > spec->window ? depth - spec->window : 0;
        key_ranges[2 * token] = (int32_t)path[first];
        key_ranges[2 * token + 1] = (int32_t)token + 1;
        query_ranges[2 * token] = (int32_t)token;
        for (size_t i = first; i < depth; i++)
            query_ranges[2 * path[i] + 1] = (int32_t)token + 1;
    }
    summarize(key_ranges, spec->queries);
    summarize(query_ranges, spec->queries);
    bool filled = path != NULL;
    free(path);
    return filled;
}

bool attention_problem_init(attention_problem *problem, const attention_case *spec,
                            ingot_dtype dtype) {
    uint32_t keys = spec->keys ? spec->keys : spec->queries;
    ig_attention attention = {
        .queries = spec->batch * spec->queries,
        .keys = spec->batch * keys,
        .heads = spec->heads,
        .key_heads = spec->key_heads,
        .head_size = spec->head_size,
        .scale = (spec->sharpness ? spec->sharpness : 1) / sqrtf(spec->head_size),
        .batch = spec->batch,
        .window = spec->window,
        .causal = spec->causal,
        .packed = spec->packed || spec->tree,
        .run_time = spec->packed || spec->tree || spec->cached || spec->real_lengths,
        .tree = spec->tree,
    };
    *problem = (attention_problem){.attention = attention};
    place_all(problem, spec->layout, dtype);
    problem->image = malloc(problem->bytes);
    if (!problem->image)
        return false;
    memset(problem->image, ATTENTION_POISON, problem->bytes);

    ig_random random = {keys + spec->head_size};
    int32_t *ranges = attention_ranges(problem, IG_ATTENTION_KEY_RANGES);
    if (!spec->tree) {
        for (uint32_t part = 0; part < spec->batch; part++)
            fill_key_ranges(spec, part, keys, &random, ranges + 2 * part * spec->queries);
        fill_query_ranges(problem);
    } else if (!fill_tree_ranges(problem, spec, &random)) {
        free(problem->image);
        return false;
    }
    const int inputs[] = {IG_ATTENTION_Q, IG_ATTENTION_K, IG_ATTENTION_V, IG_ATTENTION_D_OUT};
    for (size_t i = 0; i < IG_COUNT(inputs); i++)
        fill_normal(problem, inputs[i], &random);
    return true;
}

int32_t *attention_ranges(const attention_problem *problem, int view) {
    return (int32_t *)(problem->image + problem->tensors[view].offset);
}

bool attention_sees(const attention_problem *problem, int32_t query, int32_t key) {
    const int32_t *keys = attention_ranges(problem, IG_ATTENTION_KEY_RANGES) + 2 * (size_t)query;
    const int32_t *queries = attention_ranges(problem, IG_ATTENTION_QUERY_RANGES) + 2 * (size_t)key;
    return key >= keys[0] && key < keys[1] && query >= queries[0] && query < queries[1];
}

ig_launch attention_launch(const attention_problem *problem, ig_launch_kind kind,
                           ig_buffer *buffer) {
    ig_launch launch = {.kind = kind, .label = "attention", .attention = problem->attention};
    int last = kind == IG_LAUNCH_ATTENTION ? IG_ATTENTION_LOG_SUM : IG_ATTENTION_D_V;
    for (int view = 0; view <= last; view++) {
        const attention_tensor *tensor = &problem->tensors[view];
        launch.views[view] = (ig_view){buffer, tensor->offset, bytes_of(tensor), tensor->dtype};
    }
    if (kind == IG_LAUNCH_ATTENTION && !launch.attention.tree)
        launch.views[IG_ATTENTION_QUERY_RANGES] = (ig_view){0};
    return launch;
}
