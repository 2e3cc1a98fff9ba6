// The parameter store: everything that outlasts a run. It holds weights by name, with PyTorch's
// names and layouts, their gradients and optimizer state, and other state such as KV caches.
//
// Building a graph declares parameters and takes no device memory. They are laid out and allocated
// when first written, read or compiled, and never move. Declare a whole model before that, so that
// weights which can share one matmul (Q, K and V; gate and up) are stored side by side.
//
// A store, with its graphs, plans and optimizer, belongs to one thread at a time.
#ifndef INGOT_PARAMS_H
#define INGOT_PARAMS_H

#include "ingot/buffer.h"
#include "ingot/cluster.h"

INGOT_BEGIN_DECLS

typedef struct ingot_params ingot_params;

// The type in which matmuls and attention compute, as under torch.autocast. Accumulators, master
// weights and their gradients are always f32.
typedef enum ingot_precision {
    INGOT_PRECISION_F32 = 0,
    INGOT_PRECISION_BF16,
    INGOT_PRECISION_F16,  // an optimizer then scales the loss dynamically
    INGOT_PRECISION_AUTO, // bf16, else f16, if a real GPU has matrix units for it; else f32
    // As BF16, but large matmuls round their operands to FP8 (e4m3), with one scale per tensor. It
    // needs a device with `matrix_fp8`, or the CPU, which emulates it.
    INGOT_PRECISION_FP8,
} ingot_precision;

typedef struct ingot_params_desc {
    ingot_precision precision;
    uint64_t seed; // with a parameter's name, decides its initial values on every device
    // Convolutions and recurrent layers may round the f32 operands of their matmuls to TF32's 11
    // significant bits, where that is faster, as PyTorch's defaults let them. Other matmuls never
    // do.
    bool tf32;
    // Set this to 1 to fine-tune weights that were stored in 16 bits. The 16-bit copy that matmuls
    // read is then rounded stochastically, since rounding to nearest would hide small updates.
    uint64_t stochastic_rounding;
    INGOT_RESERVED_LESS(1);
} ingot_params_desc;

INGOT_API ingot_status ingot_params_new(ingot_device *device, const ingot_params_desc *desc,
                                        ingot_params **params);
// Releases the caller's reference. The store lives on until its graphs, plans and optimizer are
// freed.
INGOT_API void ingot_params_free(ingot_params *params);

INGOT_API ingot_device *ingot_params_device(const ingot_params *params);
// The type that matmuls compute in, with AUTO decided.
INGOT_API ingot_dtype ingot_params_get_compute_dtype(const ingot_params *params);
// "f32", "bf16", "f16" or "fp8". The compute type of an fp8 store is bf16.
INGOT_API const char *ingot_params_get_precision_name(const ingot_params *params);

typedef enum ingot_param_role {
    INGOT_PARAM_TRAINED = 0, // f32, with a gradient
    INGOT_PARAM_FROZEN,      // a weight of any type, without a gradient
    INGOT_PARAM_STATE,       // of any type; graphs may assign to it
} ingot_param_role;

typedef enum ingot_init {
    INGOT_INIT_CONSTANT = 0, // `scale` everywhere
    INGOT_INIT_NORMAL,       // mean 0 and standard deviation `scale`
    INGOT_INIT_UNIFORM,      // between -`scale` and `scale`
} ingot_init;

typedef struct ingot_param_desc {
    ingot_shape shape;
    ingot_dtype dtype;
    ingot_param_role role;
    ingot_init init; // its initial values
    float scale;
    bool transient; // state such as a KV cache, which is not saved, loaded or blended
    // Set this to 1 for a matrix that Muon is to leave to AdamW, such as an output layer's.
    // ingot_embedding sets it for its table.
    uint64_t elementwise;
    INGOT_RESERVED_LESS(1);
} ingot_param_desc;

// Adds a parameter. If one of that name exists, its shape must match, and it is left unchanged. A
// parameter that is declared before its layer therefore keeps its own type, role and initial
// values.
INGOT_API ingot_status ingot_params_declare(ingot_params *params, const char *name,
                                            const ingot_param_desc *desc);

// The name of the parameter declared `index`th, owned by the store; NULL past the last.
INGOT_API const char *ingot_params_name(const ingot_params *params, size_t index);
// How `name` was declared, owned by the store; NULL if it was not.
INGOT_API const ingot_param_desc *ingot_params_find(const ingot_params *params, const char *name);

typedef enum ingot_slot {
    INGOT_SLOT_VALUE = 0,
    INGOT_SLOT_GRADIENT, // summed over the passes since the last update, without loss scaling
    // The optimizer's state. ingot_optimizer_slot lists the slots that a method uses.
    INGOT_SLOT_MOMENT1,
    INGOT_SLOT_MOMENT2,
} ingot_slot;

// Copy the whole of one slot of a parameter from or to `count` host elements of type `dtype`,
// converting between floating types. Both are queued after the work submitted so far.
INGOT_API ingot_status ingot_params_write(ingot_params *params, const char *name, ingot_slot slot,
                                          ingot_dtype dtype, const void *data, size_t count);
INGOT_API ingot_status ingot_params_read(ingot_params *params, const char *name, ingot_slot slot,
                                         ingot_dtype dtype, void *data, size_t count);

// The same from or to a buffer of the parameter's shape, without leaving the device.
INGOT_API ingot_status ingot_params_write_from(ingot_params *params, const char *name,
                                               ingot_slot slot, const ingot_buffer *buffer);
INGOT_API ingot_status ingot_params_read_into(ingot_params *params, const char *name,
                                              ingot_slot slot, ingot_buffer *buffer);

// ZeRO-3: each rank keeps only a shard of every weight, trained or frozen, and of its gradient and
// optimizer state. Call it on every rank, before the store is first written, read or compiled. A
// rank's shard comes from what that rank writes, or from its seed.
//
// Every plan on the store must then have this `cluster`. Compiling and running it are collective:
// the ranks compile the same graphs, and run the same plans in the same order. A pass gathers each
// weight shortly before its use, and sums each gradient over the ranks as soon as it is complete.
INGOT_API ingot_status ingot_params_shard(ingot_params *params, ingot_cluster *cluster);

// Writing a sharded slot keeps only this rank's shard, so every rank must write it. Only rank 0 can
// read one, as saving does, and the other ranks must wait in this call meanwhile to send it their
// shards. They return once rank 0 calls it too. It does nothing for a store that is not sharded.
// After ingot_params_shard, the other ranks may instead make the same reads as rank 0.
INGOT_API ingot_status ingot_params_serve(ingot_params *params);

// Sets each parameter of `to` to (1 - share) * to + share * from, using the parameter of the same
// name in `from`, which must be on the same device. A share of 1 copies, and a smaller one keeps an
// exponential moving average. State of type i32 is left unchanged. The call returns at once, and
// compiles only on its first use with these two stores. No other thread may use either store during
// the call.
INGOT_API ingot_status ingot_params_blend(ingot_params *to, ingot_params *from, float share);

// Freezes or unfreezes the trained parameters that `names` selects. `names` is not a list. It
// selects one parameter, one layer ("blocks.3" selects "blocks.3.mlp.weight", but not "blocks.30"),
// or everything if it is "". The optimizer stops updating a frozen parameter at once. A plan
// computes gradients only for parameters that were not frozen when it was compiled, so compile
// again after unfreezing one. A step refuses to update a parameter that was frozen for all plans,
// unless its gradient has been written.
//
// Parameters that are frozen before they are first written, read or compiled get no memory for
// gradients or optimizer state, which read as zeros. All of them get it once one is unfrozen, or
// the store is replicated in a cluster.
INGOT_API ingot_status ingot_params_freeze(ingot_params *params, const char *names, bool frozen);

// Whether ingot_params_freeze has frozen the parameter `name`; false if there is none.
INGOT_API bool ingot_params_is_frozen(const ingot_params *params, const char *name);

// Sets every gradient to zero, as an optimizer's step does when it ends.
INGOT_API ingot_status ingot_params_clear_gradients(ingot_params *params);

INGOT_END_DECLS

#endif
