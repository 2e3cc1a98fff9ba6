// The ops. Each means what it does in PyTorch, and is differentiable unless that makes no sense or
// its comment says otherwise. A negative axis counts from the end.
//
// Types follow torch.autocast. Matmuls and attention compute in the store's precision, and give
// that type. exp, log, pow, softplus, softmax, sums, norms other than batch norm, losses and rows
// gathered from a parameter give f32. Other ops give the wider of their operands' types.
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
INGOT_API ingot_tensor ingot_minimum(ingot_tensor a, ingot_tensor b);
INGOT_API ingot_tensor ingot_maximum(ingot_tensor a, ingot_tensor b);

typedef enum ingot_comparison {
    INGOT_EQUAL = 0,
    INGOT_NOT_EQUAL,
    INGOT_LESS,
    INGOT_LESS_EQUAL,
    INGOT_GREATER,
    INGOT_GREATER_EQUAL,
} ingot_comparison;

// Gives f32 ones where the comparison holds and zeros elsewhere. Two i32 operands are compared
// exactly. An i32 beside a floating operand is first converted to f32.
INGOT_API ingot_tensor ingot_compare(ingot_tensor a, ingot_comparison how, ingot_tensor b);
// Gives `a` where the condition is not zero, and `b` elsewhere. The element that is not selected
// may be anything, even NaN.
INGOT_API ingot_tensor ingot_where(ingot_tensor condition, ingot_tensor a, ingot_tensor b);

// Functions of one tensor.

// A cast to i32 truncates toward zero.
INGOT_API ingot_tensor ingot_cast(ingot_tensor x, ingot_dtype dtype);
INGOT_API ingot_tensor ingot_neg(ingot_tensor x);
INGOT_API ingot_tensor ingot_abs(ingot_tensor x);
INGOT_API ingot_tensor ingot_exp(ingot_tensor x);
INGOT_API ingot_tensor ingot_log(ingot_tensor x);
INGOT_API ingot_tensor ingot_sqrt(ingot_tensor x);
INGOT_API ingot_tensor ingot_pow(ingot_tensor x, float exponent);
// Accurate for angles up to 1e5 radians.
INGOT_API ingot_tensor ingot_sin(ingot_tensor x);
INGOT_API ingot_tensor ingot_cos(ingot_tensor x);
INGOT_API ingot_tensor ingot_clip(ingot_tensor x, float low, float high);

// Activations.

typedef enum ingot_activation {
    INGOT_IDENTITY = 0,
    INGOT_RELU,
    INGOT_GELU,      // exact, by the error function
    INGOT_GELU_TANH, // the tanh approximation, as in GPT-2
    INGOT_SILU,
    INGOT_SIGMOID,
    INGOT_TANH,
    INGOT_SOFTPLUS,
    INGOT_LEAKY_RELU, // with a slope of 0.01
    INGOT_ELU,        // with an alpha of 1
} ingot_activation;

INGOT_API ingot_tensor ingot_activate(ingot_tensor x, ingot_activation activation);
INGOT_API ingot_tensor ingot_leaky_relu(ingot_tensor x, float slope);
INGOT_API ingot_tensor ingot_elu(ingot_tensor x, float alpha);
// silu(gate) * up.
INGOT_API ingot_tensor ingot_swiglu(ingot_tensor gate, ingot_tensor up);
// gpt-oss's gated activation, which halves the last axis. There each gate is followed by its `up`.
// The gate is held to at most `limit` and `up` to within it, and the result is
// gate * sigmoid(alpha * gate) * (up + 1).
INGOT_API ingot_tensor ingot_clamped_swiglu(ingot_tensor x, float alpha, float limit);
// The softmax of x / temperature. The temperature must be positive.
INGOT_API ingot_tensor ingot_softmax(ingot_tensor x, int axis, float temperature);
INGOT_API ingot_tensor ingot_log_softmax(ingot_tensor x, int axis, float temperature);

// Reductions.

typedef struct ingot_axes {
    int count; // or -1 for all
    int axes[INGOT_MAX_RANK];
    bool keep; // keep the reduced axes with size 1, as keepdim does
} ingot_axes;

// clang-format off
#define INGOT_AXES_(keep, ...) \
    INGOT_LITERAL_(ingot_axes, INGOT_RANK_OF_(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}, keep)
#define INGOT_AXES(...) INGOT_AXES_(false, __VA_ARGS__)
#define INGOT_KEPT_AXES(...) INGOT_AXES_(true, __VA_ARGS__)
#define INGOT_ALL_AXES INGOT_LITERAL_(ingot_axes, -1, {0}, false)
// clang-format on

INGOT_API ingot_tensor ingot_sum(ingot_tensor x, ingot_axes axes);
INGOT_API ingot_tensor ingot_mean(ingot_tensor x, ingot_axes axes);
// As torch.amax and torch.amin: ties share the gradient.
INGOT_API ingot_tensor ingot_max(ingot_tensor x, ingot_axes axes);
INGOT_API ingot_tensor ingot_min(ingot_tensor x, ingot_axes axes);
// The i32 index of the first maximum, counting through the axes in row-major order.
INGOT_API ingot_tensor ingot_argmax(ingot_tensor x, ingot_axes axes);
// The dot product of two tensors of the same shape.
INGOT_API ingot_tensor ingot_dot(ingot_tensor a, ingot_tensor b);

// Matmuls.

typedef struct ingot_matmul_desc {
    bool transpose_a, transpose_b; // these swap the last two axes
    ingot_tensor bias;             // [n], added to every row; optional
    INGOT_RESERVED;
} ingot_matmul_desc;

// a [..., m, k] times b [k, n], or times b [..., k, n] with the same leading axes.
INGOT_API ingot_tensor ingot_matmul(ingot_tensor a, ingot_tensor b, const ingot_matmul_desc *desc);
// x [..., in] times the transpose of weight [out, in], plus the optional bias [out].
INGOT_API ingot_tensor ingot_linear(ingot_tensor x, ingot_tensor weight, ingot_tensor bias);

// Mixtures of experts. Each token chooses k experts, its row is copied for each choice, and the
// copies are sorted by expert. No token is dropped, however uneven the choices are.

// torch.topk on the last axis: the `k` largest elements, from the largest down. `indices`, unless
// NULL, receives their i32 places. Equal elements keep their order, and NaN is the largest. The
// work is k passes over each row, so it suits a small k.
INGOT_API ingot_tensor ingot_top_k(ingot_tensor x, int64_t k, ingot_tensor *indices);
// Sorts the i32 `choices` [tokens, k], each below `experts`, and gives the routes that the next
// three ops take. As a tensor they are i32 [experts, 2]: each expert's first row, and one past its
// last. An expert's rows are in the order of their tokens, and some rows of padding may follow
// them. A choice out of range is treated as an id is by ingot_gather_rows.
INGOT_API ingot_tensor ingot_route(ingot_tensor choices, int64_t experts);
// x [tokens, width] as sorted rows [rows, width], whose number depends only on the shapes. The
// padding is zeros.
INGOT_API ingot_tensor ingot_dispatch(ingot_tensor x, ingot_tensor routes);

typedef struct ingot_grouped_matmul_desc {
    bool transpose;    // the matrices are [experts, n, k], as the weights of linear layers are
    ingot_tensor bias; // optional: [experts, n], of which each row takes its own expert's
    INGOT_RESERVED_LESS(2);
} ingot_grouped_matmul_desc;

// Each of the sorted rows [rows, k] times its own expert's matrix, of matrices [experts, k, n]. The
// padding must be finite. The result's is unspecified, so a loss may read it only through
// ingot_combine.
INGOT_API ingot_tensor ingot_grouped_matmul(ingot_tensor rows, ingot_tensor matrices,
                                            ingot_tensor routes,
                                            const ingot_grouped_matmul_desc *desc);
// Adds up each token's sorted rows, times the optional `weights` [tokens, k]: [tokens, width].
INGOT_API ingot_tensor ingot_combine(ingot_tensor rows, ingot_tensor routes, ingot_tensor weights);

// torch.linalg.eigh, computed in f32 at any precision. It reads the lower triangle of the symmetric
// matrix [n, n], and gives the eigenvalues [n] in ascending order. `vectors`, unless NULL, receives
// the unit eigenvectors as the columns of [n, n], each with its largest element positive. There is
// no gradient. After a run that met NaN or infinity, ingot_read gives INGOT_ERROR_NUMERIC.
INGOT_API ingot_tensor ingot_symmetric_eigen(ingot_tensor matrix, ingot_tensor *vectors);

// NF4: 4-bit codes, with a scale for each block of elements in row-major order. They are packed in
// an i32 vector, which may be a frozen parameter. Its bytes are bitsandbytes' arrays, each padded
// to whole words. The codes come first, two to a byte, and then `absmax` in f32. If the scales are
// quantized, `absmax` is in bytes, and the f32 `nested_offset` and `nested_absmax` follow it.

// MXFP4, of the Open Compute Project, has blocks of 32 floats of four bits, low nibble first, and a
// byte for each block's power of two. It is packed like NF4 with quantized scales, whose
// `nested_offset` is 0 and whose `nested_absmax` is all ones.
enum { INGOT_NF4 = 0, INGOT_MXFP4 = 1 };

typedef struct ingot_nf4_desc {
    int64_t block_size;   // 0 is 64; powers of two from 16 on are quickest to read
    bool low_first;       // a byte's first code is its low nibble, unlike in bitsandbytes
    bool quantize_scales; // to 8 bits, in groups of 256: QLoRA's double quantization
    int64_t format;       // INGOT_NF4, or INGOT_MXFP4, which has none of the options above
    INGOT_RESERVED_LESS(1);
} ingot_nf4_desc;

// The length of the vector that packs `shape`; -1 if that or the options are invalid.
INGOT_API int64_t ingot_nf4_words(ingot_shape shape, const ingot_nf4_desc *desc);
// Gives the same bits on every device. A block that holds NaN or infinity dequantizes to values
// that are not finite, and with quantized scales all blocks do. No gradient flows through it.
INGOT_API ingot_tensor ingot_quantize_nf4(ingot_tensor x, const ingot_nf4_desc *desc);
// Gives the f32 values, for the shape and options that they were packed with. If the result is a
// matmul's weight or second operand, it is never kept: each matmul, forward or backward, reads the
// codes.
INGOT_API ingot_tensor ingot_dequantize_nf4(ingot_tensor packed, ingot_shape shape,
                                            const ingot_nf4_desc *desc);

// Convolution and pooling, of images [batch, channels, height, width] or of sequences [batch,
// channels, length]. Each pair of options is {height, width}, and a sequence uses the first. Give
// both for an image: a stride of {2} is 2 vertically, but the default horizontally.

typedef struct ingot_window_desc {
    int64_t stride[2];   // 0 is 1 for a convolution, and the window's size for pooling
    int64_t padding[2];  // at both ends
    int64_t dilation[2]; // 0 is 1
    // For convolutions only.
    int64_t groups;            // 0 is 1
    int64_t output_padding[2]; // for a transposed convolution
    INGOT_RESERVED;
} ingot_window_desc;

// The weight is [out, in / groups, window...], and the optional bias [out]. A single image
// [height, width] may also be filtered with a weight [height, width].
INGOT_API ingot_tensor ingot_convolve(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                                      const ingot_window_desc *desc);
// The weight is [in, out / groups, window...].
INGOT_API ingot_tensor ingot_convolve_transposed(ingot_tensor x, ingot_tensor weight,
                                                 ingot_tensor bias, const ingot_window_desc *desc);
// `window` has a size for each axis after the channels. Padding counts in an average, as zeros.
INGOT_API ingot_tensor ingot_max_pool(ingot_tensor x, ingot_shape window,
                                      const ingot_window_desc *desc);
INGOT_API ingot_tensor ingot_average_pool(ingot_tensor x, ingot_shape window,
                                          const ingot_window_desc *desc);
// Nearest-neighbour upsampling. `scales` has a factor for each axis after the channels.
INGOT_API ingot_tensor ingot_upsample(ingot_tensor x, ingot_shape scales);

// Norms over the last axis. `gain` and `bias` have that axis's size and are optional.

INGOT_API ingot_tensor ingot_layer_norm(ingot_tensor x, ingot_tensor gain, ingot_tensor bias,
                                        float eps);
INGOT_API ingot_tensor ingot_rms_norm(ingot_tensor x, ingot_tensor gain, float eps);

// Norms of x [batch, channels, ...], whose optional `gain` and `bias` are [channels].

INGOT_API ingot_tensor ingot_group_norm(ingot_tensor x, int64_t groups, ingot_tensor gain,
                                        ingot_tensor bias, float eps);

typedef struct ingot_batch_norm_desc {
    ingot_tensor mean, variance; // state parameters [channels]; optional when training
    bool training;               // use the batch's statistics, and update the running ones
    float momentum;              // the batch's share in an update; 0 means 0.1, as in PyTorch
    INGOT_RESERVED;
} ingot_batch_norm_desc;

// A NULL desc stands for training without running statistics. To train and leave the statistics as
// they are, omit `mean` and `variance`.
INGOT_API ingot_tensor ingot_batch_norm(ingot_tensor x, ingot_tensor gain, ingot_tensor bias,
                                        float eps, const ingot_batch_norm_desc *desc);

// Recurrence.

typedef enum ingot_cell {
    INGOT_CELL_LSTM = 0, // gates i, f, g, o
    INGOT_CELL_GRU,      // gates r, z, n
    INGOT_CELL_TANH,
} ingot_cell;

// Each tensor is [batch, hidden]. In an initial state, an absent one means zeros. Only an LSTM has
// `cell`.
typedef struct ingot_cell_state {
    ingot_tensor hidden, cell;
} ingot_cell_state;

// Runs a cell over `projected` [steps, batch, gates * hidden], which is the inputs times their
// weight plus their bias. `weight` [gates * hidden, hidden] and the optional `bias` apply to the
// hidden state. Gives every step's hidden state, [steps, batch, hidden]. `state`, unless NULL,
// holds the initial state and receives the final one. It computes in f32 at any precision.
INGOT_API ingot_tensor ingot_recur(ingot_cell cell, ingot_tensor projected, ingot_tensor weight,
                                   ingot_tensor bias, ingot_cell_state *state);

// How the tokens of the next two ops, which are the rows of their operands, form sequences.
typedef struct ingot_sequences {
    // i32 [tokens]: each token's position in its sequence. Sequences lie end to end, and nothing
    // passes from one to the next. If it is absent, all tokens are one sequence.
    ingot_tensor positions;
    // Optional, for generation: f32 [slots, n], with n as the op says. A sequence that starts past
    // position 0 continues from its slot's state, and each leaves its new state there. The op then
    // has no gradient, and changes the buffer as ingot_to_buffer does.
    ingot_buffer *states;
    // With `states`, i32 [tokens]: each token's slot, or -1 for padding, which gives zeros. The
    // tokens of one slot must lie side by side, in order.
    ingot_tensor slots;
    INGOT_RESERVED;
} ingot_sequences;

// A depthwise causal convolution over the tokens of x [tokens, channels]. `weight` is
// [channels, taps], and its last tap multiplies the token itself. `bias` and `sequences` are
// optional. A slot's state has taps * channels numbers.
INGOT_API ingot_tensor ingot_causal_conv(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                                         const ingot_sequences *sequences);

typedef struct ingot_delta_rule_desc {
    int64_t key_heads; // of q and k, which divides the number of heads; 0 is that number
    float scale;       // multiplies q; 0 is 1 / sqrt(key_size)
    ingot_sequences sequences;
    // If it is above 0, each head of q and of k is first divided by sqrt(|head|^2 + norm_eps).
    double norm_eps;
    // Optional, and only together: [heads] each. The gates are then given before their activations,
    // as Gated DeltaNet projects them. The log decay is -exp(log_rate) softplus(x + step_bias) of
    // its operand x, and beta is the sigmoid of its own.
    ingot_tensor log_rate, step_bias;
    INGOT_RESERVED_LESS(5);
} ingot_delta_rule_desc;

// The gated delta rule of Gated DeltaNet. Each head has a state S [key_size, value_size], which is
// zero at the start of a sequence. For each token, S *= exp(log_decay), then
// S += beta k (v - S^T k)^T, and the result is scale S^T q.
// q and k are [tokens, key_heads * key_size], v and the result [tokens, heads * value_size], and
// log_decay and beta [tokens, heads]. The rule is stable if log_decay is at most 0 and
// beta |k|^2 is from 0 to 2. A slot's state has heads * key_size * value_size numbers.
INGOT_API ingot_tensor ingot_gated_delta_rule(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                                              ingot_tensor log_decay, ingot_tensor beta,
                                              const ingot_delta_rule_desc *desc);

// Shapes.

// One size may be -1, and is then inferred.
INGOT_API ingot_tensor ingot_reshape(ingot_tensor x, ingot_shape shape);
// Cuts an axis into `count` parts of the given sizes, which must add up to it.
INGOT_API void ingot_split(ingot_tensor x, int axis, const int64_t *sizes, size_t count,
                           ingot_tensor *parts);
INGOT_API ingot_tensor ingot_slice(ingot_tensor x, int axis, int64_t start, int64_t size);
INGOT_API ingot_tensor ingot_concat(const ingot_tensor *parts, size_t count, int axis);
// Puts `before` and `after` elements of `value` at the two ends of an axis.
INGOT_API ingot_tensor ingot_pad(ingot_tensor x, int axis, int64_t before, int64_t after,
                                 float value);
// Axis i of the result is axis order.axes[i] of x.
INGOT_API ingot_tensor ingot_permute(ingot_tensor x, ingot_axes order);
INGOT_API ingot_tensor ingot_transpose(ingot_tensor x, int axis1, int axis2);
// torch.gather: the i32 `indices` have x's shape except on `axis`, along which they pick elements.
// An index out of range is treated as by ingot_gather_rows.
INGOT_API ingot_tensor ingot_gather(ingot_tensor x, int axis, ingot_tensor indices);
// An embedding lookup: the rows of table [n, width] at the i32 `ids` [...], as [..., width]. An id
// outside the table is an error of ingot_write if `ids` is an input. If it is computed on the
// device, ingot_read reports it.
INGOT_API ingot_tensor ingot_gather_rows(ingot_tensor table, ingot_tensor ids);

// Attention. Heads lie side by side on the last axis, as projections give them:
// [tokens, heads * head_size], or [batch, tokens, heads * head_size].

typedef struct ingot_rope_desc {
    int64_t head_size; // even
    float base;        // 0 is 10,000
    // Optional, in place of `base`: the head_size / 2 inverse frequencies, in radians per position.
    const float *frequencies;
    bool neighbours; // interleaved: pair columns 2i and 2i + 1, not i and i + head_size / 2
    // Partial RoPE: only so many columns at the start of each head rotate, as a head of that size
    // would, and `frequencies` has half as many values. It is even; 0 is head_size.
    int64_t rotated_size;
    float gain; // multiplies the columns that rotate; 0 is 1
    // Optional, in place of `base` and `frequencies`: f32 [positions, rotated_size / 2], a row of
    // frequencies for each position given. No gradient flows to it.
    ingot_tensor token_frequencies;
    INGOT_RESERVED_LESS(4);
} ingot_rope_desc;

// Rotary position embedding: rotates each head of x by its token's position. `positions` is i32,
// and has x's shape without the last axis, or is [tokens] and shared by every item of a batch.
INGOT_API ingot_tensor ingot_rope(ingot_tensor x, ingot_tensor positions,
                                  const ingot_rope_desc *desc);

typedef struct ingot_attention_desc {
    int64_t heads;  // query heads; the number of key and value heads may be any divisor
    float scale;    // multiplies the scores; 0 is 1 / sqrt(head_size)
    bool causal;    // query i sees keys up to i, or up to its position in a cache
    int64_t window; // a sliding window of this many keys; 0 is none
    // Set at most one of `packed_positions`, `cache_positions` and `key_lengths`. Each is i32.

    // [tokens]: for packed sequences, each token's position in its own sequence, counting from 0.
    // The sequences do not attend to each other. Needs no batch axis. Without `causal`, a token
    // sees its whole sequence, or with a window those tokens that are less than `window` away.
    ingot_tensor packed_positions;
    int64_t longest; // optional: no packed sequence has more tokens, which can save work
    // [queries], never decreasing: keys and values are a KV cache whose row i holds position i, and
    // these are the queries' positions. Needs `causal` and no batch axis.
    ingot_tensor cache_positions;
    // [batch]: how many of each item's keys are not padding.
    ingot_tensor key_lengths;
    // The packed sequences share prefixes: they form trees, laid out depth first, in which a token
    // sees its ancestors and itself. A position may then fall to any value, and a token's parent is
    // the last earlier token whose position is one less. For example, 0 1 2 3 2 3 4 holds two
    // sequences, of four and five tokens, that share their first two. A window counts positions.
    bool trees;
    // [heads], optional: attention sinks. Each is one more score in its head's softmax, which
    // `scale` does not multiply and whose value is zero.
    ingot_tensor sinks;
    INGOT_RESERVED_LESS(3);
} ingot_attention_desc;

// Scaled dot-product attention. The result has q's shape, and a query that sees no key gives zeros.
INGOT_API ingot_tensor ingot_attention(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                                       const ingot_attention_desc *desc);

// Losses.

typedef enum ingot_reduction {
    INGOT_REDUCE_MEAN = 0, // over the elements, or the labels that count; 0 if there are none
    INGOT_REDUCE_SUM,
} ingot_reduction;

// Cross-entropy of logits [..., classes] against i32 labels [...], skipping INGOT_IGNORE_LABEL.
// Where the logits come from a matmul, or from the sum of two, and have no other use, they are
// never held whole, and rows with a skipped label cost almost nothing.
INGOT_API ingot_tensor ingot_cross_entropy(ingot_tensor logits, ingot_tensor labels,
                                           ingot_reduction reduction);
// The log-softmax of the logits at each label, as f32 in the labels' shape, and 0 where the label
// is INGOT_IGNORE_LABEL. It saves memory as ingot_cross_entropy does. Training computes each logit
// once if the loss is a weighted sum of the result, and twice if the loss's gradient depends on the
// result, as in DPO.
INGOT_API ingot_tensor ingot_log_probabilities(ingot_tensor logits, ingot_tensor labels);

// The other losses take a prediction and a target of one shape.
INGOT_API ingot_tensor ingot_mse(ingot_tensor x, ingot_tensor target, ingot_reduction reduction);
INGOT_API ingot_tensor ingot_huber(ingot_tensor x, ingot_tensor target, float delta,
                                   ingot_reduction reduction);
// Takes logits, as torch's binary_cross_entropy_with_logits does.
INGOT_API ingot_tensor ingot_binary_cross_entropy(ingot_tensor logits, ingot_tensor target,
                                                  ingot_reduction reduction);

// Random numbers. Each run of a plan draws new ones. A draw depends only on the store's seed, on
// the number of earlier runs on the store that drew, and on the op's place in its graph, so every
// device gives the same numbers. That count of runs is the state parameter "ingot.draws".

// f32, uniform in the open interval (0, 1).
INGOT_API ingot_tensor ingot_uniform(ingot_graph *graph, ingot_shape shape);
// f32, with mean 0 and standard deviation 1.
INGOT_API ingot_tensor ingot_normal(ingot_graph *graph, ingot_shape shape);
// An i32 class for each row of logits [..., classes], drawn from their softmax.
INGOT_API ingot_tensor ingot_categorical(ingot_tensor logits);
// Zeroes each element with probability `rate`, and scales the rest up to keep the mean. Build a
// graph for evaluation with a rate of 0, which costs nothing.
INGOT_API ingot_tensor ingot_dropout(ingot_tensor x, float rate);

// State. An assignment changes a parameter with the role INGOT_PARAM_STATE, and returns its new
// value. It runs whether or not that value is used, and no gradient flows through it. Assignments
// to a parameter apply in the order recorded, whichever of its tensors they are given. Tensors from
// before an assignment keep the old value, which costs a copy if an op needs both the old and the
// new.

INGOT_API ingot_tensor ingot_assign(ingot_tensor state, ingot_tensor value);
// state += value, in place.
INGOT_API ingot_tensor ingot_assign_add(ingot_tensor state, ingot_tensor value);
// Stores values [n, width] in the distinct i32 `rows` [n] of the state [capacity, width], skipping
// rows outside it.
INGOT_API ingot_tensor ingot_assign_rows(ingot_tensor state, ingot_tensor rows,
                                         ingot_tensor values);

INGOT_END_DECLS

#endif
