// The blocks that layers are made of, and the modules that blocks are made of.
#ifndef IG_MODEL_BLOCKS_BLOCKS_H
#define IG_MODEL_BLOCKS_BLOCKS_H

#include "model/network.h"
#include "nn/blocks.h"

// Each reads its own part of the pass's layer.
ig_block_fn ig_attention_block, ig_mlp_block, ig_experts_block;
ig_block_fn ig_gated_conv_block, ig_delta_net_block;
ig_block_fn ig_side_by_side_block, ig_layer_input_block;

// The experts' block, with a router that reads `routed` in place of x.
ingot_tensor ig_mix_experts(const ig_forward *pass, ingot_tensor routed, ingot_tensor x);
// Makes the pass's layer_inputs from the tokens' embeddings, if the model has them.
void ig_project_layer_inputs(const ig_forward *pass, ingot_tensor embedded);

// Adds the tokens' positions and types to their embeddings, with any norm and dropout after that.
ingot_tensor ig_finish_embeddings(const ig_forward *pass, ingot_tensor x);

// Where the texts of a pass lie.
typedef struct ig_text_rows {
    ingot_tensor firsts, lasts; // i32 [texts]
    ingot_tensor all;           // f32 [texts, tokens]: 1 for each of a text's rows, and 0 elsewhere
} ig_text_rows;

// task_head.c. Each text's embedding or the logits of its classes, as f32 [texts, outputs].
ingot_tensor ig_network_pool(const ig_forward *pass, ingot_tensor hidden, ig_text_rows texts);
// Scales x to a length of 1 along its last axis.
ingot_tensor ig_unit_rows(ingot_tensor x);

static inline ingot_tensor ig_drop(const ig_forward *pass, ingot_tensor x, float rate) {
    return pass->training && rate > 0 ? ingot_dropout(x, rate) : x;
}

// modules.c. Each declares its weights, under the pass's layer.

// i32 [count]: 0, 1, 2 and so on.
ingot_tensor ig_every_id(ingot_graph *graph, int64_t count);
// A matrix [rows, width], whose name is the module's followed by `suffix`.
ingot_tensor ig_table(const ig_forward *pass, const ig_module *module, const char *suffix,
                      ig_weight_role role, int64_t rows);
// A weight that neither an adapter nor NF4 applies to. `init` and `scale` give its fresh values.
ingot_tensor ig_plain_weight(const ig_forward *pass, const ig_module *module, const char *suffix,
                             ingot_shape shape, ingot_init init, float scale);
// A number [1] that starts as 1 and is never trained.
ingot_tensor ig_fixed_scale(const ig_forward *pass, const ig_module *module);
// The layer's columns of the table of per-layer embeddings.
ingot_tensor ig_layer_table(const ig_forward *pass);
// With the adapter's change, and from NF4 if the network is quantized.
ingot_tensor ig_linear(const ig_forward *pass, const ig_module *module, ingot_tensor x,
                       int64_t outputs);
// A linear layer that is never in NF4, and has an adapter only if that names its weight.
ingot_tensor ig_router(const ig_forward *pass, const ig_module *module, ingot_tensor x,
                       int64_t experts);
// The sorted `rows`, each times its expert's matrix. Adapters and NF4 apply as above.
ingot_tensor ig_grouped_linear(const ig_forward *pass, const ig_module *module, ingot_tensor rows,
                               ingot_tensor routes, int64_t outputs);
// Leaves x as it is if the module has no name.
ingot_tensor ig_norm(const ig_forward *pass, const ig_module *module, ingot_tensor x);

#endif
