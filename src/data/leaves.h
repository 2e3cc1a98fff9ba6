// Sequences as the leaves of prefix trees, and how they are divided among ranks and passes.
// docs/internals/prefix-trees.md describes the method.
#ifndef IG_DATA_LEAVES_H
#define IG_DATA_LEAVES_H

#include "ingot/core.h"

// A list of leaves is in depth-first order, so what two of them share is the least `shared` from
// after the first up to the second.
typedef struct ig_leaf {
    uint32_t length;
    uint32_t shared; // the rows that it has in common with the leaf before it
    uint32_t source; // which sequence it is
    uint32_t bin;    // its rank or its pass
    uint64_t key;    // for sorting
    // A number for each row. Two leaves share rows until these differ, and a leaf's last number
    // occurs only at the end of a leaf.
    const uint64_t *rows;
} ig_leaf;

// Sorts the leaves depth first, with the branch that has the longest leaf first, and sets `shared`.
// Without `share`, it ignores `rows` and sorts them longest first.
void ig_leaves_arrange(ig_leaf *leaves, size_t count, bool share);

// Chooses the leaves of one pass of up to `limit` rows, and gives its rows. Call it for passes 0, 1
// and so on, until it gives 0. No leaf may be longer than `limit`.
size_t ig_leaves_fill_pass(ig_leaf *leaves, size_t count, uint32_t pass, size_t limit);
// Gives each leaf a rank, such that the busiest rank has few rows.
void ig_leaves_deal(ig_leaf *leaves, size_t count, uint32_t ranks);

// Copies the leaves of one bin to a list of their own, which may be `leaves`, and counts them.
size_t ig_leaves_select(const ig_leaf *leaves, size_t count, uint32_t bin, ig_leaf *selected);
// The rows of the trees of all the leaves together.
size_t ig_leaves_rows(const ig_leaf *leaves, size_t count);

#endif
