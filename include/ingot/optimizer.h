// The optimizer: updates a store's trained parameters from their gradients, all on the device.
//
// A step clips the gradients by their global norm, updates the weights and clears the gradients.
// If the norm is not finite, it only clears them, and counts as skipped.
#ifndef INGOT_OPTIMIZER_H
#define INGOT_OPTIMIZER_H

#include "ingot/params.h"

INGOT_BEGIN_DECLS

typedef struct ingot_optimizer ingot_optimizer;

// Zero is a real value in every field, so start from ingot_adamw().
typedef struct ingot_optimizer_desc {
    float rate;
    float beta1, beta2, eps;
    float weight_decay;
    bool decay_vectors; // also decay parameters of one dimension: biases and gains
    float clip;         // the largest global gradient norm; 0 turns clipping off
    INGOT_RESERVED;
} ingot_optimizer_desc;

// AdamW with betas 0.9 and 0.999, eps 1e-8, no decay and no clipping.
INGOT_API ingot_optimizer_desc ingot_adamw(float rate);

// A store has one optimizer at a time. It covers the parameters declared by the time that it is
// first compiled into a plan or stepped, and allocates nothing until then.
INGOT_API ingot_status ingot_optimizer_new(ingot_params *params, const ingot_optimizer_desc *desc,
                                           ingot_optimizer **optimizer);
// Gives up the caller's hold. The optimizer lives on until its plans are freed.
INGOT_API void ingot_optimizer_free(ingot_optimizer *optimizer);

// The rate of the steps submitted from now on.
INGOT_API ingot_status ingot_optimizer_set_rate(ingot_optimizer *optimizer, float rate);

// Submits one step, and returns at once. ingot_submit does this for a plan with an optimizer.
INGOT_API ingot_status ingot_optimizer_step(ingot_optimizer *optimizer);

typedef struct ingot_optimizer_state {
    int64_t steps;         // that updated the weights
    int64_t skipped_steps; // that did not
    int64_t steady_steps;  // since the last skipped one, or since the loss scale last grew
    float gradient_norm;   // of the last step, before clipping; not finite if it was skipped
    float loss_scale;      // 1 unless the precision is f16
    INGOT_RESERVED;
} ingot_optimizer_state;

// Waits for the steps submitted so far.
INGOT_API ingot_status ingot_optimizer_get_state(ingot_optimizer *optimizer,
                                                 ingot_optimizer_state *state);
// With the moments, which ingot_params_write sets, continues an earlier run exactly.
INGOT_API ingot_status ingot_optimizer_set_state(ingot_optimizer *optimizer,
                                                 const ingot_optimizer_state *state);

INGOT_END_DECLS

#endif
