// Reading an operand of any floating type in blocks of 4 by 4, for products without matrix units.

#include "device/shaders/matmul/common.glsl"

// Four elements along a stored row, from a place in the tile. Those past k are zeros. Those past
// the outer size may be anything, since they only reach sums that are never written.
vec4 load_run(operand x, uint place, uint k) {
    x = half_at(x, place);
    // Clamped and then masked, since a branch would keep loads from overlapping.
    uint left = x.ragged_k ? x.depth - min(k, x.depth) : 4u;
    if (x.ragged_k)
        k = min(k, x.k_is_inner ? (x.depth - 1u) & ~3u : x.depth - 1u);
    uint outer = min(x.corner + place, x.k_is_inner ? x.outer - 1u : (x.outer - 1u) & ~3u);
    uint index = x.first + (x.k_is_inner ? outer * x.stride + k : k * x.stride + outer);
    vec4 run = x.aligned
                   ? load4(x.start, x.type, index)
                   : load_up_to4(x.start, x.type, index, x.k_is_inner ? left : x.outer - outer);
    return mix(vec4(0.0), run,
               lessThan(x.k_is_inner ? uvec4(0u, 1u, 2u, 3u) : uvec4(0u), uvec4(left)));
}

// As stored.
mat4 load_block(operand x, uint place, uint k) {
    mat4 block;
    UNROLL
    for (uint i = 0u; i < 4u; i++)
        block[i] = x.k_is_inner ? load_run(x, place + i, k) : load_run(x, place, k + i);
    return block;
}

// Element i of the result holds four outer places at one k.
mat4 by_k(operand x, mat4 block) {
    return x.k_is_inner ? transpose(block) : block;
}
