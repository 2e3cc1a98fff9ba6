// Before the backward pass: f32 [heads, queries, 2], each query's log sum and the weighted mean of
// its weights' gradients, which is its output times the output's gradient.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/attention/common.glsl"

struct arguments {
    pointer outputs, d_outputs, log_sums, statistics;
    uint output_stride, d_output_stride, queries, heads;
};
#include "target_arguments.glsl"

const uint ACROSS = 4u; // lanes to a row
const uint TURNS = (HEAD_SIZE + 4u * ACROSS - 1u) / (4u * ACROSS);

shared float shares[LANES];

void main() {
    uint head = GROUP % args.heads, query = (GROUP / args.heads * LANES + LANE) / ACROSS;
    uint row = min(query, args.queries - 1u), start = head * HEAD_SIZE;
    float sum = 0.0;
    FOR_LONG(turn, TURNS) {
        uint column = 4u * (turn * ACROSS + LANE % ACROSS);
        sum += dot(load_head(args.outputs, TYPE, row * args.output_stride + start, column),
                   load_head(args.d_outputs, TYPE, row * args.d_output_stride + start, column));
    }
    uint index = head * args.queries + row;
    float log_sum = load1(args.log_sums, F32, index);
    shares[LANE] = sum;
    barrier();
    if (LANE % ACROSS != 0u || query != row)
        return;
    FOR(x, ACROSS - 1u)
        sum += shares[LANE + 1u + x];
    store_pair(args.statistics, index, floatBitsToUint(vec2(log_sum, sum)));
}
