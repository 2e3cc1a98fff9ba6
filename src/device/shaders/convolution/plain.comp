// A convolution in f32 arithmetic, from operands of any floating type. Each lane sums PART_M by
// PART_N elements, while the next step is on its way to its registers.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/convolution/common.glsl"

const uint LANES_M = TILE_M / PART_M, LANES_N = TILE_N / PART_N, FOURS = PART_N / 4u;

shared uvec4 staged_a[A_LINES][A_PITCH], staged_b[B_LINES][B_PITCH];
#define STAGED_A(line, quad) staged_a[line][quad]
#define STAGED_B(line, quad) staged_b[line][quad]

vec4 sums[PART_M][FOURS];

// A lane's rows and columns are spread over the tile, so that neighbours read neighbouring banks.
uint row_of(uvec2 lane, uint i) {
    return GRADIENT ? 4u * (i / 4u * LANES_M + lane.x) + i % 4u : i * LANES_M + lane.x;
}

// Lines run along the depth.
void add_dots(uvec2 lane) {
    UNROLL
    for (uint quad = 0u; quad < A_QUADS; quad++) {
        UNROLL
        for (uint j = 0u; j < FOURS; j++) {
            mat4 b;
            UNROLL
            for (uint n = 0u; n < 4u; n++)
                b[n] = uintBitsToFloat(staged_b[n * TILE_N / 4u + j * LANES_N + lane.y][quad]);
            b = transpose(b);
            UNROLL
            for (uint i = 0u; i < PART_M; i++) {
                vec4 a = uintBitsToFloat(staged_a[row_of(lane, i)][quad]);
                UNROLL
                for (uint k = 0u; k < 4u; k++)
                    sums[i][j] = fma(vec4(a[k]), b[k], sums[i][j]);
            }
        }
    }
}

// Each line is one step of the depth.
void add_outer_products(uvec2 lane) {
    UNROLL
    for (uint k = 0u; k < TILE_K; k++) {
        UNROLL
        for (uint j = 0u; j < FOURS; j++) {
            vec4 b = uintBitsToFloat(staged_b[k][j * LANES_N + lane.y]);
            UNROLL
            for (uint i = 0u; i < PART_M; i += 4u) {
                vec4 a = uintBitsToFloat(staged_a[k][row_of(lane, i) / 4u]);
                UNROLL
                for (uint m = 0u; m < 4u; m++)
                    sums[i + m][j] = fma(vec4(a[m]), b, sums[i + m][j]);
            }
        }
    }
}

void multiply(uvec2 lane) {
    if (GRADIENT)
        add_outer_products(lane);
    else
        add_dots(lane);
}

void main() {
    tile t = tile_of_group();
    // Eight lanes across, so that a subgroup covers a squarish patch and reads less.
    uvec2 lane = uvec2(LANE / 8u % LANES_M, LANE / (8u * LANES_M) * 8u + LANE % 8u);
    UNROLL
    for (uint j = 0u; j < FOURS; j++) {
        vec4 bias = bias_at(t, 4u * (j * LANES_N + lane.y));
        UNROLL
        for (uint i = 0u; i < PART_M; i++)
            sums[i][j] = bias;
    }
    SUM_TILE(t, multiply(lane))
    UNROLL
    for (uint i = 0u; i < PART_M; i++) {
        uint start = result_row(t, row_of(lane, i));
        UNROLL
        for (uint j = 0u; j < FOURS; j++)
            finish(t, start, 4u * (j * LANES_N + lane.y), sums[i][j]);
    }
}
