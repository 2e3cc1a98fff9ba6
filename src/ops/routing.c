// Routing tokens to experts: choosing them, sorting the choices, and moving rows there and back.
#include "ops/routing.h"

#include "ops/routing.k"

#include <inttypes.h>

static void lower_top_k(ig_node *node, ig_emitter *emitter) {
    uint32_t columns = ig_column_count(node->in[0]);
    ig_view x = ig_dense(emitter, node->in[0]);
    ig_grid grid = {ig_row_count(node->in[0]), columns};
    ig_emit(emitter, IG_KERNEL(top_columns, grid, .x = x, .indices = ig_view_of(node->out[0]),
                               .columns = columns, .k = ig_column_count(node->out[0])));
}

static const ig_op top_k_op = {"top_k", IG_OP_CONSTANT, .lower = lower_top_k};

ingot_tensor ingot_top_k(ingot_tensor x, int64_t k, ingot_tensor *indices) {
    const char *op = top_k_op.name;
    if (indices)
        *indices = INGOT_NONE;
    if (!IG_ENTER(op, 1, x) || !ig_check_floating(op, "x", x))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    if (shape.rank == 0 || k < 1 || k > shape.dims[shape.rank - 1])
        return ig_refuse(x.graph, op,
                         "k is %" PRId64 "; it must be from 1 to the size of the last axis of %s",
                         k, ig_shape_text(shape).text);
    shape.dims[shape.rank - 1] = k;
    ingot_tensor columns = IG_RECORD(NULL, &top_k_op, IG_IN(x), IG_OUT({INGOT_I32, shape}));
    if (indices)
        *indices = columns;
    return ingot_gather(x, -1, columns);
}

// Routes.

static void lower_route(ig_node *node, ig_emitter *emitter) {
    const ig_routes *sizes = node->attributes;
    uint32_t count = ig_count(node->in[0]);
    ig_view choices = ig_dense(emitter, node->in[0]);
    ig_view counts = ig_scratch(emitter, INGOT_I32, (uint64_t)sizes->experts * (ROUTE_PARTS + 1));
    ig_grid grid = {sizes->experts, 8 * ROUTE_PARTS, .spread = true};
    ig_emit(emitter, IG_KERNEL(count_choices, grid, .choices = choices, .counts = counts,
                               .count = count, .experts = sizes->experts));
    ig_emit(emitter,
            IG_KERNEL(place_choices, grid, .choices = choices, .counts = counts,
                      .ranges = ig_view_of(node->out[IG_RANGES]),
                      .places = ig_view_of(node->out[IG_PLACES]),
                      .sources = ig_view_of(node->out[IG_SOURCES]), .count = count,
                      .experts = sizes->experts, .tile = sizes->tile, .rows = sizes->rows));
}

static const ig_op route_op = {"route", IG_OP_CONSTANT, .lower = lower_route};

ingot_tensor ingot_route(ingot_tensor choices, int64_t experts) {
    enum {
        MOST_EXPERTS = 1 << 16,
        MOST_CHOICES = 1 << 24, // they are counted in floats
    };
    const char *op = route_op.name;
    ingot_shape shape = ingot_tensor_shape(choices);
    if (!IG_ENTER(op, 1, choices) || !ig_check_ints(op, "the choices", choices, shape))
        return INGOT_NONE;
    uint32_t count = ig_count(choices);
    if (shape.rank != 2 || shape.dims[1] == 0 || count > MOST_CHOICES)
        return ig_refuse(choices.graph, op,
                         "the choices are %s; they must be [tokens, k], with k at least 1 and at "
                         "most 2^24 in all",
                         ig_shape_text(shape).text);
    if (experts < 1 || experts > MOST_EXPERTS)
        return ig_refuse(choices.graph, op, "there must be from 1 to %d experts, not %" PRId64,
                         MOST_EXPERTS, experts);
    ig_routes sizes = {(uint32_t)shape.dims[0], (uint32_t)shape.dims[1], (uint32_t)experts};
    sizes.tile = count / sizes.experts >= IG_LARGE_TILE / 4 ? IG_LARGE_TILE : IG_SMALL_TILE;
    sizes.rows =
        (count + IG_MIN(count, sizes.experts) * (sizes.tile - 1)) / sizes.tile * sizes.tile;
    choices = ig_checked_ids(choices, experts, false, "route has %" PRId64 " experts", experts);
    return IG_RECORD(NULL, &route_op, IG_IN(choices), IG_ATTRIBUTES(sizes),
                     IG_OUT({INGOT_I32, INGOT_SHAPE(experts, 2)}, {INGOT_I32, shape},
                            {INGOT_I32, INGOT_SHAPE(sizes.rows)}));
}

const ig_routes *ig_check_routes(const char *op, ingot_tensor routes) {
    const ig_node *node = ig_made_by(routes, &route_op);
    if (!node)
        ig_refuse(routes.graph, op, "the routes, %s, must be a result of ingot_route",
                  ig_type_text(routes).text);
    return node ? node->attributes : NULL;
}

bool ig_check_rows(const char *op, const char *what, ingot_tensor x, uint32_t rows) {
    ingot_shape shape = ingot_tensor_shape(x);
    if (shape.rank == 2 && shape.dims[0] == rows)
        return ig_check_floating(op, what, x);
    ig_refuse(x.graph, op, "%s must be [%" PRIu32 ", width] for these routes, not %s", what, rows,
              ig_shape_text(shape).text);
    return false;
}

// Dispatching and combining. Each is the other's gradient, so both have these inputs.
enum { X, X_PLACES, X_SOURCES, WEIGHTS };

static void lower_dispatch(ig_node *node, ig_emitter *emitter) {
    ig_views in = ig_dense_inputs(emitter, node);
    ig_rows y = ig_rows_of(node->out[0]);
    ig_tiles tiles = ig_tile_rows(y, 0);
    ig_emit(emitter, IG_TILED_KERNEL(dispatch_rows, tiles, .x = in.at[X],
                                     .sources = in.at[X_SOURCES], .weights = in.at[WEIGHTS],
                                     .y = y.view, .k = ig_column_count(node->in[X_PLACES])));
}

static void lower_combine(ig_node *node, ig_emitter *emitter) {
    ig_views in = ig_dense_inputs(emitter, node);
    ig_rows y = ig_rows_of(node->out[0]);
    ig_tiles tiles = ig_tile_rows(y, 0);
    ig_emit(emitter, IG_TILED_KERNEL(combine_rows, tiles, .x = in.at[X], .places = in.at[X_PLACES],
                                     .weights = in.at[WEIGHTS], .y = y.view,
                                     .k = ig_column_count(node->in[X_PLACES])));
}

static void lower_weight_gradients(ig_node *node, ig_emitter *emitter) {
    ig_views in = ig_dense_inputs(emitter, node);
    uint32_t columns = ig_column_count(node->in[0]);
    ig_grid grid = {ig_count(node->out[0]), IG_MAX(columns, 1U), columns};
    ig_emit(emitter, IG_KERNEL(choice_gradients, grid, .x = in.at[0], .places = in.at[1],
                               .dy = in.at[2], .d_weights = ig_view_of(node->out[0]),
                               .columns = columns, .k = ig_column_count(node->out[0])));
}

static const ig_op weight_gradients_op = {"combine_backward", IG_OP_ANY_TYPE,
                                          .lower = lower_weight_gradients};

static void move_gradient(ig_node *node, const ig_flow *flow);

static const ig_op dispatch_op = {"dispatch", IG_OP_ANY_TYPE, .gradient = move_gradient,
                                  .lower = lower_dispatch};
static const ig_op combine_op = {"combine", IG_OP_ANY_TYPE, .gradient = move_gradient,
                                 .lower = lower_combine};

// Only a gradient dispatches with weights, so weights that want one are those of a combine.
static void move_gradient(ig_node *node, const ig_flow *flow) {
    const ingot_tensor *in = node->in;
    if (flow->wanted[X])
        flow->in[X] = IG_RECORD(NULL, node->op == &combine_op ? &dispatch_op : &combine_op,
                                IG_IN(flow->out[0], in[X_PLACES], in[X_SOURCES], in[WEIGHTS]),
                                IG_OUT(ig_type_of(in[X])));
    if (flow->wanted[WEIGHTS])
        flow->in[WEIGHTS] =
            IG_RECORD(NULL, &weight_gradients_op, IG_IN(in[X], in[X_PLACES], flow->out[0]),
                      IG_OUT({INGOT_F32, ingot_tensor_shape(in[WEIGHTS])}));
}

static ingot_tensor move_rows(const ig_op *op, ingot_tensor x, ingot_tensor routes,
                              ingot_tensor weights, uint32_t rows) {
    const ig_node *route = ig_get(routes)->node;
    ig_type result = {ingot_tensor_dtype(x), INGOT_SHAPE(rows, ig_column_count(x))};
    if (ig_present(weights))
        result.dtype = ig_wider(result.dtype, ingot_tensor_dtype(weights));
    return IG_RECORD(NULL, op, IG_IN(x, route->out[IG_PLACES], route->out[IG_SOURCES], weights),
                     IG_OUT(result));
}

ingot_tensor ingot_dispatch(ingot_tensor x, ingot_tensor routes) {
    const char *op = dispatch_op.name;
    const ig_routes *sizes = IG_ENTER(op, 2, x, routes) ? ig_check_routes(op, routes) : NULL;
    if (!sizes || !ig_check_rows(op, "x", x, sizes->tokens))
        return INGOT_NONE;
    return move_rows(&dispatch_op, x, routes, INGOT_NONE, sizes->rows);
}

ingot_tensor ingot_combine(ingot_tensor rows, ingot_tensor routes, ingot_tensor weights) {
    const char *op = combine_op.name;
    const ig_routes *sizes =
        IG_ENTER(op, 2, rows, routes, weights) ? ig_check_routes(op, routes) : NULL;
    if (!sizes || !ig_check_rows(op, "the rows", rows, sizes->rows) ||
        !ig_check_floating(op, "the weights", weights))
        return INGOT_NONE;
    ingot_shape choices = INGOT_SHAPE(sizes->tokens, sizes->k);
    if (ig_present(weights) && !ig_shape_equal(ingot_tensor_shape(weights), choices))
        return ig_refuse(rows.graph, op, "the weights are %s, but the choices are %s",
                         ig_type_text(weights).text, ig_shape_text(choices).text);
    return move_rows(&combine_op, rows, routes, weights, sizes->tokens);
}
