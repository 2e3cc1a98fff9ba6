// Times the product primitive: bench_matmul DEVICE [f32|bf16|f16] [GROUP...]
#include "base/dtype.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/sizes.h"
#include "support/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// A dense layer, whose weights are stored [outputs, inputs].
typedef struct layer {
    const char *group;
    uint32_t tokens, inputs, outputs;
} layer;

static const layer layers[] = {
    {"square", 4096, 4096, 4096},   {"gpt2", 16384, 768, 2304},    {"gpt2", 16384, 768, 768},
    {"gpt2", 16384, 768, 3072},     {"gpt2", 16384, 3072, 768},    {"gpt2", 4096, 768, 50304},
    {"gpt2", 4096, 768, 50257},     {"smol135", 16384, 576, 960},  {"smol135", 16384, 576, 576},
    {"smol135", 16384, 576, 3072},  {"smol135", 16384, 1536, 576}, {"smol135", 4096, 576, 49152},
    {"smol135s", 512, 576, 960},    {"smol135s", 512, 576, 576},   {"smol135s", 512, 576, 3072},
    {"smol135s", 512, 1536, 576},   {"smol135s", 512, 576, 49152}, {"llama1b", 8192, 2048, 3072},
    {"llama1b", 8192, 2048, 16384}, {"llama1b", 8192, 8192, 2048}, {"lora", 8192, 2048, 16},
    {"lora", 8192, 16, 2048},       {"tinylm", 2048, 128, 384},    {"tinylm", 2048, 384, 128},
    {"mlp", 128, 784, 256},         {"decode", 1, 2048, 2048},     {"decode", 1, 2048, 16384},
    {"decode", 1, 8192, 2048},      {"decode", 8, 2048, 16384},    {"decode", 1, 768, 50257},
};

typedef enum pass {
    FORWARD,
    INPUT_GRADIENT,
    WEIGHT_GRADIENT,
} pass;

enum {
    MOST_REPEATS = 64,
    PATTERN = 1 << 20, // random elements, which repeat through an operand
};

// Pads the strides as ops pad those of logits. The views have no buffers yet.
static ig_launch launch_of(const layer *sizes, pass which, ingot_dtype dtype) {
    uint32_t tokens = sizes->tokens, inputs = sizes->inputs, outputs = sizes->outputs;
    uint32_t wide = outputs % 8 ? (uint32_t)ig_round_up(outputs, 64) : outputs;
    ig_matmul product = {1, tokens, outputs, inputs, false, true, .a = {inputs}, {inputs}, {wide}};
    if (which == INPUT_GRADIENT)
        product = (ig_matmul){1, tokens, inputs, outputs, .a = {wide}, {inputs}, {inputs}};
    if (which == WEIGHT_GRADIENT)
        product = (ig_matmul){1,     outputs, inputs,      tokens,   true,
                              false, true,    .a = {wide}, {inputs}, {inputs}};
    ig_launch launch = {.kind = IG_LAUNCH_MATMUL, .label = "bench", .matmul = product};
    uint64_t size = ingot_dtype_size(dtype);
    uint64_t a_rows = product.transpose_a ? product.k : product.m;
    uint64_t b_rows = product.transpose_b ? product.n : product.k;
    ingot_dtype sums = product.accumulate ? INGOT_F32 : dtype;
    launch.views[IG_MATMUL_A] = (ig_view){NULL, 0, a_rows * product.a.row * size, dtype};
    launch.views[IG_MATMUL_B] = (ig_view){NULL, 0, b_rows * product.b.row * size, dtype};
    launch.views[IG_MATMUL_C] =
        (ig_view){NULL, 0, ingot_dtype_size(sums) * product.m * product.c.row, sums};
    return launch;
}

// Zeros would draw less power, and so run at higher clocks than real data does.
static ingot_status fill_at_random(ingot_device *device, ig_view view) {
    uint64_t size = ingot_dtype_size(view.dtype), piece = IG_MIN(view.bytes, PATTERN * size);
    char *pattern = ig_allocate(piece, 1);
    if (!pattern)
        return INGOT_ERROR_MEMORY;
    ig_random random = {view.bytes};
    for (uint64_t at = 0; at < piece; at += size)
        ig_convert(pattern + at, view.dtype, &(float){(float)ig_random_uniform(&random) - 0.5F},
                   INGOT_F32, 1);
    ingot_status status = INGOT_OK;
    for (uint64_t at = 0; status == INGOT_OK && at < view.bytes; at += piece)
        status = ig_device_write(device, (ig_view){view.buffer, at, IG_MIN(piece, view.bytes - at)},
                                 pattern);
    free(pattern);
    return status;
}

// Repeats wait for each other, as layers do, and hide the cost of submitting. In decoding each has
// a B of its own, which the cache does not hold.
static ingot_status time_launch(ingot_device *device, ig_launch *launch) {
    bool decoding = launch->matmul.m <= 8;
    ig_view *views = launch->views, *b = &views[IG_MATMUL_B];
    uint64_t b_bytes = ig_round_up(b->bytes, IG_ALIGNMENT);
    double work = decoding ? 1e3 * (double)b_bytes : ig_launch_flops(launch);
    double budget = ingot_device_get_info(device)->host_memory ? 1e9 : 1e12;
    size_t repeats = (size_t)fmin(ceil(budget / work), MOST_REPEATS);
    b->bytes = b_bytes * (decoding ? repeats : 1);
    for (int view = 0; view <= IG_MATMUL_C; view++)
        if (views[view].bytes)
            IG_TRY(ig_buffer_new(device, views[view].bytes, &views[view].buffer));
    IG_TRY(fill_at_random(device, views[IG_MATMUL_A]));
    IG_TRY(fill_at_random(device, *b));
    b->bytes = b_bytes;

    ig_choice choice;
    if (!ig_device_choose(device, launch, &choice))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the device declines a plain product");
    views[IG_WORKSPACE].bytes = choice.workspace_bytes;
    if (choice.workspace_bytes)
        IG_TRY(ig_buffer_new(device, choice.workspace_bytes, &views[IG_WORKSPACE].buffer));
    ig_launch launches[MOST_REPEATS];
    for (size_t i = 0; i < repeats; i++) {
        launches[i] = *launch;
        launches[i].views[IG_MATMUL_B].offset = decoding ? i * b_bytes : 0;
    }
    ig_program *program;
    IG_TRY(ig_program_new(device, launches, repeats, &program));
    double seconds = 0;
    ingot_status status = time_program(device, program, &seconds);
    ig_program_free(device, program);
    IG_TRY(status);
    char sizes[80];
    ig_launch_describe(launch, sizes, sizeof sizes);
    seconds /= repeats;
    printf("%-26s %10.4f ms %8.2f TFLOP/s %6.0f GB/s  %s\n", sizes, seconds * 1e3,
           ig_launch_flops(launch) / seconds / 1e12, ig_launch_bytes(launch) / seconds / 1e9,
           choice.kernel);
    fflush(stdout);
    return INGOT_OK;
}

static ingot_status time_layer(ingot_device *device, const layer *sizes, ingot_dtype dtype) {
    pass last = sizes->tokens <= 8 ? INPUT_GRADIENT : WEIGHT_GRADIENT;
    for (pass which = FORWARD; which <= last; which++) {
        ig_launch launch = launch_of(sizes, which, dtype);
        printf("%-9s", sizes->group);
        ingot_status status = time_launch(device, &launch);
        for (int view = 0; view < IG_MAX_VIEWS; view++)
            ig_buffer_free(device, launch.views[view].buffer);
        IG_TRY(status);
    }
    return INGOT_OK;
}

int main(int argc, char **argv) {
    bench_options options = bench_options_of(argc, argv);
    if (!options.device) {
        fprintf(stderr, "usage: bench_matmul DEVICE [f32|bf16|f16] [square|gpt2|smol135|smol135s|"
                        "llama1b|lora|tinylm|mlp|decode]...\n");
        return 2;
    }
    ingot_device *device;
    ingot_status status = ingot_device_open(&(ingot_device_desc){.name = options.device}, &device);
    if (status == INGOT_OK)
        printf("%s: m x n x k\n", ingot_device_get_info(device)->name);
    for (size_t i = 0; status == INGOT_OK && i < IG_COUNT(layers); i++)
        if (bench_wants(&options, layers[i].group))
            status = time_layer(device, &layers[i], options.dtype);
    if (status != INGOT_OK)
        fprintf(stderr, "%s\n", ingot_error_message());
    ingot_device_close(device);
    return status != INGOT_OK;
}
