// What a debug plan adds to lowering: guards around its memory, and checks after each step.
#ifndef IG_GRAPH_DEBUG_H
#define IG_GRAPH_DEBUG_H

#include "graph/lower.h"

// Widens a new block by a guard at each end, and gives its view between them.
ig_view ig_fence(ig_emitter *emitter, ig_view whole);
// Follows the node being lowered, whose launches start at `first`, with checks of the guards of
// what they wrote, and a search for NaN in its outputs.
void ig_check_node(ig_emitter *emitter, size_t first);

#endif
