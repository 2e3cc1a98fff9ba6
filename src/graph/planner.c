#include "graph/planner.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

// Reusing a block at once would make a launch wait for one that it could overlap. Only small
// launches leave room for that on a device, so only small blocks are held a little longer.
static int held_until(const ig_block *block) {
    enum { SMALL_BYTES = 8 << 20, EXTRA_LAUNCHES = 3 };
    return block->last_launch + (block->stand_in.bytes <= SMALL_BYTES ? EXTRA_LAUNCHES : 0);
}

static bool alive_together(const ig_block *a, const ig_block *b) {
    return a->first_launch <= held_until(b) && b->first_launch <= held_until(a);
}

// A block, and its place in the list, which makes the order the same with any qsort.
typedef struct entry {
    ig_block *block;
    size_t number;
} entry;

static int largest_first(const void *left, const void *right) {
    const entry *a = left;
    const entry *b = right;
    if (a->block->stand_in.bytes != b->block->stand_in.bytes)
        return a->block->stand_in.bytes > b->block->stand_in.bytes ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

// `placed` is in order of offset.
static uint64_t lowest_gap(const ig_blocks *placed, int slab, const ig_block *block, bool reuse) {
    uint64_t offset = 0;
    for (size_t i = 0; i < placed->count; i++) {
        const ig_block *other = placed->items[i];
        if (other->slab != slab || (reuse && !alive_together(block, other)))
            continue;
        if (other->offset >= offset + block->stand_in.bytes)
            break;
        offset = IG_MAX(offset, other->offset + other->stand_in.bytes);
    }
    return offset;
}

static ingot_status open_slab(ig_arena *arena) {
    IG_TRY(IG_RESERVE(&arena->slabs, 1));
    ig_slab *slab = ig_allocate(1, sizeof *slab);
    if (!slab)
        return INGOT_ERROR_MEMORY;
    slab->holds = 1;
    arena->slabs.items[arena->slabs.count++] = slab;
    return INGOT_OK;
}

static ingot_status place(ig_arena *arena, const ingot_device *device, ig_blocks *placed,
                          ig_block *block, bool reuse) {
    uint64_t most = ig_device_max_buffer_bytes(device);
    if (block->stand_in.bytes > most)
        return ig_fail(INGOT_ERROR_MEMORY,
                       "%s needs %s in one buffer, but %s allows %s; use a smaller batch",
                       block->name, ig_bytes_text(block->stand_in.bytes).text,
                       ingot_device_get_info(device)->name, ig_bytes_text(most).text);
    for (size_t number = 0;; number++) {
        if (number == arena->slabs.count)
            IG_TRY(open_slab(arena));
        ig_slab *slab = arena->slabs.items[number];
        block->slab = (int)number;
        block->offset = lowest_gap(placed, block->slab, block, reuse);
        uint64_t end = block->offset + block->stand_in.bytes;
        if (end <= (number < arena->borrowed ? slab->bytes : most)) {
            slab->bytes = IG_MAX(slab->bytes, end);
            break;
        }
    }
    IG_TRY(IG_RESERVE(placed, 1));
    size_t at = placed->count++;
    for (; at > 0 && placed->items[at - 1]->offset > block->offset; at--)
        placed->items[at] = placed->items[at - 1];
    placed->items[at] = block;
    return INGOT_OK;
}

ingot_status ig_arena_plan(ig_arena *arena, const ingot_device *device, const ig_blocks *blocks,
                           ig_lifetime lifetime, bool reuse) {
    entry *entries = ig_allocate(blocks->count, sizeof *entries);
    if (!entries)
        return INGOT_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < blocks->count; i++)
        if (blocks->items[i]->lifetime == lifetime && ig_block_is_needed(blocks->items[i]))
            entries[count++] = (entry){blocks->items[i], i};
    qsort(entries, count, sizeof *entries, largest_first);
    ig_blocks placed = {0};
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < count && status == INGOT_OK; i++)
        status = place(arena, device, &placed, entries[i].block, reuse);
    free(placed.items);
    free(entries);
    return status;
}

ingot_status ig_arena_borrow(ig_arena *arena, const ig_arena *other) {
    for (size_t i = 0; i < other->slabs.count; i++) {
        IG_TRY(IG_PUSH(&arena->slabs, other->slabs.items[i]));
        other->slabs.items[i]->holds++;
        arena->borrowed++;
    }
    return INGOT_OK;
}

ingot_status ig_arena_allocate(ig_arena *arena, ingot_device *device, const ig_blocks *blocks,
                               ig_lifetime lifetime) {
    for (size_t i = arena->borrowed; i < arena->slabs.count; i++) {
        ig_slab *slab = arena->slabs.items[i];
        IG_TRY((lifetime == IG_PARKED ? ig_host_buffer_new : ig_buffer_new)(device, slab->bytes,
                                                                            &slab->buffer));
        ig_buffer_label(device, slab->buffer, ig_arena_name(lifetime));
    }
    for (size_t i = 0; i < blocks->count; i++) {
        ig_block *block = blocks->items[i];
        if (block->lifetime == lifetime && ig_block_is_needed(block))
            block->buffer = arena->slabs.items[block->slab]->buffer;
    }
    return INGOT_OK;
}

void ig_arena_free(ig_arena *arena, ingot_device *device) {
    for (size_t i = 0; i < arena->slabs.count; i++) {
        ig_slab *slab = arena->slabs.items[i];
        if (--slab->holds == 0) {
            ig_buffer_free(device, slab->buffer);
            free(slab);
        }
    }
    free(arena->slabs.items);
}
