// What depends on the kind of processor: its instruction sets, its name and its floating-point
// mode.
#include "device/cpu/step.h"

#include "base/error.h"
#include "base/sizes.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#define BASELINE_TITLE "SSE2"
#elif defined(__aarch64__)
#define BASELINE_TITLE "NEON"
#else
#define BASELINE_TITLE "portable vectors"
#endif

void ig_cpu_plan_avx512(ig_cpu_step *step, size_t threads);
void ig_cpu_plan_avx2(ig_cpu_step *step, size_t threads);
void ig_cpu_plan_baseline(ig_cpu_step *step, size_t threads);

enum { BASELINE, AVX2, AVX512, AVX512_BF16, AMX, SET_COUNT };

static const char *const set_names[SET_COUNT] = {"baseline", "avx2", "avx512", "avx512_bf16",
                                                 "amx"};

static const ig_cpu_set sets[SET_COUNT] = {
    [BASELINE] = {BASELINE_TITLE, ig_cpu_plan_baseline},
#ifdef IG_HAVE_AVX2
    [AVX2] = {"AVX2", ig_cpu_plan_avx2},
#endif
#ifdef IG_HAVE_AVX512
    [AVX512] = {"AVX-512", ig_cpu_plan_avx512},
#endif
#ifdef IG_HAVE_PAIRS
    [AVX512_BF16] = {"AVX-512 BF16", ig_cpu_plan_avx512, IG_CPU_BF16_DOTS},
    [AMX] = {"AVX-512 BF16, AMX", ig_cpu_plan_avx512, IG_CPU_BF16_AMX},
#endif
};

#ifdef __x86_64__
static int best_with_avx512(void) {
    enum { DOTS_BIT = 1 << 5, AMX_BF16_BIT = 1 << 22 };
    unsigned unused = 0, first = 0, second = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &first);
    __get_cpuid_count(7, 1, &second, &unused, &unused, &unused);
    if (!(second & DOTS_BIT))
        return AVX512;
    return first & AMX_BF16_BIT && ig_system_has_amx() ? AMX : AVX512_BF16;
}
#endif

static int best_supported(void) {
#ifdef __x86_64__
    unsigned unused = 0, features = 0;
    __get_cpuid(1, &unused, &unused, &features, &unused);
    if (!__builtin_cpu_supports("avx2") || !(features & bit_FMA) || !(features & bit_F16C))
        return BASELINE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return wide ? best_with_avx512() : AVX2;
#else
    return BASELINE;
#endif
}

ingot_status ig_cpu_choose_set(const ig_cpu_set **set) {
    int best = best_supported();
    const char *limit = getenv("INGOT_CPU_ISA");
    if (limit && *limit) {
        int named = 0;
        while (named < SET_COUNT && strcmp(limit, set_names[named]) != 0)
            named++;
        if (named == SET_COUNT)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "INGOT_CPU_ISA is \"%s\"; unset it, or choose baseline, avx2, avx512, "
                           "avx512_bf16 or amx",
                           limit);
        best = IG_MIN(best, named);
    }
    while (best > BASELINE && !sets[best].plan)
        best--;
    *set = &sets[best];
    return INGOT_OK;
}

ig_cpu_bf16 ig_cpu_bf16_of(const ig_cpu_set *set) {
#ifdef __x86_64__
    // Permission for AMX makes every signal stack of the process need 8 KiB more, so it is asked
    // for only when a matmul would use it.
    if (set->bf16 == IG_CPU_BF16_AMX && ig_system_grant_amx())
        return IG_CPU_BF16_AMX;
    // Dot products have twice the rate of f32's arithmetic on Zen, but half of it on Intel's Xeons.
    if (set->bf16 != IG_CPU_BF16_WIDENED && __builtin_cpu_is("amd"))
        return IG_CPU_BF16_DOTS;
#endif
    (void)set;
    return IG_CPU_BF16_WIDENED;
}

void ig_cpu_name(char *name, size_t size) {
    unsigned words[13] = {0};
#ifdef __x86_64__
    for (unsigned i = 0, *to = words; i < 3; i++, to += 4)
        __get_cpuid(0x80000002 + i, to, to + 1, to + 2, to + 3);
#endif
    const char *brand = (const char *)words;
    brand += strspn(brand, " ");
    int length = (int)strlen(brand);
    while (length > 0 && brand[length - 1] == ' ')
        length--;
    if (length > 0)
        snprintf(name, size, "%.*s", length, brand);
    else
        snprintf(name, size, "CPU");
}

uint64_t ig_cpu_enter_float_mode(void) {
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
    _mm_setcsr(0x9fc0); // nearest even, no traps, denormal operands and results are zero
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24)); // the same
#endif
    return mode;
}

void ig_cpu_restore_float_mode(uint64_t mode) {
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}
