// parity_dump writes what Ingot computes, with its operands, for tests/parity to compute again.
// Each record is a line of JSON, whose "tensors" lists names and shapes, and then their elements as
// f32. A failure ends the program.
#ifndef TESTS_PARITY_DUMP_H
#define TESTS_PARITY_DUMP_H

#include "support/devices.h"
#include "support/tensors.h"

#include <jansson.h>

// Adds a copy of a tensor to the next record.
void add_tensor(const char *name, ingot_shape shape, const float *data);
// Writes that record, and frees `fields`.
void write_record(json_t *fields);
json_t *json_sizes(const int64_t *sizes, int count);

// Each on test_device.
void dump_ops(void);
void dump_fresh_layers(void);
void dump_optimizers(void);
void dump_draws(void);
void dump_matrices(void);

#endif
