// Times the passes of some convolutions: bench_convolution DEVICE [f32|tf32|bf16|f16] [GROUP...]
//
// Each time is that of all the launches of a pass, weights' rearranging included, one after another
// on channels-last images. A CPU takes an eighth of the batch.
// bench/torch_convolution.py times the same layers in PyTorch.
#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/system.h"
#include "ingot/ops.h"
#include "ingot/plan.h"
#include "support/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A transposed layer takes the same three passes as the strided one that it undoes.
typedef struct layer {
    const char *group;
    int batch, channels, side, filters, size, stride, groups;
} layer;

static const layer layers[] = {
    {"cnn", 128, 1, 28, 32, 3, 1, 1},           {"cnn", 128, 32, 14, 64, 3, 1, 1},
    {"resnet", 64, 64, 56, 64, 3, 1, 1},        {"resnet", 64, 128, 28, 128, 3, 1, 1},
    {"resnet", 64, 256, 14, 256, 3, 1, 1},      {"resnet", 64, 512, 7, 512, 3, 1, 1},
    {"strided", 64, 3, 224, 64, 7, 2, 1},       {"strided", 64, 64, 56, 128, 3, 2, 1},
    {"strided", 64, 64, 64, 128, 4, 2, 1},      {"pointwise", 64, 256, 56, 64, 1, 1, 1},
    {"grouped", 64, 128, 28, 128, 3, 1, 4},     {"grouped", 64, 256, 28, 256, 3, 1, 32},
    {"depthwise", 64, 144, 56, 144, 3, 1, 144}, {"depthwise", 64, 384, 14, 384, 7, 1, 384},
};

static const char *const passes[] = {"convolve", "convolve_transposed", "convolve_weight_gradient"};

enum { X, WEIGHT, DY, INPUTS, SAMPLES = 5 };

static ingot_status write_random(ingot_plan *plan, ingot_tensor input) {
    size_t count = (size_t)ingot_shape_count(ingot_tensor_shape(input));
    float *values = ig_allocate(count, sizeof *values);
    if (!values)
        return INGOT_ERROR_MEMORY;
    ig_random random = {count};
    for (size_t i = 0; i < count; i++)
        values[i] = i < 65521 ? (float)ig_random_uniform(&random) - 0.5F : values[i - 65521];
    ingot_status status = ingot_write(plan, input, values, count * sizeof *values);
    free(values);
    return status;
}

static ingot_status compile(ingot_graph *graph, const layer *l, ingot_plan **plan) {
    int padding = (l->size - 1) / 2;
    ingot_window_desc window = {{l->stride, l->stride}, {padding, padding}, .groups = l->groups};
    ingot_tensor in[INPUTS], out[INPUTS];
    in[X] =
        ingot_input(graph, "x", INGOT_F32, INGOT_SHAPE(l->batch, l->channels, l->side, l->side));
    in[WEIGHT] = ingot_input(graph, "weight", INGOT_F32,
                             INGOT_SHAPE(l->filters, l->channels / l->groups, l->size, l->size));
    out[DY] = ingot_convolve(in[X], in[WEIGHT], INGOT_NONE, &window);
    in[DY] = ingot_input(graph, "dy", INGOT_F32, ingot_tensor_shape(out[DY]));
    ingot_gradients(out[DY], in[DY], in, DY, out);
    IG_TRY(ingot_compile(graph, &(ingot_plan_desc){.outputs = out, .output_count = INPUTS}, plan));
    for (int i = 0; i < INPUTS; i++)
        IG_TRY(write_random(*plan, in[i]));
    return INGOT_OK;
}

static double seconds_of(const ingot_plan *plan, const char *pass) {
    double seconds = 0;
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(plan, i)); i++)
        seconds += strcmp(launch->op, pass) == 0 ? launch->seconds : 0;
    return seconds;
}

// A GPU's clocks rise only under load, so the first layer warms up for longer.
static ingot_status time_passes(ingot_plan *plan, const layer *l) {
    static double warm_up = 0.3;
    for (double start = ig_seconds(); ig_seconds() - start < warm_up;) {
        IG_TRY(ingot_submit(plan));
        IG_TRY(ingot_plan_wait(plan));
    }
    warm_up = 0.005;
    double least[] = {INFINITY, INFINITY, INFINITY};
    for (int sample = 0; sample < SAMPLES; sample++) {
        IG_TRY(ingot_plan_profile(plan));
        for (size_t i = 0; i < IG_COUNT(passes); i++)
            least[i] = fmin(least[i], seconds_of(plan, passes[i]));
    }
    double side = (double)ig_divide_up((uint64_t)l->side, (uint64_t)l->stride);
    double flops =
        2.0 * l->batch * side * side * l->filters * l->channels / l->groups * l->size * l->size;
    printf("%-9s %3dx%3dx%3d to %3d, %dx%d/%d, %3d groups", l->group, l->batch, l->channels,
           l->side, l->filters, l->size, l->size, l->stride, l->groups);
    for (size_t i = 0; i < IG_COUNT(passes); i++)
        printf(" %9.1f %7.3f", least[i] * 1e6, flops / least[i] / 1e12);
    printf("\n");
    fflush(stdout);
    return INGOT_OK;
}

static ingot_status time_layer(ingot_params *params, layer l) {
    if (ingot_device_get_info(ingot_params_device(params))->host_memory)
        l.batch /= 8;
    ingot_graph *graph = ingot_graph_new(params);
    ingot_plan *plan = NULL;
    ingot_status status = compile(graph, &l, &plan);
    if (status == INGOT_OK)
        status = time_passes(plan, &l);
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    return status;
}

int main(int argc, char **argv) {
    bool tf32 = argc > 2 && strcmp(argv[2], "tf32") == 0;
    if (tf32)
        argv[2]++;
    bench_options options = bench_options_of(argc, argv);
    if (!options.device) {
        fprintf(stderr, "usage: bench_convolution DEVICE [f32|tf32|bf16|f16] [cnn|resnet|strided|"
                        "pointwise|grouped|depthwise]...\n");
        return 2;
    }
    ingot_params_desc store = {.precision = options.dtype == INGOT_F32    ? INGOT_PRECISION_F32
                                            : options.dtype == INGOT_BF16 ? INGOT_PRECISION_BF16
                                                                          : INGOT_PRECISION_F16,
                               .tf32 = tf32};
    ingot_device *device = NULL;
    ingot_params *params = NULL;
    ingot_status status = ingot_device_open(&(ingot_device_desc){.name = options.device}, &device);
    if (status == INGOT_OK)
        status = ingot_params_new(device, &store, &params);
    if (status == INGOT_OK)
        printf("%s: us and TFLOP/s forward, for the input's gradient, and for the weight's\n",
               ingot_device_get_info(device)->name);
    for (size_t i = 0; status == INGOT_OK && i < IG_COUNT(layers); i++)
        if (bench_wants(&options, layers[i].group))
            status = time_layer(params, layers[i]);
    if (status != INGOT_OK)
        fprintf(stderr, "%s\n", ingot_error_message());
    ingot_params_free(params);
    ingot_device_close(device);
    return status != INGOT_OK;
}
