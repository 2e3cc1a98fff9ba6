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
    bool no_fusion, no_reuse;
} variant;

// On test_device. Prints what differs from the reference, if anything, and then gives false.
bool run_matches(const sample *s, variant v);

#endif
