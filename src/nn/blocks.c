// The layers that are made of other layers.
#include "nn/layers.h"

#include <stdio.h>

static ingot_tensor project(ingot_tensor x, const char *layer, const char *part,
                            ingot_dense_desc desc) {
    return ig_present(x) ? ingot_dense(x, ig_part_name(x.graph, layer, part), &desc) : x;
}

ingot_tensor ingot_dense_stack(ingot_tensor x, const char *name, const int64_t *sizes, size_t count,
                               ingot_activation activation) {
    if (!ig_enter_layer("dense_stack", x, name))
        return INGOT_NONE;
    if (!sizes || count == 0)
        return ig_refuse(x.graph, "dense_stack", "\"%s\" needs at least one size", name);
    for (size_t i = 0; i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", 2 * i);
        x = project(x, name, number,
                    (ingot_dense_desc){sizes[i], i + 1 < count ? activation : INGOT_IDENTITY});
    }
    return x;
}

ingot_tensor ingot_mlp(ingot_tensor x, const char *name, const ingot_mlp_desc *desc) {
    if (!ig_enter_layer("mlp", x, name))
        return INGOT_NONE;
    if (!ig_note(x.graph, IG_CHECK_RESERVED(ingot_mlp_desc, desc)))
        return INGOT_NONE;
    if (!desc || desc->hidden <= 0)
        return ig_refuse(x.graph, "mlp", "\"%s\" needs a positive `hidden` size", name);
    ingot_tensor hidden =
        project(x, name, desc->gated ? "gate_proj" : "up_proj",
                (ingot_dense_desc){desc->hidden, desc->activation, desc->no_bias});
    if (desc->gated)
        hidden =
            ingot_mul(hidden, project(x, name, "up_proj",
                                      (ingot_dense_desc){desc->hidden, .no_bias = desc->no_bias}));
    return project(hidden, name, "down_proj",
                   (ingot_dense_desc){ig_column_count(x), .no_bias = desc->no_bias});
}

ingot_tensor ingot_multi_head(ingot_tensor x, const char *name, const ingot_multi_head_desc *desc) {
    if (!ig_enter_layer("multi_head", x, name))
        return INGOT_NONE;
    if (!ig_note(x.graph, IG_CHECK_RESERVED(ingot_multi_head_desc, desc)))
        return INGOT_NONE;
    int64_t heads = desc ? desc->attention.heads : 0;
    if (heads <= 0 || (desc->head_size == 0 && ig_column_count(x) % heads))
        return ig_refuse(x.graph, "multi_head",
                         "\"%s\" needs a number of `attention.heads` that "
                         "divides the width of %s, or else a `head_size`",
                         name, ig_type_text(x).text);
    int64_t head_size = desc->head_size ? desc->head_size : ig_column_count(x) / heads;
    int64_t key_heads = desc->key_heads ? desc->key_heads : heads;
    ingot_dense_desc queries = {ingot_shape_count(INGOT_SHAPE(heads, head_size)),
                                .no_bias = desc->no_bias};
    ingot_dense_desc keys = {ingot_shape_count(INGOT_SHAPE(key_heads, head_size)),
                             .no_bias = desc->no_bias};
    ingot_tensor context = ig_present(desc->context) ? desc->context : x;
    ingot_tensor q = project(x, name, "q_proj", queries);
    ingot_tensor k = project(context, name, "k_proj", keys);
    ingot_tensor v = project(context, name, "v_proj", keys);
    if (ig_present(desc->positions)) {
        ingot_rope_desc rope = desc->rope;
        rope.head_size = head_size;
        q = ingot_rope(q, desc->positions, &rope);
        k = ingot_rope(k, desc->positions, &rope);
    }
    ingot_tensor mixed = ingot_attention(q, k, v, &desc->attention);
    return project(ingot_named(mixed, ig_part_name(x.graph, name, "attention")), name, "o_proj",
                   (ingot_dense_desc){ig_column_count(x), .no_bias = desc->no_bias});
}

ingot_tensor ingot_transformer(ingot_tensor x, const char *name,
                               const ingot_transformer_desc *desc) {
    ingot_graph *graph = ig_enter_layer("transformer", x, name);
    if (!graph)
        return INGOT_NONE;
    if (!ig_note(graph, IG_CHECK_RESERVED(ingot_transformer_desc, desc)))
        return INGOT_NONE;
    ingot_transformer_desc how = desc ? *desc : (ingot_transformer_desc){0};
    ingot_tensor branch = ingot_norm(x, ig_part_name(graph, name, "input_layernorm"), &how.norm);
    branch = ingot_multi_head(branch, ig_part_name(graph, name, "self_attn"), &how.attention);
    x = ingot_add(x, ingot_dropout(branch, how.dropout));
    branch = ingot_norm(x, ig_part_name(graph, name, "post_attention_layernorm"), &how.norm);
    branch = ingot_mlp(branch, ig_part_name(graph, name, "mlp"), &how.mlp);
    return ingot_named(ingot_add(x, ingot_dropout(branch, how.dropout)), name);
}

static ingot_tensor apply(const char *kind, ingot_tensor x, ingot_branch branch) {
    if (!IG_ENTER(kind, 1, x))
        return INGOT_NONE;
    ingot_tensor y = branch.apply ? branch.apply(branch.user, x) : INGOT_NONE;
    return ig_present(y) ? y : ig_refuse(x.graph, kind, "a branch is NULL, or gave no tensor");
}

ingot_tensor ingot_residual(ingot_tensor x, ingot_branch branch) {
    return ingot_add(x, apply("residual", x, branch));
}

ingot_tensor ingot_parallel(ingot_tensor x, const ingot_branch *branches, size_t count,
                            ingot_join join, int axis) {
    if (!IG_ENTER("parallel", 1, x))
        return INGOT_NONE;
    if (!branches || count == 0 || (unsigned)join > INGOT_JOIN_MEAN)
        return ig_refuse(x.graph, "parallel", "it needs at least one branch, and an ingot_join");
    ingot_tensor *results = ig_graph_allocate(x.graph, count, sizeof *results);
    if (!results)
        return INGOT_NONE;
    for (size_t i = 0; i < count; i++)
        results[i] = apply("parallel", x, branches[i]);
    if (join == INGOT_JOIN_CONCAT)
        return ingot_concat(results, count, axis);
    ingot_tensor sum = results[0];
    for (size_t i = 1; i < count; i++)
        sum = ingot_add(sum, results[i]);
    return join == INGOT_JOIN_MEAN ? ingot_scale(sum, 1 / (float)count) : sum;
}
