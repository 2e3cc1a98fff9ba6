// Ends a product that was split along k: adds the partial matrices in `a`, always in the same
// order, and finishes the sums. Each lane takes four of them.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/matmul/common.glsl"

vec4 sum_at(uint index, uint splits) {
    vec4 sum = vec4(0.0);
    uint split = 0u;
    for (; split + 4u <= splits; split += 4u) {
        UNROLL
        for (uint i = 0u; i < 4u; i++)
            sum += load4(args.a, F32, index + (split + i) * args.a_batch);
    }
    for (; split < splits; split++)
        sum += load4(args.a, F32, index + split * args.a_batch);
    return sum;
}

void main() {
    uint across = args.a_row / HALVES, size = args.a_batch / HALVES;
    uint groups_a_matrix = (size / 4u + LANES - 1u) / LANES;
    uint batch = GROUP / groups_a_matrix;
    uint index = 4u * (GROUP % groups_a_matrix * LANES + LANE);
    if (is_needless() || index >= size)
        return;
    uint row = index / across, column = index % across, splits = split_count();
    index = batch * splits * args.a_batch + row * args.a_row + column;
    vec4 sum = sum_at(index, splits), up = GATED ? sum_at(index + across, splits) : sum;
    finish(batch * args.c_batch, row, column, columns(sum, up), bias_at(column));
}
