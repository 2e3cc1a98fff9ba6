// A model family: how its config.json describes its layers, and how llama.cpp knows it.
//
// Each is a file in families/, which defines the ig_family named ig_family_FILE. A family starts
// from Llama's description, which config.c reads, and changes what differs.
#ifndef IG_MODEL_FAMILY_H
#define IG_MODEL_FAMILY_H

#include "formats/gguf.h"
#include "model/manifest.h"

// The keys of config.json that families spell differently. NULL is Llama's spelling.
typedef struct ig_config_keys {
    const char *width, *layers, *heads, *mlp_width, *max_length, *eps, *activation;
} ig_config_keys;

// What a GGUF file is about to say of a model, for its family to amend.
typedef struct ig_gguf_network {
    ig_gguf_keys *keys;
    double score_scale;     // that llama.cpp will use; the queries' weights take any difference
    bool has_windows;       // the family has described them; otherwise they limit the context
    bool plain_second_rope; // the keys of RoPE's scaling do not reach layers with the second RoPE
    const char *refusal;    // a setting that GGUF cannot describe
} ig_gguf_network;

typedef struct ig_gguf_form {
    const char *architecture;
    ingot_activation activation; // the only one that llama.cpp has for it
    bool takes_biases;           // on attention
    bool neighbour_pairs;        // RoPE turns columns 2i and 2i + 1 of a head, not i and i + half
    bool takes_rope_table;       // a tensor of frequencies, which can hold any scaling
    void (*describe)(const ig_config *config, ig_gguf_network *network); // optional
    bool kv_heads_by_layer; // as a list, in which 0 marks a recurrent layer
    bool needs_rope_table;  // even for a RoPE without scaling
    // Optional. It may write a layer's weight as llama.cpp wants it, and tells whether it did.
    bool (*convert)(const ig_config *config, const ig_weight *weight, const float *from, float *to);
    bool plain_yarn; // its files leave YaRN's gain to llama.cpp, and let it round the ramp's ends
} ig_gguf_form;

typedef struct ig_family {
    const char *type;         // config.json's model_type
    const char *architecture; // the class in transformers
    // What transformers takes for the keys that config.json omits. num_key_value_heads and head_dim
    // are read only if they are here, since a class that lacks a key ignores it.
    const char *defaults;
    ig_config_keys keys;
    // Both are optional, and get config.json over the defaults. A mistake sticks to `settings`.
    void (*describe_model)(ig_settings *settings, ig_config *config);
    void (*describe_layer)(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer);
    // Optional. It rewrites a form of config.json that transformers misreads, before Ingot reads
    // it. A saved model then has the new form.
    ingot_status (*amend)(json_t *json);
    const char *multimodal; // a model_type that has this family as its text_config; optional
    bool encoder;           // it has no language model, and trains with its own dropout
    bool overflows_f16;
    bool mxfp4;        // a checkpoint may hold its experts in MXFP4
    bool partial_rope; // its attention follows partial_rotary_factor
    bool long_rope;    // its RoPE may be LongRoPE, for which "su" and "yarn" are older names
    ig_gguf_form gguf;
} ig_family;

#define IG_JSON(...) #__VA_ARGS__

// What several families have in common.

// Refuses sizes that do not fit together. `key` is that of the number of heads.
void ig_check_heads(ig_settings *settings, const char *key, const ig_attention_form *attention);
ingot_activation ig_read_activation(ig_settings *settings, const char *key);
float ig_setting_dropout(ig_settings *settings, const char *key, float fallback);
// Has attention look both ways. The model embeds by its mean state, unless its files say otherwise.
void ig_make_encoder(ig_config *config);
void ig_set_attention_bias(ig_attention_form *attention, bool bias);
void ig_set_mlp_bias(ig_mlp_form *mlp, bool bias);
void ig_add_head_norms(ig_attention_form *attention);
// Gemma's norms, before and after each block.
void ig_add_sandwich_norms(ig_layer *layer);
// The entry of layer_types for layer `index`, or `otherwise` if there is no such list.
const char *ig_layer_type(ig_settings *settings, const ig_config *config, int64_t index,
                          const char *otherwise);
// Whether such an entry is full_attention. It refuses any other.
bool ig_is_full_attention(ig_settings *settings, const char *type);
// Whether that entry is sliding_attention and not full_attention. It refuses any other.
bool ig_is_sliding(ig_settings *settings, const ig_config *config, int64_t index, bool otherwise);
// sliding_window if the layer slides and use_sliding_window is set, as in Qwen; else 0.
int64_t ig_optional_window(ig_settings *settings, bool sliding);
// Reads a RoPE for the full layers and a second one for the sliding layers. The two bases serve
// where rope_parameters has none.
void ig_read_layer_ropes(ig_settings *settings, ig_config *config, double full_theta,
                         double sliding_theta);
// Gives a sliding layer its window and the second RoPE.
void ig_make_sliding(ig_settings *settings, const ig_config *config, ig_attention_form *attention);
// Adds GGUF's keys for layers that all slide but each nth, and gives n. It refuses other orders.
int64_t ig_describe_sliding_layers(const ig_config *config, ig_gguf_network *network);

// For a family with experts: has training add the router's loss, if config.json asks for it.
void ig_read_router_loss(ig_settings *settings, ig_config *config);
// Makes the layer's MLP a mixture of Qwen's form. `count` and `width` are keys of config.json.
void ig_add_experts(ig_settings *settings, const char *count, const char *width, ig_layer *layer);
// Adds GGUF's keys for the experts of the first layer.
void ig_describe_experts(const ig_config *config, ig_gguf_network *network);

// Qwen3.5's mixers, which its mixtures of experts have too.
void ig_describe_qwen3_5_layer(ig_settings *settings, const ig_config *config, int64_t index,
                               ig_layer *layer);
void ig_describe_qwen3_5_gguf(const ig_config *config, ig_gguf_network *network);
bool ig_convert_qwen3_5_weight(const ig_config *config, const ig_weight *weight, const float *from,
                               float *to);

#endif
