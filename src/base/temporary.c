#include "base/temporary.h"

#include "base/file.h"
#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BYTES_A_CALL = 1 << 30 };

struct ig_temporary {
    int descriptor;
    char *folder;
};

static ingot_status fail_to(const char *verb, const ig_temporary *file) {
    return ig_fail(INGOT_ERROR_IO,
                   "cannot %s a temporary file in %s: %s; set TMPDIR to a folder with room", verb,
                   file->folder, strerror(errno));
}

static ingot_status create(ig_temporary *file) {
    const char *folder = getenv("TMPDIR");
    if (!folder || !folder[0])
        folder = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    file->folder = ig_format("%s", folder);
    char *path = file->folder ? ig_path_join(folder, "ingot-XXXXXX") : NULL;
    if (!path)
        return INGOT_ERROR_MEMORY;
    file->descriptor = mkostemp(path, O_CLOEXEC);
    ingot_status status = file->descriptor < 0 || unlink(path) ? fail_to("make", file) : INGOT_OK;
    free(path);
    return status;
}

ingot_status ig_temporary_open(ig_temporary **file) {
    *file = ig_duplicate(&(ig_temporary){.descriptor = -1}, sizeof **file);
    ingot_status status = *file ? create(*file) : INGOT_ERROR_MEMORY;
    if (status) {
        ig_temporary_close(*file);
        *file = NULL;
    }
    return status;
}

void ig_temporary_close(ig_temporary *file) {
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->folder);
    free(file);
}

ingot_status ig_temporary_write(ig_temporary *file, uint64_t offset, const void *data,
                                size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count =
            pwrite(file->descriptor, (const char *)data + done,
                   IG_MIN(bytes - done, (size_t)MOST_BYTES_A_CALL), (off_t)(offset + done));
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return fail_to("write", file);
    }
    return INGOT_OK;
}

ingot_status ig_temporary_read(const ig_temporary *file, uint64_t offset, void *data,
                               size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        errno = EIO; // if the file has become shorter
        ssize_t count =
            pread(file->descriptor, (char *)data + done,
                  IG_MIN(bytes - done, (size_t)MOST_BYTES_A_CALL), (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return fail_to("read", file);
    }
    return INGOT_OK;
}
