// What the commands share on the way from the flags to data and a trainer.
#ifndef CLI_TRAINING_H
#define CLI_TRAINING_H

#include "session.h"

// Reading the data that the flags name, and describing it.

// The length that examples are cut to. Without --max-length it follows the data, so it may be
// longer after load_data than before.
outcome find_max_length(const session *run, size_t *length);
ingot_dataset_desc data_from_flags(const session *run);
// Reads --data, and holds out what the flags say.
outcome load_data(session *run);

// Whether it is for classes or embeddings, and so has no tokens to predict.
bool reads_whole_texts(const ingot_dataset *data);
// `pace` serves its progress callback.
ingot_evaluate_desc evaluation_from_flags(const session *run, meter *pace);

static inline bool has_reward(const options *given) {
    return given->reward.given || given->reward_command.given;
}

// Opens the device, model and data, and makes the trainer that the flags ask for.
outcome prepare_trainer(session *run, bool dry_run);
// Call it once the trainer exists, which may give the model a new head.
void describe_trained(const session *run);

ingot_sharing sharing_of(const options *given);
// Applies --memory, --micro-tokens, --recompute and --share-prefixes.
void set_memory(const options *given, ingot_trainer_desc *desc);

// Makes the session's data: `count` examples of random tokens, with lengths drawn evenly. They
// all start with the same `prompt` tokens, which are not trained on and fewer than `shortest`.
outcome make_random_data(session *run, size_t count, size_t shortest, size_t longest,
                         size_t prompt);

// Says what the run's trainer needs, and how it saves memory.
void describe_memory(const session *run);

#endif
