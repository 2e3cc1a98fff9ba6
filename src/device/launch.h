// Launches: the only work that a back end runs. A launch is a one-source kernel or one of the
// primitives that each back end writes for itself, with views of memory and constant scalars.
#ifndef IG_DEVICE_LAUNCH_H
#define IG_DEVICE_LAUNCH_H

#include "ingot/core.h"
#include "kernel_ids.h" // generated from the .k files

// One allocation on a device. A back end's own struct starts with this one.
typedef struct ig_buffer {
    uint64_t bytes;
    bool adopted; // it is the program's own
    bool on_host;
} ig_buffer;

// Buffers, and the tensors that the planner places in them, start at multiples of this many bytes.
// A view may start anywhere inside a tensor, at a multiple of its element's size.
enum { IG_ALIGNMENT = 256 };

// A range of a buffer, of fewer than 2^31 elements. A NULL buffer marks an absent operand.
typedef struct ig_view {
    ig_buffer *buffer;
    uint64_t offset, bytes;
    ingot_dtype dtype;
    uint32_t untouched; // elements that a launch skips: an estimate, for measuring its work alone
} ig_view;

// `count` elements of a view, from its element `first` on.
static inline ig_view ig_subview(ig_view view, uint64_t first, uint64_t count) {
    size_t size = ingot_dtype_size(view.dtype);
    return view.buffer
               ? (ig_view){view.buffer, view.offset + first * size, count * size, view.dtype}
               : view;
}

static inline bool ig_views_overlap(ig_view a, ig_view b) {
    return a.buffer == b.buffer && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

typedef enum ig_access {
    IG_READ = 1,
    IG_WRITE = 2,
} ig_access;

// A one-source kernel, as its ARGS declare it.
typedef struct ig_kernel_info {
    const char *name;
    const char *source;
    const char *access; // a letter a tensor: r reads, w writes, u updates
    uint32_t tensor_count, scalar_count;
} ig_kernel_info;

extern const ig_kernel_info ig_kernels[IG_KERNEL_COUNT];

typedef struct ig_grid {
    uint32_t groups; // may be 0, and may pass a device's limit for one axis
    // Elements in the longest FOR_ROW or FOR_TILE of a group, or four times the iterations of its
    // longest FOR_EACH. The lane count follows from this and `spread` alone, so results repeat bit
    // for bit. No kernel's values rest on it, so an op may claim more or less for other lanes.
    uint32_t span;
    // The bitwise OR of every row length, stride and offset that goes into an index of load() or
    // store(). If WIDTH divides it, and each view starts at a multiple of WIDTH elements, then
    // every vector is whole and aligned, and the back end may run a variant without masks.
    uint32_t sizes;
    // Each vector of the span gets a lane, as far as a group can have them: for lanes that walk
    // down columns, or for groups too few to fill a GPU.
    bool spread;
} ig_grid;

enum { IG_MAX_VIEWS = 13, IG_MAX_SCALARS = 24 };

// views[i] is the ith tensor of its ARGS.
typedef struct ig_kernel_call {
    ig_kernel_id id;
    ig_grid grid;
    uint32_t scalars[IG_MAX_SCALARS];
    bool overwrites; // this time it does not read the tensors that it `updates`
} ig_kernel_call;

// Elements from one row of a stored matrix to the next, and from one matrix of a batch to the next.
typedef struct ig_strides {
    uint32_t row, batch;
} ig_strides;

// The function f of a matmul's epilogue, numbered as ingot_activation and epilogues.h number it.
typedef enum ig_epilogue {
    IG_EPILOGUE_NONE,
    IG_EPILOGUE_RELU,
    IG_EPILOGUE_GELU,
    IG_EPILOGUE_GELU_TANH,
    IG_EPILOGUE_SILU,
    IG_EPILOGUE_SIGMOID,
    IG_EPILOGUE_TANH,
} ig_epilogue;

// What becomes of the [m, n] sums, which may first be rounded to C's type. A gated activation's
// argument is a gate and an `up` of one width, side by side.
typedef enum ig_epilogue_form {
    IG_ACTIVATION,     // C = f(sums), where f is none, ReLU or GELU_TANH
    IG_GATED,          // the sums are the argument, and C [m, n / 2] = f(gate) * up
    IG_GATED_GRADIENT, // they are that result's gradient, and C [m, 2 n] is the argument's
    IG_GRADIENT,       // they are the gradient of f(argument), and C is the argument's
    // They are logits, and C = exp(sums - shift). Each `run` of columns in a row has its own
    // shift, a multiple of 64 that leaves its largest logit between -20 and 44. C is bf16.
    IG_EXPONENTIALS,
} ig_epilogue_form;

// C = epilogue(A B + bias), or C += A B + bias, summed in f32. No size is 0.
//
// Every back end accepts A and B of one floating type, with C of that type or f32, at any size,
// stride and alignment, with or without a bias and accumulation. It may decline an epilogue,
// accumulating in 16 bits, and other mixes of types (f32 activations with frozen bf16 weights), and
// ops then work around it.
//
// With the two scales it is an FP8 matmul, which only a device with `matrix_fp8` is asked to run,
// and may decline. A [m, k] and B [n, k] are then i32 words of four e4m3 numbers, each to be
// multiplied by its matrix's scale. Their strides count words, 16 divides n and k, and `batch`
// is 1.
//
// A back end may also decline any form but the first, and a tail: a second, thin pair of operands
// whose product is added to the sums, as LoRA's is. With either, `batch` is 1, A is not transposed,
// nothing accumulates, and the tail and all results have one type, which is A's unless A is FP8.
//
// It may decline a grouped matmul too. Its `batch` is 1, and it has no FP8 operands or
// IG_MATMUL_PARTIALS. IG_MATMUL_RANGES gives each group a range of A's stored rows, in order. A
// range may be empty, and starts at a multiple of `grouped.tile`, so no tile of that height holds
// rows of two groups. The rows outside the ranges are finite padding.
//   - If A is not transposed, B is a matrix for each group, the bias is [count, n], and a row of C
//     is from its group's. C's padding must be written, from sums over any part of the products of
//     A's padding with one of those matrices.
//   - If it is, C is an f32 matrix for each group, which sums over that group's rows of A and B.
//     The padding of one of the two is zeros, so the sums may run over whole tiles.
// The groups' matrices follow each other without a gap, in B, in a tail's B and in C. The `batch`
// strides lead from one to the next.
typedef struct ig_matmul {
    uint32_t batch, m, n, k;
    bool transpose_a; // A is stored [k, m], not [m, k]
    bool transpose_b; // B is stored [n, k], not [k, n]
    bool accumulate;  // not with an epilogue; a 16-bit C may take the sum already rounded
    ig_epilogue epilogue;
    ig_strides a, b, c;
    // The launch is needless, though harmless, if the i32 in IG_MATMUL_LIVE is at most this.
    int32_t needless_up_to;
    bool tf32; // f32 operands may be rounded to 11 significant bits
    ig_epilogue_form form;
    uint32_t run; // of the exponentials: IG_RUN or IG_SHORT_RUN, of which a back end may take one
    uint32_t argument_row, again_row; // strides of BEFORE and AGAIN, in the forms after the first
    struct {
        uint32_t k; // 0 if there is no tail
        bool transpose_b;
        uint32_t a_row, b_row;
    } tail;
    struct {
        uint32_t count; // of groups; 0 for a matmul that is not grouped
        uint32_t tile;  // IG_LARGE_TILE, or IG_SMALL_TILE where groups have few rows
        uint32_t rows;  // in all of the ranges
    } grouped;
} ig_matmul;

enum { IG_SMALL_TILE = 8, IG_LARGE_TILE = 128 };
enum { IG_MAXIMA = 1024, IG_RUN = 256, IG_SHORT_RUN = 32 };

static inline uint32_t ig_gradient_parts(uint32_t m) {
    return (m + 127) / 128 * 4;
}

enum {
    IG_MATMUL_A,
    IG_MATMUL_B,
    IG_MATMUL_BIAS, // optional: [n], of any floating type; may first be rounded to C's
    IG_MATMUL_LIVE, // optional
    IG_MATMUL_C,
    // The epilogue's argument, with C's type, and with its strides in the first form. A gradient
    // reads it, and an activation writes it if it is present.
    IG_MATMUL_BEFORE,
    IG_MATMUL_AGAIN, // optional, for a gated gradient: [m, n], which takes f(gate) * up
    // Dense f32, all written, and optional but for the exponentials.
    // - Gated forms: [2, IG_MAXIMA]. The largest number in the first row is C's largest magnitude,
    //   and in the second AGAIN's. A NaN counts as infinity.
    // - IG_GRADIENT: [ig_gradient_parts(m), n], whose columns add up to C's before it is rounded.
    // - IG_EXPONENTIALS: [m, runs, 2], with each run's shift and the sum of its exponentials.
    IG_MATMUL_PARTIALS,
    IG_MATMUL_A_SCALE, // optional, and only with the next: their first f32 is read
    IG_MATMUL_B_SCALE,
    IG_MATMUL_A_TAIL,                  // [m, tail.k]
    IG_MATMUL_B_TAIL,                  // [tail.k, n], or stored transposed
    IG_MATMUL_RANGES = IG_MATMUL_LIVE, // of groups: i32 [count, 2], a first row and an end
    // The exponentials also pick one logit from each row, unless its label is out of range.
    IG_MATMUL_LABELS = IG_MATMUL_BEFORE, // i32 [m]
    IG_MATMUL_TARGETS = IG_MATMUL_AGAIN, // f32 [m]
};

// Attention over rows of tokens, each with its heads side by side. Query head h uses key head
// h / (heads / key_heads). Scores are never held whole. No size is 0.
//
// There is no batch axis and no mask: each query sees one range of keys, read from a tensor. That
// covers batches, causality, windows, packed sequences, real lengths and caches. Both ends of the
// ranges never decrease from one query to the next. A query with an empty range gives zeros and
// takes no gradient, and so does a key that nothing sees. All rows hold finite numbers.
//
// With `tree`, the tokens are prefix trees laid out depth first, and each sees its ancestors and
// itself. Query i then sees key j when j is in i's key range and i is in j's query range:
//   - i's key range is [first(i), i + 1), where first(i) is its root or, under a window, its first
//     ancestor inside the window;
//   - j's query range is [j, end(j)), where end(j) is one past the last query that sees j.
// Neither first() nor end() is monotonic. Without a window the query ranges alone decide. Most
// keys in a key range may be hidden, so a tile in which no query sees any key must be skipped.
//
// Q, K, V, OUT and their gradients share one floating type. A back end may decline any case.
typedef struct ig_attention {
    uint32_t queries, keys, heads, key_heads, head_size;
    float scale;
    struct {
        uint32_t q, k, v, out, d_out, d_q, d_k, d_v;
    } stride; // elements from one token to the next

    // What is known of the ranges when planning, for choosing tiles or a vendor's kernel.
    uint32_t batch;   // queries and keys divide into this many equal parts that stay apart
    uint32_t window;  // the most keys that a query sees, if that is limited; else 0
    uint32_t longest; // no packed sequence is longer; 0 if that is not known
    bool causal;
    bool packed;   // within sequences whose starts are known only at run time
    bool run_time; // the ranges depend on a tensor: packed, a cache or real lengths
    // With `packed` and a batch of 1. A range may then be longer than `window` and `longest`.
    bool tree;
} ig_attention;

// With `tree`, each tensor of ranges continues after its last row with a summary of every
// IG_RANGE_BLOCK rows (the last block may have fewer), from which a kernel can list its tiles.
// A summary is two ranges: the least first and greatest end of the block's rows, which bound what
// any of them sees, and then the greatest first and least end, which may be out of order.
enum { IG_RANGE_BLOCK = 16 };

// The number of pairs in a tensor of ranges for so many rows.
static inline uint32_t ig_range_pairs(uint32_t rows, bool tree) {
    return rows + (tree ? (rows + IG_RANGE_BLOCK - 1) / IG_RANGE_BLOCK * 2 : 0);
}

enum {
    IG_ATTENTION_Q,
    IG_ATTENTION_K,
    IG_ATTENTION_V,
    IG_ATTENTION_KEY_RANGES, // i32 [queries, 2]: the first key, and one past the last
    // i32 [keys, 2]: the queries that see a key. Going forward it is present only with `tree`.
    IG_ATTENTION_QUERY_RANGES,
    IG_ATTENTION_OUT, // written going forward, read going backward
    // Likewise, f32 [heads, queries]: the natural log of the sum of the exponentials of the scaled
    // scores. For an empty range it is any finite number.
    IG_ATTENTION_LOG_SUM,
    // The rest are for the backward pass, which overwrites the three gradients.
    IG_ATTENTION_D_OUT,
    IG_ATTENTION_D_Q,
    IG_ATTENTION_D_K,
    IG_ATTENTION_D_V,
};

// Attention for generation, forward only. A query sees a range of its own sequence's positions, and
// the keys and values lie in pages. Position i of key head h is at this element of K and of V:
//
//     page * stride.page + h * stride.head + i % IG_PAGE_KEYS * stride.key
//
// where `page` is entry i / IG_PAGE_KEYS of the sequence's list, held below `pages`. Elements past
// the end of a run's ranges may hold anything. An empty range gives zeros. Q, K, V and OUT share
// one floating type, no size is 0, and a back end may decline any case.
typedef struct ig_paged {
    uint32_t queries, heads, key_heads, head_size, pages;
    uint32_t longest; // the longest range that is expected, for dividing the work
    float scale;
    struct {
        uint32_t q, out; // elements from one query to the next
        uint32_t page, head, key;
    } stride;
} ig_paged;

enum { IG_PAGE_KEYS = 16, IG_RUN_ROWS = 64 };

// A run is neighbouring queries of one sequence, which can share each read of its keys. The ends of
// their ranges never decrease. It has at most this many, so that with the heads that share a key
// head it makes at most IG_RUN_ROWS rows of scores.
static inline uint32_t ig_longest_run(const ig_paged *p) {
    uint32_t queries = IG_RUN_ROWS / (p->heads / p->key_heads);
    return queries ? queries : 1;
}

enum {
    IG_PAGED_Q,
    IG_PAGED_K,
    IG_PAGED_V,
    IG_PAGED_RANGES, // i32 [queries, 2]: the first position, and one past the last
    // i32 [queries, 2]: where its sequence's list starts in the table; then the length of the run
    // that it begins, or 0. Without these two, each query is a run, and the list is 0, 1, 2...
    IG_PAGED_RUNS,
    IG_PAGED_TABLE,
    IG_PAGED_SINKS, // optional, f32 [heads]: one more scaled score in each softmax, of a zero value
    IG_PAGED_OUT,
};

// One axis of a convolution. Tap t at place p reads the image at start + p * stride + t * dilation,
// or zero if that is outside it. No such coordinate is beyond 2^30 either way.
typedef struct ig_sweep {
    uint32_t places, length, taps, stride, dilation;
    int32_t start;
    // Place p lies at result_first + p * result_step, among result_length; the first is below
    // the step. Launches that interleave in this way make up the adjoint of a strided convolution.
    uint32_t result_length, result_first, result_step;
} ig_sweep;

// For each group, the matmul of its patches [batch * places, taps * inputs] with its weights,
// summed in f32. Patches are never held whole. No size is 0, and a back end may decline any case.
typedef struct ig_convolution {
    uint32_t batch, groups;
    uint32_t inputs, outputs; // channels of one group
    ig_sweep y, x;
    bool rectify; // a ReLU follows the bias
    bool tf32;    // as in ig_matmul
} ig_convolution;

// All are dense. The first two share one floating type, and the others may have any.
enum {
    IG_CONVOLUTION_IMAGE,  // [batch, y.length, x.length, groups * inputs]
    IG_CONVOLUTION_WEIGHT, // [groups * outputs, y.taps, x.taps, inputs]
    IG_CONVOLUTION_BIAS,   // optional: [groups * outputs]
    IG_CONVOLUTION_RESULT, // [batch, y.result_length, x.result_length, groups * outputs]
    // The weight's gradient has these two instead, and no bias. It cuts the places into as many
    // parts as the back end's choice says, and writes the sums of each.
    IG_CONVOLUTION_D_RESULT =
        IG_CONVOLUTION_WEIGHT,                    // [batch, y.places, x.places, groups * outputs]
    IG_CONVOLUTION_PARTS = IG_CONVOLUTION_RESULT, // f32 [parts, taps * inputs, groups * outputs]
};

static inline uint32_t ig_convolution_places(const ig_convolution *c) {
    return c->batch * c->y.places * c->x.places;
}

static inline uint32_t ig_convolution_patch(const ig_convolution *c) {
    return c->y.taps * c->x.taps * c->inputs;
}

// In elements: where the first place's results are, and how far it is to the next on each axis.
typedef struct ig_result_steps {
    uint32_t first, item, y, x;
} ig_result_steps;

ig_result_steps ig_convolution_steps(const ig_convolution *c);

typedef struct ig_parts {
    uint32_t count, places; // of each but the last
} ig_parts;

// The cut of a weight's gradient that best occupies a GPU, if each part is `tiles` groups of lanes
// that take `step` places at a time.
ig_parts ig_convolution_parts(const ig_convolution *c, uint32_t tiles, uint32_t step,
                              uint32_t cores);

typedef struct ig_launch ig_launch;

// What carries out a transfer in place of the back end, as a collective does. It is called without
// the device's lock: `start` when the launches before the transfer have been submitted, and
// `finish` before any launch that depends on it is.
typedef struct ig_mover {
    ingot_status (*start)(struct ig_mover *mover, const ig_launch *transfer, uint64_t *ticket);
    ingot_status (*finish)(struct ig_mover *mover, const ig_launch *transfer, uint64_t ticket);
} ig_mover;

// A copy between the device's own memory and memory elsewhere, which overlaps the launches that do
// not depend on it. Without a mover, its two views have one size.
typedef struct ig_transfer_call {
    bool outward;
    ig_mover *mover; // NULL for host memory
} ig_transfer_call;

enum { IG_TRANSFER_FROM, IG_TRANSFER_TO };

// Of every primitive: the bytes that the back end asked for, holding anything at the start.
enum { IG_WORKSPACE = IG_MAX_VIEWS - 1 };

typedef enum ig_launch_kind {
    IG_LAUNCH_KERNEL,
    IG_LAUNCH_MATMUL,
    IG_LAUNCH_ATTENTION,
    IG_LAUNCH_ATTENTION_BACKWARD,
    IG_LAUNCH_PAGED_ATTENTION,
    IG_LAUNCH_CONVOLUTION,
    IG_LAUNCH_CONVOLUTION_GRADIENT,
    // A whole layer's adjoint at once, for a vendor's library. It has the layer's own sizes and
    // weights, but IG_CONVOLUTION_IMAGE holds the places, and IG_CONVOLUTION_RESULT the image.
    IG_LAUNCH_CONVOLUTION_ADJOINT,
    IG_LAUNCH_TRANSFER,
} ig_launch_kind;

enum { IG_LAUNCH_KIND_COUNT = IG_LAUNCH_TRANSFER + 1 }; // launch.c has their traits

struct ig_launch {
    ig_launch_kind kind;
    const char *label; // the op that it serves, for debuggers; static
    ig_view views[IG_MAX_VIEWS];
    // It touches memory that a launch since the last barrier wrote, or writes what one read.
    // ig_program_new sets this. Launches with no barrier between them may overlap.
    bool barrier;
    union {
        ig_kernel_call kernel;
        ig_matmul matmul;
        ig_attention attention;
        ig_paged paged;
        ig_convolution convolution;
        ig_transfer_call transfer;
    };
};

// Its first tensor has the type of its matrices, and its grid's span is its GROUP_ROWS.
static inline bool ig_is_matrix_kernel(const ig_launch *launch) {
    return launch->kind == IG_LAUNCH_KERNEL && launch->kernel.id >= IG_FIRST_MATRIX_KERNEL;
}

static inline bool ig_is_fp8_matmul(const ig_launch *launch) {
    return launch->kind == IG_LAUNCH_MATMUL && launch->views[IG_MATMUL_A_SCALE].buffer;
}

static inline bool ig_is_fused_matmul(const ig_launch *launch) {
    return launch->kind == IG_LAUNCH_MATMUL && (launch->matmul.form || launch->matmul.tail.k);
}

// Which member of its union a launch uses, and so which part of a back end runs it.
typedef enum ig_primitive {
    IG_PRIMITIVE_KERNEL,
    IG_PRIMITIVE_MATMUL,
    IG_PRIMITIVE_ATTENTION,
    IG_PRIMITIVE_PAGED_ATTENTION,
    IG_PRIMITIVE_CONVOLUTION,
    IG_PRIMITIVE_TRANSFER,
} ig_primitive;

ig_primitive ig_primitive_of(const ig_launch *launch);
// IG_READ, IG_WRITE or both for a view of the launch; 0 if it is absent.
unsigned ig_launch_access(const ig_launch *launch, int view);
// Estimates, for profiles and for bounding the work in one submission.
double ig_launch_flops(const ig_launch *launch);
double ig_launch_bytes(const ig_launch *launch);
// Its sizes in a few words.
void ig_launch_describe(const ig_launch *launch, char *text, size_t size);
// Whether `later` must wait for `earlier`.
bool ig_launch_depends(const ig_launch *later, const ig_launch *earlier);

#endif
