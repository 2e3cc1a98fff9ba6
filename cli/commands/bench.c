#include "command.h"
#include "platform.h"
#include "profile.h"
#include "timing.h"
#include "training.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_STEPS = 3,
    MOST_STEPS = 10000, // unless --steps asks for more
    BATCHES = 16,       // of different examples, taken in turn
};

typedef struct workload {
    const char *name;
    const char *config;
    int64_t batch_size, length;
    int64_t lora_rank;
    bool always_f32;
} workload;

#define LLAMA(width, inner, layers, heads, groups, vocabulary)                                     \
    "{\"model_type\": \"llama\", \"hidden_size\": " #width ", \"intermediate_size\": " #inner      \
    ", \"num_hidden_layers\": " #layers ", \"num_attention_heads\": " #heads                       \
    ", \"num_key_value_heads\": " #groups ", \"vocab_size\": " #vocabulary                         \
    ", \"max_position_embeddings\": 8192, \"tie_word_embeddings\": true, \"dtype\": \"bfloat16\"}"

static const workload workloads[] = {
    {"gpt2",
     "{\"model_type\": \"gpt2\", \"n_embd\": 768, \"n_layer\": 12, \"n_head\": 12, "
     "\"n_positions\": 1024, \"vocab_size\": 50304, \"resid_pdrop\": 0, \"embd_pdrop\": 0, "
     "\"attn_pdrop\": 0}",
     16, 1024},
    {"smol135", LLAMA(576, 1536, 30, 9, 3, 49152), 16, 1024},
    {"smol135s", LLAMA(576, 1536, 30, 9, 3, 49152), 1, 512},
    {"llama1b", LLAMA(2048, 8192, 16, 32, 8, 128256), 4, 2048},
    {"lora1b", LLAMA(2048, 8192, 16, 32, 8, 128256), 4, 2048, .lora_rank = 16},
    {"tinylm", LLAMA(128, 384, 4, 4, 2, 256), 16, 128, .always_f32 = true},
};

typedef struct timings {
    size_t steps;
    double seconds, fastest, slowest; // of a step
    double tokens_per_second;
    double first_step_seconds; // from the start of the program
    uint64_t peak_bytes;
    int64_t passes; // in the last step
    ingot_dtype compute_dtype;
} timings;

static outcome find_workload(const char *name, workload *found) {
    guess nearest = {name};
    for (size_t i = 0; i < COUNT(workloads); i++) {
        *found = workloads[i];
        if (strcmp(name, found->name) == 0)
            return SUCCESS;
        offer(&nearest, found->name);
    }
    if (nearest.best)
        return misuse("there is no workload \"%s\"; did you mean %s?", name, nearest.best);
    return misuse("there is no workload \"%s\"; see `ingot bench --help`", name);
}

static outcome prepare(session *run, const workload *chosen) {
    const options *given = &run->flags;
    int64_t shortest = whole_or(given->min_length, chosen->length);
    if (shortest > chosen->length)
        return misuse("--min-length is more than the longest example's %" PRId64, chosen->length);
    TRY(open_device(run));
    bool f32 = chosen->always_f32 || !strcmp(ingot_device_get_info(run->device)->backend, "cpu");
    ingot_precision usual = f32 ? INGOT_PRECISION_F32 : INGOT_PRECISION_AUTO;
    ingot_model_desc model = {.config = chosen->config,
                              .trainable = true,
                              .lora = {.rank = chosen->lora_rank},
                              .precision = (ingot_precision)whole_or(given->precision, usual)};
    TRY(check(ingot_model_open(run->device, &model, &run->model)));
    describe_device(run);
    describe_model(run);
    TRY(make_random_data(run, BATCHES * (size_t)chosen->batch_size, (size_t)shortest,
                         (size_t)chosen->length));
    ingot_trainer_desc desc = ingot_trainer_defaults(run->model);
    desc.batch_size = chosen->batch_size;
    desc.steps = INT32_MAX;
    desc.shuffle = false;
    desc.rate = 1e-4;
    desc.schedule = INGOT_SCHEDULE_CONSTANT;
    desc.warmup = 0;
    desc.weight_decay = 0.01;
    set_memory(given, &desc);
    return check(ingot_trainer_new(run->model, run->data, &desc, &run->trainer));
}

// `times` and `speeds` have room for `most` steps.
static outcome time_steps(session *run, size_t most, double *times, double *speeds, timings *out) {
    const ingot_step_report *report = ingot_trainer_report(run->trainer);
    TRY(check(ingot_trainer_step(run->trainer)));
    out->first_step_seconds = seconds_running();
    while (seconds_running() - out->first_step_seconds < WARM_UP_SECONDS)
        TRY(check(ingot_trainer_step(run->trainer)));
    double total = 0;
    size_t fewest = (size_t)whole_or(run->flags.steps, FEWEST_STEPS);
    for (; out->steps < most && (out->steps < fewest || total < 1); out->steps++) {
        double start = seconds_running();
        TRY(check(ingot_trainer_step(run->trainer)));
        times[out->steps] = seconds_running() - start;
        speeds[out->steps] = (double)report->tokens / times[out->steps];
        total += times[out->steps];
    }
    out->seconds = median(times, out->steps);
    out->fastest = times[0];
    out->slowest = times[out->steps - 1];
    out->tokens_per_second = median(speeds, out->steps);
    out->peak_bytes = ingot_device_get_memory(run->device).peak_bytes;
    out->passes = report->passes;
    out->compute_dtype = ingot_model_describe(run->model)->compute_dtype;
    return SUCCESS;
}

// A token attends within its own example, whose length this averages over the tokens.
static double attention_share(const session *run) {
    double squares = 0;
    size_t length;
    for (size_t i = 0; (length = ingot_dataset_example(run->data, i, NULL, NULL)); i++)
        squares += (double)length * (double)length;
    return squares / (double)ingot_dataset_describe(run->data)->tokens /
           (double)ingot_dataset_describe(run->data)->longest;
}

static outcome measure(session *run, timings *times, profile *kernels) {
    size_t most = (size_t)whole_or(run->flags.steps, MOST_STEPS);
    double *samples = calloc(2 * most, sizeof *samples);
    outcome result =
        samples ? time_steps(run, most, samples, samples + most, times) : fail("out of memory");
    free(samples);
    if (result != SUCCESS || !run->flags.profile.given)
        return result;
    // With mixed lengths, perhaps only one of the batches gives the largest plan its inputs.
    while (run->flags.min_length.given && ingot_trainer_report(run->trainer)->step < BATCHES)
        TRY(check(ingot_trainer_step(run->trainer)));
    TRY(measure_profile(ingot_trainer_plan(run->trainer, 0), attention_share(run), kernels));
    close_model(run); // it may have taken all the memory
    return measure_ceilings(run->device, times->compute_dtype, &kernels->best);
}

static outcome print_result(const session *run, const timings *times, const profile *kernels) {
    if (run->flags.json.given) {
        // clang-format off
        return print_json(json_pack("{ss sf sf sI sf ss ss ss sI sI so*}",
            "workload", run->flags.operand,
            "ms_per_step", times->seconds * 1e3,
            "items_per_second", times->tokens_per_second,
            "peak_bytes", (json_int_t)times->peak_bytes,
            "first_step_seconds", times->first_step_seconds,
            "device", ingot_device_get_info(run->device)->name,
            "backend", ingot_device_get_info(run->device)->backend,
            "precision", ingot_dtype_name(times->compute_dtype),
            "steps", (json_int_t)times->steps,
            "passes", (json_int_t)times->passes,
            "profile", kernels->rows ? profile_json(kernels) : NULL));
        // clang-format on
    }
    print("%s: %.2f ms a step, %s tokens/s, peak %s, first step after %.2f s", run->flags.operand,
          times->seconds * 1e3, number_text((uint64_t)times->tokens_per_second).text,
          bytes_text(times->peak_bytes).text, times->first_step_seconds);
    print("The median of %s, from %.2f to %.2f ms; %" PRId64 " pass%s a step.",
          counted(times->steps, "step").text, times->fastest * 1e3, times->slowest * 1e3,
          times->passes, times->passes == 1 ? "" : "es");
    if (kernels->rows)
        print_profile(kernels);
    return SUCCESS;
}

static outcome bench(session *run) {
    workload chosen;
    TRY(find_workload(run->flags.operand, &chosen));
    chosen.batch_size = whole_or(run->flags.batch_size, chosen.batch_size);
    chosen.length = whole_or(run->flags.max_length, chosen.length);
    TRY(prepare(run, &chosen));
    timings times = {0};
    profile kernels = {0};
    outcome result = measure(run, &times, &kernels);
    if (result == SUCCESS)
        result = print_result(run, &times, &kernels);
    free(kernels.rows);
    return result;
}

const command bench_command = {
    .name = "bench",
    .bit = BENCH,
    .operand = "WORKLOAD",
    .summary = "Time a training step",
    .details =
        "A step is train's own, on fresh weights and random tokens. The CPU and tinylm "
        "compute in f32\nunless --precision is given. The workloads, with examples x tokens:\n"
        "  gpt2       GPT-2 124M, 16 x 1024\n"
        "  smol135    SmolLM2-135M's shape, 16 x 1024\n"
        "  smol135s   the same, 1 x 512\n"
        "  llama1b    Llama 3.2 1B's shape, 4 x 2048\n"
        "  lora1b     the same, with LoRA of rank 16\n"
        "  tinylm     a Llama of width 128 and 4 layers, 16 x 128",
    .example = "tinylm --profile",
    .run = bench,
};
