// The grouped matmul: each expert's rows times that expert's matrix.
#include "ops/nf4.h"
#include "ops/routing.h"

#include "ops/grouped_matmul.k"

#include <inttypes.h>

_Static_assert(IG_SMALL_TILE % GROUPED_ROWS == 0, "a group's rows must be of one expert");

enum { A, B, RANGES };

// With `transpose_a` it is the gradient of the matrices, whose sums run over each expert's rows.
typedef struct grouping {
    uint32_t m, n, k;
    bool transpose_a, transpose_b;
    ig_routes routes;
} grouping;

static ig_launch native_launch(const grouping *g, ig_view a, ig_view b, ig_view ranges, ig_rows c) {
    return (ig_launch){
        .kind = IG_LAUNCH_MATMUL,
        .views = {[IG_MATMUL_A] = a,
                  [IG_MATMUL_B] = b,
                  [IG_MATMUL_RANGES] = ranges,
                  [IG_MATMUL_C] = c.view},
        .matmul = {1, g->m, g->n, g->k, g->transpose_a, g->transpose_b, c.adds,
                   .a = {g->transpose_a ? g->m : g->k},
                   .b = {g->transpose_b ? g->k : g->n, g->transpose_a ? 0 : g->n * g->k},
                   .c = {g->n, g->transpose_a ? g->m * g->n : 0},
                   .grouped = {g->routes.experts, g->routes.tile, g->routes.tokens * g->routes.k}},
    };
}

// A plan without fusion takes the one-source kernel on any device, so the tests compare the two.
static void lower_grouped(ig_node *node, ig_emitter *emitter) {
    const grouping *g = node->attributes;
    ig_rows c = ig_rows_of(node->out[0]);
    if (g->k == 0) {
        ig_emit_fill(emitter, c, 0);
        return;
    }
    ig_view a = ig_dense(emitter, node->in[A]), ranges = ig_view_of(node->in[RANGES]);
    ig_view b = ig_nf4_is_deferred(node->in[B]) ? ig_weight_rows(emitter, node->in[B]).view
                                                : ig_dense(emitter, node->in[B]);
    if (!emitter->plain && ig_try_emit(emitter, native_launch(g, a, b, ranges, c)))
        return;
    uint64_t tiles = ig_divide_up(g->m, GROUPED_ROWS) * ig_divide_up(g->n, GROUPED_COLUMNS);
    ig_grid grid = {(uint32_t)tiles * (g->transpose_a ? g->routes.experts : 1),
                    IG_MIN(g->n, GROUPED_COLUMNS), g->n, .spread = true};
    ig_launch launch =
        IG_KERNEL(grouped_matmul, grid, .a = a, .b = b, .ranges = ranges, .c = c.view, .m = g->m,
                  .n = g->n, .k = g->k, .experts = g->routes.experts, .transpose_a = g->transpose_a,
                  .transpose_b = g->transpose_b, .accumulate = c.adds);
    launch.kernel.overwrites = !c.adds;
    ig_emit(emitter, launch);
}

static const ig_op matrices_gradient_op = {"grouped_matmul_backward", .adds = 1,
                                           .lower = lower_grouped};

static void grouped_gradient(ig_node *node, const ig_flow *flow) {
    const grouping *g = node->attributes;
    ingot_tensor a = node->in[A], b = node->in[B], ranges = node->in[RANGES];
    ingot_tensor dc = ingot_cast(flow->out[0], ig_compute_dtype(a));
    bool tb = g->transpose_b;
    if (flow->wanted[B]) {
        grouping of_b = {tb ? g->n : g->k, tb ? g->k : g->n, g->m, true, false, g->routes};
        flow->in[B] =
            IG_RECORD(NULL, &matrices_gradient_op, IG_IN(tb ? dc : a, tb ? a : dc, ranges),
                      IG_OUT({INGOT_F32, ingot_tensor_shape(b)}), IG_ATTRIBUTES(of_b));
    }
    if (flow->wanted[A]) {
        grouping of_a = {g->m, g->k, g->n, false, !tb, g->routes};
        flow->in[A] = IG_RECORD(NULL, node->op, IG_IN(dc, b, ranges), IG_OUT(ig_type_of(a)),
                                IG_ATTRIBUTES(of_a));
    }
}

// Matrices in NF4 are expanded for each matmul, and not kept for the backward pass.
static void defer_matrices(ig_node *node) {
    ingot_tensor b = ig_nf4_defer(node->in[B]);
    if (ig_present(b))
        ig_replace(node->out[0],
                   IG_RECORD(NULL, node->op, IG_IN(node->in[A], b, node->in[RANGES]),
                             IG_OUT(ig_type_of(node->out[0])), IG_ATTRIBUTES_OF(node)));
}

static const ig_op grouped_op = {
    "grouped_matmul",
    .gradient = grouped_gradient,
    .rules[IG_ROUND_TYPES] = defer_matrices,
    .lower = lower_grouped,
};

ingot_tensor ingot_grouped_matmul(ingot_tensor rows, ingot_tensor matrices, ingot_tensor routes,
                                  const ingot_grouped_matmul_desc *desc) {
    const char *op = grouped_op.name;
    const ig_routes *sizes =
        IG_ENTER(op, 3, rows, matrices, routes) ? ig_check_routes(op, routes) : NULL;
    if (!sizes || !ig_check_rows(op, "the rows", rows, sizes->rows) ||
        !ig_check_floating(op, "the matrices", matrices) ||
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
    grouping g = {sizes->rows, (uint32_t)shape.dims[2 - tb], k, false, tb, *sizes};
    ingot_dtype compute = ig_compute_dtype(rows);
    // A frozen 16-bit weight stays as it is stored, even where matmuls compute in f32.
    if (compute != INGOT_F32 || !ig_param_of(matrices))
        matrices = ingot_cast(matrices, compute);
    return IG_RECORD(NULL, &grouped_op, IG_IN(ingot_cast(rows, compute), matrices, routes),
                     IG_OUT({compute, INGOT_SHAPE(g.m, g.n)}), IG_ATTRIBUTES(g));
}
