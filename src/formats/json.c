#include "formats/json.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_BYTES = 256 << 20,
    MOST_INTEGER_DIGITS = 18,
};

typedef IG_ARRAY(char) byte_array;

static ingot_status append(byte_array *out, const char *text, size_t bytes) {
    IG_TRY(IG_RESERVE(out, bytes + 1));
    memcpy(out->items + out->count, text, bytes);
    out->count += bytes;
    return INGOT_OK;
}

// The length of the string, number or word at `text`, which ends in a NUL; 1 for anything else.
static size_t token_length(const char *text) {
    if (text[0] != '"') {
        size_t length = strspn(text, "0123456789.+eENaInfity");
        return length ? length : 1;
    }
    size_t length = 1;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == '"');
}

// Respells the numbers that Python writes and jansson refuses. Lines stay where they were.
static ingot_status respell_numbers(const char *text, size_t bytes, byte_array *out) {
    for (size_t at = 0, length; at < bytes; at += length) {
        const char *token = text + at;
        length = token_length(token);
        if (length == 3 && memcmp(token, "NaN", length) == 0)
            IG_TRY(append(out, "null", 4));
        else if (length == 8 && memcmp(token, "Infinity", length) == 0)
            IG_TRY(append(out, "1.0e+308", length));
        else
            IG_TRY(append(out, token, length));
        bool exponent = at > 1 && (token[-2] == 'e' || token[-2] == 'E');
        if (length > MOST_INTEGER_DIGITS && strspn(token, "0123456789") == length && !exponent)
            IG_TRY(append(out, ".0", 2));
    }
    return INGOT_OK;
}

static ingot_status parse(const char *path, const char *text, size_t bytes, json_t **value) {
    if (strspn(text, " \t\r\n") == bytes)
        return ig_fail(INGOT_ERROR_FORMAT, "%s is empty", path);
    IG_TRY(ig_refuse_lfs_pointer(path, text, bytes));
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_error_t error;
    *value = json_loadb(text, bytes, flags, &error);
    if (*value)
        return INGOT_OK;
    byte_array respelled = {0};
    ingot_status status = respell_numbers(text, bytes, &respelled);
    if (!status)
        *value = json_loadb(respelled.items, respelled.count, flags, &error);
    free(respelled.items);
    if (status || *value)
        return status;
    if (json_error_code(&error) == json_error_premature_end_of_input)
        return ig_fail(INGOT_ERROR_FORMAT, "%s is cut off at line %d; copy or download it again",
                       path, error.line);
    return ig_fail(INGOT_ERROR_FORMAT, "%s:%d:%d: not valid JSON: %s", path, error.line,
                   error.column, error.text);
}

ingot_status ig_refuse_lfs_pointer(const char *path, const void *data, size_t bytes) {
    static const char start[] = "version https://git-lfs";
    if (bytes < strlen(start) || memcmp(data, start, strlen(start)) != 0)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_FORMAT,
                   "%s is only a Git LFS pointer; run `git lfs pull` in its folder", path);
}

ingot_status ig_json_read(const char *path, json_t **object) {
    *object = NULL;
    char *text;
    size_t bytes;
    IG_TRY(ig_file_read(path, MOST_BYTES, &text, &bytes));
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    ingot_status status = parse(path, text + mark, bytes - mark, object);
    free(text);
    if (status || json_is_object(*object))
        return status;
    json_decref(*object);
    *object = NULL;
    return ig_fail(INGOT_ERROR_FORMAT, "%s must hold a JSON object, in braces", path);
}

static bool reads_back(const char *text, const json_t *value) {
    json_t *read = json_loads(text, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    bool equal = json_equal(read, value);
    json_decref(read);
    return equal;
}

ingot_status ig_json_write(const char *path, const json_t *value) {
    // jansson's own 17 digits would turn 1e-05 into 1.0000000000000001e-5.
    const size_t flags = JSON_INDENT(2) | JSON_ENCODE_ANY;
    char *text = json_dumps(value, flags | JSON_REAL_PRECISION(15));
    if (text && !reads_back(text, value)) {
        free(text);
        text = json_dumps(value, flags);
    }
    if (!text)
        return ig_fail(INGOT_ERROR_MEMORY, "cannot write %s: out of host memory", path);
    size_t bytes = strlen(text);
    text[bytes] = '\n';
    ingot_status status = ig_file_write(path, text, bytes + 1);
    free(text);
    return status;
}
