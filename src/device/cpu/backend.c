// The cpu back end's side of the device interface. docs/internals/cpu.md describes its design.
#include "device/backend.h"

#include "base/memory.h"
#include "base/pages.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/cpu/queue.h"

#include <stdio.h>
#include <stdlib.h>

_Static_assert((int)IG_PAGES_ALIGNMENT % IG_ALIGNMENT == 0, "buffers must be aligned");

typedef struct cpu_device {
    ingot_device base;
    ig_cpu_workers workers;
    ig_cpu_queue *queue;
} cpu_device;

static ig_cpu_workers *workers_of(ingot_device *device) {
    return &((cpu_device *)device)->workers;
}

static ig_cpu_queue *queue_of(ingot_device *device) {
    return ((cpu_device *)device)->queue;
}

static char *address_of(ig_view view) {
    return ((ig_cpu_buffer *)view.buffer)->data + view.offset;
}

static size_t scratch_bytes(const ig_cpu_workers *workers, size_t floats) {
    return floats * sizeof(float) * (size_t)ig_pool_threads(workers->pool);
}

// Gives each thread at least `floats` of scratch memory.
static ingot_status reserve_scratch(cpu_device *device, size_t floats) {
    ig_cpu_workers *workers = &device->workers;
    if (floats <= workers->scratch_floats)
        return INGOT_OK;
    floats = ig_round_up(floats, 1024);
    float *scratch = ig_pages_new(scratch_bytes(workers, floats));
    if (!scratch)
        return INGOT_ERROR_MEMORY;
    ig_cpu_queue_drain(device->queue);
    ig_pages_free(workers->scratch, scratch_bytes(workers, workers->scratch_floats));
    workers->scratch = scratch;
    workers->scratch_floats = floats;
    return INGOT_OK;
}

static ingot_status list(ingot_device_info *infos, int *count) {
    const ig_cpu_set *set;
    IG_TRY(ig_cpu_choose_set(&set));
    ig_cpu_name(infos->name, sizeof infos->name);
    snprintf(infos->driver, sizeof infos->driver, "%s", set->title);
    infos->memory_bytes = ig_host_memory_bytes();
    infos->max_buffer_bytes = infos->memory_bytes;
    infos->host_memory = true;
    *count = 1;
    return INGOT_OK;
}

static void close_device(ingot_device *device) {
    ig_cpu_workers *workers = workers_of(device);
    ig_cpu_queue_free(queue_of(device));
    if (workers->pool) // opening may have failed before that
        ig_pages_free(workers->scratch, scratch_bytes(workers, workers->scratch_floats));
    ig_pool_free(workers->pool);
    free(device);
}

static ingot_status open_device(int adapter, const ingot_device_desc *desc, ingot_device **device) {
    (void)adapter;
    cpu_device *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *device = &made->base;
    IG_TRY(ig_cpu_choose_set(&made->workers.set));
    IG_TRY(ig_pool_new(desc->threads, &made->workers.pool));
    IG_TRY(ig_cpu_queue_new(&made->workers, &made->queue));
    return reserve_scratch(made, 1);
}

// The system counts a buffer's pages as free until they are touched.
static uint64_t free_bytes(ingot_device *device) {
    uint64_t total = ig_host_memory_bytes();
    uint64_t available = ig_host_free_bytes();
    return IG_MIN(available, total - IG_MIN(total, device->memory.allocated_bytes));
}

static ingot_status buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    (void)device;
    ig_cpu_buffer *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *buffer = &made->base;
    made->data = ig_pages_new(bytes);
    return made->data ? INGOT_OK : INGOT_ERROR_MEMORY;
}

static void buffer_free(ingot_device *device, ig_buffer *buffer) {
    (void)device;
    ig_pages_free(((ig_cpu_buffer *)buffer)->data, buffer->bytes);
    free(buffer);
}

static ingot_buffer_handles buffer_handles(const ig_buffer *buffer) {
    return (ingot_buffer_handles){.address = (uintptr_t)((const ig_cpu_buffer *)buffer)->data};
}

static ingot_status copy_view(ingot_device *device, ig_view to, ig_view from) {
    ig_cpu_queue_read(queue_of(device), address_of(to), address_of(from), from.bytes);
    return INGOT_OK;
}

static ingot_status write_view(ingot_device *device, ig_view to, const void *data) {
    ig_cpu_queue_write(queue_of(device), address_of(to), data, to.bytes);
    return INGOT_OK;
}

static ingot_status read_view(ingot_device *device, ig_view from, void *data) {
    ig_cpu_queue_read(queue_of(device), data, address_of(from), from.bytes);
    return INGOT_OK;
}

static bool choose(ingot_device *device, const ig_launch *launch, ig_choice *choice) {
    const ig_cpu_workers *workers = workers_of(device);
    ig_cpu_step step = {workers->set, *launch};
    workers->set->plan(&step, (size_t)ig_pool_threads(workers->pool));
    *choice = step.choice;
    return step.run != NULL;
}

static ingot_status program_new(ingot_device *device, const ig_launch *launches, size_t count,
                                ig_recording **program) {
    IG_TRY(ig_cpu_program_new(workers_of(device), launches, count, program));
    return reserve_scratch((cpu_device *)device, (*program)->scratch_floats);
}

static void program_free(ingot_device *device, ig_recording *program) {
    (void)device;
    free(program->steps);
    free(program->stages);
    free(program);
}

static ingot_status submit(ingot_device *device, ig_recording *program) {
    ig_cpu_queue_run(queue_of(device), program);
    return INGOT_OK;
}

static ingot_status profile(ingot_device *device, ig_recording *program, double *seconds) {
    ig_cpu_queue_drain(queue_of(device));
    ig_cpu_program_profile(program, workers_of(device), seconds);
    return INGOT_OK;
}

static ingot_status mark(ingot_device *device, ig_ticket *ticket) {
    *ticket = ig_cpu_queue_mark(queue_of(device));
    return INGOT_OK;
}

static ingot_status wait_for(ingot_device *device, ig_ticket ticket, double seconds) {
    ig_unlock(&device->lock);
    bool reached = ig_cpu_queue_wait(queue_of(device), ticket, seconds);
    ig_lock(&device->lock);
    return reached ? INGOT_OK : INGOT_ERROR_TIMEOUT;
}

const ig_backend ig_cpu_backend = {
    .name = "cpu",
    .list = list,
    .open = open_device,
    .close = close_device,
    .free_bytes = free_bytes,
    .buffer_new = buffer_new,
    .host_buffer_new = buffer_new,
    .buffer_free = buffer_free,
    .buffer_handles = buffer_handles,
    .write = write_view,
    .read = read_view,
    .copy = copy_view,
    .choose = choose,
    .program_new = program_new,
    .program_free = program_free,
    .submit = submit,
    .profile = profile,
    .mark = mark,
    .wait = wait_for,
};
