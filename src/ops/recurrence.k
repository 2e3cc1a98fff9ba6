// One step of a recurrent cell, an ingot_cell, with all of its gates. States are dense
// [rows, columns]; the other tensors have a block of `columns` for each gate side by side.
#define CELL_LSTM 0u
#define CELL_GRU 1u
#define CELL_SAVED 4u // blocks that a gated cell keeps for its backward pass

// `projected` and `recurred` are the input's and the hidden state's shares of the gates.
ARGS(cell_step) {
    reads projected, recurred, hidden, cell;
    writes next_hidden, next_cell, saved;
    uint rows, columns, tile_rows, tile_columns;
    uint kind, gates;
};

// Adds to the gradients of the old states what does not pass through the weight. `d_recurred` is
// present only for a GRU; elsewhere it equals `d_projected`.
ARGS(cell_step_backward) {
    reads saved, hidden, cell, next_hidden, next_cell, d_next_hidden, d_next_cell;
    updates d_hidden, d_cell;
    writes d_projected, d_recurred;
    uint rows, columns, tile_rows, tile_columns;
    uint kind, gates;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define CELL_AT ((row + r) * args.columns + column + c)
#define GATE_AT(gate) (((row + r) * args.gates + (gate)) * args.columns + column + c)
#define SAVED_AT(block) (((row + r) * CELL_SAVED + (block)) * args.columns + column + c)
#define GATE_SUM(gate) (load(args.projected, GATE_AT(gate)) + load(args.recurred, GATE_AT(gate)))

KERNEL(cell_step) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        if (args.kind > CELL_GRU) {
            store(args.next_hidden, CELL_AT, vtanh(GATE_SUM(0u)));
            continue;
        }
        floats kept[CELL_SAVED];
        kept[0] = vsigmoid(GATE_SUM(0u));
        kept[1] = vsigmoid(GATE_SUM(1u));
        if (args.kind == CELL_LSTM) { // i, f, g, o
            kept[2] = vtanh(GATE_SUM(2u));
            kept[3] = vsigmoid(GATE_SUM(3u));
            floats cell = kept[1] * load(args.cell, CELL_AT) + kept[0] * kept[2];
            store(args.next_cell, CELL_AT, cell);
            store(args.next_hidden, CELL_AT, kept[3] * vtanh(cell));
        } else { // r, z, n, and the hidden state's share of n
            kept[3] = load(args.recurred, GATE_AT(2u));
            kept[2] = vtanh(load(args.projected, GATE_AT(2u)) + kept[0] * kept[3]);
            store(args.next_hidden, CELL_AT,
                  kept[2] + kept[1] * (load(args.hidden, CELL_AT) - kept[2]));
        }
        UNROLL
        for (uint block = 0u; block < CELL_SAVED; block++)
            if (present(args.saved))
                store(args.saved, SAVED_AT(block), kept[block]);
    }
}

KERNEL(cell_step_backward) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        floats dh = load(args.d_next_hidden, CELL_AT);
        if (args.kind > CELL_GRU) {
            floats h = load(args.next_hidden, CELL_AT);
            store(args.d_projected, GATE_AT(0u), dh * (1.0f - h * h));
            continue;
        }
        floats kept[CELL_SAVED];
        UNROLL
        for (uint block = 0u; block < CELL_SAVED; block++)
            kept[block] = load(args.saved, SAVED_AT(block));
        floats d0 = kept[0] * (1.0f - kept[0]);
        floats d1 = kept[1] * (1.0f - kept[1]);
        floats d2 = 1.0f - kept[2] * kept[2];
        if (args.kind == CELL_LSTM) {
            floats squashed = vtanh(load(args.next_cell, CELL_AT));
            floats dc =
                load(args.d_next_cell, CELL_AT) + dh * kept[3] * (1.0f - squashed * squashed);
            d0 *= dc * kept[2];
            d1 *= dc * load(args.cell, CELL_AT);
            d2 *= dc * kept[0];
            store(args.d_cell, CELL_AT, load(args.d_cell, CELL_AT) + dc * kept[1]);
            store(args.d_projected, GATE_AT(3u), dh * squashed * kept[3] * (1.0f - kept[3]));
        } else {
            d2 *= dh * (1.0f - kept[1]);
            d1 *= dh * (load(args.hidden, CELL_AT) - kept[2]);
            d0 *= d2 * kept[3];
            store(args.d_hidden, CELL_AT, load(args.d_hidden, CELL_AT) + dh * kept[1]);
            store(args.d_recurred, GATE_AT(0u), d0);
            store(args.d_recurred, GATE_AT(1u), d1);
            store(args.d_recurred, GATE_AT(2u), d2 * kept[0]);
        }
        store(args.d_projected, GATE_AT(0u), d0);
        store(args.d_projected, GATE_AT(1u), d1);
        store(args.d_projected, GATE_AT(2u), d2);
    }
}
#endif
