// Reading JSON text: as jansson's values, or piece by piece where building them would take too
// long, as for a vocabulary of a quarter of a million keys. Also short ways to read such values.
#ifndef IG_FORMATS_JSON_SCAN_H
#define IG_FORMATS_JSON_SCAN_H

#include "formats/slice.h"

#include <jansson.h>

enum {
    IG_JSON_MOST_DEPTH = 256,
    IG_JSON_MOST_VALUES = 1 << 22, // that one scan builds, each of up to 250 bytes
};

// Zero it, then set `text`.
typedef struct ig_scan {
    ig_slice text;
    size_t at;
    size_t values; // built so far
    bool damaged;  // a failure was the text's fault, at `at`; its message does not say where
} ig_scan;

// Where `at` is, from 1.
size_t ig_scan_line(const ig_scan *scan);
// Both fail, showing the text at the scan.
ingot_status ig_scan_fail(ig_scan *scan, const char *remedy);
ingot_status ig_scan_fail_expecting(ig_scan *scan, const char *expected);

// Each of these first passes over white space.

// The next byte, or -1 at the end.
int ig_scan_peek(ig_scan *scan);
bool ig_scan_take(ig_scan *scan, char expected);
ingot_status ig_scan_expect(ig_scan *scan, char expected);
// Appends what the string spells.
ingot_status ig_scan_string(ig_scan *scan, ig_string *out);
// A whole number up to INT32_MAX.
ingot_status ig_scan_count(ig_scan *scan, int32_t *count);
// Passes over any value without checking it.
ingot_status ig_scan_skip(ig_scan *scan);
// Steps into the next item of a list or object that `close` ends; `*more` is false after the last.
ingot_status ig_scan_next(ig_scan *scan, char close, bool first, bool *more);

enum {
    IG_JSON_UNIQUE_KEYS = 1,  // otherwise the last of two wins
    IG_JSON_HUGE_AS_TEXT = 2, // a number beyond 64 bits is a string, not the nearest real
};

// Builds the next value; json_decref() it. It takes what Python writes: strings may hold NUL, NaN
// comes as null, and Infinity is a number beyond 64 bits.
ingot_status ig_scan_value(ig_scan *scan, unsigned flags, json_t **value);
// The same, where nothing may follow it.
ingot_status ig_scan_whole(ig_scan *scan, unsigned flags, json_t **value);

// The length of the value that starts `text`, or IG_NOWHERE if the text ends first. Damage that
// would swallow the values after it ends it early, for ig_scan_value to report.
size_t ig_json_value_length(ig_slice text);

// Empty unless `value` is a string.
ig_slice ig_json_slice(const json_t *value);
ig_slice ig_json_member(const json_t *object, const char *key);
bool ig_json_flag(const json_t *object, const char *key, bool absent);

#endif
