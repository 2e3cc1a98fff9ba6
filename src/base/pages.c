#include "base/pages.h"

#include "base/error.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const size_t HUGE_PAGE = (size_t)2 << 20;

static void *from_heap(size_t bytes) {
    bytes = ig_round_up(IG_MAX(bytes, 1U), IG_PAGES_ALIGNMENT);
    void *block = aligned_alloc(IG_PAGES_ALIGNMENT, bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

// Maps one huge page too many, and trims both ends so that the block starts on a boundary.
static void *from_system(size_t bytes) {
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = ig_round_up(bytes, HUGE_PAGE);
    char *mapped =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) // NOLINT(performance-no-int-to-ptr): the system's own constant
        return NULL;
    size_t before = ig_round_up((uintptr_t)mapped, HUGE_PAGE) - (uintptr_t)mapped;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + bytes, HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
    madvise(mapped + before, bytes, MADV_HUGEPAGE);
#endif
    return mapped + before;
}

void *ig_pages_new(size_t bytes) {
    void *pages = bytes < HUGE_PAGE ? from_heap(bytes) : from_system(bytes);
    if (!pages)
        (void)ig_fail_memory();
    return pages;
}

void ig_pages_free(void *pages, size_t bytes) {
    if (bytes < HUGE_PAGE)
        free(pages);
    else if (pages)
        munmap(pages, ig_round_up(bytes, HUGE_PAGE));
}
