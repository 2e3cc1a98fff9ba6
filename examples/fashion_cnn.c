// Trains a small convolutional network on Fashion-MNIST and saves it, then loads it into a new
// store and measures its accuracy on the test set.
#include "fashion.h"
#include "support.h"

#include <stdio.h>

enum { BATCH = 100 };

static ingot_tensor network(ingot_tensor x) {
    ingot_conv_desc conv = {.outputs = 32,
                            .size = INGOT_SHAPE(3, 3),
                            .window.padding = {1, 1},
                            .activation = INGOT_RELU};
    x = ingot_max_pool(ingot_conv(x, "conv1", &conv), INGOT_SHAPE(2, 2), NULL);
    conv.outputs = 64;
    x = ingot_max_pool(ingot_conv(x, "conv2", &conv), INGOT_SHAPE(2, 2), NULL);
    x = ingot_reshape(x, INGOT_SHAPE(BATCH, -1));
    x = ingot_dense(x, "fc1", &(ingot_dense_desc){.outputs = 128, .activation = INGOT_RELU});
    return ingot_dense(x, "fc2", &(ingot_dense_desc){.outputs = KINDS});
}

static void train(ingot_params *params, pictures set, int epochs) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor images =
        ingot_input(graph, "images", INGOT_F32, INGOT_SHAPE(BATCH, 1, SIDE, SIDE));
    ingot_tensor labels = ingot_input(graph, "labels", INGOT_I32, INGOT_SHAPE(BATCH));
    ingot_tensor loss = ingot_cross_entropy(network(images), labels, INGOT_REDUCE_MEAN);
    ingot_optimizer_desc adamw = ingot_adamw(3e-3F);
    ingot_optimizer *optimizer;
    ingot_plan *step;
    check(ingot_optimizer_new(params, &adamw, &optimizer));
    check(
        ingot_compile(graph, &(ingot_plan_desc){.minimize = loss, .optimizer = optimizer}, &step));

    pictures drawn = new_pictures(BATCH);
    int epoch_steps = (set.count + BATCH - 1) / BATCH;
    double start = seconds_now();
    for (int i = 0; i < epochs * epoch_steps; i++) {
        draw_pictures(set, drawn);
        float left = 1 - (float)i / (float)(epochs * epoch_steps);
        check(ingot_optimizer_set_rate(optimizer, adamw.rate * left));
        check(ingot_write(step, images, drawn.pixels, sizeof(float[BATCH][PIXELS])));
        check(ingot_write(step, labels, drawn.labels, sizeof(int32_t[BATCH])));
        check(ingot_submit(step));
        if ((i + 1) % epoch_steps == 0) {
            float value;
            check(ingot_read(step, loss, &value, sizeof value));
            fprintf(stderr, "epoch %d: loss %.3f, %.1f s\n", (i + 1) / epoch_steps, value,
                    seconds_now() - start);
        }
    }
    free_pictures(drawn);
    ingot_plan_free(step);
    ingot_optimizer_free(optimizer);
    ingot_graph_free(graph);
}

static double accuracy_of(ingot_params *params, const char *path, pictures set) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor images =
        ingot_input(graph, "images", INGOT_F32, INGOT_SHAPE(BATCH, 1, SIDE, SIDE));
    ingot_tensor guesses = ingot_argmax(network(images), INGOT_AXES(-1));
    ingot_plan *plan;
    check(ingot_params_load(params, path, NULL));
    check(ingot_compile(graph, &(ingot_plan_desc){.outputs = &guesses, .output_count = 1}, &plan));
    int right = 0;
    int seen = 0;
    for (; seen + BATCH <= set.count; seen += BATCH) {
        int32_t kinds[BATCH];
        check(ingot_write(plan, images, set.pixels + (size_t)seen * PIXELS,
                          sizeof(float[BATCH][PIXELS])));
        check(ingot_submit(plan));
        check(ingot_read(plan, guesses, kinds, sizeof kinds));
        for (int row = 0; row < BATCH; row++)
            right += kinds[row] == set.labels[seen + row];
    }
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    return (double)right / seen;
}

int main(int argc, char **argv) {
    check_flags(argc, argv,
                "fashion_cnn [--device NAME] [--epochs 4] [--data FOLDER] [--pictures 60000] "
                "[--out fashion.safetensors]");
    const char *path = text_flag(argv, "--out", "fashion.safetensors");
    pictures training = read_fashion(argv, "train");
    pictures test = read_fashion(argv, "t10k");
    if (test.count < BATCH)
        die("it takes at least %d pictures", BATCH);

    ingot_params *params = open_store(argv);
    train(params, training, number_flag(argv, "--epochs", 4));
    check(ingot_params_save(params, path, NULL));
    ingot_params_free(params);

    params = open_store(argv);
    printf("accuracy %.4f\n", accuracy_of(params, path, test));
    ingot_params_free(params);
    free_pictures(training);
    free_pictures(test);
    return 0;
}
