// A list of tokenized examples, stored in as few bytes as their ids and labels allow. Memory
// holds a bounded part of it.
#ifndef IG_DATA_EXAMPLES_H
#define IG_DATA_EXAMPLES_H

#include "base/file.h"
#include "base/memory.h"
#include "base/temporary.h"
#include "ingot/dataset.h"

// Bytes that are appended and read back, of which memory holds only the last few. The rest go to
// a temporary file, which the system caches as far as it has room.

enum { IG_SPOOL_BYTES = 16 << 20 }; // that memory holds, besides one piece that is longer

// Empty when zeroed.
typedef struct ig_spool {
    ig_temporary *file;
    uint64_t filed; // bytes, which the tail follows
    IG_ARRAY(uint8_t) tail;
} ig_spool;

uint64_t ig_spool_size(const ig_spool *spool);
// Appends `bytes` for the caller to fill in, at `*room`, before the spool next changes.
ingot_status ig_spool_extend(ig_spool *spool, size_t bytes, uint8_t **room);
ingot_status ig_spool_append(ig_spool *spool, const void *data, size_t bytes);
// Any number of threads may read at once.
ingot_status ig_spool_read(const ig_spool *spool, uint64_t offset, void *data, size_t bytes);
// Forgets what lies past `size`.
void ig_spool_cut(ig_spool *spool, uint64_t size);
void ig_spool_free(ig_spool *spool);

typedef enum ig_example_kind {
    IG_EXAMPLE_LOOSE = 0, // a sequence that has no target is left out
    IG_EXAMPLE_WHOLE,     // it is dropped unless every sequence has a target
    // Its sequences are only read, as by a classifier, and all their tokens count as targets. What
    // is to be learned from them may be in its note, so that is part of its hash.
    IG_EXAMPLE_UNLABELLED,
    IG_EXAMPLE_PROMPT, // likewise, but it is dropped rather than cut; its note is that of prompts.c
} ig_example_kind;

// Most examples are one sequence. A chat whose template rewrites its history is several.
typedef struct ig_example {
    uint64_t offset, size; // of its bytes: an ig_sequence for each sequence, then their ids
    uint64_t note_bytes;   // of those, the last: see prompts.c
    uint64_t hash;         // of its ids and labels
    uint64_t tokens, targets;
    uint64_t file, line; // as its maker gave them
    uint32_t sequences, longest;
    bool cut, chat;
    bool prompted; // some token is not trained on, as in any example that has an answer
    uint8_t kind;
    uint8_t padding[4]; // zeros, since it may go to a file
} ig_example;

typedef struct ig_sequence {
    uint64_t offset; // of its ids; as stored, from its example's offset
    uint32_t length, targets;
    uint8_t width; // of an id, in bytes
    uint8_t label_form;
    uint8_t padding[6];
} ig_sequence;

// Empty when zeroed.
typedef struct ig_examples {
    ig_spool list; // of ig_example
    ig_spool bytes;
    ingot_dataset_info summary;
    size_t most_sequences; // in one example
} ig_examples;

typedef struct ig_labelled_ids {
    const int32_t *ids, *labels; // NULL labels are the ids
    size_t count;
} ig_labelled_ids;

typedef struct ig_new_example {
    const ig_labelled_ids *sequences;
    size_t count;
    bool cut;         // its maker has already left out something that lay past the desc's length
    bool chat;        // it was rendered through the chat template
    const void *note; // optional
    size_t note_bytes;
    ig_example_kind kind;
    size_t file, line; // of its record, each from 1; optional
} ig_new_example;

enum { IG_USUAL_LENGTH = 2048 };

// How long text may be that has no answer to lose. It stays short where the length follows the
// data.
size_t ig_text_length(const ingot_dataset_desc *desc);

// Appends one example. Each sequence is checked against `desc`, cut to its length, and left out if
// it then has no target. An example that is left with no sequence is counted as dropped, unless it
// is for generation alone.
ingot_status ig_examples_add(ig_examples *examples, const ingot_dataset_desc *desc,
                             ig_new_example added);
// Appends all of `from`, and empties it.
ingot_status ig_examples_move(ig_examples *to, ig_examples *from);
// Moves to `to` the examples whose flag is set. After a failure, `from` is as it was.
ingot_status ig_examples_split(ig_examples *from, const bool *flags, ig_examples *to);
// Cuts every example to the desc's length. After a failure, the examples are as they were.
ingot_status ig_examples_cut(ig_examples *examples, const ingot_dataset_desc *desc);
// Forgets what was added since `earlier`, a copy of the struct, was taken.
void ig_examples_undo(ig_examples *examples, const ig_examples *earlier);
void ig_examples_free(ig_examples *examples);

// These fail only if the disk does. `index` is below the count of examples.
ingot_status ig_examples_at(const ig_examples *examples, size_t index, ig_example *example);
ingot_status ig_examples_sequence(const ig_examples *examples, const ig_example *example,
                                  size_t index, ig_sequence *sequence);
ingot_status ig_examples_read_note(const ig_examples *examples, const ig_example *example,
                                   void *note);
// Either array may be NULL.
ingot_status ig_examples_read(const ig_examples *examples, const ig_sequence *sequence,
                              int32_t *ids, int32_t *labels);

// The length that leaves all but a few answers whole: IG_USUAL_LENGTH or more.
ingot_status ig_examples_fit_length(const ig_examples *examples, size_t *length);
// Sets the flags of about `share` random examples, and not of all. Those with the same ids get the
// same flag.
ingot_status ig_examples_choose(const ig_examples *examples, size_t share, uint64_t seed,
                                bool *flags);
// Sets the flag of each example whose ids `others` has too, and counts them.
ingot_status ig_examples_find_shared(const ig_examples *examples, const ig_examples *others,
                                     bool *flags, size_t *count);

// The paths of the files that were added to it.
const ig_names *ig_dataset_files(const ingot_dataset *dataset);
// Whether ingot_dataset_split made it.
bool ig_dataset_was_split_off(const ingot_dataset *dataset);
const ig_examples *ig_dataset_examples(const ingot_dataset *dataset);
// As ig_examples_add, under the data set's own desc.
ingot_status ig_dataset_add(ingot_dataset *dataset, ig_new_example added);
// Takes a reference, which ingot_dataset_free gives back. NULL gives NULL.
ingot_dataset *ig_dataset_hold(const ingot_dataset *dataset);

#endif
