// What the ranks of a run settle among themselves. Rank 0 alone reads and writes the run's folder,
// so the others need not see it. Each of these is collective, and does nothing without a cluster.
#ifndef IG_TRAIN_RANKS_H
#define IG_TRAIN_RANKS_H

#include "model/model.h"
#include "train/checkpoint.h"
#include "train/job.h"

// Fails on every rank unless all have the same model, data and settings. The model is loaded, and
// the settings resolved.
ingot_status ig_ranks_compare(const ingot_model *model, const ingot_dataset *data,
                              const ingot_trainer_desc *settings);

// Gives every rank rank 0's `flag`, or with `any` whether it holds on any rank.
ingot_status ig_ranks_decide(ingot_cluster *cluster, bool any, bool *flag);

// Gives every rank the pass size and the savings of the rank with the least memory.
ingot_status ig_ranks_match_fit(ingot_cluster *cluster, ig_fit *fit);

typedef IG_ARRAY(size_t) ig_pass_sizes;
// Gives `step` as many passes as any rank's has, each as large as any rank's. Those that it gains
// hold only padding. It then points into `rows`.
ingot_status ig_ranks_match_passes(ingot_cluster *cluster, ig_packed_step *step,
                                   ig_pass_sizes *rows);

// Writes rank 0's `tensor` to a slot of the parameter `name` on every rank. The others give NULL.
// The slot has `shape`.
ingot_status ig_ranks_write(ingot_cluster *cluster, ingot_params *params, const char *name,
                            ingot_slot slot, ingot_shape shape, const ig_stored_tensor *tensor);

// Ends something that rank 0 did alone, with `status`, and for which it may have read sharded
// parameters. The others call it at once, and all get that status.
ingot_status ig_ranks_attend(ingot_cluster *cluster, ingot_params *params, ingot_status status);

#endif
