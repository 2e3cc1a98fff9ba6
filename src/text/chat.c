#include "text/chat.h"

#include "text/jinja/jinja.h"

#include <stdlib.h>
#include <string.h>

// Each is more than any template writes, and short enough to search often.
enum {
    LONGEST_PROBE = 8192,
    LONGEST_TAIL = 1024,
};

struct ig_chat {
    ig_template *template;
    ingot_status status; // of parsing it
    char *problem;
    int64_t now;

    // The template's own text, as found by rendering a short chat.
    ig_string after_question; // up to where the answer begins
    ig_string prompt;         // the part of that which add_generation_prompt adds
    ig_string after_answer;
};

const char *ig_chat_role(ig_slice name) {
    static const char *const ROLES[][2] = {
        {"user", "user"},        {"assistant", "assistant"}, {"system", "system"},
        {"tool", "tool"},        {"ipython", "ipython"},     {"human", "user"},
        {"gpt", "assistant"},    {"chatgpt", "assistant"},   {"bot", "assistant"},
        {"model", "assistant"},  {"ai", "assistant"},        {"developer", "system"},
        {"observation", "tool"},
    };
    for (size_t i = 0; i < IG_COUNT(ROLES); i++)
        if (ig_slice_names(name, ROLES[i][0]))
            return ROLES[i][1];
    return NULL;
}

static ingot_status append_message(json_t *list, ingot_message message) {
    IG_TRY(IG_CHECK_RESERVED(ingot_message, &message));
    if (!message.role || !message.content)
        return ig_fail(INGOT_ERROR_ARGUMENT, "it needs a role and content");
    const char *role = ig_chat_role(ig_slice_of(message.role));
    if (!role)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the role '%s' is not system, user or assistant",
                       ig_excerpt(ig_slice_of(message.role)).text);
    IG_TRY(ig_check_utf8(ig_slice_of(message.content)));
    json_t *object = json_pack("{ss ss}", "role", role, "content", message.content);
    return json_array_append_new(list, object) ? ig_fail_memory() : INGOT_OK;
}

ingot_status ig_chat_messages(const ingot_message *messages, size_t count, json_t **list) {
    *list = NULL;
    if (!messages || count == 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a chat needs at least one message");
    *list = json_array();
    for (size_t i = 0; i < count; i++) {
        ingot_status status = append_message(*list, messages[i]);
        if (status) {
            json_decref(*list);
            *list = NULL;
            return ig_fail_in(status, "message %zu", i + 1);
        }
    }
    return INGOT_OK;
}

ingot_status ig_chat_check(const ingot_tokenizer *tokenizer) {
    if (!tokenizer->chat)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "this model has no chat template; use its instruction-tuned version, or "
                       "give one with --chat-template");
    if (tokenizer->chat->status)
        return ig_fail(tokenizer->chat->status, "%s", tokenizer->chat->problem);
    return INGOT_OK;
}

static bool is_trained(const json_t *message) {
    const json_t *weight = json_object_get(message, "weight");
    return ig_slice_is(ig_json_member(message, "role"), "assistant") &&
           !(json_is_number(weight) && json_number_value(weight) == 0);
}

// A role is left unmarked: it is one of ours, and some templates build a control token from it.
static ig_value import_messages(ig_render *render, const json_t *messages) {
    ig_value list = ig_list_new(render, json_array_size(messages));
    for (size_t i = 0, answers = 0; i < list.count; i++) {
        const json_t *message = json_array_get(messages, i);
        uint8_t mark = IG_MARK_LITERAL;
        if (is_trained(message))
            mark |= IG_MARK_TRAINED | (answers++ % 2 ? IG_MARK_ODD : 0);
        list.items[i] = ig_value_import(render, message, mark);
        ig_value *role = ig_dict_find(render, list.items[i], ig_value_word("role"));
        if (role)
            role->text.marks = NULL;
    }
    return list;
}

static ingot_status run_template(const ingot_tokenizer *tokenizer, const json_t *messages,
                                 const json_t *tools, bool prompting, ig_string *text) {
    static const char *const TOKENS[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
    ig_render *render;
    IG_TRY(ig_render_new(tokenizer->chat->now, &render));
    ig_render_define(render, "messages", import_messages(render, messages));
    ig_render_define(render, "tools", ig_value_import(render, tools, IG_MARK_LITERAL));
    ig_render_define(render, "documents", (ig_value){IG_NONE});
    ig_render_define(render, "add_generation_prompt", ig_value_bool(prompting));
    for (size_t i = 0; i < IG_COUNT(TOKENS); i++) {
        ig_slice content = ig_token_content(json_object_get(tokenizer->config, TOKENS[i]));
        if (content.length > 0)
            ig_render_define(render, TOKENS[i], ig_value_text(content));
    }
    ig_string_clear(text);
    ingot_status status = ig_render_finish(render, tokenizer->chat->template, text);
    return status ? ig_fail_in(status, "the chat template") : INGOT_OK;
}

// Where the run of the template's own bytes that starts at `at` ends.
static size_t gap_end(ig_slice text, size_t at) {
    while (at < text.length && !text.marks[at])
        at++;
    return at;
}

// How much of the gap before an answer the model is given, and so does not learn to write;
// IG_NOWHERE if no turn opens in it.
static size_t given_length(const ig_chat *chat, ig_slice gap) {
    const ig_string *leads[] = {&chat->after_question, &chat->prompt};
    for (size_t i = 0; i < IG_COUNT(leads); i++) {
        size_t at = ig_slice_find_last(gap, ig_string_slice(leads[i]));
        if (at != IG_NOWHERE && leads[i]->length > 0)
            return at + leads[i]->length;
    }
    return IG_NOWHERE;
}

// How much of the gap after an answer ends the turn.
static size_t closing_length(const ingot_tokenizer *tokenizer, ig_slice gap) {
    if (tokenizer->info.end_of_turn >= 0) {
        ig_slice end =
            ig_vocabulary_spelling(&tokenizer->bpe.vocabulary, tokenizer->info.end_of_turn);
        size_t at = ig_slice_find(gap, 0, end);
        if (at != IG_NOWHERE)
            return at + end.length;
    }
    ig_slice usual = ig_string_slice(&tokenizer->chat->after_answer);
    size_t length = 0;
    while (length < IG_MIN(gap.length, usual.length) && gap.data[length] == usual.data[length])
        length++;
    return length;
}

// Spreads the assistant's marks over the template's bytes that belong to its turns.
static void mark_turns(const ingot_tokenizer *tokenizer, ig_string *rendered) {
    ig_slice text = ig_string_slice(rendered);
    for (size_t start = 0, end; text.marks && start < text.length; start = end + 1) {
        end = gap_end(text, start);
        if (end == start)
            continue;
        ig_slice gap = ig_slice_part(text, start, end);
        uint8_t before = start > 0 ? text.marks[start - 1] : 0;
        uint8_t after = end < text.length ? text.marks[end] : 0;
        size_t closing = before & IG_MARK_TRAINED ? closing_length(tokenizer, gap) : 0;
        size_t given = after & IG_MARK_TRAINED ? given_length(tokenizer->chat, gap) : gap.length;
        if (given == IG_NOWHERE) // within one answer, as after its reasoning, all of it is trained
            given = before == after ? 0 : gap.length;
        memset(rendered->marks + start, IG_MARK_TRAINED, closing);
        memset(rendered->marks + start + given, IG_MARK_TRAINED, gap.length - given);
    }
}

ingot_status ig_chat_render(const ingot_tokenizer *tokenizer, const json_t *messages,
                            const json_t *tools, bool prompting, ig_string *text) {
    IG_TRY(ig_chat_check(tokenizer));
    IG_TRY(run_template(tokenizer, messages, tools, prompting, text));
    if (!prompting)
        mark_turns(tokenizer, text);
    return INGOT_OK;
}

ingot_status ig_chat_encode(ig_encoder *encoder, const json_t *messages, const json_t *tools,
                            bool prompting) {
    ig_string text = {0};
    ingot_status status = ig_chat_render(encoder->tokenizer, messages, tools, prompting, &text);
    if (!status) // bare, since the template writes the start token if there is to be one
        status = ig_encode(encoder, ig_string_slice(&text), IG_ENCODE_BARE);
    ig_string_free(&text);
    return status;
}

ingot_status ingot_tokenizer_encode_chat(const ingot_tokenizer *tokenizer,
                                         const ingot_message *messages, size_t count,
                                         ingot_tokens *tokens) {
    if (tokens)
        *tokens = (ingot_tokens){0};
    if (!tokenizer || !tokens)
        return ig_fail(INGOT_ERROR_ARGUMENT, "encoding a chat needs a tokenizer and tokens");
    json_t *list;
    IG_TRY(ig_chat_messages(messages, count, &list));
    ig_encoder encoder = {tokenizer};
    ingot_status status = ig_chat_encode(&encoder, list, NULL, true);
    json_decref(list);
    return ig_encoder_finish(&encoder, status, tokens);
}

// The first control token in `text`, which the template wrote, or -1. Added tokens like <|im_end|>
// become control tokens here, since fine-tunes often add them without saying that they are.
static int32_t claim_control_tokens(ingot_tokenizer *tokenizer, ig_slice text) {
    ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    size_t first_at = IG_NOWHERE;
    int32_t first = -1;
    for (int32_t id = 0; id < tokenizer->info.vocabulary; id++) {
        ig_token *token = &vocabulary->tokens.items[id];
        ig_slice spelling = ig_vocabulary_spelling(vocabulary, id);
        if (!token->control && !(token->added && ig_slice_starts(spelling, ig_slice_of("<|"))))
            continue;
        size_t at = ig_slice_find(text, 0, spelling);
        token->control |= at != IG_NOWHERE;
        if (at < first_at) {
            first_at = at;
            first = id;
        }
    }
    return first;
}

// Appends what the template writes after the last of `count` messages. Should it refuse so plain a
// chat, there is nothing to learn from it, and a real chat will tell the user why.
static ingot_status probe(ingot_tokenizer *tokenizer, size_t count, bool prompting,
                          ig_string *tail) {
    static const ingot_message CHAT[] = {{"user", "Question"}, {"assistant", "Answer"}};
    json_t *list;
    IG_TRY(ig_chat_messages(CHAT, count, &list));
    ig_string rendered = {0};
    ingot_status status = run_template(tokenizer, list, NULL, prompting, &rendered);
    ig_slice text = ig_string_slice(&rendered);
    size_t start = text.length;
    while (text.marks && start > 0 && !text.marks[start - 1])
        start--;
    (void)claim_control_tokens(tokenizer,
                               ig_slice_part(text, 0, IG_MIN(text.length, (size_t)LONGEST_PROBE)));
    if (!status && text.length - start <= LONGEST_TAIL)
        status = ig_string_append_as(tail, ig_slice_from(text, start), 0);
    ig_string_free(&rendered);
    json_decref(list);
    return status == INGOT_ERROR_MEMORY ? status : INGOT_OK;
}

static ingot_status study(ingot_tokenizer *tokenizer) {
    ig_chat *chat = tokenizer->chat;
    IG_TRY(probe(tokenizer, 1, true, &chat->after_question));
    IG_TRY(probe(tokenizer, 2, false, &chat->after_answer));
    IG_TRY(probe(tokenizer, 1, false, &chat->prompt));
    ig_slice whole = ig_string_slice(&chat->after_question);
    size_t shared = 0;
    while (shared < IG_MIN(whole.length, chat->prompt.length) &&
           whole.data[shared] == chat->prompt.data[shared])
        shared++;
    ig_string_clear(&chat->prompt);

    tokenizer->info.end_of_turn =
        claim_control_tokens(tokenizer, ig_string_slice(&chat->after_answer));
    return ig_string_append(&chat->prompt, ig_slice_from(whole, shared));
}

ingot_status ig_chat_attach(ingot_tokenizer *tokenizer, ig_slice source, int64_t now) {
    ig_chat *chat = tokenizer->chat = ig_allocate(1, sizeof *chat);
    if (!chat)
        return INGOT_ERROR_MEMORY;
    chat->now = now;
    chat->status = ig_template_parse(source, &chat->template);
    if (!chat->status)
        return study(tokenizer);
    chat->problem = ig_format("the chat template: %s", ingot_error_message());
    return chat->problem && chat->status != INGOT_ERROR_MEMORY ? INGOT_OK : ig_fail_memory();
}

void ig_chat_free(ig_chat *chat) {
    if (!chat)
        return;
    ig_template_free(chat->template);
    free(chat->problem);
    ig_string_free(&chat->after_question);
    ig_string_free(&chat->prompt);
    ig_string_free(&chat->after_answer);
    free(chat);
}
