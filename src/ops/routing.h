// What the grouped matmul needs of the routes that routing.c makes.
#ifndef IG_OPS_ROUTING_H
#define IG_OPS_ROUTING_H

#include "ops/ops.h"

typedef struct ig_routes {
    uint32_t tokens, k, experts;
    uint32_t tile; // each expert's rows start at a multiple of it
    uint32_t rows; // enough for any choices
} ig_routes;

// The outputs of a route. The public tensor is the first, and leads to the others.
enum { IG_RANGES, IG_PLACES, IG_SOURCES };

// The sizes of `routes`. NULL, with a refusal for `op`, unless ingot_route gave that tensor.
const ig_routes *ig_check_routes(const char *op, ingot_tensor routes);
// Whether x is a floating matrix of so many rows.
bool ig_check_rows(const char *op, const char *what, ingot_tensor x, uint32_t rows);

#endif
