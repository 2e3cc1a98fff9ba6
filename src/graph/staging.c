#include "graph/staging.h"

#include "base/sizes.h"
#include "store/scattered.h"

#include <math.h>
#include <stdlib.h>

// What things cost, as on an H100 with PCIe 5. Slower GPUs have slower memory and buses too.
static const double LAUNCH_COST = 2e9, MEMORY_BYTE_COST = 230, BUS_BYTE_COST = 12000;
// A kernel that works on host memory in place takes this many times as long as a transfer.
static const double IN_PLACE = 4;
// Transfers are given this many times their estimate.
static const double MARGIN = 1.5;

enum {
    // A transfer holds device memory for at most this many launches beyond its range's uses, which
    // is about a layer. Launches wait for it if the bus needs longer.
    REACH = 24,
    // Uses that are at most this many launches apart share one fetch.
    NEAR = 32,
};

double ig_launch_cost(const ig_launch *launch) {
    double read = 0, written = 0; // over the bus, which carries both directions at once
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        ig_view view = launch->views[i];
        if (!view.buffer || (!ig_block_of(view)->on_host && !ig_block_of(view)->scattered))
            continue;
        double bytes = (double)(view.bytes - view.untouched * ingot_dtype_size(view.dtype));
        read += ig_launch_access(launch, i) & IG_READ ? bytes : 0;
        written += ig_launch_access(launch, i) & IG_WRITE ? bytes : 0;
    }
    double inside = fmax(ig_launch_flops(launch), ig_launch_bytes(launch) * MEMORY_BYTE_COST);
    double bus = fmax(read, written) * BUS_BYTE_COST;
    return LAUNCH_COST + fmax(inside, launch->kind == IG_LAUNCH_TRANSFER ? bus : IN_PLACE * bus);
}

ig_launch ig_transfer_launch(bool outward, ig_view home, ig_view copy) {
    ig_launch launch = {IG_LAUNCH_TRANSFER, outward ? "send" : "fetch", .transfer = {outward}};
    launch.views[IG_TRANSFER_FROM] = outward ? copy : home;
    launch.views[IG_TRANSFER_TO] = outward ? home : copy;
    return launch;
}

// One view of one launch.
typedef struct use {
    ig_view range; // all that overlaps the view, in this launch or another
    int launch, view;
    int first_view; // numbers the range by its first use
} use;

typedef struct transfer {
    ig_launch launch;
    ig_block *block; // its side on the device
    int start;       // it is started before this launch
    int due;         // and this launch waits for it, or is the first that may reuse its block
    int rank;        // orders it among equals
} transfer;

typedef struct staging {
    ig_emitter *emitter;
    ig_launch *launches;
    int count;
    IG_ARRAY(use) uses;
    IG_ARRAY(transfer) transfers;
    double *clock; // when each launch starts, and when the last ends, if none waits
} staging;

// ---- Ranges

static int compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int number_of(const use *u) {
    return u->launch * IG_MAX_VIEWS + u->view;
}

static int by_address(const void *left, const void *right) {
    const ig_view *a = &((const use *)left)->range, *b = &((const use *)right)->range;
    int order = compare((uintptr_t)a->buffer, (uintptr_t)b->buffer);
    return order ? order : compare(a->offset, b->offset);
}

static int by_range(const void *left, const void *right) {
    const use *a = left, *b = right;
    return a->first_view != b->first_view ? a->first_view - b->first_view
                                          : number_of(a) - number_of(b);
}

static ingot_status list_uses(staging *s) {
    for (int launch = 0; launch < s->count; launch++) {
        for (int i = 0; i < IG_MAX_VIEWS; i++) {
            ig_view view = s->launches[launch].views[i];
            const ig_block *block = ig_block_of(view);
            if (block && view.bytes > 0 && (block->on_host || block->scattered || block->parks))
                IG_TRY(IG_PUSH(&s->uses, (use){view, launch, i}));
        }
    }
    return INGOT_OK;
}

// Joins overlapping views, and all those of a scratch or a scattered block, into ranges. Leaves
// each range's uses together and in order.
static void find_ranges(staging *s) {
    use *uses = s->uses.items;
    qsort(uses, s->uses.count, sizeof *uses, by_address);
    for (size_t first = 0, end = 0; first < s->uses.count; first = end) {
        ig_view range = uses[first].range;
        range.untouched = 0;
        if (ig_block_of(range)->parks || ig_block_of(range)->scattered)
            range = (ig_view){range.buffer, 0, range.buffer->bytes, range.dtype};
        int earliest = INT32_MAX;
        for (; end < s->uses.count && ig_views_overlap(range, uses[end].range); end++) {
            const ig_view *view = &uses[end].range;
            range.bytes = IG_MAX(range.bytes, view->offset + view->bytes - range.offset);
            earliest = IG_MIN(earliest, number_of(&uses[end]));
        }
        for (size_t i = first; i < end; i++)
            uses[i] = (use){range, uses[i].launch, uses[i].view, earliest};
    }
    qsort(uses, s->uses.count, sizeof *uses, by_range);
}

// ---- Visits: a range's stays on the device

// A block for a copy of `range`, in which the copy is aligned as the range is.
static ingot_status new_copy(const staging *s, ig_view range, ig_lifetime lifetime, ig_view *copy) {
    const ig_block *home = ig_block_of(range);
    ig_block *block = ig_graph_allocate(s->emitter->graph, 1, sizeof *block);
    if (!block)
        return INGOT_ERROR_MEMORY;
    uint64_t offset = range.offset % IG_ALIGNMENT;
    *block = (ig_block){
        .stand_in = {ig_round_up(offset + range.bytes, IG_ALIGNMENT)},
        .lifetime = lifetime,
        .name = home->parks ? home->name : "fetch",
        .on_host = lifetime == IG_PARKED,
        .dtype = range.dtype,
        .count = home->parks ? home->count : range.bytes / ingot_dtype_size(range.dtype),
        .owner = home->owner,
    };
    *copy = (ig_view){&block->stand_in, offset, range.bytes, range.dtype};
    return IG_PUSH(&s->emitter->blocks, block);
}

// `start` is the earliest that it can, and `due` is right for a fetch. A send is due no earlier.
static ingot_status add_transfer(staging *s, bool outward, ig_view home, ig_view copy, int start,
                                 int due) {
    ig_launch launch = ig_transfer_launch(outward, home, copy);
    return IG_PUSH(&s->transfers,
                   (transfer){launch, ig_block_of(copy), start, due, (int)s->transfers.count});
}

// An embedding lookup and its gradient touch a few rows of a table, and do so across the bus.
static bool works_in_place(const staging *s, const use *u) {
    const ig_launch *launch = &s->launches[u->launch];
    ig_view view = launch->views[u->view];
    return ig_block_of(view)->on_host && launch->kind == IG_LAUNCH_KERNEL &&
           view.untouched * ingot_dtype_size(view.dtype) > view.bytes / 2;
}

// Points the uses at `copy`. Gives the number after the last launch that writes, or 0.
static int redirect(const staging *s, const use *first, const use *end, ig_view copy) {
    int written = 0;
    for (const use *u = first; u < end; u++) {
        ig_view *view = &s->launches[u->launch].views[u->view];
        view->buffer = copy.buffer;
        view->offset += copy.offset - u->range.offset;
        if (ig_launch_access(&s->launches[u->launch], u->view) & IG_WRITE)
            written = u->launch + 1;
    }
    return written;
}

// A scratch block is its own first visit, and gets a home on the host if it has another.
static ingot_status stage_range(staging *s, const use *first, const use *end) {
    ig_view home = first->range;
    bool parks = ig_block_of(home)->parks;
    for (const use *u = first, *next; u < end; u = next) {
        next = u + 1;
        if (works_in_place(s, u))
            continue;
        while (next < end && next->launch - next[-1].launch <= NEAR)
            next++;
        ig_view copy = u->range;
        if (!parks || u > first) {
            IG_TRY(new_copy(s, u->range, IG_SCRATCH, &copy));
            int earliest = u > first ? IG_MIN(u[-1].launch + 1, u->launch) : 0;
            IG_TRY(add_transfer(s, false, home, copy, earliest, u->launch));
        } else if (next < end) {
            IG_TRY(new_copy(s, u->range, IG_PARKED, &home));
        }
        int written = redirect(s, u, next, copy);
        if (written && (!parks || next < end))
            IG_TRY(add_transfer(s, true, home, copy, written, next[-1].launch + 1));
    }
    return INGOT_OK;
}

static ingot_status stage_ranges(staging *s) {
    const use *all_end = s->uses.items + s->uses.count;
    for (const use *first = s->uses.items, *end = first; first < all_end; first = end) {
        while (end < all_end && end->first_view == first->first_view)
            end++;
        IG_TRY(stage_range(s, first, end));
    }
    return INGOT_OK;
}

// ---- Timing

static bool is_send(const transfer *t) {
    return t->launch.transfer.outward;
}

// Sends come first, since a fetch at the same place may read what one writes.
static int by_start(const void *left, const void *right) {
    const transfer *a = left, *b = right;
    return a->start != b->start       ? a->start - b->start
           : is_send(a) != is_send(b) ? is_send(b) - is_send(a)
           : a->due != b->due         ? a->due - b->due
                                      : a->rank - b->rank;
}

static int by_due(const void *left, const void *right) {
    const transfer *a = left, *b = right;
    return a->due != b->due ? a->due - b->due : a->rank - b->rank;
}

// Each starts as late as leaves the bus time for it and for those after it.
static void time_fetches(const staging *s) {
    qsort(s->transfers.items, s->transfers.count, sizeof(transfer), by_due);
    double next_begins = INFINITY;
    for (size_t i = s->transfers.count; i > 0; i--) {
        transfer *t = &s->transfers.items[i - 1];
        if (is_send(t))
            continue;
        double begins = fmin(next_begins, s->clock[t->due]) - MARGIN * ig_launch_cost(&t->launch);
        int earliest = IG_MAX(t->start, t->due - REACH);
        for (t->start = t->due; t->start > earliest && s->clock[t->start] > begins;)
            t->start--;
        next_begins = fmax(begins, s->clock[t->start]);
    }
}

// Each keeps its block until the bus has had time for it and for those before it.
static void time_sends(const staging *s) {
    qsort(s->transfers.items, s->transfers.count, sizeof(transfer), by_start);
    double last_ends = 0;
    for (size_t i = 0; i < s->transfers.count; i++) {
        transfer *t = &s->transfers.items[i];
        if (!is_send(t))
            continue;
        double ends = fmax(last_ends, s->clock[t->start]) + MARGIN * ig_launch_cost(&t->launch);
        for (int latest = IG_MIN(t->due + REACH, s->count);
             t->due < latest && s->clock[t->due] < ends;)
            t->due++;
        last_ends = fmin(ends, s->clock[t->due]);
    }
}

// Plays the pass through. `ready` is zeroed, with an entry for each launch and one for the end.
static double estimate_waiting(const staging *s, double *ready) {
    const transfer *t = s->transfers.items, *end = t + s->transfers.count;
    double waited = 0, bus_free[2] = {0, 0};
    for (int launch = 0; launch <= s->count; launch++) {
        for (; t < end && t->start == launch; t++) {
            double *free_at = &bus_free[is_send(t)];
            *free_at = fmax(*free_at, s->clock[launch] + waited) + ig_launch_cost(&t->launch);
            ready[t->due] = fmax(ready[t->due], *free_at);
        }
        waited = fmax(waited, ready[launch] - s->clock[launch]);
    }
    return waited;
}

// ---- The new list of launches

static void keep_alive(ig_block *block, int launch) {
    if (!block || (block->lifetime != IG_SCRATCH && block->lifetime != IG_PARKED))
        return;
    block->first_launch = block->first_launch < 0 ? launch : block->first_launch;
    block->last_launch = IG_MAX(block->last_launch, launch);
}

static ingot_status add_launches_of(const transfer *t, ig_launches *all) {
    ig_view home = t->launch.views[is_send(t) ? IG_TRANSFER_TO : IG_TRANSFER_FROM];
    ig_view copy = t->launch.views[is_send(t) ? IG_TRANSFER_FROM : IG_TRANSFER_TO];
    if (!ig_block_of(home)->scattered)
        return IG_PUSH(all, t->launch);
    return (is_send(t) ? ig_add_summing : ig_add_fetching)(ig_block_of(home), copy, all);
}

static ingot_status interleave(const staging *s, int *places, ig_launches *all) {
    const transfer *t = s->transfers.items, *end = t + s->transfers.count;
    for (int launch = 0; launch <= s->count; launch++) {
        places[launch] = (int)all->count;
        for (; t < end && t->start == launch; t++)
            IG_TRY(add_launches_of(t, all));
        if (launch < s->count)
            IG_TRY(IG_PUSH(all, s->launches[launch]));
    }
    return INGOT_OK;
}

// `places` takes each launch's number in the new list, and then that list's length.
static ingot_status merge(const staging *s, int *places) {
    ig_emitter *emitter = s->emitter;
    ig_launches all = {0};
    ingot_status status = interleave(s, places, &all);
    free(emitter->launches.items);
    emitter->launches = all;
    IG_TRY(status);
    for (size_t i = 0; i < emitter->blocks.count; i++)
        emitter->blocks.items[i]->first_launch = emitter->blocks.items[i]->last_launch = -1;
    for (size_t i = 0; i < all.count; i++)
        for (int view = 0; view < IG_MAX_VIEWS; view++)
            keep_alive(ig_block_of(all.items[i].views[view]), (int)i);
    for (const transfer *t = s->transfers.items; t < s->transfers.items + s->transfers.count; t++)
        keep_alive(t->block, places[t->due] - 1);
    return INGOT_OK;
}

static ingot_status stage(staging *s, double *waiting) {
    ingot_graph *graph = s->emitter->graph;
    IG_TRY(list_uses(s));
    if (s->uses.count == 0)
        return INGOT_OK;
    find_ranges(s);
    IG_TRY(stage_ranges(s));
    if (s->transfers.count == 0)
        return INGOT_OK;
    size_t entries = (size_t)s->count + 1;
    s->clock = ig_graph_allocate(graph, 2 * entries, sizeof *s->clock);
    int *places = ig_graph_allocate(graph, entries, sizeof *places);
    if (!s->clock || !places)
        return INGOT_ERROR_MEMORY;
    for (int i = 0; i < s->count; i++)
        s->clock[i + 1] = s->clock[i] + ig_launch_cost(&s->launches[i]);
    time_fetches(s);
    time_sends(s);
    *waiting = estimate_waiting(s, s->clock + entries);
    return merge(s, places);
}

// Marks the blocks that hold what enters a recomputed region.
static void choose_parked(const ingot_graph *graph) {
    for (size_t i = 0; i < graph->values.count; i++) {
        const ig_value *value = graph->values.items[i];
        if (!value->enters_region || value->node->weight || value->dtype == INGOT_I32)
            continue;
        ig_block *block = ig_block_of(ig_view_of(value->node->out[value->index]));
        if (block && block->lifetime == IG_SCRATCH)
            block->parks = true;
    }
}

double ig_stage(ig_emitter *emitter) {
    ingot_graph *graph = emitter->graph;
    if (graph->status != INGOT_OK)
        return 0;
    if (graph->params->offloaded >= INGOT_OFFLOADED_INPUTS && !emitter->debug)
        choose_parked(graph);
    staging s = {emitter, emitter->launches.items, (int)emitter->launches.count};
    double waiting = 0;
    ig_note(graph, stage(&s, &waiting));
    free(s.transfers.items);
    free(s.uses.items);
    return waiting;
}
