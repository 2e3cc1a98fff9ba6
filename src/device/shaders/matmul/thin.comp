// A product with a few rows, as in decoding, where all that counts is reading B once and quickly.
// A is not transposed. A group takes TILE_N columns; its lanes share out k, and then add up.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/matmul/blocks.glsl"

const uint LANES_N = TILE_N / 4u, LANES_K = LANES / LANES_N;
const uint TURNS = TILE_K / (4u * LANES_K); // blocks that a lane asks for at once

// If this is not 0, A is still to go through an RMS norm, whose other arguments take the places of
// the tail's. Its three bytes are a 1, and the types of the residual and the gain, or I32 for none.
const uint NORM = PART_M; // which this shader has no other use for
const bool NORMED = NORM != 0u;
const uint RESIDUAL_TYPE = NORM >> 8 & 0xffu, GAIN_TYPE = NORM >> 16;
#define EPSILON uintBitsToFloat(args.again_row)

// The norm's factor is applied to the finished sums. Each row's squares are summed like a row more.
const uint ROWS = NORMED ? 2u * TILE_M : TILE_M;

shared vec4 partial[ROWS][LANES];

vec4 sums[ROWS];

vec4 load_a(operand a, uint row, uint k) {
    vec4 x = load_run(a, row, k);
    if (!NORMED)
        return x;
    a.start = args.a_tail;
    a.type = RESIDUAL_TYPE;
    if (RESIDUAL_TYPE != I32)
        x += load_run(a, row, k);
    sums[ROWS - TILE_M + row] += dot(x, x);
    a.start = args.b_tail;
    a.type = GAIN_TYPE;
    a.stride = 0u;
    return GAIN_TYPE != I32 ? x * load_run(a, row, k) : x;
}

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
                sums[row] += by_k(b, blocks[turn]) * load_a(a, row, k + turn * 4u * LANES_K);
        }
    }
}

// Whether a lane can load eight 16-bit elements along k at once.
bool is_wide() {
    return all(bvec4(TRANSPOSE_B, B_ALIGNED, !RAGGED_K, TURNS % 2u == 0u)) && size_of(B_TYPE) == 2u;
}

void add_wide_products(operand a, operand b, uint column, uint first, uint end) {
    b = half_at(b, column);
    uvec4 rows = min(b.corner + column + uvec4(0u, 1u, 2u, 3u), b.outer - 1u);
    uvec4 starts = (b.first + rows * b.stride) / 8u;
    for (uint k = first; k < end; k += TILE_K) {
        uvec4 words[(TURNS + 1u) / 2u][4];
        UNROLL
        for (uint i = 0u; i < 2u * TURNS; i++)
            words[i / 4u][i % 4u] = load_quad(b.start, starts[i % 4u] + k / 8u + i / 4u * LANES_K);
        UNROLL
        for (uint item = 0u; item < TURNS / 2u * TILE_M; item++) {
            uint turn = item / TILE_M, row = item % TILE_M, at = k + turn * 8u * LANES_K;
            vec4 low = load_a(a, row, at), high = load_a(a, row, at + 4u);
            UNROLL
            for (uint i = 0u; i < 4u; i++)
                sums[row][i] += dot(low, widen4(B_TYPE, words[turn][i].xy)) +
                                dot(high, widen4(B_TYPE, words[turn][i].zw));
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
    for (uint row = 0u; row < ROWS; row++)
        sums[row] = vec4(0.0);
    if (is_wide())
        add_wide_products(operand_a(t), operand_b(t), 4u * lane_n, t.first_k + 8u * lane_k,
                          t.end_k);
    else
        add_products(operand_a(t), operand_b(t), 4u * lane_n, t.first_k + 4u * lane_k, t.end_k);
    if (TAIL_K > 0u)
        add_products(tail_a(t), tail_b(t), 4u * lane_n, 4u * lane_k, tail_depth(t));

    // Eight sums become one in each round.
    uint place = lane_k * LANES_N + lane_n;
    UNROLL
    for (uint row = 0u; row < ROWS; row++)
        partial[row][place] = sums[row];
    UNROLL
    for (uint left = LANES_K; left > 1u; left = max(left / 8u, 1u)) {
        uint kept = max(left / 8u, 1u) * LANES_N;
        barrier();
        for (uint item = LANE; item < (left > 8u ? ROWS : TILE_M) * kept; item += LANES) {
            uint row = item / kept, at = item % kept;
            vec4 sum = sum_of_partials(row, at, kept, left);
            if (left > 8u) {
                partial[row][at] = sum;
            } else if (4u * at < TILE_COLUMNS) {
                vec4 up = GATED ? sum_of_partials(row, at + LANES_N / 2u, kept, left) : sum;
                uint column = t.column + 4u * at;
                float factor = 1.0;
                if (NORMED) {
                    float squares = sum_of_partials(ROWS - TILE_M + row, at, kept, left).x;
                    factor = inversesqrt(squares / float(args.k) + EPSILON);
                }
                finish(t.c_start, t.row + row, column, columns(sum * factor, up * factor),
                       bias_at(column));
            }
        }
    }
}
