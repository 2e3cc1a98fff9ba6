// Joins the records of the pieces of one head of one query.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/paged/common.glsl"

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
    uint heads = args.key_heads * args.sharing, query = GROUP / heads, head = GROUP % heads;
    uint quad = min(LANE % ACROSS, QUADS - 1u);
    for (uint piece = LANE / ACROSS; piece < args.pieces; piece += LANES / ACROSS) {
        uint record = record_of(query, head, piece);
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
    store_output(query, head, LANE, total, maximum, sum);
}
