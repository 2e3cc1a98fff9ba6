// The gradients of the gated delta rule's queries, keys and gates, for all chunks at once, from
// what the two scans leave. docs/internals/recurrent-blocks.md has the formulas.
#define GROUP_ROWS 128u
#include "ops/delta_tiles.h"

// A group takes a chunk of one key head, and in turn the heads that share it. A subgroup has SIDE
// tokens and one half of the keys' columns.
ARGS(delta_gradients) {
    reads q, k, d_result, d_v, errors, states, d_states, factors;
    writes d_q, d_k, d_log_decay, d_beta;
    uint tokens, heads, sharing, key_size, value_size;
    uint q_stride, k_stride, d_result_stride, d_v_stride, d_q_stride, d_k_stride, normalizes;
    float scale;
};

#ifdef MATRIX_KERNEL
#define TOKEN_TILES (DELTA_TOKENS / SIDE)
#define OWN_TILES (KEY_TILES / 2u)
#define TILE_OF_TOKENS (SUBGROUP % TOKEN_TILES)
#define TOP (TILE_OF_TOKENS * SIDE)
#define ROW (TOP + OWN_ROW)
#define HALF (SUBGROUP / TOKEN_TILES)
#define KEY_OF(t) ((HALF * OWN_TILES + (t)) * SIDE)

// At first, `staged` holds a slice of the value columns of five matrices, one above another.
#define SLICE 32u
#define SLICE_PITCH (SLICE / 8u + 1u)
#define ROWS_A_TURN (GROUP_LANES / (SLICE / 8u))
#define TOKEN_TURNS (DELTA_TOKENS / ROWS_A_TURN)
#define KEY_TURNS (KEY_ROOM / ROWS_A_TURN)
#define D_RESULT_ROW 0u
#define D_V_ROW DELTA_TOKENS
#define ERRORS_ROW (2u * DELTA_TOKENS)
#define STATES_ROW (3u * DELTA_TOKENS)
#define D_STATES_ROW (STATES_ROW + KEY_ROOM)
#define SLICE_AT(row, depth) ((row)*SLICE_PITCH + (depth)*SIDE_PACKETS)
#define ROW_OF_TURN(turn) ((turn)*ROWS_A_TURN + LANE / (SLICE / 8u))
#define OWN_SLICE(top, turn) (SLICE_AT((top) + ROW_OF_TURN(turn), 0u) + LANE % (SLICE / 8u))

// Then it holds the two masked matrices, and after them the rows of one operand.
#define MASKED_PITCH (DELTA_TOKENS / 8u + 1u)
#define MASKED_AT(which, row, tile)                                                                \
    (((which)*DELTA_TOKENS + (row)) * MASKED_PITCH + (tile)*SIDE_PACKETS)
#define OPERAND_PITCH (KEY_PACKETS + 1u)
#define OPERAND_AT(row, t) (MASKED_AT(2u, 0u, 0u) + (row)*OPERAND_PITCH + KEY_OF(t) / 8u)

// Last, it holds two packets of sums from each of the lanes that share a token.
#define SHARERS (2u * SIDE_PACKETS)
#define SUMS_AT(sharer) (2u * ((sharer)*DELTA_TOKENS + ROW))

GROUP_ARRAY(packet, staged, MASKED_AT(2u, 0u, 0u) + DELTA_TOKENS * OPERAND_PITCH);
GROUP_ARRAY(float, levels, DELTA_TOKENS);
GROUP_ARRAY(float, from_start, DELTA_TOKENS);
GROUP_ARRAY(float, to_end, DELTA_TOKENS);
// A token's log decay gets the first of these from that token on, the second from the tokens before
// it, and the last from all.
GROUP_ARRAY(float, later_terms, DELTA_TOKENS);
GROUP_ARRAY(float, earlier_terms, DELTA_TOKENS);
GROUP_ARRAY(float, state_terms, DELTA_TOKENS);

// Whatever lies outside is loaded from the edge, and becomes zeros only when it is staged. Given
// loads under conditions, nvcc has the matmuls wait for them.
#define SLICE_COLUMN(start) ((start) + LANE % (SLICE / 8u) * 8u)
#define FETCH_SLICE(start)                                                                         \
    {                                                                                              \
        uint column = min_uint(SLICE_COLUMN(start), args.value_size - 8u);                         \
        FOR(turn, TOKEN_TURNS) {                                                                   \
            uint row = min_uint(first + ROW_OF_TURN(turn), args.tokens - 1u);                      \
            uint at = head * args.value_size + column;                                             \
            d_results[turn] = load_packet(args.d_result, row * args.d_result_stride + at);         \
            d_values[turn] = load_packet(args.d_v, row * args.d_v_stride + at);                    \
            errors[turn] = load_packet(args.errors, row * args.heads * args.value_size + at);      \
        }                                                                                          \
        FOR(turn, KEY_TURNS) {                                                                     \
            uint key = min_uint(ROW_OF_TURN(turn), args.key_size - 1u);                            \
            uint at = STATE_AT(first / DELTA_TOKENS, head, key, column);                           \
            states[turn] = load_packet(args.states, at);                                           \
            d_states[turn] = load_packet(args.d_states, at);                                       \
        }                                                                                          \
    }

// The lane's share of a tile of dO E^T or of dV E^T becomes that of M or of N.
FUNCTION void stage_masked(eight products, uint tile, float scale) {
    FOR(i, 8u) {
        uint j = tile * SIDE + 8u * OWN_PACKET + i;
        float decayed = products.at[i] * quick_exp2(levels[ROW] - levels[j]);
        products.at[i] = j + HALF <= ROW ? decayed * (HALF == 0u ? scale : -1.0f) : 0.0f;
    }
    staged[MASKED_AT(HALF, ROW, tile) + OWN_PACKET] = narrow(products);
}

#define STAGE_OPERAND(value)                                                                       \
    group_barrier();                                                                               \
    FOR(t, OWN_TILES)                                                                              \
        staged[OPERAND_AT(ROW, t) + OWN_PACKET] = value;                                           \
    group_barrier()

// sums += the transpose of a masked matrix times the staged operand.
#define ADD_TRANSPOSED(sums, which)                                                                \
    for (uint tile = TILE_OF_TOKENS; tile < TOKEN_TILES; tile++) {                                 \
        left_matrix left;                                                                          \
        load_matrix(left, staged, MASKED_AT(which, tile *SIDE, TILE_OF_TOKENS), MASKED_PITCH,      \
                    BY_COLUMNS);                                                                   \
        FOR(t, OWN_TILES)                                                                          \
            ADD_PRODUCT(sums[t], left, staged, OPERAND_AT(tile *SIDE, t), OPERAND_PITCH, BY_ROWS)  \
    }

FUNCTION packet times(packet x, float factor) {
    return narrow(scaled(widen(x), factor));
}

// The same lane wrote what it adds to.
FUNCTION void give(tensor t, uint index, eight gradient, bool adds) {
    if (adds)
        gradient = combine(1.0f, gradient, 1.0f, widen(load_packet(t, index)));
    store_packet(t, index, narrow(gradient));
}

FUNCTION float d_log_decay_of(uint token) {
    float sum = 0.0f, whole = 0.0f;
    FOR(j, DELTA_TOKENS) {
        sum += j < token ? earlier_terms[j] : later_terms[j];
        whole += state_terms[j];
    }
    return sum + from_start[DELTA_TOKENS - 1u] * whole;
}

#define FACTOR(kind, row) LOAD_FACTOR(head, kind, first + (row))
#define HAS_KEY(t) (first + ROW < args.tokens && KEY_OF(t) + 8u * OWN_PACKET < args.key_size)
#define KEY_AT(t, stride)                                                                          \
    ((first + ROW) * (stride) + head / args.sharing * args.key_size + KEY_OF(t) + 8u * OWN_PACKET)

FUNCTION void find_gradients(delta_gradients_args args, uint first, uint head) {
    packet d_results[TOKEN_TURNS], d_values[TOKEN_TURNS], errors[TOKEN_TURNS];
    packet states[KEY_TURNS], d_states[KEY_TURNS];
    FETCH_SLICE(0u)
    float q_factor = FACTOR(DELTA_Q_FACTOR, ROW), k_factor = FACTOR(DELTA_K_FACTOR, ROW);
    float beta = FACTOR(DELTA_STRENGTH, ROW);
    if (LANE < DELTA_TOKENS) {
        float level = FACTOR(DELTA_LEVEL, LANE);
        levels[LANE] = level;
        from_start[LANE] = quick_exp2(level);
        to_end[LANE] = quick_exp2(FACTOR(DELTA_LEVEL, DELTA_TOKENS - 1u) - level);
    }
    sum_matrix d_q[OWN_TILES], x[OWN_TILES], y[OWN_TILES], masked[TOKEN_TILES];
    FOR(t, OWN_TILES)
        d_q[t] = x[t] = y[t] = no_sums();
    FOR(tile, TOKEN_TILES)
        masked[tile] = no_sums();
    float state_term = 0.0f;
    for (uint start = 0u; start < args.value_size; start += SLICE) {
        group_barrier();
        FOR(turn, TOKEN_TURNS) {
            bool inside =
                first + ROW_OF_TURN(turn) < args.tokens && SLICE_COLUMN(start) < args.value_size;
            staged[OWN_SLICE(D_RESULT_ROW, turn)] = inside ? d_results[turn] : no_packet();
            staged[OWN_SLICE(D_V_ROW, turn)] = inside ? d_values[turn] : no_packet();
            staged[OWN_SLICE(ERRORS_ROW, turn)] = inside ? errors[turn] : no_packet();
        }
        FOR(turn, KEY_TURNS) {
            bool inside =
                ROW_OF_TURN(turn) < args.key_size && SLICE_COLUMN(start) < args.value_size;
            staged[OWN_SLICE(STATES_ROW, turn)] = inside ? states[turn] : no_packet();
            staged[OWN_SLICE(D_STATES_ROW, turn)] = inside ? d_states[turn] : no_packet();
            state_term += inside ? dot_of(widen(states[turn]), widen(d_states[turn])) : 0.0f;
        }
        FETCH_SLICE(start + SLICE)
        group_barrier();
        for (uint depth = 0u; depth < SLICE / SIDE; depth++) {
            left_matrix d_result, d_v, own_errors, own;
            load_matrix(d_result, staged, SLICE_AT(D_RESULT_ROW + TOP, depth), SLICE_PITCH,
                        BY_ROWS);
            load_matrix(d_v, staged, SLICE_AT(D_V_ROW + TOP, depth), SLICE_PITCH, BY_ROWS);
            load_matrix(own_errors, staged, SLICE_AT(ERRORS_ROW + TOP, depth), SLICE_PITCH,
                        BY_ROWS);
            load_matrix(own, staged, SLICE_AT(HALF * D_V_ROW + TOP, depth), SLICE_PITCH, BY_ROWS);
            FOR(t, OWN_TILES) {
                right_matrix state;
                load_matrix(state, staged, SLICE_AT(STATES_ROW + KEY_OF(t), depth), SLICE_PITCH,
                            BY_COLUMNS);
                d_q[t] = multiply_add_matrices(d_result, state, d_q[t]);
                x[t] = multiply_add_matrices(d_v, state, x[t]);
                ADD_PRODUCT(y[t], own_errors, staged, SLICE_AT(D_STATES_ROW + KEY_OF(t), depth),
                            SLICE_PITCH, BY_COLUMNS)
            }
            FOR(tile, TOKEN_TILES)
                ADD_PRODUCT(masked[tile], own, staged, SLICE_AT(ERRORS_ROW + tile * SIDE, depth),
                            SLICE_PITCH, BY_COLUMNS)
        }
    }

    packet q[OWN_TILES], k[OWN_TILES];
    FOR(t, OWN_TILES) {
        q[t] = packet_if(HAS_KEY(t), args.q, KEY_AT(t, args.q_stride));
        k[t] = packet_if(HAS_KEY(t), args.k, KEY_AT(t, args.k_stride));
    }
    group_barrier();
    FOR(tile, TOKEN_TILES)
        stage_masked(share_of(masked[tile], false), tile, args.scale);
    sum_matrix a, e;
    load_repeated(a, from_start, TOP, BY_COLUMNS);
    load_repeated(e, to_end, TOP, BY_COLUMNS);
    packet b[OWN_TILES];
    float end_term = 0.0f;
    FOR(t, OWN_TILES) {
        d_q[t] = d_q[t] * (a * args.scale);
        x[t] = x[t] * (a * -1.0f);
        y[t] = y[t] * e;
        q[t] = times(q[t], q_factor);
        k[t] = times(k[t], k_factor);
        b[t] = times(k[t], beta);
        end_term += dot_of(share_of(y[t], false), widen(b[t]));
    }

    STAGE_OPERAND(b[t]);
    for (uint tile = 0u; tile <= TILE_OF_TOKENS; tile++) {
        left_matrix m, n;
        load_matrix(m, staged, MASKED_AT(0u, TOP, tile), MASKED_PITCH, BY_ROWS);
        load_matrix(n, staged, MASKED_AT(1u, TOP, tile), MASKED_PITCH, BY_ROWS);
        FOR(t, OWN_TILES) {
            right_matrix right;
            load_matrix(right, staged, OPERAND_AT(tile * SIDE, t), OPERAND_PITCH, BY_ROWS);
            d_q[t] = multiply_add_matrices(m, right, d_q[t]);
            x[t] = multiply_add_matrices(n, right, x[t]);
        }
    }
    STAGE_OPERAND(q[t]);
    ADD_TRANSPOSED(y, 0u)
    STAGE_OPERAND(k[t]);
    ADD_TRANSPOSED(y, 1u)

    eight own_d_q[OWN_TILES], own_d_k[OWN_TILES];
    float q_dot = 0.0f, x_dot = 0.0f, y_dot = 0.0f, d_beta = 0.0f;
    FOR(t, OWN_TILES) {
        eight own_x = share_of(x[t], false), own_y = share_of(y[t], false);
        own_d_q[t] = share_of(d_q[t], false);
        own_d_k[t] = combine(1.0f, own_x, beta, own_y);
        q_dot += dot_of(own_d_q[t], widen(q[t]));
        x_dot += dot_of(own_x, widen(k[t]));
        y_dot += dot_of(own_y, widen(b[t]));
        d_beta += dot_of(own_y, widen(k[t]));
    }
    group_barrier();
    uint sharer = HALF * SIDE_PACKETS + OWN_PACKET;
    staged[SUMS_AT(sharer)] = packet_of_floats(q_dot, x_dot, y_dot, d_beta);
    staged[SUMS_AT(sharer) + 1u] = packet_of_floats(end_term, state_term, 0.0f, 0.0f);
    group_barrier();
    eight sums = join_halves(no_packet(), no_packet());
    FOR(i, SHARERS)
        sums = combine(1.0f, sums, 1.0f, join_halves(staged[SUMS_AT(i)], staged[SUMS_AT(i) + 1u]));
    if (sharer == 0u) {
        later_terms[ROW] = sums.at[0] + sums.at[1] - (sums.at[2] - sums.at[4]);
        earlier_terms[ROW] = sums.at[4];
        state_terms[ROW] = sums.at[5];
        if (first + ROW < args.tokens)
            store_one(args.d_beta, (first + ROW) * args.heads + head, sums.at[3]);
    }

    // The gradient of a unit vector loses its part along that vector.
    float along_q = args.normalizes != 0u ? sums.at[0] : 0.0f;
    float along_k = args.normalizes != 0u ? sums.at[1] + beta * sums.at[3] : 0.0f;
    bool adds = head % args.sharing != 0u;
    FOR(t, OWN_TILES) {
        if (HAS_KEY(t)) {
            give(args.d_q, KEY_AT(t, args.d_q_stride),
                 combine(q_factor, own_d_q[t], -along_q * q_factor, widen(q[t])), adds);
            give(args.d_k, KEY_AT(t, args.d_k_stride),
                 combine(k_factor, own_d_k[t], -along_k * k_factor, widen(k[t])), adds);
        }
    }
    group_barrier();
    if (LANE < DELTA_TOKENS && first + LANE < args.tokens)
        store_one(args.d_log_decay, (first + LANE) * args.heads + head, d_log_decay_of(LANE));
}

MATRIX_KERNEL(delta_gradients) {
    uint key_heads = args.heads / args.sharing;
    for (uint i = 0u; i < args.sharing; i++) {
        find_gradients(args, GROUP / key_heads * DELTA_TOKENS,
                       GROUP % key_heads * args.sharing + i);
        group_barrier();
    }
}
#endif
