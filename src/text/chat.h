// Chats to tokens, through a tokenizer's template.
//
// Each answer is trained after the prompt that inference would build for it: the messages before
// it, and the generation prompt. Its target is what the model should write there, through its end
// token. Answers share a sequence for as long as each prompt begins with the sequence so far.
//
// The bytes of a chat carry marks through the template. These keep a control token inside a user's
// text from being one, and show where an answer lies and what the template left out.
#ifndef IG_TEXT_CHAT_H
#define IG_TEXT_CHAT_H

#include "text/tokenizer/tokenizer.h"

typedef struct ig_chat ig_chat;

// A chat in the form that transformers gives to a template. Each message has a "role" from
// ig_chat_role and a string "content". An assistant's may also have "weight": 0 if it is not
// trained on, "reasoning_content", and "tool_calls", a list that is never empty of
// {"type": "function", "function": {"name", "arguments": an object}}.
typedef struct ig_conversation {
    json_t *messages;
    const json_t *tools, *documents; // lists of objects, or NULL
    const json_t *variables;         // chat_template_kwargs: an object, or NULL
} ig_conversation;

// Gives the tokenizer its usual template and the one for chats with tools, either of which may
// lack data, and finds its end-of-turn token. A template that cannot be parsed is no failure here,
// but is wherever it is used. The sources must outlive the tokenizer's use.
ingot_status ig_chat_attach(ingot_tokenizer *tokenizer, ig_slice usual, ig_slice for_tools,
                            int64_t now);
// Fails unless there is a usual template that works.
ingot_status ig_chat_check(const ingot_tokenizer *tokenizer);
// The source of the template named "tool_use", or NULL.
const char *ig_chat_tool_template(const ingot_tokenizer *tokenizer);
void ig_chat_free(ig_chat *chat);

// The role that templates know `name` by ("user" for "Human"), or NULL.
const char *ig_chat_role(ig_slice name);
// Makes the messages of a conversation; json_decref() them.
ingot_status ig_chat_messages(const ingot_message *messages, size_t count, json_t **list);

// What the template writes for a conversation's messages and tools. With `prompting`, the text ends
// where an answer begins.
ingot_status ig_chat_render(const ingot_tokenizer *tokenizer, const json_t *messages,
                            const json_t *tools, bool prompting, ig_string *text);
// The same, appended to the encoder's ids.
ingot_status ig_chat_encode(ig_encoder *encoder, const json_t *messages, const json_t *tools,
                            bool prompting);
// The same for the prompt that follows a conversation's first `count` messages.
ingot_status ig_chat_encode_prompt(ig_encoder *encoder, ig_conversation conversation, size_t count);

// Where reasoning is a turn of its own, an answer's text shows it between <think> and </think>, in
// place of the template's markers. Gives the number of ids in the marker that `ids` start with or
// are the start of, and sets `text` to what stands for it. Gives 0 if there is none.
size_t ig_chat_find_marker(const ingot_tokenizer *tokenizer, const int32_t *ids, size_t count,
                           ig_slice *text);

typedef struct ig_chat_sequences {
    IG_ARRAY(size_t) ends; // of each, among the encoder's ids
    bool cut;              // some answers were left out, since their prompts were too long
} ig_chat_sequences;

// Puts the sequences that train a chat's answers in the encoder, which must be empty, one after
// another. The ids to train on have IG_MARK_TRAINED. A sequence that is over `max_length` keeps
// just one id more than that. Fails if the template leaves out something that the chat says.
ingot_status ig_chat_encode_answers(ig_encoder *encoder, ig_conversation conversation,
                                    size_t max_length, ig_chat_sequences *sequences);

#endif
