// The grouped matmul: each expert's rows times that expert's matrix.
#include "ops/matmul.h"
#include "ops/routing.h"

#include "ops/grouped_matmul.k"

#include <inttypes.h>

_Static_assert(IG_SMALL_TILE % GROUPED_ROWS == 0, "a group's rows must be of one expert");

// Its attributes and its first inputs are a matmul's. With `transpose_a` it is the gradient of the
// matrices, whose sums run over each expert's rows, and it has no inputs after RANGES.
enum { RANGES = ADDENDS, PLACES, CHOICES };

ig_matmul_call ig_grouped_call_of(ig_emitter *emitter, const ig_node *node) {
    const ig_matmul_sizes *s = sizes_of(node);
    ig_matmul_call call = {.c = ig_rows_of(node->out[0]),
                           .bias = ig_dense(emitter, node->in[BIAS]),
                           .sizes = *s,
                           .b_step = s->transpose_a ? 0 : s->n * s->k,
                           .c_step = s->transpose_a ? s->m * s->n : 0,
                           .live = ig_view_of(node->in[RANGES])};
    ig_rows *operands[] = {[A] = &call.a, [B] = &call.b};
    for (int i = A; i <= B && !ig_nf4_is_deferred(node->in[i]); i++)
        *operands[i] = ig_as_rows(ig_dense(emitter, node->in[i]), ig_row_count(node->in[i]),
                                  ig_column_count(node->in[i]));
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
void ig_emit_grouped_call(ig_emitter *emitter, const ig_node *node, ig_matmul_call call) {
    if (ig_nf4_reads_codes(node->in[B], &call.sizes)) {
        ig_emit_nf4_product(emitter, &call, node->in[B], ig_view_of(node->in[PLACES]),
                            ig_dense(emitter, node->in[CHOICES]));
        return;
    }
    if (ig_nf4_is_deferred(node->in[B]))
        call.b = ig_weight_rows(emitter, node->in[B]);
    if (emitter->plain || call.sizes.k == 0 || !ig_try_emit(emitter, ig_matmul_launch(&call)))
        emit_one_source(emitter, &call);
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

static ingot_tensor record_like(const ig_node *node, ingot_tensor a, ingot_tensor b,
                                ingot_tensor bias, ig_matmul_sizes sizes, ig_type result) {
    return IG_RECORD(NULL, node->op,
                     IG_IN(a, b, bias, node->in[RANGES], node->in[PLACES], node->in[CHOICES]),
                     IG_OUT(result), IG_ATTRIBUTES(sizes));
}

static void grouped_gradient(ig_node *node, const ig_flow *flow) {
    const ig_matmul_sizes *s = sizes_of(node);
    ingot_tensor a = node->in[A], b = node->in[B];
    ingot_tensor dc = ingot_cast(flow->out[0], ig_compute_dtype(a));
    bool tb = s->transpose_b;
    if (flow->wanted[BIAS])
        flow->in[BIAS] = bias_gradient(node, dc);
    if (flow->wanted[B])
        flow->in[B] = sum_by_expert(node, tb ? dc : a, tb ? a : dc, ingot_tensor_shape(b));
    ig_matmul_sizes of_a = {1, s->m, s->k, s->n, false, !tb, .grouped = s->grouped};
    if (flow->wanted[A])
        flow->in[A] = record_like(node, dc, b, INGOT_NONE, of_a, ig_type_of(a));
}

// Matrices in NF4 are expanded for each matmul, and not kept for the backward pass.
static void defer_matrices(ig_node *node) {
    ingot_tensor b = ig_nf4_defer(node->in[B]);
    if (ig_present(b))
        ig_replace(node->out[0], record_like(node, node->in[A], b, node->in[BIAS], *sizes_of(node),
                                             ig_type_of(node->out[0])));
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
    ig_matmul_sizes g = {1,
                         sizes->rows,
                         (uint32_t)biases.dims[1],
                         k,
                         false,
                         tb,
                         .grouped = {sizes->experts, sizes->tile, sizes->tokens * sizes->k}};
    const ig_node *route = ig_get(routes)->node;
    ingot_dtype compute = ig_compute_dtype(rows);
    // A frozen 16-bit weight stays as it is stored, even where matmuls compute in f32.
    if (compute != INGOT_F32 || !ig_param_of(matrices))
        matrices = ingot_cast(matrices, compute);
    return IG_RECORD(NULL, &ig_grouped_matmul_op,
                     IG_IN(ingot_cast(rows, compute), matrices, bias, routes, route->out[IG_PLACES],
                           route->in[0]),
                     IG_OUT({compute, INGOT_SHAPE(g.m, g.n)}), IG_ATTRIBUTES(g));
}
