// A program's own buffers, from the inside.
#ifndef IG_DEVICE_BUFFER_H
#define IG_DEVICE_BUFFER_H

#include "device/device.h"

struct ingot_buffer {
    ingot_device *device;
    ingot_buffer_desc desc; // owns its name
    ig_view view;           // of all its elements
    _Atomic int holds;
    bool borrowed; // its memory is part of an allocation that another owns
};

// A buffer in `memory`, from `offset` on. That must outlive it, and its contents are left as they
// are.
ingot_status ig_buffer_within(ingot_device *device, const ingot_buffer_desc *desc,
                              ig_buffer *memory, uint64_t offset, ingot_buffer **buffer);
// Another hold, for ingot_buffer_free to give up.
ingot_buffer *ig_buffer_hold(ingot_buffer *buffer);
// Fails, naming `function`, unless the buffer is on `device`.
ingot_status ig_buffer_check_device(const ingot_buffer *buffer, const ingot_device *device,
                                    const char *function);
// And unless it also has that type and shape, which are those of `what`.
ingot_status ig_buffer_check(const ingot_buffer *buffer, const ingot_device *device,
                             ingot_dtype dtype, ingot_shape shape, const char *function,
                             const char *what);

#endif
