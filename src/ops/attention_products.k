// Each kernel takes scores [key heads, rows, stride] for the queries from `first_query` and the
// `columns` keys from `first_key`, a row a group. Key head h serves query head first_head + h *
// group.

// In a tree, sets to `hidden` the scores of the keys whose subtrees end before the query.
ARGS(attention_hide) {
    reads query_ranges;
    updates scores;
    uint rows, columns, stride, first_query, first_key;
    float hidden;
};

// The softmax of the scaled scores within each query's range, and zeros outside it.
ARGS(attention_softmax) {
    reads scores, ranges;
    writes weights, log_sum;
    uint rows, columns, stride, first_query, first_key, queries, first_head, group;
    float scale;
};

// The same weights again, and the gradient of the scores from that of the weights.
ARGS(attention_softmax_backward) {
    reads scores, d_weights, ranges, log_sum;
    writes weights, d_scores;
    uint rows, columns, stride, first_query, first_key, queries, first_head, group;
    float scale;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(attention_hide) {
    int query = to_int(args.first_query + GROUP % args.rows);
    FOR_EACH(c, args.columns) {
        if (load_int(args.query_ranges, (args.first_key + c) * 2u + 1u) <= query)
            store_one(args.scores, GROUP * args.stride + c, args.hidden);
    }
}

#define ROW_OF_GROUP                                                                               \
    uint query = args.first_query + GROUP % args.rows;                                             \
    uint own_sum = (args.first_head + GROUP / args.rows * args.group) * args.queries + query;      \
    uint row = GROUP * args.stride;                                                                \
    int first = load_int(args.ranges, query * 2u) - to_int(args.first_key);                        \
    int end = load_int(args.ranges, query * 2u + 1u) - to_int(args.first_key)

// `v` within the range, which ends within the row, and `other` outside it.
FUNCTION floats in_range(floats v, int first, int end, uint column, float other) {
    v = vselect(vless(iota(), splat(to_float(end - to_int(column)))), v, splat(other));
    return vselect(vless(iota(), splat(to_float(first - to_int(column)))), splat(other), v);
}

#define SCORES(c) in_range(load(args.scores, row + c) * args.scale, first, end, c, -KERNEL_INFINITY)

KERNEL(attention_softmax) {
    ROW_OF_GROUP;
    floats highest = splat(KERNEL_LOWEST);
    FOR_ROW(c, args.columns) {
        highest = vmax(highest, SCORES(c));
    }
    float top = group_max(max_of(highest));
    floats sums = splat(0.0f);
    FOR_ROW(c, args.columns) {
        sums += vexp(SCORES(c) - top);
    }
    float sum = group_sum(sum_of(sums));
    float inverse = first < end ? 1.0f / sum : 0.0f;
    FOR_ROW(c, args.columns) {
        store(args.weights, row + c, vexp(SCORES(c) - top) * inverse);
    }
    if (LANE == 0u)
        store_one(args.log_sum, own_sum, first < end ? top + logf(sum) : 0.0f);
}

KERNEL(attention_softmax_backward) {
    ROW_OF_GROUP;
    float log_sum = load_one(args.log_sum, own_sum);
    floats sums = splat(0.0f);
    FOR_ROW(c, args.columns) {
        sums += vexp(SCORES(c) - log_sum) * load(args.d_weights, row + c);
    }
    float mean = group_sum(sum_of(sums));
    FOR_ROW(c, args.columns) {
        floats weights = vexp(SCORES(c) - log_sum);
        store(args.weights, row + c, weights);
        store(args.d_scores, row + c,
              weights * (load(args.d_weights, row + c) - mean) * args.scale);
    }
}
#endif
