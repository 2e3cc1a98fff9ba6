#include "lm/sampler.h"

#include "base/error.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

// A GPU gives a token's logits in about the time that calling expf on each would take. So the loops
// over all of them have no calls or branches, and keep this many results apart, for vectors.
enum { LANES = 16 };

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

static double total_weight(const ig_candidate *candidates, size_t count) {
    double sums[LANES] = {0}, sum = 0;
    size_t ragged = count % LANES;
    for (size_t i = ragged; i < count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += candidates[i + lane].weight;
    for (size_t i = 0; i < ragged; i++)
        sum += candidates[i].weight;
    for (size_t lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

static void exchange(ig_candidate *a, ig_candidate *b) {
    ig_candidate first = *a;
    *a = *b;
    *b = first;
}

// Puts the middle candidate in its place, with the likelier ones before it, and gives that place.
// Of equal weights, the lower id counts as likelier.
static size_t partition(ig_candidate *candidates, size_t count) {
    exchange(&candidates[count / 2], &candidates[count - 1]);
    ig_candidate pivot = candidates[count - 1];
    size_t place = 0;
    for (size_t i = 0; i + 1 < count; i++) {
        ig_candidate next = candidates[i];
        exchange(&candidates[i], &candidates[place]);
        place +=
            (next.weight > pivot.weight) | ((next.weight == pivot.weight) & (next.id < pivot.id));
    }
    exchange(&candidates[place], &candidates[count - 1]);
    return place;
}

// Moves the likeliest candidates to the front, in any order, until there are `most` of them or
// their weights reach `enough`, and gives their number.
static size_t take_likeliest(ig_candidate *candidates, size_t count, size_t most, double enough) {
    size_t taken = 0;
    while (taken < count && taken < most && enough > 0) {
        size_t place = taken + partition(candidates + taken, count - taken);
        double weight = total_weight(candidates + taken, place - taken);
        if (place >= most || weight >= enough) {
            count = place;
        } else {
            enough -= weight + candidates[place].weight;
            taken = place + 1;
        }
    }
    return taken;
}

// Moves those of at least this weight to the front, and gives their number.
static size_t keep_from(ig_candidate *candidates, size_t count, float least) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        ig_candidate candidate = candidates[i];
        candidates[kept] = candidate;
        kept += candidate.weight >= least;
    }
    return kept;
}

// A weight that `parts` candidates reach: the least of the largest in so many parts.
static float reached_by(const ig_candidate *candidates, size_t count, size_t parts) {
    float least = INFINITY;
    for (size_t part = 0, size = count / parts; part < parts; part++) {
        float largest = 0;
        for (size_t i = part * size; i < (part + 1) * size; i++)
            largest = IG_MAX(candidates[i].weight, largest);
        least = IG_MIN(largest, least);
    }
    return least;
}

static int32_t pick(const ig_candidate *candidates, size_t count, ig_random *random) {
    enum { STRIDE = 1024 };
    double left = ig_random_uniform(random) * total_weight(candidates, count);
    size_t i = 0;
    for (double sum; i + STRIDE < count && left >= (sum = total_weight(candidates + i, STRIDE));
         i += STRIDE)
        left -= sum;
    for (; i + 1 < count && left >= candidates[i].weight; i++)
        left -= candidates[i].weight;
    return candidates[i].id;
}

static int32_t draw(ig_candidate *candidates, size_t count, const ingot_generate_desc *desc,
                    ig_random *random) {
    size_t top_k = (size_t)desc->top_k;
    if (top_k && top_k < count) {
        count = keep_from(candidates, count, reached_by(candidates, count, top_k));
        count = take_likeliest(candidates, count, top_k, INFINITY);
    }
    if (desc->top_p > 0 && desc->top_p < 1) {
        // All that are lighter than this fit in the share that is left out.
        double total = total_weight(candidates, count);
        count =
            keep_from(candidates, count, (float)((1 - desc->top_p) * total / (double)count / 2));
        count = take_likeliest(candidates, count, count, desc->top_p * total);
    }
    return pick(candidates, count, random);
}

// NaN if any logit is.
static float highest_of(const float *logits, size_t count) {
    float highest[LANES], result = -INFINITY;
    int faults[LANES] = {0};
    for (size_t lane = 0; lane < LANES; lane++)
        highest[lane] = -INFINITY;
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t lane = 0, lanes = IG_MIN(count - i, (size_t)LANES); lane < lanes; lane++) {
            highest[lane] = IG_MAX(logits[i + lane], highest[lane]);
            faults[lane] |= isnan(logits[i + lane]) != 0;
        }
    }
    for (size_t lane = 0; lane < LANES && !isnan(result); lane++)
        result = faults[lane] ? NAN : IG_MAX(highest[lane], result);
    return result;
}

// 2^-x within 3e-6 of itself, for x from 0 on. Past 100 it stays at 2^-100, which no draw reaches.
static float falling_power(float x) {
    enum { HUNDRED = 0x42c80000, NO_SIGN = 0x7fffffff };
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = IG_MIN(bits & NO_SIGN, HUNDRED);
    memcpy(&x, &bits, sizeof x);
    int32_t whole = (int32_t)(x + 0.5F);
    float y = ((float)whole - x) * 0.69314718F, power;
    bits = (127 - whole) << 23;
    memcpy(&power, &bits, sizeof power);
    return power * (1 + y * (1 + y * (0.5F + y * (1 / 6.0F + y * (1 / 24.0F + y * (1 / 120.0F))))));
}

static ingot_status check_highest(float highest) {
    if (!isfinite(highest))
        return ig_fail(INGOT_ERROR_NUMERIC,
                       "the model's logits are not finite: its weights are damaged, or overflow "
                       "this precision");
    return INGOT_OK;
}

ingot_status ig_check_logits(const float *logits, size_t count) {
    return check_highest(highest_of(logits, count));
}

ingot_status ig_sample(const float *logits, size_t count, const ingot_generate_desc *desc,
                       ig_random *random, ig_candidate *scratch, int32_t *id) {
    float highest = highest_of(logits, count);
    IG_TRY(check_highest(highest));
    if (desc->temperature == 0) {
        for (*id = 0; logits[*id] != highest;)
            ++*id;
        return INGOT_OK;
    }
    float halvings = (float)fmin(1 / (log(2) * desc->temperature), 1e30); // for one of logit
    for (int32_t i = 0; i < (int32_t)count; i++)
        scratch[i] = (ig_candidate){falling_power((highest - logits[i]) * halvings), i};
    *id = draw(scratch, count, desc, random);
    return INGOT_OK;
}
