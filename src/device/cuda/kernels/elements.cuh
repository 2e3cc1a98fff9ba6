// The element types, and moving them to and from floats. NVIDIA's own headers for the 16-bit types
// would double the time that each small file takes to compile.
#pragma once

#include "device/cuda/kernels/arguments.h"

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef unsigned uint;

constexpr uint WARP = 32, ALL_LANES = 0xffffffffu;

// A 16-bit type packs two numbers into a word, the first in its low half.
struct bf16 {
    DEVICE uint pack(float low, float high) {
        uint word;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        return word;
    }
    DEVICE float2 unpack(uint word) {
        return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000u)};
    }
};

struct f16 {
    DEVICE uint pack(float low, float high) {
        uint word;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        return word;
    }
    DEVICE float2 unpack(uint word) {
        float2 pair;
        asm("{.reg .f16 low, high; mov.b32 {low, high}, %2;"
            " cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
            : "=f"(pair.x), "=f"(pair.y)
            : "r"(word));
        return pair;
    }
};

// Eight 16-bit numbers: what one lane moves at a time.
template <class T> DEVICE uint4 pack_eight(const float (&x)[8]) {
    return {T::pack(x[0], x[1]), T::pack(x[2], x[3]), T::pack(x[4], x[5]), T::pack(x[6], x[7])};
}

template <class T> DEVICE void unpack_eight(uint4 packed, float (&x)[8]) {
    uint words[] = {packed.x, packed.y, packed.z, packed.w};
    UNROLL
    for (int i = 0; i < 4; i++) {
        float2 pair = T::unpack(words[i]);
        x[2 * i] = pair.x;
        x[2 * i + 1] = pair.y;
    }
}

template <class T> DEVICE float dot_eight(uint4 a, uint4 b) {
    float x[8], y[8], sum = 0;
    unpack_eight<T>(a, x);
    unpack_eight<T>(b, y);
    UNROLL
    for (int i = 0; i < 8; i++)
        sum = fmaf(x[i], y[i], sum);
    return sum;
}

template <class T> DEVICE T *global(uint64_t address) {
    return static_cast<T *>(__cvta_global_to_generic(address));
}

template <class T> DEVICE T *element(ig_cuda_tensor t, uint index) {
    return reinterpret_cast<T *>(t.address + uint64_t(index) * t.element_bytes);
}

DEVICE bool is_narrow(ig_cuda_tensor t) {
    return t.element_bytes == 2;
}

// Loads the whole word that holds the element. A branch on the type would make each load wait for
// the one before it; this way they are in flight together.
DEVICE float load_one(ig_cuda_tensor t, uint index) {
    const char *at = element<char>(t, index);
    uint odd = uint(uintptr_t(at)) & 2;
    uint word = *reinterpret_cast<const uint *>(at - odd) >> odd * 8;
    float narrow = t.dtype == INGOT_BF16 ? bf16::unpack(word).x : f16::unpack(word).x;
    return is_narrow(t) ? narrow : __uint_as_float(word);
}

DEVICE void store_one(ig_cuda_tensor t, uint index, float x) {
    if (is_narrow(t))
        *element<uint16_t>(t, index) = t.dtype == INGOT_BF16 ? bf16::pack(x, 0) : f16::pack(x, 0);
    else
        *element<float>(t, index) = x;
}

// Over each run of `COUNT` neighbouring lanes, a power of two. All of them get the same bits.
template <uint COUNT> DEVICE float lanes_sum(float x) {
    UNROLL
    for (uint step = COUNT / 2; step > 0; step /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

template <uint COUNT> DEVICE float lanes_max(float x) {
    UNROLL
    for (uint step = COUNT / 2; step > 0; step /= 2)
        x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

// Programmatic dependent launch, from Hopper on. The next kernel may start once every block of this
// one has let it, and must then await its inputs before it touches memory that another kernel uses.
DEVICE void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

constexpr float LOG2_E = 1.4426950408889634f, LN_2 = 0.6931471805599453f;

// One instruction; results under 2^-126 are zero.
DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
