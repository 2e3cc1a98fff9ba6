// The grouped matmul: each expert's rows times that expert's matrix.
#include "ops/matmul.h"
#include "ops/routing.h"

#include "ops/grouped_matmul.k"

#include <inttypes.h>
#include <string.h>

_Static_assert(IG_SMALL_TILE % GROUPED_ROWS == 0, "a group's rows must be of one expert");

// Its attributes and its first inputs are a matmul's. With `transpose_a` it is the gradient of the
// matrices, whose sums run over each expert's rows, and it has no inputs after RANGES.
// The tail is optional. It is a second grouped matmul, whose product is added.
enum { RANGES = ADDENDS, PLACES, CHOICES, TAIL_A, TAIL_B, INPUTS };

typedef struct grouping {
    ig_matmul_sizes sizes;
    bool transpose_tail;
} grouping;

static bool has_tail(const ig_node *node) {
    return node->in_count == INPUTS && ig_present(node->in[TAIL_A]);
}

static ig_rows dense_rows(ig_emitter *emitter, ingot_tensor x) {
    return ig_as_rows(ig_dense(emitter, x), ig_row_count(x), ig_column_count(x));
}

ig_matmul_call ig_grouped_call_of(ig_emitter *emitter, const ig_node *node) {
    const ig_matmul_sizes *s = sizes_of(node);
    ig_matmul_call call = {.c = ig_rows_of(node->out[0]),
                           .bias = ig_dense(emitter, node->in[BIAS]),
                           .sizes = *s,
                           .b_step = s->transpose_a ? 0 : s->n * s->k,
                           .c_step = s->transpose_a ? s->m * s->n : 0,
                           .live = ig_view_of(node->in[RANGES])};
    call.a = dense_rows(emitter, node->in[A]);
    if (!ig_nf4_is_deferred(node->in[B]))
        call.b = dense_rows(emitter, node->in[B]);
    if (has_tail(node)) {
        call.tail.a = dense_rows(emitter, node->in[TAIL_A]);
        call.tail.b = dense_rows(emitter, node->in[TAIL_B]);
        call.tail.transpose_b = ((const grouping *)node->attributes)->transpose_tail;
    }
    return call;
}

static void emit_one_source(ig_emitter *emitter, const ig_matmul_call *call) {
    const ig_matmul_sizes *s = &call->sizes;
    uint64_t tiles = ig_divide_up(s->m, GROUPED_ROWS) * ig_divide_up(s->n, GROUPED_COLUMNS);
    ig_grid grid = {(uint32_t)tiles * (s->transpose_a ? s->grouped.count : 1),
                    IG_MIN(s->n, GROUPED_COLUMNS), s->n, .spread = true};
    ig_launch launch =
        IG_KERNEL(grouped_matmul, grid, .a = call->a.view, .b = call->b.view, .bias = call->bias,
                  .ranges = call->live, .c = call->c.view, .m = s->m, .n = s->n, .k = s->k,
                  .experts = s->grouped.count, .transpose_a = s->transpose_a,
                  .transpose_b = s->transpose_b, .accumulate = call->c.adds);
    launch.kernel.overwrites = !call->c.adds;
    ig_emit(emitter, launch);
}

// A plan without fusion takes the one-source kernel on any device, so the tests compare the two.
static bool try_native(ig_emitter *emitter, const ig_matmul_call *call) {
    return !emitter->plain && call->sizes.k > 0 && ig_try_emit(emitter, ig_matmul_launch(call));
}

static void emit_without_tail(ig_emitter *emitter, ig_matmul_call call) {
    call.tail.a = call.tail.b = (ig_rows){0};
    if (!try_native(emitter, &call))
        emit_one_source(emitter, &call);
}

static void add_tail_apart(ig_emitter *emitter, const ig_matmul_call *call) {
    ig_rows sum = call->c;
    ig_matmul_call thin = {call->tail.a, call->tail.b,
                           ig_scratch_rows(emitter, sum.view.dtype, sum.rows, sum.columns),
                           .sizes = call->sizes, .live = call->live};
    thin.sizes.k = call->tail.a.columns;
    thin.sizes.transpose_b = call->tail.transpose_b;
    thin.b_step = thin.sizes.n * thin.sizes.k;
    emit_without_tail(emitter, thin);
    sum.adds = true;
    ig_emit_copy(emitter, sum, thin.c);
}

void ig_emit_grouped_call(ig_emitter *emitter, const ig_node *node, ig_matmul_call call) {
    if (ig_nf4_reads_codes(node->in[B], &call.sizes)) {
        ig_matmul_call deep = call;
        deep.tail.a = deep.tail.b = (ig_rows){0};
        ig_emit_nf4_product(emitter, &deep, node->in[B], ig_view_of(node->in[PLACES]),
                            ig_dense(emitter, node->in[CHOICES]));
    } else {
        if (ig_nf4_is_deferred(node->in[B]))
            call.b = ig_weight_rows(emitter, node->in[B]);
        if (has_tail(node) && try_native(emitter, &call))
            return;
        emit_without_tail(emitter, call);
    }
    if (has_tail(node))
        add_tail_apart(emitter, &call);
}

static void lower_grouped(ig_node *node, ig_emitter *emitter) {
    (node->guest ? ig_emit_call_and_gate : ig_emit_call)(emitter, node, ig_call_of(emitter, node));
}

static const ig_op matrices_gradient_op = {"grouped_matmul_backward", .adds = 1,
                                           .lower = lower_grouped};

// For each expert, left' right over its rows.
static ingot_tensor sum_by_expert(const ig_node *node, ingot_tensor left, ingot_tensor right,
                                  ingot_shape shape) {
    ig_matmul_sizes sizes = {1,
                             ig_column_count(left),
                             ig_column_count(right),
                             ig_row_count(left),
                             true,
                             .grouped = sizes_of(node)->grouped};
    return IG_RECORD(NULL, &matrices_gradient_op, IG_IN(left, right, INGOT_NONE, node->in[RANGES]),
                     IG_OUT({INGOT_F32, shape}), IG_ATTRIBUTES(sizes));
}

// The sums of each expert's columns are a product with ones. Matrix units want eight columns of
// them.
static ingot_tensor bias_gradient(const ig_node *node, ingot_tensor dc) {
    enum { ONES = 8 };
    const ig_matmul_sizes *s = sizes_of(node);
    ingot_tensor ones =
        ig_fill(node->graph, (ig_type){ingot_tensor_dtype(dc), INGOT_SHAPE(s->m, ONES)}, 1);
    ingot_tensor sums = sum_by_expert(node, ones, dc, INGOT_SHAPE(s->grouped.count, ONES, s->n));
    return ingot_reshape(ingot_slice(sums, 1, 0, 1), INGOT_SHAPE(s->grouped.count, s->n));
}

// The gradients of one of the node's two products, whose operands are inputs `a` and `a + 1`.
static void product_gradients(const ig_node *node, const ig_flow *flow, ingot_tensor dc, int a,
                              bool transposed) {
    const ig_matmul_sizes *s = sizes_of(node);
    ingot_tensor rows = node->in[a], matrices = node->in[a + 1];
    if (flow->wanted[a + 1])
        flow->in[a + 1] = sum_by_expert(node, transposed ? dc : rows, transposed ? rows : dc,
                                        ingot_tensor_shape(matrices));
    grouping back = {
        {1, s->m, ig_column_count(rows), s->n, false, !transposed, .grouped = s->grouped}};
    if (flow->wanted[a])
        flow->in[a] = IG_RECORD(NULL, node->op,
                                IG_IN(dc, matrices, INGOT_NONE, node->in[RANGES], node->in[PLACES],
                                      node->in[CHOICES], INGOT_NONE, INGOT_NONE),
                                IG_OUT(ig_type_of(rows)), IG_ATTRIBUTES(back));
}

static void grouped_gradient(ig_node *node, const ig_flow *flow) {
    const grouping *g = node->attributes;
    ingot_tensor dc = ingot_cast(flow->out[0], ig_compute_dtype(node->in[A]));
    if (flow->wanted[BIAS])
        flow->in[BIAS] = bias_gradient(node, dc);
    if (has_tail(node))
        product_gradients(node, flow, dc, TAIL_A, g->transpose_tail);
    product_gradients(node, flow, dc, A, g->sizes.transpose_b);
}

// Matrices in NF4 are expanded for each matmul, and not kept for the backward pass.
static void defer_matrices(ig_node *node) {
    ingot_tensor in[INPUTS];
    memcpy(in, node->in, sizeof in);
    in[B] = ig_nf4_defer(node->in[B]);
    if (ig_present(in[B]))
        ig_replace(node->out[0],
                   IG_RECORD(NULL, node->op, in, INPUTS, IG_OUT(ig_type_of(node->out[0])),
                             IG_ATTRIBUTES_OF(node)));
}

static bool may_be_tail(const ig_node *thin, const ig_node *deep, ingot_dtype dtype) {
    uint32_t k = sizes_of(thin)->k;
    return k > 0 && k <= MOST_TAIL && !ig_present(thin->in[BIAS]) && !has_tail(thin) &&
           !has_tail(deep) && !ig_nf4_is_deferred(thin->in[B]) &&
           ig_same(thin->in[RANGES], deep->in[RANGES]) &&
           ingot_tensor_dtype(thin->out[0]) == dtype && ingot_tensor_dtype(thin->in[B]) == dtype &&
           ingot_tensor_dtype(deep->out[0]) == dtype;
}

void ig_fuse_grouped_sum(ig_node *add) {
    const ig_node *left = ig_sole_source(add->in[0], &ig_grouped_matmul_op);
    const ig_node *right = ig_sole_source(add->in[1], &ig_grouped_matmul_op);
    if (!left || !right || !ig_plain_sum_of(add->out[0]))
        return;
    const ig_node *thin = sizes_of(left)->k < sizes_of(right)->k ? left : right;
    const ig_node *deep = thin == left ? right : left;
    ig_type result = ig_type_of(add->out[0]);
    if (!may_be_tail(thin, deep, result.dtype))
        return;
    ingot_tensor in[INPUTS];
    memcpy(in, deep->in, sizeof in);
    in[TAIL_A] = thin->in[A];
    in[TAIL_B] = thin->in[B];
    grouping joint = {*sizes_of(deep), sizes_of(thin)->transpose_b};
    ig_replace(add->out[0],
               IG_RECORD(NULL, deep->op, in, INPUTS, IG_OUT(result), IG_ATTRIBUTES(joint)));
}

const ig_op ig_grouped_matmul_op = {
    "grouped_matmul",
    .gradient = grouped_gradient,
    .rules[IG_ROUND_TYPES] = defer_matrices,
    .lower = lower_grouped,
};

ingot_tensor ingot_grouped_matmul(ingot_tensor rows, ingot_tensor matrices, ingot_tensor routes,
                                  const ingot_grouped_matmul_desc *desc) {
    const char *op = ig_grouped_matmul_op.name;
    ingot_tensor bias = desc ? desc->bias : INGOT_NONE;
    const ig_routes *sizes =
        IG_ENTER(op, 3, rows, matrices, routes, bias) ? ig_check_routes(op, routes) : NULL;
    if (!sizes || !ig_check_rows(op, "the rows", rows, sizes->rows) ||
        !ig_check_floating(op, "the matrices", matrices) ||
        !ig_check_floating(op, "the bias", bias) ||
        !IG_CHECK_DESC(rows.graph, ingot_grouped_matmul_desc, desc))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(matrices);
    bool tb = desc && desc->transpose;
    uint32_t k = ig_column_count(rows);
    if (shape.rank != 3 || shape.dims[0] != sizes->experts || shape.dims[1 + tb] != k)
        return ig_refuse(rows.graph, op,
                         "cannot multiply rows of width %" PRIu32 " for %" PRIu32
                         " experts by %s%s",
                         k, sizes->experts, ig_shape_text(shape).text, tb ? " transposed" : "");
    ingot_shape biases = INGOT_SHAPE(sizes->experts, shape.dims[2 - tb]);
    if (ig_present(bias) && !ig_shape_equal(ingot_tensor_shape(bias), biases))
        return ig_refuse(rows.graph, op, "the bias must be %s, not %s", ig_shape_text(biases).text,
                         ig_type_text(bias).text);
    grouping g = {{1, sizes->rows, (uint32_t)biases.dims[1], k, false, tb,
                   .grouped = {sizes->experts, sizes->tile, sizes->tokens * sizes->k}}};
    const ig_node *route = ig_get(routes)->node;
    ingot_dtype compute = ig_compute_dtype(rows);
    // A frozen 16-bit weight stays as it is stored, even where matmuls compute in f32.
    if (compute != INGOT_F32 || !ig_param_of(matrices))
        matrices = ingot_cast(matrices, compute);
    return IG_RECORD(NULL, &ig_grouped_matmul_op,
                     IG_IN(ingot_cast(rows, compute), matrices, bias, routes, route->out[IG_PLACES],
                           route->in[0], INGOT_NONE, INGOT_NONE),
                     IG_OUT({compute, INGOT_SHAPE(g.sizes.m, g.sizes.n)}), IG_ATTRIBUTES(g));
}
