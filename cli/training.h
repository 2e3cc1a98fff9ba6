// What `train`, `plan` and `bench` share on the way to a trainer.
#ifndef CLI_TRAINING_H
#define CLI_TRAINING_H

#include "session.h"

// Opens the device, model and data, and makes the trainer that the flags ask for.
outcome prepare_trainer(session *run, bool dry_run);

// Applies --memory, --micro-tokens and --recompute.
void set_memory(const options *given, ingot_trainer_desc *desc);

// Makes the session's data: `count` examples of random tokens, with lengths drawn evenly.
outcome make_random_data(session *run, size_t count, size_t shortest, size_t longest);

#endif
