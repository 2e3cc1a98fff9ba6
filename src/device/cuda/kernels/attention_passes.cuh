// Attention that never holds its scores: one pass forward and two backward.
//
// The backward pass computes the scores twice, once by queries for dQ and once by keys for dK and
// dV. Every sum then has one owner, so there are no atomics and the bits repeat.
//
// Shared memory holds each team's own rows, then two stages of the pair of tensors being walked:
// one is copied in while the other is multiplied.
#pragma once

#include "device/cuda/kernels/attention_parts.cuh"

// The keys and values that a block of queries walks.
template <class S> struct key_stream {
    const ig_cuda_attention &a;
    uint stages;
    int head, end;

    METHOD uint keys(int stage) const {
        return stages + stage * 2 * S::HEAD_BYTES;
    }
    METHOD uint values(int stage) const {
        return keys(stage) + S::HEAD_BYTES;
    }
    METHOD void request(int stage, int first) const {
        if (first >= end)
            return;
        fetch<S>(keys(stage), a.k, head, a.head_size, first, end);
        fetch<S>(values(stage), a.v, head, a.head_size, first, end);
    }
};

// The softmax of a lane's two rows, a tile at a time, in powers of two.
struct running_softmax {
    // Weights are taken against a level that may lag the greatest score by this much, which makes
    // rescaling rare. 2^8 is safe in f16.
    static constexpr float SLACK = 8;
    float level[2] = {-1e30f, -1e30f};
    float total[2] = {}; // over this lane's columns

    // Turns scores into weights, rescaling `out` if the level has to rise.
    template <class S> METHOD void weigh(sums &scores, float factor, totals<S> &out) {
        float most[2] = {-INFINITY, -INFINITY};
        UNROLL
        for (int i = 0; i < sums::COUNT; i++)
            most[sums::half(i)] = fmaxf(most[sums::half(i)], scores.at[i]);
        float excess = fmaxf(most[0] * factor - level[0], most[1] * factor - level[1]);
        if (__any_sync(ALL_LANES, excess > SLACK))
            out.scale(raise(0, most[0] * factor), raise(1, most[1] * factor));
        UNROLL
        for (int i = 0; i < sums::COUNT; i++) {
            scores.at[i] = quick_exp2(fmaf(scores.at[i], factor, -level[sums::half(i)]));
            total[sums::half(i)] += scores.at[i];
        }
    }

    // A row's level depends on its own scores alone, so no sequence changes another's bits.
    METHOD float raise(int half, float most) {
        most = lanes_max<4>(most);
        float raised = most - level[half] > SLACK ? most : level[half];
        float shrink = quick_exp2(level[half] - raised);
        level[half] = raised;
        total[half] *= shrink;
        return shrink;
    }
};

template <class S> DEVICE void attend(const ig_cuda_attention &a) {
    auto [head, block_row] = place_block<S>(a, a.heads, true);
    int first_row = block_row + S::team() * TILE;
    uint own = shared_start() + S::team() * S::HEAD_BYTES;
    fetch<S, TEAM>(own, a.q, head, a.head_size, first_row, a.queries);
    walk<S> seen(a.key_ranges, a.queries, block_row);
    key_stream<S> stream{a, shared_start() + S::TEAMS * S::HEAD_BYTES,
                         int(head / (a.heads / a.key_heads)), seen.end};
    stream.request(0, seen.first);
    await_copies();

    totals<S> out;
    running_softmax softmax;
    for (int key = seen.first, stage = 0; key < seen.end; key += TILE, stage ^= 1) {
        if (seen.skips(key)) {
            stream.request(stage ^ 1, key + TILE);
        } else {
            sums scores;
            dot_rows<S>(scores, own, stream.keys(stage));
            stream.request(stage ^ 1, key + TILE);
            await_products<0>();
            ready(scores);
            seen.mask(scores, key);
            softmax.weigh(scores, a.scale * LOG2_E, out);
            operand weights = narrow<typename S::type>(scores);
            out.add(weights, stream.values(stage));
            await_products<0>();
            out.settle();
        }
        await_copies();
    }

    float inverse[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        float total = lanes_sum<4>(softmax.total[half]);
        int row = first_row + sums::row(half);
        inverse[half] = total == 0 ? 0 : 1 / total;
        if (a.log_sum && row < a.queries && threadIdx.x % 4 == 0)
            global<float>(a.log_sum)[head * a.queries + row] =
                total == 0 ? 0 : (softmax.level[half] + __log2f(total)) * LN_2;
    }
    out.scale(inverse[0], inverse[1]);
    out.store(own, a.out, head, a.head_size, first_row, a.queries);
}

// What the backward pass needs of a query besides its rows. The pass by queries leaves these in
// the workspace, as [heads, queries], for the pass by keys.
struct __align__(8) query_facts {
    float log2_sum;
    float delta; // its output, dotted with that output's gradient
};

// The four lanes that hold a row work these out together.
template <class S> DEVICE query_facts find_facts(const ig_cuda_attention &a, int head, int row) {
    int query = min(row, int(a.queries) - 1);
    auto out = global<const uint4>(head_address(a.out, query, head, a.head_size));
    auto d_out = global<const uint4>(head_address(a.d_out, query, head, a.head_size));
    float delta = 0;
    UNROLL
    for (int turn = 0; turn < 2 * S::PANELS; turn++) {
        uint chunk = turn * 4 + threadIdx.x % 4, safe = min(chunk, a.head_size / 8 - 1);
        float part = dot_eight<typename S::type>(out[safe], d_out[safe]);
        delta += chunk == safe ? part : 0;
    }
    return {global<const float>(a.log_sum)[head * a.queries + query] * LOG2_E, lanes_sum<4>(delta)};
}

template <class S> DEVICE void attend_back_by_queries(const ig_cuda_attention &a) {
    auto [head, block_row] = place_block<S>(a, a.heads, true);
    int first_row = block_row + S::team() * TILE;
    uint own = shared_start() + S::team() * 2 * S::HEAD_BYTES;
    fetch<S, TEAM>(own, a.q, head, a.head_size, first_row, a.queries);
    fetch<S, TEAM>(own + S::HEAD_BYTES, a.d_out, head, a.head_size, first_row, a.queries);
    walk<S> seen(a.key_ranges, a.queries, block_row);
    key_stream<S> stream{a, shared_start() + S::TEAMS * 2 * S::HEAD_BYTES,
                         int(head / (a.heads / a.key_heads)), seen.end};
    stream.request(0, seen.first);
    query_facts facts[] = {find_facts<S>(a, head, first_row + sums::row(0)),
                           find_facts<S>(a, head, first_row + sums::row(1))};
    UNROLL
    for (int half = 0; half < 2; half++)
        if (int row = first_row + sums::row(half); row < a.queries && threadIdx.x % 4 == 0)
            global<query_facts>(a.workspace)[head * a.queries + row] = facts[half];
    await_copies();

    totals<S> d_q;
    float factor = a.scale * LOG2_E;
    for (int key = seen.first, stage = 0; key < seen.end; key += TILE, stage ^= 1) {
        if (seen.skips(key)) {
            stream.request(stage ^ 1, key + TILE);
        } else {
            sums weights, slopes;
            dot_rows<S>(weights, own, stream.keys(stage));
            dot_rows<S>(slopes, own + S::HEAD_BYTES, stream.values(stage));
            stream.request(stage ^ 1, key + TILE);
            await_products<1>();
            ready(weights);
            seen.mask(weights, key);
            UNROLL
            for (int i = 0; i < sums::COUNT; i++)
                weights.at[i] =
                    quick_exp2(fmaf(weights.at[i], factor, -facts[sums::half(i)].log2_sum));
            await_products<0>();
            ready(slopes);
            UNROLL
            for (int i = 0; i < sums::COUNT; i++)
                slopes.at[i] = weights.at[i] * (slopes.at[i] - facts[sums::half(i)].delta);
            operand d_scores = narrow<typename S::type>(slopes);
            d_q.add(d_scores, stream.keys(stage));
            await_products<0>();
            d_q.settle();
        }
        await_copies();
    }
    d_q.scale(a.scale, a.scale);
    d_q.store(own, a.d_q, head, a.head_size, first_row, a.queries);
}

// The queries that a block of keys walks, for each query head of its group in turn.
template <class S> struct query_stream {
    const ig_cuda_attention &a;
    uint stages;
    int first, end, end_head;
    int head, query; // the next to be requested

    METHOD uint queries(int stage) const {
        return stages + stage * 2 * S::HEAD_BYTES;
    }
    METHOD uint gradients(int stage) const {
        return queries(stage) + S::HEAD_BYTES;
    }
    // The logs of the sums of a stage's queries, and then their deltas.
    METHOD uint facts(int stage) const {
        return queries(2) + stage * TILE * sizeof(query_facts);
    }
    METHOD bool more() const {
        return head < end_head && first < end;
    }
    METHOD void request(int stage) {
        if (!more())
            return;
        fetch<S>(queries(stage), a.q, head, a.head_size, query, end);
        fetch<S>(gradients(stage), a.d_out, head, a.head_size, query, end);
        int own = query + threadIdx.x % TILE;
        if (threadIdx.x < 2 * TILE)
            copy_later<4>(facts(stage) + threadIdx.x * 4,
                          a.workspace + uint64_t(head * a.queries + own) * sizeof(query_facts) +
                              threadIdx.x / TILE * 4,
                          own < end);
        query += TILE;
        if (query >= end) {
            query = first;
            head++;
        }
    }
};

// The value for the column of sum `i`. Neighbours share one load.
DEVICE float of_column(const float *values, int i) {
    float2 pair = *reinterpret_cast<const float2 *>(values + sums::column(i - i % 2));
    return i % 2 ? pair.y : pair.x;
}

// Here the scores are transposed: a row is a key.
template <class S> DEVICE void attend_back_by_keys(const ig_cuda_attention &a) {
    using T = typename S::type;
    auto [head, block_row] = place_block<S>(a, a.key_heads, false);
    int first_row = block_row + S::team() * TILE, group = a.heads / a.key_heads;
    uint own = shared_start() + S::team() * 2 * S::HEAD_BYTES;
    fetch<S, TEAM>(own, a.k, head, a.head_size, first_row, a.keys);
    fetch<S, TEAM>(own + S::HEAD_BYTES, a.v, head, a.head_size, first_row, a.keys);
    walk<S> seen(a.query_ranges, a.keys, block_row);
    query_stream<S> stream{a,
                           shared_start() + S::TEAMS * 2 * S::HEAD_BYTES,
                           seen.first,
                           seen.end,
                           (head + 1) * group,
                           head * group,
                           seen.first};
    bool more = stream.more();
    stream.request(0);
    await_copies();

    totals<S, (S::PANELS < IG_CUDA_KEY_PANELS ? S::PANELS : IG_CUDA_KEY_PANELS)> d_k, d_v;
    float factor = a.scale * LOG2_E;
    for (int query = seen.first, stage = 0; more; stage ^= 1) {
        int next = stream.query;
        more = stream.more();
        if (seen.skips(query)) {
            stream.request(stage ^ 1);
        } else {
            sums weights, slopes;
            dot_rows<S>(weights, own, stream.queries(stage));
            dot_rows<S>(slopes, own + S::HEAD_BYTES, stream.gradients(stage));
            stream.request(stage ^ 1);
            const float *log2_sums = shared<float>(stream.facts(stage)), *deltas = log2_sums + TILE;
            await_products<1>();
            ready(weights);
            seen.mask(weights, query);
            UNROLL
            for (int i = 0; i < sums::COUNT; i++)
                weights.at[i] = quick_exp2(fmaf(weights.at[i], factor, -of_column(log2_sums, i)));
            await_products<0>();
            ready(slopes);
            UNROLL
            for (int i = 0; i < sums::COUNT; i++)
                slopes.at[i] = weights.at[i] * (slopes.at[i] - of_column(deltas, i));
            operand narrow_weights = narrow<T>(weights), d_scores = narrow<T>(slopes);
            d_v.add(narrow_weights, stream.gradients(stage));
            d_k.add(d_scores, stream.queries(stage));
            await_products<0>();
            d_v.settle();
            d_k.settle();
        }
        query = next;
        await_copies();
    }
    d_k.scale(a.scale, a.scale);
    d_k.store(own, a.d_k, head, a.head_size, first_row, a.keys);
    d_v.store(own + S::HEAD_BYTES, a.d_v, head, a.head_size, first_row, a.keys);
}
