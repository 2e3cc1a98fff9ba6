// DPO and GRPO, from records to a saved model, when memory runs out or the device is lost at any
// point.
#include "failures/sweep.h"

#include "base/file.h"
#include "ingot/ingot.h"
#include "support/scratch.h"
#include "text/fixtures.h"

#include <stdlib.h>

#define CONFIG                                                                                     \
    "{\"model_type\": \"llama\", \"vocab_size\": 260, \"hidden_size\": 4, \"eos_token_id\": 259,"  \
    "\"intermediate_size\": 4, \"num_hidden_layers\": 1, \"num_attention_heads\": 2,"              \
    "\"max_position_embeddings\": 32, \"tie_word_embeddings\": true}"
#define TEMPLATE                                                                                   \
    "{% for m in messages %}<|turn|>{{ m.content }}<|done|>{% endfor %}"                           \
    "{% if add_generation_prompt %}<|turn|>{% endif %}"
#define CHAT(answer)                                                                               \
    "[{\"role\": \"user\", \"content\": \"a\"}, {\"role\": \"assistant\", \"content\": \"" answer  \
    "\"}]"

static const char *record;
static const ingot_grpo_desc *grpo;
static double result, expected;

static ingot_status train(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_dataset *data = NULL;
    ingot_trainer *trainer = NULL;
    ingot_model_desc desc = {.config = CONFIG, .tokenizer = "model", .trainable = true};
    ingot_status status = ingot_model_open(device, &desc, &model);
    ingot_dataset_desc reading = {.objective = grpo ? INGOT_OBJECTIVE_GRPO : INGOT_OBJECTIVE_AUTO};
    THEN(ingot_dataset_new(ingot_model_tokenizer(model), &reading, &data));
    THEN(ingot_dataset_add_record(data, record));
    ingot_trainer_desc settings = ingot_trainer_defaults_for(model, data);
    settings.steps = 2;
    settings.eval_data = data;
    settings.keep = INGOT_KEEP_LAST;
    settings.max_tokens = 2;
    settings.grpo = grpo;
    settings.beta = 0.1;
    settings.out = "out";
    THEN(ingot_trainer_new(model, data, &settings, &trainer));
    THEN(ingot_trainer_run(trainer, NULL, NULL));
    result = status ? 0 : ingot_trainer_get_report(trainer)->gradient_norm;
    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
    return status;
}

static void clear_run(void) {
    assert_ok(ig_remove("out"));
}

// The first run that succeeds gives what the others must.
static void check_result(ingot_status outcome) {
    if (outcome != INGOT_OK)
        return;
    expected = expected > 0 ? expected : result;
    assert_true(result > 0 && result == expected);
}

static void sweep_training(void) {
    ingot_tokenizer_close(letter_tokenizer(TEMPLATE));
    expected = 0;
    // The host's allocations take most of the time.
    failure first = getenv("INGOT_TEST_THOROUGH") ? HOST_MEMORY : DEVICE_MEMORY;
    for (failure kind = first; kind <= DEVICE_LOST; kind++)
        sweep("cpu", kind, (job){train, clear_run, check_result, .slow = true}, 3);
}

static void learning_preferences_may_fail_anywhere(void **state) {
    (void)state;
    record = "{\"chosen\": " CHAT("b") ", \"rejected\": " CHAT("c") "}";
    grpo = NULL;
    sweep_training();
}

static bool reward_first_token(void *user, const char *json, const ingot_generation *answer,
                               double *reward) {
    (void)user, (void)json;
    *reward = answer->ids[0];
    return true;
}

static void learning_from_rewards_may_fail_anywhere(void **state) {
    (void)state;
    static const ingot_grpo_desc rewards = {.on_reward = reward_first_token, .group_size = 2};
    record = "{\"prompt\": \"a\", \"answer\": 1}";
    grpo = &rewards;
    sweep_training();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(learning_preferences_may_fail_anywhere),
        scratch_test(learning_from_rewards_may_fail_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
