// The two things that matrix.glsl needs and KHR cooperative matrices lack: making an operand of
// sums, and reducing rows. With MATRIX_NV2 they stay in registers; else they cross shared memory.

// Where the whole group passes, and all lanes of a joined subgroup take part (common/joined.glsl).
void results_barrier() {
    if (JOINED == 1u)
        subgroup_barrier();
    else
        barrier();
}

// Vulkan lets a conversion truncate, and NVIDIA's to bf16 does, which nearly doubles the error. So
// this rounds first, with ties away from zero. It may turn a NaN into zero, but a NaN in a row
// still reaches the output through the sum of its weights, and the gradients through the values'
// own.
sum_matrix rounded(sum_matrix values) {
    if (ELEMENT == BF16)
        FOR_ELEMENTS(i, values)
            values[i] = uintBitsToFloat(floatBitsToUint(values[i]) + 0x8000u & 0xffff0000u);
    return values;
}

// K columns of sums as an operand; `second` counts only if K is twice N.
left_matrix to_left(sum_matrix first, sum_matrix second);
// Gives each element the sum, or else the maximum, of its row.
sum_matrix across_rows(sum_matrix values, bool add);

#ifdef MATRIX_NV2

left_matrix to_left(sum_matrix first, sum_matrix second) {
    return left_matrix(rounded(first));
}

float larger(const in float a, const in float b) {
    return max(a, b);
}

float added(const in float a, const in float b) {
    return a + b;
}

sum_matrix across_rows(sum_matrix values, bool add) {
    sum_matrix result;
    if (add)
        coopMatReduceNV(result, values, gl_CooperativeMatrixReduceRowNV, added);
    else
        coopMatReduceNV(result, values, gl_CooperativeMatrixReduceRowNV, larger);
    return result;
}

#else

#ifdef MATRIX_BF16
#define element4 bf16vec4
#else
#define element4 f16vec4
#endif

const uint OPERAND_QUADS = M * K / 4u;
shared vec4 wide[SUBGROUPS * OPERAND_QUADS];
shared element4 narrow[SUBGROUPS * OPERAND_QUADS];

left_matrix to_left(sum_matrix first, sum_matrix second) {
    uint base = gl_SubgroupID * OPERAND_QUADS;
    coopMatStore(rounded(first), wide, base, K / 4u, BY_ROWS);
    if (K > N)
        coopMatStore(rounded(second), wide, base + N / 4u, K / 4u, BY_ROWS);
    subgroup_barrier();
    const uint width = SUBGROUP_SIZE / JOINED;
    FOR(turn, (OPERAND_QUADS + width - 1u) / width) {
        uint i = turn * width + true_subgroup_lane();
        if (OPERAND_QUADS % width == 0u || i < OPERAND_QUADS)
            narrow[base + i] = element4(wide[base + i]);
    }
    subgroup_barrier();
    left_matrix result;
    coopMatLoad(result, narrow, base, K / 4u, BY_ROWS);
    return result;
}

sum_matrix across_rows(sum_matrix values, bool add) {
    uint base = gl_SubgroupID * OPERAND_QUADS;
    coopMatStore(values, wide, base, M / 4u, BY_COLUMNS);
    subgroup_barrier();
    sum_matrix result = sum_matrix(add ? 0.0 : HIDDEN), column;
    FOR_LONG(j, N) {
        coopMatLoad(column, wide, base + j * M / 4u, 0u, BY_COLUMNS);
        FOR_ELEMENTS(i, column)
            result[i] = add ? result[i] + column[i] : max(result[i], column[i]);
    }
    subgroup_barrier();
    return result;
}

#endif
