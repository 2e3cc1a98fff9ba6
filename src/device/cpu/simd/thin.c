// Matmuls of a few rows with a matrix that streams past once, as in decoding.
#include "device/cpu/simd/pairs.h"
#include "device/cpu/simd/vector_math.h"

enum {
    STREAMS = 4, // rows of B that are read side by side
    ELEMENTS_AHEAD = 512,
    PAIR = 2,                                          // rows of A that share each conversion of B
    DOT_ROWS = TILE_ROWS * TILE_VECTORS >= 16 ? 4 : 2, // the same for dot products
};

// Fetches whole rows ahead, since B may have gaps between them, but not too far.
IG_INLINE size_t distance_ahead(ig_matrix b, size_t length) {
    return length >= ELEMENTS_AHEAD && length == b.row
               ? ELEMENTS_AHEAD
               : ig_divide_up(ELEMENTS_AHEAD, IG_MAX(length, 1U)) * b.row;
}

IG_INLINE floats load_stream(ig_matrix b, size_t index, size_t ahead) {
    ig_fetch(b, 0, index + ahead);
    return ig_load(b.tensor, index);
}

// Begins with the sum of each of four vectors' elements.
IG_INLINE floats sums_of_four(const floats v[STREAMS]) {
    floats even = ig_zip_low(v[0], v[2]) + ig_zip_high(v[0], v[2]);
    floats odd = ig_zip_low(v[1], v[3]) + ig_zip_high(v[1], v[3]);
    floats sums = ig_zip_low(even, odd) + ig_zip_high(even, odd);
    UNROLL
    for (uint32_t distance = 4; distance < WIDTH; distance *= 2)
        sums += ig_exchange(sums, distance);
    return sums;
}

// Four rows of B, which are `apart` from each other so that each reads on through memory of its
// own. Those past the last row repeat it, and their results are dropped.
typedef struct dot_streams {
    size_t first, apart, starts[STREAMS];
    // Bytes from a stream's start to what it fetches next, and on from there for each vector. Each
    // pass of some rows of A fetches a share, so that memory is kept busy during all of them.
    size_t ahead, ahead_step;
} dot_streams;

IG_INLINE floats load_depths(ig_matrix b, size_t index, size_t count, bool pairs) {
#ifdef IG_PAIRS
    if (pairs)
        return ig_load_pairs(b.tensor, index, count);
#endif
    (void)pairs;
    return ig_load_typed(b.tensor, index, count);
}

// One vector of the depth, with `count` elements from `k` on.
IG_INLINE void add_depths(floats *sums, ig_matrix b, const dot_streams *from, const float *a,
                          size_t a_row, size_t rows, size_t k, size_t count, bool pairs) {
    floats left[DOT_ROWS];
    UNROLL
    for (size_t r = 0; r < rows; r++)
        left[r] = ig_held(ig_get_floats(a + r * a_row + (pairs ? k / 2 : k)));
    UNROLL
    for (size_t s = 0; s < STREAMS; s++) {
        ig_fetch_address(ig_address(b, 0, from->starts[s]) + from->ahead);
        floats right = ig_held(load_depths(b, from->starts[s] + k, count, pairs));
        UNROLL
        for (size_t r = 0; r < rows; r++)
            sums[r * STREAMS + s] = ig_add_product(sums[r * STREAMS + s], left[r], right, pairs);
    }
}

IG_INLINE void add_dots(ig_matrix b, const ig_thin_product *p, dot_streams *from, size_t row,
                        size_t rows, bool pairs) {
    const float *a = p->a + row * p->a_row;
    const size_t vector = pairs ? 2 * WIDTH : WIDTH;
    floats sums[DOT_ROWS * STREAMS];
    UNROLL
    for (size_t i = 0; i < rows * STREAMS; i++)
        sums[i] = splat(0);
    size_t k = 0;
    for (; k + vector <= p->depth; k += vector, from->ahead += from->ahead_step)
        add_depths(sums, b, from, a, p->a_row, rows, k, vector, pairs);
    if (k < p->depth)
        add_depths(sums, b, from, a, p->a_row, rows, k, p->depth - k, pairs);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        floats four = sums_of_four(sums + r * STREAMS);
        float *c = p->c + (row + r) * p->c_row;
        UNROLL
        for (size_t s = 0; s < STREAMS; s++)
            if (from->first + s * from->apart < p->columns)
                c[from->first + s * from->apart] += four[s];
    }
}

IG_INLINE void add_all_dots(ig_matrix b, const ig_thin_product *product, bool pairs) {
    const ig_thin_product own = *product, *p = &own;
    const size_t size = ig_is_narrow(b.tensor.dtype) ? 2 : 4;
    const size_t passes = IG_MAX(ig_divide_up(p->rows, DOT_ROWS), 1U);
    const size_t ahead = size * IG_MAX(distance_ahead(b, p->depth), passes > 1 ? b.row : 0);
    dot_streams from = {.apart = ig_divide_up(p->columns, STREAMS),
                        .ahead_step = ig_divide_up(size * WIDTH * (pairs ? 2 : 1), passes)};
    for (; from.first < from.apart; from.first++) {
        UNROLL
        for (size_t s = 0; s < STREAMS; s++)
            from.starts[s] = IG_MIN(from.first + s * from.apart, p->columns - 1) * b.row;
        from.ahead = ahead;
        size_t row = 0;
        for (; row + DOT_ROWS <= p->rows; row += DOT_ROWS)
            add_dots(b, p, &from, row, DOT_ROWS, pairs);
        if (DOT_ROWS > 2 && row + 2 <= p->rows) {
            add_dots(b, p, &from, row, 2, pairs);
            row += 2;
        }
        if (row < p->rows)
            add_dots(b, p, &from, row, 1, pairs);
    }
}

void ig_add_dots(const ig_thin_product *product) {
    IG_FOR_TYPE(add_all_dots, product->b, product, false);
}

#ifdef IG_PAIRS
void ig_add_pair_dots(const ig_thin_product *product) {
    add_all_dots(ig_as(product->b, INGOT_BF16), product, true);
}
#endif

// Adds `streams` rows of B, from `k` on and `apart` from each other, to `rows` rows of C.
IG_INLINE void add_combination(ig_matrix b, const ig_thin_product *p, size_t row, size_t rows,
                               size_t k, size_t streams, size_t apart, size_t ahead) {
    const size_t columns = p->columns, c_row = p->c_row;
    float *c = p->c + row * c_row;
    floats weights[PAIR * STREAMS];
    UNROLL
    for (size_t i = 0; i < rows * streams; i++)
        weights[i] = splat(p->a[(row + i / streams) * p->a_row + k + i % streams * apart]);
    for (size_t column = 0; column + WIDTH <= columns; column += WIDTH) {
        floats right[STREAMS];
        UNROLL
        for (size_t s = 0; s < streams; s++)
            right[s] = load_stream(b, (k + s * apart) * b.row + column, ahead);
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            floats sum = ig_get_floats(c + r * c_row + column);
            UNROLL
            for (size_t s = 0; s < streams; s++)
                sum = ig_multiply_add(weights[r * streams + s], right[s], sum);
            ig_put_floats(c + r * c_row + column, sum);
        }
    }
}

IG_INLINE void add_whole_combinations(ig_matrix b, const ig_thin_product *p) {
    size_t apart = p->depth / STREAMS, ahead = distance_ahead(b, p->columns);
    for (size_t k = 0; k < apart; k++) {
        size_t row = 0;
        for (; row + PAIR <= p->rows; row += PAIR)
            add_combination(b, p, row, PAIR, k, STREAMS, apart, ahead);
        if (row < p->rows)
            add_combination(b, p, row, 1, k, STREAMS, apart, ahead);
    }
    for (size_t k = apart * STREAMS; k < p->depth; k++)
        for (size_t row = 0; row < p->rows; row++)
            add_combination(b, p, row, 1, k, 1, 0, 0);
}

void ig_add_combinations(const ig_thin_product *product) {
    const ig_thin_product *p = product;
    IG_FOR_TYPE(add_whole_combinations, p->b, p);
    size_t whole = p->columns / WIDTH * WIDTH;
    for (size_t k = 0; whole < p->columns && k < p->depth; k++) {
        floats right = ig_load_any(p->b.tensor, k * p->b.row + whole, p->columns - whole);
        for (size_t row = 0; row < p->rows; row++) {
            float *c = p->c + row * p->c_row + whole;
            ig_put_floats(
                c, ig_multiply_add(splat(p->a[row * p->a_row + k]), right, ig_get_floats(c)));
        }
    }
}
