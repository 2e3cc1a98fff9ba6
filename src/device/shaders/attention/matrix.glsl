// Tiles on cooperative matrices. Each subgroup keeps M held rows and their sums in registers, and
// the group stages STEP streamed rows at a time in shared memory. Define HELD as the number of held
// tensors.
//
// Nothing here knows which elements of a matrix a lane has. A number for each row, or for each
// column, becomes a matrix by a load with stride 0, and then meets others element by element.
#include "device/shaders/attention/tile.glsl"

layout(constant_id = 7) const uint M = 16u;
layout(constant_id = 8) const uint N = 16u;
layout(constant_id = 9) const uint K = 16u; // N or twice N
layout(constant_id = 10) const uint STEP = 32u;
// A step is loaded into registers during the work on the one before.
layout(constant_id = 11) const bool PREFETCH = true;

const uint SUBGROUPS = ROWS / M, SUBGROUP_SIZE = LANES / SUBGROUPS;
const uint DEPTH = (HEAD_SIZE + K - 1u) / K * K;
const uint STEP_TILES = STEP / N, DEPTH_TILES = DEPTH / N;
// A row in units of 16 bytes; and with one more, which spreads a column over the banks.
const uint ROW_QUADS = DEPTH / 8u, PITCH = ROW_QUADS + 1u;
const uint HELD_TURNS = (ROWS * ROW_QUADS + LANES - 1u) / LANES;
const uint STEP_TURNS = (STEP * ROW_QUADS + LANES - 1u) / LANES;

#define left_matrix coopmat<element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define right_matrix coopmat<element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define FOR_ELEMENTS(index, matrix)                                                                \
    UNROLL                                                                                         \
    for (int index = 0; index < matrix.length(); index++)
#define TOP_ROW (gl_SubgroupID * M)

#include "device/shaders/attention/exchange.glsl"

// In turn both held tensors, a step of both streamed ones, and one result in f32.
shared uvec4 staged[2u * (ROWS > STEP ? ROWS : STEP) * PITCH];
const uint RESULT_PITCH = 2u * PITCH;
// Each held row's range; and 0, 1, 2 and so on. From here on, streamed rows count from tile.first.
shared float range_firsts[ROWS], range_ends[ROWS], counting[STEP];

left_matrix held[HELD][DEPTH / K];
sum_matrix scores[STEP_TILES];
uvec4 fetched[2][STEP_TURNS];
uvec2 seen_by_any, seen_by_all; // of the subgroup's rows

// Which row, and which 16 bytes of it, a lane moves in a turn.
uvec2 share_of(uint turn) {
    if (LANES % ROW_QUADS == 0u)
        return uvec2(turn * (LANES / ROW_QUADS) + LANE / ROW_QUADS, LANE % ROW_QUADS);
    return uvec2((turn * LANES + LANE) / ROW_QUADS, (turn * LANES + LANE) % ROW_QUADS);
}

uvec4 fetch_quad(pointer p, uint stride, uint row, uint head, uint quad) {
    if (DEPTH != HEAD_SIZE && quad >= HEAD_SIZE / 8u)
        return uvec4(0u);
    return quads(p).at[row * (stride / 8u) + head * (HEAD_SIZE / 8u) + quad];
}

void stage_quad(uint which, uint rows, uvec2 at, uvec4 quad) {
    if (rows * ROW_QUADS % LANES == 0u || at.x < rows)
        staged[(which * rows + at.x) * PITCH + at.y] = quad;
}

void fetch_step(uint head, uint first) {
    FOR(which, 2u) {
        FOR_LONG(turn, STEP_TURNS) {
            uvec2 at = share_of(turn);
            fetched[which][turn] = fetch_quad(args.streamed[which], args.streamed_stride[which],
                                              streamed_row(tile.first + first + at.x), head, at.y);
        }
    }
}

void stage_step() {
    FOR(which, 2u)
        FOR_LONG(turn, STEP_TURNS)
            stage_quad(which, STEP, share_of(turn), fetched[which][turn]);
}

void hold_tile() {
    FOR(which, HELD) {
        FOR_LONG(turn, HELD_TURNS) {
            uvec2 at = share_of(turn);
            stage_quad(which, ROWS, at,
                       fetch_quad(args.held[which], args.held_stride[which], held_row(at.x),
                                  tile.held_head, at.y));
        }
    }
    if (LANE < ROWS) {
        uvec2 range = load_range(args.ranges, held_row(LANE)) - tile.first;
        range_firsts[LANE] = float(range.x);
        range_ends[LANE] = float(range.y);
    }
    if (LANE < STEP)
        counting[LANE] = float(LANE);
    if (PREFETCH && tile.first < tile.end)
        fetch_step(tile.first_streamed_head, 0u);
    barrier();

    FOR(which, HELD) {
        FOR_LONG(slice, DEPTH / K) {
            uint start = (which * ROWS + TOP_ROW) * PITCH + slice * K / 8u;
            coopMatLoad(held[which][slice], staged, start, PITCH, BY_ROWS);
        }
    }
    seen_by_any = uvec2(range_firsts[TOP_ROW], range_ends[TOP_ROW + M - 1u]);
    seen_by_all = uvec2(range_firsts[TOP_ROW + M - 1u], range_ends[TOP_ROW]);
    if (tile.first_row + TOP_ROW > tile.last_row || !leads_joined())
        seen_by_any = uvec2(0u);
}

bool sees_step(uint first) {
    return first < seen_by_any.y && first + STEP > seen_by_any.x;
}

// Masks `scores` before the products are added to them, so that no branch divides the arithmetic.
void hide_unseen(uint first) {
    if (first >= seen_by_all.x && first + STEP <= seen_by_all.y)
        return;
    sum_matrix firsts, ends, columns;
    coopMatLoad(firsts, range_firsts, TOP_ROW, 0u, BY_COLUMNS);
    coopMatLoad(ends, range_ends, TOP_ROW, 0u, BY_COLUMNS);
    FOR(j, STEP_TILES) {
        coopMatLoad(columns, counting, j * N, 0u, BY_ROWS);
        FOR_ELEMENTS(i, columns) {
            float column = columns[i] + float(first);
            bool seen = all(bvec2(column >= firsts[i], column < ends[i]));
            scores[j][i] = mix(HIDDEN, scores[j][i], seen);
        }
    }
}

// sums += held[which] times the transpose of the step of streamed[which].
void add_scores(inout sum_matrix sums[STEP_TILES], uint which) {
    FOR_LONG(slice, DEPTH / K) {
        FOR(j, STEP_TILES) {
            right_matrix right;
            uint start = (which * STEP + j * N) * PITCH + slice * K / 8u;
            coopMatLoad(right, staged, start, PITCH, BY_COLUMNS);
            sums[j] = coopMatMulAdd(held[which][slice], right, sums[j]);
        }
    }
}

// sums += weights times the step of streamed[which].
void add_weighted(inout sum_matrix sums[DEPTH_TILES], sum_matrix weights[STEP_TILES], uint which) {
    FOR(slice, STEP / K) {
        left_matrix left = to_left(weights[slice * K / N], weights[(slice + 1u) * K / N - 1u]);
        FOR_LONG(j, DEPTH_TILES) {
            right_matrix right;
            uint start = (which * STEP + slice * K) * PITCH + j * N / 8u;
            coopMatLoad(right, staged, start, PITCH, BY_ROWS);
            sums[j] = coopMatMulAdd(left, right, sums[j]);
        }
    }
}

// Through `staged`, which no subgroup may still be reading, so that whole rows are written.
void store_results(uint which, sum_matrix sums[DEPTH_TILES], float factor) {
    FOR_LONG(j, DEPTH_TILES)
        coopMatStore(sums[j], staged, TOP_ROW * RESULT_PITCH + j * N / 4u, RESULT_PITCH, BY_ROWS);
    results_barrier();
    for (uint i = gl_SubgroupInvocationID; i < M * DEPTH / 4u; i += SUBGROUP_SIZE) {
        uint row = TOP_ROW + i / (DEPTH / 4u), quad = i % (DEPTH / 4u);
        vec4 sum = uintBitsToFloat(staged[row * RESULT_PITCH + quad]);
        store_result(which, row, 4u * quad, sum * factor);
    }
    results_barrier();
}
