#include "answering.h"

#include "platform.h"
#include "sampling.h"
#include "training.h"

#include <inttypes.h>

typedef struct watch {
    meter pace;
    ingot_answer_fn on_answer;
    void *user;
} watch;

static bool on_progress(void *user, uint64_t done, uint64_t total) {
    return show_generation(&((watch *)user)->pace, done, total);
}

static bool pass_on(void *user, const ingot_answer *answer) {
    const watch *seen = user;
    return !seen->on_answer || seen->on_answer(seen->user, answer);
}

static outcome load_prompts(session *run) {
    const options *given = &run->flags;
    ingot_dataset_desc desc = data_from_flags(run);
    desc.purpose = INGOT_FOR_GENERATION;
    desc.tools = given->tools.text;
    bool plain = false;
    if (desc.chat)
        TRY(choose_prompt_form(run, &plain));
    desc.chat &= !plain;
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    TRY(check(ingot_dataset_new(tokenizer, &desc, &run->data)));
    for (size_t i = 0; i < given->data_count; i++)
        TRY(check(ingot_dataset_add_file(run->data, given->data_files[i])));
    const ingot_dataset_info *info = ingot_dataset_get_info(run->data);
    note("%-10s%s", "data", counted(info->examples, "prompt").text);
    if (given->tools.given && info->examples && !info->chats)
        return fail("--tools is for chats, and the data has none; --chat makes chats of prompts");
    if (info->unused_keys)
        note("%-10sunused keys: %s", "", info->unused_keys);
    if (info->pairs && tokenizer && ingot_tokenizer_get_info(tokenizer)->chat_template &&
        !ingot_model_get_info(run->model)->plain)
        note("%-10sprompts are read as plain text; --chat would put them in the model's chat "
             "template",
             "");
    if (given->system.given && desc.system && !info->system)
        note("warning: --system went unused: it is for chats that have no system prompt, and "
             "--chat makes chats of prompts");
    return SUCCESS;
}

outcome answer_data(session *run, ingot_generate_desc sampling, ingot_answer_fn on_answer,
                    void *user, ingot_answers_summary *summary) {
    const options *given = &run->flags;
    if (given->resume.given && given->json.given)
        return misuse("--json would leave out the answers that --resume keeps; read --out instead");
    TRY(load_prompts(run));
    watch seen = {.on_answer = on_answer, .user = user};
    ingot_answers_desc desc = {
        .sampling = sampling,
        .count = given->count.whole,
        .slots = given->batch_size.whole,
        .memory_bytes = (uint64_t)given->memory.whole,
        .metric = given->metric.text,
        .out = given->out.text,
        .overwrite = given->overwrite.given,
        .resume = given->resume.given,
        .on_answer = pass_on,
        .on_progress = on_progress,
        .user = &seen,
    };
    catch_interrupt();
    ingot_status status = ingot_answer_prompts(run->model, run->data, &desc, summary);
    release_interrupt();
    TRY(check(status));
    if (summary->answers)
        note("%s, %s in %s: %s tokens/s", counted(summary->answers, "answer").text,
             counted(summary->tokens, "token").text, duration_text(summary->seconds).text,
             number_text((uint64_t)((double)summary->tokens / MAX(summary->seconds, 1e-6))).text);
    if (summary->preemptions)
        note("the KV cache ran full %s; more --memory would save time",
             counted(summary->preemptions, "time").text);
    if (summary->cut)
        note("%s ran out of tokens, with --max-tokens %" PRId64,
             counted(summary->cut, "answer").text, summary->max_tokens);
    return SUCCESS;
}
