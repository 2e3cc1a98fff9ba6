// What jansson cannot do: find where a value ends without building it, and read a vocabulary of a
// quarter of a million keys, NUL among them, in a moment. Also short ways to read its values.
#ifndef IG_TEXT_JSON_SCAN_H
#define IG_TEXT_JSON_SCAN_H

#include "text/slice.h"

#include <jansson.h>

typedef struct ig_scan {
    ig_slice text;
    size_t at;
} ig_scan;

// Each first passes over white space.
bool ig_scan_take(ig_scan *scan, char expected);
ingot_status ig_scan_expect(ig_scan *scan, char expected);
// Appends what the string spells.
ingot_status ig_scan_string(ig_scan *scan, ig_string *out);
// A whole number up to INT32_MAX.
ingot_status ig_scan_count(ig_scan *scan, int32_t *count);
// Passes over any value without checking it.
ingot_status ig_scan_value(ig_scan *scan, ig_slice *value);
// Steps into the next item of a list or object that `close` ends; `*more` is false after the last.
ingot_status ig_scan_next(ig_scan *scan, char close, bool first, bool *more);

// The length of the value that starts `text`, or IG_NOWHERE if the text ends first. Damage that
// would swallow the values after it ends it early, for a real parser to report.
size_t ig_json_value_length(ig_slice text);

// Empty unless `value` is a string.
ig_slice ig_json_slice(const json_t *value);
ig_slice ig_json_member(const json_t *object, const char *key);
bool ig_json_flag(const json_t *object, const char *key, bool absent);

#endif
