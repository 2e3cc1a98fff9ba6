#include "data/given_tools.h"

#include "data/forms.h"

#include <stdlib.h>
#include <string.h>

// A list is the tools, and so is the list that a request to an API has under "tools".
static ingot_status parse(const char *text, json_t **tools) {
    json_t *given;
    size_t line = 1;
    ingot_status status = ig_parse_json(ig_slice_of(text), &line, &given);
    if (status)
        return ig_fail_in(status, "line %zu", line);
    json_t *record =
        ig_field(given, "tools") ? json_incref(given) : json_pack("{sO}", "tools", given);
    json_decref(given);
    status = record ? ig_take_tools(&(ig_keys){0}, &(ig_fields){record}, tools) : ig_fail_memory();
    json_decref(record);
    if (status || json_array_size(*tools) > 0)
        return status;
    return ig_fail(INGOT_ERROR_FORMAT, "it must be a list of tools, such as [{\"name\": \"add\", "
                                       "\"description\": \"...\", \"parameters\": {...}}]");
}

static ingot_status read_file(const char *path, json_t **tools) {
    char *text;
    IG_TRY(ig_file_read(path, IG_JSON_MOST_BYTES, &text, NULL));
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    ingot_status status = ig_check_utf8(ig_slice_of(text));
    if (!status)
        status = parse(text + mark, tools);
    free(text);
    return status ? ig_fail_in(status, "%s", path) : INGOT_OK;
}

static ingot_status check_template(const ingot_tokenizer *tokenizer, const json_t *tools) {
    if (ig_chat_tool_template(tokenizer))
        return INGOT_OK;
    json_t *messages;
    IG_TRY(ig_chat_messages(&(ingot_message){"user", "Hello"}, 1, &messages));
    ig_string with = {0}, without = {0};
    ingot_status status = ig_chat_render(tokenizer, messages, tools, true, &with);
    if (!status)
        status = ig_chat_render(tokenizer, messages, NULL, true, &without);
    if (!status && with.length == without.length)
        status = ig_fail(INGOT_ERROR_UNSUPPORTED,
                         "the chat template leaves out `tools`; describe them in `system`, or give "
                         "another template as `chat_template`");
    ig_string_free(&with);
    ig_string_free(&without);
    json_decref(messages);
    return status;
}

ingot_status ig_read_given_tools(const ingot_tokenizer *tokenizer, const char *source,
                                 json_t **tools) {
    *tools = NULL;
    IG_TRY(ig_need_tokenizer(tokenizer));
    ig_slice text = ig_slice_trim(ig_slice_of(source));
    bool inline_json = text.length > 0 && strchr("[{", text.data[0]) && !ig_is_file(source);
    ingot_status status = inline_json ? parse(source, tools) : read_file(source, tools);
    return status ? ig_fail_in(status, "`tools`") : check_template(tokenizer, *tools);
}

ingot_status ingot_tokenizer_encode_chat_with_tools(const ingot_tokenizer *tokenizer,
                                                    const ingot_message *messages, size_t count,
                                                    const char *tools, ingot_tokens *tokens) {
    if (!tools || !tokenizer || !tokens)
        return ingot_tokenizer_encode_chat(tokenizer, messages, count, tokens);
    *tokens = (ingot_tokens){0};
    json_t *list, *offered;
    IG_TRY(ig_chat_messages(messages, count, &list));
    ig_encoder encoder = {tokenizer};
    ingot_status status = ig_read_given_tools(tokenizer, tools, &offered);
    if (!status)
        status = ig_chat_encode(&encoder, list, offered, true);
    json_decref(offered);
    json_decref(list);
    return ig_encoder_finish(&encoder, status, tokens);
}
