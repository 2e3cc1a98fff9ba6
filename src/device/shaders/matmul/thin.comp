// A product with a few rows, as in decoding, where all that counts is reading B once and quickly.
// A is not transposed. A group takes TILE_N columns; its lanes share out k, and then add up.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/matmul/blocks.glsl"

const uint LANES_N = TILE_N / 4u, LANES_K = LANES / LANES_N;
const uint TURNS = TILE_K / (4u * LANES_K); // blocks that a lane asks for at once

shared vec4 partial[TILE_M][LANES];

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    operand a = operand_a(t), b = operand_b(t);
    uint lane_n = TRANSPOSE_B ? LANE / LANES_K : LANE % LANES_N;
    uint lane_k = TRANSPOSE_B ? LANE % LANES_K : LANE / LANES_N;
    uint column = t.column + 4u * lane_n;

    vec4 sums[TILE_M];
    UNROLL
    for (uint row = 0u; row < TILE_M; row++)
        sums[row] = vec4(0.0);
    for (uint k = t.first_k + 4u * lane_k; k < t.end_k; k += TILE_K) {
        mat4 blocks[TURNS];
        UNROLL
        for (uint turn = 0u; turn < TURNS; turn++)
            blocks[turn] = load_block(b, column, k + turn * 4u * LANES_K);
        UNROLL
        for (uint turn = 0u; turn < TURNS; turn++) {
            UNROLL
            for (uint row = 0u; row < TILE_M; row++)
                sums[row] +=
                    by_k(b, blocks[turn]) * load_run(a, t.row + row, k + turn * 4u * LANES_K);
        }
    }

    // Eight sums become one in each round.
    uint place = lane_k * LANES_N + lane_n;
    UNROLL
    for (uint row = 0u; row < TILE_M; row++)
        partial[row][place] = sums[row];
    UNROLL
    for (uint left = LANES_K; left > 1u; left = max(left / 8u, 1u)) {
        uint kept = max(left / 8u, 1u) * LANES_N;
        barrier();
        for (uint item = LANE; item < TILE_M * kept; item += LANES) {
            uint row = item / kept, at = item % kept;
            vec4 sum = partial[row][at];
            UNROLL
            for (uint i = 1u; i < min(left, 8u); i++)
                sum += partial[row][at + i * kept];
            if (left > 8u)
                partial[row][at] = sum;
            else
                finish(t.c_start, t.row + row, t.column + 4u * at,
                       sum + bias_at(t.column + 4u * at));
        }
    }
}
