// The language of matrix kernels (docs/internals/kernels.md), on mma.sync. The build puts this
// before each of their files, once with ELEMENT as bf16 and once as f16.
#pragma once

#include "device/cuda/kernels/mma.cuh"
#include "device/cuda/kernels/tiles.cuh"

#include "device/cuda/kernels/prelude.cuh"

constexpr uint SIDE = 16;

#define MATRIX_KERNEL(name)                                                                        \
    DEVICE void name##_body(const name##_args &args);                                              \
    extern "C" __global__ void __launch_bounds__(GROUP_LANES) name(const name##_args args) {       \
        let_next_start();                                                                          \
        await_inputs();                                                                            \
        name##_body(args);                                                                         \
    }                                                                                              \
    DEVICE void name##_body(const name##_args &args)

#define SUBGROUP (threadIdx.x / WARP)
#define SUBGROUP_LANE (threadIdx.x % WARP)
#define subgroup_barrier __syncwarp

typedef uint4 packet;
typedef floats eight;
#define make_packet make_uint4
#define load_packet(t, index) (*element<const packet>(t, index))
#define store_packet(t, index, p) (*element<packet>(t, index) = (p))

DEVICE eight widen(packet p) {
    eight v;
    unpack_eight<ELEMENT>(p, v.at);
    return v;
}

DEVICE packet narrow(eight v) {
    return pack_eight<ELEMENT>(v.at);
}

// Each is four quarters of 8 x 8, of which a lane has two neighbours. The quarters of sums and of a
// left operand go down and then across, and those of a right operand too.
typedef floats sum_matrix;
struct left_matrix {
    uint at[4];
};
struct right_matrix {
    uint at[4];
};

enum matrix_order { BY_ROWS, BY_COLUMNS };

DEVICE sum_matrix no_sums() {
    return splat(0);
}

// Where element `i` of a lane's sums lies, in floats.
DEVICE uint place_of_sum(uint i, uint pitch, matrix_order order) {
    uint row = SUBGROUP_LANE / 4 + i / 2 % 2 * 8,
         column = SUBGROUP_LANE % 4 * 2 + i % 2 + i / 4 * 8;
    return order == BY_ROWS ? row * pitch + column : column * pitch + row;
}

DEVICE void load_repeated(sum_matrix &sums, const float *array, uint start, matrix_order order) {
    sums = ELEMENTWISE(array[start + place_of_sum(i, 0, order)]);
}

DEVICE void load_matrix(sum_matrix &sums, const packet *array, uint start, uint pitch,
                        matrix_order order) {
    const float *first = reinterpret_cast<const float *>(array + start);
    sums = ELEMENTWISE(first[place_of_sum(i, 4 * pitch, order)]);
}

DEVICE void store_sums(sum_matrix sums, packet *array, uint start, uint pitch, matrix_order order) {
    float *first = reinterpret_cast<float *>(array + start);
    UNROLL
    for (uint i = 0; i < WIDTH; i++)
        first[place_of_sum(i, 4 * pitch, order)] = sums.at[i];
}

// Each lane names one line of one quarter.
DEVICE uint line_address(const packet *first, uint pitch, matrix_order order) {
    uint down = SUBGROUP_LANE / 8 % 2, across = SUBGROUP_LANE / 16;
    uint line = SUBGROUP_LANE % 8 + 8 * (order == BY_ROWS ? down : across);
    return __cvta_generic_to_shared(first + line * pitch + (order == BY_ROWS ? across : down));
}

// ldmatrix gives a lane neighbours in memory unless it transposes. A left operand wants neighbours
// in a row, and a right operand in a column.
DEVICE void load_quarters(uint (&to)[4], const packet *first, uint pitch, matrix_order order,
                          matrix_order wanted) {
    uint address = line_address(first, pitch, order);
    if (order == wanted)
        load_matrices<false>(to, address);
    else
        load_matrices<true>(to, address);
}

DEVICE void load_matrix(left_matrix &left, const packet *array, uint start, uint pitch,
                        matrix_order order) {
    load_quarters(left.at, array + start, pitch, order, BY_ROWS);
}

DEVICE void load_matrix(right_matrix &right, const packet *array, uint start, uint pitch,
                        matrix_order order) {
    load_quarters(right.at, array + start, pitch, order, BY_COLUMNS);
}

DEVICE void store_by_columns(left_matrix left, packet *array, uint start, uint pitch) {
#if __CUDA_ARCH__ >= 900
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     line_address(array + start, pitch, BY_COLUMNS)),
                 "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3])
                 : "memory");
#else
    UNROLL
    for (uint i = 0; i < 4; i++) {
        uint pair;
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                     : "=r"(pair)
                     : "r"(left.at[i]));
        packet *line = array + start + (i / 2 * 8 + SUBGROUP_LANE / 4) * pitch + i % 2;
        reinterpret_cast<uint *>(line)[SUBGROUP_LANE % 4] = pair;
    }
#endif
}

DEVICE left_matrix to_left(sum_matrix sums) {
    packet p = narrow(sums);
    return {p.x, p.y, p.z, p.w};
}

DEVICE sum_matrix multiply_add_matrices(left_matrix left, right_matrix right, sum_matrix sums) {
    UNROLL
    for (uint half = 0; half < 2; half++)
        multiply_add<ELEMENT>(*reinterpret_cast<float(*)[4]>(sums.at + 4 * half),
                              {left.at[0], left.at[1], left.at[2], left.at[3]}, right.at[2 * half],
                              right.at[2 * half + 1]);
    return sums;
}
