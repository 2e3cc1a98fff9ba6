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
// A stage is the tokens that are in shared memory at once. A token's row has its key, its query and
// its mixers, and then the group's columns of its value, its result and one more: the errors going
// forward, and going backward the value times DELTA_READ.
#define STAGE_TILES 2u
#define STAGE (STAGE_TILES * SIDE)
#define MIXER_PACKETS (2u * SIDE_PACKETS)
#define VALUE_PACKETS (DELTA_COLUMNS / 8u)
#define VALUES (2u * KEY_PACKETS + MIXER_PACKETS)
#define RESULTS (VALUES + VALUE_PACKETS)
#define OTHERS (RESULTS + VALUE_PACKETS)
#define PITCH (OTHERS + VALUE_PACKETS + 1u)
#define K_AT(tile, t) ((tile)*SIDE * PITCH + (t)*SIDE_PACKETS)
#define Q_AT(tile, t) (K_AT(tile, t) + KEY_PACKETS)
#define T_AT(tile) (Q_AT(tile, 0u) + KEY_PACKETS)
#define P_AT(tile) (T_AT(tile) + SIDE_PACKETS)
#define OWN_AT(tile, part) (K_AT(tile, SUBGROUP) + (part))

// To move a part of the rows that has so many packets, lanes lie along it.
#define TURNS(packets) (STAGE * (packets) / GROUP_LANES)
#define ROW_OF_TURN(packets) (turn * (GROUP_LANES / (packets)) + LANE / (packets))
#define MOVED(part, packets) staged[ROW_OF_TURN(packets) * PITCH + (part) + LANE % (packets)]

GROUP_ARRAY(packet, staged, STAGE *PITCH);
GROUP_ARRAY(float, staged_factors, 4u * STAGE); // as many as there are lanes

#define BLOCKS ((args.value_size + DELTA_COLUMNS - 1u) / DELTA_COLUMNS)
#define HEAD (group / BLOCKS % args.heads)
#define PART (group / BLOCKS / args.heads)
#define MOVED_COLUMN (group % BLOCKS * DELTA_COLUMNS + LANE % VALUE_PACKETS * 8u)
// The lane's first column when it moves values, and in its share of a state.
#define PLACE_LANE                                                                                 \
    uint head = HEAD;                                                                              \
    uint moved = MOVED_COLUMN;                                                                     \
    uint column = group % BLOCKS * DELTA_COLUMNS + SUBGROUP * SIDE + 8u * OWN_PACKET

// The walk covers the tokens from `first` up to `end`. Any others in its stages count as zeros.
#define WALKED(token) ((token)-first < end - first)
#define MOVES_VALUE(token) (WALKED(token) && moved < args.value_size)
#define VALUE_AT(token, stride) ((token) * (stride) + head * args.value_size + moved)

// A stage is loaded into registers during the work on the one before.
#define DECLARE_FETCHED                                                                            \
    packet next_k[TURNS(KEY_PACKETS)], next_q[TURNS(KEY_PACKETS)], next_v[TURNS(VALUE_PACKETS)];   \
    packet next_mixer;                                                                             \
    float next_factor

#define FETCH(base)                                                                                \
    FOR(turn, TURNS(KEY_PACKETS)) {                                                                \
        uint token = (base) + ROW_OF_TURN(KEY_PACKETS);                                            \
        uint key = head / args.sharing * args.key_size + LANE % KEY_PACKETS * 8u;                  \
        bool inside = WALKED(token) && LANE % KEY_PACKETS * 8u < args.key_size;                    \
        next_k[turn] = packet_if(inside, args.k, token * args.k_stride + key);                     \
        next_q[turn] = packet_if(inside, args.q, token * args.q_stride + key);                     \
    }                                                                                              \
    FOR(turn, TURNS(VALUE_PACKETS)) {                                                              \
        uint token = (base) + ROW_OF_TURN(VALUE_PACKETS);                                          \
        next_v[turn] = packet_if(MOVES_VALUE(token), args.v, VALUE_AT(token, args.v_stride));      \
    }                                                                                              \
    next_mixer = load_packet(args.mixers, (head * PADDED_TOKENS + (base)) * 2u * SIDE +            \
                                              LANE % (STAGE * MIXER_PACKETS) * 8u);                \
    next_factor = LOAD_FACTOR(head, LANE / STAGE, (base) + LANE % STAGE)

#define STAGE_FETCHED                                                                              \
    FOR(turn, TURNS(KEY_PACKETS)) {                                                                \
        MOVED(0u, KEY_PACKETS) = next_k[turn];                                                     \
        MOVED(KEY_PACKETS, KEY_PACKETS) = next_q[turn];                                            \
    }                                                                                              \
    FOR(turn, TURNS(VALUE_PACKETS))                                                                \
        MOVED(VALUES, VALUE_PACKETS) = next_v[turn];                                               \
    if (LANE < STAGE * MIXER_PACKETS)                                                              \
        staged[LANE / MIXER_PACKETS * PITCH + T_AT(0u) + LANE % MIXER_PACKETS] = next_mixer;       \
    staged_factors[LANE] = next_factor

// Stores a part of a finished stage.
#define FLUSH(t, stride, part, base)                                                               \
    FOR(turn, TURNS(VALUE_PACKETS)) {                                                              \
        uint token = (base) + ROW_OF_TURN(VALUE_PACKETS);                                          \
        packet finished = MOVED(part, VALUE_PACKETS);                                              \
        if (present(t) && MOVES_VALUE(token))                                                      \
            store_packet(t, VALUE_AT(token, stride), finished);                                    \
    }

// The subgroup's columns of a part of a tile, transposed.
FUNCTION left_matrix own_part(uint tile, uint part) {
    left_matrix left;
    load_matrix(left, staged, OWN_AT(tile, part), PITCH, BY_COLUMNS);
    return left;
}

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

#define OWN_KEY(t) ((t)*SIDE + OWN_ROW)
#define HAS_KEY(t) (column < args.value_size && OWN_KEY(t) < args.key_size)
#define MEMORY_AT(t)                                                                               \
    (((slot * args.heads + head) * args.key_size + OWN_KEY(t)) * args.value_size + column)
#define STORE_STATE(chunk)                                                                         \
    FOR(t, KEY_TILES) {                                                                            \
        packet share = share_of_transpose(to_left(state[t]));                                      \
        if (HAS_KEY(t))                                                                            \
            store_packet(args.states, STATE_AT(chunk, head, OWN_KEY(t), column), share);           \
    }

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
FUNCTION void walk(delta_scan_args args, uint group, uint first, uint end, uint slot) {
    PLACE_LANE;
    DECLARE_FETCHED;
    FETCH(first / STAGE * STAGE);
    sum_matrix state[KEY_TILES];
    FOR(t, KEY_TILES)
        state[t] = no_sums();
    if (present(args.memory) && load_int(args.positions, first) != 0) {
        packet low[KEY_TILES], high[KEY_TILES];
        FOR(t, KEY_TILES) {
            low[t] = packet_if(HAS_KEY(t), args.memory, MEMORY_AT(t));
            high[t] = packet_if(HAS_KEY(t), args.memory, MEMORY_AT(t) + 4u);
        }
        FOR(t, KEY_TILES)
            state[t] = transpose_of_shares(join_halves(low[t], high[t]));
    }
    for (uint base = first / STAGE * STAGE; base < end; base += STAGE) {
        STAGE_FETCHED;
        group_barrier();
        FETCH(base + STAGE < end ? base + STAGE : base);
        if (present(args.states) && base % DELTA_TOKENS == 0u && base >= first)
            STORE_STATE(base / DELTA_TOKENS)
        FOR(tile, STAGE_TILES) {
            sum_matrix recalled = no_sums(), result = no_sums(), sums = no_sums();
            ADD_PRODUCT(sums, own_part(tile, VALUES), staged, T_AT(tile), PITCH, BY_ROWS)
            FOR(t, KEY_TILES) {
                left_matrix left = to_left(state[t]);
                ADD_PRODUCT(recalled, left, staged, K_AT(tile, t), PITCH, BY_COLUMNS)
                ADD_PRODUCT(result, left, staged, Q_AT(tile, t), PITCH, BY_COLUMNS)
            }
            recalled = recalled * factors_of(DELTA_RECALLED, tile);
            ADD_PRODUCT(sums, to_left(recalled), staged, T_AT(tile), PITCH, BY_ROWS)
            left_matrix errors = to_left(sums);
            left_matrix written = to_left(sums * factors_of(DELTA_WRITTEN, tile));
            result = result * factors_of(DELTA_READ, tile);
            ADD_PRODUCT(result, errors, staged, P_AT(tile), PITCH, BY_COLUMNS)
            float kept = kept_over(base, tile, first, end);
            FOR(t, KEY_TILES) {
                state[t] = state[t] * kept;
                ADD_PRODUCT(state[t], written, staged, K_AT(tile, t), PITCH, BY_ROWS)
            }
            store_by_columns(to_left(result), staged, OWN_AT(tile, RESULTS), PITCH);
            store_by_columns(errors, staged, OWN_AT(tile, OTHERS), PITCH);
        }
        group_barrier();
        FLUSH(args.result, args.result_stride, RESULTS, base)
        FLUSH(args.errors, args.heads * args.value_size, OTHERS, base)
    }
    if (!present(args.memory))
        return;
    FOR(t, KEY_TILES) {
        eight share = share_of(state[t], true);
        if (HAS_KEY(t)) {
            store_packet(args.memory, MEMORY_AT(t), HALF_OF(share, 0));
            store_packet(args.memory, MEMORY_AT(t) + 4u, HALF_OF(share, 4));
        }
    }
}

MATRIX_KERNEL(delta_scan) {
    uint group = GROUP;
    uint from = PART * args.span, to = min_uint(from + args.span, args.tokens);
    uint cut = present(args.slots) ? 0u : find_span(args.positions, PART, args.span, args.tokens);
    while (from < to) {
        uint first = from, end = from, slot = present(args.slots) ? SLOT(from) : 0u;
        if (!present(args.slots)) {
            first = cuts[cut];
            end = cuts[cut + 1u];
            from = to;
        } else if (slot >= args.slot_count) {
            uint head = HEAD, moved = MOVED_COLUMN;
            if (LANE < VALUE_PACKETS && moved < args.value_size)
                store_packet(args.result, VALUE_AT(first, args.result_stride), no_packet());
            from++;
        } else {
            from = end_of_slot(args.slots, first, args.tokens);
            end = first > 0u && SLOT(first - 1u) == slot ? first : from;
        }
        if (first < end)
            walk(args, group, first, end, slot);
    }
}

#define FETCH_BACKWARD(base)                                                                       \
    FETCH(base);                                                                                   \
    FOR(turn, TURNS(VALUE_PACKETS))                                                                \
    next_read[turn] = LOAD_FACTOR(head, DELTA_READ, (base) + ROW_OF_TURN(VALUE_PACKETS))

MATRIX_KERNEL(delta_scan_backward) {
    uint group = GROUP;
    uint cut = find_span(args.positions, PART, args.span, args.tokens);
    uint first = cuts[cut], end = cuts[cut + 1u];
    if (first >= end)
        return;
    PLACE_LANE;
    DECLARE_FETCHED;
    float next_read[TURNS(VALUE_PACKETS)];
    FETCH_BACKWARD((end - 1u) / STAGE * STAGE);
    sum_matrix state[KEY_TILES];
    FOR(t, KEY_TILES)
        state[t] = no_sums();
    for (uint stop = (end - 1u) / STAGE * STAGE + STAGE; stop > first; stop -= STAGE) {
        uint base = stop - STAGE;
        STAGE_FETCHED;
        FOR(turn, TURNS(VALUE_PACKETS))
            MOVED(OTHERS, VALUE_PACKETS) = narrow(scaled(widen(next_v[turn]), next_read[turn]));
        group_barrier();
        FETCH_BACKWARD(base > first ? base - STAGE : base);
        if (stop >= args.tokens ? end == args.tokens : stop % DELTA_TOKENS == 0u && stop <= end)
            STORE_STATE(base / DELTA_TOKENS)
        FOR(turn, STAGE_TILES) {
            uint tile = STAGE_TILES - 1u - turn;
            sum_matrix d_errors = no_sums(), d_values = no_sums();
            FOR(t, KEY_TILES)
                ADD_PRODUCT(d_errors, to_left(state[t]), staged, K_AT(tile, t), PITCH, BY_COLUMNS)
            left_matrix read = own_part(tile, OTHERS);
            float kept = kept_over(base, tile, first, end);
            FOR(t, KEY_TILES) {
                state[t] = state[t] * kept;
                ADD_PRODUCT(state[t], read, staged, Q_AT(tile, t), PITCH, BY_ROWS)
            }
            d_errors = d_errors * factors_of(DELTA_WRITTEN, tile);
            ADD_PRODUCT(d_errors, own_part(tile, VALUES), staged, P_AT(tile), PITCH, BY_ROWS)
            ADD_PRODUCT(d_values, to_left(d_errors), staged, T_AT(tile), PITCH, BY_COLUMNS)
            left_matrix recalled = to_left(d_values * factors_of(DELTA_RECALLED, tile));
            FOR(t, KEY_TILES)
                ADD_PRODUCT(state[t], recalled, staged, K_AT(tile, t), PITCH, BY_ROWS)
            store_by_columns(to_left(d_values), staged, OWN_AT(tile, RESULTS), PITCH);
        }
        group_barrier();
        FLUSH(args.result, args.result_stride, RESULTS, base)
    }
}
#endif
