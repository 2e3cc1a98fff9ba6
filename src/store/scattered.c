#include "store/scattered.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>

// Bounds what MPI holds on the host, and keeps its counts within an int.
enum { LARGEST_BUCKET = 1 << 26 };

ingot_status ingot_params_shard(ingot_params *params, ingot_cluster *cluster) {
    if (!params || !cluster)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_params_shard needs a store and a cluster");
    if (ig_scatters(params) && params->replicas->cluster == cluster)
        return INGOT_OK;
    if (params->segments.count > 0 || params->replicas)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the weights are allocated already; shard them before they are first "
                       "loaded, written, read or compiled");
    params->replicas = ig_allocate(1, sizeof *params->replicas);
    if (!params->replicas)
        return INGOT_ERROR_MEMORY;
    uint64_t unit = (uint64_t)cluster->info.ranks * IG_SHARD_ALIGNMENT;
    *params->replicas = (ig_replicas){ig_cluster_hold(cluster), .sharded = true, .scatters = true,
                                      .bucket_elements = LARGEST_BUCKET / unit * unit};
    return INGOT_OK;
}

// The elements of each rank's shard of a bucket, with their padding.
static uint64_t shard_size(const ig_replicas *replicas, const ig_range *bucket) {
    return ig_portion_of(bucket->count, 0, replicas->cluster->info.ranks).count;
}

static ingot_dtype dtype_of(const ig_stand_in *stand_in) {
    const ig_run *run = stand_in->run;
    return stand_in->slot == INGOT_SLOT_VALUE ? run->head->desc.dtype
                                              : run->params->slots[stand_in->slot].dtype;
}

static void describe_stand_in(ig_stand_in *stand_in, ig_run *run, int slot, uint64_t count) {
    *stand_in = (ig_stand_in){{.scattered = true, .owner = run->head}, run, slot};
    stand_in->block.stand_in.bytes = count * ingot_dtype_size(dtype_of(stand_in));
}

static ingot_status scatter_run(ingot_params *params, ig_param *head) {
    ig_replicas *replicas = params->replicas;
    ig_segment *segment = head->segment;
    uint64_t count = 0, most = replicas->bucket_elements, before = segment->shard_count;
    for (const ig_param *param = head; param; param = param->after)
        count += param->count;
    count = ig_round_up(count, IG_PARAM_ALIGNMENT);
    IG_TRY(IG_RESERVE(&replicas->buckets, ig_divide_up(count, most)));
    ig_run *run = ig_allocate(1, sizeof *run);
    if (!run)
        return INGOT_ERROR_MEMORY;
    *run = (ig_run){params, head, replicas->buckets.count};
    for (uint64_t at = 0; at < count; at += most) {
        ig_range *bucket = &replicas->buckets.items[replicas->buckets.count++];
        *bucket =
            (ig_range){segment, head->first + at, IG_MIN(most, count - at), segment->shard_count};
        segment->shard_count += shard_size(replicas, bucket);
    }
    run->end_bucket = replicas->buckets.count;
    uint64_t padded = (segment->shard_count - before) * (uint64_t)replicas->cluster->info.ranks;
    describe_stand_in(&run->values, run, INGOT_SLOT_VALUE, padded);
    describe_stand_in(&run->copy16, run, IG_SLOT_COPY16, padded);
    describe_stand_in(&run->gradients, run, INGOT_SLOT_GRADIENT, padded);
    for (ig_param *param = head; param; param = param->after)
        param->run = run;
    ig_segment_size(params, segment);
    return INGOT_OK;
}

ingot_status ig_scatter_new_runs(ingot_params *params) {
    for (size_t i = params->replicas->param_count; i < params->params.count; i++) {
        ig_param *param = params->params.items[i];
        if (param->segment->scattered && !param->before && !param->run)
            IG_TRY(scatter_run(params, param));
    }
    params->replicas->param_count = params->params.count;
    return INGOT_OK;
}

ig_view ig_param_operand(const ingot_params *params, const ig_param *param, int slot) {
    ig_run *run = param->run;
    if (!run)
        return ig_param_view(params, param, slot);
    ig_stand_in *stand_in = slot == INGOT_SLOT_VALUE ? &run->values
                            : slot == IG_SLOT_COPY16 ? &run->copy16
                                                     : &run->gradients;
    return ig_block_view(&stand_in->block, dtype_of(stand_in), param->first - run->head->first,
                         param->count);
}

// ---- Moving a run

// One bucket in the copy, this rank's part of that, and the shard that the store keeps of it.
typedef struct piece {
    ig_view whole, own, shard;
} piece;

static piece piece_of(const ig_stand_in *stand_in, ig_view copy, size_t index) {
    const ig_run *run = stand_in->run;
    const ig_replicas *replicas = run->params->replicas;
    const ingot_cluster_info *info = &replicas->cluster->info;
    const ig_range *bucket = &replicas->buckets.items[index];
    uint64_t each = shard_size(replicas, bucket);
    int slot = stand_in->slot == IG_SLOT_COPY16 ? INGOT_SLOT_VALUE : stand_in->slot;
    copy.dtype = dtype_of(stand_in);
    ig_view whole =
        ig_subview(copy, bucket->first - run->head->first, each * (uint64_t)info->ranks);
    return (piece){whole, ig_subview(whole, each * (uint64_t)info->rank, each),
                   ig_slot_view(run->params, bucket->segment, slot, bucket->kept, each)};
}

static void note_collective(const ig_stand_in *stand_in, ig_collective what) {
    ig_replicas *replicas = stand_in->run->params->replicas;
    uint64_t facts[] = {stand_in->run->head->number, (uint64_t)stand_in->slot, what};
    replicas->collectives = ig_hash(replicas->collectives, facts, sizeof facts);
}

ingot_status ig_add_gathering(const ig_block *block, ig_view copy, ig_launches *launches) {
    const ig_stand_in *stand_in = (const ig_stand_in *)block;
    const ig_run *run = stand_in->run;
    note_collective(stand_in, IG_ALL_GATHER);
    for (size_t i = run->first_bucket; i < run->end_bucket; i++) {
        piece p = piece_of(stand_in, copy, i);
        ig_launch gather = ig_collective_launch(run->params, IG_ALL_GATHER, p.whole);
        if (stand_in->slot == IG_SLOT_COPY16)
            IG_TRY(IG_PUSH(launches, ig_copy_launch(run->params, (ig_view){0}, p.own, p.shard)));
        else
            gather.views[IG_TRANSFER_FROM] = p.shard;
        IG_TRY(IG_PUSH(launches, gather));
    }
    return INGOT_OK;
}

// A rank's part of the gradients starts from its shard, so the sum takes in the earlier passes.
ingot_status ig_add_fetching(const ig_block *block, ig_view copy, ig_launches *launches) {
    const ig_stand_in *stand_in = (const ig_stand_in *)block;
    const ig_run *run = stand_in->run;
    if (stand_in->slot != INGOT_SLOT_GRADIENT)
        return ig_add_gathering(block, copy, launches);
    for (size_t i = run->first_bucket; i < run->end_bucket; i++) {
        piece p = piece_of(stand_in, copy, i);
        IG_TRY(IG_PUSH(launches, ig_copy_launch(run->params, p.whole, (ig_view){0}, (ig_view){0})));
        IG_TRY(IG_PUSH(launches, ig_copy_launch(run->params, p.own, (ig_view){0}, p.shard)));
    }
    return INGOT_OK;
}

ingot_status ig_add_summing(const ig_block *block, ig_view copy, ig_launches *launches) {
    const ig_stand_in *stand_in = (const ig_stand_in *)block;
    const ig_run *run = stand_in->run;
    note_collective(stand_in, IG_REDUCE_SCATTER);
    for (size_t i = run->first_bucket; i < run->end_bucket; i++) {
        piece p = piece_of(stand_in, copy, i);
        ig_launch sum = ig_collective_launch(run->params, IG_REDUCE_SCATTER, p.whole);
        sum.views[IG_TRANSFER_TO] = p.shard;
        IG_TRY(IG_PUSH(launches, sum));
    }
    return INGOT_OK;
}

// ---- Snapshots

ingot_status ingot_private_snapshot_reserve(ingot_params *params) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        if (segment->role == INGOT_PARAM_TRAINED && !segment->snapshot &&
            !(segment->snapshot = ig_allocate(segment->shard_count, sizeof(float))))
            return INGOT_ERROR_MEMORY;
    }
    return INGOT_OK;
}

static ingot_status copy_snapshot(ingot_params *params, bool taking) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        ig_view shards = ig_resolve(ig_segment_view(params, segment, INGOT_SLOT_VALUE));
        if (segment->snapshot)
            IG_TRY(taking ? ig_device_read(params->device, shards, segment->snapshot)
                          : ig_device_write(params->device, shards, segment->snapshot));
    }
    return INGOT_OK;
}

ingot_status ingot_private_snapshot_take(ingot_params *params) {
    return copy_snapshot(params, true);
}

ingot_status ingot_private_snapshot_restore(ingot_params *params) {
    return copy_snapshot(params, false);
}
