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

static const ig_objective next_token = {ig_supervised_forms, {"loss"}, sum, divisor};

ingot_status ingot_dataset_new(const ingot_tokenizer *tokenizer, const ingot_dataset_desc *desc,
                               ingot_dataset **dataset) {
    return ig_dataset_new(tokenizer, (ig_reading){next_token.forms, &next_token, desc}, dataset);
}
