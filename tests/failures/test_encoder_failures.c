// Tuning and running a classifier and an embedding model, when memory runs out at any point.
#include "failures/sweep.h"

#include "base/file.h"
#include "ingot/ingot.h"
#include "support/scratch.h"
#include "text/fixtures.h"

#define CONFIG                                                                                     \
    "{\"model_type\": \"bert\", \"vocab_size\": 6, \"hidden_size\": 4, \"intermediate_size\": 4,"  \
    "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"max_position_embeddings\": 8}"

static float result, expected;

static bool keep_first(void *user, const ingot_prediction *prediction) {
    (void)user;
    result = prediction->values[0];
    return true;
}

static ingot_status open_both(ingot_device *device, ingot_model_desc desc, ingot_model **model,
                              ingot_dataset **data) {
    ingot_status status = ingot_model_open(device, &desc, model);
    THEN(ingot_dataset_new(ingot_model_tokenizer(*model),
                           &(ingot_dataset_desc){8, .threads = 1, .encoder = true}, data));
    THEN(ingot_dataset_add_file(*data, "data.csv"));
    return status;
}

static ingot_status train(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_dataset *data = NULL;
    ingot_trainer *trainer = NULL;
    ingot_status status = open_both(
        device, (ingot_model_desc){"base", .trainable = true, .lora.rank = 1}, &model, &data);
    ingot_trainer_desc settings = ingot_trainer_defaults_for(model, data);
    settings.steps = 1;
    THEN(ingot_trainer_new(model, data, &settings, &trainer));
    THEN(ingot_trainer_step(trainer));
    THEN(ingot_model_save(model, "out", &(ingot_model_save_desc){.overwrite = true}));
    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
    return status;
}

static ingot_status use(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_dataset *data = NULL;
    ingot_assessment *found = NULL;
    ingot_status status = open_both(device, (ingot_model_desc){"out"}, &model, &data);
    THEN(ingot_embed(model, data, NULL, keep_first));
    THEN(ingot_assess(model, data, NULL, &found));
    ingot_assessment_free(found);
    ingot_dataset_free(data);
    ingot_model_close(model);
    return status;
}

static ingot_status save_base(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_status status =
        ingot_model_open(device, &(ingot_model_desc){.config = CONFIG, .tokenizer = "."}, &model);
    THEN(ingot_model_save(model, "base", NULL));
    ingot_model_close(model);
    return status;
}

static void on_cpu(ingot_status (*run)(ingot_device *)) {
    ingot_device *device;
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &device));
    assert_ok(run(device));
    ingot_device_close(device);
}

static void check_result(ingot_status outcome) {
    assert_true(outcome != INGOT_OK || result == expected);
}

static void put_files(const char *records) {
    put_file("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\n##b\n");
    put_file("data.csv", records);
    on_cpu(save_base);
}

static void training_a_classifier_may_fail_anywhere(void **state) {
    (void)state;
    put_files("text,text_pair,label\nab,a,x\na,abb,y\na,a,y\nb,b,x\n");
    sweep("cpu", HOST_MEMORY, (job){train, .slow = true}, 50);
}

static void using_an_embedder_may_fail_anywhere(void **state) {
    (void)state;
    put_files("anchor,positive,negative\nab,a,b\na,abb,a\n");
    on_cpu(train);
    on_cpu(use);
    expected = result;
    sweep("cpu", HOST_MEMORY, (job){use, .check = check_result, .slow = true}, 50);
}

static ingot_status tokenize(ingot_device *device) {
    (void)device;
    ingot_tokenizer *tokenizer = NULL;
    ingot_tokens tokens = {0};
    ingot_status status = ingot_tokenizer_open(".", NULL, &tokenizer);
    THEN(ingot_tokenizer_encode(tokenizer, "Ab  c", 5, NULL, &tokens));
    result = status ? 0 : (float)tokens.ids[1];
    ingot_tokens_free(&tokens);
    ingot_tokenizer_close(tokenizer);
    return status;
}

static void tokenizing_may_fail_anywhere(void **state) {
    (void)state;
    put_file("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\n##b\n");
    expected = 3;
    sweep("cpu", HOST_MEMORY, (job){tokenize, .check = check_result, .slow = true}, 20);
    put_file(
        "tokenizer.json",
        "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Precompiled\","
        "\"precompiled_charsmap\": \"AAAAAA==\"}, {\"type\": \"Replace\", \"pattern\":"
        "{\"Regex\": \" +\"}, \"content\": \" \"}]}, \"model\": {\"unk_id\": 0, \"vocab\":"
        "[[\"?\", 0], [\"A\", -1], [\"b\", -1], [\"b \", -1]]}}");
    sweep("cpu", HOST_MEMORY, (job){tokenize, .check = check_result, .slow = true}, 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(tokenizing_may_fail_anywhere),
        scratch_test(training_a_classifier_may_fail_anywhere),
        scratch_test(using_an_embedder_may_fail_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
