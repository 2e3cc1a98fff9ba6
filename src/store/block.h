// Blocks: memory as planning sees it. Launches are built on views of blocks, which cost nothing,
// and are pointed at device buffers only when they are recorded.
#ifndef IG_STORE_BLOCK_H
#define IG_STORE_BLOCK_H

#include "base/memory.h"
#include "device/device.h"

// Kernels index with 32 bits.
#define IG_MAX_ELEMENTS INT32_MAX

typedef enum ig_lifetime {
    IG_STORED,  // the store's
    IG_KEPT,    // a plan's input, constant or output
    IG_SCRATCH, // reused once its last launch has run
    IG_PARKED,  // likewise, but in host memory
} ig_lifetime;

typedef struct ig_block {
    ig_buffer stand_in; // what its views point to; holds its size
    ig_lifetime lifetime;
    const char *name;
    int first_launch, last_launch; // -1 while no launch touches it
    int slab;
    uint64_t offset;
    ig_buffer *buffer; // once allocated
    // With either, a plan's launches work on copies of its parts: see graph/staging.c.
    bool on_host;
    bool scattered; // it stands for shards on all the ranks: see scattered.h
    bool parks;     // a scratch block that waits on the host between uses that are far apart
    // The rest describes a plan's own blocks.
    ingot_dtype dtype;
    uint64_t count;
    uint32_t guard_bytes;         // before its elements, and after them
    const struct ig_param *owner; // see ig_node
    bool backward;
} ig_block;

static inline ig_view ig_block_view(ig_block *block, ingot_dtype dtype, uint64_t first,
                                    uint64_t count) {
    return ig_subview((ig_view){.buffer = &block->stand_in, .dtype = dtype}, first, count);
}

static inline ig_block *ig_block_of(ig_view view) {
    return (ig_block *)view.buffer;
}

// The same range in the device buffer that an allocated block lies in.
static inline ig_view ig_resolve(ig_view view) {
    const ig_block *block = ig_block_of(view);
    return block ? (ig_view){block->buffer, block->offset + view.offset, view.bytes, view.dtype}
                 : view;
}

// Copy all of a view of an allocated block from or to host elements of `dtype`. The device holds
// `scale` times what the host sees; only an f32 view may have a scale other than 1.
ingot_status ig_view_write(ingot_device *device, ig_view to, ingot_dtype dtype, const void *data,
                           float scale);
ingot_status ig_view_read(ingot_device *device, ig_view from, ingot_dtype dtype, void *data,
                          float scale);

typedef IG_ARRAY(ig_launch) ig_launches;

// Records launches whose views are of allocated blocks.
ingot_status ig_record_launches(ingot_device *device, const ig_launches *launches,
                                ig_program **program);

#endif
