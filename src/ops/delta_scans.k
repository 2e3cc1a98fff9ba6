// The gated delta rule's walks along the tokens, a tile of SIDE at a time. A subgroup keeps SIDE
// columns of a head's state in its registers, transposed, so that each product's sums can be the
// next one's left operand. docs/internals/recurrent-blocks.md has the formulas.
//
// A group has DELTA_COLUMNS columns of one head. The tokens are cut into spans, and there are
// groups for each. With `slots` they walk the sequences that start in their span. Otherwise there
// are at most DELTA_SPANS - 2, and each cut moves back to the start of its sequence.
#define GROUP_ROWS 64u
#include "ops/delta_tiles.h"

// `states` takes the state before each chunk. `memory` has those of the slots, in f32.
ARGS(delta_scan) {
    reads q, k, v, mixers, factors, positions, slots;
    updates memory;
    writes result, errors, states;
    uint tokens, span, heads, sharing, key_size, value_size, slot_count;
    uint q_stride, k_stride, v_stride, result_stride;
};

// Here `v` is the result's gradient, `result` takes that of the values, and `states` that of the
// state after each chunk.
ARGS(delta_scan_backward) {
    reads q, k, v, mixers, factors, positions;
    writes result, states;
    uint tokens, span, heads, sharing, key_size, value_size;
    uint q_stride, k_stride, v_stride, result_stride;
};

#ifdef MATRIX_KERNEL
// A stage is the tokens that are in shared memory at once. A row has a key, a query and the mixers.
#define STAGE_TILES 2u
#define STAGE (STAGE_TILES * SIDE)
#define MIXER_PACKETS (2u * SIDE_PACKETS)
#define PITCH (2u * KEY_PACKETS + MIXER_PACKETS + 1u)
#define K_AT(tile, t) ((tile)*SIDE * PITCH + (t)*SIDE_PACKETS)
#define Q_AT(tile, t) (K_AT(tile, t) + KEY_PACKETS)
#define T_AT(tile) (Q_AT(tile, 0u) + KEY_PACKETS)
#define P_AT(tile) (T_AT(tile) + SIDE_PACKETS)
#define TURNS (STAGE * KEY_PACKETS / GROUP_LANES)
#define ROW_OF_TURN(turn) ((turn) * (GROUP_LANES / KEY_PACKETS) + LANE / KEY_PACKETS)

GROUP_ARRAY(packet, staged, STAGE *PITCH);
GROUP_ARRAY(float, staged_factors, 4u * STAGE); // as many as there are lanes

#define PLACE_GROUP                                                                                \
    uint blocks = (args.value_size + DELTA_COLUMNS - 1u) / DELTA_COLUMNS;                          \
    uint head = GROUP / blocks % args.heads;                                                       \
    uint column = GROUP % blocks * DELTA_COLUMNS + SUBGROUP * SIDE + 8u * OWN_PACKET;              \
    bool has_column = column < args.value_size;                                                    \
    uint part = GROUP / blocks / args.heads

// The walk covers the tokens from `first` up to `end`. Any others in its stages count as zeros.
#define WALKED(token) ((token)-first < end - first)
#define VALUE_AT(token, stride) ((token) * (stride) + head * args.value_size + column)
#define OWN_TOKEN(base, tile) ((base) + (tile)*SIDE + OWN_ROW)

// A stage is loaded into registers during the work on the one before.
#define DECLARE_FETCHED                                                                            \
    packet next_k[TURNS], next_q[TURNS], next_v[STAGE_TILES], next_mixer, values[STAGE_TILES];     \
    float next_factor

#define FETCH(base)                                                                                \
    FOR(turn, TURNS) {                                                                             \
        uint token = (base) + ROW_OF_TURN(turn);                                                   \
        uint key = head / args.sharing * args.key_size + LANE % KEY_PACKETS * 8u;                  \
        bool inside = WALKED(token) && LANE % KEY_PACKETS * 8u < args.key_size;                    \
        next_k[turn] = packet_if(inside, args.k, token * args.k_stride + key);                     \
        next_q[turn] = packet_if(inside, args.q, token * args.q_stride + key);                     \
    }                                                                                              \
    FOR(tile, STAGE_TILES) {                                                                       \
        uint token = OWN_TOKEN(base, tile);                                                        \
        next_v[tile] =                                                                             \
            packet_if(WALKED(token) && has_column, args.v, VALUE_AT(token, args.v_stride));        \
    }                                                                                              \
    next_mixer = load_packet(args.mixers, (head * PADDED_TOKENS + (base)) * 2u * SIDE +            \
                                              LANE % (STAGE * MIXER_PACKETS) * 8u);                \
    next_factor = LOAD_FACTOR(head, LANE / STAGE, (base) + LANE % STAGE)

#define STAGE_FETCHED                                                                              \
    group_barrier();                                                                               \
    FOR(turn, TURNS) {                                                                             \
        staged[ROW_OF_TURN(turn) * PITCH + LANE % KEY_PACKETS] = next_k[turn];                     \
        staged[ROW_OF_TURN(turn) * PITCH + KEY_PACKETS + LANE % KEY_PACKETS] = next_q[turn];       \
    }                                                                                              \
    if (LANE < STAGE * MIXER_PACKETS)                                                              \
        staged[LANE / MIXER_PACKETS * PITCH + T_AT(0u) + LANE % MIXER_PACKETS] = next_mixer;       \
    staged_factors[LANE] = next_factor;                                                            \
    FOR(tile, STAGE_TILES)                                                                         \
        values[tile] = next_v[tile];                                                               \
    group_barrier()

// A matrix whose columns, which are tokens, each repeat one factor.
FUNCTION sum_matrix factors_of(uint kind, uint tile) {
    sum_matrix factors;
    load_repeated(factors, staged_factors, kind * STAGE + tile * SIDE, BY_ROWS);
    return factors;
}

// The decay of the walk's state over a tile, in which it may have no token.
FUNCTION float kept_over(uint base, uint tile, uint first, uint end) {
    uint token = max_uint(base + tile * SIDE, first);
    bool any = token < min_uint(base + (tile + 1u) * SIDE, end);
    return any ? staged_factors[DELTA_KEPT * STAGE + token - base] : 1.0f;
}

FUNCTION void store_transposed(bool wanted, tensor t, uint index, sum_matrix sums) {
    packet p = narrow(share_of(sums, true));
    if (wanted)
        store_packet(t, index, p);
}

#define STORE_TOKENS(t, stride, sums)                                                              \
    store_transposed(WALKED(OWN_TOKEN(base, tile)) && has_column, t,                               \
                     VALUE_AT(OWN_TOKEN(base, tile), stride), sums)
#define HAS_KEY(t) (has_column && (t)*SIDE + OWN_ROW < args.key_size)
#define OWN_STATE(chunk, t) STATE_AT(chunk, head, (t)*SIDE + OWN_ROW, column)
#define STORE_STATE(chunk)                                                                         \
    FOR(t, KEY_TILES)                                                                              \
    store_transposed(HAS_KEY(t), args.states, OWN_STATE(chunk, t), state[t])

GROUP_ARRAY(uint, cuts, DELTA_SPANS);

// Moves each cut to the start of its sequence, and returns the number of the cut that begins the
// nth span that is then not empty. Groups with work thus come first, and a GPU spreads them over
// its cores. Without such a span, it returns a cut that equals the next.
FUNCTION uint find_span(tensor positions, uint n, uint span, uint tokens) {
    if (LANE < DELTA_SPANS) {
        uint cut = LANE <= (tokens - 1u) / span ? LANE * span : tokens;
        if (cut < tokens)
            cut -= present(positions) ? min_uint(cut, to_uint(load_int(positions, cut))) : cut;
        cuts[LANE] = cut;
    }
    group_barrier();
    uint found = 0u;
    for (uint seen = 0u; found < DELTA_SPANS - 2u && cuts[found] < tokens; found++) {
        seen += cuts[found] < cuts[found + 1u] ? 1u : 0u;
        if (seen > n)
            break;
    }
    return found;
}

// One past the last token of the slot of `first`. Most slots have just one.
FUNCTION uint end_of_slot(tensor slots, uint first, uint tokens) {
    int slot = load_int(slots, first);
    uint last = first, end = tokens;
    for (uint probe = first + 1u; probe > last && probe < end; probe = (last + end) / 2u) {
        bool same = load_int(slots, probe) == slot;
        last = same ? probe : last;
        end = same ? end : probe;
    }
    return end;
}

#define SLOT(token) to_uint(load_int(args.slots, token))

// `slot` counts only if there is a memory.
FUNCTION void walk(delta_scan_args args, uint head, uint column, uint first, uint end, uint slot) {
    bool has_column = column < args.value_size;
    DECLARE_FETCHED;
    FETCH(first / STAGE * STAGE);
    sum_matrix state[KEY_TILES];
    FOR(t, KEY_TILES)
        state[t] = no_sums();
    if (present(args.memory) && load_int(args.positions, first) != 0) {
        packet stored[2u * KEY_TILES];
        FOR(i, 2u * KEY_TILES)
            stored[i] =
                packet_if(HAS_KEY(i / 2u), args.memory, OWN_STATE(slot, i / 2u) + i % 2u * 4u);
        FOR(t, KEY_TILES)
            state[t] = transpose_of_shares(join_halves(stored[2u * t], stored[2u * t + 1u]));
    }
    for (uint base = first / STAGE * STAGE; base < end; base += STAGE) {
        STAGE_FETCHED;
        FETCH(base + STAGE < end ? base + STAGE : base);
        if (present(args.states) && base % DELTA_TOKENS == 0u && base >= first)
            STORE_STATE(base / DELTA_TOKENS);
        FOR(tile, STAGE_TILES) {
            sum_matrix own = transpose_of_shares(widen(values[tile]));
            sum_matrix recalled = no_sums(), result = no_sums(), errors = no_sums();
            FOR(t, KEY_TILES) {
                left_matrix left = to_left(state[t]);
                ADD_PRODUCT(recalled, left, staged, K_AT(tile, t), PITCH, BY_COLUMNS)
                ADD_PRODUCT(result, left, staged, Q_AT(tile, t), PITCH, BY_COLUMNS)
            }
            own = own + recalled * factors_of(DELTA_RECALLED, tile);
            ADD_PRODUCT(errors, to_left(own), staged, T_AT(tile), PITCH, BY_ROWS)
            result = result * factors_of(DELTA_READ, tile);
            ADD_PRODUCT(result, to_left(errors), staged, P_AT(tile), PITCH, BY_COLUMNS)
            left_matrix written = to_left(errors * factors_of(DELTA_WRITTEN, tile));
            float kept = kept_over(base, tile, first, end);
            FOR(t, KEY_TILES) {
                state[t] = state[t] * kept;
                ADD_PRODUCT(state[t], written, staged, K_AT(tile, t), PITCH, BY_ROWS)
            }
            STORE_TOKENS(args.result, args.result_stride, result);
            if (present(args.errors))
                STORE_TOKENS(args.errors, args.heads * args.value_size, errors);
        }
    }
    if (!present(args.memory))
        return;
    FOR(t, KEY_TILES) {
        eight share = share_of(state[t], true);
        if (HAS_KEY(t)) {
            store_packet(args.memory, OWN_STATE(slot, t), HALF_OF(share, 0));
            store_packet(args.memory, OWN_STATE(slot, t) + 4u, HALF_OF(share, 4));
        }
    }
}

MATRIX_KERNEL(delta_scan) {
    PLACE_GROUP;
    uint from = part * args.span, to = min_uint(from + args.span, args.tokens);
    uint cut = present(args.slots) ? 0u : find_span(args.positions, part, args.span, args.tokens);
    while (from < to) {
        uint first = from, end = from, slot = 0u;
        if (!present(args.slots)) {
            first = cuts[cut];
            end = cuts[cut + 1u];
            from = to;
        } else if ((slot = SLOT(first)) >= args.slot_count) {
            if (has_column && OWN_ROW == 0u)
                store_packet(args.result, VALUE_AT(first, args.result_stride), no_packet());
            from++;
        } else {
            from = end_of_slot(args.slots, first, args.tokens);
            end = first > 0u && SLOT(first - 1u) == slot ? first : from;
        }
        if (first < end)
            walk(args, head, column, first, end, slot);
    }
}

MATRIX_KERNEL(delta_scan_backward) {
    PLACE_GROUP;
    uint cut = find_span(args.positions, part, args.span, args.tokens);
    uint first = cuts[cut], end = cuts[cut + 1u];
    if (first >= end)
        return;
    DECLARE_FETCHED;
    FETCH((end - 1u) / STAGE * STAGE);
    sum_matrix state[KEY_TILES];
    FOR(t, KEY_TILES)
        state[t] = no_sums();
    for (uint stop = (end - 1u) / STAGE * STAGE + STAGE; stop > first; stop -= STAGE) {
        uint base = stop - STAGE;
        STAGE_FETCHED;
        FETCH(base > first ? base - STAGE : base);
        if (stop >= args.tokens ? end == args.tokens : stop % DELTA_TOKENS == 0u && stop <= end)
            STORE_STATE(base / DELTA_TOKENS);
        FOR(turn, STAGE_TILES) {
            uint tile = STAGE_TILES - 1u - turn;
            sum_matrix d_result = transpose_of_shares(widen(values[tile]));
            sum_matrix d_errors = no_sums(), d_values = no_sums();
            FOR(t, KEY_TILES)
                ADD_PRODUCT(d_errors, to_left(state[t]), staged, K_AT(tile, t), PITCH, BY_COLUMNS)
            left_matrix read = to_left(d_result * factors_of(DELTA_READ, tile));
            float kept = kept_over(base, tile, first, end);
            FOR(t, KEY_TILES) {
                state[t] = state[t] * kept;
                ADD_PRODUCT(state[t], read, staged, Q_AT(tile, t), PITCH, BY_ROWS)
            }
            d_errors = d_errors * factors_of(DELTA_WRITTEN, tile);
            ADD_PRODUCT(d_errors, to_left(d_result), staged, P_AT(tile), PITCH, BY_ROWS)
            ADD_PRODUCT(d_values, to_left(d_errors), staged, T_AT(tile), PITCH, BY_COLUMNS)
            left_matrix recalled = to_left(d_values * factors_of(DELTA_RECALLED, tile));
            FOR(t, KEY_TILES)
                ADD_PRODUCT(state[t], recalled, staged, K_AT(tile, t), PITCH, BY_ROWS)
            STORE_TOKENS(args.result, args.result_stride, d_values);
        }
    }
}
#endif
