// Programs. A back end records each stretch of launches between two transfers, and submitting
// starts each transfer in its place. The device's queue waits for a transfer only when it comes to
// a launch that depends on it, so the transfer overlaps all the launches before that one.
#include "device/backend.h"

#include "base/memory.h"
#include "base/system.h"

#include <stdlib.h>

typedef struct transfer {
    ig_launch launch;
    ig_transfer *own; // the back end's, if it has queues for transfers and there is no mover
    uint64_t ticket;  // a mover's
    bool under_way;
} transfer;

// A recording to submit, or else a transfer to start or to wait for.
typedef struct step {
    size_t launch; // the number of its first
    ig_recording *recording;
    transfer *transfer;
    bool waits;
} step;

struct ig_program {
    IG_ARRAY(step) steps;
    transfer *transfers;
    size_t transfer_count;
};

// ---- Recording

typedef struct recorder {
    ingot_device *device;
    ig_program *program;
    ig_launch *launches;
    size_t first;  // of the launches that are not yet recorded
    size_t oldest; // no transfer before this one is under way
} recorder;

static void place_barriers(ig_launch *launches, size_t count) {
    enum { MOST_TOGETHER = 32 }; // keeps the search linear; so many launches fill any device
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        bool barrier = i - first == MOST_TOGETHER;
        for (size_t earlier = first; !barrier && earlier < i; earlier++)
            barrier = ig_launch_depends(&launches[i], &launches[earlier]);
        launches[i].barrier = barrier;
        if (barrier)
            first = i;
    }
}

static ingot_status record_up_to(recorder *r, size_t end) {
    size_t first = r->first;
    r->first = end;
    IG_TRY(IG_PUSH(&r->program->steps, (step){first}));
    place_barriers(r->launches + first, end - first);
    return IG_LOCKED(r->device, program_new, r->launches + first, end - first,
                     &r->program->steps.items[r->program->steps.count - 1].recording);
}

static ingot_status add_step(recorder *r, size_t before, step next) {
    if (before > r->first)
        IG_TRY(record_up_to(r, before));
    return IG_PUSH(&r->program->steps, next);
}

// Waits for the transfers that `launch` depends on, or for all if it is NULL. A back end's end in
// order in each direction, so waiting for the latest covers the others.
static ingot_status add_waits(recorder *r, size_t before, const ig_launch *launch) {
    ig_program *program = r->program;
    bool covered[2] = {false, false};
    for (size_t i = program->transfer_count; i > r->oldest; i--) {
        transfer *t = &program->transfers[i - 1];
        bool ordered = !t->launch.transfer.mover, outward = t->launch.transfer.outward;
        if (ordered && covered[outward])
            t->under_way = false;
        if (!t->under_way || (launch && !ig_launch_depends(launch, &t->launch)))
            continue;
        t->under_way = false;
        covered[outward] |= ordered;
        IG_TRY(add_step(r, before, (step){before, .transfer = t, .waits = true}));
    }
    while (r->oldest < program->transfer_count && !program->transfers[r->oldest].under_way)
        r->oldest++;
    return INGOT_OK;
}

static ingot_status add_transfer(recorder *r, size_t number) {
    ingot_device *device = r->device;
    transfer *t = &r->program->transfers[r->program->transfer_count++];
    *t = (transfer){r->launches[number], .under_way = true};
    IG_TRY(add_step(r, number, (step){number, .transfer = t}));
    r->first = number + 1;
    if (t->launch.transfer.mover || !device->backend->transfers)
        return INGOT_OK;
    return IG_LOCKED(device, transfers->make, &t->launch, &t->own);
}

static ingot_status record(recorder *r, size_t count) {
    size_t transfers = 0;
    for (size_t i = 0; i < count; i++)
        transfers += r->launches[i].kind == IG_LAUNCH_TRANSFER;
    r->program->transfers = ig_allocate(transfers, sizeof(transfer));
    if (!r->program->transfers)
        return INGOT_ERROR_MEMORY;
    if (r->device->backend->tune)
        IG_TRY(IG_LOCKED(r->device, tune, r->launches, count));
    for (size_t i = 0; i < count; i++) {
        IG_TRY(add_waits(r, i, &r->launches[i]));
        if (r->launches[i].kind == IG_LAUNCH_TRANSFER)
            IG_TRY(add_transfer(r, i));
    }
    if (count > r->first || count == 0)
        IG_TRY(record_up_to(r, count));
    return add_waits(r, count, NULL);
}

ingot_status ig_program_new(ingot_device *device, ig_launch *launches, size_t count,
                            ig_program **program) {
    *program = ig_allocate(1, sizeof **program);
    ingot_status status =
        *program ? record(&(recorder){device, *program, launches}, count) : INGOT_ERROR_MEMORY;
    if (status != INGOT_OK) {
        ig_program_free(device, *program);
        *program = NULL;
    }
    return status;
}

void ig_program_free(ingot_device *device, ig_program *program) {
    if (!program)
        return;
    ig_lock(&device->lock);
    ig_device_drain(device);
    for (size_t i = 0; i < program->transfer_count; i++)
        if (program->transfers[i].own)
            device->backend->transfers->release(device, program->transfers[i].own);
    for (size_t i = 0; i < program->steps.count; i++)
        if (program->steps.items[i].recording)
            device->backend->program_free(device, program->steps.items[i].recording);
    ig_unlock(&device->lock);
    free(program->steps.items);
    free(program->transfers);
    free(program);
}

// ---- Running

static ingot_status start(ingot_device *device, transfer *t) {
    const ig_view *views = t->launch.views;
    ig_mover *mover = t->launch.transfer.mover;
    return mover    ? mover->start(mover, &t->launch, &t->ticket)
           : t->own ? IG_LOCKED(device, transfers->start, t->own)
                    : ig_device_copy(device, views[IG_TRANSFER_TO], views[IG_TRANSFER_FROM]);
}

static ingot_status finish(ingot_device *device, const transfer *t) {
    ig_mover *mover = t->launch.transfer.mover;
    return mover    ? mover->finish(mover, &t->launch, t->ticket)
           : t->own ? IG_LOCKED(device, transfers->finish, t->own)
                    : INGOT_OK;
}

ingot_status ig_program_submit(ingot_device *device, ig_program *program) {
    for (size_t i = 0; i < program->steps.count; i++) {
        const step *s = &program->steps.items[i];
        IG_TRY(s->recording ? IG_LOCKED(device, submit, s->recording)
               : s->waits   ? finish(device, s->transfer)
                            : start(device, s->transfer));
    }
    return INGOT_OK;
}

ingot_status ig_program_record(ingot_device *device, ig_program *program, void *commands) {
    if (!device->backend->record)
        return ig_device_refuse_sharing(device);
    if (program->transfer_count > 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "a plan that offloads or shards tensors cannot be recorded; submit it");
    return IG_LOCKED(device, record, program->steps.items->recording, commands);
}

static ingot_status time_transfer(ingot_device *device, transfer *t, double *seconds) {
    IG_TRY(ingot_device_wait(device));
    double began = ig_seconds();
    IG_TRY(start(device, t));
    IG_TRY(finish(device, t));
    IG_TRY(ingot_device_wait(device));
    *seconds = ig_seconds() - began;
    return INGOT_OK;
}

ingot_status ig_program_profile(ingot_device *device, ig_program *program, double *seconds) {
    for (size_t i = 0; i < program->steps.count; i++) {
        const step *s = &program->steps.items[i];
        if (s->recording)
            IG_TRY(IG_LOCKED(device, profile, s->recording, seconds + s->launch));
        else if (!s->waits)
            IG_TRY(time_transfer(device, s->transfer, seconds + s->launch));
    }
    return INGOT_OK;
}

ingot_status ig_device_run(ingot_device *device, ig_launch *launches, size_t count) {
    ig_program *program;
    IG_TRY(ig_program_new(device, launches, count, &program));
    ingot_status status = ig_program_submit(device, program);
    if (status == INGOT_OK)
        status = ingot_device_wait(device);
    ig_program_free(device, program);
    return status;
}
