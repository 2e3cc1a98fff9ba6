// An objective: what a run minimizes. Each is a file in this folder.
//
// It says how records become sequences, and what those add to the loss. The trainer does the rest:
// batches, passes, memory, ranks, checkpoints and the report. docs/internals/adding-an-objective.md
// has an example.
#ifndef IG_OBJECTIVE_OBJECTIVE_H
#define IG_OBJECTIVE_OBJECTIVE_H

#include "data/forms.h"
#include "data/packing.h"
#include "ingot/trainer.h"
#include "model/network.h"

enum { IG_MOST_MEASURES = 8 };

// What each row of a pass predicts. Both are [tokens].
typedef struct ig_targets {
    ingot_tensor labels; // the token's successor, or INGOT_IGNORE_LABEL
    // Where sequences share rows, the f32 number of them for which each label is a target. Absent
    // if they share none.
    ingot_tensor weights;
} ig_targets;

// Adds up a value of each row, once for each sequence in which the row has a target. The values of
// rows without a label must be 0.
static inline ingot_tensor ig_sum_over_targets(ig_targets targets, ingot_tensor values) {
    return ingot_sum(targets.weights.graph ? ingot_mul(values, targets.weights) : values,
                     INGOT_ALL_AXES);
}

// Where a step's sequences lie in one pass. There is a slot for each sequence that a step can have.
// The slot of one that is in another pass, or in none, points to row 0, and its result is not used.
typedef struct ig_slots {
    ingot_tensor labels;        // i32 [tokens], as in ig_targets
    ingot_tensor ends;          // i32 [tokens]: one past the last row of each row's subtree
    ingot_tensor firsts, lasts; // i32 [slots]: the rows of a sequence's first and last tokens
    // Where the model learns from its own answers with a `beta` above 0, this pass through the
    // weights that the run started from; otherwise NULL.
    const ig_forward *start;
} ig_slots;

// f32 [slots, tokens]: 1 where the row is one of the sequence's tokens, and 0 elsewhere.
ingot_tensor ig_slot_rows(ig_slots slots);
// f32 [slots, 1]: the sum of `values` [tokens] over each sequence's rows.
ingot_tensor ig_slot_sums(ig_slots slots, ingot_tensor values);

// A `pool` that gives what the model's head for classes or for embeddings does.
ingot_tensor ig_pool_by_head(const ig_forward *pass, const ingot_model *model, ingot_tensor hidden,
                             ig_slots slots);

// A whole step, however it is cut into passes and shared among ranks. Every tensor is f32, and is 0
// where the step lacks that example or the example that sequence.
typedef struct ig_pooled_step {
    const ingot_model *model;
    const ingot_trainer_desc *settings; // NULL where there is no trainer
    ingot_tensor values;                // [examples, sequences, width]: what `pool` gave
    ingot_tensor present;               // [examples, sequences]: 1 for each that is there
    ingot_tensor numbers;               // [examples]: from the objective's `number`
    ingot_tensor reference;             // with `has_reference`: `values` before the first step
} ig_pooled_step;

typedef struct ig_measure {
    const char *name;  // its key in metrics.jsonl
    const char *title; // in report.html; the loss needs none
    bool share;        // it is shown as a percentage
} ig_measure;

// The measures of an objective that has `weigh`. The trainer fills in the first two.
enum { IG_REWARD = 1, IG_LENGTH, IG_ENTROPY, IG_DIVERGENCE };

// It has either `sum`, or `pool` and `score`. Every other function is optional.
typedef struct ig_objective {
    ig_schema schema; // how a record becomes an example, whose sequences always share a step
    ig_measure measures[IG_MOST_MEASURES]; // the loss first
    // What a step's sums are divided by; NULL is its number of examples. It is of the whole step,
    // so that the result does not depend on how the step is cut into passes or shared among ranks.
    double (*divisor)(const ig_packed_step *step);

    // For a loss that adds up over tokens. Gives each measure's sum over the pass, as an f32
    // scalar. `hidden` is [tokens, width]. To keep the logits from being held whole, give
    // ig_network_logits straight to ingot_log_probabilities.
    void (*sum)(const ig_forward *pass, ingot_tensor hidden, ig_targets targets,
                ingot_tensor *sums);

    // For a loss of whole sequences. Gives f32 [slots, width], such as an embedding of each.
    ingot_tensor (*pool)(const ig_forward *pass, const ingot_model *model, ingot_tensor hidden,
                         ig_slots slots);
    // Gives each measure of each example, as f32 [examples]. They must be finite, and so must their
    // gradients, for missing examples too.
    void (*score)(const ig_pooled_step *step, ingot_tensor *measures);
    // A number that goes with example `index`, such as its class.
    ingot_status (*number)(const ingot_model *model, const ingot_dataset *data, size_t index,
                           float *number);
    bool couples_examples; // one example's score depends on the values of others
    bool has_reference;
    bool without_dropout; // it compares log probabilities, which an adapter's dropout would blur

    // For learning from the model's own answers. The data set then holds prompts, and a step's
    // examples are answers to them, each with its weight as a float in its note. This gives those
    // weights from the rewards of one prompt's answers. Its first pooled value is a log
    // probability.
    void (*weigh)(const double *rewards, size_t count, float *weights);

    bool has_beta; // it reads that setting
    bool writes;   // the trained model generates text, so it has samples and may have a `metric`
    // Changes the settings that ingot_trainer_defaults gives for supervised fine-tuning.
    void (*defaults)(const ingot_model_info *model, ingot_trainer_desc *settings);
    // Checks the settings and the data, and readies the model, before anything is planned or
    // loaded. `settings` is NULL in ingot_evaluate.
    ingot_status (*prepare)(ingot_model *model, const ingot_dataset *data,
                            ingot_trainer_desc *settings);
} ig_objective;

extern const ig_objective ig_sft, ig_classify, ig_embed, ig_dpo, ig_grpo;

// That which a data set was made for.
static inline const ig_objective *ig_objective_of(const ingot_dataset *data) {
    return (const ig_objective *)ig_dataset_reading(data)->schema;
}

static inline size_t ig_measure_count(const ig_objective *objective) {
    size_t count = 0;
    while (count < IG_MOST_MEASURES && objective->measures[count].name)
        count++;
    return count;
}

#endif
