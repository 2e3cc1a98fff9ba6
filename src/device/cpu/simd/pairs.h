// Operands for bf16 dot products and AMX. Both take 32-bit words that hold two neighbours along the
// depth, so a matmul of such pairs is laid out like one of f32 at half the depth. Words travel in
// `floats`, and meet no arithmetic but those instructions. Only IG_PAIRS builds define these.
#ifndef IG_CPU_PAIRS_H
#define IG_CPU_PAIRS_H

#include "device/cpu/simd/blocks.h"

// The words for `depth` elements. Zeros fill up the last vector.
IG_INLINE size_t ig_pair_words(size_t depth) {
    return ig_round_up(ig_divide_up(depth, 2), WIDTH);
}

#ifdef IG_PAIRS
// The first `count` elements, or 2 * WIDTH if that is less, and then zeros.
IG_INLINE floats ig_load_pairs(ig_cpu_tensor from, size_t index, size_t count) {
    const char *at = from.data + index * 2;
    if (count >= 2 * WIDTH)
        return ig_get_floats(at);
    return ig_get_halves(at, count);
}
#endif

// Rows: to[rows][words]. The first takes from[rows][depth], and the second from[depth][rows]; it
// writes whole groups of WIDTH rows.
void ig_pack_pair_rows(float *to, ig_matrix from, size_t depth, size_t rows);
void ig_pack_pair_rows_transposed(float *to, ig_matrix from, size_t depth, size_t rows);
// Panels, as those of ig_pack_panels and ig_pack_panels_transposed, with words for the depth.
void ig_pack_pair_panels(float *to, ig_matrix from, size_t depth, size_t columns);
void ig_pack_pair_panels_transposed(float *to, ig_matrix from, size_t depth, size_t columns);

// Both are ig_multiply for rows and panels of pairs, whose depth counts words. AMX reads whole
// groups of IG_AMX_ROWS rows of A, and runs only where ig_cpu_bf16_of allows it.
void ig_multiply_pairs(const ig_product *product);
void ig_multiply_amx(const ig_product *product);

enum { IG_AMX_ROWS = 32 };

// ig_add_dots for a bf16 B and rows of pairs. The depth counts elements.
void ig_add_pair_dots(const ig_thin_product *product);

#endif
