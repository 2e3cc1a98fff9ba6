// What the scans of the gated delta rule need of each tile of SIDE tokens, and can have before they
// know any state. docs/internals/recurrent-blocks.md has the formulas.
#define GROUP_ROWS 64u
#include "ops/delta_tiles.h"

// A group takes a chunk of one head, and a subgroup one tile. A row of `mixers`, which is
// [heads, padded tokens, 2 SIDE], has a row of T's transpose and one of P. Tokens of different
// `slots` have nothing to do with each other. ingot_delta_rule_desc explains the last two operands.
ARGS(delta_prepare) {
    reads q, k, log_decay, beta, positions, slots, log_rate, step_bias;
    writes mixers, factors;
    uint tokens, heads, sharing, key_size, q_stride, k_stride;
    float scale, norm_eps;
};

#ifdef MATRIX_KERNEL
#include "device/kernel_math.h"

#define PITCH (2u * KEY_PACKETS + 1u)
#define ROW_OF_TURN(turn) ((turn) * (GROUP_LANES / KEY_PACKETS) + LANE / KEY_PACKETS)
#define NO_MEMORY (-160.0f) // 2 to this power is zero

GROUP_ARRAY(packet, staged, DELTA_TOKENS *PITCH);
GROUP_ARRAY(float, log_decays, DELTA_TOKENS);
GROUP_ARRAY(uint, slot_of, DELTA_TOKENS);
GROUP_ARRAY(float, levels, DELTA_TOKENS);
GROUP_ARRAY(float, q_factors, DELTA_TOKENS);
GROUP_ARRAY(float, k_factors, DELTA_TOKENS);
GROUP_ARRAY(float, weights, DELTA_TOKENS); // of a token's key, in the columns of A and P

FUNCTION float inverse_norm(float squares, float eps) {
    return eps > 0.0f ? 1.0f / sqrtf(squares + eps) : 1.0f;
}

FUNCTION float softplus(float x) {
    floats tail = vlog1p(splat(expf(-fabsf(x))));
    return fmaxf(x, 0.0f) + element_of(tail, 0);
}

FUNCTION float on_diagonal(eight share) {
    float own = 0.0f;
    FOR(i, 8u)
        own = i == OWN_ROW % 8u ? share.at[i] : own;
    return own;
}

// A lane for each token of the chunk. The factors of q and k are their squared norms until then.
FUNCTION void find_factors(delta_prepare_args args, uint head, uint token, float beta) {
    float before = 0.0f, after = 0.0f;
    FOR(i, SIDE) {
        uint j = LANE / SIDE * SIDE + i;
        float own = slot_of[j] == slot_of[LANE] ? log_decays[j] : 0.0f;
        before += j <= LANE ? own : 0.0f;
        after += j > LANE ? own : 0.0f;
    }
    float q_factor = inverse_norm(q_factors[LANE], args.norm_eps);
    float k_factor = inverse_norm(k_factors[LANE], args.norm_eps);
    levels[LANE] = before;
    q_factors[LANE] = q_factor * args.scale;
    k_factors[LANE] = k_factor;
    weights[LANE] = k_factor * beta;
    float factors[DELTA_LEVEL];
    factors[DELTA_RECALLED] = -quick_exp2(before) * k_factor;
    factors[DELTA_READ] = quick_exp2(before) * q_factor * args.scale;
    factors[DELTA_WRITTEN] = quick_exp2(after) * k_factor * beta;
    factors[DELTA_KEPT] = quick_exp2(before + after);
    factors[DELTA_STRENGTH] = beta;
    factors[DELTA_Q_FACTOR] = q_factor;
    factors[DELTA_K_FACTOR] = k_factor;
    FOR(kind, DELTA_LEVEL)
        store_one(args.factors, FACTOR_AT(head, kind, token), factors[kind]);
}

FUNCTION float level_in_chunk() {
    float level = 0.0f;
    FOR(tile, DELTA_TOKENS / SIDE)
        level += tile < LANE / SIDE ? levels[(tile + 1u) * SIDE - 1u] : 0.0f;
    return level + levels[LANE];
}

// Each lane finds a column of (I + A)^-1 by forward substitution. A lies in `staged`, in f32.
FUNCTION void solve(tensor mixers, uint at) {
    eight column[SIDE_PACKETS];
    FOR(i, SIDE) {
        float sum = i == LANE % SIDE ? 1.0f : 0.0f;
        FOR(part, SIDE_PACKETS) {
            uint start = (LANE / SIDE * SIDE + i) * PITCH + 2u * part;
            eight a = join_halves(staged[start], staged[start + 1u]);
            FOR(j, 8u)
                if (8u * part + j < i)
                    sum -= a.at[j] * column[part].at[j];
        }
        column[i / 8u].at[i % 8u] = sum;
    }
    FOR(part, SIDE_PACKETS)
        store_packet(mixers, at + 8u * part, narrow(column[part]));
}

MATRIX_KERNEL(delta_prepare) {
    uint head = GROUP % args.heads;
    uint first = GROUP / args.heads * DELTA_TOKENS;
    uint top = SUBGROUP * SIDE;
    uint row = top + OWN_ROW;
    packet q[KEY_TILES], k[KEY_TILES];
    uint column = LANE % KEY_PACKETS * 8u, key = head / args.sharing * args.key_size + column;
    FOR(turn, KEY_TILES) {
        uint token = first + ROW_OF_TURN(turn);
        bool inside = token < args.tokens && column < args.key_size;
        q[turn] = packet_if(inside, args.q, token * args.q_stride + key);
        k[turn] = packet_if(inside, args.k, token * args.k_stride + key);
    }
    float beta = 0.0f;
    if (LANE < DELTA_TOKENS) {
        uint token = min_uint(first + LANE, args.tokens - 1u);
        bool real = first + LANE < args.tokens;
        float g = load_one(args.log_decay, token * args.heads + head);
        bool starts = present(args.positions) && load_int(args.positions, token) == 0;
        beta = load_one(args.beta, token * args.heads + head);
        if (present(args.log_rate)) {
            g += load_one(args.step_bias, head);
            g = -expf(load_one(args.log_rate, head)) * softplus(g);
            beta = 1.0f / (1.0f + expf(-beta));
        }
        g *= 1.442695041f;
        beta = real ? beta : 0.0f;
        log_decays[LANE] = !real ? 0.0f : starts || g < NO_MEMORY ? NO_MEMORY : g;
        slot_of[LANE] = present(args.slots) ? to_uint(load_int(args.slots, token)) : 0u;
    }
    FOR(turn, KEY_TILES) {
        staged[ROW_OF_TURN(turn) * PITCH + LANE % KEY_PACKETS] = k[turn];
        staged[ROW_OF_TURN(turn) * PITCH + KEY_PACKETS + LANE % KEY_PACKETS] = q[turn];
    }
    group_barrier();

    sum_matrix kk = no_sums(), qk = no_sums(), qq = no_sums();
    FOR(t, KEY_TILES) {
        uint start = top * PITCH + t * SIDE_PACKETS;
        left_matrix keys, queries;
        right_matrix right;
        load_matrix(keys, staged, start, PITCH, BY_ROWS);
        load_matrix(queries, staged, start + KEY_PACKETS, PITCH, BY_ROWS);
        load_matrix(right, staged, start, PITCH, BY_COLUMNS);
        kk = multiply_add_matrices(keys, right, kk);
        qk = multiply_add_matrices(queries, right, qk);
        ADD_PRODUCT(qq, queries, staged, start + KEY_PACKETS, PITCH, BY_COLUMNS)
    }
    eight a = share_of(kk, false), p = share_of(qk, false), squares = share_of(qq, false);
    if (OWN_ROW / 8u == OWN_PACKET) {
        q_factors[row] = on_diagonal(squares);
        k_factors[row] = on_diagonal(a);
    }
    group_barrier();
    if (LANE < DELTA_TOKENS)
        find_factors(args, head, first + LANE, beta);
    group_barrier();

    FOR(i, 8u) {
        uint j = top + 8u * OWN_PACKET + i;
        bool sees = j <= row && slot_of[j] == slot_of[row];
        float weight = quick_exp2(levels[row] - levels[j]) * weights[j];
        a.at[i] = sees ? a.at[i] * weight * k_factors[row] : 0.0f;
        p.at[i] = sees ? p.at[i] * weight * q_factors[row] : 0.0f;
    }
    uint mixers = (head * PADDED_TOKENS + first) * 2u * SIDE;
    store_packet(args.mixers, mixers + (2u * row + 1u) * SIDE + 8u * OWN_PACKET, narrow(p));
    staged[row * PITCH + 2u * OWN_PACKET] = HALF_OF(a, 0);
    staged[row * PITCH + 2u * OWN_PACKET + 1u] = HALF_OF(a, 4);
    group_barrier();
    if (LANE < DELTA_TOKENS) {
        store_one(args.factors, FACTOR_AT(head, DELTA_LEVEL, first + LANE), level_in_chunk());
        solve(args.mixers, mixers + 2u * LANE * SIDE);
    }
}
#endif
