// Turns what kernels.c passes into a one-source kernel's ARGS, given TENSORS and SCALARS.

struct arguments {
    pointer tensors[TENSORS];
#if SCALARS > 0
    uint scalars[SCALARS];
#endif
};

#if TENSORS * 8 + SCALARS * 4 > 120
#define LARGE_ARGUMENTS
#endif
#include "target_arguments.glsl"

layout(constant_id = 2) const uint TYPES = 0u;   // two bits a tensor
layout(constant_id = 3) const uint PRESENT = 0u; // one bit a tensor

// The field's own type picks the overload.
uint as_type_of(uint field, uint bits) {
    return bits;
}

int as_type_of(int field, uint bits) {
    return int(bits);
}

float as_type_of(float field, uint bits) {
    return uintBitsToFloat(bits);
}

#define UNPACK_TENSOR(field, i)                                                                    \
    field = tensor(args.tensors[i], TYPES >> 2u * i & 3u, (PRESENT >> i & 1u) != 0u)
#define UNPACK_SCALAR(field, i) field = as_type_of(field, args.scalars[i])
