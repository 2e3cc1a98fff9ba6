#include "generate/generator.h"

#include "generate/scheduler.h"

#include <stdlib.h>

enum { DEFAULT_LENGTH = 4096 };

struct ingot_generator {
    ig_scheduler scheduler;
    ingot_model *model;
    int64_t asked_length;
    uint64_t revision;   // of the weights that filled the cache
    uint64_t added;      // sequences, so far
    ig_stream *returned; // whose result the caller has
};

static ingot_status make(ingot_model *model, const ingot_generator_desc *desc, bool apart,
                         ig_loan *loan, ingot_generator **generator) {
    if (generator)
        *generator = NULL;
    if (!model || !generator)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_generator_new needs a model and a result");
    IG_TRY(IG_CHECK_RESERVED(ingot_generator_desc, desc));
    ingot_generator_desc sizes = desc ? *desc : (ingot_generator_desc){0};
    int64_t length = sizes.max_length ? sizes.max_length : DEFAULT_LENGTH;
    if (length < 2)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a generator needs room for 2 tokens or more, not %lld", (long long)length);
    if (sizes.slots < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a generator cannot have %lld slots",
                       (long long)sizes.slots);
    sizes.max_length = IG_MIN(length, model->info.max_length);
    sizes.slots = IG_MAX(sizes.slots, 1);
    IG_TRY(ig_model_need_language(model, "generate text"));
    IG_TRY(ingot_model_load(model, NULL));
    ingot_generator *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    made->model = ig_model_hold(model);
    made->asked_length = sizes.max_length;
    ingot_status status = ig_scheduler_init(&made->scheduler, model, &sizes, apart, loan);
    if (status)
        ingot_generator_free(made);
    else
        *generator = made;
    return status;
}

ingot_status ingot_generator_new(ingot_model *model, const ingot_generator_desc *desc,
                                 ingot_generator **generator) {
    return make(model, desc, false, NULL, generator);
}

ingot_status ig_generator_new_beside(ingot_model *model, ingot_generator_desc desc,
                                     ingot_generator **generator) {
    return make(model, &desc, true, NULL, generator);
}

ingot_status ig_generator_new_within(ingot_model *model, ingot_generator_desc desc, ig_loan *loan,
                                     ingot_generator **generator) {
    desc.memory_bytes = IG_MAX(ingot_private_loan_bytes(loan), 1U);
    return make(model, &desc, true, loan, generator);
}

void ingot_generator_free(ingot_generator *generator) {
    if (!generator)
        return;
    ig_stream_free(generator->returned);
    ig_scheduler_free(&generator->scheduler);
    ingot_model_close(generator->model);
    free(generator);
}

const ingot_generator_info *ingot_generator_get_info(const ingot_generator *generator) {
    return generator ? &generator->scheduler.info : NULL;
}

ingot_plan *ingot_generator_plan(ingot_generator *generator, size_t index) {
    ig_engine *engine = generator ? &generator->scheduler.engine : NULL;
    ingot_plan *plan = NULL;
    if (engine && index < engine->bucket_count)
        ig_engine_plan(engine, engine->bucket_count - 1 - index, &plan);
    return plan;
}

const char *ingot_finish_name(ingot_finish finish) {
    static const char *const names[] = {"stop_token", "max_tokens", "max_length", "cancelled",
                                        "stop_text"};
    return (unsigned)finish < IG_COUNT(names) ? names[finish] : NULL;
}

// The token that an empty prompt stands for, or -1.
static int32_t start_token(const ingot_model *model) {
    if (model->tokenizer) {
        const ingot_tokenizer_info *tokens = ingot_tokenizer_get_info(model->tokenizer);
        if (tokens->start >= 0 || tokens->end >= 0)
            return tokens->start >= 0 ? tokens->start : tokens->end;
    }
    const json_t *id = json_object_get(model->json, "bos_token_id");
    json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;
    return value >= 0 && value < model->info.vocabulary ? (int32_t)value : -1;
}

ingot_status ig_check_prompt(const ingot_model *of, const int32_t *prompt, size_t count,
                             int64_t limit, int64_t asked) {
    const ingot_model_info *model = &of->info;
    if (count >= (size_t)limit)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the prompt has %zu tokens, which leaves no room in the %lld that %s", count,
                       (long long)limit,
                       limit == model->max_length ? "the model takes"
                       : limit == asked           ? "the generator was made for"
                                                  : "fit in the memory allowed");
    for (size_t i = 0; i < count; i++)
        if (prompt[i] < 0 || prompt[i] >= model->vocabulary)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "the prompt holds the id %d, and the model's vocabulary is %lld",
                           prompt[i], (long long)model->vocabulary);
    return INGOT_OK;
}

ingot_status ig_check_generation(const ingot_model *model, const ingot_generate_desc *desc) {
    for (const char *const *stop = desc->stop_texts; stop && *stop; stop++) {
        ig_slice text = ig_slice_of(*stop);
        if (!model->tokenizer)
            return ig_fail(INGOT_ERROR_ARGUMENT, "a stop text needs a model with a tokenizer");
        if (text.length == 0 || ig_utf8_valid_length(text) < text.length)
            return ig_fail(INGOT_ERROR_ARGUMENT, "a stop text must be UTF-8, and not empty");
    }
    return ig_sampling_check(desc);
}

ingot_status ingot_generator_add(ingot_generator *generator, const int32_t *prompt, size_t count,
                                 const ingot_generate_desc *desc) {
    if (!generator || (count && !prompt))
        return ig_fail(INGOT_ERROR_ARGUMENT, "generating needs a generator and a prompt");
    IG_TRY(IG_CHECK_RESERVED(ingot_generate_desc, desc));
    ingot_generate_desc options = desc ? *desc : (ingot_generate_desc){0};
    IG_TRY(ig_check_generation(generator->model, &options));
    int32_t start = start_token(generator->model);
    if (!count) {
        if (start < 0)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "the prompt is empty, and the model has no start token");
        prompt = &start;
        count = 1;
        options.answer = true; // its text continues nothing
    }
    IG_TRY(ig_check_prompt(generator->model, prompt, count, generator->scheduler.info.max_length,
                           generator->asked_length));
    ig_scheduler *scheduler = &generator->scheduler;
    ig_stream *stream;
    IG_TRY(ig_stream_new(generator->model, prompt, count, &options, scheduler->engine.max_length,
                         &stream));
    if (scheduler->info.pending++ == 0 && generator->model->lent)
        ig_scheduler_forget(scheduler);
    stream->result.index = generator->added++;
    ig_queue_push(&scheduler->waiting, stream);
    return INGOT_OK;
}

ingot_status ingot_generator_step(ingot_generator *generator, const ingot_generation **ended) {
    if (ended)
        *ended = NULL;
    if (!generator || !ended)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_generator_step needs a generator and a result");
    ig_scheduler *scheduler = &generator->scheduler;
    ig_stream_free(generator->returned);
    generator->returned = NULL;
    if (generator->revision != generator->model->revision)
        ig_scheduler_forget(scheduler);
    generator->revision = generator->model->revision;
    if (scheduler->info.pending > 0 && !scheduler->ended.first)
        IG_TRY(ig_scheduler_advance(scheduler));
    generator->returned = ig_queue_pop(&scheduler->ended);
    if (generator->returned) {
        scheduler->info.pending--;
        *ended = &generator->returned->result;
    }
    return INGOT_OK;
}

void ingot_generator_clear(ingot_generator *generator) {
    if (generator)
        ig_scheduler_clear(&generator->scheduler);
}

ingot_status ingot_generate(ingot_generator *generator, const int32_t *prompt, size_t count,
                            const ingot_generate_desc *desc, ingot_generation *result) {
    if (result)
        *result = (ingot_generation){0};
    if (generator && generator->scheduler.info.pending > 0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_generate needs an idle generator; finish its sequences with "
                       "ingot_generator_step, or drop them with ingot_generator_clear");
    IG_TRY(ingot_generator_add(generator, prompt, count, desc));
    const ingot_generation *ended = NULL;
    while (!ended)
        IG_TRY(ingot_generator_step(generator, &ended));
    if (result)
        *result = *ended;
    return INGOT_OK;
}
