// Finding a task's block of a matmul, and its bias and epilogue.
#include "device/cpu/simd/matmul.h"
#include "device/cpu/simd/prelude.h"

#include "device/epilogues.h"

static ig_matrix operand(const ig_cpu_step *step, int view, ig_strides strides, size_t batch) {
    return (ig_matrix){ig_from(step->tensors[view], batch * strides.batch), strides.row};
}

bool ig_find_block(const ig_cpu_step *step, size_t task, ig_block *part) {
    const ig_matmul *product = &step->launch.matmul;
    const int32_t *live = (const int32_t *)step->tensors[IG_MATMUL_LIVE].data;
    if (live && *live <= product->needless_up_to)
        return false;
    size_t across = ig_divide_up(ig_block_span(product), step->block.columns);
    size_t down = ig_divide_up(product->m, step->block.rows);
    size_t row = task % down * step->block.rows;
    // Threads that write side by side would prefetch each other's cache lines.
    size_t turn = task / down % across;
    size_t column = (turn / 2 + turn % 2 * ig_divide_up(across, 2)) * step->block.columns;
    size_t batch = task / across / down;
    *part = (ig_block){
        .product = product,
        .rows = IG_MIN(step->block.rows, product->m - row),
        .columns = IG_MIN(step->block.columns, ig_block_span(product) - column),
        .tensors = step->tensors,
        .first_row = row,
        .first_column = column,
        .a = operand(step, IG_MATMUL_A, product->a, batch),
        .b = operand(step, IG_MATMUL_B, product->b, batch),
        .c = ig_corner(operand(step, IG_MATMUL_C, product->c, batch), row, column),
    };
    part->a = ig_part_of_a(part, row, 0);
    part->b = ig_part_of_b(part, 0, column);
    if (step->tensors[IG_MATMUL_BIAS].data)
        part->bias = ig_from(step->tensors[IG_MATMUL_BIAS], column);
    if (product->form == IG_EXPONENTIALS) // the next two views are then its labels and targets
        return true;
    ig_strides before = product->form ? (ig_strides){product->argument_row} : product->c;
    if (step->tensors[IG_MATMUL_BEFORE].data)
        part->before = ig_corner(operand(step, IG_MATMUL_BEFORE, before, batch), row, column);
    if (step->tensors[IG_MATMUL_AGAIN].data)
        part->again =
            ig_corner((ig_matrix){step->tensors[IG_MATMUL_AGAIN], product->again_row}, row, column);
    return true;
}

// Up to WIDTH columns of one row of a block.
typedef struct spot {
    size_t row, column, count;
} spot;

// Both take the elements `offset` columns further on, and prefetch a later row's.
IG_INLINE floats get(ig_matrix from, spot at, size_t offset) {
    ig_fetch(from, at.row + ROWS_AHEAD, at.column + offset);
    return ig_load_typed(from.tensor, at.row * from.row + at.column + offset, at.count);
}

IG_INLINE void put(ig_matrix to, spot at, size_t offset, floats v) {
    ig_fetch(to, at.row + ROWS_AHEAD, at.column + offset);
    ig_store_typed(to.tensor, at.row * to.row + at.column + offset, at.count, v);
}

IG_INLINE floats biased(const ig_block *part, const float *sums, spot at, size_t offset) {
    floats x = ig_load_typed((ig_cpu_tensor){(char *)sums, INGOT_F32}, at.column, at.count);
    return part->bias.data ? x + ig_load_typed(part->bias, at.column + offset, at.count) : x;
}

// As a matmul without an epilogue would have stored it. Fusing then changes no argument, so an
// activation gives the same values as one that is computed again for the backward pass.
IG_INLINE floats rounded(ingot_dtype dtype, floats x) {
    return dtype == INGOT_BF16  ? ig_from_bf16(ig_to_bf16(x))
           : dtype == INGOT_F16 ? ig_from_f16(ig_to_f16(x))
                                : x;
}

// Adds to the sums of IG_GRADIENT's columns. The last row also clears the parts that have no rows.
IG_INLINE void add_to_partials(const ig_block *part, const ig_matmul *product, spot at, floats dx) {
    ig_matrix partials = {{part->tensors[IG_MATMUL_PARTIALS].data, INGOT_F32}, product->n};
    if (!partials.tensor.data)
        return;
    const size_t row = part->first_row + at.row;
    at.row = row / IG_PART_ROWS;
    put(partials, at, part->first_column,
        row % IG_PART_ROWS ? get(partials, at, part->first_column) + dx : dx);
    while (row + 1 == product->m && ++at.row < ig_gradient_parts(product->m))
        put(partials, at, part->first_column, splat(0));
}

// `product` is the block's own, and `sums` the row's.
IG_INLINE void finish_spot(const ig_block *part, const ig_matmul *product, ig_epilogue_form form,
                           const float *sums, spot at, bool add) {
    const ig_epilogue function = product->epilogue;
    const ingot_dtype dtype = part->c.tensor.dtype;
    const size_t half = ig_block_span(product);
    floats x = biased(part, sums, at, 0);
    if (form == IG_GATED) {
        floats gate = rounded(dtype, x);
        floats up =
            rounded(dtype, biased(part, sums + ig_round_up(part->columns, TILE_COLUMNS), at, half));
        put(part->c, at, 0, activated(function, gate) * up);
        if (part->before.tensor.data) {
            put(part->before, at, 0, gate);
            put(part->before, at, half, up);
        }
    } else if (form == IG_GATED_GRADIENT) {
        floats gate = get(part->before, at, 0), up = get(part->before, at, half),
               dy = rounded(dtype, x);
        GATED_GRADIENT(y, d_gate, d_up, function, gate, up, dy);
        put(part->c, at, 0, d_gate);
        put(part->c, at, half, d_up);
        if (part->again.tensor.data)
            put(part->again, at, 0, y);
    } else if (form == IG_GRADIENT) {
        floats argument = get(part->before, at, 0);
        floats dx = rounded(dtype, x) * slope_of(function, argument, gate_of(function, argument));
        put(part->c, at, 0, dx);
        add_to_partials(part, product, at, dx);
    } else {
        if (add)
            x += get(part->c, at, 0);
        if (part->before.tensor.data)
            put(part->before, at, 0, x);
        put(part->c, at, 0, function ? activated(function, x) : x);
    }
}

// `c` is the block's own, given for its type. The copies are ones that no store can alias, and the
// loop over whole vectors makes no calls, so everything stays in registers.
IG_INLINE void finish_rows(ig_matrix c, ig_epilogue_form form, const ig_block *part, ig_matrix sums,
                           size_t first, size_t count, bool add) {
    const ig_matmul product = *part->product;
    ig_block own = *part;
    own.c = c;
    own.before = ig_as(own.before, c.tensor.dtype);
    own.again = ig_as(own.again, c.tensor.dtype);
    const float *rows = (const float *)sums.tensor.data;
    const size_t whole = own.columns / WIDTH * WIDTH;
    for (size_t r = 0; r < count; r++)
        for (size_t i = 0; i < whole; i += WIDTH)
            finish_spot(&own, &product, form, rows + r * sums.row, (spot){first + r, i, WIDTH},
                        add);
    for (size_t r = 0; r < count && whole < own.columns; r++)
        finish_spot(&own, &product, form, rows + r * sums.row,
                    (spot){first + r, whole, own.columns % WIDTH}, add);
}

// Turns one run of a row's logits into exponentials, and stores its shift and its sum. It has
// `count` columns from `first` on.
IG_INLINE void finish_run(const ig_block *part, const float *sums, size_t row, size_t first,
                          size_t count, float *run) {
    floats logits[IG_RUN / WIDTH], largest = splat(-INFINITY), total = splat(0);
    for (size_t i = 0; i < count; i += WIDTH) {
        floats x = rounded(INGOT_BF16, biased(part, sums, (spot){row, first + i, count - i}, 0));
        logits[i / WIDTH] = ig_in_row(x, -INFINITY, (uint)(count - i));
        largest = vmax(logits[i / WIDTH], largest);
    }
    const float shift = shift_for(max_of(largest));
    for (size_t i = 0; i < count; i += WIDTH) {
        floats e = vexp(logits[i / WIDTH] - shift);
        put(ig_as(part->c, INGOT_BF16), (spot){row, first + i, count - i}, 0, e);
        total += e;
    }
    run[0] = shift;
    run[1] = sum_of(total);
}

static void finish_exponentials(const ig_block *part, ig_matrix sums, size_t first, size_t count) {
    const ig_block own = *part;
    const size_t runs = ig_divide_up(own.product->n, IG_RUN);
    for (size_t r = first; r < first + count; r++) {
        const float *row = (const float *)ig_corner(sums, r - first, 0).tensor.data;
        const uint place = (uint)(own.first_row + r);
        float *run = (float *)own.tensors[IG_MATMUL_PARTIALS].data +
                     2 * (place * runs + own.first_column / IG_RUN);
        size_t i = 0;
        for (; i + IG_RUN <= own.columns; i += IG_RUN, run += 2)
            finish_run(&own, row, r, i, IG_RUN, run);
        if (i < own.columns)
            finish_run(&own, row, r, i, own.columns - i, run);
        size_t label = (uint)load_int(own.tensors[IG_MATMUL_LABELS], place) - own.first_column;
        if (label < own.columns)
            store_one(own.tensors[IG_MATMUL_TARGETS], place,
                      rounded(INGOT_BF16, biased(&own, row, (spot){r, label, 1}, 0))[0]);
    }
}

void ig_finish_rows(const ig_block *part, ig_matrix sums, size_t first, size_t count, bool add) {
    if (part->product->form == IG_GATED)
        IG_FOR_TYPE(finish_rows, part->c, IG_GATED, part, sums, first, count, add);
    else if (part->product->form == IG_GATED_GRADIENT)
        IG_FOR_TYPE(finish_rows, part->c, IG_GATED_GRADIENT, part, sums, first, count, add);
    else if (part->product->form == IG_GRADIENT)
        IG_FOR_TYPE(finish_rows, part->c, IG_GRADIENT, part, sums, first, count, add);
    else if (part->product->form == IG_EXPONENTIALS)
        finish_exponentials(part, sums, first, count);
    else
        IG_FOR_TYPE(finish_rows, part->c, IG_ACTIVATION, part, sums, first, count, add);
}
