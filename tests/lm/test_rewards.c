// DPO and GRPO through the C API.
#include "base/file.h"
#include "lm/tiny.h"

#include <math.h>
#include <string.h>

typedef struct judge {
    size_t calls;
    size_t failing; // the call that returns false, from 1
    double bonus;
} judge;

// The first prompt's answers all get the same reward.
static bool reward_small_ids(void *user, const char *record, const ingot_generation *answer,
                             double *reward) {
    judge *own = user;
    assert_true(answer->count >= 1 && answer->count <= 6);
    *reward = own->bonus + (strstr(record, "\"flat\": true") ? 0 : -answer->ids[0] / 256.0);
    return ++own->calls != own->failing;
}

static ingot_dataset *prompts(void) {
    ingot_dataset *data;
    assert_ok(
        ingot_dataset_new(NULL, &(ingot_dataset_desc){.objective = INGOT_OBJECTIVE_GRPO}, &data));
    assert_ok(ingot_dataset_add_record(data, "{\"input_ids\": [1, 2, 3], \"flat\": true}"));
    assert_ok(ingot_dataset_add_record(data, "{\"input_ids\": [4, 5, 6, 7]}"));
    assert_int_equal(ingot_dataset_add_ids(data, (int32_t[]){1, 2}, NULL, 2), INGOT_ERROR_FORMAT);
    return data;
}

static ingot_trainer *grpo_trainer(ingot_model *model, judge *own, const char *out) {
    ingot_dataset *data = prompts();
    ingot_trainer_desc desc = ingot_trainer_defaults_for(model, data);
    desc.steps = 3;
    desc.rate = 1e-2;
    desc.max_tokens = 6;
    desc.micro_tokens = 10; // so that each answer takes a pass
    desc.out = out;
    desc.resume = out != NULL;
    desc.grpo = &(ingot_grpo_desc){.on_reward = reward_small_ids, .user = own, .group_size = 4};
    ingot_trainer *trainer = new_trainer(model, data, desc);
    ingot_dataset_free(data);
    return trainer;
}

static void only_groups_whose_rewards_differ_are_trained_on(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    judge own = {0};
    ingot_trainer *trainer = grpo_trainer(model, &own, NULL);
    assert_ok(ingot_trainer_step(trainer));
    const ingot_step_report *report = ingot_trainer_get_report(trainer);
    assert_int_equal(own.calls, 8);
    assert_int_equal(report->passes, 4);
    assert_true(report->gradient_norm > 0);
    assert_string_equal(ingot_trainer_get_measure(trainer, 0)->name, "reward");
    assert_true(ingot_device_get_memory(test_device).allocated_bytes <=
                ingot_trainer_get_memory(trainer).total_bytes);
    own.bonus = INFINITY;
    assert_int_equal(ingot_trainer_step(trainer), INGOT_ERROR_NUMERIC);
    assert_int_equal(report->step, 1);
    ingot_trainer_free(trainer);
    ingot_model_close(model);
}

static uint64_t run_grpo(size_t failing, const char *out, ingot_status expected) {
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_trainer *trainer = grpo_trainer(model, &(judge){.failing = failing}, out);
    assert_int_equal(ingot_trainer_run(trainer, NULL, NULL), expected);
    ingot_trainer_free(trainer);
    uint64_t hash = hash_weights(model);
    ingot_model_close(model);
    return hash;
}

static void a_callback_can_stop_a_run_that_then_resumes(void **state) {
    (void)state;
    uint64_t whole = run_grpo(0, "whole", INGOT_OK);
    assert_int_not_equal(run_grpo(11, "out", INGOT_ERROR_CANCELLED), whole);
    assert_true(ig_is_file("out/checkpoints/step-0000000001.safetensors"));
    assert_int_equal(run_grpo(17, "out", INGOT_OK), whole); // two steps make 16 calls
}

static void pairs_choose_their_objective(void **state) {
    (void)state;
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(NULL, NULL, &data));
    assert_int_equal(
        ingot_dataset_add_record(data, "{\"chosen_ids\": [-1], \"rejected_ids\": [5]}"),
        INGOT_ERROR_FORMAT);
    assert_int_equal(ingot_dataset_get_info(data)->objective, INGOT_OBJECTIVE_AUTO);
    assert_ok(ingot_dataset_add_record(
        data, "{\"prompt_ids\": [1, 2], \"chosen_ids\": [3, 4], \"rejected_ids\": [5]}"));
    assert_int_equal(ingot_dataset_get_info(data)->objective, INGOT_OBJECTIVE_DPO);
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_trainer *trainer = new_trainer(model, data, quick_settings(model, 2));
    assert_ok(ingot_trainer_run(trainer, NULL, NULL));
    double margin = ingot_trainer_get_measure(trainer, 0)->value;
    assert_true(margin > 0);
    assert_near(ingot_trainer_get_report(trainer)->loss, log1p(exp(-margin)), 1e-5);
    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(only_groups_whose_rewards_differ_are_trained_on),
        scratch_test(a_callback_can_stop_a_run_that_then_resumes),
        scratch_test(pairs_choose_their_objective),
    };
    return run_on_devices(tests);
}
