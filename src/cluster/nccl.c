#include "cluster/nccl.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NCCL_SUM = 0, NCCL_BYTE = 1, NCCL_F32 = 7, STREAM_NON_BLOCKING = 1, EVENT_UNTIMED = 2 };
// Any priority beyond the highest is taken as that. Collectives then get processors ahead of the
// backward pass, which would otherwise keep every rank waiting.
enum { HIGHEST_PRIORITY = -100 };
enum {
    NCCL_IN_PROGRESS = 7,
    POLLS_A_SECOND = 20,
    // With no more collectives than this under way, the driver's queue has room, so that starting
    // one never blocks behind one that is stuck.
    MOST_UNDER_WAY = 32,
};

typedef struct meeting {
    char bytes[128]; // an ncclUniqueId
} meeting;

// A uint64_t is an address on the GPU, and a last pointer a stream.
// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxPushCurrent_v2, (void *))                                                               \
    X(cuCtxPopCurrent_v2, (void **))                                                               \
    X(cuStreamCreateWithPriority, (void **, unsigned, int))                                        \
    X(cuStreamDestroy_v2, (void *))                                                                \
    X(cuStreamWaitEvent, (void *, void *, unsigned))                                               \
    X(cuEventCreate, (void **, unsigned))                                                          \
    X(cuEventDestroy_v2, (void *))                                                                 \
    X(cuEventSynchronize, (void *))                                                                \
    X(cuEventRecord, (void *, void *))
#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetUniqueId, (meeting *))                                                                \
    X(ncclCommInitRank, (void **, int, meeting, int))                                              \
    X(ncclCommDestroy, (void *))                                                                   \
    X(ncclCommAbort, (void *))                                                                     \
    X(ncclCommGetAsyncError, (void *, int *))                                                      \
    X(ncclGroupStart, (void))                                                                      \
    X(ncclGroupEnd, (void))                                                                        \
    X(ncclAllReduce, (uint64_t, uint64_t, size_t, int, int, void *, void *))                       \
    X(ncclReduceScatter, (uint64_t, uint64_t, size_t, int, int, void *, void *))                   \
    X(ncclAllGather, (uint64_t, uint64_t, size_t, int, void *, void *))                            \
    X(ncclBroadcast, (uint64_t, uint64_t, size_t, int, int, void *, void *))
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a field
#define POINTER(name, parameters) int(*name) parameters;

struct ig_nccl {
    DRIVER_FUNCTIONS(POINTER)
    NCCL_FUNCTIONS(POINTER)
    const char *(*ncclGetErrorString)(int);
    ingot_device *device;
    ingot_device_handles own; // the device's context and stream
    int rank, ranks;
    void *stream, *event;
    void *ends[MOST_UNDER_WAY]; // events after the latest collectives, used in turn
    size_t started;

    // NCCL reports a network fault only to those who ask, and its kernels then never end. The host
    // can get stuck behind them in almost any call to the driver, so a thread of its own asks.
    ig_thread watchdog;
    bool watched, closing;
    ig_condition closed;
    ig_mutex lock;      // around every use of the communicator, and of `closing`
    void *communicator; // NULL once it has been aborted
    char failure[IG_MESSAGE_SIZE];
};

static ingot_status check_driver(int result, const char *function) {
    return result ? ig_fail(INGOT_ERROR_DEVICE, "%s failed with CUDA error %d", function, result)
                  : INGOT_OK;
}

static ingot_status check_nccl(const ig_nccl *nccl, int result, const char *function) {
    return result ? ig_fail(INGOT_ERROR_DEVICE, "%s failed: %s; NCCL_DEBUG=WARN tells more",
                            function, nccl->ncclGetErrorString(result))
                  : INGOT_OK;
}

#define DRIVER(function, ...) check_driver(nccl->function(__VA_ARGS__), #function)
#define NCCL(function, ...) check_nccl(nccl, nccl->function(__VA_ARGS__), #function)

static ingot_status leave(const ig_nccl *nccl, ingot_status status) {
    void *context;
    nccl->cuCtxPopCurrent_v2(&context);
    return status;
}

// Makes the device's context current for the length of a call.
#define INSIDE(call)                                                                               \
    (DRIVER(cuCtxPushCurrent_v2, nccl->own.device) ? INGOT_ERROR_DEVICE : leave(nccl, call))

#define FIND(name, parameters)                                                                     \
    if (!library || !ig_library_function(library, #name, &nccl->name))                             \
        missing = #name;

static ingot_status load(ig_nccl *nccl) {
    const char *missing = NULL;
    void *library = ig_library_open((const char *[]){"libcuda.so.1", NULL});
    DRIVER_FUNCTIONS(FIND)
    const char *named = ig_environment("INGOT_NCCL");
    library = ig_library_open((const char *[]){named ? named : "libnccl.so.2", NULL});
    if (!library)
        return ig_fail_in(INGOT_ERROR_NOT_FOUND,
                          "NCCL is missing; install it, or set INGOT_NCCL to its libnccl.so.2");
    NCCL_FUNCTIONS(FIND)
    FIND(ncclGetErrorString, ())
    return missing ? ig_fail(INGOT_ERROR_UNSUPPORTED, "NCCL or the driver lacks %s", missing)
                   : INGOT_OK;
}

// Gives the same on every rank. NCCL refuses two ranks on one GPU, so each rank compares its own
// with all others.
static ingot_status check_usable(ingot_cluster *cluster, ig_nccl *nccl) {
    IG_TRY(ingot_cluster_agree(cluster, load(nccl)));
    const ingot_device_info *own = ingot_device_get_info(nccl->device);
    char(*all)[IG_SHARD_ALIGNMENT] = ig_allocate((size_t)nccl->ranks, sizeof *all);
    ingot_status status = ingot_cluster_agree(cluster, all ? INGOT_OK : INGOT_ERROR_MEMORY);
    if (all && !status) {
        memcpy(all[nccl->rank], own->uuid, sizeof own->uuid);
        status = ig_cluster_run(cluster, IG_ALL_GATHER, all, (size_t)nccl->ranks * sizeof *all, 1);
        for (int rank = 0; rank < nccl->ranks && !status; rank++)
            if (rank != nccl->rank && !memcmp(all[rank], own->uuid, sizeof own->uuid))
                status = ig_fail(INGOT_ERROR_UNSUPPORTED, "ranks %d and %d share a GPU", nccl->rank,
                                 rank);
    }
    free(all);
    return ingot_cluster_agree(cluster, status);
}

// After a failure, whose message is set. Aborting lets the work behind the collectives run on sums
// that were never finished, so the device is spoilt first, and nothing of that can be read or
// saved.
static void abort_locked(ig_nccl *nccl) {
    snprintf(nccl->failure, sizeof nccl->failure, "%s", ingot_error_message());
    ig_device_spoil(nccl->device, nccl->failure);
    nccl->ncclCommAbort(nccl->communicator);
    nccl->communicator = NULL;
}

static ingot_status check_network(const ig_nccl *nccl) {
    int result = 0;
    IG_TRY(NCCL(ncclCommGetAsyncError, nccl->communicator, &result));
    if (result == 0 || result == NCCL_IN_PROGRESS)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_DEVICE,
                   "NCCL lost touch with another rank: %s; check the network and the other ranks' "
                   "machines; NCCL_DEBUG=WARN tells more",
                   nccl->ncclGetErrorString(result));
}

static void *watch(void *context) {
    ig_nccl *nccl = context;
    bool entered = nccl->cuCtxPushCurrent_v2(nccl->own.device) == 0;
    ig_lock(&nccl->lock);
    while (nccl->communicator && !nccl->closing) {
        if (check_network(nccl) == INGOT_OK)
            ig_condition_wait_for(&nccl->closed, &nccl->lock, 1.0 / POLLS_A_SECOND);
        else
            abort_locked(nccl);
    }
    ig_unlock(&nccl->lock);
    if (entered)
        leave(nccl, INGOT_OK);
    return NULL;
}

static ingot_status connect_ranks(ingot_cluster *cluster, ig_nccl *nccl) {
    meeting place = {0};
    IG_TRY(ingot_cluster_agree(cluster, nccl->rank ? INGOT_OK : NCCL(ncclGetUniqueId, &place)));
    IG_TRY(ingot_cluster_broadcast(cluster, &place, sizeof place));
    IG_TRY(NCCL(ncclCommInitRank, &nccl->communicator, nccl->ranks, place, nccl->rank));
    IG_TRY(
        DRIVER(cuStreamCreateWithPriority, &nccl->stream, STREAM_NON_BLOCKING, HIGHEST_PRIORITY));
    IG_TRY(DRIVER(cuEventCreate, &nccl->event, EVENT_UNTIMED));
    for (int i = 0; i < MOST_UNDER_WAY; i++)
        IG_TRY(DRIVER(cuEventCreate, &nccl->ends[i], EVENT_UNTIMED));
    IG_TRY(ig_thread_start(&nccl->watchdog, watch, nccl));
    nccl->watched = true;
    return INGOT_OK;
}

ingot_status ig_nccl_new(ingot_cluster *cluster, ingot_device *device, ig_nccl **made) {
    *made = NULL;
    double others = strcmp(ingot_device_get_info(device)->backend, "cuda") != 0;
    IG_TRY(ingot_cluster_sum(cluster, &others, 1));
    if (others > 0)
        return INGOT_OK;
    ig_nccl *nccl = ig_allocate(1, sizeof *nccl);
    if (!nccl)
        return INGOT_ERROR_MEMORY;
    nccl->device = device;
    nccl->own = ingot_device_get_handles(device);
    nccl->rank = cluster->info.rank;
    nccl->ranks = cluster->info.ranks;
    if (check_usable(cluster, nccl) != INGOT_OK) {
        ig_log(INGOT_LOG_WARNING, "gradients take the slow way, through host memory: %s",
               ingot_error_message());
        free(nccl);
        return INGOT_OK;
    }
    ig_mutex_init(&nccl->lock);
    ig_condition_init(&nccl->closed);
    ingot_status status = INSIDE(connect_ranks(cluster, nccl));
    if (status == INGOT_OK)
        *made = nccl;
    else
        ig_nccl_free(nccl);
    return status;
}

// The last collective may be the one that gets stuck, so the watchdog stays until that has ended.
static void stop_watching(ig_nccl *nccl) {
    if (nccl->started > 0)
        nccl->cuEventSynchronize(nccl->ends[(nccl->started - 1) % MOST_UNDER_WAY]);
    ig_lock(&nccl->lock);
    nccl->closing = true;
    ig_condition_wake_all(&nccl->closed);
    ig_unlock(&nccl->lock);
    ig_thread_join(nccl->watchdog);
}

void ig_nccl_free(ig_nccl *nccl) {
    if (!nccl)
        return;
    bool entered = nccl->cuCtxPushCurrent_v2(nccl->own.device) == 0;
    if (nccl->watched)
        stop_watching(nccl);
    if (entered) {
        if (nccl->communicator)
            nccl->ncclCommDestroy(nccl->communicator);
        if (nccl->event)
            nccl->cuEventDestroy_v2(nccl->event);
        for (int i = 0; i < MOST_UNDER_WAY && nccl->ends[i]; i++)
            nccl->cuEventDestroy_v2(nccl->ends[i]);
        if (nccl->stream)
            nccl->cuStreamDestroy_v2(nccl->stream);
        leave(nccl, INGOT_OK);
    }
    ig_condition_destroy(&nccl->closed);
    ig_mutex_destroy(&nccl->lock);
    free(nccl);
}

static ingot_status broadcast(const ig_nccl *nccl, uint64_t address, size_t bytes, int root) {
    return NCCL(ncclBroadcast, address, address, bytes, NCCL_BYTE, root, nccl->communicator,
                nccl->stream);
}

static ingot_status share_uneven_parts(const ig_nccl *nccl, uint64_t address, uint64_t count,
                                       size_t size) {
    IG_TRY(check_nccl(nccl, nccl->ncclGroupStart(), "ncclGroupStart"));
    ingot_status status = INGOT_OK;
    for (int rank = 0; rank < nccl->ranks && !status; rank++) {
        ig_portion part = ig_portion_of(count, rank, nccl->ranks);
        if (part.count > 0)
            status = broadcast(nccl, address + part.first * size, part.count * size, rank);
    }
    int result = nccl->ncclGroupEnd();
    return status ? status : check_nccl(nccl, result, "ncclGroupEnd");
}

// NCCL's shards are all of one size, as ours are but in a segment's last bucket.
static ingot_status enqueue(const ig_nccl *nccl, ig_collective what, ig_view view) {
    uint64_t address = ig_buffer_handles(nccl->device, view.buffer).address + view.offset;
    size_t size = ingot_dtype_size(view.dtype);
    uint64_t count = view.bytes / size;
    uint64_t each = ig_portion_of(count, 0, nccl->ranks).count;
    uint64_t own = address + each * size * (uint64_t)nccl->rank;
    bool even = each * (uint64_t)nccl->ranks == count;
    if (what == IG_BROADCAST)
        return broadcast(nccl, address, view.bytes, 0);
    if (what == IG_ALL_GATHER && !even)
        return share_uneven_parts(nccl, address, count, size);
    if (what == IG_ALL_GATHER)
        return NCCL(ncclAllGather, own, address, each * size, NCCL_BYTE, nccl->communicator,
                    nccl->stream);
    if (what == IG_REDUCE_SCATTER && even)
        return NCCL(ncclReduceScatter, address, own, each, NCCL_F32, NCCL_SUM, nccl->communicator,
                    nccl->stream);
    return NCCL(ncclAllReduce, address, address, count, NCCL_F32, NCCL_SUM, nccl->communicator,
                nccl->stream);
}

static ingot_status start(ig_nccl *nccl, ig_collective what, ig_view view) {
    void *end = nccl->ends[nccl->started % MOST_UNDER_WAY];
    if (nccl->started >= MOST_UNDER_WAY)
        IG_TRY(DRIVER(cuEventSynchronize, end));
    IG_TRY(DRIVER(cuEventRecord, nccl->event, nccl->own.queue));
    IG_TRY(DRIVER(cuStreamWaitEvent, nccl->stream, nccl->event, 0));
    ig_lock(&nccl->lock);
    ingot_status status = nccl->communicator ? enqueue(nccl, what, view)
                                             : ig_fail(INGOT_ERROR_DEVICE, "%s", nccl->failure);
    if (status && nccl->communicator)
        abort_locked(nccl);
    ig_unlock(&nccl->lock);
    IG_TRY(status);
    nccl->started++;
    return DRIVER(cuEventRecord, end, nccl->stream);
}

ingot_status ig_nccl_start(ig_nccl *nccl, ig_collective what, ig_view view) {
    return INSIDE(start(nccl, what, view));
}

// One whose event has been used again has ended, since `start` waited for it first.
ingot_status ig_nccl_await(ig_nccl *nccl, uint64_t count) {
    if (count == 0 || count + MOST_UNDER_WAY <= nccl->started)
        return INGOT_OK;
    return INSIDE(
        DRIVER(cuStreamWaitEvent, nccl->own.queue, nccl->ends[(count - 1) % MOST_UNDER_WAY], 0));
}
