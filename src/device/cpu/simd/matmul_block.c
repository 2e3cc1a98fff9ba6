// Finding a task's block of a matmul, and its bias and epilogue.
#include "device/cpu/simd/matmul.h"
#include "device/cpu/simd/vector_math.h"

static ig_matrix operand(const ig_cpu_step *step, int view, ig_strides strides, size_t batch) {
    return (ig_matrix){ig_from(step->tensors[view], batch * strides.batch), strides.row};
}

bool ig_find_block(const ig_cpu_step *step, size_t task, ig_block *part) {
    const ig_matmul *product = &step->launch.matmul;
    const int32_t *live = (const int32_t *)step->tensors[IG_MATMUL_LIVE].data;
    if (live && *live <= product->needless_up_to)
        return false;
    size_t across = ig_divide_up(product->n, step->block.columns);
    size_t down = ig_divide_up(product->m, step->block.rows);
    size_t row = task % down * step->block.rows;
    // Threads that write side by side would prefetch each other's cache lines.
    size_t turn = task / down % across;
    size_t column = (turn / 2 + turn % 2 * ig_divide_up(across, 2)) * step->block.columns;
    size_t batch = task / across / down;
    *part = (ig_block){
        .product = product,
        .rows = IG_MIN(step->block.rows, product->m - row),
        .columns = IG_MIN(step->block.columns, product->n - column),
        .first_column = column,
        .a = operand(step, IG_MATMUL_A, product->a, batch),
        .b = operand(step, IG_MATMUL_B, product->b, batch),
        .c = ig_corner(operand(step, IG_MATMUL_C, product->c, batch), row, column),
    };
    part->a = ig_part_of_a(part, row, 0);
    part->b = ig_part_of_b(part, 0, column);
    if (step->tensors[IG_MATMUL_BEFORE].data)
        part->before = ig_corner(operand(step, IG_MATMUL_BEFORE, product->c, batch), row, column);
    if (step->tensors[IG_MATMUL_BIAS].data)
        part->bias = ig_from(step->tensors[IG_MATMUL_BIAS], column);
    return true;
}

IG_INLINE floats activate(floats x, ig_epilogue epilogue) {
    if (epilogue == IG_EPILOGUE_RELU)
        return vmax(splat(0), x);
    if (epilogue == IG_EPILOGUE_GELU_TANH) // since (1 + tanh u) / 2 = 1 / (1 + exp(-2 u))
        return x / (1.0F + vexp(x * (-1.59576912F - 0.0713548163F * x * x)));
    return x;
}

// `c` is the block's own, given for its type.
IG_INLINE void finish_rows(ig_matrix c, const ig_block *part, ig_matrix sums, size_t first,
                           size_t count, bool add) {
    const ig_block own = *part;
    const ig_cpu_tensor before = {own.before.tensor.data, c.tensor.dtype};
    const ig_epilogue epilogue = own.product->epilogue;
    for (size_t r = first; r < first + count; r++)
        for (size_t i = 0; i < own.columns; i += WIDTH) {
            size_t left = own.columns - i, at = r * c.row + i;
            ig_fetch(c, r + ROWS_AHEAD, i);
            floats x = ig_load_part(sums.tensor, (r - first) * sums.row + i, left);
            if (add)
                x += ig_load_typed(c.tensor, at, left);
            if (own.bias.data)
                x += ig_load_typed(own.bias, i, left);
            if (before.data)
                ig_store_typed(before, at, left, x);
            ig_store_typed(c.tensor, at, left, activate(x, epilogue));
        }
}

void ig_finish_rows(const ig_block *part, ig_matrix sums, size_t first, size_t count, bool add) {
    IG_FOR_TYPE(finish_rows, part->c, part, ig_as(sums, INGOT_F32), first, count, add);
}
