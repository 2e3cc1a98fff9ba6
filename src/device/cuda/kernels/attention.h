// What the host and the attention kernels agree on. It compiles as C and as CUDA.
#ifndef IG_DEVICE_CUDA_KERNELS_ATTENTION_H
#define IG_DEVICE_CUDA_KERNELS_ATTENTION_H

#include "device/cuda/kernels/arguments.h"

// A pass divides its own tokens into items, each a few tiles of 64 rows. For each item it
// streams the tokens of the other side that those rows see, one step of columns at a time.
typedef enum ig_cuda_pass {
    IG_CUDA_FORWARD,    // owns Q and streams K and V
    IG_CUDA_BY_QUERIES, // owns Q and dO, streams K and V, and gives dQ
    IG_CUDA_BY_KEYS,    // owns K and V, streams Q and dO, and gives dK and dV
    IG_CUDA_PASSES
} ig_cuda_pass;

// The order of a pass's items. See find_item() in attention_walk.cuh.
typedef struct ig_cuda_items {
    uint32_t count, of_head; // in all, and for each key head
    uint32_t heads;          // the key heads that are taken together
    uint32_t parts, of_part; // the sequences that are taken together, and the items of each
    uint32_t blocks;         // that share the items, on Hopper
    bool two_sided;          // the other side's ranges hide scores too, as in a tree
} ig_cuda_items;

// Rows of 16-bit tokens. Addresses here are pointers for the reason that ig_cuda_tensor gives.
typedef struct ig_cuda_tokens {
    char *address;
    uint32_t stride; // in bytes
} ig_cuda_tokens;

typedef struct ig_cuda_attention {
    ig_cuda_map q_map, k_map, v_map, d_out_map; // on Hopper
    ig_cuda_tokens q, k, v, out, d_out, d_q, d_k, d_v;
    const int32_t *key_ranges, *query_ranges;
    float *log_sum;
    float *statistics, *partial_sums; // the backward pass's workspace: see attention_math.cuh
    uint32_t queries, keys, heads, key_heads, group, head_size;
    uint32_t splits;         // among which the pass by keys deals out each group of query heads
    uint32_t padded_queries; // of each head in the statistics
    uint32_t branch;         // launches that may run at the same time have different ones
    float scale;
    bool tree;
    ig_cuda_items items[IG_CUDA_PASSES];
} ig_cuda_attention;

enum {
    IG_CUDA_SUMMARY_ROWS = 16,    // IG_RANGE_BLOCK
    IG_CUDA_HELPER_THREADS = 256, // in a block that finds statistics or joins splits
    IG_CUDA_MOST_BRANCHES = 8,
    // What a block may have on consumer cards, and on Hopper.
    IG_CUDA_LEAST_SHARED_BYTES = 99 * 1024,
    IG_CUDA_HOPPER_SHARED_BYTES = 227 * 1024,
};

// The shapes of the kernels, as X(pass, panels of 64 columns in a head, tiles in an item, columns
// in a step, ...). Each is built for bf16 and f16. Those for mma.sync end with the blocks that
// should fit on a multiprocessor.
// clang-format off
#define IG_CUDA_PORTABLE_ATTENTION(X)                                                                \
    X(FORWARD,    1, 1, 64, 3)                                                                   \
    X(FORWARD,    2, 2, 64, 1)                                                                   \
    X(FORWARD,    4, 1, 32, 1)                                                                   \
    X(BY_QUERIES, 1, 1, 64, 3)                                                                   \
    X(BY_QUERIES, 2, 1, 64, 2)                                                                   \
    X(BY_QUERIES, 4, 1, 16, 1)                                                                   \
    X(BY_KEYS,    1, 1, 64, 3)                                                                   \
    X(BY_KEYS,    2, 1, 64, 2)                                                                   \
    X(BY_KEYS,    4, 1, 16, 1)

// Hopper has the first of those too, through wgmma, for short sequences.
#define IG_CUDA_SHORT_ATTENTION(X) X(FORWARD, 1, 1, 64, 4)

// Hopper's own kernels end with the number of buffers for items, and for steps.
#define IG_CUDA_HOPPER_ATTENTION(X)                                                                \
    X(FORWARD,    1, 3, 128, 2, 4)                                                               \
    X(FORWARD,    2, 2, 128, 2, 2)                                                               \
    X(FORWARD,    4, 2,  64, 1, 2)                                                               \
    X(BY_QUERIES, 1, 3,  64, 2, 7)                                                               \
    X(BY_QUERIES, 2, 2,  64, 2, 3)                                                               \
    X(BY_QUERIES, 4, 2,  32, 1, 3)                                                               \
    X(BY_KEYS,    1, 3,  64, 2, 7)                                                               \
    X(BY_KEYS,    2, 2,  64, 2, 3)                                                               \
    X(BY_KEYS,    4, 1,  64, 1, 2)
// clang-format on

// Registers cannot hold both dK and dV of a wider head, so each then has a team of its own.
#define IG_CUDA_GRADIENTS_APART(pass, panels) ((pass) == IG_CUDA_BY_KEYS && (panels) > 2)

// The own rows, two steps of the two streamed tensors, and the statistics of those steps.
#define IG_CUDA_PORTABLE_SHARED_BYTES(pass, panels, teams, step)                                   \
    ((((pass) == IG_CUDA_FORWARD ? 1 : 2) * (teams)*IG_CUDA_TILE + 4 * (step)) *                   \
         (panels)*IG_CUDA_TILE * 2 +                                                               \
     ((pass) == IG_CUDA_BY_KEYS ? 2 * (step)*8 : 0))

// The rows of one copy on Hopper, which divide every item and step.
#define IG_CUDA_BOX_ROWS(panels) ((panels) > 2 ? 32 : 64)

#endif
