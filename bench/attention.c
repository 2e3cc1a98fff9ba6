// Times the attention primitive: bench_attention DEVICE [f32|bf16|f16] [CASE...]
#include "support/attention.h"
#include "base/error.h"
#include "base/sizes.h"
#include "support/timing.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    attention_case spec;
} cases[] = {
    {"gpt2", {16, 1024, 12, 12, 64, .causal = true, .layout = LAYOUT_FUSED}},
    {"smol135", {16, 1024, 9, 3, 64, .causal = true, .layout = LAYOUT_FUSED}},
    {"smol135s", {1, 512, 9, 3, 64, .causal = true, .layout = LAYOUT_FUSED}},
    {"llama1b", {4, 2048, 32, 8, 64, .causal = true, .layout = LAYOUT_FUSED}},
    {"head128", {2, 2048, 32, 8, 128, .causal = true, .layout = LAYOUT_FUSED}},
    {"head256", {4, 2048, 8, 2, 256, .causal = true, .layout = LAYOUT_FUSED}},
    {"wide", {8, 2048, 16, 8, 128, .causal = true, .layout = LAYOUT_FUSED}},
    {"long", {1, 32768, 16, 8, 128, .causal = true, .layout = LAYOUT_FUSED}},
    {"gemma1b", {4, 2048, 4, 1, 256, .causal = true, .layout = LAYOUT_FUSED}},
    {"one_sequence", {1, 2048, 14, 2, 64, .causal = true, .layout = LAYOUT_FUSED}},
    {"packed128", {1, 16384, 9, 3, 64, .causal = true, .packed = 128, .layout = LAYOUT_FUSED}},
    {"packed", {1, 16384, 9, 3, 64, .causal = true, .packed = 1024, .layout = LAYOUT_FUSED}},
    {"prefix1b",
     {1, 11100, 32, 8, 64, .causal = true, .tree = true, .trunk = 1500, .branch = 300,
      .layout = LAYOUT_FUSED}},
    {"forest",
     {1, 8192, 32, 8, 64, .causal = true, .tree = true, .branch = 2048, .layout = LAYOUT_FUSED}},
    {"tinylm", {16, 128, 4, 4, 32, .causal = true, .layout = LAYOUT_FUSED}},
    {"decode200", {1, 1, 32, 8, 64, 2048, true, .cached = 200}},
    {"decode8k", {1, 1, 32, 8, 64, 8192, true, .cached = 8192}},
};

enum { MOST_REPEATS = 32 };

// Prints the time of one pass, and its rate over the `flops` that the ranges call for.
static ingot_status time_pass(ingot_device *device, ig_launch launch, double flops) {
    ig_choice choice;
    if (!ig_device_choose(device, &launch, &choice)) {
        printf("  declined");
        return INGOT_OK;
    }
    ig_buffer *workspace = NULL;
    if (choice.workspace_bytes) {
        IG_TRY(ig_buffer_new(device, choice.workspace_bytes, &workspace));
        launch.views[IG_WORKSPACE] = (ig_view){workspace, 0, choice.workspace_bytes, INGOT_F32};
    }
    // Each repeat waits for the last, as layers do; together they hide the cost of submitting.
    ig_launch launches[MOST_REPEATS];
    size_t repeats = ingot_device_get_info(device)->host_memory || flops > 1e12 ? 1 : MOST_REPEATS;
    for (size_t i = 0; i < repeats; i++)
        launches[i] = launch;
    ig_program *program;
    double seconds = 0;
    ingot_status status = ig_program_new(device, launches, repeats, &program);
    if (status == INGOT_OK)
        status = time_program(device, program, &seconds);
    if (status == INGOT_OK)
        printf("  %9.4f ms %7.2f TFLOP/s %-26s", seconds / repeats * 1e3,
               flops * repeats / seconds / 1e12, choice.kernel);
    ig_program_free(device, program);
    ig_buffer_free(device, workspace);
    return status;
}

static double flops_of_one_product(const attention_problem *problem) {
    const ig_attention *attention = &problem->attention;
    const int32_t *ranges = attention_ranges(problem, IG_ATTENTION_KEY_RANGES);
    double scores = 0;
    for (size_t query = 0; query < attention->queries; query++)
        for (int32_t key = ranges[2 * query]; key < ranges[2 * query + 1]; key++)
            scores += attention_sees(problem, (int32_t)query, key);
    return 2 * scores * attention->heads * attention->head_size;
}

static ingot_status time_case(ingot_device *device, const attention_case *spec, ingot_dtype dtype) {
    attention_problem problem;
    if (!attention_problem_init(&problem, spec, dtype))
        return ig_fail(INGOT_ERROR_MEMORY, "out of memory");
    double flops = flops_of_one_product(&problem);
    ig_buffer *buffer;
    ingot_status status = ig_buffer_new(device, problem.bytes, &buffer);
    if (status == INGOT_OK)
        status = ig_device_write(device, (ig_view){buffer, 0, problem.bytes, dtype}, problem.image);
    if (status == INGOT_OK)
        status =
            time_pass(device, attention_launch(&problem, IG_LAUNCH_ATTENTION, buffer), 2 * flops);
    if (status == INGOT_OK && !spec->cached)
        status = time_pass(device, attention_launch(&problem, IG_LAUNCH_ATTENTION_BACKWARD, buffer),
                           5 * flops);
    ig_buffer_free(device, buffer);
    free(problem.image);
    return status;
}

int main(int argc, char **argv) {
    bench_options options = bench_options_of(argc, argv);
    if (!options.device) {
        fprintf(stderr, "usage: bench_attention DEVICE [f32|bf16|f16] [CASE...]\n");
        return 2;
    }
    ingot_device *device;
    ingot_status status = ingot_device_open(&(ingot_device_desc){.name = options.device}, &device);
    if (status == INGOT_OK)
        printf("%s, %s: forward, then backward\n", ingot_device_get_info(device)->name,
               ingot_dtype_name(options.dtype));
    for (size_t i = 0; status == INGOT_OK && i < IG_COUNT(cases); i++) {
        if (!bench_wants(&options, cases[i].name))
            continue;
        printf("%-13s", cases[i].name);
        status = time_case(device, &cases[i].spec, options.dtype);
        printf("\n");
        fflush(stdout);
    }
    if (status != INGOT_OK)
        fprintf(stderr, "%s\n", ingot_error_message());
    ingot_device_close(device);
    return status != INGOT_OK;
}
