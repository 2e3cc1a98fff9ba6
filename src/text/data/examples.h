// A list of tokenized examples, stored in as few bytes as their ids and labels allow. Memory
// holds a bounded part of it.
#ifndef IG_TEXT_DATA_EXAMPLES_H
#define IG_TEXT_DATA_EXAMPLES_H

#include "ingot/dataset.h"
#include "text/data/spool.h"

typedef struct ig_example {
    uint64_t offset; // of its bytes
    uint64_t hash;   // of them
    uint32_t length, targets;
    uint8_t width; // of an id, in bytes
    uint8_t label_form;
    bool cut;
    uint8_t padding[5]; // zeros, since it may go to a file
} ig_example;

// Empty when zeroed.
typedef struct ig_examples {
    ig_spool list; // of ig_example
    ig_spool bytes;
    ingot_dataset_info summary;
} ig_examples;

// Checks the ids and labels against `desc`, cuts them to its length, and appends them unless no
// target is left. NULL `labels` are the ids.
ingot_status ig_examples_add(ig_examples *examples, const ingot_dataset_desc *desc,
                             const int32_t *ids, const int32_t *labels, size_t count);
// Appends all of `from`, and empties it.
ingot_status ig_examples_move(ig_examples *to, ig_examples *from);
// Moves to `to` the examples whose flag is set. After a failure, `from` is as it was.
ingot_status ig_examples_split(ig_examples *from, const bool *flags, ig_examples *to);
// Forgets what was added since `earlier`, a copy of the struct, was taken.
void ig_examples_undo(ig_examples *examples, const ig_examples *earlier);
void ig_examples_free(ig_examples *examples);

// These fail only if the disk does. `index` is below the count of examples.
ingot_status ig_examples_at(const ig_examples *examples, size_t index, ig_example *example);
// Either array may be NULL.
ingot_status ig_examples_read(const ig_examples *examples, const ig_example *example, int32_t *ids,
                              int32_t *labels);

const ig_examples *ig_dataset_examples(const ingot_dataset *dataset);

#endif
