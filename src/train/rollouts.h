// The steps of an objective that learns from the model's own answers: each samples a group of
// answers to some prompts, rewards them, and trains on them once.
#ifndef IG_TRAIN_ROLLOUTS_H
#define IG_TRAIN_ROLLOUTS_H

#include "train/job.h"
#include "train/sampler.h"

typedef struct ig_rollouts {
    ig_sampler sampler;
    ig_batches *prompts; // of each step
    const ingot_trainer_desc *settings;
    ingot_dataset *largest; // a stand-in for the largest step there can be, which is planned for
    ig_batches answers;     // for the runner: of that stand-in, but during a step of its answers
    int64_t idle_steps;     // in a row up to now, in which no answer had a weight
    bool unrewarded;        // the last call failed before it changed any weight
} ig_rollouts;

// Checks the rewards against every record, and points the settings to a copy of their `grpo`. Free
// `rollouts` even if this fails.
ingot_status ig_rollouts_new(ingot_model *model, ig_batches *prompts, ingot_trainer_desc *settings,
                             ig_rollouts **rollouts);
void ig_rollouts_free(ig_rollouts *rollouts);

// These are collective. `runner` trains on the rollouts' `answers`.

// As ig_runner_step.
ingot_status ig_rollouts_step(ig_rollouts *rollouts, ig_runner *runner, int64_t step,
                              ig_step_result *result);
// Measures one greedy answer to each held-out prompt. The loss is minus their mean reward.
ingot_status ig_rollouts_evaluate(ig_rollouts *rollouts, const ig_runner *runner,
                                  double measures[IG_MOST_MEASURES]);

#endif
