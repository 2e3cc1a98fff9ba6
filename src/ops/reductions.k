#define ARGMAX_RUN 64u

// x is [outer, size, inner]. A lane scans ARGMAX_RUN elements along the middle axis, and writes the
// first maximum and its index; NaN is the largest. Scanning those results again, with `indices`,
// finds the maximum of ARGMAX_RUN times as many.
ARGS(argmax) {
    reads x, indices;
    writes best, best_indices;
    uint count, size, inner;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(argmax) {
    uint runs = (args.size + ARGMAX_RUN - 1u) / ARGMAX_RUN;
    uint start = GROUP * 256u;
    FOR_EACH(i, min_uint(256u, args.count - start)) {
        uint run = (start + i) / args.inner;
        uint base = run / runs * args.size * args.inner + (start + i) % args.inner;
        uint place = run % runs * ARGMAX_RUN;
        uint end = min_uint(place + ARGMAX_RUN, args.size);
        float best = load_one(args.x, base + place * args.inner);
        for (uint next = place + 1u; next < end; next++) {
            float x = load_one(args.x, base + next * args.inner);
            bool better = x > best || (is_nan(x) && !is_nan(best));
            best = better ? x : best;
            place = better ? next : place;
        }
        if (present(args.best))
            store_one(args.best, start + i, best);
        store_int(args.best_indices, start + i,
                  present(args.indices) ? load_int(args.indices, base + place * args.inner)
                                        : to_int(place));
    }
}
#endif
