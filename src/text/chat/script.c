// A chat as the values that its template takes, with marks on their bytes.
#include "text/chat/script.h"

#include "formats/json.h"

#include <stdlib.h>
#include <string.h>

// The template's own bytes are piece 0.
enum {
    UNCHECKED_PIECE = 1,
    FIRST_PIECE = 2,
    PIECES = IG_COUNT((ig_tally){0}.bytes) - FIRST_PIECE,
    CHAT_MARK = IG_MARK_LITERAL | UNCHECKED_PIECE * IG_MARK_PIECE,
};

ingot_status ig_chat_choose(const ingot_tokenizer *tokenizer, const json_t *tools,
                            const ig_chat_format **format) {
    const ig_chat *chat = tokenizer->chat;
    *format = !chat ? NULL : tools && chat->for_tools.source.data ? &chat->for_tools : &chat->usual;
    if (!*format || !(*format)->source.data)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "this model has no chat template%s; use its instruction-tuned version, or "
                       "give one with `chat_template`",
                       chat ? " for chats without tools" : "");
    return (*format)->status ? ig_fail((*format)->status, "%s", (*format)->problem) : INGOT_OK;
}

ig_added_match ig_chat_find_control(const ingot_tokenizer *tokenizer, ig_slice text, size_t from) {
    text.marks = NULL;
    return ig_added_find(&tokenizer->chat->controls, &tokenizer->bpe.vocabulary, text, from, false);
}

ig_added_match ig_chat_last_control(const ingot_tokenizer *tokenizer, ig_slice text) {
    ig_added_match last = ig_chat_find_control(tokenizer, text, 0);
    for (ig_added_match next = last; next.id >= 0;
         next = ig_chat_find_control(tokenizer, text, next.end))
        last = next;
    return last;
}

static bool is_own(ig_slice text, size_t at) {
    return !text.marks || text.marks[at] < IG_MARK_PIECE;
}

ig_slice ig_own_text_before(ig_slice text, size_t at) {
    size_t start = at;
    while (start > 0 && is_own(text, start - 1))
        start--;
    return ig_slice_part(text, start, at);
}

ig_slice ig_own_text_after(ig_slice text, size_t at) {
    size_t end = at;
    while (end < text.length && is_own(text, end))
        end++;
    return ig_slice_part(text, at, end);
}

// The marks of an imported string belong to the store, and may be changed.
static void change_marks(ig_slice text, uint8_t keep, uint8_t add) {
    uint8_t *marks = (uint8_t *)text.marks;
    for (size_t i = 0; marks && i < text.length; i++)
        marks[i] = (marks[i] & keep) | add;
}

static size_t item_count(ig_value value) {
    return value.kind == IG_DICT ? 2 * value.count : value.kind == IG_LIST ? value.count : 0;
}

// Makes every string in `value` a part of the ledger's newest piece.
static void extend_piece(ig_ledger *ledger, ig_value value) {
    for (size_t i = 0; i < item_count(value); i++)
        extend_piece(ledger, value.items[i]);
    if (value.kind != IG_STRING)
        return;
    size_t number = FIRST_PIECE + (ledger->count - 1) % PIECES;
    change_marks(value.text, IG_MARK_PIECE - 1, (uint8_t)(number * IG_MARK_PIECE));
    ig_tally_add(&ledger->needed, value.text);
}

static void add_piece(ig_ledger *ledger, const char *what, ig_value value, ig_piece_kind kind) {
    if (!ledger)
        return;
    if (ledger->count < PIECES)
        ledger->pieces[FIRST_PIECE + ledger->count] =
            (ig_piece){what, value.kind == IG_STRING ? value.text : ig_slice_of(""), kind};
    ledger->count++;
    extend_piece(ledger, value);
}

ig_piece ig_ledger_lost(ig_ledger *ledger, ig_slice text) {
    ig_tally_add(&ledger->found, text);
    for (size_t i = FIRST_PIECE; i < FIRST_PIECE + PIECES; i++) {
        if (ledger->found.bytes[i] < ledger->needed.bytes[i]) {
            ledger->needed.bytes[i] = 0;
            return ledger->pieces[i];
        }
    }
    return (ig_piece){0};
}

static ig_value member(ig_script *script, ig_value dict, const char *key) {
    const ig_value *found = ig_dict_find(script->store, dict, ig_value_word(key));
    return found ? *found : (ig_value){IG_NONE};
}

static ig_value longest_string(ig_value value, ig_value longest) {
    bool is_dict = value.kind == IG_DICT;
    for (size_t i = is_dict; i < item_count(value); i += 1 + is_dict)
        longest = longest_string(value.items[i], longest);
    return value.kind == IG_STRING && value.text.length > longest.text.length ? value : longest;
}

// Templates choose which fields of these to write, so a tool counts as written if its name is, and
// a document if its longest text is.
void ig_script_set_context(ig_script *script, ig_conversation conversation, ig_ledger *ledger) {
    script->tools = ig_value_import(script->store, conversation.tools, CHAT_MARK);
    script->documents = ig_value_import(script->store, conversation.documents, CHAT_MARK);
    for (size_t i = 0; ledger && i < item_count(script->tools); i++) {
        ig_value tool = script->tools.items[i], function = member(script, tool, "function");
        ig_value name = member(script, function.kind == IG_DICT ? function : tool, "name");
        add_piece(ledger, "the tool",
                  longest_string(name.kind == IG_STRING ? name : tool, ig_value_word("")),
                  IG_PIECE_TOOL);
    }
    for (size_t i = 0; ledger && i < item_count(script->documents); i++)
        add_piece(ledger, "the document",
                  longest_string(script->documents.items[i], ig_value_word("")), IG_PIECE_PLAIN);
}

ingot_status ig_script_open(ig_script *script, const ingot_tokenizer *tokenizer,
                            const ig_chat_format *format, ig_conversation conversation) {
    *script = (ig_script){tokenizer, format};
    IG_TRY(ig_render_new(tokenizer->chat->now, &script->store));
    script->variables = ig_value_import(script->store, conversation.variables, IG_MARK_LITERAL);
    ig_script_set_context(script, conversation, NULL);
    return INGOT_OK;
}

ingot_status ig_script_close(ig_script *script, ingot_status status) {
    free(script->messages.items);
    ingot_status stored = ig_render_close(script->store);
    return status ? status : stored;
}

ingot_status ig_script_render(const ig_script *script, bool prompting, ig_ledger *ledger,
                              ig_string *text) {
    static const char *const TOKENS[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
    ig_render *render;
    IG_TRY(ig_render_branch(script->store, ledger ? &ledger->found : NULL, &render));
    for (size_t i = 0; i < IG_COUNT(TOKENS); i++) {
        ig_slice token = ig_token_content(json_object_get(script->tokenizer->config, TOKENS[i]));
        if (token.length > 0)
            ig_render_define(render, TOKENS[i], ig_value_text(token));
    }
    ig_render_define(render, "tools", script->tools);
    ig_render_define(render, "documents", script->documents);
    ig_render_define_all(render, script->variables);
    ig_render_define(render, "add_generation_prompt", ig_value_bool(prompting));
    ig_render_define(
        render, "messages",
        (ig_value){IG_LIST, .items = script->messages.items, .count = script->messages.count});
    ig_string_clear(text);
    ingot_status status = ig_render_finish(render, script->format->template, text);
    return status ? ig_fail_in(status, "the chat template") : INGOT_OK;
}

ig_thought ig_script_thought(const ig_script *script, const json_t *message) {
    ig_thought thought = {ig_slice_trim(ig_json_member(message, "reasoning_content"))};
    ig_slice content = ig_json_member(message, "content");
    if (thought.reasoning.length > 0 || !(script->format->thinks || script->format->thinks_apart) ||
        ig_slice_find(content, 0, IG_THINK_END) == IG_NOWHERE)
        return thought;
    size_t close = ig_slice_find_last(content, IG_THINK_END), end = close + IG_THINK_END.length;
    while (end < content.length && ig_is_ascii_space(content.data[end]))
        end++;
    ig_slice inside = ig_slice_trim(ig_slice_part(content, 0, close));
    if (ig_slice_starts(inside, IG_THINK))
        inside = ig_slice_trim(ig_slice_from(inside, IG_THINK.length));
    else if (ig_slice_find(inside, 0, IG_THINK) != IG_NOWHERE) // the answer only mentions the tags
        return thought;
    return (ig_thought){inside, end};
}

static ig_slice assistant_text(ig_script *script, ig_slice text, uint8_t mark) {
    const ingot_tokenizer *tokenizer = script->tokenizer;
    text = ig_value_import_text(script->store, text, mark).text;
    for (ig_added_match match = ig_chat_find_control(tokenizer, text, 0); match.id >= 0;
         match = ig_chat_find_control(tokenizer, text, match.end))
        if (!tokenizer->bpe.vocabulary.tokens.items[match.id].frames_turns)
            change_marks(ig_slice_part(text, match.start, match.end), (uint8_t)~IG_MARK_LITERAL, 0);
    return text;
}

ig_slice ig_script_answer_text(ig_script *script, ig_slice text) {
    return assistant_text(script, text, CHAT_MARK | IG_MARK_TRAINED);
}

static void put(ig_script *script, ig_value *dict, const char *key, ig_value value) {
    ig_dict_put(script->store, dict, ig_value_word(key), value);
}

// Appends {"type": type, type: text} to a list that has room for it.
static void add_part(ig_script *script, ig_value *parts, const char *type, ig_value text) {
    ig_value part = {IG_DICT, .items = ig_list_new(script->store, 4).items};
    put(script, &part, "type", ig_value_word(type));
    put(script, &part, type, text);
    if (parts->items)
        parts->items[parts->count++] = part;
}

static void put_content(ig_script *script, ig_value *message, ig_value content,
                        ig_value reasoning) {
    bool reasoning_part = script->format->reasoning_part && reasoning.kind == IG_STRING;
    if (reasoning_part || script->format->content_parts) {
        ig_value parts = {IG_LIST, .items = ig_list_new(script->store, 2).items};
        if (reasoning_part)
            add_part(script, &parts, "thinking", reasoning);
        add_part(script, &parts, "text", content);
        content = parts;
    }
    put(script, message, "content", content);
}

static void adapt_calls(ig_script *script, ig_value calls, ig_ledger *ledger) {
    for (size_t i = 0; i < item_count(calls); i++) {
        ig_value function = member(script, calls.items[i], "function");
        ig_value *arguments = ig_dict_find(script->store, function, ig_value_word("arguments"));
        add_piece(ledger, "the call of", member(script, function, "name"), IG_PIECE_PLAIN);
        if (arguments && ledger)
            extend_piece(ledger, *arguments);
        if (arguments && arguments->kind == IG_DICT && script->format->text_arguments)
            *arguments = ig_value_json(script->store, *arguments);
    }
}

// Reasoning must be written in an answer. A template may drop it from the history, and with it the
// words that lead up to a call, as inference then does too.
static void adapt_assistant(ig_script *script, ig_value *message, const json_t *json,
                            ig_message_use use, ig_ledger *ledger) {
    uint8_t mark = CHAT_MARK | (use == IG_AS_HISTORY ? 0 : IG_MARK_TRAINED);
    ig_ledger *answer_ledger = use == IG_AS_HISTORY ? NULL : ledger;
    ig_thought thought = ig_script_thought(script, json);
    ig_value calls = member(script, *message, "tool_calls"), reasoning = {IG_NONE};
    ig_slice given = ig_json_member(json, "content"), content = assistant_text(script, given, mark);
    ig_slice words = ig_slice_from(content, thought.inline_bytes);
    ig_slice apart = ig_json_member(json, "reasoning_content");
    if (script->format->thinks_apart && thought.inline_bytes > 0) {
        apart = thought.reasoning;
        content = words;
        thought.inline_bytes = 0;
    }
    if (use == IG_AS_ANSWER_WITHOUT_THOUGHT) {
        bool empty = ig_slice_trim(words).length == 0 && calls.kind != IG_LIST;
        content = words = empty ? assistant_text(script, IG_PLACEHOLDER, mark) : words;
    } else if (thought.inline_bytes > 0) {
        size_t start = (size_t)(thought.reasoning.data - given.data);
        add_piece(answer_ledger, "the reasoning",
                  ig_value_text(ig_slice_part(content, start, start + thought.reasoning.length)),
                  IG_PIECE_REASONING);
    } else if (use == IG_AS_ANSWER_WITH_THOUGHT || thought.reasoning.length > 0) {
        given = use == IG_AS_ANSWER_WITH_THOUGHT ? IG_PLACEHOLDER : apart;
        reasoning = ig_value_text(assistant_text(script, given, mark));
        add_piece(answer_ledger, "the reasoning", reasoning, IG_PIECE_REASONING);
        put(script, message, "reasoning_content", reasoning);
        if (script->format->reasoning_key)
            put(script, message, script->format->reasoning_key, reasoning);
    }
    add_piece(calls.kind == IG_LIST ? answer_ledger : ledger, "the answer", ig_value_text(words),
              IG_PIECE_PLAIN);
    adapt_calls(script, calls, ledger);
    if (calls.kind == IG_LIST && content.length == 0 && script->format->null_content)
        put(script, message, "content", (ig_value){IG_NONE});
    else
        put_content(script, message, ig_value_text(content), reasoning);
}

ig_value ig_script_message(ig_script *script, const json_t *json, ig_message_use use,
                           ig_ledger *ledger) {
    enum { ADDED_KEYS = 3 }; // the content, and reasoning under two names
    uint8_t mark = CHAT_MARK | (use == IG_AS_HISTORY ? 0 : IG_MARK_TRAINED);
    size_t room = 2 * (json_object_size(json) + ADDED_KEYS);
    ig_value message = {IG_DICT, .items = ig_list_new(script->store, room).items};
    IG_EACH_MEMBER(entry, json) {
        // A role is left unmarked: it is one of ours, and some templates build a token from it.
        if (use != IG_AS_ANSWER_WITHOUT_THOUGHT || strcmp(entry.key, "reasoning_content") != 0)
            ig_dict_put(
                script->store, &message,
                ig_value_import_text(script->store, ig_slice_of(entry.key), mark),
                ig_value_import(script->store, entry.value, strcmp(entry.key, "role") ? mark : 0));
    }
    ig_slice role = ig_json_member(json, "role");
    if (ig_slice_is(role, "assistant")) {
        adapt_assistant(script, &message, json, use, ledger);
        return message;
    }
    ig_value content = member(script, message, "content");
    const char *what = ig_slice_is(role, "system") ? "the system message"
                       : ig_slice_is(role, "user") ? "the user's message"
                                                   : "the tool result";
    add_piece(ledger, what, content, IG_PIECE_PLAIN);
    put_content(script, &message, content, (ig_value){IG_NONE});
    return message;
}
