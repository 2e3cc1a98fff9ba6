// Ends a product that was split along k: adds the partial matrices in `a`, always in the same
// order, and finishes the sums. Each lane takes four of them.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/matmul/common.glsl"

void main() {
    uint groups_a_matrix = (args.a_batch / 4u + LANES - 1u) / LANES;
    uint batch = GROUP / groups_a_matrix;
    uint index = 4u * (GROUP % groups_a_matrix * LANES + LANE);
    if (is_needless() || index >= args.a_batch)
        return;
    uint row = index / args.a_row, column = index % args.a_row;
    vec4 sum = bias_at(column);
    index += batch * args.splits * args.a_batch;
    uint split = 0u;
    for (; split + 4u <= args.splits; split += 4u) {
        UNROLL
        for (uint i = 0u; i < 4u; i++)
            sum += load4(args.a, F32, index + (split + i) * args.a_batch);
    }
    for (; split < args.splits; split++)
        sum += load4(args.a, F32, index + split * args.a_batch);
    finish(batch * args.c_batch, row, column, sum);
}
