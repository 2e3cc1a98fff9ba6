// Staging: a plan's launches work on device memory, wherever their tensors live between uses.
//
// A range that lives elsewhere, on the host or in shards over the ranks, is fetched into a scratch
// block ahead of each run of launches that use it, and is sent back if they wrote it. An input of a
// recomputed region may likewise wait on the host between the forward and the backward pass.
#ifndef IG_GRAPH_STAGING_H
#define IG_GRAPH_STAGING_H

#include "graph/lower.h"

// Adds the transfers to the emitter's launches, and their blocks. Gives the cost of the time that
// the device is expected to wait for them.
double ig_stage(ig_emitter *emitter);

// Fetches `home` into `copy`, or sends the copy back.
ig_launch ig_transfer_launch(bool outward, ig_view home, ig_view copy);

// An estimate of the time that a launch on blocks takes, counted in a matmul's floating-point
// operations. It is for comparing plans and for starting transfers early enough.
double ig_launch_cost(const ig_launch *launch);

#endif
