// Classification: the cross-entropy of each text's class.
#include "objective/objective.h"

#include "data/texts.h"
#include "ingot/predict.h"
#include "model/blocks/blocks.h"
#include "model/model.h"

#include <stdlib.h>

// A new head needs some hundreds of steps, so a small data set is repeated.
enum { WANTED_STEPS = 300, LEAST_EPOCHS = 3, MOST_EPOCHS = 20, MANY_STEPS = 10000 };

static void score(const ig_pooled_step *step, ingot_tensor *measures) {
    ingot_tensor logits = ingot_reshape(step->values, INGOT_SHAPE(-1, ig_width_of(step->values)));
    ingot_tensor classes = ingot_cast(step->numbers, INGOT_I32);
    measures[0] = ingot_neg(ingot_log_probabilities(logits, classes));
    measures[1] = ingot_compare(ingot_argmax(logits, INGOT_AXES(1)), INGOT_EQUAL, classes);
}

// A model's input has no label, and its loss is not used.
static ingot_status find_class(const ingot_model *model, const ingot_dataset *data, size_t index,
                               float *number) {
    char label[INGOT_LABEL_SIZE];
    IG_TRY(ingot_dataset_read_label(data, index, label, sizeof label));
    *number = (float)IG_MAX(ig_model_find_class(model, ig_slice_of(label)), (int64_t)0);
    return INGOT_OK;
}

// Adds the labels of `data`, which may be NULL, to the keys of `seen`.
static ingot_status collect(const ingot_dataset *data, json_t *seen) {
    for (size_t i = 0; data && i < ingot_dataset_get_info(data)->examples; i++) {
        char label[INGOT_LABEL_SIZE];
        IG_TRY(ingot_dataset_read_label(data, i, label, sizeof label));
        if (json_object_set_new(seen, label, json_true()))
            return ig_fail_memory();
        if (json_object_size(seen) > IG_MOST_CLASSES)
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "the data has over %d different labels; is that column the class?",
                           IG_MOST_CLASSES);
    }
    return INGOT_OK;
}

// Numbers come first, by value, so that the classes 0 to n - 1 are their own indices.
static int compare_labels(const void *first, const void *second) {
    const char *a = *(const char *const *)first, *b = *(const char *const *)second;
    char *a_end, *b_end;
    long long x = strtoll(a, &a_end, 10), y = strtoll(b, &b_end, 10);
    if (!*a_end != !*b_end)
        return *a_end ? 1 : -1;
    return *a_end || x == y ? strcmp(a, b) : (x > y) - (x < y);
}

static ingot_status make_head(ingot_model *model, const json_t *seen, size_t examples) {
    size_t count = 0;
    const char **labels = ig_allocate(json_object_size(seen), sizeof *labels);
    if (!labels)
        return INGOT_ERROR_MEMORY;
    IG_EACH_MEMBER(member, seen)
        labels[count++] = member.key;
    qsort(labels, count, sizeof *labels, compare_labels);
    json_t *names = json_array();
    ingot_status status = count > 1 ? INGOT_OK
                                    : ig_fail(INGOT_ERROR_ARGUMENT,
                                              "every example has the same label, and a classifier "
                                              "needs at least two classes");
    for (size_t i = 0; i < count && !status; i++)
        if (json_array_append_new(names, json_string(labels[i])))
            status = ig_fail_memory();
    if (!status && 2 * count > examples)
        ig_log(INGOT_LOG_WARNING,
               "the %zu examples have %zu different labels; is that column the class?", examples,
               count);
    if (!status)
        status = ig_model_make_classifier(model, names);
    json_decref(names);
    free(labels);
    return status;
}

// Training keeps the model's head if that has every class, and makes a new one if not.
static ingot_status fit_head(ingot_model *model, const ingot_dataset *data,
                             const ingot_trainer_desc *settings, json_t *seen) {
    IG_TRY(collect(data, seen));
    IG_TRY(collect(settings ? settings->eval_data : NULL, seen));
    const char *unknown = NULL;
    IG_EACH_MEMBER(member, seen)
        if (!unknown && ig_model_find_class(model, ig_slice_of(member.key)) < 0)
            unknown = member.key;
    bool picks_one = model->info.class_count && ig_model_picks_one_class(model);
    if (picks_one && !unknown)
        return INGOT_OK;
    if (settings && unknown && picks_one)
        ig_log(INGOT_LOG_WARNING,
               "the model has no class '%s', so it gets a new head for the data's",
               ig_excerpt(ig_slice_of(unknown)).text);
    if (settings)
        return make_head(model, seen, ingot_dataset_get_info(data)->examples);
    if (!picks_one)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the model gives scores, and does not choose among classes");
    return ig_fail(INGOT_ERROR_FORMAT,
                   "the data has the label '%s', which is none of the model's %zu classes, such as "
                   "'%s'",
                   ig_excerpt(ig_slice_of(unknown)).text, model->info.class_count,
                   ig_excerpt(ig_slice_of(model->info.classes[0])).text);
}

static ingot_status prepare(ingot_model *model, const ingot_dataset *data,
                            ingot_trainer_desc *settings) {
    if (!settings && !model->info.class_count)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the model is no classifier; train it first, on "
                                             "records with 'text' and 'label'");
    if (ig_dataset_reading(data)->desc->purpose == INGOT_FOR_GENERATION)
        return settings ? ig_fail(INGOT_ERROR_ARGUMENT, "the data was read without its labels")
                        : INGOT_OK;
    if (settings && settings->epochs == INGOT_AUTO) {
        size_t examples = IG_MAX(ingot_dataset_get_info(data)->examples, (size_t)1);
        size_t steps = ig_divide_up(examples, settings->batch_size);
        size_t least = IG_MIN(ig_divide_up(MANY_STEPS, steps), LEAST_EPOCHS);
        settings->epochs =
            (int64_t)IG_MIN(IG_MAX(ig_divide_up(WANTED_STEPS, steps), least), MOST_EPOCHS);
    }
    json_t *seen = json_object();
    ingot_status status = fit_head(model, data, settings, seen);
    json_decref(seen);
    return status;
}

static void defaults(const ingot_model_info *model, ingot_trainer_desc *settings) {
    if (model->encoder && !model->fresh)
        settings->rate = model->lora_rank ? 5e-4 : 5e-5;
}

const ig_objective ig_classify = {
    .schema = {INGOT_OBJECTIVE_CLASSIFY, ig_labelled_text_forms,
               "'text' and 'label', or the keys that `text_field` and `label_field` name",
               IG_FOR_ENCODERS, .input_forms = ig_text_or_pair_forms},
    .measures = {{"loss"}, {"accuracy", "Accuracy", .share = true}},
    .pool = ig_pool_by_head,
    .score = score,
    .number = find_class,
    .defaults = defaults,
    .prepare = prepare,
};
