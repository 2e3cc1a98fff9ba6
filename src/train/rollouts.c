#include "train/rollouts.h"

#include "base/random.h"
#include "generate/generator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    USUAL_GROUP = 8,
    USUAL_MAX_TOKENS = 256,
    MOST_ANSWERS = 1 << 14, // in a step
    MOST_SLOTS = 512,
    IDLE_STEPS = 10, // in a row, before a warning
};

static size_t group_of(const ig_rollouts *rollouts) {
    return (size_t)rollouts->sampler.rewards.desc.group_size;
}

static ingot_status new_answers(const ig_rollouts *rollouts, ingot_dataset **answers) {
    ingot_dataset_desc desc = {.max_length = rollouts->sampler.max_length};
    return ig_dataset_new(
        NULL, (ig_reading){ig_dataset_reading(rollouts->prompts->data)->schema, &desc}, answers);
}

// `ids` holds the prompt and then its answer, and has room for as many labels after `max_length`.
static ingot_status add_answer(ingot_dataset *answers, int32_t *ids, size_t prompt, size_t length,
                               float weight) {
    int32_t *labels = ids + ingot_dataset_get_info(answers)->max_length;
    for (size_t i = 0; i < length; i++)
        labels[i] = i < prompt ? INGOT_IGNORE_LABEL : ids[i];
    return ig_dataset_add(answers, (ig_new_example){&(ig_labelled_ids){ids, labels, length}, 1,
                                                    .note = &weight, .note_bytes = sizeof weight});
}

// Every prompt is the longest, and every answer differs from the others from its first token on.
static ingot_status make_largest(ig_rollouts *rollouts, size_t prompt) {
    size_t length = (size_t)rollouts->sampler.max_length, group = group_of(rollouts);
    IG_TRY(new_answers(rollouts, &rollouts->largest));
    int32_t *ids = ig_allocate(length, 2 * sizeof *ids);
    ingot_status status = ids ? INGOT_OK : INGOT_ERROR_MEMORY;
    for (size_t i = 0; !status && i < rollouts->prompts->batch_size * group; i++) {
        ids[0] = (int32_t)(i / group);
        ids[prompt] = (int32_t)i;
        status = add_answer(rollouts->largest, ids, prompt, length, 0);
    }
    free(ids);
    return status;
}

static ingot_status check_sizes(const ig_rollouts *rollouts) {
    int64_t group = rollouts->sampler.rewards.desc.group_size;
    if (group < 2)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "`group_size` must be at least 2, since a prompt's answers are compared");
    if (group > MOST_ANSWERS / (int64_t)rollouts->prompts->batch_size)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a step takes at most %d answers; lower `batch_size` or `group_size`",
                       MOST_ANSWERS);
    if (rollouts->settings->max_tokens < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`max_tokens` cannot be negative");
    return INGOT_OK;
}

// Gives the length of the longest prompt.
static ingot_status check_prompts(const ig_rollouts *rollouts, size_t *longest) {
    const ingot_dataset *sets[] = {rollouts->prompts->data, rollouts->settings->eval_data};
    ingot_answers_desc desc = {.metric = rollouts->sampler.rewards.desc.reward};
    *longest = 0;
    for (size_t i = 0; i < IG_COUNT(sets) && sets[i]; i++) {
        IG_TRY(ig_rewards_blame(ig_check_answerable(rollouts->sampler.model, sets[i], desc)));
        *longest = IG_MAX(*longest, ingot_dataset_get_info(sets[i])->longest);
    }
    return INGOT_OK;
}

ingot_status ig_rollouts_new(ingot_model *model, ig_batches *prompts, ingot_trainer_desc *settings,
                             ig_rollouts **rollouts) {
    ig_rollouts *made = *rollouts = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *made = (ig_rollouts){{model, settings->cluster}, prompts, settings};
    ig_sampler *sampler = &made->sampler;
    IG_TRY(ig_rewards_init(&sampler->rewards, settings->grpo, settings->dry_run));
    settings->grpo = &sampler->rewards.desc;
    if (!settings->grpo->group_size)
        sampler->rewards.desc.group_size = USUAL_GROUP;
    if (!settings->max_tokens)
        settings->max_tokens = USUAL_MAX_TOKENS;
    size_t longest, group = group_of(made);
    IG_TRY(check_sizes(made));
    IG_TRY(check_prompts(made, &longest));
    size_t ranks = (size_t)ingot_cluster_get_info(settings->cluster)->ranks;
    sampler->max_tokens = IG_MIN(settings->max_tokens, model->info.max_length);
    sampler->max_length = IG_MIN((int64_t)longest + sampler->max_tokens, model->info.max_length);
    sampler->slots = (int64_t)IG_MIN(ig_divide_up(prompts->batch_size, ranks) * group, MOST_SLOTS);
    IG_TRY(make_largest(made, longest));
    IG_TRY(ig_batches_init(&made->answers, made->largest, SIZE_MAX, false, 0, settings->cluster));
    made->answers.packer.by_sequence = made->answers.unforeseen = true;
    return ig_batches_survey(&made->answers, settings->share_prefixes == INGOT_SHARING_ON);
}

void ig_rollouts_free(ig_rollouts *rollouts) {
    if (!rollouts)
        return;
    ig_sampler_free(&rollouts->sampler);
    ig_batches_free(&rollouts->answers);
    ingot_dataset_free(rollouts->largest);
    free(rollouts);
}

static ingot_status play(ig_rollouts *rollouts, const ig_runner *runner, ig_round *round) {
    ig_sampler *sampler = &rollouts->sampler;
    ingot_status status =
        ingot_cluster_agree(sampler->cluster, ig_sampler_open(sampler, ig_runner_plan(runner, 0)));
    if (!status)
        status = ig_sampler_play(sampler, round);
    rollouts->unrewarded = status != INGOT_OK;
    return status;
}

static double sum_of(const double *numbers, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += numbers[i];
    return sum;
}

// A step's answers, sorted by whether they have a gradient.
typedef struct sorting {
    ingot_dataset *trained;
    ingot_dataset *probes; // the first answer of each group that has none, for the entropy
    float *weights;        // of each answer
    float *values;         // that the objective pools from the probes
    int32_t *ids;          // scratch
} sorting;

static bool has_gradient(const ig_rollouts *rollouts, const float *weights) {
    bool has = rollouts->settings->beta > 0;
    for (size_t i = 0; i < group_of(rollouts); i++)
        has |= weights[i] != 0;
    return has;
}

// `factor` multiplies the weights of its answers.
static ingot_status sort_group(const ig_rollouts *rollouts, const ig_round *round, size_t index,
                               double factor, sorting *sorted) {
    const ingot_prompt *prompt = round->prompts[index];
    size_t first = index * round->group;
    bool trained = has_gradient(rollouts, sorted->weights + first);
    memcpy(sorted->ids, prompt->ids, prompt->count * sizeof(int32_t));
    for (size_t i = first; i < first + (trained ? round->group : 1); i++) {
        size_t length = (size_t)round->lengths[i];
        for (size_t token = 0; token < length; token++)
            sorted->ids[prompt->count + token] =
                (int32_t)round->ids[i * (size_t)rollouts->sampler.max_tokens + token];
        IG_TRY(add_answer(trained ? sorted->trained : sorted->probes, sorted->ids, prompt->count,
                          prompt->count + length, (float)(sorted->weights[i] * factor)));
    }
    return INGOT_OK;
}

// The runner divides by the tokens that it is given, and the loss is a mean over all.
static ingot_status sort_answers(const ig_rollouts *rollouts, const ig_round *round,
                                 sorting *sorted) {
    size_t group = round->group, answers = round->count * group;
    double trained_tokens = 0;
    for (size_t first = 0; first < answers; first += group) {
        ig_objective_of(round->data)->weigh(round->rewards + first, group, sorted->weights + first);
        if (has_gradient(rollouts, sorted->weights + first))
            trained_tokens += sum_of(round->lengths + first, group);
    }
    double factor = trained_tokens / sum_of(round->lengths, answers);
    for (size_t i = 0; i < round->count; i++)
        IG_TRY(sort_group(rollouts, round, i, factor, sorted));
    return INGOT_OK;
}

// The entropy is estimated as the mean surprise of the sampled tokens. A probe stands for its
// group.
static ingot_status train_on(ig_rollouts *rollouts, ig_runner *runner, const sorting *sorted,
                             ig_step_result *result) {
    const ingot_dataset_info *probes = ingot_dataset_get_info(sorted->probes);
    double group = (double)group_of(rollouts), surprise = 0;
    rollouts->answers.data = sorted->probes;
    if (probes->examples > 0)
        IG_TRY(ig_runner_pool(runner, 0, sorted->values));
    for (size_t i = 0; i < probes->examples; i++)
        surprise -= group * sorted->values[i * ig_runner_example_width(runner)];
    rollouts->answers.data = sorted->trained;
    IG_TRY(ig_runner_step(runner, 0, result));
    double *entropy = &result->measures[IG_ENTROPY], targets = (double)result->targets;
    *entropy = (*entropy * targets + surprise) / (targets + group * (double)probes->targets);
    return INGOT_OK;
}

static ingot_status learn(ig_rollouts *rollouts, ig_runner *runner, const ig_round *round,
                          ig_step_result *result) {
    sorting sorted = {
        .weights = ig_allocate(round->count * round->group, sizeof(float)),
        .values = ig_allocate(round->count * ig_runner_example_width(runner), sizeof(float)),
        .ids = ig_allocate((size_t)rollouts->sampler.max_length, 2 * sizeof(int32_t))};
    ingot_status status = sorted.weights && sorted.values && sorted.ids
                              ? new_answers(rollouts, &sorted.trained)
                              : INGOT_ERROR_MEMORY;
    if (!status)
        status = new_answers(rollouts, &sorted.probes);
    if (!status)
        status = sort_answers(rollouts, round, &sorted);
    if (!status)
        status = train_on(rollouts, runner, &sorted, result);
    rollouts->answers.data = rollouts->largest;
    ingot_dataset_free(sorted.trained);
    ingot_dataset_free(sorted.probes);
    free(sorted.weights);
    free(sorted.values);
    free(sorted.ids);
    return status;
}

// A step's tokens are those of all its prompts and answers, whether or not they are trained on.
static void add_totals(const ig_rollouts *rollouts, const ig_round *round, ig_step_result *result) {
    size_t answers = round->count * round->group, shared = result->tokens - result->computed_tokens;
    result->tokens = result->targets = (size_t)sum_of(round->lengths, answers);
    for (size_t i = 0; i < round->count; i++)
        result->tokens += round->group * round->prompts[i]->count;
    result->computed_tokens = result->tokens - shared;
    result->measures[IG_REWARD] = sum_of(round->rewards, answers) / (double)answers;
    result->measures[IG_LENGTH] = (double)result->targets / (double)answers;
    if (rollouts->settings->beta == 0)
        result->measures[IG_DIVERGENCE] = NAN;
}

// A run that is too short for the usual count is warned at its end.
static void warn_if_idle(ig_rollouts *rollouts, const ig_round *round, int64_t step) {
    bool differ = false;
    for (size_t i = 0; i < round->count; i++)
        for (size_t repeat = 1; repeat < round->group; repeat++)
            differ |= round->rewards[i * round->group + repeat] != round->rewards[i * round->group];
    rollouts->idle_steps = differ ? 0 : rollouts->idle_steps + 1;
    if (rollouts->idle_steps == IG_MIN(rollouts->settings->steps, IDLE_STEPS))
        ig_log(
            INGOT_LOG_WARNING,
            "up to step %lld, %lld steps in a row have learned nothing, since all the answers to "
            "each prompt got the same reward (such as %g); unless the task is mastered, check "
            "the reward, or try easier prompts, more `max_tokens` or a larger `group_size`",
            (long long)step + 1, (long long)rollouts->idle_steps, round->rewards[0]);
}

ingot_status ig_rollouts_step(ig_rollouts *rollouts, ig_runner *runner, int64_t step,
                              ig_step_result *result) {
    ig_round round = {rollouts->prompts->data, .group = group_of(rollouts), .temperature = 1,
                      .seed = ig_hash(rollouts->settings->seed, &step, sizeof step)};
    round.indices = ig_batches_examples(rollouts->prompts, step, &round.count);
    ingot_status status = play(rollouts, runner, &round);
    if (!status)
        status = learn(rollouts, runner, &round, result);
    if (!status) {
        add_totals(rollouts, &round, result);
        warn_if_idle(rollouts, &round, step);
    }
    ig_round_free(&round);
    return status;
}

ingot_status ig_rollouts_evaluate(ig_rollouts *rollouts, const ig_runner *runner,
                                  double measures[IG_MOST_MEASURES]) {
    const ingot_dataset *data = rollouts->settings->eval_data;
    double examples = (double)ingot_dataset_get_info(data)->examples;
    for (size_t i = 0; i < IG_MOST_MEASURES; i++)
        measures[i] = NAN;
    double rewards = 0, lengths = 0;
    ig_batches batches;
    ingot_status status = ig_batches_init(&batches, data, MOST_SLOTS, false, 0, NULL);
    for (int64_t step = 0; !status && step < batches.steps; step++) {
        ig_round round = {data, .group = 1};
        round.indices = ig_batches_examples(&batches, step, &round.count);
        status = play(rollouts, runner, &round);
        rewards += status ? 0 : sum_of(round.rewards, round.count);
        lengths += status ? 0 : sum_of(round.lengths, round.count);
        ig_round_free(&round);
    }
    ig_batches_free(&batches);
    measures[IG_REWARD] = rewards / examples;
    measures[IG_LENGTH] = lengths / examples;
    measures[0] = 0 - measures[IG_REWARD]; // never -0
    return status;
}
