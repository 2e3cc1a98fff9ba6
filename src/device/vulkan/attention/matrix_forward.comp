// Attention's output on cooperative matrices.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_vote : require
#include "device/vulkan/shaders/matrix.glsl"

#define HELD 1u
#include "device/vulkan/attention/matrix.glsl"

// Finding each row's maximum takes lanes talking to each other, and the softmax needs only a number
// near it. So the maxima stand until some score passes its row's by this many powers of two.
const float SLACK = 2.0;

sum_matrix outputs[BANDS][DEPTH_TILES];
sum_matrix maxima[BANDS]; // the same across each row
sum_matrix sums[BANDS];   // of the weights, still to be added across each row

#ifdef MATRIX_NV2

float larger(const in float a, const in float b) {
    return max(a, b);
}

float added(const in float a, const in float b) {
    return a + b;
}

sum_matrix across_rows(sum_matrix values, bool add) {
    sum_matrix result;
    if (add)
        coopMatReduceNV(result, values, gl_CooperativeMatrixReduceRowNV, added);
    else
        coopMatReduceNV(result, values, gl_CooperativeMatrixReduceRowNV, larger);
    return result;
}

#else

// Gives each element the sum, or else the maximum, of its row.
sum_matrix across_rows(sum_matrix values, bool add) {
    uint base = gl_SubgroupID * M * K / 4u;
    coopMatStore(values, wide, base, M / 4u, BY_COLUMNS);
    subgroup_barrier();
    sum_matrix result = sum_matrix(add ? 0.0 : HIDDEN), column;
    FOR_LONG(j, N) {
        coopMatLoad(column, wide, base + j * M / 4u, 0u, BY_COLUMNS);
        FOR_ELEMENTS(i, column) result[i] = add ? result[i] + column[i] : max(result[i], column[i]);
    }
    subgroup_barrier();
    return result;
}

#endif

void raise_maxima(float scale) {
    sum_matrix largest[BANDS];
    float excess = 0.0;
    FOR(band, BANDS) FOR_ELEMENTS(i, largest[band]) {
        float score = scores[band][0][i];
        FOR(j, SPAN_TILES) score = max(score, scores[band][j][i]);
        largest[band][i] = score;
        excess = max(excess, score * scale - maxima[band][i]);
    }
    if (!subgroupAny(excess > SLACK))
        return;
    FOR(band, BANDS) {
        sum_matrix raised = across_rows(largest[band], false);
        FOR_ELEMENTS(i, raised) {
            float maximum = max(maxima[band][i], raised[i] * scale);
            float factor = exp2(maxima[band][i] - maximum);
            maxima[band][i] = maximum;
            sums[band][i] *= factor;
            FOR(j, DEPTH_TILES) outputs[band][j][i] *= factor;
        }
    }
}

void attend(uint first, uint row) {
    float scale = args.scale * LOG2_E;
    FOR(band, BANDS) FOR(j, SPAN_TILES) scores[band][j] = sum_matrix(0.0);
    hide_unseen(first);
    add_scores(scores, 0u, row);
    raise_maxima(scale);
    FOR(band, BANDS) FOR(j, SPAN_TILES) FOR_ELEMENTS(i, sums[band]) {
        float weight = exp2(fma(scores[band][j][i], scale, -maxima[band][i]));
        scores[band][j][i] = weight;
        sums[band][i] += weight;
    }
    add_weighted(outputs, scores, 1u, row);
}

void normalise(uint band) {
    sum_matrix total = across_rows(sums[band], true);
    FOR_ELEMENTS(i, total) {
        float inverse = inverse_of(total[i]);
        FOR(j, DEPTH_TILES) outputs[band][j][i] *= inverse;
    }
    uint base = gl_SubgroupID * M * 2u * PITCH;
    coopMatStore(maxima[band], staged, base, 2u * PITCH, BY_ROWS);
    subgroup_barrier();
    // M is at most the subgroup's size.
    uint row = gl_SubgroupInvocationID % M;
    float maximum = uintBitsToFloat(staged[base + row * 2u * PITCH].x);
    subgroup_barrier();
    coopMatStore(total, staged, base, 2u * PITCH, BY_ROWS);
    subgroup_barrier();
    if (gl_SubgroupInvocationID < M)
        store_log_sum(band_row(band) + row, maximum,
                      uintBitsToFloat(staged[base + row * 2u * PITCH].x));
    subgroup_barrier();
}

void main() {
    find_tile();
    hold_tile();
    FOR(band, BANDS) {
        maxima[band] = sum_matrix(LOWEST);
        sums[band] = sum_matrix(0.0);
        FOR(j, DEPTH_TILES) outputs[band][j] = sum_matrix(0.0);
    }

    uint count = tile.end - tile.first, stage = 0u;
    for (uint first = 0u; first < count; first += STEP) {
        if (!PREFETCH)
            fetch_step(tile.first_streamed_head, first);
        if (STAGES == 1u)
            barrier();
        stage_step(stage);
        barrier();
        if (PREFETCH && first + STEP < count)
            fetch_step(tile.first_streamed_head, first + STEP);
        [[dont_unroll]] for (uint row = 0u; row < STEP; row += SPAN)
            if (sees_span(first + row))
                attend(first + row, stage * 2u * STEP + row);
        stage = (stage + 1u) % STAGES;
    }

    barrier();
    FOR(band, BANDS) normalise(band);
    store_results(0u, outputs, 1.0);
}
