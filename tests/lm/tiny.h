// Tiny models and data for the tests. Each call fails the test if it cannot do its job.
#ifndef TESTS_LM_TINY_H
#define TESTS_LM_TINY_H

#include "ingot/ingot.h"
#include "support/devices.h"
#include "support/scratch.h"
#include "support/tensors.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
    TINY_VOCABULARY = 259, // room for the byte tokenizer
    TINY_END = 256,
};

// The text of a config.json. `extra` is empty, or more keys that each end in a comma.
#define TINY_LLAMA(extra)                                                                          \
    "{" extra "\"model_type\": \"llama\", \"vocab_size\": 259, \"hidden_size\": 24,"               \
    "\"intermediate_size\": 37, \"num_hidden_layers\": 2, \"num_attention_heads\": 4,"             \
    "\"num_key_value_heads\": 2, \"max_position_embeddings\": 320}"
#define TINY_GPT2(extra)                                                                           \
    "{" extra "\"model_type\": \"gpt2\", \"vocab_size\": 259, \"n_embd\": 18, \"n_layer\": 2,"     \
    "\"n_head\": 3, \"n_positions\": 320}"
#define TIED "\"tie_word_embeddings\": true,"
// Weights large enough that every part of the model changes its logits.
#define LIVELY "\"initializer_range\": 0.3,"

// Like run_on_devices, for tests of what happens on the host whatever the device.
#define run_on_cpu(tests) run_tests_on_cpu(tests, COUNT(tests))
int run_tests_on_cpu(const struct CMUnitTest *tests, size_t count);

// On test_device.
ingot_model *open_model(ingot_model_desc desc);
ingot_model *open_trainable(const char *config);

// Random ids. An example of n tokens has n - 1 targets.
ingot_dataset *random_data(const size_t *lengths, size_t count);
// Eleven examples from 2 to 61 tokens long.
ingot_dataset *mixed_data(void);

// The defaults, but for `steps` steps of four examples at a rate that shows.
ingot_trainer_desc quick_settings(const ingot_model *model, int64_t steps);
ingot_trainer *new_trainer(ingot_model *model, const ingot_dataset *data, ingot_trainer_desc desc);
// Runs a trainer to its end, and gives its last report.
ingot_step_report train(ingot_model *model, const ingot_dataset *data, ingot_trainer_desc desc);

double loss_of(ingot_model *model, const ingot_dataset *data);
// Of the bits of every weight.
uint64_t hash_weights(ingot_model *model);

// The whole file, for the caller to free.
char *read_text(const char *path);
// Takes `bytes` off its end.
void cut_file(const char *path, size_t bytes);

#define assert_near(got, want, tolerance) check_near(got, want, tolerance, __FILE__, __LINE__)
// Relative to `want`. NaN never passes.
void check_near(double got, double want, double tolerance, const char *file, int line);

// Collects the library's warnings from now on; then asks whether one held `words`.
void listen_for_warnings(void);
bool was_warned(const char *words);

#endif
