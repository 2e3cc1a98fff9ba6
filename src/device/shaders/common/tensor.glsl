// The only way in which plain shaders touch device memory. Indices count elements; `type` is best a
// specialisation constant.
#ifndef TENSOR_GLSL
#define TENSOR_GLSL

#extension GL_EXT_control_flow_attributes : require

#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]

// The runtime sets this on a device that the CPU emulates.
layout(constant_id = 33) const bool EMULATED = false;

// Each back end has its own: `pointer`, and loads and stores of 2, 4, 8 and 16 bytes.
#include "target_memory.glsl"

#include "device/shaders/common/convert.glsl"

// Comparisons that are false for NaN. Where a driver may assume that there is none, the bits tell.
bvec4 unless_nan(bvec4 holds, vec4 a, vec4 b) {
#ifdef ASSUMES_NO_NAN
    uvec4 larger = max(floatBitsToUint(a) & 0x7fffffffu, floatBitsToUint(b) & 0x7fffffffu);
    return mix(holds, bvec4(false), greaterThan(larger, uvec4(0x7f800000u)));
#else
    return holds;
#endif
}

bvec4 less4(vec4 a, vec4 b) {
    return unless_nan(lessThan(a, b), a, b);
}

bvec4 equal4(vec4 a, vec4 b) {
    return unless_nan(equal(a, b), a, b);
}

uint size_of(uint type) {
    return type == BF16 || type == F16 ? 2u : 4u;
}

// `type` is a constant only once a function is inlined. HAS_HALVES, in a test of its own, lets
// WebGPU drop the 16-bit code before that.

float load1(pointer p, uint type, uint index) {
    if (HAS_HALVES)
        if (size_of(type) == 2u)
            return widen2(type, load_half(p, index)).x;
    return uintBitsToFloat(load_word(p, index));
}

void store1(pointer p, uint type, uint index, float x) {
    if (HAS_HALVES)
        if (size_of(type) == 2u)
            store_half(p, index, narrow2(type, vec2(x, 0.0)));
    if (size_of(type) == 4u)
        store_word(p, index, floatBitsToUint(x));
}

// For these two, both `p` and `index` must lie at a multiple of four elements.
vec4 load4(pointer p, uint type, uint index) {
    if (HAS_HALVES)
        if (size_of(type) == 2u)
            return widen4(type, load_pair(p, index / 4u));
    return uintBitsToFloat(load_quad(p, index / 4u));
}

void store4(pointer p, uint type, uint index, vec4 v) {
    if (HAS_HALVES)
        if (size_of(type) == 2u)
            store_pair(p, index / 4u, narrow4(type, v));
    if (size_of(type) == 4u)
        store_quad(p, index / 4u, floatBitsToUint(v));
}

// The first `count` of four elements, at any alignment. The rest read as zeros. An emulated device
// gets loops, since its time to compile grows with each load and store in the code.
vec4 load_up_to4(pointer p, uint type, uint index, uint count) {
    vec4 v = vec4(0.0);
    if (EMULATED) {
        NO_UNROLL
        for (uint i = 0u; i < min(count, 4u); i++)
            v[i] = load1(p, type, index + i);
        return v;
    }
    UNROLL
    for (uint i = 0u; i < 4u; i++)
        if (i < count)
            v[i] = load1(p, type, index + i);
    return v;
}

void store_up_to4(pointer p, uint type, uint index, uint count, vec4 v) {
    if (EMULATED) {
        NO_UNROLL
        for (uint i = 0u; i < min(count, 4u); i++)
            store1(p, type, index + i, v[i]);
        return;
    }
    UNROLL
    for (uint i = 0u; i < 4u; i++)
        if (i < count)
            store1(p, type, index + i, v[i]);
}

#endif
