// What a plan tells about itself: its memory, its buffers and its launches.
#include "graph/plan.h"

#include <stdlib.h>

ingot_status ig_report_launches(ingot_plan *plan, const ig_launches *launches) {
    for (size_t i = 0; i < launches->count; i++) {
        ig_launch launch = launches->items[i];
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

static ingot_status add_buffer(ingot_plan *plan, ingot_buffer_info info) {
    IG_TRY(IG_RESERVE(&plan->buffers, 1));
    info.name = ig_format("%s", info.name);
    if (!info.name)
        return INGOT_ERROR_MEMORY;
    plan->buffers.items[plan->buffers.count++] = info;
    return INGOT_OK;
}

static ingot_status add_lasting(ingot_plan *plan, const char *name, const char *arena, int slab,
                                ig_view view) {
    if (!view.buffer)
        return INGOT_OK;
    return add_buffer(plan,
                      (ingot_buffer_info){name, arena, slab, view.offset, view.bytes, -1, -1});
}

static ingot_status add_slot(ingot_plan *plan, int slot, const char *arena, uint64_t *total) {
    const ingot_params *params = plan->params;
    for (size_t i = 0; i < params->segments.count; i++)
        *total += params->segments.items[i]->arrays[slot].stand_in.bytes;
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        IG_TRY(add_lasting(plan, param->name, arena, param->segment->number,
                           ig_param_view(params, param, slot)));
    }
    return INGOT_OK;
}

static ingot_status add_control(ingot_plan *plan, const char *name, int slab, ig_block *block) {
    uint64_t bytes = block->stand_in.bytes;
    plan->memory.optimizer_bytes += bytes;
    return bytes ? add_lasting(plan, name, "optimizer", slab, (ig_view){&block->stand_in, 0, bytes})
                 : INGOT_OK;
}

static ingot_status add_store(ingot_plan *plan, ingot_slot slot) {
    ingot_plan_memory *memory = &plan->memory;
    IG_TRY(add_slot(plan, INGOT_SLOT_VALUE, "weights", &memory->weights_bytes));
    IG_TRY(add_slot(plan, IG_SLOT_NARROW, "weights16", &memory->weights_bytes));
    if (slot == INGOT_SLOT_VALUE)
        return INGOT_OK;
    IG_TRY(add_slot(plan, INGOT_SLOT_GRADIENT, "gradients", &memory->gradients_bytes));
    IG_TRY(add_control(plan, "loss scale", 1, &plan->params->loss_scale));
    if (slot == INGOT_SLOT_GRADIENT)
        return INGOT_OK;
    IG_TRY(add_slot(plan, INGOT_SLOT_MOMENT1, "moment1", &memory->optimizer_bytes));
    if (slot == INGOT_SLOT_MOMENT2)
        IG_TRY(add_slot(plan, INGOT_SLOT_MOMENT2, "moment2", &memory->optimizer_bytes));
    return add_control(plan, "counters and tables", 0, &plan->params->optimizer);
}

ingot_status ig_report_memory(ingot_plan *plan, const ig_blocks *blocks, ingot_slot slot) {
    IG_TRY(add_store(plan, slot));
    for (size_t i = 0; i < blocks->count; i++) {
        const ig_block *block = blocks->items[i];
        const char *arena = block->lifetime == IG_KEPT ? "io" : "scratch";
        if (ig_block_is_needed(block))
            IG_TRY(add_buffer(plan, (ingot_buffer_info){block->name, arena, block->slab,
                                                        block->offset, block->stand_in.bytes,
                                                        block->first_launch, block->last_launch}));
    }
    ingot_plan_memory *memory = &plan->memory;
    memory->activations_bytes = ig_arena_bytes(&plan->kept) + ig_arena_bytes(&plan->scratch);
    memory->total_bytes = memory->weights_bytes + memory->gradients_bytes +
                          memory->optimizer_bytes + memory->activations_bytes;
    return INGOT_OK;
}

void ig_report_free(ingot_plan *plan) {
    for (size_t i = 0; i < plan->buffers.count; i++)
        free((char *)plan->buffers.items[i].name);
    free(plan->buffers.items);
    free(plan->launches.items);
}

ingot_plan_memory ingot_plan_get_memory(const ingot_plan *plan) {
    return plan ? plan->memory : (ingot_plan_memory){0};
}

const ingot_buffer_info *ingot_plan_buffer(const ingot_plan *plan, size_t index) {
    return plan && index < plan->buffers.count ? &plan->buffers.items[index] : NULL;
}

const ingot_launch_info *ingot_plan_launch(const ingot_plan *plan, size_t index) {
    return plan && index < plan->launches.count ? &plan->launches.items[index] : NULL;
}
