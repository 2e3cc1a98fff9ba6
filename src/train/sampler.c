#include "train/sampler.h"

#include "base/random.h"
#include "model/model.h"

#include <stdlib.h>

ig_generator_needs ig_sampler_needs(const ig_sampler *sampler) {
    return ig_generator_needs_of(sampler->model,
                                 (ingot_generator_desc){sampler->max_length, sampler->slots});
}

ingot_status ig_sampler_open(ig_sampler *sampler, const ingot_plan *lender) {
    if (sampler->generator)
        return INGOT_OK;
    if (!sampler->loan)
        IG_TRY(ingot_private_loan_new(lender, &sampler->loan));
    ingot_generator_desc sizes = {sampler->max_length, sampler->slots};
    return ig_generator_new_within(sampler->model, sizes, sampler->loan, &sampler->generator);
}

void ig_sampler_close(ig_sampler *sampler) {
    ingot_generator_free(sampler->generator);
    ingot_private_loan_free(sampler->loan);
    sampler->generator = NULL;
    sampler->loan = NULL;
}

void ig_sampler_free(ig_sampler *sampler) {
    ig_sampler_close(sampler);
    ig_rewards_free(&sampler->rewards);
}

// This rank's answers in a round.
typedef struct share {
    ingot_answer *answers;
    ingot_generation *made; // each owns its ids and text
    double *rewards;
    size_t count;
} share;

static ingot_status ask(ig_sampler *sampler, const ig_round *round, share *own) {
    const ingot_cluster_info *cluster = ingot_cluster_get_info(sampler->cluster);
    for (size_t i = (size_t)cluster->rank; i < round->count; i += (size_t)cluster->ranks) {
        const ingot_prompt *prompt = round->prompts[i];
        for (size_t repeat = 0; repeat < round->group; repeat++) {
            ingot_generation *made = &own->made[own->count];
            own->answers[own->count++] = (ingot_answer){i, repeat, prompt, made};
            uint64_t place[] = {i, repeat};
            ingot_generate_desc desc = {sampler->max_tokens, round->temperature,
                                        .seed = ig_hash(round->seed, place, sizeof place),
                                        .answer = prompt->chat, .user = made};
            IG_TRY(ingot_generator_add(sampler->generator, prompt->ids, prompt->count, &desc));
        }
    }
    return INGOT_OK;
}

static ingot_status collect(ingot_generator *generator) {
    while (ingot_generator_get_info(generator)->pending > 0) {
        const ingot_generation *ended;
        IG_TRY(ingot_generator_step(generator, &ended));
        if (!ended)
            continue;
        ingot_generation *made = ended->user;
        *made = *ended;
        made->user = NULL;
        made->ids = ig_duplicate(ended->ids, ended->count * sizeof *ended->ids);
        made->text = ig_duplicate(ended->text, ended->text_bytes + 1);
        if (!made->ids || !made->text)
            return INGOT_ERROR_MEMORY;
    }
    return INGOT_OK;
}

static ingot_status play_share(ig_sampler *sampler, ig_round *round, share *own) {
    sampler->model->revision++; // other plans have used the cache's memory since the last round
    IG_TRY(ask(sampler, round, own));
    IG_TRY(collect(sampler->generator));
    IG_TRY(ig_rewards_give(&sampler->rewards, own->answers, own->count, own->rewards));
    for (size_t i = 0; i < own->count; i++) {
        size_t place = own->answers[i].example * round->group + own->answers[i].repeat;
        round->rewards[place] = own->rewards[i];
        round->lengths[place] = (double)own->made[i].count;
        for (size_t token = 0; token < own->made[i].count; token++)
            round->ids[place * (size_t)sampler->max_tokens + token] = own->made[i].ids[token];
    }
    return INGOT_OK;
}

static ingot_status play_here(ig_sampler *sampler, ig_round *round, size_t numbers) {
    size_t answers = round->count * round->group;
    round->prompts = ig_allocate(round->count, sizeof(ingot_prompt *));
    round->rewards = ig_allocate(numbers, sizeof(double));
    if (!round->prompts || !round->rewards)
        return INGOT_ERROR_MEMORY;
    round->lengths = round->rewards + answers;
    round->ids = round->lengths + answers;
    for (size_t i = 0; i < round->count; i++)
        IG_TRY(ingot_dataset_read_prompt(round->data, round->indices[i], &round->prompts[i]));
    share own = {ig_allocate(answers, sizeof *own.answers), ig_allocate(answers, sizeof *own.made),
                 ig_allocate(answers, sizeof *own.rewards)};
    ingot_status status = own.answers && own.made && own.rewards ? play_share(sampler, round, &own)
                                                                 : INGOT_ERROR_MEMORY;
    if (status)
        ingot_generator_clear(sampler->generator);
    for (size_t i = 0; i < own.count; i++) {
        free((int32_t *)own.made[i].ids);
        free((char *)own.made[i].text);
    }
    free(own.answers);
    free(own.made);
    free(own.rewards);
    return status;
}

ingot_status ig_sampler_play(ig_sampler *sampler, ig_round *round) {
    size_t numbers = round->count * round->group * (2 + (size_t)sampler->max_tokens);
    IG_TRY(ingot_cluster_agree(sampler->cluster, play_here(sampler, round, numbers)));
    return ingot_cluster_sum(sampler->cluster, round->rewards, numbers);
}

void ig_round_free(ig_round *round) {
    for (size_t i = 0; round->prompts && i < round->count; i++)
        ingot_prompt_free(round->prompts[i]);
    free(round->prompts);
    free(round->rewards);
}
