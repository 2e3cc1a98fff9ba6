// Between floats and packed 16-bit elements. Narrowing rounds to nearest even and keeps NaN.
#ifndef CONVERT_GLSL
#define CONVERT_GLSL

// As ingot_dtype numbers them.
#define F32 0u
#define BF16 1u
#define F16 2u
#define I32 3u

// The runtime sets this one, for every shader.
layout(constant_id = 32) const bool ROUNDS_TO_F16 = false;

// In the upper half of the word; the lower half is left over.
uint round_to_bf16(float x) {
    uint bits = floatBitsToUint(x);
    return isnan(x) ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1u);
}

// Vulkan lets packHalf2x16 round either way, and some drivers truncate.
uint round_to_f16(float x) {
    uint bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
    uint normal = min((size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13, 0x7c00u);
    uint subnormal = uint(roundEven(min(abs(x), 1.0) * 16777216.0));
    uint rounded = size > 0x7f800000u ? 0x7e00u : size < 0x38800000u ? subnormal : normal;
    return rounded | (bits >> 16 & 0x8000u);
}

vec2 widen2(uint type, uint word) {
    if (type == BF16)
        return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u));
    return unpackHalf2x16(word);
}

uint narrow2(uint type, vec2 v) {
    if (type == BF16)
        return round_to_bf16(v.x) >> 16 | (round_to_bf16(v.y) & 0xffff0000u);
    if (ROUNDS_TO_F16)
        return packHalf2x16(v);
    return round_to_f16(v.x) | round_to_f16(v.y) << 16;
}

vec4 widen4(uint type, uvec2 pair) {
    return vec4(widen2(type, pair.x), widen2(type, pair.y));
}

uvec2 narrow4(uint type, vec4 v) {
    return uvec2(narrow2(type, v.xy), narrow2(type, v.zw));
}

#endif
