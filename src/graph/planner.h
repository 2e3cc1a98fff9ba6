// The memory planner: gives each block a slab and an offset, so that blocks which are alive at the
// same time never overlap.
//
// Blocks are placed from the largest down, each in the lowest gap that the blocks placed so far
// leave during its lifetime. In a training step the large blocks are the saved activations, whose
// lifetimes nest, and the small ones then fill the gaps. A new slab opens when none has room.
#ifndef IG_GRAPH_PLANNER_H
#define IG_GRAPH_PLANNER_H

#include "graph/lower.h"

// One allocation. Several plans may hold it.
typedef struct ig_slab {
    uint64_t bytes;
    ig_buffer *buffer; // NULL in a dry run
    int holds;
} ig_slab;

typedef struct ig_arena {
    IG_ARRAY(ig_slab *) slabs;
    size_t borrowed; // how many of the first slabs came from another arena, and cannot grow
} ig_arena;

// Starts an empty arena with the slabs of `other`.
ingot_status ig_arena_borrow(ig_arena *arena, const ig_arena *other);
// Places those of the blocks that have `lifetime` and are needed.
ingot_status ig_arena_plan(ig_arena *arena, const ingot_device *device, const ig_blocks *blocks,
                           ig_lifetime lifetime, bool reuse);
// Allocates the slabs, and points those same blocks at them.
ingot_status ig_arena_allocate(ig_arena *arena, ingot_device *device, const ig_blocks *blocks,
                               ig_lifetime lifetime);
// Not counting what it borrows.
static inline uint64_t ig_arena_bytes(const ig_arena *arena) {
    uint64_t bytes = 0;
    for (size_t i = arena->borrowed; i < arena->slabs.count; i++)
        bytes += arena->slabs.items[i]->bytes;
    return bytes;
}

void ig_arena_free(ig_arena *arena, ingot_device *device);

static inline const char *ig_arena_name(ig_lifetime lifetime) {
    return lifetime == IG_KEPT ? "io" : lifetime == IG_PARKED ? "host" : "scratch";
}

// A scratch block that no launch touches gets no memory.
static inline bool ig_block_is_needed(const ig_block *block) {
    return block->lifetime != IG_SCRATCH || block->first_launch >= 0;
}

#endif
