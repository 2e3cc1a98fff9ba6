// Initial values: element i depends on the key and on i alone, so every device draws the same.
// A group fills `span` elements, a multiple of four. `init` is an ingot_init.
// The views hold `count` of a parameter's elements, from its element `first` on.
ARGS(initialize) {
    writes value, copy16;
    uint first, count, span, init, integer, key_low, key_high;
    float scale;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(initialize) {
    uint start = GROUP * args.span;
    uint skipped = args.first % 4u;
    uint count = min_uint(args.span, args.count + skipped - start);
    FOR_EACH(quad, (count + 3u) / 4u) {
        float draws[4];
        UNROLL
        for (uint i = 0u; i < 4u; i++)
            draws[i] = 1.0f;
        if (args.init != 0u) {
            DRAW_UNIFORM(draws, args.first / 4u + start / 4u + quad, 0u, args.key_low,
                         args.key_high);
        }
        if (args.init == 1u) {
            MAKE_NORMAL(draws);
        }
        UNROLL
        for (uint i = 0u; i < 4u; i++) {
            uint at = start + quad * 4u + i - skipped; // wraps around before the first
            float value = (args.init == 2u ? 2.0f * draws[i] - 1.0f : draws[i]) * args.scale;
            if (at < args.count && args.integer != 0u)
                store_int(args.value, at, to_int(args.scale));
            if (at < args.count && args.integer == 0u)
                store_one(args.value, at, value);
            if (at < args.count && present(args.copy16))
                store_one(args.copy16, at, value);
        }
    }
}
#endif
