// A product through NVIDIA's second cooperative-matrix extension, where a whole group holds one
// matrix and the driver stages the operands. A, B and C are aligned, and C is `element` or f32.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/vulkan/shaders/matrix.glsl"

#include "device/vulkan/shaders/matmul.glsl"

layout(buffer_reference, buffer_reference_align = 16) buffer elements { element at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer singles { float at[]; };

#define matrix_a coopmat<element, gl_ScopeWorkgroup, TILE_M, TILE_K, gl_MatrixUseA>
#define matrix_b coopmat<element, gl_ScopeWorkgroup, TILE_K, TILE_N, gl_MatrixUseB>
#define matrix_of(type) coopmat<type, gl_ScopeWorkgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
#define CHECKED gl_CooperativeMatrixClampModeConstantNV
#define UNCHECKED gl_CooperativeMatrixClampModeUndefinedNV

matrix_of(float) sums;
shared float bias[TILE_N];

// Masking a stride changes nothing, but tells the compiler that it may move 16 bytes at a time.
#define LAYOUT(mode, rows, columns, stride)                                                        \
    setTensorLayoutStrideNV(                                                                       \
        setTensorLayoutDimensionNV(createTensorLayoutNV(2, mode), rows, columns), stride, 1u)

// Adds the step from `k` on. A macro, since the mode is part of a layout's type.
#define STEP(mode, t, k)                                                                           \
    {                                                                                              \
        tensorViewNV<2, false, 1, 0> turned = createTensorViewNV(2, false, 1, 0);                  \
        matrix_a a;                                                                                \
        matrix_b b;                                                                                \
        if (TRANSPOSE_A)                                                                           \
            coopMatLoadTensorNV(a, elements(args.a).at, t.a_start & ~7u,                           \
                                sliceTensorLayoutNV(LAYOUT(mode, depth, args.m, args.a_row & ~7u), \
                                                    k, TILE_K, t.row, TILE_M),                     \
                                turned);                                                           \
        else                                                                                       \
            coopMatLoadTensorNV(a, elements(args.a).at, t.a_start & ~7u,                           \
                                sliceTensorLayoutNV(LAYOUT(mode, args.m, depth, args.a_row & ~7u), \
                                                    t.row, TILE_M, k, TILE_K));                    \
        if (TRANSPOSE_B)                                                                           \
            coopMatLoadTensorNV(b, elements(args.b).at, t.b_start & ~7u,                           \
                                sliceTensorLayoutNV(LAYOUT(mode, width, depth, args.b_row & ~7u),  \
                                                    t.column, TILE_N, k, TILE_K),                  \
                                turned);                                                           \
        else                                                                                       \
            coopMatLoadTensorNV(b, elements(args.b).at, t.b_start & ~7u,                           \
                                sliceTensorLayoutNV(LAYOUT(mode, depth, width, args.b_row & ~7u),  \
                                                    k, TILE_K, t.column, TILE_N));                 \
        sums = coopMatMulAdd(a, b, sums);                                                          \
    }

#define TILE_OF_C(t)                                                                               \
    sliceTensorLayoutNV(LAYOUT(CHECKED, args.m, width, args.c_row & c_mask), t.row, TILE_M,        \
                        t.column, TILE_N)

#define depth (RAGGED_K ? args.k : args.k & ~7u)
#define width (RAGGED_N ? args.n : args.n & ~7u)
const uint c_mask = C_TYPE == F32 ? ~3u : ~7u;

float add_bias(const in uint row, const in uint column, const in float x) {
    return x + bias[column];
}

float activate_element(const in uint row, const in uint column, const in float x) {
    return activate(x);
}

void store_sums(tile t, pointer to) {
    if (C_TYPE == F32) {
        coopMatStoreTensorNV(sums, singles(to).at, t.c_start & c_mask, TILE_OF_C(t));
    } else {
        matrix_of(element) narrow = matrix_of(element)(sums);
        coopMatStoreTensorNV(narrow, elements(to).at, t.c_start & c_mask, TILE_OF_C(t));
    }
}

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    t.row = t.row / TILE_M * TILE_M;
    t.column = t.column / TILE_N * TILE_N;
    if (BIAS_TYPE != I32) {
        for (uint i = LANE; i < TILE_N; i += LANES)
            bias[i] = load1(args.bias, BIAS_TYPE, min(t.column + i, args.n - 1u));
        barrier();
    }
    sums = matrix_of(float)(0.0);

    // The driver overlaps loads with products only within a run of unrolled steps.
    uint step = t.first_k / TILE_K, whole_steps = t.end_k / TILE_K;
    if (t.row + TILE_M <= args.m && t.column + TILE_N <= args.n) {
        [[dont_unroll]] for (; step + STAGES <= whole_steps; step += STAGES) {
            UNROLL for (uint i = 0u; i < STAGES; i++)
                STEP(UNCHECKED, t, (step + i) * TILE_K)
        }
        [[dont_unroll]] for (; step < whole_steps; step++)
            STEP(UNCHECKED, t, step * TILE_K)
    }
    [[dont_unroll]] for (; step * TILE_K < t.end_k; step++)
        STEP(CHECKED, t, step * TILE_K)

    if (BIAS_TYPE != I32)
        coopMatPerElementNV(sums, sums, add_bias);
    if (ACCUMULATE) {
        matrix_of(float) old;
        coopMatLoadTensorNV(old, singles(args.c).at, t.c_start & c_mask, TILE_OF_C(t));
        sums += old;
    }
    if (EPILOGUE != 0u) {
        if (!is_null(args.before))
            store_sums(t, args.before);
        coopMatPerElementNV(sums, sums, activate_element);
    }
    store_sums(t, args.c);
}
