// Decoding, through the generator: a step is one new token of each stream.
#include "bench/bench.h"
#include "platform.h"
#include "sampling.h"
#include "timing.h"

#include <stdlib.h>

enum {
    PROMPT_TOKENS = 128,
    USUAL_TOKENS = 256, // that a round times
    ROUNDS = 5,
};

static const struct {
    const char *name, *config;
    int64_t streams;
} workloads[] = {
    {"decode1b", llama1b_config, 1},
    {"streams1b", llama1b_config, 256},
    {"hybridgen", hybrid_config, 1},
};

static outcome prepare(session *run, const char *config, int64_t streams, int64_t new_tokens) {
    const options *given = &run->flags;
    TRY(open_device(run));
    ingot_model_desc model = {
        .config = config,
        .quantization = (ingot_quantization)given->quantize.whole,
        .precision = (ingot_precision)whole_or(given->precision, INGOT_PRECISION_AUTO),
    };
    TRY(check(ingot_model_open(run->device, &model, &run->model)));
    describe_device(run);
    describe_model(run);
    ingot_generator_desc room = {PROMPT_TOKENS + new_tokens, streams,
                                 (uint64_t)given->memory.whole};
    TRY(check(ingot_generator_new(run->model, &room, &run->generator)));
    const ingot_generator_info *info = ingot_generator_get_info(run->generator);
    if (info->slots < streams || info->cache_tokens < streams * room.max_length)
        return fail("%s do not fit in memory at once; lower --batch-size",
                    counted((uint64_t)streams, "stream").text);
    return SUCCESS;
}

// When the last stream got its first token, and how many tokens there were by then.
typedef struct mark {
    const ingot_generator_info *info;
    double time;
    uint64_t tokens;
} mark;

static bool mark_first_token(void *user, int32_t id, const char *text, size_t bytes) {
    (void)id, (void)text, (void)bytes;
    mark *first = user;
    if (first->time == 0)
        *first = (mark){first->info, seconds_running(), first->info->generated_tokens + 1};
    return true;
}

static outcome add_streams(session *run, ingot_generate_desc desc, uint64_t *random, mark *first) {
    for (int64_t left = first->info->slots; left > 0; left--) {
        int32_t prompt[PROMPT_TOKENS];
        for (size_t i = 0; i < PROMPT_TOKENS; i++)
            prompt[i] =
                (int32_t)draw(random, (uint32_t)ingot_model_get_info(run->model)->vocabulary);
        desc.seed++;
        desc.on_token = left == 1 ? mark_first_token : NULL;
        desc.user = first;
        TRY(check(ingot_generator_add(run->generator, prompt, PROMPT_TOKENS, &desc)));
    }
    return SUCCESS;
}

// Gives the seconds for a token of each stream once the prompts are done, and those of the round.
static outcome time_round(session *run, const ingot_generate_desc *desc, uint64_t *random,
                          double *step, double *whole) {
    mark first = {ingot_generator_get_info(run->generator)};
    double start = seconds_running();
    TRY(add_streams(run, *desc, random, &first));
    for (const ingot_generation *ended; first.info->pending > 0;)
        TRY(check(ingot_generator_step(run->generator, &ended)));
    *whole = seconds_running() - start;
    *step = (seconds_running() - first.time) * (double)first.info->slots /
            (double)(first.info->generated_tokens - first.tokens);
    return SUCCESS;
}

static outcome time_rounds(session *run, const ingot_generate_desc *desc, timings *out) {
    uint64_t random = 0;
    double rounds[ROUNDS], wholes[ROUNDS];
    double streams = (double)ingot_generator_get_info(run->generator)->slots;
    TRY(time_round(run, desc, &random, rounds, wholes));
    out->first_step_seconds = seconds_running() - rounds[0] * (double)(desc->max_tokens - 1);
    while (seconds_running() - out->first_step_seconds < WARM_UP_SECONDS)
        TRY(time_round(run, desc, &random, rounds, wholes));
    for (size_t i = 0; i < ROUNDS; i++)
        TRY(time_round(run, desc, &random, &rounds[i], &wholes[i]));
    note("%-10s%s tokens/s with the time for the prompts", "in all",
         number_text((uint64_t)(streams * (double)desc->max_tokens / median(wholes, ROUNDS))).text);
    out->steps = ROUNDS * (size_t)(desc->max_tokens - 1);
    out->seconds = median(rounds, ROUNDS);
    out->fastest = rounds[0];
    out->slowest = rounds[ROUNDS - 1];
    out->items_per_second = streams / out->seconds;
    out->peak_bytes = ingot_device_get_memory(run->device).peak_bytes;
    out->compute_dtype = ingot_model_get_info(run->model)->compute_dtype;
    out->precision = ingot_model_get_info(run->model)->precision;
    return SUCCESS;
}

// A pass from the middle of a round.
static outcome profile_pass(session *run, const ingot_generate_desc *desc, const timings *times,
                            profile *kernels) {
    mark first = {ingot_generator_get_info(run->generator)};
    uint64_t middle =
        first.info->generated_tokens + (uint64_t)(first.info->slots * desc->max_tokens + 1) / 2;
    TRY(add_streams(run, *desc, &(uint64_t){1}, &first));
    for (const ingot_generation *ended;
         first.info->generated_tokens <= middle && first.info->pending > 0;)
        TRY(check(ingot_generator_step(run->generator, &ended)));
    TRY(measure_profile(ingot_generator_plan(run->generator, first.info->last_plan), 1, kernels));
    ingot_generator_clear(run->generator);
    return measure_ceilings(run->device, times->compute_dtype, &kernels->best);
}

static outcome bench(session *run, size_t index) {
    ingot_generate_desc desc;
    TRY(choose_sampling(run, 0, &desc));
    desc.max_tokens = 1 + whole_or(run->flags.steps, USUAL_TOKENS);
    desc.ignore_stops = true;
    TRY(prepare(run, workloads[index].config,
                whole_or(run->flags.batch_size, workloads[index].streams), desc.max_tokens));
    timings times = {.item = "token", .passes = 1};
    TRY(time_rounds(run, &desc, &times));
    profile kernels = {0};
    outcome result =
        run->flags.profile.given ? profile_pass(run, &desc, &times, &kernels) : SUCCESS;
    if (result == SUCCESS)
        result = print_timings(run, &times, &kernels);
    free(kernels.rows);
    return result;
}

static const char *name_of(size_t index) {
    return index < COUNT(workloads) ? workloads[index].name : NULL;
}

const workload_family decoding_workloads = {
    name_of, bench,
    "--batch-size --memory --steps --profile --precision --quantize --temperature --top-k --top-p"};
