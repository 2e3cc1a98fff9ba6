// Running a case on a device, and on one thread of the CPU in f32 to see what it should give.
#ifndef CLI_CHECK_COMPARE_H
#define CLI_CHECK_COMPARE_H

#include "check/cases.h"

typedef struct comparison {
    double error, bound; // as shares of a result's largest element; the error may be NaN
    char failure[512];   // why it could not run; usually empty
} comparison;

comparison compare_case(const check_case *which, ingot_precision precision, ingot_device *device,
                        ingot_device *reference);

static inline bool has_passed(const comparison *found) {
    return !found->failure[0] && found->error <= found->bound;
}

#endif
