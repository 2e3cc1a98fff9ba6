// What kernels share beyond a prelude, written in their own language (docs/internals/kernels.md).
#ifndef IG_DEVICE_KERNEL_MATH_H
#define IG_DEVICE_KERNEL_MATH_H

// NOLINTBEGIN(bugprone-macro-parentheses): some arguments are names to declare

#define KERNEL_NAN float_from_bits(0x7fc00000u)
#define KERNEL_INFINITY float_from_bits(0x7f800000u)
#define KERNEL_LOWEST (-3.4028234e38f)

// The CPU's prelude defines these two. A GPU hides the wait for memory behind its other lanes.
#ifndef ONE_LANE
#define ONE_LANE false
#define prefetch(t, i)
#endif

// For a kernel that gives each group one tile of a block, as ig_tile lays them out from the
// arguments rows, columns, tile_rows and tile_columns: declares the tile's corner and its size.
#define TILE_OF_GROUP(row, column, height, width)                                                  \
    uint across_ = (args.columns + args.tile_columns - 1u) / args.tile_columns;                    \
    uint row = GROUP / across_ * args.tile_rows;                                                   \
    uint column = GROUP % across_ * args.tile_columns;                                             \
    uint height = min_uint(args.tile_rows, args.rows - row);                                       \
    uint width = min_uint(args.tile_columns, args.columns - column)

// Philox4x32-10 (Salmon et al., 2011): fills `uint bits[4]` from a 64-bit counter and key.
#define PHILOX(bits, counter_low, counter_high, key_low, key_high)                                 \
    bits[0] = counter_low;                                                                         \
    bits[1] = counter_high;                                                                        \
    bits[2] = 0u;                                                                                  \
    bits[3] = 0u;                                                                                  \
    for (uint round_ = 0u; round_ < 10u; round_++) {                                               \
        uint first_ = bits[0];                                                                     \
        uint third_ = bits[2];                                                                     \
        bits[0] = mul_high(0xcd9e8d57u, third_) ^ bits[1] ^ ((key_low) + round_ * 0x9e3779b9u);    \
        bits[1] = 0xcd9e8d57u * third_;                                                            \
        bits[2] = mul_high(0xd2511f53u, first_) ^ bits[3] ^ ((key_high) + round_ * 0xbb67ae85u);   \
        bits[3] = 0xd2511f53u * first_;                                                            \
    }

// Uniform between 0 and 1, and never either.
FUNCTION float unit_from_bits(uint bits) {
    return (to_float(bits >> 9) + 0.5f) * (1.0f / 8388608.0f);
}

// Fills `float draws[4]` with such numbers.
#define DRAW_UNIFORM(draws, counter_low, counter_high, key_low, key_high)                          \
    uint bits_[4];                                                                                 \
    PHILOX(bits_, counter_low, counter_high, key_low, key_high);                                   \
    UNROLL                                                                                         \
    for (uint i_ = 0u; i_ < 4u; i_++)                                                              \
    draws[i_] = unit_from_bits(bits_[i_])

// Turns them into standard normal ones, by Box and Muller's transform.
#define MAKE_NORMAL(draws)                                                                         \
    UNROLL                                                                                         \
    for (uint i_ = 0u; i_ < 4u; i_ += 2u) {                                                        \
        float radius_ = sqrtf(fmaxf(-2.0f * logf(draws[i_]), 0.0f));                               \
        float angle_ = 3.14159265f * (2.0f * draws[i_ + 1u] - 1.0f);                               \
        draws[i_] = radius_ * sine_shifted(angle_, 1);                                             \
        draws[i_ + 1u] = radius_ * sine_shifted(angle_, 0);                                        \
    }

// sin(angle + quarters * pi / 2), to about 1e-7. The parts of pi / 2 have so few bits that taking
// whole quarter turns off is exact with a fused multiply-add, and without one up to 1e5 radians.
FUNCTION float sine_shifted(float angle, int quarters) {
    float turns = floorf(angle * 0.636619772f + 0.5f);
    float x = fmaf(turns, -1.5703125f, angle);
    x = fmaf(turns, -4.825592041015625e-4f, x);
    x = fmaf(turns, -1.2675908465e-6f, x);
    float xx = x * x;
    float sine = 1.0f - xx * (1.0f / 42.0f) * (1.0f - xx * (1.0f / 72.0f));
    sine = x * (1.0f - xx * (1.0f / 6.0f) * (1.0f - xx * (1.0f / 20.0f) * sine));
    float cosine = 1.0f - xx * (1.0f / 30.0f) * (1.0f - xx * (1.0f / 56.0f));
    cosine = 1.0f - xx * 0.5f * (1.0f - xx * (1.0f / 12.0f) * cosine);
    int quadrant = to_int(turns) + quarters;
    float value = (quadrant & 1) != 0 ? cosine : sine;
    return (quadrant & 2) != 0 ? -value : value;
}

FUNCTION bool is_nan(float x) {
    return !is_finite(x) && !(fabsf(x) > 0.0f);
}

FUNCTION floats vmax_keeping_nan(floats a, floats b) {
    return vselect(vless(b, a), a, vselect(vequal(a, a), b, a));
}

// The largest of `largest` and the magnitudes in x, where NaN counts as infinity.
FUNCTION float larger_magnitude(float largest, floats x) {
    return fmaxf(largest, max_of(vselect(vequal(x, x), vabs(x), splat(KERNEL_INFINITY))));
}

// Stores the largest of the lanes' numbers as element GROUP of a tensor.
#define STORE_GROUP_MAX(t, x)                                                                      \
    {                                                                                              \
        float most_ = group_max(x);                                                                \
        if (LANE == 0u)                                                                            \
            store_one(t, GROUP, most_);                                                            \
    }

// ln(1 + x) for x from 0 to 1, by a series, since the sum would round a small x away.
FUNCTION floats vlog1p(floats x) {
    floats z = x / (2.0f + x);
    floats zz = z * z;
    floats series = 1.0f / 7.0f + zz * (1.0f / 9.0f + zz * (1.0f / 11.0f + zz * (1.0f / 13.0f)));
    return 2.0f * z * (1.0f + zz * (1.0f / 3.0f + zz * (1.0f / 5.0f + zz * series)));
}

#ifndef NATIVE_RECIPROCAL
#define vreciprocal(v) (1.0f / (v))
#endif

FUNCTION floats vsigmoid(floats x) {
    return vreciprocal(1.0f + vexp(-x));
}

// Near 0 a series, since the formula by exp cancels there.
FUNCTION floats vtanh(floats x) {
    floats xx = x * x;
    floats series = -17.0f / 315.0f + xx * (62.0f / 2835.0f);
    series = x + x * xx * (-1.0f / 3.0f + xx * (2.0f / 15.0f + xx * series));
    return vselect(vless(xx, splat(0.0625f)), series, 2.0f * vsigmoid(2.0f * x) - 1.0f);
}

// The standard normal distribution function, within 1e-7 (Abramowitz and Stegun, 7.1.26).
FUNCTION floats vnormal_cdf(floats x) {
    floats t = 1.0f / (1.0f + (0.3275911f * 0.707106781f) * vabs(x));
    floats series = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    series = t * (0.254829592f + t * (-0.284496736f + t * series));
    floats tail = 0.5f * series * vexp(-0.5f * x * x);
    return vselect(vless(x, splat(0.0f)), tail, 1.0f - tail);
}

// NOLINTEND(bugprone-macro-parentheses)

#endif
