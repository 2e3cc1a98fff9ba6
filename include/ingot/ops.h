// The ops. PyTorch defines their meanings, and each is differentiable wherever that means
// something. A negative axis counts from the end.
//
// Types follow torch.autocast: products and attention compute in, and give, the store's precision;
// norms, sums, losses and rows gathered from a parameter give f32; other ops give the wider of
// their operands' types.
#ifndef INGOT_OPS_H
#define INGOT_OPS_H

#include "ingot/graph.h"

INGOT_BEGIN_DECLS

// Arithmetic, with broadcasting.

INGOT_API ingot_tensor ingot_add(ingot_tensor a, ingot_tensor b);
INGOT_API ingot_tensor ingot_sub(ingot_tensor a, ingot_tensor b);
INGOT_API ingot_tensor ingot_mul(ingot_tensor a, ingot_tensor b);
INGOT_API ingot_tensor ingot_div(ingot_tensor a, ingot_tensor b);
INGOT_API ingot_tensor ingot_scale(ingot_tensor x, float factor);
INGOT_API ingot_tensor ingot_cast(ingot_tensor x, ingot_dtype dtype);

// Activations.

typedef enum ingot_activation {
    INGOT_IDENTITY = 0,
    INGOT_RELU,
    INGOT_GELU,      // exact, by the error function
    INGOT_GELU_TANH, // the tanh approximation, as in GPT-2
    INGOT_SILU,
    INGOT_SIGMOID,
    INGOT_TANH,
} ingot_activation;

INGOT_API ingot_tensor ingot_activate(ingot_tensor x, ingot_activation activation);

// Reductions.

// Sums over one axis, which leaves the shape.
INGOT_API ingot_tensor ingot_sum(ingot_tensor x, int axis);

// Products.

typedef struct ingot_matmul_desc {
    bool transpose_a, transpose_b; // of the last two axes
    ingot_tensor bias;             // [n], added to every row; optional
    INGOT_RESERVED;
} ingot_matmul_desc;

// a [..., m, k] times b [k, n], or times b [..., k, n] with the same leading axes.
INGOT_API ingot_tensor ingot_matmul(ingot_tensor a, ingot_tensor b, const ingot_matmul_desc *desc);
// x [..., in] times the transpose of weight [out, in], plus the optional bias [out].
INGOT_API ingot_tensor ingot_linear(ingot_tensor x, ingot_tensor weight, ingot_tensor bias);

// Norms over the last axis. `gain` and `bias` have that axis's size and are optional.

INGOT_API ingot_tensor ingot_layer_norm(ingot_tensor x, ingot_tensor gain, ingot_tensor bias,
                                        float eps);
INGOT_API ingot_tensor ingot_rms_norm(ingot_tensor x, ingot_tensor gain, float eps);

// Shapes.

// One size may be -1, to be worked out.
INGOT_API ingot_tensor ingot_reshape(ingot_tensor x, ingot_shape shape);
// Cuts an axis into `count` parts of the given sizes, which must add up to it.
INGOT_API void ingot_split(ingot_tensor x, int axis, const int64_t *sizes, size_t count,
                           ingot_tensor *parts);
INGOT_API ingot_tensor ingot_slice(ingot_tensor x, int axis, int64_t start, int64_t size);
INGOT_API ingot_tensor ingot_concat(const ingot_tensor *parts, size_t count, int axis);
// The rows of table [n, width] at the i32 `ids` [...], as [..., width]. Writing an id outside the
// table to an input is an error; such an id computed on the device gives a row of NaN.
INGOT_API ingot_tensor ingot_gather_rows(ingot_tensor table, ingot_tensor ids);

// Attention. Heads lie side by side on the last axis, as projections give them:
// [tokens, heads * head_size], or [batch, tokens, heads * head_size].

typedef struct ingot_rope_desc {
    int64_t head_size; // even
    float base;        // 0 is 10,000
    // Radians a position for each of the head_size / 2 pairs, in place of `base`; optional.
    const float *frequencies;
    bool neighbours; // pair columns 2i and 2i + 1, not i and i + head_size / 2
    INGOT_RESERVED;
} ingot_rope_desc;

// Rotates each head of x by its token's position. `positions` is i32, with x's shape less its
// last axis, or [tokens] for every item of a batch.
INGOT_API ingot_tensor ingot_rope(ingot_tensor x, ingot_tensor positions,
                                  const ingot_rope_desc *desc);

typedef struct ingot_attention_desc {
    int64_t heads;  // of the queries; keys and values may have any divisor of it
    float scale;    // of the scores; 0 is 1 / sqrt(head_size)
    bool causal;    // query i sees keys up to i, or up to its position in a cache
    int64_t window; // with `causal`, and only the last `window` of those; 0 is all
    // At most one of the next three, each i32 and given at run time.
    // [tokens]: each token's position in its own sequence, where sequences lie end to end and each
    // counts up from 0. They never see each other. Needs `causal` and no batch axis.
    ingot_tensor packed_positions;
    // [queries], never decreasing: keys and values are a cache whose row i holds position i, and
    // these are the queries' positions. Needs `causal` and no batch axis.
    ingot_tensor cache_positions;
    // [batch]: how many of each item's keys are real.
    ingot_tensor key_lengths;
    INGOT_RESERVED;
} ingot_attention_desc;

// Scaled dot-product attention, of q's shape. A query that sees no key gives zeros.
INGOT_API ingot_tensor ingot_attention(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                                       const ingot_attention_desc *desc);

// Losses.

#define INGOT_IGNORE_LABEL (-100)

typedef enum ingot_reduction {
    INGOT_REDUCE_MEAN = 0, // over the labels that count; 0 if there are none
    INGOT_REDUCE_SUM,
} ingot_reduction;

// Cross-entropy of logits [..., classes] against i32 labels [...], skipping INGOT_IGNORE_LABEL.
// Where the logits come from a product and have no other use, they are never held whole, and
// rows with a skipped label cost almost nothing.
INGOT_API ingot_tensor ingot_cross_entropy(ingot_tensor logits, ingot_tensor labels,
                                           ingot_reduction reduction);

// State.

// Stores values [n, width] in the distinct i32 `rows` [n] of a state parameter [capacity, width],
// skipping rows outside it, and returns the state's new value. It runs after every reader of the
// old value, whether or not the result is used. No gradient flows through it.
INGOT_API ingot_tensor ingot_assign_rows(ingot_tensor state, ingot_tensor rows,
                                         ingot_tensor values);

INGOT_END_DECLS

#endif
