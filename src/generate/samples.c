#include "generate/generator.h"

#include "base/random.h"
#include "base/sizes.h"
#include "data/examples.h"
#include "model/model.h"

#include <stdlib.h>

enum {
    MOST_SAMPLES = 100,
    MOST_LENGTH = 1024, // of a prompt and its continuation
    MOST_NEW_TOKENS = 128,
    SPARE_TOKENS = 16, // that the model may write beyond the example's own
    TEXT_PROMPT_TOKENS = 24,
    MOST_TRIES = 32, // for each sample, to find a new prompt that fits
};

// An answer is greedy, but plain text would then soon go round in circles.
#define TEXT_TEMPERATURE 0.7

// An example's tokens up to `start` are its prompt, and those from there to `end` its answer.
typedef struct pick {
    size_t example;
    size_t start, end, new_tokens;
    bool is_text;
    uint64_t hash; // of the prompt
} pick;

struct ingot_samples {
    ingot_sample items[MOST_SAMPLES];
    size_t count;
};

typedef struct sampling {
    ingot_model *model;
    const ingot_dataset *data;
    size_t max_length;
    bool prompts_only;     // an example has no answer among its tokens
    int32_t *ids, *labels; // of one example
    pick picks[MOST_SAMPLES];
    size_t count;
} sampling;

// Half of the memory is for the KV cache, and half for a pass.
static size_t length_that_fits(const ingot_model *model, uint64_t bytes) {
    const ig_config *config = &model->network.config;
    uint64_t per_token = 0;
    for (const ig_layer *layer = config->layers; layer < config->layers + config->layer_count;
         layer++)
        per_token +=
            (uint64_t)ig_remembered_width(layer) * ingot_dtype_size(model->info.compute_dtype);
    return (size_t)IG_MIN(bytes / 2 / IG_MAX(per_token, 1U),
                          (uint64_t)IG_MIN(config->max_length, MOST_LENGTH));
}

// The answer is the first span that is trained on. Plain text is all one, so its start is the
// prompt.
static pick split(const sampling *s, size_t example, size_t length) {
    pick p = {.example = example, .start = 1};
    while (p.start < length && s->labels[p.start] == INGOT_IGNORE_LABEL)
        p.start++;
    for (p.end = p.start; p.end < length && s->labels[p.end] != INGOT_IGNORE_LABEL;)
        p.end++;
    p.is_text = p.start == 1;
    if (p.is_text)
        p.start = IG_MIN(ig_divide_up(p.end, 3), TEXT_PROMPT_TOKENS);
    size_t room = s->max_length > p.start ? s->max_length - p.start : 0;
    size_t wanted = IG_MIN(2 * (p.end - p.start) + SPARE_TOKENS, MOST_NEW_TOKENS);
    if (room >= IG_MIN(p.end - p.start, SPARE_TOKENS))
        p.new_tokens = IG_MIN(wanted, room);
    p.hash = ig_hash(0, s->ids, p.start * sizeof *s->ids);
    return p;
}

static pick whole_prompt(const sampling *s, size_t example, size_t length) {
    size_t room = s->max_length > length ? s->max_length - length : 0;
    return (pick){example, length, length, room < SPARE_TOKENS ? 0 : IG_MIN(room, MOST_NEW_TOKENS),
                  .hash = ig_hash(0, s->ids, length * sizeof *s->ids)};
}

static bool is_new(const sampling *s, const pick *p) {
    for (size_t i = 0; i < s->count; i++)
        if (s->picks[i].hash == p->hash)
            return false;
    return true;
}

// Of a pair of answers, the first is the one to learn.
static ingot_status read_example(sampling *s, size_t index, size_t *length) {
    ig_example example;
    IG_TRY(ig_examples_at(ig_dataset_examples(s->data), index, &example));
    s->prompts_only = example.kind == IG_EXAMPLE_PROMPT;
    size_t sequence = example.kind == IG_EXAMPLE_LOOSE ? example.sequences - 1 : 0;
    return ingot_dataset_read_sequence(s->data, index, sequence, s->ids, s->labels, length);
}

// From evenly spaced places, since files are often sorted by topic.
static ingot_status choose(sampling *s, size_t wanted) {
    size_t examples = ingot_dataset_get_info(s->data)->examples;
    for (size_t i = 0; i < wanted; i++) {
        size_t first = (size_t)((uint64_t)i * examples / wanted);
        for (size_t offset = 0; offset < IG_MIN(examples, MOST_TRIES); offset++) {
            size_t example = (first + offset) % examples, length;
            IG_TRY(read_example(s, example, &length));
            pick p = s->prompts_only ? whole_prompt(s, example, length) : split(s, example, length);
            if (p.new_tokens && is_new(s, &p)) {
                s->picks[s->count++] = p;
                break;
            }
        }
    }
    return INGOT_OK;
}

// Control tokens are shown, since a wrong template is the commonest cause of a bad answer.
static ingot_status decode(const sampling *s, const int32_t *ids, size_t count, bool continues,
                           const char **copy, size_t *bytes) {
    ingot_decoder *decoder;
    IG_TRY(ingot_decoder_new(s->model->tokenizer, &(ingot_decoder_desc){.continues = continues},
                             &decoder));
    const char *text;
    ingot_status status = ingot_decoder_push(decoder, ids, count, true, &text, bytes);
    if (!status && (*copy = ig_duplicate(text, *bytes + 1)) == NULL)
        status = INGOT_ERROR_MEMORY;
    ingot_decoder_free(decoder);
    return status;
}

static ingot_status copy_answer(const sampling *s, size_t example, ingot_sample *out) {
    ingot_prompt *prompt;
    IG_TRY(ingot_dataset_read_prompt(s->data, example, &prompt));
    out->expected_bytes = prompt->answer_bytes;
    out->expected = ig_duplicate(prompt->answer ? prompt->answer : "", prompt->answer_bytes + 1);
    ingot_prompt_free(prompt);
    return out->expected ? INGOT_OK : INGOT_ERROR_MEMORY;
}

static ingot_status ask(sampling *s, ingot_generator *generator, const pick *p, ingot_sample *out) {
    IG_TRY(read_example(s, p->example, NULL));
    out->temperature = p->is_text ? TEXT_TEMPERATURE : 0;
    ingot_generate_desc desc = {.max_tokens = (int64_t)p->new_tokens,
                                .temperature = out->temperature,
                                .seed = p->hash,
                                .user = out};
    IG_TRY(ingot_generator_add(generator, s->ids, p->start, &desc));
    size_t shown = IG_MIN(p->end - p->start, p->new_tokens);
    out->expected_cut = shown < p->end - p->start;
    IG_TRY(decode(s, s->ids, p->start, false, &out->prompt, &out->prompt_bytes));
    if (s->prompts_only)
        return copy_answer(s, p->example, out);
    return decode(s, s->ids + p->start, shown, true, &out->expected, &out->expected_bytes);
}

static ingot_status answer_with(sampling *s, ingot_generator *generator, ingot_samples *samples) {
    const ingot_generator_info *info = ingot_generator_get_info(generator);
    for (const pick *p = s->picks; p < s->picks + s->count; p++)
        IG_TRY(ask(s, generator, p, &samples->items[samples->count++]));
    while (info->pending > 0) {
        const ingot_generation *reply;
        IG_TRY(ingot_generator_step(generator, &reply));
        if (!reply)
            continue;
        ingot_sample *out = reply->user;
        out->stopped = reply->finish == INGOT_FINISH_STOP_TOKEN;
        IG_TRY(decode(s, reply->ids, reply->count, true, &out->generated, &out->generated_bytes));
    }
    return INGOT_OK;
}

static ingot_status answer_all(sampling *s, uint64_t bytes, ingot_samples *samples) {
    size_t length = 0;
    for (size_t i = 0; i < s->count; i++)
        length = IG_MAX(length, s->picks[i].start + s->picks[i].new_tokens);
    ingot_generator *generator;
    IG_TRY(ig_generator_new_beside(
        s->model, (ingot_generator_desc){(int64_t)length, (int64_t)s->count, bytes}, &generator));
    ingot_status status = answer_with(s, generator, samples);
    ingot_generator_free(generator);
    return status;
}

static ingot_status generate(ingot_model *model, const ingot_dataset *data,
                             const ingot_samples_desc *desc, ingot_samples *samples) {
    size_t longest = ingot_dataset_get_info(data)->longest;
    uint64_t bytes = desc->memory_bytes ? desc->memory_bytes : UINT64_MAX;
    sampling s = {.model = model,
                  .data = data,
                  .max_length = length_that_fits(model, bytes),
                  .ids = ig_allocate(longest, 2 * sizeof(int32_t))};
    if (!s.ids)
        return INGOT_ERROR_MEMORY;
    s.labels = s.ids + longest;
    ingot_status status = choose(&s, (size_t)desc->count);
    if (!status && s.count)
        status = answer_all(&s, desc->memory_bytes, samples);
    free(s.ids);
    return status;
}

ingot_status ig_samples_check_count(int64_t count) {
    if (count >= 0 && count <= MOST_SAMPLES)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT, "there may be from 0 to %d samples, not %lld",
                   MOST_SAMPLES, (long long)count);
}

ingot_status ingot_samples_new(ingot_model *model, const ingot_dataset *data,
                               const ingot_samples_desc *desc, ingot_samples **samples) {
    if (samples)
        *samples = NULL;
    if (!model || !data || !desc || !samples)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_samples_new needs a model, data, a desc and a result");
    IG_TRY(IG_CHECK_RESERVED(ingot_samples_desc, desc));
    IG_TRY(ig_samples_check_count(desc->count));
    ingot_samples *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    ingot_status status = model->tokenizer ? generate(model, data, desc, made) : INGOT_OK;
    if (status)
        ingot_samples_free(made);
    else
        *samples = made;
    return status;
}

void ingot_samples_free(ingot_samples *samples) {
    for (size_t i = 0; samples && i < samples->count; i++) {
        free((char *)samples->items[i].prompt);
        free((char *)samples->items[i].expected);
        free((char *)samples->items[i].generated);
    }
    free(samples);
}

const ingot_sample *ingot_samples_at(const ingot_samples *samples, size_t index) {
    return samples && index < samples->count ? &samples->items[index] : NULL;
}
