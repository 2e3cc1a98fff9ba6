// Attention's output on cooperative matrices.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_vote : require
#include "device/shaders/common/matrix.glsl"

#define HELD 1u
#include "device/shaders/attention/matrix.glsl"

// Finding a row's maximum takes lanes talking to each other, and the softmax needs only a number
// near it. So the maxima stand until some score passes its row's by this many powers of two.
const float SLACK = 2.0;

sum_matrix outputs[DEPTH_TILES];
sum_matrix maxima; // the same across each row
sum_matrix sums;   // of the weights, still to be added across each row

void raise_maxima(float scale) {
    sum_matrix largest = scores[0];
    float excess = 0.0;
    FOR_ELEMENTS(i, largest) {
        FOR(j, STEP_TILES - 1u)
            largest[i] = max(largest[i], scores[j + 1u][i]);
        excess = max(excess, largest[i] * scale - maxima[i]);
    }
    // Only the factors are under the branch: NVIDIA's compiler would copy the outputs around it.
    sum_matrix factors = sum_matrix(1.0);
    if (subgroupAny(excess > SLACK)) {
        sum_matrix raised = across_rows(largest, false);
        FOR_ELEMENTS(i, raised) {
            float maximum = max(maxima[i], raised[i] * scale);
            factors[i] = exp2(maxima[i] - maximum);
            maxima[i] = maximum;
        }
    }
    sums *= factors;
    FOR_LONG(j, DEPTH_TILES)
        outputs[j] *= factors;
}

void attend(uint first) {
    float scale = args.scale * LOG2_E;
    FOR(j, STEP_TILES)
        scores[j] = sum_matrix(0.0);
    hide_unseen(first);
    add_scores(scores, 0u);
    raise_maxima(scale);
    FOR(j, STEP_TILES) {
        FOR_ELEMENTS(i, maxima)
            scores[j][i] = exp2(fma(scores[j][i], scale, -maxima[i]));
        sums += scores[j];
    }
    add_weighted(outputs, scores, 1u);
}

// Of a matrix that is the same across each row, gives the first M lanes a row's number each.
float row_of_lane(sum_matrix values) {
    coopMatStore(values, staged, RESULT_START, RESULT_PITCH, BY_ROWS);
    results_barrier();
    uint bits = staged[RESULT_START + gl_SubgroupInvocationID % M * RESULT_PITCH].x;
    results_barrier();
    return uintBitsToFloat(bits);
}

void finish() {
    sums = across_rows(sums, true);
    float maximum = row_of_lane(maxima), sum = row_of_lane(sums);
    if (SHARE == 0u && gl_SubgroupInvocationID < M)
        store_log_sum(TOP_ROW + gl_SubgroupInvocationID, maximum, sum);
    FOR_ELEMENTS(i, sums)
        sums[i] = inverse_of(sums[i]);
    FOR_LONG(j, DEPTH_TILES)
        outputs[j] *= sums;
    store_results(0u, outputs, 1.0);
}

void main() {
    find_tile();
    hold_tile();
    maxima = sum_matrix(LOWEST);
    sums = sum_matrix(0.0);
    FOR(j, DEPTH_TILES)
        outputs[j] = sum_matrix(0.0);

    uint count = streamed_count();
    for (uint first = 0u, next; first < count; first = next) {
        if (!PREFETCH)
            fetch_step(tile.first_streamed_head, first);
        barrier();
        stage_step();
        barrier();
        next = step_after(first);
        if (PREFETCH) // even past the end, since NVIDIA's compiler would copy it around a branch
            fetch_step(tile.first_streamed_head, next);
        share_parts();
        if (leads_joined())
            attend(first);
    }
    barrier();
    finish();
}
