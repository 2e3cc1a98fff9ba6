// The forms that a record may take, and the example that each becomes.
#ifndef IG_DATA_FORMS_H
#define IG_DATA_FORMS_H

#include "data/examples.h"
#include "data/keys.h"
#include "text/chat.h"

// Turning a chat or a text into an example: its tokens, and which of them are trained on.

// One thread's working memory, and where its examples go. Zero it, then set the first two fields
// and the encoder's tokenizer.
typedef struct ig_builder {
    const ingot_dataset_desc *desc;
    ig_examples *examples;
    ig_encoder encoder;
    ig_ids labels;
    ig_chat_sequences sequences;
    IG_ARRAY(ig_labelled_ids) parts;

    // What a note of the record's prompt says besides. Each is optional.
    size_t file, line;
    const json_t *answer;
    const char *record; // its JSON text
    bool unsound;       // it is marked as bad, so its answer is no reference
    ig_string note;
} ig_builder;

void ig_builder_free(ig_builder *builder);

// Puts a message that has only text at `place`.
ingot_status ig_insert_message(json_t *messages, size_t place, const char *role, ig_slice text);
// May put the desc's system prompt in the messages.
ingot_status ig_build_chat(ig_builder *builder, ig_conversation conversation);
// A prompt whose data is NULL makes a `text` record.
ingot_status ig_build_text(ig_builder *builder, ig_slice prompt, ig_slice completion);
// Sequences that are labelled already.
ingot_status ig_build_labelled(ig_builder *builder, const ig_labelled_ids *sequences, size_t count);

// prompts.c. Each fills the builder's `note`, unless the record has no prompt.
ingot_status ig_note_prompt(ig_builder *builder, const int32_t *ids, size_t count,
                            ig_slice completion);
// It uses the builder's encoder, which is empty before and after.
ingot_status ig_note_chat(ig_builder *builder, ig_conversation conversation);
ingot_status ig_note_ids(ig_builder *builder, ig_labelled_ids given);
// The prompt's ids in that note.
ig_labelled_ids ig_noted_ids(const ig_builder *builder);

// Fails, saying that text needs a tokenizer, if there is none.
ingot_status ig_need_tokenizer(const ingot_tokenizer *tokenizer);

typedef struct ig_form_reader ig_form_reader;

// A record has a form if it has all of its keys.
typedef struct ig_data_form {
    // Adds the record's example. Its `keys` have been taken, and none of them is null.
    ingot_status (*build)(ig_form_reader *reader, ig_fields *record, const char *const *keys);
    ig_key_place place;
    const char *keys[2];
} ig_data_form;

// Those of chats, prompts with completions, text and ids. A list of forms ends in one of zeros.
extern const ig_data_form ig_supervised_forms[];

enum { IG_FOR_DECODERS = 1, IG_FOR_ENCODERS = 2 };

// The records that an objective reads.
typedef struct ig_schema {
    ingot_objective objective;
    // A record takes the first that it has. The desc's `text_field` and `prompt_field` stand for
    // the keys "text" and "prompt".
    const ig_data_form *forms;
    const char *needs;   // for a refusal: the keys that would do, as "'chosen' and 'rejected'"
    unsigned chosen_for; // the models for which INGOT_OBJECTIVE_AUTO may choose it
    const ig_data_form *input_forms; // in place of `forms` for INGOT_FOR_GENERATION; optional
} ig_schema;

// How a data set reads its records.
typedef struct ig_reading {
    const ig_schema *schema;
    const ingot_dataset_desc *desc;
    // While the first record is still to choose the schema, those to choose from, ending in NULL.
    const ig_schema *const *choices;
    size_t file; // that is being read, from 1
} ig_reading;

// Settles the schema by the keys of `record`, if that is still open. It fails if two would suit.
ingot_status ig_choose_schema(ig_reading *how, const json_t *record);
// Fails unless the objective trains on `what`, which is text, a chat or ids.
ingot_status ig_need_supervised(const ig_reading *how, const char *what);

// As ingot_dataset_new.
ingot_status ig_dataset_new(const ingot_tokenizer *tokenizer, ig_reading how,
                            ingot_dataset **dataset);
const ig_reading *ig_dataset_reading(const ingot_dataset *dataset);

// One thread's working memory. Zero it, then set the first four fields.
struct ig_form_reader {
    ig_builder builder;
    ig_keys keys;
    const ig_reading *how;
    bool in_table;
    ig_string prompt, answer;     // of a record
    ig_string content, reasoning; // of a message
    ig_ids ids, labels, marks, starts;
    IG_ARRAY(ig_labelled_ids) sequences;
    const char *blank; // the key whose null made the last record useless, or NULL
};

void ig_form_reader_free(ig_form_reader *reader);

// May change the record.
ingot_status ig_build_record(ig_form_reader *reader, json_t *record);

// Builds `record` as supervised fine-tuning would under `desc`, into `aside`, so that another
// objective can make its example from that one. If it gives none, the reader counts it as dropped.
ingot_status ig_build_aside(ig_form_reader *reader, const ingot_dataset_desc *desc, json_t *record,
                            ig_examples *aside);

// How many keys the form of a record needs, or 0 if it has no form.
int ig_form_keys(const ig_reading *how, const json_t *record);
// Fails, naming the keys that it has and those that would do.
ingot_status ig_refuse_keys(const ig_reading *how, const json_t *record);

// Reads a list of whole numbers, which `key` holds.
ingot_status ig_read_numbers(const json_t *value, const char *key, ig_ids *numbers);
// The forms that say token by token what is trained on. `keys[0]` holds the ids or the segments.
ingot_status ig_build_ids(ig_form_reader *reader, ig_fields *record, const char *const *keys);
ingot_status ig_build_segments(ig_form_reader *reader, ig_fields *record, const char *const *keys);

// Messages in the form that ig_build_chat takes, from the forms that other tools give them.

// Whether `value` is a message, or a list that starts with one.
bool ig_holds_messages(const json_t *value);
// The same for a record's field. A table's cell holds them as JSON text.
bool ig_has_messages(const ig_form_reader *reader, const json_t *value);
// Appends one message or a list of them, which `name` holds. Unless `trained`, no answer is.
ingot_status ig_append_messages(ig_form_reader *reader, json_t *messages, const json_t *value,
                                const char *name, bool trained);
// Appends the reasoning that a message or a record has, under any of its names.
ingot_status ig_take_reasoning(const ig_keys *keys, ig_fields *fields, ig_string *out);
// Gives an assistant's message its reasoning, unless that is empty or the user ignores it.
ingot_status ig_set_reasoning(const ig_keys *keys, json_t *message, ig_slice reasoning);

// Appends one call or a list of them, or the JSON text of either, to the list `calls`.
ingot_status ig_append_calls(json_t *calls, const json_t *value, const char *name);
// Takes a record's tools; json_decref() the list, which is NULL if there are none.
ingot_status ig_take_tools(const ig_keys *keys, ig_fields *record, json_t **tools);

#endif
