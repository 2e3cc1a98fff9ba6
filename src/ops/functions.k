// Functions of one number, with up to two constants p and q.
#define UNARY_ABS 0u
#define UNARY_EXP 1u
#define UNARY_LOG 2u
#define UNARY_SQRT 3u
#define UNARY_POW 4u // x to the p; q is what the sign of a negative x becomes: 1, -1 or NaN
#define UNARY_CLIP 5u
#define UNARY_LEAKY_RELU 6u
#define UNARY_ELU 7u
#define UNARY_SOFTPLUS 8u
#define UNARY_SIN 9u
#define UNARY_COS 10u

// y = f(x); or with dy, y = dy * f'(x).
ARGS(unary) {
    reads x, dy;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint function, x_stride, dy_stride, y_stride;
    float p, q;
};

#ifdef KERNEL
#include "device/kernel_math.h"

FUNCTION floats where_positive(floats x, floats a, floats b) {
    return vselect(vless(splat(0.0f), x), a, b);
}

FUNCTION floats signed_power(floats x, float exponent, float negative) {
    if (exponent == 0.0f)
        return splat(1.0f);
    floats size = vexp(vlog(vabs(x)) * exponent);
    return where_positive(-x, size * negative, size);
}

FUNCTION floats unary_value(uint function, floats x, float p, float q) {
    if (function == UNARY_ABS)
        return vabs(x);
    if (function == UNARY_EXP)
        return vexp(x);
    if (function == UNARY_LOG)
        return where_positive(-x, splat(KERNEL_NAN), vlog(x));
    if (function == UNARY_SQRT)
        return where_positive(-x, splat(KERNEL_NAN), vsqrt(x));
    if (function == UNARY_POW)
        return p == 2.0f ? x * x : signed_power(x, p, q);
    if (function == UNARY_CLIP)
        return vselect(vless(x, splat(p)), splat(p), vselect(vless(splat(q), x), splat(q), x));
    if (function == UNARY_LEAKY_RELU)
        return where_positive(x, x, x * p);
    if (function == UNARY_ELU) { // exp(x) - 1, by way of tanh, which does not cancel near 0
        floats t = vtanh(x * 0.5f);
        return where_positive(x, x, 2.0f * p * t / (1.0f - t));
    }
    return vmax(x, splat(0.0f)) + vlog1p(vexp(-vabs(x)));
}

FUNCTION floats unary_slope(uint function, floats x, float p, float q) {
    floats zero = splat(0.0f);
    floats one = splat(1.0f);
    if (function == UNARY_ABS)
        return where_positive(x, one, where_positive(-x, -one, zero));
    if (function == UNARY_EXP)
        return vexp(x);
    if (function == UNARY_LOG)
        return 1.0f / x;
    if (function == UNARY_SQRT)
        return 0.5f / unary_value(UNARY_SQRT, x, p, q);
    if (function == UNARY_POW)
        return p == 2.0f ? 2.0f * x : p == 0.0f ? zero : p * signed_power(x, p - 1.0f, -q);
    if (function == UNARY_CLIP)
        return vselect(vless(x, splat(p)), zero, vselect(vless(splat(q), x), zero, one));
    if (function == UNARY_LEAKY_RELU)
        return where_positive(x, one, splat(p));
    if (function == UNARY_ELU)
        return where_positive(x, one, p * vexp(x));
    return vsigmoid(x);
}

KERNEL(unary) {
    TILE_OF_GROUP(row, column, height, width);
    if (args.function >= UNARY_SIN) { // a cosine, and a derivative, is a sine a quarter turn on
        int quarters = (args.function == UNARY_COS ? 1 : 0) + (present(args.dy) ? 1 : 0);
        FOR_EACH(i, height * width) {
            uint r = row + i / width;
            uint c = column + i % width;
            float y = sine_shifted(load_one(args.x, r * args.x_stride + c), quarters);
            if (present(args.dy))
                y *= load_one(args.dy, r * args.dy_stride + c);
            store_one(args.y, r * args.y_stride + c, y);
        }
        return;
    }
    FOR_TILE(r, c, height, width) {
        floats x = load(args.x, (row + r) * args.x_stride + column + c);
        floats y = present(args.dy) ? load(args.dy, (row + r) * args.dy_stride + column + c) *
                                          unary_slope(args.function, x, args.p, args.q)
                                    : unary_value(args.function, x, args.p, args.q);
        store(args.y, (row + r) * args.y_stride + column + c, y);
    }
}
#endif
