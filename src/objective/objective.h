// An objective: what a run minimizes. Each is a file in this folder.
//
// It says how records become sequences, and what a pass over some of those adds to the loss. The
// trainer does the rest: batches, passes, memory, ranks, checkpoints and the report.
#ifndef IG_OBJECTIVE_OBJECTIVE_H
#define IG_OBJECTIVE_OBJECTIVE_H

#include "data/forms.h"
#include "data/packing.h"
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

typedef struct ig_objective {
    // The columns that it reads, and how such a record becomes an example: one or more sequences,
    // which always share a step.
    const ig_data_form *forms;
    // The names of what it measures, the loss first. Each is a field of metrics.jsonl.
    const char *measures[IG_MOST_MEASURES];
    // Gives each measure's sum over the pass, as an f32 scalar. `hidden` is [tokens, width]. To
    // keep the logits from being held whole, give ig_network_logits straight to
    // ingot_log_probabilities.
    void (*sum)(const ig_forward *pass, ingot_tensor hidden, ig_targets targets,
                ingot_tensor *sums);
    // What a step's sums are divided by. It is of the whole step, so that the result does not
    // depend on how the step is cut into passes or shared among ranks.
    double (*divisor)(const ig_packed_step *step);
} ig_objective;

// That which a data set was made for.
static inline const ig_objective *ig_objective_of(const ingot_dataset *data) {
    return ig_dataset_reading(data)->objective;
}

#endif
