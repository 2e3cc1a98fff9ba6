// A tokenizer's chat templates, and prompts made with them.
#include "text/chat/script.h"

#include <stdlib.h>
#include <string.h>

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
    const ig_chat_format *format;
    return ig_chat_choose(tokenizer, NULL, &format);
}

const char *ig_chat_tool_template(const ingot_tokenizer *tokenizer) {
    return tokenizer->chat ? tokenizer->chat->for_tools.source.data : NULL;
}

static ingot_status render(const ingot_tokenizer *tokenizer, ig_conversation conversation,
                           size_t count, bool prompting, ig_string *text) {
    const ig_chat_format *format;
    IG_TRY(ig_chat_choose(tokenizer, conversation.tools, &format));
    ig_script script;
    ingot_status status = ig_script_open(&script, tokenizer, format, conversation);
    for (size_t i = 0; i < count && !status; i++)
        status = IG_PUSH(&script.messages,
                         ig_script_message(&script, json_array_get(conversation.messages, i),
                                           IG_AS_HISTORY, NULL));
    if (!status)
        status = ig_script_render(&script, prompting, NULL, text);
    return ig_script_close(&script, status);
}

static ingot_status encode(ig_encoder *encoder, ig_conversation conversation, size_t count,
                           bool prompting) {
    ig_string text = {0};
    ingot_status status = render(encoder->tokenizer, conversation, count, prompting, &text);
    if (!status) // bare, since the template writes the start token if there is to be one
        status = ig_encode(encoder, ig_string_slice(&text), IG_ENCODE_BARE);
    ig_string_free(&text);
    return status;
}

ingot_status ig_chat_render(const ingot_tokenizer *tokenizer, const json_t *messages,
                            const json_t *tools, bool prompting, ig_string *text) {
    return render(tokenizer, (ig_conversation){(json_t *)messages, tools},
                  json_array_size(messages), prompting, text);
}

ingot_status ig_chat_encode(ig_encoder *encoder, const json_t *messages, const json_t *tools,
                            bool prompting) {
    return encode(encoder, (ig_conversation){(json_t *)messages, tools}, json_array_size(messages),
                  prompting);
}

ingot_status ig_chat_encode_prompt(ig_encoder *encoder, ig_conversation conversation,
                                   size_t count) {
    return encode(encoder, conversation, count, true);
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

size_t ig_chat_find_marker(const ingot_tokenizer *tokenizer, const int32_t *ids, size_t count,
                           ig_slice *text) {
    const ig_slice texts[] = {[IG_THOUGHT_START] = IG_THINK,
                              [IG_THOUGHT_END] = IG_THINK_END,
                              [IG_ANSWER_START] = ig_slice_of("")};
    for (size_t i = 0; tokenizer->chat && i < IG_MARKERS; i++) {
        const ig_ids *marker = &tokenizer->chat->usual.markers[i];
        *text = texts[i];
        if (marker->count > 0 &&
            !memcmp(ids, marker->items, IG_MIN(count, marker->count) * sizeof *ids))
            return marker->count;
    }
    return 0;
}

static ingot_status parse_format(ig_chat_format *format, ig_slice source) {
    *format = (ig_chat_format){source, .end = -1};
    format->status = source.data ? ig_template_parse(source, &format->template) : INGOT_OK;
    if (!format->status)
        return INGOT_OK;
    format->problem = ig_format("the chat template: %s", ingot_error_message());
    return format->problem && format->status != INGOT_ERROR_MEMORY ? INGOT_OK : ig_fail_memory();
}

ingot_status ig_chat_attach(ingot_tokenizer *tokenizer, ig_slice usual, ig_slice for_tools,
                            int64_t now) {
    ig_chat *chat = tokenizer->chat = ig_allocate(1, sizeof *chat);
    if (!chat)
        return INGOT_ERROR_MEMORY;
    chat->now = now;
    IG_TRY(parse_format(&chat->usual, usual));
    IG_TRY(parse_format(&chat->for_tools, for_tools));
    IG_TRY(ig_chat_study(tokenizer));
    tokenizer->info.end_of_turn = usual.data ? chat->usual.end : chat->for_tools.end;
    return INGOT_OK;
}

static void free_format(ig_chat_format *format) {
    ig_template_free(format->template);
    free(format->problem);
    ig_string_free(&format->opening);
    ig_string_free(&format->trailer);
    ig_string_free(&format->late_end);
    ig_string_free(&format->late_call_end);
    for (size_t i = 0; i < IG_MARKERS; i++)
        free(format->markers[i].items);
}

void ig_chat_free(ig_chat *chat) {
    if (!chat)
        return;
    free_format(&chat->usual);
    free_format(&chat->for_tools);
    ig_added_free(&chat->controls);
    free(chat);
}
