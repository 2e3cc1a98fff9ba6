#include "failures/sweep.h"

#include "base/error.h"
#include "base/random.h"
#include "device/backend.h"

#include <execinfo.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLACES = 1 << 16, FEW_FRAMES = 6, MOST_FRAMES = 32 };

// Only the sweep's own thread fails, which keeps the order of the calls the same in every run.
static _Thread_local bool armed;
static failure wanted;
static bool struck;
static int reach, depth;
static uint64_t places[MOST_PLACES];
static void *frames[MOST_FRAMES];

static bool is_new(uint64_t place) {
    size_t slot = place % MOST_PLACES;
    while (places[slot] && places[slot] != place)
        slot = (slot + 1) % MOST_PLACES;
    bool unseen = !places[slot];
    places[slot] = place;
    return unseen;
}

__attribute__((noinline)) bool is_struck(failure kind) {
    if (!armed || kind != wanted)
        return false;
    if (struck)
        return kind == DEVICE_LOST || kind == DRIVER_LOST;
    depth = backtrace(frames, reach);
    struck = is_new(ig_hash(1, frames, (size_t)depth * sizeof *frames));
    return struck;
}

// The linker's --wrap sends the library's calls here.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t bytes);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *old, size_t bytes);
int __wrap_fsync(int descriptor);

// Thousands of runs would otherwise wait for the disk.
int __wrap_fsync(int descriptor) {
    (void)descriptor;
    return 0;
}

void *__wrap_calloc(size_t count, size_t size) {
    return is_struck(HOST_MEMORY) ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t bytes) {
    return is_struck(HOST_MEMORY) ? NULL : __real_realloc(old, bytes);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void *allocate_json(size_t bytes) {
    return is_struck(HOST_MEMORY) ? NULL : malloc(bytes);
}

static const ig_backend *real;

#define UNLESS(kind, status, text, call) (is_struck(kind) ? ig_fail(status, text) : real->call)
#define UNLESS_FULL(call) UNLESS(DEVICE_MEMORY, INGOT_ERROR_MEMORY, "out of device memory", call)
#define UNLESS_LOST(call) UNLESS(DEVICE_LOST, INGOT_ERROR_DEVICE, "the device was lost", call)

static ingot_status buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    return UNLESS_FULL(buffer_new(device, bytes, buffer));
}

static ingot_status host_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer) {
    return UNLESS_FULL(host_buffer_new(device, bytes, buffer));
}

static ingot_status program_new(ingot_device *device, const ig_launch *launches, size_t count,
                                ig_recording **program) {
    return UNLESS_FULL(program_new(device, launches, count, program));
}

static ingot_status write_view(ingot_device *device, ig_view to, const void *data) {
    return UNLESS_LOST(write(device, to, data));
}

static ingot_status read_view(ingot_device *device, ig_view from, void *data) {
    return UNLESS_LOST(read(device, from, data));
}

static ingot_status submit(ingot_device *device, ig_recording *program) {
    return UNLESS_LOST(submit(device, program));
}

static ingot_status wait_for(ingot_device *device, ig_ticket ticket, double seconds) {
    return UNLESS_LOST(wait(device, ticket, seconds));
}

static ingot_device *open_intercepted(const char *name, failure kind) {
    static ig_backend failing;
    ingot_device *device;
    assert_ok(ingot_device_open(&(ingot_device_desc){name, .threads = 1}, &device));
    real = device->backend;
    failing = *real;
    failing.buffer_new = buffer_new;
    failing.host_buffer_new = host_buffer_new;
    failing.program_new = program_new;
    failing.write = write_view;
    failing.read = read_view;
    failing.submit = submit;
    failing.wait = wait_for;
    device->backend = &failing;
    assert_true(kind < DRIVER_MEMORY || intercept_vulkan(device));
    return device;
}

static int open_files(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 64; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

static void judge(ingot_status status, const ingot_device *device, uint64_t held) {
    bool lost = wanted == DEVICE_LOST || wanted == DRIVER_LOST;
    const char *message = ingot_error_message();
    bool clear = status == (lost ? INGOT_ERROR_DEVICE : INGOT_ERROR_MEMORY) &&
                 strstr(message, lost ? "lost" : "memory");
    bool freed =
        device->memory.allocated_bytes == held && !device->memory.host_bytes && device->holds == 1;
    if ((status == INGOT_OK || (struck && clear)) && freed)
        return;
    backtrace_symbols_fd(frames, depth, 2);
    require(freed, "it left memory or a hold on the device, after: %s", message);
    require(false, "status %d: %s", status, message);
}

void sweep(const char *name, failure kind, job work, int least) {
    json_set_alloc_funcs(allocate_json, free);
    memset(places, 0, sizeof places);
    wanted = kind;
    bool brief = work.slow && kind == HOST_MEMORY && !getenv("INGOT_TEST_THOROUGH");
    reach = brief ? FEW_FRAMES : MOST_FRAMES;
    int found = 0;
    do {
        if (work.prepare)
            work.prepare();
        ingot_device *device = open_intercepted(name, kind);
        int files = open_files();
        uint64_t held = device->memory.allocated_bytes;
        struck = false;
        armed = true;
        ingot_status status = work.run(device);
        armed = false;
        judge(status, device, held);
        assert_true(kind >= DRIVER_MEMORY || open_files() == files); // a driver keeps some
        if (work.check)
            work.check(status);
        ingot_device_close(device);
        found += struck;
        assert_true(found < MOST_PLACES / 2);
    } while (struck);
    print_message("%d places failed in turn\n", found);
    assert_true(found >= least);
}
