// The update of AdamW on 8-bit moments.
//
// Each block of elements has a scale for each moment, which is its largest magnitude there. A code
// gives a moment's ratio to that scale as a float with three significand bits, so codes are 6% to
// 12% apart. The first moment has a sign and 16 octaves, below which it is zero. The second has 32
// octaves, and stops at the lowest, since too small a value would make too large a step.
//
// An element's two codes share a bf16 number, so that vectors of them load and store like any
// other: the exponent holds the second moment's, and the sign and significand the first's. The
// exponent is from 1 to 254 once it is written, so no conversion changes such a number.
#include "optim/tables.h"
#include "store/dither.h"

#define MOMENT_BLOCK 64u

ARGS(apply_step8) {
    reads chunks, counters, settings, rules, progress;
    updates weights, gradients, codes, scales1, scales2;
    writes copy16;
    uint dropped;
};

#ifdef KERNEL
// A ratio's level is the upper 12 bits of its f32, so that of 1 is 1016. Codes count from these.
#define FIRST_ZERO (1016u - 127u)
#define SECOND_ZERO (1016u - 254u)
#define OF_LEVEL(level) splat(float_from_bits((level) << 20u))

#define FIRST_RATIO(bits, zero) (((bits)&0x80000000u) | ((((bits) >> 16u) & 127u) + (zero)) << 20u)
#define SECOND_RATIO(bits, zero) (((((bits) >> 23u) & 255u) + (zero)) << 20u)
// Between 1 and 2, to be multiplied by the power of two that holds the second code.
#define FIRST_CODE(bits, zero) (0x3f800000u | ((((bits) + 0x80000u) >> 20u) - (zero)) << 16u)
// The second moment changes by far less than a level in a step, and rounding to nearest would hold
// it still. So it is rounded stochastically, by a hash of its own bits, as in dither.h.
#define SECOND_CODE(bits, zero) (((((bits) + ((bits)*0x9e3779b1u >> 12u)) >> 20u) - (zero)) << 23u)

FUNCTION floats first_ratios(floats codes) {
    floats ratios = vmap_bits(FIRST_RATIO, codes, FIRST_ZERO);
    return vselect(vless(OF_LEVEL(FIRST_ZERO), vabs(ratios)), ratios, splat(0.0f));
}

FUNCTION floats moment_codes(floats first, floats second) {
    floats size = vmax(vmin(vabs(first), splat(1.0f)), OF_LEVEL(FIRST_ZERO));
    floats bounded = vmax(vmin(second, splat(1.0f)), OF_LEVEL(SECOND_ZERO + 1u));
    floats codes =
        vmap_bits(FIRST_CODE, size, FIRST_ZERO) * vmap_bits(SECOND_CODE, bounded, SECOND_ZERO);
    return vselect(vless(first, splat(0.0f)), -codes, codes);
}

FUNCTION float inverse_scale(uint bits) {
    return 1.0f / fmaxf(float_from_bits(bits), 1.1754944e-38f);
}

// The new scales of a chunk's blocks, as bits, which are in the order of the magnitudes.
GROUP_ARRAY(uint, new_scales1, CHUNK_ELEMENTS / MOMENT_BLOCK);
GROUP_ARRAY(uint, new_scales2, CHUNK_ELEMENTS / MOMENT_BLOCK);

// Declares `m` and `v`, the moments after this step.
#define NEW_MOMENTS(at)                                                                            \
    floats gradient = load(args.gradients, at) * factor;                                           \
    floats codes = load(args.codes, at);                                                           \
    floats m = first_ratios(codes) * (load_one(args.scales1, (at) / MOMENT_BLOCK) * beta1) +       \
               gradient * (1.0f - beta1);                                                          \
    floats v = vmap_bits(SECOND_RATIO, codes, SECOND_ZERO) *                                       \
                   (load_one(args.scales2, (at) / MOMENT_BLOCK) * beta2) +                         \
               gradient * gradient * (1.0f - beta2)

// It computes the moments twice, first for their scales. The second reading hits the cache.
KERNEL(apply_step8) {
    BEGIN_UPDATE;
    BEGIN_ADAM;
    uint blocks = (count + MOMENT_BLOCK - 1u) / MOMENT_BLOCK;
    FOR_EACH(block, blocks) {
        new_scales1[block] = 0u;
        new_scales2[block] = 0u;
    }
    group_barrier();
    FOR_ROW(c, count) {
        NEW_MOMENTS(start + c);
        group_raise(new_scales1[c / MOMENT_BLOCK], float_to_bits(max_of(vabs(m))));
        group_raise(new_scales2[c / MOMENT_BLOCK], float_to_bits(max_of(v)));
    }
    group_barrier();
    FOR_ROW(c, count) {
        uint at = start + c;
        NEW_MOMENTS(at);
        floats weight = load(args.weights, at) * (1.0f - rate * decay) - ADAM_CHANGE(m, v);
        store(args.codes, at,
              moment_codes(m * inverse_scale(new_scales1[c / MOMENT_BLOCK]),
                           v * inverse_scale(new_scales2[c / MOMENT_BLOCK])));
        STORE_WEIGHTS(at, weight);
    }
    group_barrier();
    FOR_EACH(block, blocks) {
        store_one(args.scales1, start / MOMENT_BLOCK + block, float_from_bits(new_scales1[block]));
        store_one(args.scales2, start / MOMENT_BLOCK + block, float_from_bits(new_scales2[block]));
    }
}
#endif
