// The arithmetic of one step of attention, which is the same on every GPU.
#pragma once

#include "device/cuda/kernels/attention_walk.cuh"

DEVICE char *head_address(ig_cuda_tokens tokens, int token, int head, uint head_size) {
    return tokens.address + uint64_t(uint(token)) * tokens.stride + head * head_size * 2;
}

// Starts one batch: the dot product of each of a team's `own` rows with each of the `other` ones.
// Its own rows stay in shared memory, since holding them in registers is no faster.
template <class S> DEVICE void dot_rows(typename S::scores &c, uint own, uint other) {
    begin_products();
    UNROLL
    for (int panel = 0; panel < S::PANELS; panel++)
        multiply<typename S::type, TRANSPOSED>(c, own + panel * TILE_BYTES,
                                               other + panel * S::STEP * ROW_BYTES, panel > 0);
    end_products();
}

// A team's rows of a result.
template <class S> struct totals : sums_of<S::PANELS * TILE> {
    using T = typename S::type;

    // Within a batch, adds the rows of a step, weighted.
    METHOD void add(const operand_of<S::STEP> &weights, uint rows, bool keep = true) {
        multiply<T, PLAIN>(*this, weights, rows, keep);
    }

    METHOD void scale(float upper, float lower) {
        UNROLL
        for (int i = 0; i < this->COUNT; i++)
            this->at[i] *= sums::half(i) ? lower : upper;
    }

    // Each warp passes its rows through the same rows of a `spare` tile, to store them whole.
    METHOD void store(uint spare, ig_cuda_tokens tokens, tile_place own, uint head_size,
                      int end) const {
        int lane = threadIdx.x % WARP, chunk = lane % 8;
        int row = threadIdx.x % TEAM / WARP * 16 + lane / 8;
        char *to = head_address(tokens, own.first_row + row, own.head, head_size);
        UNROLL
        for (int panel = 0; panel < S::PANELS; panel++) {
            const float *x = this->at + panel * sums::COUNT;
            __syncwarp();
            UNROLL
            for (int i = 0; i < sums::COUNT; i += 2)
                *shared<uint>(chunk_address(spare, sums::row(sums::half(i)), i / 4) +
                              lane % 4 * 4) = T::pack(x[i], x[i + 1]);
            __syncwarp();
            uint4 chunks[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                chunks[i] = *shared<uint4>(chunk_address(spare, row + 4 * i, chunk));
            UNROLL
            for (int i = 0; i < 4; i++)
                if (own.first_row + row + 4 * i < end && panel * TILE + chunk * 8 < head_size)
                    reinterpret_cast<uint4 *>(to + uint64_t(tokens.stride) * 4 *
                                                       i)[panel * 8 + chunk] = chunks[i];
        }
    }
};

// The softmax of a lane's two rows, a step at a time, in powers of two.
//
// Weights are taken against a level, which is the greatest score of an earlier step. Only when they
// come out too large does a step look for its own greatest score, and take them again. A row's
// level depends on its own scores alone, so no sequence changes another's bits.
template <class S> struct running_softmax {
    static constexpr float MOST = 8192; // for a lane's weights in one step, and so safe in f16
    float level[2] = {-1e30f, -1e30f};
    float total[2] = {}; // over this lane's columns

    // `out` is what has been summed so far, unless this is the `first` step.
    METHOD operand_of<S::STEP> weigh(const typename S::scores &scores, float factor, bool first,
                                     totals<S> &out) {
        operand_of<S::STEP> weights;
        float2 added = {INFINITY, INFINITY};
        if (!first)
            added = exponentiate(weights, scores, factor);
        if (first || __any_sync(ALL_LANES, added.x > MOST || added.y > MOST)) {
            float upper = raise(0, scores, factor, added.x);
            float lower = raise(1, scores, factor, added.y);
            if (!first)
                out.scale(upper, lower);
            added = exponentiate(weights, scores, factor);
        }
        total[0] += added.x;
        total[1] += added.y;
        return weights;
    }

    // Gives the sum of the lane's weights in each row.
    METHOD float2 exponentiate(operand_of<S::STEP> &weights, const typename S::scores &scores,
                               float factor) const {
        typename S::scores wide;
        float added[2];
        UNROLL
        for (int i = 0; i < scores.COUNT; i++) {
            int half = sums::half(i);
            wide.at[i] = quick_exp2(fmaf(scores.at[i], factor, -level[half]));
            added[half] = i == 2 * half ? wide.at[i] : added[half] + wide.at[i];
        }
        weights = narrow<typename S::type>(wide);
        ready(weights);
        return {added[0], added[1]};
    }

    // Gives the factor by which the row's sums so far must shrink.
    METHOD float raise(int half, const typename S::scores &scores, float factor, float added) {
        float most[2] = {scores.at[2 * half], scores.at[2 * half + 1]};
        UNROLL
        for (int i = 4 + 2 * half; i < scores.COUNT; i += 4)
            most[0] = fmaxf(most[0], scores.at[i]), most[1] = fmaxf(most[1], scores.at[i + 1]);
        uint lanes_over = __ballot_sync(ALL_LANES, added > MOST) >> threadIdx.x % WARP / 4 * 4;
        float greatest = fmaxf(lanes_max<4>(fmaxf(most[0], most[1])) * factor, level[half]);
        float raised = lanes_over % 16 ? greatest : level[half];
        float shrink = quick_exp2(level[half] - raised);
        level[half] = raised;
        total[half] *= shrink;
        return shrink;
    }

    // Stores the log-sum-exp of a team's rows, and gives the factors that normalize their output.
    METHOD float2 finish(const ig_cuda_attention &a, tile_place own) const {
        float upper = lanes_sum<4>(total[0]), lower = lanes_sum<4>(total[1]);
        int half = threadIdx.x % 4, row = own.first_row + sums::row(half);
        float sum = half ? lower : upper;
        float log_sum = sum == 0 ? 0 : ((half ? level[1] : level[0]) + __log2f(sum)) * LN_2;
        if (a.log_sum && half < 2 && row < a.queries)
            a.log_sum[own.head * a.queries + row] = log_sum;
        return {upper == 0 ? 0 : __fdividef(1, upper), lower == 0 ? 0 : __fdividef(1, lower)};
    }
};

// The backward pass needs two statistics of each query: its log-sum-exp in base 2, and its delta,
// which is its output dotted with that output's gradient. The workspace has them for 16 queries at
// a time, in the order that lets a lane load the values for four of its columns at once.
enum statistic { LOG2_SUM = 0, DELTA = 16 };
constexpr int STATISTICS_BYTES = 2 * sizeof(float); // of a query

DEVICE float *statistics_of(const ig_cuda_attention &a, int head, uint query) {
    return a.statistics + (size_t(head) * a.padded_queries + query / 16 * 16) * 2 +
           query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2;
}

// LANES neighbours find the statistics of a query together, and store them.
template <class T, int PANELS, int LANES>
DEVICE float2 find_statistics(const ig_cuda_attention &a, int head, uint query) {
    uint real = min(query, a.queries - 1);
    auto out = reinterpret_cast<const uint4 *>(head_address(a.out, real, head, a.head_size));
    auto d_out = reinterpret_cast<const uint4 *>(head_address(a.d_out, real, head, a.head_size));
    float log2_sum = a.log_sum[head * a.queries + real] * LOG2_E, delta = 0;
    UNROLL
    for (int first = 0; first < PANELS * 8; first += LANES) {
        uint chunk = first + threadIdx.x % LANES, safe = min(chunk, a.head_size / 8 - 1);
        float part = dot_eight<T>(__ldcs(out + safe), d_out[safe]);
        delta += chunk == safe ? part : 0;
    }
    delta = lanes_sum<LANES>(delta);
    if (threadIdx.x % LANES == 0) {
        statistics_of(a, head, query)[LOG2_SUM] = log2_sum;
        statistics_of(a, head, query)[DELTA] = delta;
    }
    return {log2_sum, delta};
}

// The statistics that go with each score. By queries they are the rows', and stay in registers. By
// keys they are the columns', and each step brings them to shared memory.
template <class S> struct statistics {
    float2 of_rows[2];
    uint of_step;

    METHOD float get(statistic which, int i) const {
        if (!S::BY_KEYS)
            return which == DELTA ? of_rows[sums::half(i)].y : of_rows[sums::half(i)].x;
        float4 four = shared<float4>(of_step)[i / 8 * 8 + which / 4 + threadIdx.x % 4];
        return i / 4 % 2 ? (i % 2 ? four.w : four.z) : (i % 2 ? four.y : four.x);
    }

    // From scores to the weights that the forward pass gave them.
    METHOD void weigh(typename S::scores &scores, float factor) const {
        UNROLL
        for (int i = 0; i < scores.COUNT; i++)
            scores.at[i] = quick_exp2(fmaf(scores.at[i], factor, -get(LOG2_SUM, i)));
    }

    // From the gradients of the weights to those of the scaled scores.
    METHOD void unweigh(typename S::scores &slopes, const typename S::scores &weights) const {
        UNROLL
        for (int i = 0; i < slopes.COUNT; i++)
            slopes.at[i] = weights.at[i] * (slopes.at[i] - get(DELTA, i));
    }
};

// Where a split of a key head leaves its share of a key's dK or dV.
DEVICE float *partial_sums(const ig_cuda_attention &a, uint key, uint tensor, uint split_head) {
    return a.partial_sums +
           ((key * 2 + tensor) * a.key_heads * a.splits + split_head) * a.head_size;
}

// The gradients of a team's own rows. VALUES is for dV, and SCORES for dQ or dK, whichever the pass
// owns. A step has three parts, between which a kernel may do its own work. Rows in shared memory
// are named by the address of their first tensor, which the second follows.
template <class S, bool VALUES, bool SCORES> struct gradients {
    uint rows;
    statistics<S> known;
    totals<S> of_values = {}, of_scores = {};

    struct products {
        typename S::scores weights, slopes;
    };
    struct operands {
        operand_of<S::STEP> weights, slopes;
    };

    METHOD gradients(uint rows) : rows(rows) {
    }

    // When this returns, the previous step's matmuls have finished.
    METHOD void start(products &p, uint other) {
        dot_rows<S>(p.weights, rows, other);
        await_products<1>(); // which frees registers
        if (SCORES)
            dot_rows<S>(p.slopes, rows + S::OWN_BYTES, other + S::STEP_BYTES);
    }

    template <class MASK> METHOD operands derive(products &p, float factor, MASK mask) const {
        operands found;
        await_products<SCORES>();
        ready(p.weights);
        mask(p.weights);
        known.weigh(p.weights, factor);
        if (SCORES) {
            await_products<0>();
            ready(p.slopes);
            known.unweigh(p.slopes, p.weights);
            found.slopes = narrow<typename S::type>(p.slopes);
            ready(found.slopes);
        }
        if (VALUES) {
            found.weights = narrow<typename S::type>(p.weights);
            ready(found.weights);
        }
        return found;
    }

    // This leaves its batch running.
    METHOD void add(const operands &found, uint other) {
        begin_products();
        if (VALUES)
            of_values.add(found.weights, other + S::STEP_BYTES);
        if (SCORES)
            of_scores.add(found.slopes, other);
        end_products();
    }

    // This overwrites the team's own rows.
    METHOD void store(const ig_cuda_attention &a, tile_place own) {
        if (VALUES)
            store(a, own, of_values, 1);
        if (SCORES)
            store(a, own, of_scores, 0);
    }

    // The `tensor` is 0 for dQ or dK, and 1 for dV.
    METHOD void store(const ig_cuda_attention &a, tile_place own, totals<S> &found, int tensor) {
        ready(found);
        if (tensor == 0)
            found.scale(a.scale, a.scale);
        if (S::BY_KEYS && a.splits > 1)
            store_partial(a, own, found, tensor);
        else
            found.store(rows + tensor * S::OWN_BYTES, S::BY_KEYS ? (tensor ? a.d_v : a.d_k) : a.d_q,
                        own, a.head_size, S::BY_KEYS ? a.keys : a.queries);
    }

    DEVICE void store_partial(const ig_cuda_attention &a, tile_place own, const totals<S> &found,
                              int tensor) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            uint key = own.first_row + sums::row(half);
            float *to = partial_sums(a, key, tensor, own.head);
            UNROLL
            for (int i = 2 * half; i < found.COUNT; i += 4)
                if (key < a.keys && i / 4 * 8 < a.head_size)
                    *reinterpret_cast<float2 *>(to + sums::column(i)) = {found.at[i],
                                                                         found.at[i + 1]};
        }
    }
};

// A thread adds up the splits of eight columns of dK or dV, always in the same order.
template <class T> DEVICE void join_splits(const ig_cuda_attention &a) {
    uint index = blockIdx.x * blockDim.x + threadIdx.x, chunks = a.head_size / 8;
    uint chunk = index % chunks, head = index / chunks % a.key_heads;
    uint key = index / chunks / a.key_heads, tensor = blockIdx.y;
    if (key >= a.keys)
        return;
    float total[8] = {};
    for (uint split = 0; split < a.splits; split++) {
        const float *part = partial_sums(a, key, tensor, head * a.splits + split) + chunk * 8;
        UNROLL
        for (int i = 0; i < 8; i++)
            total[i] += static_cast<const float *>(__builtin_assume_aligned(part, 16))[i];
    }
    char *to = head_address(tensor ? a.d_v : a.d_k, key, head, a.head_size);
    reinterpret_cast<uint4 *>(to)[chunk] = pack_eight<T>(total);
}
