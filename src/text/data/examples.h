// A list of tokenized examples, stored in as few bytes as their ids and labels allow.
#ifndef IG_TEXT_DATA_EXAMPLES_H
#define IG_TEXT_DATA_EXAMPLES_H

#include "base/memory.h"
#include "ingot/dataset.h"

typedef struct ig_example {
    size_t offset; // of its bytes
    uint64_t hash; // of them
    uint32_t length, targets;
    uint8_t width; // of an id, in bytes
    uint8_t label_form;
    bool cut;
} ig_example;

// Empty when zeroed.
typedef struct ig_examples {
    IG_ARRAY(ig_example) list;
    IG_ARRAY(uint8_t) bytes;
    size_t dropped;
} ig_examples;

// Checks the ids and labels against `desc`, cuts them to its length, and appends them unless no
// target is left. NULL `labels` are the ids.
ingot_status ig_examples_add(ig_examples *examples, const ingot_dataset_desc *desc,
                             const int32_t *ids, const int32_t *labels, size_t count);
ingot_status ig_examples_copy(ig_examples *to, const ig_examples *from, size_t index);
// Appends all of `from`, and empties it.
ingot_status ig_examples_move(ig_examples *to, ig_examples *from);
// Keeps, in order and in place, the examples whose flag is not set.
void ig_examples_remove(ig_examples *examples, const bool *flags);
void ig_examples_read(const ig_examples *examples, size_t index, int32_t *ids, int32_t *labels);
void ig_examples_free(ig_examples *examples);

size_t ig_dataset_targets(const ingot_dataset *dataset, size_t index);

#endif
