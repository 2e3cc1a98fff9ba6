// Inference that keeps the device busy: while one batch runs, the host prepares the next and takes
// the last one's results. Tickets say when those are in. The model needs no training: it gives each
// of Fashion-MNIST's test pictures the kind of the most similar training picture.
#include "fashion.h"
#include "support.h"

#include <math.h>
#include <stdio.h>

enum { BATCH = 250, IN_FLIGHT = 3 };

typedef struct classifier {
    ingot_device *device;
    ingot_plan *plan;
    ingot_tensor x, nearest;
    const int32_t *kinds; // of the training pictures
} classifier;

// The host's share of the work: faint pixels count for more, and each picture gets a length of 1.
static void prepare(float *to, const float *from, int count) {
    for (int picture = 0; picture < count; picture++, to += PIXELS, from += PIXELS) {
        float sum = 1e-9F;
        for (int i = 0; i < PIXELS; i++)
            sum += from[i];
        for (int i = 0; i < PIXELS; i++)
            to[i] = sqrtf(from[i] / sum);
    }
}

static classifier classifier_new(ingot_params *params, pictures known) {
    ingot_graph *graph = ingot_graph_new(params);
    classifier model = {.device = ingot_params_device(params), .kinds = known.labels};
    ingot_param_desc table = {.shape = INGOT_SHAPE(known.count, PIXELS),
                              .role = INGOT_PARAM_FROZEN};
    model.x = ingot_input(graph, "x", INGOT_F32, INGOT_SHAPE(BATCH, PIXELS));
    ingot_tensor likeness = ingot_linear(model.x, ingot_param(graph, "known", &table), INGOT_NONE);
    model.nearest = ingot_argmax(likeness, INGOT_AXES(-1));
    check(ingot_compile(graph, &(ingot_plan_desc){.outputs = &model.nearest, .output_count = 1},
                        &model.plan));
    prepare(known.pixels, known.pixels, known.count);
    check(ingot_params_write(params, "known", INGOT_SLOT_VALUE, INGOT_F32, known.pixels,
                             (size_t)known.count * PIXELS));
    ingot_graph_free(graph);
    return model;
}

// Classifies the set with up to `depth` batches under way, and prints how that went.
static void run(const classifier *model, pictures set, int depth, const char *name) {
    static float pixels[BATCH * PIXELS];
    int32_t nearest[IN_FLIGHT][BATCH];
    ingot_ticket tickets[IN_FLIGHT] = {0};
    int batches = set.count / BATCH;
    int right = 0;
    double start = seconds_now();
    for (int batch = 0; batch < batches + depth; batch++) {
        int slot = batch % depth;
        if (batch >= depth) {
            check(ingot_device_wait_for(model->device, tickets[slot], INFINITY));
            for (int i = 0; i < BATCH; i++)
                right += model->kinds[nearest[slot][i]] == set.labels[(batch - depth) * BATCH + i];
        }
        if (batch < batches) {
            prepare(pixels, set.pixels + (size_t)batch * BATCH * PIXELS, BATCH);
            check(ingot_write(model->plan, model->x, pixels, sizeof pixels));
            check(ingot_submit(model->plan));
            check(ingot_read_later(model->plan, model->nearest, nearest[slot], sizeof nearest[slot],
                                   &tickets[slot]));
        }
    }
    printf("%s: accuracy %.4f, %.3f ms a batch\n", name, (double)right / (batches * BATCH),
           (seconds_now() - start) * 1e3 / batches);
}

int main(int argc, char **argv) {
    check_flags(argc, argv, "pipelined [--device NAME] [--data FOLDER] [--pictures 60000]");
    pictures known = read_fashion(argv, "train");
    pictures test = read_fashion(argv, "t10k");
    if (test.count < BATCH)
        die("it takes at least %d pictures", BATCH);
    ingot_params *params = open_store(argv);
    classifier model = classifier_new(params, known);
    run(&model, test, IN_FLIGHT, "warming up");
    run(&model, test, 1, "one at a time");
    run(&model, test, IN_FLIGHT, "pipelined");

    ingot_plan_free(model.plan);
    ingot_params_free(params);
    free_pictures(known);
    free_pictures(test);
    return 0;
}
