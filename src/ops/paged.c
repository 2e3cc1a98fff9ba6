// Attention over a paged KV cache. docs/internals/generation.md describes the whole.
#include "ingot/decoding.h"
#include "ops/ops.h"

#include "ops/paged.k"

#include <inttypes.h>
#include <math.h>

_Static_assert(PAGE_TOKENS == INGOT_PAGE_TOKENS && PAGE_TOKENS == IG_PAGE_KEYS, "one page size");

static const char name[] = "paged_attention";

typedef struct ranging {
    uint32_t table_size, window, longest_run;
} ranging;

static void lower_ranges(ig_node *node, ig_emitter *emitter) {
    const ranging *how = node->attributes;
    uint32_t tokens = ig_count(node->in[0]);
    ig_views in = ig_dense_inputs(emitter, node);
    ig_grid grid = {(uint32_t)ig_divide_up(tokens, PAGED_TOKENS_A_GROUP), 4 * PAGED_TOKENS_A_GROUP};
    ig_emit(emitter, IG_KERNEL(paged_ranges, grid, .starts = in.at[0], .positions = in.at[1],
                               .ranges = ig_view_of(node->out[0]), .runs = ig_view_of(node->out[1]),
                               .tokens = tokens, .table_size = how->table_size,
                               .window = how->window, .longest_run = how->longest_run));
}

static const ig_op ranges_op = {"paged_ranges", IG_OP_SHARED, .lower = lower_ranges};

// The cache, of which a launch is expected to touch so many tokens.
static ig_view cache_view(ingot_tensor cache, uint64_t tokens) {
    ig_view view = ig_view_of(cache);
    uint64_t touched = tokens * (ig_column_count(cache) / PAGE_TOKENS);
    view.untouched = ig_count(cache) - (uint32_t)IG_MIN(touched, ig_count(cache));
    return view;
}

// With the last two inputs it rotates k and q, and gives q as its second output.
static void lower_store(ig_node *node, ig_emitter *emitter) {
    enum { CACHE, K, V, ROWS, Q, ANGLES };
    const ig_paged *sizes = node->attributes;
    bool rotates = node->out_count > 1;
    ig_rows k = ig_rows_of(node->in[K]), v = ig_rows_of(node->in[V]);
    ig_view rows = ig_dense(emitter, node->in[ROWS]);
    uint32_t heads = sizes->queries * (sizes->key_heads + (rotates ? sizes->heads : 0));
    uint32_t width = sizes->head_size / (rotates ? 2 : 1), group_heads = IG_MAX(256 / width, 1U);
    if (sizes->queries > 1)
        group_heads *= 4;
    ig_grid grid = {(uint32_t)ig_divide_up(heads, group_heads), group_heads * width,
                    width | k.stride | v.stride};
#define STORING(name, ...)                                                                         \
    IG_KERNEL(name, grid, .k = k.view, .v = v.view, .rows = rows,                                  \
              .cache = cache_view(node->in[CACHE], sizes->queries), .total_heads = heads,          \
              .group_heads = group_heads, .key_heads = sizes->key_heads,                           \
              .head_size = sizes->head_size, .k_stride = k.stride, .v_stride = v.stride,           \
              __VA_ARGS__)
    if (!rotates) {
        ig_emit(emitter, STORING(store_in_pages, .pages = sizes->pages));
        return;
    }
    ig_rows q = ig_rows_of(node->in[Q]);
    grid.sizes |= q.stride;
    ig_emit(emitter,
            STORING(rotate_into_pages, .pages = sizes->pages, .q = q.view,
                    .angles = ig_view_of(node->in[ANGLES]), .rotated = ig_view_of(node->out[1]),
                    .heads = sizes->heads, .q_stride = q.stride));
#undef STORING
}

static const ig_op store_op = {IG_ASSIGNMENT("store_in_pages"), .lower = lower_store};

static void emit_plainly(ig_emitter *emitter, const ig_launch *launch) {
    const ig_paged *p = &launch->paged;
    const ig_view *views = launch->views;
    ig_grid grid = {p->queries * p->heads, 2 * PAGED_KEYS_AT_ONCE};
    ig_emit(emitter, IG_KERNEL(paged_plain, grid, .q = views[IG_PAGED_Q], .k = views[IG_PAGED_K],
                               .v = views[IG_PAGED_V], .ranges = views[IG_PAGED_RANGES],
                               .runs = views[IG_PAGED_RUNS], .table = views[IG_PAGED_TABLE],
                               .sinks = views[IG_PAGED_SINKS], .result = views[IG_PAGED_OUT],
                               .heads = p->heads, .sharing = p->heads / p->key_heads,
                               .head_size = p->head_size, .pages = p->pages,
                               .q_stride = p->stride.q, .result_stride = p->stride.out,
                               .page_stride = p->stride.page, .head_stride = p->stride.head,
                               .key_stride = p->stride.key, .scale = p->scale));
}

static void lower_attention(ig_node *node, ig_emitter *emitter) {
    enum { Q, CACHE, RANGES, RUNS, TABLE, SINKS };
    ig_launch launch = {IG_LAUNCH_PAGED_ATTENTION, .paged = *(const ig_paged *)node->attributes};
    ig_paged *p = &launch.paged;
    ig_rows q = ig_rows_of(node->in[Q]), out = ig_rows_of(node->out[0]);
    p->stride.q = q.stride;
    p->stride.out = out.stride;
    // Each of K and V is half of the cache, and sequences are half of their greatest length.
    ig_view keys = cache_view(node->in[CACHE], (uint64_t)p->queries * p->longest / 4);
    uint32_t values = PAGE_TOKENS * p->head_size;
    launch.views[IG_PAGED_Q] = q.view;
    launch.views[IG_PAGED_K] = keys;
    launch.views[IG_PAGED_V] = ig_subview(keys, values, ig_count(node->in[CACHE]) - values);
    launch.views[IG_PAGED_V].untouched = keys.untouched - IG_MIN(keys.untouched, values);
    launch.views[IG_PAGED_RANGES] = ig_view_of(node->in[RANGES]);
    launch.views[IG_PAGED_RUNS] = ig_view_of(node->in[RUNS]);
    launch.views[IG_PAGED_TABLE] = ig_dense(emitter, node->in[TABLE]);
    launch.views[IG_PAGED_SINKS] = ig_dense(emitter, node->in[SINKS]);
    launch.views[IG_PAGED_OUT] = out.view;
    if (p->queries > 0 && (emitter->plain || !ig_try_emit(emitter, launch)))
        emit_plainly(emitter, &launch);
}

static const ig_op attention_op = {name, IG_OP_CONSTANT, .lower = lower_attention};

bool ig_try_decoding(ig_emitter *emitter, const ig_launch *attention) {
    enum { FEW_QUERIES = 4 }; // in a sequence; more are quicker in tiles
    const ig_attention *a = &attention->attention;
    uint32_t parts = IG_MAX(a->batch, 1U);
    if (a->queries == 0 || a->keys == 0 || a->queries / parts > FEW_QUERIES || a->tree ||
        a->stride.k != a->stride.v || a->stride.k > UINT32_MAX / PAGE_TOKENS)
        return false;
    const ig_view *views = attention->views;
    ig_launch launch = {
        IG_LAUNCH_PAGED_ATTENTION,
        .views = {[IG_PAGED_Q] = views[IG_ATTENTION_Q],
                  [IG_PAGED_K] = views[IG_ATTENTION_K],
                  [IG_PAGED_V] = views[IG_ATTENTION_V],
                  [IG_PAGED_RANGES] = views[IG_ATTENTION_KEY_RANGES],
                  [IG_PAGED_OUT] = views[IG_ATTENTION_OUT]},
        .paged = {a->queries, a->heads, a->key_heads, a->head_size,
                  .pages = (uint32_t)ig_divide_up(a->keys, PAGE_TOKENS),
                  .longest = IG_MIN(a->window ? a->window : UINT32_MAX, a->keys / parts),
                  .scale = a->scale,
                  .stride = {a->stride.q, a->stride.out, PAGE_TOKENS * a->stride.k, a->head_size,
                             a->stride.k}},
    };
    return ig_try_emit(emitter, launch);
}

// The shape of k, or if that is absent, of the keys that the cache is made for.
static ingot_shape keys_shape(ingot_tensor q, ingot_tensor k, const ingot_buffer_desc *cache) {
    if (ig_present(k))
        return ingot_tensor_shape(k);
    bool sized = cache && cache->shape.rank == 2;
    return INGOT_SHAPE(ig_row_count(q), sized ? cache->shape.dims[1] / (2 * PAGE_TOKENS) : 0);
}

static const char *fault_in(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                            const ingot_paged_attention_desc *desc) {
    const ingot_buffer_desc *cache = ingot_buffer_get_desc(desc->cache);
    ingot_shape queries = ingot_tensor_shape(q), keys = keys_shape(q, k, cache);
    int64_t head_size = desc->heads > 0 ? ig_column_count(q) / desc->heads : 0;
    int64_t key_heads = head_size > 0 ? keys.dims[1] / head_size : 0;
    if (queries.rank != 2 || keys.rank != 2 || queries.dims[0] != keys.dims[0] ||
        !ig_shape_equal(ingot_tensor_shape(k), ingot_tensor_shape(v)))
        return "q, k and v must be matrices with as many rows, and k and v of one width";
    if (head_size == 0 || head_size * desc->heads != ig_column_count(q))
        return "`heads` must divide q's width";
    if (head_size > PAGED_LARGEST_HEAD)
        return "a head may have at most 1,024 elements";
    if (key_heads == 0 || key_heads * head_size != keys.dims[1] || desc->heads % key_heads)
        return "k must hold whole heads of q's size, in a number that divides `heads`";
    if (!cache || cache->dtype != ig_compute_dtype(q) || cache->shape.rank != 2 ||
        cache->shape.dims[0] == 0 || cache->shape.dims[1] != keys.dims[1] * 2 * PAGE_TOKENS)
        return "the cache must be [pages, 32 times k's width], in the store's compute type";
    if (desc->window < 0 || desc->pages.longest < 0 || !isfinite(desc->scale))
        return "`window` and `longest` cannot be negative, and the scale must be finite";
    return NULL;
}

static bool check_operands(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                           const ingot_paged_attention_desc *desc) {
    const ingot_pages *pages = &desc->pages;
    ingot_graph *graph = IG_ENTER(name, 5, q, pages->table, pages->starts, pages->positions,
                                  pages->rows, k, v, desc->sinks);
    if (!IG_CHECK_DESC(graph, ingot_paged_attention_desc, desc) ||
        !IG_CHECK_DESC(graph, ingot_pages, pages) || !ig_check_floating(name, "q", q) ||
        !ig_check_floating(name, "k", k) || !ig_check_floating(name, "v", v))
        return false;
    const char *fault = fault_in(q, k, v, desc);
    if (fault)
        ig_refuse(graph, name, "q is %s, k %s and v %s, with %" PRId64 " heads: %s",
                  ig_type_text(q).text, ig_type_text(k).text, ig_type_text(v).text, desc->heads,
                  fault);
    ingot_shape tokens = INGOT_SHAPE(ig_row_count(q));
    return !fault && ig_check_vector(name, "sinks", desc->sinks, desc->heads) &&
           ig_check_ints(name, "the table", pages->table, INGOT_SHAPE(ig_count(pages->table))) &&
           ig_check_ints(name, "the starts", pages->starts, tokens) &&
           ig_check_ints(name, "the positions", pages->positions, tokens) &&
           ig_check_ints(name, "the rows", pages->rows, tokens);
}

static ig_paged sizes_of(ingot_tensor q, const ingot_paged_attention_desc *desc) {
    uint32_t heads = (uint32_t)desc->heads, head_size = ig_column_count(q) / heads;
    const int64_t *cache = ingot_buffer_get_desc(desc->cache)->shape.dims;
    int64_t longest = cache[0] * PAGE_TOKENS;
    longest = desc->pages.longest ? IG_MIN(longest, desc->pages.longest) : longest;
    return (ig_paged){
        ig_row_count(q),
        heads,
        (uint32_t)cache[1] / (2 * PAGE_TOKENS * head_size),
        head_size,
        .pages = (uint32_t)cache[0],
        .longest = (uint32_t)(desc->window ? IG_MIN(longest, desc->window) : longest),
        .scale = desc->scale != 0 ? desc->scale : (float)(1 / sqrt(head_size)),
        .stride = {.page = (uint32_t)cache[1],
                   .head = 2 * PAGE_TOKENS * head_size,
                   .key = head_size},
    };
}

// Gives the cache with k and v in it. If q and k come from ingot_rope, this takes over that work.
static ingot_tensor record_store(ingot_tensor cache, ingot_tensor *q, ingot_tensor k,
                                 ingot_tensor v, ingot_tensor rows, const ig_paged *sizes) {
    ingot_tensor angles, same_angles;
    ingot_tensor plain_q = ig_unrotated(*q, sizes->head_size, &angles);
    ingot_tensor plain_k = ig_unrotated(k, sizes->head_size, &same_angles);
    if (!ig_present(plain_q) || !ig_present(plain_k) || !ig_same(angles, same_angles))
        return ig_succeed(IG_RECORD(NULL, &store_op, IG_IN(cache, k, v, rows),
                                    IG_OUT(ig_type_of(cache)), IG_ATTRIBUTES(*sizes)));
    const ig_node *node =
        IG_NODE(NULL, &store_op, IG_IN(cache, plain_k, v, rows, plain_q, angles),
                IG_OUT(ig_type_of(cache), {ingot_tensor_dtype(cache), ingot_tensor_shape(*q)}),
                IG_ATTRIBUTES(*sizes));
    *q = ig_output(node, 1);
    return ig_succeed(ig_output(node, 0));
}

ingot_tensor ingot_paged_attention(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                                   const ingot_paged_attention_desc *desc) {
    ingot_paged_attention_desc how = desc ? *desc : (ingot_paged_attention_desc){0};
    if (!check_operands(q, k, v, &how))
        return INGOT_NONE;
    ig_paged sizes = sizes_of(q, &how);
    ranging mask = {ig_count(how.pages.table), (uint32_t)IG_MIN(how.window, IG_MAX_ELEMENTS),
                    ig_longest_run(&sizes)};
    ig_type pairs = {INGOT_I32, INGOT_SHAPE(sizes.queries, 2)};
    const ig_node *ranges = IG_NODE(NULL, &ranges_op, IG_IN(how.pages.starts, how.pages.positions),
                                    IG_OUT(pairs, pairs), IG_ATTRIBUTES(mask));
    ingot_dtype dtype = ig_compute_dtype(q);
    ingot_tensor cache = ig_buffer_to_change(q.graph, how.cache);
    if (ig_present(cache) && ig_present(k))
        cache = record_store(cache, &q, k, v, how.pages.rows, &sizes);
    if (!ig_present(cache))
        return INGOT_NONE;
    ingot_tensor sinks = ig_present(how.sinks) ? ingot_cast(how.sinks, INGOT_F32) : INGOT_NONE;
    return IG_RECORD(NULL, &attention_op,
                     IG_IN(ingot_cast(q, dtype), cache, ig_output(ranges, 0), ig_output(ranges, 1),
                           how.pages.table, sinks),
                     IG_OUT({dtype, ingot_tensor_shape(q)}), IG_ATTRIBUTES(sizes));
}
