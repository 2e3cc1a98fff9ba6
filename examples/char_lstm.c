// An LSTM learns a text file byte by byte, and then writes some text of its own. It samples on the
// device: the state and the last byte stay there, so each byte takes one submission.
#include "support.h"

#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 256, BATCH = 32, LENGTH = 64, MOST_TEXT = 1 << 28 };

// Logits for the byte after each of `bytes` [batch, length].
static ingot_tensor network(ingot_tensor bytes, int hidden, ingot_cell_state *state) {
    ingot_tensor x =
        ingot_embedding(bytes, "embed", &(ingot_embedding_desc){.rows = BYTES, .width = 64});
    x = ingot_recurrent(x, "lstm", &(ingot_recurrent_desc){.hidden = hidden, .state = state});
    return ingot_dense(x, "head", &(ingot_dense_desc){.outputs = BYTES});
}

// Gives the last step's loss.
static float train(ingot_params *params, int hidden, const unsigned char *text, size_t size,
                   int steps) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor bytes = ingot_input(graph, "bytes", INGOT_I32, INGOT_SHAPE(BATCH, LENGTH));
    ingot_tensor next = ingot_input(graph, "next", INGOT_I32, INGOT_SHAPE(BATCH, LENGTH));
    ingot_tensor loss = ingot_cross_entropy(network(bytes, hidden, NULL), next, INGOT_REDUCE_MEAN);
    ingot_optimizer_desc adamw = ingot_adamw(8e-3F);
    adamw.clip = 1;
    ingot_optimizer *optimizer;
    ingot_plan *step;
    check(ingot_optimizer_new(params, &adamw, &optimizer));
    check(
        ingot_compile(graph, &(ingot_plan_desc){.minimize = loss, .optimizer = optimizer}, &step));

    float value = 0;
    for (int i = 1; i <= steps; i++) {
        int32_t seen[BATCH][LENGTH];
        int32_t wanted[BATCH][LENGTH];
        for (int row = 0; row < BATCH; row++) {
            const unsigned char *piece = text + random_below((uint32_t)(size - LENGTH));
            for (int at = 0; at < LENGTH; at++) {
                seen[row][at] = piece[at];
                wanted[row][at] = piece[at + 1];
            }
        }
        check(
            ingot_optimizer_set_rate(optimizer, adamw.rate * (1 - (float)(i - 1) / (float)steps)));
        check(ingot_write(step, bytes, seen, sizeof seen));
        check(ingot_write(step, next, wanted, sizeof wanted));
        check(ingot_submit(step));
        if (i % 200 == 0 || i == steps) {
            check(ingot_read(step, loss, &value, sizeof value));
            fprintf(stderr, "step %d: loss %.3f\n", i, value);
        }
    }
    ingot_plan_free(step);
    ingot_optimizer_free(optimizer);
    ingot_graph_free(graph);
    return value;
}

static void write_sample(ingot_params *params, int hidden, int length) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_param_desc memory = {.shape = INGOT_SHAPE(1, hidden), .role = INGOT_PARAM_STATE};
    ingot_cell_state kept = {ingot_param(graph, "hidden", &memory),
                             ingot_param(graph, "cell", &memory)};
    ingot_tensor last = ingot_param(graph, "last",
                                    &(ingot_param_desc){.shape = INGOT_SHAPE(1, 1),
                                                        .dtype = INGOT_I32,
                                                        .role = INGOT_PARAM_STATE,
                                                        .scale = '\n'});
    ingot_cell_state state = kept;
    ingot_tensor drawn = ingot_categorical(ingot_scale(network(last, hidden, &state), 1 / 0.7F));
    ingot_assign(kept.hidden, state.hidden);
    ingot_assign(kept.cell, state.cell);
    ingot_assign(last, drawn);

    ingot_plan *plan;
    check(ingot_compile(graph, &(ingot_plan_desc){.outputs = &drawn, .output_count = 1}, &plan));
    for (int i = 0; i < length; i++) {
        int32_t byte;
        check(ingot_submit(plan));
        check(ingot_read(plan, drawn, &byte, sizeof byte));
        putchar(byte == '\n' || (byte >= ' ' && byte != 127) ? byte : ' ');
    }
    ingot_plan_free(plan);
    ingot_graph_free(graph);
}

int main(int argc, char **argv) {
    check_flags(argc, argv, "char_lstm --text FILE [--device NAME] [--steps 2000] [--hidden 256]");
    const char *path = text_flag(argv, "--text", NULL);
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!file)
        die("give --text and a file that can be read");
    unsigned char *text = allocate(MOST_TEXT, 1);
    size_t size = fread(text, 1, MOST_TEXT, file);
    fclose(file);
    if (size <= LENGTH)
        die("%s must have more than %d bytes", path, LENGTH);

    int hidden = number_flag(argv, "--hidden", 256);
    ingot_params *params = open_store(argv);
    float loss = train(params, hidden, text, size, number_flag(argv, "--steps", 2000));
    write_sample(params, hidden, 500);
    printf("\nloss %.4f\n", loss);
    ingot_params_free(params);
    free(text);
    return 0;
}
