// What the tests of stores, plans and the optimizer share: a store with a graph, and a small model.
#ifndef TESTS_GRAPH_FIXTURE_H
#define TESTS_GRAPH_FIXTURE_H

#include "ingot/layers.h"
#include "support/devices.h"
#include "support/tensors.h"

typedef struct fixture {
    ingot_params *params;
    ingot_graph *graph;
} fixture;

// On test_device.
fixture fixture_new(ingot_precision precision);
void fixture_free(fixture f);

// A trained parameter, drawn from a normal distribution.
ingot_tensor trained(ingot_graph *graph, const char *name, ingot_shape shape, float deviation);
// A plan with this one output.
ingot_plan *plan_for(ingot_tensor output);
float read_number(ingot_plan *plan, ingot_tensor output);
void check_output_near(ingot_plan *plan, ingot_tensor output, const float *want, double tolerance);
// Fails unless the output is exactly `want`.
void check_output(ingot_plan *plan, ingot_tensor output, const float *want);
// Of that op, or with NULL all of them.
int count_launches(const ingot_plan *plan, const char *op);

// Floats between -1 and 1, for the caller to free.
float *random_floats(uint64_t seed, int64_t count);
// One slot of every trained parameter, end to end, for the caller to free.
float *read_all(ingot_params *params, ingot_slot slot, size_t *count);
// As assert_close, between two results.
void assert_near(const char *what, const float *got, const float *want, size_t count,
                 double tolerance);

enum {
    MODEL_VOCABULARY = 67,
    MODEL_WIDTH = 32,
    MODEL_LAYERS = 2,
    MODEL_MAX_TOKENS = 128,
};

// A Llama with a tied head, over packed sequences. Its loss is a sum.
typedef struct model {
    int tokens;
    ingot_tensor ids, positions, labels, loss;
} model;

model model_new(ingot_graph *graph, int tokens);
// Writes sequences of the given lengths, end to end, and pads the rest. A sequence's tokens follow
// from its length, and each has a target.
void model_feed(const model *m, ingot_plan *plan, const int *lengths, int count);

#endif
