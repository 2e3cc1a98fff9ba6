#include "answering.h"
#include "command.h"
#include "platform.h"
#include "sampling.h"

#include <string.h>

enum { USUAL_MAX_TOKENS = 256 };

static outcome encode_prompt(const session *run, ingot_tokens *prompt) {
    const options *given = &run->flags;
    const ingot_tokenizer *tokenizer;
    TRY(need_tokenizer(run, &tokenizer));
    const char *text = given->prompt.text;
    bool plain = true;
    if (given->chat.given)
        TRY(choose_prompt_form(run, &plain));
    if (plain)
        return encode_plain(tokenizer, text, prompt);
    const ingot_message messages[] = {{"system", system_prompt(run)}, {"user", text}};
    size_t first = messages[0].content ? 0 : 1;
    return check(ingot_tokenizer_encode_chat_with_tools(tokenizer, messages + first, 2 - first,
                                                        given->tools.text, prompt));
}

static outcome print_result(const session *run, const ingot_generation *result) {
    // The first token comes with the prompt, so it sets the pace only if it is alone.
    double speed = result->count > 1 ? (double)(result->count - 1) / result->decode_seconds
                                     : (double)result->count / result->prompt_seconds;
    if (!run->flags.json.given) {
        putchar('\n');
        note("%s, %.1f tokens/s%s", counted(result->count, "token").text, speed,
             result->finish != INGOT_FINISH_MAX_LENGTH ? ""
             : ingot_generator_get_info(run->generator)->max_length <
                     ingot_model_get_info(run->model)->max_length
                 ? "; the memory holds no more"
                 : "; the model has no more positions");
        return SUCCESS;
    }
    json_t *ids = json_array();
    for (size_t i = 0; i < result->count; i++)
        json_array_append_new(ids, json_integer(result->ids[i]));
    // clang-format off
    return print_json(json_pack("{ss% so so ss}",
        "text", result->text, result->text_bytes,
        "ids", ids,
        "tokens_per_second", json_finite(speed),
        "finish", ingot_finish_name(result->finish)));
    // clang-format on
}

static outcome continue_prompt(session *run, const ingot_tokens *prompt) {
    const options *given = &run->flags;
    ingot_generate_desc desc;
    TRY(choose_sampling(run, USUAL_MAX_TOKENS, &desc));
    desc.answer = given->chat.given;
    int64_t limit = ingot_model_get_info(run->model)->max_length;
    if ((int64_t)prompt->count >= limit)
        return fail("the prompt has %s, which leaves no room in the model's %s",
                    counted(prompt->count, "token").text,
                    counted((uint64_t)limit, "position").text);
    ingot_generator_desc room = {.max_length = (int64_t)prompt->count + 1 + desc.max_tokens,
                                 .memory_bytes = (uint64_t)given->memory.whole};
    TRY(check(ingot_generator_new(run->model, &room, &run->generator)));
    // A reader wants the sentence whole; a script has the prompt already.
    if (is_terminal(stdout) && !given->chat.given && !given->json.given)
        write_text(stdout, given->prompt.text, strlen(given->prompt.text));
    ingot_generation result;
    TRY(check(ingot_generate(run->generator, prompt->ids, prompt->count, &desc, &result)));
    return print_result(run, &result);
}

// Standard output gets a line for each answer, which with --json are the items of a list.
typedef struct listing {
    bool as_list, started;
} listing;

static bool list_answer(void *user, const ingot_answer *answer) {
    listing *list = user;
    if (is_terminal(stdout))
        progress_clear();
    if (list->as_list)
        printf("%s%s", list->started ? ",\n" : "[", answer->json);
    else
        puts(answer->json);
    list->started = true;
    return fflush(stdout) == 0;
}

static outcome answer_file(session *run) {
    const options *given = &run->flags;
    describe_device(run);
    describe_model(run);
    ingot_generate_desc sampling;
    TRY(choose_sampling(run, USUAL_MAX_TOKENS, &sampling));
    listing list = {given->json.given};
    ingot_answers_summary summary;
    TRY(answer_data(run, sampling, list.as_list || !given->out.given ? list_answer : NULL, &list,
                    &summary));
    if (list.as_list)
        puts("]");
    return SUCCESS;
}

static outcome check_flags(const options *given) {
    if (given->prompt.given && given->data.given)
        return misuse("give --prompt or --data, not both");
    if (!given->prompt.given && !given->data.given)
        return misuse("generate needs --prompt or --data, as in: ingot generate %s",
                      generate_command.example);
    if (given->prompt.given && (given->system.given || given->tools.given) && !given->chat.given)
        return misuse("%s does nothing without --chat",
                      given->system.given ? "--system" : "--tools");
    if (given->prompt.given && (given->encoding.given || given->ignore_keys.given ||
                                given->text_field.given || given->prompt_field.given))
        return misuse(
            "--encoding, --ignore-keys and the names of fields do nothing without --data");
    return SUCCESS;
}

static outcome generate(session *run) {
    TRY(check_flags(&run->flags));
    TRY(open_device(run));
    TRY(open_model(run, false));
    if (run->flags.data.given)
        return answer_file(run);
    ingot_tokens prompt;
    TRY(encode_prompt(run, &prompt));
    outcome result = continue_prompt(run, &prompt);
    ingot_tokens_free(&prompt);
    return result;
}

const command generate_command = {
    .name = "generate",
    .bit = GENERATE,
    .summary = "Continue a prompt, or answer a file of them",
    .example = "--model bard --prompt \"ROMEO:\"",
    .run = generate,
};
