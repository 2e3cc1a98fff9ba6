#define ARGMAX_RUN 64u

// x is [outer, size, inner]. A lane scans ARGMAX_RUN elements along the middle axis, and writes the
// first maximum and its index; NaN is the largest. Scanning those results again, with `indices`,
// finds the maximum of ARGMAX_RUN times as many.
ARGS(argmax) {
    reads x, indices;
    writes best, best_indices;
    uint count, size, inner;
};

#define ARGMAX_SPAN 4096u

// The same for an `inner` of 1, where a group scans ARGMAX_SPAN elements.
ARGS(argmax_spans) {
    reads x;
    writes best, best_indices;
    uint size;
};

// A group for each dense row of x, whose elements that equal its extreme in `y` share its `dy`.
ARGS(share_in_row) {
    reads x, y, dy;
    writes dx;
    uint columns;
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

// Places are kept negated, so that the first is the largest.
KERNEL(argmax_spans) {
    uint spans = (args.size + ARGMAX_SPAN - 1u) / ARGMAX_SPAN;
    uint first = GROUP % spans * ARGMAX_SPAN;
    uint start = GROUP / spans * args.size + first;
    floats highest = splat(-KERNEL_INFINITY);
    floats places = splat(0.0f);
    floats nan_places = splat(KERNEL_LOWEST);
    FOR_ROW(c, min_uint(ARGMAX_SPAN, args.size - first)) {
        floats x = in_row(load(args.x, start + c), -KERNEL_INFINITY);
        floats here = -(iota() + to_float(c));
        places = vselect(vless(highest, x), here, places);
        highest = vselect(vless(highest, x), x, highest);
        nan_places = vselect(vequal(x, x), nan_places, vmax(nan_places, here));
    }
    float best = group_max(max_of(highest));
    // The place of a NaN is raised above those of all numbers.
    places = vselect(vequal(highest, splat(best)), places, splat(KERNEL_LOWEST));
    float place = group_max(max_of(vmax(places, nan_places + to_float(ARGMAX_SPAN))));
    if (LANE != 0u)
        return;
    if (present(args.best))
        store_one(args.best, GROUP, place > 0.0f ? KERNEL_NAN : best);
    store_int(args.best_indices, GROUP,
              to_int(first + (place > 0.0f ? ARGMAX_SPAN : 0u)) - to_int(place));
}

KERNEL(share_in_row) {
    uint row = GROUP * args.columns;
    floats extreme = splat(load_one(args.y, GROUP));
    float dy = load_one(args.dy, GROUP);
    floats ties = splat(0.0f);
    FOR_ROW(c, args.columns) {
        ties +=
            in_row(vselect(vequal(load(args.x, row + c), extreme), splat(1.0f), splat(0.0f)), 0.0f);
    }
    float share = dy / group_sum(sum_of(ties));
    FOR_ROW(c, args.columns) {
        store(args.dx, row + c,
              vselect(vequal(load(args.x, row + c), extreme), splat(1.0f), splat(0.0f)) * share);
    }
}
#endif
