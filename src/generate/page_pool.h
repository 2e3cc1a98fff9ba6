// Which pages of the KV cache are in use, and which prefixes they hold.
//
// A full page can be published under its tokens and the prefix before them, so that any sequence
// which starts the same way finds it. It stays published after its last holder lets go, until it is
// the least recently used page and another is needed.
#ifndef IG_GENERATE_PAGE_POOL_H
#define IG_GENERATE_PAGE_POOL_H

#include "ingot/decoding.h"

// Names some whole pages of tokens from the start of a sequence. 0 is none of them. A number is
// never used again, so what follows a prefix that has been dropped can never be found.
typedef uint64_t ig_prefix;

enum { IG_NO_PAGE = -1 };

typedef struct ig_page {
    int32_t holders;
    int32_t before, after;    // in the ring of pages that have none
    int32_t same_bucket;      // the next such page
    ig_prefix parent, prefix; // without and with this page; `prefix` is 0 unless it is published
    int32_t tokens[INGOT_PAGE_TOKENS];
} ig_page;

typedef struct ig_page_pool {
    ig_page *pages;   // and one more, where the ring starts
    int32_t *buckets; // a hash table of the published pages, as long as `pages`
    size_t count, unheld;
    ig_prefix last_prefix;
} ig_page_pool;

// Free the pool even after a failure.
ingot_status ig_page_pool_init(ig_page_pool *pool, size_t count);
void ig_page_pool_free(ig_page_pool *pool);
// Unpublishes every page.
void ig_page_pool_forget(ig_page_pool *pool);

// Holds a page to write to. The pool must have one that is unheld.
int32_t ig_page_take(ig_page_pool *pool);
// Holds the page with these tokens after `*prefix`, and extends that; or gives IG_NO_PAGE.
int32_t ig_page_share(ig_page_pool *pool, ig_prefix *prefix, const int32_t *tokens);
// Publishes a held page unless an equal one is, and extends `*prefix`.
void ig_page_publish(ig_page_pool *pool, int32_t page, ig_prefix *prefix, const int32_t *tokens);
void ig_page_release(ig_page_pool *pool, int32_t page);

#endif
