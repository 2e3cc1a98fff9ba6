// Large blocks of zeroed memory, which cost nothing until they are touched.
#ifndef IG_BASE_PAGES_H
#define IG_BASE_PAGES_H

#include "ingot/core.h"

enum { IG_PAGES_ALIGNMENT = 256 };

// In huge pages where the system offers them. NULL, with the message set, on failure.
void *ig_pages_new(size_t bytes);
// `bytes` is what ig_pages_new was given. Accepts NULL.
void ig_pages_free(void *pages, size_t bytes);

#endif
