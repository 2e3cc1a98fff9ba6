// Sampling answers to prompts between training steps, and rewarding them. The generator uses the
// weights that are being trained, and lives in the training plan's scratch memory.
#ifndef IG_TRAIN_SAMPLER_H
#define IG_TRAIN_SAMPLER_H

#include "generate/generator.h"
#include "train/rewards.h"

// Zero it, then set the first five fields and start `rewards`.
typedef struct ig_sampler {
    ingot_model *model;
    ingot_cluster *cluster;
    int64_t max_tokens, max_length; // of an answer, and of that with its prompt
    int64_t slots;                  // on this rank
    ig_rewards rewards;
    ig_loan *loan;
    ingot_generator *generator;
} ig_sampler;

ig_generator_needs ig_sampler_needs(const ig_sampler *sampler);
// Makes the generator, unless it has one.
ingot_status ig_sampler_open(ig_sampler *sampler, const ingot_plan *lender);
// Call it before the lender is freed.
void ig_sampler_close(ig_sampler *sampler);
void ig_sampler_free(ig_sampler *sampler);

// Some prompts, each with its answers side by side. Zero it, then set the first six fields.
typedef struct ig_round {
    const ingot_dataset *data;
    const size_t *indices; // of the prompts
    size_t count, group;   // prompts, and answers to each
    double temperature;
    uint64_t seed;

    ingot_prompt **prompts;
    double *rewards, *lengths; // of each answer; they are doubles for ingot_cluster_sum
    double *ids;               // `max_tokens` for each answer
} ig_round;

// Collective. Each rank answers some of the prompts, and all get every answer. The results depend
// only on the round and the weights. Free `round` even if this fails.
ingot_status ig_sampler_play(ig_sampler *sampler, ig_round *round);
void ig_round_free(ig_round *round);

#endif
