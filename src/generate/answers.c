#include "generate/generator.h"

#include "base/random.h"
#include "base/system.h"
#include "data/examples.h"
#include "generate/answer_file.h"
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

enum {
    USUAL_MAX_TOKENS = 256,
    CPU_SLOTS = 32,
    GPU_SLOTS = 256,
    // So many answers for each slot may wait for an earlier one, before no more prompts are
    // started.
    WINDOW_A_SLOT = 64,
};

// An answer from the time that its prompt is read until the callback has had it.
typedef struct entry {
    ingot_answer answer;
    ingot_prompt *prompt;
    ingot_generation generation; // owns its ids and text
    bool ended;
} entry;

typedef struct job {
    ingot_model *model;
    const ingot_dataset *data;
    ingot_answers_desc desc;
    ingot_metric *metric;
    ingot_generator *generator;
    ig_answer_file file;
    ig_job_mark mark;
    size_t examples, longest;        // the prompts, and the tokens of the longest
    size_t total, done;              // answers
    entry *window;                   // answer n is at n % window_size
    size_t window_size, first, next; // it holds the answers from `first` up to `next`
    ingot_answers_summary summary;
} job;

static ingot_status fail_at(ingot_status status, const ingot_prompt *prompt, size_t example) {
    if (!status)
        return INGOT_OK;
    return prompt->path ? ig_fail_in(status, "%s, line %zu", prompt->path, prompt->line)
                        : ig_fail_in(status, "example %zu", example + 1);
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return text ? ig_hash(hash, text, strlen(text) + 1) : hash;
}

static uint64_t hash_prompt(const job *j, const ingot_prompt *prompt) {
    uint64_t sizes[] = {prompt->count, j->metric ? prompt->answer_bytes : 0};
    uint64_t hash = ig_hash(j->mark.data, sizes, sizeof sizes);
    hash = ig_hash(hash, prompt->ids, prompt->count * sizeof *prompt->ids);
    return sizes[1] ? ig_hash(hash, prompt->answer, prompt->answer_bytes) : hash;
}

// The device, the precision and the batch change answers only by rounding, so they may differ.
static ingot_status mark_job(job *j) {
    const ingot_model *model = j->model;
    IG_TRY(ingot_model_load(j->model, NULL));
    uint64_t weights[] = {model->fingerprint, model->revision, model->info.quantization};
    j->mark.model = ig_hash(0, weights, sizeof weights);
    j->mark.model =
        ig_hash(j->mark.model, model->stop_ids.items, model->stop_ids.count * sizeof(int32_t));
    const ingot_generate_desc *how = &j->desc.sampling;
    double reals[] = {how->temperature, how->top_p, how->min_p, how->repetition_penalty};
    uint64_t wholes[] = {how->seed, (uint64_t)how->top_k, (uint64_t)j->summary.max_tokens,
                         how->ignore_stops};
    uint64_t hash = ig_hash(ig_hash(0, reals, sizeof reals), wholes, sizeof wholes);
    for (const char *const *stop = how->stop_texts; stop && *stop; stop++)
        hash = hash_text(hash, *stop);
    j->mark.settings = hash_text(hash, j->desc.metric);
    return INGOT_OK;
}

static ingot_status survey_one(job *j, const ingot_prompt *prompt) {
    const ingot_generator_info *info = ingot_generator_get_info(j->generator);
    IG_TRY(ig_check_prompt(j->model, prompt->ids, prompt->count,
                           info ? info->max_length : j->model->info.max_length, 0));
    j->mark.data = hash_prompt(j, prompt);
    j->longest = IG_MAX(j->longest, IG_MAX(prompt->count, 1U));
    if (!j->desc.sampling.max_tokens)
        j->summary.max_tokens =
            IG_MAX(j->summary.max_tokens, (int64_t)prompt->completion_bytes / 2);
    return j->metric ? ingot_metric_check(j->metric, "", 0, prompt->answer, prompt->answer_bytes,
                                          &(bool){false})
                     : INGOT_OK;
}

// Checks every record against the model, or against the generator once there is one.
static ingot_status survey(job *j) {
    j->mark.data = 0;
    for (size_t i = 0; i < j->examples; i++) {
        ingot_prompt *prompt;
        IG_TRY(ingot_dataset_read_prompt(j->data, i, &prompt));
        ingot_status status = fail_at(survey_one(j, prompt), prompt, i);
        ingot_prompt_free(prompt);
        IG_TRY(status);
    }
    return INGOT_OK;
}

static ingot_status check(job *j) {
    const ingot_answers_desc *desc = &j->desc;
    IG_TRY(IG_CHECK_RESERVED(ingot_generate_desc, &desc->sampling));
    IG_TRY(ig_check_generation(j->model, &desc->sampling));
    j->examples = ingot_dataset_get_info(j->data)->examples;
    if (j->examples == 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the data has no prompt to answer");
    if (desc->count < 1 || desc->slots < 0 || (uint64_t)desc->count >= INT32_MAX / j->examples)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`count` and the slots cannot be negative, and there "
                                             "must be fewer than 2^31 answers in all");
    if ((desc->resume && (desc->overwrite || !desc->out)) || (desc->out && !desc->out[0]))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "`out` needs a name, and `resume` needs `out` and no `overwrite`");
    if (desc->metric && !j->model->tokenizer)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "`metric` needs a tokenizer; name one with `tokenizer`");
    if (desc->metric)
        IG_TRY(ingot_metric_new(desc->metric, &j->metric));
    j->total = j->examples * (size_t)desc->count;
    j->summary.max_tokens =
        desc->sampling.max_tokens ? desc->sampling.max_tokens : USUAL_MAX_TOKENS;
    return survey(j);
}

static ingot_status open_file(job *j) {
    const ig_names *inputs = ig_dataset_files(j->data);
    for (size_t i = 0; i < inputs->count; i++)
        IG_TRY(ig_model_add_input(j->model, inputs->items[i]));
    j->file = (ig_answer_file){j->desc.out, j->examples, (size_t)j->desc.count};
    if (!ig_is_folder(j->desc.out))
        IG_TRY(ig_model_check_output(j->model, j->desc.out));
    return ig_answer_file_open(&j->file, &j->desc);
}

static ingot_status make_generator(job *j, bool apart) {
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(j->model->params));
    int64_t slots = device->software || !strcmp(device->backend, "cpu") ? CPU_SLOTS : GPU_SLOTS;
    int64_t limit = j->model->info.max_length;
    ingot_generator_desc sizes = {
        IG_MIN((int64_t)j->longest + IG_MIN(j->summary.max_tokens, limit), limit),
        IG_MIN(j->desc.slots ? j->desc.slots : slots, (int64_t)(j->total - j->done)),
        j->desc.memory_bytes};
    IG_TRY(apart ? ig_generator_new_beside(j->model, sizes, &j->generator)
                 : ingot_generator_new(j->model, &sizes, &j->generator));
    const ingot_generator_info *info = ingot_generator_get_info(j->generator);
    if (info->max_length < sizes.max_length) {
        IG_TRY(survey(j));
        ig_log(
            INGOT_LOG_WARNING,
            "the memory allows a prompt and its answer only %lld tokens, and some may need %lld; "
            "raise `memory_bytes`",
            (long long)info->max_length, (long long)sizes.max_length);
    }
    j->window_size = IG_MIN(j->total, (size_t)info->slots * WINDOW_A_SLOT);
    j->window = ig_allocate(j->window_size, sizeof *j->window);
    return j->window ? INGOT_OK : INGOT_ERROR_MEMORY;
}

static ingot_status ask(job *j, size_t number) {
    entry *e = &j->window[number % j->window_size];
    uint64_t place[] = {number / (size_t)j->desc.count, number % (size_t)j->desc.count};
    e->answer = (ingot_answer){(size_t)place[0], (size_t)place[1], .generation = &e->generation};
    e->ended = ig_answer_file_has(&j->file, number);
    if (e->ended)
        return INGOT_OK;
    IG_TRY(ingot_dataset_read_prompt(j->data, e->answer.example, &e->prompt));
    e->answer.prompt = e->prompt;
    ingot_generate_desc desc = j->desc.sampling;
    desc.max_tokens = j->summary.max_tokens;
    desc.seed = ig_hash(desc.seed, place, sizeof place);
    desc.answer = e->prompt->chat;
    desc.on_token = NULL;
    desc.user = e;
    return fail_at(ingot_generator_add(j->generator, e->prompt->ids, e->prompt->count, &desc),
                   e->prompt, e->answer.example);
}

static ingot_status keep(job *j, const ingot_generation *made) {
    entry *e = made->user;
    e->generation = *made;
    e->generation.ids = ig_duplicate(made->ids, made->count * sizeof *made->ids);
    e->generation.text = ig_duplicate(made->text, made->text_bytes + 1);
    if (!e->generation.ids || !e->generation.text)
        return INGOT_ERROR_MEMORY;
    if (j->metric)
        IG_TRY(
            fail_at(ingot_metric_check(j->metric, made->text, made->text_bytes, e->prompt->answer,
                                       e->prompt->answer_bytes, &e->answer.right),
                    e->prompt, e->answer.example));
    char *json;
    IG_TRY(ig_answer_json(&e->answer, j->metric != NULL, j->mark, &json));
    e->answer.json = json;
    e->ended = true;
    j->done++;
    j->summary.answers++;
    j->summary.right += e->answer.right;
    j->summary.cut +=
        made->finish == INGOT_FINISH_MAX_TOKENS || made->finish == INGOT_FINISH_MAX_LENGTH;
    j->summary.tokens += made->count;
    return j->desc.out ? ig_answer_file_add(&j->file, &e->answer) : INGOT_OK;
}

static void drop_first(job *j) {
    entry *e = &j->window[j->first++ % j->window_size];
    ingot_prompt_free(e->prompt);
    free((int32_t *)e->generation.ids);
    free((char *)e->generation.text);
    free((char *)e->answer.json);
    *e = (entry){0};
}

static ingot_status cancelled(const job *j) {
    return ig_fail(INGOT_ERROR_CANCELLED, "generation was stopped after %zu of %zu answers%s",
                   j->done, j->total,
                   j->desc.out && !j->metric ? ", and `resume` continues it" : "");
}

static ingot_status deliver(job *j) {
    for (; j->first < j->next && j->window[j->first % j->window_size].ended; drop_first(j)) {
        const ingot_answer *answer = &j->window[j->first % j->window_size].answer;
        if (answer->json && j->desc.on_answer && !j->desc.on_answer(j->desc.user, answer))
            return cancelled(j);
    }
    return INGOT_OK;
}

static ingot_status answer_all(job *j) {
    const ingot_generator_info *info = ingot_generator_get_info(j->generator);
    double start = ig_seconds();
    while (j->first < j->total) {
        if (j->desc.on_progress && !j->desc.on_progress(j->desc.user, j->done, j->total))
            return cancelled(j);
        while (j->next < IG_MIN(j->total, j->first + j->window_size) &&
               info->pending < (size_t)info->slots)
            IG_TRY(ask(j, j->next++));
        const ingot_generation *made;
        IG_TRY(ingot_generator_step(j->generator, &made));
        if (made)
            IG_TRY(keep(j, made));
        IG_TRY(deliver(j));
    }
    j->summary.seconds = ig_seconds() - start;
    j->summary.preemptions = info->preemptions;
    if (j->desc.on_progress)
        j->desc.on_progress(j->desc.user, j->total, j->total);
    return INGOT_OK;
}

static ingot_status run(job *j, bool apart) {
    IG_TRY(check(j));
    if (j->desc.out)
        IG_TRY(open_file(j));
    IG_TRY(mark_job(j));
    if (j->desc.resume)
        IG_TRY(ig_answer_file_recall(&j->file, j->mark));
    j->done = j->file.lines;
    if (j->done < j->total)
        IG_TRY(make_generator(j, apart));
    if (j->desc.out)
        IG_TRY(ig_answer_file_start(&j->file));
    return j->generator ? answer_all(j) : INGOT_OK;
}

ingot_status ig_answer_prompts(ingot_model *model, const ingot_dataset *data,
                               ingot_answers_desc desc, bool apart,
                               ingot_answers_summary *summary) {
    job j = {model, data, desc};
    j.desc.count += desc.count == 0;
    ingot_status status = run(&j, apart);
    status = ig_answer_file_close(&j.file, status);
    ingot_generator_free(j.generator);
    while (j.first < j.next)
        drop_first(&j);
    free(j.window);
    ingot_metric_free(j.metric);
    if (summary)
        *summary = status ? (ingot_answers_summary){0} : j.summary;
    return status;
}

ingot_status ig_check_answerable(ingot_model *model, const ingot_dataset *data,
                                 ingot_answers_desc desc) {
    job j = {model, data, desc};
    j.desc.count = 1;
    ingot_status status = check(&j);
    ingot_metric_free(j.metric);
    return status;
}

ingot_status ingot_answer_prompts(ingot_model *model, const ingot_dataset *data,
                                  const ingot_answers_desc *desc, ingot_answers_summary *summary) {
    if (summary)
        *summary = (ingot_answers_summary){0};
    if (!model || !data)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_answer_prompts needs a model and data");
    IG_TRY(IG_CHECK_RESERVED(ingot_answers_desc, desc));
    return ig_answer_prompts(model, data, desc ? *desc : (ingot_answers_desc){0}, false, summary);
}
