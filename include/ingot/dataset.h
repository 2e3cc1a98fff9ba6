// Tokenized examples for a language model, from files or from memory.
// docs/guide/data.md has the formats.
//
// Past 16 MiB, the examples go to an unnamed temporary file in TMPDIR. Any number of threads may
// read a data set while none adds to it or splits it.
#ifndef INGOT_DATASET_H
#define INGOT_DATASET_H

#include "ingot/tokenizer.h"

INGOT_BEGIN_DECLS

typedef struct ingot_dataset ingot_dataset;

// What a data set keeps of each record.
typedef enum ingot_purpose {
    INGOT_FOR_TRAINING = 0, // its sequences and their labels
    // Its prompt, whole, and its answer if it has one. No record is dropped, so example i is record
    // i.
    INGOT_FOR_GENERATION,
    INGOT_FOR_BOTH, // records are read as for training, and keep their prompts too
} ingot_purpose;

// What a model learns from a data set. It decides which records the data set reads, and the loss.
typedef enum ingot_objective {
    // The keys of the first record decide, and the data is refused if two objectives could be
    // meant. It never picks GRPO.
    INGOT_OBJECTIVE_AUTO = 0,
    INGOT_OBJECTIVE_SFT,      // supervised fine-tuning: the next-token loss
    INGOT_OBJECTIVE_DPO,      // preferences between a "chosen" and a "rejected" answer
    INGOT_OBJECTIVE_GRPO,     // reinforcement learning from rewards for answers to each "prompt"
    INGOT_OBJECTIVE_CLASSIFY, // a "label" for each "text"
    INGOT_OBJECTIVE_EMBED,    // embeddings that put each "anchor" near its "positive"
} ingot_objective;

// "auto", "sft", "dpo", "grpo", "classify" or "embed"; NULL for any other value.
INGOT_API const char *ingot_objective_name(ingot_objective objective);

// Called with how many examples are done. Return false to cancel.
typedef bool (*ingot_progress_fn)(void *user, uint64_t done, uint64_t total);

typedef struct ingot_dataset_desc {
    // A longer record is truncated, and plain text is cut into pieces of this length. 0 means
    // 2,048, unless `length_limit` is set.
    int64_t max_length;
    int64_t vocabulary; // every id must be below this; 0 checks nothing
    int threads;        // threads that tokenize a file; 0 is one for each core

    // Keys or columns to read in place of "text", "prompt" and "completion".
    const char *text_field;
    const char *prompt_field;
    const char *completion_field;

    bool chat;          // render each prompt and completion as a chat
    const char *system; // a system prompt for each chat that has none

    // For files with one message a row. Setting `conversation_field` selects that form; the others
    // default to "role", "content" and "assistant".
    const char *conversation_field;
    const char *role_field;
    const char *content_field;
    const char *assistant_role; // also names the assistant in files of whole conversations

    // With a `max_length` of 0, lets the length follow the data: give the model's limit here, add
    // the data, and call ingot_dataset_fit_length. Text that has no answer is still cut at 2,048.
    int64_t length_limit;
    // The encoding of files that have no byte order mark, by a name that iconv knows. NULL is
    // UTF-8.
    const char *encoding;
    // Comma-separated keys or columns to remove from every record and message. A file is refused if
    // it has an unread key that looks important, unless that key is named here.
    const char *ignore_keys;
    ingot_purpose purpose;
    ingot_objective objective;
    bool encoder; // the model is an encoder, so that AUTO chooses between CLASSIFY and EMBED
    // Tools for each chat that has none, as ingot_tokenizer_encode_chat_with_tools takes them.
    const char *tools;
    const char *label_field; // the key or column to read in place of "label"
    const char *text_prefix; // goes before each text to classify or embed, as a model's `prompt`
    INGOT_RESERVED_LESS(8);
} ingot_dataset_desc;

// The data set holds a reference to `tokenizer`, which may be NULL if only ids are added.
INGOT_API ingot_status ingot_dataset_new(const ingot_tokenizer *tokenizer,
                                         const ingot_dataset_desc *desc, ingot_dataset **dataset);
INGOT_API void ingot_dataset_free(ingot_dataset *dataset);

// Each of these appends examples, or appends nothing if it fails. An example that is left with no
// target is dropped and counted. A file that gives no example at all is an error.

// Plain text, JSON Lines, a JSON array, CSV or TSV, any of them gzipped.
INGOT_API ingot_status ingot_dataset_add_file(ingot_dataset *dataset, const char *path);
// One record as JSON text, read as a line of a JSON Lines file is. It suits every objective, and
// the next three calls suit only SFT.
INGOT_API ingot_status ingot_dataset_add_record(ingot_dataset *dataset, const char *json);
// Trains on `completion` and the end token. With a NULL `prompt`, that is a `text` record.
INGOT_API ingot_status ingot_dataset_add_text(ingot_dataset *dataset, const char *prompt,
                                              const char *completion);
// Trains on the assistant's turns.
INGOT_API ingot_status ingot_dataset_add_chat(ingot_dataset *dataset, const ingot_message *messages,
                                              size_t count);
// `labels` line up with `ids`, as in transformers, and INGOT_IGNORE_LABEL leaves a token untrained.
// NULL trains on every id.
INGOT_API ingot_status ingot_dataset_add_ids(ingot_dataset *dataset, const int32_t *ids,
                                             const int32_t *labels, size_t count);

// Chooses the maximum length of data sets that have a `length_limit`, and truncates both to it. The
// length is 2,048, unless that would truncate more than a few answers of either data set; then it
// is enough for all but outliers. `held_out` may be NULL. After a failure, each data set is either
// truncated or unchanged.
INGOT_API ingot_status ingot_dataset_fit_length(ingot_dataset *dataset, ingot_dataset *held_out);

// Moves a random `fraction` of the examples, at least one and never all, to a new data set.
// Examples with the same ids stay together, whatever their labels, so the share may be inexact.
INGOT_API ingot_status ingot_dataset_split(ingot_dataset *dataset, double fraction, uint64_t seed,
                                           ingot_dataset **held_out);
// Removes from `held_out` the examples whose ids are also in `trained`, unless all of them are. In
// both cases `shared`, which may be NULL, receives the number of such examples.
INGOT_API ingot_status ingot_dataset_exclude(ingot_dataset *held_out, const ingot_dataset *trained,
                                             size_t *shared);

typedef struct ingot_dataset_info {
    size_t examples;
    size_t longest; // the length of the longest sequence, in tokens
    uint64_t tokens;
    uint64_t targets;     // tokens that are trained on; a sequence's first never is
    size_t cut;           // examples that were truncated to `max_length`
    size_t dropped;       // records that were left with no target, and are in no other count
    uint64_t fingerprint; // a hash of every id and label, in order
    const char *system;   // the desc's system prompt, once a chat has been given it; else NULL
    size_t chats;         // examples that were rendered through the chat template
    size_t sequences;     // at least one for each example
    size_t marked;        // dropped records that a label or a weight excluded from training
    size_t pairs;         // prompt and completion records that were read without the chat template
    int64_t max_length;   // the length that examples are truncated to
    const char *unused_keys;   // keys that were not read, as "id, source"; or NULL
    ingot_objective objective; // AUTO only while there is no example
    INGOT_RESERVED_LESS(7);
} ingot_dataset_info;

// Owned by the data set, and kept up to date.
INGOT_API const ingot_dataset_info *ingot_dataset_get_info(const ingot_dataset *dataset);

// An example is one sequence of tokens, unless it is a chat whose template rewrites earlier turns.
// Then each answer is trained in a sequence that holds the history as that answer would see it.
INGOT_API ingot_status ingot_dataset_count_sequences(const ingot_dataset *dataset, size_t index,
                                                     size_t *count);
// Copies the ids and labels of one sequence of example `index`. The two line up, and each array
// needs room for the info's `longest` elements. `length` receives their number. Any of the three
// pointers may be NULL.
INGOT_API ingot_status ingot_dataset_read_sequence(const ingot_dataset *dataset, size_t index,
                                                   size_t sequence, int32_t *ids, int32_t *labels,
                                                   size_t *length);
// The same for the example's last sequence.
INGOT_API ingot_status ingot_dataset_read(const ingot_dataset *dataset, size_t index, int32_t *ids,
                                          int32_t *labels, size_t *length);

// A record up to its last answer: the messages before the assistant's last, a prompt without its
// completion, or the ids before the last stretch that is trained on.
typedef struct ingot_prompt {
    const int32_t *ids;
    size_t count;
    // The record's "answer", or else its completion, ending in a NUL. NULL if it has neither.
    const char *answer;
    size_t answer_bytes, completion_bytes;
    const char *path; // of its file, owned by the data set; or NULL
    size_t line;
    bool chat;          // it went through the chat template
    const char *record; // in a data set for GRPO, the whole record as JSON text; otherwise NULL
    INGOT_RESERVED_LESS(1);
} ingot_prompt;

// The data set's `purpose` must include generation, or its objective be GRPO. The caller frees the
// prompt.
INGOT_API ingot_status ingot_dataset_read_prompt(const ingot_dataset *dataset, size_t index,
                                                 ingot_prompt **prompt);
INGOT_API void ingot_prompt_free(ingot_prompt *prompt);

INGOT_END_DECLS

#endif
