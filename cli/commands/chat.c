#include "command.h"
#include "platform.h"
#include "sampling.h"

#include <stdlib.h>
#include <string.h>

enum {
    USUAL_MAX_TOKENS = 1024,
    USUAL_MAX_LENGTH = 4096,
};

typedef struct conversation {
    const ingot_tokenizer *tokenizer;
    const char *tools;
    ingot_generate_desc sampling;
    int64_t max_length;
    bool plain;              // the model sees only the last message, with no template
    ingot_message *messages; // owns their content
    size_t count;
    size_t lasting; // the first messages, which are never forgotten: the system prompt
} conversation;

static outcome remember(conversation *talk, const char *role, const char *text) {
    ingot_message *grown = realloc(talk->messages, (talk->count + 1) * sizeof *grown);
    if (grown)
        talk->messages = grown;
    char *content = grown ? strdup(text) : NULL;
    if (!content)
        return fail("out of memory");
    talk->messages[talk->count++] = (ingot_message){role, content};
    return SUCCESS;
}

static void forget(conversation *talk, size_t start, size_t end) {
    for (size_t i = start; i < end; i++)
        free((char *)talk->messages[i].content);
    for (size_t i = end; i < talk->count; i++)
        talk->messages[i - (end - start)] = talk->messages[i];
    talk->count -= end - start;
}

// Forgets the oldest turns until an answer has room.
static outcome encode_to_fit(conversation *talk, ingot_tokens *prompt) {
    if (talk->plain)
        return encode_plain(talk->tokenizer, talk->messages[talk->count - 1].content, prompt);
    int64_t room = talk->max_length - MIN(talk->sampling.max_tokens, talk->max_length / 4);
    for (bool said = false;; said = true) {
        TRY(check(ingot_tokenizer_encode_chat_with_tools(talk->tokenizer, talk->messages,
                                                         talk->count, talk->tools, prompt)));
        if ((int64_t)prompt->count <= room || talk->count == talk->lasting + 1)
            return SUCCESS;
        if (!said)
            note("(forgetting the oldest turns to make room)");
        ingot_tokens_free(prompt);
        forget(talk, talk->lasting, talk->lasting + 2);
    }
}

static outcome answer(session *run, conversation *talk, const char *message) {
    TRY(remember(talk, "user", message));
    ingot_tokens prompt;
    if (encode_to_fit(talk, &prompt) != SUCCESS) {
        // A terminal may leave half a character after a backspace, which is no reason to lose a
        // chat.
        forget(talk, talk->count - 1, talk->count);
        return is_terminal(stdin) ? SUCCESS : FAILURE;
    }
    if ((int64_t)prompt.count >= talk->max_length) {
        note("(that is too long: %s, where %s fit)", counted(prompt.count, "token").text,
             number_text((uint64_t)talk->max_length - 1).text);
        ingot_tokens_free(&prompt);
        forget(talk, talk->count - 1, talk->count);
        return SUCCESS;
    }
    ingot_generation result;
    catch_interrupt();
    ingot_status status =
        ingot_generate(run->generator, prompt.ids, prompt.count, &talk->sampling, &result);
    release_interrupt();
    ingot_tokens_free(&prompt);
    TRY(check(status));
    talk->sampling.seed++;
    putchar('\n');
    fflush(stdout);
    return remember(talk, "assistant", result.text);
}

static outcome converse(session *run, conversation *talk) {
    static const char help[] =
        "Ctrl-C stops an answer, /reset starts over, and Ctrl-D or /exit leaves.";
    if (system_prompt(run))
        TRY(remember(talk, "system", system_prompt(run)));
    talk->lasting = talk->count;
    bool interactive = is_terminal(stdin);
    if (interactive)
        note("%s", help);
    outcome result = SUCCESS;
    char *line = NULL;
    while (result == SUCCESS) {
        fputs(interactive ? "\n> " : "", stderr);
        fflush(stderr);
        free(line);
        line = read_line();
        if (!line || strcmp(line, "/exit") == 0)
            break;
        if (strcmp(line, "/reset") == 0)
            forget(talk, talk->lasting, talk->count);
        else if (strcmp(line, "/help") == 0)
            note("%s", help);
        else if (line[0])
            result = answer(run, talk, line);
    }
    fputs(interactive && feof(stdin) ? "\n" : "", stderr);
    free(line);
    return result;
}

// So that a mistake in them shows before the user has typed anything.
static outcome check_tools(const conversation *talk) {
    ingot_tokens trial;
    TRY(check(ingot_tokenizer_encode_chat_with_tools(
        talk->tokenizer, &(ingot_message){"user", "Hello"}, 1, talk->tools, &trial)));
    ingot_tokens_free(&trial);
    return SUCCESS;
}

static outcome chat(session *run) {
    TRY(open_device(run));
    TRY(open_model(run, false));
    conversation talk = {.tools = run->flags.tools.text};
    TRY(choose_sampling(run, USUAL_MAX_TOKENS, &talk.sampling));
    talk.sampling.answer = true;
    TRY(need_tokenizer(run, &talk.tokenizer));
    TRY(choose_prompt_form(run, &talk.plain));
    if (!talk.plain && !ingot_tokenizer_get_info(talk.tokenizer)->chat_template)
        return fail("%s has no chat template; name one with --chat-template, or use generate",
                    run->flags.model.text);
    if (talk.tools)
        TRY(check_tools(&talk));
    talk.max_length = MIN(whole_or(run->flags.max_length, USUAL_MAX_LENGTH),
                          ingot_model_get_info(run->model)->max_length);
    ingot_generator_desc room = {talk.max_length,
                                 .memory_bytes = (uint64_t)run->flags.memory.whole};
    TRY(check(ingot_generator_new(run->model, &room, &run->generator)));
    talk.max_length = ingot_generator_get_info(run->generator)->max_length;
    outcome result = converse(run, &talk);
    forget(&talk, 0, talk.count);
    free(talk.messages);
    return result;
}

const command chat_command = {
    .name = "chat",
    .bit = CHAT,
    .summary = "Talk with a model in the terminal",
    .details = "Each line of standard input is a message. /reset starts over, and /exit leaves.",
    .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct",
    .run = chat,
};
