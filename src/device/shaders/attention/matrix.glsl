// Tiles on cooperative matrices. Each subgroup keeps M held rows and their sums in registers, and
// the group stages STEP streamed rows at a time in shared memory. Define HELD as the number of held
// tensors.
//
// Where a large head would not fit the registers, SHARES subgroups have the same rows and each a
// share of their columns. They add up their parts of the scores through shared memory.
//
// Nothing here knows which elements of a matrix a lane has. A number for each row, or for each
// column, becomes a matrix by a load with stride 0, and then meets others element by element.
#include "device/shaders/attention/tile.glsl"

layout(constant_id = 9) const uint M = 16u;
layout(constant_id = 10) const uint N = 16u;
layout(constant_id = 11) const uint K = 16u; // N or twice N
layout(constant_id = 12) const uint STEP = 32u;
// A step is loaded into registers during the work on the one before.
layout(constant_id = 13) const bool PREFETCH = true;
layout(constant_id = 14) const uint SHARES = 1u;

const uint SUBGROUPS = ROWS / M * SHARES, SUBGROUP_SIZE = LANES / SUBGROUPS;
const uint SLICES = (HEAD_SIZE + SHARES * K - 1u) / (SHARES * K); // of a subgroup's share
const uint OWN_DEPTH = SLICES * K, DEPTH = SHARES * OWN_DEPTH;
const uint STEP_TILES = STEP / N, DEPTH_TILES = OWN_DEPTH / N;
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
#define TOP_ROW (gl_SubgroupID / SHARES * M)
#define SHARE (gl_SubgroupID % SHARES)
#define FIRST_QUAD (SHARE * OWN_DEPTH / 8u)

#include "device/shaders/attention/exchange.glsl"
#include "device/shaders/attention/steps.glsl"

const uint PARTS_START = 2u * STEP * PITCH, PARTS_PITCH = HELD * STEP / 4u + 2u;
const uint STEP_SIZE = PARTS_START + (SHARES > 1u ? SUBGROUPS * M * PARTS_PITCH : 0u);
const uint HELD_AT_ONCE = DEPTH <= 64u ? HELD : 1u, HELD_SIZE = HELD_AT_ONCE * ROWS * PITCH;
const uint RESULT_COLUMNS = OWN_DEPTH < 64u ? OWN_DEPTH : 64u;
const uint RESULT_PITCH = RESULT_COLUMNS / 4u + 2u, RESULT_SIZE = SUBGROUPS * M * RESULT_PITCH;
#define RESULT_START (gl_SubgroupID * M * RESULT_PITCH)
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// In turn: held rows; a step of both streamed tensors, with each subgroup's part of the scores; and
// some columns of a result, in f32.
shared uvec4 staged[LARGER(LARGER(HELD_SIZE, STEP_SIZE), RESULT_SIZE)];
// Each held row's range and each streamed row's bound, which count from tile.first and from
// tile.first_row; and 0, 1, 2 and so on.
shared float range_firsts[ROWS], range_ends[ROWS], bounds[STEP];
shared float counting[LARGER(ROWS, STEP)];

left_matrix held[HELD][SLICES];
sum_matrix scores[STEP_TILES], own_parts[HELD][STEP_TILES];
uvec4 fetched[2][STEP_TURNS];
uint fetched_bound;
uvec2 seen_by_all; // of the subgroup's rows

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
    if (MUTUAL)
        fetched_bound = load_bound(streamed_row(tile.first + first + LANE % STEP));
}

void stage_step() {
    FOR(which, 2u)
        FOR_LONG(turn, STEP_TURNS)
            stage_quad(which, STEP, share_of(turn), fetched[which][turn]);
    if (MUTUAL && LANE < STEP)
        bounds[LANE] = float(int(fetched_bound - tile.first_row));
}

// The streamed rows that are in the range of every one of the subgroup's rows.
uvec2 common_range() {
    if (TREE)
        return summarise(tile.first_row + TOP_ROW, M).all;
    return uvec2(load_range(args.ranges, held_row(TOP_ROW + M - 1u)).x,
                 load_range(args.ranges, held_row(TOP_ROW)).y);
}

void stage_held(uint which) {
    FOR_LONG(turn, HELD_TURNS) {
        uvec2 at = share_of(turn);
        stage_quad(which % HELD_AT_ONCE, ROWS, at,
                   fetch_quad(args.held[which], args.held_stride[which], held_row(at.x),
                              tile.held_head, at.y));
    }
}

void load_held(uint which) {
    FOR_LONG(slice, SLICES) {
        uint start = (which % HELD_AT_ONCE * ROWS + TOP_ROW) * PITCH + FIRST_QUAD + slice * K / 8u;
        coopMatLoad(held[which][slice], staged, start, PITCH, BY_ROWS);
    }
}

void hold_tile() {
    start_list();
    FOR(which, HELD_AT_ONCE)
        stage_held(which);
    if (LANE < ROWS) {
        uvec2 range = load_range(args.ranges, held_row(LANE)) - tile.first;
        range_firsts[LANE] = float(range.x);
        range_ends[LANE] = float(range.y);
    }
    if (LANE < max(ROWS, STEP))
        counting[LANE] = float(LANE);
    if (PREFETCH && tile.first < tile.end)
        fetch_step(tile.first_streamed_head, 0u);
    seen_by_all = common_range() - tile.first;
    barrier();
    fill_list();

    // Not a loop: NVIDIA's compiler would not unroll it, and would keep `held` in memory.
    load_held(0u);
    if (HELD > HELD_AT_ONCE) {
        barrier();
        stage_held(1u);
        barrier();
    }
    if (HELD > 1u)
        load_held(HELD - 1u);
    if (MUTUAL)
        barrier();
    end_list();
}

void hide_out_of_bounds() {
    sum_matrix rows, limits;
    coopMatLoad(rows, counting, TOP_ROW, 0u, BY_COLUMNS);
    FOR(j, STEP_TILES) {
        coopMatLoad(limits, bounds, j * N, 0u, BY_ROWS);
        FOR_ELEMENTS(i, limits)
            scores[j][i] = mix(HIDDEN, scores[j][i], rows[i] >= limits[i] == HOLDS_KEYS);
    }
}

// Masks `scores` before the products are added to them, so that no branch divides the arithmetic.
void hide_unseen(uint first) {
    if (bounds_matter(first))
        hide_out_of_bounds();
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

// sums += held[which] times the transpose of the step of streamed[which], over the subgroup's
// share.
void add_own_part(inout sum_matrix sums[STEP_TILES], uint which) {
    FOR_LONG(slice, SLICES) {
        FOR(j, STEP_TILES) {
            right_matrix right;
            uint start = (which * STEP + j * N) * PITCH + FIRST_QUAD + slice * K / 8u;
            coopMatLoad(right, staged, start, PITCH, BY_COLUMNS);
            sums[j] = coopMatMulAdd(held[which][slice], right, sums[j]);
        }
    }
}

uint place_of_part(uint share, uint which, uint j) {
    return PARTS_START + (TOP_ROW * SHARES + share * M) * PARTS_PITCH + (which * STEP + j * N) / 4u;
}

// The whole group must call this, before add_scores.
void share_parts() {
    if (SHARES == 1u)
        return;
    FOR(which, HELD) {
        FOR(j, STEP_TILES)
            own_parts[which][j] = sum_matrix(0.0);
        add_own_part(own_parts[which], which);
    }
    FOR(i, HELD * STEP_TILES) {
        uint which = i / STEP_TILES, j = i % STEP_TILES, start = place_of_part(SHARE, which, j);
        coopMatStore(own_parts[which][j], staged, start, PARTS_PITCH, BY_ROWS);
    }
    barrier();
}

// The same as add_own_part, over the whole head.
void add_scores(inout sum_matrix sums[STEP_TILES], uint which) {
    if (SHARES == 1u) {
        add_own_part(sums, which);
        return;
    }
    FOR(j, STEP_TILES) {
        sums[j] += own_parts[which][j];
        FOR(other, SHARES - 1u) {
            sum_matrix part;
            uint start = place_of_part((SHARE + 1u + other) % SHARES, which, j);
            coopMatLoad(part, staged, start, PARTS_PITCH, BY_ROWS);
            sums[j] += part;
        }
    }
}

// sums += weights times the step of streamed[which].
void add_weighted(inout sum_matrix sums[DEPTH_TILES], sum_matrix weights[STEP_TILES], uint which) {
    FOR(slice, STEP / K) {
        left_matrix left = to_left(weights[slice * K / N], weights[(slice + 1u) * K / N - 1u]);
        FOR_LONG(j, DEPTH_TILES) {
            right_matrix right;
            uint start = (which * STEP + slice * K) * PITCH + FIRST_QUAD + j * N / 8u;
            coopMatLoad(right, staged, start, PITCH, BY_ROWS);
            sums[j] = coopMatMulAdd(left, right, sums[j]);
        }
    }
}

// Of the subgroup's share, the columns from `first` on that lie in `staged`.
void store_columns(uint which, uint first, float factor) {
    const uint across = RESULT_COLUMNS / 4u;
    for (uint i = gl_SubgroupInvocationID; i < M * across; i += SUBGROUP_SIZE) {
        uint row = i / across, quad = i % across, column = first + 4u * quad;
        vec4 sum = uintBitsToFloat(staged[RESULT_START + row * RESULT_PITCH + quad]);
        if (OWN_DEPTH % RESULT_COLUMNS == 0u || column < OWN_DEPTH)
            store_result(which, TOP_ROW + row, SHARE * OWN_DEPTH + column, sum * factor);
    }
}

// Through `staged`, which no subgroup may still be reading, so that lanes write along rows.
void store_results(uint which, sum_matrix sums[DEPTH_TILES], float factor) {
    const uint tiles = RESULT_COLUMNS / N;
    for (uint turn = 0u; turn < (DEPTH_TILES + tiles - 1u) / tiles; turn++) {
        FOR_LONG(j, DEPTH_TILES) { // registers have no run-time index
            uint start = RESULT_START + j % tiles * N / 4u;
            if (j / tiles == turn)
                coopMatStore(sums[j], staged, start, RESULT_PITCH, BY_ROWS);
        }
        results_barrier();
        store_columns(which, turn * RESULT_COLUMNS, factor);
        results_barrier();
    }
}
