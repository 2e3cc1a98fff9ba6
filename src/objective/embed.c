// Embeddings, by in-batch negatives: each anchor must pick its own positive from all the positives
// and negatives of the step. It is MultipleNegativesRankingLoss in sentence-transformers.
#include "objective/objective.h"

#include "data/texts.h"
#include "model/blocks/blocks.h"
#include "model/model.h"

#define SCALE 20       // of the cosines: the inverse temperature
#define HIDDEN (-1e4F) // the logit of a candidate that does not count

// [examples, candidates]: 1 for each candidate that is there, except for another example's positive
// that is the same text as the anchor's own. `own` marks the anchor's own.
static ingot_tensor rivals_of(const ig_pooled_step *step, ingot_tensor own, int64_t each) {
    ingot_tensor column = ingot_reshape(step->numbers, INGOT_SHAPE(-1, 1));
    ingot_tensor texts = ingot_reshape(ingot_pad(column, 1, 0, each - 1, -1), INGOT_SHAPE(1, -1));
    ingot_tensor present =
        ingot_reshape(ingot_slice(step->present, 1, 1, each), INGOT_SHAPE(1, -1));
    return ingot_maximum(own, ingot_mul(present, ingot_compare(column, INGOT_NOT_EQUAL, texts)));
}

static void score(const ig_pooled_step *step, ingot_tensor *measures) {
    ingot_graph *graph = step->values.graph;
    ingot_shape shape = ingot_tensor_shape(step->values);
    int64_t examples = shape.dims[0], each = shape.dims[1] - 1;
    if (each == 0) { // lone texts, which are only to be embedded
        measures[0] = measures[1] = ingot_scale(step->numbers, 0);
        return;
    }
    ingot_tensor units = ig_unit_rows(step->values);
    ingot_shape rows = INGOT_SHAPE(-1, shape.dims[2]);
    ingot_tensor cosines = ingot_matmul(ingot_reshape(ingot_slice(units, 1, 0, 1), rows),
                                        ingot_reshape(ingot_slice(units, 1, 1, each), rows),
                                        &(ingot_matmul_desc){.transpose_b = true});
    ingot_tensor places = ingot_cast(
        ingot_scale(ingot_cast(ig_every_id(graph, examples), INGOT_F32), (float)each), INGOT_I32);
    ingot_tensor own = ingot_compare(ingot_reshape(places, INGOT_SHAPE(-1, 1)), INGOT_EQUAL,
                                     ig_every_id(graph, examples * each));
    ingot_tensor logits =
        ingot_where(rivals_of(step, own, each), ingot_scale(ingot_cast(cosines, INGOT_F32), SCALE),
                    ingot_number(graph, HIDDEN));
    measures[0] = ingot_neg(ingot_log_probabilities(logits, places));
    measures[1] = ingot_compare(ingot_argmax(logits, INGOT_AXES(1)), INGOT_EQUAL, places);
}

// A hash of the example's positive, in the bits that an f32 holds exactly.
static ingot_status hash_positive(const ingot_model *model, const ingot_dataset *data, size_t index,
                                  float *number) {
    (void)model;
    uint64_t hash = 0;
    if (ig_dataset_reading(data)->desc->purpose != INGOT_FOR_GENERATION)
        IG_TRY(ig_dataset_hash_sequence(data, index, 1, &hash));
    *number = (float)(hash >> 40);
    return INGOT_OK;
}

static ingot_status prepare(ingot_model *model, const ingot_dataset *data,
                            ingot_trainer_desc *settings) {
    const ingot_dataset_info *info = ingot_dataset_get_info(data);
    if (settings && ig_dataset_reading(data)->desc->purpose == INGOT_FOR_GENERATION)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the data was read without its positives");
    if (settings && info->sequences == 2 * info->examples &&
        (settings->batch_size < 2 || info->examples < 2))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "an anchor learns from the other positives of its step, so `batch_size` and "
                       "the data need at least 2 examples, or the records a 'negative'");
    IG_TRY(ig_model_make_embedder(model));
    if (settings && info->max_length > model->info.usual_length) {
        model->task.length = info->max_length; // it is used with texts as long as it was trained on
        ig_model_describe_task(model);
    }
    return INGOT_OK;
}

static void defaults(const ingot_model_info *model, ingot_trainer_desc *settings) {
    (void)model;
    settings->batch_size = 64;
}

const ig_objective ig_embed = {
    .schema = {INGOT_OBJECTIVE_EMBED, ig_matching_text_forms, "'anchor' and 'positive'",
               IG_FOR_ENCODERS | IG_FOR_DECODERS, .input_forms = ig_lone_text_forms},
    .measures = {{"loss"}, {"accuracy", "Right within the batch", .share = true}},
    .pool = ig_pool_by_head,
    .score = score,
    .number = hash_positive,
    .couples_examples = true,
    .defaults = defaults,
    .prepare = prepare,
};
