#include "store/dither.h"

// y = y * own + x * share, where an `own` of 0 does not read y. `copy16` takes it too.
// Without x it is zeros, and without y only `copy16` takes it.
ARGS(blend) {
    reads x, shares;
    updates y;
    writes copy16;
    uint count, dropped;
    float share; // unless `shares` has it, followed by `own`
};

#define BLEND_SPAN 4096u

#ifdef KERNEL
KERNEL(blend) {
    uint start = GROUP * BLEND_SPAN;
    float share = present(args.shares) ? load_one(args.shares, 0u) : args.share;
    float own = present(args.shares) ? load_one(args.shares, 1u) : 0.0f;
    FOR_ROW(c, min_uint(BLEND_SPAN, args.count - start)) {
        floats y = splat(0.0f);
        if (present(args.x))
            y = load(args.x, start + c) * share;
        if (own != 0.0f)
            y += load(args.y, start + c) * own;
        if (present(args.y))
            store(args.y, start + c, y);
        if (present(args.copy16))
            store(args.copy16, start + c, dither(y, args.dropped));
    }
}
#endif
