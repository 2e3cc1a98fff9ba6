// Arithmetic on sizes and shapes, and their text for messages.
#ifndef IG_BASE_SIZES_H
#define IG_BASE_SIZES_H

#include "ingot/core.h"

#define IG_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define IG_MIN(a, b) ((a) < (b) ? (a) : (b))
#define IG_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline uint64_t ig_divide_up(uint64_t value, uint64_t step) {
    return value / step + (value % step != 0);
}

static inline uint64_t ig_round_up(uint64_t value, uint64_t step) {
    return ig_divide_up(value, step) * step;
}

// False if the result does not fit.
static inline bool ig_checked_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    *product = a * b;
    return a == 0 || *product / a == b;
}

bool ig_shape_equal(ingot_shape a, ingot_shape b);

// Returned by value, so that `ig_shape_text(shape).text` can be an argument of a message.
typedef struct ig_text {
    char text[136];
} ig_text;

ig_text ig_shape_text(ingot_shape shape); // "[16, 768]"
ig_text ig_bytes_text(uint64_t bytes);    // "1.25 GiB"

#endif
