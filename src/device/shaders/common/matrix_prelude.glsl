// The language of matrix kernels (docs/internals/kernels.md), on cooperative matrices.
#include "device/shaders/common/matrix.glsl"
#include "device/shaders/common/prelude.glsl"

#undef quads
// These ask a stand-in for wider subgroups, which matrix kernels do not run on, to take turns.
#undef coopMatStore

layout(constant_id = 6) const uint SIDE = 16u;

#define MATRIX_KERNEL(name) KERNEL(name)
#define SUBGROUP gl_SubgroupID
#define SUBGROUP_LANE gl_SubgroupInvocationID
#define quick_exp2 exp2

#define packet uvec4
#define make_packet uvec4

struct eight {
    float at[8];
};

#define load_packet(t, index) load_quad(t.start, (index) / (16u / size_of(t.type)))
#define store_packet(t, index, p) store_quad(t.start, (index) / (16u / size_of(t.type)), p)

eight widen(packet p) {
    vec4 low = widen4(ELEMENT, p.xy), high = widen4(ELEMENT, p.zw);
    return eight(float[8](low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w));
}

// Vulkan lets a conversion to bf16 truncate, and NVIDIA's does. This rounds first, by Veltkamp's
// splitting, which is quicker than integer arithmetic that keeps NaN.
float rounded(float x) {
    precise float spread = x * 65537.0;
    precise float result = fma(x, -65536.0, spread);
    return ELEMENT == BF16 ? result : x;
}

uint narrow_pair(float low, float high) {
    if (ELEMENT == BF16)
        return floatBitsToUint(rounded(low)) >> 16 | (floatBitsToUint(rounded(high)) & 0xffff0000u);
    return narrow2(F16, vec2(low, high));
}

packet narrow(eight v) {
    return packet(narrow_pair(v.at[0], v.at[1]), narrow_pair(v.at[2], v.at[3]),
                  narrow_pair(v.at[4], v.at[5]), narrow_pair(v.at[6], v.at[7]));
}

#define left_matrix coopmat<element, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define right_matrix coopmat<element, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

#define no_sums() sum_matrix(0.0)
#define load_matrix coopMatLoad
#define load_repeated(sums, array, start, order) coopMatLoad(sums, array, start, 0u, order)
#define store_sums coopMatStore
#define store_by_columns(left, array, start, pitch)                                                \
    coopMatStore(left, array, start, pitch, BY_COLUMNS)
#define multiply_add_matrices coopMatMulAdd

left_matrix to_left(sum_matrix sums) {
    UNROLL
    for (int i = 0; i < sums.length(); i++)
        sums[i] = rounded(sums[i]);
    return left_matrix(sums);
}
