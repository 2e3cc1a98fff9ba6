// The ranges of attention over prefix trees, in one node that all layers with the same window
// share.
#include "ops/ops.h"

#include "ops/attention_trees.k"

static ig_grid grid_for(uint64_t items) {
    return (ig_grid){(uint32_t)ig_divide_up(items, TREE_ITEMS_A_GROUP), 4 * TREE_ITEMS_A_GROUP};
}

static void lower_ranges(ig_node *node, ig_emitter *emitter) {
    ig_view positions = ig_view_of(node->in[0]);
    uint32_t tokens = ig_count(node->in[0]);
    uint64_t blocks = ig_divide_up(tokens, SEARCH_BLOCK);
    ig_view minima = ig_scratch(emitter, INGOT_I32, blocks);
    ig_emit(emitter, IG_KERNEL(tree_minima, grid_for(blocks), .positions = positions,
                               .minima = minima, .tokens = tokens));
    ig_emit(emitter, IG_KERNEL(tree_ranges, grid_for(tokens), .positions = positions,
                               .minima = minima, .key_ranges = ig_view_of(node->out[0]),
                               .query_ranges = ig_view_of(node->out[1]), .tokens = tokens,
                               .window = *(const uint32_t *)node->attributes));
    for (int i = 0; i < node->out_count; i++)
        ig_emit(emitter, IG_KERNEL(range_summaries, grid_for(ig_divide_up(tokens, IG_RANGE_BLOCK)),
                                   .ranges = ig_view_of(node->out[i]), .rows = tokens,
                                   .block = IG_RANGE_BLOCK));
}

static const ig_op ranges_op = {"attention_ranges", IG_OP_SHARED, .lower = lower_ranges};

const ig_node *ig_tree_ranges(ingot_tensor positions, const ig_attention *sizes) {
    uint32_t longest = sizes->longest ? sizes->longest : sizes->queries;
    ig_check_on_write(
        positions, IG_CHECK_BRANCHING, longest,
        "attention's tree positions must start at 0, rise by at most one, and be below %u",
        longest);
    ig_type ranges = {INGOT_I32, INGOT_SHAPE(ig_range_pairs(sizes->queries, true), 2)};
    return IG_NODE(positions.graph, &ranges_op, IG_IN(positions), IG_OUT(ranges, ranges),
                   IG_ATTRIBUTES(sizes->window));
}
