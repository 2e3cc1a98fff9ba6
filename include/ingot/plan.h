// Plans. A plan is a compiled graph, with its gradients derived, its patterns fused, every buffer
// given an offset and every launch recorded. Running one allocates nothing and compiles nothing.
#ifndef INGOT_PLAN_H
#define INGOT_PLAN_H

#include "ingot/cluster.h"
#include "ingot/graph.h"
#include "ingot/optimizer.h"

INGOT_BEGIN_DECLS

typedef struct ingot_plan ingot_plan;

typedef struct ingot_plan_desc {
    // What ingot_read may read. Nothing else can be read, since buffers are reused.
    const ingot_tensor *outputs;
    size_t output_count;
    // The scalar loss, which makes this a training plan: each pass adds the loss's gradients to the
    // store's. It is an output too.
    ingot_tensor minimize;
    // Optional, and needs `minimize`. ingot_submit runs this optimizer's step after the pass.
    ingot_optimizer *optimizer;
    // Another plan on this store, whose scratch memory this one reuses as far as it is large
    // enough. Inputs and outputs are not shared. Compile the largest plan first, and free them in
    // any order.
    const ingot_plan *share_scratch;
    // Plans without allocating. The result reports its memory and launches, and cannot run.
    bool dry_run;
    // For debugging: `no_fusion` runs each op as it was written, and `no_reuse` gives each buffer
    // memory of its own.
    bool no_fusion, no_reuse;
    // Implies both of those, and is slow. It keeps every named tensor and its gradient for
    // ingot_inspect, surrounds its buffers with guard bytes, and reports as a fault the first op
    // that writes outside a buffer or produces a NaN.
    bool debug;
    // Trains with data parallelism on these ranks. It needs an `optimizer` that has not yet stepped
    // or been compiled, and applies to all of that optimizer's later plans. Compiling is then
    // collective, and gives every rank the trained weights of rank 0. Each step is collective too,
    // and first sums the ranks' gradients, so divide each loss by the size of the global batch.
    // ingot_submit overlaps that all-reduce with its pass, and a rank with no examples calls
    // ingot_optimizer_step instead. State, such as running means, is not synchronized.
    ingot_cluster *cluster;
    // ZeRO-1: each rank keeps and updates only its shard of the optimizer's state. In a 16-bit
    // precision the f32 master weights are sharded too, unless another plan was compiled on the
    // store first. See ingot_params_serve.
    bool shard_optimizer;
    INGOT_RESERVED;
} ingot_plan_desc;

// The graph may then be freed, or extended and compiled again.
INGOT_API ingot_status ingot_compile(ingot_graph *graph, const ingot_plan_desc *desc,
                                     ingot_plan **plan);
// Waits for the plan's runs to end, and frees it.
INGOT_API void ingot_plan_free(ingot_plan *plan);

// Sets a whole input for the runs submitted from now on. Copies `data` and returns at once.
INGOT_API ingot_status ingot_write(ingot_plan *plan, ingot_tensor input, const void *data,
                                   size_t bytes);
// Submits a pass, then the optimizer's step if the plan has one, and returns at once.
INGOT_API ingot_status ingot_submit(ingot_plan *plan);
// Submits only the pass, so that gradients accumulate over several passes before a step.
INGOT_API ingot_status ingot_accumulate(ingot_plan *plan);
// Waits for the runs submitted so far, and reports the first fault that they met, once. A fault is
// an id out of range, an eigenproblem with no solution, or what `debug` detects. The plan stays
// usable.
INGOT_API ingot_status ingot_plan_wait(ingot_plan *plan);
// Waits as ingot_plan_wait does, and copies a whole output of the last run, in the tensor's own
// type. Reading before the first run is an error.
INGOT_API ingot_status ingot_read(ingot_plan *plan, ingot_tensor output, void *data, size_t bytes);
// Copies an output without waiting or checking for faults, and later runs do not affect the copy.
// `data` holds the output once ingot_device_wait_for succeeds on the ticket, and must stay valid
// until then.
INGOT_API ingot_status ingot_read_later(ingot_plan *plan, ingot_tensor output, void *data,
                                        size_t bytes, ingot_ticket *ticket);
// Likewise into a buffer of the output's type and shape, without leaving the device.
INGOT_API ingot_status ingot_read_into(ingot_plan *plan, ingot_tensor output, ingot_buffer *buffer);

// Waits, and copies from a debug plan the value or the gradient of the tensor `name`, as f32.
// ingot_named gives names, and a layer's result has the layer's. Named attention also has
// "NAME.scores" and "NAME.probabilities", both [batch, heads, queries, keys].
INGOT_API ingot_status ingot_inspect(ingot_plan *plan, const char *name, ingot_slot slot,
                                     float *data, size_t count);

// What a trainer keeps in host memory, and brings to the device only while it is needed. Each
// includes those before it.
typedef enum ingot_offloaded {
    INGOT_OFFLOADED_NOTHING = 0,
    INGOT_OFFLOADED_INPUTS,    // of the recomputed layers, and a frozen embedding table
    INGOT_OFFLOADED_OPTIMIZER, // its state, and in a 16-bit precision the master weights
    INGOT_OFFLOADED_GRADIENTS,
    INGOT_OFFLOADED_WEIGHTS,
} ingot_offloaded;

// The device memory that a plan needs. The first three are the store's and are shared by its plans.
typedef struct ingot_plan_memory {
    uint64_t weights_bytes; // with their 16-bit copies, and state such as KV caches
    uint64_t gradients_bytes;
    uint64_t optimizer_bytes;
    uint64_t activations_bytes; // scratch, inputs and outputs, less the scratch that it borrows
    uint64_t total_bytes;       // the four together
    uint64_t padding_bytes;     // the part of the total that never holds an element
    uint64_t blocks, elements;  // the blocks of ingot_plan_block, and their elements
    uint64_t host_bytes;        // what is offloaded to host memory, which the others do not count
    INGOT_RESERVED_LESS(1);
} ingot_plan_memory;

INGOT_API ingot_plan_memory ingot_plan_get_memory(const ingot_plan *plan);

// Where one tensor, or an op's workspace, lies in memory.
typedef struct ingot_block_info {
    // A named tensor's gradient is "NAME.grad", and an unnamed block has the name of its op.
    const char *name;
    // "weights", "weights16", "masters", "gradients", "optimizer", "io", "scratch", "host" for
    // offloaded activations, or the name of an optimizer's slot, such as "moment1"
    const char *arena;
    int slab; // which allocation of that arena
    uint64_t offset, bytes;
    int first_launch, last_launch; // its lifetime; both -1 if it outlasts a run
    const char *layer;             // the layer whose parameters it was last computed from, or ""
    bool backward;                 // the backward pass writes it
    ingot_dtype dtype;
    uint64_t elements;
    INGOT_RESERVED;
} ingot_block_info;

// Every block of the plan, and those of its store that are on the device. They are owned by the
// plan; NULL past the last.
INGOT_API const ingot_block_info *ingot_plan_block(const ingot_plan *plan, size_t index);
// One slot of a parameter, or the value or gradient of a named tensor, which may be a part of a
// listed block. NULL if the plan never holds it, as when it is fused away.
INGOT_API const ingot_block_info *ingot_plan_find(const ingot_plan *plan, const char *name,
                                                  ingot_slot slot);

// The total sizes of a layer's blocks. Its activations and their gradients share memory with those
// of other layers.
typedef struct ingot_layer_memory {
    uint64_t weights_bytes, gradients_bytes, optimizer_bytes;
    uint64_t forward_bytes;  // its activations
    uint64_t backward_bytes; // their gradients
    // Where its weights' gradients start and end in the arena "gradients"; slab -1 if it has none.
    int gradients_slab, gradients_end_slab;
    uint64_t gradients_start, gradients_end;
    INGOT_RESERVED;
} ingot_layer_memory;

// The name "blocks.3" includes "blocks.3.mlp", and "" includes every block.
INGOT_API ingot_status ingot_plan_get_layer(const ingot_plan *plan, const char *name,
                                            ingot_layer_memory *layer);

// A dry run of the optimizer's step alone, to ask for its memory and launches.
INGOT_API ingot_status ingot_compile_optimizer(ingot_optimizer *optimizer, ingot_plan **plan);

typedef struct ingot_launch_info {
    const char *op;     // the op that it belongs to
    const char *kernel; // the kernel that the back end runs
    const char *source; // the kernel's file in Ingot's sources, or the vendor's library
    char detail[64];    // its sizes, such as "16384x768x3072 nt bf16"
    bool matrix_units;
    double flops;   // of a matmul or of attention; 0 for a memory-bound kernel
    double bytes;   // the minimum memory traffic
    double seconds; // measured by ingot_plan_profile; 0 before
    INGOT_RESERVED;
} ingot_launch_info;

// The launches of ingot_submit in order, owned by the plan; NULL past the last.
INGOT_API const ingot_launch_info *ingot_plan_launch(const ingot_plan *plan, size_t index);
// Does what ingot_submit does, one launch at a time; waits, and records each launch's time.
INGOT_API ingot_status ingot_plan_profile(ingot_plan *plan);

INGOT_END_DECLS

#endif
