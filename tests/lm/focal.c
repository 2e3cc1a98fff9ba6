// The focal loss of Lin et al. (2017): a token counts for less the better it is known.
#include "objective/objective.h"

static void sum(const ig_forward *pass, ingot_tensor hidden, ig_targets targets,
                ingot_tensor *sums) {
    // Each is [tokens]. A token that is no target has a log probability of 0, and so adds nothing.
    ingot_tensor log_p = ingot_log_probabilities(ig_network_logits(pass, hidden), targets.labels);
    ingot_tensor one = ingot_constant(pass->graph, INGOT_F32, INGOT_SCALAR, &(float){1});
    ingot_tensor doubt = ingot_sub(one, ingot_exp(log_p));
    sums[0] = ingot_neg(ig_sum_over_targets(targets, ingot_mul(ingot_mul(doubt, doubt), log_p)));
    sums[1] = ingot_neg(ig_sum_over_targets(targets, log_p));
}

static double divisor(const ig_packed_step *step) {
    return (double)step->targets;
}

const ig_objective ig_focal = {
    .schema = {INGOT_OBJECTIVE_SFT, ig_supervised_forms},
    .measures = {{"loss"}, {"cross_entropy", "Cross-entropy"}},
    .sum = sum,
    .divisor = divisor,
};
