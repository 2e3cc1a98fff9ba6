#include "base/pages.h"

#include "base/os.h"
#include "base/sizes.h"

static void *from_heap(size_t bytes) {
    bytes = ig_round_up(IG_MAX(bytes, 1U), IG_PAGES_ALIGNMENT);
    void *block = ig_os_aligned_new(IG_PAGES_ALIGNMENT, bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

void *ig_pages_new(size_t bytes) {
    void *pages = NULL;
    if (bytes < IG_OS_HUGE_PAGE)
        pages = from_heap(bytes);
    else if (bytes <= SIZE_MAX / 2)
        pages = ig_os_pages_new(ig_round_up(bytes, IG_OS_HUGE_PAGE));
    if (!pages)
        (void)ig_fail_memory();
    return pages;
}

void ig_pages_free(void *pages, size_t bytes) {
    if (bytes < IG_OS_HUGE_PAGE)
        ig_os_aligned_free(pages);
    else if (pages)
        ig_os_pages_free(pages, ig_round_up(bytes, IG_OS_HUGE_PAGE));
}
