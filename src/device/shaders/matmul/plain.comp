// A product in f32 arithmetic, from operands of any floating types. Each step brings TILE_K of both
// into shared memory, and each lane sums PART_M by PART_N elements from there, while the next
// step's blocks are on their way to its registers.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/matmul/blocks.glsl"

const uint A_PITCH = TILE_M / 4u, B_PITCH = TILE_N / 4u;
const uint A_BLOCKS = A_PITCH * TILE_K / 4u, B_BLOCKS = B_PITCH * TILE_K / 4u;
const uint TURNS = (A_BLOCKS + B_BLOCKS + LANES - 1u) / LANES;
const bool FULL_TURNS = (A_BLOCKS + B_BLOCKS) % LANES == 0u;
const uint LANES_M = TILE_M / PART_M, LANES_N = TILE_N / PART_N;

shared vec4 staged_a[STAGES][TILE_K][A_PITCH], staged_b[STAGES][TILE_K][B_PITCH];
mat4 held[TURNS];
vec4 sums[PART_M][PART_N / 4u];

// Where a block lies in a step, as (outer, k) in fours. Neighbours read neighbouring memory.
uvec2 place_of(operand x, uint pitch, uint block) {
    const uint deep = TILE_K / 4u;
    return x.k_is_inner ? uvec2(block / deep, block % deep) : uvec2(block % pitch, block / pitch);
}

void fetch(operand a, operand b, uint k) {
    UNROLL
    for (uint turn = 0u; turn < TURNS; turn++) {
        uint block = turn * LANES + LANE;
        if (block < A_BLOCKS) {
            uvec2 at = 4u * place_of(a, A_PITCH, block);
            held[turn] = load_block(a, at.x, k + at.y);
        } else if (FULL_TURNS || block < A_BLOCKS + B_BLOCKS) {
            uvec2 at = 4u * place_of(b, B_PITCH, block - A_BLOCKS);
            held[turn] = load_block(b, at.x, k + at.y);
        }
    }
}

#define STAGE_BLOCK(staged, side, pitch, block, values)                                            \
    {                                                                                              \
        uvec2 at = place_of(side, pitch, block);                                                   \
        mat4 lines = by_k(side, values);                                                           \
        UNROLL                                                                                     \
        for (uint i = 0u; i < 4u; i++)                                                             \
            staged[4u * at.y + i][at.x] = lines[i];                                                \
    }

void fill(operand a, operand b, uint stage) {
    UNROLL
    for (uint turn = 0u; turn < TURNS; turn++) {
        uint block = turn * LANES + LANE;
        if (block < A_BLOCKS)
            STAGE_BLOCK(staged_a[stage], a, A_PITCH, block, held[turn])
        else if (FULL_TURNS || block < A_BLOCKS + B_BLOCKS)
            STAGE_BLOCK(staged_b[stage], b, B_PITCH, block - A_BLOCKS, held[turn])
    }
}

// A lane's rows and columns come in fours that are spread over the tile, so that neighbours read
// neighbouring banks.
void multiply(uint stage, uvec2 lane) {
    UNROLL
    for (uint k = 0u; k < TILE_K; k++) {
        vec4 b[PART_N / 4u];
        UNROLL
        for (uint j = 0u; j < PART_N / 4u; j++)
            b[j] = staged_b[stage][k][j * LANES_N + lane.y];
        UNROLL
        for (uint i = 0u; i < PART_M / 4u; i++) {
            vec4 a = staged_a[stage][k][i * LANES_M + lane.x];
            UNROLL
            for (uint row = 0u; row < 4u; row++) {
                UNROLL
                for (uint j = 0u; j < PART_N / 4u; j++)
                    sums[4u * i + row][j] = fma(vec4(a[row]), b[j], sums[4u * i + row][j]);
            }
        }
    }
}

uint next_stage = 0u;

void sum_steps(operand a, operand b, uint first, uint end, uvec2 lane) {
    if (PREFETCH)
        fetch(a, b, first);
    for (uint k = first; k < end; k += TILE_K) {
        if (!PREFETCH)
            fetch(a, b, k);
        fill(a, b, next_stage);
        barrier();
        if (PREFETCH)
            fetch(a, b, k + TILE_K < end ? k + TILE_K : k); // a branch is slower
        multiply(next_stage, lane);
        if (STAGES == 1u)
            barrier();
        else
            next_stage ^= 1u;
    }
}

void main() {
    if (is_needless())
        return;
    tile t = tile_of_group();
    // Eight lanes across, so that a subgroup covers a squarish patch and reads less.
    uvec2 lane = uvec2(LANE / 8u % LANES_M, LANE / (8u * LANES_M) * 8u + LANE % 8u);
    UNROLL
    for (uint i = 0u; i < PART_M; i++) {
        UNROLL
        for (uint j = 0u; j < PART_N / 4u; j++)
            sums[i][j] = vec4(0.0);
    }

    if (has_sums(t))
        sum_steps(operand_a(t), operand_b(t), t.first_k, t.end_k, lane);
    if (TAIL_K > 0u)
        sum_steps(tail_a(t), tail_b(t), 0u, tail_depth(t), lane);

    const uint across = PART_N / 4u / HALVES;
    UNROLL
    for (uint j = 0u; j < across; j++) {
        uint column = t.column + 4u * (j * LANES_N + lane.y);
        columns bias = bias_at(column);
        UNROLL
        for (uint i = 0u; i < PART_M; i++)
            finish(t.c_start, t.row + 4u * (i / 4u * LANES_M + lane.x) + i % 4u, column,
                   columns(sums[i][j], sums[i][(HALVES - 1u) * across + j]), bias);
    }
}
