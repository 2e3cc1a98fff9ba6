// Rewarding answers: by a metric, by the caller's function, or by a program.
#ifndef IG_TRAIN_REWARDS_H
#define IG_TRAIN_REWARDS_H

#include "base/file.h"
#include "base/process.h"
#include "ingot/answers.h"
#include "ingot/trainer.h"

typedef struct ig_rewards {
    ingot_grpo_desc desc;
    ig_names texts; // what that points to
    ingot_metric *metric;
    ig_process *program;
} ig_rewards;

// Checks and copies `desc`, and starts its program unless this is a dry run. Free `rewards` even if
// this fails.
ingot_status ig_rewards_init(ig_rewards *rewards, const ingot_grpo_desc *desc, bool dry_run);
void ig_rewards_free(ig_rewards *rewards);

// Gives `status`, with a message that names `reward` where it named `metric`.
ingot_status ig_rewards_blame(ingot_status status);

// Gives a finite reward to each answer. A program that fails is ended, and a later call starts it
// again.
ingot_status ig_rewards_give(ig_rewards *rewards, const ingot_answer *answers, size_t count,
                             double *given);

#endif
