// The language of one-source kernels (docs/internals/kernels.md), on the CPU: a group is one lane.
// With IG_WHOLE_F32, every vector is whole and every floating tensor is f32. With
// IG_WHOLE_BF16, they may be bf16 too.
#ifndef IG_CPU_PRELUDE_H
#define IG_CPU_PRELUDE_H

#include "device/cpu/simd/blocks.h"
#include "device/cpu/simd/vector_math.h"

typedef uint32_t uint;
typedef ig_cpu_tensor tensor, reads, writes, updates;

#define ARGS(name)                                                                                 \
    typedef struct name##_args name##_args;                                                        \
    struct name##_args

// The copy of the arguments is one that no store can alias, so they stay in registers.
#define LARGE_KERNEL KERNEL
#define KERNEL(name)                                                                               \
    IG_INLINE void name##_group(name##_args args, uint GROUP);                                     \
    static void name##_groups(const void *arguments, uint first, uint end) {                       \
        name##_args args;                                                                          \
        memcpy(&args, arguments, sizeof args);                                                     \
        for (uint group = first; group < end; group++)                                             \
            name##_group(args, group);                                                             \
    }                                                                                              \
    IG_INLINE void name##_group(name##_args args, __attribute__((unused)) uint GROUP)

#define FUNCTION IG_INLINE
#define LANE 0U
#define LANES 1U
#define ONE_LANE true

// NOLINTBEGIN(bugprone-macro-parentheses): these declare the names that they are given
#define FOR_ROW(c, count)                                                                          \
    for (uint c = 0, left_ = (count); (int)left_ > 0; c += WIDTH, left_ -= WIDTH)
#define FOR_TILE(r, c, rows, count)                                                                \
    for (uint r = 0, tile_end_ = (rows); r < tile_end_; r++)                                       \
        FOR_ROW(c, count)
#define FOR_EACH(i, count) for (uint i = 0, each_end_ = (count); i < each_end_; i++)
// NOLINTEND(bugprone-macro-parentheses)

#define group_sum(x) (x)
#define group_max(x) (x)

#define GROUP_ROOM 3072U
#define GROUP_ARRAY(type, name, count) static _Thread_local type name[count]
#define group_barrier() ((void)0)
#define group_raise(element, n) ((element) = max_uint(element, n))

#ifdef IG_WHOLE_F32
#define IG_TYPED(t) ((tensor){(t).data, INGOT_F32})
#define IG_HELD WIDTH
#elif defined(IG_WHOLE_BF16)
#define IG_TYPED(t) ((tensor){(t).data, (t).dtype == INGOT_BF16 ? INGOT_BF16 : INGOT_F32})
#define IG_HELD WIDTH
#else
#define IG_TYPED(t) (t)
#define IG_HELD left_
#endif

// Whole vectors of bf16 are in line too, since a call would spill every vector register.
IG_INLINE floats ig_load_held(tensor t, uint i, uint held) {
    if (t.dtype == INGOT_BF16 && __builtin_expect(held >= WIDTH, true))
        return ig_load((tensor){t.data, INGOT_BF16}, i);
    return ig_load_part(t, i, held);
}

IG_INLINE void ig_store_held(tensor t, uint i, uint held, floats v) {
    if (t.dtype == INGOT_BF16 && __builtin_expect(held >= WIDTH, true))
        ig_store((tensor){t.data, INGOT_BF16}, i, v);
    else
        ig_store_part(t, i, held, v);
}

#define load(t, i) ig_load_held(IG_TYPED(t), (uint)(i), IG_HELD)
#define store(t, i, v) ig_store_held(IG_TYPED(t), (uint)(i), IG_HELD, v)
#define prefetch(t, i) ig_fetch((ig_matrix){IG_TYPED(t)}, 0, (uint)(i))
#define in_row(v, other) ig_in_row(v, other, IG_HELD)

IG_INLINE floats ig_in_row(floats v, float other, uint held) {
    return held >= WIDTH ? v : vselect(ig_first(held), v, splat(other));
}

IG_INLINE float load_one(tensor t, uint i) {
    return ig_is_narrow(IG_TYPED(t).dtype) ? ig_load_any(t, i, 1)[0] : ((float *)t.data)[i];
}

IG_INLINE void store_one(tensor t, uint i, float x) {
    if (ig_is_narrow(IG_TYPED(t).dtype))
        ig_store_any(t, i, 1, splat(x));
    else
        memcpy(t.data + (size_t)i * sizeof x, &x, sizeof x);
}

IG_INLINE int load_int(tensor t, uint i) {
    int n;
    memcpy(&n, t.data + (size_t)i * sizeof n, sizeof n);
    return n;
}

IG_INLINE void store_int(tensor t, uint i, int n) {
    memcpy(t.data + (size_t)i * sizeof n, &n, sizeof n);
}

IG_INLINE bool present(tensor t) {
    return t.data != NULL;
}

IG_INLINE mask vless(floats a, floats b) {
    return a < b;
}

IG_INLINE mask vequal(floats a, floats b) {
    return a == b;
}

#define vmap_bits(f, v, n) ((floats)f((ig_words)(v), n))

IG_INLINE floats vswap_pairs(floats v) {
    return ig_exchange(v, 1);
}

IG_INLINE bool is_finite(float x) {
    return isfinite(x);
}

IG_INLINE float float_from_bits(uint bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

IG_INLINE uint float_to_bits(float x) {
    uint bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

#define element_of(v, i) ((v)[i])
#define to_float(x) ((float)(x))
#define to_int(x) ((int)(x))
#define to_uint(x) ((uint)(x))

IG_INLINE uint min_uint(uint a, uint b) {
    return a < b ? a : b;
}

IG_INLINE uint max_uint(uint a, uint b) {
    return a > b ? a : b;
}

IG_INLINE int min_int(int a, int b) {
    return a < b ? a : b;
}

IG_INLINE int max_int(int a, int b) {
    return a > b ? a : b;
}

IG_INLINE uint mul_high(uint a, uint b) {
    return (uint)((uint64_t)a * b >> 32);
}

#endif
