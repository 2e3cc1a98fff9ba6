// One query against one piece of its range, for up to four heads that share their keys: the four
// components of each score.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/paged/common.glsl"

const uint TEAMS = LANES / ACROSS;
const uint BATCH = 8u; // values that a lane has in flight; it divides ACROSS

shared vec4 queries[4][QUADS];
shared vec4 scores[LANES];
shared uint places[LANES]; // of the keys in K and V
shared vec4 team_outputs[4][LANES], team_maxima[TEAMS], team_sums[TEAMS];

// A lane scores a whole key. Then a team of ACROSS lanes weighs as many values, with a running
// maximum of its own, so that lanes need only meet at the end.
vec4 maxima = vec4(LOWEST), sums = vec4(0.0), outputs[4];

vec4 score(uint place) {
    vec4 sum = vec4(0.0);
    FOR_LONG(quad, QUADS) {
        vec4 k = load_head(args.k, TYPE, place, 4u * quad);
        FOR(h, 4u)
            sum[h] += dot(k, queries[h][quad]);
    }
    return sum * (args.scale * LOG2_E);
}

void weigh() {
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
            vec4 v = load_head(args.v, TYPE, places[batch + i], 4u * (LANE % ACROSS));
            vec4 weights = exp2(scores[batch + i] - maxima);
            sums += weights;
            FOR(h, 4u)
                outputs[h] += weights[h] * v;
        }
    }
}

void finish(uint query, uint first_head, uint heads, uint piece) {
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
        finish_piece(query, first_head + h, piece, quad, total, maximum, sum);
    }
}

void main() {
    uint fours = (args.sharing + 3u) / 4u, four = GROUP % fours, rest = GROUP / fours;
    uint key_head = rest % args.key_heads, piece = rest / args.key_heads % args.pieces;
    uint query = rest / args.key_heads / args.pieces;
    uint first_head = key_head * args.sharing + 4u * four;
    uint heads = min(args.sharing - 4u * four, 4u);

    uvec2 range = load_range(args.ranges, query);
    uint list = 0u;
    if (PAGED)
        list = load_range(args.runs, query).x;
    for (uint i = LANE; i < 4u * QUADS; i += LANES) {
        uint index = query * args.q_stride + (first_head + min(i / QUADS, heads - 1u)) * HEAD_SIZE;
        queries[i / QUADS][i % QUADS] = load_head(args.q, TYPE, index, 4u * (i % QUADS));
    }
    FOR(h, 4u)
        outputs[h] = vec4(0.0);

    // The pieces take steps in turn, so they stay even however much of a cache is filled.
    for (uint first = range.x + piece * LANES; first < range.y; first += args.pieces * LANES) {
        uint key = min(first + LANE, range.y - 1u);
        uint place = page_start(list, key / PAGE, key_head) + key % PAGE * args.key_stride;
        barrier();
        scores[LANE] = first + LANE < range.y ? score(place) : vec4(HIDDEN);
        places[LANE] = place;
        barrier();
        weigh();
    }
    finish(query, first_head, heads, piece);
}
