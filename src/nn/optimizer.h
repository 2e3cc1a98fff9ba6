// The optimizer as a plan's update stage.
#ifndef IG_NN_OPTIMIZER_H
#define IG_NN_OPTIMIZER_H

#include "graph/params.h"
#include "ingot/optimizer.h"

struct ingot_optimizer {
    ingot_params *params;
    ingot_optimizer_desc desc;
    int holds;
    size_t segment_count; // that the launches cover
    ig_launches launches; // on blocks
    ig_program *program;  // once started
};

// Builds the launches, and sizes the store's `optimizer` block. Allocates no device memory.
ingot_status ig_optimizer_plan(ingot_optimizer *optimizer);
// Plans, allocates and records, unless that is done.
ingot_status ig_optimizer_start(ingot_optimizer *optimizer);

#endif
