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

// Adds the labels of `data` to the keys of `seen`.
static ingot_status collect(const ingot_dataset *data, json_t *seen) {
    for (size_t i = 0; i < ingot_dataset_get_info(data)->examples; i++) {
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

// Fails at the first label of `data`, which may be NULL, that is no class. The classes are the keys
// of `trained`, or the model's if that is NULL.
static ingot_status check_labels(const ingot_model *model, const ingot_dataset *data,
                                 const json_t *trained) {
    for (size_t i = 0; data && i < ingot_dataset_get_info(data)->examples; i++) {
        char label[INGOT_LABEL_SIZE];
        IG_TRY(ingot_dataset_read_label(data, i, label, sizeof label));
        if (trained ? json_object_get(trained, label) != NULL
                    : ig_model_find_class(model, ig_slice_of(label)) >= 0)
            continue;
        ig_example example;
        IG_TRY(ig_examples_at(ig_dataset_examples(data), i, &example));
        const char *known = trained ? json_object_iter_key(json_object_iter((json_t *)trained))
                                    : model->info.classes[0];
        ig_error_set("the label is '%s', which is none of the %s's %zu classes, such as '%s'; "
                     "correct it, remove the record, or train on examples of that class",
                     ig_excerpt(ig_slice_of(label)).text, trained ? "training data" : "model",
                     trained ? json_object_size(trained) : model->info.class_count,
                     ig_excerpt(ig_slice_of(known ? known : "")).text);
        if (!example.file)
            return ig_fail_in(INGOT_ERROR_FORMAT, "example %zu", i + 1);
        return ig_fail_in(INGOT_ERROR_FORMAT, "%s, line %zu",
                          ig_dataset_files(data)->items[example.file - 1], (size_t)example.line);
    }
    return INGOT_OK;
}

// Training keeps the model's head if that has every class, and makes a new one if not. Held-out
// data adds no class unless it was split off the training data, and so may have all of a rare one.
static ingot_status fit_head(ingot_model *model, const ingot_dataset *data,
                             const ingot_dataset *held_out, json_t *seen) {
    IG_TRY(collect(data, seen));
    if (held_out && ig_dataset_was_split_off(held_out))
        IG_TRY(collect(held_out, seen));
    const char *unknown = NULL;
    IG_EACH_MEMBER(member, seen)
        if (!unknown && ig_model_find_class(model, ig_slice_of(member.key)) < 0)
            unknown = member.key;
    bool picks_one = model->info.class_count && ig_model_picks_one_class(model);
    if (picks_one && !unknown)
        return check_labels(model, held_out, NULL);
    IG_TRY(check_labels(model, held_out, seen));
    if (picks_one)
        ig_log(INGOT_LOG_WARNING,
               "the model has no class '%s', so it gets a new head for the data's",
               ig_excerpt(ig_slice_of(unknown)).text);
    return make_head(model, seen, ingot_dataset_get_info(data)->examples);
}

static ingot_status prepare(ingot_model *model, const ingot_dataset *data,
                            ingot_trainer_desc *settings) {
    if (!settings && !model->info.class_count)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the model is no classifier; train it first, on "
                                             "records with 'text' and 'label'");
    if (ig_dataset_reading(data)->desc->purpose == INGOT_FOR_GENERATION)
        return settings ? ig_fail(INGOT_ERROR_ARGUMENT, "the data was read without its labels")
                        : INGOT_OK;
    if (!settings && !ig_model_picks_one_class(model))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the model gives scores, and does not choose among classes");
    if (!settings)
        return check_labels(model, data, NULL);
    if (settings->epochs == INGOT_AUTO) {
        size_t examples = IG_MAX(ingot_dataset_get_info(data)->examples, (size_t)1);
        size_t steps = ig_divide_up(examples, settings->batch_size);
        size_t least = IG_MIN(ig_divide_up(MANY_STEPS, steps), LEAST_EPOCHS);
        settings->epochs =
            (int64_t)IG_MIN(IG_MAX(ig_divide_up(WANTED_STEPS, steps), least), MOST_EPOCHS);
    }
    json_t *seen = json_object();
    ingot_status status = fit_head(model, data, settings->eval_data, seen);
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
