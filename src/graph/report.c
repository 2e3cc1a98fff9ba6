// What a plan tells about itself: its memory, block by block, and its launches.
#include "graph/plan.h"

#include "base/sizes.h"
#include "graph/staging.h"

#include <stdlib.h>

ingot_status ig_report_launches(ingot_plan *plan, const ig_launches *launches) {
    bool of_pass = plan->launches.count < plan->pass_launches;
    double *cost = of_pass ? &plan->pass_cost : &plan->step_cost;
    for (size_t i = 0; i < launches->count; i++) {
        ig_launch launch = launches->items[i];
        // Staging has counted a pass's waits. A step has no work to hide its fetches behind.
        if (launch.kind != IG_LAUNCH_TRANSFER || (!of_pass && !launch.transfer.outward))
            *cost += ig_launch_cost(&launch);
        if (launch.kind != IG_LAUNCH_KERNEL)
            launch.views[IG_WORKSPACE] = (ig_view){0};
        ig_choice choice;
        ig_device_choose(plan->params->device, &launch, &choice);
        ingot_launch_info info = {
            .op = launch.label,
            .kernel = choice.kernel,
            .source = choice.source,
            .matrix_units = choice.matrix_units,
            .flops = ig_launch_flops(&launch),
            .bytes = ig_launch_bytes(&launch),
        };
        ig_launch_describe(&launch, info.detail, sizeof info.detail);
        IG_TRY(IG_PUSH(&plan->launches, info));
    }
    return INGOT_OK;
}

// Adds `info` with names of its own, for the elements of a view.
static ingot_status add_entry(ig_block_infos *list, ingot_block_info info, const ig_param *owner,
                              ig_view view) {
    IG_TRY(IG_RESERVE(list, 1));
    int length = owner ? (int)ig_layer_length(owner) : 0;
    char *names = ig_format("%.*s%c%s", length, owner ? owner->name : "", 0, info.name);
    if (!names)
        return INGOT_ERROR_MEMORY;
    info.layer = names;
    info.name = names + length + 1;
    info.offset += view.offset;
    info.bytes = view.bytes;
    info.dtype = view.dtype;
    info.elements = view.bytes / ingot_dtype_size(view.dtype) - view.untouched;
    list->items[list->count++] = info;
    return INGOT_OK;
}

static ingot_block_info lasting(const char *name, const char *arena, int slab) {
    return (ingot_block_info){name, arena, slab, .first_launch = -1, .last_launch = -1};
}

static ingot_status add_slot(ingot_plan *plan, int slot, uint64_t *total) {
    const ingot_params *params = plan->params;
    const char *arena = params->slots[slot].name;
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        const ig_block *array = &segment->arrays[slot];
        *(array->on_host ? &plan->memory.host_bytes : total) += array->stand_in.bytes;
        bool copies = slot == INGOT_SLOT_VALUE && segment->split;
        if (!array->on_host && array->stand_in.bytes && !copies &&
            ig_is_sharded_slot(segment, slot))
            IG_TRY(add_entry(&plan->blocks, lasting("shard", arena, segment->number), NULL,
                             ig_segment_view(params, segment, slot)));
    }
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        ig_view view = ig_param_view(params, param, slot);
        ingot_block_info info = lasting(param->name, arena, param->segment->number);
        info.backward = slot == INGOT_SLOT_GRADIENT;
        if (view.buffer && !ig_block_of(view)->on_host)
            IG_TRY(add_entry(&plan->blocks, info, param, view));
    }
    return INGOT_OK;
}

static ingot_status add_control(ingot_plan *plan, const char *name, int slab, ig_block *block) {
    uint64_t bytes = block->stand_in.bytes;
    plan->memory.optimizer_bytes += bytes;
    return bytes ? add_entry(&plan->blocks, lasting(name, "optimizer", slab), NULL,
                             (ig_view){&block->stand_in, 0, bytes})
                 : INGOT_OK;
}

static ingot_status add_store(ingot_plan *plan, ingot_slot slot) {
    ingot_plan_memory *memory = &plan->memory;
    IG_TRY(add_slot(plan, IG_SLOT_MASTERS, &memory->weights_bytes));
    IG_TRY(add_slot(plan, INGOT_SLOT_VALUE, &memory->weights_bytes));
    IG_TRY(add_slot(plan, IG_SLOT_COPY16, &memory->weights_bytes));
    if (slot == INGOT_SLOT_VALUE)
        return INGOT_OK;
    IG_TRY(add_slot(plan, INGOT_SLOT_GRADIENT, &memory->gradients_bytes));
    IG_TRY(add_control(plan, "loss scale", 1, &plan->params->loss_scale));
    if (slot == INGOT_SLOT_GRADIENT)
        return INGOT_OK;
    for (int i = 0; i < plan->params->state_slots; i++)
        IG_TRY(add_slot(plan, IG_SLOT_STATE + i, &memory->optimizer_bytes));
    return add_control(plan, "counters and tables", 0, &plan->params->optimizer);
}

static ingot_status add_view(ig_block_infos *list, const char *name, ig_view view) {
    const ig_block *block = ig_block_of(view);
    if (!block || block->lifetime == IG_STORED || !ig_block_is_needed(block))
        return INGOT_OK;
    ingot_block_info info = {
        name,
        ig_arena_name(block->lifetime),
        block->slab,
        block->offset,
        .first_launch = block->first_launch,
        .last_launch = block->last_launch,
        .backward = block->backward,
    };
    return add_entry(list, info, block->owner, view);
}

static int by_place(const void *left, const void *right) {
    const ig_block *a = *(ig_block *const *)left;
    const ig_block *b = *(ig_block *const *)right;
    if (a->lifetime != b->lifetime)
        return a->lifetime < b->lifetime ? -1 : 1;
    if (a->slab != b->slab)
        return a->slab < b->slab ? -1 : 1;
    return a->offset < b->offset ? -1 : a->offset > b->offset;
}

// The bytes of the plan's own slabs that some block's elements lie in. Sorts the blocks.
static uint64_t covered_bytes(const ingot_plan *plan, const ig_blocks *blocks) {
    if (blocks->count > 0)
        qsort(blocks->items, blocks->count, sizeof(ig_block *), by_place);
    uint64_t covered = 0;
    uint64_t end = 0;
    const ig_block *last = NULL;
    for (size_t i = 0; i < blocks->count; i++) {
        const ig_block *block = blocks->items[i];
        if (!ig_block_is_needed(block) || block->on_host ||
            (block->lifetime == IG_SCRATCH && (size_t)block->slab < plan->scratch.borrowed))
            continue;
        if (last && (last->lifetime != block->lifetime || last->slab != block->slab))
            end = 0;
        uint64_t start = IG_MAX(end, block->offset);
        end = IG_MAX(start, block->offset + block->count * ingot_dtype_size(block->dtype));
        covered += end - start;
        last = block;
    }
    return covered;
}

ingot_status ig_report_memory(ingot_plan *plan, const ig_blocks *blocks, ingot_slot slot) {
    ingot_plan_memory *memory = &plan->memory;
    IG_TRY(add_store(plan, slot));
    uint64_t used = 0;
    for (size_t i = 0; i < plan->blocks.count; i++)
        used += plan->blocks.items[i].bytes;
    for (size_t i = 0; i < blocks->count; i++) {
        ig_block *block = blocks->items[i];
        ig_view view = ig_block_view(block, block->dtype, 0, block->count);
        view.offset = block->guard_bytes;
        IG_TRY(add_view(&plan->blocks, block->name, view));
    }
    memory->activations_bytes = ig_arena_bytes(&plan->kept) + ig_arena_bytes(&plan->scratch);
    memory->host_bytes += ig_arena_bytes(&plan->parked);
    memory->total_bytes = memory->weights_bytes + memory->gradients_bytes +
                          memory->optimizer_bytes + memory->activations_bytes;
    memory->padding_bytes = memory->total_bytes - used - covered_bytes(plan, blocks);
    memory->blocks = plan->blocks.count;
    for (size_t i = 0; i < plan->blocks.count; i++)
        memory->elements += plan->blocks.items[i].elements;
    return INGOT_OK;
}

ingot_status ig_report_name(ingot_plan *plan, const char *name, ingot_tensor x) {
    return add_view(&plan->named, name, ig_rows_of(x).view);
}

static void free_entries(const ig_block_infos *list) {
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->items[i].layer);
    free(list->items);
}

void ig_report_free(ingot_plan *plan) {
    free_entries(&plan->blocks);
    free_entries(&plan->named);
    free(plan->launches.items);
}
