#include "model/blocks/blocks.h"

#include "base/sizes.h"

#include <stdlib.h>

static ingot_tensor scaled(ingot_tensor x, float factor) {
    return factor == 1 ? x : ingot_scale(x, factor);
}

// A table with a row for each token. The rows that an adapter holds are a low-rank change to it, so
// that the table is never written to and needs no gradient: it stands for whole + choice * change.
typedef struct token_table {
    ingot_tensor whole;  // [vocabulary, width]
    ingot_tensor ids;    // [n]; absent if the adapter holds no rows
    ingot_tensor change; // [n, width]
} token_table;

static token_table declare_table(const ig_forward *pass, ig_table_kind kind) {
    const ig_config *config = &pass->network->config;
    const ig_module *module = kind == IG_HEAD ? &config->head : &config->tokens;
    token_table table = {ig_table(pass, module, ".weight", IG_WEIGHT_TOKENS, config->vocabulary)};
    const ig_ids *rows = &pass->network->adapter.rows[kind];
    int64_t count = (int64_t)rows->count;
    if (count > 0) {
        table.ids = ingot_constant(pass->graph, INGOT_I32, INGOT_SHAPE(count), rows->items);
        table.change = ingot_sub(ig_table(pass, module, IG_ADAPTER_ROWS, IG_WEIGHT_ADAPTER, count),
                                 ingot_gather_rows(table.whole, table.ids));
    }
    return table;
}

// [ids, n]: one where an id is that of a changed row.
static ingot_tensor choice_of(const token_table *table, ingot_tensor ids) {
    return ingot_compare(ingot_reshape(ids, INGOT_SHAPE(-1, 1)), INGOT_EQUAL, table->ids);
}

// The residual stream is f32, except when an adapter is trained in bf16 on a base that is stored in
// bf16. PEFT keeps it in bf16 then too, which halves what the norms move and what layers keep.
static ingot_dtype stream_dtype(const ig_forward *pass) {
    const ig_network *network = pass->network;
    bool narrow = pass->training && network->adapter.rank && network->stored_dtype == INGOT_BF16 &&
                  ingot_params_get_compute_dtype(pass->params) == INGOT_BF16;
    return narrow ? INGOT_BF16 : INGOT_F32;
}

static ingot_tensor embed(const ig_forward *pass) {
    const ig_config *config = &pass->network->config;
    token_table table = declare_table(pass, IG_EMBEDDING);
    ingot_tensor x = ingot_cast(ingot_gather_rows(table.whole, pass->ids), INGOT_F32);
    if (table.ids.graph)
        x = ingot_add(x, ingot_matmul(choice_of(&table, pass->ids), table.change, NULL));
    return ig_finish_embeddings(pass, scaled(x, config->embedding_scale));
}

static ingot_tensor add_branch(const ig_forward *pass, const ig_branch *branch, ingot_tensor x) {
    ingot_tensor change = branch->block(pass, ig_norm(pass, &branch->before, x));
    change = scaled(ig_norm(pass, &branch->after, change), branch->scale);
    change = ig_drop(pass, change, branch->dropout);
    x = ingot_add(x, stream_dtype(pass) == INGOT_F32 ? change : ingot_cast(change, INGOT_BF16));
    return branch->of_sum.name ? ingot_cast(ig_norm(pass, &branch->of_sum, x), stream_dtype(pass))
                               : x;
}

// The feed-forward branch takes each token by itself, so it may take them in chunks. Its wide
// tensors then hold one chunk at a time, in the backward pass too if the branch is recomputed.
static ingot_tensor add_feed_forward(const ig_forward *pass, bool recomputed, ingot_tensor x) {
    enum { MOST_CHUNKS = 64 };
    const ig_branch *branch = &pass->layer->feed_forward;
    int64_t tokens = ingot_tensor_shape(x).dims[0], sizes[MOST_CHUNKS];
    if (pass->chunk_tokens == 0 || tokens <= pass->chunk_tokens)
        return add_branch(pass, branch, x);
    size_t count = 0;
    for (int64_t left = tokens; left > 0; left -= sizes[count++])
        sizes[count] = count + 1 < MOST_CHUNKS ? IG_MIN(left, pass->chunk_tokens) : left;
    ingot_tensor parts[MOST_CHUNKS], copies[MOST_CHUNKS];
    ingot_split(x, 0, sizes, count, parts);
    ig_router_load unused = {0}, *load = pass->load ? pass->load : &unused, whole = *load;
    ingot_split(whole.copies, 0, sizes, count, copies);
    for (size_t i = 0; i < count; i++) {
        load->copies = copies[i];
        load->layers = whole.layers; // the chunks count as one
        parts[i] = add_branch(pass, branch, parts[i]);
    }
    load->copies = whole.copies;
    // The result is kept, since computing it again would hold every chunk's tensors at once.
    if (recomputed)
        ingot_recompute_end(pass->graph);
    x = ingot_concat(parts, count, 0);
    if (recomputed)
        ingot_recompute_begin(pass->graph);
    return x;
}

// All of a layer that follows its mixer.
static ingot_tensor finish_layer(const ig_forward *pass, bool recomputed, ingot_tensor x) {
    const ig_layer *layer = pass->layer;
    x = add_feed_forward(pass, recomputed, x);
    if (layer->own_input.block)
        x = add_branch(pass, &layer->own_input, x);
    if (!layer->output_scale.name)
        return x;
    return ingot_cast(ingot_mul(x, ig_fixed_scale(pass, &layer->output_scale)), stream_dtype(pass));
}

static ingot_tensor apply_layer(const ig_forward *pass, int64_t number, ingot_tensor x) {
    bool whole = number < pass->recomputed_layers;
    bool recomputed = number < pass->recomputed_layers + pass->recomputed_mlps;
    if (whole)
        ingot_recompute_begin(pass->graph);
    x = add_branch(pass, &pass->layer->mixer, x);
    if (recomputed && !whole)
        ingot_recompute_begin(pass->graph);
    x = finish_layer(pass, recomputed, x);
    if (recomputed)
        ingot_recompute_end(pass->graph);
    return x;
}

ingot_tensor ig_network_hidden(const ig_forward *pass) {
    const ig_config *config = &pass->network->config;
    ingot_tensor x = ingot_cast(embed(pass), stream_dtype(pass));
    ig_forward inside = *pass;
    inside.handed = &(ig_handed_on){0};
    ig_project_layer_inputs(&inside, x);
    for (int64_t i = 0; i < config->layer_count; i++) {
        inside.layer = &config->layers[i];
        x = apply_layer(&inside, i, x);
    }
    if (pass->picked.graph)
        x = ingot_gather_rows(x, pass->picked);
    return ig_norm(pass, &config->final_norm, x);
}

static ingot_tensor apply_head(const ig_forward *pass, ingot_tensor hidden) {
    const ig_config *config = &pass->network->config;
    token_table table = declare_table(pass, config->tied ? IG_EMBEDDING : IG_HEAD);
    ingot_tensor logits = ingot_linear(hidden, table.whole, INGOT_NONE);
    if (!table.ids.graph)
        return logits;
    ingot_tensor choice = choice_of(&table, ig_every_id(pass->graph, config->vocabulary));
    return ingot_add(
        logits, ingot_linear(ingot_linear(hidden, table.change, INGOT_NONE), choice, INGOT_NONE));
}

// The scales go before the head, so that a loss can still take the logits a chunk at a time.
ingot_tensor ig_network_logits(const ig_forward *pass, ingot_tensor hidden) {
    const ig_config *config = &pass->network->config;
    float cap = config->logit_cap;
    ingot_tensor logits =
        apply_head(pass, scaled(hidden, config->logit_scale / (cap != 0 ? cap : 1)));
    return cap != 0 ? ingot_scale(ingot_activate(ingot_cast(logits, INGOT_F32), INGOT_TANH), cap)
                    : logits;
}

ingot_status ig_network_declare(const ig_network *network, ingot_params *params,
                                ig_manifest *manifest) {
    ingot_status status = INGOT_OK;
    ig_forward pass = {network, params, ingot_graph_new(params), .manifest = manifest,
                       .status = &status};
    pass.ids = pass.positions = ingot_input(pass.graph, "ids", INGOT_I32, INGOT_SHAPE(2));
    ingot_tensor hidden = ig_network_hidden(&pass);
    if (network->config.task)
        ig_network_pool(
            &pass, hidden,
            (ig_text_rows){pass.ids, pass.ids,
                           ingot_input(pass.graph, "rows", INGOT_F32, INGOT_SHAPE(2, 2))});
    else
        ig_network_logits(&pass, hidden);
    status = status ? status : ingot_graph_get_status(pass.graph);
    ingot_graph_free(pass.graph);
    return status;
}
