// What the product shaders share: their arguments, the order of tiles, and what becomes of a sum.
// matmul.c fills the constants and the arguments in this order.

#include "device/shaders/common/tensor.glsl"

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
layout(constant_id = 15) const bool C_ALIGNED = false; // and so do the bias and `before`
layout(constant_id = 16) const bool RAGGED_K = true;   // TILE_K does not divide k
layout(constant_id = 17) const bool RAGGED_N = true;   // 8 does not divide n
layout(constant_id = 18) const bool ACCUMULATE = false;
layout(constant_id = 19) const uint EPILOGUE = 0u;
layout(constant_id = 20) const uint MATRIX_M = 16u;
layout(constant_id = 21) const uint MATRIX_N = 16u;
layout(constant_id = 22) const uint MATRIX_K = 16u;
layout(constant_id = 23) const bool HAS_LIVE = false;
layout(constant_id = 24) const bool RAGGED_M = true; // 8 does not divide m
layout(constant_id = 25) const bool PREFETCH = true; // without it, half as much code

#define LANE gl_LocalInvocationID.x
#define LANES gl_WorkGroupSize.x
#define RELU 1u
#define GELU_TANH 2u

struct arguments {
    pointer a, b, bias, live, c, before;
    uint m, n, k;
    uint a_row, a_batch, b_row, b_batch, c_row, c_batch;
    int needless_up_to;
    // K is cut into `splits` ranges of `split_depth`, a multiple of TILE_K. If there are several,
    // each gives a matrix of a batch that sum.comp adds up.
    uint splits, split_depth;
};
#include "target_arguments.glsl"

bool is_needless() {
    return HAS_LIVE && int(load_word(args.live, 0u)) <= args.needless_up_to;
}

struct tile {
    uint row, column, first_k, end_k;
    uint a_start, b_start, c_start; // of its matrices in their batches
};

// Groups run down bands of tiles, so that those that run together share operands in the cache.
tile tile_of_group() {
    const uint band_height = 8u;
    uint down = (args.m + TILE_M - 1u) / TILE_M, across = (args.n + TILE_N - 1u) / TILE_N;
    uint matrix = GROUP / (down * across), place = GROUP - matrix * down * across;
    uint top = place / (band_height * across) * band_height;
    uint height = min(band_height, down - top), in_band = place - top * across;
    uint batch = matrix / args.splits, first_k = matrix % args.splits * args.split_depth;
    return tile((top + in_band % height) * TILE_M, in_band / height * TILE_N, first_k,
                min(first_k + args.split_depth, args.k), batch * args.a_batch, batch * args.b_batch,
                matrix * args.c_batch);
}

float activate(float x) {
    if (EPILOGUE == RELU)
        return x < 0.0 ? 0.0 : x;
    // (1 + tanh(u)) / 2 is the sigmoid of 2u, which cannot overflow to NaN.
    return x / (1.0 + exp(min(x * (-1.5957691216 - 0.0713548163 * x * x), 80.0)));
}

vec4 load_beside_c(pointer p, uint type, uint index, uint count) {
    return C_ALIGNED ? load4(p, type, index) : load_up_to4(p, type, index, count);
}

void store_like_c(pointer p, uint index, uint count, vec4 v) {
    if (C_ALIGNED && (!RAGGED_N || count >= 4u))
        store4(p, C_TYPE, index, v);
    else
        store_up_to4(p, C_TYPE, index, count, v);
}

// For four columns from a multiple of four on.
vec4 bias_at(uint column) {
    if (BIAS_TYPE == I32 || column >= args.n)
        return vec4(0.0);
    return load_beside_c(args.bias, BIAS_TYPE, column, args.n - column);
}

// Writes the first `count` of four complete sums.
void write_sums(uint index, uint count, vec4 sums) {
    if (EPILOGUE != 0u) {
        if (!is_null(args.before))
            store_like_c(args.before, index, count, sums);
        sums = vec4(activate(sums.x), activate(sums.y), activate(sums.z), activate(sums.w));
    }
    store_like_c(args.c, index, count, sums);
}

// Writes those of four sums that are inside C. Their bias is already added.
void finish(uint c_start, uint row, uint column, vec4 sums) {
    if (row >= args.m || column >= args.n)
        return;
    uint index = c_start + row * args.c_row + column, count = args.n - column;
    if (ACCUMULATE)
        sums += load_beside_c(args.c, C_TYPE, index, count);
    write_sums(index, count, sums);
}
