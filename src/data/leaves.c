#include "data/leaves.h"

#include "base/sizes.h"

#define UNPLACED UINT32_MAX

// A pass may end inside a subtree if that repeats at most one part in this many of a sequence.
enum { CHEAP_TO_REPEAT = 8 };

static bool precedes(const ig_leaf *a, const ig_leaf *b) {
    if (a->key != b->key)
        return a->key < b->key;
    return a->length != b->length ? a->length > b->length : a->source < b->source;
}

// A Shell sort, since qsort may allocate.
static void sort(ig_leaf *leaves, size_t count) {
    for (size_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t i = gap; i < count; i++) {
            ig_leaf moving = leaves[i];
            size_t at = i;
            for (; at >= gap && precedes(&moving, &leaves[at - gap]); at -= gap)
                leaves[at] = leaves[at - gap];
            leaves[at] = moving;
        }
    }
}

// How many rows all the leaves have in common, given that it is at least `known`.
static uint32_t common_rows(const ig_leaf *leaves, size_t count, uint32_t known) {
    uint32_t common = leaves->length;
    for (size_t i = 1; i < count; i++) {
        uint32_t row = known;
        while (row < common && leaves[i].rows[row] == leaves->rows[row])
            row++;
        common = row;
    }
    return common;
}

// Where the run of leaves ends that have the key of leaf `first`.
static size_t end_of_key(const ig_leaf *leaves, size_t count, size_t first) {
    size_t end = first + 1;
    while (end < count && leaves[end].key == leaves[first].key)
        end++;
    return end;
}

// Sorts the leaves into the branches that start at `row`, each with a key of its own.
static void sort_branches(ig_leaf *leaves, size_t count, uint32_t row) {
    for (size_t i = 0; i < count; i++)
        leaves[i].key = leaves[i].rows[row];
    sort(leaves, count);
    for (size_t first = 0, end; first < count; first = end) {
        end = end_of_key(leaves, count, first);
        uint64_t place = (uint64_t)~leaves[first].length << 32 | leaves[first].source;
        for (size_t i = first; i < end; i++)
            leaves[i].key = place;
    }
    sort(leaves, count);
}

// The leaves have at least `known` rows in common. The caller sets the first one's `shared`.
static void arrange_subtree(ig_leaf *leaves, size_t count, uint32_t known) {
    uint32_t common = common_rows(leaves, count, known);
    if (common == leaves->length) { // they are all the same
        for (size_t i = 1; i < count; i++)
            leaves[i].shared = common;
        return;
    }
    sort_branches(leaves, count, common);
    for (size_t first = 0, end; first < count; first = end) {
        end = end_of_key(leaves, count, first);
        arrange_subtree(leaves + first, end - first, common + 1);
        leaves[first].shared = common;
    }
}

void ig_leaves_arrange(ig_leaf *leaves, size_t count, bool share) {
    if (share && count > 0) {
        arrange_subtree(leaves, count, 0);
        leaves->shared = 0;
    } else {
        sort(leaves, count);
    }
}

// Where the subtree ends whose leaves share over `depth` rows with leaf `first`, which is unplaced.
// `rows` receives the size of the tree of its unplaced leaves.
static size_t end_of_subtree(const ig_leaf *leaves, size_t count, size_t first, uint32_t depth,
                             size_t *rows) {
    *rows = leaves[first].length;
    size_t end = first + 1;
    for (uint32_t shared = UINT32_MAX; end < count && leaves[end].shared > depth; end++) {
        shared = IG_MIN(shared, leaves[end].shared);
        if (leaves[end].bin == UNPLACED) {
            *rows += leaves[end].length - shared;
            shared = UINT32_MAX;
        }
    }
    return end;
}

// First fit: the bin takes, in order, each unplaced leaf whose new rows it has room for. With
// `whole`, it begins another subtree only if it has room for all of it.
static size_t fill_bin(ig_leaf *leaves, size_t count, uint32_t bin, size_t limit, bool whole) {
    for (size_t i = 0; bin == 0 && i < count; i++)
        leaves[i].bin = UNPLACED;
    size_t used = 0;
    uint32_t shared = 0; // with the last leaf that was taken
    for (size_t i = 0, next; i < count; i = next) {
        ig_leaf *leaf = &leaves[i];
        next = i + 1;
        shared = IG_MIN(shared, leaf->shared);
        if (leaf->bin != UNPLACED)
            continue;
        size_t rows = leaf->length, end = next;
        if (whole && used > 0)
            end = end_of_subtree(leaves, count, i, shared + leaf->length / CHEAP_TO_REPEAT, &rows);
        if (used + rows - shared > limit) {
            next = end;
            continue;
        }
        leaf->bin = bin;
        used += leaf->length - shared;
        shared = leaf->length;
    }
    return used;
}

size_t ig_leaves_fill_pass(ig_leaf *leaves, size_t count, uint32_t pass, size_t limit) {
    return fill_bin(leaves, count, pass, limit, true);
}

static bool deal_within(ig_leaf *leaves, size_t count, uint32_t ranks, size_t limit) {
    for (uint32_t rank = 0; rank < ranks; rank++)
        fill_bin(leaves, count, rank, limit, false);
    for (size_t i = 0; i < count; i++)
        if (leaves[i].bin == UNPLACED)
            return false;
    return true;
}

// MULTIFIT: a binary search for the least limit at which first fit needs no more bins than ranks.
void ig_leaves_deal(ig_leaf *leaves, size_t count, uint32_t ranks) {
    size_t enough = ig_leaves_rows(leaves, count);
    for (size_t least = ig_divide_up(enough, ranks); least < enough;) {
        size_t middle = least + (enough - least) / 2;
        if (deal_within(leaves, count, ranks, middle))
            enough = middle;
        else
            least = middle + 1;
    }
    deal_within(leaves, count, ranks, enough);
}

size_t ig_leaves_select(const ig_leaf *leaves, size_t count, uint32_t bin, ig_leaf *selected) {
    size_t taken = 0;
    uint32_t shared = 0;
    for (size_t i = 0; i < count; i++) {
        shared = IG_MIN(shared, leaves[i].shared);
        if (leaves[i].bin != bin)
            continue;
        selected[taken] = leaves[i];
        selected[taken++].shared = shared;
        shared = UINT32_MAX;
    }
    return taken;
}

size_t ig_leaves_rows(const ig_leaf *leaves, size_t count) {
    size_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += leaves[i].length - leaves[i].shared;
    return rows;
}
