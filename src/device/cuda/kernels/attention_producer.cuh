// On Hopper, one warp of each block is the producer. It draws items, lists their steps, and has
// the tensor copy engine (TMA) bring them into rings of buffers, from which the teams take them.
#pragma once

#include "device/cuda/kernels/attention_math.cuh"
#include "device/cuda/kernels/hopper.cuh"

// The flags that a note has besides those of its step.
enum note_flag : uint {
    FIRST = 1 << 8, // of its item
    LAST = 1 << 9,
    STOP = 1 << 10, // the block has no more items
};

struct __align__(8) notice {
    int column;
    uint flags;
};

// What the producer tells the teams of a step. The step's statistics and limits follow it.
struct __align__(16) note {
    notice now;
    tile_place places[3]; // of the teams, in the first step of an item
};

// A shape with its layout in shared memory. A buffer has two barriers: one for when it is full, and
// one for when every team has finished with it.
template <class S, int ITEMS_, int STAGES_> struct buffered : S {
    static constexpr int ITEMS = ITEMS_, STAGES = STAGES_;
    static constexpr int CONSUMERS = S::APART ? 2 : S::TEAMS; // teams
    // With a third stage, a team can wait for its next step early, while it has time to spare.
    static constexpr bool LOOKS_AHEAD = STAGES > 2;
    static_assert(S::TEAMS <= sizeof(note::places) / sizeof(tile_place));
    static constexpr int ITEM_BYTES = S::TEAMS * S::OWN_TENSORS * S::OWN_BYTES;
    static constexpr int STATISTICS = S::BY_KEYS ? S::STEP * STATISTICS_BYTES : 0;
    static constexpr int NOTE_BYTES = sizeof(note) + STATISTICS + S::STEP * sizeof(int);
    // Going forward, a stage has a step's keys and the previous step's values, as two buffers.
    static constexpr int BUFFERS = ITEMS + (S::FORWARD ? 2 : 1) * STAGES;
    static constexpr int STEP_TENSORS = S::FORWARD ? 1 : 2;

    static constexpr int STAGES_AT = ITEMS * ITEM_BYTES;
    static constexpr int SPARES_AT = STAGES_AT + STAGES * 2 * S::STEP_BYTES;
    static constexpr int NOTES_AT = SPARES_AT + (S::FORWARD ? S::TEAMS * TILE_BYTES : 0);
    static constexpr int BARRIERS_AT = NOTES_AT + STAGES * NOTE_BYTES;
    static_assert(BARRIERS_AT + BUFFERS * 2 * BARRIER_BYTES <= IG_CUDA_HOPPER_SHARED_BYTES);

    DEVICE uint item_rows(uint buffer, int team) {
        return shared_start() + buffer * ITEM_BYTES + team * S::OWN_TENSORS * S::OWN_BYTES;
    }
    DEVICE uint step_rows(uint stage) {
        return shared_start() + STAGES_AT + stage * 2 * S::STEP_BYTES;
    }
    DEVICE uint spare(int team) {
        return shared_start() + SPARES_AT + team * TILE_BYTES;
    }
    DEVICE note *step_note(uint stage) {
        return shared<note>(step_statistics(stage) - sizeof(note));
    }
    DEVICE uint step_statistics(uint stage) {
        return shared_start() + NOTES_AT + stage * NOTE_BYTES + sizeof(note);
    }
    DEVICE int *step_limits(uint stage) {
        return shared<int>(step_statistics(stage) + STATISTICS);
    }

    // The barrier for a full buffer. The one for an empty buffer follows it.
    DEVICE uint item_barrier(uint buffer) {
        return shared_start() + BARRIERS_AT + buffer * 2 * BARRIER_BYTES;
    }
    DEVICE uint step_barrier(uint stage) {
        return item_barrier(ITEMS + stage);
    }
    DEVICE uint values_barrier(uint stage) {
        return item_barrier(ITEMS + STAGES + stage);
    }

    DEVICE void init_barriers() {
        if (threadIdx.x < BUFFERS) {
            // The whole producer warp writes a step's note, and then one lane starts the copies.
            bool has_note = threadIdx.x - ITEMS < STAGES;
            barrier_init(item_barrier(threadIdx.x), has_note ? WARP + 1 : 1);
            barrier_init(item_barrier(threadIdx.x) + BARRIER_BYTES, CONSUMERS * TEAM);
            publish_barriers();
        }
        __syncthreads();
    }
};

DEVICE void await_empty(uint barrier, uint parity) {
    await_phase(barrier + BARRIER_BYTES, parity ^ 1);
}

// Each thread of the teams calls this when it has finished with a buffer.
DEVICE void release(uint barrier, bool wanted = true) {
    if (wanted)
        arrive(barrier + BARRIER_BYTES);
}

// Each block starts with the item of its own number, and draws one more after each item. A launch
// therefore draws as often as it has items, and its counter wraps back to zero on the last draw. A
// launch with a block for every item does not draw.
__device__ uint items_drawn[IG_CUDA_MOST_BRANCHES][IG_CUDA_PASSES];

template <class S> struct producer {
    const ig_cuda_attention &a;
    ring<S::ITEMS> items;
    ring<S::STAGES> stages;
    step previous = {};

    template <int COUNT>
    DEVICE void copy(uint to, const ig_cuda_map &map, int head, int first, uint barrier) {
        UNROLL
        for (int panel = 0; panel < S::PANELS; panel++) {
            UNROLL
            for (int down = 0; down < COUNT; down += IG_CUDA_BOX_ROWS(S::PANELS))
                copy_head_box(to + (panel * COUNT + down) * ROW_BYTES, map, panel * TILE, head,
                              first + down, barrier);
        }
    }

    METHOD const ig_cuda_map &map(bool of_keys, int second) const {
        return of_keys ? (second ? a.v_map : a.k_map) : (second ? a.d_out_map : a.q_map);
    }

    METHOD void send_item(item whole) {
        uint barrier = S::item_barrier(items.stage);
        await_empty(barrier, items.parity);
        if (elected()) {
            arrive_expecting(barrier, S::ITEM_BYTES);
            UNROLL
            for (int team = 0; team < S::TEAMS; team++) {
                tile_place own = place_of<S>(a, whole, team);
                UNROLL
                for (int i = 0; i < S::OWN_TENSORS; i++)
                    copy<TILE>(S::item_rows(items.stage, team) + i * S::OWN_BYTES,
                               map(S::BY_KEYS, i), head_to_read<S>(a, own), own.first_row, barrier);
            }
        }
        items.advance();
    }

    // Waits for the stage, and writes the parts of its note that take several lanes.
    METHOD void claim_stage(step now, item whole) const {
        constexpr int EACH = S::STEP / WARP;
        int limits[EACH], lane = threadIdx.x % WARP;
        bool cuts = now.flags % FIRST >= CUT;
        UNROLL
        for (int i = 0; i < EACH && cuts; i++)
            limits[i] = limit_of<S>(ranges(a, !S::BY_KEYS).of(now.column + i * WARP + lane));
        await_empty(S::step_barrier(stages.stage), stages.parity);
        UNROLL
        for (int i = 0; i < EACH && cuts; i++)
            S::step_limits(stages.stage)[i * WARP + lane] = limits[i];
        if (now.flags & FIRST && lane < S::TEAMS)
            S::step_note(stages.stage)->places[lane] = place_of<S>(a, whole, lane);
        arrive(S::step_barrier(stages.stage));
    }

    METHOD void send_step(step now, item whole) {
        uint barrier = S::step_barrier(stages.stage), rows = S::step_rows(stages.stage);
        claim_stage(now, whole);
        if (elected()) {
            S::step_note(stages.stage)->now = {now.column, now.flags};
            arrive_expecting(barrier, S::STEP_TENSORS * S::STEP_BYTES + S::STATISTICS);
            UNROLL
            for (int i = 0; i < S::STEP_TENSORS; i++)
                copy<S::STEP>(rows + i * S::STEP_BYTES, map(!S::BY_KEYS, i), now.head, now.column,
                              barrier);
            if (S::BY_KEYS)
                copy_bytes(S::step_statistics(stages.stage),
                           uint64_t(statistics_of(a, now.head, now.column)), S::STATISTICS,
                           barrier);
        }
        if (S::FORWARD) {
            barrier = S::values_barrier(stages.stage);
            await_empty(barrier, stages.parity);
            if (elected()) {
                arrive_expecting(barrier, S::STEP_BYTES);
                copy<S::STEP>(rows + S::STEP_BYTES, a.v_map, previous.head, previous.column,
                              barrier);
            }
            previous = now;
        }
        stages.advance();
    }

    METHOD void stop() {
        if (S::FORWARD)
            return send_step({0, 0, FIRST | STOP}, {});
        claim_stage({}, {});
        if (elected()) {
            S::step_note(stages.stage)->now.flags = STOP;
            arrive(S::step_barrier(stages.stage));
        }
    }

    // An item that sees nothing still has one step, which no team sees.
    METHOD void run(uint number) {
        const ig_cuda_items &order = a.items[S::PASS];
        prefetch_map(map(!S::BY_KEYS, 0));
        prefetch_map(map(!S::BY_KEYS, 1));
        while (number < order.count) {
            item whole = find_item<S>(a, number);
            send_item(whole);
            walk<S> steps(a, whole);
            step now = steps.next();
            now.flags |= FIRST;
            for (bool last = false; !last;) {
                step next = steps.next();
                last = !next.flags;
                if (last && order.count > order.blocks && threadIdx.x % WARP == 0)
                    number = atomicInc(&items_drawn[a.branch][S::PASS], order.count - 1);
                now.flags |= last ? LAST : 0;
                send_step(now, whole);
                now = next;
            }
            number = order.blocks + uniform(number);
        }
        stop();
    }
};
