// What the parts of chat rendering share: a template's habits, and one chat as its values.
#ifndef IG_TEXT_CHAT_SCRIPT_H
#define IG_TEXT_CHAT_SCRIPT_H

#include "text/chat.h"
#include "text/jinja/jinja.h"

#define IG_THINK ig_slice_of("<think>")
#define IG_THINK_END ig_slice_of("</think>")
// Stands in for text that an answer lacks, to show where the template would put it.
#define IG_PLACEHOLDER ig_slice_of("IngotPlaceholder")

// What a model writes around reasoning that is a turn of its own, and before its answer.
typedef enum ig_marker { IG_THOUGHT_START, IG_THOUGHT_END, IG_ANSWER_START, IG_MARKERS } ig_marker;

// A template, and what rendering sample chats showed of it.
typedef struct ig_chat_format {
    ig_slice source; // without data if there is no such template
    ig_template *template;
    ingot_status status; // of parsing it
    char *problem;

    // How it wants messages.
    bool content_parts;         // content is a list of parts, not a string
    bool text_arguments;        // a call's arguments are JSON text, not an object
    bool null_content;          // a message with only calls has none for its content
    bool reasoning_part;        // reasoning is a part of the content
    const char *reasoning_key;  // its own name for "reasoning_content", or NULL
    bool thinks;                // it or the tokenizer knows of <think>
    bool thinks_apart;          // reasoning is a turn of its own, as in the harmony format
    ig_ids markers[IG_MARKERS]; // only then

    int32_t end;       // the token that ends an answer, or -1
    ig_string opening; // what add_generation_prompt adds
    ig_string trailer; // further turns that it writes, or opens, at the end of every chat
    // Where it ends an answer only once another turn follows: what it writes then, through the
    // first control token, after words and after calls.
    ig_string late_end, late_call_end;
} ig_chat_format;

struct ig_chat {
    ig_chat_format usual, for_tools;
    ig_added_set controls; // every control token, by its spelling
    int64_t now;
};

// study.c: fills in what follows `problem` in both formats, and the chat's `controls`.
ingot_status ig_chat_study(ingot_tokenizer *tokenizer);

// script.c

// The format for a chat with these tools, which may be NULL. Fails if it cannot be used.
ingot_status ig_chat_choose(const ingot_tokenizer *tokenizer, const json_t *tools,
                            const ig_chat_format **format);
// The first control token that is spelled at or after `from`, whatever its marks.
ig_added_match ig_chat_find_control(const ingot_tokenizer *tokenizer, ig_slice text, size_t from);
// The same for the last.
ig_added_match ig_chat_last_control(const ingot_tokenizer *tokenizer, ig_slice text);
// The runs of the template's own bytes that end at `at`, and that start there.
ig_slice ig_own_text_before(ig_slice text, size_t at);
ig_slice ig_own_text_after(ig_slice text, size_t at);

typedef enum ig_piece_kind {
    IG_PIECE_PLAIN,
    IG_PIECE_REASONING,
    IG_PIECE_TOOL,
} ig_piece_kind;

// A part of a chat that must reach the tokens.
typedef struct ig_piece {
    const char *what; // NULL for none
    ig_slice text;    // that names it in a message
    ig_piece_kind kind;
} ig_piece;

// The pieces that one render must write. Each has a number, which its bytes carry in their marks.
// Past the last number, pieces share them. Empty when zeroed.
typedef struct ig_ledger {
    ig_tally needed, found;
    ig_piece pieces[IG_COUNT((ig_tally){0}.bytes)];
    size_t count;
} ig_ledger;

// The first piece of which `text` holds fewer bytes than the chat does. Each further call,
// with no text, gives the next.
ig_piece ig_ledger_lost(ig_ledger *ledger, ig_slice text);

typedef struct ig_script {
    const ingot_tokenizer *tokenizer;
    const ig_chat_format *format;
    ig_render *store; // holds the values. A failure to make one is reported by the next render.
    ig_value variables, tools, documents;
    IG_ARRAY(ig_value) messages; // those to render
} ig_script;

// Close it even if this fails.
ingot_status ig_script_open(ig_script *script, const ingot_tokenizer *tokenizer,
                            const ig_chat_format *format, ig_conversation conversation);
// Gives `status`, or else a failure that no render has reported.
ingot_status ig_script_close(ig_script *script, ingot_status status);
// Sets the tools and the documents anew. Here and below, the ledger may be NULL.
void ig_script_set_context(ig_script *script, ig_conversation conversation, ig_ledger *ledger);
// Of the script's messages.
ingot_status ig_script_render(const ig_script *script, bool prompting, ig_ledger *ledger,
                              ig_string *text);

// An answer's reasoning, and where it was given.
typedef struct ig_thought {
    ig_slice reasoning;  // without tags or the white space around it
    size_t inline_bytes; // how much of the content's start holds it, with its tags; often 0
} ig_thought;

ig_thought ig_script_thought(const ig_script *script, const json_t *message);

typedef enum ig_message_use {
    IG_AS_HISTORY,
    // The bytes of the others have IG_MARK_TRAINED.
    IG_AS_ANSWER,
    IG_AS_ANSWER_WITH_THOUGHT,    // the placeholder is its reasoning
    IG_AS_ANSWER_WITHOUT_THOUGHT, // the placeholder is its content if nothing else is left
} ig_message_use;

// The message as the template wants it.
ig_value ig_script_message(ig_script *script, const json_t *json, ig_message_use use,
                           ig_ledger *ledger);
// Marks `text` as an answer's: of its control tokens, only those that frame turns stay text.
ig_slice ig_script_answer_text(ig_script *script, ig_slice text);

// target.c. The script's messages are those before the answer.

// Where the bytes of the answer in `text` start and end; both are the text's length if it has none.
void ig_answer_bounds(ig_slice text, size_t *first, size_t *end);
// The prompt for `answer`. transformers builds none for a chat's first message, so there it is
// what the template writes before the answer.
ingot_status ig_write_prompt(ig_script *script, const json_t *answer, ig_ledger *ledger,
                             ig_string *prompt);

typedef struct ig_target {
    ig_string text; // all of which has IG_MARK_TRAINED
    ig_string chat; // what the template writes for the chat up to and with the answer
    ig_piece lost;  // if the template left something out; the text is then of no use
} ig_target;

// What the model should write after `prompt` to give `answer`.
ingot_status ig_write_target(ig_script *script, const json_t *answer, ig_slice prompt,
                             ig_target *target);

#endif
