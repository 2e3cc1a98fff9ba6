// Losses of whole sequences, over a step that may be cut into passes and shared among ranks.
//
// Every pass scores the whole step. It computes the values of its own sequences, and takes those of
// the others as constants, so the passes' gradients add up to the step's. Where a score needs
// values from another pass, a sweep of forward passes finds them first, as in GradCache (Gao et
// al., 2021).
#ifndef IG_TRAIN_POOLING_H
#define IG_TRAIN_POOLING_H

#include "data/batches.h"
#include "objective/objective.h"

// The tensors of one compiled size of pass.
typedef struct ig_pooled_pass {
    ig_slots slots;
    ingot_tensor values; // [slots, width], an output
    ingot_tensor here, known, present, counted, numbers, reference;
} ig_pooled_pass;

// The host's side of one step. Zero it, then set the first three fields.
typedef struct ig_pooling {
    const ingot_model *model;
    const ingot_trainer_desc *settings;
    ig_batches *batches;
    size_t width; // of a sequence's values

    int32_t *passes; // for each slot, the pass of this rank that holds it, or -1
    int32_t *rows;   // scratch, with two elements for each slot
    float *known;    // each slot's values, as far as they have been found
    float *scratch;  // as large as that
    double *sums;    // likewise
    float *present, *numbers, *reference;
} ig_pooling;

// Records the objective's part of a pass. `measures` receives the sums over the examples that this
// pass answers for, and the result is the loss of the whole step, which is to be minimized.
ingot_tensor ig_pooling_build(ig_pooling *pooling, const ig_forward *pass, ingot_tensor labels,
                              ig_pooled_pass *tensors, ingot_tensor *measures);
// Call it once a pass has been built.
ingot_status ig_pooling_allocate(ig_pooling *pooling);
void ig_pooling_free(ig_pooling *pooling);

// Whether any step may need a sweep.
bool ig_pooling_may_sweep(const ig_pooling *pooling);
// Takes in the step that the batches have just packed.
ingot_status ig_pooling_start(ig_pooling *pooling);
// Whether another pass or rank needs the values of this pass.
bool ig_pooling_is_needed(const ig_pooling *pooling, size_t pass);

// Writes where the sequences lie. `rows` are those of the pass, with `ends` and `lasts`.
ingot_status ig_pooling_write_slots(ig_pooling *pooling, ingot_plan *plan,
                                    const ig_pooled_pass *tensors, const ig_pass_rows *rows,
                                    size_t pass);
// Writes what the scores need, once the sweep is over.
ingot_status ig_pooling_write_step(ig_pooling *pooling, ingot_plan *plan,
                                   const ig_pooled_pass *tensors, size_t pass);
// Waits for the pass, and keeps the values of its sequences.
ingot_status ig_pooling_read(ig_pooling *pooling, ingot_plan *plan, const ig_pooled_pass *tensors,
                             size_t pass);
// Collective. Gives every rank the values that any has found.
ingot_status ig_pooling_share(ig_pooling *pooling);

#endif
