// Running one sample through the public API, in one of the ways in which users reach an op.
#ifndef TESTS_OPS_RUN_H
#define TESTS_OPS_RUN_H

#include "ops/sample.h"

typedef enum usage {
    FORWARD,     // inputs, and no gradients
    GRADIENTS,   // inputs, and ingot_gradients
    TRAINED,     // trained parameters, and `minimize`
    FROZEN,      // the first is trained, and the rest are frozen in the precision's type
    FIRST_LAYER, // the first is an f32 input, and the rest are trained
} usage;

typedef struct variant {
    usage usage;
    ingot_precision precision;
    bool no_fusion, no_reuse, debug;
} variant;

// What a run left, as floats. An array is NULL if the run makes no such thing.
typedef struct outcome {
    variant variant;
    bool integers; // the result is i32
    float *result; // NULL if the plan failed, which has then been printed
    float *gradients[MAX_OPERANDS];
    float *states[MAX_OPERANDS];
} outcome;

// On test_device.
outcome run_sample(const sample *s, variant v);
void outcome_free(outcome *o);

// Each prints what differs, if anything, and then gives false.
bool outcome_matches(const sample *s, const outcome *o);
// For one usage. Reusing buffers changes no bit, and fusing only what is rounded.
bool outcomes_agree(const sample *s, const outcome *a, const outcome *b);

#endif
