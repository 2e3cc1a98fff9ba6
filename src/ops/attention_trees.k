// The ranges of prefix trees (see ig_attention), from each token's position. In depth-first order,
// a token's subtree ends at the next token whose position is no greater, and its ancestor at a
// position is the last token before it whose position is no greater than that.

// The least of each SEARCH_BLOCK positions, which lets a search step over them.
ARGS(tree_minima) {
    reads positions;
    writes minima;
    uint tokens;
};

ARGS(tree_ranges) {
    reads positions, minima;
    writes key_ranges, query_ranges;
    uint tokens, window;
};

// Appends to the ranges the summary of each `block` of them.
ARGS(range_summaries) {
    updates ranges;
    uint rows, block;
};

#define SEARCH_BLOCK 64u
#define TREE_ITEMS_A_GROUP 64u

#ifdef KERNEL
#define FOR_OWN(i, count)                                                                          \
    FOR_EACH(i, min_uint(TREE_ITEMS_A_GROUP, (count)-GROUP * TREE_ITEMS_A_GROUP))

KERNEL(tree_minima) {
    FOR_OWN(i, (args.tokens + SEARCH_BLOCK - 1u) / SEARCH_BLOCK) {
        uint block = GROUP * TREE_ITEMS_A_GROUP + i;
        int least = 0x7fffffff;
        for (uint at = block * SEARCH_BLOCK; at < (block + 1u) * SEARCH_BLOCK; at++)
            least = min_int(least, load_int(args.positions, min_uint(at, args.tokens - 1u)));
        store_int(args.minima, block, least);
    }
}

// The first token from `at` on whose position is at most `level`, or else `tokens`.
FUNCTION uint next_at_most(tensor positions, tensor minima, uint tokens, uint at, int level) {
    while (at < tokens && load_int(positions, at) > level)
        at += load_int(minima, at / SEARCH_BLOCK) > level ? SEARCH_BLOCK - at % SEARCH_BLOCK : 1u;
    return min_uint(at, tokens);
}

// The last such token up to `at`, or else 0.
FUNCTION uint last_at_most(tensor positions, tensor minima, uint at, int level) {
    while (at > 0u && load_int(positions, at) > level)
        at -=
            min_uint(at, load_int(minima, at / SEARCH_BLOCK) > level ? at % SEARCH_BLOCK + 1u : 1u);
    return at;
}

KERNEL(tree_ranges) {
    FOR_OWN(i, args.tokens) {
        uint own = GROUP * TREE_ITEMS_A_GROUP + i;
        int position = load_int(args.positions, own);
        int reach =
            to_int(min_uint(args.window != 0u ? args.window : args.tokens, args.tokens)) - 1;
        uint first = last_at_most(args.positions, args.minima, own, max_int(position - reach, 0));
        uint end = next_at_most(args.positions, args.minima, args.tokens, own + 1u, position);
        if (args.window != 0u)
            end = last_at_most(args.positions, args.minima, end - 1u, position + reach) + 1u;
        store_int(args.key_ranges, own * 2u, to_int(first));
        store_int(args.key_ranges, own * 2u + 1u, to_int(own + 1u));
        store_int(args.query_ranges, own * 2u, to_int(own));
        store_int(args.query_ranges, own * 2u + 1u, to_int(end));
    }
}

KERNEL(range_summaries) {
    FOR_OWN(i, (args.rows + args.block - 1u) / args.block) {
        uint block = GROUP * TREE_ITEMS_A_GROUP + i;
        int any_first = 0x7fffffff;
        int any_end = 0;
        int all_first = 0;
        int all_end = 0x7fffffff;
        for (uint row = block * args.block; row < min_uint((block + 1u) * args.block, args.rows);
             row++) {
            int first = load_int(args.ranges, row * 2u);
            int end = load_int(args.ranges, row * 2u + 1u);
            any_first = min_int(any_first, first);
            any_end = max_int(any_end, end);
            all_first = max_int(all_first, first);
            all_end = min_int(all_end, end);
        }
        uint at = args.rows * 2u + block * 4u;
        store_int(args.ranges, at, any_first);
        store_int(args.ranges, at + 1u, any_end);
        store_int(args.ranges, at + 2u, all_first);
        store_int(args.ranges, at + 3u, all_end);
    }
}
#endif
