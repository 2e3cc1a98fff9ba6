#include "store/replicas.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

enum {
    // 32 MiB of gradients hide a collective's latency, and leave little to do after the pass.
    LARGEST_BUCKET = 8 << 20,
    FEWEST_BUCKETS = 8, // so that a small model has something to overlap too
};

static ingot_status cut_buckets(const ingot_params *params, ig_replicas *replicas) {
    int ranks = replicas->cluster->info.ranks;
    uint64_t total = 0;
    for (size_t i = 0; i < params->segments.count; i++)
        if (params->segments.items[i]->role == INGOT_PARAM_TRAINED)
            total += params->segments.items[i]->count;
    if (total == 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the optimizer's store has no trained parameter");
    uint64_t size = ig_round_up(IG_MIN(total / FEWEST_BUCKETS, (uint64_t)LARGEST_BUCKET),
                                (uint64_t)ranks * IG_SHARD_ALIGNMENT);
    replicas->bucket_elements = size;
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        for (uint64_t at = 0; segment->role == INGOT_PARAM_TRAINED && at < segment->count;
             at += size)
            IG_TRY(IG_PUSH(
                &replicas->buckets,
                (ig_range){segment, at, IG_MIN(size, segment->count - at), at / (uint64_t)ranks}));
    }
    return INGOT_OK;
}

// One slot of the bucket that is reduced `turn`th.
static ig_view bucket_view(const ingot_params *params, size_t turn, int slot) {
    ig_range bucket = params->replicas->buckets.items[params->replicas->buckets.count - 1 - turn];
    return ig_slot_view(params, bucket.segment, slot, bucket.first, bucket.count);
}

static ingot_status exchange(ingot_params *params, size_t turn, ig_collective what, int slot) {
    return ig_exchange_start(params->replicas->exchange, what,
                             ig_resolve(bucket_view(params, turn, slot)));
}

static ingot_status exchange_all(ingot_params *params, ig_collective what, int slot) {
    for (size_t turn = 0; turn < params->replicas->buckets.count; turn++)
        IG_TRY(exchange(params, turn, what, slot));
    return INGOT_OK;
}

// This rank's part of `whole`, if `shard` is another view that stands for it.
static ig_view part_for(const ig_replicas *replicas, ig_view whole, ig_view shard) {
    bool apart = whole.buffer != shard.buffer;
    uint64_t start = shard.bytes * (uint64_t)replicas->cluster->info.rank;
    return apart ? (ig_view){whole.buffer, whole.offset + start, shard.bytes, whole.dtype}
                 : (ig_view){0};
}

static ingot_status start_collective(ig_mover *mover, const ig_launch *transfer, uint64_t *ticket) {
    const ig_collector *collector = (const ig_collector *)mover;
    const ig_replicas *replicas = collector->params->replicas;
    ig_view from = transfer->views[IG_TRANSFER_FROM], to = transfer->views[IG_TRANSFER_TO];
    bool gathers = collector->what == IG_ALL_GATHER;
    ig_view own = gathers ? part_for(replicas, to, from) : (ig_view){0};
    if (own.buffer)
        IG_TRY(ig_device_copy(collector->params->device, own, from));
    IG_TRY(ig_exchange_start(replicas->exchange, collector->what, gathers ? to : from));
    *ticket = ig_exchange_count(replicas->exchange);
    return INGOT_OK;
}

static ingot_status finish_collective(ig_mover *mover, const ig_launch *transfer, uint64_t ticket) {
    const ig_collector *collector = (const ig_collector *)mover;
    const ig_replicas *replicas = collector->params->replicas;
    IG_TRY(ig_exchange_await(replicas->exchange, ticket));
    ig_view from = transfer->views[IG_TRANSFER_FROM], to = transfer->views[IG_TRANSFER_TO];
    ig_view own =
        collector->what == IG_REDUCE_SCATTER ? part_for(replicas, from, to) : (ig_view){0};
    return own.buffer ? ig_device_copy(collector->params->device, to, own) : INGOT_OK;
}

ig_launch ig_collective_launch(const ingot_params *params, ig_collective what, ig_view whole) {
    static const char *const labels[] = {"all-reduce", "reduce-scatter", "all-gather", "broadcast"};
    ig_collector *collector = &params->replicas->collectors[what];
    *collector =
        (ig_collector){{start_collective, finish_collective}, (ingot_params *)params, what};
    return (ig_launch){IG_LAUNCH_TRANSFER,
                       labels[what],
                       {whole, whole},
                       .transfer = {what != IG_ALL_GATHER, &collector->mover}};
}

ingot_status ig_replicas_add_exchange(const ingot_params *params, ig_collective what, int slot,
                                      ig_launches *launches) {
    for (size_t turn = params->replicas->buckets.count; turn > 0; turn--)
        IG_TRY(IG_PUSH(launches,
                       ig_collective_launch(params, what, bucket_view(params, turn - 1, slot))));
    return INGOT_OK;
}

typedef struct signature {
    uint64_t params, layout, sharding;
    ingot_dtype compute;
} signature;

static signature describe(const ingot_params *params) {
    const ig_replicas *replicas = params->replicas;
    signature own = {.sharding = replicas->sharded + 2U * replicas->split + 4U * replicas->scatters,
                     .compute = params->compute};
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->desc.role != INGOT_PARAM_TRAINED && !param->run)
            continue;
        own.params = ig_hash(own.params + param->count, param->name, strlen(param->name));
        // Sharded ranks ask each other for parameters by their number.
        uint64_t place[] = {param->run ? !param->before : param->first, replicas->sharded ? i : 0,
                            replicas->split && param->read_whole, param->segment->dormant};
        own.layout = ig_hash(own.layout, place, sizeof place);
    }
    return own;
}

static ingot_status compare(signature own, signature first) {
    if (own.params != first.params)
        return ig_fail(INGOT_ERROR_ARGUMENT, "its trained parameters are not those of rank 0");
    // In f16 the gradients carry a loss scale, and sharded ranks all-gather their 16-bit weights.
    if (own.compute != first.compute &&
        (own.sharding || own.compute == INGOT_F16 || first.compute == INGOT_F16))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "it computes in %s and rank 0 in %s; give them one precision",
                       ingot_dtype_name(own.compute), ingot_dtype_name(first.compute));
    if (own.sharding != first.sharding)
        return ig_fail(INGOT_ERROR_ARGUMENT, "its optimizer is not sharded as rank 0's is");
    if (own.layout != first.layout)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "its parameters are laid out otherwise than rank 0's, as happens if only "
                       "one of their devices holds them in one buffer; use devices of one kind");
    return INGOT_OK;
}

ingot_status ig_replicas_connect(ingot_params *params) {
    ig_replicas *replicas = params->replicas;
    if (replicas->exchange)
        return INGOT_OK;
    if (!replicas->cluster->communicator)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a stand-in for a cluster serves only dry runs");
    signature own = describe(params), first = own;
    IG_TRY(ingot_cluster_broadcast(replicas->cluster, &first, sizeof first));
    IG_TRY(ingot_cluster_agree(replicas->cluster, compare(own, first)));
    IG_TRY(ingot_cluster_agree(replicas->cluster, ig_params_initialize(params)));
    return ig_exchange_new(replicas->cluster, params->device, &replicas->exchange);
}

static ingot_status start(ingot_params *params) {
    IG_TRY(ig_replicas_connect(params));
    IG_TRY(exchange_all(params, IG_BROADCAST, INGOT_SLOT_VALUE));
    IG_TRY(ig_exchange_finish(params->replicas->exchange));
    return ig_params_refresh_copy16(params);
}

static ingot_status set_up(ingot_params *params, bool dry_run) {
    ig_replicas *replicas = params->replicas;
    ig_params_review(params);
    IG_TRY(cut_buckets(params, replicas));
    if (!dry_run)
        IG_TRY(start(params));
    if (!replicas->sharded)
        return INGOT_OK;
    ig_shards_size(params, true);
    return replicas->split && !dry_run ? ig_shards_split(params) : INGOT_OK;
}

ingot_status ig_replicas_join(ingot_params *params, ingot_cluster *cluster, bool sharded,
                              bool dry_run) {
    IG_TRY(ig_params_lay_out(params));
    for (size_t i = 0; sharded && i < params->segments.count; i++)
        if (params->segments.items[i]->arrays[IG_SLOT_STATE].buffer)
            return ig_fail(
                INGOT_ERROR_ARGUMENT,
                "the store has unsharded optimizer state already; set it after sharding");
    params->replicas = ig_allocate(1, sizeof *params->replicas);
    if (!params->replicas)
        return INGOT_ERROR_MEMORY;
    *params->replicas = (ig_replicas){ig_cluster_hold(cluster), .sharded = sharded,
                                      .split = sharded && ig_can_split(params),
                                      .param_count = params->params.count};
    ingot_status status = set_up(params, dry_run);
    if (status != INGOT_OK)
        ig_replicas_leave(params, false);
    return status;
}

void ig_replicas_leave(ingot_params *params, bool for_good) {
    ig_replicas *replicas = params->replicas;
    if (!replicas || (!for_good && replicas->scatters) ||
        (!for_good && replicas->buckets.count > 0 &&
         replicas->buckets.items[0].segment->arrays[IG_SLOT_MASTERS].buffer))
        return;
    if (replicas->sharded && !for_good)
        ig_shards_size(params, false);
    ig_exchange_free(replicas->exchange);
    ingot_cluster_close(replicas->cluster);
    free(replicas->buckets.items);
    free(replicas);
    params->replicas = NULL;
    ig_params_review(params);
}

ingot_status ig_replicas_reduce(ingot_params *params) {
    if (!params->replicas->reducing)
        IG_TRY(exchange_all(params, ig_reduction(params), INGOT_SLOT_GRADIENT));
    params->replicas->reducing = false;
    return ig_exchange_finish(params->replicas->exchange);
}

static bool touches(const ig_launch *launch, ig_view range) {
    for (int i = 0; i < IG_MAX_VIEWS; i++)
        if (ig_views_overlap(launch->views[i], range))
            return true;
    return false;
}

ingot_status ig_pieces_record(ingot_params *params, const ig_launches *launches,
                              ig_pieces *pieces) {
    const ig_replicas *replicas = params->replicas;
    if (!ig_is_replicated(params))
        return INGOT_OK;
    IG_TRY(IG_RESERVE(pieces, replicas->buckets.count));
    for (size_t turn = 0, first = 0; turn < replicas->buckets.count; turn++) {
        ig_view gradients = bucket_view(params, turn, INGOT_SLOT_GRADIENT);
        size_t end = launches->count;
        while (turn + 1 < replicas->buckets.count && end > first &&
               !touches(&launches->items[end - 1], gradients))
            end--;
        ig_log(INGOT_LOG_DEBUG, "bucket %zu of %zu is summed after launch %zu of %zu", turn + 1,
               replicas->buckets.count, end, launches->count);
        ig_program *piece = NULL;
        if (end > first)
            IG_TRY(ig_record_launches(
                params->device, &(ig_launches){launches->items + first, end - first}, &piece));
        pieces->items[pieces->count++] = piece;
        first = end;
    }
    return INGOT_OK;
}

void ig_pieces_free(ingot_device *device, ig_pieces *pieces) {
    for (size_t i = 0; i < pieces->count; i++)
        ig_program_free(device, pieces->items[i]);
    free(pieces->items);
}

ingot_status ig_pieces_submit(ingot_params *params, const ig_pieces *pieces) {
    for (size_t turn = 0; turn < pieces->count; turn++) {
        if (pieces->items[turn])
            IG_TRY(ig_program_submit(params->device, pieces->items[turn]));
        IG_TRY(exchange(params, turn, ig_reduction(params), INGOT_SLOT_GRADIENT));
    }
    params->replicas->reducing = true;
    return INGOT_OK;
}
