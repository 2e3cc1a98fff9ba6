// Attention's output without matrix units.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/attention/plain.glsl"

shared float shares[ROWS * ACROSS];

// Gives every lane of a row the sum, or else the maximum, of their values. A barrier must separate
// two calls.
void across_rows(inout float values[DOWN], bool add) {
    FOR(i, DOWN)
        shares[own_row(i) * ACROSS + X] = values[i];
    barrier();
    FOR(i, DOWN) {
        values[i] = add ? 0.0 : LOWEST;
        FOR(x, ACROSS) {
            float share = shares[own_row(i) * ACROSS + x];
            values[i] = add ? values[i] + share : max(values[i], share);
        }
    }
}

void main() {
    find_tile();
    load_ranges();
    vec4 outputs[SLICES][DOWN];
    float maxima[DOWN], sums[DOWN];
    FOR(i, DOWN) {
        maxima[i] = LOWEST;
        sums[i] = 0.0;
        FOR(slice, SLICES)
            outputs[slice][i] = vec4(0.0);
    }

    for (uint first = 0u; first < streamed_count(); first = step_after(first)) {
        vec4 scores[DOWN];
        float raised[DOWN];
        load_bounds(first);
        multiply_rows(scores, 0u, tile.first_streamed_head, first);
        FOR(i, DOWN) {
            scores[i] = hide_unseen(scores[i] * (args.scale * LOG2_E), i, first);
            raised[i] = maxima[i];
            FOR(j, 4u)
                raised[i] = max(raised[i], scores[i][j]);
        }
        across_rows(raised, false);
        FOR(i, DOWN) {
            float factor = exp2(maxima[i] - raised[i]);
            maxima[i] = raised[i];
            scores[i] = exp2(scores[i] - raised[i]);
            sums[i] = sums[i] * factor + dot(scores[i], vec4(1.0));
            FOR(slice, SLICES)
                outputs[slice][i] *= factor;
        }
        add_weighted(outputs, scores, 1u, tile.first_streamed_head, first);
    }

    across_rows(sums, true);
    FOR(i, DOWN) {
        if (X == 0u)
            store_log_sum(own_row(i), maxima[i], sums[i]);
        FOR(slice, SLICES)
            store_result(0u, own_row(i), slice * SLICE + 4u * X,
                         outputs[slice][i] * inverse_of(sums[i]));
    }
}
