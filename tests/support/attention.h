// Attention problems, for the test and the benchmark: ranges, a layout in one buffer, and launches.
#ifndef TESTS_SUPPORT_ATTENTION_H
#define TESTS_SUPPORT_ATTENTION_H

#include "device/device.h"

typedef enum attention_layout {
    LAYOUT_APART, // each tensor is dense
    LAYOUT_FUSED, // Q, K and V share rows, as one projection gives them, and so do their gradients
    LAYOUT_GAPS,  // each tensor has a stride of its own, a multiple of 16 bytes
    LAYOUT_ODD,   // strides and offsets are aligned to one element only
} attention_layout;

typedef struct attention_case {
    uint32_t batch, queries; // `queries` and `keys` count one part of the batch
    uint32_t heads, key_heads, head_size;
    uint32_t keys; // 0 for as many as queries
    bool causal;   // the last query sees the last key
    uint32_t window;
    uint32_t packed;    // each part holds sequences of random lengths up to this
    uint32_t cached;    // the keys are a cache, and only so many of the first part's are filled
    bool real_lengths;  // each part ends in padding, which no query sees
    bool blind_padding; // and which sees no key
    attention_layout layout;
    float sharpness; // multiplies the usual scale; 0 for 1
    // Prefix trees, in a batch of 1. With `packed`, runs of random lengths up to that each branch
    // off at a random depth. Otherwise runs of `branch` tokens all follow the first `trunk` tokens.
    bool tree;
    uint32_t trunk, branch;
} attention_case;

// Where a tensor lies in the problem's buffer.
typedef struct attention_tensor {
    uint64_t offset;
    uint32_t rows, columns, stride;
    ingot_dtype dtype;
} attention_tensor;

typedef struct attention_problem {
    ig_attention attention;
    attention_tensor tensors[IG_WORKSPACE];
    // The buffer's first contents: normal random inputs, the ranges, and NaN everywhere else.
    unsigned char *image;
    uint64_t bytes;
} attention_problem;

enum {
    ATTENTION_POISON = 0xff // as every byte of an element, a NaN of any floating type
};

// False if memory ran out. free() the `image`.
bool attention_problem_init(attention_problem *problem, const attention_case *spec,
                            ingot_dtype dtype);
// KEY_RANGES or QUERY_RANGES, inside the image.
int32_t *attention_ranges(const attention_problem *problem, int view);
bool attention_sees(const attention_problem *problem, int32_t query, int32_t key);
// Its workspace is left absent.
ig_launch attention_launch(const attention_problem *problem, ig_launch_kind kind,
                           ig_buffer *buffer);

#endif
