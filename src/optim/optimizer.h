// The optimizer from the inside. To add one, define an ig_method in a file of its own, beside its
// kernel, and list it in optimizer.c. Clipping, groups, loss scaling, sharding and files then apply
// to it.
#ifndef IG_OPTIM_OPTIMIZER_H
#define IG_OPTIM_OPTIMIZER_H

#include "base/sizes.h"
#include "device/kernel_args.h"
#include "ingot/optimizer.h"
#include "store/replicas.h"

// A range that this rank updates: a whole segment, or its shard of a bucket.
typedef struct ig_update {
    ig_range range;
    ig_view slots[IG_SLOT_COUNT]; // the range in each
    ig_grid grid;                 // a group for each of its chunks
    size_t first_chunk;
    ig_view chunks; // its rows of that table
} ig_update;
typedef IG_ARRAY(ig_update) ig_updates;

// The arguments that every update kernel takes.
#define IG_UPDATE_ARGS(optimizer, update)                                                          \
    .chunks = (update)->chunks, .counters = (optimizer)->counters,                                 \
    .settings = (optimizer)->settings, .rules = (optimizer)->rules,                                \
    .progress = (optimizer)->progress, .weights = (update)->slots[INGOT_SLOT_VALUE],               \
    .gradients = (update)->slots[INGOT_SLOT_GRADIENT], .copy16 = (update)->slots[IG_SLOT_COPY16],  \
    .dropped = (optimizer)->params->dropped

typedef struct ig_method {
    const char *name;     // in files
    const ig_slot *slots; // its state, from IG_SLOT_STATE on: at least one
    int slot_count;
    // Adds the launches that update a range, refresh its 16-bit copy and clear its gradients.
    ingot_status (*emit)(ingot_optimizer *optimizer, const ig_update *update);
    ingot_status (*check)(const ingot_optimizer_desc *desc); // optional
    // Optional: adds the launches that follow those of all ranges.
    ingot_status (*finish)(ingot_optimizer *optimizer, const ig_updates *list);
} ig_method;

extern const ig_method ig_adamw, ig_adam, ig_sgd, ig_adamw8, ig_muon;

// adam.c

ingot_status ig_adam_check(const ingot_optimizer_desc *desc);
// The update of `method`, which is Adam or AdamW. The second moments lie `skipped` elements earlier
// in their view than the weights do in theirs.
ig_launch ig_adam_launch(const ingot_optimizer *optimizer, const ig_update *update,
                         ingot_optimizer_method method, uint32_t skipped);

typedef struct ig_chunk {
    int32_t first, count, param;
} ig_chunk;

typedef struct ig_group {
    char *names;
    float rate_factor, weight_decay;
} ig_group;

struct ingot_optimizer {
    ingot_params *params;
    ingot_optimizer_desc desc;
    const ig_method *method;
    IG_ARRAY(ig_group) groups;
    int holds;

    size_t param_count;    // of the store's, that the launches cover
    size_t awake_count;    // likewise of its segments that are not dormant
    size_t counted_params; // that the allocated `progress` covers; 0 until it has started
    ig_launches launches;  // on blocks
    ig_program *program;   // once started
    // Parts of the store's `optimizer` block; tables.h describes them.
    ig_view counters, settings, rules, progress, chunks, sums;
    IG_ARRAY(ig_chunk) chunk_table;
    bool settings_sent, rules_sent; // the device has the current ones
    unsigned store_changes;         // that the rules were made at
};

// Has a store that is not yet allocated laid out to suit an optimizer with `desc`.
INGOT_API void ingot_private_optimizer_expect(ingot_params *params,
                                              const ingot_optimizer_desc *desc);
// Takes the next `count` elements of the store's `optimizer` block, while the launches are built.
ig_view ig_optimizer_take(const ingot_optimizer *optimizer, ingot_dtype dtype, uint64_t count);
// Builds the launches, and sizes the store's `optimizer` block. Allocates no device memory.
ingot_status ig_optimizer_plan(ingot_optimizer *optimizer);
// Plans, allocates and records, unless that is done for the store's present parameters.
ingot_status ig_optimizer_start(ingot_optimizer *optimizer);
// Refuses a step of those parameters if it would silently fail to train one. It must have started.
ingot_status ig_optimizer_check(const ingot_optimizer *optimizer, const char *const *names,
                                size_t count);
// Starts it, and sends the settings for a step of those parameters.
ingot_status ig_optimizer_prepare(ingot_optimizer *optimizer, const char *const *names,
                                  size_t count);
// Submits a step of the parameters that `names` select, or of all if that is NULL. With `seconds`,
// it profiles the step instead.
ingot_status ig_optimizer_run(ingot_optimizer *optimizer, const char *const *names, size_t count,
                              double *seconds);

// streaming.c

// As much of a range as one update is to cover: all of it, unless the state is on the host.
ig_range ig_first_piece(const ingot_optimizer *optimizer, ig_range range);
// Has the launches of such pieces work on copies on the device.
ingot_status ig_stream_pieces(ingot_optimizer *optimizer);

// sharded.c

// Adds what follows the update: clearing the other ranks' shards of the gradients, and gathering
// the new weights.
ingot_status ig_sharded_add_launches(ingot_params *params, ig_launches *launches);

#endif
