// The gradient of the queries, or those of the keys and values, on cooperative matrices.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/vulkan/shaders/matrix.glsl"

#define HELD 2u
#include "device/vulkan/attention/matrix.glsl"

const uint QUERIES = HOLDS_KEYS ? STEP * STAGES : ROWS;

// What each query's scores and their weights' gradients start from, so that the products subtract
// its log sum and its mean for free.
shared float score_starts[QUERIES], d_weight_starts[QUERIES];

sum_matrix d_held[BANDS][DEPTH_TILES], d_values[BANDS][DEPTH_TILES];
vec2 fetched_statistics;

void stage_statistics(uint query, vec2 statistics) {
    score_starts[query] = -statistics.x / args.scale;
    d_weight_starts[query] = -statistics.y;
}

// STEP is at most LANES.
void fetch_statistics(uint head, uint first) {
    if (HOLDS_KEYS && LANE < STEP)
        fetched_statistics = load_statistics(head, streamed_row(tile.first + first + LANE));
}

void differentiate(uint first, uint stage, uint row) {
    sum_matrix d_weights[BANDS][SPAN_TILES];
    FOR(band, BANDS) FOR(j, SPAN_TILES) {
        if (HOLDS_KEYS) {
            coopMatLoad(scores[band][j], score_starts, stage * STEP + row + j * N, 0u, BY_ROWS);
        } else {
            coopMatLoad(scores[band][j], score_starts, band_row(band), 0u, BY_COLUMNS);
        }
    }
    hide_unseen(first);
    FOR(band, BANDS) FOR(j, SPAN_TILES) {
        if (HOLDS_KEYS) {
            coopMatLoad(d_weights[band][j], d_weight_starts, stage * STEP + row + j * N, 0u, BY_ROWS);
        } else {
            coopMatLoad(d_weights[band][j], d_weight_starts, band_row(band), 0u, BY_COLUMNS);
        }
    }
    row += stage * 2u * STEP;
    add_scores(scores, 0u, row);
    add_scores(d_weights, 1u, row);
    float scale = args.scale * LOG2_E;
    FOR(band, BANDS) FOR(j, SPAN_TILES) FOR_ELEMENTS(i, scores[band][j]) {
        float weight = exp2(scores[band][j][i] * scale);
        scores[band][j][i] = weight;
        d_weights[band][j][i] *= weight;
    }
    if (HOLDS_KEYS)
        add_weighted(d_values, scores, 1u, row);
    add_weighted(d_held, d_weights, 0u, row);
}

void main() {
    find_tile();
    uint count = tile.end - tile.first, head = tile.first_streamed_head;
    if (!HOLDS_KEYS)
        for (uint row = LANE; row < ROWS; row += LANES)
            stage_statistics(row, load_statistics(tile.head, held_row(row)));
    if (PREFETCH && count > 0u)
        fetch_statistics(head, 0u);
    hold_tile();
    FOR(band, BANDS) FOR(j, DEPTH_TILES) {
        d_held[band][j] = sum_matrix(0.0);
        d_values[band][j] = sum_matrix(0.0);
    }

    uint first = 0u, stage = 0u;
    for (uint steps = (count + STEP - 1u) / STEP * tile.streamed_heads; steps > 0u; steps--) {
        if (!PREFETCH) {
            fetch_step(head, first);
            fetch_statistics(head, first);
        }
        if (STAGES == 1u)
            barrier();
        stage_step(stage);
        if (HOLDS_KEYS && LANE < STEP)
            stage_statistics(stage * STEP + LANE, fetched_statistics);
        barrier();
        uint next = first + STEP < count ? first + STEP : 0u;
        head += next == 0u ? 1u : 0u;
        if (PREFETCH && steps > 1u) {
            fetch_step(head, next);
            fetch_statistics(head, next);
        }
        [[dont_unroll]] for (uint row = 0u; row < STEP; row += SPAN)
            if (sees_span(first + row))
                differentiate(first + row, stage, row);
        first = next;
        stage = (stage + 1u) % STAGES;
    }

    barrier();
    store_results(0u, d_held, args.scale);
    if (HOLDS_KEYS)
        store_results(1u, d_values, 1.0);
}
