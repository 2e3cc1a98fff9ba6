// One query against one piece of its range, for up to four heads that share their keys: the four
// components of each score. It leaves f32 [queries, heads, pieces] records for merge.comp.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/attention/common.glsl"

layout(constant_id = 4) const uint ACROSS = 16u; // a power of two, at least QUADS

struct arguments {
    pointer q, k, v, ranges, records;
    uint q_stride, k_stride, v_stride;
    uint key_heads, sharing, pieces;
    float scale;
};
#include "target_arguments.glsl"

const uint QUADS = (HEAD_SIZE + 3u) / 4u;
const uint RECORD_QUADS = QUADS + 1u; // the unscaled output; then the maximum and the sum
const uint TEAMS = LANES / ACROSS;
const uint BATCH = 8u; // values that a lane has in flight; it divides ACROSS

shared vec4 queries[4][QUADS];
shared vec4 scores[LANES];
shared vec4 team_outputs[4][LANES], team_maxima[TEAMS], team_sums[TEAMS];

// A lane scores a whole key. Then a team of ACROSS lanes weighs as many values, with a running
// maximum of its own, so that lanes need only meet at the end.
vec4 maxima = vec4(LOWEST), sums = vec4(0.0), outputs[4];

vec4 score(uint key, uint key_head) {
    vec4 sum = vec4(0.0);
    FOR_LONG(quad, QUADS) {
        vec4 k = load_head(args.k, TYPE, key * args.k_stride + key_head * HEAD_SIZE, 4u * quad);
        FOR(h, 4u)
            sum[h] += dot(k, queries[h][quad]);
    }
    return sum * (args.scale * LOG2_E);
}

void weigh(uint first, uint last, uint key_head) {
    uint team_start = LANE / ACROSS * ACROSS;
    vec4 raised = maxima;
    FOR_LONG(i, ACROSS)
        raised = max(raised, scores[team_start + i]);
    vec4 factors = exp2(maxima - raised);
    maxima = raised;
    sums *= factors;
    FOR(h, 4u)
        outputs[h] *= factors[h];
    for (uint batch = team_start; batch < team_start + ACROSS; batch += BATCH) {
        FOR_LONG(i, BATCH) {
            uint index = min(first + batch + i, last) * args.v_stride + key_head * HEAD_SIZE;
            vec4 v = load_head(args.v, TYPE, index, 4u * (LANE % ACROSS));
            vec4 weights = exp2(scores[batch + i] - maxima);
            sums += weights;
            FOR(h, 4u)
                outputs[h] += weights[h] * v;
        }
    }
}

void write_records(uint first_record, uint heads) {
    FOR(h, 4u)
        team_outputs[h][LANE] = outputs[h];
    if (LANE % ACROSS == 0u) {
        team_maxima[LANE / ACROSS] = maxima;
        team_sums[LANE / ACROSS] = sums;
    }
    barrier();
    for (uint i = LANE; i < heads * QUADS; i += LANES) {
        uint h = i / QUADS, quad = i % QUADS;
        float maximum = LOWEST, sum = 0.0;
        vec4 total = vec4(0.0);
        FOR_LONG(team, TEAMS)
            maximum = max(maximum, team_maxima[team][h]);
        FOR_LONG(team, TEAMS) {
            float factor = exp2(team_maxima[team][h] - maximum);
            sum += factor * team_sums[team][h];
            total += factor * team_outputs[h][team * ACROSS + quad];
        }
        uint record = (first_record + h * args.pieces) * RECORD_QUADS;
        store4(args.records, F32, 4u * (record + quad), total);
        if (quad == 0u)
            store4(args.records, F32, 4u * (record + QUADS), vec4(maximum, sum, 0.0, 0.0));
    }
}

void main() {
    uint fours = (args.sharing + 3u) / 4u, four = GROUP % fours, rest = GROUP / fours;
    uint key_head = rest % args.key_heads, piece = rest / args.key_heads % args.pieces;
    uint query = rest / args.key_heads / args.pieces;
    uint first_head = key_head * args.sharing + 4u * four;
    uint heads = min(args.sharing - 4u * four, 4u);

    uvec2 range = load_range(args.ranges, query);
    for (uint i = LANE; i < 4u * QUADS; i += LANES) {
        uint index = query * args.q_stride + (first_head + min(i / QUADS, heads - 1u)) * HEAD_SIZE;
        queries[i / QUADS][i % QUADS] = load_head(args.q, TYPE, index, 4u * (i % QUADS));
    }
    FOR(h, 4u)
        outputs[h] = vec4(0.0);

    // The pieces take steps in turn, so they stay even however much of a cache is filled.
    for (uint first = range.x + piece * LANES; first < range.y; first += args.pieces * LANES) {
        barrier();
        vec4 own = score(min(first + LANE, range.y - 1u), key_head);
        scores[LANE] = first + LANE < range.y ? own : vec4(HIDDEN);
        barrier();
        weigh(first, range.y - 1u, key_head);
    }
    uint first_row = query * args.key_heads * args.sharing + first_head;
    write_records(first_row * args.pieces + piece, heads);
}
