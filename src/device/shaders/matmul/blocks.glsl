// Reading an operand of any floating type in blocks of 4 by 4, for products without matrix units.

#include "device/shaders/matmul/common.glsl"

// "Outer" is the axis that is not k: A's m, or B's n.
struct operand {
    pointer start;
    uint type, first, stride, outer;
    bool aligned, k_is_inner;
};

operand operand_a(tile t) {
    return operand(args.a, A_TYPE, t.a_start, args.a_row, args.m, A_ALIGNED, !TRANSPOSE_A);
}

operand operand_b(tile t) {
    return operand(args.b, B_TYPE, t.b_start, args.b_row, args.n, B_ALIGNED, TRANSPOSE_B);
}

// Four elements along a stored row. Those past k are zeros. Those past the outer size may be
// anything, since they only reach sums that are never written.
vec4 load_run(operand x, uint outer, uint k) {
    // Clamped and then masked, since a branch would keep loads from overlapping.
    uint left = RAGGED_K ? args.k - min(k, args.k) : 4u;
    if (RAGGED_K)
        k = min(k, x.k_is_inner ? (args.k - 1u) & ~3u : args.k - 1u);
    outer = min(outer, x.k_is_inner ? x.outer - 1u : (x.outer - 1u) & ~3u);
    uint index = x.first + (x.k_is_inner ? outer * x.stride + k : k * x.stride + outer);
    vec4 run = x.aligned
                   ? load4(x.start, x.type, index)
                   : load_up_to4(x.start, x.type, index, x.k_is_inner ? left : x.outer - outer);
    return mix(vec4(0.0), run,
               lessThan(x.k_is_inner ? uvec4(0u, 1u, 2u, 3u) : uvec4(0u), uvec4(left)));
}

// As stored.
mat4 load_block(operand x, uint outer, uint k) {
    mat4 block;
    UNROLL
    for (uint i = 0u; i < 4u; i++)
        block[i] = x.k_is_inner ? load_run(x, outer + i, k) : load_run(x, outer, k + i);
    return block;
}

// Element i of the result holds four outer places at one k.
mat4 by_k(operand x, mat4 block) {
    return x.k_is_inner ? transpose(block) : block;
}
