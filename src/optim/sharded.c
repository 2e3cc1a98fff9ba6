// The ZeRO-1 step: each rank updates its shard, then all-gathers the weights.
#include "optim/optimizer.h"

#include "ops/ops.h"

static ig_rows as_row(ig_view view) {
    return ig_as_rows(view, 1, (uint32_t)(view.bytes / sizeof(float)));
}

static ingot_status add_clearing(ig_launches *launches, ig_view view) {
    return view.buffer ? IG_PUSH(launches, ig_scale_launch(as_row(view), (ig_rows){0}, 0))
                       : INGOT_OK;
}

// Puts this rank's shard of a parameter into its whole copy.
static ingot_status add_copies(ingot_params *params, const ig_param *param, ig_launches *launches) {
    const ig_replicas *replicas = params->replicas;
    ig_view copy = ig_param_view(params, param, INGOT_SLOT_VALUE);
    for (size_t i = 0; copy.buffer && param->segment->split && i < replicas->buckets.count; i++) {
        ig_range own = ig_overlap(ig_own_shard(replicas, i), param, 0, param->count);
        if (own.count == 0)
            continue;
        ig_rows to = as_row(ig_subview(copy, own.first - param->first, own.count));
        ig_rows from = as_row(ig_range_view(params, own, INGOT_SLOT_VALUE));
        IG_TRY(IG_PUSH(launches, ig_scale_launch(to, from, 1)));
    }
    return INGOT_OK;
}

// The whole copies hold each rank's shard among zeros, so their sum is the whole.
static ingot_status add_sums_of_copies(ingot_params *params, ig_launches *launches) {
    uint64_t most = params->replicas->bucket_elements;
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        ig_view copies = ig_segment_view(params, segment, INGOT_SLOT_VALUE);
        uint64_t count = segment->split ? copies.bytes / sizeof(float) : 0;
        for (uint64_t at = 0; at < count; at += most)
            IG_TRY(IG_PUSH(launches,
                           ig_collective_launch(params, IG_ALL_REDUCE,
                                                ig_subview(copies, at, IG_MIN(count - at, most)))));
    }
    return INGOT_OK;
}

ingot_status ig_sharded_add_launches(ingot_params *params, ig_launches *launches) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        IG_TRY(add_clearing(launches, ig_segment_view(params, segment, INGOT_SLOT_GRADIENT)));
        if (segment->split)
            IG_TRY(add_clearing(launches, ig_segment_view(params, segment, INGOT_SLOT_VALUE)));
    }
    for (size_t i = 0; i < params->params.count; i++)
        IG_TRY(add_copies(params, params->params.items[i], launches));
    if (params->compute != INGOT_F32)
        IG_TRY(ig_replicas_add_exchange(params, IG_ALL_GATHER, IG_SLOT_COPY16, launches));
    return params->replicas->split
               ? add_sums_of_copies(params, launches)
               : ig_replicas_add_exchange(params, IG_ALL_GATHER, INGOT_SLOT_VALUE, launches);
}
