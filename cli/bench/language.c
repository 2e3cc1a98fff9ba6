// Language models, through the trainer.
#include "bench/bench.h"
#include "platform.h"
#include "timing.h"
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_STEPS = 3,
    MOST_STEPS = 10000, // unless --steps asks for more
    GROUP = 8,          // GRPO's answers to a prompt
    BATCHES = 16,       // of different examples, taken in turn
};

typedef struct workload {
    const char *name;
    const char *config; // its text; NULL if the operand is the path of one
    int64_t batch_size, length;
    int64_t lora_rank;
    ingot_quantization quantization;
    bool always_f32;
    int64_t prompt;   // of the `length` tokens, so many are the same in every example
    int64_t shortest; // lengths are drawn evenly from this on; 0 gives every example `length`
    // With DPO and GRPO, an example is a `prompt` of its own and answers that fill the `length`.
    ingot_objective objective;
} workload;

#define LLAMA(width, inner, layers, heads, groups, vocabulary, tied)                               \
    "{\"model_type\": \"llama\", \"hidden_size\": " #width ", \"intermediate_size\": " #inner      \
    ", \"num_hidden_layers\": " #layers ", \"num_attention_heads\": " #heads                       \
    ", \"num_key_value_heads\": " #groups ", \"vocab_size\": " #vocabulary                         \
    ", \"max_position_embeddings\": 8192, \"tie_word_embeddings\": " #tied                         \
    ", \"dtype\": \"bfloat16\"}"

const char own_shape[] = "config.json";
const char llama1b_config[] = LLAMA(2048, 8192, 16, 32, 8, 128256, true);
const char hybrid_config[] =
    "{\"model_type\": \"qwen3_5_text\", \"hidden_size\": 1024, \"intermediate_size\": 3584, "
    "\"num_hidden_layers\": 24, \"num_attention_heads\": 8, \"num_key_value_heads\": 2, "
    "\"linear_num_value_heads\": 16, \"tie_word_embeddings\": true, \"dtype\": \"bfloat16\"}";

static const workload workloads[] = {
    {"gpt2",
     "{\"model_type\": \"gpt2\", \"n_embd\": 768, \"n_layer\": 12, \"n_head\": 12, "
     "\"n_positions\": 1024, \"vocab_size\": 50304, \"resid_pdrop\": 0, \"embd_pdrop\": 0, "
     "\"attn_pdrop\": 0}",
     16, 1024},
    {"smol135", LLAMA(576, 1536, 30, 9, 3, 49152, true), 16, 1024},
    {"smol135s", LLAMA(576, 1536, 30, 9, 3, 49152, true), 1, 512},
    {"llama1b", llama1b_config, 4, 2048},
    {"lora1b", llama1b_config, 4, 2048, .lora_rank = 16},
    {"prefix1b", llama1b_config, 32, 1800, .lora_rank = 16, .prompt = 1500},
    {"dpo1b", llama1b_config, 8, 1024, .lora_rank = 16, .prompt = 768,
     .objective = INGOT_OBJECTIVE_DPO},
    {"grpo1b", llama1b_config, 32, 384, .lora_rank = 16, .prompt = 128,
     .objective = INGOT_OBJECTIVE_GRPO},
    {"qlora8b", LLAMA(4096, 14336, 32, 32, 8, 128256, false), 1, 2048, .lora_rank = 16,
     .quantization = INGOT_QUANTIZE_NF4},
    {"hybrid", hybrid_config, 4, 2048, .lora_rank = 16},
    {"experts",
     "{\"model_type\": \"qwen3_moe\", \"hidden_size\": 2048, \"moe_intermediate_size\": 768, "
     "\"num_hidden_layers\": 12, \"num_attention_heads\": 32, \"num_key_value_heads\": 4, "
     "\"head_dim\": 128, \"num_experts\": 128, \"num_experts_per_tok\": 8, "
     "\"norm_topk_prob\": true, \"dtype\": \"bfloat16\"}",
     4, 2048, .lora_rank = 16},
    {"bert", "{\"model_type\": \"bert\"}", 64, 256, .shortest = 16},
    {"tinylm", LLAMA(128, 384, 4, 4, 2, 256, true), 16, 128, .always_f32 = true},
    {own_shape, NULL, 4, 2048},
};

// NULL if memory ran out.
static json_t *random_ids(const session *run, int64_t count, uint64_t *state) {
    uint32_t vocabulary = (uint32_t)ingot_model_get_info(run->model)->vocabulary;
    json_t *ids = json_array();
    for (int64_t i = 0; i < count; i++) {
        if (json_array_append_new(ids, json_integer(draw(state, vocabulary)))) {
            json_decref(ids);
            return NULL;
        }
    }
    return ids;
}

// A classifier's two classes take turns.
static json_t *random_record(const session *run, const workload *chosen, int index,
                             uint64_t *state) {
    int64_t answer = chosen->length - chosen->prompt;
    if (!chosen->objective) {
        int64_t length =
            chosen->shortest + draw(state, (uint32_t)(chosen->length - chosen->shortest + 1));
        return json_pack("{so si}", "input_ids", random_ids(run, length, state), "label",
                         index % 2);
    }
    json_t *prompt = random_ids(run, chosen->prompt, state);
    if (chosen->objective == INGOT_OBJECTIVE_GRPO)
        return json_pack("{so}", "input_ids", prompt);
    json_t *better = random_ids(run, answer, state);
    return json_pack("{so so so}", "prompt_ids", prompt, "chosen_ids", better, "rejected_ids",
                     random_ids(run, answer, state));
}

static outcome make_records(session *run, const workload *chosen, ingot_objective objective) {
    ingot_dataset_desc desc = {chosen->length, .objective = objective};
    TRY(check(ingot_dataset_new(NULL, &desc, &run->data)));
    uint64_t state = 0;
    for (int index = 0; index < BATCHES * chosen->batch_size; index++) {
        json_t *record = random_record(run, chosen, index, &state);
        char *text = json_dumps(record, 0);
        outcome result =
            text ? check(ingot_dataset_add_record(run->data, text)) : fail("out of memory");
        json_decref(record);
        free(text);
        TRY(result);
    }
    return SUCCESS;
}

// Rewards then differ in every group.
static bool reward_first_token(void *user, const char *record, const ingot_generation *answer,
                               double *reward) {
    (void)user, (void)record;
    *reward = answer->ids[0];
    return true;
}

static outcome prepare(session *run, const workload *chosen) {
    const options *given = &run->flags;
    int64_t shortest = chosen->shortest;
    if (shortest > chosen->length)
        return misuse("--min-length is more than the longest example's %" PRId64, chosen->length);
    if (shortest <= chosen->prompt)
        return misuse("--min-length must be more than the prompt's %" PRId64, chosen->prompt);
    if (chosen->objective && given->min_length.given)
        return misuse("--min-length does nothing for the workload %s", chosen->name);
    TRY(open_device(run));
    bool f32 = chosen->always_f32 || !strcmp(ingot_device_get_info(run->device)->backend, "cpu");
    ingot_precision usual = f32 ? INGOT_PRECISION_F32 : INGOT_PRECISION_AUTO;
    ingot_model_desc model = {
        .source = chosen->config ? NULL : given->operand,
        .config = chosen->config,
        .trainable = true,
        .lora = {.rank = whole_or(given->lora, chosen->lora_rank)},
        .quantization = (ingot_quantization)whole_or(given->quantize, chosen->quantization),
        .precision = (ingot_precision)whole_or(given->precision, usual)};
    TRY(check(ingot_model_open(run->device, &model, &run->model)));
    describe_device(run);
    describe_model(run);
    ingot_objective objective =
        ingot_model_get_info(run->model)->encoder ? INGOT_OBJECTIVE_CLASSIFY : chosen->objective;
    if (objective)
        TRY(make_records(run, chosen, objective));
    else
        TRY(make_random_data(run, BATCHES * (size_t)chosen->batch_size, (size_t)shortest,
                             (size_t)chosen->length, (size_t)chosen->prompt));
    ingot_trainer_desc desc = ingot_trainer_defaults(run->model);
    desc.batch_size = chosen->batch_size;
    desc.steps = INT32_MAX;
    desc.shuffle = false;
    desc.rate = 1e-4;
    desc.schedule = INGOT_SCHEDULE_CONSTANT;
    desc.warmup = 0;
    desc.weight_decay = 0.01;
    ingot_grpo_desc grpo = {.on_reward = reward_first_token, .group_size = GROUP};
    if (objective == INGOT_OBJECTIVE_GRPO) {
        desc.grpo = &grpo;
        desc.max_tokens = chosen->length - chosen->prompt;
    }
    set_memory(given, &desc);
    ingot_status status = ingot_trainer_new(run->model, run->data, &desc, &run->trainer);
    describe_trained(run); // even of a workload that does not fit
    TRY(check(status));
    describe_memory(run);
    return SUCCESS;
}

// With mixed lengths the batches differ in their passes, and perhaps only one gives the largest
// plan its inputs, so each is taken once whatever the time.
static outcome warm_up(session *run, timings *out) {
    const ingot_dataset_info *info = ingot_dataset_get_info(run->data);
    size_t different = info->tokens < info->examples * info->longest ? BATCHES : 1;
    double passes[BATCHES];
    for (size_t i = 0; i < different; i++) {
        TRY(check(ingot_trainer_step(run->trainer)));
        if (i == 0)
            out->first_step_seconds = seconds_running();
        passes[i] = (double)ingot_trainer_get_report(run->trainer)->passes;
    }
    out->passes = (int64_t)ceil(median(passes, different));
    while (seconds_running() - out->first_step_seconds < WARM_UP_SECONDS)
        TRY(check(ingot_trainer_step(run->trainer)));
    return SUCCESS;
}

// `times` and `speeds` have room for `most` steps.
static outcome time_steps(session *run, size_t most, double *times, double *speeds, timings *out) {
    const ingot_step_report *report = ingot_trainer_get_report(run->trainer);
    TRY(warm_up(run, out));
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
    out->items_per_second = median(speeds, out->steps);
    out->peak_bytes = ingot_device_get_memory(run->device).peak_bytes;
    out->compute_dtype = ingot_model_get_info(run->model)->compute_dtype;
    out->precision = ingot_model_get_info(run->model)->precision;
    return SUCCESS;
}

// A token attends within its own example, whose length this averages over the computed tokens.
static outcome attention_share(const session *run, const workload *chosen, double *share) {
    if (chosen->objective) {
        double answers = chosen->objective == INGOT_OBJECTIVE_DPO ? 2 : GROUP;
        double prompt = (double)chosen->prompt / (double)chosen->length;
        *share = (answers - (answers - 1) * prompt * prompt) / (answers - (answers - 1) * prompt);
        return SUCCESS;
    }
    const ingot_dataset_info *info = ingot_dataset_get_info(run->data);
    double squares = 0;
    for (size_t i = 0, length; i < info->examples; i++) {
        TRY(check(ingot_dataset_read(run->data, i, NULL, NULL, &length)));
        squares += (double)length * (double)length;
    }
    const ingot_step_report *report = ingot_trainer_get_report(run->trainer);
    double saved =
        (double)info->tokens * (1 - (double)report->computed_tokens / (double)report->total_tokens);
    *share = (squares - saved * (double)chosen->prompt) / ((double)info->tokens - saved) /
             (double)info->longest;
    return SUCCESS;
}

static outcome measure(session *run, const workload *chosen, timings *times, profile *kernels) {
    size_t most = (size_t)whole_or(run->flags.steps, MOST_STEPS);
    double *samples = calloc(2 * most, sizeof *samples);
    outcome result =
        samples ? time_steps(run, most, samples, samples + most, times) : fail("out of memory");
    free(samples);
    if (result != SUCCESS || !run->flags.profile.given)
        return result;
    double share;
    TRY(attention_share(run, chosen, &share));
    TRY(measure_profile(ingot_trainer_plan(run->trainer, 0), share, kernels));
    close_model(run); // it may have taken all the memory
    return measure_ceilings(run->device, times->compute_dtype, &kernels->best);
}

static outcome bench(session *run, size_t index) {
    workload chosen = workloads[index];
    chosen.batch_size = whole_or(run->flags.batch_size, chosen.batch_size);
    chosen.length = whole_or(run->flags.max_length, chosen.length);
    chosen.prompt = chosen.prompt * chosen.length / workloads[index].length;
    chosen.shortest =
        whole_or(run->flags.min_length,
                 chosen.shortest ? MIN(chosen.shortest, chosen.length) : chosen.length);
    TRY(prepare(run, &chosen));
    timings times = {.item = "token"};
    profile kernels = {0};
    outcome result = measure(run, &chosen, &times, &kernels);
    if (result == SUCCESS)
        result = print_timings(run, &times, &kernels);
    free(kernels.rows);
    return result;
}

static const char *name_of(size_t index) {
    return index < COUNT(workloads) ? workloads[index].name : NULL;
}

const workload_family language_workloads = {
    name_of, bench,
    "--batch-size --max-length --min-length --steps --profile --precision --quantize --lora "
    "--memory --micro-tokens --recompute --share-prefixes"};
