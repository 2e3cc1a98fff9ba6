// Packing a step's examples into passes.
#ifndef IG_DATA_PACKING_H
#define IG_DATA_PACKING_H

#include "data/examples.h"
#include "data/leaves.h"

// Which sequence of which of the step's examples, each from 0.
typedef struct ig_place_in_step {
    uint32_t example, sequence;
} ig_place_in_step;

// Holds one step at a time, and allocates only for a step that is larger than any before it. Empty
// when zeroed.
typedef struct ig_packer {
    const ig_examples *examples;
    // Set it before the first step if results are wanted for each sequence. A row's label is then a
    // target of all the sequences that share the row, or of none.
    bool by_sequence;
    IG_ARRAY(size_t) indices; // of the step's examples, in the data set
    IG_ARRAY(ig_sequence) sequences;
    IG_ARRAY(ig_place_in_step) members; // one for each of those
    IG_ARRAY(ig_leaf) leaves;           // one for each sequence, until it is packed for one rank
    IG_ARRAY(ig_leaf) of_pass;          // scratch, like the next two
    IG_ARRAY(uint64_t) rows;            // what the leaves are compared by
    IG_ARRAY(int32_t) sequence;         // the ids, labels and rows of one
    IG_ARRAY(size_t) pass_rows;
    size_t tokens, targets;
} ig_packer;

void ig_packer_free(ig_packer *packer);

// Takes the sequences of the examples at `indices` as the step, and deals them out to the ranks.
// With `share`, they are merged into prefix trees.
ingot_status ig_packer_take(ig_packer *packer, const ingot_dataset *dataset, const size_t *indices,
                            size_t count, bool share, int ranks);

typedef struct ig_packed_step {
    const size_t *pass_rows; // the rows in use; owned by the packer, until it takes another step
    size_t pass_count;
    size_t rows;            // in those passes, where a shared token counts once
    size_t tokens, targets; // of all ranks, where a shared token counts for each of its sequences
    size_t examples;        // of all ranks
} ig_packed_step;

// Divides one rank's part of the step among few passes of up to `limit` rows, once for each step.
// Fails if a sequence is longer than that.
ingot_status ig_packer_pack(ig_packer *packer, int rank, size_t limit, ig_packed_step *step);

// The inputs of a pass, with an element for each row.
typedef struct ig_pass_rows {
    size_t count; // at least the rows in use
    int32_t *ids;
    int32_t *positions; // in its sequences, which tells the shape of the trees
    int32_t *labels;    // the next token, or INGOT_IGNORE_LABEL
    float *weights;     // how many sequences have that label as a target
    float *copies;      // optional: how many have the row at all
    int32_t *ends;      // optional: one past the last row of the row's subtree
    // Optional, and unlike the others with an element for each of the step's sequences: the last
    // row of each that is in the pass. The rest are left as they are.
    int32_t *lasts;
} ig_pass_rows;

// Writes a pass of the packed step. Each padding row is a sequence of its own, with id 0 and no
// label.
ingot_status ig_packer_fill(ig_packer *packer, size_t pass, const ig_pass_rows *rows);

#endif
