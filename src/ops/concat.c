// Splitting and joining. Where the layout allows, these move nothing: a part is a view of the
// whole, or is written straight into its place there.
#include "ops/ops.h"

#include <inttypes.h>
#include <limits.h>

// A whole and its parts, as the outputs of a split or the inputs of a concat. Seen as rows that
// start at the axis, each part is a range of columns.
typedef struct division {
    ingot_tensor whole;
    const ingot_tensor *parts;
    int count, axis;
    bool last_axis;
    uint32_t rows;
} division;

static division division_of(const ig_node *node, ingot_tensor whole, const ingot_tensor *parts,
                            int count) {
    int axis = *(const int *)node->attributes;
    ingot_shape shape = ingot_tensor_shape(whole);
    return (division){
        whole, parts, count, axis, axis == shape.rank - 1, ig_axes_size(shape, 0, axis)};
}

static uint32_t width_of(const division *d, ingot_tensor x) {
    ingot_shape shape = ingot_tensor_shape(x);
    return ig_axes_size(shape, d->axis, shape.rank);
}

static ig_rows rows_from_axis(ig_emitter *emitter, const division *d, ingot_tensor x) {
    return d->last_axis ? ig_rows_of(x) : ig_as_rows(ig_dense(emitter, x), d->rows, width_of(d, x));
}

// Copies each part that does not lie in the whole, into it or out of it.
static void copy_parts(ig_emitter *emitter, const division *d, bool into_whole) {
    ig_rows whole = {0};
    uint32_t column = 0;
    for (int i = 0; i < d->count; column += width_of(d, d->parts[i++])) {
        const ig_value *part = ig_get(d->parts[i]);
        if (part->uses == 0 || (ig_lies_in(d->parts[i], d->whole) && part->first == column))
            continue;
        whole = whole.view.buffer ? whole : rows_from_axis(emitter, d, d->whole);
        ig_rows own = rows_from_axis(emitter, d, d->parts[i]);
        ig_rows place = ig_part(whole, 0, d->rows, column, own.columns);
        ig_emit_copy(emitter, into_whole ? place : own, into_whole ? own : place);
    }
}

static void place_split(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    division d = division_of(node, node->in[0], node->out, node->out_count);
    bool viewable = d.last_axis || (d.rows == 1 && ig_lies_dense(d.whole));
    uint32_t column = 0;
    for (int i = 0; i < d.count && viewable; column += width_of(&d, d.parts[i++]))
        if (ig_may_view(d.parts[i], d.whole))
            ig_place_in(d.parts[i], d.whole, column, d.last_axis);
}

static void lower_split(ig_node *node, ig_emitter *emitter) {
    division d = division_of(node, node->in[0], node->out, node->out_count);
    copy_parts(emitter, &d, false);
}

// One part's gradient in f32 would widen them all, and keep the others from being written in place.
static ingot_tensor gradient_of_part(ingot_tensor part, ingot_tensor gradient) {
    if (!ig_present(gradient))
        return ig_fill(part.graph, ig_type_of(part), 0);
    return ingot_tensor_dtype(gradient) == INGOT_F32
               ? ingot_cast(gradient, ingot_tensor_dtype(part))
               : gradient;
}

static void split_gradient(ig_node *node, const ig_flow *flow) {
    ingot_tensor *parts = ig_graph_allocate(node->graph, (size_t)node->out_count, sizeof *parts);
    for (int i = 0; parts && i < node->out_count; i++)
        parts[i] = gradient_of_part(node->out[i], flow->out[i]);
    if (parts)
        flow->in[0] = ingot_concat(parts, (size_t)node->out_count, *(const int *)node->attributes);
}

const ig_op ig_split_op = {
    "split",
    .gradient = split_gradient,
    .place = place_split,
    .lower = lower_split,
};

static bool sizes_add_up(const int64_t *sizes, size_t count, int64_t total) {
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] < 0 || sizes[i] > total)
            return false;
        total -= sizes[i];
    }
    return total == 0;
}

void ingot_split(ingot_tensor x, int axis, const int64_t *sizes, size_t count,
                 ingot_tensor *parts) {
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = INGOT_NONE;
    ingot_graph *graph = IG_ENTER("split", 1, x);
    if (!graph || !ig_check_axis("split", x, &axis))
        return;
    ig_type whole = ig_type_of(x);
    if (!sizes || !parts || count == 0 || count > INT_MAX ||
        !sizes_add_up(sizes, count, whole.shape.dims[axis])) {
        ig_refuse(graph, "split", "the sizes must add up to %" PRId64 ", axis %d of %s",
                  whole.shape.dims[axis], axis, ig_shape_text(whole.shape).text);
        return;
    }
    ig_type *types = ig_graph_allocate(graph, count, sizeof *types);
    for (size_t i = 0; types && i < count; i++) {
        types[i] = whole;
        types[i].shape.dims[axis] = sizes[i];
    }
    const ig_node *node = IG_NODE(graph, &ig_split_op, IG_IN(x), .out = types,
                                  .out_count = (int)count, IG_ATTRIBUTES(axis));
    for (size_t i = 0; i < count; i++)
        parts[i] = ig_output(node, (int)i);
}

ingot_tensor ingot_slice(ingot_tensor x, int axis, int64_t start, int64_t size) {
    if (!IG_ENTER("slice", 1, x) || !ig_check_axis("slice", x, &axis))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    if (start < 0 || size < 0 || start > shape.dims[axis] || size > shape.dims[axis] - start)
        return ig_refuse(x.graph, "slice",
                         "%" PRId64 " elements from %" PRId64 " on are not within axis %d of %s",
                         size, start, axis, ig_shape_text(shape).text);
    ingot_tensor parts[3];
    ingot_split(x, axis, (int64_t[]){start, size, shape.dims[axis] - start - size}, 3, parts);
    return parts[1];
}

static void claim_parts(ig_node *node) {
    division d = division_of(node, node->out[0], node->in, node->in_count);
    uint32_t column = 0;
    for (int i = 0; i < d.count && (d.last_axis || d.rows == 1);
         column += width_of(&d, d.parts[i++])) {
        const ig_value *part = ig_get(d.parts[i]);
        if (part->node->op->flags & IG_OP_STRIDED && ig_is_unplaced(d.parts[i]) &&
            part->dtype == ingot_tensor_dtype(d.whole)) {
            ig_place_in(d.parts[i], d.whole, column, d.last_axis);
            ig_get(d.whole)->hosts |= part->uses > 1;
        }
    }
}

static void lower_concat(ig_node *node, ig_emitter *emitter) {
    division d = division_of(node, node->out[0], node->in, node->in_count);
    copy_parts(emitter, &d, true);
}

static void concat_gradient(ig_node *node, const ig_flow *flow) {
    int axis = *(const int *)node->attributes;
    int64_t *sizes = ig_graph_allocate(node->graph, (size_t)node->in_count, sizeof *sizes);
    for (int i = 0; sizes && i < node->in_count; i++)
        sizes[i] = ingot_tensor_shape(node->in[i]).dims[axis];
    ingot_split(flow->out[0], axis, sizes, (size_t)node->in_count, flow->in);
}

// Images that are joined stay channels-last.
static void join_images(ig_node *node) {
    for (int i = 0; i < node->in_count; i++)
        if (!ig_present(ig_images_behind(node->in[i])))
            return;
    ingot_tensor *parts = ig_graph_allocate(node->graph, (size_t)node->in_count, sizeof *parts);
    for (int i = 0; parts && i < node->in_count; i++)
        parts[i] = ig_images_behind(node->in[i]);
    ingot_axes order = ig_channels_first_order(ingot_tensor_shape(node->out[0]).rank);
    if (parts)
        ig_replace(node->out[0],
                   ig_channels_first(ingot_concat(parts, (size_t)node->in_count,
                                                  order.axes[*(const int *)node->attributes])));
}

const ig_op ig_concat_op = {
    "concat",
    .gradient = concat_gradient,
    .rules[IG_ROUND_TYPES] = join_images,
    .claim = claim_parts,
    .lower = lower_concat,
};

ingot_tensor ingot_concat(const ingot_tensor *parts, size_t count, int axis) {
    int total = parts && count <= INT_MAX ? (int)count : 0;
    ingot_graph *graph = ig_enter("concat", total, parts, total);
    if (!graph || !parts || !ig_check_axis("concat", parts[0], &axis))
        return INGOT_NONE;
    ig_type result = ig_type_of(parts[0]);
    for (int i = 1; i < total; i++) {
        ig_type part = ig_type_of(parts[i]);
        int64_t size = part.shape.dims[axis];
        part.shape.dims[axis] = result.shape.dims[axis];
        if (!ig_shape_equal(part.shape, result.shape) ||
            (part.dtype == INGOT_I32) != (result.dtype == INGOT_I32))
            return ig_refuse(graph, "concat", "%s and %s differ on more than axis %d",
                             ig_type_text(parts[0]).text, ig_type_text(parts[i]).text, axis);
        result.shape.dims[axis] += size;
        result.dtype = ig_wider(result.dtype, part.dtype);
    }
    return IG_RECORD(graph, &ig_concat_op, parts, total, IG_OUT(result), IG_ATTRIBUTES(axis));
}

ingot_tensor ingot_pad(ingot_tensor x, int axis, int64_t before, int64_t after, float value) {
    if (!IG_ENTER("pad", 1, x) || !ig_check_axis("pad", x, &axis))
        return INGOT_NONE;
    if (before < 0 || after < 0)
        return ig_refuse(x.graph, "pad",
                         "cannot pad by %" PRId64 " and %" PRId64
                         "; ingot_slice makes an axis shorter",
                         before, after);
    ingot_tensor parts[] = {INGOT_NONE, x, INGOT_NONE};
    for (int end = 0; end <= 2; end += 2) {
        ig_type filler = {INGOT_F32, ingot_tensor_shape(x)};
        filler.shape.dims[axis] = end ? after : before;
        parts[end] = ingot_cast(ig_fill(x.graph, filler, value), ingot_tensor_dtype(x));
    }
    return ingot_concat(parts, 3, axis);
}
