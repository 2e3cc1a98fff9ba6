// Data parallelism: a store that has a replica on every rank of a cluster.
//
// Its gradients are cut into buckets, which are reduced from the last to the first. That is about
// the order in which a backward pass finishes them, and the same on every rank whatever plan it
// runs. With sharding (ZeRO-1), a rank owns one shard of each bucket, and keeps the optimizer state
// of only those, side by side. In 16 bits the f32 master weights are `split` in the same way, and
// only those that a plan reads as f32 also keep a whole copy.
#ifndef IG_STORE_REPLICAS_H
#define IG_STORE_REPLICAS_H

#include "cluster/exchange.h"
#include "store/params.h"

// Elements of a segment. `kept` is where this rank's shard of them lies in a sharded array.
typedef struct ig_range {
    ig_segment *segment;
    uint64_t first, count, kept;
} ig_range;
typedef IG_ARRAY(ig_range) ig_ranges;

// Carries out the transfers that are collectives of one kind.
typedef struct ig_collector {
    ig_mover mover;
    ingot_params *params;
    ig_collective what;
} ig_collector;

struct ig_replicas {
    ingot_cluster *cluster;
    ig_exchange *exchange; // NULL until the ranks connect, and so in a dry run
    bool sharded, split;
    bool scatters;        // the weights too, as scattered.h describes; its buckets are its own
    uint64_t collectives; // then a hash of those in the plan that is being compiled
    size_t param_count;   // of the store's, that the buckets cover
    uint64_t bucket_elements;
    ig_ranges buckets; // in the store's order
    bool reducing;     // the buckets of this step are all on their way
    ig_collector collectors[IG_BROADCAST + 1];
};

static inline bool ig_is_sharded(const ingot_params *params) {
    return params->replicas && params->replicas->sharded;
}

static inline bool ig_scatters(const ingot_params *params) {
    return params->replicas && params->replicas->scatters;
}

static inline bool ig_scatters_role(const ingot_params *params, ingot_param_role role) {
    return ig_scatters(params) && role != INGOT_PARAM_STATE;
}

// Whether it is in a cluster in which every rank has all the weights and gradients.
static inline bool ig_is_replicated(const ingot_params *params) {
    return params->replicas && !params->replicas->scatters;
}

// Whether sharding would split the masters, which needs each parameter's `read_whole` first.
static inline bool ig_can_split(const ingot_params *params) {
    return params->compute != INGOT_F32 && !params->pinned;
}

// Gives the store its `replicas`. Unless it is a dry run, this is collective, checks that the ranks
// have the same parameters, and gives them rank 0's values.
ingot_status ig_replicas_join(ingot_params *params, ingot_cluster *cluster, bool sharded,
                              bool dry_run);
// Collective, and does nothing the second time. Checks that the ranks have the same parameters, and
// makes their exchange.
ingot_status ig_replicas_connect(ingot_params *params);
// Undoes a join, unless the weights were really split or scattered and `for_good` is false. It must
// have no optimizer state.
void ig_replicas_leave(ingot_params *params, bool for_good);

// A collective as a launch, in place on `whole`. An all-gather may then be given this rank's shard
// as its IG_TRANSFER_FROM, and a reduce-scatter as its IG_TRANSFER_TO.
ig_launch ig_collective_launch(const ingot_params *params, ig_collective what, ig_view whole);
// Adds those for one slot of every bucket.
ingot_status ig_replicas_add_exchange(const ingot_params *params, ig_collective what, int slot,
                                      ig_launches *launches);
// What sums the gradients, so that each rank has at least those that it updates.
static inline ig_collective ig_reduction(const ingot_params *params) {
    return ig_is_sharded(params) ? IG_REDUCE_SCATTER : IG_ALL_REDUCE;
}
// Work that is submitted from now on sees the gradients summed over the ranks.
ingot_status ig_replicas_reduce(ingot_params *params);

// A pass, cut after each launch that finishes a bucket. There is an entry for each bucket, in the
// order of reduction, and NULL where the one before finishes that too.
typedef IG_ARRAY(ig_program *) ig_pieces;

// Does nothing for a store that is not replicated.
ingot_status ig_pieces_record(ingot_params *params, const ig_launches *launches, ig_pieces *pieces);
void ig_pieces_free(ingot_device *device, ig_pieces *pieces);
// Submits a step's last pass, and starts to reduce each bucket as soon as it can.
ingot_status ig_pieces_submit(ingot_params *params, const ig_pieces *pieces);

// shards.c

// This rank's shard of a bucket.
ig_range ig_own_shard(const ig_replicas *replicas, size_t index);
// What `part` has of `count` elements of `param`, from `first` on; perhaps nothing.
ig_range ig_overlap(ig_range part, const ig_param *param, uint64_t first, uint64_t count);
// One slot's elements of a range. If the slot is sharded, the range must lie in this rank's shard.
ig_view ig_range_view(const ingot_params *params, ig_range range, int slot);

// Sizes the segments' arrays for the sharding, or with `sharded` false as they were.
void ig_shards_size(ingot_params *params, bool sharded);
// Once sized, moves the allocated values into their split form.
ingot_status ig_shards_split(ingot_params *params);

// Each takes all of a sharded slot, with `scale` as in ig_view_write. Writing keeps this rank's
// shard; reading needs the other ranks, as ingot_params_serve describes.
ingot_status ig_shards_write(ingot_params *params, const ig_param *param, ingot_slot slot,
                             ingot_dtype dtype, const void *data, float scale);
ingot_status ig_shards_read(ingot_params *params, const ig_param *param, ingot_slot slot,
                            ingot_dtype dtype, void *data, float scale);

#endif
