// Matmuls.
#include "ops/matmul.h"

#include <inttypes.h>

ig_node *ig_record_matmul(const ingot_tensor *in, int in_count, ig_matmul_sizes sizes,
                          ig_type result) {
    return IG_NODE(NULL, &ig_matmul_op, in, in_count, (ig_type[]){result, result},
                   sizes.activation ? 2 : 1, IG_ATTRIBUTES(sizes));
}

static ig_node *record_matmul(ingot_tensor a, ingot_tensor b, ingot_tensor bias,
                              ig_matmul_sizes sizes, ig_type result) {
    return ig_record_matmul((ingot_tensor[]){a, b, bias}, ADDENDS, sizes, result);
}

// Lowering.

// 0 where one matrix serves the whole batch.
static uint32_t step_of(ig_rows operand, uint32_t matrix_rows) {
    return operand.rows > matrix_rows ? matrix_rows * operand.stride : 0;
}

ig_node *ig_sole_matmul(ingot_tensor x) {
    ig_node *matmul = ig_sole_source(x, &ig_matmul_op);
    return matmul ? matmul : ig_sole_source(x, &ig_grouped_matmul_op);
}

// The matmul runs later than the schedule says, so it must not read state that could change.
bool ig_host_matmul(ig_node *host, ingot_tensor x) {
    ig_node *matmul = ig_sole_matmul(x);
    if (!matmul || sizes_of(matmul)->activation || ig_count(x) == 0 || !ig_is_unplaced(x))
        return false;
    for (int i = 0; i < matmul->in_count; i++)
        if (ig_present(matmul->in[i]) && ig_get(matmul->in[i])->mutable)
            return false;
    matmul->host = host;
    return true;
}

// Whether the one addend is a matmul that is thin enough to be this one's tail.
static bool has_thin_addend(const ig_node *node) {
    const ig_node *thin =
        node->in_count == ADDENDS + 1 ? ig_made_by(node->in[ADDENDS], &ig_matmul_op) : NULL;
    if (!thin || !ig_is_plain_matmul(thin) || ig_present(thin->in[BIAS]) ||
        ig_nf4_is_deferred(thin->in[B]) || ingot_tensor_dtype(thin->in[A]) == INGOT_I32)
        return false;
    const ig_matmul_sizes *sizes = sizes_of(thin);
    return sizes->batch == 1 && !sizes->transpose_a && sizes->k > 0 && sizes->k <= MOST_TAIL &&
           sizes_of(node)->batch == 1 && sizes->tf32 == sizes_of(node)->tf32;
}

static void claim_addends(ig_node *node) {
    if (has_thin_addend(node) && ig_host_matmul(node, node->in[ADDENDS]))
        return;
    uint32_t column = 0;
    for (int i = ADDENDS; i < node->in_count; column += ig_column_count(node->in[i++])) {
        const ig_value *addend = ig_get(node->in[i]);
        const ig_node *matmul = ig_made_by(node->in[i], &ig_matmul_op);
        bool strided =
            matmul ? !sizes_of(matmul)->activation : addend->node->op->flags & IG_OP_STRIDED;
        if (strided && addend->uses == 1 && ig_is_unplaced(node->in[i]) &&
            !ig_get(node->out[0])->adds)
            ig_place_in(node->in[i], node->out[0], column, true);
    }
}

// Brings into `c` the addends that were not written there, and leaves it as a sum to add to.
static void gather_addends(ig_emitter *emitter, const ig_node *node, ig_rows *c) {
    uint32_t column = 0;
    for (int i = ADDENDS; i < node->in_count; column += ig_column_count(node->in[i++])) {
        ig_rows addend = ig_rows_of(node->in[i]);
        if (ig_get(node->in[i])->parent != ig_get(node->out[0]))
            ig_emit_copy(emitter, ig_part(*c, 0, c->rows, column, addend.columns), addend);
    }
    c->adds |= node->in_count > ADDENDS;
}

ig_matmul_call ig_call_of(ig_emitter *emitter, const ig_node *matmul) {
    const ig_matmul_sizes *sizes = sizes_of(matmul);
    if (sizes->grouped.count)
        return ig_grouped_call_of(emitter, matmul);
    ig_matmul_call call = {ig_rows_of(matmul->in[A]), .c = ig_rows_of(matmul->out[0]),
                           .bias = ig_view_of(matmul->in[BIAS]), .sizes = *sizes};
    if (sizes->activation)
        call.before = ig_rows_if_used(matmul->out[1]);
    const ig_node *thin = matmul->in_count > ADDENDS ? ig_get(matmul->in[ADDENDS])->node : NULL;
    if (thin && thin->host == matmul) {
        call.tail.a = ig_rows_of(thin->in[A]);
        call.tail.b = ig_rows_of(thin->in[B]);
        call.tail.transpose_b = sizes_of(thin)->transpose_b;
    } else {
        gather_addends(emitter, matmul, &call.c);
    }
    if (!ig_read_fp8_operands(matmul, &call) && !ig_nf4_is_deferred(matmul->in[B]))
        call.b = ig_rows_of(matmul->in[B]);
    return call;
}

void ig_emit_call(ig_emitter *emitter, const ig_node *matmul, ig_matmul_call call) {
    const ig_matmul_sizes *sizes = &call.sizes;
    if (sizes->grouped.count) {
        ig_emit_grouped_call(emitter, matmul, call);
        return;
    }
    if (ig_try_nf4_matmul(emitter, &call, matmul->in[B]))
        return;
    call.b = ig_weight_rows(emitter, matmul->in[B]);
    call.a_step = step_of(call.a, sizes->transpose_a ? sizes->k : sizes->m);
    call.b_step = step_of(call.b, sizes->transpose_b ? sizes->n : sizes->k);
    call.c_step = step_of(call.c, sizes->m);
    ig_emit_matmul(emitter, &call);
}

static void lower_matmul(ig_node *node, ig_emitter *emitter) {
    (node->guest ? ig_emit_call_and_gate : ig_emit_call)(emitter, node, ig_call_of(emitter, node));
}

// Gradients.

// A weight's gradient is summed over many passes, so it never passes through 16 bits.
ingot_dtype ig_operand_gradient_dtype(ingot_tensor operand) {
    const ig_node *cast = ig_made_by(operand, &ig_cast_op);
    const ig_node *source = ig_get(cast ? cast->in[0] : operand)->node;
    bool stored = source->op->flags & IG_OP_STORED || ig_is_joint_adapter(operand);
    return stored ? INGOT_F32 : ig_compute_dtype(operand);
}

// One matmul of the backward pass, whose result is stored as `operand` is.
static ingot_tensor operand_gradient(ingot_tensor operand, ingot_tensor left, ingot_tensor right,
                                     ig_matmul_sizes sizes, bool tf32) {
    sizes.tf32 = tf32;
    ig_type type = {ig_operand_gradient_dtype(operand), ingot_tensor_shape(operand)};
    if (sizes.batch == 1 || type.shape.rank > 2)
        return ig_output(record_matmul(left, right, INGOT_NONE, sizes, type), 0);
    ig_type each = {INGOT_F32, INGOT_SHAPE(sizes.batch, sizes.m, sizes.n)};
    return ig_sum_middle(ig_output(record_matmul(left, right, INGOT_NONE, sizes, each), 0), 1,
                         sizes.batch, type);
}

static void addend_gradients(const ig_node *node, ingot_tensor dc, ingot_tensor *gradients) {
    size_t count = (size_t)(node->in_count - ADDENDS);
    int64_t *widths = count ? ig_graph_allocate(node->graph, count, sizeof *widths) : NULL;
    for (size_t i = 0; widths && i < count; i++)
        widths[i] = ig_column_count(node->in[ADDENDS + i]);
    if (widths)
        ingot_split(dc, -1, widths, count, gradients);
}

static void matmul_gradient(ig_node *node, const ig_flow *flow) {
    ig_matmul_sizes p = *sizes_of(node);
    ingot_tensor a = node->in[A];
    ingot_tensor b = node->in[B];
    ingot_tensor dc = flow->out[0];
    if (p.activation)
        dc = ig_activation_gradient(p.activation, node->out[1], node->out[0], dc);
    dc = ingot_cast(dc, ig_compute_dtype(a));
    if (flow->wanted[BIAS])
        flow->in[BIAS] = ig_column_sums(dc);
    addend_gradients(node, dc, flow->in + ADDENDS);
    bool ta = p.transpose_a;
    bool tb = p.transpose_b;
    if (flow->wanted[B])
        flow->in[B] =
            tb ? operand_gradient(b, dc, a, (ig_matmul_sizes){p.batch, p.n, p.k, p.m, true, ta},
                                  p.tf32)
               : operand_gradient(b, a, dc, (ig_matmul_sizes){p.batch, p.k, p.n, p.m, !ta}, p.tf32);
    if (flow->wanted[A])
        flow->in[A] =
            ta ? operand_gradient(a, b, dc, (ig_matmul_sizes){p.batch, p.k, p.m, p.n, tb, true},
                                  p.tf32)
               : operand_gradient(a, dc, b, (ig_matmul_sizes){p.batch, p.m, p.k, p.n, false, !tb},
                                  p.tf32);
}

static void rearrange(ig_node *node) {
    (node->in_count > ADDENDS ? ig_join_adapters : ig_multiply_table)(node);
}

const ig_op ig_matmul_op = {
    "matmul",
    IG_OP_ANY_SIZE,
    .adds = 1,
    .gradient = matmul_gradient,
    .rules[IG_ROUND_TYPES] = ig_defer_weight,
    .rules[IG_ROUND_PATTERNS] = ig_merge_siblings,
    .rules[IG_ROUND_ALGEBRA] = rearrange,
    .rules[IG_ROUND_FP8] = ig_round_operands,
    .claim = claim_addends,
    .lower = lower_matmul,
};

// Shapes.

// A frozen 16-bit weight stays as it is stored, even where matmuls compute in f32.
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
        !ig_check_floating(op, "the second operand", b) ||
        !IG_CHECK_DESC(a.graph, ingot_matmul_desc, desc))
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
    ig_matmul_sizes sizes = {ig_axes_size(left, 0, batch_axes),
                             ig_axes_size(result.shape, batch_axes, left.rank - 1),
                             (uint32_t)n,
                             (uint32_t)k,
                             ta,
                             tb,
                             .tf32 = of_layer && graph->params->tf32};
    a = as_operand(a);
    b = as_operand(b);
    const ig_node *node = record_matmul(a, b, desc->bias, sizes, result);
    if (node)
        ig_join_siblings(node);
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
