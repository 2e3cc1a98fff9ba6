#define RANDOM_UNIFORM 0u
#define RANDOM_NORMAL 1u
#define RANDOM_GUMBEL 2u  // x plus Gumbel noise, whose argmax is a draw from x's softmax
#define RANDOM_DROPOUT 3u // x / (1 - rate), or 0

#define RANDOM_SPAN 4096u

// Gives this run its number, and counts it.
ARGS(count_run) {
    updates runs;
    writes run;
};

// Element i depends on the key, the run and i alone. A group takes RANDOM_SPAN dense elements.
ARGS(random) {
    reads run, x;
    writes y;
    uint count, kind, key_low, key_high;
};

// The same for RANDOM_DROPOUT, in vectors.
ARGS(dropout) {
    reads run, x;
    writes y;
    uint count, key_low, key_high;
    float rate;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(count_run) {
    if (LANE != 0u)
        return;
    int run = load_int(args.runs, 0u);
    store_int(args.run, 0u, run);
    store_int(args.runs, 0u, to_int(to_uint(run) + 1u));
}

KERNEL(random) {
    uint start = GROUP * RANDOM_SPAN;
    uint run = to_uint(load_int(args.run, 0u));
    FOR_EACH(quad, (min_uint(RANDOM_SPAN, args.count - start) + 3u) / 4u) {
        float draws[4];
        DRAW_UNIFORM(draws, start / 4u + quad, run, args.key_low, args.key_high);
        if (args.kind == RANDOM_NORMAL) {
            MAKE_NORMAL(draws);
        }
        UNROLL
        for (uint i = 0u; i < 4u; i++) {
            uint at = start + quad * 4u + i;
            float x = present(args.x) ? load_one(args.x, min_uint(at, args.count - 1u)) : 0.0f;
            float y = draws[i];
            if (args.kind == RANDOM_GUMBEL) // a GPU's logarithm of nearly 1 may be 0
                y = x - logf(fmaxf(-logf(y), 1.0f - y));
            if (at < args.count)
                store_one(args.y, at, y);
        }
    }
}

KERNEL(dropout) {
    uint start = GROUP * RANDOM_SPAN;
    uint run = to_uint(load_int(args.run, 0u));
    float factor = 1.0f / (1.0f - args.rate);
    FOR_ROW(c, min_uint(RANDOM_SPAN, args.count - start)) {
        floats x = load(args.x, start + c);
        floats luck = splat(0.0f);
        UNROLL
        for (uint quad = 0u; quad < WIDTH / 4u; quad++) {
            float draws[4];
            DRAW_UNIFORM(draws, (start + c) / 4u + quad, run, args.key_low, args.key_high);
            UNROLL
            for (uint i = 0u; i < 4u; i++)
                luck =
                    vselect(vequal(iota(), splat(to_float(quad * 4u + i))), splat(draws[i]), luck);
        }
        store(args.y, start + c, vselect(vless(luck, splat(args.rate)), splat(0.0f), x * factor));
    }
}
#endif
