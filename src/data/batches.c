#include "data/batches.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>

enum {
    SAMPLED_STEPS = 512, // of one rank, or of all together
    LEAST_SAMPLED_STEPS = 16,
    // These bound the time and the memory that a sample of large steps takes.
    SAMPLED_TOKENS = 1 << 24,
    SAMPLED_SEQUENCES = 1 << 17,
    CHOSEN_BUCKETS = 4,  // at most, where the steps are known
    LEAST_GRAIN = 16,    // rows: a matrix unit's tile
    MOST_GRAIN = 256,    // rows: a whole workgroup's tile
    GRAINS_IN_PASS = 32, // at least, where the grain is above its least
};

// Another bucket costs a compilation, and trees cost a little in attention, so each has to save
// this share of all rows.
#define LEAST_SAVING 0.02

ingot_status ig_batches_init(ig_batches *batches, const ingot_dataset *data, size_t batch_size,
                             bool shuffle, uint64_t seed, ingot_cluster *cluster) {
    size_t examples = ingot_dataset_get_info(data)->examples;
    *batches = (ig_batches){
        .data = data,
        .batch_size = IG_MIN(batch_size, examples),
        .shuffle = shuffle,
        .seed = seed,
        .order = ig_allocate(examples, sizeof(size_t)),
        .epoch = -1,
        .cluster = cluster,
    };
    if (!batches->order)
        return INGOT_ERROR_MEMORY;
    for (size_t i = 0; i < examples; i++)
        batches->order[i] = i;
    batches->steps = ig_batches_per_epoch(batches);
    return INGOT_OK;
}

void ig_batches_free(ig_batches *batches) {
    ig_packer_free(&batches->packer);
    free(batches->sample.items);
    free(batches->part_sizes.items);
    free(batches->order);
    free(batches->reference);
}

int64_t ig_batches_per_epoch(const ig_batches *batches) {
    size_t examples = ingot_dataset_get_info(batches->data)->examples;
    return examples ? (int64_t)ig_divide_up(examples, batches->batch_size) : 1;
}

// Sets `order` to that of the step's epoch, and gives the place in it of the step's first example.
static size_t seek(ig_batches *batches, int64_t step) {
    size_t examples = ingot_dataset_get_info(batches->data)->examples;
    int64_t per_epoch = ig_batches_per_epoch(batches);
    if (batches->shuffle && batches->epoch != step / per_epoch) {
        batches->epoch = step / per_epoch;
        ig_epoch_order(batches->seed, (uint64_t)batches->epoch, batches->order, examples);
    }
    return (size_t)(step % per_epoch) * batches->batch_size;
}

ingot_status ig_batches_count_tokens(ig_batches *batches, int64_t steps, int64_t *tokens) {
    const ig_examples *examples = ig_dataset_examples(batches->data);
    *tokens = steps / ig_batches_per_epoch(batches) * (int64_t)examples->summary.tokens;
    for (size_t i = 0, count = seek(batches, steps); i < count; i++) {
        ig_example example;
        IG_TRY(ig_examples_at(examples, batches->order[i], &example));
        *tokens += (int64_t)example.tokens;
    }
    return INGOT_OK;
}

const size_t *ig_batches_examples(ig_batches *batches, int64_t step, size_t *count) {
    size_t first = seek(batches, step);
    *count = IG_MIN(batches->batch_size, ingot_dataset_get_info(batches->data)->examples - first);
    return batches->order + first;
}

static ingot_status take(ig_batches *batches, int64_t step) {
    size_t count;
    const size_t *indices = ig_batches_examples(batches, step, &count);
    return ig_packer_take(&batches->packer, batches->data, indices, count, batches->trees,
                          ingot_cluster_get_info(batches->cluster)->ranks);
}

ingot_status ig_batches_pack(ig_batches *batches, int64_t step, size_t limit,
                             ig_packed_step *packed) {
    IG_TRY(take(batches, step));
    return ig_packer_pack(&batches->packer, ingot_cluster_get_info(batches->cluster)->rank, limit,
                          packed);
}

static ingot_status add_to_sample(ig_batches *batches, int64_t step) {
    const ig_packer *packer = &batches->packer;
    IG_TRY(take(batches, step));
    IG_TRY(IG_RESERVE(&batches->sample, packer->leaves.count));
    for (int rank = 0; rank < ingot_cluster_get_info(batches->cluster)->ranks; rank++) {
        size_t count = ig_leaves_select(packer->leaves.items, packer->leaves.count, (uint32_t)rank,
                                        batches->sample.items + batches->sample.count);
        batches->sample.count += count;
        IG_TRY(IG_PUSH(&batches->part_sizes, count));
    }
    batches->sample_tokens += packer->tokens;
    return INGOT_OK;
}

// The steps are spread over a long epoch, since data that is not shuffled may change along the way.
static ingot_status take_sample(ig_batches *batches, bool trees) {
    const ingot_dataset_info *info = ingot_dataset_get_info(batches->data);
    int64_t per_epoch = ig_batches_per_epoch(batches);
    double epochs =
        IG_MIN(SAMPLED_TOKENS / (double)info->tokens, SAMPLED_SEQUENCES / (double)info->sequences);
    int64_t count = IG_MIN((int64_t)(epochs * (double)per_epoch),
                           SAMPLED_STEPS / ingot_cluster_get_info(batches->cluster)->ranks);
    count = IG_MIN(IG_MAX(count, LEAST_SAMPLED_STEPS), batches->steps);
    int64_t span = IG_MAX(IG_MIN(batches->steps, per_epoch), count);
    batches->trees = trees;
    batches->sample.count = batches->part_sizes.count = batches->sample_tokens = 0;
    for (int64_t i = 0; i < count; i++)
        IG_TRY(add_to_sample(batches, i * span / count));
    return INGOT_OK;
}

ingot_status ig_batches_survey(ig_batches *batches, bool share) {
    IG_TRY(take_sample(batches, share));
    size_t rows = ig_leaves_rows(batches->sample.items, batches->sample.count);
    bool saves = (double)rows <= (double)batches->sample_tokens * (1 - LEAST_SAVING);
    return share && !saves && !batches->unforeseen ? take_sample(batches, false) : INGOT_OK;
}

typedef struct sizes {
    size_t *items; // optional: room for one for each leaf of the sample
    size_t count, total;
} sizes;

// Finds the rows in each pass of the sample.
static void rehearse(ig_batches *batches, size_t limit, sizes *passes) {
    ig_leaf *leaves = batches->sample.items;
    for (size_t part = 0; part < batches->part_sizes.count; part++) {
        size_t count = batches->part_sizes.items[part], rows;
        for (uint32_t pass = 0; (rows = ig_leaves_fill_pass(leaves, count, pass, limit)); pass++) {
            if (passes->items)
                passes->items[passes->count++] = rows;
            passes->total += rows;
        }
        leaves += count;
    }
}

size_t ig_batches_rows(ig_batches *batches, size_t limit) {
    sizes passes = {0};
    rehearse(batches, limit, &passes);
    return passes.total;
}

// The rows that all passes take, where `tally[n]` of them need n grains and `chosen[n]` says
// whether there is a bucket of that size.
static double padded_grains(const size_t *tally, const bool *chosen, size_t most) {
    double total = 0;
    for (size_t n = most, bucket = most; n > 0; n--) {
        bucket = chosen[n] ? n : bucket;
        total += (double)tally[n] * (double)bucket;
    }
    return total;
}

// Adds buckets below the largest one at a time, each where it saves most.
static void choose_greedily(const size_t *tally, bool *chosen, size_t most) {
    chosen[most] = true;
    for (int count = 1; count < CHOSEN_BUCKETS; count++) {
        double least = padded_grains(tally, chosen, most) * (1 - LEAST_SAVING);
        size_t best = most;
        for (size_t n = 1; n < most; n++) {
            if (chosen[n] || !tally[n])
                continue;
            chosen[n] = true;
            double total = padded_grains(tally, chosen, most);
            chosen[n] = false;
            if (total < least) {
                least = total;
                best = n;
            }
        }
        chosen[best] = true;
    }
}

// Each is three fifths of the last, so a pass is padded by a quarter on average.
static void choose_evenly(bool *chosen, size_t most) {
    for (size_t count = 0, n = most; count < IG_MOST_BUCKETS; count++, n = ig_divide_up(3 * n, 5))
        chosen[n] = true;
}

static ingot_status choose(const sizes *passes, size_t longest, bool evenly, ig_buckets *buckets) {
    *buckets = (ig_buckets){.capacity = longest};
    for (size_t i = 0; i < passes->count; i++)
        buckets->capacity = IG_MAX(buckets->capacity, passes->items[i]);
    size_t grain = LEAST_GRAIN;
    while (grain < MOST_GRAIN && 2 * grain * GRAINS_IN_PASS <= buckets->capacity)
        grain *= 2;

    size_t most = ig_divide_up(buckets->capacity, grain);
    size_t *tally = ig_allocate(most + 1, sizeof *tally);
    bool *chosen = ig_allocate(most + 1, sizeof *chosen);
    if (tally && chosen) {
        for (size_t i = 0; i < passes->count; i++)
            tally[ig_divide_up(passes->items[i], grain)]++;
        if (evenly)
            choose_evenly(chosen, most);
        else
            choose_greedily(tally, chosen, most);
        for (size_t n = most; n > 0; n--)
            if (chosen[n])
                buckets->rows[buckets->count++] = n * grain;
    }
    free(tally);
    free(chosen);
    return buckets->count ? INGOT_OK : INGOT_ERROR_MEMORY;
}

ingot_status ig_buckets_choose(ig_batches *batches, size_t limit, ig_buckets *buckets) {
    sizes passes = {ig_allocate(batches->sample.count, sizeof(size_t))};
    if (!passes.items)
        return INGOT_ERROR_MEMORY;
    rehearse(batches, limit, &passes);
    ingot_status status = choose(&passes, ingot_dataset_get_info(batches->data)->longest,
                                 batches->unforeseen, buckets);
    free(passes.items);
    return status;
}
