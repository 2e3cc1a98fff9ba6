// Plans: a graph with its gradients derived, patterns fused, every buffer given an offset and every
// launch recorded. Running one allocates nothing and compiles nothing.
#ifndef INGOT_PLAN_H
#define INGOT_PLAN_H

#include "ingot/graph.h"
#include "ingot/optimizer.h"

INGOT_BEGIN_DECLS

typedef struct ingot_plan ingot_plan;

typedef struct ingot_plan_desc {
    // What ingot_read may read. Nothing else can be read, since buffers are reused.
    const ingot_tensor *outputs;
    size_t output_count;
    // Makes it a training plan: each pass adds this single number's gradients to the store's.
    // It is an output too.
    ingot_tensor minimize;
    // Steps after the pass in ingot_submit. Optional; it needs `minimize`.
    ingot_optimizer *optimizer;
    // Another plan on this store, whose scratch memory this one borrows as far as it goes. Inputs
    // and outputs stay its own. Compile the largest plan first; free them in any order.
    const ingot_plan *share_scratch;
    // Plan, but allocate nothing: the result tells its memory and launches, and cannot run.
    bool dry_run;
    // For finding faults: run each op as it was written; give each buffer memory of its own.
    bool no_fusion, no_reuse;
    INGOT_RESERVED;
} ingot_plan_desc;

// The graph may then be freed, or extended and compiled again.
INGOT_API ingot_status ingot_compile(ingot_graph *graph, const ingot_plan_desc *desc,
                                     ingot_plan **plan);
// Waits for its runs.
INGOT_API void ingot_plan_free(ingot_plan *plan);

// Sets a whole input for the runs submitted from now on. Copies `data` and returns at once.
INGOT_API ingot_status ingot_write(ingot_plan *plan, ingot_tensor input, const void *data,
                                   size_t bytes);
// Submits a pass, then the optimizer's step if the plan has one, and returns at once.
INGOT_API ingot_status ingot_submit(ingot_plan *plan);
// Submits only the pass, so that gradients add up over several before a step.
INGOT_API ingot_status ingot_accumulate(ingot_plan *plan);
// Waits for the runs submitted so far and copies a whole output, in the tensor's own type.
INGOT_API ingot_status ingot_read(ingot_plan *plan, ingot_tensor output, void *data, size_t bytes);
// The same without waiting; later runs do not disturb it. `data` holds the output once
// ingot_device_wait_for succeeds on the ticket, and must stay valid until then.
INGOT_API ingot_status ingot_read_later(ingot_plan *plan, ingot_tensor output, void *data,
                                        size_t bytes, ingot_ticket *ticket);

// The device memory that a plan needs. The first three are the store's and are shared by its plans.
typedef struct ingot_plan_memory {
    uint64_t weights_bytes; // with their 16-bit copies, and state such as KV caches
    uint64_t gradients_bytes;
    uint64_t optimizer_bytes;
    uint64_t activations_bytes; // scratch, inputs and outputs, less the scratch that it borrows
    uint64_t total_bytes;       // the four together
    INGOT_RESERVED;
} ingot_plan_memory;

INGOT_API ingot_plan_memory ingot_plan_get_memory(const ingot_plan *plan);

typedef struct ingot_buffer_info {
    const char *name;
    // "weights", "weights16", "gradients", "moment1", "moment2", "optimizer", "io" or "scratch"
    const char *arena;
    int slab; // which allocation of that arena
    uint64_t offset, bytes;
    int first_launch, last_launch; // its lifetime; both -1 if it outlasts a run
    INGOT_RESERVED;
} ingot_buffer_info;

// Every buffer of the plan and its store, owned by the plan; NULL past the last.
INGOT_API const ingot_buffer_info *ingot_plan_buffer(const ingot_plan *plan, size_t index);

typedef struct ingot_launch_info {
    const char *op;     // that it serves
    const char *kernel; // that the back end runs
    const char *source; // the kernel's file in Ingot's sources, or the vendor's library
    char detail[64];    // its sizes, such as "16384x768x3072 nt bf16"
    bool matrix_units;
    double flops;   // of a product or of attention; 0 for a kernel that memory bounds
    double bytes;   // the least that it must move
    double seconds; // measured by ingot_plan_profile; 0 before
    INGOT_RESERVED;
} ingot_launch_info;

// The launches of ingot_submit in order, owned by the plan; NULL past the last.
INGOT_API const ingot_launch_info *ingot_plan_launch(const ingot_plan *plan, size_t index);
// Does what ingot_submit does, one launch at a time; waits, and records each launch's time.
INGOT_API ingot_status ingot_plan_profile(ingot_plan *plan);

INGOT_END_DECLS

#endif
