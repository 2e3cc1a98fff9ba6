// The one list of a model's weights, which building its network fills in. Loading, adapters, saving
// and export all read it.
#ifndef IG_MODEL_MANIFEST_H
#define IG_MODEL_MANIFEST_H

#include "base/memory.h"
#include "model/config.h"

#include <string.h>

enum { IG_WEIGHT_NAME_SIZE = 160 };

typedef enum ig_weight_role {
    IG_WEIGHT_TOKENS, // a row for each token: the embedding or the head
    IG_WEIGHT_BAND,   // one layer's columns of the table of per-layer embeddings; see pieces.h
    IG_WEIGHT_POSITIONS,
    IG_WEIGHT_LINEAR,  // the matrix of a linear layer, which an adapter may change and NF4 may hold
    IG_WEIGHT_EXPERTS, // [experts, out, in]; likewise
    IG_WEIGHT_ROUTER,
    IG_WEIGHT_GAIN, // of a norm
    IG_WEIGHT_BIAS,
    IG_WEIGHT_PLAIN,   // any other small weight, such as a convolution's
    IG_WEIGHT_FIXED,   // a buffer in transformers, which is never trained
    IG_WEIGHT_ADAPTER, // exists only in an adapter
} ig_weight_role;

typedef struct ig_weight {
    char name[IG_WEIGHT_NAME_SIZE]; // in transformers, and in the store
    ig_weight_role role;
    ingot_param_desc desc;   // as it is without quantization
    bool transposed;         // a matrix that is stored [in, out]
    const ig_module *module; // that it belongs to, with its name in GGUF
    int64_t layer;           // -1 outside the layers
} ig_weight;

// In the order in which the network uses them, so the token embedding is first.
typedef IG_ARRAY(ig_weight) ig_manifest;

// NULL if there is none.
static inline const ig_weight *ig_manifest_find(const ig_manifest *manifest, const char *name) {
    for (size_t i = 0; i < manifest->count; i++)
        if (!strcmp(manifest->items[i].name, name))
            return &manifest->items[i];
    return NULL;
}

static inline size_t ig_weight_count(const ig_weight *weight) {
    return (size_t)ingot_shape_count(weight->desc.shape);
}

#define IG_EACH_WEIGHT(weight, manifest)                                                           \
    for (const ig_weight *(weight) = (manifest)->items, *end_ = (weight) + (manifest)->count;      \
         (weight) < end_; (weight)++)

#endif
