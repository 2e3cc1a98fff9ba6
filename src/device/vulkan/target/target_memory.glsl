// Device memory in Vulkan, by address. It needs neither 64-bit integers nor 16-bit arithmetic.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_16bit_storage : require

#define pointer uvec2
#define HAS_HALVES true

// Memory in units of 2, 4, 8 and 16 bytes: `quads(p).at[i]`.
// clang-format off
layout(buffer_reference, buffer_reference_align = 2) buffer halves { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer pairs { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer quads { uvec4 at[]; };
// clang-format on

// Lavapipe makes a load whose address all lanes share even in a short branch that none takes, and
// crashes if the branch guarded it. This adds a zero that it cannot see through.
uint own_index(uint index) {
    return EMULATED ? index + gl_LocalInvocationID.x * gl_WorkGroupID.y : index;
}

bool is_null(pointer p) {
    return (p.x | p.y) == 0u;
}

// No buffer reaches 4 GiB, so `bytes` always fits.
pointer advance(pointer p, uint bytes) {
    uint carry;
    uint low = uaddCarry(p.x, bytes, carry);
    return pointer(low, p.y + carry);
}

#define load_half(p, index) uint(halves(p).at[own_index(index)])
#define load_word(p, index) words(p).at[own_index(index)]
#define load_pair(p, index) pairs(p).at[index]
#define load_quad(p, index) quads(p).at[index]
#define store_half(p, index, bits) halves(p).at[index] = uint16_t(bits)
#define store_word(p, index, word) words(p).at[index] = word
#define store_pair(p, index, pair) pairs(p).at[index] = pair
#define store_quad(p, index, quad) quads(p).at[index] = quad

uint mul_high(uint a, uint b) {
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}
