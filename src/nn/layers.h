// What layers share.
#ifndef IG_NN_LAYERS_H
#define IG_NN_LAYERS_H

#include "ingot/layers.h"
#include "ops/ops.h"

// As ig_enter, and checks the layer's name.
ingot_graph *ig_enter_layer(const char *kind, ingot_tensor x, const char *name);

#endif
