#include "generate/states.h"

#include "base/sizes.h"

#include <stdlib.h>

static size_t buffer_count(const ingot_model *model) {
    return (size_t)model->info.layers * IG_STATE_KINDS;
}

// The numbers that one slot has in a buffer.
static uint64_t slot_size(const ingot_model *model, size_t buffer) {
    return (uint64_t)ig_state_size(&model->network.config.layers[buffer / IG_STATE_KINDS],
                                   (ig_state_kind)(buffer % IG_STATE_KINDS));
}

uint64_t ig_states_slot_bytes(const ingot_model *model) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < buffer_count(model); i++)
        bytes += slot_size(model, i) * sizeof(float);
    return bytes;
}

size_t ig_states_most_slots(const ingot_model *model) {
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    uint64_t elements = IG_MIN(device->max_buffer_bytes / sizeof(float), INT32_MAX), largest = 1;
    for (size_t i = 0; i < buffer_count(model); i++)
        largest = IG_MAX(largest, slot_size(model, i));
    return IG_MAX(elements / largest, 1U);
}

ingot_status ig_states_init(ig_states *states, const ingot_model *model, size_t slots,
                            ig_loan *loan) {
    *states = (ig_states){ig_allocate(buffer_count(model), sizeof(ingot_buffer *))};
    if (!states->buffers)
        return INGOT_ERROR_MEMORY;
    states->count = buffer_count(model);
    for (size_t i = 0; i < states->count; i++) {
        ingot_buffer_desc desc = {INGOT_SHAPE((int64_t)slots, (int64_t)slot_size(model, i)),
                                  INGOT_F32, .name = "recurrent state"};
        if (slot_size(model, i) > 0)
            IG_TRY(ingot_private_loan_buffer(loan, ingot_params_device(model->params), &desc,
                                             &states->buffers[i]));
    }
    return INGOT_OK;
}

void ig_states_free(ig_states *states) {
    for (size_t i = 0; i < states->count; i++)
        ingot_buffer_free(states->buffers[i]);
    free(states->buffers);
    *states = (ig_states){0};
}
