#include "cluster/nccl.h"

#include "base/memory.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

enum { NCCL_SUM = 0, NCCL_BYTE = 1, NCCL_F32 = 7, STREAM_NON_BLOCKING = 1, EVENT_UNTIMED = 2 };
// Any priority beyond the highest is taken as that. Collectives then get processors ahead of the
// backward pass, which would otherwise keep every rank waiting.
enum { HIGHEST_PRIORITY = -100 };

typedef struct meeting {
    char bytes[128]; // an ncclUniqueId
} meeting;

// A uint64_t is an address on the GPU, and a last pointer a stream.
// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxPushCurrent_v2, (void *))                                                               \
    X(cuCtxPopCurrent_v2, (void **))                                                               \
    X(cuCtxGetDevice, (int *))                                                                     \
    X(cuDeviceGetUuid_v2, (void *, int))                                                           \
    X(cuStreamCreateWithPriority, (void **, unsigned, int))                                        \
    X(cuStreamDestroy_v2, (void *))                                                                \
    X(cuStreamWaitEvent, (void *, void *, unsigned))                                               \
    X(cuEventCreate, (void **, unsigned))                                                          \
    X(cuEventDestroy_v2, (void *))                                                                 \
    X(cuEventRecord, (void *, void *))
#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetUniqueId, (meeting *))                                                                \
    X(ncclCommInitRank, (void **, int, meeting, int))                                              \
    X(ncclCommDestroy, (void *))                                                                   \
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
    void *communicator, *stream, *event;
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

typedef struct uuid {
    char bytes[16];
} uuid;

static ingot_status identify(const ig_nccl *nccl, uuid *gpu) {
    int device;
    IG_TRY(DRIVER(cuCtxGetDevice, &device));
    return DRIVER(cuDeviceGetUuid_v2, gpu, device);
}

// NCCL refuses two ranks on one GPU. Each rank compares its own with all others.
static ingot_status check_alone_on_gpu(ingot_cluster *cluster, const ig_nccl *nccl, uuid own) {
    uuid(*all)[IG_PART_ALIGNMENT / sizeof(uuid)] = ig_allocate((size_t)nccl->ranks, sizeof *all);
    ingot_status status = ingot_cluster_agree(cluster, all ? INGOT_OK : INGOT_ERROR_MEMORY);
    if (all && !status) {
        all[nccl->rank][0] = own;
        status = ig_cluster_run(cluster, IG_SHARE_PARTS, all, (size_t)nccl->ranks * sizeof *all, 1);
        for (int rank = 0; rank < nccl->ranks && !status; rank++)
            if (rank != nccl->rank && !memcmp(all[rank], &own, sizeof own))
                status = ig_fail(INGOT_ERROR_UNSUPPORTED, "ranks %d and %d share a GPU", nccl->rank,
                                 rank);
    }
    free(all);
    return ingot_cluster_agree(cluster, status);
}

// Gives the same on every rank.
static ingot_status check_usable(ingot_cluster *cluster, ig_nccl *nccl) {
    uuid gpu = {0};
    ingot_status status = load(nccl);
    IG_TRY(ingot_cluster_agree(cluster, status ? status : INSIDE(identify(nccl, &gpu))));
    return check_alone_on_gpu(cluster, nccl, gpu);
}

static ingot_status connect_ranks(ingot_cluster *cluster, ig_nccl *nccl) {
    meeting place = {0};
    IG_TRY(ingot_cluster_agree(cluster, nccl->rank ? INGOT_OK : NCCL(ncclGetUniqueId, &place)));
    IG_TRY(ingot_cluster_broadcast(cluster, &place, sizeof place));
    IG_TRY(NCCL(ncclCommInitRank, &nccl->communicator, nccl->ranks, place, nccl->rank));
    IG_TRY(
        DRIVER(cuStreamCreateWithPriority, &nccl->stream, STREAM_NON_BLOCKING, HIGHEST_PRIORITY));
    return DRIVER(cuEventCreate, &nccl->event, EVENT_UNTIMED);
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
    ingot_status status = INSIDE(connect_ranks(cluster, nccl));
    if (status == INGOT_OK)
        *made = nccl;
    else
        ig_nccl_free(nccl);
    return status;
}

void ig_nccl_free(ig_nccl *nccl) {
    if (nccl && nccl->cuCtxPushCurrent_v2(nccl->own.device) == 0) {
        if (nccl->communicator)
            nccl->ncclCommDestroy(nccl->communicator);
        if (nccl->event)
            nccl->cuEventDestroy_v2(nccl->event);
        if (nccl->stream)
            nccl->cuStreamDestroy_v2(nccl->stream);
        leave(nccl, INGOT_OK);
    }
    free(nccl);
}

// What is added to `later` from now on waits for what `earlier` holds now.
static ingot_status order(const ig_nccl *nccl, void *earlier, void *later) {
    IG_TRY(DRIVER(cuEventRecord, nccl->event, earlier));
    return DRIVER(cuStreamWaitEvent, later, nccl->event, 0);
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

// NCCL's parts are all of one size, as ours are but in a segment's last bucket.
static ingot_status start(const ig_nccl *nccl, ig_collective what, ig_view view) {
    IG_TRY(order(nccl, nccl->own.queue, nccl->stream));
    uint64_t address = ig_buffer_handles(nccl->device, view.buffer).address + view.offset;
    size_t size = ingot_dtype_size(view.dtype);
    uint64_t count = view.bytes / size;
    uint64_t each = ig_portion_of(count, 0, nccl->ranks).count;
    uint64_t own = address + each * size * (uint64_t)nccl->rank;
    bool even = each * (uint64_t)nccl->ranks == count;
    if (what == IG_BROADCAST)
        return broadcast(nccl, address, view.bytes, 0);
    if (what == IG_SHARE_PARTS && !even)
        return share_uneven_parts(nccl, address, count, size);
    if (what == IG_SHARE_PARTS)
        return NCCL(ncclAllGather, own, address, each * size, NCCL_BYTE, nccl->communicator,
                    nccl->stream);
    if (what == IG_SUM_PARTS && even)
        return NCCL(ncclReduceScatter, address, own, each, NCCL_F32, NCCL_SUM, nccl->communicator,
                    nccl->stream);
    return NCCL(ncclAllReduce, address, address, count, NCCL_F32, NCCL_SUM, nccl->communicator,
                nccl->stream);
}

ingot_status ig_nccl_start(ig_nccl *nccl, ig_collective what, ig_view view) {
    return INSIDE(start(nccl, what, view));
}

ingot_status ig_nccl_finish(ig_nccl *nccl) {
    return INSIDE(order(nccl, nccl->stream, nccl->own.queue));
}
