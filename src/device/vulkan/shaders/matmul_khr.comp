// A product on matrix units, through KHR cooperative matrices of any shape. Each step brings TILE_K
// of both operands into shared memory as they are stored, and each subgroup sums PART_M by PART_N
// elements from there, while the next step is on its way to the registers.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/vulkan/shaders/matrix.glsl"

#include "device/vulkan/shaders/matmul.glsl"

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
const uint C_QUADS = PART_N / 4u, C_PITCH = C_QUADS + 1u, C_SIZE = PARTS * MATRIX_M * C_PITCH;
const uint ROWS_A_TURN = SUBGROUP_SIZE / C_QUADS;
const bool ROWS_DIVIDE = SUBGROUP_SIZE % C_QUADS + MATRIX_M * C_QUADS % SUBGROUP_SIZE == 0u;
const bool WHOLE_ROWS = C_ALIGNED && ROWS_DIVIDE;

shared uvec4 staged[STAGES * STAGE > C_SIZE ? STAGES * STAGE : C_SIZE];
uvec4 held_a[A_TURNS], held_b[B_TURNS];

#define matrix_a coopmat<element, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define matrix_b coopmat<element, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define matrix_c coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
matrix_c sums[DOWN][ACROSS];

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// "Outer" is the axis that is not k: A's m, or B's n.
struct operand {
    pointer start;
    uint first, stride, corner, outer, quads_a_row;
    bool aligned, k_is_inner;
};

uvec4 first_elements(uvec4 quad, uint count) {
    uvec4 low = uvec4(lessThan(uvec4(0u, 2u, 4u, 6u), uvec4(count))) * 0xffffu;
    return quad & (low | uvec4(lessThan(uvec4(1u, 3u, 5u, 7u), uvec4(count))) * 0xffff0000u);
}

uvec4 gather(pointer p, uint index, uint count) {
    uvec4 quad = uvec4(0u);
    UNROLL for (uint i = 0u; i < 8u; i++)
        if (i < count)
            quad[i / 2u] |= uint(halves(p).at[index + i]) << i % 2u * 16u;
    return quad;
}

// A lane's quad of the step from `k` on. Elements past k are zeros. Those past the outer size may
// be anything, since they only reach sums that are never written.
uvec4 fetch_quad(operand x, uint k, uint turn, bool at_edge) {
    uint item = turn * LANES + LANE;
    uint row = item / x.quads_a_row, column = item % x.quads_a_row * 8u;
    uint outer = x.k_is_inner ? min(x.corner + row, x.outer - 1u)
                              : min(x.corner + column, (x.outer - 1u) & ~7u);
    uint depth = x.k_is_inner ? column : row;
    if (at_edge && k + depth >= args.k)
        return uvec4(0u);
    // Only `passed` changes from step to step, and it is the same for all lanes.
    uint index = x.first + (x.k_is_inner ? outer * x.stride + depth : depth * x.stride + outer);
    uint passed = x.k_is_inner ? k : k * x.stride;
    uint count = x.k_is_inner ? args.k - k - depth : x.outer - outer;
    if (!x.aligned)
        return gather(x.start, index + passed, count);
    uvec4 quad = quads(x.start).at[index / 8u + passed / 8u];
    return at_edge && x.k_is_inner ? first_elements(quad, count) : quad;
}

void fetch_step(tile t, uint k, bool at_edge) {
    operand a = operand(args.a, t.a_start, args.a_row, t.row, args.m, A_QUADS, A_ALIGNED,
                        !TRANSPOSE_A);
    operand b = operand(args.b, t.b_start, args.b_row, t.column, args.n, B_QUADS, B_ALIGNED,
                        TRANSPOSE_B);
    UNROLL for (uint turn = 0u; turn < A_TURNS; turn++)
        held_a[turn] = fetch_quad(a, k, turn, at_edge);
    UNROLL for (uint turn = 0u; turn < B_TURNS; turn++)
        held_b[turn] = fetch_quad(b, k, turn, at_edge);
}

void fetch(tile t, uint k) {
    if (RAGGED_K && k + TILE_K > args.k)
        fetch_step(t, k, true);
    else
        fetch_step(t, k, false);
}

void stage(uint start) {
    UNROLL for (uint turn = 0u; turn < A_TURNS; turn++) {
        uint item = turn * LANES + LANE;
        staged[start + item + item / A_QUADS] = held_a[turn];
    }
    UNROLL for (uint turn = 0u; turn < B_TURNS; turn++) {
        uint item = turn * LANES + LANE;
        staged[start + B_START + item + item / B_QUADS] = held_b[turn];
    }
}

void multiply(uint start, uvec2 part) {
    UNROLL for (uint k = 0u; k < TILE_K; k += MATRIX_K) {
        matrix_b b[ACROSS];
        UNROLL for (uint j = 0u; j < ACROSS; j++) {
            uint n = part.y + j * MATRIX_N, first = start + B_START;
            if (TRANSPOSE_B)
                coopMatLoad(b[j], staged, first + n * B_PITCH + k / 8u, B_PITCH, BY_COLUMNS);
            else
                coopMatLoad(b[j], staged, first + k * B_PITCH + n / 8u, B_PITCH, BY_ROWS);
        }
        UNROLL for (uint i = 0u; i < DOWN; i++) {
            uint m = part.x + i * MATRIX_M;
            matrix_a a;
            if (TRANSPOSE_A)
                coopMatLoad(a, staged, start + k * A_PITCH + m / 8u, A_PITCH, BY_COLUMNS);
            else
                coopMatLoad(a, staged, start + m * A_PITCH + k / 8u, A_PITCH, BY_ROWS);
            UNROLL for (uint j = 0u; j < ACROSS; j++)
                sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
}

// Finishes MATRIX_M rows of a subgroup's part, which lie in shared memory from `start` on.
void finish_rows(tile t, uint start, uvec2 corner) {
    uint lane = gl_SubgroupInvocationID;
    if (WHOLE_ROWS && corner.x + MATRIX_M <= args.m && corner.y + PART_N <= args.n) {
        uint column = corner.y + 4u * (lane % C_QUADS);
        uint index = t.c_start + (corner.x + lane / C_QUADS) * args.c_row + column;
        vec4 bias = bias_at(column);
        start += lane + lane / C_QUADS;
        UNROLL for (uint turn = 0u; turn < MATRIX_M * C_QUADS / SUBGROUP_SIZE; turn++) {
            vec4 four = uintBitsToFloat(staged[start + turn * ROWS_A_TURN * C_PITCH]);
            finish_at(index + turn * ROWS_A_TURN * args.c_row, 4u,
                      BIAS_TYPE == I32 ? four : four + bias);
        }
        return;
    }
    [[dont_unroll]] for (uint item = lane; item < MATRIX_M * C_QUADS; item += SUBGROUP_SIZE) {
        uint row = item / C_QUADS, column = corner.y + 4u * (item % C_QUADS);
        finish(t.c_start, corner.x + row, column,
               uintBitsToFloat(staged[start + item + row]) + bias_at(column));
    }
}

// Which lane holds which element of a matrix is the driver's secret, so they pass through shared
// memory, from which lanes take them in rows.
void write_part(tile t, uvec2 part) {
    uint start = gl_SubgroupID * MATRIX_M * C_PITCH;
    [[dont_unroll]] for (uint turn = 0u; turn < DOWN; turn++) {
        // Registers have no run-time index. This way the code that finishes exists only once.
        UNROLL for (uint i = 0u; i < DOWN; i++) {
            UNROLL for (uint j = 0u; j < ACROSS; j++)
                if (i == turn)
                coopMatStore(sums[i][j], staged, start + j * MATRIX_N / 4u, C_PITCH, BY_ROWS);
        }
        subgroupBarrier();
        finish_rows(t, start, uvec2(t.row + turn * MATRIX_M, t.column) + part);
        subgroupBarrier();
    }
}

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    uvec2 part = uvec2(gl_SubgroupID % PARTS_M * PART_M, gl_SubgroupID / PARTS_M * PART_N);
    UNROLL for (uint i = 0u; i < DOWN; i++)
        UNROLL for (uint j = 0u; j < ACROSS; j++)
            sums[i][j] = matrix_c(0.0);

    fetch(t, t.first_k);
    uint start = 0u;
    for (uint k = t.first_k; k < t.end_k; k += TILE_K) {
        stage(start);
        barrier();
        if (k + TILE_K < t.end_k)
            fetch(t, k + TILE_K);
        multiply(start, part);
        if (STAGES == 1u)
            barrier();
        else
            start = STAGE - start;
    }
    if (STAGES != 1u)
        barrier();
    write_part(t, part);
}
