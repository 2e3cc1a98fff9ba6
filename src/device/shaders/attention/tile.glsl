// A group holds a tile of rows of one head, and streams past it the rows that their ranges cover.
//
//     pass       held      streamed   results
//     forward    Q         K, V       OUT
//     queries    Q, dOUT   K, V       dQ
//     keys       K, V      Q, dOUT    dK, dV
//
// Scores are held[0] times streamed[0] transposed, and their weights' gradient likewise from [1].
#include "device/shaders/attention/common.glsl"

layout(constant_id = 4) const uint ROWS = 64u;
layout(constant_id = 5) const bool HOLDS_KEYS = false;
// A group of the keys' pass serves one query head, not all that share its key head, and leaves
// f32 results for gather.comp to add up.
layout(constant_id = 6) const bool PARTIAL = false;
// The tokens are prefix trees: ranges are in no order, and are followed by their summaries.
layout(constant_id = 7) const bool TREE = false;
// A held row sees a streamed one only if it is in that row's range too.
layout(constant_id = 8) const bool MUTUAL = false;

const uint RESULT_TYPE = PARTIAL ? F32 : TYPE;

struct arguments {
    pointer held[2], streamed[2], results[2];
    pointer ranges, streamed_ranges; // the second only if MUTUAL
    pointer statistics; // LOG_SUM going forward; what prepare.comp wrote going backward
    uint held_stride[2], streamed_stride[2], result_stride[2];
    uint queries;
    uint part_rows, parts; // of the held tensors
    uint heads;            // of the results
    uint sharing;          // query heads to a key head
    float scale;
};
#include "target_arguments.glsl"

struct tile_place {
    uint first_row, last_row;
    uint head, held_head;
    uint first_streamed_head, streamed_heads;
    uint first, end; // the streamed rows
} tile;

const uint RANGE_BLOCK = 16u; // IG_RANGE_BLOCK

struct summary {
    uvec2 any, all; // what some row's range may cover, and what every row's does
};

// Of `count` held rows of a tree, a constant power of two, from a multiple of that on. Fewer than a
// block take in their neighbours.
summary summarise(uint first, uint count) {
    summary rows = summary(uvec2(~0u, 0u), uvec2(0u, ~0u));
    FOR(i, (count + RANGE_BLOCK - 1u) / RANGE_BLOCK) {
        uint at = args.queries + min(first + i * RANGE_BLOCK, tile.last_row) / RANGE_BLOCK * 2u;
        uvec2 some = load_range(args.ranges, at), every = load_range(args.ranges, at + 1u);
        rows.any = uvec2(min(rows.any.x, some.x), max(rows.any.y, some.y));
        rows.all = uvec2(max(rows.all.x, every.x), min(rows.all.y, every.y));
    }
    return rows;
}

// A strip is one head of one part of the batch. Causal tiles differ in length, so the longest go
// first, to leave short ones for the end. They do so within a bundle of strips that fits the cache.
const uint BUNDLE = 48u;

void find_tile() {
    uint tiles = (args.part_rows + ROWS - 1u) / ROWS;
    uint first_strip = GROUP / (tiles * BUNDLE) * BUNDLE;
    uint strips = min(BUNDLE, args.parts * args.heads - first_strip);
    uint within = GROUP - first_strip * tiles;
    uint strip = first_strip + within % strips, rank = within / strips;
    uint part_start = strip / args.heads * args.part_rows;
    tile.first_row = part_start + (HOLDS_KEYS ? rank : tiles - 1u - rank) * ROWS;
    tile.last_row = min(tile.first_row + ROWS, part_start + args.part_rows) - 1u;

    tile.head = strip % args.heads;
    tile.held_head = PARTIAL ? tile.head / args.sharing : tile.head;
    tile.streamed_heads = HOLDS_KEYS && !PARTIAL ? args.sharing : 1u;
    tile.first_streamed_head =
        HOLDS_KEYS ? tile.head * tile.streamed_heads : tile.head / args.sharing;
    if (TREE) {
        uvec2 covered = summarise(tile.first_row, ROWS).any;
        tile.first = covered.x;
        tile.end = covered.y;
    } else {
        tile.first = load_range(args.ranges, tile.first_row).x;
        tile.end = load_range(args.ranges, tile.last_row).y;
    }
}

// Past the last row, a tile repeats it: that is finite, and is never stored.
uint held_row(uint row) {
    return min(tile.first_row + row, tile.last_row);
}

// Likewise, and such rows are outside every range.
uint streamed_row(uint row) {
    return min(row, tile.end - 1u);
}

vec2 load_statistics(uint head, uint query) {
    return uintBitsToFloat(load_pair(args.statistics, own_index(head * args.queries + query)));
}

void store_log_sum(uint row, float maximum, float sum) {
    if (tile.first_row + row <= tile.last_row)
        store1(args.statistics, F32, tile.head * args.queries + tile.first_row + row,
               log_sum_of(maximum, sum));
}

void store_result(uint which, uint row, uint column, vec4 v) {
    uint index = (tile.first_row + row) * args.result_stride[which] + tile.head * HEAD_SIZE;
    if (tile.first_row + row <= tile.last_row)
        store_head(args.results[which], RESULT_TYPE, index, column, v);
}
