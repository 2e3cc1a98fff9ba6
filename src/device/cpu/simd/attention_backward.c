// The backward pass of attention.
//
// The gradients of keys and values are sums over columns, and those of queries are sums over keys.
// A task that takes a whole unit makes all three from five matmuls. Units too few to go round the
// threads are cut up twice instead, by keys for the first two and by columns for the third, which
// takes seven, except for columns whose keys all lie in one piece. Both ways add the same blocks in
// the same order, and so give the same bits.
#include "device/cpu/simd/attention_blocks.h"
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/vector_math.h"

typedef struct pass {
    ig_unit unit;
    ig_span keys, blocks; // its share of the unit's keys, and of its blocks of columns
    bool whole;
    bool for_keys;    // it makes dK and dV for its keys
    bool for_queries; // and dQ for the present columns
    float *d_k, *d_v; // [its keys][padded]

    ig_columns columns;
    float log_sum[BLOCK_COLUMNS];
    float delta[BLOCK_COLUMNS];     // the dot product of each column's OUT and D_OUT
    float *q, *d_out, *d_q;         // [columns][padded]
    float *q_panels, *d_out_panels; // the same in panels
    float *k, *v;                   // [keys][padded]
    float *weights, *d_scores;      // [keys][BLOCK_COLUMNS]
} pass;

static void load_columns(pass *p) {
    const ig_unit *unit = &p->unit;
    const ig_attention *attention = unit->attention;
    const ig_columns *columns = &p->columns;
    size_t size = attention->head_size, padded = unit->sizes.padded;
    ig_pack_columns(unit, columns, IG_ATTENTION_Q, attention->stride.q, p->q, p->q_panels);
    ig_pack_columns(unit, columns, IG_ATTENTION_D_OUT, attention->stride.d_out, p->d_out,
                    p->d_out_panels);
    for (size_t c = 0; c < columns->count; c++) {
        ig_matrix out = ig_column_in(unit, IG_ATTENTION_OUT, attention->stride.out, columns, c);
        floats sum = splat(0);
        for (size_t i = 0; i < size; i += WIDTH) {
            ig_fetch(out, ROWS_AHEAD, i);
            sum += ig_load_part(out.tensor, i, size - i) * ig_get_floats(p->d_out + c * padded + i);
        }
        p->delta[c] = sum_of(sum);
        p->log_sum[c] = *ig_log_sum(unit, columns->head[c], columns->query[c]);
    }
}

// Turns scores into weights, and the weights' gradients into those of the scaled scores.
static void differentiate_softmax(const pass *p, ig_span keys) {
    const ig_columns *columns = &p->columns;
    const float scale = p->unit.attention->scale;
    for (size_t c = 0; c < columns->count; c += WIDTH) {
        ig_span seen = ig_span_overlap(keys, ig_keys_seen(columns, c, WIDTH));
        floats log_sum = ig_get_floats(p->log_sum + c), delta = ig_get_floats(p->delta + c);
        float *weights = p->weights + c, *d_scores = p->d_scores + c;
        for (size_t key = keys.first; key < keys.end; key++) {
            size_t at = (key - keys.first) * BLOCK_COLUMNS;
            floats weight = splat(0), d_score = splat(0);
            if (key >= seen.first && key < seen.end) {
                weight = vexp(ig_get_floats(weights + at) * scale - log_sum);
                weight = (floats)((mask)weight & ig_sees(columns, c, key));
                d_score = weight * (ig_get_floats(d_scores + at) - delta);
            }
            ig_put_floats(weights + at, weight);
            ig_put_floats(d_scores + at, d_score);
        }
    }
}

// Adds to each key's row of `sums` the rows of the columns that see it, times their weights.
static void add_over_columns(const pass *p, ig_span keys, const float *weights, const float *rows,
                             float *sums) {
    const ig_columns *columns = &p->columns;
    size_t padded = p->unit.sizes.padded;
    ig_span seeing = {0, 0};
    for (size_t key = keys.first; key < keys.end; key += TILE_ROWS) {
        size_t end = IG_MIN(key + TILE_ROWS, keys.end);
        while (seeing.end < columns->count && (size_t)columns->least_key[seeing.end] < end)
            seeing.end++;
        while (seeing.first < seeing.end && (size_t)columns->end_key[seeing.first] <= key)
            seeing.first++;
        if (ig_length(seeing) == 0)
            continue;
        ig_multiply(&(ig_product){.rows = end - key,
                                  .columns = padded,
                                  .depth = ig_length(seeing),
                                  .a = weights + (key - keys.first) * BLOCK_COLUMNS + seeing.first,
                                  .a_row = BLOCK_COLUMNS,
                                  .a_step = 1,
                                  .b = rows + seeing.first * padded,
                                  .b_panel = TILE_COLUMNS,
                                  .b_step = padded,
                                  .c = sums + (key - p->keys.first) * padded,
                                  .c_row = padded,
                                  .add = true});
    }
}

static void add_block(const pass *p, ig_span keys) {
    const ig_unit *unit = &p->unit;
    const ig_attention *attention = unit->attention;
    size_t size = attention->head_size, padded = unit->sizes.padded;
    ig_pack_rows(p->k, padded, ig_keys_in(unit, IG_ATTENTION_K, attention->stride.k, keys.first),
                 ig_length(keys), size);
    ig_score(unit, &p->columns, keys, p->k, p->q_panels, p->weights);
    ig_pack_rows(p->v, padded, ig_keys_in(unit, IG_ATTENTION_V, attention->stride.v, keys.first),
                 ig_length(keys), size);
    ig_score(unit, &p->columns, keys, p->v, p->d_out_panels, p->d_scores);
    differentiate_softmax(p, keys);
    if (p->for_keys) {
        add_over_columns(p, keys, p->weights, p->d_out, p->d_v);
        add_over_columns(p, keys, p->d_scores, p->q, p->d_k);
    }
    if (p->for_queries)
        ig_add_over_keys(unit, &p->columns, keys, p->d_scores, p->k, p->d_q);
}

// Of the tasks that meet a block of columns, which sees these keys, exactly one does.
static bool makes_d_q(const pass *p, ig_span seen) {
    if (p->whole)
        return true;
    size_t size = p->unit.step->backward.piece_keys, first = p->unit.keys.first;
    bool one_piece =
        ig_length(seen) > 0 && (seen.first - first) / size == (seen.end - 1 - first) / size;
    if (!p->for_keys)
        return !one_piece;
    return one_piece && seen.first >= p->keys.first && seen.first < p->keys.end;
}

static void add_columns(pass *p, size_t block) {
    const ig_unit *unit = &p->unit;
    const ig_attention *attention = unit->attention;
    size_t padded = unit->sizes.padded;
    ig_find_columns(unit, block, &p->columns);
    ig_span all_seen = ig_keys_seen(&p->columns, 0, BLOCK_COLUMNS);
    ig_span seen = ig_span_overlap(p->keys, all_seen);
    p->for_queries = makes_d_q(p, all_seen);
    if (!p->for_keys && !p->for_queries)
        return;
    if (p->for_queries)
        memset(p->d_q, 0, p->columns.count * padded * sizeof *p->d_q);
    if (ig_length(seen) > 0)
        load_columns(p);
    for (size_t key = seen.first; key < seen.end;) {
        size_t end = key + BLOCK_KEYS - (key - unit->keys.first) % BLOCK_KEYS;
        ig_span keys = ig_trim_keys(&p->columns, (ig_span){key, IG_MIN(end, seen.end)});
        if (ig_length(keys) > 0)
            add_block(p, keys);
        key = end;
    }
    for (size_t c = 0; p->for_queries && c < p->columns.count; c++)
        ig_unpack_row(ig_column_in(unit, IG_ATTENTION_D_Q, attention->stride.d_q, &p->columns, c),
                      p->d_q + c * padded, attention->head_size, attention->scale);
}

// Whole units come first, and then the pieces of the others, those with the most work leading.
static void find_share(const ig_cpu_step *step, size_t task, pass *p) {
    ig_unit_sizes sizes = ig_unit_sizes_of(&step->launch.attention);
    size_t whole = step->backward.whole_units, cut = sizes.units - whole;
    size_t index = task < whole ? task : whole + (task - whole) % cut;
    size_t blocks = ig_divide_up(sizes.columns, BLOCK_COLUMNS);
    p->unit = ig_unit_of(step, index);
    p->keys = p->unit.keys;
    p->blocks = (ig_span){0, blocks};
    p->for_keys = true;
    p->whole = task < whole;
    if (p->whole)
        return;
    size_t piece = (task - whole) / cut;
    size_t key_pieces = step->backward.key_pieces, column_pieces = step->backward.column_pieces;
    if (piece < key_pieces) {
        p->keys.first += piece * step->backward.piece_keys;
        p->keys.end = IG_MIN(p->keys.end, p->keys.first + step->backward.piece_keys);
    } else {
        piece = key_pieces + column_pieces - 1 - piece;
        p->blocks = (ig_span){blocks * piece / column_pieces, blocks * (piece + 1) / column_pieces};
        p->for_keys = false;
    }
}

static void run_backward(const ig_cpu_step *step, size_t task, float *scratch) {
    pass p = {0};
    find_share(step, task, &p);
    const ig_unit *unit = &p.unit;
    const ig_attention *attention = unit->attention;
    size_t padded = unit->sizes.padded;
    p.weights = ig_take(&scratch, SCORE_FLOATS);
    p.d_scores = ig_take(&scratch, SCORE_FLOATS);
    p.q = ig_take(&scratch, BLOCK_COLUMNS * padded);
    p.d_out = ig_take(&scratch, BLOCK_COLUMNS * padded);
    p.d_q = ig_take(&scratch, BLOCK_COLUMNS * padded);
    p.q_panels = ig_take(&scratch, BLOCK_COLUMNS * padded);
    p.d_out_panels = ig_take(&scratch, BLOCK_COLUMNS * padded);
    p.k = ig_take(&scratch, BLOCK_KEYS * padded);
    p.v = ig_take(&scratch, BLOCK_KEYS * padded);

    size_t count = ig_length(p.keys);
    if (p.for_keys) {
        p.d_k = memset(scratch, 0, 2 * count * padded * sizeof *scratch);
        p.d_v = p.d_k + count * padded;
    }
    for (size_t block = p.blocks.first; block < p.blocks.end; block++)
        add_columns(&p, block);
    if (p.for_keys) {
        ig_unpack_rows(ig_keys_in(unit, IG_ATTENTION_D_K, attention->stride.d_k, p.keys.first),
                       p.d_k, padded, count, attention->head_size, attention->scale);
        ig_unpack_rows(ig_keys_in(unit, IG_ATTENTION_D_V, attention->stride.d_v, p.keys.first),
                       p.d_v, padded, count, attention->head_size, 1);
    }
}

void ig_plan_attention_backward(ig_cpu_step *step, size_t threads) {
    ig_unit_sizes sizes = ig_unit_sizes_of(&step->launch.attention);
    size_t cut = sizes.units % threads;
    if (7 * cut >= 5 * threads) // the last round is full enough
        cut = 0;
    size_t whole = sizes.units - cut, pieces = cut ? ig_divide_up(threads, cut) : 1;
    size_t piece_keys = ig_round_up(ig_divide_up(sizes.keys, pieces), BLOCK_KEYS);
    size_t key_pieces = ig_divide_up(sizes.keys, piece_keys);
    size_t column_pieces = IG_MIN(4 * pieces, ig_divide_up(sizes.columns, BLOCK_COLUMNS));
    size_t most_keys = whole ? sizes.keys : piece_keys;
    step->backward.whole_units = whole;
    step->backward.piece_keys = piece_keys;
    step->backward.key_pieces = key_pieces;
    step->backward.column_pieces = column_pieces;
    step->tasks = whole + cut * (key_pieces + column_pieces);
    step->scratch_floats =
        2 * SCORE_FLOATS + (5 * BLOCK_COLUMNS + 2 * BLOCK_KEYS + 2 * most_keys) * sizes.padded;
    step->run = run_backward;
    step->choice.kernel = "attention_backward";
    step->choice.source = "src/device/cpu/simd/attention_backward.c";
}
