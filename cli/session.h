// What a command has opened, by its flags. The session owns all of it, so a command may return at
// any point.
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "flags.h"
#include "ingot/ingot.h"
#include "progress.h"

typedef struct session {
    options flags;
    ingot_cluster *cluster; // NULL for one process alone
    ingot_device *device;
    ingot_model *model;
    ingot_dataset *data, *eval_data;
    ingot_trainer *trainer;
    ingot_generator *generator;
    ingot_grpo_desc grpo;
    char **reward_words; // of --reward-command
    meter download, scoring;
} session;

// Joins the other ranks if a launcher started this process, and keeps all but the first quiet.
outcome join_cluster(session *run);
// After a failure, ends every rank, since the others may be waiting for this one.
void stop_cluster(const session *run, outcome result);
outcome open_device(session *run);
// The CPU, for a command that computes nothing.
outcome open_host(session *run);
ingot_model_desc model_from_flags(session *run, bool trainable);
outcome open_model(session *run, bool trainable);
// The model's tokenizer, which it must have.
outcome need_tokenizer(const session *run, const ingot_tokenizer **tokenizer);
// That of --system, or else the one that the model was trained with. NULL if there is none.
const char *system_prompt(const session *run);

// Frees the model and all that was made from it, and keeps the device.
void close_model(session *run);
void close_session(session *run);

// These write a line each on standard error.
void describe_device(const session *run);
void describe_model(const session *run);

// For tokens and examples that the command makes up: a number below `bound`.
uint32_t draw(uint64_t *state, uint32_t bound);

#endif
