#include "sampling.h"

#include "platform.h"

#include <string.h>

static bool stream_text(void *user, int32_t id, const char *text, size_t bytes) {
    (void)user, (void)id;
    write_text(stdout, text, bytes);
    return fflush(stdout) == 0 && !interrupted();
}

outcome choose_sampling(const session *run, int64_t usual_max_tokens, ingot_generate_desc *desc) {
    const options *given = &run->flags;
    TRY(check(ingot_generate_defaults(run->model, desc)));
    // These flags ask for a draw, even of a model whose own setting is greedy decoding.
    if (desc->temperature == 0 &&
        (given->top_k.given || given->top_p.given || given->min_p.given)) {
        ingot_generate_desc usual;
        TRY(check(ingot_generate_defaults(NULL, &usual)));
        desc->temperature = usual.temperature;
    }
    desc->max_tokens = whole_or(given->max_tokens, usual_max_tokens);
    desc->temperature = real_or(given->temperature, desc->temperature);
    desc->top_k = whole_or(given->top_k, desc->top_k);
    desc->top_p = real_or(given->top_p, desc->top_p);
    desc->min_p = real_or(given->min_p, desc->min_p);
    desc->repetition_penalty = real_or(given->repetition_penalty, desc->repetition_penalty);
    desc->seed = (uint64_t)given->seed.whole;
    desc->stop_texts = given->stop_texts;
    desc->on_token = given->json.given ? NULL : stream_text;
    return SUCCESS;
}

outcome choose_prompt_form(const session *run, bool *plain) {
    const options *given = &run->flags;
    *plain = ingot_model_get_info(run->model)->plain;
    if (!*plain)
        return SUCCESS;
    if (given->tools.given || (given->system.given && given->system.text[0]))
        return fail("%s was trained on plain prompts, which have no place for %s; leave "
                    "that out, or name a template with --chat-template",
                    given->model.text, given->tools.given ? "--tools" : "--system");
    note("%s was trained on plain prompts, so each message goes to it alone, with no chat "
         "template or history.",
         given->model.text);
    return SUCCESS;
}

outcome encode_plain(const ingot_tokenizer *tokenizer, const char *text, ingot_tokens *prompt) {
    return check(ingot_tokenizer_encode(tokenizer, text, strlen(text), NULL, prompt));
}
