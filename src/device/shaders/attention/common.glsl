// What all of attention's shaders share. Scores are kept in base 2, which is what hardware raises.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint HEAD_SIZE = 64u;
layout(constant_id = 2) const uint TYPE = F32;
// Every row of every head starts at a multiple of four elements, and HEAD_SIZE is one.
layout(constant_id = 3) const bool ALIGNED = false;

const uint LANES = gl_WorkGroupSize.x;
#define LANE gl_LocalInvocationIndex

#define FOR(index, count)                                                                          \
    UNROLL                                                                                         \
    for (uint index = 0u; index < (count); index++)
// An emulator takes seconds to compile long loops unrolled, so its shaders are built ROLLED, and
// step by a 1 that it cannot foresee. A specialisation constant will not do: NVIDIA's compiler then
// sometimes fails to unroll them too, and takes five times as long.
#ifdef ROLLED
#define ONE gl_NumWorkGroups.y
#define FOR_LONG(index, count) for (uint index = 0u; index < (count); index += ONE)
#else
#define ONE 1u
#define FOR_LONG(index, count) FOR(index, count)
#endif

const float LOG2_E = 1.4426950408889634, LN_2 = 0.6931471805599453;
// Vulkan need not honour infinities. A row's maximum starts at LOWEST, and a masked score is so far
// below even that, scaled or not, that its weight is zero.
const float LOWEST = -1e20, HIDDEN = -1e30;

// Four elements, from `column` on, of the head that starts at `index`; zeros past its end.
vec4 load_head(pointer p, uint type, uint index, uint column) {
    if (column >= HEAD_SIZE)
        return vec4(0.0);
    if (ALIGNED)
        return load4(p, type, index + column);
    return load_up_to4(p, type, index + column, HEAD_SIZE - column);
}

void store_head(pointer p, uint type, uint index, uint column, vec4 v) {
    if (column >= HEAD_SIZE)
        return;
    if (ALIGNED)
        store4(p, type, index + column, v);
    else
        store_up_to4(p, type, index + column, HEAD_SIZE - column, v);
}

uvec2 load_range(pointer ranges, uint row) {
    return uvec2(load_word(ranges, 2u * row), load_word(ranges, 2u * row + 1u));
}

// From a row's base-2 maximum and the sum of its weights, which is zero for an empty range.
float log_sum_of(float maximum, float sum) {
    return sum == 0.0 ? 0.0 : (maximum + log2(sum)) * LN_2;
}

float inverse_of(float sum) {
    return sum == 0.0 ? 0.0 : 1.0 / sum;
}
