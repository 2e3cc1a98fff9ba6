// The kernel language's arithmetic, which is all that a matmul's epilogue needs of it.

#include "device/shaders/common/tensor.glsl"

#define FUNCTION
#define floats vec4
#define mask bvec4

#define splat(x) floats(x)
#define iota() floats(0.0, 1.0, 2.0, 3.0)
#define vmin min
#define vmax max
#define vabs abs
#define vsqrt sqrt
#define vexp exp
#define vlog log
#define vless less4
#define vequal equal4
#define vselect(m, a, b) mix(b, a, m)
#define vswap_pairs(v) (v).yxwz
#define vmap_bits(f, v, n) uintBitsToFloat(f(floatBitsToUint(v), n))

#define sqrtf sqrt
#define expf exp
#define logf log
#define fabsf abs
#define floorf floor
#define fminf min
#define fmaxf max
#define fmaf fma
#define float_to_bits floatBitsToUint
#define element_of(v, i) (v)[i]
#define to_float float
#define to_int int
#define to_uint uint
#define min_uint min
#define max_uint max
#define min_int min
#define max_int max

float sum_of(floats v) {
    return (v.x + v.y) + (v.z + v.w);
}

float max_of(floats v) {
    return max(max(v.x, v.y), max(v.z, v.w));
}

// Not a macro, or the compiler would make a literal of NaN, which WebGPU refuses.
float float_from_bits(uint bits) {
    return uintBitsToFloat(bits);
}

bool is_finite(float x) {
    return (floatBitsToUint(x) & 0x7f800000u) != 0x7f800000u;
}
