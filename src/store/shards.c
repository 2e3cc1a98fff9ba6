// The arrays of which each rank keeps only a shard: their sizes, and copies from and to the host.
#include "store/replicas.h"

#include "base/dtype.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

// Copies pass through host memory this many elements at a time.
enum { PIECE = 1 << 22 };

ig_range ig_own_shard(const ig_replicas *replicas, size_t index) {
    const ig_range *bucket = &replicas->buckets.items[index];
    const ingot_cluster_info *info = &replicas->cluster->info;
    ig_portion part = ig_portion_of(bucket->count, info->rank, info->ranks);
    return (ig_range){bucket->segment, bucket->first + part.first, part.count, bucket->kept};
}

ig_range ig_overlap(ig_range part, const ig_param *param, uint64_t first, uint64_t count) {
    uint64_t start = IG_MAX(part.first, param->first + first);
    uint64_t end = IG_MIN(part.first + part.count, param->first + first + count);
    if (part.segment != param->segment || start >= end)
        return (ig_range){0};
    return (ig_range){part.segment, start, end - start, part.kept + start - part.first};
}

ig_view ig_range_view(const ingot_params *params, ig_range range, int slot) {
    if (!ig_is_sharded_slot(range.segment, slot))
        return ig_slot_view(params, range.segment, slot, range.first, range.count);
    bool masters = slot == INGOT_SLOT_VALUE && range.segment->split;
    return ig_slot_view(params, range.segment, masters ? IG_SLOT_MASTERS : slot, range.kept,
                        range.count);
}

// Places the whole copies of a split segment, and gives their elements. Joined parameters stay so.
static uint64_t place_copies(const ingot_params *params, const ig_segment *segment) {
    uint64_t next = 0;
    for (size_t i = 0; i < params->params.count; i++) {
        ig_param *head = params->params.items[i];
        if (head->segment != segment || head->before || !head->read_whole)
            continue;
        for (ig_param *param = head; param; param = param->after) {
            param->copy_first = next;
            next += param->count;
        }
        next = ig_round_up(next, IG_PARAM_ALIGNMENT);
    }
    return next;
}

// Every rank makes room for rank 0's shard, the largest, so that all need the same memory.
void ig_shards_size(ingot_params *params, bool sharded) {
    const ig_replicas *replicas = params->replicas;
    for (size_t i = 0; i < replicas->buckets.count; i++) {
        const ig_range *last = &replicas->buckets.items[i];
        ig_segment *segment = last->segment;
        if (last->first + last->count < segment->count)
            continue;
        segment->shard_count =
            last->kept + ig_portion_of(last->count, 0, replicas->cluster->info.ranks).count;
        segment->sharded = sharded;
        segment->split = sharded && replicas->split;
        segment->copies_count = place_copies(params, segment);
        ig_segment_size(params, segment);
    }
}

// Fills the segment's new arrays from `whole`, its old values.
static ingot_status fill_split(ingot_params *params, ig_segment *segment, ig_view whole) {
    const ig_replicas *replicas = params->replicas;
    IG_TRY(ig_params_allocate_block(params, &segment->arrays[INGOT_SLOT_VALUE], "weights"));
    IG_TRY(ig_params_allocate_block(params, &segment->arrays[IG_SLOT_MASTERS], "masters"));
    for (size_t i = 0; i < replicas->buckets.count; i++) {
        ig_range part = ig_own_shard(replicas, i);
        if (part.segment == segment)
            IG_TRY(ig_device_copy(params->device,
                                  ig_resolve(ig_range_view(params, part, INGOT_SLOT_VALUE)),
                                  ig_subview(whole, part.first, part.count)));
    }
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->segment == segment)
            IG_TRY(ig_device_copy(params->device,
                                  ig_resolve(ig_param_view(params, param, INGOT_SLOT_VALUE)),
                                  ig_subview(whole, param->first, param->count)));
    }
    return INGOT_OK;
}

ingot_status ig_shards_split(ingot_params *params) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        if (!segment->split)
            continue;
        ig_block *values = &segment->arrays[INGOT_SLOT_VALUE];
        ig_view whole = {values->buffer, 0, segment->count * sizeof(float), INGOT_F32};
        values->buffer = NULL;
        ingot_status status = fill_split(params, segment, whole);
        if (status != INGOT_OK) {
            ig_params_free_block(params, values);
            ig_params_free_block(params, &segment->arrays[IG_SLOT_MASTERS]);
            values->buffer = whole.buffer;
            return status;
        }
        ig_buffer_free(params->device, whole.buffer);
    }
    return INGOT_OK;
}

// How many elements a slot has for `count` of a parameter's.
static uint64_t in_slot(const ingot_params *params, int slot, uint64_t count) {
    return slot == IG_SLOT_SNAPSHOT ? count
                                    : ig_divide_up(count, IG_MAX(params->slots[slot].block, 1U));
}

ingot_status ig_shards_write(ingot_params *params, const ig_param *param, ingot_slot slot,
                             ingot_dtype dtype, const void *data, float scale) {
    for (size_t i = 0; i < params->replicas->buckets.count; i++) {
        ig_range own = ig_overlap(ig_own_shard(params->replicas, i), param, 0, param->count);
        if (own.count == 0)
            continue;
        const char *from = (const char *)data + in_slot(params, slot, own.first - param->first) *
                                                    ingot_dtype_size(dtype);
        if ((int)slot == IG_SLOT_SNAPSHOT)
            ig_convert(own.segment->snapshot + own.kept, INGOT_F32, from, dtype, own.count);
        else
            IG_TRY(ig_view_write(params->device, ig_range_view(params, own, slot), dtype, from,
                                 scale));
    }
    return INGOT_OK;
}

// What rank 0 asks of the others.
typedef struct request {
    uint32_t param; // its place in the store, plus one; 0 ends the serving
    ingot_slot slot;
    ingot_dtype dtype;
    float scale;
} request;

// Gives every rank a piece of a slot: each puts its shard among zeros, and an all-reduce joins
// their bits.
static ingot_status gather_piece(ingot_params *params, request asked, uint64_t first,
                                 uint64_t count, char *piece) {
    const ig_param *param = params->params.items[asked.param - 1];
    size_t size = ingot_dtype_size(asked.dtype);
    uint64_t bytes = in_slot(params, asked.slot, count) * size;
    memset(piece, 0, bytes);
    for (size_t i = 0; i < params->replicas->buckets.count; i++) {
        ig_range own = ig_overlap(ig_own_shard(params->replicas, i), param, first, count);
        if (own.count == 0)
            continue;
        char *to = piece + in_slot(params, asked.slot, own.first - param->first - first) * size;
        if ((int)asked.slot == IG_SLOT_SNAPSHOT)
            ig_convert(to, asked.dtype, own.segment->snapshot + own.kept, INGOT_F32, own.count);
        else
            IG_TRY(ig_view_read(params->device, ig_range_view(params, own, asked.slot), asked.dtype,
                                to, asked.scale));
    }
    return ig_cluster_run(params->replicas->cluster, IG_ALL_REDUCE, piece, bytes, 1);
}

static ingot_status prepare_slot(ingot_params *params, ingot_slot slot) {
    IG_TRY(ig_params_initialize(params));
    return (int)slot == IG_SLOT_SNAPSHOT ? INGOT_OK : ig_params_allocate(params, slot);
}

// `data` is NULL on the ranks that serve. It fails on all ranks if `status` is bad on any.
static ingot_status collect(ingot_params *params, request asked, char *data, ingot_status status) {
    if (!status && asked.param > params->params.count)
        status = ig_fail(INGOT_ERROR_ARGUMENT, "rank 0 reads a parameter that this rank lacks");
    uint64_t total = status ? 0 : params->params.items[asked.param - 1]->count;
    size_t size = ingot_dtype_size(asked.dtype);
    char *spare = data ? NULL : ig_allocate(IG_MIN(total, (uint64_t)PIECE), size);
    if (!status)
        status = data || spare ? prepare_slot(params, asked.slot) : INGOT_ERROR_MEMORY;
    status = ingot_cluster_agree(params->replicas->cluster, status);
    for (uint64_t done = 0; (data || spare) && done < total && status == INGOT_OK; done += PIECE)
        status = gather_piece(params, asked, done, IG_MIN(total - done, (uint64_t)PIECE),
                              data ? data + in_slot(params, asked.slot, done) * size : spare);
    free(spare);
    return status;
}

ingot_status ig_shards_read(ingot_params *params, const ig_param *param, ingot_slot slot,
                            ingot_dtype dtype, void *data, float scale) {
    ingot_cluster *cluster = params->replicas->cluster;
    if (!cluster->communicator)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a stand-in for a cluster serves only dry runs");
    if (cluster->info.rank != 0 && !ig_scatters(params))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "parameter \"%s\" is sharded, so only rank 0 can read it, while the others "
                       "are in ingot_params_serve",
                       param->name);
    request own = {(uint32_t)param->number + 1, slot, dtype, scale}, asked = own;
    IG_TRY(ingot_cluster_broadcast(cluster, &asked, sizeof asked));
    if (asked.param == own.param && asked.slot == slot && asked.dtype == dtype)
        return collect(params, asked, data, INGOT_OK);
    ingot_status status =
        ig_fail(INGOT_ERROR_ARGUMENT,
                "parameter \"%s\" is sharded, and rank 0 does not read it too", param->name);
    return asked.param ? collect(params, asked, NULL, status) : status;
}

ingot_status ingot_params_serve(ingot_params *params) {
    if (!params)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_params_serve: the store is NULL");
    while (ig_is_sharded(params)) {
        request asked = {0};
        IG_TRY(ingot_cluster_broadcast(params->replicas->cluster, &asked, sizeof asked));
        if (asked.param == 0)
            break;
        IG_TRY(collect(params, asked, NULL, INGOT_OK));
    }
    return INGOT_OK;
}
