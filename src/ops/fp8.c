// FP8 matmuls: which matmuls take rounded operands, and the ops that round them.
// docs/internals/fp8.md describes the design.
#include "ops/matmul.h"

#include "ops/fp8.k"

// FP8 matmuls read rows of whole 16-byte vectors.
enum { VECTOR_CODES = 16, WORD_CODES = 4 };

enum { X, SCALE };
enum { CODES, TRANSPOSED };

// Scales.

void ig_emit_fp8_scale(ig_emitter *emitter, ig_view scale, ig_view maxima) {
    uint32_t count = (uint32_t)(maxima.bytes / sizeof(float));
    ig_grid grid = {scale.buffer != NULL, count, count, .spread = true};
    ig_emit(emitter, IG_KERNEL(fp8_scale, grid, .maxima = maxima, .scale = scale, .count = count));
}

// For kernels in which a lane takes four rows at once.
static ig_tiles tile_quads(uint32_t rows, uint32_t columns, uint32_t tile_rows,
                           uint32_t most_columns, uint32_t stride) {
    ig_tiles tiles = ig_tile_blocks(rows, columns, tile_rows, most_columns, stride);
    tiles.grid.span *= tile_rows / 4;
    return tiles;
}

static ig_view emit_maxima(ig_emitter *emitter, ig_rows x) {
    ig_tiles tiles = tile_quads(x.rows, x.columns, 8, 1024, x.stride);
    ig_view maxima = ig_scratch(emitter, INGOT_F32, tiles.grid.groups);
    ig_emit(emitter,
            IG_TILED_KERNEL(fp8_maxima, tiles, .x = x.view, .maxima = maxima, .stride = x.stride));
    return maxima;
}

// Reads only the blocks' scales.
static ig_view emit_nf4_maxima(ig_emitter *emitter, ingot_tensor weight) {
    enum { SPAN = 1024 };
    uint64_t total = 0, done = 0;
    for (int i = 0; i < ig_nf4_part_count(weight); i++)
        total += ig_divide_up(ig_nf4_layout_of(weight, i)->blocks, SPAN);
    ig_view maxima = ig_scratch(emitter, INGOT_F32, total);
    for (int i = 0; i < ig_nf4_part_count(weight); i++) {
        const ig_nf4_layout *l = ig_nf4_layout_of(weight, i);
        ig_nf4_views part = ig_nf4_views_of(emitter, weight, i);
        ig_grid grid = {(uint32_t)ig_divide_up(l->blocks, SPAN), 4 * SPAN};
        ig_emit(emitter,
                IG_KERNEL(fp8_nf4_maxima, grid, .packed = part.packed, .levels = part.levels,
                          .maxima = ig_subview(maxima, done, grid.groups), .blocks = l->blocks,
                          .span = SPAN, .scales_at = l->scales_at, .mean_at = l->mean_at));
        done += grid.groups;
    }
    return maxima;
}

static void lower_scale(ig_node *node, ig_emitter *emitter) {
    ingot_tensor x = node->in[X];
    ig_emit_fp8_scale(emitter, ig_view_of(node->out[0]),
                      ig_nf4_is_deferred(x) ? emit_nf4_maxima(emitter, x)
                                            : emit_maxima(emitter, ig_rows_of(x)));
}

static const ig_op scale_op = {"fp8_scale", IG_OP_SHARED, .lower = lower_scale};

static ingot_tensor scale_of(ingot_tensor x) {
    ingot_tensor scale = ig_fp8_scale_from_activation(x);
    return ig_present(scale) ? scale
                             : IG_RECORD(NULL, &scale_op, IG_IN(x), IG_OUT(IG_FP8_SCALE_TYPE));
}

// Rounding.

static uint32_t words_for(uint32_t codes) {
    return (uint32_t)ig_round_up(codes, VECTOR_CODES) / WORD_CODES;
}

// Whether `x` is a deferred weight whose parts can each go straight to FP8.
static bool rounds_from_codes(ingot_tensor x) {
    for (int i = 0; i < ig_nf4_part_count(x); i++) {
        const ig_nf4_layout *l = ig_nf4_layout_of(x, i);
        if (1U << ig_nf4_block_shift(l) < FP8_NF4_RUN ||
            l->count / ig_column_count(x) % VECTOR_CODES != 0)
            return false;
    }
    return ig_nf4_is_deferred(x) && ig_column_count(x) % FP8_NF4_RUN == 0;
}

// Each layout of a weight has a node of its own, so only one output is used.
static void emit_from_codes(const ig_node *node, ig_emitter *emitter) {
    enum { SPAN = FP8_NF4_RUNS * FP8_NF4_RUN, LANE_SPAN = FP8_TILE_ROWS / 4 * FP8_NF4_RUN };
    ingot_tensor weight = node->in[X];
    ig_rows codes = ig_rows_if_used(node->out[CODES]),
            transposed = ig_rows_of(node->out[TRANSPOSED]);
    uint32_t row = 0, columns = ig_column_count(weight);
    for (int i = 0; i < ig_nf4_part_count(weight); i++) {
        const ig_nf4_layout *l = ig_nf4_layout_of(weight, i);
        ig_nf4_views part = ig_nf4_views_of(emitter, weight, i);
        uint32_t rows = l->count / columns;
        ig_grid line = {(uint32_t)ig_divide_up(l->count, SPAN), LANE_SPAN};
        ig_tiles tiles = ig_tile_blocks(rows, columns, FP8_TILE_ROWS, SPAN / FP8_TILE_ROWS, 0);
        tiles.grid.span = LANE_SPAN;
#define NF4_ARGUMENTS                                                                              \
    .packed = part.packed, .levels = part.levels, .scale = ig_view_of(node->in[SCALE]),            \
    .block_shift = ig_nf4_block_shift(l), .low_first = l->low_first, .scales_at = l->scales_at,    \
    .mean_at = l->mean_at
        if (codes.view.buffer)
            ig_emit(emitter, IG_KERNEL(fp8_round_nf4, line, NF4_ARGUMENTS, .count = l->count,
                                       .codes = ig_part(codes, row, rows, 0, codes.columns).view));
        else
            ig_emit(emitter,
                    IG_TILED_KERNEL(
                        fp8_transpose_nf4, tiles, NF4_ARGUMENTS,
                        .transposed =
                            ig_part(transposed, 0, columns, words_for(row), words_for(rows)).view,
                        .transposed_stride = transposed.stride));
        row += rows;
    }
}

static void lower_round(ig_node *node, ig_emitter *emitter) {
    if (rounds_from_codes(node->in[X])) {
        emit_from_codes(node, emitter);
        return;
    }
    ig_rows x = ig_weight_rows(emitter, node->in[X]);
    ig_rows transposed = ig_rows_if_used(node->out[TRANSPOSED]);
    ig_tiles tiles = transposed.view.buffer
                         ? tile_quads(x.rows, x.columns, FP8_TILE_ROWS, FP8_TILE_COLUMNS, x.stride)
                         : tile_quads(x.rows, x.columns, FP8_FLAT_ROWS, FP8_FLAT_COLUMNS, x.stride);
    ig_emit(emitter,
            IG_TILED_KERNEL(fp8_round, tiles, .x = x.view, .scale = ig_view_of(node->in[SCALE]),
                            .codes = ig_rows_if_used(node->out[CODES]).view,
                            .transposed = transposed.view, .transposed_stride = transposed.stride,
                            .stride = x.stride));
}

static const ig_op round_op = {"fp8_round", IG_OP_SHARED, .lower = lower_round};

// Equal nodes are shared, so one pass over an activation or a gradient writes both of its layouts.
// A weight is always at hand, and keeping its transpose for the backward pass would cost a byte for
// each parameter. So the attribute gives each of its layouts a node of its own.
static ingot_tensor rounded(ingot_tensor x, bool transposed) {
    bool weight = ig_get(x)->node->weight || ig_nf4_is_deferred(x);
    uint32_t apart = weight && transposed, rows = ig_row_count(x), columns = ig_column_count(x);
    const ig_node *node = IG_NODE(NULL, &round_op, IG_IN(x, scale_of(x)),
                                  IG_OUT({INGOT_I32, INGOT_SHAPE(rows, words_for(columns))},
                                         {INGOT_I32, INGOT_SHAPE(columns, words_for(rows))}),
                                  IG_ATTRIBUTES(apart));
    return ig_output(node, transposed ? TRANSPOSED : CODES);
}

// Matmuls.

static bool suits_rounding(ingot_tensor x) {
    return ingot_tensor_dtype(x) == INGOT_BF16 && ig_count(x) > 0 &&
           ig_column_count(x) % VECTOR_CODES == 0;
}

// The time saved grows as m n k, and the time to round as m k + n k + m n. Their ratio is the same
// for a layer's forward matmul and its two gradients.
static bool repays_rounding(const ig_matmul_sizes *sizes, uint32_t threshold) {
    double m = sizes->m, n = sizes->n, k = sizes->k;
    return m * n * k >= threshold * (m * k + n * k + m * n);
}

void ig_round_operands(ig_node *matmul) {
    const ig_matmul_sizes *sizes = sizes_of(matmul);
    if (sizes->batch != 1 || sizes->n % VECTOR_CODES != 0 || !suits_rounding(matmul->in[A]) ||
        !suits_rounding(matmul->in[B]) ||
        !repays_rounding(sizes, matmul->graph->params->fp8_threshold))
        return;
    matmul->in[A] = rounded(matmul->in[A], sizes->transpose_a);
    matmul->in[B] = rounded(matmul->in[B], !sizes->transpose_b);
}

bool ig_read_fp8_operands(const ig_node *matmul, ig_matmul_call *call) {
    const ig_node *a = ig_get(matmul->in[A])->node, *b = ig_get(matmul->in[B])->node;
    if (a->op != &round_op)
        return false;
    call->b = ig_rows_of(matmul->in[B]);
    call->a_scale = ig_view_of(a->in[SCALE]);
    call->b_scale = ig_view_of(b->in[SCALE]);
    call->sizes.k = call->a.columns * WORD_CODES;
    call->sizes.transpose_a = false;
    call->sizes.transpose_b = true;
    return true;
}

static ig_rows widened(ig_emitter *emitter, ig_rows codes, ig_view scale) {
    ig_rows y = ig_scratch_rows(emitter, INGOT_BF16, codes.rows, codes.columns * WORD_CODES);
    ig_tiles tiles = IG_TILE(y);
    ig_emit(emitter,
            IG_TILED_KERNEL(fp8_widen, tiles, .codes = codes.view, .scale = scale, .y = y.view));
    return y;
}

void ig_widen_fp8_operands(ig_emitter *emitter, ig_matmul_call *call) {
    call->a = widened(emitter, call->a, call->a_scale);
    call->b = widened(emitter, call->b, call->b_scale);
    call->a_scale = call->b_scale = (ig_view){0};
}
