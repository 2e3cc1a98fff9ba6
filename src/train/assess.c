// Measuring a classifier: its accuracy, each class's F1, and the confusion matrix.
#include "train/assess.h"

#include <stdlib.h>

typedef struct assessing {
    ingot_assessment shown; // first, so that the public pointer is also this one
    ingot_class_score *classes;
    uint64_t *confusion;
    json_t *names; // that the classes point into
    const ingot_model *model;
    const ingot_dataset *data;
} assessing;

void ingot_assessment_free(ingot_assessment *assessment) {
    assessing *a = (assessing *)assessment;
    if (!a)
        return;
    free(a->classes);
    free(a->confusion);
    json_decref(a->names);
    free(a);
}

static ingot_status count_example(void *user, size_t example, size_t sequence, float *logits,
                                  size_t count) {
    (void)sequence;
    assessing *a = user;
    float number;
    IG_TRY(ig_objective_of(a->data)->number(a->model, a->data, example, &number));
    size_t label = (size_t)number;
    a->confusion[label * count + ig_index_of_largest(logits, count)]++;
    double own = logits[label];
    a->shown.loss += (ig_softmax(logits, count) - own) / (double)a->shown.examples;
    return INGOT_OK;
}

static double share(uint64_t part, uint64_t whole) {
    return whole ? (double)part / (double)whole : 0;
}

static void score_classes(assessing *a) {
    size_t count = a->shown.class_count, occurring = 0;
    uint64_t all_right = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t right = a->confusion[i * count + i], labelled = 0, predicted = 0;
        for (size_t j = 0; j < count; j++) {
            labelled += a->confusion[i * count + j];
            predicted += a->confusion[j * count + i];
        }
        a->classes[i] = (ingot_class_score){a->model->info.classes[i], (size_t)labelled,
                                            share(right, predicted), share(right, labelled),
                                            share(2 * right, labelled + predicted)};
        all_right += right;
        occurring += labelled + predicted > 0;
        a->shown.macro_f1 += a->classes[i].f1;
    }
    a->shown.macro_f1 /= (double)occurring;
    a->shown.accuracy = share(all_right, a->shown.examples);
}

ingot_status ig_job_assess(ig_job *job, const ingot_evaluate_desc *desc,
                           ingot_assessment **result) {
    assessing *a = ig_allocate(1, sizeof *a);
    *result = (ingot_assessment *)a;
    if (!a)
        return INGOT_ERROR_MEMORY;
    a->model = job->recipe.model;
    a->data = job->evaluation_batches->data;
    a->shown.examples = ingot_dataset_get_info(a->data)->examples;
    size_t count = a->shown.class_count = a->model->info.class_count;
    if (count == 0)
        return ig_assess_retrieval(job, desc, &a->shown);
    a->names = json_incref(a->model->task.classes);
    a->shown.classes = a->classes = ig_allocate(count, sizeof *a->classes);
    a->shown.confusion = a->confusion = ig_allocate(count * count, sizeof *a->confusion);
    if (!a->classes || !a->confusion)
        return INGOT_ERROR_MEMORY;
    IG_TRY(ig_job_pool(job, desc, count_example, a));
    score_classes(a);
    return INGOT_OK;
}

static ingot_status run_job(ig_job *job, const ingot_evaluate_desc *desc, void *result) {
    return ig_job_assess(job, desc, result);
}

ingot_status ingot_assess(ingot_model *model, const ingot_dataset *data,
                          const ingot_evaluate_desc *desc, ingot_assessment **result) {
    if (result)
        *result = NULL;
    if (!model || !data || !result || !ig_objective_of(data)->schema.input_forms ||
        ig_dataset_reading(data)->desc->purpose == INGOT_FOR_GENERATION)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_assess needs a model, a data set that could "
                                             "train it to classify or embed, and a result");
    ingot_status status = ig_run_evaluation(model, data, desc, run_job, result);
    if (status) {
        ingot_assessment_free(*result);
        *result = NULL;
    }
    return status;
}
