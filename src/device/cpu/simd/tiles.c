// The inner loop of nearly all arithmetic: a product, one tile of registers at a time.
#include "device/cpu/simd/blocks.h"

IG_OUT_OF_LINE void store_ragged(const ig_product *p, float *c, const float *tile, size_t rows,
                                 size_t columns) {
    ig_cpu_tensor to = ig_f32_matrix(c, p->c_row).tensor;
    for (size_t r = 0; r < rows; r++)
        for (size_t i = 0; i < columns; i += WIDTH) {
            floats sum = ig_get(tile + r * TILE_COLUMNS + i);
            if (p->add)
                sum += ig_load_part(to, r * p->c_row + i, columns - i);
            ig_store_part(to, r * p->c_row + i, columns - i, sum);
        }
}

// One step of the depth. `rows` is a constant, so that the sums are registers.
IG_INLINE void add_outer_product(floats *sums, const float *a, size_t a_row, const float *b,
                                 size_t rows) {
    floats right[TILE_VECTORS];
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++)
        right[v] = ig_get(b + v * WIDTH);
    UNROLL
    for (size_t i = 0; i < rows * TILE_VECTORS; i++)
        sums[i] =
            ig_multiply_add(splat(a[i / TILE_VECTORS * a_row]), right[i % TILE_VECTORS], sums[i]);
}

IG_INLINE void multiply_tile(const ig_product *p, const float *a, float *c, size_t rows,
                             size_t panel) {
    const size_t a_row = p->a_row, a_step = p->a_step, b_step = p->b_step, c_row = p->c_row;
    const size_t columns = p->columns - panel * TILE_COLUMNS;
    const float *b = p->b + panel * p->b_panel;
    floats sums[TILE_ROWS * TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < rows * TILE_VECTORS; i++) {
        sums[i] = splat(0);
        if (i % TILE_VECTORS * sizeof(floats) % CACHE_LINE == 0)
            __builtin_prefetch(c + i / TILE_VECTORS * c_row + i % TILE_VECTORS * WIDTH, 1);
    }
    size_t k = 0, depth = p->depth;
    if (rows == TILE_ROWS && panel < p->ahead.runs) {
        uintptr_t ahead = p->ahead.start + panel * p->ahead.run_bytes;
        for (; k < depth; k++) {
            if (k % FETCH_PERIOD == 0) {
                ig_fetch_address(ahead);
                ahead += p->ahead.step_bytes;
            }
            add_outer_product(sums, a + k * a_step, a_row, b + k * b_step, rows);
        }
    }
    for (; k < depth; k++)
        add_outer_product(sums, a + k * a_step, a_row, b + k * b_step, rows);
    if (columns < TILE_COLUMNS) {
        float tile[TILE_ROWS * TILE_COLUMNS];
        UNROLL
        for (size_t i = 0; i < rows * TILE_VECTORS; i++)
            ig_put(tile + i * WIDTH, sums[i]);
        store_ragged(p, c, tile, rows, columns);
        return;
    }
    if (p->add) {
        UNROLL
        for (size_t i = 0; i < rows * TILE_VECTORS; i++)
            sums[i] += ig_get(c + i / TILE_VECTORS * c_row + i % TILE_VECTORS * WIDTH);
    }
    UNROLL
    for (size_t i = 0; i < rows * TILE_VECTORS; i++)
        ig_put(c + i / TILE_VECTORS * c_row + i % TILE_VECTORS * WIDTH, sums[i]);
}

IG_INLINE void multiply_strip(const ig_product *p, size_t first, size_t rows) {
    const float *a = p->a + first * p->a_row;
    float *c = p->c + first * p->c_row;
    for (size_t panel = 0; panel * TILE_COLUMNS < p->columns; panel++)
        multiply_tile(p, a, c + panel * TILE_COLUMNS, rows, panel);
}

void ig_multiply(const ig_product *product) {
    size_t done = 0;
    for (; product->rows - done >= TILE_ROWS; done += TILE_ROWS)
        multiply_strip(product, done, TILE_ROWS);
    for (; product->rows - done >= 4; done += 4)
        multiply_strip(product, done, 4);
    if (product->rows - done >= 2) {
        multiply_strip(product, done, 2);
        done += 2;
    }
    if (product->rows > done)
        multiply_strip(product, done, 1);
}
