// A model's loss on a data set.
#include "train/job.h"
#include "train/schedule.h"

#include <math.h>

static ingot_status evaluate(const ig_job_desc *work, const ingot_evaluate_desc *desc,
                             ig_use_job_fn *use, void *user) {
    const ig_fit asked = {.limit = (size_t)desc->micro_tokens, .budget = desc->memory_bytes};
    ig_fit fit = asked;
    IG_TRY(ig_job_fit(work, false, &fit));
    IG_TRY(ig_job_load(work, asked, &fit));
    ig_job job;
    ingot_status status = ig_job_compile(work, &fit, false, &job);
    if (!status)
        status = use(&job, desc, user);
    ig_job_free(&job);
    return status;
}

ingot_status ig_run_evaluation(ingot_model *model, const ingot_dataset *data,
                               const ingot_evaluate_desc *desc, ig_use_job_fn *use, void *user) {
    IG_TRY(IG_CHECK_RESERVED(ingot_evaluate_desc, desc));
    ingot_evaluate_desc options = desc ? *desc : (ingot_evaluate_desc){0};
    if (options.micro_tokens == INGOT_AUTO)
        options.micro_tokens = 0;
    if (options.micro_tokens < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the tokens in a pass cannot be negative");
    IG_TRY(ig_schedule_check_sharing(options.share_prefixes));
    if (ig_objective_of(data)->prepare)
        IG_TRY(ig_objective_of(data)->prepare(model, data, NULL));
    IG_TRY(ig_job_check_data(model, data, "the data", NULL));

    ig_batches batches;
    ingot_status status = ig_job_evaluation_batches(
        model, data, NULL, options.share_prefixes,
        (size_t)ingot_trainer_defaults_for(model, data).batch_size, &batches);
    if (!status)
        status =
            evaluate(&(ig_job_desc){.model = model, .evaluation = &batches}, &options, use, user);
    ig_batches_free(&batches);
    return status;
}

static ingot_status find_loss(ig_job *job, const ingot_evaluate_desc *desc, void *result) {
    ingot_evaluation found;
    IG_TRY(
        ig_job_evaluate(job, desc->on_progress, desc->user, &found, (double[IG_MOST_MEASURES]){0}));
    if (!isfinite(found.loss))
        return ig_fail(INGOT_ERROR_NUMERIC,
                       "the loss is not finite: the weights are damaged, or overflow %s",
                       job->recipe.model->info.precision);
    *(ingot_evaluation *)result = found;
    return INGOT_OK;
}

ingot_status ingot_evaluate(ingot_model *model, const ingot_dataset *data,
                            const ingot_evaluate_desc *desc, ingot_evaluation *result) {
    if (result)
        *result = (ingot_evaluation){0};
    if (!model || !data || !result)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_evaluate needs a model, data and a result");
    if (ig_objective_of(data)->schema.input_forms &&
        ig_dataset_reading(data)->desc->purpose == INGOT_FOR_GENERATION)
        return ig_fail(INGOT_ERROR_ARGUMENT, "texts that were read alone have no loss");
    return ig_run_evaluation(model, data, desc, find_loss, result);
}
