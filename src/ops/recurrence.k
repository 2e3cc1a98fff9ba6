// One step of a recurrent cell, an ingot_cell, with all of its gates. States are dense
// [rows, columns]; the other tensors have a block of `columns` for each gate side by side.
//
// `state` is what passes from step to step beside the weight: an LSTM's cell, or a GRU's hidden
// state. It is zeros if absent. A product with the weight comes as `parts` matrices to be added up.
#define CELL_LSTM 0u
#define CELL_GRU 1u
#define CELL_SAVED 4u // blocks that a gated cell keeps for its backward pass

// `projected` is the input's share of the gates, and `recurred` with `bias` the hidden state's.
// `saved` may replace `projected`, and `next_cell` may replace `state`.
ARGS(cell_step) {
    reads projected, recurred, bias, state;
    writes next_hidden, next_cell, saved;
    uint rows, columns, tile_rows, tile_columns;
    uint kind, gates, parts;
};

// The next hidden state's gradient is the optional `dy` plus `d_through`. `next_state` is the next
// cell of an LSTM, or the next hidden state of a tanh cell. `d_state` steps back in place.
// `d_recurred` is present only for a GRU; elsewhere it equals `d_projected`, which may replace
// `saved`.
ARGS(cell_step_backward) {
    reads saved, state, next_state, dy, d_through;
    updates d_state;
    writes d_projected, d_recurred;
    uint rows, columns, tile_rows, tile_columns;
    uint kind, gates, parts;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define CELL_AT ((row + r) * args.columns + column + c)
#define GATE_AT(gate) (((row + r) * args.gates + (gate)) * args.columns + column + c)
#define SAVED_AT(block) (((row + r) * CELL_SAVED + (block)) * args.columns + column + c)

// A step is as long as its chain of loads, and a branch would make each wait for the one before.
// So what is absent is loaded too, from a `stand_in` that is large enough, and then dropped.
#define LOAD_OR_ZERO(t, index) only_if(present(t), load(either(t, stand_in), index))

FUNCTION tensor either(tensor t, tensor other) {
    return present(t) ? t : other;
}

FUNCTION floats only_if(bool wanted, floats x) {
    return wanted ? x : splat(0.0f);
}

KERNEL(cell_step) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        tensor stand_in = args.recurred;
        floats state = LOAD_OR_ZERO(args.state, CELL_AT);
        floats gates[CELL_SAVED];
        floats recurred[CELL_SAVED];
        UNROLL
        for (uint i = 0u; i < CELL_SAVED; i++) {
            uint gate = min_uint(i, args.gates - 1u);
            gates[i] = load(args.projected, GATE_AT(gate));
            recurred[i] = LOAD_OR_ZERO(args.bias, gate * args.columns + column + c);
        }
        for (uint part = 0u; part < args.parts; part++) {
            uint start = part * args.rows * args.gates * args.columns;
            UNROLL
            for (uint i = 0u; i < CELL_SAVED; i++)
                recurred[i] += load(args.recurred, start + GATE_AT(min_uint(i, args.gates - 1u)));
        }
        if (args.kind > CELL_GRU) {
            store(args.next_hidden, CELL_AT, vtanh(gates[0] + recurred[0]));
            continue;
        }
        gates[0] = vsigmoid(gates[0] + recurred[0]);
        gates[1] = vsigmoid(gates[1] + recurred[1]);
        if (args.kind == CELL_LSTM) { // i, f, g, o
            gates[2] = vtanh(gates[2] + recurred[2]);
            gates[3] = vsigmoid(gates[3] + recurred[3]);
            floats cell = gates[1] * state + gates[0] * gates[2];
            store(args.next_cell, CELL_AT, cell);
            store(args.next_hidden, CELL_AT, gates[3] * vtanh(cell));
        } else { // r, z, n, and the hidden state's share of n
            gates[2] = vtanh(gates[2] + gates[0] * recurred[2]);
            gates[3] = recurred[2];
            store(args.next_hidden, CELL_AT, gates[2] + gates[1] * (state - gates[2]));
        }
        UNROLL
        for (uint block = 0u; block < CELL_SAVED; block++)
            if (present(args.saved))
                store(args.saved, SAVED_AT(block), gates[block]);
    }
}

KERNEL(cell_step_backward) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        tensor stand_in = args.d_through;
        floats dh = LOAD_OR_ZERO(args.dy, CELL_AT);
        floats state = LOAD_OR_ZERO(args.state, CELL_AT);
        floats next = LOAD_OR_ZERO(args.next_state, CELL_AT);
        floats d_state = LOAD_OR_ZERO(args.d_state, CELL_AT);
        floats kept[CELL_SAVED];
        UNROLL
        for (uint block = 0u; block < CELL_SAVED; block++)
            kept[block] = LOAD_OR_ZERO(args.saved, present(args.saved) ? SAVED_AT(block) : CELL_AT);
        for (uint first = 0u; first < args.parts; first += 4u) {
            UNROLL
            for (uint i = 0u; i < 4u; i++) {
                uint start = min_uint(first + i, args.parts - 1u) * args.rows * args.columns;
                dh += only_if(first + i < args.parts, load(args.d_through, start + CELL_AT));
            }
        }
        if (args.kind > CELL_GRU) {
            store(args.d_projected, GATE_AT(0u), dh * (1.0f - next * next));
            continue;
        }
        floats d0 = kept[0] * (1.0f - kept[0]);
        floats d1 = kept[1] * (1.0f - kept[1]);
        floats d2 = 1.0f - kept[2] * kept[2];
        if (args.kind == CELL_LSTM) {
            floats squashed = vtanh(next);
            d_state += dh * kept[3] * (1.0f - squashed * squashed);
            d0 *= d_state * kept[2];
            d1 *= d_state * state;
            d2 *= d_state * kept[0];
            store(args.d_projected, GATE_AT(3u), dh * squashed * kept[3] * (1.0f - kept[3]));
        } else {
            d_state += dh;
            d2 *= d_state * (1.0f - kept[1]);
            d1 *= d_state * (state - kept[2]);
            d0 *= d2 * kept[3];
            store(args.d_recurred, GATE_AT(0u), d0);
            store(args.d_recurred, GATE_AT(1u), d1);
            store(args.d_recurred, GATE_AT(2u), d2 * kept[0]);
        }
        store(args.d_state, CELL_AT, d_state * kept[1]);
        store(args.d_projected, GATE_AT(0u), d0);
        store(args.d_projected, GATE_AT(1u), d1);
        store(args.d_projected, GATE_AT(2u), d2);
    }
}
#endif
