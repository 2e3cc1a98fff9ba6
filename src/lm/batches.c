#include "lm/batches.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <stdlib.h>

enum {
    REHEARSED_STEPS = 512,
    LEAST_GRAIN = 16,    // rows: a matrix unit's tile
    MOST_GRAIN = 256,    // rows: a whole workgroup's tile
    GRAINS_IN_PASS = 32, // at least, where the grain is above its least
};

// Another bucket costs a compilation, so it has to save this share of all rows.
#define LEAST_SAVING 0.02

ingot_status ig_batches_init(ig_batches *batches, const ingot_dataset *data, size_t batch_size,
                             bool shuffle, uint64_t seed) {
    size_t examples = ingot_dataset_describe(data)->examples;
    *batches = (ig_batches){
        .data = data,
        .batch_size = IG_MIN(batch_size, examples),
        .shuffle = shuffle,
        .seed = seed,
        .order = ig_allocate(examples, sizeof(size_t)),
        .epoch = -1,
    };
    if (!batches->order)
        return INGOT_ERROR_MEMORY;
    for (size_t i = 0; i < examples; i++)
        batches->order[i] = i;
    batches->steps = ig_batches_per_epoch(batches);
    return INGOT_OK;
}

void ig_batches_free(ig_batches *batches) {
    free(batches->order);
}

int64_t ig_batches_per_epoch(const ig_batches *batches) {
    return (int64_t)ig_divide_up(ingot_dataset_describe(batches->data)->examples,
                                 batches->batch_size);
}

ingot_status ig_batches_pack(ig_batches *batches, int64_t step, ig_packer *packer,
                             ig_packed_step *packed) {
    size_t examples = ingot_dataset_describe(batches->data)->examples;
    int64_t per_epoch = ig_batches_per_epoch(batches);
    if (batches->shuffle && batches->epoch != step / per_epoch) {
        batches->epoch = step / per_epoch;
        ig_epoch_order(batches->seed, (uint64_t)batches->epoch, batches->order, examples);
    }
    size_t first = (size_t)(step % per_epoch) * batches->batch_size;
    return ig_packer_pack(packer, batches->data, batches->order + first,
                          IG_MIN(batches->batch_size, examples - first), packed);
}

typedef IG_ARRAY(size_t) sizes;

// Lists the tokens in each pass of the run's first steps.
static ingot_status rehearse(ig_batches *batches, size_t limit, sizes *passes) {
    ig_packer *packer;
    IG_TRY(ig_packer_new(batches->batch_size, limit, &packer));
    ingot_status status = INGOT_OK;
    for (int64_t step = 0; !status && step < IG_MIN(batches->steps, REHEARSED_STEPS); step++) {
        ig_packed_step packed = {0};
        status = ig_batches_pack(batches, step, packer, &packed);
        for (size_t i = 0; !status && i < packed.pass_count; i++)
            status = IG_PUSH(passes, packed.passes[i].tokens);
    }
    ig_packer_free(packer);
    return status;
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
    for (int count = 1; count < IG_MOST_BUCKETS; count++) {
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

static ingot_status choose(const sizes *passes, size_t longest, ig_buckets *buckets) {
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
    sizes passes = {0};
    ingot_status status = rehearse(batches, limit, &passes);
    if (!status)
        status = choose(&passes, ingot_dataset_describe(batches->data)->longest, buckets);
    free(passes.items);
    return status;
}
