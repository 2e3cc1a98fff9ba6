// What a back end implements. Only this folder includes it; the rest uses device.h.
//
// A device is one queue: writes, reads and programs take effect in the order of the calls, each
// seeing all that came before. device.c checks arguments and holds the device's lock around every
// call, so a back end needs no locks against its callers.
//
// A call that makes a device, a buffer, a program or a transfer gives it out as soon as it is
// allocated. If the call then fails, the caller passes that unfinished object to `close`,
// `buffer_free`, `program_free` or `release`.
#ifndef IG_DEVICE_BACKEND_H
#define IG_DEVICE_BACKEND_H

#include "base/thread.h"
#include "device/device.h"

typedef struct ig_backend ig_backend;
typedef struct ig_callbacks ig_callbacks;
// Each back end defines these for itself: a program's launches between two transfers, and a
// transfer.
typedef struct ig_recording ig_recording;
typedef struct ig_transfer ig_transfer;

// A back end's own struct starts with this one.
struct ingot_device {
    const ig_backend *backend;
    ingot_device_info info;
    ingot_device_memory memory;
    ig_ticket last_ticket;
    ig_callbacks *callbacks;
    const struct ig_sh_features *features; // of a back end that runs shaders
    ig_mutex lock;
    int holds;
    _Atomic bool spoilt; // see ig_device_spoil
    char spoilt_reason[256];
};

enum { IG_MAX_ADAPTERS = 16 };

// Transfers that run beside the device's queue. Those of one direction end in the order of
// starting.
typedef struct ig_transfers {
    ingot_status (*make)(ingot_device *device, const ig_launch *launch, ig_transfer **transfer);
    void (*release)(ingot_device *device, ig_transfer *transfer);
    // It runs after all that is queued so far. Neither call blocks.
    ingot_status (*start)(ingot_device *device, ig_transfer *transfer);
    // What is queued from here on runs after it.
    ingot_status (*finish)(ingot_device *device, ig_transfer *transfer);
} ig_transfers;

struct ig_backend {
    const char *name;

    // Describes up to IG_MAX_ADAPTERS usable devices in zeroed `infos`, best first, all but their
    // `index` and `backend`. With none, it fails with the reason and the remedy: with
    // INGOT_ERROR_NOT_FOUND if it has found no driver or no device, and otherwise if one is unfit.
    ingot_status (*list)(ingot_device_info *infos, int *count);
    ingot_status (*open)(int adapter, const ingot_device_desc *desc, ingot_device **device);
    // Opens on a program's own device, and fills in the info. Optional, with the two others that
    // say "program's".
    ingot_status (*adopt)(const ingot_device_handles *handles, const ingot_device_desc *desc,
                          ingot_device **device);
    // Optional. Called once the device is ready for device.h, and before anyone else has it. It may
    // try the device, and take from its `info` what does not work.
    void (*vet)(ingot_device *device, const ingot_device_desc *desc);
    // The queue is idle, and every buffer and program is gone.
    void (*close)(ingot_device *device);
    uint64_t (*free_bytes)(ingot_device *device);

    // `bytes` is a positive multiple of IG_ALIGNMENT. The buffer reads as zeros.
    ingot_status (*buffer_new)(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
    // Optional. Likewise in host memory, which every launch and every call here can use too.
    ingot_status (*host_buffer_new)(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
    // Stands for a program's own buffer, of which the first `bytes`, a multiple of 16, are used.
    ingot_status (*buffer_adopt)(ingot_device *device, const ingot_buffer_handles *handles,
                                 uint64_t bytes, ig_buffer **buffer);
    // No queued work uses it.
    void (*buffer_free)(ingot_device *device, ig_buffer *buffer);
    // Names it for debuggers. Optional.
    void (*buffer_label)(ingot_device *device, ig_buffer *buffer, const char *name);
    ingot_buffer_handles (*buffer_handles)(const ig_buffer *buffer);
    // Optional.
    ingot_device_handles (*handles)(ingot_device *device);
    // Both take a view that is not empty, of any size and at any even offset. `write` has finished
    // with `data` when it returns, and small writes do not wait for the queue. `read` need not have
    // filled `data` until a wait for a later mark succeeds; if one fails, it never touches it
    // again.
    ingot_status (*write)(ingot_device *device, ig_view to, const void *data);
    ingot_status (*read)(ingot_device *device, ig_view from, void *data);
    // Between such views, of one size, that do not overlap. Does not wait.
    ingot_status (*copy)(ingot_device *device, ig_view to, ig_view from);
    // Optional. Without it, a transfer is a `copy`.
    const ig_transfers *transfers;

    // See ig_device_takes_one_turn. Absent where a group is one lane.
    bool (*takes_one_turn)(const ingot_device *device, ig_grid grid);
    // See ig_device_matrix_side. Optional.
    uint32_t (*matrix_side)(const ingot_device *device, ingot_dtype dtype);
    // Whether, and how, it would run a primitive. The views tell types, presence and alignment, but
    // their buffers are stand-ins and the workspace is absent. Allocates no device memory, and
    // gives the same answer for the same question, which program_new then keeps to.
    bool (*choose)(ingot_device *device, const ig_launch *launch, ig_choice *choice);

    // Optional. Sees all of a program's launches before any is recorded, and leaves memory as it
    // was.
    ingot_status (*tune)(ingot_device *device, const ig_launch *launches, size_t count);
    // Compiles and records all that the launches need, so that submitting does neither. None of
    // them is a transfer.
    ingot_status (*program_new)(ingot_device *device, const ig_launch *launches, size_t count,
                                ig_recording **program);
    // It is not running.
    void (*program_free)(ingot_device *device, ig_recording *program);
    // Does not wait. The program may still be running from an earlier call.
    ingot_status (*submit)(ingot_device *device, ig_recording *program);
    // Adds its launches to a program's own commands, with barriers before and after.
    ingot_status (*record)(ingot_device *device, ig_recording *program, void *commands);
    // Runs it once with no two launches overlapping, waits, and gives each one's time.
    ingot_status (*profile)(ingot_device *device, ig_recording *program, double *seconds);

    // Starts all that is queued, and gives a ticket for its end. Tickets never decrease.
    ingot_status (*mark)(ingot_device *device, ig_ticket *ticket);
    // INGOT_ERROR_TIMEOUT, without a message, after `seconds`, which may be 0 or INFINITY. It gives
    // up the device's lock while it blocks, so that other threads can go on submitting.
    ingot_status (*wait)(ingot_device *device, ig_ticket ticket, double seconds);
};

static inline ingot_status ig_device_unlock(ingot_device *device, ingot_status status) {
    ig_unlock(&device->lock);
    return status;
}

// Gives the status of a back end's function, called under the device's lock.
#define IG_LOCKED(device, function, ...)                                                           \
    (ig_lock(&(device)->lock),                                                                     \
     ig_device_unlock(device, (device)->backend->function(device, __VA_ARGS__)))

// Fails, since the back end takes no buffers or commands of a program's own.
ingot_status ig_device_refuse_sharing(const ingot_device *device);
// Waits for the queue before something is freed, with the lock held. A lost device counts as idle.
void ig_device_drain(ingot_device *device);
// Whether the caller is the thread of callbacks.c. This and the next accept NULL.
bool ig_callbacks_are_calling(const ig_callbacks *callbacks);
// Makes the calls that are left, and ends the thread.
void ig_callbacks_free(ig_callbacks *callbacks);

extern const ig_backend ig_cpu_backend, ig_vulkan_backend, ig_cuda_backend, ig_webgpu_backend;

#endif
