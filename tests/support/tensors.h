// Moving floats in and out of plans and stores, whatever their element type. Each call fails the
// test if it cannot do its job.
#ifndef TESTS_SUPPORT_TENSORS_H
#define TESTS_SUPPORT_TENSORS_H

#include "ingot/plan.h"
#include "support/check.h"

// Zeroed memory for `count` items, even none, for the caller to free.
void *allocate(int64_t count, size_t size);

// Sets a whole floating input.
void write_floats(ingot_plan *plan, ingot_tensor input, const float *data);
// A whole output, or one slot of a parameter, for the caller to free.
float *read_floats(ingot_plan *plan, ingot_tensor output);
float *read_slot(ingot_params *params, const char *name, ingot_slot slot);

#endif
