// What the product shaders share: their arguments, their operands and the order of tiles.
// matmul.c fills the constants and the arguments in this order.

#include "device/shaders/common/arithmetic.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILE_M = 64u; // a group's part of C
layout(constant_id = 2) const uint TILE_N = 64u;
layout(constant_id = 3) const uint TILE_K = 16u; // the depth of one step
layout(constant_id = 4) const uint PART_M = 16u; // a subgroup's part of the tile, or a lane's
layout(constant_id = 5) const uint PART_N = 16u;
layout(constant_id = 6) const uint STAGES = 1u;
layout(constant_id = 7) const bool TRANSPOSE_A = false;
layout(constant_id = 8) const bool TRANSPOSE_B = false;
layout(constant_id = 9) const uint A_TYPE = F32;
layout(constant_id = 10) const uint B_TYPE = F32;
layout(constant_id = 11) const uint C_TYPE = F32;
layout(constant_id = 12) const uint BIAS_TYPE = I32; // I32 for none
// Every row starts at a multiple of 16 bytes. A vector that starts inside such a row can be read
// whole, since buffers end at such a multiple too.
layout(constant_id = 13) const bool A_ALIGNED = false;
layout(constant_id = 14) const bool B_ALIGNED = false;
layout(constant_id = 15) const bool C_ALIGNED = false; // and so do the bias, `before` and `again`
layout(constant_id = 16) const bool RAGGED_K = true;   // TILE_K does not divide k
layout(constant_id = 17) const bool RAGGED_N = true;   // 8 does not divide COLUMNS
layout(constant_id = 18) const bool ACCUMULATE = false;
layout(constant_id = 19) const uint EPILOGUE = 0u;
layout(constant_id = 20) const uint MATRIX_M = 16u;
layout(constant_id = 21) const uint MATRIX_N = 16u;
layout(constant_id = 22) const uint MATRIX_K = 16u;
layout(constant_id = 23) const bool HAS_LIVE = false;
layout(constant_id = 24) const bool RAGGED_M = true; // 8 does not divide m
layout(constant_id = 25) const bool PREFETCH = true; // without it, half as much code
layout(constant_id = 26) const uint FORM = 0u;       // an ig_epilogue_form
layout(constant_id = 27) const uint TAIL_K = 0u;
layout(constant_id = 28) const bool TRANSPOSE_TAIL = false;
layout(constant_id = 29) const bool TAIL_ALIGNED = false;
layout(constant_id = 30) const uint GROUP_TILE = 0u;      // of a grouped matmul; 0 for any other
layout(constant_id = 31) const bool SUMS_COLUMNS = false; // of a gradient

#define LANE gl_LocalInvocationID.x
#define LANES gl_WorkGroupSize.x

// The sums are the gradient of an activation's result, and C takes that of its argument.
const bool OF_GATED = FORM == 2u, GRADIENT = OF_GATED || FORM == 3u;
const bool EXPONENTIALS = FORM == 4u;

// A gated matmul's sums are a gate and an `up` side by side. The first half of a tile is then some
// columns of the gate, and the second half is the same columns of `up`.
const bool GATED = FORM == 1u;
const uint HALVES = GATED ? 2u : 1u, TILE_COLUMNS = TILE_N / HALVES;
#define COLUMNS (args.n / HALVES)

struct arguments {
    pointer a, b, bias, live, c, before, again, a_tail, b_tail;
    uint m, n, k;
    uint a_row, a_batch, b_row, b_batch, c_row, c_batch, again_row;
    int needless_up_to;
    // K is cut into ranges of this depth, a multiple of TILE_K. If there are several, each gives a
    // matrix of a batch that sum.comp adds up.
    uint split_depth;
};
#include "target_arguments.glsl"

// Push constants have no room for these strides, but a matmul that needs them has no batch.
#define A_TAIL_ROW args.a_batch
#define B_TAIL_ROW args.b_batch
#define ARGUMENT_ROW args.c_batch
// Nor for these, but a grouped matmul is never needless.
#define RANGES args.live
#define EXPERTS uint(args.needless_up_to)

// To keep them apart from groups of lanes, a grouped matmul's groups are called experts here.
const bool BY_DEPTH = GROUP_TILE > 0u && TRANSPOSE_A,
           BY_ROWS_OF_A = GROUP_TILE > 0u && !TRANSPOSE_A;
// A tile may start at each multiple of this. Where that is less than its height, the groups between
// an expert's tiles have nothing to do.
const uint ROW_STEP = BY_ROWS_OF_A && GROUP_TILE < TILE_M ? GROUP_TILE : TILE_M;

// The expert whose rows hold this group's tile, and the row at which the next expert starts.
uint own_expert = 0u, own_end = 0u;
#define END_ROW (BY_ROWS_OF_A ? own_end : args.m)

uint split_count() {
    return (args.k + args.split_depth - 1u) / args.split_depth;
}

struct tile {
    uint row, column, first_k, end_k;
    uint a_start, b_start, c_start; // of its matrices in their batches
};

// The matrix of the batch, and the corner of the tile in it. Groups run down bands of tiles, so
// that those that run together share operands in the cache.
uvec3 place_of_group() {
    const uint band_height = 8u;
    uint down = (args.m + ROW_STEP - 1u) / ROW_STEP, across = (args.n + TILE_N - 1u) / TILE_N;
    uint matrix = GROUP / (down * across), place = GROUP - matrix * down * across;
    uint top = place / (band_height * across) * band_height;
    uint height = min(band_height, down - top), in_band = place - top * across;
    return uvec3(matrix, (top + in_band % height) * ROW_STEP, in_band / height * TILE_COLUMNS);
}

uint first_row_of(uint expert) {
    return load_word(RANGES, 2u * expert);
}

uint end_row_of(uint expert) {
    return load_word(RANGES, 2u * expert + 1u);
}

// Every shader starts here, so this also finds the group's expert.
bool is_needless() {
    if (!BY_ROWS_OF_A)
        return HAS_LIVE && int(load_word(args.live, 0u)) <= args.needless_up_to;
    uint row = place_of_group().y;
    own_end = args.m;
    for (uint high = EXPERTS; high - own_expert > 1u;) {
        uint middle = (own_expert + high) / 2u, first = first_row_of(middle);
        own_expert = first <= row ? middle : own_expert;
        own_end = first <= row ? own_end : first;
        high = first <= row ? high : middle;
    }
    return (row - first_row_of(own_expert)) % TILE_M != 0u;
}

tile tile_of_group() {
    uvec3 at = place_of_group();
    if (BY_ROWS_OF_A)
        return tile(at.y, at.z, 0u, at.y < end_row_of(own_expert) ? args.k : 0u, 0u,
                    own_expert * args.b_row * (TRANSPOSE_B ? args.n : args.k), 0u);
    if (BY_DEPTH) {
        uint first = first_row_of(at.x);
        return tile(at.y, at.z, 0u, end_row_of(at.x) - first, first * args.a_row,
                    first * args.b_row, at.x * args.c_batch);
    }
    uint batch = at.x / split_count(), first_k = at.x % split_count() * args.split_depth;
    return tile(at.y, at.z, first_k, min(first_k + args.split_depth, args.k), batch * args.a_batch,
                batch * args.b_batch, at.x * args.c_batch);
}

// A tile of padding has nothing to sum, nor has an expert without rows.
bool has_sums(tile t) {
    return GROUP_TILE == 0u || t.end_k > 0u;
}

// The first range of k takes the tail too.
uint tail_depth(tile t) {
    return t.first_k == 0u ? TAIL_K : 0u;
}

// "Outer" is the axis that is not k: A's m, or B's n.
struct operand {
    pointer start;
    uint type, first, stride, depth, outer;
    uint corner, extent; // of the tile, along the outer axis
    bool aligned, k_is_inner, ragged, ragged_k, halved;
};

uint depth_of(tile t) {
    return BY_DEPTH ? t.end_k : args.k;
}

operand operand_a(tile t) {
    return operand(args.a, A_TYPE, t.a_start, args.a_row, depth_of(t), args.m, t.row, TILE_M,
                   A_ALIGNED, !TRANSPOSE_A, RAGGED_M, RAGGED_K, false);
}

operand operand_b(tile t) {
    return operand(args.b, B_TYPE, t.b_start, args.b_row, depth_of(t), COLUMNS, t.column, TILE_N,
                   B_ALIGNED, TRANSPOSE_B, RAGGED_N, RAGGED_K, GATED);
}

operand tail_a(tile t) {
    return operand(args.a_tail, A_TYPE, 0u, A_TAIL_ROW, TAIL_K, args.m, t.row, TILE_M, TAIL_ALIGNED,
                   true, RAGGED_M, true, false);
}

operand tail_b(tile t) {
    uint first = own_expert * B_TAIL_ROW * (TRANSPOSE_TAIL ? args.n : TAIL_K);
    return operand(args.b_tail, A_TYPE, first, B_TAIL_ROW, TAIL_K, COLUMNS, t.column, TILE_N,
                   TAIL_ALIGNED, TRANSPOSE_TAIL, RAGGED_N, true, GATED);
}

// Narrows a gated matmul's B to the half that serves a place in the tile.
operand half_at(operand x, uint place) {
    if (x.halved) {
        uint which = place / TILE_COLUMNS;
        x.first += which * x.outer * (x.k_is_inner ? x.stride : 1u);
        x.corner -= which * TILE_COLUMNS;
    }
    return x;
}

#include "device/shaders/matmul/finish.glsl"
