// A file without a name, which is gone once it is closed or the program ends, however that ends.
#ifndef IG_BASE_TEMPORARY_H
#define IG_BASE_TEMPORARY_H

#include "ingot/core.h"

typedef struct ig_temporary ig_temporary;

// It lies in TMPDIR, or else in /var/tmp, since /tmp is often memory; on Windows, in TEMP.
ingot_status ig_temporary_open(ig_temporary **file);
void ig_temporary_close(ig_temporary *file);

ingot_status ig_temporary_write(ig_temporary *file, uint64_t offset, const void *data,
                                size_t bytes);
// Of bytes that were written. Any number of threads may read at once.
ingot_status ig_temporary_read(const ig_temporary *file, uint64_t offset, void *data, size_t bytes);

#endif
