// ZeRO-3: a store whose weights and gradients, like its optimizer's state, are scattered over the
// ranks. State that graphs assign to stays whole.
//
// Each run of joined parameters is a bucket, or several if it is large, and a rank keeps one shard
// of each bucket in every slot. Ops emit their launches on stand-ins for whole runs, and
// graph/staging.c replaces those with scratch copies, which the launches below fill and empty.
#ifndef IG_STORE_SCATTERED_H
#define IG_STORE_SCATTERED_H

#include "store/replicas.h"

// One slot of a run. Its size is padded so that every rank has an equal shard of it.
typedef struct ig_stand_in {
    ig_block block;
    struct ig_run *run;
    int slot;
} ig_stand_in;

typedef struct ig_run {
    ingot_params *params;
    const ig_param *head;
    size_t first_bucket, end_bucket;
    ig_stand_in values, copy16, gradients;
} ig_run;

// Gives buckets and shards to the parameters that have been laid out since the last call.
ingot_status ig_scatter_new_runs(ingot_params *params);

// What an op sees of a parameter's values, 16-bit copy or gradient, in any store.
ig_view ig_param_operand(const ingot_params *params, const ig_param *param, int slot);

// In these, `block` is that of a stand-in, and `copy` has its whole size.

// Adds the launches that all-gather it into `copy`. The 16-bit copy is rounded on the way.
ingot_status ig_add_gathering(const ig_block *block, ig_view copy, ig_launches *launches);
// Adds those that ready `copy` for launches that read weights, or that add to gradients.
ingot_status ig_add_fetching(const ig_block *block, ig_view copy, ig_launches *launches);
// After that, adds those that sum the ranks' gradients into their shards.
ingot_status ig_add_summing(const ig_block *block, ig_view copy, ig_launches *launches);

// A snapshot is a copy of this rank's shards of the trained weights, in host memory. Once it is
// reserved, ingot_params_read and ingot_params_write take it as IG_SLOT_SNAPSHOT.
INGOT_API ingot_status ingot_private_snapshot_reserve(ingot_params *params);
INGOT_API ingot_status ingot_private_snapshot_take(ingot_params *params);
INGOT_API ingot_status ingot_private_snapshot_restore(ingot_params *params);

#endif
