// Finding and opening the hardware that computes.
//
// A device may be shared by threads. Work runs on it in the order submitted.
#ifndef INGOT_DEVICE_H
#define INGOT_DEVICE_H

#include "ingot/core.h"

INGOT_BEGIN_DECLS

typedef struct ingot_device ingot_device;

typedef struct ingot_device_info {
    int index;                 // its place in the list, which ingot_device_open accepts; or -1
    const char *backend;       // "cpu", "cuda", "vulkan" or "webgpu"; static
    char name[128];            // as the driver gives it
    char driver[128];          // the driver and its version, or the CPU's instruction set
    char note[256];            // a fast path that is missing and how to get it; usually empty
    uint64_t memory_bytes;     // device memory, or host memory if the device has none
    bool matrix_bf16;          // matmuls use matrix units (tensor cores) in bf16
    bool matrix_f16;           // and in f16
    bool host_memory;          // the CPU, or a GPU that shares its memory
    bool software;             // a GPU interface emulated on the CPU; never picked by "auto"
    uint64_t max_buffer_bytes; // the size limit of one tensor or buffer
    bool tuned;                // autotunes its kernels, unless opened as `deterministic`
    // The GPU's UUID, which is the same whichever of the machine's GPUs a process can see. It is
    // zero on cpu and webgpu.
    uint64_t uuid[2];
    bool matrix_fp8; // it has matrix units for INGOT_PRECISION_FP8
    INGOT_RESERVED_LESS(3);
} ingot_device_info;

// Whether "auto" would pick a GPU.
INGOT_API bool ingot_gpu_available(void);

typedef struct ingot_device_list ingot_device_list;

// Lists the devices of every back end, best first. A back end that does not work is not an error.
INGOT_API ingot_status ingot_device_list_new(ingot_device_list **list);
INGOT_API void ingot_device_list_free(ingot_device_list *list);
// The device at `index`, owned by the list; NULL past the last.
INGOT_API const ingot_device_info *ingot_device_list_entry(const ingot_device_list *list,
                                                           int index);
// Explains why a back end has no device, or only an emulated one while a GPU goes unused. Each text
// has the form "name: the reason and the remedy". Returns NULL past the last.
INGOT_API const char *ingot_device_list_problem(const ingot_device_list *list, int index);

typedef struct ingot_device_desc {
    // "auto"; a back end, optionally with ":N"; an index from the list; or part of a name in any
    // letter case. NULL reads INGOT_DEVICE from the environment, and failing that is "auto".
    // A device that is named is used or refused, never swapped for another. If "auto" takes the CPU
    // although the machine has a GPU, it logs a warning with the reason and the remedy.
    const char *name;
    // The maximum number of CPU threads. 0 is one for each core, and 1 uses only the calling
    // thread.
    int threads;
    // Avoids a vendor library's faster kernels where they may not give the same bits on every run.
    // Ingot's own kernels are always deterministic.
    bool deterministic;
    // On vulkan, Ingot tests a GPU's matrix units when it first opens that GPU with a driver, and
    // avoids them if they are wrong or slow. This repeats the test, ignoring the cached verdict.
    bool recheck;
    INGOT_RESERVED;
} ingot_device_desc;

INGOT_API ingot_status ingot_device_open(const ingot_device_desc *desc, ingot_device **device);
// Adds a reference, which a second owner closes separately. Returns `device`.
INGOT_API ingot_device *ingot_device_hold(ingot_device *device);
// Releases the caller's reference. The device lives on until the last store or buffer on it is
// freed.
INGOT_API void ingot_device_close(ingot_device *device);

// A completion callback. It runs on a library thread, where ingot_error_message() has the reason
// for a failure. It may call the library, but not to free its request or the last reference to its
// device.
typedef void (*ingot_done_fn)(void *user, ingot_status status);

// A listing or opening of devices that runs in the background.
typedef struct ingot_request ingot_request;

// As ingot_device_list_new and ingot_device_open, but they return at once. `*list` or `*device`
// must stay valid, and is set when the request ends; the caller then owns it. `done` is optional.
INGOT_API ingot_status ingot_device_list_later(ingot_device_list **list, ingot_done_fn done,
                                               void *user, ingot_request **request);
INGOT_API ingot_status ingot_device_open_later(const ingot_device_desc *desc, ingot_device **device,
                                               ingot_done_fn done, void *user,
                                               ingot_request **request);
// Returns the request's status, or INGOT_ERROR_TIMEOUT after `seconds`. 0 polls, and INFINITY waits
// without limit.
INGOT_API ingot_status ingot_request_wait(ingot_request *request, double seconds);
// Waits until the request has ended and its `done` has returned, and then frees it.
INGOT_API void ingot_request_free(ingot_request *request);

// Owned by the device.
INGOT_API const ingot_device_info *ingot_device_get_info(const ingot_device *device);

typedef struct ingot_device_memory {
    uint64_t allocated_bytes; // held now by stores and plans
    uint64_t peak_bytes;      // the highest value of allocated_bytes so far
    uint64_t allocations;     // made since the device was opened
    uint64_t free_bytes;      // what could still be allocated, by the system's estimate
    uint64_t host_bytes;      // host memory that offloading holds, which the others do not count
    INGOT_RESERVED_LESS(1);
} ingot_device_memory;

INGOT_API ingot_device_memory ingot_device_get_memory(ingot_device *device);

// Waits for everything submitted so far.
INGOT_API ingot_status ingot_device_wait(ingot_device *device);

// A fence: a point in a device's queue of work. It needs no freeing, and may be waited for many
// times.
typedef uint64_t ingot_ticket;

// Gives a ticket for everything submitted so far, and returns at once.
INGOT_API ingot_status ingot_device_mark(ingot_device *device, ingot_ticket *ticket);
// Gives INGOT_ERROR_TIMEOUT if that work has not ended within `seconds`: 0 polls, and INFINITY
// waits for as long as it takes.
INGOT_API ingot_status ingot_device_wait_for(ingot_device *device, ingot_ticket ticket,
                                             double seconds);
// Returns at once, and calls `done` when that work has ended and its reads are complete. A device's
// callbacks run one at a time, in the order requested, and all before the device closes.
INGOT_API ingot_status ingot_device_call_when(ingot_device *device, ingot_ticket ticket,
                                              ingot_done_fn done, void *user);

INGOT_END_DECLS

#endif
