// The grouped matmul. A task takes some columns of one expert, and runs them as plain matmuls,
// which it plans once it knows how many rows the expert has.
#include "device/cpu/simd/launches.h"

#include "base/sizes.h"

enum {
    MOST_ROWS = 256, // of an expert, in one matmul
    STRIP = 512,     // columns of a task
};

static size_t strips_of(const ig_matmul *whole) {
    return ig_divide_up(whole->n, STRIP);
}

// For one thread, so that the order of the sums follows from the sizes alone.
static ig_cpu_step plan_part(const ig_cpu_step *step, size_t rows, size_t column, bool adds) {
    ig_cpu_step part = {step->set, step->launch};
    memcpy(part.tensors, step->tensors, sizeof part.tensors);
    part.launch.views[IG_MATMUL_RANGES] = (ig_view){0};
    part.tensors[IG_MATMUL_RANGES].data = NULL;
    ig_matmul *product = &part.launch.matmul;
    product->grouped.count = 0;
    *(product->transpose_a ? &product->k : &product->m) = (uint32_t)rows;
    product->n = (uint32_t)IG_MIN(product->n - column, (size_t)STRIP);
    product->accumulate |= adds;
    ig_plan_matmul(&part, 1);
    return part;
}

static void move_on(ig_cpu_tensor *tensor, size_t elements) {
    tensor->data += elements * ingot_dtype_size(tensor->dtype);
}

// A strip of C's rows from `first` up to `end`, in its matrix `matrix`.
static void clear(const ig_cpu_step *step, size_t matrix, size_t first, size_t end, size_t column) {
    const ig_matmul *whole = &step->launch.matmul;
    for (size_t row = first; row < end && !whole->accumulate; row++) {
        ig_cpu_tensor c = step->tensors[IG_MATMUL_C];
        move_on(&c, matrix * whole->c.batch + row * whole->c.row + column);
        memset(c.data, 0, IG_MIN(whole->n - column, (size_t)STRIP) * ingot_dtype_size(c.dtype));
    }
}

static void run_expert(const ig_cpu_step *step, size_t task, float *scratch) {
    const ig_matmul *whole = &step->launch.matmul;
    const size_t expert = task / strips_of(whole), column = task % strips_of(whole) * STRIP;
    const uint32_t *range = (const uint32_t *)step->tensors[IG_MATMUL_RANGES].data + 2 * expert;
    const bool by_depth = whole->transpose_a;
    if (!by_depth)
        clear(step, 0, range[1], expert + 1 < whole->grouped.count ? range[2] : whole->m, column);
    else if (range[0] == range[1])
        clear(step, expert, 0, whole->m, column);

    for (size_t row = range[0]; row < range[1]; row += MOST_ROWS) {
        ig_cpu_step part = plan_part(step, IG_MIN(range[1] - row, (size_t)MOST_ROWS), column,
                                     by_depth && row > range[0]);
        move_on(&part.tensors[IG_MATMUL_A], row * whole->a.row);
        move_on(&part.tensors[IG_MATMUL_B],
                (by_depth ? row * whole->b.row : expert * whole->b.batch) +
                    column * (whole->transpose_b ? whole->b.row : 1));
        move_on(&part.tensors[IG_MATMUL_C],
                (by_depth ? expert * whole->c.batch : row * whole->c.row) + column);
        if (part.tensors[IG_MATMUL_BIAS].data)
            move_on(&part.tensors[IG_MATMUL_BIAS], expert * whole->n + column);
        for (size_t i = 0; i < part.tasks; i++)
            part.run(&part, i, scratch);
        if (part.finish)
            part.finish(&part);
    }
}

// Makes room for any part of the strip at `column`. False if the matmul declines one.
static bool reserve(ig_cpu_step *step, size_t column) {
    const ig_matmul *whole = &step->launch.matmul;
    for (size_t rows = 1; rows <= IG_MIN(whole->grouped.rows, (size_t)MOST_ROWS); rows++)
        for (int adds = 0; adds <= whole->transpose_a; adds++) {
            ig_cpu_step part = plan_part(step, rows, column, adds);
            if (!part.run || part.choice.workspace_bytes)
                return false;
            step->scratch_floats = IG_MAX(step->scratch_floats, part.scratch_floats);
        }
    return true;
}

void ig_plan_grouped_matmul(ig_cpu_step *step) {
    const ig_matmul *whole = &step->launch.matmul;
    if (ig_is_fused_matmul(&step->launch) || !reserve(step, 0) ||
        !reserve(step, (strips_of(whole) - 1) * STRIP))
        return;
    step->tasks = whole->grouped.count * strips_of(whole);
    step->run = run_expert;
    step->choice = (ig_choice){.kernel = "grouped", .source = "src/device/cpu/simd/grouped.c"};
}
