// A product on matrix units, through KHR cooperative matrices of any shape. Each step brings TILE_K
// of both operands into shared memory as they are stored, and each subgroup sums PART_M by PART_N
// elements from there, while the next step is on its way to the registers.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/matrix.glsl"

#include "device/shaders/matmul/common.glsl"

// Shared memory counts in quads of 8 elements. Each row has a spare one, to shift its banks.
#define SIZE_OF(extent, k_is_inner) (extent * TILE_K / 8u + (k_is_inner ? extent : TILE_K))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
const uint B_START = SIZE_OF(TILE_M, !TRANSPOSE_A);
const uint STAGE = B_START + LARGER(SIZE_OF(TILE_N, TRANSPOSE_B),
                                    TAIL_K > 0u ? SIZE_OF(TILE_N, TRANSPOSE_TAIL) : 0u);
const uint A_TURNS = TILE_M * TILE_K / 8u / LANES,
           B_TURNS = TILE_N * TILE_K / 8u / LANES; // exactly

const uint PARTS_M = TILE_M / PART_M, PARTS = PARTS_M * (TILE_N / PART_N);
const uint SUBGROUP_SIZE = LANES / PARTS;
const uint DOWN = PART_M / MATRIX_M, ACROSS = PART_N / MATRIX_N;
// At the end, the same memory holds one row of each subgroup's matrices at a time, in f32.
const uint C_PITCH = PART_N / 4u + 2u, C_SIZE = PARTS * MATRIX_M * C_PITCH;
const uint PART_COLUMNS = PART_N / HALVES, C_QUADS = PART_COLUMNS / 4u;
const uint ROWS_A_TURN = SUBGROUP_SIZE / C_QUADS;
const uint C_TURNS = (MATRIX_M * C_QUADS + SUBGROUP_SIZE - 1u) / SUBGROUP_SIZE;
const bool ROWS_DIVIDE = SUBGROUP_SIZE % C_QUADS + MATRIX_M * C_QUADS % SUBGROUP_SIZE == 0u;
const bool WHOLE_ROWS = C_ALIGNED && ROWS_DIVIDE;

shared uvec4 staged[LARGER(STAGES * STAGE, C_SIZE)];
uvec4 held_a[A_TURNS], held_b[B_TURNS];
pointer cursor_a, cursor_b;

#define matrix_a coopmat<element, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define matrix_b coopmat<element, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define matrix_c coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
matrix_c sums[DOWN][ACROSS];

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

uint quads_a_row(operand x) {
    return (x.k_is_inner ? TILE_K : x.extent) / 8u;
}

// A lane moves one quad from each of so many neighbouring rows.
uint turns_of(operand x) {
    return x.extent * TILE_K / 8u / LANES;
}

// The row and the quad in it, within a step, that a lane moves first.
uvec2 place_of(operand x) {
    return uvec2(LANE / quads_a_row(x) * turns_of(x), LANE % quads_a_row(x));
}

operand lanes_half(operand x) {
    return half_at(x, x.k_is_inner ? place_of(x).x : 8u * place_of(x).y);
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
    uint depth = k + (x.k_is_inner ? at.y : at.x), left = x.depth - min(depth, x.depth);
    // Clamped and then masked, since a branch would keep loads from overlapping.
    depth = min(depth, x.k_is_inner ? (x.depth - 1u) & ~7u : x.depth - 1u);
    uint index = x.first + (x.k_is_inner ? outer * x.stride + depth : depth * x.stride + outer);
    uvec4 quad = x.aligned ? quads(x.start).at[index / 8u]
                           : gather(x.start, index, x.k_is_inner ? left : x.outer - outer);
    return first_elements(quad, x.k_is_inner ? left : 8u * min(left, 1u));
}

// Where an aligned operand has a lane's first quad of the step from `k` on.
pointer cursor_at(operand x, uint k) {
    uvec2 at = place_of(x) * uvec2(1u, 8u);
    uint last_row = x.outer - (x.ragged || turns_of(x) > 8u ? 1u : turns_of(x));
    uint index = x.k_is_inner ? min(x.corner + at.x, last_row) * x.stride + k + at.y
                              : (k + at.x) * x.stride + min(x.corner + at.y, (x.outer - 1u) & ~7u);
    return advance(x.start, 2u * (x.first + index));
}

// A lane's quad of a whole step. There are no registers to spare for an address a quad, and the
// compiler would keep one if it could tell them from `k`: hence the moving cursor.
uvec4 fetch_quad(operand x, pointer cursor, uint k, uint turn) {
    if (!x.aligned)
        return fetch_with_care(x, k, turn);
    if (x.k_is_inner && (x.ragged || turns_of(x) > 8u))
        turn = min(turn, x.outer - 1u - min(x.corner + place_of(x).x, x.outer - 1u));
    return quads(cursor).at[turn * (x.stride / 8u)];
}

void fetch_whole_step(operand a, operand b, uint k) {
    UNROLL
    for (uint turn = 0u; turn < A_TURNS; turn++)
        held_a[turn] = fetch_quad(a, cursor_a, k, turn);
    UNROLL
    for (uint turn = 0u; turn < B_TURNS; turn++)
        held_b[turn] = fetch_quad(b, cursor_b, k, turn);
    cursor_a = advance(cursor_a, 2u * TILE_K * (TRANSPOSE_A ? args.a_row : 1u));
    cursor_b = advance(cursor_b, 2u * TILE_K * (TRANSPOSE_B ? 1u : args.b_row));
}

void fetch_ragged_step(operand a, operand b, uint k) {
    UNROLL
    for (uint turn = 0u; turn < A_TURNS; turn++)
        held_a[turn] = fetch_with_care(a, k, turn);
    UNROLL
    for (uint turn = 0u; turn < B_TURNS; turn++)
        held_b[turn] = fetch_with_care(b, k, turn);
}

void stage(operand a, operand b, uint start) {
    uvec2 in_a = place_of(a), in_b = place_of(b);
    UNROLL
    for (uint turn = 0u; turn < A_TURNS; turn++)
        staged[start + (in_a.x + turn) * (quads_a_row(a) + 1u) + in_a.y] = held_a[turn];
    UNROLL
    for (uint turn = 0u; turn < B_TURNS; turn++)
        staged[start + B_START + (in_b.x + turn) * (quads_a_row(b) + 1u) + in_b.y] = held_b[turn];
}

#define LOAD_MATRIX(matrix, start, extent, k_is_inner, outer, k, along_k, across_k)                \
    if (k_is_inner)                                                                                \
        coopMatLoad(matrix, staged, start + (outer) * (TILE_K / 8u + 1u) + k / 8u,                 \
                    TILE_K / 8u + 1u, along_k);                                                    \
    else                                                                                           \
        coopMatLoad(matrix, staged, start + k * (extent / 8u + 1u) + (outer) / 8u,                 \
                    extent / 8u + 1u, across_k)

void multiply_slice(uint start, uvec2 part, uint k, bool transpose_b) {
    matrix_b b[ACROSS];
    UNROLL
    for (uint j = 0u; j < ACROSS; j++) {
        uint n = part.y + j * MATRIX_N / PART_COLUMNS * TILE_COLUMNS + j * MATRIX_N % PART_COLUMNS;
        LOAD_MATRIX(b[j], start + B_START, TILE_N, transpose_b, n, k, BY_COLUMNS, BY_ROWS);
    }
    UNROLL
    for (uint i = 0u; i < DOWN; i++) {
        matrix_a a;
        LOAD_MATRIX(a, start, TILE_M, !TRANSPOSE_A, part.x + i * MATRIX_M, k, BY_ROWS, BY_COLUMNS);
        UNROLL
        for (uint j = 0u; j < ACROSS; j++)
            sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
    }
}

void multiply(uint start, uvec2 part) {
    UNROLL
    for (uint k = 0u; k < TILE_K; k += MATRIX_K)
        multiply_slice(start, part, k, TRANSPOSE_B);
}

void sum_last_fetched(operand a, operand b, uint start, uvec2 part) {
    stage(a, b, start);
    barrier();
    multiply(start, part);
    barrier();
}

// The loop fetches whole steps, without a branch, which would cost a fifth of the speed. So the
// last step, which may be ragged, is taken first.
void sum_with_prefetch(operand a, operand b, uint k, uint end, uvec2 part) {
    cursor_a = cursor_at(a, k);
    cursor_b = cursor_at(b, k);
    uint start = 0u;
    if (RAGGED_K) {
        end = (end - 1u) / TILE_K * TILE_K;
        fetch_ragged_step(a, b, end);
    } else {
        fetch_whole_step(a, b, k);
        k += TILE_K;
    }
    NO_UNROLL
    for (; k < end; k += TILE_K) {
        stage(a, b, start);
        barrier();
        fetch_whole_step(a, b, k);
        multiply(start, part);
        if (STAGES == 1u)
            barrier();
        else
            start = STAGE - start;
    }
    sum_last_fetched(a, b, start, part);
}

void sum_tail(tile t, uvec2 part) {
    operand a = tail_a(t), b = lanes_half(tail_b(t));
    NO_UNROLL
    for (uint first = 0u; first < tail_depth(t); first += TILE_K) {
        fetch_ragged_step(a, b, first);
        stage(a, b, 0u);
        barrier();
        UNROLL
        for (uint k = 0u; k < (TAIL_K < TILE_K ? TAIL_K : TILE_K); k += MATRIX_K)
            multiply_slice(0u, part, k, TRANSPOSE_TAIL);
        barrier();
    }
}

#include "device/shaders/matmul/partials.glsl"

void keep_for_sums(uint start, uint row, uint quad, vec4 result) {
    if (SUMS_COLUMNS)
        staged[start + row * C_PITCH + quad] = floatBitsToUint(result);
}

// Of the MATRIX_M rows of a subgroup's part that lie in shared memory from `start` on.
columns staged_sums(uint start, uint row, uint quad) {
    uint at = start + row * C_PITCH + quad;
    vec4 first = uintBitsToFloat(staged[at]);
    return columns(first, GATED ? uintBitsToFloat(staged[at + C_QUADS]) : first);
}

void finish_rows(tile t, uint start, uvec2 corner) {
    NO_UNROLL
    for (uint item = gl_SubgroupInvocationID; item < MATRIX_M * C_QUADS; item += SUBGROUP_SIZE) {
        uint row = item / C_QUADS, quad = item % C_QUADS, column = corner.y + 4u * quad;
        keep_for_sums(start, row, quad,
                      finish(t.c_start, corner.x + row, column, staged_sums(start, row, quad),
                             bias_at(column)));
    }
}

// The same, for rows that are aligned and wholly inside C.
void finish_whole_rows(tile t, uint start, uvec2 corner, columns bias) {
    uint row = gl_SubgroupInvocationID / C_QUADS, quad = gl_SubgroupInvocationID % C_QUADS;
    destination to = destination(t.c_start, 0u, corner.y + 4u * quad, 4u);
    columns earlier[C_TURNS]; // all are asked for before the first store, which they could not pass
    UNROLL
    for (uint turn = 0u; turn < C_TURNS; turn++) {
        to.row = corner.x + row + turn * ROWS_A_TURN;
        earlier[turn] = load_earlier(to);
    }
    UNROLL
    for (uint turn = 0u; turn < C_TURNS; turn++) {
        to.row = corner.x + row + turn * ROWS_A_TURN;
        keep_for_sums(
            start, to.row - corner.x, quad,
            store_results(to, staged_sums(start, to.row - corner.x, quad), bias, earlier[turn]));
    }
}

// Which lane holds which element of a matrix is the driver's secret, so they pass through shared
// memory, from which lanes take them in rows.
void write_part(tile t, uvec2 part) {
    uint start = gl_SubgroupID * MATRIX_M * C_PITCH;
    columns bias = bias_at(t.column + part.y + 4u * (gl_SubgroupInvocationID % C_QUADS));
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
        if (EXPONENTIALS) {
            exponentiate(start, corner);
            subgroupBarrier();
        }
        if (WHOLE_ROWS && corner.x + MATRIX_M <= END_ROW && corner.y + PART_COLUMNS <= COLUMNS)
            finish_whole_rows(t, start, corner, bias);
        else if (corner.x < END_ROW && corner.y < COLUMNS)
            finish_rows(t, start, corner);
        subgroupBarrier();
        if (SUMS_COLUMNS) {
            sum_columns(start, corner);
            subgroupBarrier();
        }
    }
}

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    uvec2 part = uvec2(gl_SubgroupID % PARTS_M * PART_M, gl_SubgroupID / PARTS_M * PART_COLUMNS);
    UNROLL
    for (uint i = 0u; i < DOWN; i++) {
        UNROLL
        for (uint j = 0u; j < ACROSS; j++)
            sums[i][j] = matrix_c(0.0);
    }

    operand a = operand_a(t), b = lanes_half(operand_b(t));
    if (PREFETCH && has_sums(t)) {
        sum_with_prefetch(a, b, t.first_k, t.end_k, part);
    } else if (!PREFETCH) {
        for (uint k = t.first_k; k < t.end_k; k += TILE_K) {
            fetch_ragged_step(a, b, k);
            sum_last_fetched(a, b, 0u, part);
        }
    }
    if (TAIL_K > 0u)
        sum_tail(t, part);
    write_part(t, part);
}
