// Functions of vectors, the same for every instruction set.
#ifndef IG_CPU_VECTOR_MATH_H
#define IG_CPU_VECTOR_MATH_H

#include "device/cpu/simd/vector.h"

// ln 2 in two parts, the first short enough that its product with any exponent is exact.
#define IG_LN2_HIGH 0x1.62e4p-1F
#define IG_LN2_LOW 0x1.7f7d1cp-20F

IG_INLINE floats vabs(floats v) {
    return (floats)((ig_words)v & 0x7fffffff);
}

IG_INLINE float sum_of(floats v) {
    UNROLL
    for (uint32_t distance = WIDTH / 2; distance > 0; distance /= 2)
        v += ig_exchange(v, distance);
    return v[0];
}

IG_INLINE float max_of(floats v) {
    UNROLL
    for (uint32_t distance = WIDTH / 2; distance > 0; distance /= 2)
        v = vmax(v, ig_exchange(v, distance));
    return v[0];
}

// 2^(n - 1) * 2 exp(r), where x = n ln 2 + r. Taking out a factor of two lets n reach 128, which
// the largest finite results need. Results below 2^-125.5 are zero.
IG_INLINE floats vexp(floats x) {
    const float rounder = 0x1.8p23F + 126; // adding it leaves n + 126 in the lowest bits
    x = vmin(splat(89.0F), vmax(splat(-87.5F), x));
    floats shifted = ig_multiply_add(x, splat(1.44269504F), splat(rounder));
    floats n = shifted - rounder;
    floats r = ig_multiply_add(n, splat(-IG_LN2_HIGH), x);
    r = ig_multiply_add(n, splat(-IG_LN2_LOW), r);
    // A least-squares fit at Chebyshev nodes, within 4e-9 for |r| up to ln(2) / 2.
    floats sum = ig_multiply_add(r, splat(0.00275023006F), splat(0.0167379745F));
    sum = ig_multiply_add(r, sum, splat(0.0833390886F));
    sum = ig_multiply_add(r, sum, splat(0.333330357F));
    sum = ig_multiply_add(r, sum, splat(0.999999771F));
    sum = ig_multiply_add(r, sum, splat(2.0F));
    sum = ig_multiply_add(r, sum, splat(2.0F));
    return sum * (floats)((ig_words)shifted << 23);
}

// n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^n m and m is within a factor of sqrt 2 of 1.
IG_INLINE floats vlog(floats x) {
    const uint32_t root_half = 0x3f3504f3;
    ig_words offset = (ig_words)x - root_half;
    floats n = __builtin_convertvector((ig_ints)offset >> 23, floats);
    floats f = (floats)((offset & 0x7fffff) + root_half) - 1.0F;
    floats s = f / (f + 2.0F);
    floats z = s * s;
    floats series = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    floats y = n * IG_LN2_HIGH + (f - s * (f - series) + n * IG_LN2_LOW); // as 2 s = f - s f
    y = vselect(x < INFINITY, y, x);
    y = vselect(x == 0.0F, splat(-INFINITY), y);
    return vselect(x < 0.0F, splat(NAN), y);
}

#endif
