// What the files of this folder share. Each holds one family of ops: the public functions with
// their shape rules, then gradients, fusion rules and launches, with kernels in a .k file beside
// it.
#ifndef IG_OPS_OPS_H
#define IG_OPS_OPS_H

#include "base/sizes.h"
#include "device/kernel_args.h"
#include "graph/lower.h"
#include "ingot/ops.h"

// operands.c: checking operands. Each check records a refusal for `op` if it gives false.

// "f32 [16, 768]"
ig_text ig_type_text(ingot_tensor x);
// An absent tensor passes both.
bool ig_check_floating(const char *op, const char *what, ingot_tensor x);
bool ig_check_ints(const char *op, const char *what, ingot_tensor x, ingot_shape shape);
// An absent tensor passes; a present one is floating and [size].
bool ig_check_vector(const char *op, const char *what, ingot_tensor x, int64_t size);
// Makes a negative axis count from the front.
bool ig_check_axis(const char *op, ingot_tensor x, int *axis);

// The product of the sizes of the axes from `first` up to `end`.
uint32_t ig_axes_size(ingot_shape shape, int first, int end);
ingot_dtype ig_wider(ingot_dtype a, ingot_dtype b);
ingot_dtype ig_compute_dtype(ingot_tensor x);

// sequences.c

// Checks how the rows of `x` form sequences, for an op whose slots have `state_size` numbers.
bool ig_check_sequences(const char *op, ingot_tensor x, const ingot_sequences *sequences,
                        int64_t state_size);

// ids.c

// If `x` is an input, or a reshaped one, ingot_write will apply the check, saying `rule`.
// Tells whether it is.
bool ig_check_on_write(ingot_tensor x, ig_check_kind kind, int64_t limit, const char *rule, ...)
    IG_PRINTF(4, 5);
// The same ids, for an op to read. One that is negative or not below `limit` is an error, which
// ends in `rule`; among `labels`, INGOT_IGNORE_LABEL is none.
ingot_tensor ig_checked_ids(ingot_tensor ids, int64_t limit, bool labels, const char *rule, ...)
    IG_PRINTF(4, 5);

// leaves.c

extern const ig_op ig_input_op;
ingot_tensor ig_fill(ingot_graph *graph, ig_type type, float value);
bool ig_is_zero(ingot_tensor x); // whether it is such a fill, of zeros
// The parameter that `x` is, in any type; NULL if it is none, or spans several.
ig_param *ig_param_of(ingot_tensor x);
// The same as one value with those joined after it, up to `last`, along the first axis.
ingot_tensor ig_param_span(ingot_tensor first, ingot_tensor last);
// The store's copy of `x` in `dtype`, if `x` is a parameter and has one; else absent.
ingot_tensor ig_narrow_param(ingot_tensor x, ingot_dtype dtype);
// What a backward pass starts from: the loss scale, in the shape of `loss`.
ingot_tensor ig_loss_seed(ingot_tensor loss);

// copy.c

// The groups that take longer rows than this outgrow a GPU's caches, unless they are spread. One
// that reads its row only once is better off with the lanes of this span.
enum { IG_WIDE_ROW = 2048 };

// Cuts rows into tiles of a size that suits a group, for kernels that use TILE_OF_GROUP.
typedef struct ig_tiles {
    uint32_t rows, columns, tile_rows, tile_columns;
    ig_grid grid;
} ig_tiles;

// Tiles operands of one shape, some of which may be absent. If all are dense, it takes them as one
// long row, whatever their own rows' length.
ig_tiles ig_tile(const ig_rows *operands, int count);
#define IG_TILE(...) ig_tile(IG_LIST_(ig_rows, __VA_ARGS__))
// Tiles that keep the rows apart. `strides` are those of the other operands, ORed together.
ig_tiles ig_tile_rows(ig_rows rows, uint32_t strides);
// The same, but no wider than `most_columns`.
ig_tiles ig_tile_strips(ig_rows rows, uint32_t most_columns, uint32_t strides);
// Nearly square ones, for a kernel that reads across what it writes.
ig_tiles ig_tile_squares(uint32_t rows, uint32_t columns);
// Tiles of a given height, for a kernel that walks down columns.
ig_tiles ig_tile_columns(uint32_t rows, uint32_t columns, uint32_t tile_rows, uint32_t strides);
// The same, but no wider than `most_columns`, which is a multiple of 64.
ig_tiles ig_tile_blocks(uint32_t rows, uint32_t columns, uint32_t tile_rows, uint32_t most_columns,
                        uint32_t strides);
#define IG_TILED_KERNEL(name, tiles, ...)                                                          \
    IG_KERNEL(name, (tiles).grid, .rows = (tiles).rows, .columns = (tiles).columns,                \
              .tile_rows = (tiles).tile_rows, .tile_columns = (tiles).tile_columns, __VA_ARGS__)

// to = from * factor, between floating types; the factor alone where `from` is absent.
ig_launch ig_scale_launch(ig_rows to, ig_rows from, float factor);
// to = from, converted; or to += from, if `to` adds.
void ig_emit_copy(ig_emitter *emitter, ig_rows to, ig_rows from);
// Likewise with one value for every element.
void ig_emit_fill(ig_emitter *emitter, ig_rows to, float value);
// `rows` themselves if they are dense and of that type, or else such a copy.
ig_rows ig_dense_as(ig_emitter *emitter, ig_rows rows, ingot_dtype dtype);
// The elements of `x`, which may be absent, end to end.
ig_view ig_dense(ig_emitter *emitter, ingot_tensor x);
// The same for each input of a node that has at most IG_MAX_VIEWS.
typedef struct ig_views {
    ig_view at[IG_MAX_VIEWS];
} ig_views;
ig_views ig_dense_inputs(ig_emitter *emitter, const ig_node *node);

// cast.c

extern const ig_op ig_cast_op;
extern const ig_op ig_scale_op; // its attribute is the float factor
ingot_tensor ig_copy(ingot_tensor x);

// arithmetic.c

// In f32, unless the sum's one reader wants less, or two matmuls can make it between them.
ingot_tensor ig_add_gradients(ingot_tensor a, ingot_tensor b);
// The node that adds two tensors of one shape to make `x`, or NULL.
ig_node *ig_plain_sum_of(ingot_tensor x);
// Likewise the node that multiplies two, if `x` has one use.
ig_node *ig_sole_plain_product_of(ingot_tensor x);
// A node that multiplies x, as [outer, size, inner], by an [outer, 1, inner]; or NULL.
const ig_node *ig_scaling_of(ingot_tensor x, uint32_t outer, uint32_t size);
ingot_tensor ig_broadcast(ingot_tensor x, ingot_shape shape);

// functions.c

ingot_tensor ig_softplus(ingot_tensor x);

// activation.c

// The gradient of f(x), given x and f(x).
ingot_tensor ig_activation_gradient(ingot_activation function, ingot_tensor x, ingot_tensor y,
                                    ingot_tensor dy);
void ig_emit_activation(ig_emitter *emitter, ingot_activation function, ig_rows y, ig_rows x);
// The argument of the activation `function` that makes `x`; absent if none does.
ingot_tensor ig_argument_of(ingot_tensor x, ingot_activation function);
// The fusion rule of mul: f(gate) * up becomes one op.
void ig_fuse_gate(ig_node *mul);
// If `x` is an activation's gradient, has that op give its column sums too; else absent.
ingot_tensor ig_sums_from_activation(ingot_tensor x);
// Likewise the FP8 scale of `x`, if that is a gated activation or its two gradients side by side.
ingot_tensor ig_fp8_scale_from_activation(ingot_tensor x);

// norm.c

typedef struct ig_rms_norm {
    ingot_tensor x, gain;
    float eps;
} ig_rms_norm;

// The RMS norm that gives `y`, if that has one use and no backward pass reads the norm's
// statistics. Otherwise its x is absent.
ig_rms_norm ig_sole_rms_norm_of(ingot_tensor y);

// head_norm.c

// The fusion rule of reshape: a norm of each head becomes one op.
void ig_fuse_head_norm(ig_node *reshape);
// If `x` is such a norm and has one use, the same followed by RoPE by halves. Else absent.
ingot_tensor ig_rotated_head_norm(ingot_tensor x, ingot_tensor table, ingot_dtype dtype);
// Likewise, the same times the SiLU of a gate of its shape.
ingot_tensor ig_gated_head_norm(ingot_tensor x, ingot_tensor gate, ingot_dtype dtype);

// concat.c

extern const ig_op ig_split_op, ig_concat_op;

// sum.c

// Sums `x`, as [outer, size, inner], over its middle axis.
ingot_tensor ig_sum_middle(ingot_tensor x, uint32_t outer, uint32_t size, ig_type result);
// Likewise its largest values if `sign` is 1, or its least if -1. No gradient flows through it.
ingot_tensor ig_extreme_middle(ingot_tensor x, uint32_t outer, uint32_t size, int sign,
                               ig_type result);
// The f32 sum of each column.
ingot_tensor ig_column_sums(ingot_tensor x);
// How many dense rows to take as one, so that narrow columns still occupy a group's lanes.
uint32_t ig_rows_to_fold(ig_rows rows);
// `to` is one row, of the sum of each column.
void ig_emit_column_sums(ig_emitter *emitter, ig_rows to, ig_rows from);

// pairs.c

// What `sum`, an ig_sum_middle of a * b of one shape, gives, in one pass; absent if no kernel
// suits. It is for after autodiff.
ingot_tensor ig_sum_of_products(const ig_node *sum, ingot_tensor a, ingot_tensor b, uint32_t outer,
                                uint32_t size);

// matmul.c

extern const ig_op ig_matmul_op, ig_grouped_matmul_op;

// The attributes of a matmul, whose inputs are A, B, the bias and any addends (matmul.h).
typedef struct ig_matmul_sizes {
    uint32_t batch, m, n, k;
    bool transpose_a, transpose_b;
    ingot_activation activation; // if there is one, output 1 is its argument
    bool tf32;                   // see ig_matmul
    struct {
        uint32_t count, tile, rows;
    } grouped; // likewise; the call's `live` is then the ranges
} ig_matmul_sizes;

// ingot_matmul for a convolution or a recurrent layer: in TF32 if the store allows that.
ingot_tensor ig_layer_matmul(ingot_tensor a, ingot_tensor b, const ingot_matmul_desc *desc);

// Whether it has neither an activation nor addends; false for NULL.
bool ig_is_plain_matmul(const ig_node *matmul);
// Folds an activation into the matmul that makes its argument, if a back end might gain by it.
void ig_fuse_epilogue(ig_node *activation, ingot_activation function);
// The fusion rule of add: of two matmuls, one adds to the other's result.
void ig_fuse_matmul_sum(ig_node *add);
// The type in which to compute the gradient of a matmul's operand.
ingot_dtype ig_operand_gradient_dtype(ingot_tensor operand);

// C = A B + bias, or C += if `c` adds. A batch's matrices lie `*_step` elements apart.
typedef struct ig_matmul_call {
    ig_rows a, b, c; // of the whole batch, or at least over all of it
    ig_view bias;
    ig_matmul_sizes sizes;
    uint32_t a_step, b_step, c_step;
    ig_rows before;
    ig_view live; // see ig_matmul
    int32_t needless_up_to;
    ig_view a_scale, b_scale; // of FP8 operands
    struct {
        ig_rows a, b; // see ig_matmul
        bool transpose_b;
    } tail;
} ig_matmul_call;

void ig_emit_matmul(ig_emitter *emitter, const ig_matmul_call *call);

// fp8.c

// The type of the scale with which a tensor is rounded to FP8.
#define IG_FP8_SCALE_TYPE ((ig_type){INGOT_F32, INGOT_SHAPE(2)})
// Writes that scale, given f32 magnitudes among which is the tensor's largest.
void ig_emit_fp8_scale(ig_emitter *emitter, ig_view scale, ig_view maxima);

// shape.c

extern const ig_op ig_reshape_op;
// The hooks of an op whose first output holds the elements of its first input.
void ig_place_view(ig_node *node, ig_emitter *emitter);
void ig_lower_view(ig_node *node, ig_emitter *emitter);

// permute.c

// A fusion rule for an op of one operand that treats all elements alike: it runs ahead of a
// permutation, which can then cancel with the next.
void ig_pass_permutation(ig_node *node);
// Between PyTorch's layout and channels-last images, which convolutions, pooling and the norms of
// channels work on.
ingot_tensor ig_channels_last(ingot_tensor x);
ingot_tensor ig_channels_first(ingot_tensor images);
ingot_axes ig_channels_first_order(int rank);
// The channels-last images from which `x` is made; absent if there are none.
ingot_tensor ig_images_behind(ingot_tensor x);
// A fusion rule that lets images stay channels-last through an op that broadcasts two operands.
void ig_keep_channels_last(ig_node *node);

// convolution.c, causal_conv.c and channel_norms.c: as ig_fuse_epilogue.

void ig_fuse_into_convolution(ig_node *activation, ingot_activation function);
void ig_fuse_into_causal_conv(ig_node *activation, ingot_activation function);
void ig_fuse_into_channel_norm(ig_node *activation, ingot_activation function);

// state.c

// The first fields of an op that changes its input 0, which is state, and gives the new value.
#define IG_ASSIGNMENT(name)                                                                        \
    name, IG_OP_STORED | IG_OP_EFFECT | IG_OP_OVERWRITES | IG_OP_CONSTANT,                         \
        .place = ig_place_assignment
void ig_place_assignment(ig_node *node, ig_emitter *emitter);
// ingot_from_buffer, as the state of such an op.
ingot_tensor ig_buffer_to_change(ingot_graph *graph, ingot_buffer *buffer);

// rope.c

// If `x` is a rotation of the halves of heads of this size, gives what was rotated, and its table
// as rope.k has it. Otherwise it is absent.
ingot_tensor ig_unrotated(ingot_tensor x, uint32_t head_size, ingot_tensor *table);

// paged.c

// Emits forward attention whose IG_ATTENTION_LOG_SUM is not wanted as paged attention, if it has so
// few queries that this is quicker, and the device takes it.
bool ig_try_decoding(ig_emitter *emitter, const ig_launch *attention);

// recurrence.c

int64_t ig_gate_count(ingot_cell cell);

// gather.c

// ingot_gather_rows, of ids that have been checked.
ingot_tensor ig_gather(ingot_tensor table, ingot_tensor ids);
// The f32 gather of (table, ids) that makes `x`, if x's one reader may go ahead of it; else NULL.
const ig_node *ig_movable_gather(ingot_tensor x);
// to[i] = table[ids[i]]; a row of `missing` where there is no such row.
void ig_emit_gather(ig_emitter *emitter, ig_rows to, ig_rows table, ig_view ids, float missing);
// table[ids[i]] += dy[i], in a fixed order, where there is such a row.
void ig_emit_add_rows(ig_emitter *emitter, ig_rows table, ig_rows dy, ig_view ids);

// attention_trees.c

// The node whose two results are the key ranges and the query ranges of trees.
const ig_node *ig_tree_ranges(ingot_tensor positions, const ig_attention *sizes);

// attention_unfused.c

// Attention of q, k, v, ranges and sinks, with tensors "NAME.scores" and "NAME.probabilities".
ingot_tensor ig_unfused_attention(const ingot_tensor *in, const ig_attention *sizes,
                                  const char *name);

// attention_products.c

// Runs an attention launch that the device declined, as matmuls and a softmax.
void ig_emit_attention_by_products(ig_emitter *emitter, const ig_launch *launch);

#endif
