// What the ranks of a run settle among themselves. Rank 0 alone reads and writes the run's folder,
// so the others need not see it. Each of these is collective, and does nothing without a cluster.
#ifndef IG_TRAIN_RANKS_H
#define IG_TRAIN_RANKS_H

#include "model/model.h"
#include "train/checkpoint.h"

// Fails on every rank unless all have the same model, data and settings. The model is loaded, and
// the settings resolved.
ingot_status ig_ranks_compare(const ingot_model *model, const ingot_dataset *data,
                              const ingot_trainer_desc *settings);

// Gives every rank rank 0's `flag`, or with `any` whether it holds on any rank.
ingot_status ig_ranks_decide(ingot_cluster *cluster, bool any, bool *flag);

// Writes rank 0's `tensor` to a slot of the parameter `name` on every rank. The others give NULL.
// The slot has `shape`.
ingot_status ig_ranks_write(ingot_cluster *cluster, ingot_params *params, const char *name,
                            ingot_slot slot, ingot_shape shape, const ig_stored_tensor *tensor);

// Ends something that rank 0 did alone, with `status`, and for which it may have read sharded
// parameters. The others call it at once, and all get that status.
ingot_status ig_ranks_attend(ingot_cluster *cluster, ingot_params *params, ingot_status status);

#endif
