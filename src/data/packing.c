#include "data/packing.h"

#include "base/sizes.h"

#include <stdlib.h>

void ig_packer_free(ig_packer *packer) {
    free(packer->sequences.items);
    free(packer->indices.items);
    free(packer->members.items);
    free(packer->leaves.items);
    free(packer->of_pass.items);
    free(packer->rows.items);
    free(packer->sequence.items);
    free(packer->pass_rows.items);
    *packer = (ig_packer){0};
}

static ingot_status take_example(ig_packer *packer, size_t index) {
    if (index >= packer->examples->summary.examples)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the data set has no example %zu", index);
    ig_example example;
    IG_TRY(ig_examples_at(packer->examples, index, &example));
    for (size_t i = 0; i < example.sequences; i++) {
        ig_sequence sequence;
        IG_TRY(ig_examples_sequence(packer->examples, &example, i, &sequence));
        ig_leaf leaf = {sequence.length, .source = (uint32_t)packer->sequences.count};
        IG_TRY(IG_PUSH(&packer->sequences, sequence));
        IG_TRY(IG_PUSH(&packer->leaves, leaf));
        IG_TRY(IG_PUSH(&packer->members,
                       (ig_place_in_step){(uint32_t)packer->indices.count, (uint32_t)i}));
    }
    IG_TRY(IG_PUSH(&packer->indices, index));
    packer->tokens += (size_t)example.tokens;
    packer->targets += (size_t)example.targets;
    return INGOT_OK;
}

// A leaf's tokens, in the packer's scratch memory.
typedef struct tokens {
    int32_t *ids, *labels;
    int32_t *path; // the row of a pass that each position has
} tokens;

static ingot_status read_leaf(const ig_packer *packer, const ig_leaf *leaf, tokens *read) {
    int32_t *room = packer->sequence.items;
    size_t longest = packer->examples->summary.longest;
    *read = (tokens){room, room + longest, room + 2 * longest};
    return ig_examples_read(packer->examples, &packer->sequences.items[leaf->source], read->ids,
                            read->labels);
}

// A row has one label. So sequences share a row only if they agree on its token and on what follows
// it, whether or not each of them trains on that.
static ingot_status describe_rows(ig_packer *packer) {
    IG_TRY(IG_RESERVE(&packer->rows, packer->tokens));
    uint64_t *rows = packer->rows.items;
    for (size_t i = 0; i < packer->leaves.count; i++) {
        ig_leaf *leaf = &packer->leaves.items[i];
        tokens own;
        IG_TRY(read_leaf(packer, leaf, &own));
        leaf->rows = rows;
        for (size_t next = 1; next <= leaf->length; next++) {
            int32_t follows = next == leaf->length                     ? INGOT_IGNORE_LABEL
                              : own.labels[next] == INGOT_IGNORE_LABEL ? own.ids[next]
                                                                       : own.labels[next];
            uint64_t apart = packer->by_sequence && next < leaf->length &&
                             own.labels[next] != INGOT_IGNORE_LABEL;
            *rows++ = apart << 63 | (uint64_t)own.ids[next - 1] << 32 | (uint32_t)follows;
        }
    }
    return INGOT_OK;
}

ingot_status ig_packer_take(ig_packer *packer, const ingot_dataset *dataset, const size_t *indices,
                            size_t count, bool share, int ranks) {
    packer->examples = ig_dataset_examples(dataset);
    packer->sequences.count = packer->leaves.count = packer->tokens = packer->targets = 0;
    packer->indices.count = packer->members.count = 0;
    for (size_t i = 0; i < count; i++)
        IG_TRY(take_example(packer, indices[i]));
    IG_TRY(IG_RESERVE(&packer->of_pass, packer->leaves.count));
    IG_TRY(IG_RESERVE(&packer->pass_rows, packer->leaves.count));
    IG_TRY(IG_RESERVE(&packer->sequence, 3 * packer->examples->summary.longest));
    if (share)
        IG_TRY(describe_rows(packer));
    ig_leaves_arrange(packer->leaves.items, packer->leaves.count, share);
    ig_leaves_deal(packer->leaves.items, packer->leaves.count, (uint32_t)ranks);
    return INGOT_OK;
}

ingot_status ig_packer_pack(ig_packer *packer, int rank, size_t limit, ig_packed_step *step) {
    *step = (ig_packed_step){packer->pass_rows.items, .tokens = packer->tokens,
                             .targets = packer->targets, .examples = packer->indices.count};
    ig_leaf *leaves = packer->leaves.items;
    size_t count = ig_leaves_select(leaves, packer->leaves.count, (uint32_t)rank, leaves);
    packer->leaves.count = count;
    for (size_t i = 0; i < count; i++)
        if (leaves[i].length > limit)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "an example of %zu tokens does not fit a pass of %zu; raise "
                           "`micro_tokens` or lower `max_length`",
                           (size_t)leaves[i].length, limit);
    for (size_t rows;
         (rows = ig_leaves_fill_pass(leaves, count, (uint32_t)step->pass_count, limit));) {
        packer->pass_rows.items[step->pass_count++] = rows;
        step->rows += rows;
    }
    return INGOT_OK;
}

static void start_row(const ig_pass_rows *rows, size_t row, int32_t id, size_t position) {
    rows->ids[row] = id;
    rows->positions[row] = (int32_t)position;
    rows->labels[row] = INGOT_IGNORE_LABEL;
    rows->weights[row] = 0;
    if (rows->copies)
        rows->copies[row] = 0;
    if (rows->ends)
        rows->ends[row] = (int32_t)row + 1;
}

ingot_status ig_packer_fill(ig_packer *packer, size_t pass, const ig_pass_rows *rows) {
    ig_leaf *leaves = packer->of_pass.items;
    size_t count =
        ig_leaves_select(packer->leaves.items, packer->leaves.count, (uint32_t)pass, leaves);
    size_t used = 0;
    for (const ig_leaf *leaf = leaves; leaf < leaves + count; leaf++) {
        tokens own;
        IG_TRY(read_leaf(packer, leaf, &own));
        // The start of the path stays as the leaves before this one left it.
        for (size_t position = leaf->shared; position < leaf->length; position++) {
            own.path[position] = (int32_t)used;
            start_row(rows, used++, own.ids[position], position);
        }
        for (size_t position = 0; rows->copies && position < leaf->length; position++)
            rows->copies[own.path[position]]++;
        for (size_t position = 0; rows->ends && position < leaf->length; position++)
            rows->ends[own.path[position]] = (int32_t)used;
        if (rows->lasts)
            rows->lasts[leaf->source] = own.path[leaf->length - 1];
        for (size_t next = 1; next < leaf->length; next++) {
            if (own.labels[next] == INGOT_IGNORE_LABEL)
                continue;
            rows->labels[own.path[next - 1]] = own.labels[next];
            rows->weights[own.path[next - 1]]++;
        }
    }
    while (used < rows->count)
        start_row(rows, used++, 0, 0);
    return INGOT_OK;
}
