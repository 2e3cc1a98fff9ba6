// The pieces that matmuls and attention are built from: moving blocks of matrices into scratch
// memory as f32, and multiplying them there.
#ifndef IG_CPU_BLOCKS_H
#define IG_CPU_BLOCKS_H

#include "base/sizes.h"
#include "device/cpu/simd/vector.h"

// A tile's sums stay in registers, with a few left over for its operands.
enum {
#if defined(__AVX512F__)
    TILE_ROWS = 8,
    TILE_VECTORS = 2,
#elif defined(IG_NEON)
    TILE_ROWS = 6,
    TILE_VECTORS = 4,
#else
    TILE_ROWS = 6,
    TILE_VECTORS = 2,
#endif
    TILE_COLUMNS = TILE_VECTORS * WIDTH,
    CACHE_LINE = 64,
    // The hardware fetches ahead along a row, but the rows of a block are short and far apart.
    ROWS_AHEAD = 8,
};

// Rows of any floating type, `row` elements apart.
typedef struct ig_matrix {
    ig_cpu_tensor tensor;
    size_t row;
} ig_matrix;

// NOLINTNEXTLINE(readability-non-const-parameter): a matrix may be written through
IG_INLINE ig_matrix ig_f32_matrix(float *data, size_t row) {
    return (ig_matrix){{(char *)data, INGOT_F32}, row};
}

// The same matrix from one element on.
IG_INLINE ig_matrix ig_corner(ig_matrix matrix, size_t row, size_t column) {
    return (ig_matrix){ig_from(matrix.tensor, row * matrix.row + column), matrix.row};
}

// As ig_load_part and ig_store_part, with whole vectors of every type in line.
IG_INLINE floats ig_load_typed(ig_cpu_tensor from, size_t index, size_t count) {
    return count >= WIDTH ? ig_load(from, index) : ig_load_any(from, index, count);
}

IG_INLINE void ig_store_typed(ig_cpu_tensor to, size_t index, size_t count, floats v) {
    if (count >= WIDTH)
        ig_store(to, index, v);
    else
        ig_store_any(to, index, count, v);
}

// The address of an element that may lie outside the matrix, as a pointer's may not.
IG_INLINE uintptr_t ig_address(ig_matrix matrix, size_t row, size_t column) {
    size_t offset = (row * matrix.row + column) * (ig_is_narrow(matrix.tensor.dtype) ? 2 : 4);
    return (uintptr_t)matrix.tensor.data + offset;
}

// Starts bringing memory into the cache.
IG_INLINE void ig_fetch_address(uintptr_t address) {
    __builtin_prefetch((const void *)address); // NOLINT(performance-no-int-to-ptr): never read
}

IG_INLINE void ig_fetch(ig_matrix matrix, size_t row, size_t column) {
    ig_fetch_address(ig_address(matrix, row, column));
}

// One row of what ig_pack_rows and ig_unpack_rows do. Both fetch a later row meanwhile.
IG_INLINE void ig_pack_row(float *to, size_t padded, ig_matrix from, size_t columns) {
    size_t c = 0;
    for (; c < columns; c += WIDTH) {
        ig_fetch(from, ROWS_AHEAD, c);
        ig_put_floats(to + c, ig_load_typed(from.tensor, c, columns - c));
    }
    for (; c < padded; c += WIDTH)
        ig_put_floats(to + c, splat(0));
}

IG_INLINE void ig_unpack_row(ig_matrix to, const float *from, size_t columns, float factor) {
    for (size_t c = 0; c < columns; c += WIDTH) {
        ig_fetch(to, ROWS_AHEAD, c);
        ig_store_part(to.tensor, c, columns - c, ig_get_floats(from + c) * factor);
    }
}

// Calls `function(matrix, ...)` with a constant element type, so that its loops do not test it.
#define IG_FOR_TYPE(function, matrix, ...)                                                         \
    ((matrix).tensor.dtype == INGOT_F32    ? function(ig_as(matrix, INGOT_F32), __VA_ARGS__)       \
     : (matrix).tensor.dtype == INGOT_BF16 ? function(ig_as(matrix, INGOT_BF16), __VA_ARGS__)      \
                                           : function(ig_as(matrix, INGOT_F16), __VA_ARGS__))

IG_INLINE ig_matrix ig_as(ig_matrix matrix, ingot_dtype dtype) {
    return (ig_matrix){{matrix.tensor.data, dtype}, matrix.row};
}

#define ig_pack_rows IG_IN_SET(ig_pack_rows)
#define ig_unpack_rows IG_IN_SET(ig_unpack_rows)
#define ig_pack_panels IG_IN_SET(ig_pack_panels)
#define ig_pack_panels_transposed IG_IN_SET(ig_pack_panels_transposed)
#define ig_pack_strips IG_IN_SET(ig_pack_strips)
#define ig_multiply IG_IN_SET(ig_multiply)
#define ig_add_dots IG_IN_SET(ig_add_dots)
#define ig_add_combinations IG_IN_SET(ig_add_combinations)

// to[rows][to_row] = from[rows][columns], with zeros after the columns. WIDTH divides `to_row`.
void ig_pack_rows(float *to, size_t to_row, ig_matrix from, size_t rows, size_t columns);
// to[rows][columns] = from[rows][from_row] * factor.
void ig_unpack_rows(ig_matrix to, const float *from, size_t from_row, size_t rows, size_t columns,
                    float factor);
// Panels: to[column / TILE_COLUMNS][depth][TILE_COLUMNS], the last filled up with zeros. The first
// takes from[depth][columns], and the second from[columns][depth].
void ig_pack_panels(float *to, ig_matrix from, size_t depth, size_t columns);
void ig_pack_panels_transposed(float *to, ig_matrix from, size_t depth, size_t columns);
// Strips: to[row / TILE_ROWS][depth + IG_STRIP_SLACK][TILE_ROWS] = from[depth][rows], whose
// stored rows have `readable` elements, which may be more.
void ig_pack_strips(float *to, ig_matrix from, size_t depth, size_t rows, size_t readable);

enum {
    IG_STRIP_SLACK = 2 // whole vectors are stored, and the last may pass the strip's end
};

// sum + a * b, of numbers, or as the dot products of pairs of bf16 (see pairs.h).
IG_INLINE floats ig_add_product(floats sum, floats a, floats b, bool pairs) {
#ifdef IG_PAIRS
    if (pairs)
        return ig_accumulate_pairs(sum, a, b);
#endif
    (void)pairs;
    return ig_accumulate(sum, a, b);
}

enum { FETCH_PERIOD = 8 };

// Memory to bring into the cache during a matmul: each of the first `runs` tiles takes one run,
// and fetches one address for each FETCH_PERIOD elements of the depth. Bursts would stall the sums.
typedef struct ig_ahead {
    uintptr_t start;
    size_t runs, run_bytes, step_bytes; // from run to run, and from address to address
    size_t steps; // in a run, for AMX alone, which spreads all of the runs over its whole matmul
} ig_ahead;

// C = A B, or C += A B, in f32. Each sum runs from zero in order of depth, whatever its place.
typedef struct ig_product {
    size_t rows, columns, depth;
    const float *a; // element (r, k) is a[r * a_row + k * a_step]
    size_t a_row, a_step;
    const float *b; // panel p's TILE_COLUMNS floats at depth k start at b[p * b_panel + k * b_step]
    size_t b_panel, b_step;
    float *c;
    size_t c_row;
    bool add;
    ig_ahead ahead;
} ig_product;

void ig_multiply(const ig_product *product);

// A matmul with so few rows that reading B is all its cost, so B is read where it lies.
// The rows of A and C are padded to whole vectors, A's with zeros.
typedef struct ig_thin_product {
    size_t rows, columns, depth;
    const float *a;
    size_t a_row;
    ig_matrix b;
    float *c;
    size_t c_row;
} ig_thin_product;

// C += A B, with B stored [columns][depth].
void ig_add_dots(const ig_thin_product *product);
// C += A B, with B stored [depth][columns].
void ig_add_combinations(const ig_thin_product *product);

#endif
