// What matmuls need of NF4 weights. nf4.c says what a deferred weight is.
#ifndef IG_OPS_NF4_H
#define IG_OPS_NF4_H

#include "ops/ops.h"

// A deferred weight that stands for `x`, if that is dequantized; else absent. Only a matmul, an
// output head or the rounding to FP8 may take it.
ingot_tensor ig_nf4_defer(ingot_tensor x);
bool ig_nf4_is_deferred(ingot_tensor x);
// Two deferred matrices of one width and type as one, for a linear layer and its gradient.
ingot_tensor ig_nf4_stack(ingot_tensor upper, ingot_tensor lower);

// What a kernel needs to know of a packed tensor. Places count words.
typedef struct ig_nf4_layout {
    uint32_t count, block_size, low_first;
    uint32_t blocks, scales_at;
    uint32_t mean_at; // 0 unless the scales are quantized
    uint32_t words, mxfp4;
} ig_nf4_layout;

typedef struct ig_nf4_views {
    ig_view packed, levels;
} ig_nf4_views;

// The packed matrices that are stacked in `x`; there are none unless it is a deferred weight.
int ig_nf4_part_count(ingot_tensor x);
const ig_nf4_layout *ig_nf4_layout_of(ingot_tensor x, int part);
ig_nf4_views ig_nf4_views_of(ig_emitter *emitter, ingot_tensor x, int part);
// 0 unless every vector lies in one block, and a shift finds it.
uint32_t ig_nf4_block_shift(const ig_nf4_layout *layout);

// ig_rows_of(x), or for a deferred weight scratch that it is now expanded into.
ig_rows ig_weight_rows(ig_emitter *emitter, ingot_tensor x);
// Whether `weight` is deferred, and the matmul has so few rows that they should read its codes.
bool ig_nf4_reads_codes(ingot_tensor weight, const ig_matmul_sizes *sizes);
// Emits such a matmul. If it is grouped, `places` and `choices` give each choice's row and expert.
void ig_emit_nf4_product(ig_emitter *emitter, const ig_matmul_call *whole, ingot_tensor weight,
                         ig_view places, ig_view choices);
// Whether a deferred weight is worth expanding whole, for a matmul with a gated epilogue.
bool ig_nf4_may_expand(ingot_tensor weight, const ig_matmul_sizes *sizes);
// Emits a matmul with `weight` for the call's B, if that is deferred and need not be expanded
// whole: a few rows read the codes themselves, and a large stack goes in pieces.
bool ig_try_nf4_matmul(ig_emitter *emitter, const ig_matmul_call *call, ingot_tensor weight);

#endif
