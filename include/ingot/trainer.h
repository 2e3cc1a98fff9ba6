// Training a language model on a data set, and measuring its loss on one.
//
// A step takes a batch of examples, packs them into passes (micro-batches) that fit the memory, and
// updates the weights once. The data set's objective gives the loss, which for
// supervised fine-tuning is the mean over all of the step's target tokens.
#ifndef INGOT_TRAINER_H
#define INGOT_TRAINER_H

#include "ingot/dataset.h"
#include "ingot/generator.h"
#include "ingot/model.h"
#include "ingot/plan.h"
#include "ingot/samples.h"

INGOT_BEGIN_DECLS

typedef struct ingot_trainer ingot_trainer;

// The learning rate's schedule after the warm-up. The first two decay so that they would reach zero
// one step after the last.
typedef enum ingot_schedule {
    INGOT_SCHEDULE_COSINE = 0,
    INGOT_SCHEDULE_LINEAR,
    INGOT_SCHEDULE_CONSTANT,
} ingot_schedule;

// Which step's weights a run ends with.
typedef enum ingot_keep {
    INGOT_KEEP_AUTO = 0, // BEST with held-out data, or what a resumed run had
    INGOT_KEEP_BEST,     // the step with the lowest held-out loss, which may be step 0
    INGOT_KEEP_LAST,
} ingot_keep;

// Whether the sequences of a step compute their common prefixes, such as a system prompt, only
// once. This changes the result only by rounding. Training steps with LoRA dropout never share, nor
// does data in which sharing would save under 2% of the tokens.
typedef enum ingot_sharing {
    INGOT_SHARING_AUTO = 0, // ON, or what a resumed run had
    INGOT_SHARING_ON,
    INGOT_SHARING_OFF,
} ingot_sharing;

// Whether to keep tensors in host memory, as ingot_offloaded lists them.
typedef enum ingot_offload {
    INGOT_OFFLOAD_AUTO = 0, // where that is the quickest way to fit; never on an integrated GPU
    INGOT_OFFLOAD_ON,       // up to the optimizer's state, and more if the run needs that to fit
    INGOT_OFFLOAD_OFF,
} ingot_offload;

// Gives a finite `reward` to one of the model's answers. `record` is the JSON text of the record
// that held the prompt. Returning false makes ingot_trainer_run write a checkpoint and return
// INGOT_ERROR_CANCELLED.
typedef bool (*ingot_reward_fn)(void *user, const char *record, const ingot_generation *answer,
                                double *reward);

// How GRPO samples answers and rewards them. Give exactly one of the first three fields. The
// trainer's `batch_size` counts prompts, and its `max_tokens`, where 0 is 256, limits an answer.
// The held-out loss is minus the mean reward of greedy answers.
typedef struct ingot_grpo_desc {
    const char *reward; // a metric of answers.h: 1 for a right answer, and 0 for a wrong one
    // A program and its arguments, ending in NULL. Each rank starts it once, without a shell. It
    // reads a line of JSON for each answer, and writes a line with a number for each.
    const char *const *reward_command;
    ingot_reward_fn on_reward;
    void *user;
    double reward_timeout; // the seconds that the program may take over one answer; 0 is 60
    int64_t group_size;    // answers to each prompt; 0 is 8
    INGOT_RESERVED;
} ingot_grpo_desc;

// Zero does not select a default in most fields, so start from ingot_trainer_defaults(). AUTO below
// means INGOT_AUTO.
typedef struct ingot_trainer_desc {
    int64_t batch_size; // examples in a step; an epoch's last batch may be short
    int64_t steps;      // runs as many epochs as this needs; AUTO follows `epochs`
    int64_t epochs;     // AUTO is one, or up to five to reach 100 steps
    bool shuffle;
    uint64_t seed; // decides the order of the examples

    double rate;
    ingot_schedule schedule;
    int64_t warmup;      // warm-up step n uses n / warmup of the rate; AUTO is 3% of the steps
    double weight_decay; // not applied to tensors of one dimension
    double clip;         // the largest global gradient norm; 0 turns clipping off

    // The maximum number of tokens in one pass, where a shared token counts once. It changes memory
    // and speed, and changes the result only by rounding or by dropout's draws. AUTO is the
    // largest useful size that fits `memory_bytes`.
    int64_t micro_tokens;
    // Gradient checkpointing. 1 computes each layer again in the backward pass, which takes about a
    // quarter more time and far less memory, and 0 does not. AUTO does so for as few layers or MLPs
    // as make the run fit, or for more if larger passes then save more time than that costs.
    int recompute;
    uint64_t memory_bytes; // the device memory to stay within; 0 is nine tenths of what is free

    // Held-out examples, evaluated before the first step, after the last, and after every
    // `eval_every` steps unless that is 0. AUTO is a tenth of the run if the best step is kept or
    // there is a `patience`, and otherwise 0. Optional.
    const ingot_dataset *eval_data;
    int64_t eval_every;

    // The folder for metrics.jsonl, report.html, checkpoints and the trained model. NULL writes
    // nothing.
    const char *out;
    bool overwrite;     // replace the work that `out` already holds
    bool resume;        // continue from the checkpoint in `out`, or from the start if it has none
    int64_t save_every; // steps between checkpoints; AUTO is every ten minutes, 0 is none
    bool convert;       // save the trained model in `dtype`, as in ingot_model_save_desc
    ingot_dtype dtype;
    // How many prompts from the data the trained model continues in report.html, which then quotes
    // the data. The default is 0.
    int64_t samples;

    // Plans without allocating, downloading or writing anything. Such a trainer reports its
    // settings, memory and plans, and cannot step. If nothing fits, it gives the smallest plan.
    bool dry_run;

    // Optional. Divides each step's sequences among these ranks, balanced by tokens. Creating the
    // trainer is then collective, as are its steps, runs and checkpoints. Only rank 0 writes to
    // `out`, and every rank's reports describe the whole step.
    ingot_cluster *cluster;
    bool shard_optimizer; // as in ingot_plan_desc

    // Early stopping: stop after this many evaluations in a row without improvement; 0 never stops.
    int64_t patience;
    // Keeping the best step holds a copy of the trained weights, in f32, in the host's memory.
    ingot_keep keep;
    ingot_sharing share_prefixes; // in training and on the held-out data

    // Optional, as in answers.h. The model answers the prompts of `eval_data` greedily, before the
    // first step and with the weights that are kept, in the memory of the activations. That data
    // needs the purpose INGOT_FOR_BOTH. Only rank 0 generates.
    const char *metric;
    int64_t max_tokens;           // of an answer; 0 follows the data
    ingot_progress_fn on_scoring; // optional
    void *user;

    // DPO's inverse temperature, where 0 means 0.1; or GRPO's weight on the KL divergence from the
    // model that the run starts with.
    double beta;
    const ingot_grpo_desc *grpo; // for that objective alone, which needs it

    // The host memory that offloading may pin; 0 is nine tenths of what is free, within a
    // container's limit, divided among the machine's ranks.
    uint64_t host_memory_bytes;
    ingot_offload offload;
    // INGOT_ADAMW, INGOT_ADAMW8 or INGOT_MUON, with the other settings of ingot_muon(). Muon takes
    // the matrices of the linear layers or of their adapters.
    ingot_optimizer_method optimizer;

    // Set this to 1 for ZeRO-3, as in ingot_params_shard. It needs a `cluster`, and a model that is
    // not yet loaded. The model then stays sharded: it cannot generate, and so takes no `metric`.
    uint64_t shard_weights;
    INGOT_RESERVED_LESS(11);
} ingot_trainer_desc;

// Settings that give a good run for this model: a fine-tune, an adapter or fresh weights.
INGOT_API ingot_trainer_desc ingot_trainer_defaults(const ingot_model *model);
// The same for the objective of `data`, which may call for another rate or batch size. NULL data
// stands for supervised fine-tuning.
INGOT_API ingot_trainer_desc ingot_trainer_defaults_for(const ingot_model *model,
                                                        const ingot_dataset *data);

// Checks the settings, data, folder and memory, loads the weights and compiles every plan, so that
// nothing is allocated later. The trainer holds references to the model, the data sets and the
// cluster, and the data must not change while it exists. A NULL desc stands for the defaults. A
// model has one trainer at a time, not counting dry runs.
//
// To train only some layers, first call ingot_params_freeze on the model's store. A run resumes
// only with the same ones frozen.
//
// A dry run may have NULL `data`: it then plans for full batches of the longest examples that the
// model takes, up to 2,048 tokens.
INGOT_API ingot_status ingot_trainer_new(ingot_model *model, const ingot_dataset *data,
                                         const ingot_trainer_desc *desc, ingot_trainer **trainer);
INGOT_API void ingot_trainer_free(ingot_trainer *trainer);

// The settings in force, with `steps`, `epochs`, `warmup`, `eval_every`, `keep`, `micro_tokens`,
// `recompute`, `share_prefixes` and the two budgets worked out. `recompute` is 1 if anything is
// recomputed. Owned by the trainer.
INGOT_API const ingot_trainer_desc *ingot_trainer_get_desc(const ingot_trainer *trainer);
// The device memory of the whole run.
INGOT_API ingot_plan_memory ingot_trainer_get_memory(const ingot_trainer *trainer);

// How a run saves memory. Each changes its result only by rounding, or by dropout's draws.
typedef struct ingot_savings {
    int64_t recomputed_layers; // the backward pass computes the first so many layers again,
    int64_t recomputed_mlps;   // and the MLPs of so many layers after those
    int64_t chunk_tokens; // an MLP takes at most so many tokens at once; 0 if there is no limit
    // An estimate of a step's time over its time with unlimited memory; NaN if there is no such
    // step, because a tensor would be too large.
    double slowdown;
    ingot_offloaded offloaded;
    INGOT_RESERVED;
} ingot_savings;

INGOT_API ingot_savings ingot_trainer_get_savings(const ingot_trainer *trainer);

// The trainer's plans, which it owns; NULL past the last. The first is the training plan for a full
// pass, with the optimizer's step, so profiling it changes the weights. They are all freed once
// ingot_trainer_run has saved the model, so that generation can use their memory. With a `metric`,
// they are also made anew before the first step.
INGOT_API ingot_plan *ingot_trainer_plan(ingot_trainer *trainer, size_t index);

typedef struct ingot_step_report {
    int64_t step;  // from 1; 0 before the first
    int64_t steps; // steps in the run; after an early stop, the step at which it stopped
    double epoch;  // how much of the data has been seen: 1 at the end of the first epoch
    double loss;
    double gradient_norm; // before clipping
    double rate;
    bool skipped;            // the gradients were not finite, so the weights were left as they were
    int64_t tokens;          // padding not counted
    int64_t passes;          // on this rank
    double seconds;          // this step's time, without any evaluation or checkpoint
    bool evaluated;          // `eval_loss` was measured after this step
    double eval_loss;        // after ingot_trainer_run, the loss of the weights as they were saved
    bool saved;              // a checkpoint was written after this step
    int64_t skipped_steps;   // in the whole run so far
    int64_t best_step;       // the step with the lowest held-out loss so far, or -1
    int64_t kept_step;       // the step whose weights would be saved if the run ended here
    double first_eval_loss;  // from before step 1; NaN if that is not known
    int64_t total_tokens;    // the sum of `tokens` over the whole run so far
    int64_t computed_tokens; // the same, with a token that sequences shared counted once
    // With a `metric`, the share of right answers before step 1, and after ingot_trainer_run that
    // of the weights as they were saved. Each is NaN while it is not known.
    double first_accuracy, accuracy;
    INGOT_RESERVED_LESS(7);
} ingot_step_report;

// The report of the last step that was taken, by this trainer or by the run that it resumed. No
// steps are left when `step` equals `steps`. Owned by the trainer, and kept up to date.
INGOT_API const ingot_step_report *ingot_trainer_get_report(const ingot_trainer *trainer);

// A number that an objective reports beside its loss, such as DPO's margin. Each value is NaN while
// it is not known.
typedef struct ingot_measure {
    const char *name;        // its key in metrics.jsonl
    double value;            // of the last step
    double eval_value;       // measured with the last `eval_loss`
    double first_eval_value; // measured with `first_eval_loss`
    bool share;              // it is a share of the examples, from 0 to 1
    INGOT_RESERVED;
} ingot_measure;

// NULL past the last. Owned by the trainer, and kept up to date. After a resume, only rank 0 knows
// the values from before it.
INGOT_API const ingot_measure *ingot_trainer_get_measure(const ingot_trainer *trainer,
                                                         size_t index);

// Takes the next step and waits for it. It then evaluates, and writes metrics and a checkpoint, if
// they are due. Returns INGOT_ERROR_NUMERIC if many steps in a row were skipped. It never saves the
// model, so end a loop of these calls with ingot_trainer_run, which does.
INGOT_API ingot_status ingot_trainer_step(ingot_trainer *trainer);

// Called after each step, and with `eval_data` for step 0 too. Return false to cancel.
typedef bool (*ingot_step_fn)(void *user, const ingot_step_report *report);

// Takes the remaining steps and saves the kept step's weights to `out`. The model then holds those
// weights, as they were saved. If it is cancelled, it writes a checkpoint instead and returns
// INGOT_ERROR_CANCELLED, and may then be called again. `on_step` is optional, and may generate from
// the model.
INGOT_API ingot_status ingot_trainer_run(ingot_trainer *trainer, ingot_step_fn on_step, void *user);

// Returns the samples that the finished run put in its report, or NULL. The caller must free them.
INGOT_API ingot_samples *ingot_trainer_take_samples(ingot_trainer *trainer);

// Writes a checkpoint to `out` now. An older one is removed only once the new one is complete.
INGOT_API ingot_status ingot_trainer_checkpoint(ingot_trainer *trainer);

typedef struct ingot_evaluate_desc {
    int64_t micro_tokens;          // the most tokens in one pass; 0 or AUTO lets Ingot choose
    uint64_t memory_bytes;         // 0 is nine tenths of what is free
    ingot_progress_fn on_progress; // optional
    void *user;
    ingot_sharing share_prefixes;
    INGOT_RESERVED_LESS(1);
} ingot_evaluate_desc;

typedef struct ingot_evaluation {
    double loss; // the objective's: for SFT, the mean over the target tokens
    int64_t targets;
    INGOT_RESERVED;
} ingot_evaluation;

INGOT_API ingot_status ingot_evaluate(ingot_model *model, const ingot_dataset *data,
                                      const ingot_evaluate_desc *desc, ingot_evaluation *result);

INGOT_END_DECLS

#endif
