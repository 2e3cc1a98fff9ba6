#include "device/cpu/simd/attention_blocks.h"

ig_unit ig_unit_of(const ig_cpu_step *step, size_t index) {
    const ig_attention *attention = &step->launch.attention;
    ig_unit_sizes sizes = ig_unit_sizes_of(attention);
    size_t part = index % sizes.parts;
    return (ig_unit){.step = step,
                     .attention = attention,
                     .sizes = sizes,
                     .key_head = index / sizes.parts,
                     .first_query = part * sizes.queries,
                     .keys = {part * sizes.keys, (part + 1) * sizes.keys}};
}

// Ranges may come from a user's tensor, so they are kept inside the unit whatever they hold.
static ig_span keys_of_query(const ig_unit *unit, size_t query) {
    const int32_t *range =
        (const int32_t *)unit->step->tensors[IG_ATTENTION_KEY_RANGES].data + 2 * query;
    size_t first = IG_MIN((size_t)IG_MAX(range[0], 0), unit->keys.end);
    return ig_span_overlap((ig_span){first, (size_t)IG_MAX(range[1], 0)}, unit->keys);
}

void ig_find_columns(const ig_unit *unit, size_t block, ig_columns *columns) {
    size_t group = unit->sizes.group, first = block * BLOCK_COLUMNS;
    *columns = (ig_columns){first, IG_MIN(unit->sizes.columns - first, (size_t)BLOCK_COLUMNS)};
    size_t query = unit->first_query + first / group, member = first % group;
    for (size_t c = 0; c < columns->count; c++) {
        ig_span keys = keys_of_query(unit, query);
        columns->query[c] = (uint32_t)query;
        columns->head[c] = (uint32_t)(unit->key_head * group + member);
        columns->first_key[c] = (int32_t)keys.first;
        columns->end_key[c] = (int32_t)keys.end;
        if (++member == group) {
            member = 0;
            query++;
        }
    }
    int32_t least = INT32_MAX;
    for (size_t c = columns->count; c-- > 0;)
        columns->least_key[c] = least = IG_MIN(least, columns->first_key[c]);
    if (unit->attention->tree)
        columns->query_ranges =
            (const int32_t *)unit->step->tensors[IG_ATTENTION_QUERY_RANGES].data;
}

void ig_pack_columns(const ig_unit *unit, const ig_columns *columns, int view, size_t stride,
                     float *rows, float *panels) {
    size_t size = unit->attention->head_size, padded = unit->sizes.padded;
    for (size_t c = 0; c < columns->count; c++)
        ig_pack_row(rows + c * padded, padded, ig_column_in(unit, view, stride, columns, c), size);
    ig_pack_panels_transposed(panels, ig_f32_matrix(rows, padded), size, columns->count);
}

void ig_score(const ig_unit *unit, const ig_columns *columns, ig_span keys, const float *rows,
              const float *panels, float *scores) {
    size_t size = unit->attention->head_size, padded = unit->sizes.padded;
    for (size_t c = 0; c < columns->count; c += TILE_COLUMNS) {
        ig_span seen = ig_span_overlap(keys, ig_keys_seen(columns, c, TILE_COLUMNS));
        if (ig_length(seen) == 0)
            continue;
        size_t skipped = seen.first - keys.first;
        ig_multiply(&(ig_product){.rows = ig_length(seen),
                                  .columns = TILE_COLUMNS,
                                  .depth = size,
                                  .a = rows + skipped * padded,
                                  .a_row = padded,
                                  .a_step = 1,
                                  .b = panels + c * size,
                                  .b_step = TILE_COLUMNS,
                                  .c = scores + skipped * BLOCK_COLUMNS + c,
                                  .c_row = BLOCK_COLUMNS});
    }
}

void ig_add_over_keys(const ig_unit *unit, const ig_columns *columns, ig_span keys,
                      const float *weights, const float *rows, float *sums) {
    size_t padded = unit->sizes.padded;
    for (size_t c = 0; c < columns->count; c += TILE_ROWS) {
        ig_span seen = ig_span_overlap(keys, ig_keys_seen(columns, c, TILE_ROWS));
        if (ig_length(seen) == 0)
            continue;
        size_t skipped = seen.first - keys.first;
        ig_multiply(&(ig_product){.rows = IG_MIN(columns->count - c, (size_t)TILE_ROWS),
                                  .columns = padded,
                                  .depth = ig_length(seen),
                                  .a = weights + skipped * BLOCK_COLUMNS + c,
                                  .a_row = 1,
                                  .a_step = BLOCK_COLUMNS,
                                  .b = rows + skipped * padded,
                                  .b_panel = TILE_COLUMNS,
                                  .b_step = padded,
                                  .c = sums + c * padded,
                                  .c_row = padded,
                                  .add = true});
    }
}
