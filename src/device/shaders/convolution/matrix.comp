// A convolution on matrix units, through KHR cooperative matrices of any shape. Each subgroup sums
// PART_M by PART_N elements, while the next step is on its way to the registers.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/matrix.glsl"

#include "device/shaders/convolution/common.glsl"

layout(constant_id = 14) const uint MATRIX_M = 16u;
layout(constant_id = 15) const uint MATRIX_N = 16u;
layout(constant_id = 16) const uint MATRIX_K = 16u;

const uint PARTS_M = TILE_M / PART_M, PARTS = PARTS_M * (TILE_N / PART_N);
const uint SUBGROUP_SIZE = LANES / PARTS; // a multiple of C_QUADS
const uint DOWN = PART_M / MATRIX_M, ACROSS = PART_N / MATRIX_N;
// At the end, the same memory holds one row of each subgroup's matrices at a time, in f32.
const uint C_QUADS = PART_N / 4u, C_PITCH = C_QUADS + 2u, SUM_QUADS = PARTS * MATRIX_M * C_PITCH;

const uint B_START = A_LINES * A_PITCH, OPERAND_QUADS = B_START + B_LINES * B_PITCH;
shared uvec4 staged[OPERAND_QUADS > SUM_QUADS ? OPERAND_QUADS : SUM_QUADS];
#define STAGED_A(line, quad) staged[(line)*A_PITCH + (quad)]
#define STAGED_B(line, quad) staged[B_START + (line)*B_PITCH + (quad)]
shared uint starts[TILE_M];

#define matrix_of(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define matrix_c matrix_of(float, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator)
matrix_c sums[DOWN][ACROSS];

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

void multiply(uvec2 part) {
    UNROLL
    for (uint k = 0u; k < TILE_K; k += MATRIX_K) {
        matrix_of(element, MATRIX_K, MATRIX_N, gl_MatrixUseB) weights[ACROSS];
        UNROLL
        for (uint j = 0u; j < ACROSS; j++) {
            uint n = part.y + j * MATRIX_N;
            if (GRADIENT)
                coopMatLoad(weights[j], staged, B_START + k * B_PITCH + n / QUAD, B_PITCH, BY_ROWS);
            else
                coopMatLoad(weights[j], staged, B_START + n * B_PITCH + k / QUAD, B_PITCH,
                            BY_COLUMNS);
        }
        UNROLL
        for (uint i = 0u; i < DOWN; i++) {
            uint m = part.x + i * MATRIX_M;
            matrix_of(element, MATRIX_M, MATRIX_K, gl_MatrixUseA) patches;
            if (GRADIENT)
                coopMatLoad(patches, staged, k * A_PITCH + m / QUAD, A_PITCH, BY_COLUMNS);
            else
                coopMatLoad(patches, staged, m * A_PITCH + k / QUAD, A_PITCH, BY_ROWS);
            UNROLL
            for (uint j = 0u; j < ACROSS; j++)
                sums[i][j] = coopMatMulAdd(patches, weights[j], sums[i][j]);
        }
    }
}

// Which lane holds which element of a matrix is the driver's secret, so they pass through shared
// memory, from which lanes take them in rows.
void write_part(tile t, uvec2 part) {
    uint own = gl_SubgroupID * MATRIX_M * C_PITCH, quad = gl_SubgroupInvocationID % C_QUADS;
    vec4 bias = bias_at(t, part.y + 4u * quad);
    NO_UNROLL
    for (uint turn = 0u; turn < DOWN; turn++) {
        UNROLL
        for (uint i = 0u; i < DOWN * ACROSS; i++)
            if (i / ACROSS == turn) // registers have no run-time index
                coopMatStore(sums[i / ACROSS][i % ACROSS], staged, own + i % ACROSS * MATRIX_N / 4u,
                             C_PITCH, BY_ROWS);
        subgroupBarrier();
        for (uint row = gl_SubgroupInvocationID / C_QUADS; row < MATRIX_M;
             row += SUBGROUP_SIZE / C_QUADS)
            finish(t, starts[part.x + turn * MATRIX_M + row], part.y + 4u * quad,
                   uintBitsToFloat(staged[own + row * C_PITCH + quad]) + bias);
        subgroupBarrier();
    }
}

void main() {
    tile t = tile_of_group();
    uvec2 part = uvec2(gl_SubgroupID % PARTS_M * PART_M, gl_SubgroupID / PARTS_M * PART_N);
    for (uint row = LANE; row < TILE_M; row += LANES)
        starts[row] = result_row(t, row);
    UNROLL
    for (uint i = 0u; i < DOWN * ACROSS; i++)
        sums[i / ACROSS][i % ACROSS] = matrix_c(0.0);
    SUM_TILE(t, multiply(part))
    write_part(t, part);
}
