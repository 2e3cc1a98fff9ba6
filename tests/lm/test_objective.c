// Objectives that the trainer has never heard of: the example of
// docs/internals/adding-an-objective.md, and one that couples all the examples of a step.
#include "formats/json.h"
#include "lm/tiny.h"
#include "objective/objective.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const ig_objective ig_focal;

static const int32_t ids[] = {5, 9, 200, 7};

// Each example has one target, so that the plain loss gives its probability.
static void add_example(ingot_dataset *data, size_t length) {
    int32_t labels[] = {-100, -100, -100, -100};
    labels[length - 1] = ids[length - 1];
    assert_ok(ingot_dataset_add_ids(data, ids, labels, length));
}

static void the_trainer_minimizes_and_reports_another_objective(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_dataset *data;
    assert_ok(ig_dataset_new(NULL, (ig_reading){&ig_focal.schema}, &data));
    double focal = 0, plain = 0;
    for (size_t length = 2; length <= 4; length++) {
        add_example(data, length);
        add_example(data, length); // so that each row that has a target has two
        ingot_dataset *one;
        assert_ok(ingot_dataset_new(NULL, NULL, &one));
        add_example(one, length);
        double loss = loss_of(model, one);
        plain += loss / 3;
        focal += pow(1 - exp(-loss), 2) * loss / 3;
        ingot_dataset_free(one);
    }
    assert_near(loss_of(model, data), focal, 1e-5);

    ingot_trainer_desc desc = quick_settings(model, 12);
    desc.batch_size = 6;
    desc.micro_tokens = 5; // so that a step has two passes
    desc.out = "out";
    assert_true(train(model, data, desc).loss < focal / 2);
    char *text = read_text("out/metrics.jsonl");
    *strchr(text, '\n') = '\0';
    json_t *first;
    assert_ok(ig_json_parse(text, &first));
    assert_near(json_number_value(json_object_get(first, "loss")), focal, 1e-5);
    assert_near(json_number_value(json_object_get(first, "cross_entropy")), plain, 1e-5);
    json_decref(first);
    free(text);
    ingot_dataset_free(data);
    ingot_model_close(model);
}

// A sequence's mean state, with its first and its last.
static ingot_tensor pool(const ig_forward *pass, const ingot_model *model, ingot_tensor hidden,
                         ig_slots slots) {
    (void)pass, (void)model;
    ingot_tensor rows = ig_slot_rows(slots);
    ingot_tensor mean =
        ingot_div(ingot_matmul(rows, hidden, NULL), ingot_sum(rows, INGOT_KEPT_AXES(1)));
    return ingot_add(mean, ingot_sub(ingot_gather_rows(hidden, slots.lasts),
                                     ingot_gather_rows(hidden, slots.firsts)));
}

// Each example's squared distance from the sum of all, weighted by its number.
static void score(const ig_pooled_step *step, ingot_tensor *measures) {
    ingot_tensor gap = ingot_sub(step->values, ingot_sum(step->values, INGOT_KEPT_AXES(0)));
    measures[0] = ingot_mul(ingot_mean(ingot_mul(gap, gap), INGOT_AXES(1, 2)), step->numbers);
    measures[1] = step->numbers;
}

static ingot_status number(const ingot_model *model, const ingot_dataset *data, size_t index,
                           float *value) {
    (void)model, (void)data;
    *value = (float)index + 1;
    return INGOT_OK;
}

static const ig_objective coupled = {.schema = {INGOT_OBJECTIVE_EMBED, ig_supervised_forms},
                                     .measures = {{"loss"}, {"number", "Number"}},
                                     .pool = pool,
                                     .score = score,
                                     .number = number,
                                     .couples_examples = true};

// The second step is short, and its loss shows the first one's gradients.
static ingot_step_report train_coupled(int64_t micro_tokens, ingot_sharing sharing) {
    static const int32_t texts[][7] = {
        {5, 9, 200, 7, 1, 2, 3}, {5, 9, 200, 8, 4, 4, 4}, {6, 1, 2, 3, 9, 9, 9}};
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_dataset *data;
    assert_ok(ig_dataset_new(NULL, (ig_reading){&coupled.schema}, &data));
    for (size_t i = 0; i < 9; i++)
        assert_ok(ingot_dataset_add_ids(data, texts[i % 3], NULL, 7 - i / 2));
    ingot_trainer_desc desc = quick_settings(model, 2);
    desc.batch_size = 5;
    desc.shuffle = false;
    desc.micro_tokens = micro_tokens;
    desc.share_prefixes = sharing;
    ingot_trainer *trainer = new_trainer(model, data, desc);
    assert_ok(ingot_trainer_run(trainer, NULL, NULL));
    assert_near(ingot_trainer_get_measure(trainer, 0)->value, 7.5, 1e-6);
    assert_null(ingot_trainer_get_measure(trainer, 1));
    ingot_step_report report = *ingot_trainer_get_report(trainer);
    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
    return report;
}

static void a_coupled_loss_does_not_depend_on_the_passes(void **state) {
    (void)state;
    ingot_step_report whole = train_coupled(64, INGOT_SHARING_OFF);
    ingot_step_report cut = train_coupled(7, INGOT_SHARING_ON);
    assert_int_equal(whole.passes, 1);
    assert_true(cut.passes > 1 && cut.computed_tokens < cut.total_tokens);
    assert_near(cut.loss, whole.loss, 1e-4);
    assert_near(cut.gradient_norm, whole.gradient_norm, 1e-4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_trainer_minimizes_and_reports_another_objective),
        scratch_test(a_coupled_loss_does_not_depend_on_the_passes),
    };
    return run_on_devices(tests);
}
