// Reordering axes.
#include "ops/ops.h"

#include "device/kernel_args.h"

#include "ops/permute.k"

// The result's axes from the innermost out, merged where they are neighbours in x too.
typedef struct walk {
    int count;
    uint32_t size[INGOT_MAX_RANK], stride[INGOT_MAX_RANK];
} walk;

static walk walk_of(ingot_shape shape, const ingot_axes *order) {
    walk w = {0, {1, 1, 1, 1, 1, 1}};
    for (int i = order->count - 1; i >= 0; i--) {
        uint32_t size = (uint32_t)shape.dims[order->axes[i]];
        uint32_t stride = ig_axes_size(shape, order->axes[i] + 1, shape.rank);
        if (w.count > 0 && stride == w.stride[w.count - 1] * w.size[w.count - 1]) {
            w.size[w.count - 1] *= size;
        } else if (size != 1) {
            w.size[w.count] = size;
            w.stride[w.count++] = stride;
        }
    }
    return w;
}

static void lower_permute(ig_node *node, ig_emitter *emitter) {
    walk w = walk_of(ingot_tensor_shape(node->in[0]), node->attributes);
    ig_view x = ig_dense(emitter, node->in[0]);
    ig_rows y =
        ig_as_rows(ig_rows_of(node->out[0]).view, ig_count(node->out[0]) / w.size[0], w.size[0]);
    bool whole_rows = w.stride[0] == 1 && x.dtype != INGOT_I32;
    ig_tiles tiles = whole_rows ? ig_tile_rows(y, 0) : ig_tile_squares(y.rows, y.columns);
    ig_emit(emitter, IG_TILED_KERNEL(permute, tiles, .x = x, .y = y.view, .whole_rows = whole_rows,
                                     .integers = x.dtype == INGOT_I32, .size1 = w.size[1],
                                     .size2 = w.size[2], .size3 = w.size[3], .size4 = w.size[4],
                                     .stride0 = w.stride[0], .stride1 = w.stride[1],
                                     .stride2 = w.stride[2], .stride3 = w.stride[3],
                                     .stride4 = w.stride[4], .stride5 = w.stride[5]));
}

static void permute_gradient(ig_node *node, const ig_flow *flow) {
    const ingot_axes *order = node->attributes;
    ingot_axes back = {order->count};
    for (int i = 0; i < order->count; i++)
        back.axes[order->axes[i]] = i;
    flow->in[0] = ingot_permute(flow->out[0], back);
}

static void merge_permutations(ig_node *node) {
    const ig_node *first = ig_made_by(node->in[0], &ig_permute_op);
    if (!first || ingot_tensor_dtype(first->in[0]) != ingot_tensor_dtype(node->out[0]) ||
        ingot_tensor_dtype(first->in[0]) != ingot_tensor_dtype(node->in[0]) ||
        ig_get(node->out[0])->output || ig_get(first->in[0])->mutable)
        return;
    ingot_axes both = *(const ingot_axes *)node->attributes;
    for (int i = 0; i < both.count; i++)
        both.axes[i] = ((const ingot_axes *)first->attributes)->axes[both.axes[i]];
    ig_replace(node->out[0], ingot_permute(first->in[0], both));
}

void ig_pass_permutation(ig_node *node) {
    const ig_node *permute = ig_sole_source(node->in[0], &ig_permute_op);
    if (!permute || ingot_tensor_dtype(permute->in[0]) != ingot_tensor_dtype(node->in[0]))
        return;
    ig_type result = {ingot_tensor_dtype(node->out[0]), ingot_tensor_shape(permute->in[0])};
    ingot_tensor early =
        IG_RECORD(NULL, node->op, IG_IN(permute->in[0], INGOT_NONE), IG_OUT(result),
                  .attributes = node->attributes, .attribute_bytes = node->attribute_bytes);
    ig_replace(node->out[0], ingot_permute(early, *(const ingot_axes *)permute->attributes));
}

const ig_op ig_permute_op = {
    "permute",
    IG_OP_ANY_TYPE,
    .gradient = permute_gradient,
    .fuse[IG_ROUND_TYPES] = merge_permutations,
    .lower = lower_permute,
};

ingot_tensor ingot_permute(ingot_tensor x, ingot_axes order) {
    if (!IG_ENTER("permute", 1, x))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    ig_type result = ig_type_of(x);
    unsigned seen = 0;
    for (int i = 0; i < shape.rank && order.count == shape.rank; i++) {
        if (!ig_check_axis("permute", x, &order.axes[i]))
            return INGOT_NONE;
        seen |= 1U << order.axes[i];
        result.shape.dims[i] = shape.dims[order.axes[i]];
    }
    if (order.count != shape.rank || seen != (1U << shape.rank) - 1)
        return ig_refuse(x.graph, "permute", "the order must name each axis of %s once",
                         ig_shape_text(shape).text);
    if (ig_count(x) == 0 || walk_of(shape, &order).count <= 1) // no element moves
        return ingot_reshape(x, result.shape);
    return IG_RECORD(NULL, &ig_permute_op, IG_IN(x), IG_OUT(result), IG_ATTRIBUTES(order));
}

ingot_tensor ingot_transpose(ingot_tensor x, int axis1, int axis2) {
    if (!IG_ENTER("transpose", 1, x) || !ig_check_axis("transpose", x, &axis1) ||
        !ig_check_axis("transpose", x, &axis2))
        return INGOT_NONE;
    ingot_axes order = {ingot_tensor_shape(x).rank, {0, 1, 2, 3, 4, 5}};
    order.axes[axis1] = axis2;
    order.axes[axis2] = axis1;
    return ingot_permute(x, order);
}
