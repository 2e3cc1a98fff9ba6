#include "train/job.h"

#include "base/sizes.h"
#include "graph/plan.h"

#include <stdlib.h>
#include <string.h>

enum {
    // Evaluation packs about this many such passes at a time: enough to fill them well.
    EVALUATION_PASSES = 4,
    // Where most tokens are shared, it takes up to this many times the examples to fill them.
    MOST_EVALUATION_GROWTH = 16,
    // Pooling takes memory for each pair of a step's sequences and a pass's rows.
    MOST_POOLED_EXAMPLES = 256,
};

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
    if (ig_objective_of(data)->writes)
        IG_TRY(ig_model_need_language(model, "learn or predict the next token"));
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

bool ig_job_is_on_cpu(const ingot_model *model) {
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    return device->software || !strcmp(device->backend, "cpu");
}

bool ig_can_share_in(const ingot_model *model, const ingot_dataset *data) {
    const ig_config *config = &model->network.config;
    return ig_can_share_prefixes(config) &&
           !ig_is_long_text(config, (int64_t)ingot_dataset_get_info(data)->longest);
}

ingot_status ig_job_evaluation_batches(const ingot_model *model, const ingot_dataset *data,
                                       ingot_cluster *cluster, ingot_sharing sharing,
                                       size_t batch_size, ig_batches *batches) {
    const ig_objective *objective = ig_objective_of(data);
    const ingot_dataset_info *summary = ingot_dataset_get_info(data);
    size_t typical = ig_divide_up(summary->tokens, summary->examples);
    // Ranks must agree on the batches, whatever their devices.
    size_t tokens = cluster ? (size_t)ingot_cluster_get_info(cluster)->ranks * IG_USEFUL_GPU_TOKENS
                            : ig_job_useful_tokens(model);
    size_t size = ig_divide_up(EVALUATION_PASSES * tokens, typical);
    if (objective->pool)
        size = objective->couples_examples ? batch_size : IG_MIN(size, MOST_POOLED_EXAMPLES);
    for (size_t growth = 1;; growth *= 2) {
        IG_TRY(ig_batches_init(batches, data, growth * size, false, 0, cluster));
        batches->packer.by_sequence = objective->pool != NULL;
        IG_TRY(ig_batches_survey(batches,
                                 sharing != INGOT_SHARING_OFF && ig_can_share_in(model, data)));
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
    runner.savings.recomputed_layers = runner.savings.recomputed_mlps = 0;
    runner.lender = job->training;
    return ig_runner_new(&runner, &job->evaluation);
}

// No bias decays, though those of experts are not vectors.
static ingot_status spare_biases(const ingot_model *model, const ig_job *job) {
    IG_EACH_WEIGHT(weight, &model->manifest) {
        bool matrix = weight->role == IG_WEIGHT_BIAS && weight->desc.shape.rank > 1;
        const ingot_param_desc *held =
            matrix ? ingot_params_find(job->recipe.params, weight->name) : NULL;
        if (held && held->role == INGOT_PARAM_TRAINED)
            IG_TRY(ingot_optimizer_set_group(job->optimizer, weight->name, 1, 0));
    }
    return INGOT_OK;
}

ingot_status ig_job_compile(const ig_job_desc *desc, const ig_fit *fit, bool dry_run, ig_job *job) {
    *job = (ig_job){.evaluation_batches = desc->evaluation, .generation = desc->generation};
    if (dry_run) {
        IG_TRY(ig_model_new_store(desc->model, &job->dry_store));
        IG_TRY(ingot_private_params_offload(job->dry_store, fit->savings.offloaded));
    }
    job->recipe = (ig_runner_desc){
        .model = desc->model,
        .settings = desc->settings,
        .network = &desc->model->network,
        .batches = desc->training,
        .params = dry_run ? job->dry_store : desc->model->params,
        .limit = fit->limit,
        .shard_optimizer = desc->shard_optimizer,
        .savings = fit->savings,
        .dry_run = dry_run,
    };
    if (desc->training) {
        IG_TRY(ingot_optimizer_new(job->recipe.params, &desc->optimizer, &job->optimizer));
        IG_TRY(spare_biases(desc->model, job));
    }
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
    uint64_t unlent = job->generation.own_bytes;
    if (ig_arena_bytes(&ig_job_plan(job, 0)->scratch) < job->generation.least_bytes)
        unlent += job->generation.least_bytes;
    memory.activations_bytes += unlent;
    memory.total_bytes += unlent;
    const ingot_plan *plan;
    for (size_t i = 1; (plan = ig_job_plan(job, i)) != NULL; i++) {
        uint64_t own = ingot_plan_get_memory(plan).activations_bytes;
        memory.activations_bytes += own;
        memory.total_bytes += own;
        memory.host_bytes += ig_arena_bytes(&plan->parked);
    }
    return memory;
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
