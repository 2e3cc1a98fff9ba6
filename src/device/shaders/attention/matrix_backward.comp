// The gradient of the queries, or those of the keys and values, on cooperative matrices.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/matrix.glsl"

#define HELD 2u
#include "device/shaders/attention/matrix.glsl"

const uint QUERIES = HOLDS_KEYS ? STEP : ROWS;

// What each query's scores, and then their weights' gradients, start from: so the products take
// away its log sum and its mean at no cost.
shared float starts[2u * QUERIES];

sum_matrix d_held[DEPTH_TILES], d_values[DEPTH_TILES];
vec2 fetched_statistics;

void stage_statistics(vec2 statistics) {
    starts[LANE] = -statistics.x / args.scale;
    starts[QUERIES + LANE] = -statistics.y;
}

void fetch_statistics(uint head, uint first) {
    if (HOLDS_KEYS)
        fetched_statistics = load_statistics(head, streamed_row(tile.first + first + LANE % STEP));
}

void start(out sum_matrix sums[STEP_TILES], uint which) {
    FOR(j, STEP_TILES) {
        if (HOLDS_KEYS)
            coopMatLoad(sums[j], starts, which * QUERIES + j * N, 0u, BY_ROWS);
        else
            coopMatLoad(sums[j], starts, which * QUERIES + TOP_ROW, 0u, BY_COLUMNS);
    }
}

void differentiate(uint first) {
    sum_matrix d_scores[STEP_TILES];
    start(scores, 0u);
    hide_unseen(first);
    start(d_scores, 1u);
    add_scores(scores, 0u);
    add_scores(d_scores, 1u);
    float scale = args.scale * LOG2_E;
    FOR(j, STEP_TILES) {
        FOR_ELEMENTS(i, scores[j])
            scores[j][i] = exp2(scores[j][i] * scale);
        d_scores[j] *= scores[j];
    }
    if (HOLDS_KEYS)
        add_weighted(d_values, scores, 1u);
    add_weighted(d_held, d_scores, 0u);
}

void main() {
    find_tile();
    uint count = streamed_count(), head = tile.first_streamed_head;
    if (!HOLDS_KEYS && LANE < ROWS)
        stage_statistics(load_statistics(tile.head, held_row(LANE)));
    if (PREFETCH && count > 0u)
        fetch_statistics(head, 0u);
    hold_tile();
    FOR(j, DEPTH_TILES) {
        d_held[j] = sum_matrix(0.0);
        d_values[j] = sum_matrix(0.0);
    }

    uint first = 0u, next, end_head = count > 0u ? head + tile.streamed_heads : head;
    for (; HOLDS_KEYS ? head < end_head : first < count; first = next) {
        if (!PREFETCH) {
            fetch_step(head, first);
            fetch_statistics(head, first);
        }
        barrier();
        stage_step();
        if (HOLDS_KEYS && LANE < STEP)
            stage_statistics(fetched_statistics);
        barrier();
        next = step_after(first);
        if (HOLDS_KEYS && next >= count) {
            next = 0u;
            head++;
        }
        if (PREFETCH && (HOLDS_KEYS ? head < end_head : next < count)) {
            fetch_step(head, next);
            fetch_statistics(head, next);
        }
        share_parts();
        if (leads_joined())
            differentiate(first);
    }
    barrier();
    store_results(0u, d_held, args.scale);
    if (HOLDS_KEYS)
        store_results(1u, d_values, 1.0);
}
