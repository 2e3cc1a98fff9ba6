// Supervised fine-tuning: the mean cross-entropy of each target token, given those before it.
#include "objective/objective.h"

static void sum(const ig_forward *pass, ingot_tensor hidden, ig_targets targets,
                ingot_tensor *sums) {
    ingot_tensor logits = ig_network_logits(pass, hidden);
    sums[0] = targets.weights.graph ? ingot_neg(ig_sum_over_targets(
                                          targets, ingot_log_probabilities(logits, targets.labels)))
                                    : ingot_cross_entropy(logits, targets.labels, INGOT_REDUCE_SUM);
}

static double divisor(const ig_packed_step *step) {
    return (double)step->targets;
}

const ig_objective ig_sft = {
    .schema = {INGOT_OBJECTIVE_SFT, ig_supervised_forms, .chosen_for = IG_FOR_DECODERS},
    .measures = {{"loss"}},
    .divisor = divisor,
    .sum = sum,
    .writes = true,
};
