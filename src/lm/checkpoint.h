// A checkpoint: one safetensors file with all that a run has changed. docs/models.md has its form.
#ifndef IG_LM_CHECKPOINT_H
#define IG_LM_CHECKPOINT_H

#include "ingot/trainer.h"

// Of checkpoints, and of the record of a run beside them.
#define IG_CHECKPOINT_VERSION 1

typedef struct ig_progress {
    ingot_step_report report;
    int64_t failures_in_a_row; // skipped steps that a smaller loss scale would not have saved
} ig_progress;

ingot_status ig_checkpoint_write(const char *path, ingot_params *params, ingot_optimizer *optimizer,
                                 const ig_progress *progress);

// INGOT_ERROR_FORMAT means that the file is damaged, and that nothing was changed.
ingot_status ig_checkpoint_read(const char *path, ingot_params *params, ingot_optimizer *optimizer,
                                ig_progress *progress);

// Collective. Hands the other ranks the checkpoint that rank 0 has read from `path`.
ingot_status ig_checkpoint_share(ingot_cluster *cluster, const char *path, ingot_params *params,
                                 ingot_optimizer *optimizer);

#endif
