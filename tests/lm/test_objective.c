// An objective that the trainer has never heard of:
// the example of docs/internals/adding-an-objective.md.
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
    assert_ok(ig_dataset_new(NULL, (ig_reading){ig_focal.forms, &ig_focal}, &data));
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

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_trainer_minimizes_and_reports_another_objective),
    };
    return run_on_devices(tests);
}
