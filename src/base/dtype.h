// Element types on the host. Narrowing rounds to nearest even and keeps NaN.
#ifndef IG_BASE_DTYPE_H
#define IG_BASE_DTYPE_H

#include "ingot/core.h"

static inline bool ig_is_floating(ingot_dtype dtype) {
    return dtype == INGOT_F32 || dtype == INGOT_BF16 || dtype == INGOT_F16;
}

float ig_bf16_to_float(uint16_t bits);
uint16_t ig_float_to_bf16(float value);
float ig_f16_to_float(uint16_t bits);
uint16_t ig_float_to_f16(float value);

// Copies `count` elements between equal types or any two floating ones, at any alignment.
void ig_convert(void *to, ingot_dtype to_dtype, const void *from, ingot_dtype from_dtype,
                size_t count);

#endif
