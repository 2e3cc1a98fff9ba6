// Attention. Every kind of mask becomes a range of keys for each query, in a node that all layers
// share, so a back end's kernel knows of nothing else.
#include "ops/ops.h"

#include "ops/attention.k"

#include <inttypes.h>
#include <math.h>

enum { Q, K, V, KEY_RANGES, QUERY_RANGES, SINKS };
enum { OUT = QUERY_RANGES + 1, LOG_SUM, D_OUT }; // the backward op has these in place of the sinks

typedef struct masking {
    uint32_t item_queries, item_keys, causal, window;
} masking;

static ig_grid ranges_grid(const ig_node *node) {
    return (ig_grid){(uint32_t)ig_divide_up(ig_row_count(node->out[0]), RANGES_A_GROUP),
                     4 * RANGES_A_GROUP};
}

static void lower_key_ranges(ig_node *node, ig_emitter *emitter) {
    const masking *mask = node->attributes;
    ig_emit(emitter,
            IG_KERNEL(key_ranges, ranges_grid(node), .packed_positions = ig_view_of(node->in[0]),
                      .cache_positions = ig_view_of(node->in[1]),
                      .key_lengths = ig_view_of(node->in[2]), .ranges = ig_view_of(node->out[0]),
                      .queries = ig_row_count(node->out[0]), .item_queries = mask->item_queries,
                      .item_keys = mask->item_keys, .causal = mask->causal,
                      .window = mask->window));
}

static void lower_query_ranges(ig_node *node, ig_emitter *emitter) {
    ig_emit(emitter,
            IG_KERNEL(query_ranges, ranges_grid(node), .key_ranges = ig_view_of(node->in[0]),
                      .ranges = ig_view_of(node->out[0]), .queries = ig_row_count(node->in[0]),
                      .keys = ig_row_count(node->out[0])));
}

static const ig_op key_ranges_op = {"attention_ranges", IG_OP_SHARED, .lower = lower_key_ranges};
static const ig_op query_ranges_op = {"attention_ranges", IG_OP_SHARED,
                                      .lower = lower_query_ranges};

static void bind(ig_launch *launch, int view, uint32_t *stride, ingot_tensor x) {
    ig_rows rows = ig_rows_of(x);
    launch->views[view] = rows.view;
    if (stride)
        *stride = rows.stride;
}

static ig_launch start_launch(const ig_node *node, ig_launch_kind kind,
                              const ingot_tensor *results) {
    ig_launch launch = {kind, .attention = *(const ig_attention *)node->attributes};
    bind(&launch, IG_ATTENTION_Q, &launch.attention.stride.q, node->in[Q]);
    bind(&launch, IG_ATTENTION_K, &launch.attention.stride.k, node->in[K]);
    bind(&launch, IG_ATTENTION_V, &launch.attention.stride.v, node->in[V]);
    bind(&launch, IG_ATTENTION_KEY_RANGES, NULL, node->in[KEY_RANGES]);
    bind(&launch, IG_ATTENTION_QUERY_RANGES, NULL, node->in[QUERY_RANGES]);
    bind(&launch, IG_ATTENTION_OUT, &launch.attention.stride.out, results[0]);
    bind(&launch, IG_ATTENTION_LOG_SUM, NULL, results[1]);
    return launch;
}

static void emit_attention(const ig_node *node, ig_emitter *emitter, const ig_launch *launch) {
    if (launch->attention.queries == 0 || launch->attention.keys == 0) {
        for (int i = 0; i < node->out_count; i++)
            ig_emit_fill(emitter, ig_rows_of(node->out[i]), 0);
    } else if (emitter->plain || !ig_try_emit(emitter, *launch)) {
        ig_emit_attention_by_products(emitter, launch);
    }
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    ig_launch launch = start_launch(node, IG_LAUNCH_ATTENTION_BACKWARD, &node->in[OUT]);
    bind(&launch, IG_ATTENTION_D_OUT, &launch.attention.stride.d_out, node->in[D_OUT]);
    bind(&launch, IG_ATTENTION_D_Q, &launch.attention.stride.d_q, node->out[Q]);
    bind(&launch, IG_ATTENTION_D_K, &launch.attention.stride.d_k, node->out[K]);
    bind(&launch, IG_ATTENTION_D_V, &launch.attention.stride.d_v, node->out[V]);
    emit_attention(node, emitter, &launch);
}

static const ig_op backward_op = {"attention_backward", IG_OP_STRIDED, .lower = lower_backward};

// A sink takes its probability times the dot product of the result and that result's gradient.
static ingot_tensor sinks_gradient(const ig_node *node, ingot_tensor d_out) {
    const ig_attention *sizes = node->attributes;
    ingot_tensor products = ingot_mul(ingot_cast(node->out[0], INGOT_F32), d_out);
    products = ingot_reshape(products, INGOT_SHAPE(sizes->queries, sizes->heads, sizes->head_size));
    ingot_tensor log_shares = ingot_sub(node->in[SINKS], ingot_transpose(node->out[1], 0, 1));
    ingot_tensor terms = ingot_mul(ingot_exp(log_shares), ingot_sum(products, INGOT_AXES(2)));
    return ingot_neg(ingot_sum(terms, INGOT_AXES(0)));
}

// With sinks the backward op needs no change, since the result and the log-sum-exp include them.
static void attention_gradient(ig_node *node, const ig_flow *flow) {
    const ig_attention *sizes = node->attributes;
    const ingot_tensor *in = node->in;
    ingot_tensor ranges = sizes->tree ? in[QUERY_RANGES]
                                      : IG_RECORD(NULL, &query_ranges_op, IG_IN(in[KEY_RANGES]),
                                                  IG_OUT({INGOT_I32, INGOT_SHAPE(sizes->keys, 2)}));
    ingot_tensor d_out = ingot_cast(flow->out[0], ingot_tensor_dtype(in[Q]));
    const ig_node *backward = IG_NODE(
        NULL, &backward_op,
        IG_IN(in[Q], in[K], in[V], in[KEY_RANGES], ranges, node->out[0], node->out[1], d_out),
        IG_OUT(ig_type_of(in[Q]), ig_type_of(in[K]), ig_type_of(in[V])), IG_ATTRIBUTES(*sizes));
    for (int i = Q; i <= V; i++)
        flow->in[i] = ig_output(backward, i);
    if (flow->wanted[SINKS] && sizes->keys > 0)
        flow->in[SINKS] = sinks_gradient(node, flow->out[0]);
}

// The back end attends without the sinks, and its log-sum-exp then tells what share they take.
static void emit_with_sinks(const ig_node *node, ig_emitter *emitter, ig_launch *launch) {
    const ig_attention *sizes = &launch->attention;
    ig_view *log_sum = &launch->views[IG_ATTENTION_LOG_SUM];
    *log_sum = ig_scratch(emitter, INGOT_F32, ig_count(node->out[1]));
    emit_attention(node, emitter, launch);
    ig_view sinks = ig_dense(emitter, node->in[SINKS]);
    ig_grid grid = {sizes->queries, sizes->heads * sizes->head_size,
                    sizes->head_size | sizes->stride.out};
    ig_emit(emitter, IG_KERNEL(attention_sinks, grid, .sinks = sinks, .keys_log_sum = *log_sum,
                               .result = launch->views[IG_ATTENTION_OUT],
                               .log_sum = ig_view_of(node->out[1]), .queries = sizes->queries,
                               .heads = sizes->heads, .head_size = sizes->head_size,
                               .stride = sizes->stride.out));
}

static void lower_attention(ig_node *node, ig_emitter *emitter) {
    ig_launch launch = start_launch(node, IG_LAUNCH_ATTENTION, node->out);
    bool only_out = ig_get(node->out[1])->uses == 0 && !emitter->plain;
    if (ig_present(node->in[SINKS]) && launch.attention.queries > 0 && launch.attention.keys > 0)
        emit_with_sinks(node, emitter, &launch);
    else if (!only_out || !ig_try_decoding(emitter, &launch))
        emit_attention(node, emitter, &launch);
}

static void unfuse_attention(ig_node *node) {
    const ig_attention *sizes = node->attributes;
    const char *name = ig_get(node->out[0])->name;
    if (name && sizes->queries > 0 && sizes->keys > 0)
        ig_replace(node->out[0], ig_unfused_attention(node->in, sizes, name));
}

static const ig_op attention_op = {
    "attention",
    .gradient = attention_gradient,
    .rules[IG_ROUND_UNFUSE] = unfuse_attention,
    .lower = lower_attention,
};

static bool check_shapes(ingot_tensor q, ingot_tensor k, ingot_tensor v, int64_t heads) {
    ingot_shape queries = ingot_tensor_shape(q);
    ingot_shape keys = ingot_tensor_shape(k);
    int64_t head_size = heads > 0 ? ig_column_count(q) / heads : 0;
    int64_t key_heads = head_size > 0 ? ig_column_count(k) / head_size : 0;
    const char *fault = NULL;
    if (queries.rank < 2 || queries.rank > 3 || keys.rank != queries.rank ||
        (queries.rank == 3 && queries.dims[0] != keys.dims[0]))
        fault = "each must be [tokens, width], or [batch, tokens, width] with one batch size";
    else if (!ig_shape_equal(keys, ingot_tensor_shape(v)))
        fault = "k and v must have one shape";
    else if (head_size == 0 || head_size * heads != ig_column_count(q))
        fault = "`heads` must divide q's width";
    else if (key_heads == 0 || key_heads * head_size != ig_column_count(k) || heads % key_heads)
        fault = "k must hold whole heads of q's size, in a number that divides `heads`";
    if (fault)
        ig_refuse(q.graph, "attention", "q is %s, k %s and v %s, with %" PRId64 " heads: %s",
                  ig_shape_text(queries).text, ig_shape_text(keys).text,
                  ig_shape_text(ingot_tensor_shape(v)).text, heads, fault);
    return !fault;
}

static bool check_mask(ingot_tensor q, const ig_attention *sizes,
                       const ingot_attention_desc *desc) {
    const char *op = "attention";
    bool packed = ig_present(desc->packed_positions);
    bool cached = ig_present(desc->cache_positions);
    const char *fault = NULL;
    if (packed + cached + ig_present(desc->key_lengths) > 1)
        fault = "give at most one of packed_positions, cache_positions and key_lengths";
    else if ((packed || cached) && ingot_tensor_shape(q).rank != 2)
        fault = "packed_positions and cache_positions take no batch axis";
    else if ((cached || desc->trees) && !desc->causal)
        fault = "cache_positions and `trees` need `causal`";
    else if (packed && sizes->queries != sizes->keys)
        fault = "packed sequences need as many keys as queries";
    else if (desc->window < 0 || (desc->window > 0 && !desc->causal && !packed))
        fault = "a window must be positive, and needs `causal` or packed_positions";
    else if (desc->longest < 0 || (desc->longest > 0 && !packed))
        fault = "`longest` must be positive, and needs packed_positions";
    else if (desc->trees && !packed)
        fault = "`trees` needs packed_positions";
    else if (!isfinite(desc->scale))
        fault = "the scale is not finite";
    if (fault)
        ig_refuse(q.graph, op,
                  "q is %s, with %u keys, a window of %" PRId64 " and a scale of %g: %s",
                  ig_shape_text(ingot_tensor_shape(q)).text, sizes->keys, desc->window, desc->scale,
                  fault);
    return !fault &&
           ig_check_ints(op, "packed_positions", desc->packed_positions,
                         INGOT_SHAPE(sizes->queries)) &&
           ig_check_ints(op, "cache_positions", desc->cache_positions,
                         INGOT_SHAPE(sizes->queries)) &&
           ig_check_ints(op, "key_lengths", desc->key_lengths, INGOT_SHAPE(sizes->batch));
}

static ingot_tensor record_key_ranges(ingot_graph *graph, const ig_attention *sizes,
                                      const ingot_attention_desc *desc) {
    uint32_t batch = IG_MAX(sizes->batch, 1U);
    masking mask = {sizes->queries / batch, sizes->keys / batch, sizes->causal,
                    (uint32_t)IG_MIN(desc->window, IG_MAX_ELEMENTS)};
    uint32_t longest = sizes->longest ? sizes->longest : sizes->queries;
    ig_check_on_write(
        desc->packed_positions, IG_CHECK_COUNTING, longest,
        "attention's packed positions must each be 0, or one more than the last, and below %u",
        longest);
    ig_check_on_write(desc->cache_positions, IG_CHECK_RISING, INT64_MAX,
                      "attention's cache positions must not be negative, nor decrease");
    ig_check_on_write(desc->key_lengths, IG_CHECK_IDS, mask.item_keys + 1LL,
                      "attention's key lengths must be between 0 and %u", mask.item_keys);
    return IG_RECORD(graph, &key_ranges_op,
                     IG_IN(desc->packed_positions, desc->cache_positions, desc->key_lengths),
                     IG_OUT({INGOT_I32, INGOT_SHAPE(sizes->queries, 2)}), IG_ATTRIBUTES(mask));
}

ingot_tensor ingot_attention(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                             const ingot_attention_desc *desc) {
    const char *op = "attention";
    ingot_attention_desc how = desc ? *desc : (ingot_attention_desc){0};
    ingot_graph *graph = IG_ENTER(op, 3, q, k, v, how.packed_positions, how.cache_positions,
                                  how.key_lengths, how.sinks);
    if (!graph || !ig_check_floating(op, "q", q) || !ig_check_floating(op, "k", k) ||
        !ig_check_floating(op, "v", v) || !check_shapes(q, k, v, how.heads) ||
        !ig_check_vector(op, "sinks", how.sinks, how.heads) ||
        !IG_CHECK_DESC(graph, ingot_attention_desc, desc))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(q);
    uint32_t head_size = ig_column_count(q) / (uint32_t)how.heads;
    ig_attention sizes = {
        .queries = ig_row_count(q),
        .keys = ig_row_count(k),
        .heads = (uint32_t)how.heads,
        .key_heads = ig_column_count(k) / head_size,
        .head_size = head_size,
        .scale = how.scale != 0 ? how.scale : (float)(1 / sqrt(head_size)),
        .batch = ig_axes_size(shape, 0, shape.rank - 2),
        .window = (uint32_t)IG_MIN(how.window, IG_MAX_ELEMENTS),
        .longest = (uint32_t)IG_MIN(how.longest, IG_MAX_ELEMENTS),
        .causal = how.causal,
        .packed = ig_present(how.packed_positions),
        .run_time = ig_present(how.packed_positions) || ig_present(how.cache_positions) ||
                    ig_present(how.key_lengths),
        .tree = how.trees,
    };
    if (!check_mask(q, &sizes, &how))
        return INGOT_NONE;
    if (sizes.window && !sizes.causal) // it reaches both ways
        sizes.window = 2 * sizes.window - 1;
    ingot_dtype dtype = ig_compute_dtype(q);
    ingot_tensor in[SINKS + 1] = {q, k, v};
    if (ig_present(how.sinks))
        in[SINKS] = ingot_cast(how.sinks, INGOT_F32);
    if (sizes.tree) {
        const ig_node *ranges = ig_tree_ranges(how.packed_positions, &sizes);
        in[KEY_RANGES] = ig_output(ranges, 0);
        in[QUERY_RANGES] = ig_output(ranges, 1);
    } else {
        in[KEY_RANGES] = record_key_ranges(graph, &sizes, &how);
    }
    for (int i = Q; i <= V; i++)
        in[i] = ingot_cast(in[i], dtype);
    return IG_RECORD(graph, &attention_op, in, (int)IG_COUNT(in),
                     IG_OUT({dtype, shape}, {INGOT_F32, INGOT_SHAPE(sizes.heads, sizes.queries)}),
                     IG_ATTRIBUTES(sizes));
}
