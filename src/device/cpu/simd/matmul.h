// What all matmuls share. A task computes one block of C, over the whole depth, by itself.
#ifndef IG_CPU_MATMUL_H
#define IG_CPU_MATMUL_H

#include "device/cpu/simd/blocks.h"

// A task's part of each operand. In the form IG_GATED, it has the same columns of the gate and of
// the `up`, whose sums follow the gate's from the next whole panel on.
typedef struct ig_block {
    const ig_matmul *product;
    size_t rows, columns, first_row, first_column;
    ig_matrix a, b, c, before, again;
    ig_cpu_tensor bias;
    const ig_cpu_tensor *tensors; // all of the launch's
} ig_block;

IG_INLINE ig_matrix ig_part_of_a(const ig_block *part, size_t row, size_t k) {
    return part->product->transpose_a ? ig_corner(part->a, k, row) : ig_corner(part->a, row, k);
}

IG_INLINE ig_matrix ig_part_of_b(const ig_block *part, size_t k, size_t column) {
    return part->product->transpose_b ? ig_corner(part->b, column, k)
                                      : ig_corner(part->b, k, column);
}

// The size of each of `parts` nearly equal parts of `size`, in whole units.
IG_INLINE size_t ig_part_size(size_t size, size_t parts, size_t unit) {
    return ig_round_up(ig_divide_up(size, parts), unit);
}

// The rows that share a row of IG_GRADIENT's partial sums.
enum { IG_PART_ROWS = 32 };

// How many ranges of B's columns a block has.
IG_INLINE size_t ig_block_halves(const ig_matmul *product) {
    return product->form == IG_GATED ? 2 : 1;
}

// The columns that blocks divide among them.
IG_INLINE size_t ig_block_span(const ig_matmul *product) {
    return product->n / ig_block_halves(product);
}

IG_INLINE size_t ig_block_count(const ig_cpu_step *step) {
    const ig_matmul *product = &step->launch.matmul;
    return product->batch * ig_divide_up(product->m, step->block.rows) *
           ig_divide_up(ig_block_span(product), step->block.columns);
}

#define ig_find_block IG_IN_SET(ig_find_block)
#define ig_finish_rows IG_IN_SET(ig_finish_rows)
#define ig_is_thin IG_IN_SET(ig_is_thin)
#define ig_plan_thin IG_IN_SET(ig_plan_thin)

// False if the launch is needless.
bool ig_find_block(const ig_cpu_step *step, size_t task, ig_block *part);
// Turns the finished sums of `count` rows from `first` on into C. They may lie in C itself.
void ig_finish_rows(const ig_block *part, ig_matrix sums, size_t first, size_t count, bool add);

bool ig_is_thin(const ig_cpu_step *step);
void ig_plan_thin(ig_cpu_step *step, size_t threads);

#endif
