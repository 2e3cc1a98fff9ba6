// Which steps of STEP streamed rows a tile takes. Rows count from tile.first here.
//
// If the streamed rows have ranges too (MUTUAL), most of the steps between tile.first and tile.end
// may be hidden. The group then reads the summaries of those ranges, a block to a lane, and keeps
// two bit sets. Very long sequences have several steps to a bit.

#extension GL_KHR_memory_scope_semantics : require

// Each array is a multiple of 16 bytes. NVIDIA's compiler packs shared variables tightly, and then
// loads matrices from those that follow as if they were aligned.
const uint LIST_WORDS = MUTUAL ? 32u : 4u;

shared uint seen_steps[LIST_WORDS];   // some streamed row's range reaches the tile
shared uint masked_steps[LIST_WORDS]; // some streamed row's range leaves out part of the tile
shared uint end_of_masked[4];         // only the first is used
uint rows_a_bit_log2;
uint plain_from = 0u; // every step from here on is seen whole, so the sets need not be read
uvec2 first_bounds;

#define RELAXED gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed

uint streamed_count() {
    return tile.end - tile.first;
}

// A key's range starts at the key, and a query's ends after the query, as the held rows' own ranges
// already say. So only the other end of a streamed row's range counts: its bound.
uint load_bound(uint row) {
    return load_word(args.streamed_ranges, 2u * row + (HOLDS_KEYS ? 0u : 1u));
}

bool is_within(uint row, uint bound) {
    return HOLDS_KEYS ? row >= bound : row < bound;
}

// Blocks are counted from the held rows outwards, since that needs nothing from memory.
uint block_at(uint distance) {
    uint own = (HOLDS_KEYS ? tile.first_row : tile.last_row) / RANGE_BLOCK;
    return HOLDS_KEYS ? own + distance : own - distance;
}

// The loosest and the tightest bound in a block. A block that does not exist may give anything.
uvec2 load_block_bounds(uint block) {
    uint at = args.queries + 2u * min(block, (args.queries - 1u) / RANGE_BLOCK);
    return uvec2(load_bound(at), load_bound(at + 1u));
}

// The list is made in three parts, which hide behind the tile's other loads. A barrier must
// separate each from the next.
void start_list() {
    if (!MUTUAL)
        return;
    first_bounds = load_block_bounds(block_at(LANE));
    if (LANE < LIST_WORDS) {
        seen_steps[LANE] = 0u;
        masked_steps[LANE] = 0u;
    }
    if (LANE == 0u)
        end_of_masked[0] = 0u;
}

void list_row(uint row, uvec2 bounds) {
    uint bit = row >> rows_a_bit_log2;
    if (is_within(HOLDS_KEYS ? tile.last_row : tile.first_row, bounds.x))
        atomicOr(seen_steps[bit / 32u], 1u << bit % 32u, RELAXED);
    if (!is_within(HOLDS_KEYS ? tile.first_row : tile.last_row, bounds.y)) {
        atomicOr(masked_steps[bit / 32u], 1u << bit % 32u, RELAXED);
        atomicMax(end_of_masked[0], row + 1u, RELAXED);
    }
}

void fill_list() {
    if (!MUTUAL)
        return;
    rows_a_bit_log2 = uint(findMSB(max((streamed_count() - 1u) / (16u * LIST_WORDS), STEP)));
    uint blocks = (tile.end - 1u) / RANGE_BLOCK - tile.first / RANGE_BLOCK + 1u;
    for (uint distance = LANE; distance < blocks; distance += LANES) {
        uint first = block_at(distance) * RANGE_BLOCK;
        uvec2 bounds = distance < LANES ? first_bounds : load_block_bounds(block_at(distance));
        // A block is no longer than a step, so its two ends are in all the steps that it meets.
        list_row(max(first, tile.first) - tile.first, bounds);
        list_row(min(first + RANGE_BLOCK, tile.end) - 1u - tile.first, bounds);
    }
}

void end_list() {
    if (MUTUAL)
        plain_from = end_of_masked[0];
}

// The step to take after the one at `first`. It is at least streamed_count() if none is left.
uint step_after(uint first) {
    first += STEP;
    while (MUTUAL && first < plain_from) {
        uint bit = first >> rows_a_bit_log2, ahead = seen_steps[bit / 32u] >> bit % 32u;
        if (ahead != 0u)
            return max(first, bit + uint(findLSB(ahead)) << rows_a_bit_log2);
        first = (bit | 31u) + 1u << rows_a_bit_log2;
    }
    return first;
}

bool bounds_matter(uint first) {
    if (!MUTUAL || first >= plain_from)
        return false;
    uint bit = first >> rows_a_bit_log2;
    return (masked_steps[bit / 32u] >> bit % 32u & 1u) != 0u;
}
