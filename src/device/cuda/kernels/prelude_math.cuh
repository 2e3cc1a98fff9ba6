// The arithmetic of prelude.cuh. CUDA itself has sqrtf, expf and the other scalar functions.
#pragma once

struct floats {
    float at[WIDTH];
};

struct mask {
    bool at[WIDTH];
};

template <class Result = floats, class Function> DEVICE Result each(Function value) {
    Result result;
    UNROLL
    for (uint i = 0; i < WIDTH; i++)
        result.at[i] = value(i);
    return result;
}

#define ELEMENTWISE(value) each([&](uint i) { return value; })

DEVICE floats splat(float x) {
    return ELEMENTWISE(x);
}

#define OPERATOR(op, assign)                                                                       \
    DEVICE floats operator op(floats a, floats b) {                                                \
        return ELEMENTWISE(a.at[i] op b.at[i]);                                                    \
    }                                                                                              \
    DEVICE floats operator op(floats a, float b) {                                                 \
        return a op splat(b);                                                                      \
    }                                                                                              \
    DEVICE floats operator op(float a, floats b) {                                                 \
        return splat(a) op b;                                                                      \
    }                                                                                              \
    template <class Other> DEVICE void operator assign(floats &a, Other b) {                       \
        a = a op b;                                                                                \
    }

OPERATOR(+, +=)
OPERATOR(-, -=)
OPERATOR(*, *=)
OPERATOR(/, /=)

DEVICE floats operator-(floats v) {
    return ELEMENTWISE(-v.at[i]);
}

DEVICE floats iota() {
    return ELEMENTWISE(float(i));
}

DEVICE floats vmin(floats a, floats b) {
    return ELEMENTWISE(fminf(a.at[i], b.at[i]));
}

DEVICE floats vmax(floats a, floats b) {
    return ELEMENTWISE(fmaxf(a.at[i], b.at[i]));
}

DEVICE floats vabs(floats v) {
    return ELEMENTWISE(fabsf(v.at[i]));
}

DEVICE floats vsqrt(floats v) {
    return ELEMENTWISE(sqrtf(v.at[i]));
}

DEVICE floats vexp(floats v) {
    return ELEMENTWISE(quick_exp2(v.at[i] * LOG2_E));
}

// One instruction, where a division takes five. Results under 2^-126 are zero.
#define NATIVE_RECIPROCAL
DEVICE floats vreciprocal(floats v) {
    return each([&](uint i) {
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(v.at[i]));
        return v.at[i];
    });
}

DEVICE floats vlog(floats v) {
    return ELEMENTWISE(logf(v.at[i]));
}

DEVICE mask vless(floats a, floats b) {
    return each<mask>([&](uint i) { return a.at[i] < b.at[i]; });
}

DEVICE mask vequal(floats a, floats b) {
    return each<mask>([&](uint i) { return a.at[i] == b.at[i]; });
}

DEVICE floats vselect(mask holds, floats a, floats b) {
    return ELEMENTWISE(holds.at[i] ? a.at[i] : b.at[i]);
}

#define vmap_bits(f, v, n) ELEMENTWISE(__uint_as_float(f(__float_as_uint((v).at[i]), n)))

DEVICE floats vswap_pairs(floats v) {
    return ELEMENTWISE(v.at[i ^ 1]);
}

DEVICE float sum_of(floats v) {
    float sum = v.at[0];
    UNROLL
    for (uint i = 1; i < WIDTH; i++)
        sum += v.at[i];
    return sum;
}

DEVICE float max_of(floats v) {
    float most = v.at[0];
    UNROLL
    for (uint i = 1; i < WIDTH; i++)
        most = fmaxf(most, v.at[i]);
    return most;
}

DEVICE bool is_finite(float x) {
    return isfinite(x);
}

#define float_from_bits(bits) __uint_as_float(bits)
#define float_to_bits(x) __float_as_uint(x)
#define element_of(v, i) ((v).at[i])
#define to_float(x) float(x)
#define to_int(x) int(x)
#define to_uint(x) uint(x)
#define min_uint(a, b) min(uint(a), uint(b))
#define max_uint(a, b) max(uint(a), uint(b))
#define min_int(a, b) min(int(a), int(b))
#define max_int(a, b) max(int(a), int(b))
#define mul_high(a, b) __umulhi(a, b)
