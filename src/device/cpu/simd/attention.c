// The forward pass of attention: a running softmax over blocks of keys.
#include "device/cpu/simd/attention_blocks.h"
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/vector_math.h"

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

void ig_plan_attention(ig_cpu_step *step, size_t threads) {
    (void)threads;
    ig_unit_sizes sizes = ig_unit_sizes_of(&step->launch.attention);
    step->tasks = sizes.units * ig_divide_up(sizes.columns, BLOCK_COLUMNS);
    step->scratch_floats = SCORE_FLOATS + (2 * BLOCK_COLUMNS + BLOCK_KEYS) * sizes.padded;
    step->run = run_blocks;
    step->choice = (ig_choice){"attention", "src/device/cpu/simd/attention.c"};
}
