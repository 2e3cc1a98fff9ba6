// The language of docs/internals/kernels.md in CUDA. The build puts this before each .k file.
//
// A group is a block and a lane a thread. Each kernel gets two entry points: NAME_whole, for grids
// whose vectors are all whole and aligned, and NAME_masked.
#pragma once

#include "device/cuda/kernels/elements.cuh"

typedef ig_cuda_tensor tensor, reads, writes, updates;

constexpr uint WIDTH = IG_CUDA_WIDTH;

#define FUNCTION DEVICE
#define GROUP blockIdx.x
#define LANE threadIdx.x
#define LANES blockDim.x

#define ARGS(name) struct name##_args
#define KERNEL_ENTRY(name, variant, whole, limit)                                                  \
    extern "C" __global__ limit void name##_##variant(const name##_args args) {                    \
        let_next_start();                                                                          \
        await_inputs();                                                                            \
        name##_body<whole>(args);                                                                  \
    }
#define LIMITED_KERNEL(name, limit)                                                                \
    template <bool WHOLE_> DEVICE void name##_body(const name##_args &args);                       \
    KERNEL_ENTRY(name, whole, true, limit)                                                         \
    KERNEL_ENTRY(name, masked, false, limit)                                                       \
    template <bool WHOLE_> DEVICE void name##_body(const name##_args &args)
#define KERNEL(name) LIMITED_KERNEL(name, )
#define LARGE_KERNEL(name) LIMITED_KERNEL(name, __maxnreg__(128))

// `left_` is the number of columns from `c` to the row's end.
#define FOR_ROW(c, count)                                                                          \
    _Pragma("unroll 1") for (uint end_ = (count), c = LANE * WIDTH, left_ = end_ - c; c < end_;    \
                             c += LANES * WIDTH, left_ = end_ - c)
#define FOR_TILE(r, c, rows, count)                                                                \
    _Pragma("unroll 1") for (uint end_ = (count), vectors_ = (end_ + WIDTH - 1) / WIDTH,           \
                             turns_ = vectors_ * (rows), turn_ = LANE, r, c, left_;                \
                             turn_ < turns_ &&                                                     \
                             (r = turn_ / vectors_, c = (turn_ - r * vectors_) * WIDTH,            \
                              left_ = end_ - c, true);                                             \
                             turn_ += LANES)
#define FOR_EACH(i, count) for (uint end_ = (count), i = LANE; i < end_; i += LANES)

#define GROUP_ROOM 6144u
#define GROUP_ARRAY(type, name, count) static __shared__ type name[count]
#define group_barrier __syncthreads
#define group_raise(element, n) atomicMax(&(element), n)

#define load(t, i) load_vector<WHOLE_>(t, i, left_)
#define store(t, i, v) store_vector<WHOLE_>(t, i, v, left_)
#define in_row(v, other) fill_past<WHOLE_>(v, other, left_)

#include "device/cuda/kernels/prelude_math.cuh"

DEVICE bool present(tensor t) {
    return t.address != nullptr;
}

DEVICE int load_int(tensor t, uint index) {
    return *element<int>(t, index);
}

DEVICE void store_int(tensor t, uint index, int n) {
    *element<int>(t, index) = n;
}

// Widens two 16-bit numbers in place of `low` and `high`, unless the tensor is f32. A branch on
// the type would make each load wait for the one before it; predicates leave them all in flight.
DEVICE void widen_pair(uint dtype, uint word, float &low, float &high) {
    asm("{.reg .pred brain, half; .reg .f16 first, second;"
        " setp.eq.u32 brain, %3, %4; setp.eq.u32 half, %3, %5; mov.b32 {first, second}, %2;"
        " @brain and.b32 %1, %2, 0xffff0000; @half cvt.f32.f16 %1, second;"
        " @brain shl.b32 %0, %2, 16; @half cvt.f32.f16 %0, first;}"
        : "+f"(low), "+f"(high)
        : "r"(word), "r"(dtype), "n"(int(INGOT_BF16)), "n"(int(INGOT_F16)));
}

DEVICE floats load_whole(tensor t, uint index) {
    const float4 *from = element<const float4>(t, index);
    float4 first = from[0], second = is_narrow(t) ? float4{} : from[1];
    floats v = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
    UNROLL
    for (int i = WIDTH / 2 - 1; i >= 0; i--)
        widen_pair(t.dtype, __float_as_uint(v.at[i]), v.at[2 * i], v.at[2 * i + 1]);
    return v;
}

// A lane's two stores each fill half a sector, which halves the speed of a kernel that mostly
// writes. Here neighbours trade halves, so that each store fills whole ones.
DEVICE void store_in_pairs(tensor t, uint index, floats v) {
    uint odd = LANE % 2, other = __shfl_xor_sync(ALL_LANES, index, 1);
    float first[4], second[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        float traded = __shfl_xor_sync(ALL_LANES, odd ? v.at[i] : v.at[i + 4], 1);
        first[i] = odd ? traded : v.at[i];
        second[i] = odd ? v.at[i + 4] : traded;
    }
    __syncwarp(); // a lane's own accesses stay in order with its neighbour's store
    element<float4>(t, odd ? other : index)[odd] = {first[0], first[1], first[2], first[3]};
    element<float4>(t, odd ? index : other)[odd] = {second[0], second[1], second[2], second[3]};
    __syncwarp();
}

DEVICE void store_whole(tensor t, uint index, floats v) {
    if (is_narrow(t)) {
        *element<uint4>(t, index) =
            t.dtype == INGOT_BF16 ? pack_eight<bf16>(v.at) : pack_eight<f16>(v.at);
    } else {
        element<float4>(t, index)[0] = {v.at[0], v.at[1], v.at[2], v.at[3]};
        element<float4>(t, index)[1] = {v.at[4], v.at[5], v.at[6], v.at[7]};
    }
}

// These two are calls, which keeps the masked variants small.
static __device__ __noinline__ floats load_part(tensor t, uint index, uint left) {
    floats v;
    UNROLL
    for (uint i = 0; i < WIDTH; i++)
        v.at[i] = i < left ? load_one(t, index + i) : 0;
    return v;
}

static __device__ __noinline__ void store_part(tensor t, uint index, floats v, uint left) {
    UNROLL
    for (uint i = 0; i < WIDTH; i++)
        if (i < left)
            store_one(t, index + i, v.at[i]);
}

// Most vectors of a ragged row with a padded stride are still whole.
DEVICE bool is_whole(tensor t, uint index, uint left) {
    return left >= WIDTH && uintptr_t(element<char>(t, index)) % sizeof(uint4) == 0;
}

template <bool WHOLE> DEVICE floats load_vector(tensor t, uint index, uint left) {
#ifdef IG_CUDA_LONG_ROWS
    // A long row has few lanes for its bytes, so ask early for what a later turn will load.
    if (uint ahead = 2 * LANES * WIDTH; left > ahead)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(element<char>(t, index + ahead)));
#endif
    return WHOLE || is_whole(t, index, left) ? load_whole(t, index) : load_part(t, index, left);
}

template <bool WHOLE> DEVICE void store_vector(tensor t, uint index, floats v, uint left) {
#ifdef IG_CUDA_PAIRED_STORES
    if (WHOLE && !is_narrow(t) && __activemask() == ALL_LANES)
        return store_in_pairs(t, index, v);
#endif
    if (WHOLE || is_whole(t, index, left))
        store_whole(t, index, v);
    else
        store_part(t, index, v, left);
}

template <bool WHOLE> DEVICE floats fill_past(floats v, float other, uint left) {
    return each([&](uint i) { return WHOLE || i < left ? v.at[i] : other; });
}

// Ada and later convert to FP8 in one instruction. ops/fp8.k has these two for other devices.
#if __CUDA_ARCH__ >= 890
#define NATIVE_E4M3
DEVICE uint e4m3_word(float a, float b, float c, float d) {
    uint word;
    asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
        " cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return word;
}

DEVICE void store_e4m3(tensor t, uint word, floats v) {
    *element<uint2>(t, word) = {e4m3_word(v.at[0], v.at[1], v.at[2], v.at[3]),
                                e4m3_word(v.at[4], v.at[5], v.at[6], v.at[7])};
}
#endif

// Gives lane i of every warp the `x` of warp i, and `neutral` where there is no such warp.
DEVICE float gather_warps(float x, float neutral) {
    __shared__ float of_warp[WARP];
    __syncthreads(); // the last gathering has been read
    if (LANE % WARP == 0)
        of_warp[LANE / WARP] = x;
    __syncthreads();
    return LANE % WARP < LANES / WARP ? of_warp[LANE % WARP] : neutral;
}

DEVICE float group_sum(float x) {
    x = lanes_sum<WARP>(x);
    return LANES == WARP ? x : lanes_sum<WARP>(gather_warps(x, 0));
}

DEVICE float group_max(float x) {
    x = lanes_max<WARP>(x);
    return LANES == WARP ? x : lanes_max<WARP>(gather_warps(x, -INFINITY));
}
