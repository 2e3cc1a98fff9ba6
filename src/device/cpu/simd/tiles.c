// The inner loop of nearly all arithmetic: a matmul, one tile of registers at a time.
#include "device/cpu/simd/pairs.h"

IG_OUT_OF_LINE void store_ragged(const ig_product *p, float *c, const float *tile, size_t rows,
                                 size_t columns) {
    ig_cpu_tensor to = ig_f32_matrix(c, p->c_row).tensor;
    for (size_t r = 0; r < rows; r++)
        for (size_t i = 0; i < columns; i += WIDTH) {
            floats sum = ig_get_floats(tile + r * TILE_COLUMNS + i);
            if (p->add)
                sum += ig_load_part(to, r * p->c_row + i, columns - i);
            ig_store_part(to, r * p->c_row + i, columns - i, sum);
        }
}

// A matmul's strides, apart from it so that they can be constants.
typedef struct steps {
    size_t a_row, a_step, b_step;
    bool unrolled; // and fetching ahead
    bool pairs;
} steps;

// One step of the depth. `rows` is a constant, so that the sums are registers.
IG_INLINE void add_outer_product(floats *sums, const float *a, steps by, const float *b,
                                 size_t rows) {
    floats right[TILE_VECTORS];
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++)
        right[v] = ig_held(ig_get_floats(b + v * WIDTH));
    UNROLL
    for (size_t i = 0; i < rows * TILE_VECTORS; i++)
        sums[i] = ig_add_product(sums[i], ig_splat_word(a + i / TILE_VECTORS * by.a_row),
                                 right[i % TILE_VECTORS], by.pairs);
}

IG_INLINE void multiply_tile(const ig_product *p, steps by, const float *a, float *c, size_t rows,
                             size_t panel) {
    const size_t c_row = p->c_row, columns = p->columns - panel * TILE_COLUMNS;
    const float *b = p->b + panel * p->b_panel;
    floats sums[TILE_ROWS * TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < rows * TILE_VECTORS; i++) {
        sums[i] = splat(0);
        if (i % TILE_VECTORS * sizeof(floats) % CACHE_LINE == 0)
            __builtin_prefetch(c + i / TILE_VECTORS * c_row + i % TILE_VECTORS * WIDTH, 1);
    }
    size_t periods = by.unrolled ? p->depth / FETCH_PERIOD : 0;
    for (size_t k = periods * FETCH_PERIOD; k < p->depth; k++, a += by.a_step, b += by.b_step)
        add_outer_product(sums, a, by, b, rows);
    bool fetches = panel < p->ahead.runs;
    uintptr_t ahead = fetches ? p->ahead.start + panel * p->ahead.run_bytes : (uintptr_t)a;
    const size_t ahead_step = fetches ? p->ahead.step_bytes : 0;
    for (; periods > 0; periods--) {
        UNROLL
        for (size_t k = 0; k < FETCH_PERIOD; k++, a += by.a_step, b += by.b_step) {
            if (k % (FETCH_PERIOD / (by.pairs ? 2 : 1)) == 0) {
                ig_fetch_address(ahead);
                ahead += ahead_step;
            }
            add_outer_product(sums, a, by, b, rows);
        }
    }
    if (columns < TILE_COLUMNS) {
        float tile[TILE_ROWS * TILE_COLUMNS];
        UNROLL
        for (size_t i = 0; i < rows * TILE_VECTORS; i++)
            ig_put_floats(tile + i * WIDTH, sums[i]);
        store_ragged(p, c, tile, rows, columns);
        return;
    }
    if (p->add) {
        UNROLL
        for (size_t i = 0; i < rows * TILE_VECTORS; i++)
            sums[i] += ig_get_floats(c + i / TILE_VECTORS * c_row + i % TILE_VECTORS * WIDTH);
    }
    UNROLL
    for (size_t i = 0; i < rows * TILE_VECTORS; i++)
        ig_put_floats(c + i / TILE_VECTORS * c_row + i % TILE_VECTORS * WIDTH, sums[i]);
}

IG_INLINE void multiply_strip(const ig_product *p, steps by, size_t first, size_t rows) {
    const float *a = p->a + first * p->a_row;
    float *c = p->c + first * p->c_row;
    for (size_t panel = 0; panel * TILE_COLUMNS < p->columns; panel++)
        multiply_tile(p, by, a, c + panel * TILE_COLUMNS, rows, panel);
}

IG_INLINE void multiply_last_rows(const ig_product *p, steps by, size_t done) {
    for (; p->rows - done >= 4; done += 4)
        multiply_strip(p, by, done, 4);
    if (p->rows - done >= 2) {
        multiply_strip(p, by, done, 2);
        done += 2;
    }
    if (p->rows > done)
        multiply_strip(p, by, done, 1);
}

// The two usual layouts get loops of their own. With no strides to add, they keep the multipliers
// busy even on a core that issues few instructions at once, or shares them with another thread.
void ig_multiply(const ig_product *product) {
    const steps by = {product->a_row, product->a_step, product->b_step};
    size_t done = 0;
    for (; product->rows - done >= TILE_ROWS; done += TILE_ROWS) {
        if (by.a_step == 1 && by.b_step == TILE_COLUMNS)
            multiply_strip(product, (steps){by.a_row, 1, TILE_COLUMNS, true}, done, TILE_ROWS);
        else if (by.a_row == 1 && by.a_step == TILE_ROWS && by.b_step == TILE_COLUMNS)
            multiply_strip(product, (steps){1, TILE_ROWS, TILE_COLUMNS, true}, done, TILE_ROWS);
        else
            multiply_strip(product, by, done, TILE_ROWS);
    }
    multiply_last_rows(product, by, done);
}

#ifdef IG_PAIRS
void ig_multiply_pairs(const ig_product *product) {
    size_t done = 0;
    for (; product->rows - done >= TILE_ROWS; done += TILE_ROWS)
        multiply_strip(product, (steps){product->a_row, 1, TILE_COLUMNS, true, true}, done,
                       TILE_ROWS);
    multiply_last_rows(product, (steps){product->a_row, 1, TILE_COLUMNS, .pairs = true}, done);
}
#endif
