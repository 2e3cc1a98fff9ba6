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
// Writes atomically, indented by two as transformers does, with the shortest digits for each real.
ingot_status ig_json_write(const char *path, const json_t *value);

#endif
