// Arithmetic between two tensors, with broadcasting.
#include "ops/ops.h"

#include "ops/arithmetic.k"

// The size that `shape` has on an axis of a result of `rank` axes.
static int64_t size_on(ingot_shape shape, int rank, int axis) {
    axis -= rank - shape.rank;
    return axis < 0 ? 1 : shape.dims[axis];
}

// An axis of the result, and how far a step along it moves in each operand.
typedef struct axis_walk {
    uint32_t size, stride[2];
} axis_walk;

// The result's axes from the innermost out, with neighbours merged where both operands allow.
static int merge_axes(const ig_node *node, axis_walk *axes) {
    ingot_shape result = ingot_tensor_shape(node->out[0]);
    uint32_t next[2] = {1, 1};
    int count = 0;
    for (int axis = result.rank - 1; axis >= 0; axis--) {
        axis_walk walk = {(uint32_t)result.dims[axis]};
        bool merges = count > 0;
        for (int i = 0; i < 2; i++) {
            int64_t size = size_on(ingot_tensor_shape(node->in[i]), result.rank, axis);
            bool last_axis = axis == result.rank - 1;
            walk.stride[i] = size == 1 ? 0 : next[i];
            next[i] = last_axis ? ig_rows_of(node->in[i]).stride : next[i] * (uint32_t)size;
            merges = merges && walk.stride[i] == axes[count - 1].stride[i] * axes[count - 1].size;
        }
        if (walk.size > 1 && count == 0 && (walk.stride[0] > 1 || walk.stride[1] > 1))
            axes[count++] = (axis_walk){1}; // one column of a wider tensor: rows of length 1
        if (merges)
            axes[count - 1].size *= walk.size;
        else if (walk.size > 1)
            axes[count++] = walk;
    }
    return count;
}

static void lower_binary(ig_node *node, ig_emitter *emitter) {
    axis_walk axes[INGOT_MAX_RANK + 1];
    for (size_t i = 0; i < IG_COUNT(axes); i++)
        axes[i] = (axis_walk){1};
    int count = merge_axes(node, axes);
    uint32_t strides = 0;
    for (int i = 1; i < count; i++)
        strides |= axes[i].stride[0] * axes[0].stride[0] | axes[i].stride[1] * axes[0].stride[1];
    // The outermost axis needs no size, and so no division.
    axis_walk outermost = axes[IG_MAX(count - 1, 1)];
    axes[IG_MAX(count - 1, 1)] = (axis_walk){1};

    ig_view y = ig_view_of(node->out[0]);
    ig_rows rows = {.rows = ig_count(node->out[0]) / axes[0].size, .columns = axes[0].size};
    ig_tiles tiles = ig_tile_rows(rows, strides);
    ig_launch launch = IG_TILED_KERNEL(
        binary, tiles, .a = ig_view_of(node->in[0]), .b = ig_view_of(node->in[1]), .y = y,
        .op = *(const uint32_t *)node->attributes, .axes = (uint32_t)IG_MAX(count - 1, 0),
        .a_step = axes[0].stride[0], .b_step = axes[0].stride[1], .size0 = axes[1].size,
        .size1 = axes[2].size, .size2 = axes[3].size, .size3 = axes[4].size,
        .a0 = axes[1].stride[0], .a1 = axes[2].stride[0], .a2 = axes[3].stride[0],
        .a3 = axes[4].stride[0], .a4 = outermost.stride[0], .b0 = axes[1].stride[1],
        .b1 = axes[2].stride[1], .b2 = axes[3].stride[1], .b3 = axes[4].stride[1],
        .b4 = outermost.stride[1]);
    _Static_assert(sizeof(compare_ints_args) == sizeof(binary_args),
                   "they take the same arguments");
    if (ingot_tensor_dtype(node->in[0]) == INGOT_I32)
        launch.kernel.id = IG_KERNEL_compare_ints;
    ig_emit(emitter, launch);
}

// Sums a gradient over the axes along which `operand` was broadcast.
static ingot_tensor unbroadcast(ingot_tensor gradient, ingot_tensor operand) {
    ingot_shape own = ingot_tensor_shape(operand);
    ingot_shape shape = ingot_tensor_shape(gradient);
    for (int axis = 0; axis < shape.rank; axis++) {
        int end = axis;
        while (end < shape.rank && size_on(own, shape.rank, end) == 1)
            end++;
        uint32_t size = ig_axes_size(shape, axis, end);
        uint32_t outer = ig_axes_size(shape, 0, axis);
        for (; axis < end; axis++)
            shape.dims[axis] = 1;
        bool last = ingot_shape_count(shape) == ingot_shape_count(own);
        if (size != 1)
            gradient =
                ig_sum_middle(gradient, outer, size, (ig_type){INGOT_F32, last ? own : shape});
    }
    return ingot_reshape(gradient, own);
}

static ingot_tensor binary(uint32_t op, ingot_tensor a, ingot_tensor b);

// The gradient of one operand, in the result's shape.
static ingot_tensor slope_times(ingot_tensor dy, const ig_node *node, int side) {
    uint32_t op = *(const uint32_t *)node->attributes;
    ingot_tensor own = node->in[side];
    ingot_tensor other = node->in[1 - side];
    switch (op) {
    case BINARY_SUB:
        return side ? ingot_neg(dy) : dy;
    case BINARY_MUL:
        return ingot_mul(dy, other);
    case BINARY_DIV:
        return side ? ingot_neg(ingot_mul(ingot_div(dy, own), node->out[0])) : ingot_div(dy, other);
    case BINARY_MINIMUM:
        return ingot_mul(dy, binary(BINARY_LEAD, other, own));
    case BINARY_MAXIMUM:
        return ingot_mul(dy, binary(BINARY_LEAD, own, other));
    case BINARY_IF:
    case BINARY_UNLESS:
        return side ? INGOT_NONE : binary(op, dy, other);
    default:
        return dy;
    }
}

static void binary_gradient(ig_node *node, const ig_flow *flow) {
    for (int side = 0; side < 2; side++)
        if (flow->wanted[side])
            flow->in[side] = unbroadcast(slope_times(flow->out[0], node, side), node->in[side]);
}

static void fuse_add(ig_node *node) {
    ig_fuse_matmul_sum(node);
    if (!node->dead)
        ig_keep_channels_last(node);
}

static void fuse_twin(ig_node *node);

#define FUSED_OP(name, rule)                                                                       \
    name, IG_OP_ANY_TYPE, .gradient = binary_gradient, .lower = lower_binary,                      \
                          .rules[IG_ROUND_TYPES] = (rule)
#define BINARY_OP(name) FUSED_OP(name, ig_keep_channels_last)
#define COMPARISON "compare", IG_OP_ANY_TYPE | IG_OP_CONSTANT, .lower = lower_binary

static const ig_op binary_ops[] = {
    [BINARY_ADD] = {FUSED_OP("add", fuse_add)},
    [BINARY_SUB] = {BINARY_OP("sub")},
    [BINARY_MUL] = {BINARY_OP("mul"), .rules[IG_ROUND_PATTERNS] = ig_fuse_gate,
                    .rules[IG_ROUND_FINAL] = fuse_twin},
    [BINARY_DIV] = {BINARY_OP("div")},
    [BINARY_FIRST] = {BINARY_OP("broadcast")},
    [BINARY_MINIMUM] = {BINARY_OP("minimum")},
    [BINARY_MAXIMUM] = {BINARY_OP("maximum")},
    [BINARY_IF] = {BINARY_OP("where")},
    [BINARY_UNLESS] = {BINARY_OP("where")},
    [BINARY_EQUAL] = {COMPARISON},
    [BINARY_NOT_EQUAL] = {COMPARISON},
    [BINARY_LESS] = {COMPARISON},
    [BINARY_LESS_EQUAL] = {COMPARISON},
    [BINARY_LEAD] = {COMPARISON},
};

static ingot_tensor record_binary(uint32_t op, ingot_tensor a, ingot_tensor b, ig_type result) {
    return IG_RECORD(NULL, &binary_ops[op], IG_IN(a, b), IG_OUT(result), IG_ATTRIBUTES(op));
}

static ingot_tensor binary(uint32_t op, ingot_tensor a, ingot_tensor b) {
    const char *name = binary_ops[op].name;
    if (!IG_ENTER(name, 2, a, b) || (op < BINARY_EQUAL && (!ig_check_floating(name, "a", a) ||
                                                           !ig_check_floating(name, "b", b))))
        return INGOT_NONE;
    ig_type left = ig_type_of(a);
    ig_type right = ig_type_of(b);
    ingot_shape shape = {IG_MAX(left.shape.rank, right.shape.rank)};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t one = size_on(left.shape, shape.rank, axis);
        int64_t other = size_on(right.shape, shape.rank, axis);
        if (one != other && one != 1 && other != 1)
            return ig_refuse(a.graph, name,
                             "%s and %s do not broadcast: counting from the last "
                             "axis, sizes must be equal or 1",
                             ig_shape_text(left.shape).text, ig_shape_text(right.shape).text);
        shape.dims[axis] = one == 1 ? other : one;
    }
    ingot_dtype dtype = op == BINARY_IF || op == BINARY_UNLESS ? left.dtype
                        : op >= BINARY_EQUAL                   ? INGOT_F32
                                                               : ig_wider(left.dtype, right.dtype);
    return record_binary(op, a, b, (ig_type){dtype, shape});
}

ingot_tensor ingot_add(ingot_tensor a, ingot_tensor b) {
    return binary(BINARY_ADD, a, b);
}

ingot_tensor ingot_sub(ingot_tensor a, ingot_tensor b) {
    return binary(BINARY_SUB, a, b);
}

ingot_tensor ingot_mul(ingot_tensor a, ingot_tensor b) {
    return binary(BINARY_MUL, a, b);
}

ingot_tensor ingot_div(ingot_tensor a, ingot_tensor b) {
    return binary(BINARY_DIV, a, b);
}

ingot_tensor ingot_minimum(ingot_tensor a, ingot_tensor b) {
    return binary(BINARY_MINIMUM, a, b);
}

ingot_tensor ingot_maximum(ingot_tensor a, ingot_tensor b) {
    return binary(BINARY_MAXIMUM, a, b);
}

static ingot_tensor as_floating(ingot_tensor x) {
    return ingot_tensor_dtype(x) == INGOT_I32 ? ingot_cast(x, INGOT_F32) : x;
}

ingot_tensor ingot_compare(ingot_tensor a, ingot_comparison how, ingot_tensor b) {
    static const uint32_t ops[] = {BINARY_EQUAL,      BINARY_NOT_EQUAL, BINARY_LESS,
                                   BINARY_LESS_EQUAL, BINARY_LESS,      BINARY_LESS_EQUAL};
    if (!IG_ENTER("compare", 2, a, b))
        return INGOT_NONE;
    if ((unsigned)how >= IG_COUNT(ops))
        return ig_refuse(a.graph, "compare", "%d is not an ingot_comparison", how);
    if (ingot_tensor_dtype(a) != ingot_tensor_dtype(b)) { // as PyTorch promotes them
        a = as_floating(a);
        b = as_floating(b);
    }
    return how >= INGOT_GREATER ? binary(ops[how], b, a) : binary(ops[how], a, b);
}

ingot_tensor ingot_where(ingot_tensor condition, ingot_tensor a, ingot_tensor b) {
    if (!IG_ENTER("where", 3, condition, a, b))
        return INGOT_NONE;
    condition = as_floating(condition);
    ingot_tensor from_a = binary(BINARY_IF, a, condition);
    return ingot_add(from_a, binary(BINARY_UNLESS, b, condition));
}

ingot_tensor ig_add_gradients(ingot_tensor a, ingot_tensor b) {
    ig_type sum = {INGOT_F32, ingot_tensor_shape(a)};
    if ((ig_made_by(a, &ig_matmul_op) && ig_made_by(b, &ig_matmul_op)) ||
        (ig_made_by(a, &ig_grouped_matmul_op) && ig_made_by(b, &ig_grouped_matmul_op)))
        sum.dtype = ig_wider(ingot_tensor_dtype(a), ingot_tensor_dtype(b));
    return record_binary(BINARY_ADD, a, b, sum);
}

ingot_tensor ig_broadcast(ingot_tensor x, ingot_shape shape) {
    return record_binary(BINARY_FIRST, x, INGOT_NONE, (ig_type){ingot_tensor_dtype(x), shape});
}

static ig_node *if_plain(ig_node *node) {
    if (!node || !ig_shape_equal(ingot_tensor_shape(node->in[0]), ingot_tensor_shape(node->in[1])))
        return NULL;
    return node;
}

ig_node *ig_plain_sum_of(ingot_tensor x) {
    return if_plain(ig_made_by(x, &binary_ops[BINARY_ADD]));
}

ig_node *ig_sole_plain_product_of(ingot_tensor x) {
    return if_plain(ig_sole_source(x, &binary_ops[BINARY_MUL]));
}

static void lower_twins(ig_node *node, ig_emitter *emitter) {
    ig_views in = ig_dense_inputs(emitter, node);
    ig_rows ya = ig_rows_of(node->out[0]);
    ig_tiles tiles = IG_TILE(ya);
    ig_emit(emitter, IG_TILED_KERNEL(mul_twice, tiles, .x = in.at[0], .a = in.at[1], .b = in.at[2],
                                     .ya = ya.view, .yb = ig_view_of(node->out[1])));
}

static const ig_op twins_op = {"mul", .lower = lower_twins};

static bool may_have_twin(ig_node *node) {
    return node->op == &binary_ops[BINARY_MUL] && !node->dead && node->region <= 0 &&
           if_plain(node) && !ig_get(node->in[0])->mutable && !ig_get(node->in[1])->mutable;
}

// Two products of one tensor, such as the halves of a product's gradient, read it just once.
static void fuse_twin(ig_node *node) {
    if (!may_have_twin(node))
        return;
    const ingot_graph *graph = node->graph;
    for (size_t i = node->number + 1; i < graph->nodes.count; i++) {
        ig_node *twin = graph->nodes.items[i];
        if (!may_have_twin(twin) || twin->region != node->region ||
            !ig_same(twin->in[0], node->in[0]) || ig_needs(twin->in[1], node) ||
            ig_needs(node->in[1], twin))
            continue;
        const ig_node *both = IG_NODE(NULL, &twins_op, IG_IN(node->in[0], node->in[1], twin->in[1]),
                                      IG_OUT(ig_type_of(node->out[0]), ig_type_of(twin->out[0])));
        ig_replace(node->out[0], ig_output(both, 0));
        ig_replace(twin->out[0], ig_output(both, 1));
        return;
    }
}

// Whether `small` is broadcast along just those axes of `shape` that make up the middle one.
static bool lacks_middle(ingot_shape small, ingot_shape shape, uint64_t outer, uint64_t size) {
    uint64_t before = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        uint64_t after = before * (uint64_t)shape.dims[axis];
        bool inside = before >= outer && after <= outer * size;
        bool outside = after <= outer || before >= outer * size;
        if (after > before && !(size_on(small, shape.rank, axis) == 1 ? inside : outside))
            return false;
        before = after;
    }
    return true;
}

const ig_node *ig_scaling_of(ingot_tensor x, uint32_t outer, uint32_t size) {
    for (size_t i = 0; i < x.graph->nodes.count && size > 1; i++) {
        const ig_node *node = x.graph->nodes.items[i];
        if (node->op == &binary_ops[BINARY_MUL] && !node->dead && ig_same(node->in[0], x) &&
            ig_shape_equal(ingot_tensor_shape(node->out[0]), ingot_tensor_shape(x)) &&
            lacks_middle(ingot_tensor_shape(node->in[1]), ingot_tensor_shape(x), outer, size))
            return node;
    }
    return NULL;
}
