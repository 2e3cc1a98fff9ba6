// Shared by the files that implement file.h.
#ifndef IG_BASE_FILE_ERROR_H
#define IG_BASE_FILE_ERROR_H

#include "base/error.h"

#include <errno.h>
#include <string.h>

// Fails with "cannot `verb` `path`" and the reason in errno.
static inline ingot_status ig_fail_file(const char *verb, const char *path) {
    int code = errno;
    ig_error_set("cannot %s %s: %s", verb, path, strerror(code));
    if (code == ENOENT)
        return INGOT_ERROR_NOT_FOUND;
    return code == ENOMEM ? INGOT_ERROR_MEMORY : INGOT_ERROR_IO;
}

#endif
