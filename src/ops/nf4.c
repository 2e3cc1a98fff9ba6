// NF4: numbers in four bits each, with a scale for each block, as bitsandbytes stores them. MXFP4
// is the same with other levels for the codes and the scales, so kernels read both alike.
//
// A matmul does not read what ingot_dequantize_nf4 gives. It takes a deferred weight instead: a
// value that is never written, whose codes each matmul reads or expands for itself. So a plan
// holds one expanded weight at a time, in the backward pass too.
#include "ops/matmul.h"

#include "ops/nf4.k"

#include <inttypes.h>
#include <math.h>

enum {
    USUAL_BLOCK = 64,
    SCALE_LEVELS = 256,
    FORMAT_LEVELS = NF4_LEVELS + SCALE_LEVELS,
    WIDEST_VECTOR = 16,
    MOST_FUSED_ROWS = 4,    // with more, expanding the weight once costs less than once a row
    MOST_FUSED_CHOICES = 2, // likewise for each expert, on average
    SPAN_OF_ALL = 1 << 20,  // elements at a time, over all groups, that fill a GPU
    LEAST_SPAN = 256,
    MOST_EXPANDED_BYTES = 128 << 20, // unless one weight is larger
};

// A deferred weight has any number of inputs from PACKED on, each with a layout.
enum { LEVELS, PACKED };

typedef ig_nf4_layout layout;

static layout layout_of(uint32_t count, const ingot_nf4_desc *desc) {
    ingot_nf4_desc how = desc ? *desc : (ingot_nf4_desc){0};
    bool mxfp4 = how.format == INGOT_MXFP4;
    if (mxfp4)
        how = (ingot_nf4_desc){MXFP4_BLOCK, .low_first = true, .quantize_scales = true};
    int64_t block_size = how.block_size ? IG_MIN(how.block_size, INT64_C(1) << 31) : USUAL_BLOCK;
    layout l = {count,
                (uint32_t)block_size,
                how.low_first,
                .blocks = (uint32_t)ig_divide_up(count, (uint64_t)block_size),
                .scales_at = (uint32_t)ig_divide_up(count, 8),
                .mxfp4 = mxfp4};
    l.words = l.scales_at + l.blocks;
    if (how.quantize_scales && count > 0) {
        l.mean_at = l.scales_at + (uint32_t)ig_divide_up(l.blocks, 4);
        l.words = l.mean_at + 1 + (uint32_t)ig_divide_up(l.blocks, NF4_GROUP);
    }
    return l;
}

static bool has_valid_format(const ingot_nf4_desc *desc) {
    return !desc || desc->format == INGOT_NF4 || (desc->format == INGOT_MXFP4 && !desc->block_size);
}

int64_t ingot_nf4_words(ingot_shape shape, const ingot_nf4_desc *desc) {
    int64_t count = ingot_shape_count(shape);
    if (count < 0 || count > IG_MAX_ELEMENTS || (desc && desc->block_size < 0) ||
        !has_valid_format(desc))
        return -1;
    return layout_of((uint32_t)count, desc).words;
}

// Point `index` of those that cut 0.1 to 1 into equal parts, rounded as torch.linspace rounds it.
static float boundary(int index, int parts) {
    // Both sums are exact in doubles, so each is rounded once. MinGW's fmaf does not promise that.
    double step = (1 - 0.1F) / (float)parts;
    return (float)(index < (parts + 1) / 2 ? 0.1F + step * index : 1 - step * (parts - index));
}

// A code is a float with a sign, two bits of exponent and one of fraction. A scale is a power of
// two.
static void list_mxfp4_levels(float *levels) {
    static const float sizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    for (uint32_t code = 0; code < NF4_LEVELS; code++)
        levels[code] = code < 8 ? sizes[code] : -sizes[code - 8];
    for (int code = 0; code < SCALE_LEVELS; code++)
        levels[NF4_LEVELS + code] = code < SCALE_LEVELS - 1 ? ldexpf(1, code - 127) : NAN;
}

// The codes stand for quantiles of the normal distribution (Dettmers et al., "QLoRA", 2023). A
// quantized scale stands for 0, 1, or with either sign the middle of a part of a decade: the decade
// below 1 has 64 parts, and each lower one half as many (Dettmers, "8-bit approximations", 2016).
static ingot_tensor all_levels(ingot_graph *graph) {
    static const float decades[] = {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1};
    // clang-format off
    float levels[2 * FORMAT_LEVELS] = {
        -1, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
        -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0,
        0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,
        0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1};
    // clang-format on
    float *zero = levels + NF4_LEVELS + SCALE_LEVELS / 2 - 1;
    for (int decade = 0; decade < (int)IG_COUNT(decades); decade++) {
        for (int part = 0, parts = 1 << decade; part < parts; part++) {
            float middle = (boundary(part, parts) + boundary(part + 1, parts)) / 2;
            zero[parts + part] = decades[decade] * middle;
            zero[-parts - part] = -zero[parts + part];
        }
    }
    zero[SCALE_LEVELS / 2] = 1;
    list_mxfp4_levels(levels + FORMAT_LEVELS);
    return ingot_constant(graph, INGOT_F32, INGOT_SHAPE(IG_COUNT(levels)), levels);
}

static ig_view levels_of(const ig_node *node, const layout *l) {
    return ig_subview(ig_view_of(node->in[LEVELS]), l->mxfp4 ? FORMAT_LEVELS : 0, FORMAT_LEVELS);
}

// Quantizing.

// Numbers to turn into codes of `bits` bits, once their optional mean is taken off.
typedef struct encoding {
    ig_view x, mean;
    uint32_t count, block_size, bits, flip;
    ig_view codes, scales;
} encoding;

static ig_grid one_a_lane(uint32_t count) {
    return (ig_grid){(uint32_t)ig_divide_up(count, NF4_SPAN), 8 * NF4_SPAN};
}

static void emit_scales(ig_emitter *emitter, const encoding *e) {
    uint32_t blocks = (uint32_t)ig_divide_up(e->count, e->block_size);
    ig_grid grid = one_a_lane(blocks);
    if (e->block_size > NF4_LANE_BLOCK)
        grid = (ig_grid){blocks, IG_MIN(e->block_size, e->count)};
    ig_emit(emitter, IG_KERNEL(nf4_scales, grid, .x = e->x, .mean = e->mean, .scales = e->scales,
                               .count = e->count, .block_size = e->block_size, .blocks = blocks));
}

static void emit_encoding(ig_emitter *emitter, ig_view levels, const encoding *e) {
    uint32_t words = (uint32_t)ig_divide_up(e->count, 32 / e->bits);
    emit_scales(emitter, e);
    ig_emit(emitter,
            IG_KERNEL(nf4_encode, one_a_lane(words), .x = e->x, .mean = e->mean,
                      .scales = e->scales, .levels = levels, .codes = e->codes, .count = e->count,
                      .block_size = e->block_size, .total_words = words, .bits = e->bits,
                      .first_level = e->bits == 4 ? 0 : NF4_LEVELS, .flip = e->flip));
}

static void emit_mean(ig_emitter *emitter, ig_view mean, ig_view x, uint32_t count) {
    float factor = 1 / (float)count;
    do {
        uint32_t parts = (uint32_t)ig_divide_up(count, NF4_GROUP);
        ig_view sums = parts > 1 ? ig_scratch(emitter, INGOT_F32, parts) : mean;
        ig_emit(emitter, IG_KERNEL(nf4_sum, one_a_lane(parts), .x = x, .sums = sums, .count = count,
                                   .total_sums = parts, .factor = parts > 1 ? 1 : factor));
        x = sums;
        count = parts;
    } while (count > 1);
}

static ig_view words_as(ingot_dtype dtype, ig_view packed, uint32_t first, uint32_t end) {
    packed.dtype = dtype;
    return ig_subview(packed, first, end - first);
}

static void lower_quantize(ig_node *node, ig_emitter *emitter) {
    const layout *l = node->attributes;
    ig_view levels = levels_of(node, l), packed = ig_view_of(node->out[0]);
    ig_view scales = l->mean_at ? ig_scratch(emitter, INGOT_F32, l->blocks)
                                : words_as(INGOT_F32, packed, l->scales_at, l->words);
    encoding codes = {.x = ig_dense(emitter, node->in[1]),
                      .count = l->count,
                      .block_size = l->block_size,
                      .bits = 4,
                      .flip = !l->low_first,
                      .codes = words_as(INGOT_I32, packed, 0, l->scales_at),
                      .scales = scales};
    if (l->mxfp4) {
        emit_scales(emitter, &codes);
        ig_emit(emitter,
                IG_KERNEL(mxfp4_encode, one_a_lane(l->words), .x = codes.x, .largest = scales,
                          .levels = levels, .packed = packed, .count = l->count,
                          .blocks = l->blocks, .scales_at = l->scales_at, .mean_at = l->mean_at,
                          .total_words = l->words));
        return;
    }
    emit_encoding(emitter, levels, &codes);
    if (!l->mean_at)
        return;
    ig_view mean = words_as(INGOT_F32, packed, l->mean_at, l->mean_at + 1);
    emit_mean(emitter, mean, scales, l->blocks);
    emit_encoding(emitter, levels,
                  &(encoding){scales, mean, l->blocks, NF4_GROUP, .bits = 8,
                              .codes = words_as(INGOT_I32, packed, l->scales_at, l->mean_at),
                              .scales = words_as(INGOT_F32, packed, l->mean_at + 1, l->words)});
}

static const ig_op quantize_op = {"quantize_nf4", IG_OP_CONSTANT, .lower = lower_quantize};

static bool check_options(ingot_graph *graph, const char *op, const ingot_nf4_desc *desc) {
    if (IG_CHECK_DESC(graph, ingot_nf4_desc, desc) && desc && desc->block_size < 0)
        ig_refuse(graph, op, "the block size is %" PRId64 "; it must be positive, or 0 for %d",
                  desc->block_size, USUAL_BLOCK);
    if (!has_valid_format(desc))
        ig_refuse(graph, op, "the format must be INGOT_NF4, or INGOT_MXFP4 without a block size");
    return graph->status == INGOT_OK;
}

ingot_tensor ingot_quantize_nf4(ingot_tensor x, const ingot_nf4_desc *desc) {
    const char *op = quantize_op.name;
    ingot_graph *graph = IG_ENTER(op, 1, x);
    if (!graph || !ig_check_floating(op, "x", x) || !check_options(graph, op, desc))
        return INGOT_NONE;
    layout l = layout_of(ig_count(x), desc);
    return IG_RECORD(graph, &quantize_op, IG_IN(all_levels(graph), x),
                     IG_OUT({INGOT_I32, INGOT_SHAPE(l.words)}), IG_ATTRIBUTES(l));
}

// Expanding.

static const layout *layout_at(const ig_node *node, int input) {
    return (const layout *)node->attributes + (input - PACKED);
}

uint32_t ig_nf4_block_shift(const layout *l) {
    uint32_t shift = 0;
    while (shift < 31 && 1U << shift < l->block_size)
        shift++;
    return l->block_size >= WIDEST_VECTOR && 1U << shift == l->block_size ? shift : 0;
}

// Writes a node's packed inputs from `first` up to `end` to `to`, end to end.
static void emit_expansion(ig_emitter *emitter, ig_view to, const ig_node *node, int first,
                           int end) {
    enum { SPAN = 8192 };
    uint64_t done = 0;
    for (int i = first; i < end; i++) {
        const layout *l = layout_at(node, i);
        ig_grid grid = {(uint32_t)ig_divide_up(l->count, SPAN), IG_MIN(l->count, (uint32_t)SPAN),
                        l->count};
        ig_view packed = ig_dense(emitter, node->in[i]);
        ig_emit(emitter, IG_KERNEL(nf4_expand, grid, .packed = packed, .levels = levels_of(node, l),
                                   .y = ig_subview(to, done, l->count), .count = l->count,
                                   .span = SPAN, .block_size = l->block_size,
                                   .block_shift = ig_nf4_block_shift(l), .low_first = l->low_first,
                                   .scales_at = l->scales_at, .mean_at = l->mean_at));
        done += l->count;
    }
}

static void lower_dequantize(ig_node *node, ig_emitter *emitter) {
    emit_expansion(emitter, ig_view_of(node->out[0]), node, PACKED, node->in_count);
}

static const ig_op dequantize_op = {
    "dequantize_nf4",
    IG_OP_ANY_TYPE | IG_OP_CONSTANT,
    .lower = lower_dequantize,
};

ingot_tensor ingot_dequantize_nf4(ingot_tensor packed, ingot_shape shape,
                                  const ingot_nf4_desc *desc) {
    const char *op = dequantize_op.name;
    ingot_graph *graph = IG_ENTER(op, 1, packed);
    if (!graph || !check_options(graph, op, desc))
        return INGOT_NONE;
    if (ingot_nf4_words(shape, desc) < 0)
        return ig_refuse(graph, op, "%s is not a shape of fewer than 2^31 elements",
                         ig_shape_text(shape).text);
    layout l = layout_of((uint32_t)ingot_shape_count(shape), desc);
    if (ingot_tensor_dtype(packed) != INGOT_I32 ||
        !ig_shape_equal(ingot_tensor_shape(packed), INGOT_SHAPE(l.words)))
        return ig_refuse(graph, op,
                         "%s in blocks of %u, with %s scales, packs into i32 [%u], not %s; give "
                         "the shape and the options that it was quantized with",
                         ig_shape_text(shape).text, l.block_size, l.mean_at ? "quantized" : "f32",
                         l.words, ig_type_text(packed).text);
    return IG_RECORD(graph, &dequantize_op, IG_IN(all_levels(graph), packed),
                     IG_OUT({INGOT_F32, shape}), IG_ATTRIBUTES(l));
}

// Deferred weights.

static const ig_op deferred_op = {"nf4_weight", IG_OP_SHARED | IG_OP_CONSTANT};

bool ig_nf4_is_deferred(ingot_tensor x) {
    return ig_made_by(x, &deferred_op) != NULL;
}

// State may change between here and the matmul, so it is expanded where the graph says.
ingot_tensor ig_nf4_defer(ingot_tensor x) {
    const ig_node *cast = ig_made_by(x, &ig_cast_op);
    bool rounds_once = cast && ingot_tensor_dtype(cast->in[0]) == INGOT_F32;
    const ig_node *source = ig_made_by(rounds_once ? cast->in[0] : x, &dequantize_op);
    if (!source || ig_get(source->in[PACKED])->mutable)
        return INGOT_NONE;
    return IG_RECORD(NULL, &deferred_op, source->in, source->in_count, IG_OUT(ig_type_of(x)),
                     IG_ATTRIBUTES(*layout_at(source, PACKED)));
}

ingot_tensor ig_nf4_stack(ingot_tensor upper, ingot_tensor lower) {
    const ig_node *nodes[] = {ig_made_by(upper, &deferred_op), ig_made_by(lower, &deferred_op)};
    if (!nodes[0] || !nodes[1])
        return INGOT_NONE;
    size_t most = (size_t)nodes[0]->in_count + (size_t)nodes[1]->in_count;
    ingot_tensor *in = ig_graph_allocate(upper.graph, most, sizeof *in);
    layout *layouts = ig_graph_allocate(upper.graph, most, sizeof *layouts);
    if (!in || !layouts)
        return INGOT_NONE;
    in[LEVELS] = nodes[0]->in[LEVELS];
    int parts = 0;
    for (int side = 0; side < 2; side++) {
        for (int i = PACKED; i < nodes[side]->in_count; i++, parts++) {
            in[PACKED + parts] = nodes[side]->in[i];
            layouts[parts] = *layout_at(nodes[side], i);
        }
    }
    ig_type type = ig_type_of(upper);
    type.shape.dims[0] += ingot_tensor_shape(lower).dims[0];
    return IG_RECORD(NULL, &deferred_op, in, PACKED + parts, IG_OUT(type), .attributes = layouts,
                     .attribute_bytes = (size_t)parts * sizeof *layouts);
}

int ig_nf4_part_count(ingot_tensor x) {
    return ig_nf4_is_deferred(x) ? ig_get(x)->node->in_count - PACKED : 0;
}

const layout *ig_nf4_layout_of(ingot_tensor x, int part) {
    return layout_at(ig_get(x)->node, PACKED + part);
}

ig_nf4_views ig_nf4_views_of(ig_emitter *emitter, ingot_tensor x, int part) {
    const ig_node *deferred = ig_get(x)->node;
    return (ig_nf4_views){ig_dense(emitter, deferred->in[PACKED + part]),
                          levels_of(deferred, layout_at(deferred, PACKED + part))};
}

ig_rows ig_weight_rows(ig_emitter *emitter, ingot_tensor x) {
    const ig_node *deferred = ig_made_by(x, &deferred_op);
    if (!deferred)
        return ig_rows_of(x);
    ig_rows expanded =
        ig_scratch_rows(emitter, ingot_tensor_dtype(x), ig_row_count(x), ig_column_count(x));
    emit_expansion(emitter, expanded.view, deferred, PACKED, deferred->in_count);
    return expanded;
}

bool ig_nf4_reads_codes(ingot_tensor weight, const ig_matmul_sizes *sizes) {
    for (int part = 0; part < ig_nf4_part_count(weight); part++)
        if (!ig_nf4_block_shift(ig_nf4_layout_of(weight, part)))
            return false;
    bool few = sizes->grouped.count
                   ? sizes->grouped.rows <= MOST_FUSED_CHOICES * sizes->grouped.count
                   : sizes->m <= MOST_FUSED_ROWS;
    return ig_nf4_is_deferred(weight) && few && sizes->batch == 1 && sizes->transpose_b &&
           !sizes->transpose_a && sizes->k > 0 && sizes->k % WIDEST_VECTOR == 0;
}

void ig_emit_nf4_product(ig_emitter *emitter, const ig_matmul_call *whole, ingot_tensor weight,
                         ig_view places, ig_view choices) {
    const ig_node *deferred = ig_get(weight)->node;
    const ig_matmul_call rest = ig_emit_tail(emitter, *whole), *call = &rest;
    const ig_matmul_sizes *sizes = &call->sizes;
    uint32_t experts = IG_MAX(sizes->grouped.count, 1U);
    uint32_t rows = sizes->grouped.count ? sizes->grouped.rows : sizes->m;
    if (rows < sizes->m) // the others are padding
        ig_emit_fill(emitter, call->c, 0);
    ig_rows sums = call->before.view.buffer ? call->before : call->c;
    uint32_t first = 0;
    for (int i = PACKED; i < deferred->in_count; i++) {
        const layout *l = layout_at(deferred, i);
        uint32_t outputs = l->count / sizes->k / experts;
        // Where groups are many, each has fewer lanes, so that its final sums cost less.
        ig_grid grid = {rows * (uint32_t)ig_divide_up(outputs, NF4_OUTPUTS),
                        outputs > 4096 ? sizes->k / 2 : sizes->k, sizes->k | call->a.stride};
        if (places.buffer)
            grid.span = IG_MIN(sizes->k,
                               IG_MAX(SPAN_OF_ALL / IG_MAX(grid.groups, 1U), (uint32_t)LEAST_SPAN));
        ig_view packed = ig_dense(emitter, deferred->in[i]);
        ig_launch launch = IG_KERNEL(
            nf4_product, grid, .x = call->a.view, .packed = packed,
            .levels = levels_of(deferred, l),
            .bias = ig_subview(call->bias, first, (uint64_t)experts * outputs), .places = places,
            .choices = choices, .y = ig_part(sums, 0, sizes->m, first, outputs).view, .rows = rows,
            .experts = experts, .outputs = outputs, .depth = sizes->k, .x_stride = call->a.stride,
            .y_stride = sums.stride, .accumulate = sums.adds, .block_shift = ig_nf4_block_shift(l),
            .low_first = l->low_first, .scales_at = l->scales_at, .mean_at = l->mean_at);
        launch.kernel.overwrites = !sums.adds && rows == sizes->m;
        ig_emit(emitter, launch);
        first += outputs;
    }
    if (sizes->activation)
        ig_emit_activation(emitter, sizes->activation, call->c, sums);
}

// Stacked weights that are large go a few at a time. Going forward, each few give some columns of
// C; going back, they add their part of the sum.
static void emit_in_pieces(ig_emitter *emitter, const ig_matmul_call *call, const ig_node *deferred,
                           uint64_t room) {
    ingot_dtype dtype = ingot_tensor_dtype(deferred->out[0]);
    uint32_t columns = ig_column_count(deferred->out[0]), row = 0;
    for (int first = PACKED, end = first; first < deferred->in_count; first = end) {
        uint64_t count = layout_at(deferred, end++)->count;
        while (end < deferred->in_count && count + layout_at(deferred, end)->count <= room)
            count += layout_at(deferred, end++)->count;
        ig_matmul_call piece = *call;
        uint32_t rows = (uint32_t)(count / columns);
        piece.b = ig_as_rows(ig_scratch(emitter, dtype, count), rows, columns);
        emit_expansion(emitter, piece.b.view, deferred, first, end);
        if (call->sizes.transpose_b) {
            piece.c = ig_part(call->c, 0, call->c.rows, row, rows);
            piece.bias = ig_subview(call->bias, row, rows);
            piece.sizes.n = rows;
            if (call->tail.a.columns)
                piece.tail.b = call->tail.transpose_b
                                   ? ig_part(call->tail.b, row, rows, 0, call->tail.b.columns)
                                   : ig_part(call->tail.b, 0, call->tail.b.rows, row, rows);
        } else {
            piece.a = ig_part(call->a, 0, call->a.rows, row, rows);
            piece.c.adds |= first > PACKED;
            piece.sizes.k = rows;
            if (first > PACKED)
                piece.tail.a = piece.tail.b = (ig_rows){0};
        }
        ig_emit_matmul(emitter, &piece);
        row += rows;
    }
}

bool ig_nf4_may_expand(ingot_tensor weight, const ig_matmul_sizes *sizes) {
    uint64_t bytes = (uint64_t)ig_count(weight) * ingot_dtype_size(ingot_tensor_dtype(weight));
    return !ig_nf4_reads_codes(weight, sizes) &&
           (sizes->grouped.count || bytes <= 4ULL * MOST_EXPANDED_BYTES) &&
           bytes <= ig_device_max_buffer_bytes(weight.graph->params->device);
}

bool ig_try_nf4_matmul(ig_emitter *emitter, const ig_matmul_call *call, ingot_tensor weight) {
    const ig_node *deferred = ig_made_by(weight, &deferred_op);
    uint64_t buffer = ig_device_max_buffer_bytes(emitter->graph->params->device);
    uint64_t room = IG_MIN(buffer, (uint64_t)MOST_EXPANDED_BYTES) /
                    ingot_dtype_size(ingot_tensor_dtype(weight));
    if (ig_nf4_reads_codes(weight, &call->sizes))
        ig_emit_nf4_product(emitter, call, weight, (ig_view){0}, (ig_view){0});
    else if (deferred && deferred->in_count > PACKED + 1 && ig_count(weight) > room)
        emit_in_pieces(emitter, call, deferred, room);
    else
        return false;
    return true;
}
