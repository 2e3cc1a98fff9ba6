// Teaches a tiny language model one sentence, as a program that has only the installed files would.
#include <ingot/ingot.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char config[] = "{\"model_type\": \"gpt2\", \"n_embd\": 32, \"n_layer\": 1, "
                             "\"n_head\": 2, \"n_positions\": 64, \"vocab_size\": 320}";

static void check(ingot_status status) {
    if (status != INGOT_OK) {
        fprintf(stderr, "%s\n", ingot_error_message());
        exit(1);
    }
}

int main(void) {
    ingot_device *device;
    ingot_model *model;
    check(ingot_device_open(NULL, &device));

    // A failure in one shared library must reach the other's ingot_error_message.
    if (ingot_model_open(device, &(ingot_model_desc){.config = "{\"model_type\": \"unheard\"}"},
                         &model) == INGOT_OK ||
        !strstr(ingot_error_message(), "unheard"))
        return 2;

    ingot_dataset *data;
    check(
        ingot_model_open(device, &(ingot_model_desc){.config = config, .trainable = true}, &model));
    check(ingot_dataset_new(ingot_model_tokenizer(model), &(ingot_dataset_desc){.max_length = 64},
                            &data));
    check(ingot_dataset_add_text(data, "The sky is ", "blue and wide."));

    ingot_trainer_desc settings = ingot_trainer_defaults(model);
    settings.steps = 80;
    settings.rate = 0.01;
    ingot_trainer *trainer;
    check(ingot_trainer_new(model, data, &settings, &trainer));
    check(ingot_trainer_run(trainer, NULL, NULL));
    printf("loss %.3f\n", ingot_trainer_get_report(trainer)->loss);

    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
    ingot_device_close(device);
    return 0;
}
