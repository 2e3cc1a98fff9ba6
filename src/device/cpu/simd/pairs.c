// Rearranging blocks of bf16 matrices into pairs.
#include "device/cpu/simd/pairs.h"

_Static_assert(TILE_COLUMNS == 2 * WIDTH, "a row of a panel comes from one vector of bf16");

// Elements of one row from `column` on, with zeros beyond a matrix of `rows` and `columns`.
IG_INLINE floats load_within(ig_matrix from, size_t row, size_t column, size_t rows,
                             size_t columns) {
    return row < rows ? ig_load_pairs(from.tensor, row * from.row + column, columns - column)
                      : splat(0);
}

// Writes the transpose of WIDTH x WIDTH words, and spoils them.
IG_INLINE void put_transposed(float *to, size_t to_row, floats words[WIDTH]) {
    ig_transpose(words);
    UNROLL
    for (size_t i = 0; i < WIDTH; i++)
        ig_put_floats(to + i * to_row, words[i]);
}

void ig_pack_pair_rows(float *to, ig_matrix from, size_t depth, size_t rows) {
    for (size_t r = 0; r < rows; r++)
        for (size_t k = 0; k < depth; k += 2 * WIDTH, to += WIDTH) {
            ig_fetch(from, r + ROWS_AHEAD, k);
            ig_put_floats(to, load_within(from, r, k, rows, depth));
        }
}

void ig_pack_pair_rows_transposed(float *to, ig_matrix from, size_t depth, size_t rows) {
    const size_t words = ig_pair_words(depth);
    for (size_t word = 0; word < words; word += WIDTH)
        for (size_t r = 0; r < rows; r += 2 * WIDTH) {
            floats low[WIDTH], high[WIDTH];
            UNROLL
            for (size_t i = 0; i < WIDTH; i++) {
                size_t k = 2 * (word + i);
                ig_fetch(from, k + 2 * WIDTH, r);
                ig_fetch(from, k + 2 * WIDTH + 1, r);
                ig_zip_halves(load_within(from, k, r, depth, rows),
                              load_within(from, k + 1, r, depth, rows), &low[i], &high[i]);
            }
            put_transposed(to + r * words + word, words, low);
            if (r + WIDTH < rows)
                put_transposed(to + (r + WIDTH) * words + word, words, high);
        }
}

void ig_pack_pair_panels(float *to, ig_matrix from, size_t depth, size_t columns) {
    const size_t words = ig_pair_words(depth);
    for (size_t k = 0; k < 2 * words; k += 2)
        for (size_t c = 0; c < columns; c += TILE_COLUMNS) {
            ig_fetch(from, k + ROWS_AHEAD, c);
            ig_fetch(from, k + ROWS_AHEAD + 1, c);
            floats low, high;
            ig_zip_halves(load_within(from, k, c, depth, columns),
                          load_within(from, k + 1, c, depth, columns), &low, &high);
            float *at = to + c * words + k / 2 * TILE_COLUMNS;
            ig_put_floats(at, low);
            ig_put_floats(at + WIDTH, high);
        }
}

void ig_pack_pair_panels_transposed(float *to, ig_matrix from, size_t depth, size_t columns) {
    const size_t words = ig_pair_words(depth);
    for (size_t c = 0; c < ig_round_up(columns, TILE_COLUMNS); c += WIDTH) {
        float *half = to + c / TILE_COLUMNS * TILE_COLUMNS * words + c % TILE_COLUMNS;
        for (size_t word = 0; word < words; word += WIDTH) {
            floats rows[WIDTH];
            UNROLL
            for (size_t i = 0; i < WIDTH; i++) {
                ig_fetch(from, c + i + WIDTH, 2 * word);
                rows[i] = load_within(from, c + i, 2 * word, columns, depth);
            }
            put_transposed(half + word * TILE_COLUMNS, TILE_COLUMNS, rows);
        }
    }
}
