// The only way in which plain shaders touch device memory. It needs neither 64-bit integers nor
// 16-bit arithmetic. Indices count elements; `type` is best a specialisation constant.
#ifndef TENSOR_GLSL
#define TENSOR_GLSL

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require

#include "device/vulkan/shaders/convert.glsl"

#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]
#define pointer uvec2

// Memory in units of 2, 4, 8 and 16 bytes: `quads(p).at[i]`.
// clang-format off
layout(buffer_reference, buffer_reference_align = 2) buffer halves { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer pairs { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer quads { uvec4 at[]; };
// clang-format on

// The runtime sets this on a device that the CPU emulates.
layout(constant_id = 33) const bool EMULATED = false;

// Lavapipe makes a load whose address all lanes share even in a short branch that none takes, and
// crashes if the branch guarded it. This adds a zero that it cannot see through.
uint own_index(uint index) {
    return EMULATED ? index + gl_LocalInvocationID.x * gl_WorkGroupID.y : index;
}

bool is_null(pointer p) {
    return (p.x | p.y) == 0u;
}

uint size_of(uint type) {
    return type == BF16 || type == F16 ? 2u : 4u;
}

// No buffer reaches 4 GiB, so `bytes` always fits.
pointer advance(pointer p, uint bytes) {
    uint carry;
    uint low = uaddCarry(p.x, bytes, carry);
    return pointer(low, p.y + carry);
}

uint load_word(pointer p, uint index) {
    return words(p).at[own_index(index)];
}

void store_word(pointer p, uint index, uint word) {
    words(p).at[index] = word;
}

float load1(pointer p, uint type, uint index) {
    if (size_of(type) == 4u)
        return uintBitsToFloat(load_word(p, index));
    return widen2(type, uint(halves(p).at[own_index(index)])).x;
}

void store1(pointer p, uint type, uint index, float x) {
    if (size_of(type) == 4u)
        words(p).at[index] = floatBitsToUint(x);
    else
        halves(p).at[index] = uint16_t(narrow2(type, vec2(x, 0.0)));
}

// For these two, both `p` and `index` must lie at a multiple of four elements.
vec4 load4(pointer p, uint type, uint index) {
    if (size_of(type) == 4u)
        return uintBitsToFloat(quads(p).at[index / 4u]);
    return widen4(type, pairs(p).at[index / 4u]);
}

void store4(pointer p, uint type, uint index, vec4 v) {
    if (size_of(type) == 4u)
        quads(p).at[index / 4u] = floatBitsToUint(v);
    else
        pairs(p).at[index / 4u] = narrow4(type, v);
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
