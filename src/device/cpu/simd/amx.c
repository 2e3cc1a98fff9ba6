// The inner loop of a bf16 matmul on AMX. Tiles 0 to 3 hold a square of sums, 4 and 5 its rows of
// A, and 6 and 7 its columns of B.
#include "device/cpu/simd/amx.h"

#include "device/cpu/simd/pairs.h"

enum { SIDE = 16, SQUARE = 2 * SIDE };

_Static_assert(SIDE == WIDTH && (int)SQUARE == TILE_COLUMNS && (int)SQUARE == IG_AMX_ROWS, "");

// How far a matmul has come through its `ahead`.
typedef struct cursor {
    size_t run, step;
    size_t each; // addresses for each step of the depth
} cursor;

IG_INLINE void fetch_some(const ig_ahead *ahead, cursor *at) {
    for (size_t i = 0; i < at->each && at->run < ahead->runs; i++) {
        uintptr_t address =
            ahead->start + at->run * ahead->run_bytes + at->step * ahead->step_bytes;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): never read
        __builtin_prefetch((const void *)address, 0, 2); // into the second cache
        if (++at->step == ahead->steps) {
            at->step = 0;
            at->run++;
        }
    }
}

// Meanwhile it fetches the square that follows `sums` in C.
IG_INLINE void multiply_square(const ig_product *p, const float *a, const float *b, float *c,
                               size_t c_row, ig_matrix sums, cursor *at) {
    float *lower = c + SIDE * c_row;
    if (p->add) {
        tile_load(0, c, c_row);
        tile_load(1, c + SIDE, c_row);
        tile_load(2, lower, c_row);
        tile_load(3, lower + SIDE, c_row);
    } else {
        tile_zero(0);
        tile_zero(1);
        tile_zero(2);
        tile_zero(3);
    }
    const size_t a_row = p->a_row, depth = p->depth;
    for (size_t k = 0, fetched = 0; k < depth; k += SIDE, b += SIDE * TILE_COLUMNS) {
        tile_load(4, a + k, a_row);
        tile_stream(6, b, TILE_COLUMNS);
        tile_multiply(0, 4, 6);
        tile_stream(7, b + SIDE, TILE_COLUMNS);
        tile_multiply(1, 4, 7);
        tile_load(5, a + SIDE * a_row + k, a_row);
        tile_multiply(2, 5, 6);
        tile_multiply(3, 5, 7);
        fetch_some(&p->ahead, at);
        for (; fetched * depth < (k + SIDE) * SQUARE; fetched++) {
            ig_fetch(sums, fetched, SQUARE);
            ig_fetch(sums, fetched, SQUARE + SIDE);
        }
    }
    tile_store(0, c, c_row);
    tile_store(1, c + SIDE, c_row);
    tile_store(2, lower, c_row);
    tile_store(3, lower + SIDE, c_row);
}

void ig_multiply_amx(const ig_product *product) {
    const ig_product own = *product, *p = &own; // a copy that the tiles' stores cannot alias
    const size_t squares = ig_divide_up(p->rows, SQUARE) * ig_divide_up(p->columns, SQUARE);
    cursor at = {.each =
                     IG_MIN(ig_divide_up(p->ahead.runs * p->ahead.steps, squares * p->depth / SIDE),
                            (size_t)SQUARE)};
    _Alignas(CACHE_LINE) float ragged[SQUARE * SQUARE];
    tiles_configure();
    for (size_t row = 0; row < p->rows; row += SQUARE)
        for (size_t column = 0; column < p->columns; column += SQUARE) {
            const float *a = p->a + row * p->a_row, *b = p->b + column / SQUARE * p->b_panel;
            float *c = p->c + row * p->c_row + column;
            ig_matrix sums = ig_f32_matrix(c, p->c_row);
            size_t rows = IG_MIN(p->rows - row, (size_t)SQUARE);
            size_t columns = IG_MIN(p->columns - column, (size_t)SQUARE);
            if (rows == SQUARE && columns == SQUARE) {
                multiply_square(p, a, b, c, p->c_row, sums, &at);
                continue;
            }
            if (p->add)
                ig_pack_rows(ragged, SQUARE, sums, rows, columns);
            multiply_square(p, a, b, ragged, SQUARE, sums, &at);
            ig_unpack_rows(sums, ragged, SQUARE, rows, columns, 1);
        }
    tiles_release();
}
