// What a model's recurrent layers remember: a state of fixed size for each slot of a generator.
#ifndef IG_GENERATE_STATES_H
#define IG_GENERATE_STATES_H

#include "graph/loan.h"
#include "model/model.h"

typedef struct ig_states {
    ingot_buffer **buffers; // as ig_memory has them
    size_t count;
} ig_states;

// The bytes of one slot over all layers. 0 for a model that has only attention.
uint64_t ig_states_slot_bytes(const ingot_model *model);
// The most slots that every layer's buffers can hold on the model's device; at least 1.
size_t ig_states_most_slots(const ingot_model *model);
// Free the states after a failure too.
ingot_status ig_states_init(ig_states *states, const ingot_model *model, size_t slots,
                            ig_loan *loan);
// Leaves them empty.
void ig_states_free(ig_states *states);

#endif
