// A model's forward pass, in public ops alone. Building it declares the weights.
#ifndef IG_MODEL_NETWORK_H
#define IG_MODEL_NETWORK_H

#include "ingot/decoding.h"
#include "model/adapter.h"

typedef struct ig_network {
    ig_config config;
    ig_adapter adapter;
    bool trainable;           // the adapter if there is one, else the model's own weights
    ingot_dtype stored_dtype; // of the matrices that are not trained
    bool quantized;           // the layers' linear weights are packed in NF4
    bool mxfp4;               // the experts are packed, in MXFP4
    json_t *spared;           // the names of those that are not, as an object's keys; optional
} ig_network;

// How a linear layer's or the experts' weight is packed, unless it is spared; NULL if it is not.
const ingot_nf4_desc *ig_packing_of(const ig_network *network, const ig_weight *weight);

// What the layers remember of the tokens of earlier passes. A generator owns it.
typedef struct ig_memory {
    // For each layer, [pages, INGOT_PAGE_TOKENS * ig_remembered_width] in the compute type.
    ingot_buffer *const *caches;
    ingot_pages pages; // where this pass's tokens and their sequences are
    // For each layer and each ig_state_kind, f32 [slots, ig_state_size]; NULL where that is 0.
    ingot_buffer *const *states;
    ingot_tensor slots; // of this pass's tokens, as in ingot_sequences
    ingot_tensor
        in_long_text; // i32 [tokens]: 1 where ig_is_long_text holds for the sequence so far
} ig_memory;

typedef enum ig_state_kind { IG_CONV_STATE, IG_DELTA_STATE, IG_STATE_KINDS } ig_state_kind;

// How many numbers a layer remembers of each sequence, whatever its length.
int64_t ig_state_size(const ig_layer *layer, ig_state_kind kind);
// How many numbers a layer remembers of each token.
int64_t ig_remembered_width(const ig_layer *layer);

// What the routers of a pass gave each expert, summed over tokens and layers.
typedef struct ig_router_load {
    ingot_tensor copies; // f32 [tokens]: how many sequences have each row; 0 for padding
    ingot_tensor choices, probabilities; // [experts]; absent until a layer adds to them
    int64_t layers;
} ig_router_load;

// The Switch Transformer's loss, over all layers together as in transformers. It is k where each
// token's k choices are spread evenly, and more where they are not.
ingot_tensor ig_balancing_loss(const ig_router_load *load);

// What the layers of a pass hand to later ones, besides the residual stream.
typedef struct ig_handed_on {
    ingot_tensor keys[2], values[2];           // the latest of a full layer, and of a sliding one
    ingot_tensor layer_inputs[IG_MOST_LAYERS]; // each layer's part of the embedding's projection
    ingot_tensor frequencies;                  // of each token, where LongRoPE may switch
} ig_handed_on;

#define IG_START_PREFIX "start/"

// One pass through a network. Every tensor is i32 [tokens].
typedef struct ig_forward {
    const ig_network *network;
    ingot_params *params;
    ingot_graph *graph; // of `params`
    ingot_tensor ids;
    ingot_tensor positions; // without a memory, sequences lie end to end and each counts from 0
    int64_t longest;        // of those sequences; 0 if that is not known
    bool trees;             // they share prefixes, as ingot_attention_desc describes
    bool training;          // apply dropout
    int64_t recomputed_layers, recomputed_mlps, chunk_tokens; // as in ingot_savings

    // Read frozen copies of the trained weights, named with IG_START_PREFIX, for the caller to
    // fill.
    bool from_start;

    const ig_memory *memory; // optional
    ingot_tensor picked;     // [n]: the only tokens whose results are wanted; optional
    ingot_tensor type_marks; // labels, as data/texts.h has them; if absent, every type id is 0
    ig_router_load *load;    // optional

    // For the blocks.
    ig_manifest *manifest; // takes each weight as it is declared; optional
    ingot_status *status;  // with a manifest, takes a failure to grow it
    const ig_layer *layer; // that is being built; NULL outside the layers
    ig_handed_on *handed;
} ig_forward;

// Each token's state after the final norm, [tokens, width].
ingot_tensor ig_network_hidden(const ig_forward *pass);
// The logits of each token's successor, [tokens, vocabulary].
ingot_tensor ig_network_logits(const ig_forward *pass, ingot_tensor hidden);

// Declares every weight, and tells the store which of them one matmul can serve. With a
// `manifest`, it declares them as they are without quantization, and lists them there.
ingot_status ig_network_declare(const ig_network *network, ingot_params *params,
                                ig_manifest *manifest);

#endif
