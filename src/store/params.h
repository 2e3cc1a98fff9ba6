// The store's layout.
//
// Parameters lie in segments. A segment has one array for each slot (values, gradients, optimizer
// state), all in the same order, so that one launch covers all of its parameters. Padding between
// parameters stays zero. Parameters declared after a layout go into new segments, and nothing
// moves.
#ifndef IG_STORE_PARAMS_H
#define IG_STORE_PARAMS_H

#include "ingot/params.h"
#include "ingot/plan.h"
#include "store/block.h"

#include <string.h>

// The slots: an ingot_slot (the value, the gradient, then the optimizer's state), and two of the
// store's own.
enum {
    IG_SLOT_STATE = INGOT_SLOT_GRADIENT + 1,
    IG_SLOT_COPY16 = IG_SLOT_STATE + 4, // f32 weights, rounded to the compute type
    IG_SLOT_MASTERS, // this rank's shard of the f32 master weights; see replicas.h
    IG_SLOT_COUNT,
    IG_SLOT_SNAPSHOT = IG_SLOT_COUNT, // it has no array: see scattered.h
};

typedef struct ig_slot {
    const char *name; // in plans, files and GPU debuggers; static
    ingot_dtype dtype;
    // If not 0, the slot has one element for each block of this many of a parameter's, as block
    // scales do. It must divide IG_PARAM_ALIGNMENT, and the store's `join_multiple`.
    uint32_t block;
    // Optional: which parameters have the slot. A sharded array has room for the others too.
    bool (*applies)(const ingot_param_desc *param);
} ig_slot;

// The state that counts the runs with random ops.
#define IG_DRAWS "ingot.draws"

// A parameter that is not joined to the one before starts at a multiple of this many elements.
enum { IG_PARAM_ALIGNMENT = IG_ALIGNMENT / 2 };

typedef struct ig_segment {
    ingot_param_role role;
    ingot_dtype dtype;
    int number; // among the store's segments
    uint64_t count;
    ig_block arrays[IG_SLOT_COUNT]; // each of size 0 if the segment does not have it
    bool dormant; // its parameters are all frozen, and it has no gradients or optimizer state
    // See replicas.h. If it is `sharded`, its state has only this rank's `shard_count` elements. If
    // it is also `split`, so do its master weights, and its values are `copies_count` elements of
    // whole copies.
    bool sharded, split;
    bool scattered; // all of its arrays are sharded, and it keeps no 16-bit copy: see scattered.h
    uint64_t shard_count, copies_count;
    float *snapshot;
    bool tables; // it holds the frozen tables alone, so that they can be offloaded apart
} ig_segment;

typedef struct ig_param {
    char *name;
    size_t number; // among the store's parameters
    uint64_t hash; // of the name and the store's seed
    ingot_param_desc desc;
    uint64_t count;
    struct ig_param *before, *after; // those joined to it, with no padding between
    ig_segment *segment;             // NULL until it is laid out
    uint64_t first;                  // its first element in the segment
    struct ig_run *run;              // in a scattered segment
    bool has_value;
    bool table;          // rows are looked up in it
    bool frozen;         // by ingot_params_freeze
    bool left_out;       // a training plan was compiled while it was frozen
    bool has_source;     // one was compiled while it was not, or its gradient has been written
    bool overwritten;    // the first pass after a step overwrites its gradient; see overwrite.c
    bool read_whole;     // a plan reads its f32 values, or those of one joined to it
    uint64_t copy_first; // where those lie in a split segment
} ig_param;

typedef struct ig_replicas ig_replicas;

struct ingot_params {
    ingot_device *device;
    ingot_dtype compute;
    bool tf32;
    bool fp8;               // large matmuls round their operands; see ops/fp8.c
    uint32_t fp8_threshold; // what counts as large
    uint64_t seed;
    uint32_t dropped; // the bits of an f32 that its 16-bit copy rounds stochastically: see dither.h
    unsigned serial;  // tells it from an earlier store at the same address
    int holds;
    IG_ARRAY(ig_param *) params;
    IG_ARRAY(ig_segment *) segments;
    ig_slot slots[IG_SLOT_COUNT]; // the values' type is each segment's own
    int state_slots;              // how many the optimizer has declared; 0 if there is no optimizer
    uint32_t join_multiple; // if not 0, a layout parts joined parameters unless it divides them
    bool stays_awake;       // no segment may be dormant
    ig_block loss_scale;    // one f32 by which gradients are multiplied; of size 0 unless in f16
    ig_block optimizer;     // the optimizer's counters and tables; it sets the size
    ingot_offloaded offloaded;
    int plans;                // that are recorded on its arrays
    ig_replicas *replicas;    // NULL outside a cluster
    bool pinned;              // a program has been recorded on the values, so they may not be split
    bool chooses_overwritten; // the next training plan decides which gradients are `overwritten`
    bool stale_gradients;     // those are left over from the last step, and count as zero
    unsigned choices;         // made so far
    unsigned changes;         // to `frozen` and `overwritten`, for the optimizer to notice
    struct {
        ig_program *program;
        ig_buffer *shares;
        unsigned source; // the serial of the store that it reads
        size_t params;   // that it covers
    } blend;             // what ingot_params_blend last recorded
};

static inline ingot_params *ig_params_hold(ingot_params *params) {
    params->holds++;
    return params;
}

// Fails with a message if there is no such parameter.
ingot_status ig_params_get(const ingot_params *params, const char *name, ig_param **param);

// Whether `names` selects `name`, as ingot_params_freeze describes.
static inline bool ig_name_selects(const char *names, const char *name) {
    size_t length = strlen(names);
    return strncmp(name, names, length) == 0 &&
           (length == 0 || name[length] == '.' || name[length] == 0);
}
static inline bool ig_param_is_named(const ig_param *param, const char *names) {
    return ig_name_selects(names, param->name);
}
// How much of a parameter's name is its layer's.
size_t ig_layer_length(const ig_param *param);
// Fails with a message unless it selects a trained parameter.
ingot_status ig_params_check_names(const ingot_params *params, const char *names);
// Makes stale gradients the zeros that they stand for.
ingot_status ig_params_settle_gradients(ingot_params *params);

// Asks for `second` to lie right after `first`. Does nothing if that cannot be.
void ig_params_join(ig_param *first, ig_param *second);
// Sets the slots of optimizer state, and frees state that does not fit them. A `count` of 0 frees
// all.
void ig_params_declare_state(ingot_params *params, const ig_slot *slots, int count);
// The first slot past the state that a program may read and write.
int ig_params_state_end(const ingot_params *params);
// The shape of a slot for one parameter; false if the parameter lacks the slot.
bool ig_slot_shape(const ig_slot *slot, const ingot_param_desc *param, ingot_shape *shape);
// Sizes a segment's arrays from its slots and its sharding.
void ig_segment_size(const ingot_params *params, ig_segment *segment);
// Settles which of its arrays, of those that are not yet allocated, are to lie on the host.
void ig_segment_reside(const ingot_params *params, ig_segment *segment);
// Whether a recorded program holds the addresses of its arrays.
static inline bool ig_params_in_use(const ingot_params *params) {
    return params->plans > 0 || params->state_slots > 0 || params->blend.program;
}

// Sets what the store and its later plans offload. Allocated arrays move, unless they are in use.
INGOT_API ingot_status ingot_private_params_offload(ingot_params *params, ingot_offloaded level);
// Makes dormant the segments that can be, wakes the others, and sizes them all.
void ig_params_review(ingot_params *params);
// Where a slot's array has element `index` of its segment, or of this rank's shard if it is
// sharded.
uint64_t ig_index_in_slot(const ingot_params *params, const ig_segment *segment, int slot,
                          uint64_t index);
// Gives every parameter its place. Allocates no device memory.
ingot_status ig_params_lay_out(ingot_params *params);
// Lays out, and allocates whatever is missing of `slot` and the slots before it. A value comes with
// its 16-bit copy, a gradient with the loss scale, and any state with all that is declared.
ingot_status ig_params_allocate(ingot_params *params, ingot_slot slot);
// Gives initial values to every parameter that has none.
ingot_status ig_params_initialize(ingot_params *params);

// Copies `from`, or zeros if that is absent, to `to` and to a 16-bit copy. Either may be absent.
ig_launch ig_copy_launch(const ingot_params *params, ig_view to, ig_view copy16, ig_view from);
// Rounds every trained value into its 16-bit copy again.
ingot_status ig_params_refresh_copy16(ingot_params *params);

// Checks and readies one slot for a copy from or to `count` elements of `dtype`. The device holds
// `scale` times what the user sees.
ingot_status ig_params_open_slot(ingot_params *params, const ig_param *param, ingot_slot slot,
                                 ingot_dtype dtype, uint64_t count, float *scale);

// Gives a block of the store a buffer of its own, unless it has one or is empty.
ingot_status ig_params_allocate_block(ingot_params *params, ig_block *block, const char *label);
void ig_params_free_block(ingot_params *params, ig_block *block);

bool ig_param_has_copy16(const ingot_params *params, const ig_param *param);
// Whether this rank holds only its shard of that slot, or a shard beside some whole copies.
bool ig_is_sharded_slot(const ig_segment *segment, int slot);
// Each is absent if there is no such array, and a parameter's also if this rank has only a shard.
// `first` and `count` are in the parameters' elements, whatever the slot's own size.
ig_view ig_segment_view(const ingot_params *params, ig_segment *segment, int slot);
ig_view ig_slot_view(const ingot_params *params, ig_segment *segment, int slot, uint64_t first,
                     uint64_t count);
ig_view ig_param_view(const ingot_params *params, const ig_param *param, int slot);
ig_view ig_params_loss_scale(ingot_params *params);
// 1 unless an optimizer has started in f16. Waits for the device.
ingot_status ig_params_read_loss_scale(ingot_params *params, float *scale);

#endif
