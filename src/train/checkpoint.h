// A checkpoint: one safetensors file with all that a run has changed.
// docs/guide/formats.md has its form.
#ifndef IG_TRAIN_CHECKPOINT_H
#define IG_TRAIN_CHECKPOINT_H

#include "formats/optimizer_state.h"
#include "ingot/trainer.h"
#include "model/manifest.h"

// Of checkpoints, and of the record of a run beside them.
#define IG_CHECKPOINT_VERSION 2

typedef struct ig_progress {
    ingot_step_report report;
    int64_t failures_in_a_row; // skipped steps that a smaller loss scale would not have saved
    double best_eval_loss;     // that of the report's best_step
    int64_t misses;            // evaluations since that one
} ig_progress;

typedef struct ig_run_state {
    ingot_params *params;
    ingot_optimizer *optimizer;
    // The f32 values of each trained parameter at the best step, under its own name. Empty unless
    // the run keeps that step, and on every rank but the first unless the weights are sharded.
    ig_state_tensors best;
    ig_progress progress;
} ig_run_state;

// The bytes of the tensors in a checkpoint of this model, with or without a best step of its own.
uint64_t ig_checkpoint_bytes(const ig_manifest *manifest, const ingot_optimizer_desc *optimizer,
                             bool with_best);

ingot_status ig_checkpoint_write(const char *path, const ig_run_state *run);

// INGOT_ERROR_FORMAT means that the file is damaged, and that nothing was changed.
ingot_status ig_checkpoint_read(const char *path, ig_run_state *run);

// Collective. Hands the other ranks the checkpoint that rank 0 has read from `path`.
ingot_status ig_checkpoint_share(ingot_cluster *cluster, const char *path, ig_run_state *run);

#endif
