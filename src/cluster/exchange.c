// Without NCCL, the calling thread carries out each collective when the next is started. The device
// has its next work by then, so the two overlap, and MPI needs no thread to make progress.
#include "cluster/exchange.h"

#include "base/memory.h"
#include "cluster/nccl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct ig_exchange {
    ingot_cluster *cluster;
    ingot_device *device;
    ig_nccl *nccl;
    bool in_place; // on the CPU, MPI works on the device's own memory
    IG_ARRAY(char) staging;
    uint64_t started;
    struct {
        ig_collective what;
        ig_view view; // absent if nothing is pending
        ig_ticket ready;
    } pending;
};

ingot_status ig_exchange_new(ingot_cluster *cluster, ingot_device *device, ig_exchange **made) {
    *made = NULL;
    ig_exchange *exchange = ig_allocate(1, sizeof *exchange);
    if (!exchange)
        return INGOT_ERROR_MEMORY;
    *exchange = (ig_exchange){cluster, device};
    ingot_status status = ig_nccl_new(cluster, device, &exchange->nccl);
    exchange->in_place = !strcmp(ingot_device_get_info(device)->backend, "cpu");
    if (status) {
        ig_exchange_free(exchange);
        return status;
    }
    ig_log(INGOT_LOG_INFO, "gradients are summed by %s", exchange->nccl ? "NCCL" : "MPI");
    *made = exchange;
    return INGOT_OK;
}

void ig_exchange_free(ig_exchange *exchange) {
    if (!exchange)
        return;
    if (exchange->pending.view.buffer) // a read may still be on its way to `staging`
        (void)ig_device_wait(exchange->device, exchange->pending.ready, INFINITY);
    ig_nccl_free(exchange->nccl);
    free(exchange->staging.items);
    free(exchange);
}

// The part of `view` that this rank owns, if `only_own`; and its place in the staging memory.
static char *staged(const ig_exchange *exchange, bool only_own, ig_view *view) {
    const ingot_cluster_info *info = &exchange->cluster->info;
    size_t size = ingot_dtype_size(view->dtype);
    ig_portion part =
        ig_portion_of(view->bytes / size, only_own ? info->rank : 0, only_own ? info->ranks : 1);
    *view = ig_subview(*view, part.first, part.count);
    return exchange->staging.items + part.first * size;
}

static ingot_status complete(ig_exchange *exchange) {
    ig_view view = exchange->pending.view;
    ig_collective what = exchange->pending.what;
    if (!view.buffer)
        return INGOT_OK;
    exchange->pending.view = (ig_view){0};
    IG_TRY(ig_device_wait(exchange->device, exchange->pending.ready, INFINITY));
    size_t size = ingot_dtype_size(view.dtype);
    if (exchange->in_place) {
        uintptr_t address = ig_buffer_handles(exchange->device, view.buffer).address + view.offset;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): on the CPU, that is what an address is
        return ig_cluster_run(exchange->cluster, what, (void *)address, view.bytes / size, size);
    }
    IG_TRY(
        ig_cluster_run(exchange->cluster, what, exchange->staging.items, view.bytes / size, size));
    const char *result = staged(exchange, what == IG_REDUCE_SCATTER, &view);
    return ig_device_write(exchange->device, view, result);
}

ingot_status ig_exchange_start(ig_exchange *exchange, ig_collective what, ig_view view) {
    ig_ticket ready;
    IG_TRY(ig_device_mark(exchange->device, &ready)); // which sets the work going
    exchange->started++;
    if (exchange->nccl)
        return ig_nccl_start(exchange->nccl, what, view);
    IG_TRY(complete(exchange));
    if (!exchange->in_place) {
        IG_TRY(IG_RESERVE(&exchange->staging, view.bytes));
        ig_view sent = view;
        char *place = staged(exchange, what == IG_ALL_GATHER, &sent);
        IG_TRY(ig_device_read_later(exchange->device, sent, place, &ready));
    }
    exchange->pending.what = what;
    exchange->pending.view = view;
    exchange->pending.ready = ready;
    return INGOT_OK;
}

uint64_t ig_exchange_count(const ig_exchange *exchange) {
    return exchange->started;
}

ingot_status ig_exchange_await(ig_exchange *exchange, uint64_t count) {
    if (exchange->nccl)
        return ig_nccl_await(exchange->nccl, count);
    return count == exchange->started ? complete(exchange) : INGOT_OK;
}

ingot_status ig_exchange_finish(ig_exchange *exchange) {
    return ig_exchange_await(exchange, exchange->started);
}
