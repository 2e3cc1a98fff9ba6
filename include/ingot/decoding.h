// Ops for decoding many sequences at once: attention over a paged KV cache, and sampling. They are
// what generator.h is built on, for programs that write their own model. None has a gradient.
//
// Each op that changes a buffer does so as ingot_to_buffer does: in the order recorded, whether or
// not its result is used.
#ifndef INGOT_DECODING_H
#define INGOT_DECODING_H

#include "ingot/buffer.h"
#include "ingot/graph.h"

INGOT_BEGIN_DECLS

enum { INGOT_PAGE_TOKENS = 16 };

// Where the tokens of a pass belong. They may come from any sequences, in any order, and are
// quickest with those of one sequence side by side. Each tensor is i32.
typedef struct ingot_pages {
    // [n]: lists of pages, end to end. A sequence's position p is in page p / INGOT_PAGE_TOKENS of
    // its list. Sequences with a prefix in common may list the same pages.
    ingot_tensor table;
    ingot_tensor starts; // [tokens]: where the list of the token's sequence starts; -1 is padding
    ingot_tensor positions; // [tokens]: in that sequence
    // [tokens], distinct: where its key and value are stored, as page * INGOT_PAGE_TOKENS + the
    // place in that page. -1 stores nothing, for padding and for a token that the cache holds.
    ingot_tensor rows;
    int64_t longest; // optional: no sequence has more tokens, which helps to divide the work
    INGOT_RESERVED;
} ingot_pages;

typedef struct ingot_paged_attention_desc {
    int64_t heads;  // query heads; the number of key and value heads may be any divisor
    float scale;    // multiplies the scores; 0 is 1 / sqrt(head_size)
    int64_t window; // a sliding window of this many keys; 0 is none
    // [pages, 2 * INGOT_PAGE_TOKENS * k's width], in the store's compute type. The order inside a
    // page is the op's own.
    ingot_buffer *cache;
    ingot_pages pages;
    ingot_tensor sinks; // [heads], optional: as in ingot_attention_desc
    INGOT_RESERVED_LESS(2);
} ingot_paged_attention_desc;

// Stores k and v in the cache, and then gives the causal attention of each token over its own
// sequence. q, k and v are [tokens, heads * head_size]. Padding gives zeros. A wrong page number
// gives wrong values, but never touches memory outside the cache. With both k and v absent, it
// stores nothing and reads what an earlier op stored, as a layer does that shares another's cache.
INGOT_API ingot_tensor ingot_paged_attention(ingot_tensor q, ingot_tensor k, ingot_tensor v,
                                             const ingot_paged_attention_desc *desc);

// How one token is drawn. The settings apply in transformers' order, which is that of the fields,
// and tokens with equal logits are kept or left out together.
typedef struct ingot_draw {
    // The sequence is `length` tokens of the history, from `start` on. 0 marks an unused row.
    int32_t start, length;
    uint32_t seed[2];         // the random numbers depend on this and `length` alone
    float repetition_penalty; // 0 and 1 change nothing
    float temperature;        // 0 takes the first of the likeliest tokens
    int32_t top_k;            // 0 is all
    float top_p;              // 0 and 1 are all
    float min_p;
    uint32_t reserved[7]; // zeros
} ingot_draw;

enum { INGOT_DRAW_WORDS = 16 }; // the size of an ingot_draw, in 32-bit words

// Draws a token from each row of logits [n, vocabulary], and appends it to that row's sequence in
// `history`, an i32 vector. `draws` is i32 [n, INGOT_DRAW_WORDS], and holds the bytes of n
// ingot_draws. Gives the i32 [n] tokens, with -1 for a row that holds NaN, positive infinity or no
// finite number; such a row appends 0.
INGOT_API ingot_tensor ingot_draw_tokens(ingot_tensor logits, ingot_tensor draws,
                                         ingot_buffer *history);
// The tokens of `history` at the i32 `places` [n], or 0 for a place outside it. With this a pass
// can take the tokens that the last one drew before the host has read them.
INGOT_API ingot_tensor ingot_recall_tokens(ingot_buffer *history, ingot_tensor places);

INGOT_END_DECLS

#endif
