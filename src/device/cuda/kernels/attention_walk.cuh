// Which scores attention computes: the order of a pass's items, the steps of each item, and the
// masks within a step. In the pass by keys the scores are transposed, so a row is a key.
#pragma once

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/tiles.cuh"

#include <limits.h>

// A kernel's constants. A head spans PANELS of 64 columns, padded with zeros. Each of the TEAMS
// takes one tile of an item, and they share the STEP tokens that are streamed at a time.
template <class T, ig_cuda_pass PASS_, int PANELS_, int TEAMS_, int STEP_> struct shape {
    using type = T;
    using scores = sums_of<STEP_>;
    static constexpr ig_cuda_pass PASS = PASS_;
    static constexpr int PANELS = PANELS_, TEAMS = TEAMS_, STEP = STEP_;
    static constexpr bool FORWARD = PASS == IG_CUDA_FORWARD, BY_KEYS = PASS == IG_CUDA_BY_KEYS;
    static constexpr bool APART = IG_CUDA_GRADIENTS_APART(PASS, PANELS);
    static_assert(!BY_KEYS || TILE % STEP == 0, "the statistics are padded to whole tiles");
    // The bytes of one tensor: a team's rows of it, and a step of it.
    static constexpr int OWN_BYTES = PANELS * TILE_BYTES, STEP_BYTES = PANELS * STEP * ROW_BYTES;
    static constexpr int OWN_TENSORS = FORWARD ? 1 : 2;
};

// Through a shuffle, so that the compiler knows the value to be the same across the warp.
template <class T> DEVICE T uniform(T x, int lane = 0) {
    return __shfl_sync(ALL_LANES, x, lane);
}

// The ranges of the queries or of the keys, as launch.h describes them.
struct ranges {
    const int2 *pairs;
    int rows;

    METHOD ranges(const ig_cuda_attention &a, bool of_keys)
        : pairs(reinterpret_cast<const int2 *>(of_keys ? a.query_ranges : a.key_ranges)),
          rows(of_keys ? a.keys : a.queries) {
    }
    // Rows past the last repeat it.
    METHOD int2 of(int row) const {
        return __ldg(pairs + min(row, rows - 1));
    }
    // Only in a tree: the two ranges that summarize the block of rows that has `row`.
    METHOD const int2 *summary(int row) const {
        return pairs + rows + uint(min(row, rows - 1)) / IG_CUDA_SUMMARY_ROWS * 2;
    }
};

// A tile is 64 rows of one head. The tiles that go with a key head are numbered by row and then by
// query head, and an item is a run of them. With grouped queries its teams thus tend to have the
// same rows of different heads, and to see the same keys. In the pass by keys, each split of a key
// head counts as a head.
struct item {
    uint key_head, first_tile;
};

struct tile_place {
    int head, first_row;
};

template <class S> DEVICE tile_place place_of(const ig_cuda_attention &a, item whole, int team) {
    uint group = S::BY_KEYS ? 1 : a.group, tile = whole.first_tile + team;
    return {int(whole.key_head * group + tile % group), int(tile / group * TILE)};
}

// The head from which a tile's rows are read.
template <class S> DEVICE int head_to_read(const ig_cuda_attention &a, tile_place own) {
    return S::BY_KEYS ? uint(own.head) / a.splits : own.head;
}

// Items start in the order of their numbers. Under a causal mask their work varies widely, so the
// longest go first; but only within a few heads of a few sequences at a time, so that the tokens
// which they stream stay in the L2 cache.
template <class S> DEVICE item find_item(const ig_cuda_attention &a, uint number) {
    const ig_cuda_items &order = a.items[S::PASS];
    uint turn = number / order.heads % order.of_head;
    uint within = turn % (order.parts * order.of_part), rank = within / order.parts;
    uint index = turn - within + within % order.parts * order.of_part +
                 (S::BY_KEYS ? rank : order.of_part - 1 - rank);
    return {number / order.heads / order.of_head * order.heads + number % order.heads,
            index * S::TEAMS};
}

// Each has a bit for each team.
enum step_flag : uint {
    SEEN = 1,     // the team sees some of the step
    CUT = 1 << 4, // the ranges of the step's own tokens hide some of the team's scores
};

struct step {
    int column, head;
    uint flags; // 0 after an item's last step
};

// In a tree, one end of a range follows from causality. This gives the other end.
template <class S> DEVICE int limit_of(int2 other_range) {
    return S::BY_KEYS ? other_range.x : other_range.y;
}

// Lists the steps in which an item's rows see anything. A whole warp does this together: each lane
// examines one of the next 32 steps.
template <class S> struct walk {
    static constexpr int BLOCKS = TILE / IG_CUDA_SUMMARY_ROWS;
    const ig_cuda_attention &a;
    // Each team has BLOCKS lanes, which hold its first row and the columns that its rows may see.
    int lane_row;
    int2 lane_span = {INT_MAX, 0};
    int base, end; // lane 0's step, and the end of all the spans, in columns
    uint lane_flags, pending;
    // The streamed head. The pass by keys repeats each step for every query head of its split.
    uint head, first_head, end_head;

    METHOD walk(const ig_cuda_attention &a, item whole) : a(a), head(whole.key_head) {
        if (S::BY_KEYS) {
            end_head = (head / a.splits + 1) * a.group;
            head = first_head = end_head - a.group + head % a.splits;
        }
        ranges own(a, S::BY_KEYS);
        int lane = threadIdx.x % WARP;
        lane_row = place_of<S>(a, whole, lane / BLOCKS).first_row;
        int row = lane_row + lane % BLOCKS * IG_CUDA_SUMMARY_ROWS;
        if (lane < S::TEAMS * BLOCKS && row < own.rows)
            lane_span = a.tree ? __ldg(own.summary(row))
                               : int2{own.of(row).x, own.of(row + IG_CUDA_SUMMARY_ROWS - 1).y};
        base = __reduce_min_sync(ALL_LANES, lane_span.x) & -S::STEP;
        end = __reduce_max_sync(ALL_LANES, lane_span.y);
        UNROLL
        for (int apart = 1; apart < BLOCKS; apart *= 2)
            lane_span = {min(lane_span.x, __shfl_xor_sync(ALL_LANES, lane_span.x, apart)),
                         max(lane_span.y, __shfl_xor_sync(ALL_LANES, lane_span.y, apart))};
        examine();
    }

    METHOD void examine() {
        int column = base + threadIdx.x % WARP * S::STEP;
        int least = S::BY_KEYS ? 0 : INT_MAX, most = least; // of the columns' limits
        ranges other(a, !S::BY_KEYS);
        if (a.items[S::PASS].two_sided && column < end) {
            least = INT_MAX, most = 0;
            UNROLL
            for (int offset = 0; offset < S::STEP; offset += IG_CUDA_SUMMARY_ROWS) {
                const int *pairs = &other.summary(column + offset)->x;
                least = min(least, __ldg(pairs + (S::BY_KEYS ? 0 : 3)));
                most = max(most, __ldg(pairs + (S::BY_KEYS ? 2 : 1)));
            }
        }
        lane_flags = 0;
        UNROLL
        for (int team = 0; team < S::TEAMS; team++) {
            int row = uniform(lane_row, team * BLOCKS);
            int2 span = {uniform(lane_span.x, team * BLOCKS), uniform(lane_span.y, team * BLOCKS)};
            bool reached = S::BY_KEYS ? least < row + TILE : most > row;
            bool cut = S::BY_KEYS ? most > row : least < min(row + TILE, int(a.queries));
            if (reached && column < span.y && column + S::STEP > span.x)
                lane_flags |= SEEN << team;
            if (cut)
                lane_flags |= CUT << team;
        }
        pending = __ballot_sync(ALL_LANES, lane_flags % CUT);
    }

    METHOD step next() {
        while (!pending) {
            if (end - base <= WARP * S::STEP)
                return {};
            base += WARP * S::STEP;
            examine();
        }
        int lane = __ffs(pending) - 1;
        step found = {base + lane * S::STEP, int(head), uniform(lane_flags, lane)};
        if (S::BY_KEYS && (head += a.splits) < end_head)
            return found;
        if (S::BY_KEYS)
            head = first_head;
        pending &= pending - 1;
        return found;
    }
};

// A lane's two rows. Masks set the scores that those rows do not see to minus infinity.
template <class S> struct row_masks {
    int2 own[2];

    METHOD void load(const ig_cuda_attention &a, int team_row) {
        UNROLL
        for (int half = 0; half < 2; half++)
            own[half] = ranges(a, S::BY_KEYS).of(team_row + sums::row(half));
    }

    // A bit for each of the lane's columns, in order, that is among the first `count` of a step.
    DEVICE uint bits_below(int count) {
        uint past = min(max(count - sums::column(0), 0), S::STEP);
        return __funnelshift_lc(~0u, 0, past / 8 * 2 + min(past % 8, 2u));
    }

    // Whether the rows' ranges hide any of the warp's scores in the step from `column` on.
    METHOD bool hide(int column) const {
        return __any_sync(ALL_LANES, max(own[0].x, own[1].x) > column ||
                                         min(own[0].y, own[1].y) < column + S::STEP);
    }

    METHOD void apply(typename S::scores &scores, int column) const {
        UNROLL
        for (int half = 0; half < 2; half++) {
            uint seen = bits_below(own[half].y - column) & ~bits_below(own[half].x - column);
            UNROLL
            for (int bit = 0; bit < S::STEP / 4; bit++)
                if (!(seen & 1u << bit))
                    scores.at[bit / 2 * 4 + half * 2 + bit % 2] = -INFINITY;
        }
    }

    // By the columns' limits, which `limits` gives for a column of the step and the next one.
    template <class F> DEVICE void cut(typename S::scores &scores, int team_row, F limits) {
        UNROLL
        for (int i = 0; i < scores.COUNT; i++) {
            int2 pair = limits(sums::column(i / 4 * 4));
            int row = team_row + sums::row(sums::half(i)), limit = i % 2 ? pair.y : pair.x;
            if (S::BY_KEYS ? row < limit : row >= limit)
                scores.at[i] = -INFINITY;
        }
    }
};
