// Lowering: giving values their memory, and having each op emit its launches.
#ifndef IG_GRAPH_LOWER_H
#define IG_GRAPH_LOWER_H

#include "graph/faults.h"
#include "graph/passes.h"

typedef IG_ARRAY(ig_block *) ig_blocks;

// What a block holds before the first run.
typedef struct ig_preset {
    ig_view view;
    const void *data;
} ig_preset;

// Its blocks live as long as the graph. free() its arrays.
struct ig_emitter {
    ingot_graph *graph;
    const ig_node *node; // whose launches and memory come next
    bool plain;          // the plan wants no fusion
    bool debug;          // nor that, but guards and checks
    ig_faults *faults;   // the plan's
    ig_launches launches;
    ig_blocks blocks;
    IG_ARRAY(ig_preset) presets;
};

void ig_lower(ig_emitter *emitter, const ig_schedule *schedule);

// A tensor's memory as rows of its last axis, `stride` elements apart.
typedef struct ig_rows {
    ig_view view;
    uint32_t rows, columns, stride;
    bool adds; // the writer must add to what it holds
} ig_rows;

// All zeros for an absent tensor.
ig_rows ig_rows_of(ingot_tensor x);
// Likewise if nothing uses it: for an output that an op can leave out.
ig_rows ig_rows_if_used(ingot_tensor x);
// A view as rows that lie end to end.
ig_rows ig_as_rows(ig_view view, uint32_t rows, uint32_t columns);
// A block of rows and columns out of them.
ig_rows ig_part(ig_rows whole, uint32_t row, uint32_t rows, uint32_t column, uint32_t columns);
// Whether each row of `right` lies straight after the same row of `left`.
bool ig_continues(ig_rows left, ig_rows right);

static inline ig_view ig_view_of(ingot_tensor x) {
    return ig_rows_of(x).view;
}

static inline bool ig_is_dense(ig_rows rows) {
    return rows.stride == rows.columns || rows.rows <= 1;
}

// Memory for the node being lowered or placed.
ig_view ig_new_memory(ig_emitter *emitter, ig_lifetime lifetime, ingot_dtype dtype, uint64_t count);
// The same without guards, even in a debug plan.
ig_view ig_new_bare_memory(ig_emitter *emitter, ig_lifetime lifetime, ingot_dtype dtype,
                           uint64_t count);
static inline ig_view ig_scratch(ig_emitter *emitter, ingot_dtype dtype, uint64_t count) {
    return ig_new_memory(emitter, IG_SCRATCH, dtype, count);
}
ig_rows ig_scratch_rows(ig_emitter *emitter, ingot_dtype dtype, uint32_t rows, uint32_t columns);

// In a debug plan, each block has a guard at both ends, which is filled with one byte.
enum { IG_GUARD_BYTES = IG_ALIGNMENT, IG_GUARD_BYTE = 0x4B };
ig_view ig_guard_of(ig_block *block, bool rear); // as bf16
// Emits the checks of the node being lowered, whose launches start at `first`.
void ig_check_node(ig_emitter *emitter, size_t first);

// For the few ops whose best launches depend on a group's lanes: see device.h.
bool ig_has_one_lane(const ig_emitter *emitter);
bool ig_takes_one_turn(const ig_emitter *emitter, ig_grid grid);

bool ig_accepts(const ig_emitter *emitter, const ig_launch *launch);
// Adds a launch, with any workspace that the device wants. False if the device declines it.
bool ig_try_emit(ig_emitter *emitter, ig_launch launch);
// For a launch that no device may decline.
void ig_emit(ig_emitter *emitter, ig_launch launch);

// For `claim` and `place` hooks.

// Whether `x` has no memory yet, and may be given any.
bool ig_is_unplaced(ingot_tensor x);
// Whether `view` may be given the memory of `of`. A view of state would change under its readers.
bool ig_may_view(ingot_tensor view, ingot_tensor of);
bool ig_lies_in(ingot_tensor part, ingot_tensor whole);
// Whether the one node that uses `x`, which is placed, may overwrite it.
bool ig_is_expendable(ingot_tensor x);
// Whether the rows of `x`, which is placed, lie end to end.
bool ig_lies_dense(ingot_tensor x);
// Puts `x` in `parent`, `first` elements in: row for row if `parent_rows`, else as one range.
void ig_place_in(ingot_tensor x, ingot_tensor parent, uint64_t first, bool parent_rows);

#endif
