// Vectors of WIDTH floats, and how they move to and from memory. This folder is compiled once for
// each instruction set, and only this file and amx.h name any set's own instructions.
#ifndef IG_CPU_VECTOR_H
#define IG_CPU_VECTOR_H

#include "device/cpu/step.h"

#include <math.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define WIDTH 16U
#define IG_X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#include <immintrin.h>
#define WIDTH 8U
#define IG_X86(operation) _mm256_##operation
#elif defined(__SSE2__)
#include <emmintrin.h>
#define WIDTH 4U
#define IG_X86(operation) _mm_##operation
#elif defined(__aarch64__)
#include <arm_neon.h>
#define WIDTH 4U
#define IG_NEON
#else
#define WIDTH 4U
#endif

// Gives each instruction set's copy of an external symbol a name of its own.
#define IG_PASTE_(name, set) name##_##set
#define IG_PASTE(name, set) IG_PASTE_(name, set)
#define IG_IN_SET(name) IG_PASTE(name, IG_SET)

#define IG_INLINE static inline __attribute__((always_inline, unused))
#define IG_OUT_OF_LINE static __attribute__((noinline, unused))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

typedef float floats __attribute__((vector_size(4 * WIDTH)));
typedef int32_t mask __attribute__((vector_size(4 * WIDTH))); // each element is 0 or -1
typedef int32_t ig_ints __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t ig_words __attribute__((vector_size(4 * WIDTH)));
typedef uint64_t ig_longs __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t ig_halves __attribute__((vector_size(2 * WIDTH)));

IG_INLINE floats ig_get_floats(const void *from) {
    floats v;
    memcpy(&v, from, sizeof v);
    return v;
}

IG_INLINE void ig_put_floats(void *to, floats v) {
    memcpy(to, &v, sizeof v);
}

// Stores one run of four elements.
IG_INLINE void ig_put_run(float *to, floats v, size_t run) {
    typedef float four __attribute__((vector_size(16)));
    four part = {v[4 * run], v[4 * run + 1], v[4 * run + 2], v[4 * run + 3]};
    memcpy(to, &part, sizeof part);
}

IG_INLINE floats splat(float x) {
    return x - (floats){0}; // adding would lose the sign of -0
}

// The same for 32 bits that need not be a number, at any alignment.
IG_INLINE floats ig_splat_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (floats)(word + (ig_words){0});
}

IG_INLINE floats iota(void) {
    static const float counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return ig_get_floats(counting);
}

// Holds for the first `count` elements.
IG_INLINE mask ig_first(size_t count) {
    return __builtin_convertvector(iota(), ig_ints) < (int32_t)count;
}

IG_INLINE floats vselect(mask which, floats a, floats b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    return _mm256_blendv_ps(b, a, (floats)which);
#else
    return (floats)((which & (mask)a) | (~which & (mask)b));
#endif
}

// a * b + c, rounded the same way wherever it stands, which a compiler's own fusing is not.
IG_INLINE floats ig_multiply_add(floats a, floats b, floats c) {
#if defined(__AVX2__)
    return IG_X86(fmadd_ps)(a, b, c);
#elif defined(IG_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

// The same, with the result in the register of `sum`. Given the choice among the instruction's
// three forms, GCC moves the sums of an unrolled loop from register to register and to the stack.
IG_INLINE floats ig_accumulate(floats sum, floats a, floats b) {
#if defined(__AVX2__) && !defined(__clang__)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return ig_multiply_add(a, b, sum);
#endif
}

#ifdef IG_PAIRS
// Adds to each sum the dot product of two pairs of bf16. Not every processor with AVX-512 has this
// instruction, so the compiler is not told of it.
IG_INLINE floats ig_accumulate_pairs(floats sum, floats a, floats b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

// Fewer than 2 * WIDTH elements of 16 bits, and then zeros.
IG_INLINE floats ig_get_halves(const void *from, size_t count) {
    return (floats)_mm512_maskz_loadu_epi16((1U << count) - 1, from);
}

// Of elements of 16 bits: a0 b0 a1 b1 and so on, through both results.
IG_INLINE void ig_zip_halves(floats a, floats b, floats *low, floats *high) {
    ig_words order = __builtin_convertvector(iota(), ig_words) * 0x10001 + (2 * WIDTH << 16);
    *low = (floats)_mm512_permutex2var_epi16((__m512i)a, (__m512i)order, (__m512i)b);
    order += WIDTH * 0x10001;
    *high = (floats)_mm512_permutex2var_epi16((__m512i)a, (__m512i)order, (__m512i)b);
}

// Zipping the first half of the rows with the second rotates the bits of each element's index by
// one, so four rounds exchange row and column.
IG_INLINE void ig_transpose(floats rows[WIDTH]) {
    const ig_words place = __builtin_convertvector(iota(), ig_words);
    const ig_words low = place / 2 + place % 2 * WIDTH, high = low + WIDTH / 2;
    UNROLL
    for (size_t round = 0; round < 4; round++) {
        floats zipped[WIDTH];
        UNROLL
        for (size_t i = 0; i < WIDTH; i++)
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], (__m512i)(i % 2 ? high : low),
                                               rows[i / 2 + WIDTH / 2]);
        UNROLL
        for (size_t i = 0; i < WIDTH; i++)
            rows[i] = zipped[i];
    }
}
#endif

// Hides where `v` came from, so that GCC keeps it in a register rather than load it for each use.
IG_INLINE floats ig_held(floats v) {
#if defined(__AVX2__) && !defined(__clang__)
    __asm__("" : "+v"(v));
#endif
    return v;
}

// Both keep a NaN in `b`.
IG_INLINE floats vmin(floats a, floats b) {
#if defined(IG_X86)
    return IG_X86(min_ps)(a, b);
#elif defined(IG_NEON)
    return vminq_f32(a, b);
#else
    return vselect(a < b, a, b);
#endif
}

IG_INLINE floats vmax(floats a, floats b) {
#if defined(IG_X86)
    return IG_X86(max_ps)(a, b);
#elif defined(IG_NEON)
    return vmaxq_f32(a, b);
#else
    return vselect(a > b, a, b);
#endif
}

IG_INLINE floats vsqrt(floats v) {
#if defined(IG_X86)
    return IG_X86(sqrt_ps)(v);
#elif defined(IG_NEON)
    return vsqrtq_f32(v);
#else
    return (floats){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])};
#endif
}

// Within each run of four elements, a0 b0 a1 b1 and a2 b2 a3 b3.
IG_INLINE floats ig_zip_low(floats a, floats b) {
#ifdef IG_X86
    return IG_X86(unpacklo_ps)(a, b);
#else
    return (floats){a[0], b[0], a[1], b[1]};
#endif
}

IG_INLINE floats ig_zip_high(floats a, floats b) {
#ifdef IG_X86
    return IG_X86(unpackhi_ps)(a, b);
#else
    return (floats){a[2], b[2], a[3], b[3]};
#endif
}

// The 64-bit products of the even elements.
IG_INLINE ig_longs ig_multiply_even(ig_words a, ig_words b) {
#if defined(__AVX512F__)
    return (ig_longs)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (ig_longs)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return ((ig_longs)a & UINT32_MAX) * ((ig_longs)b & UINT32_MAX);
#endif
}

// Exchanges element i with element i ^ `distance`, which is below WIDTH.
IG_INLINE floats ig_exchange(floats v, uint32_t distance) {
#ifdef __clang__
    floats exchanged = v;
    UNROLL
    for (uint32_t i = 0; i < WIDTH; i++)
        exchanged[i] = v[i ^ distance];
    return exchanged;
#else
    return __builtin_shuffle(v, __builtin_convertvector(iota(), ig_ints) ^ (int32_t)distance);
#endif
}

IG_INLINE floats ig_from_bf16(ig_halves bits) {
#if defined(__AVX512F__)
    return (floats)((ig_words)_mm512_cvtepu16_epi32((__m256i)bits) << 16);
#elif defined(__AVX2__)
    return (floats)((ig_words)_mm256_cvtepu16_epi32((__m128i)bits) << 16);
#else
    return (floats)(__builtin_convertvector(bits, ig_words) << 16);
#endif
}

IG_INLINE ig_halves ig_to_bf16(floats v) {
#ifdef IG_WHOLE_BF16
    ig_halves halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(v));
    return halves;
#else
    ig_words bits = (ig_words)v;
    ig_words rounded = bits + 0x7fff + (bits >> 16 & 1);
    mask is_nan = (ig_ints)(bits & 0x7fffffff) > 0x7f800000;
    bits = (ig_words)vselect(is_nan, (floats)(bits | 0x400000), (floats)rounded);
    return __builtin_convertvector(bits >> 16, ig_halves);
#endif
}

IG_INLINE floats ig_from_f16(ig_halves halves) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps((__m256i)halves);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)halves);
#elif defined(IG_NEON)
    return vcvt_f32_f16((float16x4_t)halves);
#else
    ig_words bits = __builtin_convertvector(halves, ig_words);
    ig_ints magnitude = (ig_ints)(bits & 0x7fff);
    floats v = (floats)((magnitude << 13) + (112 << 23));
    v = vselect(magnitude >= 0x7c00, (floats)((ig_ints)v | 0x7f800000), v);
    v = vselect(magnitude < 0x400, __builtin_convertvector(magnitude, floats) * 0x1p-24F, v);
    return (floats)((ig_words)v | (bits & 0x8000) << 16);
#endif
}

IG_INLINE ig_halves ig_to_f16(floats v) {
#if defined(__AVX512F__)
    return (ig_halves)_mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (ig_halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(IG_NEON)
    return (ig_halves)vcvt_f16_f32(v);
#else
    // As ig_float_to_f16 does it.
    ig_words magnitude = (ig_words)v & 0x7fffffff;
    floats normal = (floats)((magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
    floats subnormal = (floats)((ig_words)((floats)magnitude + 0.5F) - 0x3f000000);
    floats special = (floats)(0x7c00 | (0x200 & ((ig_ints)magnitude > 0x7f800000)));
    floats bits = vselect((ig_ints)magnitude < 0x38800000, subnormal, normal);
    bits = vselect((ig_ints)magnitude >= 0x47800000, special, bits);
    return __builtin_convertvector((ig_words)bits | ((ig_words)v >> 16 & 0x8000), ig_halves);
#endif
}

IG_INLINE bool ig_is_narrow(ingot_dtype dtype) {
    return dtype == INGOT_BF16 || dtype == INGOT_F16;
}

// The same tensor from element `index` on.
IG_INLINE ig_cpu_tensor ig_from(ig_cpu_tensor t, size_t index) {
    return (ig_cpu_tensor){t.data + index * (ig_is_narrow(t.dtype) ? 2 : 4), t.dtype};
}

IG_INLINE floats ig_load(ig_cpu_tensor t, size_t index) {
    if (!ig_is_narrow(t.dtype))
        return ig_get_floats(t.data + index * 4);
    ig_halves bits;
    memcpy(&bits, t.data + index * 2, sizeof bits);
    return t.dtype == INGOT_BF16 ? ig_from_bf16(bits) : ig_from_f16(bits);
}

IG_INLINE void ig_store(ig_cpu_tensor t, size_t index, floats v) {
    if (!ig_is_narrow(t.dtype)) {
        ig_put_floats(t.data + index * 4, v);
        return;
    }
    ig_halves bits = t.dtype == INGOT_BF16 ? ig_to_bf16(v) : ig_to_f16(v);
    memcpy(t.data + index * 2, &bits, sizeof bits);
}

// Any type, and any count: the first `count` elements, or WIDTH if that is less, and then zeros.
IG_OUT_OF_LINE floats ig_load_any(ig_cpu_tensor t, size_t index, size_t count) {
    if (count >= WIDTH)
        return ig_load(t, index);
    t = ig_from(t, index);
#if defined(__AVX512F__)
    if (!ig_is_narrow(t.dtype))
        return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), t.data);
#elif defined(__AVX2__)
    if (!ig_is_narrow(t.dtype))
        return _mm256_maskload_ps((const float *)t.data, (__m256i)ig_first(count));
#endif
    floats padded = {0};
    for (size_t i = 0; i < count * (ig_is_narrow(t.dtype) ? 2 : 4); i += 2)
        memcpy((char *)&padded + i, t.data + i, 2);
    return ig_load((ig_cpu_tensor){(char *)&padded, t.dtype}, 0);
}

IG_OUT_OF_LINE void ig_store_any(ig_cpu_tensor t, size_t index, size_t count, floats v) {
    if (count >= WIDTH) {
        ig_store(t, index, v);
        return;
    }
    t = ig_from(t, index);
#ifdef __AVX512F__
    if (!ig_is_narrow(t.dtype)) {
        _mm512_mask_storeu_ps(t.data, (__mmask16)((1U << count) - 1), v);
        return;
    }
#endif
    floats padded = v;
    ig_store((ig_cpu_tensor){(char *)&padded, t.dtype}, 0, v);
    for (size_t i = 0; i < count * (ig_is_narrow(t.dtype) ? 2 : 4); i += 2)
        memcpy(t.data + i, (char *)&padded + i, 2);
}

// The same two, with whole vectors of f32 in line.
IG_INLINE floats ig_load_part(ig_cpu_tensor t, size_t index, size_t count) {
    if (__builtin_expect(count >= WIDTH && t.dtype == INGOT_F32, true))
        return ig_get_floats(t.data + index * 4);
    return ig_load_any(t, index, count);
}

IG_INLINE void ig_store_part(ig_cpu_tensor t, size_t index, size_t count, floats v) {
    if (__builtin_expect(count >= WIDTH && t.dtype == INGOT_F32, true))
        ig_put_floats(t.data + index * 4, v);
    else
        ig_store_any(t, index, count, v);
}

#endif
