// The language of one-source kernels (docs/internals/kernels.md), in GLSL. A tensor's type and
// presence are specialisation constants, so the driver keeps only the branches that a launch takes.

#extension GL_KHR_memory_scope_semantics : require
#ifdef SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif
#include "device/shaders/common/arithmetic.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool WHOLE_VECTORS = false;

struct tensor {
    pointer start;
    uint type;
    bool given;
};

#define reads tensor
#define writes tensor
#define updates tensor
#define ARGS(name) struct name##_args
#define KERNEL(name) void kernel_##name(name##_args args, uint GROUP)
#define LARGE_KERNEL(name) KERNEL(name)

#define LANE gl_LocalInvocationID.x
#define LANES gl_WorkGroupSize.x
#define WIDTH 4u

// ---- Loops

uint left_in_row_; // from the first column of this turn on

bool enter_row_(uint column, uint count) {
    left_in_row_ = count - column;
    return column < count;
}

// Moves on by LANES vectors, which is `step.x` rows and `step.y` columns, without dividing.
void step_in_tile_(inout uint row, inout uint column, uint across, uvec2 step) {
    column += step.y;
    bool wraps = column >= across;
    row += step.x + (wraps ? 1u : 0u);
    column -= wraps ? across : 0u;
}

#define FOR_EACH(i, count) for (uint i = LANE; i < (count); i += LANES)
#define FOR_ROW(c, count) for (uint c = LANE * WIDTH; enter_row_(c, count); c += LANES * WIDTH)
#define FOR_TILE(r, c, rows, count)                                                                \
    for (uint pitch_ = (max(count, 1u) + WIDTH - 1u) / WIDTH * WIDTH, r = LANE * WIDTH / pitch_,   \
              c = LANE * WIDTH - r * pitch_, down_ = LANES * WIDTH / pitch_;                       \
         enter_row_(c, r < (rows) ? (count) : 0u);                                                 \
         step_in_tile_(r, c, pitch_, uvec2(down_, LANES * WIDTH - down_ * pitch_)))

// ---- Memory

// A ragged row with a padded stride, as logits have, is still mostly whole vectors.
bool is_whole_(tensor t, uint index) {
    return left_in_row_ >= WIDTH && (t.start.x / size_of(t.type) + index) % WIDTH == 0u;
}

floats load(tensor t, uint index) {
    if (WHOLE_VECTORS)
        return load4(t.start, t.type, index);
    if (is_whole_(t, index))
        return load4(advance(t.start, index * size_of(t.type)), t.type, 0u);
    return load_up_to4(t.start, t.type, index, left_in_row_);
}

void store(tensor t, uint index, floats v) {
    if (WHOLE_VECTORS)
        store4(t.start, t.type, index, v);
    else if (is_whole_(t, index))
        store4(advance(t.start, index * size_of(t.type)), t.type, 0u, v);
    else
        store_up_to4(t.start, t.type, index, left_in_row_, v);
}

floats in_row(floats v, float other) {
    if (WHOLE_VECTORS)
        return v;
    return mix(floats(other), v, lessThan(uvec4(0u, 1u, 2u, 3u), uvec4(left_in_row_)));
}

float load_one(tensor t, uint index) {
    return load1(t.start, t.type, index);
}

void store_one(tensor t, uint index, float x) {
    store1(t.start, t.type, index, x);
}

int load_int(tensor t, uint index) {
    return int(load_word(t.start, index));
}

void store_int(tensor t, uint index, int n) {
    store_word(t.start, index, uint(n));
}

bool present(tensor t) {
    return t.given;
}

// ---- What a group's lanes share

layout(constant_id = 5) const uint GROUP_ROOM = 3072u;

#define GROUP_ARRAY(type, name, count) shared type name[count]
#define group_barrier barrier
#define group_raise(element, n) atomicMax(element, n, gl_ScopeWorkgroup, 0, 0)

// ---- Sums and maxima over a group

shared float partial_[LANES];

float combine_(bool largest, float a, float b) {
    return largest ? max(a, b) : a + b;
}

#ifdef SUBGROUPS
layout(constant_id = 4) const uint SUBGROUP_SIZE = 32u; // pinned, and at most LANES

float reduce_subgroup_(bool largest, float x) {
    return largest ? subgroupMax(x) : subgroupAdd(x);
}

float reduce_group_(bool largest, float x) {
    const uint parts = LANES / SUBGROUP_SIZE;
    x = reduce_subgroup_(largest, x);
    if (parts == 1u)
        return x;
    if (subgroupElect())
        partial_[gl_SubgroupID] = x;
    barrier();
    if (parts > 8u && parts <= SUBGROUP_SIZE) {
        x = partial_[gl_SubgroupInvocationID % parts];
        x = reduce_subgroup_(largest, largest || gl_SubgroupInvocationID < parts ? x : 0.0);
    } else {
        x = partial_[0];
        UNROLL
        for (uint i = 1u; i < parts; i++)
            x = combine_(largest, x, partial_[i]);
    }
    barrier();
    return x;
}
#else
float reduce_group_(bool largest, float x) {
    partial_[LANE] = x;
    barrier();
    const uint runs = LANES / 16u; // two rounds of several terms need fewer barriers than a tree
    if (LANE < runs) {
        UNROLL
        for (uint i = 1u; i < 16u; i++)
            x = combine_(largest, x, partial_[i * runs + LANE]);
        partial_[LANE] = x;
    }
    barrier();
    const uint few = runs > 8u ? 8u : runs;
    if (runs > few) {
        if (LANE < few) {
            UNROLL
            for (uint i = few; i < runs; i += few)
                x = combine_(largest, x, partial_[i + LANE]);
            partial_[LANE] = x;
        }
        barrier();
    }
    x = partial_[0];
    UNROLL
    for (uint i = 1u; i < few; i++)
        x = combine_(largest, x, partial_[i]);
    barrier();
    return x;
}
#endif

#define group_sum(x) reduce_group_(false, x)
#define group_max(x) reduce_group_(true, x)

// Frees the names of tensor.glsl's types for kernels: an older glslang lets no variable have one.
#define halves halves_
#define words words_
#define pairs pairs_
#define quads quads_
