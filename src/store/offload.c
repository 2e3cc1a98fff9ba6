// Which of the store's arrays lie in host memory.
#include "store/params.h"

// The least offloading that takes this array off the device.
static ingot_offloaded level_of(const ig_segment *segment, int slot) {
    bool trained = segment->role == INGOT_PARAM_TRAINED;
    bool has_copy = segment->arrays[IG_SLOT_COPY16].stand_in.bytes > 0;
    if (slot == INGOT_SLOT_GRADIENT)
        return INGOT_OFFLOADED_GRADIENTS;
    if (segment->tables)
        return INGOT_OFFLOADED_INPUTS;
    bool weights = slot == IG_SLOT_COPY16 || (slot == INGOT_SLOT_VALUE && !(trained && has_copy));
    return weights ? INGOT_OFFLOADED_WEIGHTS : INGOT_OFFLOADED_OPTIMIZER;
}

static bool belongs_on_host(const ig_segment *segment, int slot, ingot_offloaded level) {
    return segment->role != INGOT_PARAM_STATE && level >= level_of(segment, slot);
}

void ig_segment_reside(const ingot_params *params, ig_segment *segment) {
    for (int slot = 0; slot < IG_SLOT_COUNT; slot++)
        if (!segment->arrays[slot].buffer)
            segment->arrays[slot].on_host = belongs_on_host(segment, slot, params->offloaded);
}

static ingot_status move(ingot_params *params, ig_block *array, const char *label) {
    if (ig_params_in_use(params))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the %s cannot move between the device and the host while they are in use; "
                       "free the model's plans, generators and optimizers first",
                       label);
    ig_block moved = *array;
    moved.buffer = NULL;
    moved.on_host = !array->on_host;
    IG_TRY(ig_params_allocate_block(params, &moved, label));
    uint64_t bytes = array->stand_in.bytes;
    ingot_status status = ig_device_copy(params->device, (ig_view){moved.buffer, 0, bytes},
                                         (ig_view){array->buffer, 0, bytes});
    ig_params_free_block(params, status ? &moved : array);
    if (status == INGOT_OK)
        *array = moved;
    return status;
}

ingot_status ingot_private_params_offload(ingot_params *params, ingot_offloaded level) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        for (int slot = 0; slot < IG_SLOT_COUNT; slot++) {
            ig_block *array = &segment->arrays[slot];
            if (array->buffer && array->on_host != belongs_on_host(segment, slot, level))
                IG_TRY(move(params, array, params->slots[slot].name));
        }
    }
    params->offloaded = level;
    for (size_t i = 0; i < params->segments.count; i++)
        ig_segment_reside(params, params->segments.items[i]);
    return INGOT_OK;
}
