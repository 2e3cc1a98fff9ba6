// A step is a launch divided into independent tasks. Each instruction set plans and runs its own.
#ifndef IG_CPU_STEP_H
#define IG_CPU_STEP_H

#include "device/device.h"

typedef struct ig_cpu_buffer {
    ig_buffer base;
    char *data;
} ig_cpu_buffer;

// Elements in memory. `data` is NULL if the tensor is absent.
typedef struct ig_cpu_tensor {
    char *data;
    ingot_dtype dtype;
} ig_cpu_tensor;

// Runs some groups of a one-source kernel. `arguments` has the layout of its ARGS.
typedef void (*ig_cpu_kernel)(const void *arguments, uint32_t first, uint32_t end);

// What multiplies two bf16 matrices.
typedef enum ig_cpu_bf16 {
    IG_CPU_BF16_WIDENED, // f32's arithmetic, as for all other types
    IG_CPU_BF16_DOTS,
    IG_CPU_BF16_AMX,
} ig_cpu_bf16;

typedef struct ig_cpu_set ig_cpu_set;
typedef struct ig_cpu_step ig_cpu_step;

struct ig_cpu_step {
    const ig_cpu_set *set;
    ig_launch launch;
    // The launch's views, with room after them for a kernel's scalars.
    ig_cpu_tensor tensors[IG_MAX_VIEWS + IG_MAX_SCALARS * sizeof(float) / sizeof(ig_cpu_tensor)];

    // Planning sets the rest, and declines a launch by leaving `run` NULL. How the work is divided
    // depends on the thread count, but the order in which any one result is summed must not.
    ig_choice choice;
    ig_cpu_bf16 bf16; // of a matmul
    size_t tasks;
    size_t scratch_floats; // what `run` needs for itself: aligned, and holding anything
    void (*run)(const ig_cpu_step *step, size_t task, float *scratch);
    void (*finish)(const ig_cpu_step *step); // optional: on one thread, after all of the tasks
    union {
        ig_cpu_kernel kernel;
        struct {
            size_t rows, columns, depth;
        } block; // of a matmul
        struct {
            size_t whole_units, key_pieces, column_pieces, piece_keys;
        } backward;
        size_t heads_together; // in attention for a few queries
    };
};

struct ig_cpu_set {
    const char *title;
    void (*plan)(ig_cpu_step *step, size_t threads);
    ig_cpu_bf16 bf16; // the newest that it has
};

// The best set that both this processor and INGOT_CPU_ISA allow.
ingot_status ig_cpu_choose_set(const ig_cpu_set **set);
// The fastest that the set has and the system permits.
ig_cpu_bf16 ig_cpu_bf16_of(const ig_cpu_set *set);
// The processor's own name for itself, or "CPU".
void ig_cpu_name(char *name, size_t size);

// Makes this thread treat denormal numbers as zero, since some processors take a hundred times as
// long over them. Gives the mode to restore.
uint64_t ig_cpu_enter_float_mode(void);
void ig_cpu_restore_float_mode(uint64_t mode);

#endif
