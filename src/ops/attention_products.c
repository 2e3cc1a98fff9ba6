// Attention built from matmuls and a softmax, for the cases that a back end declines. It holds
// the scores of one chunk of queries at a time, for one query head of each key head.
#include "ops/ops.h"

#include "ops/attention_products.k"

#include <math.h>

typedef struct chunk {
    ig_emitter *emitter;
    const ig_launch *launch;
    uint32_t first_query, queries, first_key, keys;
    uint32_t head;   // the first of the query heads, which lie a group apart
    uint32_t stride; // of the scores
} chunk;

// A matrix for each key head, `step` elements apart.
typedef struct stack {
    ig_rows rows;
    uint32_t step;
} stack;

static uint32_t group_of(const ig_attention *sizes) {
    return sizes->heads / sizes->key_heads;
}

static stack query_heads(const chunk *c, int view, uint32_t stride) {
    const ig_attention *sizes = &c->launch->attention;
    ig_rows whole = {c->launch->views[view], .stride = stride};
    return (stack){ig_part(whole, c->first_query, c->queries, c->head * sizes->head_size,
                           (sizes->heads - c->head) * sizes->head_size),
                   group_of(sizes) * sizes->head_size};
}

static stack key_heads(const chunk *c, ig_rows whole) {
    const ig_attention *sizes = &c->launch->attention;
    return (stack){ig_part(whole, c->first_key, c->keys, 0, sizes->key_heads * sizes->head_size),
                   sizes->head_size};
}

static ig_rows key_rows(const ig_launch *launch, int view, uint32_t stride) {
    const ig_attention *sizes = &launch->attention;
    return (ig_rows){launch->views[view], sizes->keys, sizes->key_heads * sizes->head_size, stride};
}

static stack new_scores(const chunk *c, ingot_dtype dtype) {
    uint32_t rows = c->launch->attention.key_heads * c->queries;
    ig_view view = ig_scratch(c->emitter, dtype, (uint64_t)rows * c->stride);
    return (stack){{view, rows, c->keys, c->stride}, c->queries * c->stride};
}

static void multiply(const chunk *c, stack to, stack a, stack b, ig_matmul_sizes sizes) {
    sizes.batch = c->launch->attention.key_heads;
    ig_emit_matmul(c->emitter,
                   &(ig_matmul_call){a.rows, b.rows, to.rows, .sizes = sizes, .a_step = a.step,
                                     .b_step = b.step, .c_step = to.step});
}

// Each row of `queries` times each row of `keys`, in f32.
static stack pair_up(const chunk *c, stack queries, stack keys) {
    stack scores = new_scores(c, INGOT_F32);
    multiply(
        c, scores, queries, keys,
        (ig_matmul_sizes){0, c->queries, c->keys, c->launch->attention.head_size, false, true});
    return scores;
}

static void hide_other_branches(const chunk *c, stack scores) {
    const ig_attention *sizes = &c->launch->attention;
    ig_emit(c->emitter,
            IG_KERNEL(attention_hide, ((ig_grid){sizes->key_heads * c->queries, 4 * c->keys}),
                      .query_ranges = c->launch->views[IG_ATTENTION_QUERY_RANGES],
                      .scores = scores.rows.view, .rows = c->queries, .columns = c->keys,
                      .stride = c->stride, .first_query = c->first_query, .first_key = c->first_key,
                      .hidden = copysignf(INFINITY, -sizes->scale)));
}

#define SOFTMAX_KERNEL(name, c, ...)                                                               \
    IG_KERNEL(name,                                                                                \
              ((ig_grid){(c)->launch->attention.key_heads * (c)->queries, (c)->keys,               \
                         (c)->keys | (c)->stride}),                                                \
              .ranges = (c)->launch->views[IG_ATTENTION_KEY_RANGES],                               \
              .log_sum = (c)->launch->views[IG_ATTENTION_LOG_SUM], .rows = (c)->queries,           \
              .columns = (c)->keys, .stride = (c)->stride, .first_query = (c)->first_query,        \
              .first_key = (c)->first_key, .queries = (c)->launch->attention.queries,              \
              .first_head = (c)->head, .group = group_of(&(c)->launch->attention),                 \
              .scale = (c)->launch->attention.scale, __VA_ARGS__)

// `sums` is NULL going forward, and going backward the f32 sums of the keys' and values' gradients.
static void emit_chunk(const chunk *c, const ig_rows *sums) {
    const ig_attention *sizes = &c->launch->attention;
    stack q = query_heads(c, IG_ATTENTION_Q, sizes->stride.q);
    stack k = key_heads(c, key_rows(c->launch, IG_ATTENTION_K, sizes->stride.k));
    stack v = key_heads(c, key_rows(c->launch, IG_ATTENTION_V, sizes->stride.v));
    ig_matmul_sizes over_keys = {0, c->queries, sizes->head_size, c->keys};
    ig_matmul_sizes over_queries = {0, c->keys, sizes->head_size, c->queries, true};
    stack scores = pair_up(c, q, k);
    if (sizes->tree)
        hide_other_branches(c, scores);
    stack weights = new_scores(c, q.rows.view.dtype);
    if (!sums) {
        ig_emit(c->emitter, SOFTMAX_KERNEL(attention_softmax, c, .scores = scores.rows.view,
                                           .weights = weights.rows.view));
        multiply(c, query_heads(c, IG_ATTENTION_OUT, sizes->stride.out), weights, v, over_keys);
        return;
    }
    stack d_out = query_heads(c, IG_ATTENTION_D_OUT, sizes->stride.d_out);
    stack d_weights = pair_up(c, d_out, v);
    stack d_scores = new_scores(c, q.rows.view.dtype);
    ig_emit(c->emitter,
            SOFTMAX_KERNEL(attention_softmax_backward, c, .scores = scores.rows.view,
                           .d_weights = d_weights.rows.view, .weights = weights.rows.view,
                           .d_scores = d_scores.rows.view));
    multiply(c, query_heads(c, IG_ATTENTION_D_Q, sizes->stride.d_q), d_scores, k, over_keys);
    multiply(c, key_heads(c, sums[0]), d_scores, q, over_queries);
    multiply(c, key_heads(c, sums[1]), weights, d_out, over_queries);
}

// Narrows the chunk to the keys that its queries can see, as far as that is known when planning.
static void bound_keys(chunk *c) {
    const ig_attention *sizes = &c->launch->attention;
    uint32_t item_queries = sizes->queries / sizes->batch;
    uint32_t item_keys = sizes->keys / sizes->batch;
    uint32_t last = c->first_query + c->queries - 1;
    uint32_t seen = item_keys;
    if (sizes->causal && (sizes->packed || !sizes->run_time))
        seen = IG_MIN(last % item_queries + 1, item_keys);
    else if (sizes->longest)
        seen = IG_MIN(last + sizes->longest, item_keys);
    c->first_key = c->first_query / item_queries * item_keys;
    if (sizes->longest && !sizes->tree && c->first_query > sizes->longest) // there is no batch then
        c->first_key = (c->first_query - sizes->longest) / 16 * 16;
    c->keys = last / item_queries * item_keys + seen - c->first_key;
    c->stride = (uint32_t)ig_round_up(c->keys, 16);
}

static void emit_chunks(ig_emitter *emitter, const ig_launch *launch, const ig_rows *sums) {
    enum { MOST_SCORES = 1 << 24, MOST_QUERIES = 1024 };
    const ig_attention *sizes = &launch->attention;
    for (chunk c = {emitter, launch}; c.first_query < sizes->queries; c.first_query += c.queries) {
        c.queries = IG_MIN(sizes->queries - c.first_query, (uint32_t)MOST_QUERIES);
        bound_keys(&c);
        while (c.queries > 1 && (uint64_t)sizes->key_heads * c.queries * c.stride > MOST_SCORES) {
            c.queries /= 2;
            bound_keys(&c);
        }
        for (c.head = 0; c.head < group_of(sizes); c.head++)
            emit_chunk(&c, sums);
    }
}

void ig_emit_attention_by_products(ig_emitter *emitter, const ig_launch *launch) {
    if (launch->kind == IG_LAUNCH_ATTENTION) {
        emit_chunks(emitter, launch, NULL);
        return;
    }
    ig_rows gradients[] = {key_rows(launch, IG_ATTENTION_D_K, launch->attention.stride.d_k),
                           key_rows(launch, IG_ATTENTION_D_V, launch->attention.stride.d_v)};
    ig_rows sums[2];
    for (int i = 0; i < 2; i++) {
        sums[i] = ig_scratch_rows(emitter, INGOT_F32, gradients[i].rows, gradients[i].columns);
        ig_emit_fill(emitter, sums[i], 0);
        sums[i].adds = true;
    }
    emit_chunks(emitter, launch, sums);
    for (int i = 0; i < 2; i++)
        ig_emit_copy(emitter, gradients[i], sums[i]);
}
