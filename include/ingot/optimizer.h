// The optimizer: updates a store's trained parameters from their gradients, all on the device.
//
// A step clips the gradients by their global norm, updates the weights and clears the gradients. If
// the norm is not finite, the step only clears them, and counts as skipped.
//
// The optimizer also works without a graph: declare parameters, write their gradients, and step.
// Its state can be read and written in the same way.
#ifndef INGOT_OPTIMIZER_H
#define INGOT_OPTIMIZER_H

#include "ingot/params.h"

INGOT_BEGIN_DECLS

typedef struct ingot_optimizer ingot_optimizer;

typedef enum ingot_optimizer_method {
    INGOT_ADAMW = 0,
    INGOT_ADAM, // adds the weight decay to the gradient (L2 regularization)
    INGOT_SGD,  // decays as Adam does; beta1 is its momentum, and it has no second moment
    // AdamW with each moment in 8 bits, relative to a scale for each block of 64 elements. Its
    // state takes 2.125 bytes for each weight, against 8.
    INGOT_ADAMW8,
    // torch.optim.Muon, with Nesterov momentum and five Newton-Schulz iterations, for parameters of
    // two dimensions that are not `elementwise`. The others get AdamW.
    INGOT_MUON,
} ingot_optimizer_method;

// The factor on Muon's learning rate for a matrix, which PyTorch calls `adjust_lr_fn`.
typedef enum ingot_muon_scaling {
    INGOT_MUON_MATCH_RMS_ADAMW = 0, // 0.2 sqrt(max(rows, columns)), so that AdamW's rate suits it
    INGOT_MUON_ORIGINAL,            // sqrt(max(1, rows / columns))
} ingot_muon_scaling;

// Zero does not select a default in any field, so start from one of the functions below.
typedef struct ingot_optimizer_desc {
    float rate;
    float beta1, beta2, eps;
    float weight_decay;
    bool decay_vectors; // also decay parameters of one dimension: biases and gains
    float clip;         // the largest global gradient norm; 0 turns clipping off
    ingot_optimizer_method method;
    double muon_momentum; // the betas and eps are for the parameters that Muon leaves to AdamW
    ingot_muon_scaling muon_scaling;
    INGOT_RESERVED_LESS(2);
} ingot_optimizer_desc;

// Betas 0.9 and 0.999, eps 1e-8, no decay and no clipping.
INGOT_API ingot_optimizer_desc ingot_adamw(float rate);
INGOT_API ingot_optimizer_desc ingot_adam(float rate);
INGOT_API ingot_optimizer_desc ingot_adamw8(float rate);
// The same, and a momentum of 0.95.
INGOT_API ingot_optimizer_desc ingot_muon(float rate);
// No decay and no clipping.
INGOT_API ingot_optimizer_desc ingot_sgd(float rate, float momentum);

// The method's name in files, such as "adamw"; NULL if there is no such method. It is static.
INGOT_API const char *ingot_optimizer_name(const ingot_optimizer_desc *desc);

// One tensor of the state that an optimizer keeps for a parameter.
typedef struct ingot_slot_info {
    const char *name; // in files, and as an arena of a plan: "moment1", say. It is static.
    ingot_slot slot;  // for ingot_params_read and ingot_params_write
    ingot_dtype dtype;
    ingot_shape shape;
    INGOT_RESERVED;
} ingot_slot_info;

// Describes the `index`th state tensor that an optimizer with `desc` keeps for a parameter with
// `param`. Returns false past the last, and for a parameter that is not trained.
INGOT_API bool ingot_optimizer_slot(const ingot_optimizer_desc *desc, const ingot_param_desc *param,
                                    size_t index, ingot_slot_info *info);

// `desc` is required. A store has one optimizer at a time. It allocates nothing until it is first
// compiled into a plan or stepped. A parameter that is declared after that joins it at the next
// compilation or step, with a state of zeros, unless the optimizer is in a cluster or has been
// recorded by ingot_plan_record. Make an INGOT_ADAMW8 optimizer before the store is allocated if
// layers that share an input have sizes that 64 does not divide.
INGOT_API ingot_status ingot_optimizer_new(ingot_params *params, const ingot_optimizer_desc *desc,
                                           ingot_optimizer **optimizer);
// Releases the caller's reference. The optimizer lives on until its plans are freed.
INGOT_API void ingot_optimizer_free(ingot_optimizer *optimizer);

INGOT_API ingot_params *ingot_optimizer_params(const ingot_optimizer *optimizer);
// The settings in force, owned by the optimizer.
INGOT_API const ingot_optimizer_desc *ingot_optimizer_get_desc(const ingot_optimizer *optimizer);

// Sets the learning rate of the steps submitted from now on.
INGOT_API ingot_status ingot_optimizer_set_rate(ingot_optimizer *optimizer, float rate);
// Sets all the settings of those steps. The method and `muon_scaling` must stay the same.
INGOT_API ingot_status ingot_optimizer_set_desc(ingot_optimizer *optimizer,
                                                const ingot_optimizer_desc *desc);
// Makes a parameter group of those that `names` selects, as in ingot_params_freeze. The group's
// learning rate is the optimizer's times `rate_factor`. `weight_decay` applies to all of its
// parameters, even vectors; with INGOT_AUTO, they decay as they would outside any group. If groups
// overlap, the latest call wins.
INGOT_API ingot_status ingot_optimizer_set_group(ingot_optimizer *optimizer, const char *names,
                                                 float rate_factor, float weight_decay);

// Submits one step, and returns at once. ingot_submit does this for a plan with an optimizer.
INGOT_API ingot_status ingot_optimizer_step(ingot_optimizer *optimizer);
// Submits a step for only the parameters that `names` select. The others and their gradients stay
// as they are, and do not count in the norm. Each parameter's bias correction follows its own
// number of updates. It is refused in a cluster, and in f16, where all gradients share one loss
// scale.
INGOT_API ingot_status ingot_optimizer_step_some(ingot_optimizer *optimizer,
                                                 const char *const *names, size_t count);

typedef struct ingot_optimizer_state {
    int64_t steps;         // steps that updated the weights
    int64_t skipped_steps; // steps that were skipped
    int64_t steady_steps;  // steps since the last skip, or since the loss scale last grew
    float gradient_norm;   // of the last step, before clipping; not finite if it was skipped
    float loss_scale;      // 1 unless the precision is f16
    INGOT_RESERVED;
} ingot_optimizer_state;

// Waits for the steps submitted so far.
INGOT_API ingot_status ingot_optimizer_get_state(ingot_optimizer *optimizer,
                                                 ingot_optimizer_state *state);
// Together with the state tensors, which ingot_params_write sets, this continues an earlier run
// exactly. Every parameter then counts as updated `steps` times.
INGOT_API ingot_status ingot_optimizer_set_state(ingot_optimizer *optimizer,
                                                 const ingot_optimizer_state *state);

// Gets the number of updates of one trained parameter, which decides its bias correction. It waits
// for the steps submitted so far.
INGOT_API ingot_status ingot_optimizer_get_steps(ingot_optimizer *optimizer, const char *name,
                                                 int64_t *steps);
// Sets that number for the parameters that `names` selects.
INGOT_API ingot_status ingot_optimizer_set_steps(ingot_optimizer *optimizer, const char *names,
                                                 int64_t steps);

INGOT_END_DECLS

#endif
