// Group relative policy optimization (Shao et al., 2024), with TRL's defaults. The data set holds
// prompts, and the trainer makes each step's examples from the model's answers to them.
//
// An answer is trained on once, by the weights that sampled it. PPO's ratio of probabilities is
// then 1, so its clipping never binds, and its gradient is that of the log probability.
#include "objective/objective.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_SPREAD 1e-4 // is added to a group's standard deviation

// Records

// The reward may read any key, so none counts as unused.
static ingot_status note_prompt(ig_form_reader *reader, json_t *record, ig_examples *aside) {
    ingot_dataset_desc desc = *reader->builder.desc;
    desc.purpose = INGOT_FOR_GENERATION;
    ig_keys keys = reader->keys;
    char *text;
    IG_TRY(ig_json_text(record, 0, &text));
    reader->builder.record = text;
    reader->keys.prompts_only = true;
    reader->keys.unused = json_object();
    ingot_status status =
        reader->keys.unused ? ig_build_aside(reader, &desc, record, aside) : ig_fail_memory();
    json_decref(reader->keys.unused);
    reader->keys = keys;
    reader->builder.record = NULL;
    free(text);
    return status;
}

static ingot_status build_prompt(ig_form_reader *reader, ig_fields *record,
                                 const char *const *keys) {
    (void)keys;
    ig_builder *builder = &reader->builder;
    ig_examples aside = {0};
    ingot_status status = note_prompt(reader, record->object, &aside);
    ingot_dataset_info built = aside.summary;
    ig_examples_free(&aside);
    IG_TRY(status);
    builder->examples->summary.pairs += built.pairs;
    ig_labelled_ids prompt = ig_noted_ids(builder);
    return ig_examples_add(
        builder->examples, builder->desc,
        (ig_new_example){&prompt, 1, .chat = built.chats > 0, .note = builder->note.data,
                         .note_bytes = builder->note.length, .kind = IG_EXAMPLE_PROMPT});
}

static const ig_data_form forms[] = {
    {build_prompt, IG_IN_OWN_FORM, {"prompt"}},
    {build_prompt, IG_IN_OWN_FORM, {"messages"}},
    {build_prompt, IG_IN_OWN_FORM, {"conversations"}},
    {build_prompt, IG_IN_OWN_FORM, {"input_ids"}},
    {build_prompt, IG_IN_OWN_FORM, {"question"}},
    {build_prompt, IG_IN_OWN_FORM, {"problem"}},
    {build_prompt, IG_IN_OWN_FORM, {"instruction"}},
    {build_prompt, IG_IN_OWN_FORM, {"query"}},
    {0},
};

// The loss

// An answer's advantage is how many standard deviations its reward is above its group's mean.
static void weigh(const double *rewards, size_t count, float *advantages) {
    double mean = 0, variance = 0; // about the first reward, so that equal ones give exactly 0
    for (size_t i = 0; i < count; i++)
        mean += (rewards[i] - rewards[0]) / (double)count;
    for (size_t i = 0; i < count; i++)
        variance += pow(rewards[i] - rewards[0] - mean, 2) / (double)(count - 1);
    for (size_t i = 0; i < count; i++)
        advantages[i] = (float)((rewards[i] - rewards[0] - mean) / (sqrt(variance) + LEAST_SPREAD));
}

static ingot_status advantage_of(const ingot_model *model, const ingot_dataset *answers,
                                 size_t index, float *advantage) {
    (void)model;
    ig_example example;
    IG_TRY(ig_examples_at(ig_dataset_examples(answers), index, &example));
    return ig_examples_read_note(ig_dataset_examples(answers), &example, advantage);
}

// Has the value of `value`, and the gradient of `slope`.
static ingot_tensor with_slope(ingot_tensor value, ingot_tensor slope) {
    return ingot_add(ingot_stop_gradient(value), ingot_sub(slope, ingot_stop_gradient(slope)));
}

static ingot_tensor log_probabilities(const ig_forward *pass, ingot_tensor hidden, ig_slots slots) {
    return ingot_log_probabilities(ig_network_logits(pass, hidden), slots.labels);
}

enum { LOG_PROBABILITY, TOKENS, DIVERGENCE, VALUES };

// A token's KL divergence is estimated as exp(gap) - gap - 1, times the ratio. The gradient of that
// product is the gradient of gap^2 / 2.
static ingot_tensor pool(const ig_forward *pass, const ingot_model *model, ingot_tensor hidden,
                         ig_slots slots) {
    (void)model;
    ingot_tensor log_p = log_probabilities(pass, hidden, slots);
    ingot_tensor labelled =
        ingot_compare(slots.labels, INGOT_GREATER_EQUAL, ingot_number(pass->graph, 0));
    ingot_tensor sums[VALUES] = {ig_slot_sums(slots, log_p), ig_slot_sums(slots, labelled)};
    if (!slots.start)
        return ingot_concat(sums, DIVERGENCE, 1);
    ingot_tensor gap =
        ingot_sub(log_probabilities(slots.start, ig_network_hidden(slots.start), slots), log_p);
    ingot_tensor estimate = ingot_sub(ingot_sub(ingot_exp(gap), gap), ingot_number(pass->graph, 1));
    sums[DIVERGENCE] =
        ig_slot_sums(slots, with_slope(estimate, ingot_scale(ingot_mul(gap, gap), 0.5F)));
    return ingot_concat(sums, VALUES, 1);
}

static ingot_tensor value_of(const ig_pooled_step *step, int64_t which) {
    return ingot_reshape(ingot_slice(step->values, 2, which, 1), INGOT_SHAPE(-1));
}

static void score(const ig_pooled_step *step, ingot_tensor *measures) {
    ingot_tensor log_p = value_of(step, LOG_PROBABILITY), none = ingot_scale(step->numbers, 0);
    ingot_tensor ratios = with_slope(value_of(step, TOKENS), log_p);
    float beta = (float)step->settings->beta;
    measures[IG_REWARD] = measures[IG_LENGTH] = none;
    measures[IG_ENTROPY] = ingot_neg(log_p);
    measures[IG_DIVERGENCE] = step->settings->beta > 0 ? value_of(step, DIVERGENCE) : none;
    measures[0] =
        ingot_sub(ingot_scale(measures[IG_DIVERGENCE], beta), ingot_mul(step->numbers, ratios));
}

static double divisor(const ig_packed_step *step) {
    return (double)step->targets;
}

static void defaults(const ingot_model_info *model, ingot_trainer_desc *settings) {
    settings->batch_size = 8;
    settings->rate = model->lora_rank ? 1e-4 : model->fresh ? settings->rate : 5e-6;
}

static ingot_status prepare(ingot_model *model, const ingot_dataset *data,
                            ingot_trainer_desc *settings) {
    (void)model, (void)data;
    if (!settings)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "prompts alone have no loss; score the answers to them with `metric`");
    return INGOT_OK;
}

const ig_objective ig_grpo = {
    .schema = {INGOT_OBJECTIVE_GRPO, forms, "a 'prompt' or 'messages'"},
    .measures = {{"loss"},
                 [IG_REWARD] = {"reward", "Reward"},
                 [IG_LENGTH] = {"length", "Tokens in an answer"},
                 [IG_ENTROPY] = {"entropy", "Entropy"},
                 [IG_DIVERGENCE] = {"kl", "KL divergence"}},
    .divisor = divisor,
    .pool = pool,
    .score = score,
    .number = advantage_of,
    .without_dropout = true,
    .weigh = weigh,
    .has_beta = true,
    .writes = true,
    .defaults = defaults,
    .prepare = prepare,
};
