// Attention for every GPU since Ampere, within the shared memory that consumer cards have. A block
// takes one item. The forward pass may be built with wgmma; the backward passes need mma.sync.
//
// Shared memory holds each team's own rows, then two stages of the two streamed tensors: one stage
// is copied in while the other is multiplied.
#pragma once

#include "device/cuda/kernels/attention_math.cuh"

// THREADS neighbours start copying one head of COUNT tokens from `first`; zeros from `end` on.
template <class S, int COUNT, int THREADS>
DEVICE void fetch(uint panels, ig_cuda_tokens tokens, int head, uint head_size, int first,
                  int end) {
    constexpr int ROWS_AT_ONCE = THREADS / 8;
    int row = threadIdx.x % THREADS / 8, chunk = threadIdx.x % 8;
    uint to = chunk_address(panels, row, chunk);
    uint64_t from =
        uint64_t(head_address(tokens, first + row, head, head_size)) + chunk * CHUNK_BYTES;
    UNROLL
    for (int panel = 0; panel < S::PANELS; panel++) {
        int rows_left = panel * TILE + chunk * 8 < head_size ? end - first - row : 0;
        UNROLL
        for (int down = 0; down < COUNT; down += ROWS_AT_ONCE)
            copy_later<CHUNK_BYTES>(to + (panel * COUNT + down) * ROW_BYTES,
                                    from + uint64_t(tokens.stride) * down + panel * ROW_BYTES,
                                    down < rows_left);
    }
}

// Brings an item to shared memory, and then its steps.
template <class S> struct stream {
    const ig_cuda_attention &a;
    int team;
    tile_place own;
    row_masks<S> masks;
    item whole;
    step now;
    int stage = 0;

    METHOD stream(const ig_cuda_attention &a, uint number)
        : a(a), team(S::TEAMS == 1 ? 0 : uniform(threadIdx.x / TEAM)),
          whole(find_item<S>(a, number)) {
        own = place_of<S>(a, whole, team);
        UNROLL
        for (int i = 0; i < S::OWN_TENSORS; i++)
            fetch<S, TILE, TEAM>(rows_of(team) + i * S::OWN_BYTES, tensor(S::BY_KEYS, i),
                                 head_to_read<S>(a, own), a.head_size, own.first_row,
                                 S::BY_KEYS ? a.keys : a.queries);
        masks.load(a, own.first_row);
    }

    METHOD ig_cuda_tokens tensor(bool of_keys, int second) const {
        return of_keys ? (second ? a.v : a.k) : (second ? a.d_out : a.q);
    }
    DEVICE uint rows_of(int team) {
        return shared_start() + team * S::OWN_TENSORS * S::OWN_BYTES;
    }
    DEVICE uint step_rows(int stage) {
        return rows_of(S::TEAMS) + stage * 2 * S::STEP_BYTES;
    }
    DEVICE uint step_statistics(int stage) {
        return step_rows(2) + stage * S::STEP * STATISTICS_BYTES;
    }

    METHOD void request(step next, int to) const {
        if (!next.flags)
            return;
        UNROLL
        for (int i = 0; i < 2; i++)
            fetch<S, S::STEP, S::TEAMS * TEAM>(step_rows(to) + i * S::STEP_BYTES,
                                               tensor(!S::BY_KEYS, i), next.head, a.head_size,
                                               next.column, S::BY_KEYS ? a.queries : a.keys);
        uint offset = threadIdx.x * CHUNK_BYTES;
        if (S::BY_KEYS && offset < S::STEP * STATISTICS_BYTES)
            copy_later<CHUNK_BYTES>(step_statistics(to) + offset,
                                    uint64_t(statistics_of(a, next.head, next.column)) + offset,
                                    true);
    }

    // Calls `prepare` while the first copies run. For each step that the team sees, `start` begins
    // its PRODUCTS and `finish` uses them; between the two, the next step's copies start.
    template <class PRODUCTS, class PREPARE, class START, class FINISH>
    METHOD void run(PREPARE prepare, START start, FINISH finish) {
        walk<S> steps(a, whole);
        request(now = steps.next(), 0);
        prepare();
        for (await_copies(); now.flags; await_copies(), stage ^= 1) {
            step next = steps.next();
            if (S::TEAMS == 1 || now.flags & SEEN << team) {
                PRODUCTS products;
                start(products, step_rows(stage));
                request(next, stage ^ 1);
                finish(products, step_rows(stage));
            } else {
                request(next, stage ^ 1);
            }
            now = next;
        }
    }

    METHOD void mask(typename S::scores &scores) const {
        if (masks.hide(now.column))
            masks.apply(scores, now.column);
        if (now.flags & CUT << team)
            masks.cut(scores, own.first_row, [&](int column) {
                ranges other(a, !S::BY_KEYS);
                return int2{limit_of<S>(other.of(now.column + column)),
                            limit_of<S>(other.of(now.column + column + 1))};
            });
    }
};

template <class S> DEVICE void attend(const ig_cuda_attention &a) {
    stream<S> in(a, blockIdx.x);
    totals<S> out = {};
    running_softmax<S> softmax;
    bool first = true;
    auto multiply_keys = [&](typename S::scores &scores, uint keys) {
        dot_rows<S>(scores, in.rows_of(in.team), keys);
    };
    auto add_values = [&](typename S::scores &scores, uint keys) {
        await_products<0>();
        ready(scores);
        in.mask(scores);
        operand_of<S::STEP> weights = softmax.weigh(scores, a.scale * LOG2_E, first, out);
        ready(out);
        begin_products();
        out.add(weights, keys + S::STEP_BYTES);
        end_products();
        await_products<0>();
        ready(out);
        first = false;
    };
    in.template run<typename S::scores>([] {}, multiply_keys, add_values);
    float2 inverse = softmax.finish(a, in.own);
    out.scale(inverse.x, inverse.y);
    out.store(in.rows_of(in.team), a.out, in.own, a.head_size, a.queries);
}

// The pass by queries leaves their statistics in the workspace, for the pass by keys.
template <class S, bool VALUES, bool SCORES>
DEVICE void attend_back(const ig_cuda_attention &a, uint number) {
    stream<S> in(a, number);
    gradients<S, VALUES, SCORES> found(in.rows_of(in.team));
    auto prepare = [&] {
        UNROLL
        for (int half = 0; half < 2 && !S::BY_KEYS; half++)
            found.known.of_rows[half] = find_statistics<typename S::type, S::PANELS, 4>(
                a, in.own.head, in.own.first_row + sums::row(half));
    };
    auto mask = [&](typename S::scores &scores) { in.mask(scores); };
    in.template run<typename decltype(found)::products>(
        prepare, [&](auto &products, uint other) { found.start(products, other); },
        [&](auto &products, uint other) {
            found.known.of_step = in.step_statistics(in.stage);
            found.add(found.derive(products, a.scale * LOG2_E, mask), other);
        });
    found.store(a, in.own);
}

template <class S> DEVICE void run_item(const ig_cuda_attention &a) {
    static_assert(IG_CUDA_PORTABLE_SHARED_BYTES(S::PASS, S::PANELS, S::TEAMS, S::STEP) <=
                  IG_CUDA_LEAST_SHARED_BYTES);
    if constexpr (S::FORWARD)
        attend<S>(a);
    else if constexpr (!S::APART)
        attend_back<S, S::BY_KEYS, true>(a, blockIdx.x);
    else if (blockIdx.x % 2)
        attend_back<S, true, false>(a, blockIdx.x / 2);
    else
        attend_back<S, false, true>(a, blockIdx.x / 2);
}
