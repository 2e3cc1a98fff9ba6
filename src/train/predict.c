// Running a classifier or an embedding model over a data set.
#include "train/assess.h"

#include "formats/json_scan.h"

#include <math.h>

static ingot_status check_finite(const ig_job *job, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return ig_fail(INGOT_ERROR_NUMERIC,
                           "the model's output is not finite: the weights are damaged, or "
                           "overflow %s",
                           job->recipe.model->info.precision);
    return INGOT_OK;
}

ingot_status ig_job_pool(ig_job *job, const ingot_evaluate_desc *desc, ig_take_values_fn *take,
                         void *user) {
    const ig_batches *batches = job->evaluation_batches;
    size_t examples = ingot_dataset_get_info(batches->data)->examples, done = 0;
    size_t each = ig_dataset_examples(batches->data)->most_sequences;
    for (int64_t step = 0;; step++) {
        if (desc && desc->on_progress && !desc->on_progress(desc->user, done, examples) &&
            done < examples)
            return ig_fail(INGOT_ERROR_CANCELLED, "it was cancelled after %zu examples", done);
        if (done == examples)
            return INGOT_OK;
        float *values;
        size_t width = ig_runner_example_width(job->evaluation) / each, sequences;
        IG_TRY(ig_runner_pool_step(job->evaluation, step, &values));
        for (size_t i = 0; i < batches->batch_size && done < examples; i++, done++) {
            IG_TRY(ingot_dataset_count_sequences(batches->data, done, &sequences));
            IG_TRY(check_finite(job, values + i * each * width, sequences * width));
            for (size_t j = 0; j < sequences; j++)
                IG_TRY(take(user, done, j, values + (i * each + j) * width, width));
        }
    }
}

size_t ig_index_of_largest(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

double ig_softmax(float *values, size_t count) {
    double largest = values[ig_index_of_largest(values, count)], sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(values[i] - largest);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(exp(values[i] - largest) / sum);
    return largest + log(sum);
}

typedef struct predicting {
    const ingot_model *model;
    ingot_prediction_fn on_prediction;
    void *user;
} predicting;

// The scores are those of the text-classification pipeline in transformers.
static ingot_status pass_on(void *user, size_t example, size_t sequence, float *values,
                            size_t count) {
    const predicting *p = user;
    ingot_prediction prediction = {example, sequence, values, count};
    if (p->model->info.class_count) {
        prediction.best = ig_index_of_largest(values, count);
        if (ig_model_picks_one_class(p->model))
            (void)ig_softmax(values, count);
        else if (!ig_slice_is(ig_json_member(p->model->json, "problem_type"), "regression"))
            for (size_t i = 0; i < count; i++)
                values[i] = 1 / (1 + expf(-values[i]));
    }
    if (!p->on_prediction(p->user, &prediction))
        return ig_fail(INGOT_ERROR_CANCELLED, "it was cancelled at example %zu", example + 1);
    return INGOT_OK;
}

static ingot_status run_job(ig_job *job, const ingot_evaluate_desc *desc, void *user) {
    return ig_job_pool(job, desc, pass_on, user);
}

static ingot_status predict(ingot_objective objective, ingot_model *model,
                            const ingot_dataset *data, const ingot_evaluate_desc *desc,
                            ingot_prediction_fn on_prediction) {
    if (!model || !data || !on_prediction || ig_objective_of(data)->schema.objective != objective)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "this needs a model, a data set for the objective %s and a callback",
                       ingot_objective_name(objective));
    return ig_run_evaluation(model, data, desc, run_job,
                             &(predicting){model, on_prediction, desc ? desc->user : NULL});
}

ingot_status ingot_predict(ingot_model *model, const ingot_dataset *data,
                           const ingot_evaluate_desc *desc, ingot_prediction_fn on_prediction) {
    return predict(INGOT_OBJECTIVE_CLASSIFY, model, data, desc, on_prediction);
}

ingot_status ingot_embed(ingot_model *model, const ingot_dataset *data,
                         const ingot_evaluate_desc *desc, ingot_prediction_fn on_prediction) {
    return predict(INGOT_OBJECTIVE_EMBED, model, data, desc, on_prediction);
}
