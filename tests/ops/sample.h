// One draw of a row's operands, with what the reference makes of them.
#ifndef TESTS_OPS_SAMPLE_H
#define TESTS_OPS_SAMPLE_H

#include "ops/table.h"

// The derivative of sum(result * upstream) along a direction, by central differences. The direction
// is 1 or -1 at `count` elements of an operand, `step` apart, and 0 elsewhere.
typedef struct probe {
    int64_t first, step, count;
    double derivative;
} probe;

typedef struct sample_operand {
    value array; // absent, or with its margins
    bool real;
    probe *probes;
    int64_t probe_count;
    double spread; // as the result's, of an element of its gradient
} sample_operand;

typedef struct sample {
    const row *row;
    uint64_t seed;
    sample_operand operands[MAX_OPERANDS];
    value result;
    float *upstream; // of the result's shape
    int64_t work;    // of the reference
    // For a `measured` row: how far the result moves, for each unit of rounding in every step.
    double spread;
} sample;

// With `narrow`, every number drawn is exact in both bf16 and f16. Otherwise each takes all of an
// f32's bits, so that a kernel which drops some is found out.
sample *sample_new(const row *r, uint64_t seed, bool narrow);
// Takes the finite differences, and the spreads.
void sample_probe(sample *s);
void sample_free(sample *s);

// Whether that operand is cut out of a wider one.
bool has_margins(const row *r, int index);
// Applies the row's op to the sample's arrays, or to tensors that stand for them.
value sample_apply(const sample *s, const value *operands);

// Each prints the first difference beyond `tolerance`, if there is one, and then gives false.
bool result_matches(const sample *s, const float *got, double tolerance);
bool gradient_matches(const sample *s, int index, const float *got, double tolerance);
// Likewise between two runs, at every element of an operand's gradient, or with -1 of the result.
bool runs_agree(const sample *s, int index, const float *got, const float *other, double tolerance);

#endif
