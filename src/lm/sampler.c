#include "lm/sampler.h"

#include "base/error.h"

#include <math.h>

ingot_status ig_sampler_check(const ingot_generate_desc *desc) {
    if (!(desc->temperature >= 0 && isfinite(desc->temperature)))
        return ig_fail(INGOT_ERROR_ARGUMENT, "the temperature must be 0 or more, not %g",
                       desc->temperature);
    if (!(desc->top_p >= 0 && desc->top_p <= 1))
        return ig_fail(INGOT_ERROR_ARGUMENT, "top-p must be from 0 to 1, not %g", desc->top_p);
    if (desc->top_k < 0 || desc->max_tokens < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "top-k and the most new tokens cannot be negative");
    return INGOT_OK;
}

static bool is_likelier(ig_candidate a, ig_candidate b) {
    return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

static void sift_down(ig_candidate *heap, size_t size, size_t at) {
    ig_candidate moved = heap[at];
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && is_likelier(heap[child + 1], heap[child]);
        if (!is_likelier(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

// Moves the likeliest of `count` candidates to the end, in rising order, until there are `most` of
// them or their weights reach `enough`, and gives their number. A heap spares sorting the rest.
static size_t take_likeliest(ig_candidate *heap, size_t count, size_t most, double enough) {
    for (size_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i);
    size_t size = count;
    for (double sum = 0; size && count - size < most && sum < enough;) {
        ig_candidate top = heap[0];
        heap[0] = heap[--size];
        sift_down(heap, size, 0);
        heap[size] = top;
        sum += top.weight;
    }
    return count - size;
}

static double total_weight(const ig_candidate *candidates, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += candidates[i].weight;
    return sum;
}

static int32_t draw(ig_candidate *candidates, size_t count, const ingot_generate_desc *desc,
                    ig_random *random) {
    if (desc->top_k && (size_t)desc->top_k < count) {
        size_t kept = take_likeliest(candidates, count, (size_t)desc->top_k, INFINITY);
        candidates += count - kept;
        count = kept;
    }
    if (desc->top_p > 0 && desc->top_p < 1) {
        double enough = desc->top_p * total_weight(candidates, count);
        size_t kept = take_likeliest(candidates, count, count, enough);
        candidates += count - kept;
        count = kept;
    }
    double left = ig_random_uniform(random) * total_weight(candidates, count);
    size_t i = 0;
    for (; i + 1 < count && left >= candidates[i].weight; i++)
        left -= candidates[i].weight;
    return candidates[i].id;
}

ingot_status ig_sample(const float *logits, size_t count, const ingot_generate_desc *desc,
                       ig_random *random, ig_candidate *scratch, int32_t *id) {
    size_t best = 0;
    float highest = -INFINITY;
    for (size_t i = 0; i < count && !isnan(highest); i++) {
        if (!(logits[i] <= highest)) { // true of NaN too
            highest = logits[i];
            best = i;
        }
    }
    if (!isfinite(highest))
        return ig_fail(INGOT_ERROR_NUMERIC,
                       "the model's logits are not finite: its weights are damaged, or overflow "
                       "this precision");
    *id = (int32_t)best;
    if (desc->temperature == 0)
        return INGOT_OK;

    size_t possible = 0;
    for (size_t i = 0; i < count; i++) {
        // Below this, a weight is lost in the sum beside the likeliest token's 1.
        double exponent = (logits[i] - highest) / desc->temperature;
        if (exponent > -40)
            scratch[possible++] = (ig_candidate){expf((float)exponent), (int32_t)i};
    }
    *id = draw(scratch, possible, desc, random);
    return INGOT_OK;
}
