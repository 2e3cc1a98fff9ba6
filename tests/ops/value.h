// A value that an op under test takes and gives: either a tensor of a graph, or an array of
// doubles. So one function serves as both the call and its reference, and a pattern of ops needs
// neither.
#ifndef TESTS_OPS_VALUE_H
#define TESTS_OPS_VALUE_H

#include "ingot/ops.h"

// All zeros for an absent operand.
typedef struct value {
    ingot_tensor tensor; // when recording a graph
    double *data;        // when computing the reference
    ingot_shape shape;
    int64_t count;
} value;

extern const value no_value;

value recorded(ingot_tensor tensor);

static inline bool is_recorded(value x) {
    return !x.data;
}

// An array of zeros that lasts until release_values().
value new_value(ingot_shape shape);
// Frees those arrays. Gives the work done since the last call: their elements, and add_work().
int64_t release_values(void);
// For a reference that takes many steps for each element it gives.
void add_work(int64_t steps);

// A stand-in for rounding that finite differences can see through. From now on, blurred() changes
// each element of an array by up to this share, and alike after each release_values().
void set_blur(double share, uint64_t seed);
value blurred(value x);
// The next such share, for a reference that knows where a device rounds inside it; else 0.
double draw_blur(void);

static inline int64_t width_of(value x) {
    return x.shape.rank ? x.shape.dims[x.shape.rank - 1] : 1;
}

// A shape seen as [outer, size, inner] around one of its axes.
typedef struct axis_view {
    int axis;
    int64_t outer, size, inner;
} axis_view;

axis_view around_axis(ingot_shape shape, int axis);

#endif
