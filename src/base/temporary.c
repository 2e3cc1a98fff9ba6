#include "base/temporary.h"

#include "base/memory.h"
#include "base/os.h"
#include "base/sizes.h"

#include <stdlib.h>

struct ig_temporary {
    ig_os_file handle;
    char *folder;
};

static ingot_status fail_to(const char *verb, const ig_temporary *file) {
    return ig_fail(INGOT_ERROR_IO,
                   "cannot %s a temporary file in %s: %s; set TMPDIR to a folder with room", verb,
                   file->folder, strerror(errno));
}

ingot_status ig_temporary_open(ig_temporary **file) {
    *file = NULL;
    ig_temporary made = {.folder = ig_os_temporary_folder()};
    if (!made.folder)
        return ig_fail_memory();
    ingot_status status = INGOT_ERROR_MEMORY;
    if (ig_os_open_temporary(made.folder, &made.handle)) {
        *file = ig_duplicate(&made, sizeof made);
        if (*file)
            return INGOT_OK;
        ig_os_close(made.handle);
    } else {
        status = errno == ENOMEM ? ig_fail_memory() : fail_to("make", &made);
    }
    free(made.folder);
    return status;
}

void ig_temporary_close(ig_temporary *file) {
    if (!file)
        return;
    ig_os_close(file->handle);
    free(file->folder);
    free(file);
}

ingot_status ig_temporary_write(ig_temporary *file, uint64_t offset, const void *data,
                                size_t bytes) {
    for (size_t done = 0, count; done < bytes; done += count) {
        size_t wanted = IG_MIN(bytes - done, (size_t)IG_OS_MOST_BYTES);
        if (!ig_os_write_at(file->handle, offset + done, (const char *)data + done, wanted, &count))
            return fail_to("write", file);
    }
    return INGOT_OK;
}

ingot_status ig_temporary_read(const ig_temporary *file, uint64_t offset, void *data,
                               size_t bytes) {
    for (size_t done = 0, count; done < bytes; done += count) {
        size_t wanted = IG_MIN(bytes - done, (size_t)IG_OS_MOST_BYTES);
        errno = EIO; // if the file has become shorter
        if (!ig_os_read_at(file->handle, offset + done, (char *)data + done, wanted, &count) ||
            !count)
            return fail_to("read", file);
    }
    return INGOT_OK;
}
