// Attention over a paged cache: a running softmax over blocks of keys. A task takes one run of
// queries, for the heads that share a key head. Each pair of a query and a head is a row of scores.
#include "device/cpu/simd/blocks.h"
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/vector_math.h"

enum {
    KEYS_AT_ONCE = 8 * IG_PAGE_KEYS,
    FEW_QUERIES = 2, // in a run; for so few, packing the keys would cost more than it saves
};

_Static_assert(KEYS_AT_ONCE % TILE_COLUMNS == 0, "a block is whole panels");

typedef struct run {
    const ig_cpu_step *step;
    const ig_paged *sizes;
    const int32_t *ranges; // of its queries
    const int32_t *pages;  // of its sequence, or NULL
    const float *sinks;    // of its heads, or NULL
    size_t queries, heads, rows, key_head, padded;
    float *q, *sums, *added; // [rows][padded]
    float *scores;           // [rows][KEYS_AT_ONCE]
    float *packed, *panels;  // [KEYS_AT_ONCE][padded]
    float *level, *total;    // [rows]: the largest score so far, and the weights relative to it
} run;

static size_t padded_size(const ig_paged *sizes) {
    return ig_round_up(sizes->head_size, TILE_COLUMNS);
}

// Gives how many of the keys from `key` to `end` lie in the first one's page, and where that is.
static size_t find_keys(const run *r, int view, size_t key, size_t end, ig_matrix *found) {
    const ig_paged *p = r->sizes;
    size_t page = r->pages ? (uint32_t)r->pages[key / IG_PAGE_KEYS] : key / IG_PAGE_KEYS;
    size_t place = key % IG_PAGE_KEYS;
    size_t first = IG_MIN(page, p->pages - 1) * p->stride.page + r->key_head * p->stride.head;
    *found =
        ig_corner((ig_matrix){ig_from(r->step->tensors[view], first), p->stride.key}, place, 0);
    return IG_MIN(IG_PAGE_KEYS - place, end - key);
}

static void pack_keys(const run *r, int view, size_t first, size_t end) {
    ig_matrix keys;
    for (size_t key = first, count; key < end; key += count) {
        count = find_keys(r, view, key, end, &keys);
        ig_pack_rows(r->packed + (key - first) * r->padded, r->padded, keys, count,
                     r->sizes->head_size);
    }
}

// Pages lie anywhere, so the hardware cannot guess the next.
static void fetch_keys(const run *r, int view, size_t key, size_t end) {
    ig_matrix keys;
    size_t count = key < end ? find_keys(r, view, key, end, &keys) : 0;
    for (size_t row = 0; row < count; row++)
        for (size_t column = 0; column < r->sizes->head_size; column += CACHE_LINE / sizeof(float))
            ig_fetch(keys, row, column);
}

static void score(const run *r, size_t first, size_t end) {
    size_t size = r->sizes->head_size;
    if (r->queries > FEW_QUERIES) {
        pack_keys(r, IG_PAGED_K, first, end);
        ig_pack_panels_transposed(r->panels, ig_f32_matrix(r->packed, r->padded), size,
                                  end - first);
        ig_multiply(&(ig_product){r->rows, ig_round_up(end - first, TILE_COLUMNS), size, r->q,
                                  .a_row = r->padded, .a_step = 1, .b = r->panels,
                                  .b_panel = size * TILE_COLUMNS, .b_step = TILE_COLUMNS,
                                  .c = r->scores, .c_row = KEYS_AT_ONCE});
        return;
    }
    memset(r->scores, 0, r->rows * KEYS_AT_ONCE * sizeof(float));
    ig_matrix keys;
    for (size_t key = first, count; key < end; key += count) {
        count = find_keys(r, IG_PAGED_K, key, end, &keys);
        fetch_keys(r, IG_PAGED_K, key + count, end);
        fetch_keys(r, IG_PAGED_V, key, end);
        ig_add_dots(&(ig_thin_product){r->rows, count, size, r->q, r->padded, keys,
                                       r->scores + (key - first), KEYS_AT_ONCE});
    }
}

// Turns a row's scores into weights, and gives the factor by which its earlier weights shrink.
static float weigh(const run *r, size_t row, size_t first, size_t end) {
    const int32_t *range = r->ranges + 2 * (row / r->heads);
    float *scores = r->scores + row * KEYS_AT_ONCE;
    floats from = splat((float)(range[0] - (int64_t)first) - 0.5F);
    floats to = splat((float)(range[1] - (int64_t)first));
    floats most = splat(r->level[row]), total = splat(0);
    for (size_t i = 0; i < end - first; i += WIDTH) {
        floats keys = iota() + (float)i;
        floats scaled = vselect((keys > from) & (keys < to),
                                ig_get_floats(scores + i) * r->sizes->scale, splat(-INFINITY));
        most = vmax(scaled, most);
        ig_put_floats(scores + i, scaled);
    }
    float level = max_of(most), shrink = vexp(splat(r->level[row] - level))[0];
    for (size_t i = 0; i < end - first; i += WIDTH) {
        floats weights = vexp(ig_get_floats(scores + i) - level);
        total += weights;
        ig_put_floats(scores + i, weights);
    }
    r->level[row] = level;
    r->total[row] = r->total[row] * shrink + sum_of(total);
    return shrink;
}

// A block's values are summed apart from the earlier ones, so that a long sum keeps its digits.
static void sum_values(const run *r, size_t first, size_t end) {
    if (r->queries > FEW_QUERIES) {
        pack_keys(r, IG_PAGED_V, first, end);
        ig_multiply(&(ig_product){r->rows, r->padded, end - first, r->scores, .a_row = KEYS_AT_ONCE,
                                  .a_step = 1, .b = r->packed, .b_panel = TILE_COLUMNS,
                                  .b_step = r->padded, .c = r->added, .c_row = r->padded});
        return;
    }
    memset(r->added, 0, r->rows * r->padded * sizeof(float));
    ig_matrix values;
    for (size_t key = first, count; key < end; key += count) {
        count = find_keys(r, IG_PAGED_V, key, end, &values);
        ig_add_combinations(&(ig_thin_product){r->rows, r->sizes->head_size, count,
                                               r->scores + (key - first), KEYS_AT_ONCE, values,
                                               r->added, r->padded});
    }
}

static void attend(const run *r) {
    memset(r->sums, 0, r->rows * r->padded * sizeof(float));
    for (size_t row = 0; row < r->rows; row++) {
        r->level[row] = -3e38F; // finite, so that the difference of two is never NaN
        if (r->sinks)
            r->level[row] = fmaxf(r->level[row], r->sinks[row % r->heads]);
        r->total[row] = r->sinks ? 1 : 0;
    }
    size_t last = (size_t)r->ranges[2 * r->queries - 1];
    for (size_t first = (size_t)r->ranges[0], end; first < last; first = end) {
        end = IG_MIN(first - first % IG_PAGE_KEYS + KEYS_AT_ONCE, last);
        score(r, first, end);
        for (size_t row = 0; row < r->rows; row++) {
            float shrink = weigh(r, row, first, end), *sums = r->sums + row * r->padded;
            for (size_t i = 0; i < r->padded; i += WIDTH)
                ig_put_floats(sums + i, ig_get_floats(sums + i) * shrink);
        }
        sum_values(r, first, end);
        for (size_t i = 0; i < r->rows * r->padded; i += WIDTH)
            ig_put_floats(r->sums + i, ig_get_floats(r->sums + i) + ig_get_floats(r->added + i));
    }
}

// One query's heads in Q or OUT, as rows.
static ig_matrix heads_in(const run *r, int view, size_t stride, size_t query, size_t head) {
    size_t size = r->sizes->head_size;
    return (ig_matrix){ig_from(r->step->tensors[view], query * stride + head * size), size};
}

static void run_task(const ig_cpu_step *step, size_t task, float *scratch) {
    const ig_paged *p = &step->launch.paged;
    const int32_t *runs = (const int32_t *)step->tensors[IG_PAGED_RUNS].data;
    const float *sinks = (const float *)step->tensors[IG_PAGED_SINKS].data;
    size_t heads = step->heads_together;
    size_t query = task * heads / p->heads, head = task * heads % p->heads;
    run r = {step,
             p,
             (const int32_t *)step->tensors[IG_PAGED_RANGES].data + 2 * query,
             runs ? (const int32_t *)step->tensors[IG_PAGED_TABLE].data + runs[2 * query] : NULL,
             .sinks = sinks ? sinks + head : NULL,
             .queries = runs ? (size_t)runs[2 * query + 1] : 1,
             .heads = heads,
             .key_head = head / (p->heads / p->key_heads),
             .padded = padded_size(p)};
    r.rows = r.queries * heads;
    if (r.rows == 0)
        return;
    r.q = scratch;
    r.sums = r.q + r.rows * r.padded;
    r.added = r.sums + r.rows * r.padded;
    r.scores = r.added + r.rows * r.padded;
    r.packed = r.scores + r.rows * KEYS_AT_ONCE;
    r.panels = r.packed + KEYS_AT_ONCE * r.padded;
    r.level = r.panels + KEYS_AT_ONCE * r.padded;
    r.total = r.level + r.rows;
    for (size_t i = 0; i < r.queries; i++)
        ig_pack_rows(r.q + i * heads * r.padded, r.padded,
                     heads_in(&r, IG_PAGED_Q, p->stride.q, query + i, head), heads, p->head_size);
    attend(&r);
    for (size_t row = 0; row < r.rows; row++)
        ig_unpack_row(
            heads_in(&r, IG_PAGED_OUT, p->stride.out, query + row / heads, head + row % heads),
            r.sums + row * r.padded, p->head_size, r.total[row] == 0 ? 0 : 1 / r.total[row]);
}

void ig_plan_paged_attention(ig_cpu_step *step, size_t threads) {
    const ig_paged *p = &step->launch.paged;
    // Heads that share keys read them once, unless that would leave threads with nothing to do.
    size_t heads = (size_t)p->queries * p->key_heads >= threads ? p->heads / p->key_heads : 1;
    size_t rows = heads * ig_longest_run(p), padded = padded_size(p);
    step->heads_together = heads;
    step->tasks = (size_t)p->queries * p->heads / heads;
    step->scratch_floats = rows * (3 * padded + KEYS_AT_ONCE + 2) + padded * 2 * KEYS_AT_ONCE;
    step->run = run_task;
    step->choice = (ig_choice){"paged_attention", "src/device/cpu/simd/paged.c"};
}
