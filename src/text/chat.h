// Chats to tokens, through a tokenizer's template.
//
// A chat is rendered once and encoded whole, so its ids are those of transformers. The bytes of its
// messages carry marks through the template: these keep a control token inside a message from being
// one, and show where the assistant's turns lie, whatever the template did to them.
#ifndef IG_TEXT_CHAT_H
#define IG_TEXT_CHAT_H

#include "text/tokenizer/tokenizer.h"

typedef struct ig_chat ig_chat;

// Gives the tokenizer its template, and finds its end-of-turn token. A template that cannot be
// parsed is no failure here, but is in ig_chat_check and wherever it is used.
ingot_status ig_chat_attach(ingot_tokenizer *tokenizer, ig_slice source, int64_t now);
ingot_status ig_chat_check(const ingot_tokenizer *tokenizer);
void ig_chat_free(ig_chat *chat);

// The role that templates know `name` by ("user" for "Human"), or NULL.
const char *ig_chat_role(ig_slice name);
// Makes the list that ig_chat_encode takes; json_decref() it.
ingot_status ig_chat_messages(const ingot_message *messages, size_t count, json_t **list);

// `messages` is a list of objects whose "role" came from ig_chat_role; an assistant's is trained on
// unless its "weight" is 0. `tools` may be NULL. With `prompting`, the text ends where an answer
// begins; without, the bytes to train on have IG_MARK_TRAINED.
ingot_status ig_chat_render(const ingot_tokenizer *tokenizer, const json_t *messages,
                            const json_t *tools, bool prompting, ig_string *text);
// The same, appended to the encoder's ids and marks.
ingot_status ig_chat_encode(ig_encoder *encoder, const json_t *messages, const json_t *tools,
                            bool prompting);

#endif
