// Inference that keeps the device busy: while one batch runs, the host prepares the next and takes
// the last one's results. Tickets say when those are in.
//
//     pipelined [--device NAME] [--batches 200]
#include "support.h"

#include <math.h>
#include <stdio.h>

enum { BATCH = 256, INPUTS = 784, OUTPUTS = 10, IN_FLIGHT = 3 };

typedef struct network {
    ingot_plan *plan;
    ingot_tensor x, y;
} network;

// Stands for reading and decoding a batch.
static void submit_batch(const network *net, int batch) {
    static float values[BATCH * INPUTS];
    for (int i = 0; i < BATCH * INPUTS; i++)
        values[i] = sinf((float)(batch + i));
    check(ingot_write(net->plan, net->x, values, sizeof values));
    check(ingot_submit(net->plan));
}

// Runs all batches with up to `depth` of them under way, and gives the sum of their results.
static double run(const network *net, ingot_device *device, int batches, int depth) {
    float results[IN_FLIGHT][BATCH * OUTPUTS];
    ingot_ticket tickets[IN_FLIGHT] = {0};
    double sum = 0;
    for (int batch = 0; batch < batches + depth; batch++) {
        int slot = batch % depth;
        if (batch >= depth) {
            check(ingot_device_wait_for(device, tickets[slot], INFINITY));
            for (int i = 0; i < BATCH * OUTPUTS; i++)
                sum += results[slot][i];
        }
        if (batch < batches) {
            submit_batch(net, batch);
            check(ingot_read_later(net->plan, net->y, results[slot], sizeof results[slot],
                                   &tickets[slot]));
        }
    }
    return sum;
}

int main(int argc, char **argv) {
    (void)argc;
    int batches = number_flag(argv, "--batches", 200);
    ingot_params *params = open_store(argv);
    ingot_device *device = ingot_params_device(params);
    ingot_graph *graph = ingot_graph_new(params);
    network net = {.x = ingot_input(graph, "x", INGOT_F32, INGOT_SHAPE(BATCH, INPUTS))};
    net.y = ingot_dense_stack(net.x, "net", (int64_t[]){512, 512, OUTPUTS}, 3, INGOT_RELU);
    check(
        ingot_compile(graph, &(ingot_plan_desc){.outputs = &net.y, .output_count = 1}, &net.plan));

    double start = seconds_now();
    double blocking = run(&net, device, batches, 1);
    double middle = seconds_now();
    double overlapped = run(&net, device, batches, IN_FLIGHT);
    double end = seconds_now();
    if (blocking != overlapped)
        die("the results differ: %.9g and %.9g", blocking, overlapped);
    printf("one at a time: %.3f ms a batch\n", (middle - start) * 1e3 / batches);
    printf("pipelined: %.3f ms a batch\n", (end - middle) * 1e3 / batches);

    ingot_plan_free(net.plan);
    ingot_graph_free(graph);
    ingot_params_free(params);
    return 0;
}
