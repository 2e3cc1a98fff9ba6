// A fine-tune, from the files in to the files out, when memory runs out or the device is lost at
// any point. The user's files and the last checkpoint stay whole.
#include "failures/sweep.h"

#include "base/file.h"
#include "base/replace.h"
#include "formats/safetensors.h"
#include "formats/slice.h"
#include "ingot/ingot.h"
#include "support/scratch.h"
#include "text/fixtures.h"

#include <stdlib.h>
#include <string.h>

#define CONFIG                                                                                     \
    "{\"model_type\": \"llama\", \"vocab_size\": 260, \"hidden_size\": 4, \"eos_token_id\": 259,"  \
    "\"intermediate_size\": 4, \"num_hidden_layers\": 1, \"num_attention_heads\": 2,"              \
    "\"max_position_embeddings\": 32, \"tie_word_embeddings\": true}"
#define TEMPLATE                                                                                   \
    "{% for m in messages %}<|turn|>{{ m.role[0] | upper }}{{ m['content'] + '' }}<|done|>"        \
    "{% endfor %}{% if add_generation_prompt %}<|turn|>A{% endif %}"
#define CHATS                                                                                      \
    "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"},"                                    \
    " {\"role\": \"assistant\", \"content\": \"b\"}]}\n"
#define UP "language_model.model.layers.0.mlp.up_proj.weight"

static uint64_t result, expected;

static ingot_status tokenize(ingot_device *device) {
    (void)device;
    ingot_tokenizer *tokenizer = NULL;
    ingot_dataset *data = NULL, *held_out = NULL;
    ingot_status status = ingot_tokenizer_open("base", NULL, &tokenizer);
    THEN(ingot_dataset_new(tokenizer, &(ingot_dataset_desc){.threads = 1}, &data));
    THEN(ingot_dataset_add_file(data, "chats.jsonl"));
    THEN(ingot_dataset_add_file(data, "pairs.csv"));
    THEN(ingot_dataset_add_file(data, "story.txt"));
    THEN(ingot_dataset_split(data, 0.3, 0, &held_out));
    result = status ? 0 : ingot_dataset_get_info(data)->fingerprint;
    ingot_dataset_free(held_out);
    ingot_dataset_free(data);
    ingot_tokenizer_close(tokenizer);
    return status;
}

static bool stop_early;

static bool on_step(void *user, const ingot_step_report *report) {
    (void)user;
    memcpy(&result, &report->loss, sizeof result);
    return !stop_early;
}

static ingot_status train(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_dataset *data = NULL;
    ingot_trainer *trainer = NULL;
    ingot_model_desc desc = {"base", .trainable = true, .lora.rank = 1, .resume_from = "out"};
    ingot_status status = ingot_model_open(device, &desc, &model);
    THEN(ingot_dataset_new(NULL, NULL, &data));
    THEN(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 3}, NULL, 3));
    THEN(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 4}, NULL, 3)); // the two share a row
    ingot_trainer_desc settings = ingot_trainer_defaults(model);
    settings.steps = 3;
    settings.save_every = 1;
    settings.out = "out";
    settings.resume = true;
    THEN(ingot_trainer_new(model, data, &settings, &trainer));
    THEN(ingot_trainer_run(trainer, on_step, NULL));
    if (status == INGOT_OK)
        on_step(NULL, ingot_trainer_get_report(trainer));
    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
    return status;
}

static ingot_status generate_and_export(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_generator *generator = NULL;
    ingot_generation made = {0};
    ingot_status status = ingot_model_open(device, &(ingot_model_desc){"out"}, &model);
    THEN(ingot_generator_new(model, NULL, &generator));
    THEN(ingot_generate(generator, (int32_t[]){1}, 1,
                        &(ingot_generate_desc){2, .temperature = 1, .top_k = 5}, &made));
    result = status ? 0 : (uint64_t)made.ids[0];
    THEN(ingot_model_save(model, "merged",
                          &(ingot_model_save_desc){.merge = true, .overwrite = true}));
    THEN(ingot_model_export_gguf(model, "out.gguf",
                                 &(ingot_gguf_desc){.modelfile = "Modelfile", .overwrite = true}));
    ingot_generator_free(generator);
    ingot_model_close(model);
    return status;
}

static ingot_status on_cpu(ingot_status (*run)(ingot_device *)) {
    ingot_device *device;
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &device));
    ingot_status status = run(device);
    ingot_device_close(device);
    return status;
}

static ingot_status save_base(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_status status = ingot_model_open(
        device, &(ingot_model_desc){.config = CONFIG, .tokenizer = "model"}, &model);
    THEN(ingot_model_save(model, "base", NULL));
    ingot_model_close(model);
    return status;
}

static void put_files(void) {
    ingot_tokenizer_close(letter_tokenizer(TEMPLATE));
    assert_ok(on_cpu(save_base));
    put_file("chats.jsonl", CHATS);
    put_file("pairs.csv", "prompt,completion\n\"a, b\",c\n");
    put_file("story.txt", "once upon a time");
}

static void check_result(ingot_status outcome) {
    assert_true(outcome != INGOT_OK || result == expected);
}

static void tokenizing_may_fail_anywhere(void **state) {
    (void)state;
    put_files();
    assert_ok(on_cpu(tokenize));
    expected = result;
    sweep("cpu", HOST_MEMORY, (job){tokenize, .check = check_result}, 50);
}

// Leaves the checkpoint of step 1.
static void start_run(void) {
    assert_ok(ig_remove("out"));
    stop_early = true;
    assert_int_equal(on_cpu(train), INGOT_ERROR_CANCELLED);
    stop_early = false;
}

static void check_that_it_resumes(ingot_status outcome) {
    if (outcome != INGOT_OK)
        assert_ok(on_cpu(train));
    check_result(INGOT_OK);
}

static void a_run_may_fail_anywhere_and_then_resume(void **state) {
    (void)state;
    put_files();
    assert_ok(on_cpu(train));
    expected = result;
    for (failure kind = HOST_MEMORY; kind <= DEVICE_LOST; kind++)
        sweep("cpu", kind, (job){train, start_run, check_that_it_resumes, .slow = true}, 5);
}

static void check_exports(ingot_status outcome) {
    static char *first;
    static size_t first_bytes;
    char *now;
    size_t bytes;
    check_result(outcome);
    assert_ok(ig_replacement_recover(".", "out.gguf")); // as the next export would
    if (!first)
        assert_ok(ig_file_read("out.gguf", UINT32_MAX, &first, &first_bytes));
    assert_ok(ig_file_read("out.gguf", UINT32_MAX, &now, &bytes));
    assert_true(bytes == first_bytes && memcmp(now, first, bytes) == 0);
    free(now);
    assert_folder_holds(".",
                        "Modelfile base chats.jsonl merged model out out.gguf pairs.csv story.txt");
}

static void generating_and_exporting_may_fail_anywhere(void **state) {
    (void)state;
    put_files();
    assert_ok(on_cpu(train));
    assert_ok(on_cpu(generate_and_export));
    expected = result;
    check_exports(INGOT_OK);
    for (failure kind = HOST_MEMORY; kind <= DEVICE_LOST; kind++)
        sweep("cpu", kind, (job){generate_and_export, .check = check_exports, .slow = true}, 3);
}

// Gives the base a tower, and one matrix of zeros in 4 bits, as bitsandbytes would store them.
static void put_published_base(void) {
    static const char state[] = "{\"shape\": [4, 4], \"blocksize\": 64}  "; // of whole words
    static const float zeros[16];
    ig_safetensors *file;
    assert_ok(ig_safetensors_open("base/model.safetensors", &file));
    ig_stored_tensor tensors[16] = {
        {"vision_tower.weight", INGOT_F32, INGOT_SHAPE(2, 8), zeros},
        {UP, INGOT_I32, INGOT_SHAPE(2), zeros},
        {UP ".absmax", INGOT_F32, INGOT_SHAPE(1), zeros},
        {UP ".quant_map", INGOT_F32, INGOT_SHAPE(16), zeros},
        {UP ".quant_state.bitsandbytes__nf4", INGOT_I32, INGOT_SHAPE(sizeof state / 4), state},
    };
    size_t count = 5;
    ig_text names[16];
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_safetensors_at(file, i)) != NULL; i++) {
        names[i] = ig_text_of("language_model.%s", tensor->name);
        if (strcmp(names[i].text, UP) != 0)
            tensors[count++] =
                (ig_stored_tensor){names[i].text, tensor->dtype, tensor->shape, tensor->data};
    }
    assert_ok(ig_folder_create("published"));
    assert_ok(
        ig_safetensors_write("published/model.safetensors", &(ig_tensor_source){tensors, count}));
    ig_safetensors_close(file);
    put_file("published/processor_config.json", "{\"patch_size\": 14}");
    put_file("published/config.json",
             "{\"model_type\": \"mistral3\", \"quantization_config\": {\"load_in_4bit\": true,"
             "\"quant_method\": \"bitsandbytes\"}, \"text_config\": {\"model_type\": \"mistral\","
             "\"vocab_size\": 260, \"hidden_size\": 4, \"intermediate_size\": 4,"
             "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"num_key_value_heads\": 2,"
             "\"tie_word_embeddings\": true}}");
}

static ingot_status expand_published(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_status status = ingot_model_open(device, &(ingot_model_desc){"published"}, &model);
    THEN(ingot_model_save(model, "plain", &(ingot_model_save_desc){.overwrite = true}));
    ingot_model_close(model);
    return status;
}

static void check_sizes(ingot_status outcome) {
    result = ig_file_bytes("plain/model.safetensors") + ig_file_bytes("plain/config.json") +
             ig_file_bytes("plain/processor_config.json");
    expected = expected ? expected : result;
    check_result(outcome);
}

static void a_published_checkpoint_may_fail_anywhere(void **state) {
    (void)state;
    put_files();
    put_published_base();
    assert_ok(on_cpu(expand_published));
    expected = 0;
    check_sizes(INGOT_OK);
    sweep("cpu", HOST_MEMORY, (job){expand_published, .check = check_sizes, .slow = true}, 3);
}

static ingot_status merge_experts(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_model_desc desc = {"experts", .lora = {1, .targets = "gate_up_proj,down_proj"}};
    ingot_status status = ingot_model_open(device, &desc, &model);
    THEN(ingot_model_save(model, "plain",
                          &(ingot_model_save_desc){.merge = true, .overwrite = true}));
    result = status ? 0 : ig_file_bytes("plain/model.safetensors");
    ingot_model_close(model);
    return status;
}

static ingot_status save_experts(ingot_device *device) {
    static const char config[] =
        "{\"model_type\": \"qwen3_moe\", \"vocab_size\": 260, \"hidden_size\": 4,"
        "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"num_key_value_heads\": 2,"
        "\"num_experts\": 2, \"num_experts_per_tok\": 1, \"moe_intermediate_size\": 3}";
    ingot_model *model = NULL;
    ingot_status status = ingot_model_open(device, &(ingot_model_desc){.config = config}, &model);
    THEN(ingot_model_save(model, "experts", NULL));
    ingot_model_close(model);
    return status;
}

static void experts_in_pieces_may_fail_anywhere(void **state) {
    (void)state;
    assert_ok(on_cpu(save_experts));
    assert_ok(on_cpu(merge_experts));
    expected = result;
    sweep("cpu", HOST_MEMORY, (job){merge_experts, .check = check_result, .slow = true}, 3);
}

static ingot_status answer_chats(ingot_device *device) {
    ingot_model *model = NULL;
    ingot_dataset *data = NULL;
    ingot_answers_summary summary = {0};
    ingot_answers_desc desc = {{2, .ignore_stops = true},
                               .count = 2,
                               .metric = "exact",
                               .out = "answers.jsonl",
                               .overwrite = true};
    ingot_status status = ingot_model_open(device, &(ingot_model_desc){"out"}, &model);
    THEN(ingot_dataset_new(ingot_model_tokenizer(model),
                           &(ingot_dataset_desc){.purpose = INGOT_FOR_GENERATION}, &data));
    THEN(ingot_dataset_add_file(data, "chats.jsonl"));
    THEN(ingot_answer_prompts(model, data, &desc, &summary));
    result = summary.tokens;
    ingot_dataset_free(data);
    ingot_model_close(model);
    return status;
}

static void check_answers(ingot_status status) {
    assert_int_equal(result, status ? 0 : expected);
}

static void answering_may_fail_anywhere(void **state) {
    (void)state;
    put_files();
    assert_ok(on_cpu(train));
    assert_ok(on_cpu(answer_chats));
    expected = result;
    assert_true(expected >= 4);
    for (failure kind = HOST_MEMORY; kind <= DEVICE_LOST; kind++)
        sweep("cpu", kind, (job){answer_chats, .check = check_answers, .slow = true}, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(tokenizing_may_fail_anywhere),
        scratch_test(a_run_may_fail_anywhere_and_then_resume),
        scratch_test(generating_and_exporting_may_fail_anywhere),
        scratch_test(answering_may_fail_anywhere),
        scratch_test(a_published_checkpoint_may_fail_anywhere),
        scratch_test(experts_in_pieces_may_fail_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
