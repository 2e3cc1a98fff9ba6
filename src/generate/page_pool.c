#include "generate/page_pool.h"

#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>
#include <string.h>

static void join_ring(ig_page_pool *pool, int32_t page, int32_t before) {
    ig_page *pages = pool->pages;
    pages[page].before = before;
    pages[page].after = pages[before].after;
    pages[pages[before].after].before = page;
    pages[before].after = page;
    pool->unheld++;
}

static void hold(ig_page_pool *pool, int32_t page) {
    ig_page *pages = pool->pages;
    if (pages[page].holders++ > 0)
        return;
    pages[pages[page].before].after = pages[page].after;
    pages[pages[page].after].before = pages[page].before;
    pool->unheld--;
}

ingot_status ig_page_pool_init(ig_page_pool *pool, size_t count) {
    *pool = (ig_page_pool){ig_allocate(count + 1, sizeof(ig_page)),
                           ig_allocate(count, sizeof(int32_t)), count};
    if (!pool->pages || !pool->buckets)
        return INGOT_ERROR_MEMORY;
    int32_t start = (int32_t)count;
    pool->pages[start].before = pool->pages[start].after = start;
    for (int32_t page = start; page-- > 0;)
        join_ring(pool, page, start);
    ig_page_pool_forget(pool);
    return INGOT_OK;
}

void ig_page_pool_free(ig_page_pool *pool) {
    free(pool->pages);
    free(pool->buckets);
}

void ig_page_pool_forget(ig_page_pool *pool) {
    for (size_t i = 0; i < pool->count; i++) {
        pool->pages[i].prefix = 0;
        pool->buckets[i] = IG_NO_PAGE;
    }
}

// The link to the published page with this content, or else the empty one that ends its bucket.
static int32_t *link_to(const ig_page_pool *pool, ig_prefix parent, const int32_t *tokens) {
    size_t bytes = sizeof pool->pages->tokens;
    int32_t *link = &pool->buckets[ig_hash(parent, tokens, bytes) % pool->count];
    while (*link != IG_NO_PAGE && (pool->pages[*link].parent != parent ||
                                   memcmp(pool->pages[*link].tokens, tokens, bytes) != 0))
        link = &pool->pages[*link].same_bucket;
    return link;
}

int32_t ig_page_take(ig_page_pool *pool) {
    int32_t first = pool->pages[pool->count].after;
    ig_page *page = &pool->pages[first];
    if (page->prefix)
        *link_to(pool, page->parent, page->tokens) = page->same_bucket;
    page->prefix = 0;
    hold(pool, first);
    return first;
}

int32_t ig_page_share(ig_page_pool *pool, ig_prefix *prefix, const int32_t *tokens) {
    int32_t page = *link_to(pool, *prefix, tokens);
    if (page != IG_NO_PAGE) {
        hold(pool, page);
        *prefix = pool->pages[page].prefix;
    }
    return page;
}

void ig_page_publish(ig_page_pool *pool, int32_t page, ig_prefix *prefix, const int32_t *tokens) {
    int32_t *link = link_to(pool, *prefix, tokens);
    if (*link == IG_NO_PAGE) {
        ig_page *own = &pool->pages[page];
        own->same_bucket = IG_NO_PAGE;
        own->parent = *prefix;
        own->prefix = ++pool->last_prefix;
        memcpy(own->tokens, tokens, sizeof own->tokens);
        *link = page;
    }
    *prefix = pool->pages[*link].prefix;
}

// Pages are taken from the ring's front, so a published one goes to the back.
void ig_page_release(ig_page_pool *pool, int32_t page) {
    int32_t start = (int32_t)pool->count;
    if (--pool->pages[page].holders == 0)
        join_ring(pool, page, pool->pages[page].prefix ? pool->pages[start].before : start);
}
