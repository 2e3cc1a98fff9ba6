// What becomes of the keys that no form reads: marks are honoured, keys whose loss would train the
// wrong thing stop the run, and the rest are noted for the summary.
#ifndef IG_DATA_KEYS_H
#define IG_DATA_KEYS_H

#include "formats/json.h"
#include "formats/json_scan.h"

// Reading the fields of a record or a message as people write them.

// The value of `name`, or else of a key that differs in case or in the spaces around it; or NULL.
json_t *ig_field(const json_t *object, const char *name);
// Whether a value says nothing: it is absent, null, or an empty string, list or object.
bool ig_is_blank(const json_t *value);
// An object's keys, for a message.
ig_text ig_key_list(const json_t *object);

// A list of names, as the functions below take one.
#define IG_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { IG_MOST_TAKEN = 32 }; // more names than any one object is asked for

// An object, and which of its keys have been read. Zero it, then set `object`.
typedef struct ig_fields {
    json_t *object;
    const char *taken[IG_MOST_TAKEN];
    size_t count;
} ig_fields;

bool ig_is_taken(const ig_fields *fields, const char *key);
// As ig_field, for a key that has not been taken yet.
json_t *ig_peek(const ig_fields *fields, const char *name);
// The same, and the key then counts as read.
json_t *ig_take(ig_fields *fields, const char *name);
// Takes the first of `names` whose value is not blank. `name`, which may be NULL, tells which.
json_t *ig_take_first(ig_fields *fields, const char *const *names, const char **name);
// Takes `name` only if it holds a list or an object, or the JSON text of one, as a table's cell
// does. json_decref() the result, which is NULL if there is none or it is empty.
ingot_status ig_take_json(ig_fields *fields, const char *name, json_t **value);

// A list or an object as it is, or parsed from a string; json_decref() it. Anything else is NULL.
ingot_status ig_read_json(const json_t *value, const char *name, json_t **parsed);
// The same, but anything other than a list is a failure.
ingot_status ig_read_list(const json_t *value, const char *name, json_t **list);
// Appends a string, a number, or the text in a list of parts. Null adds nothing.
ingot_status ig_append_field_text(ig_string *out, const json_t *value, const char *name);
// Fails, saying that `name` has a part of a type that is not text.
ingot_status ig_refuse_part(const char *name, ig_slice type);
// Parses one JSON value; json_decref() it. `*line`, that of its start, moves to that of a mistake.
ingot_status ig_parse_json(ig_slice text, size_t *line, json_t **value);

// What an object was read as. The same key may matter in one place and not in another.
typedef enum ig_key_place {
    IG_IN_IDS = 1,
    IG_IN_TEXT = 2,
    IG_IN_NAMED_TEXT = 4, // the user chose its key
    IG_IN_EXCHANGE = 8,   // a record with a prompt and an answer, or a chat
    IG_IN_ANSWER = 16,    // an assistant's message, or a part of one
    IG_IN_PROMPT = 32,    // any other message
    IG_IN_OWN_FORM = 64,  // a record in which no key is a mark, and none stops the run
} ig_key_place;

typedef struct ig_keys {
    const char *ignored;  // names with commas between them, or NULL
    const char *template; // the chat template's source, or NULL
    json_t *unused;       // an object with the keys that were noted, in order; not owned
    bool prompts_only;    // nothing is trained, so only what a prompt would lose can stop the run
    bool pairs;           // answers are ranked, so keys that say how good they are do not stop it
} ig_keys;

bool ig_is_ignored(const ig_keys *keys, const char *key);
// Starts reading `object`, from which it removes the keys that the user gave to ignore.
ig_fields ig_open_fields(const ig_keys *keys, json_t *object);

// Takes the marks that say whether an object is trained on, and clears `*trained` if one says no.
ingot_status ig_take_marks(const ig_keys *keys, ig_fields *fields, ig_key_place place,
                           bool *trained);
// Call it once everything that is read has been taken.
ingot_status ig_check_unused(const ig_keys *keys, const ig_fields *fields, ig_key_place place);
// Notes a key for the summary.
ingot_status ig_note_unused(const ig_keys *keys, const char *key);
// Moves the keys that `from` has noted to `to`.
ingot_status ig_move_unused(json_t *to, json_t *from);
// The noted keys as a list for a reader, or NULL if there are none; free() it, even on failure.
ingot_status ig_list_unused(const json_t *unused, char **list);

// Fails if a record that has no form holds preference pairs.
ingot_status ig_refuse_preferences(const json_t *record);

#endif
