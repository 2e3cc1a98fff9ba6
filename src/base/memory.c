#include "base/memory.h"

#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ingot_status ig_reserve(void *items, size_t *capacity, size_t count, size_t extra, size_t size) {
    if (extra <= *capacity - count)
        return INGOT_OK;
    size_t most = SIZE_MAX / 2 / size;
    if (count > most || extra > most - count)
        return ig_fail_memory();
    size_t wanted = IG_MAX(count + extra, IG_MAX(*capacity + *capacity / 2, (size_t)8));
    void *old;
    memcpy(&old, items, sizeof old);
    void *grown = realloc(old, wanted * size);
    if (!grown)
        return ig_fail_memory();
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return INGOT_OK;
}

void *ig_allocate(size_t count, size_t size) {
    void *memory = calloc(IG_MAX(count, (size_t)1), IG_MAX(size, (size_t)1));
    if (!memory)
        (void)ig_fail_memory();
    return memory;
}

void *ig_duplicate(const void *data, size_t bytes) {
    void *copy = ig_allocate(bytes, 1);
    if (copy && bytes > 0)
        memcpy(copy, data, bytes);
    return copy;
}

char *ig_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = ig_allocate((size_t)IG_MAX(length, 0) + 1, 1);
    if (text && length > 0) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}
