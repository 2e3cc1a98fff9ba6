// Growing arrays, and strings on the heap. Each failure sets the error message.
#ifndef IG_BASE_MEMORY_H
#define IG_BASE_MEMORY_H

#include "base/error.h"

// A growing array, empty when zeroed. free() its `items`.
#define IG_ARRAY(type)                                                                             \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type */                              \
        size_t count, capacity;                                                                    \
    }

// Makes room for `extra` more items, which may move them all.
#define IG_RESERVE(array, extra)                                                                   \
    ig_reserve(&(array)->items, &(array)->capacity, (array)->count, extra,                         \
               sizeof((array)->items[0])) /* NOLINT(bugprone-sizeof-expression) */
// Appends one item and gives a status.
#define IG_PUSH(array, ...)                                                                        \
    (IG_RESERVE(array, 1) ? INGOT_ERROR_MEMORY                                                     \
                          : ((array)->items[(array)->count++] = (__VA_ARGS__), INGOT_OK))

// `items` points to the array's pointer.
ingot_status ig_reserve(void *items, size_t *capacity, size_t count, size_t extra, size_t size);

// Zeroed memory for `count` items, even none; NULL on failure.
void *ig_allocate(size_t count, size_t size);
// Each gives NULL on failure.
void *ig_duplicate(const void *data, size_t bytes);
char *ig_format(const char *format, ...) IG_PRINTF(1, 2);

#endif
