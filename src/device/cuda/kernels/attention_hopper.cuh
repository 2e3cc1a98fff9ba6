// Attention on Hopper. A block is persistent: it stays on its multiprocessor until its pass has no
// items left. Its first warp is the producer (attention_producer.cuh), and two or three teams do
// the arithmetic. No block ever waits for another.
#pragma once

#include "device/cuda/kernels/attention_producer.cuh"

template <class S> DEVICE notice await_step(ring<S::STAGES> at) {
    await_phase(S::step_barrier(at.stage), at.parity);
    notice found = S::step_note(at.stage)->now;
    return {found.column, uniform(found.flags)};
}

template <class S> DEVICE void cut(typename S::scores &scores, tile_place own, uint stage) {
    row_masks<S>::cut(scores, own.first_row, [&](int column) {
        return *reinterpret_cast<const int2 *>(S::step_limits(stage) + column);
    });
}

// The teams take turns at the tensor cores, so that one takes exponentials while another
// multiplies. In one turn a team starts the last matmuls of a step and the first ones of the next.
// Without turns the teams drift into phase, and then they all compete for the same unit.
template <class S> struct turns {
    int team;

    METHOD turns(int team) : team(team) {
        if (team == S::CONSUMERS - 1)
            pass();
    }
    METHOD void take() const {
        meet(1 + team, 2 * TEAM);
    }
    METHOD void pass() const {
        pass_by(team + 1 == S::CONSUMERS ? 1 : 2 + team, 2 * TEAM);
    }
};

// Each iteration multiplies the keys of one step and the values of the step before it. That
// continues from one item into the next, so an item is stored in the first step of its successor.
template <class S> DEVICE void attend(const ig_cuda_attention &a, int team) {
    turns<S> turn(team);
    ring<S::ITEMS> items;
    tile_place own = {0, int(a.queries)}, finished;
    row_masks<S> masks;
    running_softmax<S> softmax;
    totals<S> out = {};
    operand_of<S::STEP> weights = {};
    bool keep = false;
    notice ahead = await_step<S>({});
    for (ring<S::STAGES> at;; at.advance()) {
        notice now = S::LOOKS_AHEAD ? ahead : await_step<S>(at);
        if (now.flags & FIRST) {
            finished = own;
            own = S::step_note(at.stage)->places[team];
            masks.load(a, own.first_row);
            if (!(now.flags & STOP))
                await_phase(S::item_barrier(items.stage), items.parity);
        }
        typename S::scores scores;
        turn.take();
        dot_rows<S>(scores, S::item_rows(items.stage, team), S::step_rows(at.stage));
        await_phase(S::values_barrier(at.stage), at.parity);
        begin_products();
        out.add(weights, S::step_rows(at.stage) + S::STEP_BYTES, keep);
        end_products();
        turn.pass();

        if (ring<S::STAGES> next = at; S::LOOKS_AHEAD && !(now.flags & STOP)) {
            next.advance();
            ahead = await_step<S>(next);
        }
        bool hidden = masks.hide(now.column);
        await_products<1>();
        ready(scores);
        if (hidden | (now.flags & (CUT << team | LAST))) {
            masks.apply(scores, now.column);
            if (now.flags & CUT << team)
                cut<S>(scores, own, at.stage);
            if (now.flags & LAST) {
                release(S::item_barrier(items.stage));
                items.advance();
            }
        }
        release(S::step_barrier(at.stage));
        await_products<0>();
        ready(out);
        release(S::values_barrier(at.stage));

        keep = !(now.flags & FIRST);
        if (keep) {
            weights = softmax.weigh(scores, a.scale * LOG2_E, false, out);
        } else {
            float2 inverse = softmax.finish(a, finished);
            out.scale(inverse.x, inverse.y);
            out.store(S::spare(team), a.out, finished, a.head_size, a.queries);
            if (now.flags & STOP)
                return;
            softmax = {};
            weights = softmax.weigh(scores, a.scale * LOG2_E, true, out);
        }
        ready(out);
    }
}

template <class S>
DEVICE void load_statistics(statistics<S> &known, const ig_cuda_attention &a, tile_place own) {
    UNROLL
    for (int half = 0; half < 2 && !S::BY_KEYS; half++) {
        int query = min(own.first_row + sums::row(half), a.queries - 1);
        const float *stored = statistics_of(a, own.head, query);
        known.of_rows[half] = {__ldg(stored + LOG2_SUM), __ldg(stored + DELTA)};
    }
}

// A step's last matmuls are still running when the next step starts, so a stage is released one
// step late. A team skips the steps that it does not see, but it still takes its turn.
template <class S, bool VALUES, bool SCORES>
DEVICE void attend_back(const ig_cuda_attention &a, int consumer) {
    int team = S::APART ? 0 : consumer;
    turns<S> turn(consumer);
    ring<S::STAGES> at;
    for (ring<S::ITEMS> items;; items.advance()) {
        notice now = await_step<S>(at);
        if (now.flags & STOP)
            return;
        tile_place own = S::step_note(at.stage)->places[team];
        row_masks<S> masks;
        masks.load(a, own.first_row);
        await_phase(S::item_barrier(items.stage), items.parity);
        gradients<S, VALUES, SCORES> found(S::item_rows(items.stage, team));
        load_statistics(found.known, a, own);
        uint previous = 0;
        turn.take();
        for (bool last = false; !last;) {
            uint stage = at.stage;
            auto pass_turn = [&] {
                turn.pass();
                release(S::step_barrier(previous), !(now.flags & FIRST));
            };
            auto take_turn = [&] {
                previous = stage;
                at.advance();
                last = now.flags & LAST;
                if (S::LOOKS_AHEAD && !last)
                    now = await_step<S>(at);
                turn.take();
            };
            if (now.flags & SEEN << team) {
                typename decltype(found)::products products;
                found.start(products, S::step_rows(stage));
                pass_turn();
                found.known.of_step = S::step_statistics(stage);
                bool hidden = masks.hide(now.column);
                auto operands = found.derive(products, a.scale * LOG2_E, [&](auto &scores) {
                    if (hidden | (now.flags & CUT << team)) {
                        masks.apply(scores, now.column);
                        if (now.flags & CUT << team)
                            cut<S>(scores, own, stage);
                    }
                });
                take_turn();
                found.add(operands, S::step_rows(stage));
            } else {
                await_products<0>();
                pass_turn();
                take_turn();
            }
            if (!S::LOOKS_AHEAD && !last)
                now = await_step<S>(at);
        }
        turn.pass();
        await_products<0>();
        release(S::step_barrier(previous));
        // Each team is about to overwrite rows that the other has been reading.
        if (S::APART) {
            turn.take();
            turn.pass();
        }
        found.store(a, own);
        fence_for_copies();
        release(S::item_barrier(items.stage));
    }
}

template <class S> DEVICE void consume(const ig_cuda_attention &a, int consumer) {
    if constexpr (S::FORWARD)
        attend<S>(a, consumer);
    else if constexpr (!S::APART)
        attend_back<S, S::BY_KEYS, true>(a, consumer);
    else if (consumer)
        attend_back<S, true, false>(a, 1);
    else
        attend_back<S, false, true>(a, 0);
}

// The producer's team hands most of its registers to the others.
template <class S> DEVICE void run_items(const ig_cuda_attention &a, uint block) {
    constexpr uint PRODUCER_REGISTERS = S::CONSUMERS == 2 ? 40 : 32;
    S::init_barriers();
    int warp = uniform(threadIdx.x / WARP);
    if (warp < TEAM / WARP) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == 0)
            producer<S>{a}.run(block);
    } else {
        grow_registers<S::CONSUMERS == 2 ? 232 : 160>();
        consume<S>(a, warp / (TEAM / WARP) - 1);
    }
}

template <class T, ig_cuda_pass PASS, int PANELS> struct shape_for;
#define SHAPE(pass, panels, teams, step, items, stages)                                            \
    template <class T>                                                                             \
    struct shape_for<T, IG_CUDA_##pass, panels>                                                    \
        : buffered<shape<T, IG_CUDA_##pass, panels, teams, step>, items, stages> {};
IG_CUDA_HOPPER_ATTENTION(SHAPE)

// Both backward passes are one launch. The blocks of the pass by keys, whose items are the longest,
// start first, and those of the pass by queries take each multiprocessor as it becomes free.
template <class T, int PANELS> DEVICE void run_backward(const ig_cuda_attention &a) {
    uint by_keys = a.items[IG_CUDA_BY_KEYS].blocks;
    if (blockIdx.x < by_keys)
        run_items<shape_for<T, IG_CUDA_BY_KEYS, PANELS>>(a, blockIdx.x);
    else
        run_items<shape_for<T, IG_CUDA_BY_QUERIES, PANELS>>(a, blockIdx.x - by_keys);
}

// The last tokens go first, so that the first ones are still in the L2 cache for the passes.
template <class T, int PANELS> DEVICE void find_all_statistics(const ig_cuda_attention &a) {
    uint block = gridDim.x - 1 - blockIdx.x;
    constexpr int LANES = IG_CUDA_HELPER_THREADS / TILE;
    find_statistics<T, PANELS, LANES>(a, block % a.heads,
                                      block / a.heads * TILE + threadIdx.x / LANES);
}
