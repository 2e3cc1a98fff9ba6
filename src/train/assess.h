// What a model that classifies or embeds gives for each text, and how good that is.
#ifndef IG_TRAIN_ASSESS_H
#define IG_TRAIN_ASSESS_H

#include "ingot/predict.h"
#include "train/job.h"

// Takes the logits or the embedding of one text, which it may change.
typedef ingot_status ig_take_values_fn(void *user, size_t example, size_t sequence, float *values,
                                       size_t count);

// predict.c. Runs the job's evaluation batches, and gives `take` each text in order. It is
// collective. `desc` is for its progress callback, and may be NULL.
ingot_status ig_job_pool(ig_job *job, const ingot_evaluate_desc *desc, ig_take_values_fn *take,
                         void *user);
// Turns logits into probabilities. Gives the log of the sum of their exponentials.
double ig_softmax(float *values, size_t count);
size_t ig_index_of_largest(const float *values, size_t count);

// assess.c. Collective, on the job's evaluation batches. Free `result` even if it fails.
ingot_status ig_job_assess(ig_job *job, const ingot_evaluate_desc *desc, ingot_assessment **result);

// retrieval.c. Fills in the part of `result` that is for an embedding model.
ingot_status ig_assess_retrieval(ig_job *job, const ingot_evaluate_desc *desc,
                                 ingot_assessment *result);

#endif
