// A product on matrix units, through KHR cooperative matrices of any shape. Each step brings TILE_K
// of both operands into shared memory as they are stored, and each subgroup sums PART_M by PART_N
// elements from there, while the next step is on its way to the registers.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/matrix.glsl"

#include "device/shaders/matmul/common.glsl"

// Shared memory counts in quads of 8 elements. Each row has a spare one, to shift its banks.
const uint A_ROWS = TRANSPOSE_A ? TILE_K : TILE_M, A_QUADS = (TRANSPOSE_A ? TILE_M : TILE_K) / 8u;
const uint B_ROWS = TRANSPOSE_B ? TILE_N : TILE_K, B_QUADS = (TRANSPOSE_B ? TILE_K : TILE_N) / 8u;
const uint A_PITCH = A_QUADS + 1u, B_PITCH = B_QUADS + 1u;
const uint B_START = A_ROWS * A_PITCH, STAGE = B_START + B_ROWS * B_PITCH;
const uint A_TURNS = A_ROWS * A_QUADS / LANES, B_TURNS = B_ROWS * B_QUADS / LANES; // exactly

const uint PARTS_M = TILE_M / PART_M, PARTS = PARTS_M * (TILE_N / PART_N);
const uint SUBGROUP_SIZE = LANES / PARTS;
const uint DOWN = PART_M / MATRIX_M, ACROSS = PART_N / MATRIX_N;
// At the end, the same memory holds one row of each subgroup's matrices at a time, in f32.
const uint C_QUADS = PART_N / 4u, C_PITCH = C_QUADS + 2u, C_SIZE = PARTS * MATRIX_M * C_PITCH;
const uint ROWS_A_TURN = SUBGROUP_SIZE / C_QUADS;
const uint C_TURNS = (MATRIX_M * C_QUADS + SUBGROUP_SIZE - 1u) / SUBGROUP_SIZE;
const bool ROWS_DIVIDE = SUBGROUP_SIZE % C_QUADS + MATRIX_M * C_QUADS % SUBGROUP_SIZE == 0u;
const bool WHOLE_ROWS = C_ALIGNED && ROWS_DIVIDE;

const uint OPERANDS_SIZE = STAGES * STAGE;
shared uvec4 staged[OPERANDS_SIZE > C_SIZE ? OPERANDS_SIZE : C_SIZE];
uvec4 held_a[A_TURNS], held_b[B_TURNS];
pointer cursor_a, cursor_b;

#define matrix_a coopmat<element, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define matrix_b coopmat<element, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define matrix_c coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
matrix_c sums[DOWN][ACROSS];

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// "Outer" is the axis that is not k: A's m, or B's n. A lane moves one quad from each of `turns`
// neighbouring rows.
struct operand {
    pointer start;
    uint first, stride, corner, outer, quads_a_row, turns;
    bool aligned, k_is_inner, ragged;
};

operand operand_a(tile t) {
    return operand(args.a, t.a_start, args.a_row, t.row, args.m, A_QUADS, A_TURNS, A_ALIGNED,
                   !TRANSPOSE_A, RAGGED_M);
}

operand operand_b(tile t) {
    return operand(args.b, t.b_start, args.b_row, t.column, args.n, B_QUADS, B_TURNS, B_ALIGNED,
                   TRANSPOSE_B, RAGGED_N);
}

// The row and the quad in it, within a step, that a lane moves first.
uvec2 place_of(operand x) {
    return uvec2(LANE / x.quads_a_row * x.turns, LANE % x.quads_a_row);
}

uvec4 first_elements(uvec4 quad, uint count) {
    uvec4 low = uvec4(lessThan(uvec4(0u, 2u, 4u, 6u), uvec4(count))) * 0xffffu;
    return quad & (low | uvec4(lessThan(uvec4(1u, 3u, 5u, 7u), uvec4(count))) * 0xffff0000u);
}

uvec4 gather(pointer p, uint index, uint count) {
    uvec4 quad = uvec4(0u);
    if (EMULATED) {
        NO_UNROLL
        for (uint i = 0u; i < min(count, 8u); i++)
            quad[i / 2u] |= uint(halves(p).at[index + i]) << i % 2u * 16u;
        return quad;
    }
    UNROLL
    for (uint i = 0u; i < 8u; i++)
        if (i < count)
            quad[i / 2u] |= uint(halves(p).at[index + i]) << i % 2u * 16u;
    return quad;
}

// A lane's quad of any step. Elements past k are zeros. Those past the outer size may be anything,
// since they only reach sums that are never written.
uvec4 fetch_with_care(operand x, uint k, uint turn) {
    uvec2 at = (place_of(x) + uvec2(turn, 0u)) * uvec2(1u, 8u);
    uint outer = x.k_is_inner ? min(x.corner + at.x, x.outer - 1u)
                              : min(x.corner + at.y, (x.outer - 1u) & ~7u);
    uint depth = k + (x.k_is_inner ? at.y : at.x), left = args.k - min(depth, args.k);
    // Clamped and then masked, since a branch would keep loads from overlapping.
    depth = min(depth, x.k_is_inner ? (args.k - 1u) & ~7u : args.k - 1u);
    uint index = x.first + (x.k_is_inner ? outer * x.stride + depth : depth * x.stride + outer);
    uvec4 quad = x.aligned ? quads(x.start).at[index / 8u]
                           : gather(x.start, index, x.k_is_inner ? left : x.outer - outer);
    return first_elements(quad, x.k_is_inner ? left : 8u * min(left, 1u));
}

// Where an aligned operand has a lane's first quad of the step from `k` on.
pointer cursor_at(operand x, uint k) {
    uvec2 at = place_of(x) * uvec2(1u, 8u);
    uint last_row = x.outer - (x.ragged || x.turns > 8u ? 1u : x.turns);
    uint index = x.k_is_inner ? min(x.corner + at.x, last_row) * x.stride + k + at.y
                              : (k + at.x) * x.stride + min(x.corner + at.y, (x.outer - 1u) & ~7u);
    return advance(x.start, 2u * (x.first + index));
}

// A lane's quad of a whole step. There are no registers to spare for an address a quad, and the
// compiler would keep one if it could tell them from `k`: hence the moving cursor.
uvec4 fetch_quad(operand x, pointer cursor, uint k, uint turn) {
    if (!x.aligned)
        return fetch_with_care(x, k, turn);
    if (x.k_is_inner && (x.ragged || x.turns > 8u))
        turn = min(turn, x.outer - 1u - min(x.corner + place_of(x).x, x.outer - 1u));
    return quads(cursor).at[turn * (x.stride / 8u)];
}

void fetch_whole_step(tile t, uint k) {
    UNROLL
    for (uint turn = 0u; turn < A_TURNS; turn++)
        held_a[turn] = fetch_quad(operand_a(t), cursor_a, k, turn);
    UNROLL
    for (uint turn = 0u; turn < B_TURNS; turn++)
        held_b[turn] = fetch_quad(operand_b(t), cursor_b, k, turn);
    cursor_a = advance(cursor_a, 2u * TILE_K * (TRANSPOSE_A ? args.a_row : 1u));
    cursor_b = advance(cursor_b, 2u * TILE_K * (TRANSPOSE_B ? 1u : args.b_row));
}

void fetch_ragged_step(tile t, uint k) {
    UNROLL
    for (uint turn = 0u; turn < A_TURNS; turn++)
        held_a[turn] = fetch_with_care(operand_a(t), k, turn);
    UNROLL
    for (uint turn = 0u; turn < B_TURNS; turn++)
        held_b[turn] = fetch_with_care(operand_b(t), k, turn);
}

void stage(tile t, uint start) {
    uvec2 a = place_of(operand_a(t)), b = place_of(operand_b(t));
    UNROLL
    for (uint turn = 0u; turn < A_TURNS; turn++)
        staged[start + (a.x + turn) * A_PITCH + a.y] = held_a[turn];
    UNROLL
    for (uint turn = 0u; turn < B_TURNS; turn++)
        staged[start + B_START + (b.x + turn) * B_PITCH + b.y] = held_b[turn];
}

void multiply(uint start, uvec2 part) {
    UNROLL
    for (uint k = 0u; k < TILE_K; k += MATRIX_K) {
        matrix_b b[ACROSS];
        UNROLL
        for (uint j = 0u; j < ACROSS; j++) {
            uint n = part.y + j * MATRIX_N, first = start + B_START;
            if (TRANSPOSE_B)
                coopMatLoad(b[j], staged, first + n * B_PITCH + k / 8u, B_PITCH, BY_COLUMNS);
            else
                coopMatLoad(b[j], staged, first + k * B_PITCH + n / 8u, B_PITCH, BY_ROWS);
        }
        UNROLL
        for (uint i = 0u; i < DOWN; i++) {
            uint m = part.x + i * MATRIX_M;
            matrix_a a;
            if (TRANSPOSE_A)
                coopMatLoad(a, staged, start + k * A_PITCH + m / 8u, A_PITCH, BY_COLUMNS);
            else
                coopMatLoad(a, staged, start + m * A_PITCH + k / 8u, A_PITCH, BY_ROWS);
            UNROLL
            for (uint j = 0u; j < ACROSS; j++)
                sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
}

void sum_last_fetched(tile t, uint start, uvec2 part) {
    stage(t, start);
    barrier();
    multiply(start, part);
    barrier();
}

// The loop fetches whole steps, without a branch, which would cost a fifth of the speed. So the
// last step, which may be ragged, is taken first.
void sum_with_prefetch(tile t, uvec2 part) {
    cursor_a = cursor_at(operand_a(t), t.first_k);
    cursor_b = cursor_at(operand_b(t), t.first_k);
    uint k = t.first_k, end = t.end_k, start = 0u;
    if (RAGGED_K) {
        end = (end - 1u) / TILE_K * TILE_K;
        fetch_ragged_step(t, end);
    } else {
        fetch_whole_step(t, k);
        k += TILE_K;
    }
    NO_UNROLL
    for (; k < end; k += TILE_K) {
        stage(t, start);
        barrier();
        fetch_whole_step(t, k);
        multiply(start, part);
        if (STAGES == 1u)
            barrier();
        else
            start = STAGE - start;
    }
    sum_last_fetched(t, start, part);
}

// Finishes MATRIX_M rows of a subgroup's part, which lie in shared memory from `start` on.
void finish_rows(tile t, uint start, uvec2 corner) {
    NO_UNROLL
    for (uint item = gl_SubgroupInvocationID; item < MATRIX_M * C_QUADS; item += SUBGROUP_SIZE) {
        uint row = item / C_QUADS, quad = item % C_QUADS, column = corner.y + 4u * quad;
        finish(t.c_start, corner.x + row, column,
               uintBitsToFloat(staged[start + row * C_PITCH + quad]) + bias_at(column));
    }
}

// The same, for rows that are aligned and wholly inside C.
void finish_whole_rows(tile t, uint start, uvec2 corner, vec4 bias) {
    uint row = gl_SubgroupInvocationID / C_QUADS, quad = gl_SubgroupInvocationID % C_QUADS;
    uint index = t.c_start + (corner.x + row) * args.c_row + corner.y + 4u * quad;
    vec4 old[C_TURNS]; // all are asked for before the first store, which they could not pass
    UNROLL
    for (uint turn = 0u; turn < C_TURNS; turn++)
        if (ACCUMULATE)
            old[turn] = load4(args.c, C_TYPE, index + turn * ROWS_A_TURN * args.c_row);
    UNROLL
    for (uint turn = 0u; turn < C_TURNS; turn++) {
        vec4 four = uintBitsToFloat(staged[start + (row + turn * ROWS_A_TURN) * C_PITCH + quad]);
        if (BIAS_TYPE != I32)
            four += bias;
        if (ACCUMULATE)
            four += old[turn];
        write_sums(index + turn * ROWS_A_TURN * args.c_row, 4u, four);
    }
}

// Which lane holds which element of a matrix is the driver's secret, so they pass through shared
// memory, from which lanes take them in rows.
void write_part(tile t, uvec2 part) {
    uint start = gl_SubgroupID * MATRIX_M * C_PITCH;
    vec4 bias = bias_at(t.column + part.y + 4u * (gl_SubgroupInvocationID % C_QUADS));
    NO_UNROLL
    for (uint turn = 0u; turn < DOWN; turn++) {
        // Registers have no run-time index. This way the code that finishes exists only once.
        UNROLL
        for (uint i = 0u; i < DOWN; i++) {
            UNROLL
            for (uint j = 0u; j < ACROSS; j++)
                if (i == turn)
                    coopMatStore(sums[i][j], staged, start + j * MATRIX_N / 4u, C_PITCH, BY_ROWS);
        }
        subgroupBarrier();
        uvec2 corner = uvec2(t.row + turn * MATRIX_M, t.column) + part;
        if (WHOLE_ROWS && corner.x + MATRIX_M <= args.m && corner.y + PART_N <= args.n)
            finish_whole_rows(t, start, corner, bias);
        else if (corner.x < args.m && corner.y < args.n)
            finish_rows(t, start, corner);
        subgroupBarrier();
    }
}

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    uvec2 part = uvec2(gl_SubgroupID % PARTS_M * PART_M, gl_SubgroupID / PARTS_M * PART_N);
    UNROLL
    for (uint i = 0u; i < DOWN; i++) {
        UNROLL
        for (uint j = 0u; j < ACROSS; j++)
            sums[i][j] = matrix_c(0.0);
    }

    if (PREFETCH) {
        sum_with_prefetch(t, part);
    } else {
        for (uint k = t.first_k; k < t.end_k; k += TILE_K) {
            fetch_ragged_step(t, k);
            sum_last_fetched(t, 0u, part);
        }
    }
    write_part(t, part);
}
