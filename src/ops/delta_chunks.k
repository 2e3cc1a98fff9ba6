// The gated delta rule's kernels between its matmuls, in the notation of
// docs/internals/recurrent-blocks.md. A stack has a matrix for each chunk and head, in that order,
// and a "row" counts through all of a stack's matrices.

#define DELTA_CHUNK 64u
#define DELTA_SOLVED_TOGETHER 8u

// The sections of `factors`, each of which has a number for every row.
#define DELTA_BETA 0u
#define DELTA_FROM_START 1u // a
#define DELTA_TO_END 2u     // e
#define DELTA_RECALL 3u     // -beta a
#define DELTA_FACTORS 4u

// The sections of `dots`. The last has one number for each matrix.
#define DELTA_DOT_QUERY 0u  // dQa . Qa
#define DELTA_DOT_RECALL 1u // dKr . K
#define DELTA_DOT_END 2u    // dKe . Ke
#define DELTA_DOT_VALUE 3u  // dR . V
#define DELTA_DOT_STATE 4u  // S . dS'

ARGS(delta_decays) {
    reads log_decay, beta, positions;
    writes decays, factors;
    uint tokens, heads, section;
};

// From tokens to a stack, times `scale` and any factors. Rows past the last token are zeros.
ARGS(delta_spread) {
    reads x, factors;
    writes stack;
    uint rows, columns, tile_rows, tile_columns;
    uint tokens, heads, sharing, stride;
    float scale;
};

// The reverse: scale (x + y y_factors + z z_factors), summed over the heads that share a key head.
// Any term may be absent. Its rows are the result's heads.
ARGS(delta_collect) {
    reads x, y, y_factors, z, z_factors;
    writes result;
    uint rows, columns, tile_rows, tile_columns;
    uint heads, sharing;
    float scale;
};

// A and P.
ARGS(delta_mask) {
    reads kk, qk, decays, beta;
    writes a, p;
    uint rows, columns, tile_rows, tile_columns;
};

// T = (I + A)^-1 by forward substitution, which reads only what is below A's diagonal.
ARGS(delta_solve) {
    reads a;
    writes t;
    uint matrices;
};

// Adds a's last element to the diagonal of each transition.
ARGS(delta_diagonal) {
    reads from_start;
    updates transitions;
    uint size;
};

// Takes -dA in `by_beta` and dP in `by_decay`. It leaves there the terms of beta's gradient, and
// the gradient of log D.
ARGS(delta_mask_backward) {
    reads kk, qk, decays, beta;
    updates by_beta, by_decay;
    writes d_kk, d_qk;
    uint rows, columns, tile_rows, tile_columns;
};

ARGS(delta_dots) {
    reads x, y;
    writes dots;
    uint columns;
};

ARGS(delta_gates_backward) {
    reads by_beta, by_decay, dots, factors;
    writes d_log_decay, d_beta;
    uint tokens, heads, section;
};

#ifdef KERNEL
#include "device/kernel_math.h"

GROUP_ARRAY(float, of_token, DELTA_CHUNK);

// The start of a sequence is a decay to nothing.
KERNEL(delta_decays) {
    uint first = GROUP / args.heads * DELTA_CHUNK;
    uint head = GROUP % args.heads;
    FOR_EACH(i, DELTA_CHUNK) {
        float g = 0.0f;
        if (first + i < args.tokens) {
            bool starts = present(args.positions) && load_int(args.positions, first + i) == 0;
            g = starts ? -1e30f : load_one(args.log_decay, (first + i) * args.heads + head);
        }
        of_token[i] = g;
    }
    group_barrier();
    FOR_ROW(c, DELTA_CHUNK) {
        floats j = iota() + to_float(c);
        floats sum = splat(0.0f);
        for (uint i = 0u; i < DELTA_CHUNK; i++) {
            floats own = splat(to_float(i));
            sum = vselect(vless(j, own), sum + of_token[i], splat(0.0f));
            store(args.decays, (GROUP * DELTA_CHUNK + i) * DELTA_CHUNK + c,
                  vselect(vless(own, j), splat(0.0f), vexp(sum)));
        }
        store(args.factors, DELTA_TO_END * args.section + GROUP * DELTA_CHUNK + c, vexp(sum));
    }
    FOR_EACH(i, DELTA_CHUNK) {
        float sum = 0.0f;
        for (uint j = 0u; j <= i; j++)
            sum += of_token[j];
        float a = sum < -100.0f ? 0.0f : expf(sum);
        float beta =
            first + i < args.tokens ? load_one(args.beta, (first + i) * args.heads + head) : 0.0f;
        uint row = GROUP * DELTA_CHUNK + i;
        store_one(args.factors, DELTA_BETA * args.section + row, beta);
        store_one(args.factors, DELTA_FROM_START * args.section + row, a);
        store_one(args.factors, DELTA_RECALL * args.section + row, -beta * a);
    }
}

KERNEL(delta_spread) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint own = row + r;
        uint token = own / DELTA_CHUNK / args.heads * DELTA_CHUNK + own % DELTA_CHUNK;
        uint head = own / DELTA_CHUNK % args.heads / args.sharing;
        float factor =
            present(args.factors) ? args.scale * load_one(args.factors, own) : args.scale;
        floats x = splat(0.0f);
        if (token < args.tokens)
            x = load(args.x, token * args.stride + head * args.columns + column + c) * factor;
        store(args.stack, own * args.columns + column + c, x);
    }
}

KERNEL(delta_collect) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint token = (row + r) * args.sharing / args.heads;
        uint first = (row + r) * args.sharing % args.heads;
        floats sum = splat(0.0f);
        for (uint head = first; head < first + args.sharing; head++) {
            uint own =
                (token / DELTA_CHUNK * args.heads + head) * DELTA_CHUNK + token % DELTA_CHUNK;
            uint at = own * args.columns + column + c;
            if (present(args.x))
                sum += load(args.x, at);
            if (present(args.y))
                sum += load(args.y, at) * load_one(args.y_factors, own);
            if (present(args.z))
                sum += load(args.z, at) * load_one(args.z_factors, own);
        }
        store(args.result, (row + r) * args.columns + column + c, sum * args.scale);
    }
}

KERNEL(delta_mask) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint at = (row + r) * DELTA_CHUNK + column + c;
        floats decay = load(args.decays, at);
        store(args.a, at, load(args.kk, at) * decay * load_one(args.beta, row + r));
        store(args.p, at, load(args.qk, at) * decay);
    }
}

KERNEL(delta_solve) {
    uint first = GROUP * DELTA_SOLVED_TOGETHER;
    FOR_TILE(m, c, min_uint(DELTA_SOLVED_TOGETHER, args.matrices - first), DELTA_CHUNK) {
        uint base = (first + m) * DELTA_CHUNK * DELTA_CHUNK;
        for (uint i = 0u; i < DELTA_CHUNK; i++) {
            mask diagonal = vequal(iota() + to_float(c), splat(to_float(i)));
            floats sum = vselect(diagonal, splat(1.0f), splat(0.0f));
            for (uint j = c; j < i; j++)
                sum -= load(args.t, base + j * DELTA_CHUNK + c) *
                       load_one(args.a, base + i * DELTA_CHUNK + j);
            store(args.t, base + i * DELTA_CHUNK + c, sum);
        }
    }
}

KERNEL(delta_diagonal) {
    float kept = load_one(args.from_start, (GROUP + 1u) * DELTA_CHUNK - 1u);
    FOR_EACH(i, args.size) {
        uint at = (GROUP * args.size + i) * args.size + i;
        store_one(args.transitions, at, load_one(args.transitions, at) + kept);
    }
}

KERNEL(delta_mask_backward) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint at = (row + r) * DELTA_CHUNK + column + c;
        mask below = vless(iota() + to_float(column + c), splat(to_float((row + r) % DELTA_CHUNK)));
        float beta = load_one(args.beta, row + r);
        floats decay = load(args.decays, at);
        floats d_a = vselect(below, -load(args.by_beta, at) * decay, splat(0.0f));
        floats d_qk = load(args.by_decay, at) * decay;
        floats by_beta = d_a * load(args.kk, at);
        store(args.d_kk, at, d_a * beta);
        store(args.d_qk, at, d_qk);
        store(args.by_beta, at, by_beta);
        store(args.by_decay, at,
              vselect(below, by_beta * beta + d_qk * load(args.qk, at), splat(0.0f)));
    }
}

KERNEL(delta_dots) {
    floats sum = splat(0.0f);
    FOR_ROW(c, args.columns) {
        sum += load(args.x, GROUP * args.columns + c) * load(args.y, GROUP * args.columns + c);
    }
    float total = group_sum(sum_of(sum));
    if (LANE == 0u)
        store_one(args.dots, GROUP, total);
}

#define DOT(which, i) load_one(args.dots, (which)*args.section + GROUP * DELTA_CHUNK + (i))
#define FACTOR(which, i) load_one(args.factors, (which)*args.section + GROUP * DELTA_CHUNK + (i))

// A token's log decay is part of a from that token on, of e before it, and of each D[i][j] that
// has j before it and i from it on.
KERNEL(delta_gates_backward) {
    uint first = GROUP / args.heads * DELTA_CHUNK;
    uint head = GROUP % args.heads;
    uint base = GROUP * DELTA_CHUNK * DELTA_CHUNK;
    FOR_EACH(i, DELTA_CHUNK) {
        float recall = DOT(DELTA_DOT_RECALL, i);
        float d_beta = DOT(DELTA_DOT_VALUE, i) - FACTOR(DELTA_FROM_START, i) * recall;
        float net = DOT(DELTA_DOT_QUERY, i) + FACTOR(DELTA_RECALL, i) * recall;
        for (uint j = 0u; j < i; j++) {
            d_beta += load_one(args.by_beta, base + i * DELTA_CHUNK + j);
            net += load_one(args.by_decay, base + i * DELTA_CHUNK + j);
        }
        for (uint j = i + 1u; j < DELTA_CHUNK; j++)
            net -= load_one(args.by_decay, base + j * DELTA_CHUNK + i);
        of_token[i] = net;
        if (first + i < args.tokens)
            store_one(args.d_beta, (first + i) * args.heads + head, d_beta);
    }
    group_barrier();
    FOR_EACH(i, min_uint(DELTA_CHUNK, args.tokens - first)) {
        float sum = FACTOR(DELTA_FROM_START, DELTA_CHUNK - 1u) *
                    load_one(args.dots, DELTA_DOT_STATE * args.section + GROUP);
        for (uint j = 0u; j < DELTA_CHUNK; j++)
            sum += j < i ? DOT(DELTA_DOT_END, j) : of_token[j];
        store_one(args.d_log_decay, (first + i) * args.heads + head, sum);
    }
}
#endif
