#include "text/json_scan.h"

#include <string.h>

static int peek(ig_scan *scan) {
    while (scan->at < scan->text.length && ig_is_ascii_space(scan->text.data[scan->at]))
        scan->at++;
    return scan->at < scan->text.length ? scan->text.data[scan->at] : 0;
}

static ingot_status fail_expecting(const ig_scan *scan, const char *expected) {
    size_t line = 1 + ig_slice_count(ig_slice_part(scan->text, 0, scan->at), '\n');
    if (scan->at >= scan->text.length)
        return ig_fail(INGOT_ERROR_FORMAT, "the JSON is cut off at line %zu", line);
    return ig_fail(INGOT_ERROR_FORMAT, "the JSON is damaged at line %zu: expected %s", line,
                   expected);
}

bool ig_scan_take(ig_scan *scan, char expected) {
    bool found = peek(scan) == expected;
    scan->at += found;
    return found;
}

ingot_status ig_scan_expect(ig_scan *scan, char expected) {
    if (ig_scan_take(scan, expected))
        return INGOT_OK;
    return fail_expecting(scan, (char[]){'\'', expected, '\'', '\0'});
}

// The character that the escape at the scan's backslash stands for, or -1.
static int32_t take_escape(ig_scan *scan) {
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    if (scan->at + 2 > scan->text.length)
        return -1;
    char letter = scan->text.data[scan->at + 1];
    scan->at += 2;
    if (letter != 'u') {
        const char *found = memchr(LETTERS, letter, sizeof LETTERS - 1);
        return found ? MEANINGS[found - LETTERS] : -1;
    }
    int64_t high = ig_parse_hex(scan->text, scan->at, 4);
    if (high < 0)
        return -1;
    scan->at += 4;
    if (high < 0xd800 || high > 0xdfff)
        return (int32_t)high;
    int64_t low = ig_parse_hex(scan->text, scan->at + 2, 4);
    if (high > 0xdbff || low < 0xdc00 || low > 0xdfff ||
        !ig_slice_starts(ig_slice_from(scan->text, scan->at), ig_slice_of("\\u")))
        return -1;
    scan->at += 6;
    return (int32_t)(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
}

ingot_status ig_scan_string(ig_scan *scan, ig_string *out) {
    IG_TRY(ig_scan_expect(scan, '"'));
    ig_slice text = scan->text;
    for (;;) {
        size_t start = scan->at;
        while (scan->at < text.length && text.data[scan->at] != '"' && text.data[scan->at] != '\\')
            scan->at++;
        ig_slice run = ig_slice_part(text, start, scan->at);
        if (scan->at == text.length || ig_utf8_valid_length(run) != run.length)
            return fail_expecting(scan, "UTF-8");
        IG_TRY(ig_string_append(out, run));
        if (ig_scan_take(scan, '"'))
            return INGOT_OK;
        int32_t code = take_escape(scan);
        if (code < 0)
            return fail_expecting(scan, "a valid escape");
        IG_TRY(ig_string_append_code(out, code, 0));
    }
}

ingot_status ig_scan_count(ig_scan *scan, int32_t *count) {
    if (!ig_is_digit(peek(scan)))
        return fail_expecting(scan, "a whole number");
    int64_t value = 0;
    while (scan->at < scan->text.length && ig_is_digit(scan->text.data[scan->at])) {
        value = value * 10 + (scan->text.data[scan->at++] - '0');
        if (value > INT32_MAX)
            return fail_expecting(scan, "a smaller number");
    }
    *count = (int32_t)value;
    return INGOT_OK;
}

ingot_status ig_scan_value(ig_scan *scan, ig_slice *value) {
    (void)peek(scan);
    size_t length = ig_json_value_length(ig_slice_from(scan->text, scan->at));
    if (length == IG_NOWHERE) {
        scan->at = scan->text.length;
        return fail_expecting(scan, "a value");
    }
    *value = ig_slice_part(scan->text, scan->at, scan->at + length);
    scan->at += length;
    return INGOT_OK;
}

ingot_status ig_scan_next(ig_scan *scan, char close, bool first, bool *more) {
    *more = !ig_scan_take(scan, close);
    return *more && !first ? ig_scan_expect(scan, ',') : INGOT_OK;
}

// Where the string that opens at `at` closes, or where its line ends if that comes first.
static size_t string_end(ig_slice text, size_t at) {
    for (at++; at < text.length; at++) {
        if (text.data[at] == '"' || text.data[at] == '\n')
            return at;
        at += text.data[at] == '\\';
    }
    return IG_NOWHERE;
}

size_t ig_json_value_length(ig_slice text) {
    size_t depth = 0;
    char previous = ':';
    for (size_t at = 0; at < text.length; at++) {
        char c = text.data[at];
        if (c == '"') {
            at = string_end(text, at);
            if (at == IG_NOWHERE)
                break;
            if (depth == 0 || text.data[at] == '\n')
                return at + 1;
        } else if (c == '{' || c == '[') {
            if (previous != ':' && previous != ',' && previous != '[')
                return at;
            depth++;
        } else if (depth == 0 && (c == '}' || c == ']' || c == ',' || ig_is_ascii_space(c))) {
            return at;
        } else if ((c == '}' || c == ']') && --depth == 0) {
            return at + 1;
        }
        if (!ig_is_ascii_space(c))
            previous = c;
    }
    return IG_NOWHERE;
}

ig_slice ig_json_slice(const json_t *value) {
    return json_is_string(value) ? (ig_slice){json_string_value(value), json_string_length(value)}
                                 : ig_slice_of("");
}

ig_slice ig_json_member(const json_t *object, const char *key) {
    return ig_json_slice(json_object_get(object, key));
}

bool ig_json_flag(const json_t *object, const char *key, bool absent) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : absent;
}
