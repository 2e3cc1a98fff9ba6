// Joins the records that decode.comp left for one head of one query.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/attention/common.glsl"

layout(constant_id = 4) const uint ACROSS = 16u; // a power of two, at least QUADS

struct arguments {
    pointer records, outputs, log_sums;
    uint output_stride, queries, heads, pieces;
};
#include "target_arguments.glsl"

const uint QUADS = (HEAD_SIZE + 3u) / 4u;

shared vec4 team_totals[LANES];
shared vec2 team_statistics[LANES];

vec4 total = vec4(0.0);
float maximum = LOWEST, sum = 0.0;

void join(vec4 other_total, vec2 statistics) {
    float raised = max(maximum, statistics.x);
    vec2 factors = exp2(vec2(maximum, statistics.x) - raised);
    total = total * factors.x + other_total * factors.y;
    sum = sum * factors.x + statistics.y * factors.y;
    maximum = raised;
}

void main() {
    uint quad = min(LANE % ACROSS, QUADS - 1u);
    for (uint piece = LANE / ACROSS; piece < args.pieces; piece += LANES / ACROSS) {
        uint record = (GROUP * args.pieces + piece) * (QUADS + 1u);
        join(load4(args.records, F32, 4u * (record + quad)),
             load4(args.records, F32, 4u * (record + QUADS)).xy);
    }
    team_totals[LANE] = total;
    team_statistics[LANE] = vec2(maximum, sum);
    barrier();
    if (LANE >= QUADS)
        return;
    for (uint other = LANE + ACROSS; other < LANES; other += ACROSS)
        join(team_totals[other], team_statistics[other]);

    uint query = GROUP / args.heads, head = GROUP % args.heads;
    store_head(args.outputs, TYPE, query * args.output_stride + head * HEAD_SIZE, 4u * LANE,
               total * inverse_of(sum));
    if (LANE == 0u)
        store1(args.log_sums, F32, head * args.queries + query, log_sum_of(maximum, sum));
}
