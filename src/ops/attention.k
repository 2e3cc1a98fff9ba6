// The range of keys that each query sees; see ig_attention. At most one of the three is present.
ARGS(key_ranges) {
    reads packed_positions, cache_positions, key_lengths;
    writes ranges;
    uint queries, item_queries, item_keys, causal, window;
};

// The range of queries that see each key.
ARGS(query_ranges) {
    reads key_ranges;
    writes ranges;
    uint queries, keys;
};

// Makes room for each head's sink in a softmax that was taken over the keys alone. A group takes
// one query.
ARGS(attention_sinks) {
    reads sinks, keys_log_sum;
    updates result;
    writes log_sum;
    uint queries, heads, head_size, stride;
};

#define RANGES_A_GROUP 256u

#ifdef KERNEL
// One past the last token of `own`'s sequence, or `limit` if that is less. A token's place less its
// position is the start of its sequence, which never decreases, so a binary search finds it.
FUNCTION int sequence_end(tensor positions, int own, int limit) {
    int low = own + 1;
    int high = limit;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (load_int(positions, to_uint(middle)) < middle - own)
            high = middle;
        else
            low = middle + 1;
    }
    return min_int(low, limit);
}

KERNEL(key_ranges) {
    uint start = GROUP * RANGES_A_GROUP;
    FOR_EACH(i, min_uint(RANGES_A_GROUP, args.queries - start)) {
        uint query = start + i;
        uint item = query / args.item_queries;
        int keys = to_int(args.item_keys);
        int own = to_int(query % args.item_queries);
        if (present(args.cache_positions))
            own = min_int(max_int(load_int(args.cache_positions, query), -1), 0x7ffffffe);
        int end = args.causal != 0u ? min_int(own + 1, keys) : keys;
        if (present(args.key_lengths))
            end = min_int(end, max_int(load_int(args.key_lengths, item), 0));
        int first = args.window != 0u ? max_int(own + 1 - to_int(args.window), 0) : 0;
        if (args.causal == 0u && args.window != 0u)
            end = min_int(end, own + min_int(to_int(args.window), keys - own));
        if (args.causal == 0u && present(args.packed_positions))
            end = sequence_end(args.packed_positions, own, end);
        if (present(args.packed_positions))
            first = max_int(first, own - max_int(load_int(args.packed_positions, query), 0));
        int base = to_int(item * args.item_keys);
        store_int(args.ranges, query * 2u, base + min_int(first, end));
        store_int(args.ranges, query * 2u + 1u, base + end);
    }
}

// The first query whose range has that `side` past the key.
FUNCTION int first_past(tensor ranges, uint queries, uint side, int key) {
    uint low = 0u;
    uint high = queries;
    while (low < high) {
        uint middle = (low + high) / 2u;
        if (load_int(ranges, middle * 2u + side) > key)
            high = middle;
        else
            low = middle + 1u;
    }
    return to_int(low);
}

KERNEL(query_ranges) {
    uint start = GROUP * RANGES_A_GROUP;
    FOR_EACH(i, min_uint(RANGES_A_GROUP, args.keys - start)) {
        int key = to_int(start + i);
        int first = first_past(args.key_ranges, args.queries, 1u, key);
        int end = first_past(args.key_ranges, args.queries, 0u, key);
        store_int(args.ranges, (start + i) * 2u, first);
        store_int(args.ranges, (start + i) * 2u + 1u, max_int(first, end));
    }
}

FUNCTION float log_add_exp(float a, float b) {
    return fmaxf(a, b) + logf(1.0f + expf(fminf(a, b) - fmaxf(a, b)));
}

KERNEL(attention_sinks) {
    FOR_TILE(head, c, args.heads, args.head_size) {
        float lead =
            load_one(args.sinks, head) - load_one(args.keys_log_sum, head * args.queries + GROUP);
        uint at = GROUP * args.stride + head * args.head_size + c;
        store(args.result, at, load(args.result, at) * expf(-log_add_exp(lead, 0.0f)));
    }
    FOR_EACH(head, args.heads) {
        uint at = head * args.queries + GROUP;
        store_one(args.log_sum, at,
                  log_add_exp(load_one(args.sinks, head), load_one(args.keys_log_sum, at)));
    }
}
#endif
