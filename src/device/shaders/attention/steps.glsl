// Which steps of STEP streamed rows a tile takes. Rows count from tile.first here.
//
// If the streamed rows have ranges too (MUTUAL), most of the steps between tile.first and tile.end
// may be hidden. The group then reads the summaries of those ranges, a step to a lane, and keeps
// two bit sets. Very long sequences have several steps to a bit.

#extension GL_KHR_memory_scope_semantics : require

const uint LIST_WORDS = MUTUAL ? 32u : 1u;

shared uint seen_steps[LIST_WORDS];   // some streamed row's range reaches the tile
shared uint masked_steps[LIST_WORDS]; // some streamed row's range leaves out part of the tile
uint rows_a_bit_log2;

#define SET_BIT(set, bit)                                                                          \
    atomicOr(set[bit / 32u], 1u << bit % 32u, gl_ScopeWorkgroup, gl_StorageSemanticsNone,          \
             gl_SemanticsRelaxed)

uint streamed_count() {
    return tile.end - tile.first;
}

// A key's range starts at the key, and a query's ends after the query, as the held rows' own ranges
// already say. So only the other end of a streamed row's range counts: its bound.
uint bound_of(uvec2 range) {
    return HOLDS_KEYS ? range.x : range.y;
}

bool is_within(uint row, uint bound) {
    return HOLDS_KEYS ? row >= bound : row < bound;
}

uint load_bound(uint row) {
    return load_word(args.streamed_ranges, 2u * streamed_row(row) + (HOLDS_KEYS ? 0u : 1u));
}

// A barrier must follow. The first step is never hidden, so it can be fetched before that.
void list_steps() {
    if (!MUTUAL)
        return;
    if (LANE < LIST_WORDS) {
        seen_steps[LANE] = 0u;
        masked_steps[LANE] = 0u;
    }
    barrier();
    uint last = streamed_count() - 1u;
    rows_a_bit_log2 = uint(findMSB(max(last / (16u * LIST_WORDS), STEP)));
    uint nearest = HOLDS_KEYS ? tile.last_row : tile.first_row;
    uint farthest = HOLDS_KEYS ? tile.first_row : tile.last_row;
    for (uint first = LANE * STEP; first <= last; first += LANES * STEP) {
        summary rows = summarise(args.streamed_ranges, tile.first + first, STEP, tile.first + last);
        uint bit = first >> rows_a_bit_log2;
        if (is_within(nearest, bound_of(rows.any)))
            SET_BIT(seen_steps, bit);
        if (!is_within(farthest, bound_of(rows.all)))
            SET_BIT(masked_steps, bit);
    }
}

// The step to take after the one at `first`. It is at least streamed_count() if none is left.
uint step_after(uint first) {
    first += STEP;
    if (!MUTUAL)
        return first;
    while (first < streamed_count()) {
        uint bit = first >> rows_a_bit_log2, ahead = seen_steps[bit / 32u] >> bit % 32u;
        if (ahead != 0u)
            return max(first, bit + uint(findLSB(ahead)) << rows_a_bit_log2);
        first = (bit | 31u) + 1u << rows_a_bit_log2;
    }
    return first;
}

bool bounds_matter(uint first) {
    if (!MUTUAL)
        return false;
    uint bit = first >> rows_a_bit_log2;
    return (masked_steps[bit / 32u] >> bit % 32u & 1u) != 0u;
}
