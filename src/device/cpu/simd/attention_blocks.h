// What the two passes of attention share.
//
// A unit is one key head of one part of the batch. Its columns are the pairs of a query and a query
// head that use it, in order of query. Scores are held a block at a time as [keys][columns], so
// that the softmax runs down vectors and never across one.
#ifndef IG_CPU_ATTENTION_BLOCKS_H
#define IG_CPU_ATTENTION_BLOCKS_H

#include "device/cpu/simd/blocks.h"

enum {
    BLOCK_COLUMNS = 96,
    BLOCK_KEYS = 96,
    SCORE_FLOATS = BLOCK_KEYS * BLOCK_COLUMNS,
};

_Static_assert(BLOCK_COLUMNS % TILE_COLUMNS == 0, "a block is whole panels");

// The indices from `first` up to, but not including, `end`.
typedef struct ig_span {
    size_t first, end;
} ig_span;

IG_INLINE ig_span ig_span_overlap(ig_span a, ig_span b) {
    size_t first = IG_MAX(a.first, b.first), end = IG_MIN(a.end, b.end);
    return (ig_span){first, IG_MAX(first, end)};
}

IG_INLINE size_t ig_length(ig_span span) {
    return span.end - span.first;
}

// The sizes of a launch, and of each of its units.
typedef struct ig_unit_sizes {
    size_t parts, units, queries, keys, columns;
    size_t group;  // query heads for each key head
    size_t padded; // the head size, in whole panels
} ig_unit_sizes;

IG_INLINE ig_unit_sizes ig_unit_sizes_of(const ig_attention *attention) {
    size_t parts = IG_MAX(attention->batch, 1U), group = attention->heads / attention->key_heads;
    return (ig_unit_sizes){.parts = parts,
                           .units = parts * attention->key_heads,
                           .queries = attention->queries / parts,
                           .keys = attention->keys / parts,
                           .columns = attention->queries / parts * group,
                           .group = group,
                           .padded = ig_round_up(attention->head_size, TILE_COLUMNS)};
}

typedef struct ig_unit {
    const ig_cpu_step *step;
    const ig_attention *attention;
    ig_unit_sizes sizes;
    size_t key_head, first_query;
    ig_span keys;
} ig_unit;

// One block of a unit's columns. Those past `count` see no keys.
typedef struct ig_columns {
    size_t first, count;
    uint32_t query[BLOCK_COLUMNS], head[BLOCK_COLUMNS];
    int32_t first_key[BLOCK_COLUMNS], end_key[BLOCK_COLUMNS];
    int32_t least_key[BLOCK_COLUMNS]; // the least `first_key` from each column on
    const int32_t *query_ranges;      // of a tree; else NULL
} ig_columns;

// The bounds of the keys that some columns see.
IG_INLINE ig_span ig_keys_seen(const ig_columns *columns, size_t first, size_t count) {
    size_t last = IG_MIN(first + count, columns->count) - 1;
    return (ig_span){(size_t)columns->least_key[first], (size_t)columns->end_key[last]};
}

// Which of the WIDTH columns from `first` on see a key.
IG_INLINE mask ig_sees(const ig_columns *columns, size_t first, size_t key) {
    int32_t end_query = columns->query_ranges ? columns->query_ranges[2 * key + 1] : INT32_MAX;
    return ((ig_ints)ig_get_floats(columns->first_key + first) <= (int32_t)key) &
           ((ig_ints)ig_get_floats(columns->end_key + first) > (int32_t)key) &
           ((ig_ints)ig_get_floats(columns->query + first) < end_query);
}

// `keys` without those at either end that lie in branches of a tree that end before the columns.
IG_INLINE ig_span ig_trim_keys(const ig_columns *columns, ig_span keys) {
    const int32_t *ranges = columns->query_ranges;
    int32_t query = (int32_t)columns->query[0];
    while (ranges && keys.first < keys.end && ranges[2 * keys.first + 1] <= query)
        keys.first++;
    while (ranges && keys.first < keys.end && ranges[2 * keys.end - 1] <= query)
        keys.end--;
    return keys;
}

// Where one column's head lies in Q, OUT or a gradient of theirs.
IG_INLINE ig_matrix ig_column_in(const ig_unit *unit, int view, size_t stride,
                                 const ig_columns *columns, size_t column) {
    return ig_corner((ig_matrix){unit->step->tensors[view], stride}, columns->query[column],
                     (size_t)columns->head[column] * unit->attention->head_size);
}

// Where the unit's head lies in K, V or a gradient of theirs, from one key on.
IG_INLINE ig_matrix ig_keys_in(const ig_unit *unit, int view, size_t stride, size_t key) {
    return ig_corner((ig_matrix){unit->step->tensors[view], stride}, key,
                     unit->key_head * unit->attention->head_size);
}

IG_INLINE float *ig_log_sum(const ig_unit *unit, size_t head, size_t query) {
    float *log_sums = (float *)unit->step->tensors[IG_ATTENTION_LOG_SUM].data;
    return log_sums + head * unit->attention->queries + query;
}

// Takes `count` floats, a whole number of vectors, from scratch memory.
IG_INLINE float *ig_take(float **scratch, size_t count) {
    *scratch += count;
    return *scratch - count;
}

#define ig_unit_of IG_IN_SET(ig_unit_of)
#define ig_find_columns IG_IN_SET(ig_find_columns)
#define ig_pack_columns IG_IN_SET(ig_pack_columns)
#define ig_score IG_IN_SET(ig_score)
#define ig_add_over_keys IG_IN_SET(ig_add_over_keys)

// Neighbouring indices lie in different parts, so that threads keep out of each other's rows.
ig_unit ig_unit_of(const ig_cpu_step *step, size_t index);
void ig_find_columns(const ig_unit *unit, size_t block, ig_columns *columns);
// Copies the columns' heads from a view into rows[column][padded], and from there into `panels`.
void ig_pack_columns(const ig_unit *unit, const ig_columns *columns, int view, size_t stride,
                     float *rows, float *panels);

// In both, `rows` is [keys][padded], and scores and weights are [keys][BLOCK_COLUMNS].
// The dot products of rows with columns, for each panel over the keys that it sees and no others.
void ig_score(const ig_unit *unit, const ig_columns *columns, ig_span keys, const float *rows,
              const float *panels, float *scores);
// Adds to sums[column][padded] the rows that each column sees, times their weights.
void ig_add_over_keys(const ig_unit *unit, const ig_columns *columns, ig_span keys,
                      const float *weights, const float *rows, float *sums);

#endif
