// A run of queries on cooperative matrices, for the heads that share a key head; each pair of a
// query and a head is a row. The group stages four pages at a time. A subgroup takes M rows, and
// where there are fewer rows than the group could take, as in decoding, the subgroups divide the
// pages.
//
// Nothing here knows which elements of a matrix a lane has, so the softmax goes through shared
// memory.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "device/shaders/common/matrix.glsl"

#include "device/shaders/paged/common.glsl"

layout(constant_id = 6) const uint M = 16u;
layout(constant_id = 7) const uint N = 16u;
layout(constant_id = 8) const uint K = 16u;

const uint SUBGROUPS = 4u, SUBGROUP_SIZE = LANES / SUBGROUPS, ROWS = SUBGROUPS * M;
const uint RUN_ROWS = 64u, STEP = SUBGROUPS * PAGE;
// A row in units of 16 bytes; and with one more, which spreads a column over the banks.
const uint ROW_QUADS = HEAD_SIZE / 8u, PITCH = ROW_QUADS + 1u;
const uint TURNS = (STEP * ROW_QUADS + LANES - 1u) / LANES;
// In the softmax, so many lanes share a row, and each has so many fours of a page's scores.
const uint SHARERS = SUBGROUP_SIZE / M, FOURS = PAGE / 4u / SHARERS;
const uint SCORE_PITCH = PAGE / 4u + 1u, WEIGHT_PITCH = PAGE / 4u + 2u;

#define left_matrix coopmat<element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define right_matrix coopmat<element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define TOP (gl_SubgroupID * M)
#define OWN_ROW (gl_SubgroupInvocationID / SHARERS)

shared uvec4 staged[2u * STEP * PITCH]; // in turn the queries, keys and values, and the f32 results
shared vec4 scores[ROWS * SCORE_PITCH];
shared uvec2 weights[ROWS * WEIGHT_PITCH];
shared float factors[ROWS];

uint first_query, first_row, row_count, key_head, list;
uvec2 seen, own_range; // by any row, and by the lane's
left_matrix held[HEAD_SIZE / K];
sum_matrix sums[HEAD_SIZE / N];
float maximum = LOWEST, sum = 0.0;
uvec4 fetched[2][TURNS];

uint query_of(uint row) {
    return first_query + (first_row + row) / args.sharing;
}

uint head_of(uint row) {
    return key_head * args.sharing + (first_row + row) % args.sharing;
}

// What lies past the last key may not be a number, so that key stands in for it.
void fetch(uint first) {
    FOR_LONG(turn, TURNS) {
        uint item = turn * LANES + LANE, key = min(first + item / ROW_QUADS, seen.y - 1u);
        uint start = page_start(list, key / PAGE, key_head) + key % PAGE * args.key_stride;
        fetched[0][turn] = load_quad(args.k, start / 8u + item % ROW_QUADS);
        fetched[1][turn] = load_quad(args.v, start / 8u + item % ROW_QUADS);
    }
}

void stage() {
    FOR_LONG(turn, TURNS) {
        uint item = turn * LANES + LANE, place = item / ROW_QUADS * PITCH + item % ROW_QUADS;
        if (STEP * ROW_QUADS % LANES == 0u || item < STEP * ROW_QUADS) {
            staged[place] = fetched[0][turn];
            staged[STEP * PITCH + place] = fetched[1][turn];
        }
    }
}

void hold_queries(uint tile) {
    for (uint item = LANE; item < row_count * ROW_QUADS; item += LANES) {
        uint row = item / ROW_QUADS;
        uint start = query_of(row) * args.q_stride + head_of(row) * HEAD_SIZE;
        staged[row * PITCH + item % ROW_QUADS] = load_quad(args.q, start / 8u + item % ROW_QUADS);
    }
    barrier();
    FOR_LONG(slice, HEAD_SIZE / K)
        coopMatLoad(held[slice], staged, tile * M * PITCH + slice * K / 8u, PITCH, BY_ROWS);
}

// Turns the subgroup's scores into weights, and tells whether a row's earlier ones have shrunk.
bool weigh(uint first_key) {
    uint row = TOP + OWN_ROW, first = gl_SubgroupInvocationID % SHARERS * FOURS;
    vec4 own[FOURS];
    float raised = maximum;
    FOR(i, FOURS) {
        uvec4 places = first_key + 4u * (first + i) + uvec4(0u, 1u, 2u, 3u) - own_range.x;
        own[i] = mix(vec4(HIDDEN), scores[row * SCORE_PITCH + first + i] * (args.scale * LOG2_E),
                     lessThan(places, uvec4(own_range.y - own_range.x)));
        raised = max(raised, max(max(own[i].x, own[i].y), max(own[i].z, own[i].w)));
    }
    UNROLL
    for (uint other = 1u; other < SHARERS; other *= 2u)
        raised = max(raised, subgroupShuffleXor(raised, other));
    float factor = exp2(maximum - raised);
    maximum = raised;
    sum *= factor;
    FOR(i, FOURS) {
        vec4 weight = exp2(own[i] - raised);
        sum += (weight.x + weight.y) + (weight.z + weight.w);
        weights[row * WEIGHT_PITCH + first + i] = narrow4(ELEMENT, weight);
    }
    if (first == 0u)
        factors[row] = factor;
    return subgroupAny(factor != 1.0);
}

void add_page(uint page, uint first_key) {
    FOR(j, PAGE / N) {
        sum_matrix products = sum_matrix(0.0);
        FOR_LONG(slice, HEAD_SIZE / K) {
            right_matrix keys;
            coopMatLoad(keys, staged, (page * PAGE + j * N) * PITCH + slice * K / 8u, PITCH,
                        BY_COLUMNS);
            products = coopMatMulAdd(held[slice], keys, products);
        }
        coopMatStore(products, scores, TOP * SCORE_PITCH + j * N / 4u, SCORE_PITCH, BY_ROWS);
    }
    subgroup_barrier();
    bool shrunk = weigh(first_key);
    subgroup_barrier();
    if (shrunk) {
        sum_matrix by_row;
        coopMatLoad(by_row, factors, TOP, 0u, BY_COLUMNS);
        FOR_LONG(j, HEAD_SIZE / N) {
            UNROLL
            for (int i = 0; i < by_row.length(); i++)
                sums[j][i] *= by_row[i];
        }
    }
    FOR(slice, PAGE / K) {
        left_matrix left;
        coopMatLoad(left, weights, TOP * WEIGHT_PITCH + slice * K / 4u, WEIGHT_PITCH, BY_ROWS);
        FOR_LONG(j, HEAD_SIZE / N) {
            right_matrix values;
            coopMatLoad(values, staged, (STEP + page * PAGE + slice * K) * PITCH + j * N / 8u,
                        PITCH, BY_ROWS);
            sums[j] = coopMatMulAdd(left, values, sums[j]);
        }
    }
}

// Joins the subgroups that took the same rows.
void finish(uint tiles, uint piece) {
    UNROLL
    for (uint other = 1u; other < SHARERS; other *= 2u)
        sum += subgroupShuffleXor(sum, other);
    barrier();
    if (gl_SubgroupInvocationID % SHARERS == 0u)
        scores[TOP + OWN_ROW] = vec4(maximum, sum, 0.0, 0.0);
    FOR_LONG(j, HEAD_SIZE / N)
        coopMatStore(sums[j], staged, TOP * 2u * PITCH + j * N / 4u, 2u * PITCH, BY_ROWS);
    barrier();
    for (uint item = LANE; item < row_count * QUADS; item += LANES) {
        uint row = item / QUADS, quad = item % QUADS;
        float highest = LOWEST, whole = 0.0;
        vec4 total = vec4(0.0);
        for (uint at = row; at < ROWS; at += tiles * M)
            highest = max(highest, scores[at].x);
        for (uint at = row; at < ROWS; at += tiles * M) {
            float factor = exp2(scores[at].x - highest);
            whole += factor * scores[at].y;
            total += factor * uintBitsToFloat(staged[at * 2u * PITCH + quad]);
        }
        finish_piece(query_of(row), head_of(row), piece, quad, total, highest, whole);
    }
}

void main() {
    uint rest = GROUP / (RUN_ROWS / ROWS), piece = rest / args.key_heads % args.pieces;
    first_row = GROUP % (RUN_ROWS / ROWS) * ROWS;
    key_head = rest % args.key_heads;
    first_query = rest / args.key_heads / args.pieces;
    uvec2 run = uvec2(0u, 1u);
    if (PAGED)
        run = load_range(args.runs, first_query);
    seen = load_range(args.ranges, first_query);
    if (first_row >= run.y * args.sharing)
        return;
    list = run.x;
    row_count = min(run.y * args.sharing - first_row, ROWS);
    if (run.y > 1u)
        seen.y = load_range(args.ranges, query_of(row_count - 1u)).y;
    uint tiles = row_count <= M ? 1u : row_count <= 2u * M ? 2u : 4u, tile = gl_SubgroupID % tiles;
    own_range = load_range(args.ranges, query_of(min(tile * M + OWN_ROW, row_count - 1u)));
    if (tile * M + OWN_ROW >= row_count)
        own_range = uvec2(0u);

    // The pieces take steps in turn, so they stay even however long the sequence is.
    uint first = seen.x + piece * STEP, stride = args.pieces * STEP;
    if (first < seen.y)
        fetch(first);
    hold_queries(tile);
    FOR_LONG(j, HEAD_SIZE / N)
        sums[j] = sum_matrix(0.0);
    for (; first < seen.y; first += stride) {
        barrier();
        stage();
        barrier();
        if (first + stride < seen.y)
            fetch(first + stride);
        NO_UNROLL
        for (uint page = gl_SubgroupID / tiles; page < SUBGROUPS && first + page * PAGE < seen.y;
             page += SUBGROUPS / tiles)
            add_page(page, first + page * PAGE);
    }
    finish(tiles, piece);
}
