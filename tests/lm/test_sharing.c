// Training with shared prefixes against training without. tests/parity compares with transformers.
#include "tiny.h"

#include <math.h>
#include <stdlib.h>

// Examples that start with the same `prompt` tokens, of which every other one trains on those too.
static ingot_dataset *prompted(size_t examples, size_t prompt, size_t answer) {
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(NULL, &(ingot_dataset_desc){.max_length = 4096}, &data));
    int32_t ids[4096], labels[4096];
    for (size_t example = 0; example < examples; example++) {
        size_t length = prompt + answer + example % 3;
        for (size_t i = 0; i < length; i++) {
            ids[i] = (int32_t)((7 * i + (i < prompt ? 0 : example)) % TINY_VOCABULARY);
            labels[i] = i < prompt && example % 2 ? INGOT_IGNORE_LABEL : ids[i];
        }
        assert_ok(ingot_dataset_add_ids(data, ids, labels, length));
    }
    return data;
}

static ingot_trainer_desc sharing(ingot_sharing how, int64_t steps) {
    ingot_trainer_desc desc = quick_settings(NULL, steps);
    desc.share_prefixes = how;
    return desc;
}

// After one step, the first moment is a fixed share of the gradient.
static void assert_same_gradient(ingot_params **stores, const char *name) {
    size_t count = (size_t)ingot_shape_count(ingot_params_find(stores[0], name)->shape);
    float *values = calloc(2 * count, sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < 2; i++)
        assert_ok(ingot_params_read(stores[i], name, INGOT_SLOT_MOMENT1, INGOT_F32,
                                    values + i * count, count));
    double squares = 0, error = 0;
    for (size_t i = 0; i < count; i++) {
        squares += pow(values[i], 2);
        error += pow(values[i] - values[count + i], 2);
    }
    require(squares > 0 && sqrt(error / squares) < 2e-5, "%s errs by %g", name,
            sqrt(error / squares));
    free(values);
}

static void every_gradient_is_as_without_sharing(void **state) {
    (void)state;
    const char *configs[] = {TINY_LLAMA(LIVELY), TINY_GPT2(LIVELY)};
    ingot_dataset *data = prompted(4, 40, 9);
    for (size_t config = 0; config < COUNT(configs); config++) {
        ingot_model *models[2];
        ingot_trainer *trainers[2];
        ingot_params *stores[2];
        for (int i = 0; i < 2; i++) {
            models[i] = open_trainable(configs[config]);
            trainers[i] = new_trainer(models[i], data,
                                      sharing(i ? INGOT_SHARING_AUTO : INGOT_SHARING_OFF, 1));
            assert_ok(ingot_trainer_step(trainers[i]));
            assert_ok(ingot_model_load(models[i], &stores[i]));
            const ingot_step_report *report = ingot_trainer_get_report(trainers[i]);
            assert_true(report->tokens == 199 && report->total_tokens == 199);
            assert_int_equal(report->computed_tokens, i ? 199 - 3 * 39 : 199);
        }
        assert_near(ingot_trainer_get_report(trainers[1])->loss,
                    ingot_trainer_get_report(trainers[0])->loss, 1e-6);
        for (size_t i = 0; ingot_params_name(stores[0], i); i++)
            assert_same_gradient(stores, ingot_params_name(stores[0], i));
        for (int i = 0; i < 2; i++) {
            ingot_trainer_free(trainers[i]);
            ingot_model_close(models[i]);
        }
    }
    ingot_dataset_free(data);
}

// Frees the data.
static void assert_trains_as_without_sharing(ingot_model_desc desc, ingot_dataset *data) {
    uint64_t weights[2];
    for (int i = 0; i < 2; i++) {
        ingot_model *model = open_model(desc);
        ingot_step_report last = train(model, data, sharing(INGOT_SHARING_ON + i, 3));
        assert_int_equal(last.computed_tokens, last.total_tokens);
        weights[i] = hash_weights(model);
        ingot_model_close(model);
    }
    assert_true(weights[0] == weights[1]);
    ingot_dataset_free(data);
}

static void unrelated_data_and_dropout_run_as_without_sharing(void **state) {
    (void)state;
    ingot_model_desc desc = {.config = TINY_LLAMA(""), .trainable = true};
    assert_trains_as_without_sharing(desc, prompted(8, 0, 30));
    desc.lora = (ingot_lora_desc){2, .dropout = 0.1};
    listen_for_warnings();
    assert_trains_as_without_sharing(desc, prompted(8, 30, 5));
    assert_true(was_warned("dropout"));
}

static ingot_trainer_desc plan_for(const ingot_dataset *data, ingot_trainer_desc desc,
                                   uint64_t *bytes) {
    ingot_model *model = open_trainable(
        "{\"model_type\": \"llama\", \"vocab_size\": 259, \"hidden_size\": 128,"
        "\"intermediate_size\": 512, \"num_hidden_layers\": 16, \"num_attention_heads\": 2,"
        "\"max_position_embeddings\": 4096}");
    desc.dry_run = true;
    desc.batch_size = 16;
    ingot_trainer *trainer = new_trainer(model, data, desc);
    desc = *ingot_trainer_get_desc(trainer);
    *bytes = ingot_trainer_get_memory(trainer).total_bytes;
    ingot_trainer_free(trainer);
    ingot_model_close(model);
    return desc;
}

static void passes_grow_to_hold_a_long_prefix_and_its_branches(void **state) {
    (void)state;
    enum { LONGEST = 2100 + 100 + 2, TREE = 2099 + 16 * 101 + 15 };
    ingot_dataset *data = prompted(16, 2100, 100);
    ingot_trainer_desc desc = sharing(INGOT_SHARING_ON, 1);
    uint64_t bytes;
    ingot_trainer_desc roomy = plan_for(data, desc, &bytes);
    assert_true(roomy.micro_tokens == TREE && !roomy.recompute);

    // Without recomputation only one sequence fits, which is nine times the tokens.
    desc.micro_tokens = LONGEST;
    plan_for(data, desc, &desc.memory_bytes);
    desc.micro_tokens = INGOT_AUTO;
    ingot_trainer_desc tight = plan_for(data, desc, &bytes);
    assert_true(tight.micro_tokens == TREE && tight.recompute && bytes <= desc.memory_bytes);
    desc.recompute = 0;
    assert_int_equal(plan_for(data, desc, &bytes).micro_tokens, LONGEST);
    ingot_dataset_free(data);
}

static void evaluation_is_as_without_sharing(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_dataset *data = prompted(250, 70, 2);
    ingot_evaluation apart, shared;
    ingot_evaluate_desc desc = {.share_prefixes = INGOT_SHARING_OFF};
    assert_ok(ingot_evaluate(model, data, &desc, &apart));
    assert_ok(ingot_evaluate(model, data, NULL, &shared));
    assert_near(shared.loss, apart.loss, 1e-5);
    assert_int_equal(shared.targets, apart.targets);
    desc.share_prefixes = (ingot_sharing)3;
    assert_refused(ingot_evaluate(model, data, &desc, &apart), INGOT_ERROR_ARGUMENT,
                   "ingot_sharing");
    ingot_dataset_free(data);
    ingot_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_gradient_is_as_without_sharing),
        cmocka_unit_test(unrelated_data_and_dropout_run_as_without_sharing),
        cmocka_unit_test(passes_grow_to_hold_a_long_prefix_and_its_branches),
        cmocka_unit_test(evaluation_is_as_without_sharing),
    };
    return run_on_devices(tests);
}
