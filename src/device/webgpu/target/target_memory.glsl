// Device memory in WebGPU, which has no addresses. Each buffer that a dispatch touches is bound
// whole, and a pointer is a byte offset and the number of a binding. That number is a constant of
// the pipeline, so the driver keeps one branch of each access.

#define pointer uvec2
#define ASSUMES_NO_NAN

// pipelines.c sets these, and specialise.c drops the branches that they rule out: only what is left
// may name a binding.
layout(constant_id = 42) const uint BINDINGS = 8u;
// Bindings are arrays of vectors, not of words. Storing one word then needs an API that leaves the
// other three alone.
layout(constant_id = 43) const bool VECTORS = false;
// Something 16-bit is written. It shares its word with another lane's, so that takes atomics.
layout(constant_id = 44) const bool STORES_HALVES = false;
layout(constant_id = 45) const bool HAS_HALVES = true; // read or written

// clang-format off
#define DECLARE_BINDING(n)                                                                         \
    layout(binding = n) buffer word_block##n { uint words##n[]; };                                 \
    layout(binding = n) buffer quad_block##n { uvec4 quads##n[]; };
DECLARE_BINDING(1) DECLARE_BINDING(2) DECLARE_BINDING(3) DECLARE_BINDING(4)
DECLARE_BINDING(5) DECLARE_BINDING(6) DECLARE_BINDING(7) DECLARE_BINDING(8)

#define TRY_BINDING(p, n, action) if (BINDINGS >= n) { if (p.y == n) { action(n); } }
#define ON_BINDING(p, action)                                                                      \
    TRY_BINDING(p, 2, action) TRY_BINDING(p, 3, action) TRY_BINDING(p, 4, action)                  \
    TRY_BINDING(p, 5, action) TRY_BINDING(p, 6, action) TRY_BINDING(p, 7, action)                  \
    TRY_BINDING(p, 8, action) if (p.y <= 1u) { action(1); }
    // clang-format on

    uint own_index(uint index) {
    return index;
}

bool is_null(pointer p) {
    return p.y == 0u;
}

pointer advance(pointer p, uint bytes) {
    return pointer(p.x + bytes, p.y);
}

uint load_word(pointer p, uint index) {
    uint at = p.x / 4u + index, word = 0u;
#define LOAD_PART(n) word = quads##n[at / 4u][at % 4u]
#define LOAD_WORD(n) word = words##n[at]
    if (VECTORS) {
        ON_BINDING(p, LOAD_PART)
    } else {
        ON_BINDING(p, LOAD_WORD)
    }
    return word;
}

void store_word(pointer p, uint index, uint word) {
    uint at = p.x / 4u + index;
#define STORE_PART(n) quads##n[at / 4u][at % 4u] = word
#define STORE_WORD(n) words##n[at] = word
    if (VECTORS) {
        ON_BINDING(p, STORE_PART)
    } else {
        ON_BINDING(p, STORE_WORD)
    }
}

uint load_half(pointer p, uint index) {
    uint at = p.x / 2u + index;
    return load_word(pointer(0u, p.y), at / 2u) >> (at % 2u * 16u) & 0xffffu;
}

void store_half(pointer p, uint index, uint bits) {
    uint at = p.x / 2u + index, shift = at % 2u * 16u;
#define STORE_HALF(n)                                                                              \
    atomicAnd(words##n[at / 2u], ~(0xffffu << shift));                                             \
    atomicOr(words##n[at / 2u], (bits & 0xffffu) << shift)
    if (STORES_HALVES) {
        ON_BINDING(p, STORE_HALF)
    }
}

uvec2 load_pair(pointer p, uint index) {
    return uvec2(load_word(p, 2u * index), load_word(p, 2u * index + 1u));
}

void store_pair(pointer p, uint index, uvec2 pair) {
    store_word(p, 2u * index, pair.x);
    store_word(p, 2u * index + 1u, pair.y);
}

uvec4 load_quad(pointer p, uint index) {
    uvec4 quad = uvec4(0u);
#define LOAD_QUAD(n) quad = quads##n[p.x / 16u + index]
    if (VECTORS) {
        ON_BINDING(p, LOAD_QUAD)
    } else {
        quad = uvec4(load_pair(p, 2u * index), load_pair(p, 2u * index + 1u));
    }
    return quad;
}

void store_quad(pointer p, uint index, uvec4 quad) {
#define STORE_QUAD(n) quads##n[p.x / 16u + index] = quad
    if (VECTORS) {
        ON_BINDING(p, STORE_QUAD)
    } else {
        store_pair(p, 2u * index, quad.xy);
        store_pair(p, 2u * index + 1u, quad.zw);
    }
}

uint mul_high(uint a, uint b) {
    uint a0 = a & 0xffffu, a1 = a >> 16, b0 = b & 0xffffu, b1 = b >> 16;
    uint cross = a1 * b0 + (a0 * b0 >> 16);
    return a1 * b1 + (cross >> 16) + ((a0 * b1 + (cross & 0xffffu)) >> 16);
}
