// One head of one query, with its whole range. Where so few groups cannot fill a GPU and the range
// is short, the time is that of waiting for memory, so a large group asks for all keys and values
// at once. A team of lanes takes a key, and each of them eight of its elements.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/paged/common.glsl"

layout(constant_id = 6) const uint SUBGROUP_SIZE = 32u;

const uint BATCH = 2u; // keys that a team has in flight
const uint TEAM = ACROSS / 2u, TEAMS = LANES / TEAM, SUBGROUPS = LANES / SUBGROUP_SIZE;
#define MEMBER (gl_SubgroupInvocationID % TEAM)

shared vec4 totals[SUBGROUPS][ACROSS];
shared vec2 statistics[SUBGROUPS];

float maximum = LOWEST, sum = 0.0;
mat2x4 total = mat2x4(0.0);

// Lanes past the head's end repeat its last elements.
uvec4 load_eight(pointer p, uint head_start) {
    return load_quad(p, head_start / 8u + min(MEMBER, HEAD_SIZE / 8u - 1u));
}

mat2x4 widen8(uvec4 words) {
    return mat2x4(widen4(TYPE, words.xy), widen4(TYPE, words.zw));
}

void raise_to(float raised) {
    float factor = exp2(maximum - raised);
    maximum = raised;
    sum *= factor;
    total *= factor;
}

// The team takes the keys from `first` on, TEAMS apart.
void add_keys(mat2x4 q, uint list, uint key_head, uint first, uint end) {
    uvec4 keys[BATCH], values[BATCH];
    FOR(i, BATCH) {
        uint key = min(first + i * TEAMS, end - 1u);
        uint start = page_start(list, key / PAGE, key_head) + key % PAGE * args.key_stride;
        keys[i] = load_eight(args.k, start);
        values[i] = load_eight(args.v, start);
    }
    float scores[BATCH], raised = maximum;
    FOR(i, BATCH) {
        mat2x4 k = widen8(keys[i]);
        float score = 8u * MEMBER < HEAD_SIZE ? dot(k[0], q[0]) + dot(k[1], q[1]) : 0.0;
        UNROLL
        for (uint other = 1u; other < TEAM; other *= 2u)
            score += subgroupShuffleXor(score, other);
        scores[i] = first + i * TEAMS < end ? score * (args.scale * LOG2_E) : HIDDEN;
        raised = max(raised, scores[i]);
    }
    raise_to(raised);
    FOR(i, BATCH) {
        float weight = exp2(scores[i] - maximum);
        sum += weight;
        total += weight * widen8(values[i]);
    }
}

// Joins the teams of each subgroup, and then the subgroups.
void finish(uint query, uint head) {
    UNROLL
    for (uint other = TEAM; other < SUBGROUP_SIZE; other *= 2u) {
        raise_to(max(maximum, subgroupShuffleXor(maximum, other)));
        sum += subgroupShuffleXor(sum, other);
        total += mat2x4(subgroupShuffleXor(total[0], other), subgroupShuffleXor(total[1], other));
    }
    if (gl_SubgroupInvocationID < TEAM) {
        totals[gl_SubgroupID][2u * MEMBER] = total[0];
        totals[gl_SubgroupID][2u * MEMBER + 1u] = total[1];
    }
    if (gl_SubgroupInvocationID == 0u)
        statistics[gl_SubgroupID] = vec2(maximum, sum);
    barrier();
    if (LANE >= QUADS)
        return;
    float highest = LOWEST, whole = 0.0;
    vec4 result = vec4(0.0);
    FOR(i, SUBGROUPS)
        highest = max(highest, statistics[i].x);
    FOR(i, SUBGROUPS) {
        float factor = exp2(statistics[i].x - highest);
        whole += factor * statistics[i].y;
        result += factor * totals[i][LANE];
    }
    store_output(query, head, LANE, result, highest, whole);
}

void main() {
    uint heads = args.key_heads * args.sharing, query = GROUP / heads, head = GROUP % heads;
    uint team = (gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID) / TEAM, list = 0u;
    uvec2 range = load_range(args.ranges, query);
    if (PAGED)
        list = load_range(args.runs, query).x;
    mat2x4 q = widen8(load_eight(args.q, query * args.q_stride + head * HEAD_SIZE));
    for (uint first = range.x; first < range.y; first += BATCH * TEAMS)
        add_keys(q, list, head / args.sharing, first + team, range.y);
    finish(query, head);
}
