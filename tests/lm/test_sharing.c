// Training with shared prefixes against training without. tests/parity compares with transformers.
#include "tiny.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

// A model after one step, when each first moment is a fixed share of the gradient.
typedef struct stepped {
    ingot_model *model;
    ingot_trainer *trainer;
    ingot_params *params;
    ingot_step_report report;
} stepped;

static stepped step_model(ingot_model_desc desc, const ingot_dataset *data, ingot_sharing how) {
    desc.trainable = true;
    stepped s = {open_model(desc)};
    s.trainer = new_trainer(s.model, data, sharing(how, 1));
    assert_ok(ingot_trainer_step(s.trainer));
    assert_ok(ingot_model_load(s.model, &s.params));
    s.report = *ingot_trainer_get_report(s.trainer);
    return s;
}

static stepped step_once(const char *config, ingot_precision precision, const ingot_dataset *data,
                         ingot_sharing how) {
    return step_model((ingot_model_desc){.config = config, .precision = precision}, data, how);
}

static void release(stepped s) {
    ingot_trainer_free(s.trainer);
    ingot_model_close(s.model);
}

// Relative to `wanted`, in the Euclidean norm.
static double gradient_error(const stepped *got, const stepped *wanted, const char *name) {
    size_t count = (size_t)ingot_shape_count(ingot_params_find(got->params, name)->shape);
    float *values = calloc(2 * count, sizeof *values);
    assert_non_null(values);
    assert_ok(
        ingot_params_read(wanted->params, name, INGOT_SLOT_MOMENT1, INGOT_F32, values, count));
    assert_ok(
        ingot_params_read(got->params, name, INGOT_SLOT_MOMENT1, INGOT_F32, values + count, count));
    double squares = 0, error = 0;
    for (size_t i = 0; i < count; i++) {
        squares += pow(values[i], 2);
        error += pow(values[i] - values[count + i], 2);
    }
    free(values);
    return sqrt(error / squares);
}

static void every_gradient_is_as_without_sharing(void **state) {
    (void)state;
    const char *configs[] = {TINY_LLAMA(LIVELY), TINY_GPT2(LIVELY)}, *name;
    ingot_dataset *data = prompted(4, 40, 9);
    for (size_t config = 0; config < COUNT(configs); config++) {
        stepped apart = step_once(configs[config], INGOT_PRECISION_F32, data, INGOT_SHARING_OFF);
        stepped shared = step_once(configs[config], INGOT_PRECISION_F32, data, INGOT_SHARING_AUTO);
        assert_true(shared.report.tokens == 199 && shared.report.total_tokens == 199);
        assert_int_equal(apart.report.computed_tokens, 199);
        assert_int_equal(shared.report.computed_tokens, 199 - 3 * 39);
        assert_near(shared.report.loss, apart.report.loss, 1e-6);
        for (size_t i = 0; (name = ingot_params_name(apart.params, i)) != NULL; i++) {
            double error = gradient_error(&shared, &apart, name);
            require(error < 2e-5, "%s errs by %g", name, error);
        }
        release(apart);
        release(shared);
    }
    ingot_dataset_free(data);
}

static bool launches(const stepped *s, const char *part_of_name) {
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(ingot_trainer_plan(s->trainer, 0), i)); i++)
        if (strstr(launch->kernel, part_of_name))
            return true;
    return false;
}

// Wide enough for NF4's blocks and FP8's vectors.
#define WIDER_LLAMA                                                                                \
    "{\"model_type\": \"llama\", \"vocab_size\": 259, \"hidden_size\": 64, \"head_dim\": 64,"      \
    "\"intermediate_size\": 128, \"num_hidden_layers\": 2, \"num_attention_heads\": 2,"            \
    "\"num_key_value_heads\": 1, \"initializer_range\": 0.05}"

static void adapters_on_nf4_get_the_same_gradients(void **state) {
    (void)state;
    ingot_model_desc desc = {.config = WIDER_LLAMA,
                             .lora = {4},
                             .quantization = INGOT_QUANTIZE_NF4,
                             .precision = INGOT_PRECISION_F32};
    ingot_dataset *data = prompted(4, 40, 9);
    stepped apart = step_model(desc, data, INGOT_SHARING_OFF);
    stepped shared = step_model(desc, data, INGOT_SHARING_ON);
    assert_true(shared.report.computed_tokens < shared.report.total_tokens &&
                launches(&shared, "nf4"));
    assert_near(shared.report.loss, apart.report.loss, 1e-6);
    size_t checked = 0;
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(apart.params, i)) != NULL; i++) {
        if (!strstr(name, "lora_B")) // which starts as zeros, so that A has no gradient yet
            continue;
        double error = gradient_error(&shared, &apart, name);
        require(error < 2e-5, "%s errs by %g", name, error);
        checked++;
    }
    assert_int_equal(checked, 2 * 7);
    release(apart);
    release(shared);
    ingot_dataset_free(data);
}

// Heads of 64 in 16 bits reach a GPU's own attention kernels, and the branches span whole tiles.
static void assert_errs_as_rounding_does(const char *config, ingot_precision precision) {
    ingot_dataset *data = prompted(4, 150, 140);
    stepped exact = step_once(config, INGOT_PRECISION_F32, data, INGOT_SHARING_OFF);
    stepped apart = step_once(config, precision, data, INGOT_SHARING_OFF);
    stepped shared = step_once(config, precision, data, INGOT_SHARING_ON);
    assert_true(shared.report.computed_tokens < shared.report.total_tokens);
    assert_int_equal(launches(&shared, "fp8"), precision == INGOT_PRECISION_FP8);
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(exact.params, i)) != NULL; i++) {
        double error = gradient_error(&shared, &exact, name),
               usual = gradient_error(&apart, &exact, name);
        require(error < 1.5 * usual, "%s errs by %g, and by %g apart", name, error, usual);
    }
    release(exact);
    release(apart);
    release(shared);
    ingot_dataset_free(data);
}

static void in_bf16_sharing_errs_no_more_than_rounding_does(void **state) {
    (void)state;
    assert_errs_as_rounding_does(TINY_LLAMA("\"head_dim\": 64, \"initializer_range\": 0.1,"),
                                 INGOT_PRECISION_BF16);
}

static void in_fp8_sharing_errs_no_more_than_rounding_does(void **state) {
    (void)state;
    const ingot_device_info *device = ingot_device_get_info(test_device);
    if (!device->matrix_fp8 && strcmp(device->backend, "cpu") != 0)
        skip();
    setenv("INGOT_FP8_THRESHOLD", "0", 1); // so that even these small matmuls are in FP8
    assert_errs_as_rounding_does(WIDER_LLAMA, INGOT_PRECISION_FP8);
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
    desc.offload = INGOT_OFFLOAD_OFF;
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
        cmocka_unit_test(adapters_on_nf4_get_the_same_gradients),
        cmocka_unit_test(in_bf16_sharing_errs_no_more_than_rounding_does),
        cmocka_unit_test(in_fp8_sharing_errs_no_more_than_rounding_does),
        cmocka_unit_test(unrelated_data_and_dropout_run_as_without_sharing),
        cmocka_unit_test(passes_grow_to_hold_a_long_prefix_and_its_branches),
        cmocka_unit_test(evaluation_is_as_without_sharing),
    };
    return run_on_devices(tests);
}
