// Devices as the rest of the library sees them. backend.h has each call's full contract.
#ifndef IG_DEVICE_DEVICE_H
#define IG_DEVICE_DEVICE_H

#include "device/launch.h"
#include "ingot/interop.h"

// Recorded launches.
typedef struct ig_program ig_program;
typedef ingot_ticket ig_ticket;

// How a back end runs a launch. The strings are static.
typedef struct ig_choice {
    const char *kernel;
    const char *source;
    bool matrix_units;
    uint64_t workspace_bytes;
    uint32_t parts;     // of a convolution's gradient
    bool filters_first; // each part is [groups * outputs, taps * inputs], not the transpose
} ig_choice;

uint64_t ig_device_max_buffer_bytes(const ingot_device *device);
bool ig_device_has_one_lane(const ingot_device *device);
// Whether each group is sure to have a lane for every vector of the grid's span.
bool ig_device_takes_one_turn(const ingot_device *device, ig_grid grid);
// The SIDE with which it runs matrix kernels on this type, or 0 if it does not run them.
uint32_t ig_device_matrix_side(const ingot_device *device, ingot_dtype dtype);
// False if the device declines the launch. It takes every other one-source kernel on portable
// types.
bool ig_device_choose(ingot_device *device, const ig_launch *launch, ig_choice *choice);

// Zeroed, and rounded up to IG_ALIGNMENT.
ingot_status ig_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
// The same in pinned host memory, on a device that has such buffers. Any launch can use one, but
// only as fast as the bus allows.
INGOT_API bool ingot_private_device_has_host_buffers(const ingot_device *device);
ingot_status ig_host_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
// Stands for the program's own buffer, and so counts as no memory of Ingot's.
ingot_status ig_buffer_adopt(ingot_device *device, const ingot_buffer_handles *handles,
                             uint64_t bytes, ig_buffer **buffer);
// Waits for the queue first.
void ig_buffer_free(ingot_device *device, ig_buffer *buffer);
void ig_buffer_label(ingot_device *device, ig_buffer *buffer, const char *name);
ingot_buffer_handles ig_buffer_handles(const ingot_device *device, const ig_buffer *buffer);

ingot_status ig_device_copy(ingot_device *device, ig_view to, ig_view from);
ingot_status ig_device_write(ingot_device *device, ig_view to, const void *data);
// Waits for the data.
ingot_status ig_device_read(ingot_device *device, ig_view from, void *data);
// `data` is filled once a wait for any later ticket succeeds.
ingot_status ig_device_queue_read(ingot_device *device, ig_view from, void *data);
// `data` is filled once a wait for `ticket` succeeds.
ingot_status ig_device_read_later(ingot_device *device, ig_view from, void *data,
                                  ig_ticket *ticket);
ingot_status ig_device_mark(ingot_device *device, ig_ticket *ticket);
ingot_status ig_device_wait(ingot_device *device, ig_ticket ticket, double seconds);
// Makes every wait fail from now on, since work that others queued on the device's memory has gone
// wrong. It takes no lock, so another thread may call it while the device is stuck; but only one at
// a time. The first reason stays.
void ig_device_spoil(ingot_device *device, const char *reason);

// Sets each launch's `barrier`, and records them all. They need not outlive the call.
ingot_status ig_program_new(ingot_device *device, ig_launch *launches, size_t count,
                            ig_program **program);
// Waits for the queue first.
void ig_program_free(ingot_device *device, ig_program *program);
ingot_status ig_program_submit(ingot_device *device, ig_program *program);
ingot_status ig_program_record(ingot_device *device, ig_program *program, void *commands);
ingot_status ig_program_profile(ingot_device *device, ig_program *program, double *seconds);

// Records, runs and waits for launches that are needed once.
ingot_status ig_device_run(ingot_device *device, ig_launch *launches, size_t count);

#endif
