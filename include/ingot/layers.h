// Layers: functions that find or make their parameters, "NAME.weight" and "NAME.bias", with
// PyTorch's layouts and initial values. Calling one twice with one name shares the parameters.
#ifndef INGOT_LAYERS_H
#define INGOT_LAYERS_H

#include "ingot/ops.h"

INGOT_BEGIN_DECLS

typedef struct ingot_dense_desc {
    int64_t outputs;
    ingot_activation activation;
    bool no_bias;
    INGOT_RESERVED;
} ingot_dense_desc;

// torch.nn.Linear, then the activation.
INGOT_API ingot_tensor ingot_dense(ingot_tensor x, const char *name, const ingot_dense_desc *desc);

typedef struct ingot_embedding_desc {
    int64_t rows, width;
    INGOT_RESERVED;
} ingot_embedding_desc;

// torch.nn.Embedding.
INGOT_API ingot_tensor ingot_embedding(ingot_tensor ids, const char *name,
                                       const ingot_embedding_desc *desc);

typedef struct ingot_norm_desc {
    bool rms;  // torch.nn.RMSNorm, which has no bias, rather than torch.nn.LayerNorm
    float eps; // must be positive; 0 is 1e-5
    INGOT_RESERVED;
} ingot_norm_desc;

// A norm over the last axis, with its gain and bias.
INGOT_API ingot_tensor ingot_norm(ingot_tensor x, const char *name, const ingot_norm_desc *desc);

INGOT_END_DECLS

#endif
