// Calls into an open device's back end: checked, counted and under its lock.
#include "device/backend.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/sizes.h"

#include <math.h>
#include <stdio.h>

void ig_device_drain(ingot_device *device) {
    ig_ticket ticket;
    if (device->backend->mark(device, &ticket) == INGOT_OK)
        device->backend->wait(device, ticket, INFINITY);
}

const ingot_device_info *ingot_device_get_info(const ingot_device *device) {
    return device ? &device->info : NULL;
}

ingot_device_memory ingot_device_get_memory(ingot_device *device) {
    if (!device)
        return (ingot_device_memory){0};
    ig_lock(&device->lock);
    ingot_device_memory memory = device->memory;
    memory.free_bytes = device->backend->free_bytes(device);
    ig_unlock(&device->lock);
    return memory;
}

uint64_t ig_device_max_buffer_bytes(const ingot_device *device) {
    return device->info.max_buffer_bytes / IG_ALIGNMENT * IG_ALIGNMENT;
}

bool ig_device_has_one_lane(const ingot_device *device) {
    return !device->backend->takes_one_turn;
}

bool ig_device_takes_one_turn(const ingot_device *device, ig_grid grid) {
    return !ig_device_has_one_lane(device) && device->backend->takes_one_turn(device, grid);
}

uint32_t ig_device_matrix_side(const ingot_device *device, ingot_dtype dtype) {
    bool narrow = dtype == INGOT_BF16 || dtype == INGOT_F16;
    return narrow && device->backend->matrix_side ? device->backend->matrix_side(device, dtype) : 0;
}

bool ig_device_choose(ingot_device *device, const ig_launch *launch, ig_choice *choice) {
    *choice = (ig_choice){0};
    for (int i = 0; i < IG_MAX_VIEWS; i++) // kernels would take another type for one that they know
        if (!ig_traits_of(launch->views[i].dtype)->portable)
            return false;
    if (launch->kind == IG_LAUNCH_KERNEL) {
        choice->kernel = ig_kernels[launch->kernel.id].name;
        choice->source = ig_kernels[launch->kernel.id].source;
        choice->matrix_units = ig_is_matrix_kernel(launch);
        return !choice->matrix_units || ig_device_matrix_side(device, launch->views[0].dtype);
    }
    if (launch->kind == IG_LAUNCH_TRANSFER) {
        choice->kernel = launch->transfer.outward ? "send" : "fetch";
        choice->source = "src/device/program.c";
        return true;
    }
    if (ig_is_fp8_matmul(launch) && !device->info.matrix_fp8)
        return false;
    ig_lock(&device->lock);
    bool accepted = device->backend->choose(device, launch, choice);
    ig_unlock(&device->lock);
    return accepted;
}

ingot_status ig_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    *buffer = NULL;
    if (bytes > ig_device_max_buffer_bytes(device))
        return ig_fail(INGOT_ERROR_MEMORY, "%s allocates at most %s at once, not %s",
                       device->info.name, ig_bytes_text(device->info.max_buffer_bytes).text,
                       ig_bytes_text(bytes).text);
    bytes = ig_round_up(IG_MAX(bytes, 1U), IG_ALIGNMENT);
    ig_lock(&device->lock);
    ingot_device_memory *memory = &device->memory;
    ingot_status status = device->backend->buffer_new(device, bytes, buffer);
    if (status == INGOT_OK) {
        (*buffer)->bytes = bytes;
        memory->allocations++;
        memory->allocated_bytes += bytes;
        memory->peak_bytes = IG_MAX(memory->peak_bytes, memory->allocated_bytes);
    } else {
        if (*buffer)
            device->backend->buffer_free(device, *buffer);
        *buffer = NULL;
        ig_error_prefix("allocating %s on %s, with %s already held", ig_bytes_text(bytes).text,
                        device->info.name, ig_bytes_text(memory->allocated_bytes).text);
    }
    return ig_device_unlock(device, status);
}

bool ingot_private_device_has_host_buffers(const ingot_device *device) {
    return device->backend->host_buffer_new != NULL;
}

ingot_status ig_host_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    *buffer = NULL;
    bytes = ig_round_up(IG_MAX(bytes, 1U), IG_ALIGNMENT);
    ig_lock(&device->lock);
    ingot_status status = device->backend->host_buffer_new(device, bytes, buffer);
    if (status == INGOT_OK) {
        (*buffer)->bytes = bytes;
        (*buffer)->on_host = true;
        device->memory.allocations++;
        device->memory.host_bytes += bytes;
        return ig_device_unlock(device, status);
    }
    if (*buffer)
        device->backend->buffer_free(device, *buffer);
    *buffer = NULL;
    if (status == INGOT_ERROR_MEMORY)
        ig_error_set("out of host memory: %s more could not be pinned for offloading, with %s "
                     "already held; free some, or set a lower `host_memory_bytes`",
                     ig_bytes_text(bytes).text, ig_bytes_text(device->memory.host_bytes).text);
    return ig_device_unlock(device, status);
}

ingot_status ig_device_refuse_sharing(const ingot_device *device) {
    return ig_fail(INGOT_ERROR_UNSUPPORTED,
                   "%s takes no buffers or commands of the program's; use vulkan or webgpu, or "
                   "work on Ingot's own handles",
                   device->backend->name);
}

ingot_status ig_buffer_adopt(ingot_device *device, const ingot_buffer_handles *handles,
                             uint64_t bytes, ig_buffer **buffer) {
    *buffer = NULL;
    if (!device->backend->buffer_adopt)
        return ig_device_refuse_sharing(device);
    if (bytes > ig_device_max_buffer_bytes(device))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s works on at most %s of a buffer, not %s",
                       device->info.name, ig_bytes_text(device->info.max_buffer_bytes).text,
                       ig_bytes_text(bytes).text);
    bytes = ig_round_up(IG_MAX(bytes, 1U), 16);
    IG_TRY(IG_LOCKED(device, buffer_adopt, handles, bytes, buffer));
    (*buffer)->bytes = bytes;
    (*buffer)->adopted = true;
    return INGOT_OK;
}

void ig_buffer_free(ingot_device *device, ig_buffer *buffer) {
    if (!buffer)
        return;
    ig_lock(&device->lock);
    ig_device_drain(device);
    uint64_t *held = buffer->on_host ? &device->memory.host_bytes : &device->memory.allocated_bytes;
    *held -= buffer->adopted ? 0 : buffer->bytes;
    device->backend->buffer_free(device, buffer);
    ig_unlock(&device->lock);
}

void ig_buffer_label(ingot_device *device, ig_buffer *buffer, const char *name) {
    ig_lock(&device->lock);
    if (device->backend->buffer_label)
        device->backend->buffer_label(device, buffer, name);
    ig_unlock(&device->lock);
}

ingot_buffer_handles ig_buffer_handles(const ingot_device *device, const ig_buffer *buffer) {
    return device->backend->buffer_handles(buffer);
}

ingot_device_handles ingot_device_get_handles(ingot_device *device) {
    return device && device->backend->handles ? device->backend->handles(device)
                                              : (ingot_device_handles){0};
}

ingot_status ig_device_copy(ingot_device *device, ig_view to, ig_view from) {
    return to.bytes ? IG_LOCKED(device, copy, to, from) : INGOT_OK;
}

ingot_status ig_device_write(ingot_device *device, ig_view to, const void *data) {
    return to.bytes ? IG_LOCKED(device, write, to, data) : INGOT_OK;
}

ingot_status ig_device_queue_read(ingot_device *device, ig_view from, void *data) {
    return from.bytes ? IG_LOCKED(device, read, from, data) : INGOT_OK;
}

ingot_status ig_device_read_later(ingot_device *device, ig_view from, void *data,
                                  ig_ticket *ticket) {
    IG_TRY(ig_device_queue_read(device, from, data));
    return ig_device_mark(device, ticket);
}

ingot_status ig_device_read(ingot_device *device, ig_view from, void *data) {
    ig_ticket ticket;
    IG_TRY(ig_device_read_later(device, from, data, &ticket));
    return ig_device_wait(device, ticket, INFINITY);
}

ingot_status ig_device_mark(ingot_device *device, ig_ticket *ticket) {
    ig_lock(&device->lock);
    ingot_status status = device->backend->mark(device, ticket);
    if (status == INGOT_OK)
        device->last_ticket = *ticket;
    return ig_device_unlock(device, status);
}

void ig_device_spoil(ingot_device *device, const char *reason) {
    if (device->spoilt)
        return;
    snprintf(device->spoilt_reason, sizeof device->spoilt_reason, "%s", reason);
    device->spoilt = true;
}

static ingot_status wait_locked(ingot_device *device, ig_ticket ticket, double seconds) {
    ingot_status status = device->backend->wait(device, ticket, seconds);
    if (!device->spoilt)
        return status;
    ig_device_drain(device); // after a failed wait, callers may free what they were reading into
    return ig_fail(INGOT_ERROR_DEVICE, "%s", device->spoilt_reason);
}

ingot_status ig_device_wait(ingot_device *device, ig_ticket ticket, double seconds) {
    ig_lock(&device->lock);
    return ig_device_unlock(device, wait_locked(device, ticket, seconds));
}

ingot_status ingot_device_mark(ingot_device *device, ingot_ticket *ticket) {
    if (!device || !ticket)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_device_mark: an argument is NULL");
    return ig_device_mark(device, ticket);
}

ingot_status ingot_device_wait_for(ingot_device *device, ingot_ticket ticket, double seconds) {
    if (!device || !(seconds >= 0))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_device_wait_for: the device is NULL, or the time is negative");
    ig_lock(&device->lock);
    ingot_status status = ticket <= device->last_ticket
                              ? wait_locked(device, ticket, seconds)
                              : ig_fail(INGOT_ERROR_ARGUMENT,
                                        "ingot_device_wait_for: the ticket is not this device's");
    if (status == INGOT_ERROR_TIMEOUT)
        ig_error_set("the device's work is still running");
    return ig_device_unlock(device, status);
}

ingot_status ingot_device_wait(ingot_device *device) {
    if (!device)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_device_wait: the device is NULL");
    ig_ticket ticket;
    IG_TRY(ig_device_mark(device, &ticket));
    return ig_device_wait(device, ticket, INFINITY);
}
