// Listing and opening devices on a thread, since a driver can take seconds to start.
#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"
#include "ingot/device.h"

#include <stdio.h>
#include <stdlib.h>

struct ingot_request {
    ingot_device_desc desc; // owns its name
    ingot_device_list **list;
    ingot_device **device; // if it is not for a list
    ingot_done_fn done;
    void *user;

    ig_thread thread;
    ig_mutex lock;
    ig_condition changed;
    bool ended;
    ingot_status status;
    char message[IG_MESSAGE_SIZE];
};

static void *work(void *context) {
    ingot_request *request = context;
    ingot_status status = request->list ? ingot_device_list_new(request->list)
                                        : ingot_device_open(&request->desc, request->device);
    ig_lock(&request->lock);
    request->ended = true;
    request->status = status;
    snprintf(request->message, sizeof request->message, "%s", ingot_error_message());
    ig_condition_wake_all(&request->changed);
    ig_unlock(&request->lock);
    if (request->done)
        request->done(request->user, status);
    return NULL;
}

static void destroy(ingot_request *request) {
    ig_condition_destroy(&request->changed);
    ig_mutex_destroy(&request->lock);
    free((char *)request->desc.name);
    free(request);
}

static ingot_status start(const ingot_request *job, ingot_request **started) {
    ingot_request *request = ig_duplicate(job, sizeof *job);
    if (!request)
        return INGOT_ERROR_MEMORY;
    ig_mutex_init(&request->lock);
    ig_condition_init(&request->changed);
    request->desc.name = job->desc.name ? ig_format("%s", job->desc.name) : NULL;
    ingot_status status = job->desc.name && !request->desc.name
                              ? INGOT_ERROR_MEMORY
                              : ig_thread_start(&request->thread, work, request);
    if (status == INGOT_OK)
        *started = request;
    else
        destroy(request);
    return status;
}

ingot_status ingot_device_list_later(ingot_device_list **list, ingot_done_fn done, void *user,
                                     ingot_request **request) {
    if (!list || !request)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_device_list_later: `list` or `request` is NULL");
    *list = NULL;
    *request = NULL;
    return start(&(ingot_request){.list = list, .done = done, .user = user}, request);
}

ingot_status ingot_device_open_later(const ingot_device_desc *desc, ingot_device **device,
                                     ingot_done_fn done, void *user, ingot_request **request) {
    if (!device || !request)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_device_open_later: `device` or `request` is NULL");
    *device = NULL;
    *request = NULL;
    ingot_request job = {.device = device, .done = done, .user = user};
    if (desc)
        job.desc = *desc;
    return start(&job, request);
}

ingot_status ingot_request_wait(ingot_request *request, double seconds) {
    if (!request || !(seconds >= 0))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_request_wait: the request is NULL, or the time is negative");
    double deadline = ig_seconds() + seconds;
    ig_lock(&request->lock);
    for (double left; !request->ended && (left = deadline - ig_seconds()) > 0;)
        ig_condition_wait_for(&request->changed, &request->lock, left);
    bool ended = request->ended;
    ig_unlock(&request->lock);
    if (!ended)
        return ig_fail(INGOT_ERROR_TIMEOUT, "the drivers are still starting");
    return request->status ? ig_fail(request->status, "%s", request->message) : INGOT_OK;
}

void ingot_request_free(ingot_request *request) {
    if (!request)
        return;
    ig_thread_join(request->thread);
    destroy(request);
}
