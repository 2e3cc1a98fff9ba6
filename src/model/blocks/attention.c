// Self-attention, over packed sequences or a cache.
#include "model/blocks/blocks.h"

typedef struct attending {
    const ig_forward *pass;
    const ig_attention_form *how;
    ingot_multi_head_desc desc;
    ingot_tensor fused[3]; // Q, K and V, where one matrix gives several
    ingot_tensor gate;     // of the result, if it has one
} attending;

static ingot_tensor project_gated_queries(attending *a, ingot_tensor x, int64_t outputs) {
    int64_t size = a->how->head_size;
    ingot_tensor both = ig_linear(a->pass, &a->how->q, x, 2 * outputs), halves[2];
    ingot_split(ingot_reshape(both, INGOT_SHAPE(-1, 2 * size)), -1, (int64_t[]){size, size}, 2,
                halves);
    a->gate = ingot_reshape(halves[1], INGOT_SHAPE(-1, outputs));
    return ingot_reshape(halves[0], INGOT_SHAPE(-1, outputs));
}

static ingot_tensor project_plainly(attending *a, ig_projection which, ingot_tensor x,
                                    int64_t outputs) {
    const ig_module *modules[] = {[IG_Q] = &a->how->q, [IG_K] = &a->how->k, [IG_V] = &a->how->v};
    if (which == IG_Q && a->how->gated)
        return project_gated_queries(a, x, outputs);
    if (which == IG_V && a->how->keys_as_values)
        return a->fused[IG_K];
    if (!a->how->qkv.name)
        return a->fused[which] = ig_linear(a->pass, modules[which], x, outputs);
    int64_t kv_width = a->how->kv_heads * a->how->head_size;
    if (which == IG_Q)
        ingot_split(ig_linear(a->pass, &a->how->qkv, x, outputs + 2 * kv_width), -1,
                    (int64_t[]){outputs, kv_width, kv_width}, 3, a->fused);
    return a->fused[which];
}

// Attention's weights are never held, so its dropout falls on each head's values instead. A query
// sees what it would with a mask of its own, but the queries of a head share one mask.
static ingot_tensor drop_values(const attending *a, ingot_tensor v) {
    ingot_shape shape = ingot_tensor_shape(v),
                heads = INGOT_SHAPE(shape.dims[0], a->how->kv_heads, 1);
    ingot_tensor rate = ingot_constant(v.graph, INGOT_F32, INGOT_SCALAR, &a->how->dropout);
    ingot_tensor kept = ingot_compare(ingot_uniform(v.graph, heads), INGOT_GREATER, rate);
    kept = ingot_cast(ingot_scale(kept, 1 / (1 - a->how->dropout)), ingot_tensor_dtype(v));
    heads.dims[2] = a->how->head_size;
    return ingot_reshape(ingot_mul(ingot_reshape(v, heads), kept), shape);
}

static ingot_tensor project(void *user, ig_projection which, ingot_tensor x, int64_t outputs) {
    attending *a = user;
    x = project_plainly(a, which, x, outputs);
    if (which == IG_V && a->pass->training && a->how->dropout > 0)
        x = drop_values(a, x);
    if (which != IG_V || !a->how->value_norm)
        return x;
    ingot_tensor heads = ingot_reshape(x, INGOT_SHAPE(-1, a->how->head_size));
    heads = ingot_rms_norm(heads, INGOT_NONE, a->pass->network->config.eps);
    return ingot_reshape(heads, ingot_tensor_shape(x));
}

static ingot_tensor normalize(void *user, ig_projection which, ingot_tensor x) {
    const attending *a = user;
    int64_t size = a->how->whole_norms ? ig_width_of(x) : a->how->head_size;
    ingot_tensor heads = ingot_reshape(x, INGOT_SHAPE(-1, size));
    heads = ig_norm(a->pass, which == IG_Q ? &a->how->q_norm : &a->how->k_norm, heads);
    return ingot_reshape(heads, ingot_tensor_shape(x));
}

static ingot_tensor plus(const ig_forward *pass, ingot_tensor x, float term) {
    return ingot_add(x, ingot_constant(pass->graph, INGOT_F32, INGOT_SCALAR, &term));
}

// A factor for each token commutes with RoPE, so it may come first. Half a position keeps the
// quotient away from the whole numbers, where rounding would decide its floor.
static ingot_tensor grow_queries(void *user, ig_projection which, ingot_tensor x) {
    const attending *a = user;
    const ig_forward *pass = a->pass;
    if (which != IG_Q || (pass->longest && pass->longest <= a->how->growth_period))
        return x;
    ingot_tensor at = ingot_cast(ingot_reshape(pass->positions, INGOT_SHAPE(-1, 1)), INGOT_F32);
    ingot_tensor periods = ingot_scale(plus(pass, at, 0.5F), 1 / (float)a->how->growth_period);
    periods = ingot_cast(ingot_cast(periods, INGOT_I32), INGOT_F32);
    ingot_tensor growth = ingot_scale(ingot_log(plus(pass, periods, 1)), a->how->growth);
    return ingot_cast(ingot_mul(x, plus(pass, growth, 1)), ingot_tensor_dtype(x));
}

int64_t ig_remembered_width(const ig_layer *layer) {
    const ig_attention_form *how = &layer->attention;
    return ig_is_recurrent(layer) || how->borrows ? 0 : 2 * how->kv_heads * how->head_size;
}

// In a layer that borrows its keys and values, k and v are absent.
static ingot_tensor attend(void *user, ingot_tensor q, ingot_tensor k, ingot_tensor v) {
    const attending *a = user;
    const ig_forward *pass = a->pass;
    const ingot_attention_desc *how = &a->desc.attention;
    if (pass->memory) {
        const ig_config *config = &pass->network->config;
        ingot_buffer *cache =
            pass->memory->caches[ig_keys_source(config, pass->layer) - config->layers];
        return ingot_paged_attention(
            q, k, v,
            &(ingot_paged_attention_desc){how->heads, how->scale, how->window, cache,
                                          pass->memory->pages, how->sinks});
    }
    bool slides = how->window > 0;
    if (!a->how->borrows) {
        pass->handed->keys[slides] = k;
        pass->handed->values[slides] = v;
    }
    return ingot_attention(q, pass->handed->keys[slides], pass->handed->values[slides], how);
}

static ingot_tensor attend_over_borrowed(attending *a, ingot_tensor x) {
    ingot_tensor q = normalize(a, IG_Q, project(a, IG_Q, x, a->how->heads * a->how->head_size));
    return attend(a, ingot_rope(q, a->desc.positions, &a->desc.rope), INGOT_NONE, INGOT_NONE);
}

// [tokens, 1]: nonzero for each token whose sequence reaches the position `length`. That position
// then lies so many rows after the sequence's start.
static ingot_tensor reaches(const ig_forward *pass, int64_t length) {
    int64_t tokens = ig_width_of(pass->positions);
    ingot_tensor at = ingot_cast(pass->positions, INGOT_F32);
    ingot_tensor starts = ingot_sub(ingot_cast(ig_every_id(pass->graph, tokens), INGOT_F32), at);
    ingot_tensor rows = ingot_clip(plus(pass, starts, (float)length), 0, (float)(tokens - 1));
    ingot_tensor there =
        ingot_gather_rows(ingot_reshape(at, INGOT_SHAPE(-1, 1)), ingot_cast(rows, INGOT_I32));
    return ingot_compare(there, INGOT_EQUAL, ingot_number(pass->graph, (float)length));
}

// LongRoPE's frequencies for each token; absent if no text of the pass can be a long one.
static ingot_tensor token_frequencies(const ig_forward *pass) {
    const ig_config *config = &pass->network->config;
    const ig_rope *rope = &config->rope;
    int64_t longest = pass->memory    ? pass->memory->pages.longest
                      : pass->longest ? pass->longest
                                      : ig_width_of(pass->positions);
    if (pass->handed->frequencies.graph || !ig_is_long_text(config, longest))
        return pass->handed->frequencies;
    ingot_tensor is_long =
        pass->memory
            ? ingot_cast(ingot_reshape(pass->memory->in_long_text, INGOT_SHAPE(-1, 1)), INGOT_F32)
            : reaches(pass, rope->short_length);
    ingot_shape list = INGOT_SHAPE(rope->pairs);
    return pass->handed->frequencies = ingot_where(
               is_long, ingot_constant(pass->graph, INGOT_F32, list, rope->long_frequencies),
               ingot_constant(pass->graph, INGOT_F32, list, rope->frequencies));
}

static ingot_multi_head_desc describe(const ig_forward *pass, const ig_attention_form *how) {
    ingot_multi_head_desc desc = {
        .attention = {how->heads, (float)ig_score_scale(how),
                      .causal = !pass->network->config.bidirectional, .window = how->window,
                      .packed_positions = pass->positions, .longest = pass->longest,
                      .trees = pass->trees},
        .key_heads = how->kv_heads,
        .head_size = how->head_size,
        .positions = how->rope ? pass->positions : INGOT_NONE,
    };
    if (how->rope)
        desc.rope =
            (ingot_rope_desc){how->head_size, .frequencies = how->rope->frequencies,
                              .rotated_size = 2 * how->rope->pairs, .gain = (float)how->rope->gain,
                              .token_frequencies = token_frequencies(pass)};
    if (how->sinks.name)
        desc.attention.sinks = ig_plain_weight(pass, &how->sinks, "", INGOT_SHAPE(how->heads),
                                               INGOT_INIT_NORMAL, pass->network->config.init_scale);
    return desc;
}

ingot_tensor ig_attention_block(const ig_forward *pass, ingot_tensor x) {
    const ig_attention_form *how = &pass->layer->attention;
    attending a = {pass, how, describe(pass, how)};
    ig_block_parts parts = {project,
                            how->q_norm.name   ? normalize
                            : how->growth != 0 ? grow_queries
                                               : NULL,
                            attend, &a};
    ingot_tensor y = how->borrows ? attend_over_borrowed(&a, x) : ig_attend(x, &a.desc, &parts);
    if (how->gated)
        y = ingot_mul(ingot_activate(a.gate, INGOT_SIGMOID), y);
    return ig_linear(pass, &how->out, y, ig_width_of(x));
}
