// The activations, in the kernel language (docs/internals/kernels.md). Their own kernels and every
// back end's matmul epilogues compute them from here. `function` is an ig_epilogue.
#ifndef IG_DEVICE_EPILOGUES_H
#define IG_DEVICE_EPILOGUES_H

#include "device/kernel_math.h"

#define FUNCTION_RELU 1u
#define FUNCTION_GELU 2u
#define FUNCTION_GELU_TANH 3u
#define FUNCTION_SILU 4u
#define FUNCTION_SIGMOID 5u
#define FUNCTION_TANH 6u

#define GELU_LINEAR 1.59576912f  // 2 sqrt(2 / pi)
#define GELU_CUBIC 0.0713548163f // and that times 0.044715

// Three of the functions are x times a gate between 0 and 1.
FUNCTION floats gate_of(uint function, floats x) {
    if (function == FUNCTION_GELU)
        return vnormal_cdf(x);
    if (function == FUNCTION_TANH)
        return vtanh(x);
    if (function == FUNCTION_RELU)
        return x;
    return vsigmoid(function == FUNCTION_GELU_TANH ? x * (GELU_LINEAR + GELU_CUBIC * x * x) : x);
}

FUNCTION floats value_of(uint function, floats x, floats gate) {
    if (function == FUNCTION_RELU)
        return vselect(vless(x, splat(0.0f)), splat(0.0f), x);
    return function >= FUNCTION_SIGMOID ? gate : x * gate;
}

FUNCTION floats slope_of(uint function, floats x, floats gate) {
    if (function == FUNCTION_RELU)
        return vselect(vless(splat(0.0f), x), splat(1.0f), splat(0.0f));
    if (function == FUNCTION_GELU)
        return gate + x * 0.398942280f * vexp(-0.5f * x * x);
    if (function == FUNCTION_TANH)
        return 1.0f - gate * gate;
    floats bend = gate * (1.0f - gate);
    if (function == FUNCTION_GELU_TANH)
        return gate + x * bend * (GELU_LINEAR + 3.0f * GELU_CUBIC * vmin(x * x, splat(1e4f)));
    return function == FUNCTION_SILU ? gate + x * bend : bend;
}

FUNCTION floats activated(uint function, floats x) {
    return value_of(function, x, gate_of(function, x));
}

// What is taken from a run of logits before their exponentials, given the largest. Nearly all runs
// of a real model get 0, so that they agree with the rest of their row.
FUNCTION float shift_for(float largest) {
    return 64.0f * floorf((fmaxf(largest, -1e38f) + 20.0f) * (1.0f / 64.0f));
}

// For y = f(x) * up: declares y, and the gradients dx and d_up given y's.
// NOLINTBEGIN(bugprone-macro-parentheses): some arguments are names to declare
#define GATED_GRADIENT(y, dx, d_up, function, x, up, dy)                                           \
    floats gate_ = gate_of(function, x);                                                           \
    floats value_ = value_of(function, x, gate_);                                                  \
    floats y = value_ * (up);                                                                      \
    floats dx = (dy) * (up)*slope_of(function, x, gate_);                                          \
    floats d_up = (dy)*value_
// NOLINTEND(bugprone-macro-parentheses)

#endif
