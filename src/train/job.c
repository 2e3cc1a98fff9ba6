#include "train/job.h"

#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    // Products have long reached their full rate in passes of these sizes, and larger ones only
    // take memory.
    USEFUL_GPU_TOKENS = 16384,
    USEFUL_CPU_TOKENS = 2048,
    // Evaluation packs about this many such passes at a time: enough to fill them well.
    EVALUATION_PASSES = 4,
    // Where most tokens are shared, it takes up to this many times the examples to fill them.
    MOST_EVALUATION_GROWTH = 16,
    // Pooling takes memory for each pair of a step's sequences and a pass's rows.
    MOST_POOLED_EXAMPLES = 256,
    LEAST_ADVISED_TOKENS = 32,
};

// With prefix trees, the work depends on the size of a pass. Another size, or recomputation, is
// taken if it leaves at most this share of the work.
#define WORTHWHILE 0.95

// `ids` has room for a sequence and its labels.
static ingot_status check_example(const ingot_model *model, const ingot_dataset *data, size_t index,
                                  int32_t *ids, bool *used) {
    int32_t *labels = ids + ingot_dataset_get_info(data)->longest;
    size_t sequences, length;
    IG_TRY(ingot_dataset_count_sequences(data, index, &sequences));
    for (size_t sequence = 0; sequence < sequences; sequence++) {
        IG_TRY(ingot_dataset_read_sequence(data, index, sequence, ids, labels, &length));
        for (size_t i = 0; i < length; i++) {
            if (IG_MAX(ids[i], labels[i]) >= model->info.vocabulary)
                return ig_fail(
                    INGOT_ERROR_ARGUMENT,
                    "example %zu holds the id %d, and the model's vocabulary is %lld; is "
                    "the tokenizer the model's own?",
                    index + 1, IG_MAX(ids[i], labels[i]), (long long)model->info.vocabulary);
            if (used)
                used[ids[i]] = true;
        }
    }
    return INGOT_OK;
}

ingot_status ig_job_check_data(const ingot_model *model, const ingot_dataset *data,
                               const char *what, bool *used) {
    const ingot_dataset_info *summary = ingot_dataset_get_info(data);
    if (!summary->targets)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s has no example with a token to predict", what);
    if (summary->longest > (size_t)model->info.max_length)
        return ig_fail(
            INGOT_ERROR_ARGUMENT,
            "%s has an example of %zu tokens, and the model takes at most %lld; lower `max_length`",
            what, summary->longest, (long long)model->info.max_length);
    int32_t *ids = ig_allocate(summary->longest, 2 * sizeof(int32_t));
    if (!ids)
        return INGOT_ERROR_MEMORY;
    ingot_status status = INGOT_OK;
    for (size_t index = 0; !status && index < summary->examples; index++)
        status = check_example(model, data, index, ids, used);
    free(ids);
    return status ? ig_fail_in(status, "%s", what) : INGOT_OK;
}

static size_t useful_tokens(const ingot_model *model) {
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    bool is_cpu = device->software || !strcmp(device->backend, "cpu");
    return is_cpu ? USEFUL_CPU_TOKENS : USEFUL_GPU_TOKENS;
}

ingot_status ig_job_evaluation_batches(const ingot_model *model, const ingot_dataset *data,
                                       ingot_cluster *cluster, ingot_sharing sharing,
                                       size_t batch_size, ig_batches *batches) {
    const ig_objective *objective = ig_objective_of(data);
    const ingot_dataset_info *summary = ingot_dataset_get_info(data);
    size_t typical = ig_divide_up(summary->tokens, summary->examples);
    // Ranks must agree on the batches, whatever their devices.
    size_t tokens = cluster ? (size_t)ingot_cluster_get_info(cluster)->ranks * USEFUL_GPU_TOKENS
                            : useful_tokens(model);
    size_t size = ig_divide_up(EVALUATION_PASSES * tokens, typical);
    if (objective->pool)
        size = objective->couples_examples ? batch_size : IG_MIN(size, MOST_POOLED_EXAMPLES);
    for (size_t growth = 1;; growth *= 2) {
        IG_TRY(ig_batches_init(batches, data, growth * size, false, 0, cluster));
        batches->packer.by_sequence = objective->pool != NULL;
        IG_TRY(ig_batches_survey(batches, sharing != INGOT_SHARING_OFF &&
                                              ig_can_share_prefixes(&model->network.config)));
        if (objective->pool || batches->steps == 1 || growth == MOST_EVALUATION_GROWTH ||
            2 * growth * ig_batches_rows(batches, SIZE_MAX) > batches->sample_tokens)
            return INGOT_OK;
        ig_batches_free(batches);
    }
}

ingot_status ig_job_restore(ig_job *job) {
    ig_runner_desc runner = job->recipe;
    if (runner.batches && !job->training)
        IG_TRY(ig_runner_new(&runner, &job->training));
    if (!job->evaluation_batches || job->evaluation)
        return INGOT_OK;
    runner.batches = job->evaluation_batches;
    runner.limit = IG_MAX(job->training ? ig_runner_capacity(job->training) : runner.limit,
                          ingot_dataset_get_info(runner.batches->data)->longest);
    runner.optimizer = NULL;
    runner.recompute = false;
    runner.lender = job->training;
    return ig_runner_new(&runner, &job->evaluation);
}

ingot_status ig_job_compile(const ig_job_desc *desc, const ig_fit *fit, bool dry_run, ig_job *job) {
    *job = (ig_job){.evaluation_batches = desc->evaluation};
    if (dry_run)
        IG_TRY(ig_model_new_store(desc->model, &job->dry_store));
    job->recipe = (ig_runner_desc){
        .model = desc->model,
        .settings = desc->settings,
        .network = &desc->model->network,
        .batches = desc->training,
        .params = dry_run ? job->dry_store : desc->model->params,
        .limit = fit->limit,
        .shard_optimizer = desc->shard_optimizer,
        .recompute = fit->recompute,
        .dry_run = dry_run,
    };
    if (desc->training)
        IG_TRY(ingot_optimizer_new(job->recipe.params, &desc->optimizer, &job->optimizer));
    job->recipe.optimizer = job->optimizer;
    return ig_job_restore(job);
}

void ig_job_release(ig_job *job) {
    ig_runner_free(job->evaluation);
    ig_runner_free(job->training);
    job->evaluation = job->training = NULL;
}

void ig_job_free(ig_job *job) {
    ig_job_release(job);
    ingot_optimizer_free(job->optimizer);
    ingot_params_free(job->dry_store);
}

ingot_plan *ig_job_plan(const ig_job *job, size_t index) {
    size_t training = 0;
    while (ig_runner_plan(job->training, training))
        training++;
    return index < training ? ig_runner_plan(job->training, index)
                            : ig_runner_plan(job->evaluation, index - training);
}

ingot_plan_memory ig_job_memory(const ig_job *job) {
    ingot_plan_memory memory = ingot_plan_get_memory(ig_job_plan(job, 0));
    const ingot_plan *plan;
    for (size_t i = 1; (plan = ig_job_plan(job, i)) != NULL; i++) {
        uint64_t own = ingot_plan_get_memory(plan).activations_bytes;
        memory.activations_bytes += own;
        memory.total_bytes += own;
    }
    return memory;
}

// What a dry run came to.
typedef struct trial {
    size_t capacity;
    ingot_plan_memory memory;
    double work;
} trial;

static ig_batches *leading_batches(const ig_job_desc *desc) {
    return desc->training ? desc->training : desc->evaluation;
}

static ingot_status try_fit(const ig_job_desc *desc, const ig_fit *fit, trial *result) {
    ig_job job;
    ingot_status status = ig_job_compile(desc, fit, true, &job);
    const ig_runner *runner = job.training ? job.training : job.evaluation;
    if (!status)
        *result = (trial){ig_runner_capacity(runner), ig_job_memory(&job), ig_runner_work(runner)};
    ig_job_free(&job);
    return status;
}

// The next of 1, 2, 3, 4, 6, 8, 12, 16... below `tokens`. The rungs are far enough apart that a
// little more or less free memory seldom changes the choice, and with it a run's last bits.
static size_t rung_below(size_t tokens) {
    size_t power = 1;
    while (2 * power < tokens)
        power *= 2;
    return power + power / 2 < tokens ? power + power / 2 : power;
}

// Each pass computes its prefixes again, so long ones call for larger passes.
static size_t useful_limit(const ig_job_desc *desc, size_t longest) {
    ig_batches *batches = leading_batches(desc);
    size_t limit = IG_MAX(longest, useful_tokens(desc->model));
    while ((double)ig_batches_rows(batches, 2 * limit) <=
           WORTHWHILE * (double)ig_batches_rows(batches, limit))
        limit *= 2;
    return limit;
}

// Takes the largest limit that fits, or else the smallest. A pass so large that the planner
// refuses it, for a buffer beyond the device's limits, counts as not fitting.
static ingot_status pick_limit(const ig_job_desc *desc, size_t longest, ig_fit *fit, trial *last) {
    fit->limit = fit->hint ? IG_MAX(longest, fit->hint) : useful_limit(desc, longest);
    for (;;) {
        *last = (trial){.capacity = fit->limit};
        ingot_status status = try_fit(desc, fit, last);
        if (last->capacity <= longest || (!status && last->memory.total_bytes <= fit->budget))
            return status;
        if (status && status != INGOT_ERROR_UNSUPPORTED && status != INGOT_ERROR_MEMORY)
            return status;
        fit->limit = IG_MAX(longest, rung_below(last->capacity));
    }
}

// Replaces `fit` and its trial, `best`, with the largest limit that fits from `other` on, if that
// saves work.
static ingot_status weigh(const ig_job_desc *desc, size_t longest, ig_fit other, ig_fit *fit,
                          trial *best) {
    trial tried;
    IG_TRY(pick_limit(desc, longest, &other, &tried));
    if (tried.memory.total_bytes <= fit->budget && tried.work <= WORTHWHILE * best->work) {
        *fit = other;
        *best = tried;
    }
    return INGOT_OK;
}

// Recomputation pays if it makes room for passes that repeat far fewer prefixes. Smaller passes pay
// where the device declines a tree's attention, since the fallback scores all pairs of a pass.
static ingot_status suit_trees(const ig_job_desc *desc, size_t longest, bool may_recompute,
                               ig_fit *fit, trial *best) {
    ig_fit other = *fit;
    other.recompute = 1;
    if (may_recompute && !fit->recompute && fit->limit < useful_limit(desc, longest))
        IG_TRY(weigh(desc, longest, other, fit, best));
    for (size_t before = 0;
         best->capacity != before && best->capacity / 2 >= IG_MAX(longest, USEFUL_CPU_TOKENS);) {
        before = best->capacity;
        other = *fit;
        other.hint = before / 2;
        IG_TRY(weigh(desc, longest, other, fit, best));
    }
    return INGOT_OK;
}

// About what the weights would take with the linear layers in NF4.
static uint64_t quantized_bytes(const ingot_model *model) {
    uint64_t bytes = 0;
    IG_EACH_WEIGHT(weight, &model->manifest)
        bytes += weight->role == IG_WEIGHT_LINEAR
                     ? ig_weight_count(weight) / 64 * 33
                     : ig_weight_count(weight) * ingot_dtype_size(model->info.stored_dtype);
    return bytes;
}

// `smallest` is the plan for passes of one example, and does not fit.
static ingot_status refuse_smallest(const ig_job_desc *desc, uint64_t budget,
                                    const trial *smallest) {
    const ingot_plan_memory *memory = &smallest->memory;
    uint64_t fixed = memory->total_bytes - memory->activations_bytes;
    char remedy[192] = "";
    if (fixed < budget) {
        // Activations are about proportional to the tokens; the lower rung leaves a margin.
        double share = (double)(budget - fixed) / (double)memory->activations_bytes;
        size_t tokens = rung_below((size_t)(share * (double)smallest->capacity));
        if (tokens >= LEAST_ADVISED_TOKENS)
            snprintf(remedy, sizeof remedy, ", or use a `max_length` of about %zu", tokens);
    }
    const ingot_model_info *info = &desc->model->info;
    uint64_t frozen = (uint64_t)info->parameters * ingot_dtype_size(info->stored_dtype);
    if (!*remedy && desc->training && !info->lora_rank && frozen < budget)
        snprintf(remedy, sizeof remedy,
                 ", or use `lora.rank`, which does without nearly all of the %s of gradients and "
                 "optimizer state",
                 ig_bytes_text(memory->gradients_bytes + memory->optimizer_bytes).text);
    if (!*remedy && !info->quantization && quantized_bytes(desc->model) < budget)
        snprintf(remedy, sizeof remedy,
                 ", or use %s--quantize nf4, which holds the layers in 4 bits",
                 desc->training && !info->lora_rank ? "`lora.rank` with " : "");
    return ig_fail(INGOT_ERROR_MEMORY,
                   "the run needs %s of device memory even with one example of %zu tokens a pass, "
                   "and the budget is %s; give it that much (`memory_bytes`, `device`)%s",
                   ig_bytes_text(memory->total_bytes).text, smallest->capacity,
                   ig_bytes_text(budget).text, remedy);
}

static ingot_status refuse(const ig_job_desc *desc, size_t longest, ig_fit fit,
                           const trial *failed) {
    trial smaller;
    fit.hint = failed->capacity;
    IG_TRY(pick_limit(desc, longest, &fit, &smaller));
    if (smaller.memory.total_bytes > fit.budget)
        return refuse_smallest(desc, fit.budget, &smaller);
    return ig_fail(INGOT_ERROR_MEMORY,
                   "passes of %zu tokens need %s of device memory, and the budget is %s; "
                   "`micro_tokens` %zu would fit, in %s",
                   failed->capacity, ig_bytes_text(failed->memory.total_bytes).text,
                   ig_bytes_text(fit.budget).text, smaller.capacity,
                   ig_bytes_text(smaller.memory.total_bytes).text);
}

static ingot_status settle(const ig_job_desc *desc, bool dry_run, ig_fit *fit) {
    const ig_batches *batches = leading_batches(desc);
    size_t longest = ingot_dataset_get_info(batches->data)->longest;
    if (fit->limit && fit->limit < longest)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a pass of %zu tokens cannot hold the longest example, of %zu; raise "
                       "`micro_tokens` or lower `max_length`",
                       fit->limit, longest);
    // Smaller passes usually cost less time than recomputing does, so they are tried first.
    const ig_fit asked = *fit;
    trial last;
    for (int recompute = asked.recompute == 1;; recompute++) {
        fit->recompute = recompute;
        IG_TRY(asked.limit ? try_fit(desc, fit, &last) : pick_limit(desc, longest, fit, &last));
        if (last.memory.total_bytes <= fit->budget || recompute || asked.recompute == 0)
            break;
    }
    if (last.memory.total_bytes > fit->budget)
        return dry_run ? INGOT_OK : refuse(desc, longest, *fit, &last);
    bool open = batches->trees && !asked.limit && !asked.hint;
    return open ? suit_trees(desc, longest, asked.recompute == INGOT_AUTO, fit, &last) : INGOT_OK;
}

// A dry run may be for a larger device than this one; a real run cannot use more than there is.
static uint64_t budget_for(const ig_job_desc *desc, uint64_t asked, bool dry_run) {
    const ingot_model *model = desc->model;
    int sharers =
        ingot_cluster_get_info(desc->training ? desc->training->cluster : NULL)->device_ranks;
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    ingot_device_memory memory = ingot_device_get_memory(ingot_params_device(model->params));
    uint64_t available = memory.free_bytes + model->loaded_bytes;
    if (desc->copies_weights && device->host_memory)
        available -= IG_MIN(available, (uint64_t)model->info.trained_parameters * sizeof(float));
    if (!asked)
        return available / (uint64_t)sharers / 10 * 9;
    // WebGPU does not tell how much memory a GPU has, so the user's figure is the better one.
    bool guessed = !strcmp(device->backend, "webgpu") && !device->host_memory;
    return dry_run || guessed ? asked : IG_MIN(asked, available);
}

static ingot_status open_weights(const ig_job_desc *desc) {
    IG_TRY(ig_model_open_weights(desc->model));
    return desc->used_ids ? ig_model_train_unlearned(desc->model, desc->used_ids) : INGOT_OK;
}

ingot_status ig_job_fit(const ig_job_desc *desc, bool dry_run, ig_fit *fit) {
    ingot_model *model = desc->model;
    fit->budget = budget_for(desc, fit->budget, dry_run);
    // Weights that are here already tell their own type. A dry run manages without any.
    if (model->folder && !ig_folder_is_hub(model->folder)) {
        ingot_status status = open_weights(desc);
        if (status && !dry_run)
            return status;
    }
    return settle(desc, dry_run, fit);
}

ingot_status ig_job_load(const ig_job_desc *desc, ig_fit asked, ig_fit *fit) {
    ingot_model *model = desc->model;
    asked.budget = fit->budget;
    const ingot_model_info assumed = model->info;
    IG_TRY(open_weights(desc));
    if (model->info.stored_dtype != assumed.stored_dtype ||
        model->info.parameters != assumed.parameters) {
        *fit = asked;
        IG_TRY(settle(desc, false, fit));
    }
    return ingot_model_load(model, NULL);
}

ingot_status ig_job_evaluate(ig_job *job, ingot_progress_fn on_progress, void *user,
                             ingot_evaluation *result, double measures[IG_MOST_MEASURES]) {
    const ig_batches *batches = job->evaluation_batches;
    size_t examples = ingot_dataset_get_info(batches->data)->examples;
    double sums[IG_MOST_MEASURES] = {0}, divisor = 0;
    size_t targets = 0;
    for (int64_t step = 0; step < batches->steps; step++) {
        if (on_progress && !on_progress(user, (size_t)step * batches->batch_size, examples))
            return ig_fail(INGOT_ERROR_CANCELLED, "the evaluation was cancelled");
        ig_step_result part;
        IG_TRY(ig_runner_step(job->evaluation, step, &part));
        for (size_t i = 0; i < IG_MOST_MEASURES; i++)
            sums[i] += part.measures[i] * part.divisor;
        divisor += part.divisor;
        targets += part.targets;
    }
    if (on_progress)
        on_progress(user, examples, examples);
    for (size_t i = 0; i < IG_MOST_MEASURES; i++)
        measures[i] = sums[i] / divisor;
    *result = (ingot_evaluation){.loss = measures[0], .targets = (int64_t)targets};
    return INGOT_OK;
}
