// Scoring the model's answers to the held-out prompts, before the first step and after the last.
#include "generate/generator.h"
#include "train/trainer.h"

#include <math.h>

static ingot_answers_desc scoring_of(const ingot_trainer *trainer) {
    const ingot_trainer_desc *settings = &trainer->settings;
    return (ingot_answers_desc){{settings->max_tokens},
                                .memory_bytes = trainer->memory.activations_bytes,
                                .metric = settings->metric,
                                .on_progress = settings->on_scoring,
                                .user = settings->user};
}

ingot_status ig_trainer_check_metric(const ingot_trainer *trainer) {
    const ingot_trainer_desc *settings = &trainer->settings;
    if (!settings->metric)
        return INGOT_OK;
    ingot_status status =
        ig_check_answerable(trainer->model, settings->eval_data, scoring_of(trainer));
    return status ? ig_fail_in(status, "scoring the held-out data") : INGOT_OK;
}

ingot_status ig_trainer_score(ingot_trainer *trainer, double *accuracy) {
    ingot_cluster *cluster = trainer->settings.cluster;
    ingot_status status = INGOT_OK;
    ig_trainer_release(trainer);
    if (ingot_cluster_get_info(cluster)->rank == 0) {
        ingot_answers_summary summary;
        status = ig_answer_prompts(trainer->model, trainer->settings.eval_data, scoring_of(trainer),
                                   true, &summary);
        *accuracy = status ? NAN : (double)summary.right / (double)summary.answers;
    }
    IG_TRY(ingot_cluster_agree(cluster, status));
    return ingot_cluster_broadcast(cluster, accuracy, sizeof *accuracy);
}
