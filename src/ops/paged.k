// Each token's range of positions, and the runs of tokens; see ig_paged.
ARGS(paged_ranges) {
    reads starts, positions;
    writes ranges, runs;
    uint tokens, table_size, window, longest_run;
};

// Puts the heads of k and v in their pages. A page is [key_heads, 2, PAGE_TOKENS, head_size], so
// that what one head reads of it is contiguous. A group takes `group_heads` heads, over all tokens.
ARGS(store_in_pages) {
    reads k, v, rows;
    updates cache;
    uint total_heads, group_heads, key_heads, head_size, k_stride, v_stride, pages;
};

// The same after rotating k, which also rotates q, so that decoding needs no launch for that. Each
// token then has `heads` of q after its `key_heads`.
ARGS(rotate_into_pages) {
    reads k, v, rows, q, angles;
    updates cache;
    writes rotated;
    uint total_heads, group_heads, key_heads, head_size, k_stride, v_stride, pages;
    uint heads, q_stride;
};

// Paged attention for the cases that a back end declines. A group takes one head of one query.
ARGS(paged_plain) {
    reads q, k, v, ranges, runs, table, sinks;
    writes result;
    uint heads, sharing, head_size, pages;
    uint q_stride, result_stride, page_stride, head_stride, key_stride;
    float scale;
};

#define PAGE_TOKENS 16u
#define PAGED_TOKENS_A_GROUP 256u
#define PAGED_KEYS_AT_ONCE 512u
#define PAGED_LARGEST_HEAD 1024u

#ifdef KERNEL
// Whether a token is in the same run as the one before it.
FUNCTION bool continues_run(tensor starts, tensor positions, uint token, uint longest_run) {
    int position = load_int(positions, token);
    return load_int(starts, token) == load_int(starts, token - 1u) &&
           to_uint(position) == to_uint(load_int(positions, token - 1u)) + 1u &&
           to_uint(position) % longest_run != 0u;
}

KERNEL(paged_ranges) {
    uint first = GROUP * PAGED_TOKENS_A_GROUP;
    FOR_EACH(i, min_uint(PAGED_TOKENS_A_GROUP, args.tokens - first)) {
        uint token = first + i;
        uint start = min_uint(to_uint(load_int(args.starts, token)), args.table_size);
        uint listed = min_uint(args.table_size - start, 1u << 26) * PAGE_TOKENS;
        uint end = min_uint(to_uint(max_int(load_int(args.positions, token), -1)) + 1u, listed);
        uint seen = args.window != 0u ? min_uint(args.window, end) : end;
        uint run = 1u;
        if (token > 0u) {
            if (continues_run(args.starts, args.positions, token, args.longest_run))
                run = 0u;
        }
        for (uint next = token + 1u; run > 0u && next < args.tokens; next++) {
            if (!continues_run(args.starts, args.positions, next, args.longest_run))
                break;
            run++;
        }
        store_int(args.ranges, 2u * token, to_int(end - seen));
        store_int(args.ranges, 2u * token + 1u, to_int(end));
        store_int(args.runs, 2u * token, to_int(start));
        store_int(args.runs, 2u * token + 1u, to_int(run));
    }
}

FUNCTION uint place_in_pages(uint row, uint head, uint key_heads, uint head_size) {
    return ((row / PAGE_TOKENS * key_heads + head) * 2u * PAGE_TOKENS + row % PAGE_TOKENS) *
           head_size;
}

KERNEL(store_in_pages) {
    uint first = GROUP * args.group_heads;
    FOR_TILE(r, c, min_uint(args.group_heads, args.total_heads - first), args.head_size) {
        uint token = (first + r) / args.key_heads;
        uint head = first + r - token * args.key_heads;
        uint row = to_uint(load_int(args.rows, token));
        floats k = load(args.k, token * args.k_stride + head * args.head_size + c);
        floats v = load(args.v, token * args.v_stride + head * args.head_size + c);
        uint to = place_in_pages(row, head, args.key_heads, args.head_size) + c;
        if (row / PAGE_TOKENS < args.pages) {
            store(args.cache, to, k);
            store(args.cache, to + PAGE_TOKENS * args.head_size, v);
        }
    }
}

KERNEL(rotate_into_pages) {
    uint first = GROUP * args.group_heads;
    uint width = args.head_size / 2u;
    FOR_TILE(r, c, min_uint(args.group_heads, args.total_heads - first), width) {
        uint token = (first + r) / (args.key_heads + args.heads);
        uint head = first + r - token * (args.key_heads + args.heads);
        floats cosine = load(args.angles, token * args.head_size + c);
        floats sine = load(args.angles, token * args.head_size + width + c);
        if (head >= args.key_heads) {
            uint column = (head - args.key_heads) * args.head_size + c;
            floats x = load(args.q, token * args.q_stride + column);
            floats y = load(args.q, token * args.q_stride + column + width);
            uint to = token * args.heads * args.head_size + column;
            store(args.rotated, to, x * cosine - y * sine);
            store(args.rotated, to + width, y * cosine + x * sine);
        } else {
            uint row = to_uint(load_int(args.rows, token));
            uint column = head * args.head_size + c;
            floats x = load(args.k, token * args.k_stride + column);
            floats y = load(args.k, token * args.k_stride + column + width);
            floats v = load(args.v, token * args.v_stride + column);
            floats w = load(args.v, token * args.v_stride + column + width);
            uint to = place_in_pages(row, head, args.key_heads, args.head_size) + c;
            if (row / PAGE_TOKENS < args.pages) {
                store(args.cache, to, x * cosine - y * sine);
                store(args.cache, to + width, y * cosine + x * sine);
                store(args.cache, to + PAGE_TOKENS * args.head_size, v);
                store(args.cache, to + PAGE_TOKENS * args.head_size + width, w);
            }
        }
    }
}

GROUP_ARRAY(float, paged_query, PAGED_LARGEST_HEAD);
GROUP_ARRAY(float, paged_sums, PAGED_LARGEST_HEAD);
GROUP_ARRAY(float, paged_weights, PAGED_KEYS_AT_ONCE);
GROUP_ARRAY(uint, paged_places, PAGED_KEYS_AT_ONCE);

// A running softmax. A lane scores whole keys, and then sums whole columns of the values.
KERNEL(paged_plain) {
    uint query = GROUP / args.heads;
    uint head = GROUP % args.heads;
    uint list = to_uint(load_int(args.runs, 2u * query));
    uint end = to_uint(load_int(args.ranges, 2u * query + 1u));
    FOR_EACH(c, args.head_size) {
        paged_query[c] = load_one(args.q, query * args.q_stride + head * args.head_size + c);
        paged_sums[c] = 0.0f;
    }
    float level = -1e30f;
    float total = 0.0f;
    if (present(args.sinks)) {
        level = fmaxf(level, load_one(args.sinks, head));
        total = 1.0f;
    }
    for (uint first = to_uint(load_int(args.ranges, 2u * query)); first < end;
         first += PAGED_KEYS_AT_ONCE) {
        uint count = min_uint(PAGED_KEYS_AT_ONCE, end - first);
        float raised = level;
        group_barrier();
        FOR_EACH(i, count) {
            uint page = to_uint(load_int(args.table, list + (first + i) / PAGE_TOKENS));
            uint place = min_uint(page, args.pages - 1u) * args.page_stride +
                         head / args.sharing * args.head_stride +
                         (first + i) % PAGE_TOKENS * args.key_stride;
            float score = 0.0f;
            for (uint c = 0u; c < args.head_size; c++)
                score = fmaf(paged_query[c], load_one(args.k, place + c), score);
            paged_places[i] = place;
            paged_weights[i] = score * args.scale;
            raised = fmaxf(raised, score * args.scale);
        }
        raised = group_max(raised);
        float added = 0.0f;
        FOR_EACH(i, count) {
            paged_weights[i] = expf(paged_weights[i] - raised);
            added += paged_weights[i];
        }
        float shrink = expf(level - raised);
        total = total * shrink + group_sum(added);
        level = raised;
        group_barrier();
        FOR_EACH(c, args.head_size) {
            float sum = 0.0f;
            for (uint i = 0u; i < count; i++)
                sum = fmaf(paged_weights[i], load_one(args.v, paged_places[i] + c), sum);
            paged_sums[c] = paged_sums[c] * shrink + sum;
        }
    }
    FOR_EACH(c, args.head_size) {
        store_one(args.result, query * args.result_stride + head * args.head_size + c,
                  total == 0.0f ? 0.0f : paged_sums[c] / total);
    }
}
#endif
