// The op table. Each row runs on every back end and in every precision, and its values and
// gradients are compared with a reference in doubles.
// docs/internals/adding-an-op.md shows how to add one.
#ifndef TESTS_OPS_TABLE_H
#define TESTS_OPS_TABLE_H

#include "ingot/layers.h"
#include "ops/value.h"

// Everything that an op takes besides tensors. tests/parity/dump/ops.c passes each field to
// PyTorch.
typedef struct options {
    int axis;
    int64_t start, size;
    ingot_shape shape;
    ingot_dtype dtype;
    ingot_axes axes;
    float factor, low, high, eps;
    ingot_comparison comparison;
    ingot_activation activation;
    bool transpose_a, transpose_b;
    bool rms;
    int64_t heads, head_size, window;
    float scale, base;
    int64_t rotated_size;
    bool causal, sinks, neighbours, own_frequencies;
    enum {
        PACKED = 1,
        CACHED,
        KEY_LENGTHS,
        TREES,
    } mask; // what attention's fourth operand is
    ingot_reduction reduction;
    ingot_window_desc sliding;
    int64_t groups;
    ingot_cell cell;
    ingot_norm_kind norm;
    ingot_join join;
    bool training, transposed;
    uint64_t seed; // the row's, for a pattern that draws its own ops
} options;

// Records the op if its operands are tensors, and computes its reference if they are arrays.
typedef value op_fn(const value *x, const options *with);

// For patterns: APPLY(op_add, NULL, a, b). An op may read all MAX_OPERANDS; the rest are absent.
#define APPLY(op, with, ...) blurred((op)((value[MAX_OPERANDS]){__VA_ARGS__}, with))

op_fn op_add, op_sub, op_mul, op_scale, op_activate, op_mean, op_softmax;
op_fn op_matmul, op_linear, op_norm;
op_fn op_reshape, op_transpose, op_slice, op_concat, op_gather_rows;
op_fn op_rope, op_attention, op_cross_entropy, op_log_probabilities;
// Any other op that has a row.
op_fn *op_named(const char *name);

typedef enum fill {
    FILL_ABSENT,
    FILL_REALS,    // uniform from `low` to `high`
    FILL_WEIGHT,   // such that a product with it keeps the size of its input
    FILL_STATE,    // as FILL_REALS, in a state parameter
    FILL_DISTINCT, // no two of any 251 in a row are equal, in any type; all moved up by `low`
    FILL_LISTED_REALS,
    // The rest are i32.
    FILL_IDS,       // below `high`; the share `low` of them is INGOT_IGNORE_LABEL
    FILL_PROMPTED,  // below `high`; the first `low` are INGOT_IGNORE_LABEL
    FILL_COUNTING,  // up from `low`
    FILL_SEQUENCES, // positions in sequences of up to `high` tokens that lie end to end
    FILL_BRANCHES,  // positions in trees that branch after about `high` tokens
    FILL_LISTED_INTEGERS,
} fill;

typedef struct operand {
    fill fill;
    ingot_shape shape;
    double low, high;
    const double *list;
} operand;

enum {
    MAX_OPERANDS = 20,
    // Every plan runs twice, to show up whatever counts on fresh memory or fails to accumulate.
    PASSES = 2,
    // In place of a size, or of the bound on ids: the row runs at each size in cases.c.
    ANY = -1000000,
};

// For each operand of a layer, the parameter that it is; NULL if it is none.
typedef const char *operand_names[MAX_OPERANDS];

typedef struct row {
    const char *text;
    op_fn *op;
    operand operands[MAX_OPERANDS];
    options with;
    // Each real operand is cut out of a wider one, with this many columns on both sides.
    int margin;
    // Results pass through this many more roundings than those of a single op.
    int depth;
    // For a long chain, in place of `depth`: the reference is rounded too, to see what that costs.
    bool measured;
    const char *const *names; // of a layer's operands
    unsigned only;            // the precisions to run in; 0 is all
    int repeats;              // more runs, each with a seed of its own
    bool pattern;             // run also with fusion and with reuse off
    bool extreme;             // judge each element against its own size, not against the largest
    bool forward;             // no gradient flows
    bool thorough;            // slow to compile: on an emulated GPU, only with INGOT_TEST_THOROUGH
    bool large;               // for a real GPU; on the CPU only with INGOT_TEST_THOROUGH
    bool filled;              // ANY is never 0
    // Set where ANY has become a size.
    bool swept;
    int64_t swept_size;
} row;

enum {
    ONLY_F32 = 1 << INGOT_PRECISION_F32,
    ONLY_BF16 = 1 << INGOT_PRECISION_BF16,
    ONLY_F16 = 1 << INGOT_PRECISION_F16,
};

// clang-format off
// ROW(op, {operands}, {options}, .flags): the test is named by this same text.
#define ROW(op, ...) {#op " " #__VA_ARGS__, op_##op, __VA_ARGS__}
// Over 2^24 elements, past which a float cannot count, and more groups than 65,535.
#define LARGE(op, ...) \
    {#op " " #__VA_ARGS__ ", .large = true", op_##op, __VA_ARGS__, .only = ONLY_F32, .large = true}
#define MANY 16850989
#define END_OF_ROWS {0}

#define DIMS(...) {INGOT_RANK_OF_(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}}
#define LIST(fill, ...) \
    {fill, {1, {sizeof((double[]){__VA_ARGS__}) / sizeof(double)}}, .list = (const double[]){__VA_ARGS__}}

#define AXES(...) {INGOT_RANK_OF_(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}}
#define KEPT(...) {INGOT_RANK_OF_(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}, true}
#define ALL {-1}

#define NONE {FILL_ABSENT}
#define NUMBER {FILL_REALS, {0}, 0.5, 2}
#define X(...) {FILL_REALS, DIMS(__VA_ARGS__), -1.75, 1.75}
#define BETWEEN(low, high, ...) {FILL_REALS, DIMS(__VA_ARGS__), low, high}
#define GAIN(...) BETWEEN(0.5, 1.5, __VA_ARGS__)
#define W(...) {FILL_WEIGHT, DIMS(__VA_ARGS__)}
#define DISTINCT(...) {FILL_DISTINCT, DIMS(__VA_ARGS__)}
// Among millions of random numbers, a finite difference would step over a kink or a tie at a few.
// These lie halfway between DISTINCT's, and so are never near those or zero. For f32 alone.
#define APART(...) {FILL_DISTINCT, DIMS(__VA_ARGS__), 0x1p-7}
#define STATE(...) {FILL_STATE, DIMS(__VA_ARGS__), 0.25, 1.75}
#define REALS(...) LIST(FILL_LISTED_REALS, __VA_ARGS__)
#define IDS(bound, ...) {FILL_IDS, DIMS(__VA_ARGS__), 0, bound}
#define SKIPPING(share, bound, ...) {FILL_IDS, DIMS(__VA_ARGS__), share, bound}
#define PROMPTED(prompt, bound, ...) {FILL_PROMPTED, DIMS(__VA_ARGS__), prompt, bound}
#define FROM(first, ...) {FILL_COUNTING, DIMS(__VA_ARGS__), first}
#define SEQUENCES(longest, ...) {FILL_SEQUENCES, DIMS(__VA_ARGS__), 0, longest}
#define BRANCHES(run, ...) {FILL_BRANCHES, DIMS(__VA_ARGS__), 0, run}
#define INTEGERS(...) LIST(FILL_LISTED_INTEGERS, __VA_ARGS__)
// clang-format on

// The table's sections, each in the file of its references.
extern const row elementwise_rows[], reduction_rows[], shape_rows[], product_rows[], norm_rows[],
    attention_rows[], loss_rows[], window_rows[], recurrence_rows[], layer_rows[], pattern_rows[],
    random_graph_rows[];
extern const row expert_rows[], sequence_rows[];

#endif
