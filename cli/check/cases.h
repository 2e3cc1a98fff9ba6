// The small graphs that `ingot devices --check` runs.
#ifndef CLI_CHECK_CASES_H
#define CLI_CHECK_CASES_H

#include "ingot/ingot.h"

typedef enum case_kind {
    CASE_EXACT,   // a value in f32, bit for bit
    CASE_VALUE,   // a value in f32
    CASE_PLAIN,   // a value and the gradients of all parameters, in f32
    CASE_MIXED,   // the same in every precision
    CASE_TRAINED, // a loss, after some steps in f32
} case_kind;

typedef struct check_case {
    const char *name;
    case_kind kind;
    // Operands are parameters, whose initial values are the same on every device.
    ingot_tensor (*build)(ingot_graph *graph);
} check_case;

// These end with one that has no name.
extern const check_case check_cases[];

#endif
