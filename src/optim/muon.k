// Muon's kernels, in the order in which they run. Between them, a matrix's gradient array holds
// first its direction and then the orthogonalized one.
#include "optim/tables.h"
#include "store/dither.h"

// Updates the momentum, and replaces the gradient with Nesterov's direction.
ARGS(muon_momentum) {
    reads chunks, counters, settings, rules;
    updates gradients, moment1;
};

// In the next three, a group takes `span` of a matrix's `count` elements.
ARGS(muon_squares) {
    reads x;
    writes sums;
    uint count, span;
};

// y = x over its Frobenius norm, of which `sums` has the `parts`.
ARGS(muon_normalize) {
    reads x, sums;
    writes y;
    uint count, span, parts;
    float eps;
};

// y = x * scale, or zeros without x, if the step updates `param`.
ARGS(muon_direction) {
    reads x, counters, rules;
    updates y;
    uint count, span, param;
    float scale;
};

// gram = a I + b gram + c square, on a batch of matrices of `size` rows. A group takes a row.
ARGS(muon_polynomial) {
    reads square;
    updates gram;
    uint size;
    float a, b, c;
};

ARGS(muon_apply) {
    reads chunks, counters, settings, rules, progress;
    updates weights, gradients;
    writes copy16;
    uint dropped;
};

#ifdef KERNEL
KERNEL(muon_momentum) {
    uint start = CHUNK_WORD(CHUNK_FIRST);
    uint count = STEP_UPDATES(CHUNK_WORD(CHUNK_PARAM)) ? CHUNK_WORD(CHUNK_COUNT) : 0u;
    float factor = load_one(args.counters, COUNTER_FACTOR);
    float momentum = load_one(args.settings, SETTING_MOMENTUM);
    FOR_ROW(c, count) {
        floats fresh = load(args.gradients, start + c) * (factor * (1.0f - momentum));
        floats m = load(args.moment1, start + c) * momentum + fresh;
        store(args.moment1, start + c, m);
        store(args.gradients, start + c, m * momentum + fresh);
    }
}

KERNEL(muon_squares) {
    uint start = GROUP * args.span;
    floats squares = splat(0.0f);
    FOR_ROW(c, min_uint(args.span, args.count - start)) {
        floats x = load(args.x, start + c);
        squares += x * x;
    }
    float sum = group_sum(sum_of(squares));
    if (LANE == 0u)
        store_one(args.sums, GROUP, sum);
}

KERNEL(muon_normalize) {
    float sum = 0.0f;
    FOR_EACH(part, args.parts) {
        sum += load_one(args.sums, part);
    }
    float inverse = 1.0f / fmaxf(sqrtf(group_sum(sum)), args.eps);
    uint start = GROUP * args.span;
    FOR_ROW(c, min_uint(args.span, args.count - start)) {
        store(args.y, start + c, load(args.x, start + c) * inverse);
    }
}

KERNEL(muon_polynomial) {
    uint start = GROUP * args.size;
    floats diagonal = splat(to_float(GROUP % args.size));
    FOR_ROW(column, args.size) {
        uint at = start + column;
        floats sum = load(args.gram, at) * args.b + load(args.square, at) * args.c;
        store(args.gram, at,
              vselect(vequal(iota() + to_float(column), diagonal), sum + args.a, sum));
    }
}

KERNEL(muon_direction) {
    uint start = GROUP * args.span;
    uint count = STEP_UPDATES(args.param) ? min_uint(args.span, args.count - start) : 0u;
    FOR_ROW(c, count) {
        floats y = splat(0.0f);
        if (present(args.x))
            y = load(args.x, start + c) * args.scale;
        store(args.y, start + c, y);
    }
}

KERNEL(muon_apply) {
    BEGIN_UPDATE;
    FOR_ROW(c, count) {
        uint at = start + c;
        floats weight =
            load(args.weights, at) * (1.0f - rate * decay) - load(args.gradients, at) * rate;
        STORE_WEIGHTS(at, weight);
    }
}
#endif
