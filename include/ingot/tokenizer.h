// Text to token ids and back, with the ids that transformers gives, and chat templates.
//
// A tokenizer never changes once open, so any number of threads may share one. A decoder belongs
// to one thread at a time. All text is UTF-8.
#ifndef INGOT_TOKENIZER_H
#define INGOT_TOKENIZER_H

#include "ingot/hub.h"

INGOT_BEGIN_DECLS

typedef struct ingot_tokenizer ingot_tokenizer;

typedef struct ingot_tokenizer_desc {
    const char *chat_template; // the path of a Jinja file to use in place of the model's own
    // The time that the chat template sees, in seconds since 1970. 0 is the time of opening. Llama
    // 3.2's template writes the date into every chat, so a resumed run passes the time of its first
    // start.
    int64_t now;
    ingot_hub_desc hub;
    // Special tokens to add, with commas between them: "<think>,</think>". Each gets the next free
    // id, as with add_tokens(special_tokens=True) in transformers; one that exists keeps its id.
    const char *add_tokens;
    INGOT_RESERVED_LESS(1);
} ingot_tokenizer_desc;

// `path` is a tokenizer.json, or the folder or hub name that holds one or else a vocab.txt. The
// files beside it name the start and end tokens and the chat template. If there is neither, it
// returns INGOT_ERROR_NOT_FOUND. A NULL path gives the byte tokenizer, in which ids 0 to 255 are
// bytes and 256 is the end token.
INGOT_API ingot_status ingot_tokenizer_open(const char *path, const ingot_tokenizer_desc *desc,
                                            ingot_tokenizer **tokenizer);
INGOT_API void ingot_tokenizer_close(ingot_tokenizer *tokenizer);

// Writes the files from which transformers loads the same tokenizer into `folder`, which exists.
// Write a model's config.json there first: transformers chooses how to read them by its type.
INGOT_API ingot_status ingot_tokenizer_save(const ingot_tokenizer *tokenizer, const char *folder);

typedef struct ingot_tokenizer_info {
    int32_t vocabulary; // one more than the largest id; a model may have more rows than this
    // Each is an id, or -1 if there is none.
    int32_t start;
    int32_t end;
    int32_t end_of_turn;       // the token that ends an assistant's turn in the template
    const char *chat_template; // its Jinja source, or NULL
    const int32_t *added_ids;  // the distinct ids of `add_tokens`, whether new or not
    size_t added_count;
    INGOT_RESERVED_LESS(2);
} ingot_tokenizer_info;

// Owned by the tokenizer.
INGOT_API const ingot_tokenizer_info *ingot_tokenizer_get_info(const ingot_tokenizer *tokenizer);

// Ids that the library allocated.
typedef struct ingot_tokens {
    int32_t *ids;
    size_t count;
} ingot_tokens;

// Frees the ids and leaves `tokens` empty.
INGOT_API void ingot_tokens_free(ingot_tokens *tokens);

// With neither option, the ids are those of `tokenizer(text)` in transformers.
typedef struct ingot_encode_desc {
    bool bare;    // add no start or end token, as with add_special_tokens=False
    bool literal; // a control token spelled out in the text stays text
    INGOT_RESERVED;
} ingot_encode_desc;

INGOT_API ingot_status ingot_tokenizer_encode(const ingot_tokenizer *tokenizer, const char *text,
                                              size_t bytes, const ingot_encode_desc *desc,
                                              ingot_tokens *tokens);

typedef struct ingot_message {
    const char *role; // "system", "user" or "assistant"
    const char *content;
    INGOT_RESERVED;
} ingot_message;

// The ids of a chat as the template renders it, ending where the assistant's answer begins.
// Template syntax and control tokens inside a message stay text, except that an assistant's may
// hold the control tokens that do not frame turns, such as <think>.
INGOT_API ingot_status ingot_tokenizer_encode_chat(const ingot_tokenizer *tokenizer,
                                                   const ingot_message *messages, size_t count,
                                                   ingot_tokens *tokens);

// The same with tools that the model may call. `tools` is a JSON list of their definitions, or the
// path of a file that holds one; NULL is none. Fails if the template would leave them out.
INGOT_API ingot_status ingot_tokenizer_encode_chat_with_tools(const ingot_tokenizer *tokenizer,
                                                              const ingot_message *messages,
                                                              size_t count, const char *tools,
                                                              ingot_tokens *tokens);

// A streaming decoder. It turns ids into text as they come, and holds back the first bytes of a
// character until it is complete. Invalid UTF-8 becomes U+FFFD.
typedef struct ingot_decoder ingot_decoder;

typedef struct ingot_decoder_desc {
    bool skip_control; // leave out control tokens, such as the end token
    // The ids continue earlier text. Otherwise the space that some tokenizers put before the first
    // word is taken off again.
    bool continues;
    INGOT_RESERVED;
} ingot_decoder_desc;

// The decoder holds a reference to the tokenizer.
INGOT_API ingot_status ingot_decoder_new(const ingot_tokenizer *tokenizer,
                                         const ingot_decoder_desc *desc, ingot_decoder **decoder);
INGOT_API void ingot_decoder_free(ingot_decoder *decoder);

// Gives the text that `ids` add, which may be empty. An id without a token adds nothing. `last`
// also flushes the bytes that were held back, and resets the decoder. `*text` ends in a NUL and is
// valid until the decoder's next call. `bytes`, which receives its length, may be NULL.
INGOT_API ingot_status ingot_decoder_push(ingot_decoder *decoder, const int32_t *ids, size_t count,
                                          bool last, const char **text, size_t *bytes);

INGOT_END_DECLS

#endif
