// The memory of os.h, on POSIX systems.
#include "base/os.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <sys/mman.h>

// Maps one huge page too many, and trims both ends so that the block starts on a boundary.
void *ig_os_pages_new(size_t bytes) {
    char *mapped = mmap(NULL, bytes + IG_OS_HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) // NOLINT(performance-no-int-to-ptr): the system's own constant
        return NULL;
    size_t before = ig_round_up((uintptr_t)mapped, IG_OS_HUGE_PAGE) - (uintptr_t)mapped;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + bytes, IG_OS_HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
    madvise(mapped + before, bytes, MADV_HUGEPAGE);
#endif
    return mapped + before;
}

void ig_os_pages_free(void *pages, size_t bytes) {
    munmap(pages, bytes);
}

void *ig_os_aligned_new(size_t alignment, size_t bytes) {
    return aligned_alloc(alignment, bytes);
}

void ig_os_aligned_free(void *block) {
    free(block);
}
