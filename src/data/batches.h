// Which examples each step takes, and the sizes of pass that those steps need.
#ifndef IG_DATA_BATCHES_H
#define IG_DATA_BATCHES_H

#include "data/packing.h"
#include "ingot/cluster.h"

// A step's examples follow from its number alone, so a resumed run needs nothing else.
typedef struct ig_batches {
    const ingot_dataset *data;
    size_t batch_size; // at most the number of examples
    bool shuffle;
    uint64_t seed;
    int64_t steps; // in the whole run
    size_t *order; // of `epoch`
    int64_t epoch;
    ingot_cluster *cluster; // whose ranks share each step; optional
    ig_packer packer;
    float *reference; // for each example, what the model made of it before training; optional

    // Set it before the survey if the data stands in for the largest of steps that are not known
    // yet.
    bool unforeseen;

    // From ig_batches_survey.
    bool trees;                  // steps are merged into prefix trees
    IG_ARRAY(ig_leaf) sample;    // each rank's part of some of the steps, one after another
    IG_ARRAY(size_t) part_sizes; // in leaves
    size_t sample_tokens;
} ig_batches;

// Each step's sequences are dealt out to the ranks, unless `cluster` is NULL. `steps` starts as one
// epoch's. Free `batches` even if this fails.
ingot_status ig_batches_init(ig_batches *batches, const ingot_dataset *data, size_t batch_size,
                             bool shuffle, uint64_t seed, ingot_cluster *cluster);
void ig_batches_free(ig_batches *batches);

// Reads a sample of the run's steps, once their number is settled and before any is packed. With
// `share`, the run merges prefixes unless the sample has too few to repay that. Every rank finds
// the same.
ingot_status ig_batches_survey(ig_batches *batches, bool share);
// The rows that the sample takes, without padding, in passes of up to `limit` tokens. That is at
// least the longest sequence.
size_t ig_batches_rows(ig_batches *batches, size_t limit);

int64_t ig_batches_per_epoch(const ig_batches *batches);
// The indices of the examples of `step`, which are valid until the next call on `batches`.
const size_t *ig_batches_examples(ig_batches *batches, int64_t step, size_t *count);
// The tokens in the first `steps` steps.
ingot_status ig_batches_count_tokens(ig_batches *batches, int64_t steps, int64_t *tokens);
// Packs this rank's part of `step`, which counts from 0, with `batches->packer`. It may be empty.
ingot_status ig_batches_pack(ig_batches *batches, int64_t step, size_t limit,
                             ig_packed_step *packed);

enum { IG_MOST_BUCKETS = 8 };

// Shapes are static, so a pass is padded to the smallest of a few compiled sizes.
typedef struct ig_buckets {
    size_t capacity;              // the most tokens that are packed into a pass
    size_t rows[IG_MOST_BUCKETS]; // largest first
    size_t count;
} ig_buckets;

// Packs the sample in passes of up to `limit` tokens, and picks the sizes that waste the fewest
// rows on padding. None is larger than the run can fill. For unforeseen steps, they fall evenly.
ingot_status ig_buckets_choose(ig_batches *batches, size_t limit, ig_buckets *buckets);

#endif
