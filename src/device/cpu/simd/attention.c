// The forward pass of attention: a running softmax over blocks of keys.
#include "device/cpu/simd/attention_blocks.h"
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/vector_math.h"

enum {
    FEW_QUERIES = 3, // in each part; so few would leave most of a panel empty
    RUN_KEYS = 1024, // whose values are summed apart, so that a long sum keeps its digits
};

// Finite, so that the difference of two is never NaN.
static const float LOWEST = -3e38F;

// For each column, the largest scaled score so far and the sum of the exponentials relative to it.
typedef struct softmax {
    float largest[BLOCK_COLUMNS], total[BLOCK_COLUMNS];
} softmax;

// Turns the scores of the vector of columns from `c` on into weights, zero for keys that a column
// does not see. Gives the factor by which their earlier weights shrink.
static floats weigh_columns(const ig_columns *columns, size_t c, ig_span keys, float scale,
                            float *scores, softmax *state) {
    ig_span seen = ig_span_overlap(keys, ig_keys_seen(columns, c, WIDTH));
    floats earlier = ig_get_floats(state->largest + c), largest = earlier, total = splat(0);
    for (size_t key = seen.first; key < seen.end; key++) {
        float *at = scores + (key - keys.first) * BLOCK_COLUMNS + c;
        floats score =
            vselect(ig_sees(columns, c, key), ig_get_floats(at) * scale, splat(-INFINITY));
        largest = vmax(score, largest);
        ig_put_floats(at, score);
    }
    for (size_t key = keys.first; key < keys.end; key++) {
        float *at = scores + (key - keys.first) * BLOCK_COLUMNS + c;
        floats weight =
            key >= seen.first && key < seen.end ? vexp(ig_get_floats(at) - largest) : splat(0);
        total += weight;
        ig_put_floats(at, weight);
    }
    floats shrink = vexp(earlier - largest);
    ig_put_floats(state->largest + c, largest);
    ig_put_floats(state->total + c, ig_get_floats(state->total + c) * shrink + total);
    return shrink;
}

static void scale_row(float *row, size_t count, float factor) {
    for (size_t i = 0; i < count; i += WIDTH)
        ig_put_floats(row + i, ig_get_floats(row + i) * factor);
}

IG_INLINE void write_head(const ig_unit *unit, size_t query, size_t head, const float *sums,
                          float largest, float total) {
    const ig_attention *attention = unit->attention;
    ig_matrix out = {unit->step->tensors[IG_ATTENTION_OUT], attention->stride.out};
    ig_unpack_row(ig_corner(out, query, head * attention->head_size), sums, attention->head_size,
                  total == 0 ? 0 : 1 / total);
    if (unit->step->tensors[IG_ATTENTION_LOG_SUM].data)
        *ig_log_sum(unit, head, query) = total == 0 ? 0 : largest + logf(total);
}

// A task is one block of one unit's columns. The last blocks see the most keys, so they go first.
static void run_blocks(const ig_cpu_step *step, size_t task, float *scratch) {
    const ig_attention *attention = &step->launch.attention;
    size_t blocks = ig_divide_up(ig_unit_sizes_of(attention).columns, BLOCK_COLUMNS);
    ig_unit unit = ig_unit_of(step, task / blocks);
    size_t size = attention->head_size, padded = unit.sizes.padded;
    float *scores = ig_take(&scratch, SCORE_FLOATS);
    float *q_panels = ig_take(&scratch, BLOCK_COLUMNS * padded);
    float *sums = ig_take(&scratch, BLOCK_COLUMNS * padded);
    float *rows = ig_take(&scratch, BLOCK_KEYS * padded);

    ig_columns columns;
    ig_find_columns(&unit, blocks - 1 - task % blocks, &columns);
    ig_pack_columns(&unit, &columns, IG_ATTENTION_Q, attention->stride.q, sums, q_panels);
    memset(sums, 0, columns.count * padded * sizeof *sums);
    softmax state = {{0}, {0}};
    for (size_t c = 0; c < BLOCK_COLUMNS; c++)
        state.largest[c] = LOWEST;

    ig_span seen = ig_keys_seen(&columns, 0, BLOCK_COLUMNS);
    for (size_t key = seen.first; key < seen.end; key += BLOCK_KEYS) {
        ig_span keys = ig_trim_keys(&columns, (ig_span){key, IG_MIN(key + BLOCK_KEYS, seen.end)});
        if (ig_length(keys) == 0)
            continue;
        ig_pack_rows(rows, padded,
                     ig_keys_in(&unit, IG_ATTENTION_K, attention->stride.k, keys.first),
                     ig_length(keys), size);
        ig_score(&unit, &columns, keys, rows, q_panels, scores);
        for (size_t c = 0; c < columns.count; c += WIDTH) {
            floats shrink = weigh_columns(&columns, c, keys, attention->scale, scores, &state);
            for (size_t i = 0; key > seen.first && i < WIDTH && c + i < columns.count; i++)
                scale_row(sums + (c + i) * padded, padded, shrink[i]);
        }
        ig_pack_rows(rows, padded,
                     ig_keys_in(&unit, IG_ATTENTION_V, attention->stride.v, keys.first),
                     ig_length(keys), size);
        ig_add_over_keys(&unit, &columns, keys, scores, rows, sums);
    }
    for (size_t c = 0; c < columns.count; c++)
        write_head(&unit, columns.query[c], columns.head[c], sums + c * padded, state.largest[c],
                   state.total[c]);
}

// Turns one head's `count` scores into weights in place, and gives their sum.
static float weigh_row(float *scores, size_t count, float scale, float *largest) {
    floats most = splat(LOWEST), total = splat(0);
    for (size_t i = 0; i < count; i += WIDTH) {
        floats score =
            vselect(ig_first(count - i), ig_get_floats(scores + i) * scale, splat(-INFINITY));
        most = vmax(score, most);
        ig_put_floats(scores + i, score);
    }
    *largest = max_of(most);
    for (size_t i = 0; i < count; i += WIDTH) {
        floats weight = vexp(ig_get_floats(scores + i) - *largest);
        total += weight;
        ig_put_floats(scores + i, weight);
    }
    return sum_of(total);
}

// Adds to the matmul's result a run of keys at a time. `run` is scratch of the result's size.
static void add_values(ig_thin_product product, float *run) {
    float *sums = product.c;
    size_t keys = product.depth, count = product.rows * product.c_row;
    product.c = run;
    for (size_t key = 0; key < keys; key += RUN_KEYS) {
        ig_thin_product part = product;
        part.depth = IG_MIN(keys - key, (size_t)RUN_KEYS);
        part.a += key;
        part.b = ig_corner(product.b, key, 0);
        memset(run, 0, count * sizeof *run);
        ig_add_combinations(&part);
        for (size_t i = 0; i < count; i += WIDTH)
            ig_put_floats(sums + i, ig_get_floats(sums + i) + ig_get_floats(run + i));
    }
}

// A task is some heads of one query, whose scores are few enough to hold whole.
static void run_few(const ig_cpu_step *step, size_t task, float *scratch) {
    const ig_attention *attention = &step->launch.attention;
    ig_unit_sizes sizes = ig_unit_sizes_of(attention);
    size_t heads = step->heads_together, size = attention->head_size, padded = sizes.padded;
    size_t query = task * heads / attention->heads, head = task * heads % attention->heads;
    ig_unit unit = ig_unit_of(step, head / sizes.group * sizes.parts + query / sizes.queries);
    ig_span keys = ig_keys_of_query(&unit, query);
    size_t count = ig_length(keys), score_row = ig_round_up(count, WIDTH);
    float *q = ig_take(&scratch, heads * padded);
    float *run = ig_take(&scratch, heads * padded);
    float *sums = ig_take(&scratch, heads * padded);
    float *scores = ig_take(&scratch, heads * score_row);
    float *largest = scratch, *total = largest + heads;

    ig_cpu_tensor first_head =
        ig_from(step->tensors[IG_ATTENTION_Q], query * attention->stride.q + head * size);
    ig_pack_rows(q, padded, (ig_matrix){first_head, size}, heads, size);
    memset(sums, 0, heads * (padded + score_row) * sizeof *sums); // and the scores
    size_t first = count ? keys.first : 0;
    ig_matrix k = ig_keys_in(&unit, IG_ATTENTION_K, attention->stride.k, first);
    ig_matrix v = ig_keys_in(&unit, IG_ATTENTION_V, attention->stride.v, first);
    ig_add_dots(&(ig_thin_product){heads, count, size, q, padded, k, scores, score_row});
    for (size_t h = 0; h < heads; h++)
        total[h] = weigh_row(scores + h * score_row, count, attention->scale, &largest[h]);
    add_values((ig_thin_product){heads, size, count, scores, score_row, v, sums, padded}, run);
    for (size_t h = 0; h < heads; h++)
        write_head(&unit, query, head + h, sums + h * padded, largest[h], total[h]);
}

void ig_plan_attention(ig_cpu_step *step, size_t threads) {
    const ig_attention *attention = &step->launch.attention;
    ig_unit_sizes sizes = ig_unit_sizes_of(attention);
    step->choice.source = "src/device/cpu/simd/attention.c";
    if (sizes.queries > FEW_QUERIES || attention->tree) {
        step->tasks = sizes.units * ig_divide_up(sizes.columns, BLOCK_COLUMNS);
        step->scratch_floats = SCORE_FLOATS + (2 * BLOCK_COLUMNS + BLOCK_KEYS) * sizes.padded;
        step->run = run_blocks;
        step->choice.kernel = "attention";
        return;
    }
    // Heads that share keys read them once, unless that would leave threads with nothing to do.
    size_t heads = sizes.units * sizes.queries >= threads ? sizes.group : 1;
    step->heads_together = heads;
    step->tasks = (size_t)attention->queries * attention->heads / heads;
    step->scratch_floats = heads * (3 * sizes.padded + ig_round_up(sizes.keys, WIDTH) + 2);
    step->run = run_few;
    step->choice.kernel = "attention_decode";
}
