#include "text/jinja/syntax.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 8192 };

typedef struct ig_pile_block {
    struct ig_pile_block *older;
    uint64_t memory[];
} ig_pile_block;

// A block is handed out from its end, so `left` is also where the next piece ends.
void *ig_pile_take(ig_pile *pile, size_t bytes) {
    bytes = ig_round_up(IG_MAX(bytes, (size_t)1), sizeof(uint64_t));
    if (bytes > pile->left) {
        size_t size = IG_MAX(bytes, (size_t)BLOCK_BYTES);
        ig_pile_block *block = ig_allocate(1, sizeof *block + size);
        if (!block)
            return NULL;
        block->older = pile->blocks;
        *pile = (ig_pile){block, size};
    }
    pile->left -= bytes;
    return (char *)pile->blocks->memory + pile->left;
}

void ig_pile_free(ig_pile *pile) {
    while (pile->blocks) {
        ig_pile_block *older = pile->blocks->older;
        free(pile->blocks);
        pile->blocks = older;
    }
}
