// The gradient of the queries, or those of the keys and values, without matrix units.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/attention/plain.glsl"

vec4 d_held[SLICES][DOWN], d_values[SLICES][DOWN];

void differentiate(uint head, uint first) {
    vec4 weights[DOWN], d_scores[DOWN];
    load_bounds(first);
    multiply_rows(weights, 0u, head, first);
    multiply_rows(d_scores, 1u, head, first);
    vec4 log_sums, means;
    if (HOLDS_KEYS) {
        FOR(j, 4u) {
            vec2 statistics = load_statistics(head, streamed_row(own_streamed_rows(first)[j]));
            log_sums[j] = statistics.x;
            means[j] = statistics.y;
        }
    }
    FOR(i, DOWN) {
        if (!HOLDS_KEYS) {
            vec2 statistics = load_statistics(tile.head, held_row(own_row(i)));
            log_sums = statistics.xxxx;
            means = statistics.yyyy;
        }
        weights[i] = exp2(hide_unseen((weights[i] * args.scale - log_sums) * LOG2_E, i, first));
        d_scores[i] = weights[i] * (d_scores[i] - means);
    }
    if (HOLDS_KEYS)
        add_weighted(d_values, weights, 1u, head, first);
    add_weighted(d_held, d_scores, 0u, head, first);
}

void main() {
    find_tile();
    load_ranges();
    FOR(slice, SLICES)
        FOR(i, DOWN) {
            d_held[slice][i] = vec4(0.0);
            d_values[slice][i] = vec4(0.0);
        }
    for (uint head = 0u; head < tile.streamed_heads; head++)
        for (uint first = 0u; first < streamed_count(); first = step_after(first))
            differentiate(tile.first_streamed_head + head, first);
    FOR(slice, SLICES)
        FOR(i, DOWN) {
            store_result(0u, own_row(i), slice * SLICE + 4u * X, d_held[slice][i] * args.scale);
            if (HOLDS_KEYS)
                store_result(1u, own_row(i), slice * SLICE + 4u * X, d_values[slice][i]);
        }
}
