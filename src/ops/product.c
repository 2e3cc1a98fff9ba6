// Matrix products.
#include "ops/ops.h"

#include <inttypes.h>

enum { A, B, BIAS };

static const ig_product *sizes_of(const ig_node *node) {
    return node->attributes;
}

static ig_node *record_product(ingot_tensor a, ingot_tensor b, ingot_tensor bias, ig_product sizes,
                               ig_type result) {
    return ig_record(
        NULL, &(ig_node_desc){&ig_product_op, IG_IN(a, b, bias), .out = (ig_type[]){result, result},
                              .out_count = sizes.activation ? 2 : 1, IG_ATTRIBUTES(sizes)});
}

// Launching.

static ig_launch product_launch(const ig_product_call *call) {
    const ig_product *sizes = &call->sizes;
    ig_launch launch = {
        .kind = IG_LAUNCH_MATMUL,
        .views = {[IG_MATMUL_A] = call->a.view,
                  [IG_MATMUL_B] = call->b.view,
                  [IG_MATMUL_BIAS] = call->bias,
                  [IG_MATMUL_LIVE] = call->live,
                  [IG_MATMUL_C] = call->c.view,
                  [IG_MATMUL_BEFORE] = call->before.view},
        .matmul = {sizes->batch, sizes->m, sizes->n, sizes->k, sizes->transpose_a,
                   sizes->transpose_b, .accumulate = call->c.adds,
                   .a = {call->a.stride, call->a_step}, .b = {call->b.stride, call->b_step},
                   .c = {call->c.stride, call->c_step}, .needless_up_to = call->needless_up_to,
                   .tf32 = sizes->tf32},
    };
    if (sizes->activation)
        launch.matmul.epilogue =
            sizes->activation == INGOT_RELU ? IG_EPILOGUE_RELU : IG_EPILOGUE_GELU_TANH;
    return launch;
}

// A copy in another type, with the same strides.
static ig_rows converted(ig_emitter *emitter, ig_rows rows, ingot_dtype dtype) {
    if (rows.view.dtype == dtype)
        return rows;
    ig_rows copy = rows;
    copy.view = ig_scratch(emitter, dtype, rows.view.bytes / ingot_dtype_size(rows.view.dtype));
    ig_emit_copy(emitter, copy, rows);
    return copy;
}

// With nothing to sum over, only the bias is left.
static void emit_empty_product(ig_emitter *emitter, const ig_product_call *call) {
    if (call->bias.buffer)
        ig_emit_copy(emitter, call->c, (ig_rows){call->bias, call->c.rows, call->c.columns, 0});
    else
        ig_emit_fill(emitter, call->c, 0);
}

void ig_emit_product(ig_emitter *emitter, const ig_product_call *call) {
    const ig_product *sizes = &call->sizes;
    if (sizes->batch == 0 || sizes->m == 0 || sizes->n == 0)
        return;
    if (sizes->k > 0 && ig_try_emit(emitter, product_launch(call)))
        return;

    // What every device takes: operands of one type, and no epilogue.
    ig_product_call plain = *call;
    plain.sizes.activation = INGOT_IDENTITY;
    plain.c = call->before.view.buffer ? call->before : call->c;
    plain.before = (ig_rows){0};
    if (sizes->k == 0) {
        emit_empty_product(emitter, &plain);
    } else if (!ig_try_emit(emitter, product_launch(&plain))) {
        ingot_dtype common = ig_wider(call->a.view.dtype, call->b.view.dtype);
        plain.a = converted(emitter, call->a, common);
        plain.b = converted(emitter, call->b, common);
        ig_emit(emitter, product_launch(&plain));
    }
    if (sizes->activation)
        ig_emit_activation(emitter, sizes->activation, call->c, plain.c);
}

// 0 where one matrix serves the whole batch.
static uint32_t step_of(ig_rows operand, uint32_t matrix_rows) {
    return operand.rows > matrix_rows ? matrix_rows * operand.stride : 0;
}

static void lower_product(ig_node *node, ig_emitter *emitter) {
    const ig_product *sizes = sizes_of(node);
    ig_product_call call = {ig_rows_of(node->in[A]), ig_rows_of(node->in[B]),
                            ig_rows_of(node->out[0]), ig_rows_of(node->in[BIAS]).view, *sizes};
    call.a_step = step_of(call.a, sizes->transpose_a ? sizes->k : sizes->m);
    call.b_step = step_of(call.b, sizes->transpose_b ? sizes->n : sizes->k);
    call.c_step = step_of(call.c, sizes->m);
    if (sizes->activation)
        call.before = ig_rows_if_used(node->out[1]);
    ig_emit_product(emitter, &call);
}

// Gradients.

// A weight's gradient is summed over many passes, so it never passes through 16 bits.
ingot_dtype ig_operand_gradient_dtype(ingot_tensor operand) {
    const ig_node *cast = ig_made_by(operand, &ig_cast_op);
    const ig_node *source = ig_get(cast ? cast->in[0] : operand)->node;
    return source->op->flags & IG_OP_STORED ? INGOT_F32 : ig_compute_dtype(operand);
}

// One product of the backward pass, whose result is stored as `operand` is.
static ingot_tensor operand_gradient(ingot_tensor operand, ingot_tensor left, ingot_tensor right,
                                     ig_product sizes, bool tf32) {
    sizes.tf32 = tf32;
    ig_type type = {ig_operand_gradient_dtype(operand), ingot_tensor_shape(operand)};
    if (sizes.batch == 1 || type.shape.rank > 2)
        return ig_output(record_product(left, right, INGOT_NONE, sizes, type), 0);
    ig_type each = {INGOT_F32, INGOT_SHAPE(sizes.batch, sizes.m, sizes.n)};
    return ig_sum_middle(ig_output(record_product(left, right, INGOT_NONE, sizes, each), 0), 1,
                         sizes.batch, type);
}

static void product_gradient(ig_node *node, const ig_flow *flow) {
    ig_product p = *sizes_of(node);
    ingot_tensor a = node->in[A];
    ingot_tensor b = node->in[B];
    ingot_tensor dc = flow->out[0];
    if (p.activation)
        dc = ig_activation_gradient(p.activation, node->out[1], node->out[0], dc);
    dc = ingot_cast(dc, ig_compute_dtype(a));
    if (flow->wanted[BIAS])
        flow->in[BIAS] = ig_column_sums(dc);
    bool ta = p.transpose_a;
    bool tb = p.transpose_b;
    if (flow->wanted[B])
        flow->in[B] =
            tb ? operand_gradient(b, dc, a, (ig_product){p.batch, p.n, p.k, p.m, true, ta}, p.tf32)
               : operand_gradient(b, a, dc, (ig_product){p.batch, p.k, p.n, p.m, !ta}, p.tf32);
    if (flow->wanted[A])
        flow->in[A] =
            ta ? operand_gradient(a, b, dc, (ig_product){p.batch, p.k, p.m, p.n, tb, true}, p.tf32)
               : operand_gradient(a, dc, b, (ig_product){p.batch, p.m, p.k, p.n, false, !tb},
                                  p.tf32);
}

// Fusion.

void ig_fuse_epilogue(ig_node *activation, ingot_activation function) {
    const ig_node *product = ig_sole_source(activation->in[0], &ig_product_op);
    ig_type result = ig_type_of(activation->out[0]);
    if (!product || sizes_of(product)->activation ||
        result.dtype != ingot_tensor_dtype(product->out[0]) ||
        (function != INGOT_RELU && function != INGOT_GELU_TANH))
        return;
    ig_product sizes = *sizes_of(product);
    sizes.activation = function;
    ig_replace(activation->out[0], ig_output(record_product(product->in[A], product->in[B],
                                                            product->in[BIAS], sizes, result),
                                             0));
}

// The weight of a linear layer, through any cast; NULL for another kind of product.
static ig_param *weight_of(const ig_node *node) {
    if (node->op != &ig_product_op || node->dead)
        return NULL;
    const ig_product *sizes = sizes_of(node);
    const ig_node *cast = ig_made_by(node->in[B], &ig_cast_op);
    bool linear = sizes->transpose_b && !sizes->transpose_a && !sizes->activation &&
                  ingot_tensor_shape(node->in[B]).rank == 2;
    return linear ? ig_param_of(cast ? cast->in[0] : node->in[B]) : NULL;
}

// Whether two linear layers read one input, and both have a parameter for a bias or neither has.
static bool are_siblings(const ig_node *one, const ig_node *other) {
    if (!weight_of(one) || !weight_of(other) || !ig_same(one->in[A], other->in[A]) ||
        sizes_of(one)->tf32 != sizes_of(other)->tf32)
        return false;
    if (!ig_present(one->in[BIAS]) && !ig_present(other->in[BIAS]))
        return true;
    return ig_param_of(one->in[BIAS]) && ig_param_of(other->in[BIAS]);
}

// Asks the store to put this layer's parameters after those of the last layer on the same input.
static void join_siblings(const ig_node *node) {
    size_t start = ig_get(node->in[A])->node->number;
    for (size_t i = node->number; i > start; i--) {
        const ig_node *elder = node->graph->nodes.items[i - 1];
        if (!are_siblings(elder, node) || weight_of(elder)->desc.role != weight_of(node)->desc.role)
            continue;
        ig_params_join(weight_of(elder), weight_of(node));
        if (ig_present(node->in[BIAS]))
            ig_params_join(ig_param_of(elder->in[BIAS]), ig_param_of(node->in[BIAS]));
        return;
    }
}

// The sibling whose parameters the store holds right after, or right before, this layer's.
static ig_node *neighbour(const ig_node *node, bool after) {
    const ig_param *weight = ig_param_of(node->in[B]);
    const ig_param *bias = ig_param_of(node->in[BIAS]);
    const ig_param *wanted = !weight ? NULL : after ? weight->after : weight->before;
    for (size_t i = 0; wanted && i < node->graph->nodes.count; i++) {
        ig_node *other = node->graph->nodes.items[i];
        if (weight_of(other) == wanted && ig_param_of(other->in[B]) && are_siblings(node, other) &&
            ingot_tensor_dtype(other->in[B]) == ingot_tensor_dtype(node->in[B]) &&
            ingot_tensor_dtype(other->out[0]) == ingot_tensor_dtype(node->out[0]) &&
            (!bias || ig_param_of(other->in[BIAS]) == (after ? bias->after : bias->before)))
            return other;
    }
    return NULL;
}

// Layers on one input with adjacent weights become one product, and their results views of it.
static void merge_siblings(ig_node *node) {
    enum { MOST = 16 };
    if (!weight_of(node) || neighbour(node, false))
        return;
    const ig_node *siblings[MOST];
    int64_t widths[MOST];
    size_t count = 0;
    ig_product sizes = *sizes_of(node);
    sizes.n = 0;
    for (const ig_node *next = node; next && count < MOST; next = neighbour(next, true)) {
        siblings[count] = next;
        widths[count++] = sizes_of(next)->n;
        sizes.n += sizes_of(next)->n;
    }
    if (count < 2 || (uint64_t)sizes.m * sizes.n > IG_MAX_ELEMENTS)
        return;
    const ig_node *last = siblings[count - 1];
    ingot_tensor bias = node->in[BIAS];
    ig_type result = ig_type_of(node->out[0]);
    result.shape.dims[result.shape.rank - 1] = sizes.n;
    ig_node *merged = record_product(node->in[A], ig_param_span(node->in[B], last->in[B]),
                                     ig_present(bias) ? ig_param_span(bias, last->in[BIAS]) : bias,
                                     sizes, result);
    ingot_tensor parts[MOST];
    ingot_split(ig_output(merged, 0), -1, widths, count, parts);
    for (size_t i = 0; i < count; i++)
        ig_replace(siblings[i]->out[0], parts[i]);
}

const ig_op ig_product_op = {
    "matmul",
    IG_OP_ANY_SIZE,
    .adds = 1,
    .gradient = product_gradient,
    .fuse[IG_ROUND_PATTERNS] = merge_siblings,
    .lower = lower_product,
};

// Shapes.

// A frozen 16-bit weight stays as it is stored, even where products compute in f32.
static ingot_tensor as_operand(ingot_tensor x) {
    ingot_dtype compute = ig_compute_dtype(x);
    return compute == INGOT_F32 && ig_param_of(x) ? x : ingot_cast(x, compute);
}

static bool leading_axes_match(ingot_shape a, ingot_shape b) {
    a.rank -= 2;
    b.rank -= 2;
    return ig_shape_equal(a, b);
}

static ingot_tensor multiply(const char *op, ingot_tensor a, ingot_tensor b,
                             const ingot_matmul_desc *desc, bool of_layer) {
    ingot_graph *graph = IG_ENTER(op, 2, a, b, desc->bias);
    if (!graph || !ig_check_floating(op, "the first operand", a) ||
        !ig_check_floating(op, "the second operand", b))
        return INGOT_NONE;
    ingot_shape left = ingot_tensor_shape(a);
    ingot_shape right = ingot_tensor_shape(b);
    bool ta = desc->transpose_a;
    bool tb = desc->transpose_b;
    if (left.rank < (ta ? 2 : 1) || right.rank < 2 ||
        (right.rank > 2 && !leading_axes_match(left, right)))
        return ig_refuse(graph, op,
                         "cannot multiply %s by %s: the second must be a matrix, or "
                         "have the first one's leading axes",
                         ig_shape_text(left).text, ig_shape_text(right).text);
    int64_t k = left.dims[left.rank - 1 - ta];
    int64_t n = right.dims[right.rank - 1 - tb];
    if (k != right.dims[right.rank - 2 + tb])
        return ig_refuse(
            graph, op,
            "cannot multiply %s%s by %s%s: inner sizes %" PRId64 " and %" PRId64 " differ",
            ig_shape_text(left).text, ta ? " transposed" : "", ig_shape_text(right).text,
            tb ? " transposed" : "", k, right.dims[right.rank - 2 + tb]);
    if (!ig_check_vector(op, "the bias", desc->bias, n))
        return INGOT_NONE;

    ig_type result = {ig_compute_dtype(a), left};
    if (ta)
        result.shape.dims[left.rank - 2] = left.dims[left.rank - 1];
    result.shape.dims[left.rank - 1] = n;
    int batch_axes =
        ta || right.rank > 2 ? left.rank - 2 : 0; // else all of a's rows are one matrix
    ig_product sizes = {ig_axes_size(left, 0, batch_axes),
                        ig_axes_size(result.shape, batch_axes, left.rank - 1),
                        (uint32_t)n,
                        (uint32_t)k,
                        ta,
                        tb,
                        .tf32 = of_layer && graph->params->tf32};
    a = as_operand(a);
    b = as_operand(b);
    const ig_node *node = record_product(a, b, desc->bias, sizes, result);
    if (node && weight_of(node))
        join_siblings(node);
    return ig_output(node, 0);
}

ingot_tensor ingot_matmul(ingot_tensor a, ingot_tensor b, const ingot_matmul_desc *desc) {
    return multiply("matmul", a, b, desc ? desc : &(ingot_matmul_desc){0}, false);
}

ingot_tensor ig_layer_matmul(ingot_tensor a, ingot_tensor b, const ingot_matmul_desc *desc) {
    return multiply("matmul", a, b, desc, true);
}

ingot_tensor ingot_linear(ingot_tensor x, ingot_tensor weight, ingot_tensor bias) {
    return multiply("linear", x, weight, &(ingot_matmul_desc){.transpose_b = true, .bias = bias},
                    false);
}
