// Tiles on cooperative matrices. Each subgroup owns BANDS bands of M held rows, and keeps their
// sums in registers; the group stages STEP streamed rows at a time in shared memory.
//
// Nothing here knows which element of a matrix a lane has. A number for each row, or for each
// column, becomes a matrix by a load with stride 0, and then meets others element by element.
#include "device/vulkan/attention/tile.glsl"

layout(constant_id = 7) const uint SUBGROUP_SIZE = 32u;
layout(constant_id = 8) const uint M = 16u;
layout(constant_id = 9) const uint N = 16u;
layout(constant_id = 10) const uint K = 16u; // N or twice N
layout(constant_id = 11) const uint STEP = 64u;
layout(constant_id = 12) const uint SPAN = 32u; // streamed rows whose scores are live at once
layout(constant_id = 13) const uint SHARED_ROWS = 128u;
layout(constant_id = 14) const uint STAGES = 1u;
layout(constant_id = 15) const bool PREFETCH = true;
layout(constant_id = 16) const bool KEEP = false;
layout(constant_id = 17) const uint ROUND = 1u;

const uint SUBGROUPS = LANES / SUBGROUP_SIZE;
const uint BANDS = ROWS / SUBGROUPS / M;
const uint DEPTH = (HEAD_SIZE + K - 1u) / K * K;
const uint SPAN_TILES = SPAN / N, DEPTH_TILES = DEPTH / N;
// A row in units of 16 bytes, and with one more, which spreads a column over the banks.
const uint ROW_QUADS = DEPTH / 8u, PITCH = ROW_QUADS + 1u;
const uint HELD_TURNS = (ROWS * ROW_QUADS + LANES - 1u) / LANES;
const uint STEP_TURNS = (STEP * ROW_QUADS + LANES - 1u) / LANES;
const uint STREAM_BASE = KEEP ? HELD * ROWS : 0u;

#define left_matrix coopmat<element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define right_matrix coopmat<element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define FOR_ELEMENTS(index, matrix) UNROLL for (int index = 0; index < matrix.length(); index++)

// In turn the held rows, the streamed rows and the results.
shared uvec4 staged[SHARED_ROWS * PITCH];
// Each held row's range, from tile.first; and 0, 1, 2 and so on.
shared float range_firsts[ROWS], range_ends[ROWS], counting[SPAN];

left_matrix held[HELD][BANDS][DEPTH / K];
sum_matrix scores[BANDS][SPAN_TILES];
uvec4 fetched[2][STEP_TURNS];
// The streamed rows, from tile.first, that any of the subgroup's rows see, and that all do.
uvec2 seen_by_any, seen_by_all;

uint band_row(uint band) {
    return (gl_SubgroupID * BANDS + band) * M;
}

// lavapipe takes a subgroup's barrier for its whole group's, but runs a subgroup in lockstep.
void subgroup_barrier() {
    if (SOFTWARE)
        subgroupMemoryBarrierShared();
    else
        controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                       gl_SemanticsAcquireRelease);
}

// Vulkan lets a conversion truncate, and NVIDIA's to bf16 does, which doubles the error. Adding and
// taking away 2^16 times a number rounds it to bf16's eight bits beforehand, and keeps NaN.
sum_matrix rounded(sum_matrix values) {
    if (ELEMENT == BF16 && ROUND == 1u) {
        FOR_ELEMENTS(i, values) {
            precise float coarse = fma(values[i], 65536.0, values[i]);
            precise float nearest = fma(values[i], -65536.0, coarse);
            values[i] = nearest;
        }
    }
    if (ROUND == 2u)
        FOR_ELEMENTS(i, values) values[i] = uintBitsToFloat(floatBitsToUint(values[i]) + 0x8000u);
    return values;
}

#ifdef MATRIX_NV2

left_matrix to_left(sum_matrix first, sum_matrix second) {
    return left_matrix(rounded(first));
}

#else

#ifdef MATRIX_BF16
#define element4 bf16vec4
#else
#define element4 f16vec4
#endif

shared vec4 wide[SUBGROUPS * M * K / 4u];
shared element4 narrow[SUBGROUPS * M * K / 4u];

// Rounds K columns of sums to an operand; `second` counts only if K is twice N.
left_matrix to_left(sum_matrix first, sum_matrix second) {
    const uint count = M * K / 4u;
    uint base = gl_SubgroupID * count;
    coopMatStore(rounded(first), wide, base, K / 4u, BY_ROWS);
    if (K > N)
        coopMatStore(rounded(second), wide, base + N / 4u, K / 4u, BY_ROWS);
    subgroup_barrier();
    FOR(turn, (count + SUBGROUP_SIZE - 1u) / SUBGROUP_SIZE) {
        uint i = turn * SUBGROUP_SIZE + gl_SubgroupInvocationID;
        if (count % SUBGROUP_SIZE == 0u || i < count)
            narrow[base + i] = element4(wide[base + i]);
    }
    subgroup_barrier();
    left_matrix result;
    coopMatLoad(result, narrow, base, K / 4u, BY_ROWS);
    return result;
}

#endif

// The `slice`th K columns of an array of sums.
#define TO_LEFT(sums, slice) to_left(sums[(slice) * K / N], sums[((slice) + 1u) * K / N - 1u])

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

void stage_quad(uint first_row, uint rows, uint turn, uvec4 quad) {
    uvec2 at = share_of(turn);
    if (rows * ROW_QUADS % LANES == 0u || at.x < rows)
        staged[(first_row + at.x) * PITCH + at.y] = quad;
}

// Starts the loads of a step, which can then overlap the work on the one before.
void fetch_step(uint head, uint first) {
    FOR(which, 2u) FOR_LONG(turn, STEP_TURNS) {
        uvec2 at = share_of(turn);
        fetched[which][turn] = fetch_quad(args.streamed[which], args.streamed_stride[which],
                                          streamed_row(tile.first + first + at.x), head, at.y);
    }
}

void stage_step(uint stage) {
    FOR(which, 2u) FOR_LONG(turn, STEP_TURNS)
        stage_quad(STREAM_BASE + (stage * 2u + which) * STEP, STEP, turn, fetched[which][turn]);
}

left_matrix load_held(uint which, uint band, uint slice) {
    left_matrix result;
    coopMatLoad(result, staged, (which * ROWS + band_row(band)) * PITCH + slice * K / 8u, PITCH,
                BY_ROWS);
    return result;
}

void hold_tile() {
    FOR(which, HELD) FOR_LONG(turn, HELD_TURNS) {
        uvec2 at = share_of(turn);
        stage_quad(which * ROWS, ROWS, turn,
                   fetch_quad(args.held[which], args.held_stride[which], held_row(at.x),
                              tile.held_head, at.y));
    }
    for (uint row = LANE; row < ROWS; row += LANES) {
        uvec2 range = load_range(args.ranges, held_row(row)) - tile.first;
        range_firsts[row] = float(range.x);
        range_ends[row] = float(range.y);
    }
    for (uint i = LANE; i < SPAN; i += LANES)
        counting[i] = float(i);
    if (PREFETCH && tile.first < tile.end)
        fetch_step(tile.first_streamed_head, 0u);
    barrier();

    if (!KEEP)
        FOR(which, HELD) FOR(band, BANDS) FOR_LONG(slice, DEPTH / K)
            held[which][band][slice] = load_held(which, band, slice);
    uint top = band_row(0u), bottom = band_row(BANDS) - 1u;
    seen_by_any = uvec2(range_firsts[top], range_ends[bottom]);
    seen_by_all = uvec2(range_firsts[bottom], range_ends[top]);
    if (tile.first_row + top > tile.last_row)
        seen_by_any = uvec2(0u);
    if (STAGES > 1u)
        barrier();
}

bool sees_span(uint first) {
    return first < seen_by_any.y && first + SPAN > seen_by_any.x;
}

// Masks `scores` before the products are added to them, so that no branch divides the arithmetic.
void hide_unseen(uint first) {
    if (first >= seen_by_all.x && first + SPAN <= seen_by_all.y)
        return;
    FOR(band, BANDS) {
        sum_matrix firsts, ends, columns;
        coopMatLoad(firsts, range_firsts, band_row(band), 0u, BY_COLUMNS);
        coopMatLoad(ends, range_ends, band_row(band), 0u, BY_COLUMNS);
        FOR(j, SPAN_TILES) {
            coopMatLoad(columns, counting, j * N, 0u, BY_ROWS);
            FOR_ELEMENTS(i, columns) {
                float column = columns[i] + float(first);
                bool seen = all(bvec2(column >= firsts[i], column < ends[i]));
                scores[band][j][i] = mix(HIDDEN, scores[band][j][i], seen);
            }
        }
    }
}

// sums += held[which] times the transpose of the SPAN streamed rows from staged row `row` on.
void add_scores(inout sum_matrix sums[BANDS][SPAN_TILES], uint which, uint row) {
    FOR_LONG(slice, DEPTH / K) {
        if (KEEP)
            FOR(band, BANDS) held[which][band][slice] = load_held(which, band, slice);
        FOR(j, SPAN_TILES) {
            right_matrix right;
            coopMatLoad(right, staged, (STREAM_BASE + which * STEP + row + j * N) * PITCH + slice * K / 8u,
                        PITCH, BY_COLUMNS);
            FOR(band, BANDS)
                sums[band][j] = coopMatMulAdd(held[which][band][slice], right, sums[band][j]);
        }
    }
}

// sums += weights times those rows of streamed[which].
void add_weighted(inout sum_matrix sums[BANDS][DEPTH_TILES], sum_matrix weights[BANDS][SPAN_TILES],
                  uint which, uint row) {
    FOR(slice, SPAN / K) {
        left_matrix left[BANDS];
        FOR(band, BANDS) left[band] = TO_LEFT(weights[band], slice);
        FOR_LONG(j, DEPTH_TILES) {
            right_matrix right;
            coopMatLoad(right, staged, (STREAM_BASE + which * STEP + row + slice * K) * PITCH + j * N / 8u,
                        PITCH, BY_ROWS);
            FOR(band, BANDS) sums[band][j] = coopMatMulAdd(left[band], right, sums[band][j]);
        }
    }
}

// Through shared memory, which no subgroup may still be reading, so that whole rows are written.
void store_results(uint which, sum_matrix sums[BANDS][DEPTH_TILES], float factor) {
    const uint pitch = 2u * PITCH, count = M * DEPTH / 4u;
    uint base = gl_SubgroupID * M * pitch;
    FOR(band, BANDS) {
        FOR_LONG(j, DEPTH_TILES) coopMatStore(sums[band][j], staged, base + j * N / 4u, pitch, BY_ROWS);
        subgroup_barrier();
        for (uint i = gl_SubgroupInvocationID; i < count; i += SUBGROUP_SIZE) {
            uint row = i / (DEPTH / 4u), quad = i % (DEPTH / 4u);
            vec4 v = uintBitsToFloat(staged[base + row * pitch + quad]);
            store_result(which, band_row(band) + row, 4u * quad, v * factor);
        }
        subgroup_barrier();
    }
}
