// JSON files, through jansson.
#ifndef IG_FORMATS_JSON_H
#define IG_FORMATS_JSON_H

#include "ingot/core.h"

#include <jansson.h>

// Reads a file that holds one object; json_decref() it. A failure names the file, line and column.
// It takes what Python writes and reads: a byte order mark is skipped, strings may hold NUL, and
// NaN, Infinity and whole numbers beyond 64 bits come as null, 1e308 and reals. The limits are
// 256 MiB and jansson's 2,048 levels.
ingot_status ig_json_read(const char *path, json_t **object);
// Writes atomically, indented by two as transformers does. Reals read back exactly.
ingot_status ig_json_write(const char *path, const json_t *value);

// Fails if `data`, from the start of `path`, is what Git leaves in place of a large file.
ingot_status ig_refuse_lfs_pointer(const char *path, const void *data, size_t bytes);

#endif
