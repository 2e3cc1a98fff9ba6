// The ops that `ingot bench ops` times: one or two from each family that memory bounds.
#ifndef CLI_BENCH_OP_CASES_H
#define CLI_BENCH_OP_CASES_H

#include "ingot/ingot.h"

enum {
    MOST_OPERANDS = 4,
    SIZE_STEP = 64, // divides the rows and the columns
};

// The tensors that a case has made to read. They are parameters with random values.
typedef struct operands {
    ingot_graph *graph;
    int64_t rows, columns; // of a large tensor
    ingot_dtype dtype;     // likewise
    ingot_tensor items[MOST_OPERANDS];
    size_t count;
    ingot_tensor ids; // if present, an input to fill with numbers below `id_bound`
    uint32_t id_bound;
} operands;

// What the backward pass has to read besides the result's gradient.
typedef enum backward_kind {
    NO_BACKWARD = 0, // there is none, or it moves nothing
    READS_NOTHING,
    READS_OPERANDS,
    READS_RESULT,
    WITH_FORWARD, // one pass over the operands gives the result too
} backward_kind;

typedef struct op_case {
    const char *name; // NULL after the last
    ingot_tensor (*apply)(operands *from, int variant);
    backward_kind backward;
    int variant;
    bool backward_only; // in a network, a product does the forward pass
} op_case;

extern const op_case op_cases[];

ingot_tensor random_tensor(ingot_graph *graph, const char *name, ingot_dtype dtype,
                           ingot_shape shape);

#endif
