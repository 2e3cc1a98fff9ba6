// A product with a few rows, as in decoding, where all that counts is reading B once and quickly.
// A is not transposed. A group takes TILE_N columns; its lanes share out k, and then add up.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/matmul/blocks.glsl"

const uint LANES_N = TILE_N / 4u, LANES_K = LANES / LANES_N;
const uint TURNS = TILE_K / (4u * LANES_K); // blocks that a lane asks for at once

shared vec4 partial[TILE_M][LANES];

vec4 sums[TILE_M];

void add_products(operand a, operand b, uint column, uint first, uint end) {
    for (uint k = first; k < end; k += TILE_K) {
        mat4 blocks[TURNS];
        UNROLL
        for (uint turn = 0u; turn < TURNS; turn++)
            blocks[turn] = load_block(b, column, k + turn * 4u * LANES_K);
        UNROLL
        for (uint turn = 0u; turn < TURNS; turn++) {
            UNROLL
            for (uint row = 0u; row < TILE_M; row++)
                sums[row] += by_k(b, blocks[turn]) * load_run(a, row, k + turn * 4u * LANES_K);
        }
    }
}

vec4 sum_of_partials(uint row, uint first, uint step, uint count) {
    vec4 sum = partial[row][first];
    UNROLL
    for (uint i = 1u; i < 8u; i++)
        if (i < count)
            sum += partial[row][first + i * step];
    return sum;
}

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    uint lane_n = TRANSPOSE_B ? LANE / LANES_K : LANE % LANES_N;
    uint lane_k = TRANSPOSE_B ? LANE % LANES_K : LANE / LANES_N;
    UNROLL
    for (uint row = 0u; row < TILE_M; row++)
        sums[row] = vec4(0.0);
    add_products(operand_a(t), operand_b(t), 4u * lane_n, t.first_k + 4u * lane_k, t.end_k);
    if (TAIL_K > 0u)
        add_products(tail_a(t), tail_b(t), 4u * lane_n, 4u * lane_k, tail_depth(t));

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
            vec4 sum = sum_of_partials(row, at, kept, left);
            if (left > 8u) {
                partial[row][at] = sum;
            } else if (4u * at < TILE_COLUMNS) {
                vec4 up = GATED ? sum_of_partials(row, at + LANES_N / 2u, kept, left) : sum;
                uint column = t.column + 4u * at;
                finish(t.c_start, t.row + row, column, columns(sum, up), bias_at(column));
            }
        }
    }
}
