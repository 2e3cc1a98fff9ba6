// A model's config.json, checked and turned into a description of each layer.
#ifndef IG_MODEL_CONFIG_H
#define IG_MODEL_CONFIG_H

#include "formats/quantized.h"
#include "ingot/ops.h"
#include "model/settings.h"

enum { IG_MOST_LAYERS = 1024 }; // far beyond any real model

// The frequencies of rotary position embeddings, in each form that config.json gives them.

typedef struct ig_rope {
    int64_t pairs;      // half of the columns that rotate, which start each head
    float *frequencies; // [pairs], in radians a position; free() it
    double theta;       // their base, before any scaling
    double score_scale; // what the form multiplies attention's scores by
    double gain;        // or, where only part of a head rotates, what it multiplies that part by
    // LongRoPE has other frequencies for a text of over `short_length` tokens. Otherwise NULL and
    // 0.
    float *long_frequencies; // within the allocation of `frequencies`
    int64_t short_length;
    bool switches; // the two lists differ
    // Of a YaRN whose ramp is the paper's, which is the only one that llama.cpp has; otherwise 0.
    double yarn_factor, yarn_context;
    bool yarn_unrounded; // but that ramp's ends lie between pairs
} ig_rope;

typedef struct ig_rope_sizes {
    int64_t head_size, max_length;
    int64_t original_length; // overrides the form's original_max_position_embeddings, unless 0
    bool partial, long_rope; // as in ig_family
    bool proportional;       // the form may be Gemma 4's, in which the slowest pairs stand still
} ig_rope_sizes;

// Older files have rope_scaling, with rope_theta beside it, and newer ones have rope_parameters.
const json_t *ig_rope_form(const ig_settings *config);
// `form` is rope_parameters or rope_scaling, or NULL. `theta` serves if it has no rope_theta.
// A mistake sticks to `config`.
void ig_rope_read(ig_settings *config, const json_t *form, double theta, ig_rope_sizes sizes,
                  ig_rope *rope);

// What the frequency of `pair` is divided by, against a plain RoPE of the same base. It is finite
// even for a pair that stands still.
float ig_rope_divisor(const ig_rope *rope, int64_t pair);
// What llama.cpp lengthens queries and keys by, given `yarn_factor`.
double ig_usual_yarn_gain(const ig_rope *rope);
// Whether each frequency is divided by `divisor`, to rounding.
bool ig_rope_is_linear(const ig_rope *rope, float divisor);

// A module of the model in transformers. Without a name, it is a part that the family lacks.
typedef struct ig_module {
    const char *name; // within its layer, or within the root for one outside the layers
    // Its name in GGUF. A second one takes the second half of the rows of a fused matrix.
    const char *gguf[2];
    bool bias;
    float init_divisor; // of the spread of fresh weights; 0 is 1
    // Of the experts' matrices: what checkpoints call each expert's one or two. See pieces.h.
    const char *pieces[2];
    bool of_task;    // it is in a head for classes or embeddings, and no root comes before its name
    bool transposed; // they are stored [experts, in, out]
    bool interleaved; // their gates and ups take turns, and are not two halves
} ig_module;

typedef struct ig_attention_form {
    ig_module q, k, v, out;
    ig_module qkv;            // one matrix in place of the first three
    ig_module q_norm, k_norm; // over each head
    ig_module sinks;          // a vector [heads], with no suffix to its name
    bool whole_norms;         // those two are over all the heads together instead
    bool value_norm;          // each head of V has a norm without a weight
    bool keys_as_values;      // K's projection gives V too
    // It has no K or V, and takes those of the last layer with its own that slides if it does.
    bool borrows;
    int64_t heads, kv_heads, head_size;
    int64_t window;      // 0 sees every token; in a bidirectional model it reaches both ways
    double scale;        // of the scores, before any gain of the RoPE's
    const ig_rope *rope; // NULL rotates nothing
    // Queries are multiplied by 1 + growth * log(1 + floor(position / growth_period)).
    float growth;
    int64_t growth_period;
    bool gated; // each head of Q is followed by a gate, whose sigmoid multiplies the head's result
    float dropout; // on the weights of attention
} ig_attention_form;

static inline double ig_score_scale(const ig_attention_form *attention) {
    return attention->scale * (attention->rope ? attention->rope->score_scale : 1);
}

typedef struct ig_mlp_form {
    ig_module gate, up, down; // without a gate, the activation applies to `up`
    ig_module gate_up;        // one matrix in place of the first two
    int64_t width;
    ingot_activation activation;
    float dropout; // after the activation
} ig_mlp_form;

typedef struct ig_experts_form {
    ig_module router, gate_up, down;
    int64_t count, chosen, width; // of experts, of those for each token, and of each one's MLP
    ingot_activation activation;
    bool normalize;   // the weights of a token's experts add up to 1
    ig_module scales; // a vector with no suffix to its name, which then multiplies those weights
    ig_module
        shared_gate;    // a linear layer, whose sigmoid weights the layer's MLP as a shared expert
    float alpha, limit; // of ingot_clamped_swiglu, which interleaved gates and ups take
} ig_experts_form;

// The norms of an MLP and of experts that work side by side, as in Gemma 4.
typedef struct ig_side_by_side_form {
    ig_module before_mlp, after_mlp, before_experts, after_experts;
    ig_module before_router; // its weight has no suffix to its name
} ig_side_by_side_form;

// Per-layer embeddings. Each layer gets an input of its own for each token, made from a table and
// from the token's embedding, and gates it into the residual stream.
typedef struct ig_layer_input_form {
    int64_t width;                     // of a layer's input; 0 if the model has none
    ig_module table, projection, norm; // outside the layers
    ig_module gate, out;               // in each layer
} ig_layer_input_form;

// A short causal convolution, and the projections into and out of the block that has it.
typedef struct ig_conv_form {
    ig_module in, filter, out;
    int64_t channels, taps;
} ig_conv_form;

// The rest of Gated DeltaNet, whose convolution gives Q, K and V.
typedef struct ig_delta_form {
    ig_module gate, beta, step;    // linear layers
    ig_module step_bias, log_rate; // vectors, with no suffix to their names
    ig_module norm;                // over each head of the result; never has `gain_from_one`
    int64_t heads, key_heads, key_size, value_size;
    ingot_activation activation; // after the convolution
} ig_delta_form;

// Takes and gives [tokens, width]. The blocks are in blocks/.
struct ig_forward;
typedef ingot_tensor ig_block_fn(const struct ig_forward *pass, ingot_tensor x);

// x += scale * after(block(before(x))), where `before` and `after` are norms.
typedef struct ig_branch {
    ig_block_fn *block;
    ig_module before, after;
    float scale;
    float dropout;    // on what is added to x
    ig_module of_sum; // a norm of the sum, as in BERT
} ig_branch;

typedef struct ig_layer {
    ig_branch mixer, feed_forward;
    ig_branch own_input;    // optional
    ig_module output_scale; // a number that multiplies the layer's result, and is never trained
    ig_attention_form attention; // these are what the blocks read
    ig_mlp_form mlp;
    ig_experts_form experts;
    ig_side_by_side_form sides;
    ig_conv_form conv;
    ig_delta_form delta;
} ig_layer;

// Whether its mixer carries a state from token to token, and does not attend.
static inline bool ig_is_recurrent(const ig_layer *layer) {
    return layer->conv.taps > 0;
}

typedef enum ig_task { IG_TASK_GENERATE, IG_TASK_CLASSIFY, IG_TASK_EMBED } ig_task;
typedef enum ig_pooling_mode { IG_POOL_LAST, IG_POOL_FIRST, IG_POOL_MEAN } ig_pooling_mode;

// norm(activation(linear(dropout(x))))
typedef struct ig_head_layer {
    ig_module linear, norm;
    int64_t outputs; // 0 is the model's width
    ingot_activation activation;
    float dropout;
} ig_head_layer;

enum { IG_MOST_HEAD_LAYERS = 3 };

// What turns the hidden states of a text into one vector.
typedef struct ig_task_head {
    ig_pooling_mode pooling;
    ig_head_layer layers[IG_MOST_HEAD_LAYERS];
    size_t count;
    bool normalize; // to a length of 1
} ig_task_head;

static inline ig_module ig_head_module(const char *name, bool bias) {
    return (ig_module){name, .bias = bias, .of_task = true};
}

typedef struct ig_config {
    const struct ig_family *family;
    int64_t vocabulary, width, max_length;
    ingot_dtype dtype;   // that it says the weights have
    const char *dropout; // a key that asks for it, or NULL
    float init_scale;    // the spread of fresh weights

    bool multimodal;              // it is the text_config of a checkpoint that has other parts too
    ig_quantization quantization; // of the checkpoint

    const char *root;   // before every name but the head's; some checkpoints leave it out
    const char *prefix; // of a layer's names, before its number
    ig_module tokens, positions, final_norm, head;
    bool tied;       // the head is the token embedding
    bool transposed; // linear layers are stored [in, out], as Conv1D has them
    float embedding_scale, logit_scale;
    float logit_cap; // unless it is 0, the logits become cap * tanh(logits / cap)
    ig_layer_input_form layer_inputs;
    float router_loss; // the factor with which training adds ig_balancing_loss

    float eps;
    bool layer_norm;     // with a bias, in place of RMS norm
    bool unbiased_norms; // those have no bias after all
    bool gain_from_one;  // a norm multiplies by one plus its weight

    bool bidirectional;              // a token attends to later ones too
    ig_module types, embedding_norm; // the table of token types, and a norm before the first layer
    int64_t type_count;
    int64_t first_position; // the row of `positions` for a text's first token
    float embedding_dropout;

    ig_task task; // which head it has: `head`, or one of the next two
    ig_task_head classifier, embedder;
    int64_t padding_id; // of a classifier, or -1

    ig_rope rope, second_rope; // for the layers to point to
    ig_layer *layers;
    int64_t layer_count;
} ig_config;

static inline const ig_task_head *ig_task_head_of(const ig_config *config) {
    return config->task == IG_TASK_CLASSIFY ? &config->classifier : &config->embedder;
}

// The first recurrent layer, or if there is none, the last layer.
static inline const ig_layer *ig_first_recurrent_layer(const ig_config *config) {
    int64_t i = 0;
    while (i + 1 < config->layer_count && !ig_is_recurrent(&config->layers[i]))
        i++;
    return &config->layers[i];
}

// The layer whose keys and values `layer` attends over, which is mostly itself. NULL if there is
// none.
static inline const ig_layer *ig_keys_source(const ig_config *config, const ig_layer *layer) {
    for (int64_t i = layer - config->layers; i >= 0; i--) {
        const ig_attention_form *other = &config->layers[i].attention;
        if (!other->borrows && !other->window == !layer->attention.window)
            return &config->layers[i];
    }
    return NULL;
}

// Whether a text of this length has other RoPE frequencies than a short one, in all its tokens.
static inline bool ig_is_long_text(const ig_config *config, int64_t length) {
    return config->rope.switches && length > config->rope.short_length;
}

// Sequences can share the work on a common prefix unless a layer would need its state at the fork.
// The heads for other tasks than generation take each text's rows to lie side by side.
static inline bool ig_can_share_prefixes(const ig_config *config) {
    return !config->task && !ig_is_recurrent(ig_first_recurrent_layer(config));
}

// Refuses by name whatever the network would compute wrongly. Free `config` even then.
ingot_status ig_config_read(json_t *json, ig_config *config);
// The config.json of a multimodal checkpoint's text model alone, or else `json` itself.
// json_decref() it, even on failure.
ingot_status ig_config_of_text(json_t *json, json_t **text);
void ig_config_free(ig_config *config);

#endif
